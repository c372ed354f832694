"""One pass over every cell, setting a fit's predictions beside the answers.

It is NumPy throughout, since every `nrmjax fit` pays for it and blocks come in many shapes.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Float16, Float32, Int
from scipy.special import expit

from nrmjax.analysis.votes import ability_groups, at_key, cast_votes, item_blocks
from nrmjax.data.errors import InputError
from nrmjax.models import equations
from nrmjax.models.llm_nrm import LLMNRM
from nrmjax.results.fit import Fit

_MAX_GROUPS, _GROUP_SIZE = 7, 5
_PANEL = 200

# Items, their option probabilities, and the gate if there is one.
Block = tuple[np.ndarray, Float32[np.ndarray, "options llms items"], np.ndarray | None]


@dataclasses.dataclass(frozen=True)
class Survey:
    """What the audit, the profiles and the report need of the cells.

    Attributes:
        seen: The cells that the fit used.
        group_theta: The mean ability of each group of LLMs, weakest first.
        observed: Each group's answers, totalled.
        expected: What the fit predicts for `observed`.
        unplaced: Their answers known only to be wrong. `observed` shares them as the fit does.
        lead: The predicted log-odds of a right answer, before any calibration.
        fallback_share: Each LLM's mean gate, over its answers.
        position_information: How much each LLM's answers say of each position's appeal.
        panel: The LLMs, spread over the ability range, on which dimensions are counted.
        explained: The sum of squares between them that θ predicts, in the key's probability.
        residual_products: The cross-products of their residuals, then the same with random signs.
    """

    seen: Bool[np.ndarray, "llms items"]
    group_theta: Float[np.ndarray, " groups"]
    observed: Float32[np.ndarray, "options groups items"]
    expected: Float32[np.ndarray, "options groups items"]
    unplaced: Float32[np.ndarray, "groups items"]
    lead: Float16[np.ndarray, "llms items"]
    fallback_share: Float[np.ndarray, " llms"]
    position_information: Float[np.ndarray, "options llms"]
    panel: Int[np.ndarray, " panel"]
    explained: float
    residual_products: Float[np.ndarray, "2 panel panel"]

    def shares(self, key: Int[np.ndarray, " items"]) -> Float32[np.ndarray, "options groups items"]:
        """The share of each group's answers on each option; NaN where that was not seen."""
        size = self.observed.sum(0)
        is_key = np.arange(len(self.observed))[:, None, None] == key
        known = (size > 0.5) & (is_key | (self.unplaced == 0))
        return self.observed / np.where(known, size, np.float32(np.nan))


def check_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise InputError(
            f"Expected a Fit, not {type(fit).__name__}. Make one with nrmjax.fit or nrmjax.load."
        )


def survey(fit: Fit) -> Survey:
    data, theta, rule = fit.responses, fit.theta, fit.observation_rule
    seen, width = rule.observed(data.choice), int(data.n_options.max())
    count = seen.sum(1)
    n_active = int((count > 0).sum())
    groups = ability_groups(theta, count > 0, min(max(n_active // _GROUP_SIZE, 2), _MAX_GROUPS))
    ranked = np.flatnonzero(count)[np.argsort(theta[count > 0], kind="stable")]
    panel = ranked[np.linspace(0, n_active - 1, min(n_active, _PANEL)).round().astype(int)]
    greedy = (2 * data.has_probs.sum(1) > count)[:, None]

    observed, expected = np.zeros((2, width, len(groups), data.n_items), np.float32)
    unplaced, lead = np.zeros_like(observed[0]), np.empty(seen.shape, np.float16)
    fallback, information = np.zeros(data.n_llms), np.zeros((width, data.n_llms))
    explained, products = 0.0, np.zeros((2, len(panel), len(panel)))
    rng = np.random.default_rng(0)
    for items, p, gate in predictions(fit):
        votes, here = cast_votes(data, rule, items), seen.take(items, 1).astype(np.float32)
        p *= here
        totals, predicted = votes.totals(groups), groups @ p
        observed[: len(p), :, items] = totals.spread(predicted)
        expected[: len(p), :, items], unplaced[:, items] = predicted, totals.unplaced
        information[: len(p)] += (p - p * p) @ data.positional[items].astype(np.float32)
        if gate is not None:
            fallback += (gate * here).sum(1)

        on_key = at_key(p, votes.is_key)
        p *= ~votes.is_key
        rivals = np.where(greedy, p.max(0), p.sum(0))
        lead[:, items] = np.log((on_key + 1e-9) / (rivals + 1e-9))

        on_key, here = on_key[panel], here[panel]
        mean = on_key.sum(0) / np.maximum(here.sum(0), 1)
        explained += float(np.square(on_key - here * mean).sum())
        residual = votes.on_key[panel] - on_key
        residual -= here * (residual.sum(0) / np.maximum(here.sum(0), 1))
        flipped = residual * (2 * rng.integers(2, size=residual.shape, dtype=np.int8) - 1)
        products += residual @ residual.T, flipped @ flipped.T
    return Survey(
        seen=seen,
        group_theta=groups @ theta / np.maximum(groups.sum(1), 1),
        observed=observed,
        expected=expected,
        unplaced=unplaced,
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
        for items, width in item_blocks(data, depth=data.n_llms, within=run):
            block = probs[:, items - (run.start or 0), :width]
            yield items, np.moveaxis(block, -1, 0).astype(np.float32, "C"), None


def _nominal_predictions(fit: Fit, model: LLMNRM) -> Iterator[Block]:
    """Eq. 13 without compiling anything. A test holds it to the model's own probabilities."""
    data = fit.responses
    values: dict[str, Any] = {k: v.astype(np.float32) for k, v in model.parameters().items()}
    theta = values["theta"][:, None]
    difficulty = np.asarray(model.difficulty(), np.float32) if "fallback" in values else None

    def per_llm(name: str, width: int) -> Any:
        if name not in values:
            return None
        return values[name][..., None] if name == "sharpness" else values[name].T[:width, :, None]

    for items, width in item_blocks(data, depth=data.n_llms):
        llm = equations.Traits(theta, per_llm("sharpness", width), per_llm("position_bias", width))
        a, c = (values[name][items, :width].T[:, None].copy() for name in ("slopes", "intercepts"))
        positional: Any = data.positional[items][None].astype(np.float32)
        logits, gate = np.asarray(equations.logits(llm, a, c, None, positional)), None
        if difficulty is not None:
            gate = values["gate_intercept"] - values["gate_slope"] * (theta - difficulty[items])
            gate = expit(gate)
            logits *= 1 - gate
            logits += gate * positional * per_llm("fallback", width)
        logits -= logits.max(0)
        p = np.exp(np.maximum(logits, -30, out=logits), out=logits)  # denormal numbers are slow
        p /= p.sum(0)
        yield items, p, gate
