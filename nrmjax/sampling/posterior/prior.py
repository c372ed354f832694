"""Draws from the plain model's prior, and the answers that they would give."""

from typing import Any

import jax
import numpy as np
from numpyro import handlers

from nrmjax.compute.compiling import Kernel
from nrmjax.model.base import Design
from nrmjax.progress import Tick
from nrmjax.sampling.models.plain import parameters
from nrmjax.sampling.models.spec import HYPERPARAMETERS, Spec
from nrmjax.sampling.posterior.groups import Datasets, dataset
from nrmjax.sampling.posterior.pointwise import pointwise_groups

_DRAWS, _MOST_CELLS = 200, 50_000_000


def prior_groups(spec: Spec, seed: int, tick: Tick) -> Datasets:
    data = spec.data
    count = int(np.clip(_MOST_CELLS // data.choice.size, 4, _DRAWS))
    keys = np.random.default_rng([seed, 3]).integers(2**32, size=(count, 2), dtype=np.uint32)
    facts = data.key, data.n_options, data.positional
    theta_prior = jax.tree.map(np.asarray, spec.theta_prior)
    drawn = _draws((data.n_llms, spec.width, spec.switches), theta_prior, facts, keys)
    prior = dataset(data, {name: np.asarray(x)[None] for name, x in drawn.items()})
    return {"prior": prior} | pointwise_groups(spec, prior, ["prior_predictive"], seed, tick)


@Kernel.unoptimised_below(np.inf)
def _draws(shape: Any, theta_prior: Any, facts: Any, keys: Any) -> dict[str, Any]:
    n_llms, width, switches = shape

    def one(key: Any) -> dict[str, Any]:
        with (
            handlers.seed(rng_seed=jax.random.wrap_key_data(key, impl="threefry2x32")),
            handlers.trace() as sites,
        ):
            values = parameters(n_llms, width, switches, theta_prior, Design(*facts))
        return values | {name: sites[name]["value"] for name in HYPERPARAMETERS}

    return jax.vmap(one)(keys)
