"""The paper's LLM-NRM as a plain Bayesian model. Nothing in its prior comes from the answers."""

from typing import Any

import jax.numpy as jnp
from numpyro.distributions import LogNormal, Normal, Weibull

from nrmjax.model.base import Design
from nrmjax.model.gauge import in_gauge
from nrmjax.model.llm_nrm import LLMNRM, Switches
from nrmjax.model.prior import ItemPrior, Prior
from nrmjax.sampling.models.sites import answers, draw, identified
from nrmjax.sampling.models.spec import Spec, item_prior


def plain_model(spec: Spec, observe: bool) -> LLMNRM:
    """answer ~ softmax((1 − G) s (a θ + c + δ) + G ρ), which is Eq. 13."""
    data = spec.data
    values = parameters(data.n_llms, spec.width, spec.switches, spec.theta_prior, Design.of(data))
    return answers(spec, values, observe)


def parameters(n_llms: int, width: int, on: Switches, theta_prior: Any, design: Design) -> Any:
    llms, bank = population(n_llms, width, on, theta_prior)
    is_key, exists = design.masks(width)
    # With e = onehot(key) − 1/K, these are slope_mean · e and intercept_mean · e + position_mean.
    a_mean, c_mean = bank.mean(is_key, exists, design.positional, None)
    a = draw("slopes_raw", Normal(a_mean.T, bank.sd[0]))
    c = draw("intercepts_raw", Normal(c_mean.T, bank.sd[1]))
    # Over the fleet θ gets mean 0 and variance 1, s gets mean square 1, and δ gets mean 0.
    return identified(in_gauge(llms, jnp.full(n_llms, 1 / n_llms), True, jnp), a, c, exists)


def population(n_llms: int, width: int, on: Switches, theta_prior: Any) -> tuple[Any, ItemPrior]:
    """The LLMs, and the distribution from which the items come."""
    llms = {"theta": draw("theta_raw", theta_prior or Normal(0, 1), n_llms)}
    if on.sharpness:  # s, of Eq. 4; a longer upper tail would let the items memorise a few LLMs
        llms["sharpness"] = jnp.log(draw("sharpness_raw", Weibull(1, 4), n_llms))
    if on.position_bias:  # δ, of Eq. 5
        bias = Normal(0, Prior.position_bias_sd)
        llms["position_bias"] = draw("position_bias_raw", bias, n_llms, width).T
    if on.gate:  # ρ, of Eq. 12; and G = σ(w0 − κ (θ − b)), of Eq. 7
        w0 = Normal(Prior.gate_intercept_mean, Prior.gate_intercept_sd)
        llms["fallback"] = draw("fallback_raw", Normal(0, Prior.fallback_sd), n_llms, width).T
        llms["gate_intercept"] = draw("gate_intercept", w0)
        llms["gate_slope"] = jnp.log(draw("gate_slope", LogNormal(0, Prior.gate_slope_sd)))
    return llms, item_prior(
        slope_mean=draw("slope_mean", LogNormal(0, 0.5)),  # positive, which fixes the sign of θ
        slope_sd=draw("slope_sd", LogNormal(-0.5, 0.5)),
        intercept_mean=draw("intercept_mean", Normal(1.5, 1.5)),
        intercept_sd=draw("intercept_sd", LogNormal(0, 0.5)),
        position_mean=draw("position_mean", Normal(0, 1), width),
    )
