"""Choosing items one at a time, each to lower the errors in θ of a set of LLMs the most."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.scoring.curves import PerLLM
from nrmjax.scoring.likelihood import AnswerSheet, PerCell, TraitVectors
from nrmjax.scoring.scorer import Scorer, TraitPosterior

POOL = 1500
_TYPICAL = 41  # the length of test for which the other traits are eliminated
_MISFIT = 0.25  # of the mean variance: no answer is as sure as a curve near 0 or 1 says
_START = 3.0  # items' worth of information to begin with


def shortlist(
    bank: Scorer, ability: PerLLM, size: int, among: Bool[np.ndarray, " items"]
) -> Int[np.ndarray, " pool"]:
    """The items that tell most at some of these abilities, overall or within their benchmark."""
    p, rise = bank.curves(ability), bank.curves.rise(ability)
    information = among * np.maximum(rise, 0) ** 2 / (p * (1 - p) + 0.01)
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
    votes: Any = 1.0,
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
        sheet: Their answers to the pool.
        votes: Their shares of a vote.
        taken: The items that the test has already.
    """
    answered, size = sheet is not None, len(pool.group)
    sheet = sheet or pool.items.expected(len(traits), pool.fleet.view)
    posterior = TraitPosterior(pool, sheet, _TYPICAL)
    hessian = posterior.derivatives(traits)[1] - posterior.precision
    row = np.linalg.inv(hessian * min(_TYPICAL / size, 1) + posterior.precision)[:, 0]
    each = np.stack(posterior.contributions(traits, row / row[:, :1]))
    each[2] += _MISFIT * each[2].mean(1, keepdims=True)
    observed = _reliability(each[0], votes) if answered else 0.0
    total = (
        _START * np.abs(each).mean(2, keepdims=True) * np.array([[[0]], [[1]], [[1]]], np.float32)
        + 1e-9
    )
    least = total[1] / 2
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
        error = (1 - observed) * variance + observed * score**2
        cost = weights @ (error / np.maximum(sensitivity, least) ** 2)
        cost = cost + spread * 2 * (held / (held.sum() + 1) - shares)[pool.group] / (held.sum() + 1)
        # Late in a long test, one item hardly changes the merit of the next.
        count = min(1 + (~free).sum() // 50, free.sum())
        batch = np.argsort(np.where(free, cost, np.inf), kind="stable")[:count].tolist()
        yield from batch


def _reliability(errors: PerCell, votes: Any) -> float:
    """The share of the items' sample covariances that other LLMs would show too.

    Their sum of squares is one over pairs of LLMs, in which an LLM paired with itself is noise.
    """
    errors = errors - errors.mean(1, keepdims=True)
    errors = errors / (errors.std(1, keepdims=True) + 1e-12)
    errors = (errors - errors.mean(0)) * np.sqrt(np.reshape(votes, (-1, 1)))
    pairs = (errors @ errors.T) ** 2 - errors**2 @ errors.T**2
    return float(np.clip(1 - np.trace(pairs) / (pairs.sum() + 1e-12), 0, 0.9))
