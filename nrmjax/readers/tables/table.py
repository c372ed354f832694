"""A table of text cells, whatever file it came from. Each distinct cell is parsed once."""

import dataclasses
import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute
from jaxtyping import Bool, Float, Int

from nrmjax.errors import InputError, some
from nrmjax.files.fields import parse_list
from nrmjax.files.rows import cell_text, number
from nrmjax.files.writing import unguard
from nrmjax.readers import patterns
from nrmjax.readers.tables.cells import is_blank
from nrmjax.readers.tables.names import ROW_NUMBER

Roles = dict[str, tuple[str, ...]]  # each role's columns or patterns
Flags = Mapping[str, Any]  # keywords of `read`

pc: Any = pyarrow.compute  # its functions are generated on import
_RUNS, _RUN = 8, 20


class MisfitError(InputError):
    """The cells contradict a reading, though under one of the `fixes` they may not.

    With `doubt` the reading fits, but only the user can choose among the fixes.
    """

    def __init__(self, message: str, fixes: Sequence[Flags] = (), doubt: bool = False) -> None:
        super().__init__(message)
        self.fixes, self.doubt = fixes, doubt


class Column(NamedTuple):
    """Row r holds `values[codes[r]]`."""

    codes: Int[np.ndarray, " rows"]
    values: list[str]

    def at(self, row: int | np.integer) -> str:
        return self.values[self.codes[row]]

    def take(self, rows: np.ndarray | slice) -> "Column":
        return Column(self.codes[rows], self.values)

    def map(self, function: Callable[[str], Any], dtype: type) -> np.ndarray:
        return np.array([function(value) for value in self.values], dtype)[self.codes]

    def recode(self, function: Callable[[str], str]) -> "Column":
        """The column with each value changed."""
        places: dict[str, int] = {}
        codes = self.map(lambda text: places.setdefault(function(text), len(places)), int)
        return Column(codes, list(places))

    def blank(self) -> Bool[np.ndarray, " rows"]:
        return self.map(is_blank, bool)


