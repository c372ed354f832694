"""Terms for single answers: their log-likelihood, and replicates of them.

One observation is one LLM's answer to one item. A probability vector is one observation too. It
counts as `probability_weight` choices, so its replicate is the frequencies of that many draws.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int

from nrmjax.data.responses import Responses
from nrmjax.model.base import Design
from nrmjax.model.equations import option_masks
from nrmjax.model.observation import (
    Cells,
    ObservationRule,
    cell_log_likelihood,
    gather_cells,
    observe,
)
from nrmjax.progress import Tick
from nrmjax.sampling.posterior.groups import Datasets, drawn_models, settings_of


def reading_and_weight(groups: Datasets) -> tuple[ObservationRule, float]:
    settings = settings_of(groups)
    rule = ObservationRule(settings["unparsed"], settings["censored"])
    return rule, settings["prior"]["probability_weight"]


def trials(cells: Cells, probability_weight: float) -> Int[np.ndarray, "llms items"]:
    """The number of draws in each cell's replicate."""
    if cells.vector is None:
        return np.ones(cells.choice.shape, int)
    return np.where(cells.vector, max(round(float(probability_weight)), 1), 1)


def replicate(
    rng: np.random.Generator, probs: Float[np.ndarray, "*cells options"], n: np.ndarray
) -> Int[np.ndarray, "*cells options"]:
    """How often each option comes up in `n` draws."""
    # NumPy gives the last option whatever rounding leaves, and that must be one that exists.
    backwards = probs[..., ::-1].astype(float)
    return rng.multinomial(n, backwards / backwards.sum(-1, keepdims=True))[..., ::-1]


def pointwise_groups(
    groups: Datasets,
    data: Responses,
    per_chain: int,
    tick: Tick,
    *,
    log_likelihood: bool,
    predictive: bool,
) -> Datasets:
    rule, weight = reading_and_weight(groups)
    seen, cells, design = (
        rule.observed(data.choice),
        gather_cells(data, rule),
        Design.of(data),
    )
    fixed = jax.device_put((cells, design.key, design.n_options, weight))
    draws, models = drawn_models(groups, data, per_chain)
    chains, n = groups["posterior"]["chain"].to_numpy(), trials(cells, weight)[seen]
    total, rng = len(chains) * len(draws), np.random.default_rng([settings_of(groups)["seed"], 1])
    terms = np.empty((total * bool(log_likelihood), len(n)), np.float32)
    choices = np.empty((total * bool(predictive), len(n)), np.int8)
    for index, model in enumerate(models):
        tick("Pointwise terms", index, total)
        log_probs = model.log_probs()
        if log_likelihood:
            terms[index] = np.asarray(_terms(log_probs, *fixed))[seen]
        if predictive:
            counts = replicate(rng, np.exp(np.asarray(log_probs)[seen]), n)
            choices[index] = (counts + rng.random(counts.shape)).argmax(1)  # ties at random

    llm, item = np.nonzero(seen)
    where = {"llm_index": ("observation", llm), "item_index": ("observation", item)}
    where["observation"] = ("observation", np.arange(len(n)))

    def dataset(values: np.ndarray) -> xr.Dataset:
        variable = ("chain", "draw", "observation"), values.reshape(len(chains), len(draws), -1)
        return xr.Dataset({"choice": variable}, {"chain": chains, "draw": draws, **where})

    found = {"observed_data": xr.Dataset({"choice": ("observation", data.choice[seen])}, where)}
    if log_likelihood:
        found["log_likelihood"] = dataset(terms)
    if predictive:
        found["posterior_predictive"] = dataset(choices)
    return found


@jax.jit
def _terms(
    log_probs: Float[Array, "llms items options"], cells: Cells, key: Any, count: Any, weight: Any
) -> Float[Array, "llms items"]:
    is_key, exists = option_masks(key[None], count[None], log_probs.shape[-1])
    seen = observe(cells, is_key, exists, weight)
    return cell_log_likelihood(jnp.moveaxis(log_probs, -1, 0), seen)
