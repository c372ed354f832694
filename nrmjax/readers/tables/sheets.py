"""From a table's rows to one sheet per LLM. Items that cannot be used are left out and counted."""

import json
from collections import Counter

import numpy as np
from jaxtyping import Bool, Float

from nrmjax.data.checks import MISSING, UNPARSED, WRONG
from nrmjax.errors import InputError
from nrmjax.files.rows import BLANKS
from nrmjax.readers.account import count
from nrmjax.readers.context import Context
from nrmjax.readers.record import NO_KEY, RIGHT, Run, Skip
from nrmjax.readers.sheet import Answers, Sheet
from nrmjax.readers.tables.fields import Fields
from nrmjax.readers.tables.items import OPEN, Items
from nrmjax.readers.tables.table import Column, Table, combine
from nrmjax.readers.verdicts import check_verdicts

_SCORED = "scored, not multiple choice; `--tasks all` reads such items"
_MOST_LEFT_OUT = 0.2  # of the items, without a warning


class NoKeyError(InputError):
    """Most items of a table have no key."""


def _score(
    name: str, fields: Fields, found: Items, answers: Answers, credit: np.ndarray, context: Context
) -> dict[int, str]:
    """Let `credit` stand for the answers to items without a key, and for answers that name no
    option. Returns the items that this makes usable or not, with the reason if not."""
    items, codes = found.items, found.codes
    given, between = credit >= 0, (credit > 0) & (credit < 1)
    named = "choice" in fields.columns or fields.widths is not None
    if between.any() and not named:
        items[:] = [item._replace(key=NO_KEY, n_options=0) for item in items]
    keyless = np.array([item.key == NO_KEY for item in items])[codes]
    rows = given & (
        keyless | (answers.choice == MISSING) & ~between & ("choice" not in fields.columns)
    )
    answers.choice[keyless & (answers.choice >= 0)] = UNPARSED
    answers.choice[rows] = np.where(credit[rows] >= 0.5, RIGHT, WRONG)
    if not named:
        answers.choice[credit < 0] = UNPARSED
    if not named and np.isnan(credit).any() and given.sum() > 3 and (credit[given] == 1).all():
        text = "Every verdict is right, and empty cells count as never asked. Put 0 where wrong"
        context.account.warn(text, name)
    if answers.probs is not None:
        answers.probs[keyless] = np.nan
    if (partial := between & (keyless | ("positional" in fields.columns))).any():
        answers.partial = np.where(partial, credit, np.nan).astype(np.float32)
    scored = np.unique(codes[keyless & given]).tolist()
    if "positional" in fields.columns:  # `convert` wrote it, and each item is there to stay
        return dict.fromkeys(np.unique(codes[keyless]).tolist(), "")
    wanted = context.tasks == "all" or isinstance(context.metric, str)
    plain = not between.any() and not named  # right or wrong, and no more
    return {
        v: "" if wanted or (plain and v not in found.faults) else _SCORED
        for v in scored
        if found.faults.get(v, OPEN) == OPEN
    }


def _usable(
    table: Table,
    fields: Fields,
    found: Items,
    reasons: dict[int, str],
    asked: np.ndarray,
    context: Context,
) -> Bool[np.ndarray, " rows"]:
    """The rows to keep. If most items cannot be used, something else is wrong."""
    items, codes = found.items, found.codes
    kept = np.ones(len(items), bool)
    kept[list(reasons)] = False
    rows = np.flatnonzero(~kept[codes] & asked)
    lost = {items[v][:2] for v in np.unique(codes[rows])}
    if not lost:
        return kept[codes]
    n_items = len({item[:2] for item in items})
    tally = Counter(reasons[v] for v in codes[rows].tolist())
    reason = tally.most_common(1)[0][0]
    row = next(row for row in rows if reasons[codes[row]] == reason)
    name = items[codes[row]].id
    if reason == "no key" and 2 * len(lost) > n_items:
        raise NoKeyError(str(fields.error(row, f"item {name!r} has no key")))
    if not kept.any():
        if reason == _SCORED:
            raise Skip(f"its answers are {_SCORED}", loud=True)
        key = fields.columns["key"].at(row) if "key" in fields.columns else ""
        raise Skip(
            f"no item has a key that names one of 2 to 26 options (item {name!r} has "
            f"{key[:40]!r}); name the columns with --column key=NAME and options=NAME, or a "
            f"verdict's with --column correct=NAME; it has {table.listing()}",
            loud=True,
        )
    for why, times in tally.items():
        context.account.leave_out(Run("", None, "table", table.name, table.path), why, times)
    if len(lost) > _MOST_LEFT_OUT * n_items:
        text = f"Many of a table's items are left out ({reason})"
        context.account.warn(text, f"{table.name} ({len(lost):,} of {count(n_items, 'item')})")
    return kept[codes]


