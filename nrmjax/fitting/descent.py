"""The one Optax loop: any optimiser on any objective, with many steps per call to the device."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from nrmjax.compute.compiling import compiler_options, stored
from nrmjax.compute.devices import submit
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.fitting.estimate import ADVICE, Estimate
from nrmjax.progress import Tick

Optimizer = optax.GradientTransformation
Objective = Callable[[Any], Float[Array, ""]]  # of the parameters; itself a pytree of the data

STEPS = 2500  # the paper's
_MAX_STEPS = 10_000
_ROUND = 100  # steps between tests of convergence
_STALLED = 2e-5  # the share of the loss that a round must save
_PROBE_STEPS = 30
_LEFT = 1e-4  # the share of the loss that may be left to save at a minimum
# Entries × steps in one call: about a second's work, so that Ctrl-C is heard.
_CPU_WORK, _ACCELERATOR_WORK = 500_000_000, 20_000_000_000

_ADAM = optax.adam(0.05)
_SETTLING_ADAM = optax.chain(
    _ADAM,
    optax.contrib.reduce_on_plateau(0.5, 1, rtol=0, atol=1e-2, accumulation_size=_ROUND // 2),
)


class Sum(NamedTuple):
    """An objective in parts, whose gradients are taken side by side on a CPU's cores."""

    parts: list[Objective]

    def __call__(self, parameters: Any) -> Float[Array, ""]:
        return jnp.stack([part(parameters) for part in self.parts]).sum()


