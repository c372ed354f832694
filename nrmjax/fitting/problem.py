"""The default objective as a function of the LLMs alone, with the items eliminated."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from nrmjax.fitting.basis import choose_basis
from nrmjax.fitting.engine.layout import Layout
from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.inverse import Inverse, Vector, invert_hessian, to_vector
from nrmjax.fitting.items import solve_items
from nrmjax.fitting.penalty import Matrix, Penalty
from nrmjax.fitting.schur import Basis, Curvature, measure_curvature
from nrmjax.model.prior import Prior

_SHUT = -20  # w0 and log κ of a gate that lets nothing through


class Point(NamedTuple):
    """LLM parameters in the gauge, with the items at their best for them.

    `diagonal` is the curvature that the prior and the gauge add.
    """

    llms: Matrix
    items: list[Array]
    loss: float
    gradient: Vector
    diagonal: Matrix
    item_variance: list[Array]


@dataclasses.dataclass(frozen=True)
class Problem:
    """Minus `log_posterior`, profiled over the items.

    `compiled_rows` may go on past `penalty.rows`. The further rows are then a gate held shut, so
    that one compilation serves the fit before and after it opens. If there is a `sample` of the
    items, the curvature is measured on that.
    """

    layout: Layout
    penalty: Penalty
    prior: Prior
    compiled_rows: Rows
    patterns: np.ndarray | None
    sample: Layout | None = None

    def lifted(self, llms: Matrix) -> Matrix:
        shut = np.zeros((self.compiled_rows.n_rows - len(llms), llms.shape[1]))
        shut[-2:] = _SHUT
        return np.concatenate([llms, shut])

    def at(self, llms: Matrix, items: list[Array]) -> Point:
        llms = self.penalty.normalise(llms)
        solved = solve_items(
            self.layout, self.compiled_rows, self.prior.for_items(), self.lifted(llms), items
        )
        gradient, diagonal = self.penalty.project(llms, solved.gradient[: len(llms)])
        loss, vector = solved.loss + self.penalty(llms), to_vector(self.penalty.rows, gradient)
        return Point(llms, solved.items, loss, vector, diagonal, solved.item_variance)

    def curvature(self, point: Point) -> Curvature:
        rows, llms = self.compiled_rows, self.lifted(point.llms)
        basis = choose_basis(rows, llms, self.patterns)
        layout, items = self.sample or self.layout, point.items
        if self.sample:
            items = layout.scatter(self.layout.gather(items))
        found = measure_curvature(layout, rows, self.prior.for_items(), llms, items, basis)
        found = found.scaled(self.layout.index.size / layout.index.size)
        n = len(point.llms)
        kept = np.count_nonzero(basis.row_of_each(rows.n_major) < n)
        return found._replace(
            blocks=found.blocks[:, :n, :n],
            coupling=found.coupling[:kept, :kept],
            basis=Basis(basis.major, basis.minor[: n - rows.n_major]),
        )

    def inverse(self, point: Point, curvature: Curvature) -> Inverse:
        return invert_hessian(self.penalty, point.llms, curvature, point.diagonal)

    def rough_errors(self, inverse: Inverse) -> tuple[np.ndarray, float]:
        """About θ's standard errors; and how much wider than the objective's own they tend to be.

        The objective counts a relative's answers less than once, and right and wrong many times.
        """
        fleet, variance = self.prior.measured, inverse.theta_variance()
        fraction = self.layout.index.size / self.layout.n_items
        follows = self.prior.for_llms(fraction=fraction).tether * variance
        own = variance * fleet.weight
        total = np.maximum(own, follows**2 / (fraction * fleet.information * fleet.scale**2))
        return np.sqrt(total), float(np.median(total / own) ** 0.5)
