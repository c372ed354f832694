"""The loss of one block and its derivatives, in closed form.

These run several times faster than autodiff of `models.equations`, and the tests hold them to it.
With z the logits, n the total weight seen in a cell and y the weights, the gradient for z is the
residual r = n p − y, and the curvature is n (diag p − p pᵀ). A set of options with weight w adds
w q to y, and takes w (diag q − q qᵀ) from the curvature, where q is p within the set.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from nrmjax.fitting.engine.compiling import einsum, stored, sum_over_llms
from nrmjax.fitting.engine.layout import Block
from nrmjax.fitting.engine.packing import Rows
from nrmjax.model import equations
from nrmjax.model.equations import ABSENT, Traits
from nrmjax.model.observation import Observation, observe

Items = Float[Array, "2 options items"]  # slopes, then intercepts
PerCell = Float[Array, "items llms"]
PerOption = Float[Array, "options items llms"]
Blocks = Float[Array, "2*options 2*options items"]


class BlockView(NamedTuple):
    """A block made ready for the equations: everything broadcasts to (options, items, llms)."""

    rows: Rows
    seen: Observation
    is_key: Bool[Array, "options items"]
    exists: Bool[Array, "options items"]
    positional: Float[Array, "items 1"]

    @classmethod
    def of(cls, rows: Rows, block: Block, probability_weight: Any) -> "BlockView":
        is_key, exists = equations.option_masks(block.key, block.n_options, rows.width)
        seen = observe(block.cells, is_key[..., None], exists[..., None], probability_weight)
        seen = seen.scaled(block.weight[None])
        return cls(rows, seen, is_key, exists, block.positional[:, None].astype(float))

    def difficulty(self, items: Items) -> Float[Array, " items"]:
        return equations.difficulty(items[0], items[1], self.is_key, self.exists, self.rows.epsilon)

    def difficulty_gradient(self, items: Items) -> Items:
        return jax.grad(lambda x: self.difficulty(x).sum())(items)


class CellTerms(NamedTuple):
    """What the derivatives are made of. Those of the gate are None when it is shut."""

    llm: Traits
    loss: PerCell
    total: PerCell  # n
    probs: PerOption
    set_probs: PerOption | None  # q
    residual: PerOption
    gain: PerCell  # ∂z/∂c = (1 − G) s
    for_theta: PerCell
    for_log_sharpness: PerCell
    gate: PerCell | None = None
    gate_logit: PerCell | None = None
    shift: PerOption | None = None  # ∂z/∂(the gate's logit)
    for_gate_logit: PerCell | None = None


def terms(view: BlockView, llms: Float[Array, "rows llms"], items: Items) -> CellTerms:
    b = view.difficulty(items)[:, None] if view.rows.switches.gate else None
    llm, seen, a, c, b = stored((view.rows.traits(llms[:, None]), view.seen, *items[..., None], b))
    positional, absent = stored((view.positional, jnp.where(view.exists, 0.0, ABSENT)[..., None]))
    u = equations.logits(llm._replace(fallback=None), a, c, None, positional)
    z = equations.logits(llm, a, c, b, positional) + absent
    z, u = (stored(z),) * 2 if b is None else stored((z, u))
    z = z - jax.lax.stop_gradient(z.max(0))[None]
    odds, y, q = jnp.exp(z), seen.weights, None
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
        return CellTerms(llm, loss, n, p, q, r, gain, gain * along_a, along_u)

    assert llm.fallback is not None and llm.gate_slope is not None
    g = equations.gate(llm, b)
    for_logit = stored(g * (1 - g) * (positional * (r * llm.fallback).sum(0) - along_u))
    gain, shift = (1 - g) * sharpness, (g * (1 - g))[None] * (positional[None] * llm.fallback - u)
    for_theta = gain * along_a - llm.gate_slope * for_logit
    gated = (g, llm.gate_slope * (b - llm.theta), shift, for_logit)
    return CellTerms(llm, loss, n, p, q, r, gain, for_theta, (1 - g) * along_u, *gated)


def llm_gradient(view: BlockView, t: CellTerms, reduce: Callable[[Array], Array]) -> Array:
    """The gradient for the LLM matrix; `reduce` is applied to arrays (rows, items, llms)."""
    parts, on = [t.for_theta[None]], view.rows.switches
    if on.sharpness:
        parts.append(t.for_log_sharpness[None])
    if on.position_bias:
        parts.append(t.residual * (t.gain * view.positional)[None])
    if t.gate is not None and t.for_gate_logit is not None and t.gate_logit is not None:
        parts.append(t.residual * (t.gate * view.positional)[None])
        parts += [t.for_gate_logit[None], (t.for_gate_logit * t.gate_logit)[None]]
    return jnp.concatenate(stored([reduce(part) for part in parts]))


def item_gradient(view: BlockView, t: CellTerms, items: Items) -> Items:
    pull = t.residual * t.gain[None]
    gradient = jnp.stack([sum_over_llms(pull, t.llm.theta[0]), sum_over_llms(pull)])
    if t.for_gate_logit is None:
        return gradient
    return gradient + _for_difficulty(t)[None, None] * view.difficulty_gradient(items)


def item_gradient_by_cell(
    view: BlockView, t: CellTerms, items: Items
) -> Float[Array, "2 options items llms"]:
    """`item_gradient` before its sum over LLMs."""
    gradient = _gains(t)[:, None] * t.residual[None]
    if t.for_gate_logit is None:
        return gradient
    assert t.llm.gate_slope is not None
    for_difficulty = (t.for_gate_logit * t.llm.gate_slope)[None, None]
    return gradient + for_difficulty * view.difficulty_gradient(items)[..., None]


def item_curvature(view: BlockView, t: CellTerms, items: Items) -> tuple[Blocks, Blocks | None]:
    """Each item's Fisher information, and its exact Hessian where that differs."""
    width, n_items = items.shape[1:]
    gains, rise = _gains(t), None
    if t.shift is not None:
        rise = stored(view.difficulty_gradient(items)).reshape(2 * width, n_items)

    def covariance(weight: PerCell, p: PerOption) -> Blocks:
        """Σ_llms weight · Jᵀ (diag p − p pᵀ) J, where J is the Jacobian of the logits."""
        root = jnp.sqrt(weight)[None] * gains
        scaled = (root[:, None] * p[None]).reshape(2 * width, n_items, -1).swapaxes(0, 1)
        gram = einsum("ixj,iyj->ixy", scaled, scaled).transpose(1, 2, 0)
        # Probabilities sum to one, so the diagonal term is a row sum of the other one.
        diagonal = gram.reshape(2 * width, 2, width, n_items).sum(2, keepdims=True)
        same_option = jnp.tile(jnp.eye(width), (2, 1))[:, None, :, None]
        blocks = (same_option * diagonal).reshape(gram.shape) - gram
        if t.shift is None or rise is None or t.llm.gate_slope is None:
            return blocks
        centred = t.shift - stored((p * t.shift).sum(0))[None]
        along = (weight * t.llm.gate_slope)[None] * p * centred
        spread = stored((along * centred).sum(0)) * t.llm.gate_slope
        return blocks + through_difficulty(along, spread)

    def through_difficulty(across: PerOption, own: PerCell) -> Blocks:
        assert rise is not None
        pull = across * t.gain[None]
        column = jnp.concatenate([sum_over_llms(pull, t.llm.theta[0]), sum_over_llms(pull)])
        column = column + 0.5 * sum_over_llms(own)[None] * rise
        return column[:, None] * rise[None] + rise[:, None] * column[None]

    fisher, exact = covariance(t.total, t.probs), None
    if t.set_probs is not None and view.seen.set_weight is not None:
        exact = fisher - covariance(view.seen.set_weight, t.set_probs)
    if t.gate is not None and t.for_gate_logit is not None and t.llm.gate_slope is not None:
        kappa = t.llm.gate_slope
        own = kappa**2 * (1 - 2 * t.gate) * t.for_gate_logit
        directions = jnp.eye(2 * width).reshape(2 * width, 2, width, 1).repeat(n_items, 3)
        bend = jax.vmap(lambda v: jax.jvp(view.difficulty_gradient, (items,), (v,))[1])(directions)
        exact = (
            (fisher if exact is None else exact)
            + through_difficulty(-(kappa * t.gate)[None] * t.residual, own)
            + _for_difficulty(t)[None, None] * bend.reshape(fisher.shape)
        )
    return fisher, exact


def _gains(t: CellTerms) -> Float[Array, "2 items llms"]:
    """∂z/∂a and ∂z/∂c, with the difficulty held fixed."""
    return jnp.stack([t.llm.theta, jnp.ones_like(t.llm.theta)]) * t.gain[None]


def _for_difficulty(t: CellTerms) -> Float[Array, " items"]:
    assert t.for_gate_logit is not None and t.llm.gate_slope is not None
    return sum_over_llms(t.for_gate_logit, t.llm.gate_slope[0])
