"""Minimise the default objective: Newton steps for the LLMs, with the items eliminated."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optax
from jaxtyping import Array

from nrmjax.engine.layout import Layout
from nrmjax.engine.packing import Rows
from nrmjax.fitting.basis import choose_basis
from nrmjax.fitting.fleet import Fleet, Matrix
from nrmjax.fitting.inverse import Inverse, Vector, invert_hessian, to_matrix, to_vector
from nrmjax.fitting.items import solve_items
from nrmjax.fitting.schur import Basis, Curvature, measure_curvature
from nrmjax.models.prior import Prior

_MEMORY = 10
_LONGEST_STEP = 1.0
_STALE = 8  # steps on one measurement of the curvature
# Curvature holds good for a move of θ by one standard error, or by this much if that is more.
_REACH = 0.03
_RESOLUTION = 2e-6  # of θ, in float32


class Point(NamedTuple):
    """LLM parameters in the gauge, with the items at their best for them."""

    llms: Matrix
    items: list[Array]
    loss: float
    gradient: Vector
    diagonal: Matrix
    n_unsolved: int


@dataclasses.dataclass(frozen=True)
class Problem:
    """The objective as a function of the LLMs alone.

    `compiled_rows` may go on past `fleet.rows`. The further rows are then fixed at `held`, or by
    default are a gate held shut, so that one compilation serves the fit before and after it opens.
    """

    layout: Layout
    fleet: Fleet
    prior: Prior
    compiled_rows: Rows
    patterns: np.ndarray | None
    held: Matrix | None = None

    def lifted(self, llms: Matrix) -> Matrix:
        if self.held is not None:
            return np.concatenate([llms, self.held])
        shut = np.zeros((self.compiled_rows.n_rows - len(llms), llms.shape[1]))
        shut[-2:] = -20
        return np.concatenate([llms, shut])

    def at(self, llms: Matrix, items: list[Array]) -> Point:
        llms = self.fleet.normalise(llms)
        solved = solve_items(
            self.layout, self.compiled_rows, self.prior.for_items(), self.lifted(llms), items
        )
        gradient, diagonal = self.fleet.project(llms, solved.gradient[: len(llms)])
        loss, vector = solved.loss + self.fleet.penalty(llms), to_vector(self.fleet.rows, gradient)
        return Point(llms, solved.items, loss, vector, diagonal, solved.n_unsolved)

    def curvature(self, point: Point) -> Curvature:
        rows, llms = self.compiled_rows, self.lifted(point.llms)
        basis = choose_basis(rows, llms, self.patterns)
        found = measure_curvature(
            self.layout, rows, self.prior.for_items(), llms, point.items, basis
        )
        n = len(point.llms)
        kept = np.count_nonzero(basis.row_of_each(rows.n_major) < n)
        return found._replace(
            blocks=found.blocks[:, :n, :n],
            coupling=found.coupling[:kept, :kept],
            basis=Basis(basis.major, basis.minor[: n - rows.n_major]),
        )

    def inverse(self, point: Point, curvature: Curvature) -> Inverse:
        return invert_hessian(self.fleet, point.llms, curvature, point.diagonal)


def newton_step() -> optax.GradientTransformationExtraArgs:
    """Newton's step from an approximate `inverse` Hessian, corrected by L-BFGS as it ages.

    The state is the recent pairs of a move and the change of gradient that it caused; `last` is the
    newest pair. Only operators are used, so it runs on NumPy arrays and under `jax.jit` alike.
    """

    def update(
        gradient: Any, state: Any, params: Any = None, *, inverse: Inverse, last: Any = None
    ) -> tuple[Any, Any]:
        pairs = state if last is None else (*state, last)[-_MEMORY:]
        step, shares = gradient, []
        for move, change in reversed(pairs):
            shares.append((move * step).sum() / (move * change).sum())
            step = step - shares[-1] * change
        step = inverse(step)
        for (move, change), share in zip(pairs, reversed(shares), strict=True):
            step = step + (share - (change * step).sum() / (move * change).sum()) * move
        return -step, pairs

    return optax.GradientTransformationExtraArgs(lambda params: (), update)  # pyright: ignore


class Minimum(NamedTuple):
    point: Point
    curvature: Curvature
    fresh: bool  # whether `curvature` was measured at `point`, or next to it
    steps: int
    converged: bool


def minimise(
    problem: Problem,
    point: Point,
    *,
    tolerance: float,
    max_steps: int,
    curvature: Curvature | None = None,
    confirm: bool = False,
    tick: Callable[[], None] = lambda: None,
) -> Minimum:
    """Step until Newton would move no θ, and gain no more, than `tolerance` standard errors.

    Args:
        curvature: An approximation to begin with.
        confirm: Whether the last test must use curvature measured at the minimum itself.
    """
    optimiser, rows = newton_step(), problem.fleet.rows
    # How far the point has moved since the curvature was measured; it holds up to 1.
    travelled = 0.0 if curvature is None else np.inf
    curvature = curvature or problem.curvature(point)
    inverse, state, last = problem.inverse(point, curvature), optimiser.init(point.gradient), None
    damping, age, steps, failures, settled = 1e-2, 0, 0, 0, False
    while True:
        update: Any
        update, state = optimiser.update(
            point.gradient, state, inverse=inverse.damped(damping), last=last
        )
        error = np.sqrt(inverse.theta_variance())
        left = _distance(inverse(point.gradient), point.gradient, error)
        left = max(left, _distance(-update, point.gradient, error))
        settled = left <= tolerance
        if settled and (travelled < 1 or not confirm):
            break
        if not settled and (steps >= max_steps or failures > 6):
            break
        near = confirm and np.abs(update[:-1, 0]).max() < _REACH / 4
        if travelled > 0 and (
            settled or failures > 1 or ((near or age >= _STALE) and travelled >= 1)
        ):
            curvature = problem.curvature(point)
            inverse, state, last = problem.inverse(point, curvature), (), None
            travelled, age = 0.0, 0
            continue

        update = update * 0.3**failures / max(1, np.abs(update).max() / _LONGEST_STEP)
        trial = problem.at(point.llms + to_matrix(rows, update), point.items)
        steps, age, last = steps + 1, age + 1, None
        tick()
        if not trial.loss <= point.loss + 2e-7 * abs(point.loss):  # float32's noise
            damping, failures = max(4 * damping, 1e-2), failures + 1
            continue
        change = trial.gradient - point.gradient
        if (update * change).sum() > 0.05 * -(update * point.gradient).sum():
            last = (update, change)
        travelled += np.max(np.abs(trial.llms[0] - point.llms[0]) / np.maximum(error, _REACH))
        point, damping, failures = trial, damping / 5, 0
    return Minimum(point, curvature, travelled < 1, steps, bool(settled))


def _distance(step: Vector, gradient: Vector, error: np.ndarray) -> float:
    """The length of a step in standard errors: for the worst θ, or on average over everything."""
    for_theta = np.max((np.abs(step[:-1, 0]) - _RESOLUTION) / (error + _RESOLUTION))
    return max(for_theta, np.sqrt(abs((step * gradient).sum()) / step.size))
