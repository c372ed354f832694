"""A table of text cells, whatever file it came from. Each distinct cell is parsed once."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute
from jaxtyping import Bool, Float, Int

from nrmjax.data.errors import InputError
from nrmjax.data.files import unguard
from nrmjax.text.rows import BLANKS, number

pc: Any = pyarrow.compute  # its functions are generated on import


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

    def blank(self) -> Bool[np.ndarray, " rows"]:
        return self.map(lambda text: text.lower() in BLANKS, bool)


@dataclasses.dataclass
class Table:
    """`lines` gives each row's line in the file; `label` names the LLM if no column does."""

    name: str
    path: str
    label: str
    header: list[str]
    cells: list[Any]
    lines: Int[np.ndarray, " rows"]
    unit: str = "row"
    guarded: bool = False
    decimal_marks: set[str] = dataclasses.field(default_factory=set)

    def error(self, row: int | np.integer | None, message: str) -> InputError:
        place = "" if row is None else f", {self.unit} {self.lines[row]:,}"
        return InputError(f"{self.name}{place}: {message}")

    def _text(self, columns: Sequence[int]) -> Any:
        chunks = [chunk for j in columns for chunk in self.cells[j].chunks]
        return pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.large_string()).fill_null(""))

    def column(self, *columns: int) -> Column:
        """One column, or several laid end to end."""
        encoded = self._text(columns).combine_chunks().dictionary_encode()
        values = encoded.dictionary.to_pylist()
        values = [unguard(value) for value in values] if self.guarded else values
        return Column(encoded.indices.to_numpy(), values)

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
        parsed = [number(value) for value in column.values]
        if None in parsed:
            row = int(np.argmax(column.codes == parsed.index(None)))
            raise self.error(
                row, f"{column.at(row)!r} in column {self.header[j]!r} is not a number. Correct it."
            )
        return np.array(parsed, float)[column.codes]
