"""Losses summed over all blocks inside one compiled function, as an optimiser's loop needs them.

Each block gives its loss and its gradient together, so nothing is kept for a backward pass.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int32

from nrmjax.compute.compiling import stored
from nrmjax.data.responses import Responses
from nrmjax.fitting.blocks.derivatives import BlockView, item_gradient, llm_gradient, terms
from nrmjax.fitting.blocks.layout import Block, Layout
from nrmjax.model.observation import ObservationRule

Named = dict[str, Any]
# (width, block, the LLMs' terms, the items') to the loss, and its gradients for both.
BlockLoss = Callable[[int, Block, Named, Named], tuple[Array, tuple[Named, Named]]]


class Tiling(eqx.Module):
    """Responses as stacks of blocks, one stack for each bucket of option counts.

    Attributes:
        widths: Each stack's number of options.
        stacks: The blocks.
        items: The item in each of their slots.
        slot: Each item's place among all the slots; past the last if it is left out.
    """

    widths: tuple[int, ...] = eqx.field(static=True)
    stacks: list[Block]
    items: list[Int32[Array, "blocks size"]]
    slot: Int32[Array, " items"]

    @classmethod
    def of(
        cls, data: Responses, rule: ObservationRule, weight: Any = None, items: Any = None
    ) -> "Tiling":
        chunks = Layout(data, rule, items, weight=weight, pieces=1).chunks
        filled = [np.resize(chunk.index, chunk.shape).astype(np.int32) for chunk in chunks]
        slot, start = np.full(data.n_items, sum(x.size for x in filled), np.int32), 0
        for chunk, index in zip(chunks, filled, strict=True):
            slot[chunk.index], start = start + np.arange(len(chunk.index)), start + index.size
        return cls(
            tuple(c.width for c in chunks),
            [c.blocks for c in chunks],
            *jax.device_put((filled, slot)),
        )


def summed(block_loss: BlockLoss, tiling: Tiling, llms: Named, items: Named) -> Float[Array, ""]:
    """The sum of `block_loss`, which JAX differentiates by the gradients that it gives.

    The arrays are (llms, [options]) and (items, [options]). A block gets them transposed.
    """

    def value_and_grad(llms: Named, items: Named) -> tuple[Array, tuple[Named, Named]]:
        def stack(width: int, blocks: Block, index: Array) -> tuple[Array, Named, Named]:
            def step(total: Named, block: tuple[Block, Named]) -> tuple[Named, Any]:
                loss, (for_llms, for_items) = block_loss(width, block[0], fleet, block[1])
                return jax.tree.map(jnp.add, total, for_llms), (loss, for_items)

            height = blocks.weight.shape[-1]
            fleet = stored({k: _resized(x, (height, width)).T for k, x in llms.items()})
            own = {k: _resized(x, (len(x), width))[index] for k, x in items.items()}
            own = stored({k: jnp.moveaxis(x, 1, -1) for k, x in own.items()})
            zeros = jax.tree.map(jnp.zeros_like, fleet)
            for_llms, (losses, for_items) = jax.lax.scan(step, zeros, (blocks, own))
            for_llms = {k: _resized(x.T, llms[k].shape) for k, x in for_llms.items()}
            for name, x in for_items.items():
                x = jnp.moveaxis(x, -1, 1).reshape(index.size, *x.shape[1:-1])
                for_items[name] = _resized(x, (index.size, *items[name].shape[1:]))
            return losses.sum(), for_llms, for_items

        losses, for_llms, for_items = zip(
            *map(stack, tiling.widths, tiling.stacks, tiling.items), strict=True
        )
        for_items = jax.tree.map(
            lambda *x: stored(jnp.concatenate([*x, 0 * x[0][:1]]))[tiling.slot], *for_items
        )
        return jnp.stack(losses).sum(), (jax.tree.map(lambda *x: sum(x), *for_llms), for_items)

    def jvp(point: tuple, direction: tuple) -> tuple[Array, Any]:
        loss, gradient = value_and_grad(*point)
        return loss, optax.tree.vdot(gradient, direction)

    total = jax.custom_jvp(lambda *point: value_and_grad(*point)[0])
    total.defjvp(jvp)
    return total(llms, items)


def _resized(x: Array, shape: tuple[int, ...]) -> Array:
    """Cut short, or padded with zeros, along each axis."""
    changes = [(0, new - old, 0) for old, new in zip(x.shape, shape, strict=False)]
    return jax.lax.pad(x, jnp.zeros((), x.dtype), changes)


def nominal_loss(
    values: Named, tiling: Tiling, epsilon: float, probability_weight: Any = 1.0
) -> Float[Array, ""]:
    """Minus the LLM-NRM's `log_likelihood`. `values` are its parameters, with log s and log κ."""
    items = {name: values[name] for name in ("slopes", "intercepts")}
    llms = {name: x for name, x in values.items() if name not in items}

    def block_loss(width: int, block: Block, llms: Named, items: Named) -> Any:
        view = BlockView.of(block, width, epsilon, probability_weight)
        both = jnp.stack([items["slopes"], items["intercepts"]])
        t = terms(view, llms, both)
        for_items = dict(zip(("slopes", "intercepts"), item_gradient(view, t, both), strict=True))
        return t.loss.sum(), (llm_gradient(view, t), for_items)

    return summed(block_loss, tiling, llms, items)
