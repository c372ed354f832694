"""How likely an LLM is to be right on each item, given its Rasch ability t on the whole bank.

The tether needs t, and a short test cannot give it by the Rasch model: the test's items may be
steeper than the bank's. So each item gets a slope of its own, and t is read off the bank's total.
"""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import expit, ndtri

from nrmjax.models.equations import option_curves
from nrmjax.models.llm_nrm import LLMNRM
from nrmjax.models.regression import logistic_regression
from nrmjax.scoring.likelihood import PerCell

PerLLM = Float[np.ndarray, " llms"]
PerItem = Float[np.ndarray, " items"]

GRID = np.linspace(-10, 10, 161)  # of t, in logits
STANDARD = ndtri((np.arange(20) + 0.5) / 20)  # quantiles of N(0, 1)
_EASINESS_SD = 2.0  # as in the fit's Rasch model
_LEAST_SLOPE = 0.1  # so that a right answer never counts against an LLM
_SAMPLE = 1000  # items on which the priors are chosen


@dataclasses.dataclass(frozen=True)
class KeyCurves:
    """Logistic curves, each with its own slope in the fleet's range, and slope 1 beyond it.

    Attributes:
        easiness: b in the Rasch model, σ(t + b).
        slope: The curve's slope.
        intercept: Its log-odds at 0.
        ends: The fleet's range of t.
        argument: For each t of `GRID`, where the whole bank's curves add up to the Rasch model's.
    """

    easiness: PerItem
    slope: PerItem
    intercept: PerItem
    ends: tuple[float, float]
    argument: Float[np.ndarray, " grid"]

    @classmethod
    def of(cls, easiness: PerItem, slope: PerItem, intercept: PerItem, ability: PerLLM) -> Self:
        raw = cls(easiness, slope, intercept, (ability.min(), ability.max()), GRID)
        rasch = expit(np.float32(GRID[:, None]) + np.float32(easiness)).mean(1, dtype=float)
        argument = np.interp(rasch, raw.table.mean(1, dtype=float), GRID)
        return dataclasses.replace(raw, argument=argument)

    @classmethod
    def fit(cls, ability: PerLLM, credit: PerCell, weight: PerCell) -> Self:
        """Regress each item on the fleet's t. `weight` is 0 where an LLM gave no answer."""
        credit, weight = credit.T, weight.T
        centre = np.average(ability, weights=weight.sum(0))
        design = np.column_stack([ability - centre, np.ones(len(ability))])
        mean, sd, some = (
            np.array([1.0, 0.0]),
            np.ones(2),
            slice(0, None, 1 + len(credit) // _SAMPLE),
        )
        for _ in range(5):  # empirical Bayes, by MacKay's update
            found, covariance = logistic_regression(design, credit[some], mean, sd, weight[some])
            decided = (1 - np.diagonal(covariance, 0, 1, 2) / sd**2).sum(0) + 10
            mean[1] = found[:, 1].mean()
            sd = np.sqrt((((found - mean) ** 2).sum(0) + 10 * sd**2) / decided)
        slope, middle = logistic_regression(design, credit, mean, sd, weight)[0].T
        slope = np.maximum(slope, _LEAST_SLOPE)
        design[:, 0] = ability
        rasch = logistic_regression(design, credit, [1.0, 0.0], [1e-4, _EASINESS_SD], weight)[0]
        return cls.of(rasch[:, 1], slope, middle - slope * centre, ability)

    @classmethod
    def of_model(cls, model: LLMNRM) -> Self:
        """For given parameters, with t as θ, and `STANDARD` for a fleet."""
        design = model.design
        p = option_curves(model.slopes, model.intercepts, design.n_options, STANDARD)
        credit = p[:, np.arange(len(design.key)), design.key]
        return cls.fit(STANDARD, credit, np.full(credit.shape, 100.0))

    def take(self, items: Any) -> Self:
        """Some of the curves. t remains that of the whole bank."""
        arrays = {name: getattr(self, name)[items] for name in ("easiness", "slope", "intercept")}
        return dataclasses.replace(self, **arrays)

    def __call__(self, ability: PerLLM) -> PerCell:
        x = np.interp(ability, GRID, self.argument)[:, None].astype(np.float32)
        within = np.clip(x, *np.float32(self.ends))
        return expit(np.float32(self.intercept) + np.float32(self.slope) * within + (x - within))

    def rise(self, ability: PerLLM) -> PerCell:
        """The curves' derivatives by t, smoothed over their corners."""
        return (self(ability + 0.1) - self(ability - 0.1)) / np.float32(0.2)

    @functools.cached_property
    def table(self) -> Float[np.ndarray, "grid items"]:
        return self(GRID)
