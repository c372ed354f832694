"""The stages that a default fit is made of."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from nrmjax.data.progress import Tick
from nrmjax.data.responses import Responses
from nrmjax.engine.devices import all_devices
from nrmjax.engine.layout import Layout
from nrmjax.engine.packing import Rows
from nrmjax.engine.sweeping import compile_ahead
from nrmjax.fitting import pilot
from nrmjax.fitting.basis import choose_basis
from nrmjax.fitting.estimate import Estimate
from nrmjax.fitting.fleet import Fleet, Matrix
from nrmjax.fitting.newton import Minimum, Problem, minimise
from nrmjax.fitting.sandwich import chunk_scores, theta_covariance
from nrmjax.fitting.schur import Curvature, curvature_arguments, curvature_kernel
from nrmjax.fitting.tally import Tally
from nrmjax.models.observation import ObservationRule
from nrmjax.models.prior import Prior

_PRIOR_ROUNDS = 12
_ROUND_STEPS = 4
# θ that correlates less than this with accuracy is in the mirror image of the mode.
_MIRRORED = -0.1


class Stage(NamedTuple):
    prior: Prior
    llms: Matrix
    items: list[Array]
    curvature: Curvature | None = None


@dataclasses.dataclass
class Fitter:
    data: Responses
    rule: ObservationRule
    tally: Tally
    compiled_rows: Rows
    patterns: np.ndarray | None
    tick: Tick
    steps: int = 0

    def layout(self, items: np.ndarray | None = None) -> Layout:
        return Layout(self.data, self.rule, items, mesh=all_devices())

    def compile_ahead(self, layout: Layout, rows: Rows, stage: Stage) -> None:
        """Have the later kernels compiled while the first one is."""
        llms = self.problem(layout, rows, stage.prior).lifted(stage.llms)
        common = layout, self.compiled_rows, llms, stage.items
        basis = choose_basis(self.compiled_rows, llms, self.patterns)
        extra = curvature_arguments(self.compiled_rows, stage.prior.for_items(), basis)
        compile_ahead(curvature_kernel(basis), *common, extra)
        compile_ahead(chunk_scores, *common, stage.prior.probability_weight)

    def problem(self, layout: Layout, rows: Rows, prior: Prior) -> Problem:
        fleet = Fleet.of(rows, prior, self.tally, layout.index.size / self.data.n_items)
        return Problem(layout, fleet, prior, self.compiled_rows, self.patterns)

    def run(self, label: str, problem: Problem, llms: Matrix, items: Any, **how: Any) -> Minimum:
        def tick() -> None:
            self.steps += 1
            self.tick(f"{label}, step {self.steps}", None, None)

        self.tick(label, None, None)
        return minimise(problem, problem.at(llms, items), tick=tick, **how)

    def settle(self, label: str, layout: Layout, rows: Rows, stage: Stage, refine: bool) -> Stage:
        """Fit a sample roughly. If `refine`, alternate with choosing the prior until it settles."""
        prior, llms, items, curvature = stage
        for _ in range(_PRIOR_ROUNDS):
            problem = self.problem(layout, rows, prior)
            steps = _ROUND_STEPS if refine else _PRIOR_ROUNDS * _ROUND_STEPS
            how = {"tolerance": 1.0, "max_steps": steps, "curvature": curvature}
            found = self.run(label, problem, llms, items, **how)
            llms, items = found.point.llms, found.point.items
            if (problem.fleet.share * self.tally.theta) @ llms[0] < _MIRRORED:
                llms[0] = self.tally.theta
                items = layout.scatter(pilot.prior_mean(prior, self.data))
                found = self.run(label, problem, llms, items, **how | {"curvature": None})
                llms, items = found.point.llms, found.point.items
            curvature = problem.curvature(found.point)
            if not refine:
                break
            new = pilot.refine_prior(
                prior, self.data, layout.index, layout.gather(items), curvature
            )
            if rows.switches.gate:
                new = dataclasses.replace(new, probability_weight=prior.probability_weight)
            if found.converged and pilot.settled(prior, new):
                break
            prior = new
        return Stage(prior, llms, items, curvature)

    def deviance(self, layout: Layout, rows: Rows, stage: Stage) -> float:
        """Half of an information criterion: AIC's price for items, BIC's for the LLMs."""
        problem = self.problem(layout, rows, stage.prior)
        point, prior = problem.at(stage.llms, stage.items), stage.prior
        offset = (layout.gather(point.items) - pilot.prior_mean(prior, self.data))[
            ..., layout.index
        ]
        penalty = 0.5 * (prior.for_items().precision * offset**2).sum()
        assert stage.curvature is not None
        decided = pilot.decided(prior, self.data, layout.index, stage.curvature).sum()
        price = 0.5 * self.data.n_llms * rows.n_own * np.log(layout.index.size)
        return point.loss - penalty - problem.fleet.penalty(point.llms) + decided + price

    def finish(self, layout: Layout, rows: Rows, stage: Stage, **how: Any) -> Estimate:
        """Fit to convergence, and take the covariance of θ."""
        problem = self.problem(layout, rows, stage.prior)
        found = self.run(
            "Fitting",
            problem,
            stage.llms,
            stage.items,
            curvature=stage.curvature,
            confirm=True,
            **how,
        )
        self.tick("Standard errors", None, None)
        point = found.point
        curvature = found.curvature if found.fresh else problem.curvature(point)
        slopes, intercepts = layout.gather(point.items).swapaxes(1, 2)
        return Estimate(
            rows.unpack(point.llms) | {"slopes": slopes, "intercepts": intercepts},
            rows.epsilon,
            point.loss,
            self.steps,
            found.converged,
            stage.prior,
            theta_covariance(problem, point, problem.inverse(point, curvature)),
            curvature.item_variance.swapaxes(1, 2),
        )
