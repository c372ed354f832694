"""Tell what kind of table this is, and read it."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from nrmjax.data.errors import some
from nrmjax.readers.context import Context
from nrmjax.readers.record import UNKNOWN, Skip
from nrmjax.readers.sheet import Sheet, gather
from nrmjax.readers.tables import grids, long, mmlu
from nrmjax.readers.tables.keys import Keys
from nrmjax.readers.tables.table import Table
from nrmjax.readers.tables.wide import read_wide
from nrmjax.text.sources import Source

_TOTALS = ("total", "grand total", "sum", "mean", "average")
_RESULT_COLUMNS = {"theta", "theta_se", "miskey_score", "suggested_key"}


def _load(source: Source, kind: str, context: Context) -> Iterable[Table]:
    if kind == "xlsx":
        return grids.from_workbook(source, context)
    if kind == "text":
        return [grids.from_text(source, context)]
    return [grids.from_parquet(source) if kind == "parquet" else grids.from_json(source)]


def read_file(source: Source, kind: str, context: Context) -> list[Sheet]:
    """Every table of a file. It is skipped as a whole if none of them holds responses."""
    sheets: list[Sheet] = []
    skipped: dict[str, Skip] = {}
    for table in _load(source, kind, context):
        source.place = None
        try:
            sheets += _read(table, context)
        except Skip as skip:
            skipped[table.name] = skip
    if not sheets:
        raise max(skipped.values(), key=lambda skip: skip.loud, default=Skip(UNKNOWN))
    for name, skip in skipped.items():
        context.account.skip(name, str(skip), loud=skip.loud)
    return sheets


def read_frame(frame: Any, name: str, context: Context) -> list[Sheet]:
    return _read(grids.from_frame(frame, name), context)


def keys_of_file(source: Source, kind: str, context: Context) -> Keys:
    return Keys(_load(source, kind, context), context)


def keys_of_frame(frame: Any, context: Context) -> Keys:
    return Keys([grids.from_frame(frame, "key_file")], context)


def is_mmlu_file(source: Source, context: Context) -> bool:
    return mmlu.is_mmlu(grids.from_text(source, context))


def _read(table: Table, context: Context) -> list[Sheet]:
    if mmlu.is_mmlu(table):
        return gather(mmlu.read_mmlu(table), context)
    if _RESULT_COLUMNS & set(table.header):
        raise Skip("a table of results, not of responses")
    if not len(table.lines):
        raise Skip("it has a header and no rows")
    roles = long.find_columns(table, context)
    absent = [name for name in context.columns.values() if name not in table.header]
    if absent and not set(absent) <= set(table.column(roles.get("model", 0)).values):
        raise Skip(f"it has no column {some(absent)}; it has {some(table.header, 12)}", loud=True)
    if context.layout in (None, "long") and roles.keys() & {"item", "question"}:
        answered = roles.keys() & {"choice", "correct"} or long.score_columns(table, context)
        if answered or long.bare_probabilities(table, context):
            return long.read_long(_without_total(table, context), roles, context)
    if context.layout == "long" or (not context.layout and {"model", "item"} <= roles.keys()):
        raise Skip(_lacking(table, roles), loud=True)
    try:
        return read_wide(table, roles, context)
    except Skip as skip:
        if str(skip) == UNKNOWN and {"model", "choice"} <= roles.keys():
            raise Skip(_lacking(table, roles), loud=True) from None
        raise


def _without_total(table: Table, context: Context) -> Table:
    """Drop a spreadsheet's closing "Total" row, which would pass for an LLM or an item."""
    first, n_rows = table.column(0), len(table.lines)
    if (
        n_rows < 2
        or first.at(-1).lower() not in _TOTALS
        or (first.codes == first.codes[-1]).sum() > 1
    ):
        return table
    context.account.note("A last row of totals is left out", table.name)
    cells = [column.slice(0, n_rows - 1) for column in table.cells]
    return dataclasses.replace(table, cells=cells, lines=table.lines[:-1])


def _lacking(table: Table, roles: dict[str, int]) -> str:
    what = "choice, correct, p_A… or logprob_A…" if "item" in roles else "item"
    return (
        f"a long table needs a column {what}; it has {some(table.header, 12)}, so name one with "
        "--column ROLE=NAME"
    )
