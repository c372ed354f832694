"""A finished run as named xarray datasets. docs/posterior.md has the layout."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

import nrmjax
from nrmjax.data.responses import LETTERS, UNPARSED, Responses
from nrmjax.models.base import Design
from nrmjax.models.llm_nrm import LLMNRM
from nrmjax.results.accuracy import expected_correct
from nrmjax.results.fit import Fit
from nrmjax.sampling.chains import Run
from nrmjax.sampling.trace import named_items

FORMAT_VERSION = 1
Groups = dict[str, xr.Dataset]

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


def build_groups(fit: Fit, run: Run) -> Groups:
    data, trace, plan = fit.responses, run.trace, run.plan
    coords = {
        "chain": np.arange(plan.chains),
        "draw": np.arange(trace.count),
        "llm": data.models,
        "item": item_labels(data),
        "option": list(LETTERS[: run.target.rows.width]),
        "statistic": ["mean", "sd", "r_hat"],
    }

    def dataset(values: Mapping[str, Any], *leading: str, **other_coords: Any) -> xr.Dataset:
        dims = LLM_DIMS | ITEM_DIMS
        found = xr.Dataset({k: ((*leading, *dims.get(k, ())), v) for k, v in values.items()})
        return found.assign_coords({dim: (coords | other_coords)[str(dim)] for dim in found.dims})

    llms, items = trace.named_llms(), named_items(trace.items)
    moments = named_items(np.stack(trace.item_moments()))
    groups = {
        "posterior": dataset(llms | items if trace.stride == 1 else llms, "chain", "draw"),
        "sample_stats": dataset(_statistics(run), "chain", "draw"),
        "item_summary": dataset(moments, "statistic"),
    }
    if trace.stride > 1:
        kept = coords["draw"][:: trace.stride]
        groups["item_posterior"] = dataset(items, "chain", "draw", draw=kept)

    means = {name: x.mean((0, 1), dtype=float) for name, x in llms.items()}
    means |= {name: moments[name][0] for name in ("slopes", "intercepts")}
    epsilon = run.target.rows.epsilon
    facts = _facts(fit, LLMNRM.from_parameters(Design.of(data), means, epsilon))
    groups["constant_data"] = xr.Dataset(facts, {dim: coords[dim] for dim in ("llm", "item")})
    settings = {
        "prior": run.target.prior.to_json(),
        "model": fit.settings.get("model", "llm-nrm"),
        "epsilon": epsilon,
        **fit.observation_rule._asdict(),
        **{k: getattr(plan, k) for k in ("warmup", "seed", "target_accept", "max_tree_depth")},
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


def settings_of(groups: Groups) -> dict[str, Any]:
    return json.loads(groups["posterior"].attrs["settings"])


def item_draws(groups: Groups) -> xr.Dataset:
    return groups.get("item_posterior", groups["posterior"])


def drawn_models(
    groups: Groups, data: Responses, per_chain: int, items: Any = slice(None)
) -> tuple[np.ndarray, Iterator[LLMNRM]]:
    """At most `per_chain` evenly spaced draws, and the model at each of them, chain by chain."""
    posterior, bank = groups["posterior"], item_draws(groups)
    draws = np.intersect1d(posterior["draw"], bank["draw"])
    draws = draws[:: -(-len(draws) // per_chain)]
    design, epsilon = Design.of(data)[items], settings_of(groups)["epsilon"]
    width = int(design.n_options.max())
    llms = {name: posterior[name].to_numpy() for name in LLM_DIMS if name in posterior}
    llms = {name: x[..., :width] if x.ndim == 4 else x for name, x in llms.items()}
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


def _statistics(run: Run) -> dict[str, np.ndarray]:
    """By ArviZ's names. The constants that the device leaves out are put back."""
    values, baseline = run.trace.statistics, run.target.baseline(run.metric).sum()
    steps = values["n_steps"].astype(int)
    return values | {
        "lp": values["lp"] - baseline,
        "energy": values["energy"] + baseline + run.target.free.sum() / 2,
        "n_steps": steps,
        "tree_depth": np.frexp(steps)[1].astype(int),
        "diverging": values["diverging"] > 0,
    }


def _facts(fit: Fit, mean_model: LLMNRM) -> dict[str, tuple[str, Any]]:
    """What the tables show beside the draws."""
    data, rule = fit.responses, fit.observation_rule
    count = rule.observed(data.choice).sum(1)
    covariance = fit.theta_covariance
    variance = np.full(data.n_llms, np.nan) if covariance is None else np.diag(covariance)
    per_llm = {
        "accuracy": data.correct.sum(1) / np.where(count > 0, count, np.nan),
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
        "n_options": data.n_options,
    }
    sides = {"llm": per_llm, "item": per_item}
    return {name: (dim, x) for dim, side in sides.items() for name, x in side.items()}
