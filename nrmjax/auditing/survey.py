"""One pass over every cell, setting a fit's predictions beside the answers.

It is NumPy throughout, since every `nrmjax fit` pays for it and blocks come in many shapes.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Float16, Float32, Int

from nrmjax.auditing.votes import at_key, item_blocks
from nrmjax.data.credit import vectors
from nrmjax.errors import InputError
from nrmjax.fitting.result import Fit
from nrmjax.model import equations
from nrmjax.model.llm_nrm import LLMNRM

_PANEL = 200

# Items, their option probabilities, and the gate if there is one.
Block = tuple[np.ndarray, Float32[np.ndarray, "options llms items"], np.ndarray | None]


@dataclasses.dataclass(frozen=True)
class Survey:
    """What the profiles and the bank's measures need of the cells.

    Attributes:
        seen: The cells that the fit used.
        lead: The predicted log-odds of a right answer, before any calibration.
        fallback_share: Each LLM's mean gate, over its answers.
        position_information: How much each LLM's answers say of each position's appeal.
        panel: The LLMs, spread over the ability range, on which dimensions are counted.
        explained: The sum of squares between them that θ predicts, in the key's probability.
        residual_products: The cross-products of their residuals, each times the root of its LLM's
            weight; then the same with random signs.
    """

    seen: Bool[np.ndarray, "llms items"]
    lead: Float16[np.ndarray, "llms items"]
    fallback_share: Float[np.ndarray, " llms"]
    position_information: Float[np.ndarray, "options llms"]
    panel: Int[np.ndarray, " panel"]
    explained: float
    residual_products: Float[np.ndarray, "2 panel panel"]


def check_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise InputError(
            f"Expected a Fit, not {type(fit).__name__}. Make one with nrmjax.fit or nrmjax.load."
        )


def survey(fit: Fit) -> Survey:
    data, theta = fit.responses, fit.theta
    seen = fit.observation_rule.observed(data.choice)
    count, width, vector = seen.sum(1), int(data.n_options.max()), vectors(data)
    n_active = int((count > 0).sum())
    ranked = np.flatnonzero(count)[np.argsort(theta[count > 0], kind="stable")]
    panel = ranked[np.linspace(0, n_active - 1, min(n_active, _PANEL)).round().astype(int)]
    greedy = (2 * vector.sum(1) > count)[:, None]
    given = fit.marks().credit[panel]  # what each answer put on the key
    if data.probs is not None:
        keys = np.arange(data.n_items) * data.probs.shape[2] + data.key
        for row, j in zip(given, panel, strict=True):
            np.copyto(row, data.probs[j].take(keys), where=vector[j])

    weight = fit.weights[panel].astype(np.float32)
    root, lead = np.sqrt(weight)[:, None], np.empty(seen.shape, np.float16)
    fallback, information = np.zeros(data.n_llms), np.zeros((width, data.n_llms))
    explained, products = 0.0, np.zeros((2, len(panel), len(panel)))
    rng = np.random.default_rng(0)
    for items, p, gate in predictions(fit):
        here = seen.take(items, 1).astype(np.float32)
        is_key = np.arange(len(p))[:, None, None] == data.key[items]
        p *= here
        information[: len(p)] += (p - p * p) @ data.positional[items].astype(np.float32)
        if gate is not None:
            fallback += (gate * here).sum(1)

        on_key = at_key(p, is_key)
        p *= ~is_key
        rivals = np.where(greedy, p.max(0), p.sum(0))
        lead[:, items] = np.log((on_key + 1e-9) / (rivals + 1e-9))

        on_key, here = on_key[panel], here[panel]
        size = np.maximum(weight @ here, np.float32(1e-9))
        explained += float((weight @ np.square(on_key - here * (weight @ on_key / size))).sum())
        residual = given.take(items, 1) - on_key
        residual = root * (residual - here * (weight @ residual / size))
        flipped = residual * (2 * rng.integers(2, size=residual.shape, dtype=np.int8) - 1)
        products += residual @ residual.T, flipped @ flipped.T
    return Survey(
        seen=seen,
        lead=lead,
        fallback_share=fallback / np.maximum(count, 1),
        position_information=information,
        panel=panel,
        explained=explained,
        residual_products=products,
    )


def predictions(fit: Fit) -> Iterator[Block]:
    """The fit's probabilities by blocks of `item_blocks`: from θ alone, without any offsets."""
    data, model = fit.responses, fit.model
    if type(model) is LLMNRM:
        yield from _nominal_predictions(fit, model)
        return
    for run, probs in model.prediction_blocks():
        for items, width in item_blocks(data.n_options, depth=data.n_llms, within=run):
            block = probs[:, items - (run.start or 0), :width]
            yield items, np.moveaxis(block, -1, 0).astype(np.float32, "C"), None


def _nominal_predictions(fit: Fit, model: LLMNRM) -> Iterator[Block]:
    """In NumPy, since the blocks come in many shapes."""
    data, host = fit.responses, jax.tree.map(lambda x: np.asarray(x, np.float32), model)
    llm, gated = host.traits(), model.switches.gate
    difficulty = np.asarray(model.difficulty(), np.float32) if gated else None
    for items, width in item_blocks(data.n_options, depth=data.n_llms):
        traits = jax.tree.map(lambda x, width=width: x[:width] if x.ndim == 3 else x, llm)
        a, c = (x[items, :width].T[:, None].copy() for x in (host.slopes, host.intercepts))
        b: Any = None if difficulty is None else difficulty[items][None]
        positional: Any = data.positional[items][None].astype(np.float32)
        logits = np.asarray(equations.logits(traits, a, c, b, positional))
        gate = np.asarray(equations.gate(traits, b)) if gated else None
        logits -= logits.max(0)
        p = np.exp(np.maximum(logits, -30, out=logits), out=logits)  # denormal numbers are slow
        p /= p.sum(0)
        yield items, p, gate
