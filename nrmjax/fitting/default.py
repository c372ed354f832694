"""The default fit.

1. Find the relatives, and fit the Rasch model to which θ is tethered.
2. On a sample of the items, with the gate shut, fit the model and choose the prior.
3. On probabilities, open the gate, and keep it open if it earns its parameters.
4. Fit all items to convergence, standardise θ, and take its covariance.
"""

import numpy as np

from nrmjax.data.responses import Responses
from nrmjax.fitting import pilot
from nrmjax.fitting.descent import Descent
from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.estimate import Estimate
from nrmjax.fitting.penalty import Penalty
from nrmjax.fitting.stages import Fitter, Stage
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.llm_nrm import EPSILON, Switches
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import TETHER, Prior
from nrmjax.progress import Tick, silent

TOLERANCE = 0.02
MAX_STEPS = 200
_GATE_GAIN = 1e-3  # the share of the loss that the gate must save, net of its parameters' price


def fit_default(
    data: Responses,
    rule: ObservationRule,
    switches: Switches,
    *,
    gate: bool | None = None,
    prior: Prior | None = None,
    tether: float = TETHER,
    start: dict[str, np.ndarray] | None = None,
    tolerance: float = TOLERANCE,
    max_steps: int = MAX_STEPS,
    descent: Descent | None = None,
    tick: Tick = silent,
) -> Estimate:
    """`gate` None leaves the gate to the data. `tether` is for the prior that the fit chooses.

    `start` holds starting values for the LLMs; the items' follow from those. With a `descent`,
    its optimiser takes step 4 in place of Newton's method, from those starting values.
    """
    tick("Finding relatives", None, None)
    fleet, rasch = measure_fleet(data, rule)
    try_gate = switches.gate and (fleet.gives_probabilities if gate is None else gate)
    compiled_rows = Rows(switches._replace(gate=try_gate), int(data.n_options.max()), EPSILON)
    rows = compiled_rows._replace(switches=switches._replace(gate=False))
    fitter = Fitter(data, rule, fleet, rasch, compiled_rows, prior is None, tick)
    sample = fitter.layout(pilot.pilot_items(data, rule))

    prior = prior.about(fleet) if prior else pilot.first_prior(data, rule, fleet, tether)
    llms = rows.pack(start or {"theta": prior.measured.starting_theta})
    stage = Stage(prior, llms, sample.scatter(pilot.prior_mean(prior, data)))
    fitter.compile_ahead(sample, rows, stage)
    stage, evidence = fitter.settle("Fitting a sample", sample, rows, stage), None
    stage = fitter.standardised(sample, rows, stage)[0]
    if try_gate:
        penalty = Penalty.of(compiled_rows, stage.prior)
        ajar = np.minimum(penalty.mean, penalty.walls[1])[rows.n_rows :]
        opened = stage._replace(llms=np.concatenate([stage.llms, ajar]), curvature=None)
        opened = fitter.settle("Opening the gate", sample, compiled_rows, opened)
        shut = fitter.deviance(sample, rows, stage)
        evidence = 1 - fitter.deviance(sample, compiled_rows, opened) / shut
        if gate or evidence > _GATE_GAIN:
            rows = compiled_rows
            if fitter.own_prior and tether:
                # An item whose slope can change sign now has two modes. Keep those few.
                opened = fitter.settle("Choosing the prior", sample, rows, opened, narrow=True)
            stage = fitter.standardised(sample, rows, opened)[0]

    layout = sample
    if sample.index.size < data.n_items:
        assert stage.curvature is not None
        layout = fitter.layout()
        stage = stage._replace(
            items=layout.scatter(pilot.prior_mean(stage.prior, data)),
            curvature=stage.curvature.scaled(data.n_items / sample.index.size),
        )
    if descent:
        first = {"theta": stage.prior.measured.starting_theta}
        llms = rows.pack(start or first | {"gate_intercept": prior.gate_intercept_mean})
        items = layout.scatter(pilot.prior_mean(stage.prior, data))
        stage, fitter.steps = Stage(stage.prior, llms, items), 0
    how = {"tolerance": tolerance, "max_steps": max_steps, "descent": descent}
    found = fitter.finish(layout, rows, stage, **how)
    return found._replace(gate_evidence=evidence)
