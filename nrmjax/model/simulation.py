"""Simulated fleets, with the parameters that made them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from nrmjax.data.limits import MAX_OPTIONS, check_size
from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError
from nrmjax.model.base import Design
from nrmjax.model.llm_nrm import EPSILON, LLMNRM, VARIANTS


@dataclasses.dataclass(frozen=True)
class Simulation:
    """Simulated `responses`, and the model that is their `truth`, in the default fit's gauge."""

    responses: Responses
    truth: LLMNRM


def simulate(
    n_llms: int = 40,
    n_items: int = 2000,
    *,
    n_options: int | Sequence[int] = 4,
    kind: str = "probs",
    model: str = "llm-nrm",
    noise: float = 0.5,
    missing: float = 0.0,
    n_benchmarks: int = 4,
    offset_sd: float = 0.0,
    seed: int = 0,
) -> Simulation:
    """Draw a fleet and a bank, and let the fleet answer.

    Args:
        n_llms: The number of LLMs.
        n_items: The number of items.
        n_options: The options per item, or counts to draw from with equal chance.
        kind: "probs", "choice" (one draw from each distribution), or "mixed" (every second LLM
            gives choices).
        model: "llm-nrm", "no-gate", "no-sharpness", "no-bias" or "bock".
        noise: The standard deviation of normal noise on the logits of probability vectors.
        missing: The share of cells left unasked, at random.
        n_benchmarks: The number of benchmarks to deal the items into.
        offset_sd: The spread of each LLM's ability from one benchmark to another.
        seed: The random seed.
    """
    counts = np.atleast_1d(n_options)
    for fine, problem in (
        (n_llms >= 2 and n_items >= 1, "it needs at least 2 LLMs and 1 item"),
        (counts.size and counts.min() >= 2, f"n_options must be 2 to {MAX_OPTIONS}"),
        (kind in ("probs", "choice", "mixed"), "kind must be 'probs', 'choice' or 'mixed'"),
        (model in VARIANTS, f"model must be one of {', '.join(VARIANTS)}"),
        (min(noise, offset_sd) >= 0, "noise and offset_sd must be 0 or more"),
        (0 <= missing < 1, "missing must be in [0, 1)"),
        (n_benchmarks >= 1, "n_benchmarks must be 1 or more"),
    ):
        if not fine:
            raise InputError(f"Cannot simulate: {problem}.")
    check_size(1, 1, counts.max())
    check_size(n_llms, n_items, None if kind == "choice" else counts.max())

    rng = np.random.default_rng(seed)
    truth = _draw_parameters(rng, n_llms, rng.choice(counts, n_items), model)
    benchmark = [f"benchmark-{i % n_benchmarks}" for i in range(n_items)]
    if offset_sd > 0:
        truth = _add_offsets(rng, truth, np.unique(benchmark, return_inverse=True)[1], offset_sd)
    choice = np.full((n_llms, n_items), MISSING, np.int8)
    probs = None if kind == "choice" else np.empty((n_llms, *truth.slopes.shape), np.float32)
    for items, p in truth.prediction_blocks():
        if kind != "probs":
            cumulative = p.cumsum(-1)
            draws = rng.random((*p.shape[:2], 1)) * cumulative[..., -1:]
            choice[:, items] = (cumulative < draws).sum(-1)
        if probs is not None:
            probs[:, items] = p * np.exp(noise * rng.standard_normal(p.shape, np.float32))
    for j in range(n_llms):
        unasked = rng.random(n_items) < missing
        choice[j, unasked] = MISSING
        if probs is not None:
            probs[j, unasked | (kind == "mixed" and j % 2 == 1)] = np.nan
    responses = Responses.from_arrays(
        probs=probs,
        choice=choice,
        key=truth.design.key,
        n_options=truth.design.n_options,
        benchmark=benchmark,
        copy=False,
    )
    return Simulation(responses, truth)


def _add_offsets(rng: np.random.Generator, truth: LLMNRM, group: np.ndarray, sd: float) -> LLMNRM:
    """θ stays the mean ability; an offset that all LLMs share would belong to the items."""
    offsets = rng.normal(0, sd, (len(truth.theta), group.max() + 1))
    offsets -= offsets[:, group].mean(1, keepdims=True)
    values = truth.parameters() | {"offsets": offsets - offsets.mean(0)}
    return LLMNRM.from_parameters(dataclasses.replace(truth.design, group=group), values, EPSILON)


def _draw_parameters(
    rng: np.random.Generator, n_llms: int, n_options: np.ndarray, model: str
) -> LLMNRM:
    n_items, width, on = len(n_options), n_options.max(), VARIANTS[model]
    key = rng.integers(n_options)
    exists = np.arange(width) < n_options[:, None]

    def item_term(mean: float, sd: float) -> np.ndarray:
        x = exists * (mean * (np.arange(width) == key[:, None]) + rng.normal(0, sd, exists.shape))
        return x - exists * x.sum(1, keepdims=True) / n_options[:, None]

    def position_term(sd: float) -> np.ndarray:
        x = rng.normal(0, sd, (n_llms, width))
        return x - x.mean(1, keepdims=True)

    theta, sharpness = rng.normal(size=n_llms), rng.lognormal(0, 0.3, n_llms)
    bias, fallback = position_term(0.3), position_term(0.8)
    values = {
        "theta": (theta - theta.mean()) / theta.std(),
        "slopes": item_term(1.0, 0.5),
        "intercepts": item_term(1.8, 1.0),
        "sharpness": sharpness / np.sqrt(np.mean(sharpness**2)) if on.sharpness else None,
        "position_bias": bias - bias.mean(0) if on.position_bias else None,
    }
    if on.gate:
        values |= {"fallback": fallback, "gate_intercept": -2.0, "gate_slope": 1.0}
    return LLMNRM.from_parameters(Design(key, n_options, np.ones(n_items, bool)), values, EPSILON)
