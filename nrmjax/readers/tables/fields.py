"""A table's columns by role, one row per answer: what long and wide tables both come to."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from nrmjax.data.errors import InputError
from nrmjax.readers.tables.table import Column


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

    def within(self, benchmark: str | None) -> "Fields":
        """The rows under the benchmark that their file's path gives, before any of their own."""
        if benchmark is not None:
            n_rows = len(next(iter(self.columns.values())).codes)
            own = self.columns.get("benchmark") or Column(np.zeros(n_rows, int), [""])
            self.columns["benchmark"] = own.recode(
                lambda name: benchmark if name in ("", benchmark) else f"{benchmark}/{name}"
            )
        return self
