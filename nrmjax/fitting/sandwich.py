"""The covariance of θ: a sandwich over items, with the items' own parameters eliminated."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

from nrmjax.engine.compiling import Kernel
from nrmjax.engine.derivatives import BlockView, Items, llm_gradient, terms
from nrmjax.engine.devices import fetch
from nrmjax.engine.layout import Block, over_blocks
from nrmjax.engine.packing import Rows
from nrmjax.engine.sweeping import sweep
from nrmjax.fitting.inverse import Inverse, to_vector
from nrmjax.fitting.newton import Point, Problem

_BATCH = 2048  # items per update of the covariance


@Kernel
def chunk_scores(
    rows: Rows,
    llms: Float[Array, "rows llms"],
    count: Any,
    blocks: Block,
    items: Array,
    weight: Any,
) -> tuple[None, Float[Array, "blocks rows items llms"]]:
    """Each item's own gradient for the LLMs."""

    def one(block: Block, items: Items) -> tuple[None, Array]:
        view = BlockView.of(rows, block, weight)
        return None, llm_gradient(view, terms(view, llms, items), lambda x: x)

    return over_blocks(one, count, blocks, items)


def theta_covariance(
    problem: Problem, point: Point, inverse: Inverse
) -> Float[np.ndarray, "llms llms"]:
    """How θ would vary over other items of the same kind.

    An item's influence on θ is the inverse Hessian times its gradient. Influences are independent,
    so their squares add. The prior's uncertainty is added too: it is all there is to go on for an
    LLM that answered next to nothing, or got everything right.
    """
    layout, rows = problem.layout, problem.fleet.rows
    n_llms, own = layout.n_llms, rows.n_own
    direct = inverse.blocks[:-1, 0].T.astype(np.float32)
    factors = inverse.factors[:-1].swapaxes(0, 1).astype(np.float32)
    shared = inverse.factors[-1, : rows.n_rows - own].astype(np.float32)
    onto_theta = (inverse.factors[:-1, 0] * inverse.weights).T.astype(np.float32)

    covariance, total, batch = np.zeros((n_llms, n_llms)), np.zeros(n_llms), []

    def flush() -> None:
        influence = np.concatenate(batch)
        covariance[:] += influence.T @ influence
        total[:] += influence.sum(0)
        batch.clear()

    llms, weight = problem.lifted(point.llms), problem.prior.probability_weight
    results = sweep(chunk_scores, layout, problem.compiled_rows, llms, point.items, weight, -2)
    for chunk, used, (_, scores) in results:
        if sum(map(len, batch)) >= _BATCH:
            flush()
        present = chunk.llms if len(chunk.llms) < n_llms else slice(None)
        scores = fetch(scores)[: chunk.count, :, :, : len(chunk.llms)]
        alone, along = 0, 0
        for position, row in enumerate(used[used < rows.n_rows]):
            score = scores[:, position].reshape(chunk.count * chunk.shape[1], -1)
            if row < own:
                alone += score * direct[row, present]
                along += score @ factors[row, present]
            else:
                along += score.sum(1, keepdims=True) * shared[row - own]
        batch.append(along @ onto_theta)
        batch[-1][:, present] += alone
    flush()
    covariance -= np.outer(total / layout.index.size, total)

    # The prior's part, R diag(noise) Rᵀ, where R = the blocks' θ rows + onto_thetaᵀ factorsᵀ.
    noise = to_vector(rows, problem.fleet.noise)
    weighted = inverse.factors * noise[..., None]
    inner = np.tensordot(inverse.factors, weighted, ((0, 1), (0, 1)))
    half = np.einsum("jr,jrf->jf", inverse.blocks[:-1, 0], weighted[:-1]) + onto_theta.T @ inner / 2
    covariance += np.hstack([half, onto_theta.T]) @ np.vstack([onto_theta, half.T])
    covariance[np.diag_indices(n_llms)] += (inverse.blocks[:-1, 0] ** 2 * noise[:-1]).sum(1)
    return covariance
