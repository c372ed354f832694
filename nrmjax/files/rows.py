"""Delimited text and worksheets as rows of cells with their line numbers, and their header."""

import codecs
import datetime
import importlib.util
import io
import itertools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nrmjax.errors import InputError
from nrmjax.files import limits
from nrmjax.files.sources import Source

Row = tuple[int, list[str]]
Known = Callable[[Sequence[str]], int]  # how many of a row's cells are names of columns

HEAD_ROWS = 40
BLANKS = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "-", "–", "—", ".")
_FILLER = re.compile(r"\s*(?:```\w*|[\s:=+-]*---[\s:=+-]*)?")  # empty, a fence or a rule
_RULE = re.compile(r"[\s|:-]*-[\s|:-]*")  # under the header of a Markdown table


class NotDelimitedError(InputError):
    """Text that cannot be split into cells."""


def _own_csv() -> Any:
    """A copy of Python's CSV parser. A cell may hold a whole chain of thought, and the limit on
    a cell's length belongs to the module, so raising it on `csv` would raise it for everyone."""
    spec: Any = importlib.util.find_spec("_csv")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.field_size_limit(limits.MAX_CELL_BYTES)
    return module


_csv = _own_csv()


def _delimiter(text: str, known: Known, otherwise: str | None) -> str:
    """The separator under which a row names most columns; else that gives the evenest rows."""

    def merit(delimiter: str) -> tuple[int, bool, int, bool]:
        reader = _csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        rows = [row for row in itertools.islice(filter(None, reader), HEAD_ROWS) if len(row) > 1]
        named = max(map(known, rows), default=0)
        even = max(Counter(map(len, rows)).values(), default=0)
        return named, not named and delimiter == otherwise, even, delimiter != ","

    present = [mark for mark in ",;\t|" if mark in text or mark == otherwise] or [","]
    return max(present, key=merit) if len(present) > 1 else present[0]


def _unframed(line: str) -> str:
    """A line of a Markdown table without the bars at its ends."""
    bare = line.strip()
    framed = len(bare) > 1 and bare[0] == bare[-1] == "|"
    return "\n" if "|" not in bare or _RULE.fullmatch(bare) else bare[1:-1] if framed else line


def text_rows(source: Source, known: Known, otherwise: str | None = None) -> Iterator[Row]:
    """The rows that hold anything. `otherwise` is the separator where no row names a column."""
    text = source.utf8().rstrip(b"\x1a")  # DOS ends a file with Ctrl-Z
    text = text.replace(b"\n" + codecs.BOM_UTF8, b"\n")  # and joined files keep their marks
    source.release()
    opening = text[: 1 << 18].decode(errors="ignore")
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")
    delimiter = _delimiter(opening, known, otherwise)
    if delimiter == "|" and any("|" in s and _RULE.fullmatch(s) for s in opening.splitlines()):
        lines = map(_unframed, lines)
    reader = _csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = 1
    try:
        for row in reader:
            if row and (row[0][:1].isalnum() or not _FILLER.fullmatch("".join(row))):
                yield start, row
            start = reader.line_num + 1
    except _csv.Error as error:
        source.place = start
        problem = f"this row is cut short or is not CSV ({error}). Check its quotes."
        raise NotDelimitedError(str(source.error(problem))) from None


def cell_text(value: Any) -> str:
    """A typed cell as a CSV file would hold it."""
    if isinstance(value, str):
        return value.encode("utf-8", "replace").decode()
    if isinstance(value, np.ndarray | np.generic):
        return cell_text(value.tolist())
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float):
        return "" if value != value else str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return "" if value is None or type(value).__name__ == "NAType" else str(value)


def number(text: str) -> float | None:
    """A cell's number, with a decimal point or comma, or a per cent sign. NaN if it is blank."""
    if text.lower() in BLANKS:
        return np.nan
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)
    text = text.replace(",", ".").replace("−", "-").removeprefix("'")
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None


def worksheets(source: Source) -> Iterator[tuple[str, Iterator[Row], bool]]:
    """Each worksheet's title and rows that hold anything, and whether it is the only one."""
    import openpyxl

    def text(cell: Any) -> str:
        shown = cell_text(cell.value)
        padded = shown.isdecimal() and set(cell.number_format or "") == {"0"}
        return shown.zfill(len(cell.number_format)) if padded else shown

    def rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # the size a sheet declares is often wrong
        width = 0
        for number, row in enumerate(sheet.iter_rows(), 1):
            width = max(width, len(row))
            if not _FILLER.fullmatch("".join(cells := [text(cell) for cell in row])):
                yield number, cells + [""] * (width - len(row))

    with source.seekable() as stream:
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        for sheet in book.worksheets:
            yield sheet.title, rows(sheet), len(book.worksheets) == 1


def filled(row: Sequence[str]) -> int:
    return len([*filter(str.strip, row)])


def header_at(head: Sequence[Row], known: Known, enough: int) -> int:
    """The row that names most columns, if `enough`; else the first about as full as those below."""
    if known(head[0][1]) >= max(enough, 3) and len(head[0][1]) >= len(head[-1][1]):
        return 0
    names = [known(row) for _, row in head]
    if max(names) >= enough:
        return names.index(max(names))
    counts = [filled(row) for _, row in head]
    at = next((n for n, count in enumerate(counts) if count >= max(2, max(counts[n:]) - 1)), 0)
    return at + (names[at] < 2 <= [*names, 0][at + 1])


def under(header: list[str], rows: Iterator[Row]) -> Iterator[Row]:
    """The rows under a header, without comments, repeats of the header, or empty cells past it."""
    width = len(header)
    for line, row in rows:
        if len(row) > width and not filled(row[width:]):
            del row[width:]
        if row != header and not (row[0][:1] == "#" and width > 1 and filled(row) == 1):
            yield line, row
