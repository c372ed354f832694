"""Answers as weight on options, a block of items at a time. Options are the first axis."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float32, Int

from nrmjax.data.responses import Responses
from nrmjax.models.observation import ObservationRule

_BLOCK_ENTRIES = 2**19


class Votes(NamedTuple):
    """Answers of single LLMs, or their totals over groups of LLMs.

    Attributes:
        placed: The weight on each option: 1 for a choice, or a probability.
        unplaced: The weight of answers known only to be wrong.
        is_key: Which option is the key.
    """

    placed: Float32[np.ndarray, "options rows items"]
    unplaced: Float32[np.ndarray, "rows items"]
    is_key: Bool[np.ndarray, "options 1 items"]

    @property
    def on_key(self) -> Float32[np.ndarray, "rows items"]:
        return at_key(self.placed, self.is_key)

    def totals(self, weights: Float32[np.ndarray, "groups rows"]) -> "Votes":
        return Votes(weights @ self.placed, weights @ self.unplaced, self.is_key)

    def spread(self, appeal: np.ndarray) -> Float32[np.ndarray, "options rows items"]:
        """All weight on options: the unplaced goes to distractors in proportion to `appeal`."""
        shares = (appeal + np.float32(1e-6)) * ~self.is_key
        return self.placed + self.unplaced * (shares / shares.sum(0))

    def spread_like_the_rest(self) -> Float32[np.ndarray, "options rows items"]:
        return self.spread(self.placed.sum(1, keepdims=True) + np.float32(0.5))


def at_key(
    values: Float32[np.ndarray, "options rows items"], is_key: Bool[np.ndarray, "options 1 items"]
) -> Float32[np.ndarray, "rows items"]:
    return np.einsum("kji,ki->ji", values, is_key[:, 0].astype(np.float32))


def ability_groups(
    theta: Float[np.ndarray, " llms"], active: Bool[np.ndarray, " llms"], count: int
) -> Float32[np.ndarray, "groups llms"]:
    """Which of `count` equal groups each active LLM is in, weakest first."""
    order = np.flatnonzero(active)[np.argsort(theta[active], kind="stable")]
    groups = np.zeros((count, len(theta)), np.float32)
    groups[np.arange(len(order)) * count // max(len(order), 1), order] = 1
    return groups


def item_blocks(
    data: Responses, *, depth: int, within: slice = slice(None)
) -> Iterator[tuple[Int[np.ndarray, " block"], int]]:
    """Items that have the same number of options, and that number; `depth` values per option."""
    everything, counts = np.arange(data.n_items)[within], data.n_options[within]
    for width in np.unique(counts).tolist():
        items, size = everything[counts == width], max(32, _BLOCK_ENTRIES // (depth * width))
        for start in range(0, len(items), size):
            yield items[start : start + size], width


def cast_votes(data: Responses, rule: ObservationRule, items: Int[np.ndarray, " block"]) -> Votes:
    """Each LLM's answers to one block of `item_blocks`."""
    width, choice = int(data.n_options[items[0]]), data.choice.take(items, 1)
    option = np.arange(width, dtype=np.int8)[:, None, None]
    if data.probs is None:
        placed = (choice == option).astype(np.float32)
    else:
        placed = np.moveaxis(data.probs.take(items, 1)[:, :, :width], -1, 0).copy()
        if (plain := np.isnan(placed[0])).any():
            np.copyto(placed, choice == option, where=plain)
    return Votes(placed, rule.wrong(choice).astype(np.float32), option == data.key[items])
