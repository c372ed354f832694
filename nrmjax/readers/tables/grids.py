"""CSV, TSV, xlsx, Parquet, JSON Lines and DataFrames, each turned into a `Table`."""

import functools
import itertools
import re
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from nrmjax.data.responses import LETTERS
from nrmjax.errors import InputError
from nrmjax.files import limits
from nrmjax.files.fields import parse_list
from nrmjax.files.parquet import open_parquet
from nrmjax.files.rows import (
    HEAD_ROWS,
    NotDelimitedError,
    Row,
    cell_text,
    filled,
    header_at,
    text_rows,
    under,
    worksheets,
)
from nrmjax.files.sources import Source
from nrmjax.readers.columns import known_names
from nrmjax.readers.context import Context
from nrmjax.readers.record import UNKNOWN, Skip
from nrmjax.readers.tables import nested
from nrmjax.readers.tables.table import Table

_CHUNK_CELLS = 500_000
_VECTORS = {"probs": "p", "probabilities": "p", "logprobs": "logprob"}


def _table(source: Source, name: str, lines: Iterator[Row], context: Context) -> Table:
    head = list(itertools.islice(lines, HEAD_ROWS))
    if not head:
        raise Skip("it is empty")
    at = header_at(head, functools.partial(known_names, given=context.columns), 3)
    header = list(head[at][1])
    while not header[-1].strip():
        header.pop()
    width = len(header)
    table = Table(name, str(source.path), source.path.stem, header, [], np.empty(0, int))
    # Prose and other strays are known by their first lines, and are not held to a table's rules.
    regular = sum(len(row) >= width >= filled(row) for _, row in head[at + 1 :])
    if width < 2 or (not known_names(header, context.columns) and 2 * regular < len(head) - at - 1):
        raise Skip(UNKNOWN)

    chunks: list[list[Any]] = [[] for _ in header]
    numbers, cells = array("q"), []

    def flush() -> None:
        _check_cells(name, len(numbers), width)
        for j, column in enumerate(chunks):
            column.append(pa.array(cells[j::width], pa.large_string()))
        cells.clear()

    for number, row in under(header, itertools.chain(head[at + 1 :], lines)):
        if len(row) != width:
            source.place = number
            raise _misfit(source, len(row), width, known_names(header, context.columns))
        numbers.append(number)
        cells += row
        if len(cells) > _CHUNK_CELLS:
            flush()
    flush()
    table.header = [cell.strip() for cell in header]
    table.cells = [pa.chunked_array(column, pa.large_string()) for column in chunks]
    table.lines = np.array(numbers, int)
    return _spread_columns(table)


def _misfit(source: Source, found: int, width: int, known: int) -> Exception:
    if not known:
        return Skip(f"not a table of responses: line {source.place} does not fit its header")
    fix = "Complete or remove it" if found < width else "Quote cells that hold the separator"
    return source.error(f"this row has {found} cells, but the header has {width}. {fix}.")


def _check_cells(name: str, rows: int, width: int) -> None:
    if rows * width > limits.MAX_TABLE_CELLS:
        raise InputError(
            f"{name}: the table is past the limit of {limits.MAX_TABLE_CELLS:,} cells. "
            "Split it, or build the responses with Responses.from_arrays."
        )


def from_text(source: Source, context: Context) -> Table:
    if "\0" in (text := source.utf8()[: 1 << 18].decode(errors="ignore")):
        tabular = source.path.suffix.lower() in (".csv", ".tsv")
        raise Skip("it holds NUL bytes; save it as CSV again" if tabular else UNKNOWN, loud=tabular)
    known = functools.partial(known_names, given=context.columns)
    try:
        table = _table(source, source.name, text_rows(source, known), context)
    except NotDelimitedError:
        if all(known(re.split('[",;\t|]', row)) < 2 for row in text.splitlines()[:HEAD_ROWS]):
            raise Skip(f"not a table of responses: line {source.place} is not CSV") from None
        raise
    table.unit, table.guarded = "line", True
    return table


def from_workbook(source: Source, context: Context) -> Iterator[Table]:
    for title, lines, alone in worksheets(source):
        name = f"{source.name} › {title}"
        try:
            table = _table(source, name, lines, context)
        except Skip as skip:
            context.account.skip(name, str(skip))
            continue
        table.label = table.label if alone else title
        yield table


