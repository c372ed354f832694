"""The posterior predictive check: each LLM's answers against replicates of them."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.model.observation import ObservationRule, gather_cells
from nrmjax.sampling.posterior.groups import (
    Datasets,
    drawn_models,
    item_labels,
    joint_draws,
    settings_of,
)
from nrmjax.sampling.posterior.pointwise import replicate, trials

STATISTICS = ("key_share", "distractor_fit", "benchmark_spread", "closest_llm")
_REPLICATES = 200
_MOST_CELLS = 100_000
_MOST_PARTNERS = 500


def predictive_check(groups: Datasets, data: Responses, seed: int) -> pd.DataFrame:
    settings = settings_of(groups)
    rule, weight = ObservationRule(settings["unparsed"]), settings["probability_weight"]
    _check_same(groups, data, *marks(data, rule.unparsed))
    items = _spread(data.n_items, max(_MOST_CELLS // data.n_llms, 100))
    width, key = int(data.n_options[items].max()), data.key[items]
    cells, seen = gather_cells(data, rule, items, width), rule.observed(data.choice[:, items])
    answers = (cells.choice[..., None] == np.arange(width)).astype(float)
    if cells.probs is not None:
        answers = np.moveaxis(cells.probs, 0, -1).astype(float)
    # Cells that do not say how the wrong mass is shared are left out of `distractor_fit`.
    whole = seen if cells.wrong is None else seen & ~cells.wrong
    if cells.unreported is not None:
        whole = whole & ~cells.unreported.any(0)
    benchmark = np.unique(data.benchmark[items], return_inverse=True)[1]
    in_benchmark = np.eye(benchmark.max() + 1, dtype=np.float32)[benchmark]
    at_key, partners = (slice(None), np.arange(len(key)), key), _spread(len(seen), _MOST_PARTNERS)
    count, per_benchmark = seen.sum(1), seen @ in_benchmark

    def measure(y: np.ndarray, p: np.ndarray) -> Float[np.ndarray, "statistics llms"]:
        distractors = p.copy()
        distractors[at_key] = 0
        likely = (y * distractors).sum(2) / np.maximum(distractors.sum(2), 1e-30)
        residual = seen * (y[at_key] - p[at_key])
        spread = _ratio((residual @ in_benchmark) ** 2, per_benchmark, 0).sum(1)
        unit = _ratio(residual, np.linalg.norm(residual, axis=1, keepdims=True), 0)
        alike = unit @ unit[partners].T
        alike[partners, np.arange(len(partners))] = -1
        return np.stack(
            [
                _ratio((seen * y[at_key]).sum(1), count),
                _ratio((whole * likely).sum(1), (whole * (y.sum(2) - y[at_key])).sum(1)),
                np.where((per_benchmark > 0).sum(1) > 1, np.sqrt(_ratio(spread, count)), np.nan),
                np.where(count > 0, alike.max(1), np.nan),
            ]
        )

    rng, n, pairs = np.random.default_rng(seed), trials(cells, weight), []
    for model in drawn_models(joint_draws(groups, _REPLICATES), data):
        probs = np.exp(np.asarray(model.block_log_probs(items)))[..., :width]
        pairs.append(
            [measure(y, probs) for y in (answers, replicate(rng, probs, n) / n[..., None])]
        )
    observed, expected = np.moveaxis(np.array(pairs), 1, 0)
    defined = ~np.isnan(observed + expected)
    above = (expected > observed + 1e-9) + 0.5 * (np.abs(expected - observed) <= 1e-9)
    columns = {"observed": observed, "expected": expected, "p_value": above}
    table = pd.DataFrame(
        {"model": np.repeat(data.models, len(STATISTICS)), "statistic": STATISTICS * data.n_llms}
        | {
            name: _ratio(np.where(defined, x, 0).sum(0), defined.sum(0)).T.ravel()
            for name, x in columns.items()
        }
    )
    return table.dropna(ignore_index=True)


def _check_same(groups: Datasets, data: Responses, credit: np.ndarray, seen: np.ndarray) -> None:
    facts = groups["constant_data"]
    ours = {
        "llm": data.models,
        "item": item_labels(data),
        "key": data.key,
        "n_options": data.n_options,
        "n_items": seen.sum(1),
    }
    right = np.nan_to_num(facts["accuracy"] * facts["n_items"])
    same = all(np.array_equal(facts[name], value) for name, value in ours.items())
    if not (same and np.allclose(right, credit.sum(1, dtype=float), 0, 0.01)):
        raise InputError(
            "These are not the responses that were sampled. Give the same LLMs, items and "
            "answers, in the same order."
        )


def _spread(total: int, most: int) -> np.ndarray:
    return np.linspace(0, total - 1, min(total, most)).round().astype(int)


def _ratio(top: np.ndarray, bottom: np.ndarray, empty: float = np.nan) -> np.ndarray:
    return np.where(bottom > 1e-9, top / np.maximum(bottom, 1e-9), empty)
