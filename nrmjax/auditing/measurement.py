"""`reliability`: how well a bank measures, over what range, and in how many dimensions."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Float

from nrmjax.auditing import thresholds as limit
from nrmjax.auditing.breakdown import Breakdown, breakdown
from nrmjax.auditing.miskeys import BlindCurves, blind_curves
from nrmjax.auditing.survey import Survey, check_fit, survey
from nrmjax.auditing.votes import item_blocks, spread_of
from nrmjax.fitting.result import NOT_CONVERGED, Fit
from nrmjax.model.information import item_information
from nrmjax.model.llm_nrm import LLMNRM

_MIN_LLMS = 8


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reliability:
    """What `reliability` finds. Printing it gives the findings in words.

    Attributes:
        reliability: The share of the variance between the LLMs' θ that is not noise. For a fit
            without standard errors, the same for accuracy. LLMs count by their weights.
        measured_range: The abilities, within the fleet's, at which one answer to every item gives
            θ to a third of the fleet's standard deviation; None if there are none.
        second_dimension: What θ leaves over, less noise, as a share of the variance that it
            explains: the residuals' first factor, or the differences by benchmark if they are
            larger. NaN with too few LLMs or answers to tell.
        one_dimension: Whether that is below 5%; None if it is unknown.
        information: Columns `theta`, `binary`, `wrong` and `total`: Eq. 16, summed over items.
        benchmarks: Per benchmark, `n_items`, mean `accuracy` and the `reliability` of accuracy.
        findings: The sentences, by topic.
    """

    reliability: float
    measured_range: tuple[float, float] | None
    second_dimension: float
    one_dimension: bool | None
    information: pd.DataFrame
    benchmarks: pd.DataFrame
    findings: dict[str, str]

    def __repr__(self) -> str:
        return "\n".join(f"{topic}: {text}" for topic, text in self.findings.items())


def reliability(fit: Fit) -> Reliability:
    """The bank's reliability, the abilities that it measures well, and whether one is enough."""
    check_fit(fit)
    fit.warn_if_unconverged()
    found = survey(fit)
    return assess(fit, found, breakdown(fit, found), nominal_model(fit))


def nominal_model(fit: Fit, curves: BlindCurves | None = None) -> LLMNRM:
    """The fit's model if it has option curves; otherwise Bock's, refitted at its abilities."""
    if isinstance(fit.model, LLMNRM):
        return fit.model
    slopes, intercepts, *_ = curves or blind_curves(fit.responses, fit.theta, fit.weights)
    intercepts = np.nan_to_num(intercepts, neginf=0)
    return LLMNRM.for_data(fit.responses, theta=fit.theta, slopes=slopes, intercepts=intercepts)


def ability_grid(theta: Float[np.ndarray, " llms"]) -> Float[np.ndarray, " thetas"]:
    """The fleet's range and a little more."""
    margin = 0.1 * max(float(np.ptp(theta)), 1.0)
    return np.linspace(theta.min() - margin, theta.max() + margin, 37)


def information_curve(model: LLMNRM, theta: Float[np.ndarray, " llms"]) -> pd.DataFrame:
    grid = ability_grid(theta)
    parts = (model.of_items(items) for items, _ in item_blocks(model.design.n_options, depth=8))
    binary, wrong = np.sum([[x.sum(1) for x in item_information(m, grid)] for m in parts], 0)
    return pd.DataFrame({"theta": grid, "binary": binary, "wrong": wrong, "total": binary + wrong})


def assess(fit: Fit, found: Survey, results: Breakdown, model: LLMNRM) -> Reliability:
    active = found.seen.any(1)
    theta, weight = fit.theta[active], fit.weights[active]
    variance = spread_of(theta, weight)[1] ** 2
    findings = {} if fit.converged else {"Caution": f"The {NOT_CONVERGED}."}
    names, group = results.benchmarks, results.group
    right = fit.marks().credit
    per_benchmark, overall = _accuracy_reliability(right, found.seen, group, fit.weights)
    if fit.theta_covariance is None:
        value, of = overall, "accuracy (this fit gives θ no errors)"
    else:
        noise = np.average(np.diag(fit.theta_covariance)[active], weights=weight)
        value, of = float(np.clip(1 - noise / max(variance, 1e-12), 0, 1)), "θ"
    findings["Reliability"] = (
        "There are too few answers to tell."
        if np.isnan(value)
        else f"{min(value, 0.999):.1%} of the variance between these LLMs in {of} would hold on "
        "other items of the same kind; the rest is noise."
    )
    curve = information_curve(model, theta)
    measured, findings["Range"] = _range(curve, theta, variance)
    second, findings["Dimensions"] = _second_dimension(fit, found, results)
    answers = np.bincount(group, found.seen.sum(0))
    table = {
        "benchmark": names,
        "n_items": np.bincount(group),
        "accuracy": np.bincount(group, right.sum(0)) / np.where(answers > 0, answers, np.nan),
        "reliability": per_benchmark,
    }
    return Reliability(
        reliability=value,
        measured_range=measured,
        second_dimension=second,
        one_dimension=None if np.isnan(second) else second < limit.MINOR_DIMENSION,
        information=curve,
        benchmarks=pd.DataFrame(table),
        findings=findings,
    )


