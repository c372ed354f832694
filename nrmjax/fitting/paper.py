"""The paper's recipe: Eq. 15 by Adam at 0.05 for 2,500 steps, with s and κ through softplus."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from nrmjax.data.progress import Tick, silent
from nrmjax.data.responses import Responses
from nrmjax.engine.compiling import stored
from nrmjax.fitting.adam import STEPS, descend
from nrmjax.fitting.baselines.blocks import (
    Masks,
    Named,
    Trainer,
    Training,
    over_items,
    over_llms,
    over_options,
)
from nrmjax.fitting.baselines.options import PerOption, centred, option_targets, option_weights
from nrmjax.fitting.estimate import Estimate
from nrmjax.models import equations
from nrmjax.models.equations import ABSENT, Traits
from nrmjax.models.fleet.tally import Tally
from nrmjax.models.llm_nrm import Switches
from nrmjax.models.observation import Observation, ObservationRule, cell_log_likelihood

_SOFTPLUS_OF_ONE = np.log(np.e - 1)


@dataclasses.dataclass(frozen=True)
class NominalTrainer(Trainer):
    """Shifting an item's a or c, or an LLM's δ or ρ, changes no probability and no gradient, so
    the sums of Eqs. 3 and 14 need only be set to zero at the end."""

    switches: Switches
    per_option = ("slopes", "intercepts")

    def start(self, data: Responses, rule: ObservationRule) -> tuple[Named, Named]:
        """The paper gives no starting values. These settle the sign of θ, and no more."""
        on, width = self.switches, data.n_options.max()
        fleet: Named = {"theta": Tally.of(data, rule).starting_theta}
        if on.sharpness:
            fleet["sharpness"] = np.full(data.n_llms, _SOFTPLUS_OF_ONE)
        if on.position_bias:
            fleet["position_bias"] = np.zeros((data.n_llms, width))
        if on.gate:
            fleet["fallback"] = np.zeros((data.n_llms, width))
            fleet |= {"gate_intercept": -2.0, "gate_slope": _SOFTPLUS_OF_ONE}
        slopes = centred(np.arange(width)[:, None] == data.key, data).T
        return fleet, {"slopes": slopes, "intercepts": np.zeros(slopes.shape)}

    def targets(self, data: Responses, rule: ObservationRule) -> Named:
        return option_targets(data, rule)

    def terms(self, fleet: Named, items: Named, bank: Masks) -> tuple[Named, Named]:
        """The gate's logit is `lean` of the LLM plus `lean` of the item."""
        theta, width = fleet["theta"], len(bank.exists)
        llm = {name: fleet[name][:, :width] for name in {"position_bias", "fallback"} & {*fleet}}
        llm["theta"] = theta
        item = items | {
            "absent": jnp.where(bank.exists, 0, ABSENT).astype(theta.dtype),
            "no_distractor": jnp.where(bank.exists & ~bank.is_key, 0, ABSENT).astype(theta.dtype),
        }
        if self.switches.sharpness:
            llm["sharpness"] = jax.nn.softplus(fleet["sharpness"])
        if self.switches.gate:
            kappa = jax.nn.softplus(fleet["gate_slope"])
            llm["lean"] = fleet["gate_intercept"] - kappa * theta
            b = equations.difficulty(items["slopes"], items["intercepts"], *bank, 0.0)
            item["lean"] = kappa * b
        return llm, item

    def loss(self, llm: Named, item: Named, seen: Named) -> Array:
        own = {name: llm[name].T[..., None] for name in Traits._fields if name in llm}
        if self.switches.gate:
            own |= {"gate_intercept": (llm["lean"] + llm["theta"])[:, None], "gate_slope": 1.0}
        a, c, absent = (item[name][:, None] for name in ("slopes", "intercepts", "absent"))
        b = item["lean"][None] if self.switches.gate else None
        logits = equations.logits(Traits(**own), a, c, b, seen["positional"][None])
        weights = option_weights(seen, len(a)).swapaxes(0, 1)
        observed = Observation(weights, item["no_distractor"][:, None] == 0, seen.get("wrong"))
        return -cell_log_likelihood(equations.log_softmax(logits, absent == 0), observed).sum()

    def gradient(self, llm: Named, item: Named, seen: Named) -> tuple[Named, Named]:
        """With r = n p − y the gradient for the logits, everything is a weighted sum of r."""
        on, theta, a, positional = self.switches, llm["theta"], item["slopes"], seen["positional"]
        s = llm.get("sharpness", jnp.ones_like(theta))
        u = a[None] * theta[:, None, None] + item["intercepts"][None]
        if on.position_bias:
            u += llm["position_bias"][..., None] * positional[None, None]
        for_llms, for_items = {}, {}
        if on.gate:
            lean = llm["lean"][:, None] + item["lean"][None]
            odds, u = stored((jnp.exp(jnp.clip(lean, -60, 60)), u))
            keep = stored(1 / (1 + odds))
            g = stored(odds * keep)
            fallback = llm["fallback"][..., None]
            z = (keep * s[:, None])[:, None] * u + (g * positional[None])[:, None] * fallback
            r = stored(_residual(z, item, seen))
            r, back = stored((r * keep[:, None], r * g[:, None]))
            along_u = stored(over_options(r * u))
            along_fallback = positional[None] * over_options(back * fallback)
            for_lean = stored(keep * along_fallback - g * s[:, None] * along_u)
            for_llms = {"fallback": over_items(back, positional), "lean": over_items(for_lean)}
            for_items = {"lean": over_llms(for_lean)}
        else:
            r = stored(_residual(s[:, None, None] * u, item, seen))
        flat = r.reshape(len(r), -1)
        along_a, along_bias = over_items(flat, a.reshape(-1)), 0
        for_llms["theta"] = s * along_a
        if on.position_bias:
            by_position = over_items(r, positional)
            for_llms["position_bias"] = s[:, None] * by_position
            along_bias = (by_position * llm["position_bias"]).sum(1)
        if on.sharpness:
            along_c = over_items(flat, item["intercepts"].reshape(-1))
            for_llms["sharpness"] = theta * along_a + along_c + along_bias
        return for_llms, for_items | {
            "slopes": over_llms(r, s * theta),
            "intercepts": over_llms(r, s),
        }

    def values(self, fleet: Named, items: Named, data: Responses) -> dict[str, np.ndarray]:
        values = fleet | {name: centred(x, data) for name, x in items.items()}
        for name in {"sharpness", "gate_slope"} & {*fleet}:
            values[name] = np.logaddexp(0, fleet[name])
        for name in {"position_bias", "fallback"} & {*fleet}:
            values[name] = fleet[name] - fleet[name].mean(1, keepdims=True)
        return values


def _scaled_softmax(z: PerOption, total: Array) -> PerOption:
    z = stored(z)
    odds = stored(jnp.exp(z - stored(over_options(z, jnp.maximum))[:, None]))
    return odds * stored(total / over_options(odds))[:, None]


def _residual(z: PerOption, item: Named, seen: Named) -> PerOption:
    r = _scaled_softmax(z + item["absent"][None], seen["count"]) - option_weights(seen, z.shape[1])
    if "wrong" in seen:
        r -= _scaled_softmax(z + item["no_distractor"][None], seen["wrong"])
    return r


def fit_paper(
    data: Responses,
    rule: ObservationRule,
    switches: Switches,
    steps: int = STEPS,
    tick: Tick = silent,
) -> Estimate:
    problem = Training(NominalTrainer(switches), data, rule)
    arguments = problem.objective, problem.variables, problem.inputs
    found = descend(*arguments, work=problem.work, steps=steps, settle=False, tick=tick)
    return Estimate(problem.values(found.variables), 0.0, found.loss, steps, converged=False)
