"""The Rasch fit of right and wrong, P = σ(t + b), to which θ is tethered.

It equates LLMs that answered different items. Easiness has the prior b ~ N(0, 2²). Each LLM gets
half a right and half a wrong answer more, on an item with b = 0, so that a perfect score has a
finite t. The items are eliminated, and Newton's method runs on t alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit, logit

from nrmjax.data.responses import Responses
from nrmjax.errors import warn
from nrmjax.model.observation import ObservationRule

PerLLM = Float[np.ndarray, " llms"]
PerCell = Float[np.ndarray, "llms block"]

_ITEM_PRECISION = 2.0**-2
_BLOCK_CELLS = 200_000
_MAX_STEPS = 50
_TOLERANCE = 1e-4  # in logits
_REACH = 0.01  # in logits: how far from where it was measured the Hessian holds


class Rasch(NamedTuple):
    """A Rasch fit.

    Attributes:
        ability: t, in logits.
        easiness: b.
        information: Σ p (1 − p) over each LLM's answers.
        response: How t follows each LLM's sum of residuals: the inverse Hessian times the weights.
    """

    ability: PerLLM
    easiness: Float[np.ndarray, " items"]
    information: PerLLM
    response: Float[np.ndarray, "llms llms"]

    def influence(
        self, data: Responses, rule: ObservationRule, items: Int[np.ndarray, " block"]
    ) -> tuple[PerCell, PerCell]:
        """What each of these items adds to `ability`, and to `information`."""
        residual, variance = _cells(self.ability, self.easiness[items], *_seen(data, rule, items))
        return self.response @ residual, variance


def fit_rasch(data: Responses, rule: ObservationRule, weight: PerLLM) -> Rasch:
    """The joint mode, with each LLM's log-likelihood multiplied by its weight.

    Only the priors resist a shift of every t against every b. In a large fleet the Hessian along it
    is therefore a tiny difference of its two terms, which must be measured at the same point.
    """
    count = rule.observed(data.choice).sum(1)
    ability = logit((data.correct.sum(1) + 0.5) / (count + 1))
    easiness, hessian = np.zeros(data.n_items), np.empty((data.n_llms, data.n_llms))
    measured_at, steps = np.inf, 0
    while True:
        if measure := np.abs(ability - measured_at).max() > _REACH:
            hessian[:], measured_at = 0, ability
        p = expit(ability)
        score, information = 0.5 - p, p * (1 - p)
        for items in _blocks(data):
            answers = _seen(data, rule, items)
            residual, variance, curvature = _solve_items(ability, easiness[items], weight, *answers)
            score, information = score + residual.sum(1), information + variance.sum(1)
            if measure:
                variance *= curvature**-0.5
                hessian -= variance @ variance.T
        if measure:  # the Schur complement, with each row divided by its LLM's weight
            hessian *= weight
            hessian[np.diag_indices(data.n_llms)] += information
        step = np.linalg.solve(hessian, score)
        size, steps = np.abs(step).max(), steps + 1
        ability = ability + step / max(1, size)
        if size < _TOLERANCE or steps == _MAX_STEPS:
            break
    if size > _REACH:
        warn("The Rasch fit to which θ is tethered did not converge, so θ may be off.")
    return Rasch(ability, easiness, information, np.linalg.inv(hessian).astype(np.float32))


def _blocks(data: Responses) -> Iterator[slice]:
    size = max(256, _BLOCK_CELLS // data.n_llms, data.n_llms // 4)
    return (slice(start, start + size) for start in range(0, data.n_items, size))


def _seen(data: Responses, rule: ObservationRule, items: slice | np.ndarray) -> list[PerCell]:
    """Each answer's credit, and whether it counts."""
    choice = data.choice[:, items]
    credit = (choice == data.key[items]).astype(np.float32)
    if data.partial is not None:
        credit = np.where(np.isnan(data.partial[:, items]), credit, data.partial[:, items])
    return [credit, rule.observed(choice).astype(np.float32)]


def _cells(
    ability: PerLLM, easiness: np.ndarray, credit: PerCell, seen: PerCell
) -> tuple[PerCell, PerCell]:
    """The residuals y − p, and the variances p (1 − p)."""
    odds = np.outer(np.exp(ability, dtype=np.float32), np.exp(easiness, dtype=np.float32))
    wrong = 1 / (1 + odds)
    odds *= wrong
    odds *= seen
    wrong *= odds
    return credit - odds, wrong


def _solve_items(
    ability: PerLLM, easiness: np.ndarray, weight: PerLLM, credit: PerCell, seen: PerCell
) -> tuple[PerCell, PerCell, np.ndarray]:
    """Move `easiness`, in place, to its mode. Gives the cells there, and each item's curvature."""
    weight, limit = weight.astype(np.float32), 1.5
    while True:
        residual, variance = _cells(ability, easiness, credit, seen)
        curvature = weight @ variance + np.float32(_ITEM_PRECISION)
        step = np.clip((weight @ residual - _ITEM_PRECISION * easiness) / curvature, -limit, limit)
        easiness += step
        limit *= 0.9  # so that no step can swing for ever
        if np.abs(step).max() < _TOLERANCE**0.5:
            return residual - variance * step.astype(np.float32), variance, curvature
