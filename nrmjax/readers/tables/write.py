"""`Responses` as a long table that reads back the same."""

import csv
import gzip
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nrmjax.data.errors import InputError
from nrmjax.data.files import PathLike, atomic, guard
from nrmjax.data.responses import LETTERS, MISSING, Responses
from nrmjax.readers.archives import TEXT_FIELDS
from nrmjax.readers.tables.answers import WORDS

Block = dict[str, list[Any]]

SUFFIXES = (
    ".npz",
    ".csv",
    ".tsv",
    ".jsonl",
    ".parquet",
    ".xlsx",
    ".csv.gz",
    ".tsv.gz",
    ".jsonl.gz",
)
_SHEET_ROWS, _CELL_LENGTH = 1_048_576, 32_767


def suffix_of(path: PathLike) -> str:
    name = Path(path).name.lower()
    for suffix in SUFFIXES:
        if name.endswith(suffix):
            return suffix
    raise InputError(f"{path}: the suffix sets the format. Use one of {', '.join(SUFFIXES)}.")


def _info(field: str, value: Any) -> str | None:
    if field == "options" and value:
        return json.dumps(list(value), ensure_ascii=False)
    if field == "source_id" and isinstance(value, str) and (value.isdecimal() or '"' in value):
        return f'"{value}"'
    return None if value is None else str(value)


def _floats(values: np.ndarray) -> list[float | None]:
    """Each float32 as the shortest decimal that gives it back."""
    import pyarrow as pa

    return pa.array(values, from_pandas=True).cast(pa.string()).cast(pa.float64()).to_pylist()


def _blocks(data: Responses) -> Iterator[Block]:
    """One LLM at a time. The first has a row for every item, with the item's text."""
    letters = np.array([*LETTERS, *(WORDS[code] for code in sorted(WORDS))])
    for j, model in enumerate(data.models.tolist()):
        rows = np.flatnonzero((data.choice[j] != MISSING) | (j == 0))
        rows = rows if len(rows) else np.array([0])
        block: Block = {
            "model": [model] * len(rows),
            "benchmark": data.benchmark[rows].tolist(),
            "item": data.items[rows].tolist(),
            "key": letters[data.key[rows]].tolist(),
            "n_options": data.n_options[rows].tolist(),
            "choice": letters[data.choice[j, rows]].tolist(),
        }
        if data.probs is not None:
            hidden = np.arange(data.probs.shape[2]) >= data.n_options[rows, None]
            if data.unreported is not None and data.bound is not None:
                hidden |= data.unreported[j, rows]
            probs = np.where(hidden, np.float32("nan"), data.probs[j, rows])
            block.update({f"p_{LETTERS[k]}": _floats(column) for k, column in enumerate(probs.T)})
            for name in ("letter_mass", "bound"):
                if (values := getattr(data, name)) is not None:
                    block[name] = _floats(values[j, rows])
            if data.n_samples is not None:
                block["n_samples"] = data.n_samples[j, rows].tolist()
        block["positional"] = data.positional[rows].astype(int).tolist()
        for field in (field for field in TEXT_FIELDS if field in data.item_info):
            values = data.item_info[field]
            block[field] = [None if j else _info(field, values[i]) for i in rows.tolist()]
        runs = [dict(run) for run in data.runs if run.get("model") == model]
        each = max(1, -(-len(runs) // len(rows)))
        cells = [json.dumps(runs[k : k + each]) for k in range(0, len(runs), each)]
        block["runs"] = [*cells, *[None] * (len(rows) - len(cells))]
        yield block


def _rows(data: Responses, text: Callable[[Any], Any]) -> Iterator[Any]:
    """The header, then each row."""
    for j, block in enumerate(_blocks(data)):
        if j == 0:
            yield list(block)
        cells = ([text(v) if type(v) is str else v for v in column] for column in block.values())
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
        if name.startswith("p_") or name in ("letter_mass", "bound"):
            return pa.float32()
        return pa.int16() if name in ("n_options", "n_samples", "positional") else pa.string()

    schema = pa.schema([(name, kind(name)) for name in next(_blocks(data))])
    with pq.ParquetWriter(path, schema) as writer:
        for block in _blocks(data):
            writer.write_table(pa.table(block, schema))


def _write_workbook(data: Responses, path: Path, name: PathLike) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def check(value: str) -> None:
        if len(value) > _CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(value):
            raise InputError(
                f"{name}: a worksheet cannot hold {value[:40]!r}…. Write .csv instead."
            )

    def text(value: str) -> Any:
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # never a formula
        return cell

    if (data.choice != MISSING).sum() + data.n_items + data.n_llms >= _SHEET_ROWS:
        raise InputError(f"{name}: a worksheet holds {_SHEET_ROWS:,} rows. Write .csv instead.")
    for _ in _rows(data, check):
        pass
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("responses")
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
