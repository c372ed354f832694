"""A table of text cells, whatever file it came from. Each distinct cell is parsed once."""

import dataclasses
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute
from jaxtyping import Bool, Float, Int

from nrmjax.errors import InputError, some
from nrmjax.files.rows import BLANKS, number
from nrmjax.files.writing import unguard

pc: Any = pyarrow.compute  # its functions are generated on import
_RUNS, _RUN = 8, 25


class Column(NamedTuple):
    """Row r holds `values[codes[r]]`."""

    codes: Int[np.ndarray, " rows"]
    values: list[str]

    def at(self, row: int | np.integer) -> str:
        return self.values[self.codes[row]]

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.codes[rows], self.values)

    def map(self, function: Callable[[str], Any], dtype: type) -> np.ndarray:
        return np.array([function(value) for value in self.values], dtype)[self.codes]

    def recode(self, function: Callable[[str], str]) -> "Column":
        """The column with each value changed."""
        places: dict[str, int] = {}
        codes = self.map(lambda text: places.setdefault(function(text), len(places)), int)
        return Column(codes, list(places))

    def blank(self) -> Bool[np.ndarray, " rows"]:
        return self.map(lambda text: text.lower() in BLANKS, bool)


def combine(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows in order of appearance; also gives the first row of each."""
    from pandas import factorize

    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = factorize(codes * (int(column.max()) + 1) + column)[0]
    first = np.empty(codes.max() + 1, np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return codes, first


def joined(columns: Sequence[Column]) -> Column:
    """Several columns as one, with slashes between those of a row's cells that hold anything."""
    codes, first = combine([column.codes for column in columns])
    texts = ["/".join(filter(None, (column.at(row) for column in columns))) for row in first]
    return Column(codes, texts).recode(str)


def flags(given: Mapping[str, str], *others: str) -> str:
    """Flags that name columns, ready for a shell."""
    words = [word for role, name in given.items() for word in ("--column", f"{role}={name}")]
    return f"`{shlex.join([*words, *others])}`"


@dataclasses.dataclass
class Table:
    """Each of `cells` is a column: an Arrow array of text, or a `Column`.

    Attributes:
        label: The LLM's name if no column gives one.
        lines: Each row's line in the file.
        named: The columns to which the user gave a role.
        unlisted: The columns that we added or joined, which the account does not name.
        benchmark: The benchmark that the file's path gives.
    """

    name: str
    path: str
    label: str
    header: list[str]
    cells: list[Any]
    lines: Int[np.ndarray, " rows"]
    unit: str = "row"
    guarded: bool = False
    named: set[str] = dataclasses.field(default_factory=set)
    unlisted: set[str] = dataclasses.field(default_factory=set)
    benchmark: str | None = None
    decimal_marks: set[str] = dataclasses.field(default_factory=set)
    _columns: dict[int, Column] = dataclasses.field(default_factory=dict, init=False)
    _samples: dict[int, list[str]] = dataclasses.field(default_factory=dict, init=False)

    def error(self, row: int | np.integer | None, message: str) -> InputError:
        place = "" if row is None else f", {self.unit} {self.lines[row]:,}"
        return InputError(f"{self.name}{place}: {message}")

    def listing(self) -> str:
        return some((title[:60] for title in self.header), 30)

    def ambiguous(self, doubt: str, *readings: Mapping[str, str]) -> InputError:
        """An error with the columns seen, and the flags for each reading."""
        fixes = " or ".join(map(flags, readings))
        return self.error(None, f"{doubt}. The columns are {self.listing()}. Give {fixes}.")

    def add(self, title: str, column: Any) -> int:
        self.header.append(title)
        self.cells.append(column)
        return len(self.header) - 1

    def without(self, columns: Collection[int]) -> "Table":
        kept = [j for j in range(len(self.header)) if j not in columns]
        header, cells = [self.header[j] for j in kept], [self.cells[j] for j in kept]
        return dataclasses.replace(self, header=header, cells=cells)

    def take(self, rows: Int[np.ndarray, " taken"]) -> "Table":
        """These rows. Where there are more than before, their text is not copied."""
        more = len(rows) > len(self.lines)
        cells = [self.column(j) if more else cells for j, cells in enumerate(self.cells)]
        cells = [column.take(rows) for column in cells]
        return dataclasses.replace(self, header=[*self.header], cells=cells, lines=self.lines[rows])

    def stacked(self, columns: Sequence[int | None]) -> Any:
        """Several columns laid end to end, as an Arrow array. None stands for an empty one."""
        chunks = []
        for j in columns:
            if j is None:
                chunks.append(pa.nulls(len(self.lines), pa.large_string()))
            elif isinstance(cells := self.cells[j], Column):
                chunks.append(pa.array(cells.values, pa.large_string()).take(cells.codes))
            else:
                chunks += cells.chunks
        return pa.chunked_array(chunks, pa.large_string())

    def _text(self, columns: Sequence[int]) -> Any:
        return pc.utf8_trim_whitespace(self.stacked(columns).fill_null(""))

    def column(self, j: int, *more: int) -> Column:
        """One column, or several laid end to end."""
        if more:
            return self._encoded([j, *more])
        if isinstance(self.cells[j], Column):
            return self.cells[j]
        if j not in self._columns:
            self._columns[j] = self._encoded([j])
        return self._columns[j]

    def _encoded(self, columns: Sequence[int]) -> Column:
        encoded = self._text(columns).combine_chunks().dictionary_encode()
        values = encoded.dictionary.to_pylist()
        values = [unguard(value) for value in values] if self.guarded else values
        return Column(encoded.indices.to_numpy(), values)

    def sample(self, j: int) -> list[str]:
        """A column's cells in a few runs of rows spread over the table, by which to judge it."""
        if j not in self._samples:
            cells, step = self.cells[j], max(_RUN, len(self.lines) // _RUNS + 1)
            starts = range(0, len(self.lines), step)
            if isinstance(cells, Column):
                texts = [cells.values[k] for at in starts for k in cells.codes[at : at + _RUN]]
            else:
                texts = [text or "" for at in starts for text in cells.slice(at, _RUN).to_pylist()]
            self._samples[j] = [text.strip() for text in texts]
        return self._samples[j]

    def numbers(self, j: int) -> Float[np.ndarray, " rows"]:
        """A column of numbers, with decimal commas or per cent signs; NaN where blank."""
        text = self._text([j])
        for mark in ",.":
            if (first := pc.index(pc.match_substring(text, mark), True).as_py()) >= 0:
                self.decimal_marks.add(mark)
                if len(self.decimal_marks) > 1:
                    raise self.error(
                        first,
                        f"{text[first].as_py()!r} in column {self.header[j]!r} is ambiguous, since "
                        "the table's numbers use both commas and points. Use one decimal mark "
                        "and no thousands separator.",
                    )
        try:
            return pc.cast(pc.if_else(pc.equal(text, ""), None, text), pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            column = self.column(j)
        parsed = [number(value.strip("[]")) for value in column.values]
        if None in parsed:
            row = int(np.argmax(column.codes == parsed.index(None)))
            raise self.error(
                row, f"{column.at(row)!r} in column {self.header[j]!r} is not a number. Correct it."
            )
        return np.array(parsed, float)[column.codes]