def split(
    table: Table,
    fields: Fields,
    found: Items,
    answers: Answers,
    credit: Float[np.ndarray, " rows"] | None,
    context: Context,
) -> list[Sheet]:
    """One sheet per LLM, in order of appearance. `credit` is the table's own verdict or score."""
    items, codes = found.items, found.codes
    asked = answers.choice != MISSING
    reasons = {v: found.faults.get(v, "no key") for v, i in enumerate(items) if i.key == NO_KEY}
    if credit is not None:
        if "choice" not in fields.columns and fields.widths is None:
            reasons = {v: reason for v, reason in reasons.items() if v in found.faults}
        reasons |= _score(table.name, fields, found, answers, credit, context)
        reasons = {v: reason for v, reason in reasons.items() if reason}
        asked |= credit >= 0
    kept = _usable(table, fields, found, reasons, asked, context) if reasons else None
    keys = np.array([item.key for item in items], np.int8)[codes]
    verdicts = None
    if credit is not None and ("choice" in fields.columns or fields.widths is not None):
        checked = (keys >= 0) & (credit >= 0) & (answers.choice != MISSING)
        if not (checked & (credit > 0) & (credit < 1)).any():  # or it is a confidence
            verdicts = np.where(checked, credit, np.nan)
    models = fields.columns.get("model") or Column(np.zeros(len(codes), int), [table.label])
    if (
        unnamed := models.map(lambda name: not name, bool) & (True if kept is None else kept)
    ).any():
        raise fields.error(unnamed.argmax(), "the LLM has no name. Fill it in on every row.")
    numbers = [-1 if v in reasons else context.number(item) for v, item in enumerate(items)]
    numbers = np.array(numbers, np.int32)[codes]
    marks = [fields.columns.get(role) for role in ("revision", "shots")]
    llms, first = combine([column.codes for column in (models, *marks) if column])
    order = np.argsort(llms, kind="stable")
    sheets = []
    for start, rows in zip(first, np.split(order, np.cumsum(np.bincount(llms))[:-1]), strict=True):
        if kept is not None and not len(rows := rows[kept[rows]]):
            continue
        revision, shots = (column.at(start) if column else "" for column in marks)
        suffix = "" if revision.lower() in (*BLANKS, "main") else f"@{revision}"
        run = Run(models.at(start) + suffix, None, "table", table.name, table.path)
        if shots.lower() not in BLANKS:
            run.protocol["shots"] = int(shots) if shots.isdecimal() else shots
        run.guessed, run.sampled = "model" not in fields.columns, "sample" in fields.columns
        if "runs" in fields.columns:
            run.carried = _entries(fields, "runs", rows)
        if "gaps" in fields.columns:
            context.account.carry(_entries(fields, "gaps", rows), table.path)
        sheets.append(Sheet(run, numbers[rows], own := answers.take(rows)))
        if verdicts is not None:
            ids = [items[v].id for v in codes[rows].tolist()]
            check_verdicts(run, own, keys[rows], verdicts[rows], ids.__getitem__, context)
    return sheets


def _entries(fields: Fields, role: str, rows: np.ndarray) -> list[dict]:
    column, runs = fields.columns[role].take(rows), []
    for row in np.flatnonzero(~column.blank()):
        try:
            found = json.loads(column.at(row))
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, list) or not all(isinstance(run, dict) for run in found):
            raise fields.error(rows[row], f"{role} is not a JSON list of objects. Empty the cell.")
        runs += found
    return runs
