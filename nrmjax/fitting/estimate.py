"""What a fit found, as arrays without names."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nrmjax.model.prior import Prior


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
    advice: str = "Raise max_steps (--max-steps)."  # if it has not converged
