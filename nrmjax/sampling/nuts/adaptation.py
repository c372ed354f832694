"""Tuning the step size: NumPyro's dual averaging, as a pure update of a named state."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpyro.infer.hmc_util import dual_averaging

PerChain = Float[Any, "*chains"]

# Hoffman and Gelman's γ of 0.05 searches widely. Whitened coordinates give a good first guess.
_GAMMA = 0.3
_TURNED, _LONGEST_PATH = 3.35, 4.2


class StepSize(NamedTuple):
    """The state of dual averaging, in logs."""

    current: PerChain
    averaged: PerChain
    mean_shortfall: PerChain
    count: PerChain
    centre: PerChain

    @classmethod
    def at(cls, log_step: PerChain) -> Self:
        zero = np.zeros_like(log_step)
        return cls(log_step, log_step, zero, zero, log_step)

    def updated(self, acceptance: PerChain, target: Float[Any, ""]) -> Self:
        # Near a target of 1 the acceptance can exceed it by little, so each excess counts for more.
        _, update = dual_averaging(gamma=_GAMMA * jnp.sqrt((1 - target) / 0.2))  # pyright: ignore[reportArgumentType]
        return self._make(update(target - acceptance, self))


def off_resonance(step_size: float) -> float:
    """The step size, shortened so that a path ends soon after its U-turn, in as many steps.

    A whitened posterior swings with a period of 2π, and a path has turned when its length is
    between π and 2π. Paths double, so a step size can bring one nearly full circle, where it has
    gained less, or past the turn unseen, again and again.
    """
    steps = 2 ** np.ceil(np.log2(_TURNED / step_size + 1)) - 1
    return min(step_size, _LONGEST_PATH / steps)
