"""The answers in a table's rows: choices, right or wrong, probabilities or log-probabilities."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, Int8

from nrmjax.data.checks import MISSING, UNPARSED, WRONG
from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.readers.account import count
from nrmjax.readers.context import Context
from nrmjax.readers.record import RIGHT, Item
from nrmjax.readers.sheet import UNREPORTED, Answers, from_scores
from nrmjax.readers.tables.items import Fields, truth
from nrmjax.readers.tables.table import Column, Table
from nrmjax.text import labels
from nrmjax.text.replies import by_text, choice_of_text
from nrmjax.text.rows import number

WORDS = {MISSING: "missing", UNPARSED: "unparsed", WRONG: "wrong"}
_CODES = {text: code for code, word in WORDS.items() for text in (word, str(code), f"{code}.0")}


def choices(
    column: Column, items: Sequence[Item], codes: np.ndarray, base: int | None
) -> Int8[np.ndarray, " rows"]:
    """A label, an option's text, or a reply that states its answer. The rest is unparsed."""

    def parse(text: str) -> int:
        if text.lower() in _CODES:
            return _CODES[text.lower()]
        return choice_of_text(text, MAX_OPTIONS, base=base)

    choice = column.map(parse, np.int8)
    sizes = np.array([item.n_options or MAX_OPTIONS for item in items], np.int8)[codes]
    choice[choice >= sizes] = UNPARSED
    if any(item.options for item in items):
        worded = column.map(lambda t: labels.label(t) is None and t.lower() not in _CODES, bool)
        for row in np.flatnonzero(worded | (choice == UNPARSED)):
            if (k := by_text(column.at(row), items[codes[row]].options)) >= 0:
                choice[row] = k
    return choice


def verdicts(fields: Fields) -> Float[np.ndarray, " rows"]:
    column = fields.columns["correct"]
    values = column.map(truth, np.float32)
    if (values < 0).any():
        row = int(np.argmax(values < 0))
        raise fields.error(
            row, f"{column.at(row)!r} is neither right nor wrong. Use 1 and 0, or true and false."
        )
    return values


def right_or_wrong(values: Float[np.ndarray, " rows"]) -> Int8[np.ndarray, " rows"]:
    return np.select([values == 1, values == 0], [RIGHT, WRONG], MISSING).astype(np.int8)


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
    mass, samples = (
        optional_number(fields, *r) for r in (("letter_mass", 1.05), ("n_samples", 32767))
    )
    answers.letter_mass = answers.letter_mass if mass is None else mass
    answers.n_samples = None if samples is None else np.nan_to_num(samples).astype(np.int16)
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
