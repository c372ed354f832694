"""The metric: the observed Fisher information, averaged over a few points.

It is one block per item, one per LLM, and the few directions along which the items can follow the
LLMs almost for free. All of it is measured by differences of the fast gradient. An error here can
only slow the chains; it cannot change what they converge to.
"""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from nrmjax.sampling.coordinates.packing import to_matrix, to_vector
from nrmjax.sampling.coordinates.penalty import Matrix
from nrmjax.sampling.coordinates.target import Items, Metric, OnDevice, Target

_NUDGE = 4e-3
_FACTORS = 16
_COUPLING_POINTS = 4
_PASSES = 3
_LEAST_STIFFNESS = 3e-3
# The many items set the step size, so the few LLMs can afford longer steps. They need them: their
# posterior is a little wider than the information at any one value of the items says.
_LLM_STRIDE = 1.3


class _Hessian:
    """Products with the mean Hessian of the negative log-likelihood over some points."""

    def __init__(self, target: Target, points: Sequence[OnDevice]) -> None:
        self._at = functools.partial(target.mean_gradients, points)
        self.gradients = self._at()[1:]

    def times(self, llms: Matrix | float = 0.0, items: Items | float = 0.0) -> list[np.ndarray]:
        size = _NUDGE / max(np.abs(llms).max(), np.abs(items).max(), 1e-12)
        moved = self._at(size * llms, size * items)[1:]
        return [(new - old) / size for new, old in zip(moved, self.gradients, strict=True)]


def measure_metric(target: Target, points: Sequence[tuple[Matrix, Items]]) -> Metric:
    """The metric about the mean of `points`: the mode, or draws from the warm-up."""
    penalty, rows, n_options = target.penalty, target.rows, target.data.n_options
    llms, items = (np.mean(part, 0, dtype=float) for part in zip(*points, strict=True))
    llms = penalty.normalise(llms)
    exists = np.arange(rows.width)[:, None] < n_options
    items = exists * (items - (exists * items).sum(1, keepdims=True) / n_options)

    placed = [target.put(*point) for point in points]
    hessian = _Hessian(target, placed)
    diagonal = np.mean([penalty.project(x, hessian.gradients[0])[1] for x, _ in points], 0)
    roots = _llm_roots(target, hessian, diagonal)
    item_roots = _item_roots(target, hessian, exists)

    def rooted(vector: np.ndarray) -> np.ndarray:
        return (roots @ vector.reshape(len(roots), -1, 1))[..., 0]

    free = target.n_llm_coordinates
    row, normal, _ = penalty.constraints(llms)
    normals = np.zeros((len(row), *roots.shape[:2]))
    normals[:, :-1] = roots[:-1, row].swapaxes(0, 1) * normal[..., None]
    normals = _orthonormal(normals.reshape(len(row), -1), free)

    if len(points) > _COUPLING_POINTS:
        hessian = _Hessian(target, placed[-_COUPLING_POINTS:])

    def soften(direction: np.ndarray) -> tuple[np.ndarray, Items]:
        """What the whitened Hessian loses along a direction if the items follow; and their move."""
        step = to_matrix(rows, rooted(direction))
        force, pull = hessian.times(llms=step)
        white = np.einsum("xpki,pki->xi", item_roots, pull)
        follow = -np.einsum("xpki,xi->pki", item_roots, white)
        force += diagonal * step + hessian.times(items=follow)[0]
        return direction - rooted(to_vector(rows, force)).ravel(), follow

    # Subspace iteration, from the moves that the items are known to follow.
    count = min(_FACTORS, free - len(normals))
    factors = images = _guesses(target, llms, roots, count)
    follow = ()
    for _ in range(_PASSES):
        factors = _orthonormal(np.concatenate([normals, images]), free)[len(normals) :]
        images, follow = map(np.array, zip(*map(soften, factors), strict=True))
    softness, turn = np.linalg.eigh((factors @ images.T + images @ factors.T) / 2)
    gains = np.maximum(np.abs(1 - softness), _LEAST_STIFFNESS) ** -0.5
    roots, follow = _LLM_STRIDE * roots, _LLM_STRIDE * np.tensordot(turn.T, follow, 1)
    return Metric(llms, items, roots, normals, turn.T @ factors, gains, item_roots, follow)


