"""Reading the `decision` column of an audit file, as spreadsheets save it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nrmjax.data.errors import InputError, some
from nrmjax.data.files import unguard
from nrmjax.readers.context import Context
from nrmjax.readers.record import Skip
from nrmjax.readers.tables import grids
from nrmjax.readers.tables.columns import simple
from nrmjax.readers.tables.table import BLANKS, Table
from nrmjax.text.sources import Disk

MAX_BYTES = 1_000_000_000
_COLUMNS = ("item", "benchmark", "key", "decision")
_NEEDS = "it needs the columns item and decision. Start from the file that `nrmjax audit` writes"


class Decision(NamedTuple):
    """One row as written. `benchmark` and `key` are empty where the file lacks them."""

    place: str
    item: str
    benchmark: str
    key: str
    decision: str

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")


def read_rows(source: Any) -> list[Decision]:
    """The rows of a CSV, TSV or .xlsx file, or of a DataFrame."""
    name = str(source) if isinstance(source, str | os.PathLike) else "the decisions"
    try:
        tables = list(_tables(source))
    except Skip as skip:
        raise InputError(f"{name}: {skip if skip.loud else _NEEDS}.") from None
    usable = [table for table in tables if {"item", "decision"} <= {*map(simple, table.header)}]
    if not usable:
        has = f"; this one has {some(tables[0].header, 12)}" if tables else ""
        raise InputError(f"{name}: {_NEEDS}{has}.")
    return [row for table in usable for row in _rows(table)]


def _tables(source: Any) -> Iterator[Table]:
    context = Context({"decision": "decision"}, None, None, None, "auto", None, "latest")
    if hasattr(source, "columns"):
        yield grids.from_frame(source, "the decisions")
        return
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give decisions as a file or a DataFrame, not {type(source).__name__}.")
    if Path(source).is_dir():
        raise InputError(f"{source}: this is a folder. Give the audit file.")
    file = Disk().file(Path(source))
    if file.size > MAX_BYTES:
        raise file.error(f"it is past the limit of {MAX_BYTES:,} bytes. Keep the decided rows.")
    head = file.head(4)
    if head not in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        yield grids.from_text(file, context)
        return
    try:
        yield from grids.from_workbook(file, context)
    except InputError:
        raise
    except (KeyError, ValueError, SyntaxError):
        raise file.error("not a readable workbook. Save it as .xlsx or CSV.") from None


def _rows(table: Table) -> Iterator[Decision]:
    titles = [simple(title) for title in table.header]
    columns = []
    for name in _COLUMNS:
        if titles.count(name) > 1:
            raise table.error(None, f"it has {titles.count(name)} columns named {name}. Keep one.")
        if name in titles and len(table.lines):
            column = table.column(titles.index(name))
            values = column.values if table.guarded else list(map(unguard, column.values))
            columns.append([values[code] for code in column.codes])
        else:
            columns.append([""] * len(table.lines))
    for line, item, benchmark, key, decision in zip(table.lines, *columns, strict=True):
        key, decision = ("" if text.lower() in BLANKS else text for text in (key, decision))
        yield Decision(f"{table.name}, {table.unit} {line:,}", item, benchmark, key, decision)
