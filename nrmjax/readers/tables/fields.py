"""A table's columns by role, one row per answer: what long and wide tables both come to."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from nrmjax.data.content import plain
from nrmjax.errors import InputError
from nrmjax.readers.tables.table import Column

_NAMES = {"model", "benchmark", "item", "cluster"}
_WHOLE = re.compile(r"\d+\.0")  # as pandas writes the integers of a column with a gap


@dataclasses.dataclass
class Fields:
    """`columns` holds each role that the table has.

    Attributes:
        error: Makes an error that gives a row's place.
        widths: The option count that each row's probabilities imply.
        base: What the table's header counts options from, if it numbers them.
    """

    columns: dict[str, Column]
    error: Callable[[Any, str], InputError]
    option_texts: Sequence[Column] = ()
    widths: Int[np.ndarray, " rows"] | None = None
    base: int | None = None

    def named(self, benchmark: str | None) -> "Fields":
        """Tidy the rows' names, and put the benchmark that their path gives before their own."""
        for role in self.columns.keys() & _NAMES if "positional" not in self.columns else ():
            column = self.columns[role]
            if role == "item" and all(map(_WHOLE.fullmatch, filter(None, column.values))):
                self.columns[role] = column.recode(lambda name: name.removesuffix(".0"))
            elif not all(map(str.isascii, column.values)):
                # Two spellings that look the same are one name.
                times = Counter(map(plain, column.values))
                self.columns[role] = column.recode(
                    lambda t, n=times: plain(t) if n[plain(t)] > 1 else t
                )
        if benchmark is not None:
            n_rows = len(next(iter(self.columns.values())).codes)
            own = self.columns.get("benchmark") or Column(np.zeros(n_rows, int), [""])
            self.columns["benchmark"] = own.recode(
                lambda name: benchmark if name in ("", benchmark) else f"{benchmark}/{name}"
            )
        return self
