"""The answers in a table's rows: choices, right or wrong, probabilities or log-probabilities."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, Int8

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.data.long_table import WORDS
from nrmjax.files.rows import number
from nrmjax.readers.account import count
from nrmjax.readers.context import Context
from nrmjax.readers.sheet import UNREPORTED, Answers, from_scores
from nrmjax.readers.tables import cells
from nrmjax.readers.tables.fields import Fields
from nrmjax.readers.tables.items import Items
from nrmjax.readers.tables.table import Column, Table, combine
from nrmjax.replies import labels
from nrmjax.replies.answers import choice_of_text

CODES = {text: code for code, word in WORDS.items() for text in (word, str(code), f"{code}.0")}
_OPTION = re.compile(r"(?i:option|choice)_?(\w)")
_MOST_STRAY = 0.2  # of a column of verdicts; such cells are errors and time-outs


def choices(column: Column, found: Items, *, worded: bool) -> Int8[np.ndarray, " rows"]:
    """A label, an option's text, or a reply that states its answer. The rest is unparsed.

    If `worded`, items without positions have words for options, such as Yes and No, and no labels.
    """
    items, codes = found.items, found.codes
    column = column.recode(cells.alone)

    def parse(text: str) -> int:
        if len(text) < 9 and text.lower() in CODES:
            return CODES[text.lower()]
        if label := labels.label(text):
            return labels.position(label, MAX_OPTIONS, found.base)
        if match := _OPTION.fullmatch(text):
            return labels.position(labels.label(match[1]), MAX_OPTIONS, found.base)
        return choice_of_text(text, MAX_OPTIONS, base=found.base)

    choice = column.map(parse, np.int8)
    sizes = np.array([item.n_options or MAX_OPTIONS for item in items], np.int8)[codes]
    choice[choice >= sizes] = UNPARSED
    if not any(item.options for item in items):
        return choice
    words = np.array([worded and not item.positional and bool(item.options) for item in items])
    spelled = column.map(lambda t: labels.label(t) is None and t.lower() not in CODES, bool)
    rows = np.flatnonzero(spelled | (choice == UNPARSED) | (words[codes] & (choice >= 0)))
    if len(rows):
        pairs, first = combine([column.codes[rows], codes[rows]])
        read = choice[rows[first]]
        for n, row in enumerate(rows[first].tolist()):
            text, options = column.at(row), items[codes[row]].options
            if (k := cells.by_option(text, options)) < 0 and options and words[codes[row]]:
                read[n] = UNPARSED if (k := cells.word_choice(text, options)) is None else k
            elif k >= 0:
                read[n] = k
        choice[rows] = read[pairs]
    return choice


def credits(fields: Fields, *, strict: bool) -> Float[np.ndarray, " rows"]:
    """Each row's score from 0 to 1: NaN if its cell is blank, and -1 if that holds something else.

    If `strict`, only a few cells may hold something else, and none a number.
    """
    column = fields.columns["correct"].recode(
        lambda text: "" if CODES.get(text) == MISSING else text
    )
    values = column.map(cells.credit, np.float32)
    if strict and (stray := values < 0).any():
        amounts = stray & column.map(lambda t: number(t) is not None and t not in CODES, bool)
        if amounts.any() or stray.mean() > _MOST_STRAY:
            row = int(np.argmax(amounts if amounts.any() else stray))
            raise fields.error(
                row,
                f"{column.at(row)!r} is neither right nor wrong. Use 1 and 0, true and false, or "
                "scores from 0 to 1, or name another column with --column correct=NAME.",
            )
    return values


def optional_number(fields: Fields, role: str, most: float) -> Float[np.ndarray, " rows"] | None:
    if (column := fields.columns.get(role)) is None:
        return None
    values = column.map(lambda text: -1 if (value := number(text)) is None else value, np.float32)
    if (bad := (values < 0) | (values > most)).any():
        row = int(bad.argmax())
        raise fields.error(row, f"{role} is {column.at(row)!r}. It must be 0 to {most:g}.")
    return None if np.isnan(values).all() else values


def widths(values: Float[np.ndarray, "rows options"], kind: str) -> Int[np.ndarray, " rows"]:
    """Each row's option count: up to its last filled cell, unless cells inside are empty too."""
    filled = ~np.isnan(values)
    last = np.where(filled.any(1), values.shape[1] - filled[:, ::-1].argmax(1), 0)
    censored = kind == "logprob" and ((filled.sum(1) < last) | (last == 1)).any()
    return np.full(len(values), values.shape[1]) if censored else last


