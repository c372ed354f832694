"""The plain Optax loop: the paper's fixed run of Adam, or Adam until it settles."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import Array

from nrmjax.data.errors import InputError
from nrmjax.data.progress import Tick, silent
from nrmjax.data.responses import Responses
from nrmjax.engine.compiling import compiler_options, stored
from nrmjax.engine.devices import device_float
from nrmjax.models.base import Design, Model
from nrmjax.models.observation import ObservationRule, cell_log_likelihood, gather_cells, observe

LEARNING_RATE = 0.05
STEPS = 2500
MAX_STEPS = 10_000
_ROUND = 100  # steps between looks at the loss
_HALVINGS = 6
_STALLED = 2e-5  # the share of the loss that a round must save
_WORK_PER_CALL = 500_000_000  # entries × steps: under a second, so that Ctrl-C is heard
_ADAM = optax.scale_by_adam()
_COMPILING = threading.Lock()


class Objective(Protocol):
    """A hashable pair of pure functions."""

    def loss(self, variables: Any, inputs: Any) -> Array: ...

    def gradient(self, variables: Any, inputs: Any) -> Any: ...


class Descent(NamedTuple):
    variables: Any
    loss: float
    steps: int
    converged: bool


def _steps(objective: Objective, carry: Any, inputs: Any, count: Array, rate: Array) -> Any:
    def step(_: Array, carry: Any) -> Any:
        variables, state = carry
        updates, state = _ADAM.update(stored(objective.gradient(variables, inputs)), state)
        return jax.tree.map(lambda x, dx: x - rate * dx, variables, stored(updates)), state

    return jax.lax.fori_loop(0, count, step, carry)


def _loss(objective: Objective, variables: Any, inputs: Any) -> Array:
    return objective.loss(variables, inputs)


@functools.lru_cache(maxsize=32)
def _compiled(function: Callable, objective: Objective, structure: Any, shapes: tuple) -> Callable:
    lowered = jax.jit(functools.partial(function, objective)).lower(*structure.unflatten(shapes))
    return lowered.compile(compiler_options(threads=True))


def _call(function: Callable, objective: Objective, *arguments: Any) -> Any:
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
    with _COMPILING:
        compiled = _compiled(function, objective, structure, shapes)
    return jax.block_until_ready(compiled(*arguments))


def descend(
    objective: Objective,
    variables: Any,
    inputs: Any,
    *,
    work: int,
    steps: int,
    settle: bool,
    tick: Tick = silent,
) -> Descent:
    """Take `steps` steps of Adam, each of which visits `work` entries.

    If `settle`, halve the learning rate whenever the loss stalls, and stop once it has stalled at
    the lowest rate.
    """
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), variables)
    carry = variables, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)  # type: ignore
    done, halvings, last = 0, 0, math.inf
    while done < steps and halvings <= _HALVINGS:
        count = min(_ROUND - done % _ROUND, max(1, _WORK_PER_CALL // work), steps - done)
        rate = np.asarray(LEARNING_RATE / 2**halvings, device_float())
        carry = _call(_steps, objective, carry, inputs, np.int32(count), rate)
        done += count
        tick("Adam", done, None if settle else steps)
        if settle and done % _ROUND == 0:
            loss = _finite_loss(objective, carry[0], inputs, done)
            halvings, last = halvings + (last - loss < _STALLED * abs(loss)), loss
    loss = _finite_loss(objective, carry[0], inputs, done)
    return Descent(carry[0], loss, done, halvings > _HALVINGS)


def _finite_loss(objective: Objective, variables: Any, inputs: Any, steps: int) -> float:
    loss = float(_call(_loss, objective, variables, inputs))
    if not math.isfinite(loss):
        raise InputError(
            f"The loss is {loss} after {steps} steps of Adam. A model's log-probabilities must be "
            "finite for any values of its parameters: keep scales positive with softplus, and "
            "give absent options a large negative number, not -inf."
        )
    return loss


class _Whole(NamedTuple):
    """Any model, by autodiff of its log-probabilities on the whole matrix."""

    structure: Any
    constants: tuple

    def model(self, variables: Any, arrays: Any) -> Any:
        return eqx.combine(variables, arrays, self.structure.unflatten(self.constants))

    def loss(self, variables: Any, inputs: Any) -> Array:
        arrays, cells, is_key, exists = inputs
        model, seen = self.model(variables, arrays), observe(cells, is_key, exists)
        fit = cell_log_likelihood(model.log_probs().transpose(2, 0, 1), seen).sum()
        if hasattr(model, "log_prior"):
            return -fit - model.log_prior()
        return -fit + 0.5 * (model.ability() ** 2).sum()

    def gradient(self, variables: Any, inputs: Any) -> Any:
        return jax.grad(self.loss)(variables, inputs)


def fit_module(
    model: Model, data: Responses, rule: ObservationRule, *, steps: int, settle: bool, tick: Tick
) -> Descent:
    """Train a model's floating-point arrays on Eq. 15, with its `log_prior` if it has one."""
    width = int(data.n_options.max())
    wanted = (data.n_llms, data.n_items, width), (data.n_llms,)
    found = tuple(x.shape for x in eqx.filter_eval_shape(_outputs, model))
    if found != wanted:
        raise InputError(
            f"{type(model).__name__} gives log_probs of shape {found[0]} and ability of shape "
            f"{found[1]}. For these responses they must be {wanted[0]} and {wanted[1]}."
        )
    variables, rest = eqx.partition(model, eqx.is_inexact_array)
    if not jax.tree.leaves(variables):
        raise InputError(f"{type(model).__name__} has no floating-point array to fit. Add one.")
    arrays, rest = eqx.partition(rest, eqx.is_array)
    constants, structure = jax.tree.flatten(rest)
    objective = _Whole(structure, tuple(constants))
    masks = (mask[:, None] for mask in Design.of(data).masks(width))
    variables, inputs = jax.device_put((variables, (arrays, gather_cells(data, rule), *masks)))
    work = 20 * math.prod(wanted[0])
    _check_normalised(model, inputs[3])
    found = descend(objective, variables, inputs, work=work, steps=steps, settle=settle, tick=tick)
    fitted = objective.model(found.variables, inputs[0])
    _check_normalised(fitted, inputs[3])
    return found._replace(variables=fitted)


def _check_normalised(model: Model, exists: Array) -> None:
    if _worst_total(model, exists) > 1e-3:
        raise InputError(
            f"{type(model).__name__}'s probabilities do not sum to 1 over each item's options. "
            "Give absent options a logit of -1e9, then normalise with jax.nn.log_softmax."
        )


@eqx.filter_jit
def _worst_total(model: Model, exists: Array) -> Array:
    return abs(jax.nn.logsumexp(model.log_probs().transpose(2, 0, 1), 0, where=exists)).max()


def _outputs(model: Model) -> tuple[Array, Array]:
    return model.log_probs(), model.ability()
