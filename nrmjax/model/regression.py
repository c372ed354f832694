"""Logistic regression with normal priors, for many sets of outcomes at once."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import expit

_MAX_STEPS = 50
_TOLERANCE = 1e-3


def logistic_regression(
    design: Float[np.ndarray, "cases terms"],
    credit: Float[np.ndarray, "*sets cases"],
    mean: ArrayLike,
    sd: ArrayLike,
    weight: ArrayLike = 1.0,
) -> tuple[Float[np.ndarray, "*sets terms"], Float[np.ndarray, "*sets terms terms"]]:
    """The posterior mode of the coefficients, and their covariance, by Newton's method.

    `mean` and `sd` are the prior's; `weight` multiplies each case's log-likelihood.
    """
    size, precision = design.shape[1], np.asarray(sd, float) ** -2
    products = (design[:, :, None] * design[:, None]).reshape(len(design), size * size)
    found, limit = np.broadcast_to(mean, (*credit.shape[:-1], size)).astype(float), 1.5
    for _ in range(_MAX_STEPS):
        p = expit(found @ design.T)
        gradient = ((p - credit) * weight) @ design + precision * (found - mean)
        hessian = ((p * (1 - p) * weight) @ products).reshape(*found.shape, size)
        covariance = np.linalg.inv(hessian + precision * np.eye(size))
        step = (covariance @ gradient[..., None])[..., 0]
        length = np.abs(step).max(-1, keepdims=True)
        found -= step / np.maximum(1, length / limit)
        limit *= 0.9  # so that no step can swing for ever
        if length.max() < _TOLERANCE:
            break
    return found, covariance  # pyright: ignore[reportPossiblyUnboundVariable]
