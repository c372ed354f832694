"""A small file of a user's, or rows in memory, as records with named fields and their places."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nrmjax.errors import InputError, some
from nrmjax.files import jsonio, rows
from nrmjax.files.fields import field_name
from nrmjax.files.sources import Disk, Source
from nrmjax.files.writing import PathLike, unguard

Placed = tuple[str, Any]


class NoHeaderError(InputError):
    """No row of a table names a column that was looked for."""


@dataclasses.dataclass(frozen=True)
class Records:
    """Each row's place, such as "a.csv, line 3", and its fields under their `field_name`s.

    The cells of delimited text and worksheets are stripped text; others keep their types.
    """

    source: str
    rows: list[tuple[str, dict[str, Any]]]


def read_records(given: Any, marks: Sequence[str], name: str = "the rows") -> Records:
    """Read CSV, TSV, xlsx, JSON, JSON Lines or Parquet, a DataFrame, or a list of dicts.

    Args:
        given: A path, or rows in memory, which messages call `name`.
        marks: Names of columns. A table's header is the row that has most of them; a table with
            none raises `NoHeaderError`. A workbook gives the rows of every sheet that has one.
    """
    if isinstance(given, str | os.PathLike):
        source = open_file(given)
        return _named(source.name, _of_file(source, marks))
    if hasattr(given, "iloc"):
        indexed = any(given.index.names) and not {*given.index.names} & {*given.columns}
        given = (given.reset_index() if indexed else given).to_dict("records")
    if isinstance(given, Mapping) or not hasattr(given, "__iter__"):
        raise InputError(f"{name}: give a path, a DataFrame or a list of dicts.")
    return _named(name, _numbered(name, given))


def open_file(path: PathLike) -> Source:
    if Path(path).is_dir():
        raise InputError(f"{path}: this is a folder. Give a file.")
    return Disk().file(Path(path).expanduser())


def read_text(path: PathLike) -> str:
    """A whole text file, its line ends as \\n."""
    return _plain_lines(open_file(path).utf8().decode()).rstrip("\x1a")


def tables(
    source: Source, known: rows.Known, otherwise: str | None = None
) -> list[tuple[str, list[rows.Row]]]:
    """The name and stripped rows of a file of delimited text, or of each sheet of a workbook."""
    if (head := source.head(4)) == b"PK\x03\x04":
        try:
            found = [(f"{source.name} › {t}", [*lines]) for t, lines, _ in rows.worksheets(source)]
        except InputError:
            raise
        except (ValueError, KeyError, SyntaxError, TypeError):
            raise source.error("not a readable workbook. Save it as .xlsx or CSV.") from None
    elif head == b"\xd0\xcf\x11\xe0" or b"\0" in source.utf8():
        raise source.error("this is not text, or it is an old workbook. Save it as CSV or .xlsx.")
    else:
        found = [(source.name, list(rows.text_rows(source, known, otherwise)))]
    return [
        (name, [(line, [unguard(_plain_lines(c).strip()) for c in row]) for line, row in lines])
        for name, lines in found
        if lines
    ]


def _plain_lines(text: str) -> str:
    return re.sub(r"\r+\n?", "\n", text)


def _numbered(name: str, values: Iterable[Any]) -> Iterator[Placed]:
    return ((f"{name}, row {n}", row) for n, row in enumerate(values, 1))


def _named(name: str, placed: Iterable[Placed]) -> Records:
    named = []
    for place, row in placed:
        if not isinstance(row, Mapping):
            raise InputError(f"{place}: not a record. Give one object per row.")
        named.append((place, {field_name(key): value for key, value in row.items()}))
    if not named:
        raise InputError(f"{name}: there are no rows. Check that this is the right file.")
    return Records(name, named)


def _of_file(source: Source, marks: Sequence[str]) -> list[Placed]:
    def known(row: Sequence[str]) -> int:
        return len({field_name(cell) for cell in row if len(cell) < 80} & {*marks})

    if source.head(4) == b"PAR1":
        with source.parquet() as file:
            return list(_numbered(source.name, file.read().to_pylist()))
    if jsonio.is_json(source):
        return [(source.where(), row) for row in jsonio.records(source)]
    if not (found := tables(source, known)):
        raise source.error("the file is empty. Check that this is the right one.")
    headed = [(name, t[rows.header_at(t[: rows.HEAD_ROWS], known, 1) :]) for name, t in found]
    if not (best := max(known(table[0][1]) for _, table in headed)):
        raise NoHeaderError(
            f"{source.name}: no column is named {marks[0]!r}; it has "
            f"{some((cell[:30] for cell in headed[0][1][0][1]), 12)}. Add a header that names it."
        )
    return [r for name, t in headed if known(t[0][1]) >= min(best, 2) for r in _fields(name, t)]


def _fields(name: str, table: list[rows.Row]) -> Iterator[Placed]:
    (_, header), *body = table
    names = [field_name(cell) for cell in header]
    if repeated := [title for title in names if title and names.count(title) > 1]:
        raise InputError(f"{name}: two columns are named {repeated[0]!r}. Rename one.")
    for line, cells in rows.under(header, iter(body)):
        if len(cells) > len(names):
            raise InputError(
                f"{name}, line {line}: {len(cells)} cells under {len(names)} columns. Put quotes "
                "round text that holds the separator."
            )
        yield f"{name}, line {line}", dict(zip(names, cells + [""] * len(names), strict=False))
