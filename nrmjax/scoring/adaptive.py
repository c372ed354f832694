"""Adaptive testing: each item is the best one for the level that the answers so far suggest."""

import copy
import dataclasses
import itertools
import math
import numbers
from typing import Any

import numpy as np
import pandas as pd

from nrmjax.data.answers import as_responses
from nrmjax.data.credit import marks
from nrmjax.data.matching.find import as_in_bank, find, match
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.scoring.bank import BankLike, as_bank
from nrmjax.scoring.placement import Placement
from nrmjax.scoring.scores import score
from nrmjax.scoring.selection.easy import EasyItems
from nrmjax.scoring.selection.greedy import POOL, greedy, shortlist

_FEWEST = 10  # answers before an interval may end the test
_GROWTH = 8  # θ is estimated anew each time the test has grown by this part of itself


class AdaptiveTest:
    """A test of one LLM that picks each item from the answers so far.

        test = AdaptiveTest(fit, precision=0.25)
        while (item := test.next_item()) is not None:
            test.tell(ask(*item))
        test.result()

    Or let `collect(..., adaptive=test)` do the asking.

    Args:
        fit: A fit, a `Bank`, the path of either, or "mmlu-pro" for the bank that ships with nrmjax.
        max_items: Stop after this many items.
        precision: Stop sooner, once θ's standard error is this small.
        name: The LLM's name in the result.
    """

    def __init__(
        self,
        fit: BankLike,
        *,
        max_items: int = 100,
        precision: float | None = None,
        name: str = "new",
    ) -> None:
        if (
            isinstance(max_items, bool)
            or not isinstance(max_items, numbers.Integral)
            or max_items < 1
        ):
            raise InputError(f"max_items is {max_items!r}. Give a whole number from 1.")
        if precision is not None and not (
            isinstance(precision, numbers.Real) and 0 < precision < math.inf
        ):
            raise InputError(f"precision is {precision!r}. Give a standard error above 0.")
        self._bank, self._name = as_bank(fit), name
        self._max_items, self._precision = max_items, precision
        self._offered = self._bank.data  # the items under the asker's names
        self._as_asked = self._bank.data  # with the asker's keys, which may lack its corrections
        self._place = np.arange(self._offered.n_items)  # each bank item's place there, or -1
        self._pool: np.ndarray | None = None
        self._queue: list[int] = []
        self._asked: list[int] = []  # all three are places in the bank
        self._answers: list[Any] = []
        self._waiting = False

    def restrict(self, available: Responses) -> None:
        """Before the first item: ask only the bank's items that are among these, by their names."""
        if self._pool is not None:
            raise InputError(
                "The test has begun. Restrict it before the first item, or make a new one."
            )
        match(self._bank.data, available, offered=True)
        found = find(self._bank.data, available)
        usable = found.index >= 0
        usable[list(found.moves)] = False
        self._offered, self._name = available, str(available.models[0])
        self._place = np.full(len(self._place), -1)
        self._place[found.index[usable]] = np.flatnonzero(usable)
        key = np.where(self._place >= 0, available.key[self._place], self._bank.data.key)
        self._as_asked = dataclasses.replace(self._bank.data, key=key)

    def next_item(self) -> tuple[str, str] | None:
        """The benchmark and item to ask, the same until it is told; None when the test is over."""
        if not self._waiting:
            if not self._queue and len(self._asked) < self._max_items:
                self._plan()
            if not self._queue:
                return None
            self._asked.append(self._queue.pop(0))
            self._waiting = True
        i = self._place[self._asked[-1]]
        return str(self._offered.benchmark[i]), str(self._offered.items[i])

    def tell(self, answer: Any) -> None:
        """The answer to that item.

        Give a letter; an option's number, from 0; one probability per option; None for a reply that
        names no option; -1 for a request that failed; or `Responses` of one LLM and one item. For
        an item without options, give its score from 0 to 1, or True or False.
        """
        if not self._waiting:
            raise InputError("No item is waiting for an answer. Call next_item first.")
        as_responses(self._as_asked, self._asked[-1:], [answer], self._name)  # refuses a misfit
        self._answers.append(copy.copy(answer))
        self._waiting = False

    @property
    def responses(self) -> Responses:
        """The answers so far, under the bank's names."""
        if not self._answers:
            raise InputError("The test has no answers yet.")
        index = np.array(self._asked[: len(self._answers)])
        given = as_responses(self._as_asked, index, self._answers, self._name)
        return as_in_bank(self._bank.data, given, index)

    def result(self) -> pd.DataFrame:
        """What `score` says of the answers so far."""
        return score(self._bank, self.responses)

    def _plan(self) -> None:
        """Score the answers so far; unless that ends the test, queue the next few items."""
        bank, whole, asked = self._bank, self._bank.counter, self._asked
        levels, weights = whole.fleet[whole.panel(6)], 1.0
        if self._pool is None:
            # Items for a little beyond the fleet too, where later LLMs will be.
            aims, among = np.r_[levels, levels[-1] + 0.5], (self._place >= 0) & (bank.coverage > 0)
            self._easy = EasyItems(whole, among)
            best = shortlist(whole, aims, max(POOL, 2 * self._max_items), among)
            self._pool = np.union1d(best, self._easy.order).astype(int)
            self._items = whole.take(self._pool)
        if asked and (marked := marks(answers := self.responses, bank.rule.unparsed)).counts.any():
            count = whole.take(asked).count(*marked)
            if self._precision and marked.counts.sum() >= _FEWEST:
                error = bank.theta_error(count)
                if bank.prior is None:
                    error = Placement.of(bank, answers, np.array(asked)).theta_se
                if error[0] <= self._precision:
                    return
            reach = min(count.level_se[0], np.sqrt(whole.moments[1]))
            # Items of many difficulties tell how much of a level is guessing.
            weights = np.r_[np.ones(3), np.full(len(levels), count.guessed[0] + len(asked) / 1000)]
            levels = np.r_[count.level + reach * np.array([-1, 0, 1]), levels]
        told, taken = bank.told(self._pool, levels), np.searchsorted(self._pool, asked)
        order = greedy(self._items, levels, told, weights, taken=taken)
        order = self._easy.mixed_into((int(self._pool[k]) for k in order), asked)
        count = min(1 + len(asked) // _GROWTH, self._max_items - len(asked))
        self._queue = list(itertools.islice(order, count))
