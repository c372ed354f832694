"""Newton's method on the LLMs, with the items eliminated. It runs on the host, in NumPy.

Measuring the Hessian costs several gradients, so a measurement serves for some steps, and L-BFGS
pairs correct it as it ages. Levenberg–Marquardt damping and backtracking keep every step downhill.
"""

import dataclasses
import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nrmjax.fitting.inverse import Inverse, Vector, to_matrix
from nrmjax.fitting.problem import Point, Problem
from nrmjax.fitting.schur import Curvature

_MEMORY = 10  # L-BFGS pairs
_LONGEST_STEP = 1.0
_STALE = 8  # steps on one measurement of the curvature
_MOST_FAILURES = 6
# Curvature holds good for a move of θ by one standard error, or by this much if that is more.
_REACH = 0.03
_RESOLUTION = 2e-6  # of θ, in float32
_LOSS_NOISE = 2e-7  # relative, in float32


class Stop(enum.Enum):
    """Why a run ended. The value is the advice for a user."""

    CONVERGED = ""
    MAX_STEPS = "Raise max_steps (--max-steps), or shut the gate."
    NO_DESCENT = "No step lowers the loss any further. Shut the gate, or raise the tolerance."
    OPTIMIZER = "Raise max_steps (--max-steps), or give an optimizer whose learning rate decays."


class State(NamedTuple):
    """Where a run stands.

    Attributes:
        travelled: How far θ has moved since `curvature` was measured. It holds good up to 1.
        age: The steps tried since then.
        pairs: Recent moves, each with the change of gradient that it caused.
        failures: Steps in a row that did not lower the loss.
        stop: None while the run goes on.
    """

    point: Point
    curvature: Curvature
    inverse: Inverse
    travelled: float
    age: int = 0
    pairs: tuple[tuple[Vector, Vector], ...] = ()
    damping: float = 1e-2
    failures: int = 0
    steps: int = 0
    stop: Stop | None = None


@dataclasses.dataclass(frozen=True)
class Newton:
    """Steps until it would move no θ, and gain no more, than `tolerance` standard errors.

    With `confirm`, the last test must use curvature measured at the minimum itself. Without,
    the gain is in the objective's own units, so that losses can be compared.
    """

    problem: Problem
    tolerance: float
    max_steps: int
    confirm: bool = False

    def init(self, point: Point, curvature: Curvature | None = None) -> State:
        """`curvature` is an approximation to begin with."""
        travelled = 0.0 if curvature is None else np.inf
        curvature = curvature or self.problem.curvature(point)
        return State(point, curvature, self.problem.inverse(point, curvature), travelled)

    def step(self, state: State) -> State:
        """Stop, measure the curvature again, or try one move."""
        gradient, move = state.point.gradient, _direction(state)
        error, widening = self.problem.rough_errors(state.inverse)
        widening = widening if self.confirm else 1
        steps = state.inverse(gradient), move
        left = max(_length(step, gradient / widening**2, error) for step in steps)
        settled, stale = left <= self.tolerance, state.travelled >= 1
        if settled and not (stale and self.confirm):
            return state._replace(stop=Stop.CONVERGED)
        if not settled and state.steps >= self.max_steps:
            return state._replace(stop=Stop.MAX_STEPS)
        if not settled and state.failures > _MOST_FAILURES:
            return state._replace(stop=Stop.NO_DESCENT)
        near = self.confirm and np.abs(move[:-1, 0]).max() < _REACH / 4
        due = stale and (settled or near or state.age >= _STALE)
        if due or (state.failures > 1 and state.travelled > 0):
            kept = {"damping": state.damping, "failures": state.failures, "steps": state.steps}
            return self.init(state.point)._replace(**kept)
        move = move * 0.3**state.failures / max(1, np.abs(move).max() / _LONGEST_STEP)
        return self._tried(state._replace(steps=state.steps + 1, age=state.age + 1), move, error)

    def run(self, state: State, tick: Callable[[], None] = lambda: None) -> State:
        while state.stop is None:
            before, state = state.steps, self.step(state)
            if state.steps > before:
                tick()
        return state

    def _tried(self, state: State, move: Vector, error: np.ndarray) -> State:
        point, pairs = state.point, state.pairs
        trial = self.problem.at(
            point.llms + to_matrix(self.problem.penalty.rows, move), point.items
        )
        if not trial.loss <= point.loss + _LOSS_NOISE * abs(point.loss):
            return state._replace(damping=max(4 * state.damping, 1e-2), failures=state.failures + 1)
        change = trial.gradient - point.gradient
        if (move * change).sum() > 0.05 * -(move * point.gradient).sum():
            pairs = (*pairs, (move, change))[-_MEMORY:]
        distance = np.max(np.abs(trial.llms[0] - point.llms[0]) / np.maximum(error, _REACH))
        return state._replace(
            point=trial,
            travelled=state.travelled + distance,
            pairs=pairs,
            damping=state.damping / 5,
            failures=0,
        )


def _direction(state: State) -> Vector:
    """L-BFGS's two loops round the damped inverse Hessian (Nocedal and Wright, algorithm 7.4)."""
    step, shares = state.point.gradient, []
    for move, change in reversed(state.pairs):
        shares.append((move * step).sum() / (move * change).sum())
        step = step - shares[-1] * change
    step = state.inverse.damped(state.damping)(step)
    for (move, change), share in zip(state.pairs, reversed(shares), strict=True):
        step = step + (share - (change * step).sum() / (move * change).sum()) * move
    return -step


def _length(step: Vector, gradient: Vector, error: np.ndarray) -> float:
    """The length of a step in standard errors: for the worst θ, or on average over everything."""
    for_theta = np.max((np.abs(step[:-1, 0]) - _RESOLUTION) / (error + _RESOLUTION))
    return max(for_theta, np.sqrt(abs((step * gradient).sum()) / step.size))
