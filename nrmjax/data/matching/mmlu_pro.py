"""MMLU-Pro, whose items each tool names differently.

Its own scripts, Inspect and `collect` use the dataset's `question_id`. lm-eval uses a position:
within the category for `mmlu_pro_*`, and in the whole test split for `leaderboard_mmlu_pro`. The
dataset is in order of `question_id`, so positions follow from ids, except that a bank may lack a
few questions of a category, at places unknown. Keys then settle which item a position means.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from nrmjax.data.responses import Responses

# The test split's categories, in its order.
SIZES = {
    **{"business": 789, "law": 1101, "psychology": 798, "biology": 717, "chemistry": 1132},
    **{"history": 381, "other": 924, "health": 818, "economics": 844, "math": 1351},
    **{"physics": 1299, "computer_science": 410, "philosophy": 499, "engineering": 969},
}
_MOST_ABSENT = 3


class Category(NamedTuple):
    """A bank's items in the dataset's order. Item k is at a position from k to k + `absent`."""

    items: np.ndarray
    absent: int


def _tidy(name: Any) -> str:
    return re.sub("[- ]", "_", str(name).lower()).rpartition("/")[2]


def question_id(benchmark: str, item: str, task: Any, source_id: Any) -> str | None:
    if item.startswith("mmlupro-") and item[8:].isdecimal():
        return item[8:]
    named = (task or benchmark)[-3:].lower() == "pro" and _tidy(task or benchmark) == "mmlu_pro"
    return str(item if source_id is None else source_id) if named else None


def categories(bank: Responses) -> dict[str, Category]:
    """The categories of which the bank holds every question, or all but a few."""
    found = {}
    for name in np.unique(bank.benchmark).tolist():
        items = np.flatnonzero(bank.benchmark == name)
        if 0 <= (absent := SIZES.get(_tidy(name), -1) - len(items)) <= _MOST_ABSENT:
            ids = [question_id(name, item, None, None) for item in bank.items[items].tolist()]
            if all(ids):
                found[_tidy(name)] = Category(items[np.argsort(np.array(ids, int))], absent)
    return found


def by_position(bank: Responses, new: Responses) -> dict[int, int]:
    """The bank's item for each of the new ones that lm-eval named, where that is certain."""
    tasks = np.array([_tidy(task) for task in new.item_info.get("source_task") or new.benchmark])
    if not any("mmlu_pro" in task for task in set(tasks.tolist())):
        return {}
    known, found = categories(bank), {}
    starts = dict(zip(SIZES, np.cumsum([0, *SIZES.values()]).tolist(), strict=False))
    ids = [str(x) for x in new.item_info.get("source_id") or new.items.tolist()]
    number = np.array([int(x) if x.isdecimal() and len(x) < 9 else -1 for x in ids])
    for name, (items, absent) in known.items():
        for task, start in ((f"mmlu_pro_{name}", 0), ("leaderboard_mmlu_pro", starts[name])):
            at = number - start
            rows = np.flatnonzero((tasks == task) & (number >= 0) & (at >= 0) & (at < SIZES[name]))
            rows = rows[np.argsort(at[rows], kind="stable")]
            rank = at[rows, None] - np.arange(absent + 1)
            options = items[np.clip(rank, 0, len(items) - 1)]
            fits = (bank.key[options] == new.key[rows, None]) & (rank >= 0) & (rank < len(items))
            fits &= bank.n_options[options] == new.n_options[rows, None]
            for row, choices, offset in zip(rows, options, _offsets(fits), strict=True):
                if offset >= 0:
                    found[int(row)] = int(choices[offset])
    return found


def _offsets(fits: np.ndarray) -> np.ndarray:
    """The rising sequence of offsets under which most keys fit; -1 where there are several."""

    def best(rows: np.ndarray) -> np.ndarray:
        totals = np.zeros((len(rows) + 1, fits.shape[1]), int)
        for k, row in enumerate(rows):
            totals[k + 1] = np.maximum.accumulate(totals[k]) + row
        return totals[1:]

    through = best(fits) + best(fits[::-1, ::-1])[::-1, ::-1] - fits
    tied = (through == through.max(1, keepdims=True)).sum(1) > 1
    return np.where(tied, -1, through.argmax(1))
