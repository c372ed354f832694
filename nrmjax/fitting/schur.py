"""The Hessian for the LLMs once the items are eliminated (the Schur complement).

It is one small block per LLM, less a coupling through the items. The coupling is dense, so it is
measured only along a basis of the directions where it matters; for a small fleet, along all. For a
large one, each LLM's coupling with itself is measured as well, and moved into its block.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nrmjax.fitting.engine import derivatives
from nrmjax.fitting.engine.compiling import Kernel, einsum, stored, sum_over_llms
from nrmjax.fitting.engine.derivatives import BlockView, Items, terms
from nrmjax.fitting.engine.layout import Block, Chunk, Layout, over_blocks
from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.engine.sweeping import sweep
from nrmjax.fitting.items import item_covariance
from nrmjax.model.prior import ItemPrior


class Basis(NamedTuple):
    """Patterns over the LLMs: one set for θ and log s, and one for each remaining row."""

    major: Float[Any, "patterns llms"]
    minor: Float[Any, "minor_rows minor_patterns llms"]

    def row_of_each(self, n_major: int) -> np.ndarray:
        """The row of the LLM matrix that each direction moves."""
        counts = [len(self.major)] * n_major + [self.minor.shape[1]] * len(self.minor)
        return np.repeat(np.arange(len(counts)), counts)


class Curvature(NamedTuple):
    blocks: Float[np.ndarray, "llms rows rows"]
    coupling: Float[np.ndarray, "directions directions"]
    basis: Basis
    # Over probability vectors: Σ (y − p)², Σ p (1 − p), and their degrees of freedom.
    dispersion: Float[np.ndarray, " 3"]

    def scaled(self, factor: float) -> "Curvature":
        return self._replace(blocks=factor * self.blocks, coupling=factor * self.coupling)

    def stretched(self, factor: float) -> "Curvature":
        """For θ ÷ `factor`, and slopes × `factor`."""
        unit = np.where(np.arange(self.blocks.shape[1]) == 0, factor, 1)
        along = np.where(np.arange(len(self.coupling)) < len(self.basis.major), factor, 1)
        return self._replace(
            blocks=self.blocks * np.outer(unit, unit),
            coupling=self.coupling * np.outer(along, along),
        )


def _chunk_curvature(
    rows: Rows,
    llms: Float[Array, "rows llms"],
    count: Any,
    blocks: Block,
    items: Array,
    extra: tuple[ItemPrior, Basis],
    *,
    partial_basis: bool,
) -> tuple[tuple[Array, ...], None]:
    prior, basis = extra

    def one(block: Block, items: Items) -> tuple[Any, Any]:
        view = BlockView.of(rows, block, prior.probability_weight)

        def gradients(llms: Array) -> tuple[tuple[Array, Array], derivatives.CellTerms]:
            t = terms(view, llms, items)
            for_llms = derivatives.llm_gradient(view, t, lambda x: x.sum(1))
            return (for_llms, derivatives.item_gradient_by_cell(view, t, items)), t

        # A cell involves one LLM, so moving a whole row at once gives every LLM's column.
        moves = jnp.eye(len(llms))[..., None].repeat(llms.shape[1], 2)
        _, (own, across), t = jax.vmap(
            lambda move: jax.jvp(gradients, (llms,), (move,), has_aux=True),
            out_axes=(None, 0, None),
        )(moves)
        n_items, size = items.shape[-1], 2 * rows.width
        across = stored(across).reshape(len(llms), size * n_items, -1)
        major = einsum("rxj,nj->rxn", across[: rows.n_major], basis.major)
        minor = einsum("rxj,rnj->rxn", across[rows.n_major :], basis.minor)
        projected = jnp.concatenate(
            [
                part.reshape(len(part), size, n_items, part.shape[-1])
                .transpose(2, 1, 0, 3)
                .reshape(n_items, size, -1)
                for part in (major, minor)
            ],
            -1,
        )
        covariance = item_covariance(view, t, items, prior.precision)
        solved = einsum("xyi,iyn->ixn", covariance, projected)
        coupling = einsum("ixn,ixm->nm", projected, solved)
        with_itself = jnp.zeros((rows.n_major, rows.n_major, llms.shape[1]))
        if partial_basis:
            pull = across[: rows.n_major].reshape(rows.n_major, size, n_items, -1)
            follow = stored(einsum("xyi,ryij->rxij", covariance, pull))
            with_itself = (pull[:, None] * follow[None]).sum((2, 3))
        return (own, coupling, _dispersion(view, block, t), with_itself), None

    return over_blocks(one, count, blocks, items)


_KERNELS = [Kernel(functools.partial(_chunk_curvature, partial_basis=x)) for x in (False, True)]


def curvature_kernel(basis: Basis) -> Kernel:
    return _KERNELS[len(basis.major) < basis.major.shape[1]]


def _dispersion(view: BlockView, block: Block, t: derivatives.CellTerms) -> Float[Array, " 3"]:
    if block.cells.worth is None:
        return jnp.zeros(3)
    is_vector = (block.cells.worth > 0) * block.weight[None]
    misfit = (t.residual**2).sum(0) / jnp.maximum(t.total, 1e-6) ** 2
    spread = 1 - (t.probs**2).sum(0)
    freedom = (view.exists.sum(0) - 1.0)[:, None]
    return jnp.stack([sum_over_llms(is_vector * x).sum() for x in (misfit, spread, freedom)])


def curvature_arguments(rows: Rows, prior: ItemPrior, basis: Basis) -> Callable[..., Any]:
    def extra(chunk: Chunk, used: np.ndarray) -> tuple[ItemPrior, Basis]:
        minor = basis.minor[used[rows.n_major :] - rows.n_major]
        return prior, Basis(chunk.take(basis.major), chunk.take(minor))

    return extra


def measure_curvature(
    layout: Layout,
    rows: Rows,
    prior: ItemPrior,
    llms: Float[np.ndarray, "rows llms"],
    items: list[Array],
    basis: Basis,
) -> Curvature:
    extra = curvature_arguments(rows, prior, basis)
    row_of = basis.row_of_each(rows.n_major)
    blocks = np.zeros((rows.n_rows, rows.n_rows, layout.n_llms))
    coupling, dispersion = np.zeros((len(row_of),) * 2), np.zeros(3)
    with_itself, major = np.zeros((rows.n_major, rows.n_major, layout.n_llms)), range(rows.n_major)
    kernel = curvature_kernel(basis)
    for chunk, used, (summed, _) in sweep(kernel, layout, rows, llms, items, extra):
        directions = np.flatnonzero(np.isin(row_of, used))
        chunk.add(blocks, [used, used], summed[0])
        coupling[np.ix_(directions, directions)] += np.asarray(summed[1])
        dispersion += np.asarray(summed[2])
        chunk.add(with_itself, [major, major], summed[3])
    for r, s in itertools.product(major, major):
        blocks[r, s] -= with_itself[r, s]
        coupling[np.ix_(row_of == r, row_of == s)] -= (
            basis.major * with_itself[r, s] @ basis.major.T
        )
    blocks, coupling = np.moveaxis(blocks, -1, 0), (coupling + coupling.T) / 2
    return Curvature(blocks, coupling, basis, dispersion)