def _accuracy_reliability(
    right: np.ndarray, seen: np.ndarray, group: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, float]:
    """Per benchmark, and overall. On complete data it is Cronbach's alpha."""
    share = weight.astype(np.float32)
    ease, size = share @ right / np.maximum(share @ seen, 1e-9), group.max() + 1
    sums = np.zeros((3, len(seen), size + 1))
    for j, row in enumerate(seen):
        lead = row * (right[j] - ease)
        sums[:, j, :size] = [np.bincount(group, x) for x in (row, lead, lead**2)]
    sums[..., size] = sums.sum(2)
    used, n = weight[:, None] * (sums[0] > 1), np.maximum(sums[0], 2)
    mean, llms = sums[1] / n, np.maximum(used.sum(0), 1e-9)
    noise = (used * (sums[2] / n - mean**2) / (n - 1)).sum(0) / llms
    spread = (used * (mean - (used * mean).sum(0) / llms) ** 2).sum(0) / llms
    alpha = np.where(spread > 1e-12, np.clip(1 - noise / np.maximum(spread, 1e-12), 0, 1), 0)
    alpha = np.where(np.count_nonzero(used, 0) >= 3, alpha, np.nan)
    return alpha[:size], float(alpha[size])


def _range(
    curve: pd.DataFrame, theta: np.ndarray, variance: float
) -> tuple[tuple[float, float] | None, str]:
    grid = np.linspace(theta.min(), theta.max(), 401)
    total = np.maximum(np.interp(grid, curve["theta"], curve["total"]), 1e-9)
    peak, well = int(total.argmax()), total * variance >= limit.WELL_MEASURED
    best = f"They are most precise at θ = {grid[peak]:+.1f}"
    if (ratio := np.sqrt(total[peak] / total[-1])) >= 1.2:
        best += f"; for the best LLM the error is {ratio:.1f} times as large"
    if not well[peak]:
        return None, f"The items are too few to measure any ability well. {best}."
    gaps = np.flatnonzero(~well)
    low = float(grid[gaps[gaps < peak].max(initial=-1) + 1])
    high = float(grid[gaps[gaps > peak].min(initial=len(grid)) - 1])
    outside = int(((theta < low) | (theta > high)).sum())
    who = f"which leaves out {outside:,} of these LLMs" if outside else "where all these LLMs lie"
    return (low, high), f"The items measure θ well from {low:+.1f} to {high:+.1f}, {who}. {best}."


def _second_dimension(fit: Fit, found: Survey, results: Breakdown) -> tuple[float, str]:
    """Parallel analysis of the residuals, with random signs for the null."""
    n, root = len(found.panel), np.sqrt(fit.weights[found.panel])
    if n < _MIN_LLMS:
        return np.nan, f"With under {_MIN_LLMS} LLMs, a second dimension cannot be told from noise."
    # Fitting an item removes a level and a trend in θ, so take them from the null too. Leave out
    # the diagonal, or one noisy LLM would pass for a dimension.
    basis = np.linalg.qr(np.column_stack([root, root * fit.theta[found.panel]]))[0]
    rest = np.eye(n) - basis @ basis.T
    values, vectors = np.linalg.eigh(rest @ found.residual_products @ rest * (1 - np.eye(n)))
    largest, null = values[:, -1] / max(found.explained, 1e-9) * (1, n / (n - 2))
    factor, noise = float(max(largest - null, 0)), null * n ** (-2 / 3)  # Tracy–Widom's scale
    if limit.CLEAR_ERRORS * noise > max(factor, limit.MINOR_DIMENSION):
        if results.interaction < limit.MINOR_DIMENSION:
            return np.nan, "There are too few answers to tell a second dimension from noise."
        factor = 0.0
    share = max(factor, results.interaction)
    grade = int(share >= limit.MINOR_DIMENSION) + int(share >= limit.MAJOR_DIMENSION)
    verdict = ("is enough", "is a fair summary", "is not enough")[grade]
    text = (
        f"One ability {verdict}: the strongest pattern that θ leaves over has {share:.0%} of the "
        "variance that θ explains."
    )
    if share < limit.MINOR_DIMENSION:
        return share, text
    if results.interaction >= max(limit.MINOR_DIMENSION, factor / 2):
        has_offsets = getattr(fit.model, "offsets", None) is not None
        advice = "" if has_offsets else " To fit one for each, use --abilities benchmark."
        return share, f"{text} Abilities differ between benchmarks.{advice}"
    loading, names = vectors[0, :, -1] / root, fit.responses.models[found.panel]
    ends = sorted((str(names[loading.argmax()]), str(names[loading.argmin()])))
    return share, (
        f"{text} It sets {ends[0]} furthest from {ends[1]}, and may be a second skill, a family of "
        "LLMs or a protocol."
    )
