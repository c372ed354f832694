"""The LLM side of the model as one matrix, with a row per parameter and a column per LLM."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from nrmjax.model.equations import POSITIVE, Traits
from nrmjax.model.llm_nrm import Switches


class Rows(NamedTuple):
    """Which rows there are: θ, log s, δ, ρ, then w0 and log κ, which every LLM shares."""

    switches: Switches
    width: int
    epsilon: float

    @property
    def slices(self) -> dict[str, slice]:
        on, k = self.switches, self.width
        sizes = (1, on.sharpness, k * on.position_bias, k * on.gate, on.gate, on.gate)
        ends = np.cumsum(sizes).tolist()
        spans = zip(Traits._fields, sizes, ends, strict=True)
        return {name: slice(end - size, end) for name, size, end in spans if size}

    @property
    def n_rows(self) -> int:
        return max(span.stop for span in self.slices.values())

    @property
    def n_major(self) -> int:
        """The leading rows, θ and log s, which the items couple most strongly."""
        return 1 + self.switches.sharpness

    @property
    def n_own(self) -> int:
        """The rows before the shared ones."""
        return self.n_rows - 2 * self.switches.gate

    def narrowed(self, width: int) -> tuple["Rows", np.ndarray]:
        """The rows that items of at most `width` options use, and their positions."""
        used = [np.arange(span.start, span.stop)[:width] for span in self.slices.values()]
        return self._replace(width=width), np.concatenate(used)

    def named(self, matrix: Float[Array, "rows llms"]) -> dict[str, Array]:
        """The unconstrained parameters by name."""
        values = {
            k: matrix[s] if k in _PER_OPTION else matrix[s.start] for k, s in self.slices.items()
        }
        return {name: x[0] if name.startswith("gate_") else x for name, x in values.items()}

    def pack(self, values: Mapping[str, Any]) -> Float[np.ndarray, "rows llms"]:
        """The matrix of named parameters. Those not given are 0, or 1 if positive."""
        matrix = np.zeros((self.n_rows, len(values["theta"])))
        for name, span in self.slices.items():
            if name in values:
                value = np.asarray(values[name], float).T
                matrix[span] = np.log(value) if name in POSITIVE else value
        return matrix

    def unpack(self, matrix: Float[np.ndarray, "rows llms"]) -> dict[str, np.ndarray]:
        """Named parameters, with δ and ρ summing to zero as in Eq. 14."""
        values = {}
        for name, span in self.slices.items():
            if name in _PER_OPTION:
                values[name] = (matrix[span] - matrix[span].mean(0)).T
            else:
                value = matrix[span.start, 0] if span.start >= self.n_own else matrix[span.start]
                values[name] = np.exp(value) if name in POSITIVE else value
        return values


_PER_OPTION = ("position_bias", "fallback")


def to_vector(rows: Rows, gradient: np.ndarray) -> np.ndarray:
    """A gradient: the shared rows add up."""
    shared = np.zeros((1, rows.n_own))
    shared[0, : rows.n_rows - rows.n_own] = gradient[rows.n_own :].sum(1)
    return np.concatenate([gradient[: rows.n_own].T, shared])


def to_matrix(rows: Rows, step: np.ndarray) -> np.ndarray:
    """A step: every LLM takes the shared rows'."""
    shared = step[-1, : rows.n_rows - rows.n_own, None] * np.ones(len(step) - 1)
    return np.concatenate([step[:-1].T, shared])
