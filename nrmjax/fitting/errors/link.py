"""How a fleet that is no rectangle is held together, in numbers and in words."""

from typing import Any

import numpy as np
from jaxtyping import Float

from nrmjax.data.credit import counts
from nrmjax.data.paired import Z95
from nrmjax.data.responses import Responses
from nrmjax.errors import some
from nrmjax.model.fleet.facts import Measured

_WEAK = 0.75  # the stiffness under which a mode is worth naming; it is 1 on a rectangle


def describe_link(
    data: Responses, measured: Measured, covariance: Float[np.ndarray, "llms llms"]
) -> dict[str, Any] | None:
    """None if all LLMs answered the same items. `summary` says the rest in plain sentences."""
    seen = counts(data.choice, measured.fleet.unparsed)
    count, active, answered = seen.sum(1), seen.any(1), seen.any(0)
    if (common := int((seen.sum(0) == active.sum()).sum())) == answered.sum():
        return None
    sizes = " to ".join(f"{n:,}" for n in np.unique([count[active].min(), count.max()]))
    about: dict[str, Any] = {"common_items": common}
    sentences = [
        f"The LLMs did not all answer the same items: each answered {sizes} of the "
        f"{answered.sum():,}. θ compares them through the items that they share, so rank them by "
        "θ and not by accuracy."
    ]
    if (side := _weakest_cut(measured, active)) is not None:
        rest = active & ~side
        shared = int((seen[side].any(0) & seen[rest].any(0)).sum())
        contrast = (side / side.sum() - rest / rest.sum()).astype(covariance.dtype)
        margin = Z95 * float(np.sqrt(contrast @ covariance @ contrast))
        about |= {"weakest": data.models[side].tolist(), "shared_items": shared, "margin": margin}
        sentences.append(
            f"The weakest link is between {some(data.models[side], 3)} and the other "
            f"{rest.sum():,} LLMs, who share {shared:,} item{'s' * (shared != 1)}. The gap in θ "
            f"between those groups is known to within ±{margin:.2f}, which the intervals include."
        )
    if (newcomers := measured.selection.newcomers).any():
        about["chosen"] = data.models[newcomers].tolist()
    return about | {"summary": " ".join(sentences)}


def _weakest_cut(measured: Measured, active: np.ndarray) -> np.ndarray | None:
    """The smaller side of the widest gap along the softest mode, among the LLMs with answers."""
    modes, stiffness = measured.rasch.modes, measured.rasch.stiffness
    if stiffness[0] > _WEAK:
        return None
    ordered = np.sort(modes[active, 0])
    side = active & (modes[:, 0] > ordered[np.diff(ordered).argmax()])
    return side if 2 * side.sum() <= active.sum() else active & ~side
