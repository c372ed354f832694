"""Terms for single answers: their log-likelihood, and replicates of them.

One observation is one LLM's answer to one item. A probability vector is one observation too. Its
term is Σ y log p whatever it counted for in the posterior, so that models can be compared. Its
replicate is the frequencies of as many draws as it counted for.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int

from nrmjax.model.equations import option_masks
from nrmjax.model.observation import Cells, cell_log_likelihood, gather_cells, observe
from nrmjax.progress import Tick
from nrmjax.sampling.models.spec import Spec
from nrmjax.sampling.posterior.groups import Datasets, drawn_models


def trials(cells: Cells, probability_weight: float | None) -> Int[np.ndarray, "llms items"]:
    """The number of draws in each cell's replicate."""
    if cells.vector is None:
        return np.ones(cells.choice.shape, int)
    return np.where(cells.vector, max(round(probability_weight or 1), 1), 1)


def replicate(
    rng: np.random.Generator, probs: Float[np.ndarray, "*cells options"], n: np.ndarray
) -> Int[np.ndarray, "*cells options"]:
    """How often each option comes up in `n` draws."""
    # NumPy gives the last option whatever rounding leaves, and that must be one that exists.
    backwards = probs[..., ::-1].astype(float)
    return rng.multinomial(n, backwards / backwards.sum(-1, keepdims=True))[..., ::-1]


def pointwise_groups(
    spec: Spec, draws: xr.Dataset, names: list[str], seed: int, tick: Tick
) -> Datasets:
    """`observed_data`, and the named groups: `log_likelihood`, or any other for replicates."""
    data, rng = spec.data, np.random.default_rng([seed, 1])
    seen, cells = spec.rule.observed(data.choice), gather_cells(data, spec.rule)
    fixed = jax.device_put((cells, data.key, data.n_options))
    n = trials(cells, spec.prior.probability_weight)[seen]
    shape = draws.sizes["chain"], draws.sizes["draw"], len(n)
    found = {x: np.empty(shape, np.float32 if x == "log_likelihood" else np.int8) for x in names}
    for index, model in enumerate(drawn_models(draws, data)):
        tick("Pointwise terms", index, shape[0] * shape[1])
        log_probs, at = model.log_probs(), divmod(index, shape[1])
        for name, values in found.items():
            if name == "log_likelihood":
                values[at] = np.asarray(_terms(log_probs, *fixed))[seen]
            else:
                counts = replicate(rng, np.exp(np.asarray(log_probs)[seen]), n)
                values[at] = (counts + rng.random(counts.shape)).argmax(1)  # ties at random

    llm, item = np.nonzero(seen)
    where = {"llm_index": llm, "item_index": item, "observation": np.arange(len(n))}
    where = {name: ("observation", x.astype(np.int32)) for name, x in where.items()}
    coords, dims = (
        where | {x: draws[x] for x in ("chain", "draw")},
        ("chain", "draw", "observation"),
    )
    groups = {name: xr.Dataset({"choice": (dims, x)}, coords) for name, x in found.items()}
    return groups | {"observed_data": xr.Dataset({"choice": (dims[2], data.choice[seen])}, where)}


@jax.jit
def _terms(
    log_probs: Float[Array, "llms items options"], cells: Cells, key: Any, count: Any
) -> Float[Array, "llms items"]:
    is_key, exists = option_masks(key[None], count[None], log_probs.shape[-1])
    return cell_log_likelihood(jnp.moveaxis(log_probs, -1, 0), observe(cells, is_key, exists))
