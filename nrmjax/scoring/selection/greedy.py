"""Choosing items one at a time, each to lower the errors of a set of LLMs the most."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import uniform_filter1d

from nrmjax.data.credit import Marks
from nrmjax.scoring.counting import LETTER_SPREAD, SHORT_TETHER, Counter
from nrmjax.scoring.curves import KeyCurves, PerCell, PerLLM

POOL = 1500
_MISFIT = 0.1  # of the mean variance: no answer is as sure as a curve near 0 or 1 says
_AROUND = np.array([-0.3, 0.0, 0.3])  # in the fleet's standard deviations
_ENDS = 0.15  # of the fleet, at each end
_FLAT = 0.25  # of the items
_START = 3.0  # items' worth of information to begin with


def shortlist(
    bank: Counter, levels: PerLLM, size: int, among: Bool[np.ndarray, " items"]
) -> Int[np.ndarray, " pool"]:
    """The items that tell most at some of these levels, overall or within their benchmark."""
    p, rise = bank.curves(levels), bank.curves.rise(levels)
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
    pool: Counter,
    levels: PerLLM,
    information: Float[np.ndarray, "2 llms items"],
    weights: Any = 1.0,
    answers: Marks | None = None,
    votes: Any = 1.0,
    taken: Any = (),
) -> Iterator[int]:
    """Places in the pool, the most useful first.

    A test's cost is the variance of the level, plus what an uneven spread over benchmarks and
    over the letters of the keys adds. Given the LLMs' answers, it also counts the errors that their
    levels would actually have, which keeps out items that all mislead in the same way.

    Args:
        levels: Those of the LLMs to measure.
        information: What right or wrong, and the choice among wrong options, tell of the level.
        weights: How much each one's squared error counts.
        answers: Their answers to the pool.
        votes: Their shares of a vote.
        taken: The items that the test has already.
    """
    p = pool.curves(levels)
    credit, seen = answers or (p, True)
    # A level solves Σ tether (credit − p) + the LLM-NRM's gradient = 0. Its part in right and wrong
    # is a second opinion on the curves' slopes, and counts by half.
    (binary, wrong), rise, noise = information, pool.curves.rise(levels), p * (1 - p)
    options = (wrong + binary / 2) / (1 + SHORT_TETHER)
    variance = noise + (options + np.maximum(rise, 0)) / (1 + SHORT_TETHER)
    miss = (credit - p) * np.sqrt(variance.mean() / noise.mean())
    each = np.stack([miss, rise + options, variance]) * seen
    each[2] += _MISFIT * each[2].mean(1, keepdims=True)
    observed = _reliability(each[0], votes) if answers else 0.0
    total = _START * np.abs(each).mean(2, keepdims=True) + 1e-9
    total[0], least = 0, total[1] / 2
    free = np.ones(len(pool.group), bool)
    weights = np.float32(weights * np.ones(len(levels)) / np.sum(weights * np.ones(len(levels))))
    batch = list(taken)
    while True:
        free[batch], total = False, total + each[..., batch].sum(2, keepdims=True)
        if not free.any():
            return
        miss, rise, variance = total + each
        error = (1 - observed) * variance + observed * miss**2
        cost = weights @ (error / np.maximum(rise, least) ** 2)
        cost = cost + pool.spread * _unevenness(pool.group, free, pool.sizes)
        cost += LETTER_SPREAD * _unevenness(pool.key, free, pool.letters)
        # Late in a long test, one item hardly changes the merit of the next.
        count = min(1 + (~free).sum() // 50, free.sum())
        batch = np.argsort(np.where(free, cost, np.inf), kind="stable")[:count].tolist()
        yield from batch


def outline_of(bank: Counter, credit: PerCell) -> Float[np.ndarray, "2 items"]:
    """The share of the fleet that gets each item right, and how that rises across its middle.

    Neither says which of several LLMs had the luck. One near the middle adds little to a slope.
    """
    low, high = np.quantile(bank.fleet, [_ENDS, 1 - _ENDS])
    middle = bank.votes * (low <= bank.fleet) * (bank.fleet <= high) + 1e-12
    share, lead = np.average(credit, 0, bank.votes), bank.fleet - np.average(bank.fleet, 0, middle)
    slope = (middle * lead) @ credit / np.sqrt(share * (1 - share) + 1e-3)
    return np.stack([share, slope]).astype(np.float16)


def around_level(
    bank: Counter, level: float, n: int, among: Bool[np.ndarray, " items"], outline: np.ndarray
) -> Int[np.ndarray, " test"]:
    """A test for one level, chosen by the items' `outline` alone.

    The items that are steepest at a level are those on which the few LLMs there were lucky. So the
    flattest are left out, and each of the rest gets the mean curve of those of like difficulty.
    """
    share, slope = outline
    ranked = np.flatnonzero(among)[np.argsort(-slope[among], kind="stable")]
    kept = ranked[: max(n, round((1 - _FLAT) * len(ranked)))]
    kept = kept[np.argsort(share[kept], kind="stable")]
    levels = level + np.sqrt(bank.moments[1]) * _AROUND
    table = uniform_filter1d(bank.curves.table[:, kept], 1 + len(kept) // 20, mode="nearest")
    alike = dataclasses.replace(bank.take(kept), curves=KeyCurves(table))
    pool = shortlist(alike, levels, max(POOL, 2 * n), among[kept])
    order = greedy(alike.take(pool), levels, np.zeros((2, len(levels), len(pool)), np.float32))
    return kept[pool][list(itertools.islice(order, n))]


def _unevenness(kind: np.ndarray, free: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """What each item would add to Σ (a kind's share of the test − its share of `sizes`)²."""
    shares, count = sizes / sizes.sum(), np.count_nonzero(~free) + _START + 1
    held = np.bincount(kind[~free], minlength=len(sizes)) + _START * shares
    return (2 * (held / count - shares) / count)[kind]


def _reliability(errors: PerCell, votes: Any) -> float:
    """The share of the items' sample covariances that other LLMs would show too.

    Their sum of squares is one over pairs of LLMs, in which an LLM paired with itself is noise.
    """
    errors = errors - errors.mean(1, keepdims=True)
    errors = errors / (errors.std(1, keepdims=True) + 1e-12)
    errors = (errors - errors.mean(0)) * np.sqrt(np.reshape(votes, (-1, 1)))
    pairs = (errors @ errors.T) ** 2 - errors**2 @ errors.T**2
    return float(np.clip(1 - np.trace(pairs) / (pairs.sum() + 1e-12), 0, 0.9))
