"""Fisher information about θ, split as in Eq. 16.

All of it is for the nominal part of the model, as in the paper: s = 1 and no gate. Eq. 15 lets the
fleet's mean δ trade against c, so that mean is added to c.
It is NumPy in float64, since callers ask for many shapes, each of them once.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from nrmjax.errors import InputError
from nrmjax.model.llm_nrm import LLMNRM

_BLOCK_ENTRIES = 2**18


def item_information(
    model: LLMNRM, theta: ArrayLike
) -> tuple[Float[np.ndarray, "thetas items"], Float[np.ndarray, "thetas items"]]:
    """Eq. 16: the information in right or wrong, and what the choice of distractor adds to it.

    Their sum is the information in the whole answer, the variance of the slopes under the option
    probabilities. Sum over items for a benchmark or a test.
    """
    theta = np.atleast_1d(np.asarray(theta, float))
    if theta.ndim != 1 or not np.isfinite(theta).all():
        raise InputError("theta must be a finite number, or a list of them.")
    binary, wrong = np.empty((2, len(theta), len(model.design.key)))
    for items, a, c, is_key, exists in _blocks(model, len(theta)):
        logits = a[:, None] * theta[:, None] + c[:, None]
        rivals = np.where((exists & ~is_key)[:, None], logits, -np.inf)
        top = rivals.max(0)
        shares = np.exp(rivals - top)
        total = shares.sum(0)
        shares /= total
        odds = (logits * is_key[:, None]).sum(0) - top - np.log(total)
        right, missed = np.exp(-np.logaddexp(0, -odds)), np.exp(-np.logaddexp(0, odds))
        mean = (shares * a[:, None]).sum(0)
        binary[:, items] = right * missed * ((a * is_key).sum(0) - mean) ** 2
        wrong[:, items] = missed * (shares * (a[:, None] - mean) ** 2).sum(0)
    return binary, wrong


def informative_distractors(
    model: LLMNRM, theta_range: tuple[float, float] | None = None
) -> Bool[np.ndarray, "items options"]:
    """The wrong options that are the single likeliest answer at some θ in the range.

    The range is the fleet's by default. Without one, the option with the lowest slope always leads
    somewhere, however far from any LLM. Sum over options for the paper's count per item.
    """
    theta = np.asarray(model.theta)
    low, high = (theta.min(), theta.max()) if theta_range is None else theta_range
    if not low <= high:
        raise InputError(f"theta_range is ({low}, {high}). Give the lower end first.")
    found = np.empty(model.slopes.shape, bool)
    for items, a, c, is_key, exists in _blocks(model, model.slopes.shape[1]):
        # Option k beats option m where rise · θ + lead > 0: on one side of a crossing point.
        rise, lead = a[:, None] - a[None], c[:, None] - c[None]
        rival = exists[None] & ~np.eye(len(a), dtype=bool)[..., None]
        crossing = -lead / np.where(rise == 0, 1, rise)
        start = np.where(rival & (rise > 0), crossing, -np.inf).max(1)
        end = np.where(rival & (rise < 0), crossing, np.inf).min(1)
        never = (rival & (rise == 0) & (lead <= 0)).any(1)
        found[items] = (exists & ~is_key & ~never & (start < end) & (start < high) & (end > low)).T
    return found


def _blocks(
    model: LLMNRM, depth: int
) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Slopes, intercepts and masks of one run of items at a time, options first."""
    if not isinstance(model, LLMNRM):
        raise InputError(
            f"Eq. 16 needs a slope for every option, which a {type(model).__name__} lacks. "
            "Give fit.model of a default fit."
        )
    a, c = (np.asarray(x, float).T for x in (model.slopes, model.intercepts))
    option, design = np.arange(len(a))[:, None], model.design
    if model.position_bias is not None:
        c = c + np.asarray(model.position_bias, float).mean(0)[:, None] * design.positional
    size = max(1, _BLOCK_ENTRIES // (len(a) * max(depth, 1)))
    for start in range(0, a.shape[1], size):
        items = slice(start, start + size)
        masks = option == design.key[items], option < design.n_options[items]
        yield items, a[:, items], c[:, items], *masks
