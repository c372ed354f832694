"""The rows of delimited text and of worksheets, as cells of text with their line numbers."""

import codecs
import csv
import datetime
import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from nrmjax.data.errors import InputError
from nrmjax.text import limits
from nrmjax.text.sources import Source, encoding_of

Row = tuple[int, list[str]]

WINDOWS = "cp1252"
_HEAD = 1 << 20


class NotDelimitedError(InputError):
    """Text that cannot be split into cells."""


def opening_text(source: Source) -> str:
    """The start of a file, by which to judge its separator."""
    head = source.head(_HEAD)
    return head.decode(encoding_of(head), "replace")


def text_encoding(source: Source) -> str:
    """What the file's first bytes point to; Windows-1252 if that is UTF-8 and the rest is not."""
    encoding = encoding_of(source.head(256))
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        with source.open() as stream:
            while piece := stream.read(_HEAD):
                decoder.decode(piece)
        decoder.decode(b"", True)
    except UnicodeError:
        if encoding != "utf-8-sig":
            raise source.error(f"it is cut short or is not {encoding}. Save it again.") from None
        return WINDOWS
    return encoding


def text_rows(source: Source, delimiter: str, encoding: str) -> Iterator[Row]:
    # A cell may hold a whole chain of thought, which the module's own limit does not allow for.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_BYTES))
    with source.open() as stream:
        text = io.TextIOWrapper(stream, encoding, "replace", newline="")  # type: ignore[type-var]
        lines = iter(lambda: text.readline(limits.MAX_RECORD_BYTES), "")
        # Files joined end to end keep their byte-order marks, and DOS ends a file with Ctrl-Z.
        lines = (line.strip("\ufeff\x1a") for line in lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        start = 1
        try:
            for row in reader:
                yield start, row
                start = reader.line_num + 1
        except csv.Error as error:
            source.place = start
            problem = f"this row is cut short or is not CSV ({error}). Check its quotation marks."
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
    return "" if value is None else str(value)


def worksheets(source: Source) -> Iterator[tuple[str, Iterator[Row], bool]]:
    """Each worksheet's title and rows, and whether it is the only one."""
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
            yield number, [text(cell) for cell in row] + [""] * (width - len(row))

    with source.seekable() as stream:
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        for sheet in book.worksheets:
            yield sheet.title, rows(sheet), len(book.worksheets) == 1
