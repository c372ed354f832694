"""CSV, TSV, xlsx, Parquet, JSON and DataFrames, each turned into a `Table`."""

import functools
import itertools
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nrmjax.errors import InputError
from nrmjax.files import limits, rows
from nrmjax.files.fields import parse_list
from nrmjax.files.sources import Source
from nrmjax.files.writing import unguard
from nrmjax.readers.context import Context
from nrmjax.readers.record import UNKNOWN, Skip
from nrmjax.readers.tables.names import known_names
from nrmjax.readers.tables.table import Table, texts

_CHUNK_CELLS = 30_000
_DEPTH = 4
_OBJECT = re.compile(r"\{['\"]")


def _check_size(name: str, n_rows: int, width: int) -> None:
    if n_rows * width > limits.MAX_TABLE_CELLS:
        limit = f"the limit of {limits.MAX_TABLE_CELLS:,} cells"
        raise InputError(f"{name}: it is past {limit}. Split it, or use Responses.from_arrays.")


def _flat(title: str, values: Any, depth: int = _DEPTH) -> Iterator[tuple[str, Any]]:
    """A column of objects gives one for each field, under a name such as `metadata.subject`."""
    head = values[:10].to_pylist() if isinstance(values, pa.ChunkedArray) else values
    first = next((value for value in head if value is not None), None)
    if head is not values and (pa.types.is_nested(values.type) or _OBJECT.match(str(first))):
        values = [parse_list(v) or v if type(v) is str else v for v in values.to_pylist()]
        first = next(filter(None, values), None)
    if depth and isinstance(first, dict):
        objects = [value if isinstance(value, dict) else {} for value in values]
        names = dict.fromkeys(itertools.chain.from_iterable(objects))
        # Objects that each have names of their own, such as tokens, are values and not fields.
        if len(names) <= 50 * max(map(len, objects)) and (any(objects[1:]) or len(values) < 3):
            for name in names:
                yield from _flat(f"{title}.{name}", [each.get(name) for each in objects], depth - 1)
            return
    yield title, texts(values)


def _table(name: str, path: str, label: str, columns: Iterable[tuple[Any, Any]]) -> Table:
    flat = []
    for j, (title, values) in enumerate(columns):
        flat += _flat(rows.cell_text(title).strip() or f"Unnamed: {j}", values)
    twice = frozenset(title for title, n in Counter(title for title, _ in flat).items() if n > 1)
    lines = np.arange(len(flat[0][1]) if flat else 0) + 1
    return Table(name, path, label, dict(flat), lines, "row", twice)


def _from_rows(source: Source, name: str, lines: Iterator[rows.Row], known: rows.Known) -> Table:
    if not (head := list(itertools.islice(lines, rows.HEAD_ROWS))):
        raise Skip("it is empty")
    header = list(head[at := rows.header_at(head, known, 3)][1])
    while not header[-1].strip():
        header.pop()
    if len(header) < 2:
        raise Skip(UNKNOWN)
    width, numbers, cells = len(header), array("q"), []
    chunks: list[list[Any]] = [[] for _ in header]

    def flush() -> None:
        _check_size(name, len(numbers), width)
        for j, column in enumerate(chunks):
            column.append(pa.array(cells[j::width], pa.large_string()))
        cells.clear()

    for number, row in rows.under(header, itertools.chain(head[at + 1 :], lines)):
        if len(row) != width:
            if not known(header):  # prose is not held to a table's rules
                raise Skip(UNKNOWN)
            source.place = number
            fix = "Complete it" if len(row) < width else "Quote cells that hold the separator"
            raise source.error(f"this row has {len(row)} cells, but the header has {width}. {fix}.")
        numbers.append(number)
        cells += row
        if len(cells) > _CHUNK_CELLS + 50 * width:
            flush()
    flush()
    columns = zip(map(unguard, header), map(pa.chunked_array, chunks), strict=True)
    table = _table(name, str(source.path), source.path.stem, columns)
    table.lines = np.array(numbers, int)
    return table


def from_file(source: Source, kind: str, context: Context) -> Iterator[Table]:
    """The table of a text or Parquet file, or each worksheet's."""
    known = functools.partial(known_names, given=list(context.columns.values()))
    if kind == "parquet":
        with source.parquet() as file:
            _check_size(source.name, file.metadata.num_rows, file.metadata.num_columns)
            whole = file.read()
        titles = (re.sub(r"\A__index_level_\d+__", "", title) for title in whole.column_names)
        columns = zip(titles, whole.columns, strict=True)
        yield _table(source.name, str(source.path), source.path.stem, columns)
    elif kind == "text":
        try:
            table = _from_rows(source, source.name, rows.text_rows(source, known), known)
        except rows.NotDelimitedError:
            if source.path.suffix.lower() in (".csv", ".tsv"):
                raise
            raise Skip(UNKNOWN) from None
        table.unit = "line"
        yield table
    for title, lines, alone in rows.worksheets(source) if kind == "xlsx" else ():
        try:
            table = _from_rows(source, f"{source.name} › {title}", lines, known)
        except Skip as skip:
            context.account.skip(f"{source.name} › {title}", str(skip))
        else:
            table.label = table.label if alone else title
            yield table


def from_records(source: Source, records: Sequence[dict[str, Any]]) -> Table:
    names = dict.fromkeys(itertools.chain.from_iterable(records))
    _check_size(source.name, len(records), len(names))
    columns = ((name, [record.get(name) for record in records]) for name in names)
    table = _table(source.name, str(source.path), source.path.stem, columns)
    table.unit = "record"
    return table


def from_frame(frame: Any, name: str) -> Table:
    """A DataFrame. Its index counts as columns unless it merely numbers the rows."""

    def values(series: Any) -> Any:
        try:
            return pa.chunked_array([pa.array(series, from_pandas=True)]).cast(pa.large_string())
        except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
            return series.astype(object).where(series.notna(), None).tolist()

    _check_size(name, *frame.shape)
    index = frame.index
    levels = enumerate(index.names) if any(index.names) or index.dtype.kind not in "iu" else ()
    columns = [(title, index.get_level_values(k).to_series()) for k, title in levels]
    columns = ((title, values(series)) for title, series in (*columns, *frame.items()))
    return _table(name, name, name, columns)
