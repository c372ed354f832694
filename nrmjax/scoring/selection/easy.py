"""Easy items, which tell guessing from a weak LLM.

The items that best tell a fleet's LLMs apart are so hard that its weakest do no better than chance
on them. So some of a test's items are ones that even a weak LLM gets right.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Bool
from scipy.special import expit

from nrmjax.scoring.counting import Counter

_CLEAR = 0.1  # of the way from chance to a perfect score
_EASY = 0.7  # of the way from chance to the easiest item's chance of a right answer
_CANDIDATES = 200
_SHORT, _EVERY = 20, 7  # past so many items, one in so many is easy, whatever the fleet


class EasyItems:
    """For the weakest LLM that is clearly above chance. If that is the fleet's weakest, a test of n
    items has at least √n of them.

    Attributes:
        order: The easiest first, with the keys' letters taking turns, so that no favourite letter
            passes for knowledge.
    """

    def __init__(self, bank: Counter, among: Bool[np.ndarray, " items"]) -> None:
        clear = expit(bank.fleet) - bank.bank_chance > _CLEAR * (1 - bank.bank_chance)
        weakest = bank.fleet.min(where=clear, initial=bank.fleet.max())
        skill = (bank.curves(weakest) - bank.chance) / (1 - bank.chance) * among
        least = max(_EASY * skill.max(), _CLEAR)
        order = np.argsort(-skill, kind="stable")[: min(_CANDIDATES, np.sum(skill > least))]
        turn = [np.count_nonzero(bank.key[order[:k]] == bank.key[i]) for k, i in enumerate(order)]
        self.order: list[int] = order[np.argsort(turn, kind="stable")].tolist()
        self._worth, self._all_clear = np.clip(skill / least, 0, 1) ** 4, clear.all()

    def mixed_into(self, items: Iterable[int], taken: Sequence[int] = ()) -> Iterator[int]:
        """The items, with easy ones between them wherever the test so far has too few."""
        test, items, easy = set(taken), iter(items), iter(self.order)
        count = sum(self._worth[i] for i in test)
        while True:
            n = len(test) + 1
            lacking = n > 1 and count < max(self._all_clear * math.isqrt(n), (n - _SHORT) // _EVERY)
            for source in (easy, items) if lacking else (items, easy):
                if (item := next((i for i in source if i not in test), None)) is not None:
                    break
            else:
                return
            test.add(item)
            count += self._worth[item]
            yield item
