"""The default fit, from top to bottom.

1. Find the relatives, and the Rasch abilities to which θ is tethered.
2. On a sample of the items, with the gate shut, fit the model and choose the prior.
3. On probabilities, open the gate, and keep it open if it earns its parameters.
4. Fit all items to convergence, and standardise θ.
5. Take θ's covariance.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from nrmjax.compute.devices import all_devices, submit
from nrmjax.data.credit import mostly_vectors
from nrmjax.data.responses import Responses
from nrmjax.fitting import pilot
from nrmjax.fitting.blocks.layout import Layout
from nrmjax.fitting.descent import Descent
from nrmjax.fitting.errors import bootstrap
from nrmjax.fitting.errors.link import describe_link
from nrmjax.fitting.errors.sandwich import RaschErrors
from nrmjax.fitting.estimate import ADVICE, Estimate
from nrmjax.fitting.items import compile_ahead, item_states
from nrmjax.fitting.mode import MAX_STEPS, TOLERANCE, Problem, State
from nrmjax.fitting.optimizer import descend
from nrmjax.fitting.search import GATE, Stop
from nrmjax.model.equations import Traits
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.fleet.relatives import Kinship
from nrmjax.model.llm_nrm import EPSILON, Switches, constrained, unconstrained
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior
from nrmjax.progress import Tick, silent

_GATE_GAIN = 1e-3  # the share of the loss that the gate must save, net of its parameters' price
_SHUT = -20.0  # w0 and log κ of a gate that lets nothing through
_PRIOR_ROUNDS, _ROUND_STEPS, _ROUND_TOLERANCE = 12, 3, 0.5
_SCALE_ROUNDS = 8


class Stage(NamedTuple):
    """Where the fit stands between its steps. `memory` is what L-BFGS has learned so far."""

    prior: Prior
    llms: dict[str, np.ndarray]
    items: Float[np.ndarray, "2 options items"]
    memory: Any = None


def fit_default(
    data: Responses,
    rule: ObservationRule,
    switches: Switches,
    *,
    gate: bool | None = None,
    prior: Prior | None = None,
    tether: float,
    start: dict[str, np.ndarray] | None = None,
    earlier: Prior | None = None,
    kinship: Kinship | None = None,
    tolerance: float = TOLERANCE,
    max_steps: int = MAX_STEPS,
    descent: Descent | None = None,
    tick: Tick = silent,
) -> Estimate:
    """`gate` None leaves the gate to the data. `tether` is for the prior that the fit chooses.

    `start` holds starting values by name, with NaN where there are none. If they are an earlier
    fit's, `earlier` is its prior, and steps 2 and 3 are skipped. With a `descent`, its optimiser
    takes step 4 from the starting values.
    """
    gate_tried = switches.gate and (mostly_vectors(data) if gate is None else gate)
    switches, index = switches._replace(gate=bool(gate_tried)), pilot.pilot_items(data, rule)
    compile_ahead(Layout(data, rule, index, mesh=all_devices()), _neutral(data, switches), EPSILON)

    tick("Linking the LLMs", None, None)
    measured = measure_fleet(data, rule, kinship)
    errors, fleet = submit(RaschErrors, data, measured, background=True), measured.fleet
    fitter = _Fitter(data, rule, fleet.weight, prior is None, tick)
    prior = prior or earlier
    prior = prior.about(fleet) if prior else pilot.first_prior(data, rule, fleet, tether)
    stage, evidence = _first_stage(data, prior, switches, start), None
    if earlier is None:
        stage, evidence = fitter.choose_prior(fitter.layout(index), stage, bool(gate))
    if descent:
        stage = _first_stage(data, stage.prior, Switches.of(stage.llms), start)
    layout = fitter.layout()
    problem, state, stage, factor = fitter.converge(layout, stage, tolerance, max_steps, descent)

    tick("Standard errors", None, None)
    if stage.prior.tether >= bootstrap.FIRM_TETHER:
        covariance = errors.result().in_units_of(stage.llms["theta"], stage.prior)
    else:
        covariance = bootstrap.covariance(
            fitter.layout, data, problem, state, errors.result(), tick
        )
        covariance /= stage.prior.measured.scale**2
    silent_llms = np.flatnonzero(fleet.amount(1) == 0)
    covariance[silent_llms] = covariance[:, silent_llms] = 0
    covariance[silent_llms, silent_llms] = 1
    variance = layout.gather([x.variance for x in state.items]).swapaxes(1, 2)
    return Estimate(
        constrained(stage.llms) | {"slopes": stage.items[0].T, "intercepts": stage.items[1].T},
        EPSILON,
        float(state.profile.loss + state.search.penalty),
        fitter.steps,
        bool(state.search.stop == Stop.CONVERGED),
        stage.prior,
        covariance,
        variance * [[[factor**2]], [[1]]],
        evidence,
        describe_link(data, measured, covariance),
        ADVICE["optimizer" if descent else Stop(int(state.search.stop)).name],
    )


def _neutral(data: Responses, on: Switches) -> dict[str, np.ndarray]:
    """Zeros for the LLMs' unconstrained parameters."""
    each, per_option = (data.n_llms,), (int(data.n_options.max()), data.n_llms)
    shapes = each, each, per_option, per_option, (), ()
    parts = zip(Traits._fields, shapes, (True, *on, on.gate, on.gate), strict=True)
    return {name: np.zeros(shape) for name, shape, is_on in parts if is_on}


