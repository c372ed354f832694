"""The answers in a table's rows: choices, right or wrong, probabilities or log-probabilities."""

import re

import numpy as np
from jaxtyping import Bool, Float, Int8

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.data.long_table import WORDS
from nrmjax.errors import some
from nrmjax.files.rows import number
from nrmjax.readers.context import Context
from nrmjax.readers.sheet import Answers, from_scores
from nrmjax.readers.tables import cells
from nrmjax.readers.tables.fields import Fields
from nrmjax.readers.tables.items import Items
from nrmjax.readers.tables.names import simple
from nrmjax.readers.tables.table import combine
from nrmjax.replies import labels
from nrmjax.replies.answers import choice_of_text
from nrmjax.replies.completions import UNREPORTED

CODES = {text: code for code, word in WORDS.items() for text in (word, str(code), f"{code}.0")}
_OPTION = re.compile(r"(?i:option|choice)_?(\w)")
_REQUEST = re.compile(
    r"(?i)\A(?:true|1)\Z|\b(?:http|api|40[0138]|429|50[0234]|529|quota)\b|time.?out|timed out"
    r"|rate.?limit|connection|overloaded|unavailable|(?:api|server|request)\w*error"
)


def _choices(fields: Fields, found: Items) -> Int8[np.ndarray, " rows"]:
    """A label, an option's text, or a reply that states its answer. The rest is unparsed."""
    items, codes, column = found.items, found.codes, fields.columns["choice"].recode(cells.alone)
    # To a script, -1 means that it found no answer.
    ours = fields.wide or simple(fields.roles["choice"][0]) == "choice"

    def parse(text: str) -> int:
        if fields.wide and cells.is_blank(text):
            return MISSING
        if len(text) < 9 and (code := CODES.get(text.lower())):
            return UNPARSED if code == MISSING and text[0] == "-" and not ours else code
        if label := labels.label(match[1] if (match := _OPTION.fullmatch(text)) else text):
            return labels.position(label, MAX_OPTIONS, found.base)
        return choice_of_text(text, MAX_OPTIONS, base=found.base)

    choice = column.map(parse, np.int8)
    sizes = np.array([item.n_options or MAX_OPTIONS for item in items], np.int8)[codes]
    choice[choice >= sizes] = UNPARSED
    if not any(item.options for item in items):
        return choice
    # Items without positions have words for options, such as Yes and No, and no labels.
    words = np.array([not item.positional and bool(item.options) for item in items])
    words &= "positional" not in fields.columns
    spelled = column.map(lambda t: t and not labels.label(t) and t.lower() not in CODES, bool)
    if len(rows := np.flatnonzero(spelled | (choice == UNPARSED) | (words[codes] & (choice >= 0)))):
        pairs, first = combine([column.codes[rows], codes[rows]])
        read = choice[rows[first]]
        for n, row in enumerate(rows[first].tolist()):
            text, options = column.at(row), items[codes[row]].options
            if options and words[codes[row]]:
                read[n] = cells.word_choice(text, options)
            if (k := cells.by_option(text, options)) >= 0:
                read[n] = k
        choice[rows] = read[pairs]
    return choice


def credits(fields: Fields) -> Float[np.ndarray, " rows"]:
    """Each row's score from 0 to 1: NaN if its cell is blank, and -1 if that holds other text."""
    if (column := fields.columns.get("correct")) is None:
        return np.full(len(fields.rows), np.nan)
    values = column.map(lambda t: np.nan if CODES.get(t) == MISSING else cells.credit(t), float)
    amounts = column.map(lambda text: cells.kind(text) in ("number", "amount"), bool)
    if amounts.any() or (values < 0).all():
        row = int(amounts.argmax())
        fix = "Use true and false or scores from 0 to 1, or give --column correct=NAME"
        raise fields.misfit(row, f"{column.at(row)!r} is neither right nor wrong. {fix}.")
    return values.astype(np.float32)


def failures(fields: Fields, choice: np.ndarray, credit: np.ndarray) -> Bool[np.ndarray, " rows"]:
    """The rows whose request failed. An error that only explains a wrong answer is no failure."""
    columns, failed = fields.columns, np.zeros(len(choice), bool)
    for role in columns.keys() & {"choice", "correct", "error"}:
        failed |= columns[role].map(lambda text: bool(cells.FAILURE.match(text)), bool)
    if error := columns.get("error"):
        failed |= error.map(lambda text: bool(_REQUEST.search(text)), bool)
        if "choice" in columns and simple(fields.roles["error"][0]) != "status":
            failed |= columns["choice"].blank() & (error.map(cells.credit, float) < 0)
    return failed & (choice < 0) & ~(credit > 0)


