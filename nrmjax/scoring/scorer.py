"""The traits of new LLMs: the mode of the fit's objective, with the items frozen.

The fit's tether, ½ λ v (θ − t)², is the quadratic form of λ times a likelihood of right and wrong.
Here it is that likelihood itself: its gradient is λ times the right answers, less those expected.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from nrmjax.scoring.curves import GRID, KeyCurves, PerLLM
from nrmjax.scoring.likelihood import AnswerSheet, FrozenItems, PerCell, TraitVectors, View

_MAX_STEPS = 100
_TOLERANCE = 5e-3  # in standard errors
_WIDENING = 2.0  # θ's prior is this much wider than the fleet, so that it pulls little
_LOGITS = 2.0  # with a tether it is wider by this too, so that a narrow fleet holds no LLM back
_GREEDY_SHARPNESS = 2.0  # how much sharper a top option looks than the probabilities behind it
_NEAR = np.array([-0.1, 0, 0.1])  # in logits
_SHORT_TETHER = 3.0
_LONG = 300  # items from which counting says as much as probabilities do


@dataclasses.dataclass(frozen=True)
class Population:
    """The fleet's LLMs that gave answers.

    Attributes:
        ability: t, in logits.
        weight: Each one's share of a vote.
        view: What their answers were.
    """

    traits: TraitVectors
    ability: PerLLM
    weight: PerLLM
    view: View

    def take(self, llms: Any) -> Self:
        return type(self)(self.traits[llms], self.ability[llms], self.weight[llms], self.view)

    def moments(self, values: PerLLM) -> tuple[float, float]:
        """The mean and the variance."""
        mean = np.average(values, weights=self.weight)
        return float(mean), max(float(np.average((values - mean) ** 2, weights=self.weight)), 1e-8)

    @functools.cached_property
    def line(self) -> tuple[float, float]:
        """The logits in one unit of θ, and t at θ = 0."""
        (t, spread), (theta, variance) = map(self.moments, (self.ability, self.traits[:, 0]))
        unit = float(np.sqrt((spread + 1e-4) / (variance + 1e-4)))
        return unit, t - unit * theta

    def logits(self, theta: Any) -> Any:
        return self.line[0] * theta + self.line[1]

    def prior(self) -> tuple[np.ndarray, np.ndarray]:
        """The traits' mean, and the precision of their regression on θ, which is flat in θ."""
        size, count = self.traits.shape[1], self.weight.sum()
        mean = np.average(self.traits, 0, self.weight)
        centred = (self.traits - mean) * np.sqrt(self.weight)[:, None]
        theta, rest = centred[:, 0], centred[:, 1:]
        slopes = theta @ rest / (theta @ theta + 1e-9)
        residual = rest - np.outer(theta, slopes)
        covariance, shrink = residual.T @ residual / max(count - 2, 1), size / (size + count)
        covariance = (1 - shrink) * covariance + shrink * np.diag(np.diag(covariance))
        covariance += np.eye(size - 1) * (0.03**2 + 0.5 / count**2)
        given = np.hstack([-slopes[:, None], np.eye(size - 1)])
        return mean, given.T @ np.linalg.solve(covariance, given)


class Modes(NamedTuple):
    """Scores before calibration.

    Attributes:
        variance: Of θ, as the model has it.
        influence: How far each answer moves θ.
        imbalance: Σ over benchmarks of (its share of the test − its share of the bank)².
        unseen: The share of the bank that the LLM did not answer.
        selectivity: The share of the test's slope that is above the Rasch model's.
    """

    traits: TraitVectors
    variance: PerLLM
    influence: PerCell
    imbalance: PerLLM
    unseen: PerLLM
    selectivity: PerLLM
    converged: Bool[np.ndarray, " llms"]


