"""The optional inputs of the studies: benchmarks' dates, and items by name."""

import contextlib
import datetime
import re
from pathlib import Path

import numpy as np
import pandas as pd

from nrmjax.analysis.arena.names import normalise
from nrmjax.data.errors import InputError, some, warn
from nrmjax.data.files import PathLike, unguard
from nrmjax.data.responses import Responses
from nrmjax.text.rows import opening_text, text_encoding, text_rows, worksheets
from nrmjax.text.sources import Disk

_MAX_BYTES = 10_000_000
_HEADER = re.compile(r"^(?=.*benchmark)(?=.*date).*$", re.IGNORECASE | re.MULTILINE)
_DATE = re.compile(r"(\d{4})(?:\.0|[-/](\d\d?)(?:[-/](\d\d?)(?:[ T][\d:.]+Z?)?)?)?")


def read_dates(path: PathLike, data: Responses) -> pd.Series:
    """Dates by benchmark. A year or a month alone stands for its middle."""
    benchmarks = np.unique(data.benchmark).tolist()
    known = {normalise(name): name for name in benchmarks} | {name: name for name in benchmarks}
    dates: dict[str, datetime.date] = {}
    for line, name, text in _entries(path):
        if not text or (benchmark := known.get(name) or known.get(normalise(name))) is None:
            continue
        match = _DATE.fullmatch(_year_first(text))
        try:
            year, month, day = match.groups() if match else (0, 0, 0)
            date = datetime.date(int(year), int(month or 7), int(day or (15 if month else 1)))
        except ValueError:
            raise InputError(
                f"{path}, line {line}: cannot read the date {text!r}. Put the year first: "
                "2024-06-03, 2024-06 or 2024."
            ) from None
        if dates.setdefault(benchmark, date) != date:
            raise InputError(f"{path}, line {line}: {name!r} has two dates. Keep one.")
    if not dates:
        raise InputError(f"{path}: it dates none of the benchmarks, which are {some(benchmarks)}.")
    if undated := [name for name in benchmarks if name not in dates]:
        warn(f"{path} has no date for {some(undated)}, which Figure 2b's plot leaves out.")
    return pd.Series(dates, dtype="datetime64[s]")


def _year_first(text: str) -> str:
    """A date that names its month, in figures; any other text as it is."""
    words = " ".join(re.findall(r"[^\W_]+", text))
    for form in ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y"):
        with contextlib.suppress(ValueError):
            date = datetime.datetime.strptime(words, form)
            return date.strftime("%Y-%m-%d" if "%d" in form else "%Y-%m")
    return text


def _entries(path: PathLike) -> list[tuple[int, str, str]]:
    """The line number, benchmark and date of each row under the header."""
    source = Disk().file(Path(path))
    raw = source.head(_MAX_BYTES + 1)
    if len(raw) > _MAX_BYTES:
        raise source.error(
            f"it is past the limit of {_MAX_BYTES:,} bytes. Keep one row a benchmark."
        )
    if raw.startswith(b"PK\x03\x04"):
        rows = next((list(rows) for _, rows, _ in worksheets(source)), [])
    else:
        headers = "".join(_HEADER.findall(opening_text(source).replace("\r", "\n")))
        rows = list(text_rows(source, max(",\t;|", key=headers.count), text_encoding(source)))
    for number, (_, cells) in enumerate(rows):
        headings = [cell.strip().casefold() for cell in cells]
        if "benchmark" in headings and "date" in headings:
            places = headings.index("benchmark"), headings.index("date")
            body = ((line, cells + [""] * len(headings)) for line, cells in rows[number + 1 :])
            found = ((line, *(unguard(cells[p].strip()) for p in places)) for line, cells in body)
            return [(line, name, text) for line, name, text in found]
    raise InputError(f"{path}: found no header `benchmark,date`. Add it.")


def find_item(data: Responses, name: str) -> int:
    """The position of the item called ID or BENCHMARK/ID."""
    full = np.char.add(np.char.add(data.benchmark, "/"), data.items)
    found = np.flatnonzero(data.items == name)
    found = found if found.size else np.flatnonzero(full == name)
    if found.size > 1:
        raise InputError(f"Several benchmarks have an item {name!r}. Write {some(full[found])}.")
    if not found.size:
        raise InputError(f"There is no item {name!r}. The ids look like {some(data.items[:3])}.")
    return int(found[0])
