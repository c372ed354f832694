"""The default objective. Every fitter and sampler optimises, samples or differentiates this."""

from typing import Any, Literal

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from nrmjax.compute.compiling import traced
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.model.base import Model
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.gauge import Unconstrained, in_gauge
from nrmjax.model.likelihood import check_shape, check_weights, log_likelihood
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior


def log_posterior(
    model: Model,
    data: Responses,
    prior: Prior | None,
    *,
    unparsed: Literal["omit", "wrong"] | None = None,
    weights: Float[ArrayLike, "..."] | None = None,
) -> Float[Array, ""]:
    """What the default fit maximises and `sample` draws from, up to a constant.

    It is the log-likelihood, with relatives sharing one vote, plus the log prior, with θ tethered.
    Both are taken after the model is put in the gauge, and a further term, which is 0 there, draws
    it into the gauge. So any optimiser can be run on the model's own leaves. It is pure, like
    `log_likelihood`.

    Args:
        model: An `LLMNRM`; any `Model` if `prior` is None.
        data: The responses.
        prior: `fit.prior`, which carries the tether and the weights. A `Prior` of your own takes
            them from `data`. None gives Eq. 15, with the model's `log_prior` if it has one.
        unparsed: Count unparsed answers as wrong, or leave them out. By default as the fit did.
        weights: As for `log_likelihood`. The tether is then taken from the weighted answers too.
            One weight per item is a number of copies, each with its own prior.
    """
    if prior is None:
        own = getattr(model, "log_prior", lambda: -0.5 * (model.ability() ** 2).sum())
        return log_likelihood(model, data, unparsed=unparsed or "wrong", weights=weights) + own()
    model, prior = prepared(model, data, prior, unparsed, weights)
    fleet, weights = prior.measured, check_weights(weights, data)
    model, log_density = log_prior(model, prior, copies(weights))
    weights = weights * jnp.asarray(fleet.weight)[:, None]
    how = {"probability_weight": prior.probability_weight, "unparsed": unparsed or fleet.unparsed}
    return log_density + log_likelihood(model, data, weights=weights, **how)


def prepared(
    model: Model, data: Responses, prior: Prior, unparsed: Any, weights: Any
) -> tuple[LLMNRM, Prior]:
    """The model on its own fleet's scale, and the prior with a tether for these weights."""
    if not (isinstance(model, LLMNRM) and isinstance(prior, Prior)):
        raise InputError(
            f"Expected an LLMNRM and a Prior, not {type(model).__name__} and "
            f"{type(prior).__name__}. Only the LLM-NRM and its variants have a Prior."
        )
    check_shape(model, data)
    prior = with_fleet(prior, data, unparsed)
    if weights is not None:
        prior = prior.on(prior.measured.reweighted(data, check_weights(weights, data)))
    scale, shift = prior.measured.anchor
    return model if (scale, shift) == (1, 0) else model.rescaled(1 / scale, -shift / scale), prior


def copies(weights: Float[Array, "#llms #items"]) -> Float[Array, " #items"]:
    """How many times each item's prior counts. An item that is left out keeps one."""
    return jnp.where(weights[0] > 0, weights[0], 1) if len(weights) == 1 else jnp.ones(1)


def log_prior(model: LLMNRM, prior: Prior, copies: Any = 1.0) -> tuple[LLMNRM, Float[Array, ""]]:
    """The model in the gauge, and all of `log_posterior` but that model's likelihood."""
    values, of_llms = gauged_log_prior(model.unconstrained(), prior, len(model.slopes))
    items = jnp.stack([model.slopes.T, model.intercepts.T])
    mean = prior.item_mean(model.design, items.shape[1], jnp)
    of_items = (copies * prior.for_items(jnp).log_prob(items, mean)).sum()
    return model.with_unconstrained(values), of_llms + of_items


def gauged_log_prior(
    raw: Unconstrained, prior: Prior, n_items: int
) -> tuple[dict[str, Array], Float[Array, ""]]:
    """The LLMs' values in the gauge; and their log prior, with a term that draws `raw` there."""
    terms = prior.for_llms(jnp)
    values = in_gauge(raw, terms.share, terms.scaled, jnp)
    off_gauge = sum(((raw[name] - values[name]) ** 2).sum() for name in raw)
    return values, terms.log_prob(values, jnp) - 0.5 * n_items * off_gauge


def with_fleet(prior: Prior, data: Responses, unparsed: Any) -> Prior:
    """The prior, with a tether and weights from these responses if it has none."""
    if prior.fleet is not None:
        ease = prior.fleet.ease
        if len(prior.fleet.rasch) != data.n_llms or (
            ease is not None and len(ease) != data.n_items
        ):
            raise InputError(
                f"The prior is of other answers, by a fleet of {len(prior.fleet.rasch)} LLMs; the "
                f"responses have {data.n_llms}. Give the prior of a fit of these responses."
            )
        return prior
    if traced((data, prior)):
        raise InputError(
            "This prior has no tether yet, and cannot take one from answers that JAX is tracing. "
            "Give nrmjax.fit(data, prior=prior).prior."
        )
    fleet = measure_fleet(data, ObservationRule(unparsed or "wrong").check()).fleet
    return prior.on(fleet)
