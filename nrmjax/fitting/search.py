"""The outer loop: Optax's L-BFGS moves the LLMs, while the items stay at their best for them.

`advance` is one step, as a pure function of the search and of a sweep over the items. Each
coordinate is scaled by its curvature, which is the Fisher diagonal plus the prior's precision.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from nrmjax.compute.compiling import Kernel
from nrmjax.compute.devices import device_float
from nrmjax.fitting.items import Profile
from nrmjax.model.equations import PER_OPTION
from nrmjax.model.gauge import Unconstrained, in_gauge
from nrmjax.model.prior import LLMPrior

Flat = Float[Any, " parameters"]
GATE = ("fallback", "gate_intercept", "gate_slope")

_LBFGS = optax.scale_by_lbfgs(memory_size=20, scale_init_precond=False)
_LONGEST_STEP = 1.0
_SHORTER = 0.3  # after a step that did not lower the loss
_MOST_FAILURES = 6
_CALM_STEPS = 2  # in a row, since one short step may not have felt the softest direction
_RESOLUTION = 2e-6  # of θ, in float32
_LOSS_NOISE = 1e-2, 3e-8  # absolute and relative


class Stop(enum.IntEnum):
    RUNNING, CONVERGED, MAX_STEPS, NO_DESCENT = range(4)


class Goal(NamedTuple):
    """What the search is after.

    Attributes:
        error: About each θ's standard error, were θ held by its tether alone.
        votes: Each LLM's share of a vote.
        tolerance: The longest step that counts as none, in standard errors.
        gate_held: Whether the gate's parameters stay where they are.
    """

    prior: LLMPrior
    error: Float[Any, " llms"]
    votes: Float[Any, " llms"]
    tolerance: Float[Any, ""]
    max_steps: Float[Any, ""]
    gate_held: Float[Any, ""]


class Search(NamedTuple):
    """Where a search stands.

    Attributes:
        point: The best parameters so far, in the gauge.
        trial: Those to try next.
        gradient: The loss's at `point`.
        scale: The unit of each coordinate there.
        penalty: Minus the LLMs' log prior there.
        accepted: Whether the last trial became `point`.
        calm: Steps in a row that were within the tolerance.
        steps: Sweeps so far. The first is accepted whatever its loss.
    """

    point: Unconstrained
    trial: Unconstrained
    gradient: Flat
    scale: Flat
    penalty: Float[Any, ""]
    memory: Any
    accepted: Bool[Any, ""]
    failures: Int[Any, ""]
    calm: Int[Any, ""]
    steps: Int[Any, ""]
    stop: Int[Any, ""]


def begin(llms: Unconstrained, prior: LLMPrior, memory: Any = None, xp: Any = np) -> Search:
    """`memory` is L-BFGS's from a like problem, such as the same on a sample of the items."""
    llms = {name: xp.asarray(x, device_float()) for name, x in _gauged(llms, prior, xp).items()}
    flat, zero = np.ones(sum(x.size for x in llms.values()), device_float()), np.int32(0)
    if memory is None:
        memory = jax.tree.map(
            lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(_LBFGS.init, flat)
        )
    return Search(llms, llms, flat, flat, flat[0], memory, np.True_, zero, zero, zero, zero)


def _gauged(llms: Unconstrained, prior: LLMPrior, xp: Any = jnp) -> dict[str, Any]:
    """With δ and ρ summing to zero too, as in Eq. 14."""
    llms = {k: x - x.mean(0, keepdims=True) if k in PER_OPTION else x for k, x in llms.items()}
    return in_gauge(llms, prior.share, prior.scaled, xp)


@Kernel.unoptimised_below(np.inf)
def advance(_: None, search: Search, profile: Profile, goal: Goal) -> Search:
    """Judge the trial by its `profile`, and choose the next."""
    x, (flat, unflatten) = search.trial, ravel_pytree(search.trial)
    ones = unflatten(jnp.ones_like(flat))
    # The prior is separable, so its Hessian times ones is its diagonal.
    own = jax.value_and_grad(lambda x: -goal.prior.log_prob(x, jnp))
    (penalty, pull), (_, precision) = jax.jvp(own, (x,), (ones,))  # pyright: ignore
    back = jax.vjp(lambda x: _gauged(x, goal.prior), x)[1]
    gradient = ravel_pytree(back(optax.tree.add(profile.gradient, pull)))[0]
    curvature = optax.tree.add(profile.information, precision)
    curvature |= {name: curvature[name] + 1e18 * goal.gate_held for name in GATE if name in x}
    scale = ravel_pytree(curvature)[0] ** -0.5

    first, last = search.steps == 0, ravel_pytree(search.point)[0]
    noise = _LOSS_NOISE[0] + _LOSS_NOISE[1] * jnp.abs(profile.loss)
    accepted = first | (profile.change + penalty - search.penalty <= noise)
    move, turn = flat - last, gradient - search.gradient
    lengths = ((move / scale) ** 2).sum() * ((turn * scale) ** 2).sum()
    curved = ~first & ((move * turn).sum() > 1e-3 * jnp.sqrt(lengths))
    ratio = jnp.where(first, 1, scale / search.scale)[None]
    memory = search.memory._replace(  # in the new units; a pair that does not curve upwards is void
        params=jnp.where(curved, -move / scale, 0),
        updates=jnp.where(curved, search.gradient, gradient) * scale,
        diff_params_memory=search.memory.diff_params_memory / ratio,
        diff_updates_memory=search.memory.diff_updates_memory * ratio,
    )
    with jax.default_matmul_precision("highest"):
        direction, memory = _LBFGS.update(gradient * scale, memory, jnp.zeros_like(flat))
    step = -scale * direction  # pyright: ignore[reportOperatorIssue]

    small = _length(unflatten(step)["theta"], curvature["theta"], step * gradient, goal) < 1
    step /= jnp.maximum(1, jnp.abs(step).max() / _LONGEST_STEP)
    trial = _gauged(unflatten(jnp.where(accepted, flat + step, last + _SHORTER * move)), goal.prior)
    moved = Search(x, trial, gradient, scale, penalty, memory, accepted, 0, 0, 0, 0)
    moved = moved._replace(calm=(search.calm + 1) * small, failures=0 * search.failures)
    new = optax.tree.where(accepted, moved, search._replace(failures=search.failures + 1))
    # A step within the tolerance that fails has met the loss's noise.
    converged = (new.calm >= _CALM_STEPS) | ((new.calm > 0) & ~accepted)
    reasons = [converged, search.steps >= goal.max_steps, new.failures > _MOST_FAILURES]
    stop = jnp.select(reasons, [np.int32(x) for x in list(Stop)[1:]], np.int32(Stop.RUNNING))
    return new._replace(trial=trial, accepted=accepted, steps=search.steps + 1, stop=stop)


def _length(theta: Array, curvature: Array, gains: Flat, goal: Goal) -> Float[Array, ""]:
    """A step's length in tolerances: for the worst θ, or on average over all the parameters.

    The objective counts a relative's answers less than once, and right and wrong many times, so
    its own curvature understates the errors.
    """
    own = (goal.votes / curvature) ** 0.5
    error = jnp.maximum(own, goal.prior.tether / curvature * goal.error)
    worst = ((jnp.abs(theta) - _RESOLUTION) / error).max()
    typical = jnp.sqrt(jnp.abs(gains.mean())) / (error / own).mean()
    return jnp.maximum(worst, typical) / goal.tolerance
