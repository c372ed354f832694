"""Choosing the prior from the data, on a sample of the items."""

import dataclasses

import numpy as np
from jaxtyping import Float

from nrmjax.data.responses import Responses
from nrmjax.fitting.schur import Curvature
from nrmjax.models.observation import ObservationRule
from nrmjax.models.prior import Prior

_PILOT_CELLS = 100_000
_PILOT_ITEMS = 600
_OVERSHOOT = 0.6  # a plain update takes the slopes' spread only about half of the way
_DOUBT = 10  # imagined parameters that steady each estimate on a small bank


def pilot_items(data: Responses, rule: ObservationRule) -> np.ndarray:
    """An even sample of the answered items, whatever the order of items and LLMs."""
    observed = rule.observed(data.choice)
    answered = np.flatnonzero(observed.any(0))
    density = observed.sum() / answered.size
    size = max(_PILOT_ITEMS * data.n_llms / density, _PILOT_CELLS / density)
    if answered.size <= 1.5 * size:
        return np.arange(data.n_items)
    marks = _scramble(data.correct.sum(1) * data.n_items + observed.sum(1))
    signature = _scramble(data.key * 32 + data.n_options)
    for j, mark in enumerate(marks):
        answer = data.choice[j].astype(np.int64)
        if data.probs is not None:
            answer += 32 * (4096 * np.nan_to_num(data.probs[j, :, 0])).astype(np.int64)
        signature += _scramble(answer.astype(np.uint64) + mark)
    order = answered[np.lexsort((signature[answered], data.correct.sum(0)[answered]))]
    return np.sort(order[((np.arange(int(size)) + 0.5) * answered.size / int(size)).astype(int)])


def _scramble(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (x ^ (x >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


def first_prior(data: Responses, rule: ObservationRule) -> Prior:
    """The key's intercept is set by its log-odds against one distractor, at the mean accuracy."""
    count = rule.observed(data.choice).sum(0)
    accuracy = (data.correct.sum() + 1) / (count.sum() + 2)
    distractors = np.average(data.n_options - 1, weights=count)
    return Prior(intercept_mean=1.2 * np.log(distractors * accuracy / (1 - accuracy)))


def prior_mean(prior: Prior, data: Responses) -> Float[np.ndarray, "2 options items"]:
    option = np.arange(data.n_options.max())[:, None]
    return prior.for_items().mean(option == data.key, option < data.n_options, data.positional)


def decided(
    prior: Prior, data: Responses, index: np.ndarray, curvature: Curvature
) -> Float[np.ndarray, "2 options sample"]:
    """How far the data, and not the prior, decide each item parameter: from 0 to 1."""
    variance = curvature.item_variance[..., index]
    exists = np.arange(variance.shape[1])[:, None] < data.n_options[index]
    return exists * (1 - variance * prior.for_items().precision)


def refine_prior(
    prior: Prior,
    data: Responses,
    index: np.ndarray,
    items: Float[np.ndarray, "2 options items"],
    curvature: Curvature,
) -> Prior:
    """One round of empirical Bayes, under the Laplace approximation to each item's posterior."""
    width, sd = items.shape[1], prior.for_items().sd
    exists = np.arange(width)[:, None] < data.n_options[index]
    offset = (items - prior_mean(prior, data))[..., index]
    free = decided(prior, data, index, curvature)
    total = np.maximum(free.sum((1, 2)), 0)
    sd = np.sqrt(((offset**2).sum((1, 2)) + _DOUBT * sd**2) / (total + _DOUBT))
    sd[0] *= (sd[0] / prior.slope_sd) ** _OVERSHOOT

    placed, old = data.positional[index], prior.for_items().position_mean[:width]
    votes = np.maximum(free[1] @ placed, 0.3 * (exists @ (1.0 * placed))) + _DOUBT
    position = old + (offset[1] @ placed - _DOUBT * old) / votes

    # A vector of n draws strays from p by Σ p (1 − p) / n in squared distance. Solve for n.
    weight, (misfit, spread, freedom) = prior.probability_weight, curvature.dispersion
    if freedom > 0:
        weight = spread / max(misfit, 1e-12) * max(1 - total.sum() / freedom, 0.1)
    return dataclasses.replace(
        prior,
        slope_sd=np.clip(sd[0], 0.25, 1.5),
        intercept_sd=np.clip(sd[1], 0.5, 3.0),
        position_mean=position,
        probability_weight=np.clip(weight, 1, 25),
    )


def settled(old: Prior, new: Prior) -> bool:
    a, b = old.for_items(), new.for_items()
    scales = np.append(a.sd / b.sd, a.probability_weight / b.probability_weight)
    moved = np.append(np.abs(scales - 1), np.abs(a.position_mean - b.position_mean))
    return moved[0] < 0.01 and moved.max() < 0.03
