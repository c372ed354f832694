"""Who answered what: blocks of items with the same answerers, and how those came to be chosen."""

import itertools
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.special import lambertw, logit

from nrmjax.data.credit import Marks

MAX_BLOCKS = 64
_ALIKE, _APART = 0.75, 0.5  # Jaccard overlaps of two items' answerers
_STRAY = 0.02  # a share of the items under which a pattern is stray gaps, and no block
# A cliff has this many items at its edge, and this share of its block; and this share of the other
# block lies beyond it. It matters to an LLM that has this share of its answers in such blocks.
_PILE, _PILED, _CUT_OFF, _MOSTLY = 10, 0.08, 0.25, 0.7
_IMAGINED = 2.0  # answers of an average LLM that steady an item's mean
_THIN = 2.5  # answers to an item, below which much of the evidence is in items that one LLM took
_OVERDISPERSED = 1.5
KEY_LEAD = 1.2  # the key's intercept, per logit of its odds against one distractor


class Blocks(NamedTuple):
    """Items in blocks that the same LLMs answered. A rectangle is one block.

    Attributes:
        of_item: Each item's block.
        answers: Each LLM's answers in each block.
        right: Their total credit.
    """

    of_item: Int[np.ndarray, " items"]
    answers: Float[np.ndarray, "llms blocks"]
    right: Float[np.ndarray, "llms blocks"]

    @classmethod
    def of(cls, marked: Marks) -> Self:
        block = _by_answerers(marked.counts)
        count, right = (np.array([np.bincount(block, row) for row in x]) for x in marked[::-1])
        return cls(block, count, right)

    @property
    def took(self) -> Bool[np.ndarray, "llms blocks"]:
        return 2 * self.answers > np.bincount(self.of_item)


def _by_answerers(seen: Bool[np.ndarray, "llms items"]) -> Int[np.ndarray, " items"]:
    """Greedy leaders, the commonest pattern first. Each item joins the leader most like it."""
    if seen.all():
        return np.zeros(seen.shape[1], int)
    packed = np.ascontiguousarray(np.packbits(seen, axis=0).T)
    whole = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, pattern, repeats = np.unique(whole, True, True, True)
    packed = packed[first]
    size = np.bitwise_count(packed).sum(1, dtype=int)
    order, free, overlaps = np.lexsort((size, repeats))[::-1], size > 0, []
    for _ in range(MAX_BLOCKS):
        if not free.any():
            break
        leader = order[free[order]][0]
        both = np.bitwise_count(packed & packed[leader]).sum(1, dtype=int)
        overlap = both / (size + size[leader] - both)
        taken = free & (overlap >= _ALIKE)
        free &= ~taken
        if repeats @ taken >= _STRAY * len(pattern) or all(x[leader] <= _APART for x in overlaps):
            overlaps.append(overlap)
    return np.unique(np.argmax(overlaps, 0)[pattern], return_inverse=True)[1]


def block_ease(
    item_variance: float,
    blocks: Blocks,
    ability: Float[np.ndarray, " llms"],
    votes: Float[np.ndarray, " llms"],
    n_options: Int[np.ndarray, " items"],
) -> Float[np.ndarray, " items"] | None:
    """How much easier than the bank each item's block is, in the key's intercept.

    With one mean for all items, their prior would charge a hard block to the LLMs that took it.
    Blocks that differ by no more than chance, as under random gaps, get none.
    `item_variance` is that of the items' accuracies.
    """
    if blocks.answers.shape[1] == 1:
        return None
    count, size = votes @ blocks.answers, np.bincount(blocks.of_item)
    accuracy = (votes @ blocks.right + 0.5) / (count + 1)
    rivals = np.bincount(blocks.of_item, n_options - 1) / size
    ease = (
        KEY_LEAD * (logit(accuracy) + np.log(rivals)) - (votes * ability) @ blocks.answers / count
    )
    ease -= np.average(ease, weights=count)
    noise = KEY_LEAD**2 * item_variance / (accuracy * (1 - accuracy)) ** 2 / size
    spread = max(np.average(ease**2 - noise, weights=size), 0)
    return (ease * spread / (spread + noise + 1e-12))[blocks.of_item] if spread else None


