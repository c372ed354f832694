"""The default objective under a user's Optax optimiser. Newton's method only judges the result."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nrmjax.data.responses import Responses
from nrmjax.fitting.descent import Descent
from nrmjax.fitting.engine.devices import device_float
from nrmjax.fitting.engine.losses import Named, Tiling, nominal_loss
from nrmjax.fitting.newton import Newton, State, Stop
from nrmjax.fitting.penalty import Matrix
from nrmjax.model.base import Design
from nrmjax.model.llm_nrm import EPSILON, LLMNRM, POSITIVE
from nrmjax.model.observation import ObservationRule
from nrmjax.model.posterior import log_prior
from nrmjax.model.prior import Prior


class DefaultLoss(NamedTuple):
    """Minus `log_posterior`, of the parameters by name with log s and log κ, on the fast engine."""

    design: Design
    prior: Prior
    tiling: Tiling

    @classmethod
    def of(cls, data: Responses, rule: ObservationRule, prior: Prior) -> "DefaultLoss":
        tiling = Tiling.of(data, rule, prior.measured.weight)
        return cls(Design.of(data), jax.device_put(prior), tiling)

    def __call__(self, raw: Named) -> Float[Array, ""]:
        model = LLMNRM.from_parameters(self.design, _on_positive(raw, jnp.exp), EPSILON)
        model, log_density = log_prior(model, self.prior)
        values = _on_positive({name: getattr(model, name) for name in raw}, jnp.log)
        return (
            nominal_loss(values, self.tiling, EPSILON, self.prior.probability_weight) - log_density
        )


def descend(
    descent: Descent,
    data: Responses,
    rule: ObservationRule,
    newton: Newton,
    llms: Matrix,
    items: list[Array],
) -> State:
    """Run the optimiser until, with the items solved, Newton's method would take no step."""
    problem, judge = newton.problem, dataclasses.replace(newton, max_steps=0)
    rows, layout = problem.penalty.rows, problem.layout
    slopes, intercepts = layout.gather(items).swapaxes(1, 2)
    start = _on_positive(rows.unpack(llms), np.log) | {"slopes": slopes, "intercepts": intercepts}
    start = {name: np.array(x, device_float()) for name, x in start.items()}

    loss, state = DefaultLoss.of(data, rule, problem.prior), None
    for raw, steps, _ in descent._replace(max_steps=newton.max_steps).rounds(loss, start):
        values = _on_positive(jax.device_get(raw), lambda x: np.exp(x, dtype=float))
        items = layout.scatter(np.stack([values["slopes"].T, values["intercepts"].T]))
        state = judge.run(judge.init(problem.at(rows.pack(values), items)))._replace(steps=steps)
        if state.stop is Stop.CONVERGED:
            return state
    assert state is not None
    return state._replace(stop=Stop.OPTIMIZER)


def _on_positive(values: Named, function: Any) -> Named:
    return {name: function(x) if name in POSITIVE else x for name, x in values.items()}
