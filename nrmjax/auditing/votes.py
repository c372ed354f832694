"""Answers as weight on options, a block of items at a time. Options are the first axis."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float32, Int

from nrmjax.data.responses import Responses
from nrmjax.model.observation import ObservationRule, gather_cells

# An unparsed answer is no vote for any option, and no evidence against a key.
USABLE = ObservationRule("omit")
_BLOCK_ENTRIES = 2**19
_MAX_GROUPS, _GROUP_SIZE = 7, 5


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


class GroupVotes(NamedTuple):
    """The weighted answers of groups of LLMs of like ability, weakest first."""

    theta: Float[np.ndarray, " groups"]
    placed: Float32[np.ndarray, "options groups items"]
    unplaced: Float32[np.ndarray, "groups items"]

    @classmethod
    def of(
        cls, data: Responses, theta: Float[np.ndarray, " llms"], weight: Float[np.ndarray, " llms"]
    ) -> "GroupVotes":
        count = int(np.clip(weight.sum() // _GROUP_SIZE, 2, _MAX_GROUPS))
        groups = ability_groups(theta, weight, count)
        placed = np.zeros((data.n_options.max(), count, data.n_items), np.float32)
        unplaced = np.zeros_like(placed[0])
        for items, width in item_blocks(data, depth=data.n_llms):
            totals = cast_votes(data, USABLE, items).totals(groups)
            placed[:width, :, items], unplaced[:, items] = totals.placed, totals.unplaced
        return cls(groups @ theta / np.maximum(groups.sum(1), 1e-9), placed, unplaced)

    @property
    def size(self) -> Float32[np.ndarray, "groups items"]:
        return self.placed.sum(0) + self.unplaced

    def shares(self, key: Int[np.ndarray, " items"]) -> Float32[np.ndarray, "options groups items"]:
        """The share of each group's answers on each option; NaN where that was not seen."""
        is_key = np.arange(len(self.placed))[:, None, None] == key
        known = (self.size > 0) & (is_key | (self.unplaced == 0))
        return self.placed / np.where(known, self.size, np.float32(np.nan))


def ability_groups(
    theta: Float[np.ndarray, " llms"], weight: Float[np.ndarray, " llms"], count: int
) -> Float32[np.ndarray, "groups llms"]:
    """Each LLM's weight, in one of `count` groups of about equal weight, weakest first."""
    order = np.flatnonzero(weight)[np.argsort(theta[weight > 0], kind="stable")]
    place = (weight[order].cumsum() - weight[order] / 2) / max(weight.sum(), 1e-9)
    groups = np.zeros((count, len(theta)), np.float32)
    groups[(place * count).astype(int), order] = weight[order]
    return groups


def spread_of(
    values: Float[np.ndarray, " llms"], weight: Float[np.ndarray, " llms"]
) -> tuple[float, float]:
    """The weighted mean and standard deviation."""
    mean = np.average(values, weights=weight)
    return float(mean), float(np.sqrt(np.average((values - mean) ** 2, weights=weight)))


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
    width = int(data.n_options[items[0]])
    cells = gather_cells(data, rule._replace(censored=False), items, width)
    option = np.arange(width, dtype=np.int8)[:, None, None]
    placed = (cells.choice == option).astype(np.float32) if cells.probs is None else cells.probs
    assert cells.wrong is not None
    unplaced = cells.wrong * (1 - placed.sum(0)) if cells.wrong.any() else 0 * placed[0]
    return Votes(np.ascontiguousarray(placed), unplaced, option == data.key[items])
