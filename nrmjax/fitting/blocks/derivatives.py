"""The loss of one block and its derivatives, in closed form.

These run several times faster than autodiff of `models.equations`, and the tests hold them to it.
With z the logits, n the total weight seen in a cell and y the weights, the gradient for z is the
residual r = n p − y, and the Fisher information is n (diag p − p pᵀ). A set of options with
weight w adds w q to y, where q is p within the set.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from nrmjax.compute.compiling import einsum, stored, sum_over_llms
from nrmjax.fitting.blocks.layout import Block
from nrmjax.model import equations
from nrmjax.model.equations import ABSENT, Traits
from nrmjax.model.gauge import Unconstrained
from nrmjax.model.observation import Observation, observe

Items = Float[Array, "2 options items"]  # slopes, then intercepts
PerCell = Float[Array, "items llms"]
PerOption = Float[Array, "options items llms"]
Blocks = Float[Array, "2*options 2*options items"]


class BlockView(NamedTuple):
    """A block made ready for the equations: everything broadcasts to (options, items, llms)."""

    epsilon: float
    seen: Observation
    is_key: Bool[Array, "options items"]
    exists: Bool[Array, "options items"]
    positional: Float[Array, "items 1"]

    @classmethod
    def of(cls, block: Block, width: int, epsilon: float, probability_weight: Any) -> "BlockView":
        is_key, exists = equations.option_masks(block.key, block.n_options, width)
        seen = observe(block.cells, is_key[..., None], exists[..., None], probability_weight)
        positional = block.positional[:, None].astype(float)
        return cls(epsilon, seen.scaled(block.weight), is_key, exists, positional)

    def difficulty(self, items: Items) -> Float[Array, " items"]:
        return equations.difficulty(items[0], items[1], self.is_key, self.exists, self.epsilon)

    def difficulty_gradient(self, items: Items) -> Items:
        return jax.grad(lambda x: self.difficulty(x).sum())(items)


class CellTerms(NamedTuple):
    """What the derivatives are made of. Those of the gate are None when it is shut."""

    llm: Traits
    loss: PerCell
    total: PerCell  # n
    probs: PerOption
    residual: PerOption
    nominal: PerOption  # u
    gain: PerCell  # ∂z/∂c = (1 − G) s
    for_theta: PerCell
    for_log_sharpness: PerCell
    gate: PerCell | None = None
    gate_logit: PerCell | None = None
    shift: PerOption | None = None  # ∂z/∂(the gate's logit)
    for_gate_logit: PerCell | None = None


def terms(view: BlockView, llms: Unconstrained, items: Items) -> CellTerms:
    b = view.difficulty(items)[:, None] if "fallback" in llms else None
    llm = Traits.of({name: jnp.atleast_1d(x)[..., None, :] for name, x in llms.items()})
    llm, seen, a, c, b = stored((llm, view.seen, *items[..., None], b))
    positional, absent = stored((view.positional, jnp.where(view.exists, 0.0, ABSENT)[..., None]))
    u = equations.logits(llm._replace(fallback=None), a, c, None, positional)
    z = equations.logits(llm, a, c, b, positional) + absent
    z, u = (stored(z),) * 2 if b is None else stored((z, u))
    z = z - jax.lax.stop_gradient(z.max(0))[None]
    odds, y = jnp.exp(z), seen.weights
    norm, n, loss = odds.sum(0), y.sum(0), -(y * z).sum(0)
    if seen.members is not None and seen.set_weight is not None:
        within = stored(jnp.where(seen.members, z, ABSENT))
        log_mass = equations.log_sum_exp(within)
        q = jnp.exp(within - log_mass[None])
        y, n = y + seen.set_weight[None] * q, n + seen.set_weight
        loss = loss - seen.set_weight * log_mass
    loss, n, share = stored((loss + n * jnp.log(norm), n, 1 / norm))
    p = odds * share[None]
    r = stored(n[None] * p - y)

    sharpness = jnp.ones_like(llm.theta) if llm.sharpness is None else llm.sharpness
    along_a, along_u = stored(((r * a).sum(0), (r * u).sum(0)))
    if b is None:
        gain = jnp.broadcast_to(sharpness, n.shape)
        return CellTerms(llm, loss, n, p, r, u, gain, gain * along_a, along_u)

    assert llm.fallback is not None and llm.gate_slope is not None
    g = equations.gate(llm, b)
    for_logit = stored(g * (1 - g) * (positional * (r * llm.fallback).sum(0) - along_u))
    gain, shift = (1 - g) * sharpness, (g * (1 - g))[None] * (positional[None] * llm.fallback - u)
    for_theta = gain * along_a - llm.gate_slope * for_logit
    gated = (g, llm.gate_slope * (b - llm.theta), shift, for_logit)
    return CellTerms(llm, loss, n, p, r, u, gain, for_theta, (1 - g) * along_u, *gated)


def llm_gradient(view: BlockView, t: CellTerms) -> dict[str, Array]:
    cells = {"theta": t.for_theta, "sharpness": t.for_log_sharpness}
    cells["position_bias"] = t.residual * (t.gain * view.positional)[None]
    if t.gate is not None and t.for_gate_logit is not None and t.gate_logit is not None:
        cells["fallback"] = t.residual * (t.gate * view.positional)[None]
        cells |= {"gate_intercept": t.for_gate_logit, "gate_slope": t.for_gate_logit * t.gate_logit}
    return _over_items(cells, t.llm)


def llm_information(view: BlockView, t: CellTerms, items: Items) -> dict[str, Array]:
    """The diagonal of the Fisher information about the LLMs, given the items."""

    def variance(change: Float[Array, "options #items #llms"]) -> PerCell:
        """Of a change in the logits."""
        weighted = t.probs * change
        return t.total * jnp.maximum((weighted * change).sum(0) - weighted.sum(0) ** 2, 0)

    cells = {"theta": t.gain**2 * variance(items[0][..., None]), "sharpness": variance(t.nominal)}
    own = (t.total * view.positional)[None] * t.probs * (1 - t.probs)
    cells["position_bias"] = own * t.gain[None] ** 2
    if t.gate is not None and t.shift is not None and t.gate_logit is not None:
        of_gate = stored(variance(t.shift))
        cells["theta"] += t.llm.gate_slope**2 * of_gate  # pyright: ignore[reportOptionalOperand]
        cells["sharpness"] *= (1 - t.gate) ** 2
        cells["fallback"] = own * t.gate[None] ** 2
        cells |= {"gate_intercept": of_gate, "gate_slope": of_gate * t.gate_logit**2}
    return _over_items(cells, t.llm)


def _over_items(cells: dict[str, Array], llm: Traits) -> dict[str, Array]:
    """The sums for the parameters that are on. All LLMs share w0 and κ."""
    on = {name: x for name, x in cells.items() if getattr(llm, name) is not None}
    sums = stored({name: x.sum(-2) for name, x in on.items()})
    return {name: x.sum() if name.startswith("gate_") else x for name, x in sums.items()}


def item_gradient(view: BlockView, t: CellTerms, items: Items) -> Items:
    pull = t.residual * t.gain[None]
    gradient = jnp.stack([sum_over_llms(pull, t.llm.theta[0]), sum_over_llms(pull)])
    if t.for_gate_logit is None:
        return gradient
    return gradient + _for_difficulty(t)[None, None] * view.difficulty_gradient(items)


def item_information(view: BlockView, t: CellTerms, items: Items) -> Blocks:
    """Each item's Fisher information: Σ_llms n Jᵀ (diag p − p pᵀ) J, for the logits' Jacobian J."""
    (width, n_items), theta = items.shape[1:], t.llm.theta
    root = jnp.stack([theta, jnp.ones_like(theta)]) * (jnp.sqrt(t.total) * t.gain)[None]
    scaled = (root[:, None] * t.probs[None]).reshape(2 * width, n_items, -1).swapaxes(0, 1)
    gram = einsum("ixj,iyj->ixy", scaled, scaled).transpose(1, 2, 0)
    # Probabilities sum to one, so the diagonal term is a row sum of the other one.
    diagonal = gram.reshape(2 * width, 2, width, n_items).sum(2, keepdims=True)
    same_option = jnp.tile(jnp.eye(width), (2, 1))[:, None, :, None]
    blocks = (same_option * diagonal).reshape(gram.shape) - gram
    if t.shift is None or t.llm.gate_slope is None:
        return blocks
    # The items also move the gate, through their difficulty.
    rise = stored(view.difficulty_gradient(items) * t.llm.gate_slope[0, 0]).reshape(2 * width, -1)
    centred = t.shift - stored((t.probs * t.shift).sum(0))[None]
    along = t.total[None] * t.probs * centred
    pull = along * t.gain[None]
    column = jnp.concatenate([sum_over_llms(pull, theta[0]), sum_over_llms(pull)])
    column += 0.5 * sum_over_llms(stored((along * centred).sum(0)))[None] * rise
    return blocks + column[:, None] * rise[None] + rise[:, None] * column[None]


def _for_difficulty(t: CellTerms) -> Float[Array, " items"]:
    assert t.for_gate_logit is not None and t.llm.gate_slope is not None
    return sum_over_llms(t.for_gate_logit) * t.llm.gate_slope[0]
