"""Eliminate the items: given the LLMs, each is a small problem of its own, solved by Newton."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from nrmjax.fitting.engine import derivatives
from nrmjax.fitting.engine.compiling import Kernel, stored, sum_over_llms
from nrmjax.fitting.engine.derivatives import Blocks, BlockView, CellTerms, Items, terms
from nrmjax.fitting.engine.layout import Block, Layout, over_blocks
from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.engine.sweeping import sweep, total_loss
from nrmjax.model.prior import ItemPrior

_MAX_STEPS = 40
_LONGEST_STEP = 2.0
# An item is solved when Newton expects to gain less than this; its last step is then taken on
# trust, and leaves an error of about the square of it. The more answers an item has, the closer its
# loss is to a parabola, so a share of that loss is allowed too.
_SOLVED = 1e-3, 3e-5


def invert(blocks: Blocks) -> tuple[Blocks, Float[Array, " items"]]:
    """Inverses of symmetric matrices, and their smallest pivots, by the sweep operator.

    The matrices are tiny and many, so this runs across them where LAPACK would run within each.
    """
    index = jnp.arange(len(blocks))[:, None]

    def sweep_one(k: Any, carry: tuple[Blocks, Array]) -> tuple[Blocks, Array]:
        matrix, smallest = carry
        here, pivot = index == k, matrix[k, k]
        row = jnp.where(here, -1, matrix[k])
        other, row, scaled = stored((1.0 - here, row, row / pivot[None]))
        swept = other[:, None] * other[None] * matrix - row[:, None] * scaled[None]
        return swept, jnp.minimum(smallest, pivot)

    swept, smallest = jax.lax.fori_loop(0, len(blocks), sweep_one, (blocks, blocks[0, 0]))
    return -swept, smallest


def item_covariance(view: BlockView, t: CellTerms, items: Items, precision: Array) -> Blocks:
    """Each item's inverse Hessian; the inverse Fisher information where that is not positive."""
    fisher, exact = derivatives.item_curvature(view, t, items)
    ridge = jnp.diag(jnp.repeat(precision.ravel(), items.shape[1]))[..., None]
    if exact is None:
        return invert(fisher + ridge)[0]
    inverses, pivots = invert(jnp.concatenate([exact, fisher], -1) + ridge)
    n = items.shape[-1]
    convex = pivots[:n] > 0.2 * precision.min()
    return jnp.where(convex[None, None], inverses[..., :n], inverses[..., n:])


class _Search(NamedTuple):
    items: Items
    loss: Float[Array, " items"]
    step: Items
    gain: Float[Array, " items"]  # what the step is expected to save
    variance: Items
    count: Any

    @property
    def solved(self) -> Bool[Array, " items"]:
        return self.gain < _SOLVED[0] + _SOLVED[1] * self.loss


@Kernel
def chunk_solve(
    rows: Rows,
    llms: Float[Array, "rows llms"],
    count: Any,
    blocks: Block,
    items: Array,
    prior: ItemPrior,
) -> tuple[Array, tuple[Array, Array, Array]]:
    """Solve a chunk's items, starting from `items`."""

    def one(block: Block, items: Items) -> tuple[Any, Any]:
        view = BlockView.of(rows, block, prior.probability_weight)
        mean = stored(prior.mean(view.is_key, view.exists, block.positional))
        precision = prior.precision

        def penalised(t: CellTerms, items: Items) -> Array:
            return sum_over_llms(t.loss) + 0.5 * (precision * (items - mean) ** 2).sum((0, 1))

        def advance(best: _Search) -> _Search:
            trial = best.items + best.step
            t = terms(view, llms, trial)
            loss = penalised(t, trial)
            gradient = derivatives.item_gradient(view, t, trial) + precision * (trial - mean)
            gradient = stored(gradient).reshape(-1, loss.size)
            covariance = item_covariance(view, t, trial, precision)
            step = -(covariance * gradient[None]).sum(1)
            step = step / jnp.maximum(1, jnp.abs(step).max(0) / _LONGEST_STEP)[None]
            gain = -0.5 * (step * gradient).sum(0)
            better = loss <= best.loss * (1 + 2e-6) + 1e-5
            return _Search(
                jnp.where(better[None, None], trial, best.items),
                jnp.where(better, loss, best.loss),
                jnp.where(better[None, None], step.reshape(trial.shape), 0.3 * best.step),
                jnp.where(better, gain, 0.3 * best.gain),
                jnp.diagonal(covariance).T.reshape(trial.shape),
                best.count + 1,
            )

        def unsolved(best: _Search) -> Array:
            return ~best.solved.all() & (best.count < _MAX_STEPS)

        never = jnp.full(items.shape[-1], jnp.inf)
        best = jax.lax.while_loop(
            unsolved, advance, _Search(items, never, 0 * items, never, 0 * items, 0)
        )
        items = best.items + jnp.where(best.solved[None, None], best.step, 0)
        t = terms(view, llms, items)
        for_llms = derivatives.llm_gradient(view, t, lambda x: x.sum(1))
        return for_llms, (penalised(t, items), items, best.variance)

    return over_blocks(one, count, blocks, items)


class Solved(NamedTuple):
    """The objective with the items at their best: likelihood and item priors, no LLM prior."""

    loss: float
    gradient: Float[np.ndarray, "rows llms"]
    items: list[Array]
    item_variance: list[Array]


def solve_items(
    layout: Layout,
    rows: Rows,
    prior: ItemPrior,
    llms: Float[np.ndarray, "rows llms"],
    items: list[Array],
) -> Solved:
    loss, gradient, best, variance = 0.0, np.zeros(llms.shape), [], []
    for chunk, used, (summed, each) in sweep(chunk_solve, layout, rows, llms, items, prior):
        loss += total_loss(chunk, each[0])
        chunk.add(gradient, [used], summed)
        best.append(each[1])
        variance.append(each[2])
    return Solved(loss, gradient, best, variance)
