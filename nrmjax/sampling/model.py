"""The default fit's likelihood, prior and gauge as a plain NumPyro model."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float

from nrmjax.data.errors import InputError
from nrmjax.data.responses import Responses
from nrmjax.engine.packing import Rows
from nrmjax.fitting.penalty import Penalty as Fleet
from nrmjax.fitting.pilot import first_prior, prior_mean
from nrmjax.models import observation
from nrmjax.models.fleet.tally import Tally
from nrmjax.models.llm_nrm import EPSILON, LLMNRM, VARIANTS
from nrmjax.models.observation import ObservationRule
from nrmjax.models.prior import Prior


def numpyro_model(
    data: Responses,
    *,
    prior: Prior | None = None,
    model: str = "llm-nrm",
    gate: bool | None = None,
    unparsed: Literal["omit", "wrong"] = "omit",
    theta_prior: dist.Distribution | None = None,
    observe: bool = True,
) -> LLMNRM:
    """The model for your own `MCMC`, `SVI` or `Predictive`. Its posterior is that of `sample`.

    The sampled sites are `theta_raw`, `log_sharpness_raw`, `position_bias_raw`, `fallback_raw`,
    `gate_intercept`, `gate_slope`, `slopes_raw` and `intercepts_raw`. Read the deterministic ones,
    which are in the gauge: `theta`, `sharpness`, `position_bias`, `fallback`, `slopes`,
    `intercepts` and `difficulty`. The likelihood is in `choice` and, for probability vectors and
    answers known only to be wrong, in the factor `other_answers`; both are LLMs × items.

    Args:
        data: The responses.
        prior: By default a `Prior` whose intercept mean suits the fleet's accuracy. Give
            `fit.prior` for the one that the fit chose.
        model: "llm-nrm", "no-gate", "no-sharpness", "no-bias" or "bock".
        gate: Whether the fallback gate is open. By default it is if most answers are probabilities.
        unparsed: Leave unparsed answers out, or count them as wrong.
        theta_prior: A distribution for each LLM's `theta_raw`, in place of N(0, 1). θ is
            `theta_raw` standardised over the fleet, so keep its scale fixed.
        observe: False leaves out the likelihood and draws `choice`, for `Predictive`.

    Returns:
        The parameters as an Equinox module, for use in a larger model.
    """
    if not isinstance(data, Responses):
        raise InputError(
            f"Expected Responses, not {type(data).__name__}. For a fit, give fit.responses and "
            "prior=fit.prior."
        )
    if model not in VARIANTS:
        raise InputError(f"model must be one of {', '.join(VARIANTS)}, not {model!r}.")
    if gate and not VARIANTS[model].gate:
        raise InputError(f"The model {model!r} has no gate to open. Use 'llm-nrm'.")
    if not isinstance(prior, Prior | None):
        raise InputError(f"prior must be a nrmjax.Prior, not {type(prior).__name__}.")
    rule = ObservationRule(unparsed).check()
    prior, tally = prior or first_prior(data, rule), Tally.of(data, rule)
    if gate is None:
        gate = VARIANTS[model].gate and bool(tally.vectors.sum() > tally.choices.sum())
    rows = Rows(VARIANTS[model]._replace(gate=gate), int(data.n_options.max()), EPSILON)

    values = _llms(Fleet.of(rows, prior, tally), prior, theta_prior)
    exists = np.arange(rows.width) < data.n_options[:, None]
    spreads = {"slopes": prior.slope_sd, "intercepts": prior.intercept_sd}
    for (name, sd), mean in zip(spreads.items(), prior_mean(prior, data), strict=True):
        raw = exists * _sample(f"{name}_raw", dist.Normal(jnp.asarray(mean.T), sd).to_event(2))
        centred = raw - exists * raw.sum(1, keepdims=True) / data.n_options[:, None]
        values[name] = numpyro.deterministic(name, centred)
    parameters = LLMNRM.for_data(data, **values)
    numpyro.deterministic("difficulty", parameters.difficulty())

    log_probs = parameters.log_probs()
    with numpyro.plate("llm", data.n_llms, dim=-2), numpyro.plate("item", data.n_items, dim=-1):
        if observe:
            _observe(data, rule, prior, parameters, log_probs)
        else:
            numpyro.sample("choice", dist.CategoricalLogits(log_probs))
    return parameters


def _sample(name: str, distribution: Any) -> Array:
    return jnp.asarray(numpyro.sample(name, distribution))


def _llms(fleet: Fleet, prior: Prior, theta_prior: Any) -> dict[str, Any]:
    """Sample the LLMs' parameters and put them in the gauge."""
    rows, n_llms = fleet.rows, len(fleet.share)
    on, per_option = rows.switches, (n_llms, rows.width)

    def normal(name: str, sd: float, shape: tuple[int, ...]) -> Float[Array, "rows llms"]:
        return _sample(name, dist.Normal(0, sd).expand(shape).to_event()).T.reshape(-1, n_llms)

    if theta_prior is None:
        parts = [normal("theta_raw", 1, (n_llms,))]
    elif isinstance(theta_prior, dist.Distribution) and theta_prior.shape() in ((), (n_llms,)):
        each = theta_prior if theta_prior.shape() else theta_prior.expand((n_llms,))
        parts = [_sample("theta_raw", each.to_event())[None]]
    else:
        raise InputError(f"theta_prior must be a NumPyro distribution of 1 or {n_llms} values.")
    if on.sharpness:
        parts.append(normal("log_sharpness_raw", prior.sharpness_sd, (n_llms,)))
    if on.position_bias:
        parts.append(normal("position_bias_raw", prior.position_bias_sd, per_option))
    n_gauged = sum(map(len, parts))
    if on.gate:
        parts.append(normal("fallback_raw", prior.fallback_sd, per_option))
        w0 = dist.Normal(prior.gate_intercept_mean, prior.gate_intercept_sd)
        parts.append(jnp.full((1, n_llms), _sample("gate_intercept", w0)))
        kappa = _sample("gate_slope", dist.LogNormal(0, prior.gate_slope_sd))
        parts.append(jnp.full((1, n_llms), jnp.log(kappa)))
    raw = jnp.concatenate(parts)
    llms = fleet.normalise(raw, jnp)

    # The fit's prior is on the values in the gauge. Put it in place of the one on the raw values,
    # which is kept only for what the gauge removes.
    gauged = raw[1:n_gauged] - raw[1:n_gauged].mean(1, keepdims=True)
    offsets = jnp.concatenate([gauged, raw[n_gauged:] - fleet.mean[n_gauged:]])
    replaced = (fleet.precision[1:] * offsets**2).sum()
    if theta_prior is None:
        replaced += ((1 - n_llms * fleet.share) * raw[0] ** 2).sum()
    else:
        replaced += (llms[0] ** 2).sum()
    numpyro.factor("fleet_prior", 0.5 * replaced - fleet.penalty(llms))

    values = {}
    for name, value in rows.traits(llms)._asdict().items():
        if name in ("gate_intercept", "gate_slope") and on.gate:
            values[name] = value[0]
        elif value is not None:
            value = (value - value.mean(0)).T if value.ndim == 2 else value
            values[name] = numpyro.deterministic(name, value)
    return values


def _observe(
    data: Responses, rule: ObservationRule, prior: Prior, parameters: LLMNRM, log_probs: Array
) -> None:
    cells = observation.gather_cells(data, rule)
    chosen = dist.CategoricalLogits(log_probs).mask(jnp.asarray(cells.choice >= 0))
    numpyro.sample("choice", chosen, obs=jnp.asarray(np.maximum(cells.choice, 0), int))
    if cells.probs is not None or cells.wrong is not None:
        is_key, exists = parameters.design.masks(log_probs.shape[-1])
        others = cells._replace(choice=np.full_like(cells.choice, -1))
        seen = observation.observe(
            others, is_key[:, None], exists[:, None], prior.probability_weight
        )
        each = observation.cell_log_likelihood(jnp.moveaxis(log_probs, -1, 0), seen)
        numpyro.factor("other_answers", each)
