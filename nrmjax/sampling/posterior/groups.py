"""A finished run as named xarray datasets. docs/formats/posterior.md has the layout."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import nrmjax
from nrmjax.data.responses import LETTERS, UNPARSED, Responses
from nrmjax.errors import InputError
from nrmjax.fitting.accuracy import expected_correct
from nrmjax.fitting.ranks import disputed_pairs
from nrmjax.fitting.result import Fit
from nrmjax.model.base import Design
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.sampling.adjustment import Theta, adjusted
from nrmjax.sampling.chains import Sampler
from nrmjax.sampling.trace import named_items

FORMAT_VERSION = 2
Datasets = dict[str, xr.Dataset]

LLM_DIMS = {
    "theta": ("llm",),
    "sharpness": ("llm",),
    "position_bias": ("llm", "option"),
    "fallback": ("llm", "option"),
    "gate_intercept": (),
    "gate_slope": (),
}
ITEM_DIMS = {
    "slopes": ("item", "option"),
    "intercepts": ("item", "option"),
    "difficulty": ("item",),
    "discrimination": ("item",),
}


class Sampled(NamedTuple):
    """Raw draws without names. Every array but `item_summary` has chains, then draws, first."""

    llms: dict[str, np.ndarray]
    items: dict[str, np.ndarray]  # of every `stride`-th draw
    stride: int
    item_summary: np.ndarray
    statistics: dict[str, np.ndarray]
    settings: dict[str, Any]

    @classmethod
    def of(cls, sampler: Sampler) -> "Sampled":
        trace, target, values = sampler.trace, sampler.target, sampler.trace.statistics
        baseline, steps = target.baseline(sampler.metric).sum(), values["n_steps"].astype(int)
        # By ArviZ's names. The constants that the device leaves out are put back.
        statistics = values | {
            "lp": values["lp"] - baseline,
            "energy": values["energy"] + baseline + target.size / 2,
            "n_steps": steps,
            "tree_depth": np.frexp(steps)[1].astype(int),
            "diverging": values["diverging"] > 0,
        }
        names = "warmup", "seed", "target_accept", "max_tree_depth"
        settings = {name: getattr(sampler.plan, name) for name in names}
        items = named_items(trace.items), trace.stride, trace.item_summary()
        return cls(trace.named_llms(), *items, statistics, settings)


def with_posterior(fit: Fit) -> Fit:
    """The fit, or an error that says why it has no posterior here."""
    if not isinstance(fit.model, LLMNRM):
        name = fit.settings.get("model", type(fit.model).__name__)
        reason = f"is of the model {name!r}, and only the LLM-NRM family can be sampled"
    elif fit.prior is None:
        reason = "used the paper's recipe, which has no proper prior and so no posterior"
    elif fit.model.offsets is not None:
        reason = "has an ability per benchmark, and `sample` has one ability per LLM"
    elif "anchor" in fit.settings:
        reason = "is on another fit's scale, and `sample` centres θ on its own fleet"
    else:
        return fit
    raise InputError(f"This fit {reason}. Give its responses, or a default fit of them.")


def reported_theta(fit: Fit, raw: Theta) -> Theta:
    """The draws, with the fit's scale and covariance if it has one."""
    if fit.theta_covariance is None:
        return raw
    assert fit.prior is not None
    share = fit.prior.measured.share(fit.prior.probability_weight)
    return adjusted(raw, fit.theta, fit.theta_covariance, share)


def build_groups(fit: Fit, sampled: Sampled) -> Datasets:
    assert isinstance(fit.model, LLMNRM) and fit.prior is not None
    data, raw, items = fit.responses, sampled.llms["theta"], sampled.items
    coords = {
        "chain": np.arange(raw.shape[0]),
        "draw": np.arange(raw.shape[1]),
        "llm": data.models,
        "rival": data.models,
        "item": item_labels(data),
        "option": list(LETTERS[: data.n_options.max()]),
        "statistic": ["mean", "sd", "r_hat"],
    }

    def dataset(values: Mapping[str, Any], *leading: str, **other_coords: Any) -> xr.Dataset:
        dims = LLM_DIMS | ITEM_DIMS
        found = xr.Dataset({k: ((*leading, *dims.get(k, ())), v) for k, v in values.items()})
        return found.assign_coords({dim: (coords | other_coords)[str(dim)] for dim in found.dims})

    theta, moments = reported_theta(fit, raw), named_items(sampled.item_summary)
    llms = sampled.llms | {"theta": theta}
    groups = {
        "posterior": dataset(llms | items if sampled.stride == 1 else llms, "chain", "draw"),
        "sample_stats": dataset(sampled.statistics, "chain", "draw"),
        "item_summary": dataset(moments, "statistic"),
    }
    if fit.theta_covariance is not None:
        groups["raw_posterior"] = dataset({"theta": raw}, "chain", "draw")
    if sampled.stride > 1:
        kept = coords["draw"][:: sampled.stride]
        groups["item_posterior"] = dataset(items, "chain", "draw", draw=kept)

    means = {name: x.mean((0, 1), dtype=float) for name, x in sampled.llms.items()}
    means |= {name: moments[name][0] for name in ("slopes", "intercepts")}
    mean_model = LLMNRM.from_parameters(Design.of(data), means, fit.model.epsilon)
    groups["constant_data"] = xr.Dataset(
        _facts(fit, mean_model, theta.mean((0, 1), dtype=float)),
        {dim: coords[dim] for dim in ("llm", "rival", "item")},
    )
    settings = {
        "prior": fit.prior.to_json(),
        "model": fit.settings.get("model", "llm-nrm"),
        "epsilon": fit.model.epsilon,
        **fit.observation_rule._asdict(),
        **sampled.settings,
        "notes": fit.notes,
    }
    groups["posterior"].attrs = {
        "format_version": FORMAT_VERSION,
        "nrmjax_version": nrmjax.__version__,
        "inference_library": "numpyro",
        "settings": json.dumps(settings),
    }
    return groups


