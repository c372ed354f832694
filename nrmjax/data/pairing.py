"""A digest of an LLM's luck on each item, by which two scores are paired without their answers.

It is a count sketch (Charikar, Chen and Farach-Colton, 2002) of the residuals: each cluster of
items adds its own, with a fixed sign, to one of a fixed number of sums. The cosine of two sketches
is the correlation of the two scores' errors. It gives their difference's error to about 4%.
"""

import base64
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

_SUMS = 384
_VERSION = "v1"


class Pairing(NamedTuple):
    """`variance` is the mean square of the residuals."""

    variance: float
    sketch: Float[np.ndarray, " sums"]

    @classmethod
    def of(
        cls,
        residual: Float[np.ndarray, " answers"],
        weight: Float[np.ndarray, " answers"],
        cluster: Int[np.ndarray, " answers"],
    ) -> Self:
        """`cluster` numbers the answers' units as the whole bank does."""
        mixed = (cluster.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(33)
        place, sign = np.divmod(mixed.astype(int) % (2 * _SUMS), 2)
        residual = residual - np.average(residual, weights=weight)
        sketch = np.bincount(place, (2 * sign - 1) * weight * residual, _SUMS)
        return cls(float(np.average(residual**2, weights=weight)), sketch)

    @classmethod
    def read(cls, text: object) -> Self | None:
        """None for a cell that holds no digest."""
        try:
            version, variance, code = str(text).split(":")
            found = cls(float(variance), np.frombuffer(base64.b64decode(code), np.int8) / 1.0)
        except ValueError:
            return None
        return found if (version, len(found.sketch)) == (_VERSION, _SUMS) else None

    def text(self) -> str:
        code = np.round(127 * self.sketch / (np.abs(self.sketch).max() + 1e-12)).astype(np.int8)
        return f"{_VERSION}:{self.variance:.3f}:{base64.b64encode(code.tobytes()).decode()}"

    def correlation(self, other: Self) -> float:
        x, y = self.sketch, other.sketch
        return float(x @ y / np.sqrt((x @ x) * (y @ y) + 1e-12))
