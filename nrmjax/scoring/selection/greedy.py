"""Choosing items one at a time, each to lower the errors in θ of a set of LLMs the most."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.scoring.curves import PerLLM
from nrmjax.scoring.likelihood import AnswerSheet, TraitVectors
from nrmjax.scoring.scorer import Scorer, TraitPosterior

POOL = 1500
_TYPICAL = 41  # the length of test for which the other traits are eliminated
_OBSERVED = 0.5  # the weight of the LLMs' actual errors, beside the variance that the model gives
_START = 3.0  # items' worth of information to begin with


def shortlist(
    bank: Scorer, ability: PerLLM, size: int, among: Bool[np.ndarray, " items"]
) -> Int[np.ndarray, " pool"]:
    """The items that tell most at some of these abilities, overall or within their benchmark."""
    p, rise = bank.curves(ability), bank.curves.rise(ability)
    information = among * rise**2 / (p * (1 - p) + 0.01)
    merit = information / (np.sort(information, 1)[:, -40:].mean(1, keepdims=True) + 1e-12)
    order = np.argsort(-(merit.max(0) + merit.mean(0)), kind="stable")
    place = np.arange(len(order)) / len(order)
    for g in np.unique(bank.group):
        members = np.flatnonzero(bank.group[order] == g)
        place[members] = np.minimum(place[members], (np.arange(len(members)) + 0.5) / len(members))
    order = order[np.argsort(place, kind="stable")]
    return np.sort(order[among[order]][:size])


def greedy(
    pool: Scorer,
    traits: TraitVectors,
    weights: Any,
    spread: float,
    sheet: AnswerSheet | None = None,
    taken: Any = (),
) -> Iterator[int]:
    """Places in the pool, the most useful first.

    A test's cost is the variance of θ, plus what an uneven spread over benchmarks adds. Given the
    LLMs' answers, it also counts the errors that their θ would actually have, which keeps out items
    that all mislead in the same way.

    Args:
        traits: The LLMs to measure.
        weights: How much each one's squared error counts.
        spread: The variance of an LLM's θ between benchmarks.
        taken: The items that the test has already.
    """
    observed, size = 0.0 if sheet is None else _OBSERVED, len(pool.group)
    sheet = sheet or pool.items.expected(len(traits), pool.fleet.view)
    posterior = TraitPosterior(pool, sheet, _TYPICAL)
    hessian = posterior.derivatives(traits)[1] - posterior.precision
    row = np.linalg.inv(hessian * min(_TYPICAL / size, 1) + posterior.precision)[:, 0]
    each = np.stack(posterior.contributions(traits, row / row[:, :1]))
    each[1] = np.maximum(each[1], 0)
    total = _START * each.mean(2, keepdims=True) * np.float32([0, 1, 1])[:, None, None] + 1e-9
    free, shares = np.ones(size, bool), pool.sizes / pool.sizes.sum()
    held, weights = _START * shares, np.float32(weights * np.ones(len(traits)))
    weights /= weights.sum()
    batch = list(taken)
    while True:
        free[batch], total = False, total + each[..., batch].sum(2, keepdims=True)
        held += np.bincount(pool.group[batch], minlength=len(held))
        if not free.any():
            return
        score, sensitivity, variance = total + each
        cost = weights @ ((variance + observed * score**2) / sensitivity**2) / (1 + observed)
        cost = cost + spread * 2 * (held / (held.sum() + 1) - shares)[pool.group] / (held.sum() + 1)
        # Late in a long test, one item hardly changes the merit of the next.
        count = min(1 + (~free).sum() // 50, free.sum())
        batch = np.argsort(np.where(free, cost, np.inf), kind="stable")[:count].tolist()
        yield from batch
