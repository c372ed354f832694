"""The default objective under a user's Optax optimiser. The default loop only judges the result."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nrmjax.compute.devices import device_float
from nrmjax.data.responses import Responses
from nrmjax.fitting.blocks.losses import Named, Tiling, nominal_loss
from nrmjax.fitting.descent import Descent
from nrmjax.fitting.items import item_states
from nrmjax.fitting.mode import Problem, State
from nrmjax.fitting.search import Stop
from nrmjax.model.base import Design
from nrmjax.model.equations import POSITIVE
from nrmjax.model.gauge import Unconstrained
from nrmjax.model.llm_nrm import EPSILON, LLMNRM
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
        tiling = Tiling.of(data, rule, prior.measured.weight[:, None])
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
    problem: Problem,
    llms: Unconstrained,
    items: Float[np.ndarray, "2 options items"],
) -> State:
    """Run the optimiser until, with the items solved, the default loop would hardly move."""
    start = {name: x.T for name, x in llms.items()} | {
        "slopes": items[0].T,
        "intercepts": items[1].T,
    }
    start = {name: np.array(x, device_float()) for name, x in start.items()}
    loss, state = DefaultLoss.of(data, rule, problem.prior), None
    for raw, steps, _ in descent._replace(max_steps=int(problem.goal.max_steps)).rounds(
        loss, start
    ):
        values = {name: x.T for name, x in jax.device_get(raw).items()}
        found = np.stack([values.pop("slopes"), values.pop("intercepts")])
        state = problem.step(
            problem.start(values, item_states(problem.layout, problem.prior.measured.ease, found))
        )
        settled = state.search.calm > 0 and problem.step(state).search.stop == Stop.CONVERGED
        stop = Stop.CONVERGED if settled else Stop.MAX_STEPS
        state = state._replace(search=state.search._replace(steps=steps, stop=stop))
        if settled:
            break
    assert state is not None
    return state


def _on_positive(values: Named, function: Any) -> Named:
    return {name: function(x) if name in POSITIVE else x for name, x in values.items()}
