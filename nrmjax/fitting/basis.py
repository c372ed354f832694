"""The directions along which the coupling through the items is measured."""

import numpy as np
from jaxtyping import Float

from nrmjax.data.responses import Responses
from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.penalty import Matrix
from nrmjax.fitting.schur import Basis
from nrmjax.model.observation import ObservationRule

# Up to this many LLM parameters, every direction is measured and the Hessian is exact.
_EXACT_PARAMETERS = 200
# Up to this many LLMs, every direction of θ and s is; up to twice as many if answers are few.
_EXACT_LLMS = 128
_FEW_ANSWERS = 1_000_000


def shared_patterns(
    data: Responses, rule: ObservationRule
) -> Float[np.ndarray, "patterns llms"] | None:
    """For a large fleet, the main ways in which its LLMs differ in what they took and got right."""
    if data.n_llms <= _EXACT_LLMS * (1 + (data.answered.sum() < _FEW_ANSWERS)):
        return None
    items = np.unique(np.linspace(0, data.n_items - 1, 2000).astype(int))
    choice = data.choice[:, items]
    seen = rule.observed(choice).astype(np.float32)
    right = (choice == data.key[items]).astype(np.float32)
    surprise = right - seen * right.sum(0) / np.maximum(seen.sum(0), 1)
    return np.concatenate([_leading(seen, 8), _leading(surprise, 16)])


def _leading(matrix: np.ndarray, count: int) -> Float[np.ndarray, "count llms"]:
    """Leading left singular vectors, by subspace iteration."""
    vectors = np.random.default_rng(0).standard_normal((len(matrix), count), np.float32)
    for _ in range(4):
        vectors = np.linalg.qr(matrix @ (matrix.T @ vectors))[0]
    return vectors.T


def choose_basis(rows: Rows, llms: Matrix, patterns: np.ndarray | None) -> Basis:
    """Items can follow a move of the LLMs only if it is smooth in what the items see of them."""
    n_llms = llms.shape[1]
    theta, ones = llms[0], np.ones(n_llms)
    softness = np.exp(-llms[1]) if rows.switches.sharpness else ones
    if patterns is None:
        major = np.eye(n_llms)
    else:
        bumps = np.exp(-((theta - np.linspace(-2.5, 2.5, 6)[:, None]) ** 2))
        smooth = np.stack([ones, theta, theta**2, softness, theta * softness, *bumps])
        major = np.concatenate([smooth, patterns, theta * patterns[:8]])
    if n_llms * rows.n_own <= _EXACT_PARAMETERS:
        minor = np.tile(np.eye(n_llms), (rows.n_rows - rows.n_major, 1, 1))
    else:
        each = [[ones, theta, softness, own] for own in llms[rows.n_major :]]
        minor = np.array(each).reshape(-1, 4, n_llms)
    shared = minor[rows.n_own - rows.n_major :]
    shared[:], shared[:, 0] = 0, 1
    return Basis(major, minor)
