"""Carrying an earlier fit over to responses that have gained or lost LLMs and items."""

import numpy as np

from nrmjax.data.responses import Responses
from nrmjax.fitting.result import Fit
from nrmjax.model.llm_nrm import LLMNRM, OFFSETS

# The earlier choice of prior and gate stands while this share of each side's answers is common.
_SAME = 0.8


def carried_over(
    old: Fit, data: Responses, model: str, tether: float
) -> dict[str, np.ndarray] | None:
    """The old parameters in the new order, NaN for what is new; None if they would not serve."""
    if not isinstance(old.model, LLMNRM) or old.prior is None or old.settings.get("model") != model:
        return None
    if bool(old.prior.tether) != bool(tether):
        return None
    before = old.responses
    llms, items = (
        _positions(before.models.tolist(), data.models.tolist()),
        _positions(_ids(before), _ids(data)),
    )
    shared = np.ix_(llms >= 0, items >= 0), np.ix_(llms[llms >= 0], items[items >= 0])
    same = data.answered[shared[0]] & before.answered[shared[1]]
    same &= data.has_probs[shared[0]] == before.has_probs[shared[1]]
    if same.sum() < _SAME * max(data.answered.sum(), before.answered.sum()):
        return None

    width, values = int(data.n_options.max()), {}
    for name, value in old.model.parameters().items():
        if name in OFFSETS.values():
            continue
        if value.ndim == 2:
            value = np.pad(value[:, :width], ((0, 0), (0, max(0, width - value.shape[1]))))
        if value.ndim:
            place = items if name in ("slopes", "intercepts") else llms
            value = np.concatenate([value, np.full_like(value[:1], np.nan)])[place]
        values[name] = value
    return values


def _ids(data: Responses) -> list[tuple]:
    facts = data.benchmark, data.items, data.key, data.n_options
    return list(zip(*(x.tolist() for x in facts), strict=True))


def _positions(old: list, new: list) -> np.ndarray:
    place = {name: position for position, name in enumerate(old)}
    return np.array([place.get(name, -1) for name in new])