def _first_stage(data: Responses, prior: Prior, on: Switches, start: Any) -> Stage:
    """The prior's own values for whatever `start` lacks."""
    llms = _neutral(data, on) | {"theta": prior.measured.starting_theta}
    llms |= _ajar(prior) if on.gate else {}
    items, given = prior.item_mean(data, int(data.n_options.max())), unconstrained(start or {})
    llms |= {k: np.where(np.isnan(x), llms[k], x) for k, x in given.items() if k in llms}
    if start and "slopes" in start:
        known = np.stack([start["slopes"].T, start["intercepts"].T])
        items = np.where(np.isnan(known), items, known)
    return Stage(prior, llms, items)


def _ajar(prior: Prior) -> dict[str, np.ndarray]:
    """The prior's own w0 and log κ."""
    steepest = prior.for_llms().walls["gate_slope"][1]
    return {
        "gate_intercept": np.array(prior.gate_intercept_mean),
        "gate_slope": np.minimum(steepest, 0),
    }


@dataclasses.dataclass
class _Fitter:
    """`own_prior` says that the prior is the fit's to choose, and was not given by the user."""

    data: Responses
    rule: ObservationRule
    votes: Float[np.ndarray, " llms"]
    own_prior: bool
    tick: Tick
    steps: int = 0

    def layout(self, items: np.ndarray | None = None) -> Layout:
        return Layout(self.data, self.rule, items, weight=self.votes[:, None], mesh=all_devices())

    def solve(self, label: str, problem: Problem, stage: Stage) -> tuple[State, Stage]:
        def tick() -> None:
            self.steps += 1
            self.tick(f"{label}, step {self.steps}", None, None)

        items = item_states(problem.layout, stage.prior.measured.ease, stage.items)
        state = problem.run(problem.start(stage.llms, items, stage.memory), tick)
        return state, _stage_of(problem, state, stage)

    def choose_prior(
        self, sample: Layout, stage: Stage, forced: bool
    ) -> tuple[Stage, float | None]:
        """Steps 2 and 3. Also gives the share of the loss that the gate saves, if it is tried."""
        # A gate that is held shut lets one compilation serve the fit before and after it opens.
        held = {name: np.array(_SHUT) for name in GATE[1:] if name in stage.llms}
        shut, without = self._settle("Fitting a sample", sample, stage, held)
        if not held:
            return shut, None
        opened = shut._replace(llms=shut.llms | _ajar(shut.prior), memory=None)
        opened, criterion = self._settle("Opening the gate", sample, opened, {})
        if (evidence := 1 - criterion / without) < _GATE_GAIN and not forced:
            llms = {name: x for name, x in shut.llms.items() if name not in GATE}
            return shut._replace(llms=llms, memory=None), evidence
        if self.own_prior and stage.prior.tether:
            # An item whose slope can change sign now has two modes. Keep those few.
            opened = self._settle("Choosing the prior", sample, opened, {}, narrow=True)[0]
        return opened, evidence

    def _settle(
        self, label: str, sample: Layout, stage: Stage, held: dict[str, Any], narrow: bool = False
    ) -> tuple[Stage, float]:
        """Fit roughly, by turns with empirical Bayes, until both settle. Also gives a criterion."""
        stage, is_open = (
            stage._replace(llms=stage.llms | held),
            "fallback" in stage.llms and not held,
        )
        for rounds in range(1, _PRIOR_ROUNDS + 1):
            problem = Problem.of(sample, stage.prior, _ROUND_TOLERANCE, _ROUND_STEPS)
            # Losses will be compared, so steps are measured in the objective's own units.
            problem = problem.aiming(error=0 * problem.goal.error, gate_held=bool(held))
            state, stage = self.solve(label, problem, stage)
            fitted = pilot.Fitted(self.data, sample, stage.prior, state)
            new = fitted.refined_prior(narrow, not is_open) if self.own_prior else stage.prior
            done = state.search.calm > 0 and pilot.settled(stage.prior, new)
            if done or rounds == _PRIOR_ROUNDS:
                return self._standardised(stage)[0], fitted.criterion(is_open)
            stage = stage._replace(prior=new)
        raise AssertionError

    def converge(
        self,
        layout: Layout,
        stage: Stage,
        tolerance: float,
        max_steps: int,
        descent: Descent | None,
    ) -> tuple[Problem, State, Stage, float]:
        """Step 4. Also gives the factor that θ was last divided by.

        A change of units leaves the minimum where it is, unless the prior's numbers were given or
        the gate is open. It is then found again, until the units hold.
        """
        allowed = 2e-3 if not self.own_prior else 0.02 if "fallback" in stage.llms else np.inf
        self.steps, rounds = 0 if descent else self.steps, _SCALE_ROUNDS
        most = self.steps + max_steps
        while True:
            problem = Problem.of(layout, stage.prior, tolerance, most - self.steps)
            if descent:
                state = descend(descent, self.data, self.rule, problem, stage.llms, stage.items)
                stage, self.steps = (
                    _stage_of(problem, state, stage),
                    self.steps + int(state.search.steps),
                )
            else:
                state, stage = self.solve("Fitting", problem, stage)
            (stage, factor), rounds = self._standardised(stage), rounds - 1
            if abs(factor - 1) < allowed or state.search.stop != Stop.CONVERGED or not rounds:
                return problem, state, stage, factor

    def _standardised(self, stage: Stage) -> tuple[Stage, float]:
        """The same model in units that give θ variance 1, and the factor that θ was divided by."""
        prior, llms, items, memory = stage
        if prior.tether == 0:
            return stage, 1.0
        fleet, share = prior.measured, prior.measured.share(prior.probability_weight)
        factor = float(max(np.sqrt(share @ llms["theta"] ** 2), fleet.least_scale / fleet.scale))
        llms = llms | {"theta": llms["theta"] / factor}
        if "gate_slope" in llms:
            llms["gate_slope"] = llms["gate_slope"] + np.log(factor)
        prior = prior.stretched(factor, slopes=self.own_prior)
        return Stage(prior, llms, items * [[[factor]], [[1]]], memory), factor


def _stage_of(problem: Problem, state: State, before: Stage) -> Stage:
    items, index = before.items.copy(), problem.layout.index
    items[..., index] = problem.layout.gather([x.values for x in state.items])[..., index]
    llms = {name: np.asarray(x, float) for name, x in state.search.point.items()}
    return Stage(before.prior, llms, items, state.search.memory)
