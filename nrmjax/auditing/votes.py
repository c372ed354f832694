"""Answers as weight on options, a block of items at a time. Options are the first axis."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float32, Int

from nrmjax.data.archive import CELL_ARRAYS, ITEM_ARRAYS
from nrmjax.data.responses import Responses
from nrmjax.model.observation import ObservationRule, gather_cells

# An unparsed answer is no vote for any option, and no evidence against a key.
USABLE = ObservationRule("omit", censored=False)
_BLOCK_ENTRIES = 2**19
_MAX_GROUPS, _GROUP_SIZE = 7, 5
_NODES = 9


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
    """The fleet's weighted answers, summed in one pass. The weakest LLMs come first.

    Attributes:
        theta: The mean ability of each group of LLMs of like ability.
        placed: The groups' votes for each option.
        unplaced: Their votes that are known only to be wrong.
        half_count: The votes of the weaker half of the fleet, and of the stronger.
        half_key: Those of them on the key.
        key_squares: The weighted sum of squares of the LLMs' votes on the key.
        nodes: Evenly spaced abilities. Each LLM's vote is shared between the two beside it, which
            keeps sums of θ exact.
        node_weight: The weight of all the LLMs at each node.
        at_nodes: The votes at each node, with the unplaced spread like the rest.
    """

    theta: Float[np.ndarray, " groups"]
    placed: Float32[np.ndarray, "options groups items"]
    unplaced: Float32[np.ndarray, "groups items"]
    half_count: Float[np.ndarray, "2 items"]
    half_key: Float[np.ndarray, "2 items"]
    key_squares: Float[np.ndarray, " items"]
    nodes: Float[np.ndarray, " nodes"]
    node_weight: Float32[np.ndarray, " nodes"]
    at_nodes: Float32[np.ndarray, "options nodes items"]

    @classmethod
    def of(
        cls, data: Responses, theta: Float[np.ndarray, " llms"], weight: Float[np.ndarray, " llms"]
    ) -> "GroupVotes":
        count = int(np.clip(weight.sum() // _GROUP_SIZE, 2, _MAX_GROUPS))
        groups, halves = (_ability_groups(theta, weight, n) for n in (count, 2))
        nodes = np.linspace(theta.min(), theta.max() + 1e-3 * (theta.std() or 1), _NODES)
        beside = np.array([weight * np.interp(theta, nodes, x) for x in np.eye(_NODES)], np.float32)
        shapes = ((data.n_options.max(), n, data.n_items) for n in (count, _NODES))
        placed, at_nodes = (np.zeros(shape, np.float32) for shape in shapes)
        unplaced = np.zeros_like(placed[0])
        half_key, squares = np.zeros((2, data.n_items)), np.zeros(data.n_items)
        for items, width in item_blocks(data.n_options, depth=data.n_llms):
            votes = cast_votes(data, items)
            totals, on_key = votes.totals(groups), at_key(votes.placed, votes.is_key)
            placed[:width, :, items], unplaced[:, items] = totals.placed, totals.unplaced
            at_nodes[:width, :, items] = votes.totals(beside).spread_like_the_rest()
            half_key[:, items], squares[items] = halves @ on_key, halves.sum(0) @ on_key**2
        middle = groups @ theta / np.maximum(groups.sum(1), 1e-9)
        by_half = halves @ data.answered, half_key, squares
        return cls(middle, placed, unplaced, *by_half, nodes, beside.sum(1), at_nodes)

    @property
    def size(self) -> Float32[np.ndarray, "groups items"]:
        return self.placed.sum(0) + self.unplaced

    def shares(self, key: Int[np.ndarray, " items"]) -> Float32[np.ndarray, "options groups items"]:
        """The share of each group's answers on each option; NaN where that was not seen."""
        is_key = np.arange(len(self.placed))[:, None, None] == key
        known = (self.size > 0) & (is_key | (self.unplaced == 0))
        return self.placed / np.where(known, self.size, np.float32(np.nan))


def _ability_groups(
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
    n_options: Int[np.ndarray, " items"], *, depth: int, within: slice = slice(None)
) -> Iterator[tuple[Int[np.ndarray, " block"], int]]:
    """Items that have the same number of options, and that number; `depth` values per option."""
    everything, counts = np.arange(len(n_options))[within], n_options[within]
    for width in np.unique(counts).tolist():
        items, size = everything[counts == width], max(32, _BLOCK_ENTRIES // (depth * width))
        for start in range(0, len(items), size):
            yield items[start : start + size], width


def cast_votes(data: Responses, items: Int[np.ndarray, " block"]) -> Votes:
    """Each LLM's answers to one block of `item_blocks`."""
    width = int(data.n_options[items[0]])
    cells = gather_cells(_columns(data, items), USABLE, width=width)
    option = np.arange(width, dtype=np.int8)[:, None, None]
    placed = (cells.choice == option).astype(np.float32) if cells.probs is None else cells.probs
    assert cells.wrong is not None
    unplaced = cells.wrong * (1 - placed.sum(0)) if cells.wrong.any() else 0 * placed[0]
    return Votes(np.ascontiguousarray(placed), unplaced, option == data.key[items])


def _columns(data: Responses, items: Int[np.ndarray, " block"]) -> Responses:
    """`take` reads each LLM's answers in order, which is three times as quick as indexing."""
    axes: dict[Any, int] = dict.fromkeys(ITEM_ARRAYS, 0) | dict.fromkeys(
        ("choice", *CELL_ARRAYS), 1
    )
    present = {name: x for name in axes if (x := getattr(data, name)) is not None}
    return dataclasses.replace(data, **{k: x.take(items, axes[k]) for k, x in present.items()})
