"""Tell what kind of table this is, and read it."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from nrmjax.errors import InputError, some
from nrmjax.files.sources import Source
from nrmjax.readers import columns
from nrmjax.readers.account import Account
from nrmjax.readers.context import Context
from nrmjax.readers.record import UNKNOWN, Skip
from nrmjax.readers.sheet import Sheet
from nrmjax.readers.tables import cells, grids, guess, long, nested, paths, reshape
from nrmjax.readers.tables.keys import Keys
from nrmjax.readers.tables.roles import Contents, find_roles
from nrmjax.readers.tables.sheets import NoKeyError
from nrmjax.readers.tables.table import Table, flags
from nrmjax.readers.tables.wide import is_description, read_wide

_TOTALS = ("total", "grand total", "sum", "mean", "average", "overall", "subtotal")
_RESULT_COLUMNS = {"theta", "theta_se", "miskey_score", "suggested_key", "n_llms"}
_BY_HAND = "if it holds responses, add a header or name them with --column ROLE=NAME"
_TRIAL_ROWS = 50_000
_TRIALS = (
    ({}, ()),
    ({"tasks": "all"}, ("--tasks", "all")),
    ({"count_from": 1}, ("--count-from", "1")),
)


class _Unfit(Skip):
    """The table's columns fit no layout."""


def _load(source: Source, kind: str, context: Context) -> Iterable[Table]:
    if kind == "xlsx":
        return grids.from_workbook(source, context)
    if kind == "text":
        return [grids.from_text(source, context)]
    return [grids.from_parquet(source) if kind == "parquet" else grids.from_json(source, context)]


def read_file(source: Source, kind: str, context: Context) -> list[Sheet]:
    """Every table of a file. It is skipped as a whole if none of them holds responses."""
    sheets: list[Sheet] = []
    skipped: dict[str, Skip] = {}
    for table in _load(source, kind, context):
        source.place = None
        try:
            names = paths.names_in(table.path, table.label, table.name, context)
            table.benchmark = names.get("benchmark")
            sheets += paths.named(_read_or_advise(table, context), names)
        except Skip as skip:
            skipped[table.name] = skip
    if not sheets:
        raise max(skipped.values(), key=lambda skip: skip.loud, default=Skip(UNKNOWN))
    for name, skip in skipped.items():
        context.account.skip(name, str(skip), loud=skip.loud)
    return sheets


def read_frame(frame: Any, name: str, context: Context) -> list[Sheet]:
    return _read_or_advise(grids.from_frame(frame, name), context)


def keys_of_file(source: Source, kind: str, context: Context) -> Keys:
    return Keys(_load(source, kind, context), context)


def keys_of_frame(frame: Any, context: Context) -> Keys:
    return Keys([grids.from_frame(frame, "key_file")], context)


def _name_mmlu_columns(table: Table) -> None:
    """Other scripts keep the numbered header of MMLU's questions, and add columns of their own."""
    numbered = [str(k) for k in range(6)]
    if set(numbered) <= set(table.header):
        places = [table.header.index(title) for title in numbered]
        asks = cells.share(table.sample(places[0]), lambda text: len(text) > 8) > 0.5
        if asks and cells.share(table.sample(places[5]), cells.is_letter) > 0.9:
            for j, title in zip(places, ("question", *"ABCD", "key"), strict=True):
                table.header[j] = title


def _read_or_advise(table: Table, context: Context) -> list[Sheet]:
    """Of a table that fits no layout, say what its columns are, and which flags would read it."""
    try:
        return _read(table.without(()), context)
    except NoKeyError as error:
        way, _ = _way(table, context)
        way = f"If this is what they hold, give {way}. Otherwise name" if way else "Name"
        raise InputError(
            f"{error}. The columns are {_listing(table)}. {way} the keys with --column key=NAME "
            "or --key-file, or a column of 1 for right and 0 for wrong with --column correct=NAME."
        ) from None
    except _Unfit as unfit:
        way, sure = _way(table, context)
        way = f"if this is what they hold, give {way}" if way else _BY_HAND
        raise Skip(
            f"{unfit}; its columns are {_listing(table)}; {way}", loud=unfit.loud or sure
        ) from None


def _listing(table: Table) -> str:
    return some((title[:60] for title in (*table.header, *nested.inner_names(table))), 30)


def _way(table: Table, context: Context) -> tuple[str, bool]:
    """Flags under which the table reads, if we find any; and whether it surely holds answers."""
    head = table.take(np.arange(_TRIAL_ROWS)) if len(table.lines) > _TRIAL_ROWS else table
    given = guess.suggest(head, context)
    for changes, more in _TRIALS if given else ():
        named = {**context.columns, **given}
        trial = dataclasses.replace(context, columns=named, account=Account(), items={}, **changes)
        try:
            _read(head.without(()), trial)
        except (Skip, InputError):
            continue
        # Any table may have a column of 1 and 0.
        return flags(given, *more), "correct" not in given or "option" in given
    return "", False