class Descent(NamedTuple):
    """How to descend.

    Attributes:
        entries: The size of the data, by which steps are dealt to calls.
        settle: Stop at the minimum, rather than after `max_steps`.
    """

    optimizer: Optimizer
    max_steps: int
    entries: int
    settle: bool
    tick: Tick

    @classmethod
    def of(cls, data: Responses, optimizer: Any, steps: Any, settle: bool, tick: Tick) -> Self:
        """None stands for the recipe's own optimiser, or its own number of steps."""
        usual, most = (_SETTLING_ADAM, _MAX_STEPS) if settle else (_ADAM, STEPS)
        entries = max(data.n_llms, 16) * int(data.n_options.sum(dtype=int))
        return cls(optimizer or usual, most if steps is None else int(steps), entries, settle, tick)

    def rounds(self, objective: Objective, parameters: Any) -> Iterator[tuple[Any, int, float]]:
        """The parameters, the steps and the loss: at the end and, to `settle`, every round."""
        work = _CPU_WORK if jax.default_backend() == "cpu" else _ACCELERATOR_WORK
        state, done = _first_state(self.optimizer, parameters), 0
        steps: Callable = _side_by_side if isinstance(objective, Sum) else _compiled(_steps)
        while True:
            end = min(done + _ROUND, self.max_steps) if self.settle else self.max_steps
            while done < end:
                count = np.array(min(max(1, work // self.entries), end - done), np.int32)
                arguments = objective, self.optimizer, parameters, state, count
                parameters, state = jax.block_until_ready(steps(*arguments))
                done += int(count)
                self.tick("Optimising", done, None if self.settle else self.max_steps)
            parts = objective.parts if isinstance(objective, Sum) else [objective]
            loss = sum(jax.device_get([_compiled(_value)(part, parameters) for part in parts]))
            yield parameters, done, _finite(loss, done)
            if done >= self.max_steps:
                return

    def run(self, objective: Objective, parameters: Any) -> tuple[Any, Estimate]:
        """The last parameters, and how the run went."""
        reached, found = parameters, Estimate({}, 0.0, math.inf, 0, False)
        for reached, steps, loss in self.rounds(objective, parameters):
            stalled = found.loss - loss < _STALLED * abs(loss) or steps == self.max_steps
            converged = self.settle and stalled and _is_minimum(objective, reached, loss)
            found = found._replace(loss=loss, steps=steps, converged=converged)
            if converged:
                break
        return reached, found._replace(advice=ADVICE["optimizer"])


def _finite(value: Any, steps: int) -> float:
    if not math.isfinite(loss := float(value)):
        raise InputError(
            f"The loss is {loss} after {steps} steps. Lower the optimizer's learning rate. A model "
            "of your own must have finite log-probabilities for any values of its parameters: keep "
            "scales positive with softplus, and give absent options -1e9, not -inf."
        )
    return loss


def _compiled(function: Callable) -> Callable:
    options: Any = {"compiler_options": compiler_options(long_run=True)}
    return eqx.filter_jit(function, **options)


def _value(objective: Objective, parameters: Any) -> Array:
    return objective(parameters)


def _value_and_grad(objective: Objective, parameters: Any) -> tuple[Array, Any]:
    return jax.value_and_grad(lambda x: objective(x))(parameters)


def _step(objective: Objective, optimizer: Optimizer, parameters: Any, state: Any) -> Any:
    return _update(
        objective, optimizer, parameters, state, [_value_and_grad(objective, parameters)]
    )


def _update(
    objective: Objective, optimizer: Optimizer, parameters: Any, state: Any, parts: list
) -> Any:
    value, gradient = functools.reduce(optax.tree.add, parts)
    gradient = stored(gradient)
    updates, state = optax.with_extra_args_support(optimizer).update(
        gradient, state, parameters, value=value, grad=gradient, value_fn=lambda x: objective(x)
    )
    return optax.apply_updates(parameters, stored(updates)), state


def _steps(objective: Objective, optimizer: Optimizer, parameters: Any, state: Any, n: Any) -> Any:
    carry = parameters, state
    return jax.lax.fori_loop(0, n, lambda _, x: _step(objective, optimizer, *x), carry)


def _side_by_side(objective: Sum, optimizer: Optimizer, parameters: Any, state: Any, n: Any) -> Any:
    """As `_steps`, with a thread for each part. XLA would run their loops one after another."""
    (of_part, update), (first, *rest) = _halves_of_a_step(optimizer), objective.parts

    def gradient(part: Objective) -> Any:
        return jax.block_until_ready(of_part(part, parameters))

    for _ in range(n):
        others = [submit(gradient, part) for part in rest]
        parts = [gradient(first), *(other.result() for other in others)]
        parameters, state = update(objective, parameters, state, parts)
    return parameters, state


@functools.lru_cache(maxsize=8)
def _halves_of_a_step(optimizer: Optimizer) -> list[Callable]:
    halves = _value_and_grad, lambda objective, *rest: _update(objective, optimizer, *rest)
    return [jax.jit(x, compiler_options=compiler_options(long_run=True)) for x in halves]


@eqx.filter_jit
def _first_state(optimizer: Optimizer, parameters: Any) -> Any:
    """It also tries one step on a plain bowl, so that the optimiser's faults are told apart."""
    try:
        state = optimizer.init(parameters)
        _step(lambda x: optax.tree.norm(x, squared=True), optimizer, parameters, state)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"This optimizer cannot be run: {str(error).rstrip('.')}. It is given the parameters, "
            "value, grad and value_fn. For anything else, write a loop on nrmjax.log_posterior."
        ) from error
    return state


def _is_minimum(objective: Objective, parameters: Any, loss: float) -> bool:
    """Whether L-BFGS finds little left to save. A stall alone may be a learning rate too low."""
    from scipy.optimize import minimize

    leaves, structure = jax.tree.flatten(jax.device_get(parameters))
    ends = np.cumsum([x.size for x in leaves])

    def flat(tree: Any) -> np.ndarray:
        return np.concatenate([x.ravel() for x in jax.tree.leaves(tree)], dtype=float)

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        pieces = zip(np.split(point, ends), leaves, strict=False)
        trial = structure.unflatten(new.astype(x.dtype).reshape(x.shape) for new, x in pieces)
        value, gradient = jax.device_get(_compiled(_value_and_grad)(objective, trial))
        return float(value), flat(gradient)

    options = {"maxfun": _PROBE_STEPS, "ftol": 0}
    best = minimize(evaluate, flat(leaves), method="L-BFGS-B", jac=True, options=options).fun
    return bool(loss - best <= _LEFT * max(abs(loss), 1))
