"""Choosing the prior from the data, on a sample of the items."""

import dataclasses

import numpy as np
from jaxtyping import Float

from nrmjax.data.responses import Responses
from nrmjax.model.fleet.facts import Fleet
from nrmjax.model.fleet.relatives import SLOPE_SD
from nrmjax.model.fleet.sample import even_sample
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior

Items = Float[np.ndarray, "2 options items"]

_PILOT_CELLS = 100_000
_PILOT_ITEMS = 600
_OVERSHOOT = 0.6  # a plain update takes the slopes' spread only about half of the way
_DOUBT = 10  # imagined parameters that steady each estimate on a small bank


def pilot_items(data: Responses, rule: ObservationRule) -> np.ndarray:
    return even_sample(data, rule, _PILOT_ITEMS, _PILOT_CELLS)


def first_prior(data: Responses, rule: ObservationRule, fleet: Fleet, tether: float) -> Prior:
    """The key's intercept is set by its log-odds against one distractor, at the mean accuracy.

    With a tether, slopes lie about the Rasch model's: 1 per logit for the key, and 0 for the rest.
    """
    count = fleet.weight @ rule.observed(data.choice).sum(1)
    accuracy = (fleet.weight @ data.correct.sum(1) + 1) / (count + 2)
    distractors = np.average(data.n_options - 1, weights=rule.observed(data.choice).sum(0))
    ease = 1.2 * np.log(distractors * accuracy / (1 - accuracy))
    prior = Prior(intercept_mean=ease, tether=tether, fleet=fleet)
    if tether == 0:  # s = 0 would then fit an LLM at chance with any θ
        return dataclasses.replace(prior, accuracy_pull=5, sharpness_floor=0.5)
    return dataclasses.replace(prior, slope_mean=fleet.scale, slope_sd=SLOPE_SD * fleet.scale)


def prior_mean(prior: Prior, data: Responses) -> Float[np.ndarray, "2 options items"]:
    option = np.arange(data.n_options.max())[:, None]
    return prior.for_items().mean(option == data.key, option < data.n_options, data.positional)


def decided(
    prior: Prior, data: Responses, index: np.ndarray, item_variance: Items
) -> Float[np.ndarray, "2 options sample"]:
    """How far the data, and not the prior, decide each item parameter: from 0 to 1."""
    variance = item_variance[..., index]
    exists = np.arange(variance.shape[1])[:, None] < data.n_options[index]
    return exists * (1 - variance * prior.for_items().precision)


def refine_prior(
    prior: Prior,
    data: Responses,
    index: np.ndarray,
    items: Items,
    item_variance: Items,
    dispersion: Float[np.ndarray, " 3"],
    narrow: bool,
) -> Prior:
    """One round of empirical Bayes, under the Laplace approximation to each item's posterior.

    Under a tether the slopes' spread stays as it is, unless it may `narrow`.
    """
    width, sd = items.shape[1], prior.for_items().sd
    exists = np.arange(width)[:, None] < data.n_options[index]
    offset = (items - prior_mean(prior, data))[..., index]
    free = decided(prior, data, index, item_variance)
    total = np.maximum(free.sum((1, 2)), 0)
    sd = np.sqrt(((offset**2).sum((1, 2)) + _DOUBT * sd**2) / (total + _DOUBT))
    sd[0] *= (sd[0] / prior.slope_sd) ** _OVERSHOOT

    placed, old = data.positional[index], prior.for_items().position_mean[:width]
    votes = np.maximum(free[1] @ placed, 0.3 * (exists @ (1.0 * placed))) + _DOUBT
    position = old + (offset[1] @ placed - _DOUBT * old) / votes

    # A vector of n draws strays from p by Σ p (1 − p) / n in squared distance. Solve for n.
    weight, (misfit, spread, freedom) = prior.probability_weight, dispersion
    if freedom > 0:
        weight = spread / max(misfit, 1e-12) * max(1 - total.sum() / freedom, 0.1)
    bounds, most = (0.25, 1.5), SLOPE_SD * prior.measured.scale
    if prior.tether:
        bounds = (most / 2, most) if narrow else (prior.slope_sd, prior.slope_sd)
    return dataclasses.replace(
        prior,
        slope_sd=np.clip(sd[0], *bounds),
        intercept_sd=np.clip(sd[1], 0.5, 3.0),
        position_mean=tuple(position),
        probability_weight=np.clip(weight, 1, 25),
    )


def settled(old: Prior, new: Prior) -> bool:
    a, b = old.for_items(), new.for_items()
    scales = np.append(a.sd / b.sd, a.probability_weight / b.probability_weight)
    moved = np.append(np.abs(scales - 1), np.abs(a.position_mean - b.position_mean))
    return moved[0] < 0.01 and moved.max() < 0.03
