"""The error that comes of LLMs being better at some subjects than at others.

An LLM's ability on subject g is t + u_g, with u of variance τ². Its ability on the whole bank
weighs every subject, while its t weighs those that it took, and takes on the u of the LLMs that
link it to the rest. On a rectangle the two agree. τ² is estimated by the moments of DerSimonian and
Laird (1986), both over the named benchmarks and over the blocks of items with the same answerers.
"""

import numpy as np
from jaxtyping import Float

PerLLM = Float[np.ndarray, " llms"]
PerSubject = Float[np.ndarray, "llms subjects"]
# Σ p (1 − p) over the answers, and over all items; then the residuals' sum, and sum of squares.
Sums = Float[np.ndarray, "4 llms subjects"]

_USUAL_TAU, _USUAL_WEIGHT = 0.3, 50.0  # in logits; and the information that this guess counts as
_MIXED = 1.5  # a block mixes subjects, and so hides about a third of their variance
_SLOPE = 0.5  # the variance, in τ², of how far a subject spreads the LLMs out


def covariance(
    named: Sums, blocks: Sums, ability: PerLLM, votes: PerLLM
) -> Float[np.ndarray, "llms llms"]:
    """Blocks count for as much as LLMs differ more between them than between benchmarks."""
    total, counted = np.zeros((len(votes),) * 2, np.float32), 0.0
    for sums, factor in ((named, 1.0), (blocks, _MIXED)):
        sums = sums[..., sums[1].any(0)]
        if sums.shape[2] > 1 and (excess := _variance(sums, votes) - counted) > 0:
            total += _spread(sums[0], sums[1], ability, votes) * np.float32(factor * excess)
            counted += excess
    return total


def _variance(sums: Sums, votes: PerLLM) -> float:
    """τ²."""
    information, residual, scatter = sums[0], sums[2], sums[3]
    rest = 1 - information / (information.sum(1, keepdims=True) + 1e-12)
    excess = (
        (residual**2 - scatter * rest) / np.where(information > 1e-9, information, np.inf)
    ).sum()
    weight = (information * rest).sum()
    return max(0.0, (excess + _USUAL_WEIGHT * _USUAL_TAU**2) / (weight + _USUAL_WEIGHT))


def _spread(
    information: PerSubject, whole: PerSubject, ability: PerLLM, votes: PerLLM
) -> Float[np.ndarray, "llms llms"]:
    """Σ_g A_g A_gᵀ, where A_g takes subject g's u to the error of t.

    t − the subjects' means has weights `taken`, and the target has weights `wanted`. So
    A_g = diag(taken − wanted) + taken · B_g, where B_g says how u moves those means.
    """
    taken, wanted = (x / (x.sum(1, keepdims=True) + 1e-12) for x in (information, whole))
    coupling = information.T @ taken
    inverse = np.linalg.pinv(np.diag(coupling.sum(1)) - coupling, 1e-12, hermitian=True)
    own, through = taken - wanted, inverse @ taken.T
    inner, across, stretch = 0 * inverse, 0 * through, np.empty(taken.shape)
    for g, part in enumerate(information.T):
        moves = (through - inverse[:, g, None]) * part
        # Relatives share their u, so theirs does not average out.
        inner, across = inner + (moves / votes) @ moves.T, across + moves * own[:, g]
        stretch[:, g] = own[:, g] * ability + taken @ (moves @ ability)
    left = np.hstack([taken, (taken @ inner / 2 + across.T), np.sqrt(_SLOPE) * stretch])
    left = (left - votes @ left / votes.sum()).astype(np.float32)
    a, b, c = np.split(left, 3, 1)
    total = np.hstack([a, b, c]) @ np.hstack([b, a, c]).T
    add_diagonal(total, (own**2).sum(1), votes)
    return total


def add_diagonal(total: Float[np.ndarray, "llms llms"], variance: PerLLM, votes: PerLLM) -> None:
    """Add, in place, the covariance of independent errors less their mean over the fleet."""
    share = votes / votes.sum()
    leak = (variance * share - 0.5 * share**2 @ variance).astype(total.dtype)
    total -= leak
    total -= leak[:, None]
    total[np.diag_indices(len(votes))] += variance
