"""Knowing an LLM of the fleet by its answers, whatever it is called."""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from nrmjax.data.credit import Marks, marks
from nrmjax.data.responses import Responses

_ENOUGH = 40  # answers; fewer may be the same by accident


def fingerprints(marked: Marks) -> list[str]:
    """A hash of each LLM's marks on the whole bank."""
    codes = np.where(marked.counts, 1 + np.round(100 * marked.credit), 0).astype(np.uint8)
    return [hashlib.blake2b(row.tobytes(), digest_size=8).hexdigest() for row in codes]


def find_members(
    fleet: Responses, known: Sequence[str], new: Responses, index: Int[np.ndarray, " items"]
) -> Int[np.ndarray, " llms"]:
    """The LLM of the fleet that gave each new one's answers, or -1.

    A saved bank holds no answers, so it can tell only from the whole of a run, by `known`.
    """
    found, marked = np.full(new.n_llms, -1), marks(new)
    theirs = fleet.choice[:, index]
    for j, (choice, asked) in enumerate(zip(new.choice, marked.counts, strict=True)):
        whole = np.zeros((2, 1, fleet.n_items), np.float32)
        whole[:, 0, index] = marked.credit[j], asked
        (mark,) = fingerprints(Marks(whole[0], whole[1] > 0))
        if asked.sum() >= _ENOUGH and not new.correct[j, asked].all():
            same = ((theirs == choice) | ~asked).all(1)
            found[j] = known.index(mark) if mark in known else same.argmax() if same.any() else -1
    return found
