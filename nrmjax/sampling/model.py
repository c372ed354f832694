"""`log_posterior`, term by term, as the sites of a NumPyro model."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.model import observation
from nrmjax.model.base import Design
from nrmjax.model.gauge import in_gauge
from nrmjax.model.llm_nrm import EPSILON, LLMNRM, Switches
from nrmjax.model.observation import ObservationRule
from nrmjax.model.posterior import gauged_log_prior
from nrmjax.model.prior import Prior
from nrmjax.sampling.coordinates.packing import Rows

# The sampled site behind each parameter that is read from a deterministic one.
RAW_SITES = {
    "theta": "theta_raw",
    "sharpness": "log_sharpness_raw",
    "position_bias": "position_bias_raw",
    "fallback": "fallback_raw",
    "slopes": "slopes_raw",
    "intercepts": "intercepts_raw",
}


def sample_sites(
    data: Responses,
    rule: ObservationRule,
    prior: Prior,
    switches: Switches,
    theta_prior: Any,
    observe: bool,
) -> LLMNRM:
    rows = Rows(switches, int(data.n_options.max()), EPSILON)
    values = _llms(data, rows, prior, theta_prior)
    exists = Design.of(data).masks(rows.width)[1]
    items = prior.for_items(jnp)
    means = prior.item_mean(data, rows.width, jnp)
    for name, mean, sd in zip(("slopes", "intercepts"), means, items.sd, strict=True):
        raw = exists * _sample(RAW_SITES[name], dist.Normal(mean.T, sd)).T
        values[name] = (raw - exists * (raw.sum(0) / data.n_options)[None]).T
    for name in RAW_SITES:
        if name in values:
            numpyro.deterministic(name, values[name])
    model = LLMNRM.for_data(data, **values)
    numpyro.deterministic("difficulty", model.difficulty())
    numpyro.deterministic("discrimination", model.discrimination())

    with numpyro.plate("llm", data.n_llms, dim=-2), numpyro.plate("item", data.n_items, dim=-1):
        if observe:
            _observe(data, rule, prior, model)
        else:
            numpyro.sample("choice", dist.CategoricalLogits(model.log_probs()))
    return model


def _sample(name: str, distribution: Any) -> Array:
    return jnp.asarray(numpyro.sample(name, distribution.to_event()))


def _llms(data: Responses, rows: Rows, prior: Prior, theta_prior: Any) -> dict[str, Any]:
    """Sample the LLMs' parameters and put them in the gauge."""
    terms, raw, values = prior.for_llms(jnp), {}, {}
    for name in rows.slices:
        mean, precision = terms.normals[name]
        if name == "theta" and theta_prior is not None:
            continue
        elif name == "gate_intercept":
            raw[name] = values[name] = _sample(name, dist.Normal(mean, precision**-0.5))
        elif name == "gate_slope":
            values[name] = _sample(name, dist.LogNormal(mean, precision**-0.5))
            raw[name] = jnp.log(values[name])
        elif name in ("theta", "sharpness"):
            raw[name] = _sample(RAW_SITES[name], dist.Normal(mean, precision**-0.5))
        else:
            each = dist.Normal(mean, precision[:, None] ** -0.5).expand((data.n_llms, rows.width))
            raw[name] = _sample(RAW_SITES[name], each).T

    # The sites' own densities serve `Predictive`. The factor moves them to the values in the gauge.
    replaced = terms._replace(walls={}).log_prob(raw, jnp)
    if theta_prior is not None:
        raw["theta"] = _own_theta(theta_prior, prior, data.n_llms)
        replaced -= 0.5 * ((terms.normals["theta"][1] - terms.tether) * raw["theta"] ** 2).sum()
    gauged, log_prior = gauged_log_prior(raw, prior, data.n_items)
    numpyro.factor("fleet_prior", log_prior - replaced)

    values["theta"] = gauged["theta"]
    if "sharpness" in gauged:
        values["sharpness"] = jnp.exp(gauged["sharpness"])
    for name in gauged.keys() & {"position_bias", "fallback"}:
        values[name] = (gauged[name] - gauged[name].mean(0, keepdims=True)).T
    return values


def _own_theta(theta_prior: Any, prior: Prior, n_llms: int) -> Array:
    """The user's prior gives θ its shape over the fleet, and the tether its spread."""
    if not (isinstance(theta_prior, dist.Distribution) and theta_prior.shape() in ((), (n_llms,))):
        raise InputError(f"theta_prior must be a NumPyro distribution of 1 or {n_llms} values.")
    each = theta_prior if theta_prior.shape() else theta_prior.expand((n_llms,))
    share = prior.measured.share(prior.probability_weight, jnp)
    theta = in_gauge({"theta": _sample(RAW_SITES["theta"], each)}, share, True, jnp)["theta"]
    return theta * jnp.where(prior.tether == 0, 1, _sample("theta_spread", dist.LogNormal(0, 1)))


def _observe(data: Responses, rule: ObservationRule, prior: Prior, model: LLMNRM) -> None:
    cells = observation.gather_cells(data, rule, with_wrong=rule.has_wrong(data))
    log_probs = model.log_probs()
    single = cells.choice >= 0
    if cells.probs is not None and cells.vector is not None:
        single = (cells.probs == 1).any(0) & ~cells.vector
    top = cells.choice if cells.probs is None else cells.probs.argmax(0)
    with numpyro.handlers.scale(scale=jnp.asarray(prior.measured.weight)[:, None]):
        chosen = dist.CategoricalLogits(log_probs).mask(jnp.asarray(single))
        numpyro.sample("choice", chosen, obs=jnp.asarray(np.maximum(top, 0), int))
        if cells.probs is not None or cells.wrong is not None:
            is_key, exists = model.design.masks(log_probs.shape[-1])
            seen = observation.observe(
                cells, is_key[:, None], exists[:, None], prior.probability_weight
            )
            each = observation.cell_log_likelihood(jnp.moveaxis(log_probs, -1, 0), seen)
            numpyro.factor("other_answers", each * ~single)
