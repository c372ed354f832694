"""The default objective. Every fitter and sampler optimises, samples or differentiates this."""

import dataclasses
from typing import Any, Literal

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.model.base import Model, traced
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
        unparsed: Leave unparsed answers out, or count them as wrong. By default as the fit did.
        weights: As for `log_likelihood`. The prior is left as it is.
    """
    if prior is None:
        own = getattr(model, "log_prior", lambda: -0.5 * (model.ability() ** 2).sum())
        return log_likelihood(model, data, unparsed=unparsed or "omit", weights=weights) + own()
    if not (isinstance(model, LLMNRM) and isinstance(prior, Prior)):
        raise InputError(
            f"Expected an LLMNRM and a Prior, not {type(model).__name__} and "
            f"{type(prior).__name__}. For any other model, give None as the prior."
        )
    check_shape(model, data)
    weights, prior = check_weights(weights, data), with_fleet(prior, data, unparsed)
    fleet, (model, log_density) = prior.measured, log_prior(model, prior)
    weights = weights * jnp.asarray(fleet.weight)[:, None]
    how = {"probability_weight": prior.probability_weight, "unparsed": unparsed or fleet.unparsed}
    return log_density + log_likelihood(model, data, weights=weights, **how)


def log_prior(model: LLMNRM, prior: Prior) -> tuple[LLMNRM, Float[Array, ""]]:
    """The model in the gauge, and all of `log_posterior` but that model's likelihood."""
    values, of_llms = gauged_log_prior(model.unconstrained(), prior, len(model.slopes))
    items = jnp.stack([model.slopes.T, model.intercepts.T])
    facts = *model.design.masks(items.shape[1]), model.design.positional
    of_items = prior.for_items(jnp).log_prob(items, *facts).sum()
    return model.with_unconstrained(values), of_llms + of_items


def gauged_log_prior(
    raw: Unconstrained, prior: Prior, n_items: int
) -> tuple[dict[str, Array], Float[Array, ""]]:
    """The LLMs' values in the gauge; and their log prior, with a term that draws `raw` there."""
    share = prior.measured.share(prior.probability_weight, jnp)
    values = in_gauge(raw, share, prior.tether == 0, jnp)
    off_gauge = sum(((raw[name] - values[name]) ** 2).sum() for name in raw)
    return values, prior.for_llms(jnp).log_prob(values, jnp) - 0.5 * n_items * off_gauge


def with_fleet(prior: Prior, data: Responses, unparsed: Any) -> Prior:
    """The prior, with a tether and weights from these responses if it has none."""
    if prior.fleet is not None:
        if len(prior.fleet.rasch) != data.n_llms:
            raise InputError(
                f"The prior is of a fleet of {len(prior.fleet.rasch)} LLMs, and the responses have "
                f"{data.n_llms}. Give the prior of a fit of these LLMs."
            )
        return prior
    if traced((data, prior)):
        raise InputError(
            "This prior has no tether yet, and cannot take one from answers that JAX is tracing. "
            "Give nrmjax.fit(data, prior=prior).prior."
        )
    fleet = measure_fleet(data, ObservationRule(unparsed or "omit").check())[0]
    return dataclasses.replace(prior, fleet=fleet)