def rough_ability(marked: Marks) -> Float[np.ndarray, " llms"]:
    """The log-odds of an LLM's accuracy, less those of the other LLMs on the same items."""
    credit, seen = marked
    total, others, count = credit.sum(0), np.maximum(seen.sum(0) - 1, 0) + _IMAGINED, seen.sum(1)
    mean = (total.sum() + 0.5) / (count.sum() + 1)
    expected = np.einsum("ji,i->j", seen, (total + _IMAGINED * mean) / others) - credit @ (
        1 / others
    )
    return logit((credit.sum(1) + mean) / (count + 1)) - logit((expected + mean) / (count + 1))


def is_scattered(seen: Bool[np.ndarray, "llms items"]) -> bool:
    """Whether each LLM took its own small random sample, so that few items have several answers.

    An item's answers then have Poisson's distribution, and so have the items that two LLMs share.
    """
    answers, count = seen.sum(0), seen.sum(1)
    answers = answers[answers > 0]
    if not 1 < (mean := answers.mean()) < _THIN or len(seen) < _PILE:
        return False
    rate = mean + lambertw(-mean * np.exp(-mean)).real  # before the unanswered items were dropped
    sparse, pairs = csr_array(seen).astype(float), np.triu_indices(len(seen), 1)
    shared, expected = (sparse @ sparse.T).toarray()[pairs], np.outer(count, count)[pairs]
    expected = expected * shared.sum() / expected.sum()
    of_items = (answers * (answers - 1)).mean() / (rate * mean)
    of_pairs = ((shared - expected) ** 2).sum() / expected.sum()
    return bool(max(of_items, of_pairs) < _OVERDISPERSED)


class Selection(NamedTuple):
    """Items that some LLMs were given because of how others had answered them.

    Attributes:
        regression: For those others, the share of an item's mean credit that is luck. Their
            answers are drawn that far to their accuracy (Kelley, 1947). It is 0 for the rest.
        newcomers: The LLMs that took mostly such items.
    """

    regression: Float[np.ndarray, " llms"]
    newcomers: Bool[np.ndarray, " llms"]


def find_selection(marked: Marks, blocks: Blocks, benchmark: np.ndarray) -> Selection:
    """Look for a block whose scores end in a cliff, for LLMs that score beyond it elsewhere.

    A benchmark that is merely hard thins out towards its easiest items. The items that a fleet
    failed are piled against the rule that chose them. So are those that it passed, but a saturated
    benchmark looks the same, so that cliff must lie within benchmarks.
    """
    took, size = blocks.took, np.bincount(blocks.of_item)
    regression, suspect = np.zeros(len(took)), np.zeros(took.shape, bool)
    benchmark = np.unique(benchmark, return_inverse=True)[1]
    for chosen, rest in itertools.permutations(np.flatnonzero(size >= _PILE), 2):
        older, newer = took[:, chosen] & took[:, rest], took[:, chosen] & ~took[:, rest]
        if not (older.any() and newer.any()):
            continue
        items = np.isin(blocks.of_item, (chosen, rest))
        part = Marks(*(x[np.ix_(older, items)] for x in marked))
        score = part.accuracy(0)
        items[items] = known = ~np.isnan(score)
        score, inside, name = score[known], blocks.of_item[items] == chosen, benchmark[items]
        split = np.isin(name, np.intersect1d(name[inside], name[~inside]))
        width = max(0.1, 0.5 / older.sum())
        sides = (score, inside), (-score[split], inside[split])
        if any(_ends_in_a_cliff(*side, width) for side in sides):
            luck = np.mean(score * (1 - score)) / max(older.sum() - 1, 1e-9)
            regression[older] = min(luck / score.var(), 0.5) if older.sum() > 1 else 0.5
            suspect[newer, chosen] = True
    newcomers = (blocks.answers * suspect).sum(1) > _MOSTLY * blocks.answers.sum(1)
    return Selection(regression * newcomers.any(), newcomers)


def _ends_in_a_cliff(
    score: Float[np.ndarray, " items"], inside: Bool[np.ndarray, " items"], width: float
) -> bool:
    edge = score[inside].max(initial=-np.inf)
    beyond = np.count_nonzero(score[~inside] > edge + 1e-6)
    piled = np.count_nonzero(score[inside] > edge - width)
    return bool(
        piled >= max(_PILE, _PILED * inside.sum()) and beyond > _CUT_OFF * np.count_nonzero(~inside)
    )
