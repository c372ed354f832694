"""Equations 6–13 of the paper, as pure functions.

Options are the first axis throughout, which is the fast layout on a CPU; all other axes broadcast.
A part of the model that is switched off is None. `gate` and `logits` also take NumPy arrays, and
then compile nothing; so do the functions whose `xp` is NumPy.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.special import expit, softmax

# The logit of an option that does not exist: its probability is exactly 0, and 0 × this is not NaN.
ABSENT = -1e9
POSITIVE = ("sharpness", "gate_slope")
PER_OPTION = ("position_bias", "fallback")


class Traits(NamedTuple):
    """What an LLM brings to an answer."""

    theta: Float[Array, "*#cells"]
    sharpness: Float[Array, "*#cells"] | None = None
    position_bias: Float[Array, "options *#cells"] | None = None
    fallback: Float[Array, "options *#cells"] | None = None
    gate_intercept: Float[Array, "*#cells"] | None = None
    gate_slope: Float[Array, "*#cells"] | None = None

    @classmethod
    def of(cls, unconstrained: Mapping[str, Any], xp: Any = jnp) -> "Traits":
        """From the parameters by name, with the logs of s and κ."""
        return cls(**{k: xp.exp(x) if k in POSITIVE else x for k, x in unconstrained.items()})


def option_masks(
    key: Int[Array, "*items"], n_options: Int[Array, "*items"], width: int
) -> tuple[Bool[Array, "options *items"], Bool[Array, "options *items"]]:
    """Which option is the key, and which options exist."""
    option = jnp.arange(width).reshape((width,) + (1,) * jnp.ndim(key))
    return option == jnp.asarray(key)[None], option < jnp.asarray(n_options)[None]


def log_sum_exp(x: Float[Any, "options *cells"], xp: Any = jnp) -> Float[Any, "*cells"]:
    top = x.max(0) if xp is np else jax.lax.stop_gradient(x.max(0))
    return top + xp.log(xp.exp(x - top[None]).sum(0))


def key_margin(
    slopes: Float[Array, "options *items"],
    intercepts: Float[Array, "options *items"],
    is_key: Bool[Array, "options *items"],
    exists: Bool[Array, "options *items"],
) -> tuple[Float[Array, "*items"], Float[Array, "*items"]]:
    """Eqs. 8, 9 and 11: the key's log-odds f(0), and their slope f′(0)."""
    distractors = jnp.where(exists & ~is_key, intercepts, ABSENT)
    total = log_sum_exp(distractors)
    weights = jnp.exp(distractors - total[None])
    margin = jnp.where(is_key, intercepts, 0).sum(0) - total
    return margin, jnp.where(is_key, slopes, -weights * slopes).sum(0)


def difficulty(
    slopes: Float[Array, "options *items"],
    intercepts: Float[Array, "options *items"],
    is_key: Bool[Array, "options *items"],
    exists: Bool[Array, "options *items"],
    epsilon: float,
) -> Float[Array, "*items"]:
    """Eq. 10: b = −f(0) f′(0) / (f′(0)² + ε²). ε = 0 is the paper's −f(0) / f′(0)."""
    return crossing(*key_margin(slopes, intercepts, is_key, exists), epsilon)


def crossing(
    margin: Float[Array, "*items"], rise: Float[Array, "*items"], epsilon: float
) -> Float[Array, "*items"]:
    """Eq. 10, for any curve of the key whose log-odds at θ = 0 have this value and this slope."""
    return -margin * rise / (rise**2 + epsilon**2).clip(1e-12)


def gate(llm: Traits, difficulty: Float[Array, "*#cells"]) -> Float[Array, "*cells"]:
    """Eq. 7: G = σ(w0 − κ(θ − b))."""
    assert llm.gate_intercept is not None and llm.gate_slope is not None
    logit = llm.gate_intercept - llm.gate_slope * (llm.theta - difficulty)
    return expit(logit) if isinstance(logit, np.ndarray) else jax.nn.sigmoid(logit)


def logits(
    llm: Traits,
    slopes: Float[Array, "options *#cells"],
    intercepts: Float[Array, "options *#cells"],
    difficulty: Float[Array, "*#cells"] | None,
    positional: Float[Array, "*#cells"],
) -> Float[Array, "options *cells"]:
    """Eqs. 6 and 13: (1 − G) s (aθ + c + δ) + G ρ. Where `positional` is 0, δ and ρ are off."""
    u = slopes * llm.theta[None] + intercepts
    if llm.position_bias is not None:
        u = u + positional[None] * llm.position_bias
    if llm.sharpness is not None:
        u = llm.sharpness[None] * u
    if llm.fallback is None:
        return u
    assert difficulty is not None
    g = gate(llm, difficulty)
    return (1 - g)[None] * u + (g * positional)[None] * llm.fallback


def log_softmax(
    logits: Float[Any, "options *cells"], exists: Bool[Any, "options *#cells"], xp: Any = jnp
) -> Float[Any, "options *cells"]:
    """Eq. 13's normalisation over the options that exist."""
    logits = xp.where(exists, logits, ABSENT)
    return logits - log_sum_exp(logits, xp)[None]


def option_curves(
    slopes: Float[Any, "items options"],
    intercepts: Float[Any, "items options"],
    n_options: Int[np.ndarray, " items"],
    theta: Float[Any, " thetas"],
) -> Float[np.ndarray, "thetas items options"]:
    """Bock's curves, softmax(aθ + c), in NumPy: an LLM with s = 1, no position bias and no gate."""
    a, c = np.asarray(slopes, float), np.asarray(intercepts, float)
    z = a * np.asarray(theta, float)[:, None, None] + c
    return softmax(np.where(np.arange(a.shape[1]) < n_options[:, None], z, -np.inf), 2)
