"""How likely a new LLM is to be right on each item, given its Rasch ability t on the whole bank.

The tether needs t, and a short test cannot give it by the Rasch model: the test's items may be
steeper than the bank's. So each item gets a curve of its own. It is a posterior mean over a lattice
of four-parameter logistic curves, whose prior is learnt from the bank. Unlike a best fit, that does
not flatter the items that were lucky in the fleet, which are the ones that get selected.
"""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit, ndtri

from nrmjax.model.equations import option_curves
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.model.regression import logistic_regression
from nrmjax.scoring.likelihood import PerCell

PerLLM = Float[np.ndarray, " llms"]
PerItem = Float[np.ndarray, " items"]

GRID = np.linspace(-10, 10, 161)  # of t, in logits
STANDARD = ndtri((np.arange(20) + 0.5) / 20)  # quantiles of N(0, 1)
KNOTS = 16
_EASINESS_SD = 2.0  # as in the fit's Rasch model
_BLOCK = 2000  # items; the prior is learnt from as many
_EM_STEPS = 15
# Slope on the fleet's standardised t, intercept, floor and ceiling.
_LATTICE = np.array(
    [
        (slope, place * (3.5 + 1.3 * abs(slope)), floor, ceiling)
        for slope in (-2, -1, -0.4, 0.05, 0.4, 0.8, 1.3, 2, 3, 4.5)
        for place in np.linspace(-1, 1, 15)
        for floor in (0.003, 0.12, 0.3)
        for ceiling in (0.997, 0.9)
    ],
    np.float32,
).T


@dataclasses.dataclass(frozen=True)
class KeyCurves:
    """Each item's curve. Beyond the fleet, its log-odds rise with t as in the Rasch model.

    Attributes:
        easiness: b in the Rasch model, σ(t + b).
        log_odds: The curves at evenly spaced knots over the fleet's range of t.
        table: The curves on `GRID`, stretched so that over the bank they add up to the Rasch
            model's. With answers to the whole bank, t is therefore the fit's.
        middle: The place of the fleet's median in `GRID`.
    """

    easiness: PerItem
    log_odds: Float[np.ndarray, "knots items"]
    table: Float[np.ndarray, "grid items"]
    middle: int

    @classmethod
    def of(cls, easiness: PerItem, log_odds: np.ndarray, ability: PerLLM) -> Self:
        knots, values = _knots(ability), log_odds.astype(np.float32)

        def at(t: np.ndarray) -> np.ndarray:
            beyond = t - np.clip(t, knots[0], knots[-1])
            return expit(_interpolated(values, knots, t) + beyond[:, None].astype(np.float32))

        rasch = expit(np.add.outer(GRID, easiness, dtype=np.float32)).mean(1, dtype=float)
        total = np.maximum.accumulate(at(GRID).mean(1, dtype=float))
        middle = int(np.abs(GRID - np.median(ability)).argmin())
        return cls(easiness, log_odds, at(np.interp(rasch, total, GRID)), middle)

    @classmethod
    def fit(cls, ability: PerLLM, credit: PerCell, weight: PerCell) -> Self:
        """From the fleet's t and answers. `weight` is 0 where an LLM gave no answer."""
        centre = np.average(ability, weights=weight.sum(1))
        sd = np.sqrt(np.average((ability - centre) ** 2, weights=weight.sum(1)) + 0.1**2)
        slope, intercept, floor, ceiling = _LATTICE
        known, wanted = (
            floor + (ceiling - floor) * expit(np.outer((t - centre) / sd, slope) + intercept)
            for t in (ability, _knots(ability))
        )
        logs = np.log(np.vstack([known, 1 - known]), dtype=np.float32)
        counts = np.vstack([weight * credit, weight * (1 - credit)], dtype=np.float32).T

        def likelihood(items: slice) -> np.ndarray:
            total = counts[items] @ logs
            return np.exp(np.maximum(total - total.max(1, keepdims=True), -40))

        # EM, with ten items' worth of a prior on which most curves rise.
        sample = likelihood(slice(0, None, 1 + len(counts) // _BLOCK))
        prior = base = np.exp(-((slope - 1) ** 2) / 4) / np.exp(-((slope - 1) ** 2) / 4).sum()
        for _ in range(_EM_STEPS):
            prior = (prior * (1 / (sample @ prior) @ sample) + 10 * base) / (len(sample) + 10)
        sums = (np.vstack([wanted, np.ones(len(prior))]) * prior).T.astype(np.float32)
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(counts), _BLOCK))
        *p, total = np.vstack([likelihood(items) @ sums for items in blocks]).T
        design = np.column_stack([ability, np.ones(len(ability))])
        rasch = logistic_regression(design, credit.T, [1.0, 0.0], [1e-4, _EASINESS_SD], weight.T)[0]
        return cls.of(rasch[:, 1], logit(p / total).astype(np.float16), ability)

    @classmethod
    def of_model(cls, model: LLMNRM) -> Self:
        """For given parameters, with t as θ, and `STANDARD` for a fleet."""
        design = model.design
        p = option_curves(model.slopes, model.intercepts, design.n_options, _knots(STANDARD))
        log_odds = logit(np.clip(p[:, np.arange(len(design.key)), design.key], 1e-4, 1 - 1e-4))
        return cls.of(log_odds.mean(0), log_odds, STANDARD)

    def take(self, items: Any) -> Self:
        """Some of the curves. t remains that of the whole bank."""
        return type(self)(
            self.easiness[items], self.log_odds[:, items], self.table[:, items], self.middle
        )

    def __call__(self, ability: PerLLM) -> PerCell:
        return _interpolated(self.table, GRID, ability)

    def rise(self, ability: PerLLM) -> PerCell:
        """The curves' derivatives by t, smoothed over their corners."""
        return (self(ability + 0.1) - self(ability - 0.1)) / np.float32(0.2)

    def totals(self, seen: PerCell) -> Float[np.ndarray, "llms grid"]:
        """The right answers that each LLM may expect. So that one t gives each total, it rises at
        least a fifth as fast as in the Rasch model."""
        rasch = expit(np.add.outer(GRID, self.easiness, dtype=np.float32))
        total, least = (seen @ x.T for x in (self.table, rasch))
        steps = np.maximum(np.diff(total), 0.2 * np.diff(least)).astype(float)
        rising = np.pad(np.cumsum(steps, 1), ((0, 0), (1, 0)))
        # Level with the curves where the fleet is.
        return rising + (total - rising)[:, [self.middle]]


def _knots(ability: PerLLM) -> Float[np.ndarray, " knots"]:
    return np.linspace(ability.min() - 1e-3, ability.max() + 1e-3, KNOTS)


def _interpolated(rows: np.ndarray, places: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Linear between the rows, and NaN at NaN."""
    position = np.interp(at, places, np.arange(len(places)))
    low = np.minimum(np.nan_to_num(position), len(places) - 2).astype(int)
    share = (position - low)[:, None].astype(np.float32)
    return rows[low] * (1 - share) + rows[low + 1] * share
