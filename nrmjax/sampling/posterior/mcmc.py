"""The draws of a user's own NumPyro model, as the groups that `sample` would give."""

from typing import Any

import numpy as np
from numpyro.infer import MCMC

from nrmjax.errors import InputError
from nrmjax.fitting.result import Fit
from nrmjax.sampling.model import RAW_SITES
from nrmjax.sampling.posterior.groups import (
    ITEM_DIMS,
    LLM_DIMS,
    Datasets,
    Sampled,
    build_groups,
    with_posterior,
)
from nrmjax.sampling.trace import Moments, item_summary


def mcmc_groups(mcmc: Any, fit: Any) -> Datasets:
    """The user's own sites join `posterior`, and so the verdict."""
    if not (isinstance(mcmc, MCMC) and isinstance(fit, Fit)):
        raise InputError(
            "Give a NumPyro MCMC together with nrmjax.fit(data), or the result of `sample` alone; "
            f"not {type(mcmc).__name__} with {type(fit).__name__}."
        )
    fit, data = with_posterior(fit), fit.responses
    found = {} if mcmc.last_state is None else mcmc.get_samples(group_by_chain=True)
    draws = {name: np.asarray(x) for name, x in found.items() if name not in RAW_SITES.values()}
    if not {"theta", *ITEM_DIMS} <= draws.keys() or draws["theta"].shape[1] < 10:
        raise InputError(
            "This MCMC has no draws of `numpyro_model`, or fewer than 10. Run it on a model that "
            "calls nrmjax.numpyro_model outside any scope."
        )
    (chains, length, n_llms), n_items = draws["theta"].shape, draws["difficulty"].shape[2]
    if (n_llms, n_items) != (data.n_llms, data.n_items):
        raise InputError(
            f"The draws are of {n_llms} LLMs and {n_items} items, and the fit of {data.n_llms} and "
            f"{data.n_items}. Give the fit of the responses that were sampled."
        )
    llms = {name: draws.pop(name) for name in LLM_DIMS if name in draws}
    items = {name: draws.pop(name) for name in ITEM_DIMS}
    table = np.concatenate([x.reshape(chains, length, n_items, -1) for x in items.values()], 3)
    halves = [(x.mean(1, float), x.var(1, float)) for x in np.split(table, [length // 2], 1)]
    summary = item_summary(Moments(*np.swapaxes(halves, 0, 1)), length)
    extra = mcmc.get_extra_fields(group_by_chain=True)
    statistics = {"diverging": np.asarray(extra.get("diverging", np.zeros((chains, length), bool)))}
    settings = {"warmup": mcmc.num_warmup, "seed": 0, "target_accept": None, "max_tree_depth": None}
    groups = build_groups(fit, Sampled(llms, items, 1, summary, statistics, settings))

    named = {(n_llms,): ["llm"], (n_items,): ["item"]} if n_llms != n_items else {}
    for name, x in draws.items():
        dims = named.get(x.shape[2:], [f"{name}_dim_{axis}" for axis in range(x.ndim - 2)])
        groups["posterior"][name] = ("chain", "draw", *dims), x
    return groups
