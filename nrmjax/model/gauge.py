"""The gauge: what pins the moves of the LLMs that the items could follow at no cost.

Over the fleet θ has mean 0, s has mean square 1, and δ has mean 0. The tether pins the scale of θ;
without one, the gauge gives θ variance 1 too.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

# θ, log s, δ, … by the model's attribute names, each with the LLMs on its last axis.
Unconstrained = Mapping[str, Float[Any, "*rest"]]


def in_gauge(
    values: Unconstrained, share: Float[Any, " llms"], scaled: Any, xp: Any = np
) -> dict[str, Any]:
    """Put any values in the gauge. `share` is each LLM's part in the means; `xp` may be JAX's."""

    def mean(x: Any) -> Any:
        return (x * xp.broadcast_to(share, x.shape)).sum(-1, keepdims=True)

    found = dict(values)
    theta = values["theta"] - mean(values["theta"])
    found["theta"] = theta / xp.sqrt(xp.where(scaled, mean(theta**2), 1))
    if (log_s := values.get("sharpness")) is not None:
        found["sharpness"] = log_s - 0.5 * xp.log(mean(xp.exp(2 * log_s)))
    if (bias := values.get("position_bias")) is not None:
        found["position_bias"] = bias - mean(bias)
    return found
