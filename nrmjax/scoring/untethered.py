"""Scoring on a bank whose fit had no tether, as all that were saved in format 1.

Nothing but the gauge holds such a fit's scale, so frozen items put a new LLM on another. Here it
joins the fit: each item gives way to its answer as far as the item's own uncertainty allows, and it
feels the Lagrange multipliers, the floor on s and the pull at chance that the fleet felt.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nrmjax.fitting.result import Fit
from nrmjax.model.fleet.tally import shares
from nrmjax.scoring.likelihood import AnswerSheet, FrozenItems, TraitVectors
from nrmjax.scoring.scorer import Modes, Scorer, TraitPosterior

_COUNTING = 0.3  # the weight of counting on a short test
_FADING = 300  # the length of test that halves it
_FLATTERY = 0.2  # items that were selected for being steep are this much less so for a new LLM
_PANEL = 40


class Joining(NamedTuple):
    """What such a bank needs besides its items.

    Attributes:
        multipliers: Each item's part of the gauge's: on θ, θ²/2, s²/2, then δ.
        regression: Each item's linear regression of being right on θ: its height at the fleet's
            mean, and its slope.
        pull: The prior's `accuracy_pull`.
        floor: Its `sharpness_floor`.
    """

    multipliers: Float[np.ndarray, "items multipliers"]
    regression: Float[np.ndarray, "2 items"]
    pull: float
    floor: float


def joining(fit: Fit, items: FrozenItems) -> Joining:
    """At the minimum, the multipliers are the derivatives of the items' prior along the moves that
    the gauge forbids. Items share them by how far the data decided each."""
    assert fit.prior is not None and fit.item_variance is not None
    anchor, data, prior = fit.settings.get("anchor", {}), fit.responses, fit.prior.for_items()
    scale, shift = anchor.get("scale", 1.0), anchor.get("shift", 0.0)
    a, c = scale * items.slopes, items.intercepts + shift * items.slopes
    of_a, of_c = fit.item_variance.swapaxes(1, 2)
    variance = np.stack([scale**2 * of_a, of_c - shift**2 * of_a])
    mean = prior.mean(items.is_key, items.exists, items.positional, fit.prior.measured.ease)
    by_a, by_c = prior.precision * (np.stack([a, c]) - mean)
    totals = [(a * by_c).sum(), (a * by_a).sum(), (a * by_a + c * by_c).sum()]
    totals += list(by_c @ items.positional)
    decided = np.maximum((items.exists * (1 - variance * prior.precision)).sum(1), 1e-6)
    parts = np.tile(decided.sum(0)[:, None], len(totals))
    parts[:, 1] = decided[0]
    count = (seen := fit.observation_rule.observed(data.choice)).sum(1)
    share = fit.weights * shares(count)
    found = parts / parts.sum(0) * totals * data.n_items * shares(count).max() / (share @ count)
    found[:, 1] /= scale**2
    found[:, 0] = found[:, 0] / scale - shift * found[:, 1]
    theta = fit.theta - fit.theta[count > 0].mean()
    llms, right = np.maximum(seen.sum(0), 1), data.credit
    middle, ease = theta @ seen / llms, right.sum(0) / llms
    spread = theta**2 @ seen - llms * middle**2 + 0.3 * theta.var() + 1e-9
    rise = (theta @ right - middle * right.sum(0)) / spread
    return Joining(
        found,
        np.stack([ease - rise * middle, rise]),
        fit.prior.accuracy_pull,
        fit.prior.sharpness_floor,
    )


def join(
    bank: Scorer,
    terms: Joining,
    coverage: Float[np.ndarray, " items"],
    index: Int[np.ndarray, " test"],
    sheet: AnswerSheet,
) -> Modes:
    """As `bank.take(index).solve(sheet)`, with the items giving way."""
    test, fleet = bank.take(index), bank.fleet
    llms = np.argsort(fleet.traits[:, 0])[:: -(-len(fleet.weight) // _PANEL)]
    panel, votes = fleet.traits[llms], fleet.weight[llms] * len(fleet.weight) / len(llms)
    fisher = test.items.item_fisher(panel, test.items.expected(len(llms), fleet.view), votes)
    covariance = np.linalg.inv(coverage[index, None, None] * fisher + test.items.prior_precision)

    frozen, seen, known = test.solve(sheet), sheet.amount > 0, fleet.traits[:, 0]
    centre, count, (ease, rise) = known.mean(), seen.sum(1), terms.regression
    here = np.maximum(seen @ rise[index] / count, max(0.25 * rise.mean(), 1e-3))
    lead = (sheet.credit.sum(1) - seen @ ease[index]) / count / here
    share, counted = (sheet.credit.sum(1) + 1) / (count + 2), centre + lead
    noise, chance = share * (1 - share) / count / here**2, np.mean(1 / bank.items.exists.sum(0))
    best = ease.mean() + rise.mean() * (lead + 2 * np.sqrt(noise * frozen.unseen))
    skill = (best - chance) / (1 - chance)
    worth = sheet.amount.sum(1) / count
    pull = terms.pull * np.exp(-((np.maximum(skill, 0) / 0.1) ** 2)) * worth / noise
    floor = np.log(terms.floor * (0.2 if fleet.view.vectors else 1) + 1e-30)
    posterior = _Joined(test, sheet, covariance, terms.multipliers[index], counted, pull, floor)
    traits, converged = posterior.mode(frozen.traits)

    # Far enough out, the items of a small fleet give way to any answers, and nothing holds θ.
    theta = traits[:, 0]
    ends = np.broadcast_arrays(known.min(), known.max(), counted, frozen.traits[:, 0])
    lost = (theta > np.max(ends, 0) + known.std()) | (theta < np.min(ends, 0) - known.std())
    weight = _COUNTING * frozen.unseen / (1 + (count / _FADING) ** 2)
    traits[lost] = frozen.traits[lost]
    traits[:, 0] += np.where(lost, 1, weight * (noise < 1)) * (counted - traits[:, 0])
    traits[:, 0] = centre + (traits[:, 0] - centre) / (1 - _FLATTERY * frozen.selectivity)
    return frozen._replace(traits=traits, converged=converged | lost)


class _Joined(TraitPosterior):
    def __init__(self, test: Scorer, sheet: AnswerSheet, *terms: Any) -> None:
        super().__init__(test, sheet)
        self.covariance, multipliers, self.counted, self.pull, self.floor = terms
        self.multipliers = self.seen @ multipliers

    def derivatives(self, traits: TraitVectors, llms: Any = slice(None)) -> tuple[np.ndarray, ...]:
        each = zip(traits, np.arange(len(self.seen))[llms], strict=True)
        return tuple(map(np.stack, zip(*(self._of_one(z, j) for z, j in each), strict=True)))

    def _of_one(self, traits: np.ndarray, llm: int) -> tuple[np.ndarray, np.ndarray]:
        items, sheet = self.scorer.items, self.sheet.take([llm])
        given, (width, size) = (traits[None], sheet, np.ones(1)), self.scorer.items.slopes.shape
        damping = np.eye(2 * width) + self.covariance @ items.item_fisher(*given)
        step = np.linalg.solve(damping, self.covariance @ items.item_gradient(*given)[..., None])
        moved = dataclasses.replace(self.scorer, items=items.moved(step.reshape(size, -1)))
        (gradient,), (hessian,) = TraitPosterior(moved, sheet).derivatives(traits[None])
        force, (sharp, biased, _) = self.multipliers[llm], items.switches
        gradient[0] -= force[0] + force[1] * traits[0]
        gradient[0] -= self.pull[llm] * (traits[0] - self.counted[llm])
        hessian[0, 0] += self.pull[llm]
        if sharp:
            wall = sheet.amount.sum() * (traits[1] < self.floor)
            gradient[1] -= force[2] * np.exp(2 * traits[1]) + wall * (traits[1] - self.floor)
            hessian[1, 1] += wall
        if biased:
            gradient[1 + sharp : 1 + sharp + width] -= force[3:]
        return gradient, hessian
