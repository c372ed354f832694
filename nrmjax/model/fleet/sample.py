"""A sample of the items that is the same whatever the order of items and LLMs."""

import numpy as np

from nrmjax.data.responses import Responses
from nrmjax.model.observation import ObservationRule


def even_sample(data: Responses, rule: ObservationRule, per_llm: int, in_all: int) -> np.ndarray:
    """Enough items, of every difficulty, to hold so many answers for each LLM and in all."""
    observed = rule.observed(data.choice)
    answered = np.flatnonzero(observed.any(0))
    density = observed.sum() / answered.size
    size = max(per_llm * data.n_llms / density, in_all / density)
    if answered.size <= 1.5 * size:
        return np.arange(data.n_items)
    marks = _scramble(data.correct.sum(1) * data.n_items + observed.sum(1))
    signature = _scramble(data.key * 32 + data.n_options)
    for j, mark in enumerate(marks):
        answer = data.choice[j].astype(np.int64)
        if data.probs is not None:
            answer += 32 * (4096 * np.nan_to_num(data.probs[j, :, 0])).astype(np.int64)
        signature += _scramble(answer.astype(np.uint64) + mark)
    order = answered[np.lexsort((signature[answered], data.correct.sum(0)[answered]))]
    return np.sort(order[((np.arange(int(size)) + 0.5) * answered.size / int(size)).astype(int)])


def _scramble(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (x ^ (x >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