def item_labels(data: Responses) -> np.ndarray:
    """The items' ids, with their benchmarks if the ids alone are not distinct."""
    if len(set(data.items.tolist())) == data.n_items:
        return data.items
    return np.array([f"{b} › {i}" for b, i in zip(data.benchmark, data.items, strict=True)])


def settings_of(groups: Datasets) -> dict[str, Any]:
    return json.loads(groups["posterior"].attrs["settings"])


def raw_theta(groups: Datasets) -> Theta:
    """The draws of θ as the sampler made them, which go with those of the other parameters."""
    return groups.get("raw_posterior", groups["posterior"])["theta"].to_numpy()


def item_draws(groups: Datasets) -> xr.Dataset:
    return groups.get("item_posterior", groups["posterior"])


def drawn_models(
    groups: Datasets, data: Responses, per_chain: int, items: Any = slice(None)
) -> tuple[np.ndarray, Iterator[LLMNRM]]:
    """At most `per_chain` evenly spaced draws, and the model at each of them, chain by chain."""
    posterior, bank = groups["posterior"], item_draws(groups)
    draws = np.intersect1d(posterior["draw"], bank["draw"])
    draws = draws[:: -(-len(draws) // per_chain)]
    design, epsilon = Design.of(data)[items], settings_of(groups)["epsilon"]
    width = int(design.n_options.max())
    llms = {name: posterior[name].to_numpy() for name in LLM_DIMS if name in posterior}
    llms = {name: x[..., :width] if x.ndim == 4 else x for name, x in llms.items()}
    llms["theta"] = raw_theta(groups)
    slopes, intercepts = bank["slopes"].to_numpy(), bank["intercepts"].to_numpy()
    places = [group.get_index("draw").get_indexer(draws) for group in (posterior, bank)]

    def models() -> Iterator[LLMNRM]:
        for chain in range(posterior.sizes["chain"]):
            for n, m in zip(*places, strict=True):
                values = {name: x[chain, n] for name, x in llms.items()}
                values["slopes"] = slopes[chain, m][items, :width]
                values["intercepts"] = intercepts[chain, m][items, :width]
                yield LLMNRM.from_parameters(design, values, epsilon)

    return draws, models()


def _facts(fit: Fit, mean_model: LLMNRM, theta: np.ndarray) -> dict[str, tuple[Any, Any]]:
    """What the tables show beside the draws."""
    data, rule = fit.responses, fit.observation_rule
    count = rule.observed(data.choice).sum(1)
    covariance, disputed = fit.theta_covariance, fit.disputed
    if covariance is not None:  # the posterior mean may order a pair that the fit does not
        disputed = disputed | disputed_pairs(theta, covariance, fit.marks(), data.clusters)
    variance = np.full(data.n_llms, np.nan) if covariance is None else np.diag(covariance)
    per_llm = {
        "accuracy": fit.marks().accuracy(),
        "expected_accuracy": expected_correct(mean_model, data, rule).sum(1) / data.n_items,
        "n_items": count,
        "n_unparsed": (data.choice == UNPARSED).sum(1),
        "fit_theta_se": np.sqrt(variance),
        "flags": np.array(["; ".join(fit.flags.get(name, [])) for name in data.models]),
    }
    per_item = {
        "item_id": data.items,
        "benchmark": data.benchmark,
        "key": data.key,
        "scored": data.scored,
        "n_options": data.n_options,
    }
    sides = {"llm": per_llm, "item": per_item, ("llm", "rival"): {"disputed": disputed}}
    return {name: (dim, x) for dim, side in sides.items() for name, x in side.items()}