def vectors(
    table: Table,
    places: Sequence[int],
    kind: str,
    values: Float[np.ndarray, "rows options"],
    sizes: Int[np.ndarray, " rows"],
    choice: Int8[np.ndarray, " rows"],
    fields: Fields,
    context: Context,
) -> Answers:
    """Answers from one column per option. Rows with none filled keep their `choice`."""
    empty = np.isnan(values)
    inside = np.arange(values.shape[1]) < sizes[:, None]
    present = (~empty & inside).any(1)
    gaps = empty & inside & present[:, None]
    bound = optional_number(fields, "bound", 1.001)

    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            row, k = np.argwhere(bad)[0]
            raise table.error(row, f"column {table.header[places[k]]!r} {problem}.")

    if (short := present & (sizes > values.shape[1])).any():
        raise table.error(
            short.argmax(),
            f"the item has {sizes[short.argmax()]} options, but there are columns for only "
            f"{values.shape[1]}. Add the rest.",
        )
    refuse(values == np.inf, "is infinite. Correct it")
    past = "is filled, but lies past the item's last option. Correct n_options"
    if kind == "logprob":
        refuse(~inside & (values > UNREPORTED) & (values != 0), past)
        scores = np.where(gaps, UNREPORTED, np.where(empty | ~inside, -np.inf, values))
        logits = "logit" in table.header[places[0]].lower()
        if not logits and (logits := bool((np.exp(np.minimum(scores, 1)).sum(1) > 1.05).any())):
            text = "These logprob columns hold more than all the probability, so are read as logits"
            context.account.warn(text, table.name)
        bound = np.full(len(values), np.nan) if bound is None else bound
        answers = from_scores(scores, choice, bound, with_mass=not logits)
    else:
        refuse(values < 0, "is negative. If these are logs, name the columns logprob_A, logprob_B…")
        refuse(~inside & (values > 0), past)
        if bound is None:
            refuse(
                gaps, "is empty beside filled ones. Write 0, or use logprob_ columns for a top k"
            )
        filled = np.where(empty, 0, values)
        totals = filled.sum(1)
        if (odd := totals > 1.05).any() and np.ptp(totals[totals > 0]) > 0.1 * totals.max():
            text = "Probabilities that sum to neither 1 nor one common total were rescaled"
            context.account.warn(text, f"{table.name}, {table.unit} {table.lines[odd.argmax()]:,}")
        answers = _probabilities(filled, choice)
        if gaps.any():
            answers.unreported, answers.bound = gaps, bound
    answers.choice[present & (answers.choice == MISSING)] = UNPARSED
    if blank := int((answers.choice == MISSING).sum() * ("choice" not in fields.columns)):
        context.account.note("Rows with no number count as never asked", count(blank, "row"))
    return answers


def _probabilities(
    values: Float[np.ndarray, "rows options"], choice: Int8[np.ndarray, " rows"]
) -> Answers:
    total = values.sum(1)
    known = total > 0
    # Vectors that sum to 1 but for rounding are left alone, so a written table changes no bit.
    scale = np.where(known, np.where(np.abs(total - 1) < 1e-5, 1, total), np.nan)
    choice = np.where(known & (choice == MISSING), values.argmax(1), choice).astype(np.int8)
    answers = Answers(choice, (values / scale[:, None]).astype(np.float32))
    if total.max() < 1.05 and (known & (total < 0.95)).any():
        answers.letter_mass = np.where(known, np.minimum(total, 1), np.nan).astype(np.float32)
    return answers
