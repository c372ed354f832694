"""Eq. 16's split as a table."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nrmjax.data.errors import InputError
from nrmjax.models.information import informative_distractors, item_information
from nrmjax.scoring.reference import STANDARD

if TYPE_CHECKING:
    from nrmjax.scoring.bank.bank import Bank


def information_table(bank: "Bank", theta: Any, by: str) -> pd.DataFrame:
    if by not in ("item", "benchmark"):
        raise InputError(f"by is {by!r}. Use 'item' or 'benchmark'.")
    whole, data = bank._reference, bank._data
    fleet = whole.traits[whole.panel, 0] if len(whole.traits) else STANDARD
    binary, wrong = (
        x.mean(0) for x in item_information(bank.model, fleet if theta is None else theta)
    )
    table = pd.DataFrame(
        {
            "item": data.items,
            "benchmark": data.benchmark,
            "information": binary + wrong,
            "information_binary": binary,
            "information_wrong": wrong,
            "informative_distractors": informative_distractors(
                bank.model, (fleet.min(), fleet.max())
            ).sum(1),
        }
    )
    if by == "item":
        return table
    means = table.drop(columns="item").groupby("benchmark", as_index=False).mean()
    return pd.DataFrame(means).assign(n_items=np.bincount(whole.facts.group))
