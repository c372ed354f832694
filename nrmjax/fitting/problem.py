"""The default objective as a function of the LLMs alone, with the items eliminated."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from nrmjax.engine.layout import Layout
from nrmjax.engine.packing import Rows
from nrmjax.fitting.basis import choose_basis
from nrmjax.fitting.inverse import Inverse, Vector, invert_hessian, to_vector
from nrmjax.fitting.items import solve_items
from nrmjax.fitting.penalty import Matrix, Penalty
from nrmjax.fitting.schur import Basis, Curvature, measure_curvature
from nrmjax.models.prior import Prior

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


@dataclasses.dataclass(frozen=True)
class Problem:
    """Minus `log_posterior`, profiled over the items.

    `compiled_rows` may go on past `penalty.rows`. The further rows are then a gate held shut, so
    that one compilation serves the fit before and after it opens.
    """

    layout: Layout
    penalty: Penalty
    prior: Prior
    compiled_rows: Rows
    patterns: np.ndarray | None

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
        return Point(llms, solved.items, loss, vector, diagonal)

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
        return invert_hessian(self.penalty, point.llms, curvature, point.diagonal)
