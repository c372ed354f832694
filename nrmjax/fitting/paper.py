"""The paper's recipe: Eq. 15 by Adam at 0.05 for 2,500 steps, with s and κ through softplus."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nrmjax.compute.devices import device_float, n_workers
from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.fitting.blocks.losses import Named, Tiling, nominal_loss
from nrmjax.fitting.descent import Descent, Sum
from nrmjax.fitting.estimate import Estimate
from nrmjax.model.equations import POSITIVE
from nrmjax.model.fleet.tally import Tally
from nrmjax.model.llm_nrm import Switches
from nrmjax.model.observation import ObservationRule

_PART_ENTRIES = 200_000  # a smaller part is done before a thread has woken for it


class _Equation15(NamedTuple):
    """On some items, with their share of the penalty on θ."""

    tiling: Tiling
    share: Float[np.ndarray, ""]

    def __call__(self, raw: Named) -> Float[Array, ""]:
        logs = {name: jnp.log(jax.nn.softplus(raw[name])) for name in POSITIVE if name in raw}
        return (
            nominal_loss(raw | logs, self.tiling, 0.0)
            + 0.5 * self.share * (raw["theta"] ** 2).sum()
        )


def fit_paper(
    data: Responses, rule: ObservationRule, switches: Switches, descent: Descent
) -> Estimate:
    """Shifting an item's a or c, or an LLM's δ or ρ, changes no probability and no gradient, so
    the sums of Eqs. 3 and 14 need only be set to zero at the end."""
    start = {k: np.asarray(x, device_float()) for k, x in _start(data, rule, switches).items()}
    n = int(np.clip(descent.entries // _PART_ENTRIES, 1, n_workers()))
    order, share = np.argsort(data.n_options, kind="stable"), np.array(1 / n, device_float())
    parts = [_Equation15(Tiling.of(data, rule, items=order[k::n]), share) for k in range(n)]
    raw, found = descent.run(Sum(list(parts)) if n > 1 else parts[0], start)
    values = jax.device_get(raw)
    for name, x in values.items():
        if name in POSITIVE:
            values[name] = np.logaddexp(0, x)
        elif name in ("slopes", "intercepts"):
            values[name] = centred(x, data)
        elif x.ndim == 2:
            values[name] = x - x.mean(1, keepdims=True)
    return found._replace(parameters=values)


def _start(data: Responses, rule: ObservationRule, on: Switches) -> Named:
    """The paper gives no starting values. These settle the sign of θ, and no more."""
    one, flat = inverse_softplus(1.0), np.zeros((data.n_llms, data.n_options.max()))
    slopes = centred(np.arange(flat.shape[1]) == data.key[:, None], data)
    theta = Tally.of(data, marks(data, rule.unparsed)).starting_theta
    start: Named = {"theta": theta, "slopes": slopes, "intercepts": 0 * slopes}
    if on.sharpness:
        start["sharpness"] = np.full(data.n_llms, one)
    if on.position_bias:
        start["position_bias"] = flat
    if on.gate:
        start |= {"fallback": flat, "gate_intercept": -2.0, "gate_slope": one}
    return start


def inverse_softplus(x: Any) -> Any:
    return x + np.log(-np.expm1(-x))


def centred(x: Float[np.ndarray, "items options"], data: Responses) -> np.ndarray:
    """Summing to zero over each item's options, as in Eq. 3, and 0 in padding."""
    exists = np.arange(x.shape[1]) < data.n_options[:, None]
    return exists * (x - ((x * exists).sum(1, dtype=float) / data.n_options)[:, None])
