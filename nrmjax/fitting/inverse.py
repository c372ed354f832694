"""The inverse of the LLMs' Hessian within the gauge: small blocks plus a low-rank correction.

Vectors here have shape (llms + 1, own rows). The extra line holds the gate's shared parameters.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.penalty import Matrix, Penalty
from nrmjax.fitting.schur import Curvature

Vector = Float[Any, "lines own"]


def to_vector(rows: Rows, gradient: Matrix) -> Vector:
    """A gradient: the shared rows add up."""
    shared = np.zeros((1, rows.n_own))
    shared[0, : rows.n_rows - rows.n_own] = gradient[rows.n_own :].sum(1)
    return np.concatenate([gradient[: rows.n_own].T, shared])


def to_matrix(rows: Rows, step: Vector) -> Matrix:
    """A step: every LLM takes the shared rows'."""
    shared = step[-1, : rows.n_rows - rows.n_own, None] * np.ones(len(step) - 1)
    return np.concatenate([step[:-1].T, shared])


class Inverse(NamedTuple):
    """blockdiag(`blocks`) + `factors` · diag(`weights`) · `factors`ᵀ.

    `stiffness` is the Hessian along each factor relative to the blocks: 1 without coupling, and
    near 0 where the items can follow the LLMs at little cost. It is NaN for the gauge's factors.
    """

    blocks: Float[Any, "lines own own"]
    factors: Float[Any, "lines own factors"]
    stiffness: Float[Any, " factors"]
    weights: Float[Any, " factors"]

    def damped(self, damping: float) -> "Inverse":
        """Levenberg–Marquardt damping. Directions of negative curvature are turned over."""
        gain = (1 + damping) / (np.abs(self.stiffness) + damping + 1e-7)
        return self._replace(weights=np.nan_to_num(gain, nan=0) - 1)

    def __call__(self, vector: Vector) -> Vector:
        flat = self.factors.reshape(vector.size, -1)
        low_rank = flat @ (self.weights * (vector.reshape(-1) @ flat))
        return (self.blocks @ vector[..., None])[..., 0] + low_rank.reshape(vector.shape)

    def theta_variance(self) -> Float[np.ndarray, " llms"]:
        return np.abs(self.blocks[:-1, 0, 0] + self.factors[:-1, 0] ** 2 @ self.weights)


def invert_hessian(
    penalty: Penalty, llms: Matrix, curvature: Curvature, diagonal: Matrix
) -> Inverse:
    """`diagonal` is the curvature that the prior and the gauge add."""
    rows, n_llms = penalty.rows, llms.shape[1]
    own, shared = rows.n_own, rows.n_rows - rows.n_own
    exact = curvature.blocks + diagonal.T[:, :, None] * np.eye(rows.n_rows)

    # The Hessian along the basis, exactly.
    basis = curvature.basis
    row = basis.row_of_each(rows.n_major)
    patterns = np.concatenate([*[basis.major] * rows.n_major, *basis.minor])
    hessian = -curvature.coupling
    for r in range(rows.n_rows):
        hessian[row == r] += patterns[row == r] @ (exact[:, r, row] * patterns.T)

    # Whiten by the blocks, made positive.
    blocks = np.concatenate([exact[:, :own, :own], np.eye(own)[None]])
    blocks[-1, :shared, :shared] = exact[:, own:, own:].sum(0)
    values, vectors = np.linalg.eigh(blocks)
    least = 0.1 * np.append(np.minimum(penalty.weight, penalty.precision[0]), 1)
    root = np.sqrt(np.maximum(np.abs(values), least[:, None]))
    to_white, from_white = vectors.swapaxes(1, 2) * root[..., None], vectors / root[:, None]

    def spread(transform: np.ndarray, row: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        """Patterns on single rows, as columns, after a transform of each line."""
        columns, is_own = np.zeros((n_llms + 1, own, len(row))), row < own
        columns[:-1, :, is_own] = transform[:-1, :, row[is_own]] * patterns[is_own].T[:, None]
        columns[-1][:, ~is_own] = transform[-1][:, row[~is_own] - own] * patterns[~is_own, 0]
        return columns.reshape(-1, len(row))

    # Orthonormal directions, and how much the items soften the Hessian along them.
    directions = spread(to_white, row, patterns)
    length = np.linalg.norm(directions, axis=0) + 1e-30
    directions /= length
    mixing = _orthonormaliser(directions.T @ directions)
    directions, mixing = directions @ mixing, mixing / length[:, None]
    softening = np.eye(mixing.shape[1]) - mixing.T @ hessian @ mixing

    # Keep to the gauge.
    gauge_row, normal, _ = penalty.constraints(llms)
    normals = np.linalg.qr(spread(from_white.swapaxes(1, 2), gauge_row, normal))[0]
    overlap = normals.T @ directions
    gram = np.eye(len(softening)) - overlap.T @ overlap
    mixing = _orthonormaliser(gram)
    softness, turn = np.linalg.eigh((gram @ mixing).T @ softening @ (gram @ mixing))
    directions = (directions - normals @ overlap) @ (mixing @ turn)

    factors = from_white @ np.concatenate([normals, directions], 1).reshape(n_llms + 1, own, -1)
    stiffness = np.concatenate([np.full(normals.shape[1], np.nan), 1 - softness])
    return Inverse(from_white @ from_white.swapaxes(1, 2), factors, stiffness, None).damped(0)


def _orthonormaliser(gram: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n rank"]:
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-6
    return vectors[:, kept] / np.sqrt(values[kept])
