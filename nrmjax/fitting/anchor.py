"""Putting a new fit on the scale of an old one, and measuring what has moved."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from nrmjax.data.matching.find import find
from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError, warn
from nrmjax.fitting.cautions import Cautions
from nrmjax.fitting.result import Fit
from nrmjax.model.equations import option_curves
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.fleet.relatives import Kinship
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.model.observation import ObservationRule

_FEWEST = 3
_FIRM = 0.1  # the relative error of the scale, up to which common LLMs are preferred to items
_OUTLIER = 3.0  # standard errors
_DRIFT = 0.1  # in θ; a smaller move is not worth a flag, however sure


def anchored(new: Fit, old: Fit) -> Fit:
    """`new`, with θ shifted and scaled to agree with `old`.

    The link is through the LLMs of both fits, or, where those are too few or too alike, through
    their common items. `settings["anchor"]` holds it, and each linking LLM's drift.
    """
    if not (isinstance(new.model, LLMNRM) and isinstance(old.model, LLMNRM)):
        raise InputError("Only fits of the LLM-NRM and its variants can be anchored, or anchors.")
    names, theta, by = new.responses.models, new.theta, "LLMs"
    known = dict(
        zip(old.responses.models.tolist(), zip(old.theta, _variance(old), strict=True), strict=True)
    )
    target, noise = np.array([known.get(name, (np.nan, np.nan)) for name in names.tolist()]).T
    index = find(old.responses, new.responses).index
    by_llms = _scale_error(theta, _variance(new), target, noise)
    if by_llms > _FIRM and (index >= 0).any():
        by_items = _through_items(new, old, index)
        if _scale_error(theta, _variance(new), *by_items) < by_llms:
            (target, noise), by = by_items, "items"
    elif by_llms == np.inf:
        raise InputError(
            f"The anchor shares no item and fewer than {_FEWEST} LLMs with these responses, so "
            "nothing links the scales. Include some of its LLMs or items."
        )
    linking = np.isfinite(target + noise + _variance(new))
    scale, shift = _link(*(x[linking] for x in (theta, _variance(new), target, noise)))
    model = new.model.rescaled(scale, shift)

    drift = scale * theta + shift - target
    limit = np.maximum(_OUTLIER * np.sqrt(scale**2 * _variance(new) + noise), _DRIFT)
    found = Cautions(names)
    found.flag(
        linking & (np.abs(drift) > limit),
        "drifted",
        "Its θ has moved from the anchor's by more than its errors allow: the new items measure "
        "something else in it, its answers have changed, or the fleet around it has.",
    )
    for note in found.notes:
        warn(note)
    size, worst = (
        np.sqrt(np.mean(drift[linking] ** 2)),
        np.where(linking, np.abs(drift), -1).argmax(),
    )
    links = linking.sum() if by == "LLMs" else (index >= 0).sum()
    summary = (
        f"Anchored through {links:,} common {by}. Drift in θ: {size:.3f} (root mean square), "
        f"most for {str(names[worst])!r} ({drift[worst]:+.3f})."
    )
    about: dict[str, Any] = {"scale": scale, "shift": shift, "by": by, "drift_rms": float(size)}
    about["drift"] = dict(zip(names[linking].tolist(), drift[linking].tolist(), strict=True))
    if (index >= 0).any():
        moved = np.abs(
            _key_curves(model, old)[:, index >= 0]
            - _key_curves(old.model, old)[:, index[index >= 0]]
        )
        about["item_drift"] = float(moved.mean())
        summary += f" On common items, P(key) has moved by {moved.mean():.3f} on average."
    covariance, item_variance = new.theta_covariance, new.item_variance
    if item_variance is not None:
        a, c = item_variance
        item_variance = np.stack([a / scale**2, c + a * (shift / scale) ** 2])
    return dataclasses.replace(
        new,
        model=model,
        prior=new.prior
        and new.prior.on(dataclasses.replace(new.prior.measured, anchor=(scale, shift))),
        theta_covariance=None
        if covariance is None
        else scale**2 * covariance + size**2 / linking.sum(),
        item_variance=item_variance,
        settings={**new.settings, "anchor": about | {"summary": summary}},
        notes=(*new.notes, summary, *found.notes),
        flags={
            k: [*new.flags.get(k, []), *found.flags.get(k, [])]
            for k in {**new.flags, **found.flags}
        },
    )


def _variance(fit: Fit) -> Float[np.ndarray, " llms"]:
    """Of each θ; NaN for an LLM without answers, and 0 for the paper's recipe."""
    variance = 0 if fit.theta_covariance is None else np.diag(fit.theta_covariance)
    return np.where(fit.observation_rule.observed(fit.responses.choice).any(1), variance, np.nan)