def _llm_roots(
    target: Target, hessian: _Hessian, diagonal: Matrix
) -> Float[np.ndarray, "lines own own"]:
    """The symmetric inverse root of each LLM's block, and of the shared rows' block."""
    n_rows, own = target.rows.n_rows, target.rows.n_own
    # A cell involves one LLM, so moving a whole row at once gives every LLM's column.
    columns = [hessian.times(llms=move[:, None])[0] for move in np.eye(n_rows)]
    exact = np.moveaxis(np.array(columns), -1, 0) + diagonal.T[:, :, None] * np.eye(n_rows)
    blocks = np.concatenate([exact[:, :own, :own], np.eye(own)[None]])
    blocks[-1, : n_rows - own, : n_rows - own] = exact[:, own:, own:].sum(0)
    values, vectors = np.linalg.eigh((blocks + blocks.swapaxes(1, 2)) / 2)
    least = 0.5 * target.penalty.precision[:own].min()
    return vectors * np.maximum(np.abs(values), least)[:, None] ** -0.5 @ vectors.swapaxes(1, 2)


def _item_roots(
    target: Target, hessian: _Hessian, exists: np.ndarray
) -> Float[np.ndarray, "coordinates 2 options items"]:
    """Each item's principal axes among the values that sum to zero, one deviation long."""
    width, n_items = exists.shape
    moves = np.eye(2 * width).reshape(-1, 2, width, 1)
    columns = np.array([hessian.times(items=move * exists)[1] for move in moves])
    sd = np.repeat(target.precision.ravel() ** -0.5, width)
    blocks = np.moveaxis(columns.reshape(2 * width, 2 * width, n_items), -1, 0) * np.outer(sd, sd)
    roots = np.zeros((n_items, 2 * width, 2 * width - 2))
    for count in np.unique(target.data.n_options).tolist():
        which = target.data.n_options == count
        contrasts = np.zeros((width, count - 1))
        contrasts[:count] = np.linalg.eigh(np.eye(count) - 1 / count)[1][:, 1:]
        basis = np.kron(np.eye(2), contrasts)
        inner = basis.T @ blocks[which] @ basis
        values, vectors = np.linalg.eigh((inner + inner.swapaxes(1, 2)) / 2)
        axes = vectors * (1 + np.maximum(values, 0))[:, None] ** -0.5
        roots[which, :, : 2 * count - 2] = sd[:, None] * basis @ axes
    return np.ascontiguousarray(roots.T).reshape(-1, 2, width, n_items)


def _guesses(target: Target, llms: Matrix, roots: np.ndarray, count: int) -> np.ndarray:
    """Whitened random moves, each row of which is smooth in θ and s."""
    rng, theta = np.random.default_rng(0), llms[0]
    softness = np.exp(-llms[1]) if target.rows.switches.sharpness else np.ones_like(theta)
    smooth = np.stack([np.ones_like(theta), theta, theta**2, softness, theta * softness])
    steps = np.zeros((*roots.shape[:2], count))
    steps[:-1] = np.tensordot(smooth.T, rng.normal(size=(len(smooth), *steps.shape[1:])), 1)
    white = np.linalg.solve(roots, steps).reshape(-1, count).T
    return white + 0.1 * white.std() * rng.normal(size=white.shape)


def _orthonormal(vectors: Float[np.ndarray, "n size"], free: int) -> np.ndarray:
    found = np.zeros(vectors.shape)
    found[:, :free] = np.linalg.qr(vectors[:, :free].T)[0].T
    return found
