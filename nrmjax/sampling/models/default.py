"""`log_posterior`, the default fit's objective, as the sites of a NumPyro model."""

from typing import Any

import jax.numpy as jnp
import numpyro
from jaxtyping import Array
from numpyro.distributions import LogNormal, Normal

from nrmjax.model.base import Design
from nrmjax.model.gauge import in_gauge
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.model.posterior import gauged_log_prior
from nrmjax.sampling.models.sites import answers, draw, identified
from nrmjax.sampling.models.spec import Spec


def default_model(spec: Spec, observe: bool) -> LLMNRM:
    llms, sd = _llms(spec), spec.prior.for_items().sd
    a_mean, c_mean = spec.prior.item_mean(spec.data, spec.width)
    a = draw("slopes_raw", Normal(a_mean.T, sd[0]))
    c = draw("intercepts_raw", Normal(c_mean.T, sd[1]))
    return answers(spec, identified(llms, a, c, Design.of(spec.data).masks(spec.width)[1]), observe)


def _llms(spec: Spec) -> dict[str, Array]:
    """Sample the LLMs' parameters and put them in the gauge."""
    terms, on, raw = spec.prior.for_llms(), spec.switches, dict[str, Any]()
    normal = {name: (mean, precision**-0.5) for name, (mean, precision) in terms.normals.items()}
    if spec.theta_prior is None:
        raw["theta"] = draw("theta_raw", Normal(*normal["theta"]))
    if on.sharpness:
        raw["sharpness"] = draw("log_sharpness_raw", Normal(*normal["sharpness"]))
    for name in ["position_bias"] * on.position_bias + ["fallback"] * on.gate:
        mean, sd = normal[name]
        raw[name] = draw(f"{name}_raw", Normal(jnp.full((1, spec.width), mean), sd[:, None])).T
    if on.gate:
        raw["gate_intercept"] = draw("gate_intercept", Normal(*normal["gate_intercept"]))
        raw["gate_slope"] = jnp.log(draw("gate_slope", LogNormal(*normal["gate_slope"])))

    # The sites' own densities serve `Predictive`. The factor moves them to the values in the gauge.
    replaced = terms._replace(walls={}).log_prob(raw, jnp)
    if spec.theta_prior is not None:  # it gives θ its shape, and the tether gives it its spread
        own = {"theta": draw("theta_raw", spec.theta_prior, spec.data.n_llms)}
        spread = draw("theta_spread", LogNormal(0, 1))
        raw["theta"] = in_gauge(own, terms.share, True, jnp)["theta"] * spread ** (1 - terms.scaled)
        replaced -= 0.5 * ((terms.normals["theta"][1] - terms.tether) * raw["theta"] ** 2).sum()
    gauged, log_prior = gauged_log_prior(raw, spec.prior, spec.data.n_items)
    numpyro.factor("fleet_prior", log_prior - replaced)
    return gauged
