"""Choosing a candidate's questions and asking them, for `check` and `verify` alike."""

import abc
import dataclasses
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from nrmjax.comparing.baseline import MARK, renamed
from nrmjax.data.answers import as_responses
from nrmjax.data.responses import CELL_ARRAYS, MISSING, Responses
from nrmjax.errors import InputError

Ask = Callable[[list[tuple[str, str]]], Iterable[Any]]
Items = Int[np.ndarray, " some"]


class Plan(abc.ABC):
    """Which of a baseline's items to ask next. Its seed and the answers so far decide that.

    Every item has a random waiting time, which runs out at a rate that is its weight. So the next
    item is drawn from those that are left with a chance in proportion to its weight, and a slight
    change of the weights hardly changes the order.
    """

    def __init__(
        self, command: str, base: Responses, seed: int, max_items: int | None, among: Any = True
    ) -> None:
        for name, value, least in (("seed", seed, 0), ("max_items", max_items, 1)):
            if value is not None and not (isinstance(value, numbers.Integral) and value >= least):
                raise InputError(f"{name} is {value!r}. Give a whole number from {least}.")
        self.base, self.left = base, (base.choice[0] != MISSING) & among
        self.size = int(self.left.sum())
        if not self.size:
            raise InputError(
                f"The baseline {str(base.models[0])!r} has no answers to compare with."
            )
        self.limit = min(max_items or self.size, self.size)
        self.record: dict[str, Any] = {"command": command, "seed": int(seed)}
        self.record["max_items"] = max_items and self.limit
        by_name = np.lexsort((base.items, base.benchmark))  # not by the order of reading
        self._wait = np.full(base.n_items, np.inf)
        self._wait[by_name[self.left[by_name]]] = np.random.default_rng(seed).exponential(
            size=self.size
        )

    @property
    def n_asked(self) -> int:
        return self.size - int(self.left.sum())

    def draw(self, weights: Float[np.ndarray, " items"], count: int) -> Items:
        """The next `count` items, or as many as the limit allows. All weights must be above 0."""
        times = self._wait / weights
        drawn = np.argsort(times)[: min(count, self.limit - self.n_asked)]
        self._wait -= weights * times[drawn].max(initial=0)
        self._wait[drawn] = np.inf
        return drawn

    @abc.abstractmethod
    def next_items(self) -> Items:
        """The places in `base` of the next batch; none if there is a verdict or nothing is left."""

    @abc.abstractmethod
    def tell(self, answers: Responses) -> None:
        """The answers to that batch."""


def names_of(data: Responses, items: Items | slice) -> list[tuple[str, str]]:
    return list(zip(data.benchmark[items].tolist(), data.items[items].tolist(), strict=True))


def interview(plan: Plan, ask: Ask, name: str = "candidate") -> Responses:
    """Ask until the plan stops. The result holds the baseline, and the candidate under `name`."""
    base, first = plan.base, {}
    if name in base.models:
        base = renamed(base, {name: name + MARK})
    while (items := plan.next_items()).size:
        given = ask(names_of(base, items))
        answers = list(given) if isinstance(given, Iterable) else []
        if len(answers) != len(items) or isinstance(given, dict):
            raise InputError(
                f"ask was given {len(items)} items, and returned {given!r:.80}. Return a list with "
                "one answer for each, in order, and -1 where a request failed."
            )
        plan.tell(as_responses(base, items, answers, name))
        for i, answer in zip(items.tolist(), answers, strict=True):
            first.setdefault(i, answer)
    asked = list(first)
    new = as_responses(base, asked, list(first.values()), name)
    arrays: dict[str, Any] = {}
    for field in ("choice", *CELL_ARRAYS):
        old, row = getattr(base, field), getattr(new, field)
        if (like := row if old is None else old) is not None:
            blank = MISSING if field == "choice" else np.nan if like.dtype.kind == "f" else 0
            shape = (2, base.n_items, base.n_options.max())[: like.ndim]
            both = arrays[field] = np.full(shape, blank, like.dtype)
            if old is not None:
                both[0] = old[0]
            if row is not None:
                wider = [(0, shape[-1] - row.shape[-1])] * (row.ndim - 2)
                both[1, asked] = np.pad(row[0], [(0, 0), *wider])
    runs = (*base.runs, *({**run, "plan": plan.record} for run in new.runs or [{"model": name}]))
    gaps = tuple(gap for gap in base.gaps if gap.get("model") in (base.models[0], None))
    models = np.append(base.models, name)
    return dataclasses.replace(base, models=models, runs=runs, gaps=gaps, **arrays)


def recorded_plan(two: Responses, command: str) -> dict[str, Any] | None:
    """The plan by which this command asked the second LLM, if its runs record one."""
    plans = (run.get("plan") for run in two.runs if run.get("model") == two.models[1])
    return next((p for p in plans if isinstance(p, dict) and p.get("command") == command), None)
