"""The LLMs' prior and gauge on the packed matrix, with their derivatives in closed form.

It is `Prior.for_llms` and `models.gauge` made fast for Newton's method; a test holds it to them.
"""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from nrmjax.model.gauge import in_gauge
from nrmjax.model.prior import Prior
from nrmjax.sampling.coordinates.packing import Rows

Matrix = Float[Any, "rows llms"]
PerLLM = Float[Any, " llms"]


@dataclasses.dataclass(frozen=True)
class Penalty:
    """The gauge, and a normal prior on each entry of the LLM matrix.

    Attributes:
        scaled: Whether the gauge gives θ variance 1, for want of a tether.
        weight: Each LLM's share of a vote.
        share: Its weight in the gauge's means. The items' prior presses on the gauge in proportion
            to the whole bank, which would crush an LLM that answered a small part of it.
        mean: The prior mean.
        precision: The prior precision; that of a shared row is divided among the LLMs.
        walls: Two bounds, and the precision that is added outside those.
    """

    rows: Rows
    scaled: bool
    weight: PerLLM
    share: PerLLM
    mean: Matrix
    precision: Matrix
    walls: Float[np.ndarray, "3 rows llms"]

    @classmethod
    def of(cls, rows: Rows, prior: Prior, fraction: float = 1.0) -> "Penalty":
        """`fraction` is the share of the items in use."""
        fleet, terms = prior.measured, prior.for_llms(fraction=fraction)
        mean, precision = np.zeros((2, rows.n_rows, len(fleet.weight)))
        low, high, stiffness = (np.zeros_like(mean) for _ in range(3))
        for name, span in rows.slices.items():
            mean[span], precision[span] = terms.normals[name]
            low[span], high[span], stiffness[span] = terms.walls.get(name, (-np.inf, np.inf, 0))
        for x in (precision, stiffness):
            x[rows.n_own :] /= len(fleet.weight)
        gauge = prior.tether == 0, fleet.weight, fleet.share(prior.probability_weight)
        return cls(rows, *gauge, mean, precision, np.stack([low, high, stiffness]))

    def __call__(self, llms: Matrix) -> Any:
        """Minus the log prior, up to a constant."""
        return (
            0.5
            * (
                self.precision * (llms - self.mean) ** 2 + self.walls[2] * self._outside(llms) ** 2
            ).sum()
        )

    def _outside(self, llms: Matrix) -> Matrix:
        return llms - llms.clip(self.walls[0], self.walls[1])

    def normalise(self, llms: Matrix, xp: Any = np) -> Matrix:
        """Put any matrix in the gauge. `xp` may be JAX's."""
        parts = {name: llms[span] for name, span in self.rows.slices.items()}
        return xp.concatenate(list(in_gauge(parts, self.share, self.scaled, xp).values()))

    def constraints(self, llms: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each condition of the gauge: its row, its gradient, and the move that it undoes."""
        ones = np.ones(llms.shape[1])
        found = [(0, self.share, ones)]
        if span := self.rows.slices.get("position_bias"):
            found += [(row, self.share, ones) for row in range(span.start, span.stop)]
        if self.rows.switches.sharpness:
            found.append((1, self.share * np.exp(2 * llms[1]), ones))
        if self.scaled:
            found.append((0, self.share * llms[0], llms[0]))
        row, normal, move = map(np.array, zip(*found, strict=True))
        return row, normal, move

    def project(self, llms: Matrix, gradient: Matrix) -> tuple[Matrix, Matrix]:
        """Add the prior and go through `normalise`: the gradient, and the curvature that adds."""
        outside, stiffness = self._outside(llms), self.walls[2]
        gradient = gradient + self.precision * (llms - self.mean) + stiffness * outside
        curvature = self.precision + stiffness * (outside != 0)
        row, normal, move = self.constraints(llms)
        multiplier = (gradient[row] * move).sum(1)
        np.subtract.at(gradient, row, multiplier[:, None] * normal)
        # The last two conditions are curved, so their Lagrange multipliers add curvature.
        if self.scaled:
            curvature[0] -= multiplier[-1] * self.share
        if self.rows.switches.sharpness:
            curvature[1] -= 2 * multiplier[-1 - self.scaled] * normal[-1 - self.scaled]
        return gradient, curvature
