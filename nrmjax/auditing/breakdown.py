"""Each LLM's accuracy on each benchmark, beside what its θ predicts."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from scipy.special import ndtri

from nrmjax.auditing import thresholds as limit
from nrmjax.auditing.survey import Survey, check_fit, survey
from nrmjax.fitting.accuracy import calibrate
from nrmjax.fitting.result import NOT_CONVERGED, Fit

_CALIBRATION_ITEMS = 2000


@dataclasses.dataclass(frozen=True)
class Breakdown:
    """`surprise` is 1 or -1 where an LLM does far better or worse than predicted; otherwise 0.

    `interaction` is the variance of all the gaps, less noise, over the variance that θ predicts;
    0 if noise could explain it.
    """

    benchmarks: Shaped[np.ndarray, " benchmarks"]
    group: Int[np.ndarray, " items"]
    count: Int[np.ndarray, "llms benchmarks"]
    accuracy: Float[np.ndarray, "llms benchmarks"]
    predicted: Float[np.ndarray, "llms benchmarks"]
    z: Float[np.ndarray, "llms benchmarks"]
    surprise: Int[np.ndarray, "llms benchmarks"]
    interaction: float


def by_benchmark(fit: Fit) -> pd.DataFrame:
    """One row per LLM and benchmark that it answered.

    `predicted_accuracy` is what θ predicts on the same items, and `z` is the gap in standard
    errors. `surprise` is "better" or "worse" where the gap is at least 3 points and would hardly
    arise by chance anywhere in the table.
    """
    check_fit(fit)
    fit.warn_if_unconverged()
    found = breakdown(fit, survey(fit))
    cells = np.nonzero(found.count)
    table = pd.DataFrame(
        {
            "model": fit.responses.models[cells[0]],
            "benchmark": found.benchmarks[cells[1]],
            "n_items": found.count[cells],
            "accuracy": found.accuracy[cells],
            "predicted_accuracy": found.predicted[cells],
            "z": found.z[cells],
            "surprise": np.array(["", "better", "worse"])[found.surprise[cells]],
        }
    )
    return table if fit.converged else table.assign(flags=NOT_CONVERGED)


def breakdown(fit: Fit, found: Survey) -> Breakdown:
    data, credit, weight = fit.responses, fit.marks().credit, fit.weights[:, None]
    names, group = np.unique(data.benchmark, return_inverse=True)
    sums, cluster = np.zeros((6, data.n_llms, len(names))), data.clusters
    for j in np.flatnonzero(found.seen.any(1)):
        items = np.flatnonzero(found.seen[j])
        right = credit[j].take(items)
        p, where = _calibrated(found.lead[j].take(items).astype(np.float32), right), group[items]
        miss, unit = right - p, cluster[items]
        terms = None, right, p, p * (1 - p), miss**2, miss * np.bincount(unit, miss)[unit]
        for total, weights in zip(sums, terms, strict=True):
            total[j] = np.bincount(where, weights, len(names))
    count, right, expected, variance, squares, by_cluster = sums
    # Kish's design effect of each benchmark's clusters. One LLM has too few of them to show it.
    effect = np.maximum((weight * by_cluster).sum(0) / ((weight * squares).sum(0) + 1e-9), 1)

    # What all LLMs share on a benchmark, or what follows θ, is no trait of any one of them.
    design = np.stack([np.ones(data.n_llms), fit.theta])
    normal = np.einsum("aj,bj,jg->gab", design, design, weight * variance) + 1e-6 * np.eye(2)
    trend = np.linalg.solve(normal, (design @ (weight * (right - expected))).T[..., None])[..., 0]
    expected = np.clip(expected + variance * (trend @ design).T, 0, count)

    # The LLM's own total is fitted, which leaves a large benchmark less room to stray.
    room = 1 - variance / np.maximum(variance.sum(1, keepdims=True), 1e-9)
    gap, error = right - expected, np.sqrt(np.maximum(variance, squares) * effect * room + 0.25)
    z = np.sign(gap) * np.maximum(np.abs(gap) - 0.5, 0) / error * (room > 1e-6)
    far = np.abs(z) > -ndtri(limit.SURPRISE_LEVEL / 2 / np.count_nonzero(count))
    far &= np.abs(gap) >= limit.SURPRISE_GAP * count
    size = np.where(count > 0, count, np.nan)
    surprise = (np.sign(gap) * far).astype(int)
    fleet = (weight * expected).sum(0) / np.maximum((weight * count).sum(0), 1e-9)
    explained = np.nansum(weight * (expected - count * fleet) ** 2 / size)
    excess = np.nansum(weight * (gap**2 - error**2) / size)
    noise = np.sqrt(np.nansum(2 * weight * (error**2 / size) ** 2))
    excess = excess / max(explained, 1e-9) if excess > limit.CLEAR_ERRORS * noise else 0
    shares = right / size, expected / size
    return Breakdown(names, group, count.astype(int), *shares, z, surprise, float(excess))


def _calibrated(lead: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The chance that the top option is right, matched to the LLM's overall accuracy."""
    some = slice(None, None, 1 + len(lead) // _CALIBRATION_ITEMS)
    slope, shift = calibrate(lead[some].astype(float), right[some], 1.5, 0.75).tolist()
    against = np.exp(np.minimum(-slope * lead - shift, 50))
    for _ in range(2):
        p = 1 / (1 + against)
        against *= np.exp((p - right).sum() / (p @ (1 - p) + 1))
    return 1 / (1 + against)
