"""Ranks, and how sure they are."""

import itertools

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr, ndtri, stdtrit

from nrmjax.data.credit import Marks
from nrmjax.data.paired import Z95, paired_differences, shared_sums
from nrmjax.fitting.errors.clusters import FEW_CLUSTERS

PerLLM = Float[np.ndarray, " llms"]
PerRival = Float[np.ndarray, " rivals"]
Pairs = Float[np.ndarray, "llms llms"]

_TIE = 1e-4  # θ closer than this is rounding
_DRAWS = 4000
_NEIGHBOURS = 500  # LLMs, in the order of θ, whose answers are compared at once
_MOST_SIMULATED = 300  # LLMs; beyond, Šidák's bound, which is a little wider, takes its place


def ranks(theta: PerLLM) -> Int[np.ndarray, " llms"]:
    """1 is best. Duplicates share a rank."""
    return 1 + len(theta) - np.searchsorted(np.sort(theta), theta + _TIE, "right")


def rank_intervals(
    theta: PerLLM,
    covariance: Pairs,
    disputed: Bool[np.ndarray, "llms llms"] | bool = False,
    units: float = np.inf,
) -> tuple[Int[np.ndarray, " llms"], Int[np.ndarray, " llms"]]:
    """For each LLM, ranks that hold its true one with 95% confidence.

    These are the marginal sets of Mogstad, Romano, Shaikh and Wilhelm (2024): an LLM's differences
    from all its rivals are tested at once. No rank is narrowed unless some difference stands out
    among all the fleet's pairs, and no `disputed` pair is ordered. A covariance from a number of
    independent `units` is itself uncertain, which tells more in the far tail that many pairs reach.
    """
    z = _z_scores(theta, covariance)
    freedom = max(units, FEW_CLUSTERS) - 1
    for_each, for_all = (
        stdtrit(freedom, ndtr(x)) * Z95 / stdtrit(freedom, 0.975)
        for x in _critical_values(theta, covariance)
    )
    settled = (
        (np.abs(z) > for_each[:, None].astype(z.dtype))
        & (z.max() > for_all)
        & np.logical_not(disputed)
    )
    return 1 + (settled & (z < 0)).sum(1), len(theta) - (settled & (z > 0)).sum(1)


def ranks_among(
    theta: PerLLM, low: PerLLM, high: PerLLM, fleet: PerRival, variance: PerRival
) -> tuple[Int[np.ndarray, " llms"], ...]:
    """The rank and its range for new LLMs, each alone with the fleet and independent of it.

    A new LLM's error, from `low` to `high`, is the same against every rival. So only the rivals'
    own errors are widened for their number, by Šidák's bound.
    """
    theirs = ndtri((1 + 0.95 ** (1 / len(fleet))) / 2) * np.sqrt(variance)
    up, down = (np.hypot((end - theta)[:, None], theirs) + _TIE for end in (high, low))
    lead = fleet - theta[:, None]
    return tuple(1 + (lead > limit).sum(1) for limit in (_TIE, up, -down))


def disputed_pairs(
    theta: PerLLM, covariance: Pairs, marked: Marks, clusters: Int[np.ndarray, " items"]
) -> Bool[np.ndarray, "llms llms"]:
    """Pairs that θ orders one way and paired accuracy the other, each at 95%."""
    credit, seen = marked
    totals = shared_sums(credit, seen)
    opposed = (_z_scores(theta, covariance) > Z95) & (totals < totals.T)
    blocks = np.array_split(np.argsort(theta), -(-len(theta) // _NEIGHBOURS))
    for lower, upper in itertools.combinations_with_replacement(blocks, 2):
        across = opposed[np.ix_(upper, lower)]
        if (llms := np.union1d(upper[across.any(1)], lower[across.any(0)])).size:
            paired = paired_differences(credit[llms], seen[llms], clusters)
            opposed[np.ix_(llms, llms)] &= paired.difference < -Z95 * paired.se
    return opposed | opposed.T


def _errors(covariance: Pairs) -> Pairs:
    variance = np.diag(covariance)
    return np.sqrt(np.maximum(variance[:, None] + variance - 2 * covariance, 0)) + _TIE / Z95


def _z_scores(theta: PerLLM, covariance: Pairs) -> Pairs:
    theta = theta.astype(covariance.dtype)
    return (theta[:, None] - theta) / _errors(covariance)


def _critical_values(theta: PerLLM, covariance: Pairs) -> tuple[PerLLM, float]:
    """The 95% points of the largest |z| among each LLM's pairs, and among all pairs."""
    n = len(theta)
    if n > _MOST_SIMULATED:
        for_each, for_all = ndtri((1 + 0.95 ** (1 / np.array([n - 1, n * (n - 1) / 2]))) / 2)
        return np.full(n, for_each), for_all
    # A symmetric root, and draws dealt by rank, make the result the same in any order of LLMs.
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    normal = np.random.default_rng(0).standard_normal((n, _DRAWS), np.float32)
    draws = root[:, np.argsort(theta, kind="stable")].astype(np.float32) @ normal
    inverse = 1 / _errors(covariance).astype(np.float32)
    largest, gaps = np.empty_like(draws), np.empty_like(draws)
    for j in range(n):
        np.abs(np.subtract(draws, draws[j], out=gaps), out=gaps)
        largest[j] = np.multiply(gaps, inverse[j, :, None], out=gaps).max(0)
    for_each = np.maximum(np.quantile(largest, 0.95, 1), Z95)
    return for_each, max(float(np.quantile(largest.max(0), 0.95)), Z95)
