"""Which groups of LLMs answered which blocks of items, in a table small enough to take in."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from nrmjax.data.credit import Marks
from nrmjax.model.fleet.linking import Blocks

MAX_GROUPS, MAX_BLOCKS = 7, 10
_ALIKE = 0.7  # the overlap of two LLMs' items from which they are drawn as one group


def overlap_content(
    marked: Marks, order: Int[np.ndarray, " llms"], benchmark: Int[np.ndarray, " items"]
) -> dict[str, Any] | None:
    """None if all LLMs answered the same items. LLMs and items without an answer are left out."""
    active, answered = np.flatnonzero(marked.counts.any(1)[order]), marked.counts.any(0)
    if np.count_nonzero(marked.counts) == len(active) * answered.sum():
        return None
    blocks = Blocks.of(marked)
    answers, size = blocks.answers[order[active]], np.bincount(blocks.of_item, answered)
    group = _pooled(_alike(answers), np.ones(len(active)), MAX_GROUPS)
    member = np.eye(group.max() + 1)[group].T
    answers = member @ answers / member.sum(1, keepdims=True)
    pattern = np.unique(2 * answers > size, axis=1, return_inverse=True)[1].ravel()
    block = _pooled(pattern, size, MAX_BLOCKS)
    answers, size = np.array([np.bincount(block, x) for x in answers]), np.bincount(block, size)
    # Each block goes near the groups that answered it, so that a chain shows as a staircase.
    across = np.argsort(np.arange(len(answers)) @ answers / answers.sum(0), kind="stable")
    whole = np.bincount(benchmark, answered)
    held = (np.bincount(benchmark, answered & (block[blocks.of_item] == b)) for b in across)
    return {
        "groups": [active[row > 0] for row in member],
        "n_items": size[across],
        "share": (answers / size)[:, across],
        "benchmarks": [np.flatnonzero(2 * count > whole) for count in held],
    }


def _alike(answers: Float[np.ndarray, "llms blocks"]) -> Int[np.ndarray, " llms"]:
    """The best LLM without a group starts one, which all that answered much the same items join."""
    group = np.full(len(answers), -1)
    while (free := np.flatnonzero(group < 0)).size:
        both, either = (f(answers[free], answers[free[0]]).sum(1) for f in (np.minimum, np.maximum))
        group[free[both >= _ALIKE * either]] = free[0]
    return group


def _pooled(
    label: Int[np.ndarray, " n"], size: Float[np.ndarray, " n"], most: int
) -> Int[np.ndarray, " n"]:
    """The labels numbered from 0. If there are too many, the smallest share the last number."""
    total = np.bincount(label, size)
    largest = np.argsort(-total, kind="stable")[: most - (np.count_nonzero(total) > most)]
    return np.unique(np.where(np.isin(label, largest), label, len(total)), return_inverse=True)[1]