class Contributions(NamedTuple):
    """Each answer's part in the equation that θ solves, with the other traits eliminated.

    θ's error is Σ `score` / Σ `sensitivity`. `variance` is that of `score`.
    """

    score: PerCell
    sensitivity: PerCell
    variance: PerCell


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Some or all of a bank's items, and what places an LLM by them.

    Attributes:
        group: Each item's benchmark, as a number.
        sizes: The number of items of each benchmark in the whole bank.
        tether: λ; 0 if the fit had none.
        standard: Whether θ's prior is N(0, 1), as for given parameters.
    """

    items: FrozenItems
    curves: KeyCurves
    group: Int[np.ndarray, " items"]
    sizes: Int[np.ndarray, " benchmarks"]
    fleet: Population
    tether: float
    standard: bool = False

    def take(self, items: Any) -> Self:
        parts = {"items": self.items.take(items), "curves": self.curves.take(items)}
        return dataclasses.replace(self, group=self.group[items], **parts)

    def by_benchmark(self, values: PerCell) -> Float[np.ndarray, "llms benchmarks"]:
        return np.array([np.bincount(self.group, row, len(self.sizes)) for row in values])

    def typical(self, theta: PerLLM) -> TraitVectors:
        """The traits that go with these θ. They are not extrapolated beyond the fleet."""
        mean, precision = self.fleet.prior()
        slopes = -np.linalg.solve(precision[1:, 1:], precision[1:, 0])
        within = np.clip(theta, self.fleet.traits[:, 0].min(), self.fleet.traits[:, 0].max())
        return np.column_stack([theta, mean[1:] + np.outer(within - mean[0], slopes)])

    def count(self, sheet: AnswerSheet) -> tuple[PerLLM, PerLLM]:
        """t and its variance by counting alone, with half a right and half a wrong answer more."""
        seen = sheet.amount > 0
        share = (sheet.credit.sum(1) + 0.5) / (seen.sum(1) + 1)
        totals = self.curves.totals(seen)
        ability = np.array(list(map(np.interp, share * seen.sum(1), totals, [GRID] * len(seen))))
        p = self.curves(ability)
        return ability, (seen * p * (1 - p)).sum(1) / (_along(totals, ability)[1] ** 2 + 1e-12)

    def solve(self, sheet: AnswerSheet) -> Modes:
        posterior, (unit, origin) = TraitPosterior(self, sheet), self.fleet.line
        start = np.tile(posterior.mean, (len(sheet.amount), 1))
        if posterior.strength.any():
            start[:, 0] = (self.count(sheet)[0] - origin) / unit
        traits, converged = posterior.mode(start)
        return self.at(traits, sheet)._replace(converged=converged)

    def at(self, traits: TraitVectors, sheet: AnswerSheet) -> Modes:
        """The errors of LLMs with these traits, by the sandwich."""
        posterior, seen = TraitPosterior(self, sheet), sheet.amount > 0
        row = np.linalg.inv(posterior.derivatives(traits)[1])[:, 0]
        score, _, variance = posterior.contributions(traits, row)
        variance = variance.sum(1) + posterior.prior_variance(row)
        shares = self.by_benchmark(seen) / np.maximum(seen.sum(1, keepdims=True), 1)
        imbalance = ((shares - self.sizes / self.sizes.sum()) ** 2).sum(1)
        unseen = 1 - seen.sum(1) / self.sizes.sum()
        p = self.curves(ability := self.fleet.logits(traits[:, 0]))
        rasch, rise = (seen * p * (1 - p)).sum(1), _along(posterior.totals, ability)[1]
        design = imbalance, unseen, unseen * np.maximum(1 - rasch / (rise + 1e-9), 0)
        return Modes(traits, variance, score, *design, np.ones(len(traits), bool))


class TraitPosterior:
    """The log posterior of some LLMs' traits, by its derivatives.

    Attributes:
        strength: How many times the tether counts each LLM's right and wrong.
    """

    def __init__(self, scorer: Scorer, sheet: AnswerSheet, length: int | None = None) -> None:
        """`length` is that of the test, if it is to be chosen from these items."""
        self.scorer, self.sheet, fleet = scorer, sheet, scorer.fleet
        self.seen = (sheet.amount > 0).astype(np.float32)
        self.totals = scorer.curves.totals(self.seen)
        count = np.maximum(self.seen.sum(1), 1)
        worth, count = sheet.amount.sum(1) / count, count if length is None else length
        # A vector counts as several choices, and the fit's tether keeps pace. On a short test that
        # would drown the probabilities in the luck of the top options.
        pace = 1 - (1 - count / scorer.sizes.sum()) / (1 + count / _LONG)
        least = min(scorer.tether, _SHORT_TETHER)
        tethered = scorer.tether > 0 and sheet.view.observation != "wrong"
        self.strength = tethered * (least + (scorer.tether * worth - least) * pace)
        self.mean, self.precision = fleet.prior()
        if fleet.view.vectors and not sheet.view.vectors and scorer.items.switches.sharpness:
            # Taking the top option erases an LLM's own sharpness.
            self.precision[1] = self.precision[:, 1] = self.precision[0] = self.precision[:, 0] = 0
            self.mean[1], self.precision[1, 1] = np.log(_GREEDY_SHARPNESS), 0.1**-2
        spread = _WIDENING**2 * fleet.moments(fleet.traits[:, 0])[1]
        spread += tethered * (_LOGITS / fleet.line[0]) ** 2
        self.on_theta = (1 + self.strength) / (1 if scorer.standard else spread)

    def mode(self, start: TraitVectors) -> tuple[TraitVectors, Bool[np.ndarray, " llms"]]:
        """By Fisher scoring, and whether it converged. Steps shorten whenever they turn back."""
        traits, last, llms = start.copy(), np.zeros_like(start), np.arange(len(start))
        length, active = np.ones(len(start)), llms
        for _ in range(_MAX_STEPS):
            gradient, hessian = self.derivatives(traits[active], active)
            step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
            turned = (gradient * last[active]).sum(1) < 0
            length[active] = np.minimum(length[active] * np.where(turned, 0.5, 1.2), 1)
            last[active], size = step, np.maximum(np.abs(step[:, :2]).max(1), 1)
            done = (gradient * step).sum(1) < (1 + self.strength[active]) * _TOLERANCE**2
            traits[active] += step * np.where(done, 1, length[active] / size)[:, None]
            active = active[~done]
            if not active.size:
                break
        return traits, ~np.isin(llms, active)

    def derivatives(self, traits: TraitVectors, llms: Any = slice(None)) -> tuple[np.ndarray, ...]:
        """The gradient, and the expected Hessian's negative, for some of the LLMs."""
        sheet, offset = self.sheet.take(llms), traits - self.mean
        gradient, hessian = -offset @ self.precision, np.tile(self.precision, (len(traits), 1, 1))
        for block in self.scorer.items.derivatives(traits, sheet):
            gradient += block.gradient.sum(2, dtype=float).T
            hessian += block.fisher
        unit, ability = self.scorer.fleet.line[0], self.scorer.fleet.logits(traits[:, 0])
        (total, rise), weight = _along(self.totals[llms], ability), unit * self.strength[llms]
        gradient[:, 0] += (
            weight * (sheet.credit.sum(1) - total) - self.on_theta[llms] * offset[:, 0]
        )
        hessian[:, 0, 0] += weight * unit * rise + self.on_theta[llms]
        return gradient, hessian

    def contributions(self, traits: TraitVectors, row: TraitVectors) -> Contributions:
        """`row` combines the traits' gradients into one, as the inverse Hessian's first does."""
        along, parts = row.astype(np.float32), []
        for block in self.scorer.items.derivatives(traits, self.sheet):
            root = np.einsum("jt,tkji->kji", along, block.root)
            sums = (np.einsum("jt,tji->ji", along, x) for x in (block.gradient, block.on_key))
            parts.append([*sums, (root * block.root[0]).sum(0), (root**2).sum(0)])
        score, on_key, sensitivity, variance = np.concatenate(parts, 2)
        fleet, curves = self.scorer.fleet, self.scorer.curves
        ability, unit = fleet.logits(traits[:, 0]), fleet.line[0]
        weight, p = (
            self.seen * along[:, :1] * np.float32(unit * self.strength[:, None]),
            curves(ability),
        )
        return Contributions(
            score + weight * (self.sheet.credit - p),
            sensitivity + weight * np.float32(unit) * curves.rise(ability),
            np.maximum(variance + weight * (weight * p * (1 - p) + 2 * on_key), 0),
        )

    def prior_variance(self, row: TraitVectors) -> PerLLM:
        on_theta = (1 + self.strength) * self.on_theta * row[:, 0] ** 2
        return on_theta + ((row @ self.precision) * row).sum(1)


def _along(totals: Float[np.ndarray, "llms grid"], ability: PerLLM) -> tuple[PerLLM, PerLLM]:
    """Each LLM's total at its own t, and the slope there."""
    near = [np.interp(t + _NEAR, GRID, row) for t, row in zip(ability, totals, strict=True)]
    below, at, above = np.array(near).T
    return at, (above - below) / np.ptp(_NEAR)
