"""The fast objective: the negative log-likelihood and its gradient, one block at a time."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

from nrmjax.fitting.engine.compiling import Kernel, sum_over_llms
from nrmjax.fitting.engine.derivatives import BlockView, Items, item_gradient, llm_gradient, terms
from nrmjax.fitting.engine.layout import Block, Layout, over_blocks
from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.engine.sweeping import sweep, total_loss


@Kernel
def chunk_gradient(
    rows: Rows,
    llms: Float[Array, "rows llms"],
    count: Any,
    blocks: Block,
    items: Array,
    weight: Any,
) -> tuple[Float[Array, "rows llms"], tuple[Float[Array, "blocks items"], Array]]:
    """A chunk's gradient for the LLMs, then its loss per item and its gradient for the items."""

    def one(block: Block, items: Items) -> tuple[Array, tuple[Array, Items]]:
        view = BlockView.of(rows, block, weight)
        t = terms(view, llms, items)
        for_llms = llm_gradient(view, t, lambda x: x.sum(1))
        return for_llms, (sum_over_llms(t.loss), item_gradient(view, t, items))

    return over_blocks(one, count, blocks, items)


def gradient_pass(
    layout: Layout,
    rows: Rows,
    llms: Float[np.ndarray, "rows llms"],
    items: list[Array],
    probability_weight: float = 1.0,
) -> tuple[float, Float[np.ndarray, "rows llms"], list[Array]]:
    """The negative log-likelihood, and its gradients for the LLMs and for each chunk's items."""
    loss, for_llms, for_items = 0.0, np.zeros(llms.shape), []
    results = sweep(chunk_gradient, layout, rows, llms, items, probability_weight)
    for chunk, used, (summed, (losses, gradient)) in results:
        loss += total_loss(chunk, losses)
        chunk.add(for_llms, [used], summed)
        for_items.append(gradient)
    return loss, for_llms, for_items
