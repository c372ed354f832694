"""The inner loop: given the LLMs, each item is a small problem of its own, solved by Newton."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from nrmjax.compute.compiling import Kernel, stored, sum_over_llms
from nrmjax.fitting.blocks import derivatives, sweeping
from nrmjax.fitting.blocks.derivatives import Blocks, BlockView, CellTerms, Items, terms
from nrmjax.fitting.blocks.layout import Block, Layout, over_blocks
from nrmjax.model.gauge import Unconstrained
from nrmjax.model.prior import ItemPrior, Prior

_MAX_STEPS = 40
_LONGEST_STEP = 2.0
# An item is solved when Newton expects to gain less than this; its last step is then taken on
# trust, and leaves an error of about the square of it. The more answers an item has, the closer its
# loss is to a parabola, so a share of that loss is allowed too.
_SOLVED = 1e-3, 3e-5


class ItemState(NamedTuple):
    """The items of one chunk, a block at a time.

    Attributes:
        values: The slopes and the intercepts.
        variance: Theirs, given the LLMs.
        loss: Minus the item's log-likelihood and log prior.
        ease: Its block's, in the prior.
        copies: How many times it counts.
    """

    values: Float[Array, "*blocks 2 options items"]
    variance: Float[Array, "*blocks 2 options items"]
    loss: Float[Array, "*blocks items"]
    ease: Float[Array, "*blocks items"]
    copies: Float[Array, "*blocks items"]


class Profile(NamedTuple):
    """The likelihood and the items' prior as a loss of the LLMs, with every item at its best.

    Attributes:
        change: Since the items were last solved. It is summed item by item, since float32 cannot
            tell two totals apart.
        information: The diagonal of the Fisher information, given the items.
        dispersion: Over probability vectors: Σ (y − p)², Σ p (1 − p), and the degrees of freedom.
    """

    loss: Float[Any, ""]
    change: Float[Any, ""]
    gradient: Unconstrained
    information: Unconstrained
    dispersion: Float[Any, " 3"]


def item_states(
    layout: Layout, ease: Any, values: Float[Any, "2 options items"], copies: Any = 1.0
) -> list[ItemState]:
    zeros = 0 * values[0, 0]
    per_item = zeros, zeros if ease is None else zeros + ease, zeros + copies
    start = layout.scatter(values)
    return list(map(ItemState, start, start, *map(layout.scatter, per_item)))


def compile_ahead(layout: Layout, llms: Unconstrained, epsilon: float) -> None:
    """Start compiling `solve_items` on a spare core, for arguments of these shapes."""
    values = np.zeros((2, layout.width, layout.n_items))
    items = item_states(layout, None, values)
    sweeping.compile_ahead(solve_items, layout, epsilon, llms, items, Prior().for_items())


def invert(blocks: Blocks) -> Blocks:
    """Inverses of symmetric matrices, by the sweep operator.

    The matrices are tiny and many, so this runs across them where LAPACK would run within each.
    """
    index = jnp.arange(len(blocks))[:, None]

    def sweep_one(k: Any, matrix: Blocks) -> Blocks:
        here = index == k
        row = jnp.where(here, -1, matrix[k])
        other, row, scaled = stored((1.0 - here, row, row / matrix[k, k][None]))
        return other[:, None] * other[None] * matrix - row[:, None] * scaled[None]

    return -jax.lax.fori_loop(0, len(blocks), sweep_one, blocks)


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
def solve_items(
    epsilon: float,
    llms: Unconstrained,
    count: Any,
    blocks: Block,
    state: ItemState,
    prior: ItemPrior,
) -> tuple[Profile, ItemState]:
    """Solve a chunk's items, each from where it last stood."""

    def one(block: Block, state: ItemState) -> tuple[Profile, ItemState]:
        items, precision = state.values, prior.precision
        view = BlockView.of(block, items.shape[1], epsilon, prior.probability_weight)
        mean = stored(prior.mean(view.is_key, view.exists, block.positional, state.ease))
        ridge = jnp.diag(jnp.repeat(precision.ravel(), items.shape[1]))[..., None]

        def penalised(t: CellTerms, items: Items) -> Array:
            return sum_over_llms(t.loss) - prior.log_prob(items, mean)

        def advance(best: _Search) -> _Search:
            trial = best.items + best.step
            t = terms(view, llms, trial)
            loss = penalised(t, trial)
            gradient = derivatives.item_gradient(view, t, trial) + precision * (trial - mean)
            gradient = stored(gradient).reshape(-1, loss.size)
            covariance = invert(derivatives.item_information(view, t, trial) + ridge)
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
        view = view._replace(seen=view.seen.scaled(state.copies[:, None]))
        t = terms(view, llms, items)
        loss = sum_over_llms(t.loss) - state.copies * prior.log_prob(items, mean)
        profile = Profile(
            loss.sum(),
            (loss - state.loss).sum(),
            derivatives.llm_gradient(view, t),
            derivatives.llm_information(view, t, items),
            _dispersion(view, block, t),
        )
        return profile, state._replace(values=items, variance=best.variance, loss=loss)

    return over_blocks(one, count, blocks, state)


def _dispersion(view: BlockView, block: Block, t: CellTerms) -> Float[Array, " 3"]:
    if block.cells.vector is None:
        return jnp.zeros(3)
    misfit = (t.residual**2).sum(0) / jnp.maximum(t.total, 1e-6) ** 2
    spread, freedom = 1 - (t.probs**2).sum(0), (view.exists.sum(0) - 1.0)[:, None]
    weight = block.cells.vector * block.weight
    return jnp.stack([sum_over_llms(weight * x).sum() for x in (misfit, spread, freedom)])
