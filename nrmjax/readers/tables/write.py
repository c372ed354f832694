"""`Responses` as a long table that reads back the same."""

import contextlib
import csv
import gzip
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nrmjax.data.long_table import blocks
from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError
from nrmjax.files.writing import PathLike, atomic, guard

_TEXT = (".csv", ".tsv", ".jsonl")
SUFFIXES = (".npz", *_TEXT, ".parquet", ".xlsx", *(f"{suffix}.gz" for suffix in _TEXT))
_SHEET_ROWS, _CELL_LENGTH = 1_048_576, 32_767


def suffix_of(path: PathLike) -> str:
    for suffix in filter(Path(path).name.lower().endswith, SUFFIXES):
        return suffix
    raise InputError(f"{path}: the suffix sets the format. Use one of {', '.join(SUFFIXES)}.")


def _cells(values: np.ndarray) -> list[Any]:
    """A float32 becomes the shortest decimal that gives it back."""
    import pyarrow as pa

    if values.dtype.kind != "f":
        return values.tolist()
    return pa.array(values, from_pandas=True).cast(pa.string()).cast(pa.float64()).to_pylist()


def _rows(data: Responses, text: Callable[[Any], Any]) -> Iterator[Any]:
    """The header, then each row."""
    for j, block in enumerate(blocks(data)):
        if j == 0:
            yield list(block)
        columns = map(_cells, block.values())
        cells = ([text(v) if type(v) is str else v for v in column] for column in columns)
        yield from zip(*cells, strict=True)


def _write_text(data: Responses, path: Path, suffix: str) -> None:
    raw = gzip.open(path, "wb", 4) if suffix.endswith(".gz") else path.open("wb")  # noqa: SIM115
    with io.TextIOWrapper(raw, "utf-8", "replace", newline="") as file:
        if suffix.startswith(".jsonl"):
            header = next(rows := _rows(data, str))
            file.writelines(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
        else:
            delimiter = "\t" if suffix.startswith(".tsv") else ","
            csv.writer(file, delimiter=delimiter).writerows(_rows(data, guard))


def _write_parquet(data: Responses, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def kind(name: str) -> Any:
        if name.startswith("p_") or name in ("correct", "letter_mass", "bound"):
            return pa.float32()
        return pa.int16() if name in ("n_options", "n_samples", "positional") else pa.string()

    schema = pa.schema([(name, kind(name)) for name in next(blocks(data))])
    with pq.ParquetWriter(path, schema) as writer:
        for block in blocks(data):
            columns = [pa.array(block[f.name], f.type, from_pandas=True) for f in schema]
            writer.write_table(pa.table(columns, schema=schema))


def _write_workbook(data: Responses, path: Path, name: PathLike) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def text(value: str) -> Any:
        if len(value) > _CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(value):
            raise InputError(f"{name}: a worksheet cannot hold {value[:40]!r}…. Write .csv.")
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # never a formula
        return cell

    if (data.choice != MISSING).sum() + data.n_items + data.n_llms >= _SHEET_ROWS:
        raise InputError(f"{name}: a worksheet holds {_SHEET_ROWS:,} rows. Write .csv instead.")
    book = openpyxl.Workbook(write_only=True)
    with contextlib.closing(sheet := book.create_sheet("responses")):
        for row in _rows(data, text):
            sheet.append(row)
    book.save(path)


def write(data: Responses, path: PathLike) -> None:
    """Write an archive or a long table, by the suffix, atomically."""
    if (suffix := suffix_of(path)) == ".npz":
        return data.save(path)
    with atomic(path) as temporary:
        if suffix == ".parquet":
            _write_parquet(data, temporary)
        elif suffix == ".xlsx":
            _write_workbook(data, temporary, path)
        else:
            _write_text(data, temporary, suffix)
    return None
