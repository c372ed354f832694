"""LLMs whose answers to a benchmark pile up on a few letters, as guesses and misread replies do."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.special import ndtri

from nrmjax.auditing import thresholds as limit
from nrmjax.data.responses import LETTERS, Responses


class Pile(NamedTuple):
    """`share` of an LLM's answers go to `letters`, and `usual` of the median LLM's do."""

    benchmark: int
    letters: list[str]
    share: float
    usual: float


def piles(data: Responses, benchmark: Int[np.ndarray, " items"]) -> list[list[Pile]]:
    """Each LLM's piles, the highest first. Neither the keys nor the other LLMs account for them."""
    shape = int(benchmark.max()) + 1, int(data.n_options.max()) + 1
    start = benchmark * shape[1] + 1

    def tally(choice: np.ndarray) -> Int[np.ndarray, "benchmarks options"]:
        places = start + np.where(data.positional, np.maximum(choice, -1), -1)
        return np.bincount(places, minlength=np.prod(shape)).reshape(shape)[:, 1:]

    counts = np.array([tally(row) for row in data.choice], np.int32)
    n, share = counts.sum(2, keepdims=True), _shares(counts)
    enough = np.broadcast_to(n >= limit.FEW_FOR_A_CELL, share.shape)
    usual = np.ma.median(np.ma.array(share, mask=~enough), 0).filled(1)
    expected = np.maximum(usual, _shares(tally(data.key)))
    error = np.sqrt((expected * (1 - expected) + 0.01) / np.maximum(n, 1))
    piled = share - expected > -ndtri(limit.SURPRISE_LEVEL / counts.size) * error
    piled &= enough & (share > limit.PILE_RATIO * expected)
    excess, found = ((share - expected) * piled).sum(2), [[] for _ in counts]
    for j, b in sorted(np.argwhere(excess >= limit.PILE_EXCESS), key=lambda at: -excess[*at]):
        letters = np.flatnonzero(piled[j, b])
        totals = (float(x[b, letters].sum()) for x in (share[j], usual))
        found[j].append(Pile(int(b), [LETTERS[k] for k in letters], *totals))
    return found


def _shares(counts: np.ndarray) -> np.ndarray:
    return np.divide(counts, np.maximum(counts.sum(-1, keepdims=True), 1), dtype=np.float32)
