"""Where the plain posterior's mass is: its modes, sought from several starts.

The default fit's loop finds each one, with the hyperparameters set by empirical Bayes. That serves
only to start the chains, which then sample the hyperparameters too.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from nrmjax.data.credit import marks, vectors
from nrmjax.data.responses import Responses
from nrmjax.fitting import pilot
from nrmjax.fitting.blocks.layout import Layout
from nrmjax.fitting.cautions import check_calibratable
from nrmjax.fitting.items import item_states
from nrmjax.fitting.mode import MAX_STEPS, Problem
from nrmjax.model.fleet.facts import Fleet
from nrmjax.model.fleet.relatives import Kinship
from nrmjax.model.fleet.tally import Tally
from nrmjax.model.llm_nrm import Switches
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior
from nrmjax.progress import Tick
from nrmjax.sampling.adjustment import Theta
from nrmjax.sampling.models.spec import HYPERPARAMETERS, Spec
from nrmjax.sampling.nuts.metric import Target, whiten_blocks

STARTS = 8
_ROUNDS, _TOLERANCE = 10, 0.1
_SAME = 0.1  # the largest gap in θ between two findings of one mode
_NEGLIGIBLE = 20.0  # nats below the best mode; most of it allows for the error of Laplace's method
# Each mode's θ, after how many nats less mass it has than the first.
Rivals = list[tuple[float, Float[np.ndarray, " llms"]]]


class Mode(NamedTuple):
    prior: Prior
    llms: dict[str, np.ndarray]
    items: Float[np.ndarray, "2 options items"]


def blank_prior(n_llms: int, probability_weight: float) -> Prior:
    """One that takes nothing from the answers: θ ~ N(0, 1), and one vote for each LLM."""
    zeros, ones = np.zeros(n_llms), np.ones(n_llms)
    fleet = Fleet(Kinship.unrelated(n_llms), zeros, ones, ones, zeros, zeros, zeros, 1.0)
    return Prior(tether=0, probability_weight=probability_weight, fleet=fleet)


@functools.lru_cache(1)  # NumPyro runs a model many times
def estimated_weight(data: Responses, rule: ObservationRule, switches: Switches) -> float:
    """ω, from how far the vectors scatter about the model with the gate shut."""
    if not vectors(data).any():
        return 1.0
    with jax.core.eval_context():  # pyright: ignore[reportAttributeAccessIssue]
        check_calibratable(data, rule)
        layout = Layout(data, rule, pilot.pilot_items(data, rule))
        spec = Spec(data, rule, switches, blank_prior(data.n_llms, Prior.probability_weight))
        mode = _settled(spec, layout, _start(spec, spec.prior), learn_weight=True)
    return round(mode.prior.probability_weight, 2)


def best_mode(spec: Spec, seed: int, tick: Tick) -> tuple[Target, Rivals]:
    """A target that starts at the mode with the most mass, and all that may hold some."""
    data, layout, rng = spec.data, Layout(spec.data, spec.rule), np.random.default_rng([seed, 2])
    tick("Seeking the mode", 0, STARTS)
    modes = [_settled(spec, layout, _start(spec, spec.prior))]
    for n in range(1, STARTS):
        tick("Seeking the mode", n, STARTS)
        mode = _solved(layout, _start(spec, modes[0].prior, rng.normal(size=data.n_llms)))[0]
        if mode.items[0, data.key, np.arange(data.n_items)].sum() < 0:  # the mirror image
            mode = _solved(layout, _start(spec, mode.prior, -mode.llms["theta"]))[0]
        modes.append(mode)
    modes = _distinct([_settled(spec, layout, mode) for mode in _distinct(modes)])
    if spec.switches.gate:
        ajar = {"gate_intercept": np.array(Prior.gate_intercept_mean), "gate_slope": np.zeros(())}
        ajar["fallback"] = np.zeros((spec.width, data.n_llms))
        modes = _distinct([_settled(spec, layout, x._replace(llms=x.llms | ajar)) for x in modes])

    target = Target(spec, _values(spec, modes[0]), modes[0].items)
    points = [target.point(_values(spec, mode), mode.items) for mode in modes]
    masses = [whiten_blocks(target, [x])[1] for x in points] if len(modes) > 1 else [0.0]
    order = np.argsort(masses)[::-1]
    target.start, gaps = points[order[0]], masses[order[0]] - np.array(masses)
    return target, [(gaps[n], modes[n].llms["theta"]) for n in order if gaps[n] < _NEGLIGIBLE]


def unvisited(modes: Rivals, draws: Theta, names: np.ndarray) -> list[dict[str, Any]]:
    """Describe each mode after the first, unless every chain has crossed halfway to it and back."""
    found = []
    for gap, theta in modes[1:]:
        step = theta - modes[0][1]
        beyond = (draws - theta + step / 2) @ step > 0
        if not (beyond.any(1) & ~beyond.all(1)).all():
            found.append({"gap": gap, "shift": abs(step).max(), "llm": names[abs(step).argmax()]})
    return found


def _start(spec: Spec, prior: Prior, theta: np.ndarray | None = None) -> Mode:
    """With the gate shut. Without `theta`, it starts from accuracy."""
    data, on = spec.data, spec.switches
    if theta is None:
        theta = np.nan_to_num(Tally.of(data, marks(data, spec.rule.unparsed)).starting_theta)
    llms = {"theta": theta} | ({"sharpness": 0 * theta} if on.sharpness else {})
    llms |= {"position_bias": np.zeros((spec.width, data.n_llms))} if on.position_bias else {}
    return Mode(prior, llms, prior.item_mean(data, spec.width))


def _solved(layout: Layout, mode: Mode) -> tuple[Mode, Any]:
    problem = Problem.of(layout, mode.prior, _TOLERANCE, MAX_STEPS)
    state = problem.run(problem.start(mode.llms, item_states(layout, None, mode.items)))
    llms = {name: np.asarray(x, float) for name, x in state.search.point.items()}
    return Mode(mode.prior, llms, layout.gather([x.values for x in state.items])), state


def _settled(spec: Spec, layout: Layout, mode: Mode, learn_weight: bool = False) -> Mode:
    """Solve, by turns with empirical Bayes."""
    at_key = slice(None), spec.data.key[layout.index], np.arange(len(layout.index))
    for _ in range(_ROUNDS):
        mode, state = _solved(layout, mode)
        fitted, old = pilot.Fitted(spec.data, layout, mode.prior, state), mode.prior
        decided = np.maximum(fitted.decided[at_key].sum(1), 0.2 * len(layout.index))
        shift = fitted.offset[at_key].sum(1) / decided
        new = dataclasses.replace(
            fitted.refined_prior(False, learn_weight),
            slope_mean=max(old.slope_mean + shift[0], 0.2),
            intercept_mean=old.intercept_mean + shift[1],
        )
        if pilot.settled(old, new) and np.abs(shift).max() < 0.03:
            break
        mode = mode._replace(prior=new)
    return mode


def _distinct(modes: list[Mode]) -> list[Mode]:
    kept: list[Mode] = []
    for mode in modes:
        if all(np.abs(mode.llms["theta"] - x.llms["theta"]).max() > _SAME for x in kept):
            kept.append(mode)
    return kept


def _values(spec: Spec, mode: Mode) -> dict[str, Any]:
    """As `Density` takes them."""
    own = {name: getattr(mode.prior, name) for name in HYPERPARAMETERS}
    own["position_mean"] = mode.prior.for_items().position_mean[: spec.width]
    own = {name: np.log(x) if HYPERPARAMETERS[name] else np.array(x) for name, x in own.items()}
    raw = np.array([-1.0, 1.0])
    if spec.theta_prior is not None:
        raw = np.asarray(spec.theta_prior.sample(jax.random.key(0), (100,)), float)
    shift = -np.mean(mode.llms.get("sharpness", 0))
    gauge = {"theta_mean": raw.mean(), "theta_log_sd": np.log(raw.std()), "sharpness_shift": shift}
    return mode.llms | own | gauge
