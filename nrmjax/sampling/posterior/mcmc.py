"""The draws of a user's own NumPyro model, as the groups that `sample` would give."""

from typing import Any

import numpy as np
from numpyro.infer import MCMC

from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.fitting.result import Fit
from nrmjax.model.llm_nrm import PARAMETERS
from nrmjax.sampling.adjustment import Adjustment
from nrmjax.sampling.choice import Choice
from nrmjax.sampling.posterior.groups import ITEM_DIMS, Datasets, Sampled, build_groups

_RAW = tuple(f"{name}_raw" for name in (*PARAMETERS, "log_sharpness"))


def mcmc_groups(mcmc: Any, source: Any) -> Datasets:
    """The user's own sites join `posterior`, and so the verdict."""
    ran = isinstance(mcmc, MCMC) and mcmc.last_state is not None
    found = mcmc.get_samples(group_by_chain=True) if ran else {}
    draws = {name: np.asarray(x) for name, x in found.items() if not name.startswith(_RAW)}
    if not {"theta", *ITEM_DIMS} <= draws.keys() or draws["theta"].shape[1] < 10:
        raise InputError(
            "Give the result of `sample` alone, or a fit with an MCMC that has made 10 draws or "
            "more. Run that on a model that calls nrmjax.numpyro_model outside any scope."
        )
    weight = draws.pop("probability_weight", None)  # which only the plain model has
    if weight is None and isinstance(source, Fit):
        spec, fit = Choice(source, "default").spec(), source
    elif weight is not None and isinstance(source, Fit | Responses):
        spec, fit = Choice(source, "paper", probability_weight=weight.item(0)).spec(), None
    else:
        raise InputError("Give this MCMC together with nrmjax.fit(data).")
    (chains, length, n_llms), n_items = draws["theta"].shape, draws["difficulty"].shape[2]
    if (n_llms, n_items) != spec.data.choice.shape:
        raise InputError(
            f"The draws are of {n_llms} LLMs and {n_items} items, and the fit of "
            f"{spec.data.n_llms} and {spec.data.n_items}. Give the fit of the responses that were "
            "sampled."
        )
    items = {name: draws[name] for name in ("slopes", "intercepts")}
    extra = mcmc.get_extra_fields(group_by_chain=True)
    statistics = {"diverging": np.asarray(extra.get("diverging", np.zeros((chains, length), bool)))}
    settings = {"warmup": mcmc.num_warmup, "seed": 0, "target_accept": None, "max_tree_depth": None}
    adjusted = None
    if fit and fit.theta_covariance is not None:
        adjusted = Adjustment(spec, fit).of_extension(draws["theta"])
    values = {name: x for name, x in draws.items() if name not in ITEM_DIMS}
    return build_groups(spec, Sampled(values, items, 1, {}, statistics, settings, adjusted), fit)
