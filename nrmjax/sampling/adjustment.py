"""Draws of θ with the sandwich's covariance: the open-faced sandwich (Shaby 2014).

The tether counts answers more than once, a probability vector's weight is a convention, and a
relative's answers count for less than one. So the raw draws do not show how θ varies over items.
"""

import numpy as np
from jaxtyping import Float

Theta = Float[np.ndarray, "chains draws llms"]


def adjusted(
    raw: Theta,
    fitted: Float[np.ndarray, " llms"],
    covariance: Float[np.ndarray, "llms llms"],
    share: Float[np.ndarray, " llms"],
) -> Theta:
    """k · mean + Σ^½ C^−½ (θ − mean), where C is the draws' covariance and Σ the sandwich.

    Averaging over the items shrinks all of θ alike. k undoes that, so that θ has the `fitted`
    spread over the fleet, in which each LLM has its `share`, and is in the units of Σ.
    """
    flat = raw.reshape(-1, raw.shape[2]).astype(float)
    mean = flat.mean(0)
    stretch = np.sqrt((share @ fitted**2) / (share @ (flat**2).mean(0)))
    errors = (flat - mean) @ _power(np.cov(flat.T), -0.5) @ _power(covariance, 0.5)
    # This changes nothing unless there are too few draws to span all the LLMs.
    errors *= np.sqrt(np.diag(covariance)) / np.maximum(errors.std(0, ddof=1), 1e-30)
    return (stretch * mean + errors).reshape(raw.shape).astype(raw.dtype)


def _power(matrix: Float[np.ndarray, "n n"], exponent: float) -> Float[np.ndarray, "n n"]:
    """Of a covariance, leaving out the directions in which nothing varies."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-10 * values[-1]
    return vectors[:, kept] * values[kept] ** exponent @ vectors[:, kept].T
