"""The optional inputs of the studies: benchmarks' dates, and items by name."""

import contextlib
import datetime
import re

import numpy as np
import pandas as pd

from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, some, warn
from nrmjax.files.records import read_records
from nrmjax.files.rows import cell_text
from nrmjax.files.writing import PathLike
from nrmjax.studies.arena.names import normalise

_DATE = re.compile(r"(\d{4})(?:\.0|[-/](\d\d?)(?:[-/](\d\d?)(?:[ T][\d:.]+Z?)?)?)?")


def read_dates(path: PathLike, data: Responses) -> pd.Series:
    """Dates by benchmark. A year or a month alone stands for its middle."""
    benchmarks = np.unique(data.benchmark).tolist()
    known = {normalise(name): name for name in benchmarks} | {name: name for name in benchmarks}
    dates: dict[str, datetime.date] = {}
    for place, row in read_records(path, ("benchmark", "date")).rows:
        if not {"benchmark", "date"} <= row.keys():
            raise InputError(f"{path}: found no header `benchmark,date`. Add it.")
        name, text = cell_text(row["benchmark"]), cell_text(row["date"])
        if not text or (benchmark := known.get(name) or known.get(normalise(name))) is None:
            continue
        match = _DATE.fullmatch(_year_first(text))
        try:
            year, month, day = match.groups() if match else (0, 0, 0)
            date = datetime.date(int(year), int(month or 7), int(day or (15 if month else 1)))
        except ValueError:
            raise InputError(
                f"{place}: cannot read the date {text!r}. Put the year first: "
                "2024-06-03, 2024-06 or 2024."
            ) from None
        if dates.setdefault(benchmark, date) != date:
            raise InputError(f"{place}: {name!r} has two dates. Keep one.")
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
