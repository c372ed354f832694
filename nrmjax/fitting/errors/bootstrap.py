"""The covariance of a θ with a loose tether or none, by refitting with random weights."""

import dataclasses
from collections.abc import Callable

import numpy as np

from nrmjax.data.responses import Responses
from nrmjax.fitting.blocks.layout import Layout
from nrmjax.fitting.errors.clusters import effective_clusters, widening
from nrmjax.fitting.errors.sandwich import Covariance, RaschErrors
from nrmjax.fitting.items import item_states
from nrmjax.fitting.mode import Problem, State
from nrmjax.model.fleet.sample import even_sample
from nrmjax.model.observation import ObservationRule
from nrmjax.progress import Tick

FIRM_TETHER = 3.0  # from which θ has the errors of the Rasch ability
_REPLICATES = 48
_NUDGE = 0.5  # each cluster counts 1 ± this many times, which moves θ by as many standard errors
_SAMPLE = 400  # items for each LLM
_TOLERANCE, _MAX_STEPS = 0.15, 20


def covariance(
    layout_of: Callable[[np.ndarray], Layout],
    data: Responses,
    fitted: Problem,
    state: State,
    rasch: RaschErrors,
    tick: Tick,
) -> Covariance:
    """In logits. A large bank of single items is stood in for by a sample of them."""
    prior, fleet, units = fitted.prior, fitted.prior.measured, effective_clusters(data)
    index = even_sample(data, ObservationRule(fleet.unparsed), _SAMPLE, 0)
    index = index if units == data.n_items else np.arange(data.n_items)
    layout, fraction = layout_of(index), len(index) / data.n_items
    values = fitted.layout.gather([x.values for x in state.items])
    problem = Problem.of(layout, prior, _TOLERANCE / 2, 10 * _MAX_STEPS)
    start = (
        state.search.point,
        item_states(layout, prior.measured.ease, values),
        state.search.memory,
    )
    base = problem.run(problem.start(*start))

    signs = np.zeros((_REPLICATES, data.n_items))
    drawn = np.random.default_rng(0).choice([-_NUDGE, _NUDGE], signs.shape)
    signs[:, index] = drawn[:, data.clusters[index]]
    tethers = sum(signs[:, i] @ np.asarray(x)[: len(i)] for i, x in rasch.influences()) / fraction
    moves = []
    for sign, tether in zip(signs, np.asarray(tethers), strict=True):
        tick("Standard errors", len(moves), _REPLICATES)
        moved = prior.on(dataclasses.replace(fleet, rasch=fleet.rasch + tether))
        problem = Problem.of(layout, moved, _TOLERANCE, _MAX_STEPS)
        items = [
            x._replace(copies=n) for x, n in zip(base.items, layout.scatter(1 + sign), strict=True)
        ]
        found = problem.run(problem.start(base.search.point, items, base.search.memory))
        moves.append((found.search.point["theta"] - base.search.point["theta"]) * fleet.scale)
    total = np.transpose(moves) @ moves * fraction / (_REPLICATES * _NUDGE**2)
    return widening(min(units, _REPLICATES)) * total + rasch.link