def _spread(row: dict[str, Any]) -> dict[str, Any]:
    """Give each option of a list or mapping of probabilities its own field."""
    if isinstance(row.get("responses"), dict):  # py-irt's layout: a row of a wide table
        row.update(row.pop("responses"))
    for name in _VECTORS.keys() & row.keys():
        value = parse_list(row[name]) if isinstance(row[name], str) else row[name]
        if isinstance(value, list | tuple | np.ndarray):
            value = dict(zip([*LETTERS, "AA"], value, strict=False))
        if isinstance(value, dict):
            del row[name]
            row.update({f"{_VECTORS[name]}_{k}": v for k, v in value.items()})
    return row


def _from_rows(table: Table, rows: Iterable[tuple[Any, dict[str, Any]]]) -> Table:
    chunks: dict[str, list[Any]] = {}
    numbers: list[int] = []
    rows = iter(rows)
    while chunk := [(n, _spread(row)) for n, row in itertools.islice(rows, 10_000)]:
        for name in dict.fromkeys(name for _, row in chunk for name in row):
            if name not in chunks:
                _check_cells(table.name, len(numbers) + len(chunk), len(chunks) + 1)
                chunks[name] = [pa.nulls(len(numbers), pa.large_string())]
        _check_cells(table.name, len(numbers) + len(chunk), len(chunks))
        for name, column in chunks.items():
            column.append(
                pa.array([cell_text(row.get(name)) for _, row in chunk], pa.large_string())
            )
        numbers += [n for n, _ in chunk]
    cells = [pa.chunked_array(column) for column in chunks.values()]
    table.header, table.cells, table.lines = list(chunks), cells, np.array(numbers, int)
    return table


def _spread_columns(table: Table) -> Table:
    for j in [j for j, title in enumerate(table.header) if title in _VECTORS][::-1]:
        title, cells = table.header.pop(j), table.cells.pop(j).to_pylist()
        part = Table(table.name, table.path, table.label, [], [], table.lines)
        _from_rows(part, enumerate({title: cell} for cell in cells))
        table.header += part.header
        table.cells += part.cells
    return table


def from_json(source: Source, context: Context) -> Table:
    rows = (
        (source.place if isinstance(source.place, int) else n, row)
        for n, row in enumerate(nested.records(source, context), 1)
    )
    table = Table(source.name, str(source.path), source.path.stem, [], [], np.empty(0, int), "line")
    return _from_rows(table, rows)


def _from_columns(name: str, path: str, label: str, header: list[str], columns: list[Any]) -> Table:
    def text(column: Any) -> Any:
        try:
            return pa.chunked_array([column]).cast(pa.large_string())
        except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
            values = column.to_pylist() if isinstance(column, pa.Array) else column
            return pa.chunked_array([[cell_text(value) for value in values]], pa.large_string())

    n_rows = len(columns[0]) if columns else 0
    cells = list(map(text, columns))
    return _spread_columns(Table(name, path, label, header, cells, np.arange(1, n_rows + 1)))


def from_parquet(source: Source) -> Table:
    with open_parquet(source) as file:
        _check_cells(source.name, file.metadata.num_rows, file.metadata.num_columns)
        whole = file.read()
    header = ["" if name == "__index_level_0__" else name for name in whole.column_names]
    columns = [column.combine_chunks() for column in whole.columns]
    return _from_columns(source.name, str(source.path), source.path.stem, header, columns)


def from_frame(frame: Any, name: str) -> Table:
    """A DataFrame. Its index counts as columns unless it merely numbers the rows."""

    def values(series: Any) -> Any:
        try:
            array = pa.array(series, from_pandas=True)
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        except (pa.ArrowException, OverflowError, UnicodeError):
            return series.astype(object).where(series.notna(), None).tolist()

    _check_cells(name, *frame.shape)
    header, columns = [], []
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        for level, title in enumerate(frame.index.names):
            header.append(cell_text(title))
            columns.append(values(frame.index.get_level_values(level).to_series()))
    for title, series in frame.items():
        header.append(cell_text(title).strip())
        columns.append(values(series))
    return _from_columns(name, name, name, header, columns)
