"""`correct`: apply a reviewer's decisions to responses."""

from typing import Any

import numpy as np

from nrmjax.data.matching.regrading import Accepted, regrade
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.readers.corrections.decisions import resolve


def correct(data: Responses, decisions: Any) -> Responses:
    """The responses with items dropped and keys changed.

    Args:
        data: The responses.
        decisions: What `audit` gives, as a DataFrame or a CSV or .xlsx file, with `decision`
            filled in: "keep", "drop", the letter of the right option, or several such as
            "A or C". Empty means keep. Only `item` and `decision` are needed, and `benchmark`
            where ids repeat.
    """
    if not isinstance(data, Responses):
        raise InputError(f"Expected Responses, not {type(data).__name__}. Use nrmjax.read.")
    return apply(data, resolve(data, decisions))


def changes(data: Responses, decided: dict[int, Accepted]) -> dict[int, Accepted]:
    """The decisions that do something."""
    return {i: accepted for i, accepted in decided.items() if accepted != (data.key[i],)}


def describe(data: Responses, decided: dict[int, Accepted]) -> str:
    sizes = [len(accepted) for accepted in changes(data, decided).values()]
    kept, several = len(decided) - len(sizes), sum(size > 1 for size in sizes)
    text = f"{sizes.count(1):,} re-keyed, {sizes.count(0):,} dropped, {kept:,} kept"
    return f"{text}, {several:,} with several right options" if several else text


def apply(data: Responses, decided: dict[int, Accepted]) -> Responses:
    keep = np.array([decided.get(i) != () for i in range(data.n_items)])
    if not keep.any():
        raise InputError("The decisions drop every item. Keep some.")
    data = regrade(data, {i: accepted for i, accepted in decided.items() if accepted})
    return data if keep.all() else data.subset(items=keep)