def _scale_error(*columns: np.ndarray) -> float:
    """The relative error of a scale that is set by two θ, each followed by its variance."""
    known = np.array(columns)[:, np.isfinite(sum(columns))]
    if known.shape[1] < _FEWEST:
        return np.inf
    return float(
        np.sqrt((known[1::2].mean(1) / (known[::2].var(1) + 1e-12)).sum() / known.shape[1])
    )


def _through_items(new: Fit, old: Fit, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The new LLMs' θ on the old scale, and its variance; NaN without an answer to a common item.

    One Rasch fit of both fleets on those items places them all (concurrent calibration). A line
    through the old LLMs then takes its abilities to their θ.
    """
    pairs = zip(old.marks(), new.marks(), strict=True)
    credit, seen = (np.vstack([x[:, index[index >= 0]], y[:, index >= 0]]) for x, y in pairs)
    both = Responses.from_arrays(
        choice=np.where(seen, credit < 1, MISSING),
        partial=np.where((credit > 0) & (credit < 1), credit, np.nan),
        key=np.zeros(seen.shape[1], int),
        n_options=2,
        scored=np.ones(seen.shape[1], bool),
    )
    fleet = measure_fleet(both, ObservationRule(), Kinship.unrelated(both.n_llms)).fleet
    ability, variance = np.where(seen.any(1), [fleet.rasch, 1 / fleet.information], np.nan)
    count, known = old.responses.n_llms, np.flatnonzero(seen[: old.responses.n_llms].any(1))
    scale, shift = _link(ability[known], variance[known], old.theta[known], 0 * known)
    return scale * ability[count:] + shift, scale**2 * variance[count:]


def _link(
    new: np.ndarray, new_noise: np.ndarray, old: np.ndarray, old_noise: np.ndarray
) -> tuple[float, float]:
    """Match means and spreads, net of errors. LLMs far off that line get less and less weight."""
    weights = np.ones(len(new))
    scale = shift = 0.0
    for _ in range(20):
        weights /= weights.sum()
        means = weights @ new, weights @ old
        x, y = new - means[0], old - means[1]
        total, error = (
            np.array([weights @ x**2, weights @ y**2]),
            np.array([weights @ new_noise, weights @ old_noise]),
        )
        if len(new) < _FEWEST or (total < 2 * error + 1e-8).any() or weights @ (x * y) <= 0:
            raise InputError(
                "The anchor's scale cannot be carried over: the LLMs that link the fits are too "
                "few, too alike, or in another order. Include more of its LLMs, weak and strong."
            )
        # Noise widens a spread, so compare the parts of the two that are not noise.
        scale = float(np.sqrt((total[1] - error[1]) / (total[0] - error[0])))
        shift = float(means[1] - scale * means[0])
        gap = scale * new + shift - old
        noise = scale**2 * new_noise + old_noise + (1.5 * np.median(np.abs(gap))) ** 2 + 1e-8
        weights = 1 / (noise + gap**2 / _OUTLIER) / (1 + gap**2 / noise / _OUTLIER**2)
    return scale, shift


def _key_curves(model: LLMNRM, old: Fit) -> Float[np.ndarray, "thetas items"]:
    """P(key) at the quartiles of the old fleet, for a plain LLM."""
    design, quartiles = model.design, np.quantile(old.theta, [0.25, 0.5, 0.75])
    p = option_curves(model.slopes, model.intercepts, design.n_options, quartiles)
    return p[:, np.arange(len(design.key)), design.key]
