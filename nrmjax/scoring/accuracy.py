"""Accuracy on the whole bank as the model expects it: answers where known, curves for the rest."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit

from nrmjax.scoring.curves import PerLLM
from nrmjax.scoring.likelihood import PerCell
from nrmjax.scoring.scorer import Scorer

_TRUST = 0.5  # the weight of the fleet's spread, beside the LLM's own distance from its mean
_DRIFT = 0.1  # in logits: how far counting on a long test may move the level that θ gives


class Level(NamedTuple):
    """An estimate of t, its variance, and what extrapolating beyond the fleet adds to that."""

    ability: PerLLM
    variance: PerLLM
    extrapolation: PerLLM


class Expectation(NamedTuple):
    overall: PerLLM
    se: PerLLM
    by_benchmark: Float[np.ndarray, "llms benchmarks"]


def expected_accuracy(
    bank: Scorer,
    level: Level,
    spread: float,
    credit: PerCell,
    seen: np.ndarray,
) -> Expectation:
    """`spread` is t's variance between benchmarks.

    t is drawn towards the fleet, the less the further out it lies. The LLM may be unlike the fleet,
    so the error includes the distance that it was drawn.
    """
    ability, variance, extrapolation = level
    mean, prior = bank.fleet.moments(bank.fleet.ability)
    prior = (_TRUST * prior + np.maximum((ability - mean) ** 2 - variance, prior)) / (_TRUST + 1)
    kept = prior / (prior + variance)
    drawn = (1 - kept) * (mean - ability)
    p = np.clip(bank.curves(ability + drawn), 1e-6, 1 - 1e-6)
    # One Newton step for random effects: one for the LLM, and one for each benchmark.
    residual, information = (bank.by_benchmark(seen * x) for x in (credit - p, p * (1 - p)))
    damping = 1 / (1 + spread * information)
    shift = (damping * residual).sum(1) / ((damping * information).sum(1) + _DRIFT**-2)
    shift = shift[:, None] + spread * damping * (residual - information * shift[:, None])
    p = np.where(seen, credit, expit(logit(p) + shift[:, bank.group]))
    rise = (~seen * bank.curves.rise(ability + drawn)).sum(1)
    error = rise**2 * (kept * variance + drawn**2 + extrapolation) + (~seen * p * (1 - p)).sum(1)
    totals = bank.by_benchmark(p)
    return Expectation(totals.sum(1) / p.shape[1], np.sqrt(error) / p.shape[1], totals / bank.sizes)
