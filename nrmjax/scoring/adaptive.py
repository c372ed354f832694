"""Adaptive testing: each item is the best one for the level that the answers so far suggest."""

import itertools
import math
import numbers
from typing import Any

import numpy as np
import pandas as pd

from nrmjax.data.matching.find import find, match
from nrmjax.data.responses import CELL_ARRAYS, LETTERS, MISSING, UNPARSED, Responses
from nrmjax.errors import InputError
from nrmjax.scoring.bank import BankLike, as_bank
from nrmjax.scoring.placing import Placement
from nrmjax.scoring.scores import score
from nrmjax.scoring.selection.greedy import POOL, greedy, shortlist
from nrmjax.scoring.selection.rules import examinees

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
        self._place = np.arange(self._offered.n_items)  # each bank item's place there, or -1
        self._pool: np.ndarray | None = None
        self._queue: list[int] = []
        self._asked: list[int] = []  # both are places in the pool
        self._answers: list[Responses] = []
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

    def next_item(self) -> tuple[str, str] | None:
        """The benchmark and item to ask, the same until it is told; None when the test is over."""
        if not self._waiting:
            if not self._queue and len(self._asked) < self._max_items:
                self._plan()
            if not self._queue:
                return None
            self._asked.append(self._queue.pop(0))
            self._waiting = True
        i = self._place[self._index[-1]]
        return str(self._offered.benchmark[i]), str(self._offered.items[i])

    def tell(self, answer: Any) -> None:
        """The answer to that item.

        Give a letter; an option's number, from 0; one probability per option; None for a reply that
        names no option; or `Responses` of one LLM and one item. For an item without options, give
        its score from 0 to 1, or True or False.
        """
        if not self._waiting:
            raise InputError("No item is waiting for an answer. Call next_item first.")
        self._answers.append(self._as_responses(answer, int(self._index[-1])))
        self._waiting = False

    @property
    def responses(self) -> Responses:
        """The answers so far, under the bank's names."""
        if not self._answers:
            raise InputError("The test has no answers yet.")
        bank, index = self._bank.data, self._index[: len(self._answers)]
        cells: dict[str, Any] = {"choice": np.hstack([answer.choice for answer in self._answers])}
        for name in CELL_ARRAYS:
            given = [
                (k, x[0, 0])
                for k, answer in enumerate(self._answers)
                if (x := getattr(answer, name)) is not None
            ]
            if given:
                shape = (1, len(index), int(bank.n_options[index].max()))[: 2 + given[0][1].ndim]
                cells[name] = np.full(
                    shape, np.nan if given[0][1].dtype.kind == "f" else 0, given[0][1].dtype
                )
                for k, value in given:
                    cells[name][0, k] = (
                        np.pad(value, (0, shape[2] - len(value))) if value.ndim else value
                    )
        if "probs" in cells:
            cells["probs"][np.isnan(cells["probs"][:, :, 0])] = np.nan
        labels: dict[str, Any] = {
            name: getattr(bank, name)[index]
            for name in ("items", "benchmark", "n_options", "key", "positional", "scored")
        }
        runs = {
            str(b): {**run, "model": self._name, "benchmark": str(b)}
            for b, answer in zip(labels["benchmark"], self._answers, strict=True)
            for run in answer.runs
        }
        return Responses(
            models=np.array([self._name]), runs=tuple(runs.values()), **labels, **cells
        )

    def result(self) -> pd.DataFrame:
        """What `score` says of the answers so far."""
        return score(self._bank, self.responses)

    @property
    def _index(self) -> np.ndarray:
        assert self._pool is not None
        return self._pool[self._asked]

    def _as_responses(self, answer: Any, item: int) -> Responses:
        bank = self._bank.data
        n, key = int(bank.n_options[item]), int(bank.key[item])
        if isinstance(answer, Responses):
            if answer.choice.shape != (1, 1) or (answer.n_options[0], answer.key[0]) != (n, key):
                raise InputError(
                    "These responses are not one LLM's answer to the item that was asked."
                )
            return answer
        if bank.scored[item] and answer is not None:
            if not (isinstance(answer, numbers.Real | np.bool_) and 0 <= float(answer) <= 1):
                raise InputError(
                    f"The answer {answer!r} does not fit an item without options. Give its score "
                    "from 0 to 1, True or False, or None."
                )
            partial = [[answer]] if 0 < float(answer) < 1 else None
            marks = {"choice": [[int(float(answer) < 1)]], "partial": partial, "scored": [True]}
            return Responses.from_arrays(key=[0], n_options=[2], **marks)
        if isinstance(answer, str) and answer.strip().upper() in list(LETTERS[:n]):
            answer = LETTERS.index(answer.strip().upper())
        cell: dict[str, Any]
        whole = isinstance(answer, int | np.integer) and not isinstance(answer, bool)
        if answer is None or (whole and UNPARSED <= int(answer) < n):
            cell = {"choice": [[UNPARSED if answer is None else answer]]}
        elif not isinstance(answer, str) and np.shape(answer) == (n,):
            cell = {"probs": [[answer]], "choice": [[MISSING]]}
        else:
            raise InputError(
                f"The answer {answer!r} does not fit an item of {n} options. Give a letter up to "
                f"{LETTERS[n - 1]}, a number from 0 to {n - 1}, {n} probabilities, or None."
            )
        return Responses.from_arrays(key=[key], n_options=[n], **cell)

    def _plan(self) -> None:
        """Score the answers so far; unless that ends the test, queue the next few items."""
        bank, whole, asked = self._bank, self._bank.scorer, self._asked
        traits = examinees(whole, None, 10)
        if self._pool is None:
            # Items for a little beyond the fleet too, where later LLMs will be.
            levels = whole.fleet.logits(np.r_[traits[:, 0], traits[-1, 0] + 1])
            among = (self._place >= 0) & (bank.coverage > 0)
            self._pool = shortlist(whole, levels, max(POOL, 2 * self._max_items), among)
        if asked and (answers := self.responses).answered.any():
            placed = Placement.of(bank, answers, self._index)
            precise = placed.variance[0] <= (self._precision or 0) ** 2
            if precise and answers.answered.sum() >= _FEWEST:
                return
            doubt = np.sqrt(np.nan_to_num(placed.sampling[0]))
            traits = np.repeat(placed.traits, 3, 0)
            traits[:, 0] = placed.theta[0] + min(doubt, 1) * np.array([-1, 0, 1])
        order = greedy(whole.take(self._pool), traits, 1, bank.calibration().spread, taken=asked)
        count = min(1 + len(asked) // _GROWTH, self._max_items - len(asked))
        self._queue = list(itertools.islice(order, count))
