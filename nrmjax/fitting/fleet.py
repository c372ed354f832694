"""The LLM side of the default objective: its gauge and its prior.

The likelihood is unchanged when θ is shifted or scaled, when s is scaled, or when every LLM's δ
moves together, since the items can follow. The gauge pins these: θ has mean 0 and variance 1, s has
mean square 1, and δ has mean 0. The methods that take `xp` serve NumPy and `jax.numpy` alike.
"""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from nrmjax.engine.packing import Rows
from nrmjax.fitting.tally import Tally, shares
from nrmjax.models.prior import Prior

Matrix = Float[Any, "rows llms"]


@dataclasses.dataclass(frozen=True)
class Fleet:
    """The gauge, and a normal prior on each entry of the LLM matrix.

    Attributes:
        share: Each LLM's weight in the gauge's means. The items' prior presses on the gauge in
            proportion to the whole bank, which would crush an LLM that answered a small part of it.
        mean: The prior mean.
        precision: The prior precision; that of a shared row is divided among the LLMs.
        noise: The variance of the prior's gradient, for standard errors.
        floor: The log s below which the prior stiffens.
        stiffness: The precision that it then gains.
        origin: Moves the gauge: it is added to each row.
        radius: The standard deviation that the gauge gives θ.
    """

    rows: Rows
    share: Float[np.ndarray, " llms"]
    mean: Matrix
    precision: Matrix
    noise: Matrix
    floor: Float[np.ndarray, " llms"]
    stiffness: Float[np.ndarray, " llms"]
    origin: Float[np.ndarray, "rows 1"] | float = 0.0
    radius: float = 1.0

    @classmethod
    def of(cls, rows: Rows, prior: Prior, tally: Tally, fraction: float = 1.0) -> "Fleet":
        """`fraction` is the share of the items in use."""
        n_llms = len(tally.theta)
        amount = tally.choices + prior.probability_weight * tally.vectors
        mean, precision = np.zeros((2, rows.n_rows, n_llms))
        for name, span in rows.slices.items():
            precision[span] = 1 if name == "theta" else getattr(prior, f"{name}_sd") ** -2
            mean[span] = getattr(prior, f"{name}_mean", 0)
        precision[rows.n_own :] /= n_llms
        noise = precision.copy()
        worth = fraction * amount / np.maximum(tally.count, 1)
        pull = prior.accuracy_pull * tally.at_chance * worth / tally.theta_variance
        mean[0], precision[0] = pull * tally.theta / (1 + pull), 1 + pull
        noise[0] += pull**2 * tally.theta_variance
        strict = tally.choices / np.maximum(amount, 1) * (1 - tally.at_chance)
        floor = np.log(prior.sharpness_floor * (0.2 + 0.8 * strict) + 1e-30)
        return cls(rows, shares(amount), mean, precision, noise, floor, fraction * amount)

    def penalty(self, llms: Matrix) -> Any:
        """Minus the log prior, up to a constant."""
        return 0.5 * (self.precision * (llms - self.mean) ** 2).sum() + self.floor_penalty(llms)

    def floor_penalty(self, llms: Matrix) -> Any:
        if not self.rows.switches.sharpness:
            return 0.0
        depth = llms[1] - self.floor
        return 0.5 * ((depth < 0) * depth**2 * self.stiffness).sum()

    def normalise(self, llms: Matrix, xp: Any = np) -> Matrix:
        """Put any matrix in the gauge."""
        parts = {name: llms[span] for name, span in self.rows.slices.items()}

        def average(x: Any) -> Any:
            return (x * self.share[None]).sum(1, keepdims=True)

        theta = parts["theta"] - average(parts["theta"])
        parts["theta"] = self.radius * theta / xp.sqrt(average(theta**2))
        if (log_s := parts.get("sharpness")) is not None:
            parts["sharpness"] = log_s - 0.5 * xp.log(average(xp.exp(2 * log_s)))
        if (bias := parts.get("position_bias")) is not None:
            parts["position_bias"] = bias - average(bias)
        return xp.concatenate(list(parts.values())) + self.origin

    def constraints(self, llms: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each condition of the gauge: its row, its gradient, and the move that it undoes."""
        llms = llms - self.origin
        ones, standard = np.ones(llms.shape[1]), llms[0] / self.radius
        found = [(0, self.share, ones), (0, self.share * standard, standard)]
        if self.rows.switches.sharpness:
            found.append((1, self.share * np.exp(2 * llms[1]), ones))
        if span := self.rows.slices.get("position_bias"):
            found += [(row, self.share, ones) for row in range(span.start, span.stop)]
        row, normal, move = map(np.array, zip(*found, strict=True))
        return row, normal, move

    def project(self, llms: Matrix, gradient: Matrix) -> tuple[Matrix, Matrix]:
        """Add the prior and go through `normalise`: the gradient, and the curvature that adds."""
        gradient = gradient + self.precision * (llms - self.mean)
        curvature = self.precision.copy()
        if self.rows.switches.sharpness:
            active = self.stiffness * (llms[1] < self.floor)
            gradient[1] += active * (llms[1] - self.floor)
            curvature[1] += active
        row, normal, move = self.constraints(llms)
        multiplier = (gradient[row] * move).sum(1)
        np.subtract.at(gradient, row, multiplier[:, None] * normal)
        curvature[0] -= multiplier[1] * self.share / self.radius
        if self.rows.switches.sharpness:
            curvature[1] -= 2 * multiplier[2] * normal[2]
        return gradient, curvature