def _read(table: Table, context: Context) -> list[Sheet]:
    if _RESULT_COLUMNS & set(table.header):
        raise Skip("a table of results, not of responses")
    if not len(table.lines):
        raise Skip("it has a header and no rows")
    if not {*context.columns.values()} & {*"012345"}:
        _name_mmlu_columns(table)
    titles = table.header.copy()
    table, arranged, absent = reshape.arrange(table, context)
    absent = {
        r: name for r, name in absent.items() if not (context.keys and r in context.keys.roles)
    }
    if absent and not set(absent.values()) <= {*table.column(_side(table)).values}:
        titles += nested.inner_names(table)
        raise Skip(
            f"it has no column {some(absent.values())}; it has {some(titles, 30)}", loud=True
        )
    table = _without_totals(table, arranged)
    context, roles = arranged, find_roles(table, arranged)
    if context.layout in (None, "long") and roles.keys() & {"item", "question"}:
        scores = long.score_columns(table, roles, context)
        if (
            scores
            or "choice" in roles
            or ("correct" in roles and not _sums_up(table, roles, context))
        ):
            return long.read_long(table, roles, scores, context)
    answered = roles.keys() & {"choice", "correct"} and roles.keys() & {"key", "model"}
    if context.layout == "long" or (not context.layout and {"model", "item"} <= roles.keys()):
        lacking = "choice, correct, p_A… or logprob_A…" if "item" in roles else "item"
        raise _Unfit(f"a long table needs a column {lacking}", loud=True)
    if {"key", "choice"} <= roles.keys() and not context.layout:
        raise _Unfit("the items have no ids", loud=True)
    try:
        return read_wide(table, roles, context)
    except Skip as skip:
        if str(skip) == UNKNOWN and {"item", "key"} <= roles.keys() and len(titles) == len(roles):
            raise Skip(
                f"it has keys but no answers; if {table.header[roles['key']]!r} holds an LLM's "
                "choices, give the keys with --key-file"
            ) from None
        if str(skip) == UNKNOWN and answered and "choice" in roles:
            raise _Unfit("a long table needs a column item", loud=True) from None
        raise (skip if "`" in str(skip) else _Unfit(str(skip), loud=skip.loud)) from None


def _side(table: Table) -> int:
    """The column that names the rows of a wide table."""
    return next((j for j, title in enumerate(table.header) if title.lower() == "model"), 0)


def _sums_up(table: Table, roles: dict[str, int], context: Context) -> bool:
    """Whether a column of fractions describes a wide table's items, and is no LLM's scores."""
    j, contents = (
        roles["correct"],
        Contents(table, [roles["options"]] if "options" in roles else []),
    )
    if "model" in roles or "correct" in context.columns or contents.binary(j):
        return False
    used = {*roles.values(), *reshape.option_texts(table)[0]}
    others = [k for k in range(len(table.header)) if k not in used and contents.names_options(k)]
    others = [k for k in others if not is_description(table.header[k])]
    if "key" in roles and contents.names_options(roles["key"]):
        return bool(others)
    if len(others := [k for k in others if contents.binary(k)]) < 2:
        return False
    marks = np.array([[*map(cells.credit, table.sample(k))] for k in (j, *others)])
    if context.tasks == "all" and (abs(marks[0] - marks[1:].mean(0)) < 0.01).mean() < 0.8:
        ways = ({"correct": ",".join(table.header[k] for k in way)} for way in ([j], others))
        raise table.ambiguous("it holds scores, and columns that could be LLMs' verdicts", *ways)
    return True


def _without_totals(table: Table, context: Context) -> Table:
    """Drop a spreadsheet's "Total" rows, which would pass for LLMs or items."""
    found = columns.candidates(table.header, context.columns)
    if found["positional"]:
        return table
    total = np.zeros(len(table.lines), bool)
    for j in dict.fromkeys((0, *found["model"][:1], *found["item"][:1])):
        rows = table.column(j).map(lambda text: text[:20].lower().rstrip(":") in _TOTALS, bool)
        if j in (*found["model"], *found["item"]) or (rows.sum() == 1 and rows[-1]):
            total |= rows
    for j in found["key"][:1] + found["choice"][:1] if total.any() else ():
        total &= ~table.column(j).map(cells.is_letter, bool)
    if not total.any() or total.all():
        return table
    context.account.note("Rows of totals are left out", table.name)
    return table.take(np.flatnonzero(~total))
