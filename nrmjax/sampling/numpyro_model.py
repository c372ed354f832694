"""`numpyro_model`: responses or a fit in, the sites of their posterior out."""

import weakref
from typing import Literal

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpyro
from numpyro.distributions import Distribution

from nrmjax.data.credit import mostly_vectors
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.fitting.pilot import default_tether, first_prior
from nrmjax.fitting.result import Fit
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.llm_nrm import LLMNRM, VARIANTS
from nrmjax.model.observation import ObservationRule
from nrmjax.model.posterior import with_fleet
from nrmjax.model.prior import Prior
from nrmjax.sampling.model import sample_sites
from nrmjax.sampling.posterior.groups import with_posterior

_LAST_OF_SHAPE = weakref.WeakValueDictionary[tuple[int, int], Responses]()
_TRACED = (
    "numpyro_model takes the items' design and the tether from answers that JAX is not tracing. "
    "Bind them first, as in functools.partial(nrmjax.numpyro_model, data)."
)


def numpyro_model(
    data: Responses | Fit,
    *,
    prior: Prior | None = None,
    model: str = "llm-nrm",
    gate: bool | None = None,
    unparsed: Literal["omit", "wrong"] | None = None,
    theta_prior: Distribution | None = None,
    observe: bool = True,
) -> LLMNRM:
    """`log_posterior` as a model for your own `MCMC`, `SVI` or `Predictive`.

    The sampled sites are `theta_raw`, `log_sharpness_raw`, `position_bias_raw`, `fallback_raw`,
    `gate_intercept`, `gate_slope`, `slopes_raw` and `intercepts_raw`. Read the deterministic ones,
    which are in the gauge: `theta`, `sharpness`, `position_bias`, `fallback`, `slopes`,
    `intercepts`, `difficulty` and `discrimination`. The likelihood is in `choice` and, for
    probability vectors and answers known only to be wrong, in the factor `other_answers`; both are
    LLMs × items. The draws of `theta` are too narrow until `posterior_summary(mcmc, fit)` has
    adjusted them.

    Args:
        data: A `Fit`, for the posterior that `sample` draws from; it settles the next four
            arguments. Or responses.
        prior: By default the one from which `fit` starts to choose its own.
        model: "llm-nrm", "no-gate", "no-sharpness", "no-bias" or "bock".
        gate: Whether the fallback gate is open. By default it is if most answers are probabilities.
        unparsed: Leave unparsed answers out, or count them as wrong. By default as the prior's fit
            did, or else they are wrong.
        theta_prior: A distribution for each LLM's `theta_raw`. θ is then `theta_raw` standardised
            over the fleet, times the site `theta_spread`, so keep its scale fixed. θ is still
            tethered.
        observe: False leaves out the likelihood and draws `choice`, for `Predictive`.

    Returns:
        The parameters as an Equinox module, for use in a larger model.
    """
    if isinstance(data, Fit):
        if (prior, model, gate, unparsed) != (None, "llm-nrm", None, None):
            raise InputError(
                "A fit settles prior, model, gate and unparsed. Drop them, or give fit.responses."
            )
        fit = with_posterior(data)
        assert isinstance(fit.model, LLMNRM) and fit.prior is not None
        settled = fit.responses, fit.observation_rule, fit.prior, fit.model.switches
        return sample_sites(*settled, theta_prior, observe)
    if not isinstance(data, Responses):
        raise InputError(f"Expected Responses or a Fit, not {type(data).__name__}.")
    if model not in VARIANTS:
        raise InputError(f"model must be one of {', '.join(VARIANTS)}, not {model!r}.")
    if gate and not VARIANTS[model].gate:
        raise InputError(f"The model {model!r} has no gate to open. Use 'llm-nrm'.")
    if not isinstance(prior, Prior | None):
        raise InputError(f"prior must be a nrmjax.Prior, not {type(prior).__name__}.")
    data, fleet = _untraced(data), prior and prior.fleet
    rule = ObservationRule(unparsed or (fleet.unparsed if fleet else "wrong")).check()
    prior = prior or first_prior(
        data, rule, measure_fleet(data, rule).fleet, default_tether(data, rule)
    )
    if gate is None:
        gate = VARIANTS[model].gate and mostly_vectors(data)
    prior, switches = with_fleet(prior, data, rule.unparsed), VARIANTS[model]._replace(gate=gate)
    return sample_sites(data, rule, prior, switches, theta_prior, observe)


def _untraced(data: Responses) -> Responses:
    """The responses behind traced ones, as under `jit_model_args` or `jax.jit(svi.update)`.

    NumPyro first runs a model on its actual arguments. Compiled code that is then given any other
    answers raises an error.
    """
    shape = data.n_llms, data.n_items
    if not isinstance(data.choice, jax.core.Tracer):
        _LAST_OF_SHAPE[shape] = data
        return data
    known = _LAST_OF_SHAPE.get(shape)
    if known is None or jax.tree.structure(known) != jax.tree.structure(data):
        raise InputError(_TRACED)
    same = jax.tree.map(lambda x, y: jnp.array_equal(x, y, equal_nan=True), known, data)
    differ = ~jnp.stack(jax.tree.leaves(same)).all()
    numpyro.factor("same_answers", eqx.error_if(jnp.zeros(()), differ, _TRACED))
    return known
