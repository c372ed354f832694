"""A finished run as named xarray datasets. docs/formats/posterior.md has the layout."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpyro.diagnostics import split_gelman_rubin

import nrmjax
from nrmjax.data.credit import marks
from nrmjax.data.responses import LETTERS, UNPARSED, Responses
from nrmjax.fitting.accuracy import expected_correct
from nrmjax.fitting.cautions import before_fitting
from nrmjax.fitting.ranks import disputed_pairs
from nrmjax.fitting.result import Fit
from nrmjax.model.base import Design
from nrmjax.model.llm_nrm import EPSILON, LLMNRM, PARAMETERS
from nrmjax.sampling.adjustment import Theta
from nrmjax.sampling.drawing import Sampled
from nrmjax.sampling.models.spec import Spec

FORMAT_VERSION = 3
Datasets = dict[str, xr.Dataset]

ITEM_DIMS = {
    "slopes": ("item", "option"),
    "intercepts": ("item", "option"),
    "difficulty": ("item",),
    "discrimination": ("item",),
}
_DIMS = ITEM_DIMS | {
    "theta": ("llm",),
    "sharpness": ("llm",),
    "position_bias": ("llm", "option"),
    "fallback": ("llm", "option"),
    "position_mean": ("option",),
}
_UNLINKED = (
    "The LLMs did not all answer the same items. This model takes all items to be of one kind, so "
    "an LLM that was given easier ones can gain."
)


def build_groups(spec: Spec, sampled: Sampled, fit: Fit | None) -> Datasets:
    """`fit` is the default posterior's mode."""
    data, values, stride = spec.data, sampled.values, sampled.stride
    kept = {name: x[:, ::stride] for name, x in values.items()}
    each = [model.curve_summary() for model in drawn_models(kept | sampled.items, data)]
    shape = sampled.items["slopes"].shape[:3]
    items = sampled.items | {k: np.array([x[k] for x in each]).reshape(shape) for k in each[0]}
    moments = sampled.moments.copy()
    for name in items.keys() - moments.keys():
        x = items[name].astype(float)
        moments[name] = np.stack([x.mean((0, 1)), x.std((0, 1)), split_gelman_rubin(x)])

    reported = values if sampled.adjusted is None else values | {"theta": sampled.adjusted}
    groups = {
        "posterior": dataset(data, reported | items if stride == 1 else reported),
        "sample_stats": dataset(data, sampled.statistics),
        "item_summary": dataset(data, {name: moments[name] for name in ITEM_DIMS}, ["statistic"]),
    }
    if sampled.adjusted is not None:
        groups["raw_posterior"] = dataset(data, {"theta": values["theta"]})
    if stride > 1:
        draws = groups["posterior"]["draw"].to_numpy()[::stride]
        groups["item_posterior"] = dataset(data, items).assign_coords(draw=draws)

    means = {name: values[name].mean((0, 1), float) for name in values.keys() & PARAMETERS}
    means |= {name: moments[name][0] for name in sampled.items}
    theta = reported["theta"].reshape(-1, data.n_llms)
    coords = {"llm": data.models, "rival": data.models, "item": item_labels(data)}
    facts = _facts(spec, fit, LLMNRM.for_data(data, **means), theta)
    groups["constant_data"] = xr.Dataset(facts, coords)
    seen = spec.rule.observed(data.choice)
    ragged = (seen[seen.any(1)] != seen.any(0)).any()
    settings = {
        "recipe": spec.recipe,
        "prior": None if spec.plain else spec.prior.to_json(),
        "probability_weight": spec.prior.probability_weight if data.probs is not None else None,
        "model": fit and fit.settings.get("model"),
        "epsilon": EPSILON,
        "link": fit.link_summary if fit else _UNLINKED if ragged else None,
        "notes": fit.notes if fit else before_fitting(data, spec.rule).notes,
        "other_modes": [],
    }
    groups["posterior"].attrs = {
        "format_version": FORMAT_VERSION,
        "nrmjax_version": nrmjax.__version__,
        "inference_library": "numpyro",
        "settings": json.dumps(settings | spec.rule._asdict() | sampled.settings),
    }
    return groups


def dataset(data: Responses, values: Mapping[str, Any], leading: Any = ("chain", "draw")) -> Any:
    """Arrays with their dimensions named. Those of a user's own sites are named by their size."""
    by_size = {(data.n_llms,): ("llm",), (data.n_items,): ("item",)}
    variables = {}
    for name, x in values.items():
        rest = x.shape[len(leading) :]
        dims = _DIMS.get(name) or (len(by_size) == 2 and by_size.get(rest))
        variables[name] = (*leading, *(dims or [f"{name}_dim_{n}" for n in range(len(rest))])), x
    labels = {"llm": data.models, "item": item_labels(data), "statistic": ["mean", "sd", "r_hat"]}
    labels["option"] = list(LETTERS[: data.n_options.max()])
    found = xr.Dataset(variables)
    return found.assign_coords(
        {k: labels.get(str(k), np.arange(n)) for k, n in found.sizes.items()}
    )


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


def joint_draws(groups: Datasets, most: int | None = None) -> xr.Dataset:
    """Evenly spaced draws of all parameters, which go together. `most` is over all chains."""
    posterior, bank = groups["posterior"], item_draws(groups)
    draws = np.intersect1d(posterior["draw"], bank["draw"])
    if most:
        draws = draws[:: -(-len(draws) // max(most // posterior.sizes["chain"], 1))]
    theta = groups.get("raw_posterior", posterior)["theta"]
    return posterior.assign(theta=theta).sel(draw=draws).assign(bank[[*ITEM_DIMS]].sel(draw=draws))


def drawn_models(draws: Mapping[Any, Any], data: Responses) -> Iterator[LLMNRM]:
    """The model at each draw, chain by chain."""
    design, values = Design.of(data), {k: np.asarray(draws[k]) for k in PARAMETERS if k in draws}
    for at in np.ndindex(values["theta"].shape[:2]):
        yield LLMNRM.from_parameters(design, {k: x[at] for k, x in values.items()}, EPSILON)


def _facts(spec: Spec, fit: Fit | None, mean_model: LLMNRM, theta: np.ndarray) -> dict[str, Any]:
    """What the tables show beside the draws."""
    data, rule = spec.data, spec.rule
    marked, covariance = marks(data, rule.unparsed), fit and fit.theta_covariance
    error = np.full(data.n_llms, np.nan) if covariance is None else np.sqrt(np.diag(covariance))
    covariance = np.cov(theta.T) if covariance is None else covariance
    disputed = disputed_pairs(theta.mean(0, float), covariance, marked, data.clusters)
    flags = (fit or before_fitting(data, rule)).flags
    per_llm = {
        "accuracy": marked.accuracy(),
        "expected_accuracy": expected_correct(mean_model, data, rule).sum(1) / data.n_items,
        "n_items": marked.counts.sum(1),
        "n_unparsed": (data.choice == UNPARSED).sum(1),
        "fit_theta_se": error,
        "flags": np.array(["; ".join(flags.get(name, [])) for name in data.models]),
    }
    per_item = {
        "item_id": data.items,
        "benchmark": data.benchmark,
        "key": data.key,
        "scored": data.scored,
        "n_options": data.n_options,
    }
    per_pair = {"disputed": disputed | fit.disputed if fit else disputed}
    sides = {"llm": per_llm, "item": per_item, ("llm", "rival"): per_pair}
    return {name: (dim, x) for dim, side in sides.items() for name, x in side.items()}