def combine(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows in order of appearance; also gives the first row of each."""
    codes = np.zeros(len(columns[0]), np.int64)
    for k, column in enumerate(columns, 1):
        codes = codes * (int(column.max()) + 1) + column
        if k == len(columns) or codes.max() >> 31:
            codes = pa.array(codes).dictionary_encode().indices.to_numpy().astype(np.int64)
    first = np.empty(codes.max() + 1, np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return codes, first


def texts(values: Any) -> Any:
    """Values of any kind as a column of a `Table`."""
    try:
        if not isinstance(values, pa.ChunkedArray):
            return pa.chunked_array([pa.array(values, from_pandas=True)]).cast(pa.large_string())
        return values.cast(pa.large_string())
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
        return pa.chunked_array([list(map(cell_text, values))], pa.large_string())


@dataclasses.dataclass
class Table:
    """`cells` holds each column as an Arrow array of text.

    Attributes:
        label: The LLM's name if no column gives one.
        lines: Each row's place in the file, counted in `unit`s.
        twice: The titles that several columns have. Only the first of each is kept.
        benchmark: The benchmark that the file's path gives.
        flags: The flags that choose this table among its file's, at a `cost` to a reading.
        dropped: The columns that were left out as the table was turned.
    """

    name: str
    path: str
    label: str
    cells: dict[str, Any]
    lines: Int[np.ndarray, " rows"]
    unit: str = "row"
    twice: frozenset[str] = frozenset()
    benchmark: str | None = None
    flags: Flags = dataclasses.field(default_factory=dict)
    cost: float = 0
    dropped: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._columns: dict[tuple[str | None, ...], Column] = {}
        self._samples: dict[str, list[str]] = {}

    def where(self, row: Any) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]:,}"

    def listing(self) -> str:
        return some((title[:60] for title in self.cells), 30)

    def take(self, rows: Int[np.ndarray, " taken"]) -> "Table":
        cells = {title: column.take(rows) for title, column in self.cells.items()}
        return dataclasses.replace(self, cells=cells, lines=self.lines[rows])

    def find(self, given: str) -> tuple[str, ...] | None:
        """The columns and patterns that a value of --column stands for; None if one is absent."""
        found: list[str] = []
        for part in [given] if given in self.cells else filter(None, given.split(",")):
            part = re.sub(r"\[(\d+)\]", r".\1", part.strip()) if part not in self.cells else part
            whole, _, index = part.rpartition(".")
            if part not in self.cells and whole in self.cells and index.isdecimal():
                lists = (parse_list(text or "") or () for text in self.cells[whole].to_pylist())
                self.cells[part] = texts([dict(enumerate(v)).get(int(index)) for v in lists])
            if part in (*self.cells, ROW_NUMBER):
                found.append(part)
            elif patterns.placeholders(part):
                found += [part] * any(patterns.match(part, title) for title in self.cells) or [""]
            else:  # in the order of their letters or numbers: 2 comes before 10
                found += sorted(fnmatch.filter(self.cells, part), key=lambda t: (len(t), t)) or [""]
        return None if "" in found else tuple(found)

    def matching(self, *parts: str) -> set[str]:
        """The columns that names and patterns stand for."""
        wild = [part for part in parts if "{" in part]
        return {*parts, *(t for t in self.cells for part in wild if patterns.match(part, t))}

    def _text(self, titles: Sequence[str | None]) -> Any:
        if again := self.twice.intersection(titles):
            raise InputError(f"{self.name}: two columns are named {some(again)}. Rename one.")
        own = (self.cells[title] if title else texts([""] * len(self.lines)) for title in titles)
        joined = pa.concat_arrays([chunk for column in own for chunk in column.chunks])
        return pc.utf8_trim_whitespace(joined.fill_null("") if joined.null_count else joined)

    def column(self, *titles: str | None) -> Column:
        """One column, or several laid end to end. None stands for an empty one."""
        if titles not in self._columns:
            encoded = self._text(titles).dictionary_encode()
            values = encoded.dictionary.to_pylist()
            values = list(map(unguard, values)) if self.unit == "line" else values
            self._columns[titles] = Column(encoded.indices.to_numpy(), values)
        return self._columns[titles]

    def count(self, titles: Sequence[str]) -> int:
        """The number of distinct rows in these columns."""
        codes = np.zeros(len(self.lines), np.int64)
        for own in map(self.column, titles):
            small = (codes.max() + 1) * len(own.values) < 4 * len(codes)  # no hashing is needed
            codes = codes * len(own.values) + own.codes if small else combine([codes, own.codes])[0]
        return int(np.count_nonzero(np.bincount(codes)))

    def sample(self, title: str) -> list[str]:
        """A column's cells in a few runs of rows spread over the table, by which to judge it."""
        if title not in self._samples and title in self.cells:
            cells, step = self.cells[title], max(_RUN, len(self.lines) // _RUNS + 1)
            runs = (cells.slice(at, _RUN).to_pylist() for at in range(0, len(self.lines), step))
            self._samples[title] = [(text or "").strip() for run in runs for text in run]
        return self._samples.get(title, [])

    def numbers(self, *titles: str | None) -> Float[np.ndarray, " rows"]:
        """As `column`, for numbers with decimal commas or per cent signs; NaN where blank."""
        text = self._text(titles)
        try:
            return pc.cast(pc.if_else(pc.equal(text, ""), None, text), pa.float64()).to_numpy(False)
        except pa.ArrowInvalid:
            column = self.column(*titles)
        parsed = [number(value.strip("[]")) for value in column.values]
        if None in parsed:
            k, row = divmod(int(np.argmax(column.codes == parsed.index(None))), len(self.lines))
            bad = f"{column.values[parsed.index(None)][:40]!r} in column {titles[k]!r}"
            raise MisfitError(f"{self.where(row)}: {bad} is not a number. Correct it.")
        return np.array(parsed, float)[column.codes]
