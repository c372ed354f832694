"""An interval for the mean of paired differences that holds with few flips, or none.

Differences lie in [−1, 1]. To test a mean δ below the sample's, find the distribution with that
mean under which the sample is likeliest (Owen's empirical likelihood). It weights a value x by

    q(x) ∝ p(x) / (s + 1 + x)        p: the sample's shares;  s > 0 sets δ

and may put mass on −1, a whole answer lost, though the sample shows none. δ is rejected if both

    score              n (mean − δ)² / Var_q(x)
    likelihood ratio   2 n Σ p log(p / q)

exceed z². On right and wrong answers the first is Tango's test, and at δ = 0 McNemar's. It alone
would fail a run too readily when about one flip is expected, and the second alone would pass one
too readily when none is seen. With no flips the interval is ±z² / (n + z²). Where items come
in clusters, n is their effective number (data/paired.py).
"""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nrmjax.data.paired import paired_differences

Scores = Float[np.ndarray, "2 items"]
Clusters = Int[np.ndarray, " items"]

_UNSEEN = 1e-12  # the share of −1 in p, which lets q put mass there
_LOG_S = (-45.0, 15.0)  # from δ = −1 to the sample's mean
_HALVINGS = 30


class Change(NamedTuple):
    """Two runs' mean scores, and the second less the first with its interval. NaN without items."""

    baseline: float = math.nan
    candidate: float = math.nan
    difference: float = math.nan
    low: float = math.nan
    high: float = math.nan
    n_effective: float = 0.0


def estimate(scores: Scores, clusters: Clusters, tail: float) -> Change:
    """The interval holds the means that are not rejected, with `tail` on each side."""
    if not scores.size:
        return Change()
    gaps, n = scores[1] - scores[0], _effective(scores, clusters)
    limit = NormalDist().inv_cdf(tail) ** 2 / n
    low, high = (_descend(side, lambda _, evidence: evidence > limit)[0] for side in (gaps, -gaps))
    first, second = scores.mean(1).tolist()
    return Change(first, second, float(gaps.mean()), low, -high, n)


def items_to_reject(scores: Scores, clusters: Clusters, mean: float, tail: float) -> float:
    """How many items just like these would leave `mean` outside the interval. It may be inf."""
    gaps = scores[1] - scores[0]
    sign = 1 if mean < gaps.mean() else -1
    evidence = _descend(sign * gaps, lambda tested, _: tested < sign * mean)[1]
    if abs(gaps.mean() - mean) < 1e-6 or evidence <= 0:
        return math.inf
    units = NormalDist().inv_cdf(tail) ** 2 / evidence
    return math.floor(units * len(gaps) / _effective(scores, clusters)) + 1


def _effective(scores: Scores, clusters: Clusters) -> float:
    return float(paired_differences(scores, np.ones(scores.shape, bool), clusters).effective[0, 1])


def _descend(
    gaps: Float[np.ndarray, " items"], past: Callable[[float, float], bool]
) -> tuple[float, float]:
    """Lower δ until `past(δ, evidence)`, and give both. Evidence is the lesser statistic over n."""
    values, counts = np.unique(gaps, return_counts=True)
    x, p = np.append(values, -1), np.append(counts / len(gaps), _UNSEEN)
    mean, rise, (far, near) = p @ x / p.sum(), 1 + x, _LOG_S
    tested = evidence = 0.0
    for _ in range(_HALVINGS):
        middle = (far + near) / 2
        tilt = 1 / (math.exp(middle) + rise)
        tilt /= p @ tilt
        q = p * tilt
        tested = float(q @ x)
        score = (mean - tested) ** 2 / max(q @ (x - tested) ** 2, _UNSEEN**2)
        evidence = min(score, -2 * (p @ np.log(tilt)))
        far, near = (middle, near) if past(tested, evidence) else (far, middle)
    return max(tested, -1.0), float(evidence)
