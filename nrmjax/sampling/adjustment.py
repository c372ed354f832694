"""Draws of θ with the sandwich's covariance: the open-faced sandwich (Shaby 2014).

In the default posterior the tether counts answers more than once, a probability vector's weight is
a convention, and a relative's answers count for less than one. So its raw draws do not show how θ
varies over items.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nrmjax.fitting.result import Fit
from nrmjax.model.likelihood import log_likelihood
from nrmjax.sampling.models.spec import Spec

Theta = Float[np.ndarray, "chains draws llms"]


class Adjustment:
    """Maps raw draws to a fit's scale and errors. Only making it costs LLMs³."""

    def __init__(self, spec: Spec, fit: Fit) -> None:
        assert fit.theta_covariance is not None
        self._fit, self._spec, self._variance = fit, spec, np.diag(fit.theta_covariance)
        values, vectors = np.linalg.eigh(fit.theta_covariance)
        self._root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T

    def __call__(self, raw: Theta) -> Theta:
        """k · mean + Σ^½ C^−½ (θ − mean), where C is the draws' covariance and Σ the sandwich.

        Averaging over the items shrinks all of θ alike. k undoes that, so that θ has the fit's
        spread over the fleet, and is in the units of Σ.
        """
        flat, share = raw.reshape(-1, raw.shape[2]).astype(float), self._spec.prior.for_llms().share
        mean = flat.mean(0)
        stretch = np.sqrt((share @ self._fit.theta**2) / (share @ (flat**2).mean(0)))
        scores, lengths, directions = np.linalg.svd(flat - mean, full_matrices=False)
        varying = lengths > 1e-5 * lengths[0]
        errors = scores[:, varying] @ (directions[varying] @ self._root)
        errors *= np.sqrt(self._variance) / np.maximum(errors.std(0, ddof=1), 1e-30)
        return (stretch * mean + errors).reshape(raw.shape).astype(raw.dtype)

    def of_extension(self, raw: Theta) -> Theta:
        """For a user's larger model, which may know more of θ than the answers say.

        Where the draws vary less than the answers would allow even with all else known, that
        knowledge is the model's own, and they are left as they are.
        """
        flat, unit = raw.reshape(-1, raw.shape[2]).astype(float), self._precision() ** -0.5
        _, lengths, directions = np.linalg.svd((flat - flat.mean(0)) / unit, full_matrices=False)
        # Chance lowers the least variance to the Marchenko–Pastur edge; halve it for correlation.
        least = 0.5 * len(flat) * max(1 - np.sqrt(len(unit) / len(flat)), 1e-9) ** 2
        own = 1 - np.minimum(lengths**2 / least, 1) ** 2
        change = (self(raw) - raw) / unit
        return (raw + unit * (change - change @ directions.T * own @ directions)).astype(raw.dtype)

    def _precision(self) -> Float[np.ndarray, " llms"]:
        """Of each θ in the default posterior, at the mode and given all other parameters."""
        data, rule, prior = self._spec.data, self._spec.rule, self._spec.prior
        how = {"probability_weight": prior.probability_weight, "unparsed": rule.unparsed}

        def total(theta: Array) -> Array:
            model = dataclasses.replace(self._fit.model, theta=theta)
            return log_likelihood(model, data, weights=prior.measured.weight[:, None], **how)

        # An answer involves one θ, so the Hessian is diagonal.
        bend = jax.jit(jax.grad(lambda x: jax.grad(total)(x).sum()))(jnp.asarray(self._fit.theta))
        return prior.for_llms().normals["theta"][1] + np.abs(np.asarray(bend))
