"""The covariance of θ: a sandwich over items, with the items' own parameters eliminated.

θ solves Σ_i g_i + τ (θ − t) + … = 0, where g_i is item i's gradient and τ the tether's precision.
τ and t come from the same answers, so item i adds

    ψ_i = g_i + τ_i (θ − t) − τ · (its influence on t)

and its influence on θ is H⁻¹ ψ_i. The fleet's scale and weights are taken as constants.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from nrmjax.data.responses import Responses
from nrmjax.fitting.clusters import Influences, clustered_covariance
from nrmjax.fitting.engine.compiling import Kernel, einsum
from nrmjax.fitting.engine.derivatives import BlockView, Items, llm_gradient, terms
from nrmjax.fitting.engine.devices import fetch
from nrmjax.fitting.engine.layout import Block, Chunk, over_blocks
from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.engine.sweeping import sweep
from nrmjax.fitting.inverse import Inverse, to_vector
from nrmjax.fitting.problem import Point, Problem
from nrmjax.fitting.schur import Basis
from nrmjax.model.fleet.rasch import Rasch
from nrmjax.model.observation import ObservationRule

Covariance = Float[np.ndarray, "llms llms"]
# Items, their influence on each θ alone, and their influence along the inverse's factors.
_Parts = tuple[
    Int[np.ndarray, " block"], Float[np.ndarray, "block llms"], Float[np.ndarray, "block factors"]
]

_ADDED_ANSWER = 0.5  # the most variance that the Rasch fit's two half answers can have
_BATCH = 2048  # items


@Kernel
def chunk_influence(
    rows: Rows,
    llms: Float[Array, "rows llms"],
    count: Any,
    blocks: Block,
    items: Array,
    extra: tuple[Any, Float[Array, "rows llms"], Float[Array, "rows factors llms"]],
) -> tuple[None, tuple[Float[Array, "blocks items llms"], Float[Array, "blocks items factors"]]]:
    """Each item's g, through the blocks of the inverse Hessian, and along its factors."""
    weight, direct, factors = extra

    def one(block: Block, items: Items) -> tuple[None, tuple[Array, Array]]:
        view = BlockView.of(rows, block, weight)
        scores = llm_gradient(view, terms(view, llms, items), lambda x: x)
        return None, ((scores * direct[:, None]).sum(0), scores.swapaxes(0, 1))

    alone, scores = over_blocks(one, count, blocks, items)[1]
    return None, (alone, einsum("birj,rfj->bif", scores, factors))


def influence_arguments(
    problem: Problem, basis: Basis, inverse: Inverse | None
) -> Callable[[Chunk, np.ndarray], Any]:
    """The kernel's last argument. Its shape is known before `inverse` is, for compiling ahead."""
    rows, compiled, n_llms = problem.penalty.rows, problem.compiled_rows, problem.layout.n_llms
    n_minor = (compiled.n_rows - compiled.n_major) * basis.minor.shape[1]
    most = compiled.n_major * len(basis.major) + n_minor + compiled.width + 3
    direct = np.zeros((compiled.n_rows, n_llms))
    factors = np.zeros((compiled.n_rows, most, n_llms), np.float32)
    if inverse is not None:
        own, n = rows.n_own, len(inverse.weights)
        direct[:own] = inverse.blocks[:-1, 0].T
        factors[:own, :n] = inverse.factors[:-1].transpose(1, 2, 0)
        factors[own : rows.n_rows, :n] = inverse.factors[-1, : rows.n_rows - own, :, None]
    weight = problem.prior.probability_weight
    return lambda chunk, used: (weight, chunk.take(direct[used]), chunk.take(factors[used]))


def theta_covariance(
    data: Responses,
    rule: ObservationRule,
    rasch: Rasch,
    problem: Problem,
    point: Point,
    basis: Basis,
    inverse: Inverse,
) -> Covariance:
    """How θ would vary over other items of the same kind."""
    fleet, prior = problem.prior.measured, problem.prior.for_llms()
    onto_theta = (inverse.factors[:-1, 0] * inverse.weights).T.astype(np.float32)
    direct, factors = inverse.blocks[:-1, 0, 0], inverse.factors[:-1, 0].astype(np.float32)
    on_t = (prior.tether / fleet.scale).astype(np.float32)
    on_v = (prior.tether / fleet.information * (point.llms[0] - prior.centre)).astype(np.float32)
    share = problem.penalty.share.astype(np.float32)

    def untethered() -> Iterator[_Parts]:
        common = problem.layout, problem.compiled_rows, problem.lifted(point.llms), point.items
        extra = influence_arguments(problem, basis, inverse)
        for chunk, _, (_, each) in sweep(chunk_influence, *common, extra, -2):
            alone, along = (fetch(x).reshape(-1, x.shape[-1])[: len(chunk.index)] for x in each)
            own = np.zeros((len(chunk.index), data.n_llms), np.float32)
            own[:, chunk.llms] = alone[:, : len(chunk.llms)]
            yield chunk.index, own, along[:, : len(onto_theta)]

    def tethered(items: np.ndarray, own: np.ndarray, along: np.ndarray) -> Influences:
        t, v = rasch.influence(data, rule, items)
        pull = v.T * on_v - (t - share @ t).T * on_t
        return items, own + pull * direct + (along + pull @ factors) @ onto_theta

    influences = itertools.starmap(tethered, _batched(untethered()))
    return clustered_covariance(influences, data) + _prior_part(problem, inverse, onto_theta)


def _batched(parts: Iterable[_Parts]) -> Iterator[_Parts]:
    """A large fleet's chunks hold few items, and a product with every pair of LLMs needs many."""
    batch = []
    for part in parts:
        if sum(len(items) for items, *_ in batch) >= _BATCH:
            yield _joined(batch)
            batch = []
        batch.append(part)
    yield _joined(batch)


def _joined(parts: list[_Parts]) -> _Parts:
    items, own, along = map(np.concatenate, zip(*parts, strict=True))
    return items, own, along


def _prior_part(problem: Problem, inverse: Inverse, onto_theta: np.ndarray) -> Covariance:
    """The prior's own uncertainty: all there is for an LLM with few answers, or none wrong.

    It is R diag(noise) Rᵀ, where R is the θ rows of the inverse Hessian, and `noise` the variance
    of the prior's gradient.
    """
    penalty, fleet, tether = (
        problem.penalty,
        problem.prior.measured,
        problem.prior.for_llms().tether,
    )
    noise = penalty.precision.copy()
    noise[0] -= tether
    noise[: penalty.rows.n_own] *= penalty.weight
    noise[0] += _ADDED_ANSWER * (tether / fleet.information / fleet.scale) ** 2
    noise = to_vector(penalty.rows, noise)
    weighted = inverse.factors * noise[..., None]
    inner = np.tensordot(inverse.factors, weighted, ((0, 1), (0, 1)))
    half = np.einsum("jr,jrf->jf", inverse.blocks[:-1, 0], weighted[:-1]) + onto_theta.T @ inner / 2
    across = np.hstack([half, onto_theta.T]) @ np.vstack([onto_theta, half.T])
    return across + np.diag((inverse.blocks[:-1, 0] ** 2 * noise[:-1]).sum(1))
