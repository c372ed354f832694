"""Which items and LLMs are computed together.

Padding wastes arithmetic, and every shape costs a compilation. So items are grouped by option
count, and by which LLMs answered them, only as finely as pays.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.data.responses import Responses

LLM_MULTIPLE = 16
# Compiling for one more shape takes about as long as fitting this many padded entries.
_SHAPE_COST = 3_000_000
_RUN = 64  # neighbouring items whose respondents are pooled
_DENSE = 0.7  # a matrix this full has no empty blocks worth leaving out


class Bucket(NamedTuple):
    """Items padded to `width` options, and their respondents padded to `height` LLMs."""

    items: Int[np.ndarray, " items"]
    llms: Int[np.ndarray, " llms"] | slice
    width: int
    height: int


def ladder(sizes: np.ndarray, entries: np.ndarray | int) -> tuple[int, ...]:
    """The sizes to round up to. One unit of padding costs each thing its `entries`."""
    steps, place = np.unique(sizes.astype(int), return_inverse=True)
    weight = np.append(0, np.bincount(place, np.broadcast_to(entries, place.shape)).cumsum())
    best: list[tuple[float, tuple[int, ...]]] = [(0, ())]
    for end, step in enumerate(steps.tolist(), 1):
        best.append(
            min(
                (cost + _SHAPE_COST + step * (weight[end] - weight[start]), (*at, step))
                for start, (cost, at) in enumerate(best)
            )
        )
    return best[-1][1]


def padded(n_llms: int) -> int:
    return n_llms + -n_llms % LLM_MULTIPLE


def plan(data: Responses, seen: Bool[np.ndarray, "llms items"] | None) -> list[Bucket]:
    """Put every item in one bucket. Without `seen`, every bucket holds all LLMs."""
    widths = ladder(data.n_options, data.n_llms)
    place, buckets = np.searchsorted(widths, data.n_options), []
    for b, width in enumerate(widths):
        whole = Bucket(np.flatnonzero(place == b), slice(None), width, padded(data.n_llms))
        if seen is None or np.count_nonzero(seen) > _DENSE * seen.size:
            buckets.append(whole)
        else:
            buckets += _split(whole, seen, data.benchmark)
    return buckets


def _split(whole: Bucket, seen: np.ndarray, benchmark: np.ndarray) -> list[Bucket]:
    """Cut a bucket so that LLMs are left out where they answered none of the items."""
    centre = sum(np.float32(j) * row for j, row in enumerate(seen)) / np.maximum(seen.sum(0), 1)
    items = whole.items[np.lexsort((centre[whole.items], benchmark[whole.items]))]
    edges = np.flatnonzero(benchmark[items[1:]] != benchmark[items[:-1]]) + 1
    runs = [
        items[start : min(start + _RUN, stop)]
        for first, stop in itertools.pairwise([0, *edges, len(items)])
        for start in range(first, stop, _RUN)
    ]
    respondents = [np.asarray(seen[:, run].any(1)) for run in runs]
    needed = np.array([padded(max(1, int(mask.sum()))) for mask in respondents])
    heights = ladder(needed, whole.width * np.array([len(run) for run in runs]))
    if heights == (whole.height,):
        return [whole]

    groups: dict[int, list[tuple[np.ndarray, list[np.ndarray]]]] = {}
    for run, mask, need in zip(runs, respondents, needed, strict=True):
        height = heights[np.searchsorted(heights, need)]
        for llms, members in groups.setdefault(height, [])[-8:]:
            if np.count_nonzero(llms | mask) <= height:
                llms |= mask
                members.append(run)
                break
        else:
            groups[height].append((mask, [run]))
    return [
        Bucket(np.sort(np.concatenate(members)), np.flatnonzero(llms), whole.width, height)
        for height, found in groups.items()
        for llms, members in found
    ]
