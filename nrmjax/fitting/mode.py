"""The mode of `log_posterior`: items by Newton inside, and LLMs by L-BFGS outside.

`find_mode` runs `Problem.step` in one compiled loop. `fit` takes the same steps from the host,
which deals the items to every core and device, and leaves room for a progress bar and Ctrl-C.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from nrmjax.compute.devices import device_float, fetch
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.fitting import search as outer
from nrmjax.fitting.blocks.layout import Layout
from nrmjax.fitting.blocks.sweeping import sweep
from nrmjax.fitting.items import ItemState, Profile, item_states, solve_items
from nrmjax.fitting.search import Goal, Search, Stop
from nrmjax.model.gauge import Unconstrained
from nrmjax.model.likelihood import check_weights
from nrmjax.model.llm_nrm import EPSILON, LLMNRM
from nrmjax.model.observation import ObservationRule
from nrmjax.model.posterior import copies, prepared
from nrmjax.model.prior import Prior

TOLERANCE = 0.05
MAX_STEPS = 200


class State(NamedTuple):
    """A search, with its items and their profile at its best point."""

    search: Search
    items: list[ItemState]
    profile: Profile


@dataclasses.dataclass(frozen=True)
class Problem:
    """Minus `log_posterior` on the items of a layout, as a function of the LLMs alone."""

    layout: Layout
    prior: Prior
    goal: Goal
    epsilon: float = EPSILON

    @classmethod
    def of(cls, layout: Layout, prior: Prior, tolerance: Any, max_steps: Any) -> "Problem":
        fleet, fraction = prior.measured, layout.index.size / layout.n_items
        error = (fraction * fleet.information) ** -0.5 / fleet.scale
        goal = Goal(
            prior.for_llms(layout.xp, fraction), error, fleet.weight, tolerance, max_steps, 0
        )
        return cls(layout, prior, goal).aiming()

    def aiming(self, **changes: Any) -> "Problem":
        floats = functools.partial(self.layout.xp.asarray, dtype=device_float())
        return dataclasses.replace(self, goal=jax.tree.map(floats, self.goal._replace(**changes)))

    def start(self, llms: Unconstrained, items: list[ItemState], memory: Any = None) -> State:
        search = outer.begin(llms, self.goal.prior, memory, self.layout.xp)
        zero, like = np.zeros((), device_float()), search.point
        return State(search, items, Profile(zero, zero, like, like, np.zeros(3, device_float())))

    def step(self, state: State) -> State:
        """Solve the items at the search's trial, and let it judge that and choose the next."""
        xp, search = self.layout.xp, state.search
        arguments = search.trial, state.items, self.prior.for_items(xp)
        profile, items = sweep(solve_items, self.layout, self.epsilon, *arguments)
        rounded = jax.tree.map(lambda x: xp.asarray(x, device_float()), profile)
        search = outer.advance(None, search, rounded, self.goal)
        if xp is jnp:
            return State(search, *optax.tree.where(search.accepted, (items, profile), state[1:]))
        search = fetch(search._replace(memory=None))._replace(memory=search.memory)
        return State(search, items, profile) if search.accepted else state._replace(search=search)

    def run(self, state: State, tick: Callable[[], None] = lambda: None) -> State:
        """On the host. The outer step is compiled first, while another core compiles the inner."""
        outer.advance.compile(None, state.search, state.profile, self.goal)
        while state.search.stop == Stop.RUNNING:
            state = self.step(state)
            tick()
        return state


def find_mode(
    model: LLMNRM,
    data: Responses,
    prior: Prior,
    weights: Float[ArrayLike, "..."] | None = None,
    *,
    tolerance: float = TOLERANCE,
    max_steps: int = MAX_STEPS,
) -> tuple[LLMNRM, Bool[Array, ""]]:
    """The model at which `log_posterior` is highest, and whether the search converged.

    It is pure, for `jax.jit` and `jax.vmap`. So a bootstrap over items is one line:

        jax.vmap(lambda w: nrmjax.find_mode(fit.model, data, fit.prior, w)[0].theta)(counts)

    Args:
        model: Where to start. Its parts that are off stay off.
        data: The responses.
        prior: `fit.prior`, or a `Prior` of your own.
        weights: Multiplies each answer: one per item, as bootstrap counts; or LLMs × items, as a
            fold's mask. The tether is taken afresh from the weighted answers. The relatives'
            weights, the unit of θ and the prior's other numbers stay as they are.
        tolerance: Stop when a step would move no θ by this many standard errors.
        max_steps: The most steps to take.
    """
    if isinstance(model, LLMNRM) and model.offsets is not None:
        raise InputError("find_mode takes a model with one ability. Fit without `abilities`.")
    model, prior = prepared(model, data, prior, None, None)
    weights = None if weights is None else check_weights(weights, data)
    found, converged = _find_mode(model, data, prior, weights, tolerance, max_steps)
    return found.rescaled(*prior.measured.anchor), converged


@jax.jit
def _find_mode(
    model: LLMNRM, data: Responses, prior: Prior, weights: Any, tolerance: Any, max_steps: Any
) -> tuple[LLMNRM, Bool[Array, ""]]:
    fleet, times = prior.measured, 1.0
    weight = fleet.weight[:, None]
    if weights is not None:
        prior, times = prior.on(fleet.reweighted(data, weights)), copies(weights)
        weight = weight * weights / times[None]
    data = dataclasses.replace(data, n_options=model.design.n_options)
    layout = Layout(data, ObservationRule(fleet.unparsed), weight=weight, pieces=1)
    problem = Problem.of(layout, prior, tolerance, max_steps)
    problem = dataclasses.replace(problem, epsilon=model.epsilon)
    items = item_states(
        layout, prior.measured.ease, jnp.stack([model.slopes.T, model.intercepts.T]), times
    )
    search, items, _ = jax.lax.while_loop(
        lambda state: state.search.stop == Stop.RUNNING,
        problem.step,
        problem.start(model.unconstrained(), items),
    )
    slopes, intercepts = layout.gather([x.values for x in items]).swapaxes(1, 2)
    model = dataclasses.replace(model, slopes=slopes, intercepts=intercepts)
    return model.with_unconstrained(search.point), search.stop == Stop.CONVERGED