def _optional(fields: Fields, role: str, most: float) -> Float[np.ndarray, " rows"] | None:
    if (column := fields.columns.get(role)) is None:
        return None
    values = column.map(lambda text: -1 if (value := number(text)) is None else value, np.float32)
    if (bad := (values < 0) | (values > most)).any():
        row = int(bad.argmax())
        raise fields.misfit(row, f"{role} is {column.at(row)!r}. It must be 0 to {most:g}.")
    return None if np.isnan(values).all() else values


def _vectors(fields: Fields, found: Items, choice: np.ndarray, context: Context) -> Answers:
    """Answers from a number per option. Rows with none filled keep their `choice`."""
    assert fields.scores is not None
    table, width = fields.table, fields.scores.shape[1]
    sizes = np.array([item.n_options for item in found.items])[found.codes]
    titles = fields.roles.get("p") or fields.roles["logprob"]
    inside, filled = np.arange(width) < sizes[:, None], ~np.isnan(fields.scores).all(1)
    tokens = all(len(title) == 1 for title in titles)  # past the options are other tokens
    values = np.where((inside | (not tokens)) & (sizes > 0)[:, None], fields.scores, np.nan)
    present = (~np.isnan(values) & inside).any(1)
    gaps, bound = np.isnan(values) & inside & present[:, None], _optional(fields, "bound", 1.001)

    def refuse(bad: np.ndarray, problem: str) -> None:
        for row, k in np.argwhere(bad)[:1]:
            name = f"column {titles[k]!r}" if len(titles) == width else f"option {k + 1}"
            raise fields.misfit(row, f"{name} {problem}.")

    refuse(inside & (present & (sizes > width))[:, None], "has too few beside it. Add the rest")
    refuse(values == np.inf, "is infinite. Correct it")
    past = "is filled, but lies past the item's last option. Correct n_options"
    choice[filled & ("choice" in fields.columns and fields.columns["choice"].blank())] = MISSING
    if "logprob" in fields.roles:
        refuse(~inside & (values > UNREPORTED) & (values != 0), past)
        scores = np.where(gaps, UNREPORTED, np.where(np.isnan(values) | ~inside, -np.inf, values))
        logits = any("logit" in title.lower() for title in titles)
        if not logits and (logits := bool((np.exp(np.minimum(scores, 1)).sum(1) > 1.05).any())):
            text = "These logprob columns hold more than all the probability, so are read as logits"
            context.account.warn(text, table.name)
        bound = np.full(len(values), np.nan) if bound is None else bound
        answers = from_scores(scores, choice, bound, with_mass=not logits)
    else:
        refuse(values < 0, "is negative. If these are logs, name the columns logprob_A, logprob_B…")
        refuse(~inside & (values > 0), past)
        refuse(gaps & (bound is None), "is empty beside filled ones. Write 0, or give logprob_A…")
        total = (values := np.nan_to_num(values)).sum(1)
        if (odd := total > 1.05).any() and np.ptp(total[total > 0]) > 0.1 * total.max():
            text = "Probabilities that sum to neither 1 nor one common total were rescaled"
            context.account.warn(text, table.where(fields.rows[odd.argmax()]))
        # Vectors that sum to 1 but for rounding are left alone, so a written table changes no bit.
        scale = np.where(total > 0, np.where(np.abs(total - 1) < 1e-5, 1, total), np.nan)
        choice = np.where((total > 0) & (choice == MISSING), values.argmax(1), choice)
        answers = Answers(choice.astype(np.int8), (values / scale[:, None]).astype(np.float32))
        if total.max() < 1.05 and (scale < 0.95).any():
            answers.letter_mass = np.minimum(scale, 1).astype(np.float32)
        if gaps.any():
            answers.unreported, answers.bound = gaps, bound
    answers.choice[filled & (answers.choice == MISSING)] = UNPARSED
    return answers


def read_answers(fields: Fields, found: Items, context: Context) -> Answers:
    answers = Answers(np.full(len(found.codes), MISSING, np.int8))
    if column := fields.columns.get("choice"):
        answers.choice = _choices(fields, found)
        keyed = np.array([item.key >= 0 for item in found.items])[found.codes]
        odd = np.unique(column.codes[(answers.choice == UNPARSED) & keyed])
        if unread := [v[:30] for v in map(column.values.__getitem__, odd) if v != "unparsed"]:
            context.account.note("Choices read as unparsed", some(unread))
    if fields.scores is not None:
        answers = _vectors(fields, found, answers.choice, context)
    if (mass := _optional(fields, "letter_mass", 1.05)) is not None:
        answers.letter_mass = mass
    if (samples := _optional(fields, "n_samples", 32767)) is not None:
        answers.n_samples = np.nan_to_num(samples).astype(np.int16)
    return answers
