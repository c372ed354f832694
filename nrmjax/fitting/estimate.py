"""What a fit found, as arrays without names."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from nrmjax.model.prior import Prior

# What to do about a fit that stopped short, by the reason.
ADVICE = {
    "CONVERGED": "Raise max_steps (--max-steps).",  # a later stage did
    "MAX_STEPS": "Raise max_steps (--max-steps), or shut the gate.",
    "NO_DESCENT": "No step lowers the loss any further. Shut the gate, or raise the tolerance.",
    "optimizer": "Raise max_steps (--max-steps), or give an optimizer whose learning rate decays.",
}


class Estimate(NamedTuple):
    """`parameters` are by the model's attribute names. The paper's recipe leaves the rest None."""

    parameters: dict[str, np.ndarray]
    epsilon: float
    loss: float
    steps: int
    converged: bool
    prior: Prior | None = None
    theta_covariance: Float[np.ndarray, "llms llms"] | None = None
    item_variance: Float[np.ndarray, "2 items options"] | None = None
    gate_evidence: float | None = None
    link: dict[str, Any] | None = None
    advice: str = ADVICE["CONVERGED"]
