"""The stages that a default fit is made of."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from nrmjax.data.responses import Responses
from nrmjax.fitting import pilot
from nrmjax.fitting.basis import choose_basis, shared_patterns
from nrmjax.fitting.descent import Descent
from nrmjax.fitting.engine.devices import all_devices
from nrmjax.fitting.engine.layout import Layout
from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.engine.sweeping import compile_ahead
from nrmjax.fitting.estimate import Estimate
from nrmjax.fitting.newton import Newton, State, Stop
from nrmjax.fitting.optimizer import descend
from nrmjax.fitting.penalty import Matrix, Penalty
from nrmjax.fitting.problem import Problem
from nrmjax.fitting.sandwich import chunk_influence, influence_arguments, theta_covariance
from nrmjax.fitting.schur import Curvature, curvature_arguments, curvature_kernel
from nrmjax.model.fleet.facts import Fleet
from nrmjax.model.fleet.rasch import Rasch
from nrmjax.model.fleet.sample import even_sample
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior
from nrmjax.progress import Tick

_PRIOR_ROUNDS = 12
_ROUND_STEPS = 4
_SCALE_ROUNDS = 8
_CURVATURE_ITEMS = 4000  # for each LLM


class Stage(NamedTuple):
    prior: Prior
    llms: Matrix
    items: list[Array]
    curvature: Curvature | None = None


@dataclasses.dataclass
class Fitter:
    """`own_prior` says that the prior is the fit's to choose, and was not given by the user."""

    data: Responses
    rule: ObservationRule
    fleet: Fleet
    rasch: Rasch
    compiled_rows: Rows
    own_prior: bool
    tick: Tick
    steps: int = 0

    def __post_init__(self) -> None:
        self.patterns = shared_patterns(self.data, self.rule)

    def layout(self, items: np.ndarray | None = None) -> Layout:
        return Layout(self.data, self.rule, items, weight=self.fleet.weight, mesh=all_devices())

    def compile_ahead(self, layout: Layout, rows: Rows, stage: Stage) -> None:
        """Have the later kernels compiled while the first one is."""
        problem = self.problem(layout, rows, stage.prior)
        llms = problem.lifted(stage.llms)
        common = layout, self.compiled_rows, llms, stage.items
        basis = choose_basis(self.compiled_rows, llms, self.patterns)
        extra = curvature_arguments(self.compiled_rows, stage.prior.for_items(), basis)
        compile_ahead(curvature_kernel(basis), *common, extra)
        compile_ahead(chunk_influence, *common, influence_arguments(problem, basis, None))

    def problem(self, layout: Layout, rows: Rows, prior: Prior) -> Problem:
        penalty = Penalty.of(rows, prior, layout.index.size / self.data.n_items)
        return Problem(layout, penalty, prior, self.compiled_rows, self.patterns)

    def run(self, label: str, newton: Newton, stage: Stage) -> State:
        def tick() -> None:
            self.steps += 1
            self.tick(f"{label}, step {self.steps}", None, None)

        self.tick(label, None, None)
        start = newton.problem.at(stage.llms, stage.items)
        return newton.run(newton.init(start, stage.curvature), tick)

    def minimise(self, newton: Newton, descent: Descent | None, stage: Stage) -> State:
        if descent is None:
            return self.run("Fitting", newton, stage)
        found = descend(descent, self.data, self.rule, newton, stage.llms, stage.items)
        self.steps += found.steps
        return found

    def settle(
        self, label: str, layout: Layout, rows: Rows, stage: Stage, narrow: bool = False
    ) -> Stage:
        """Fit a sample roughly, by turns with choosing the prior, until both settle."""
        for _ in range(_PRIOR_ROUNDS):
            prior = stage.prior
            problem = self.problem(layout, rows, prior)
            found = self.run(label, Newton(problem, 1.0, _ROUND_STEPS), stage)
            point = found.point
            curvature = problem.curvature(point) if found.travelled else found.curvature
            stage, new = Stage(prior, point.llms, point.items, curvature), prior
            if self.own_prior:
                items = (layout.gather(x) for x in (point.items, point.item_variance))
                new = pilot.refine_prior(
                    prior, self.data, layout.index, *items, curvature.dispersion, narrow
                )
            if rows.switches.gate:
                new = dataclasses.replace(new, probability_weight=prior.probability_weight)
            if found.stop is Stop.CONVERGED and pilot.settled(prior, new):
                break
            stage = stage._replace(prior=new)
        return stage

    def deviance(self, layout: Layout, rows: Rows, stage: Stage) -> float:
        """Half of an information criterion: AIC's price for items, BIC's for the LLMs."""
        problem = self.problem(layout, rows, stage.prior)
        point, prior = problem.at(stage.llms, stage.items), stage.prior
        offset = layout.gather(point.items) - pilot.prior_mean(prior, self.data)
        penalty = 0.5 * (prior.for_items().precision * offset[..., layout.index] ** 2).sum()
        variance = layout.gather(point.item_variance)
        decided = pilot.decided(prior, self.data, layout.index, variance).sum()
        price = 0.5 * self.fleet.weight.sum() * rows.n_own * np.log(layout.index.size)
        return point.loss - penalty - problem.penalty(point.llms) + decided + price

    def standardised(self, layout: Layout, rows: Rows, stage: Stage) -> tuple[Stage, float]:
        """The same model in units that give θ variance 1, and the factor that θ was divided by."""
        prior, llms, items, curvature = stage
        fleet, share = prior.measured, prior.measured.share(prior.probability_weight)
        factor = float(max(np.sqrt(share @ llms[0] ** 2), fleet.least_scale / fleet.scale))
        if prior.tether == 0:
            return stage, 1.0
        llms, values = llms.copy(), layout.gather(items)
        llms[0] /= factor
        values[0] *= factor
        if rows.switches.gate:
            llms[-1] += np.log(factor)
        prior = prior.stretched(factor, slopes=self.own_prior)
        curvature = curvature and curvature.stretched(factor)
        return Stage(prior, llms, layout.scatter(values), curvature), factor

    def _curvature_sample(self) -> Layout | None:
        """A tether is most of θ's curvature, and is known. Some of a large bank gives the rest."""
        index = even_sample(self.data, self.rule, _CURVATURE_ITEMS, 0)
        count = self.rule.observed(self.data.choice[:, index]).sum(1)
        enough = (count >= _CURVATURE_ITEMS / 4) | (self.fleet.amount(1) == 0)
        return self.layout(index) if index.size < self.data.n_items and enough.all() else None

    def finish(self, layout: Layout, rows: Rows, stage: Stage, **how: Any) -> Estimate:
        """Fit to convergence, and take the covariance of θ.

        A change of units leaves the minimum where it is, unless the prior's numbers were given or
        the gate is open. It is then found again, until the units hold.
        """
        allowed = 2e-3 if not self.own_prior else 0.02 if rows.switches.gate else np.inf
        most, rounds = self.steps + how.pop("max_steps"), _SCALE_ROUNDS
        descent: Descent | None = how.pop("descent")
        sample = self._curvature_sample() if stage.prior.tether >= 1 else None
        while True:
            problem = dataclasses.replace(self.problem(layout, rows, stage.prior), sample=sample)
            newton = Newton(problem, max_steps=most - self.steps, confirm=True, **how)
            found, rounds = self.minimise(newton, descent, stage), rounds - 1
            point, fresh = found.point, found.travelled < 1
            curvature = found.curvature if fresh else problem.curvature(point)
            at_minimum = Stage(stage.prior, point.llms, point.items, curvature)
            stage, factor = self.standardised(layout, rows, at_minimum)
            if abs(factor - 1) < allowed or found.stop is not Stop.CONVERGED or not rounds:
                break
        self.tick("Standard errors", None, None)
        at = problem, point, curvature.basis, problem.inverse(point, curvature)
        slopes, intercepts = layout.gather(stage.items).swapaxes(1, 2)
        assert found.stop is not None
        return Estimate(
            rows.unpack(stage.llms) | {"slopes": slopes, "intercepts": intercepts},
            rows.epsilon,
            point.loss,
            self.steps,
            found.stop is Stop.CONVERGED,
            stage.prior,
            theta_covariance(self.data, self.rule, self.rasch, *at) / factor**2,
            layout.gather(point.item_variance).swapaxes(1, 2) * [[[factor**2]], [[1]]],
            advice=found.stop.value,
        )
