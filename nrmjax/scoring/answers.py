"""Answers that come without their keys, which the bank has."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from nrmjax.data.matching.find import find
from nrmjax.data.matching.protocol import MARKING
from nrmjax.data.matching.regrading import stated_keys
from nrmjax.data.responses import LETTERS, WRONG, Responses
from nrmjax.errors import InputError


def read_answers(bank: Responses, new: Any, **options: Any) -> Responses:
    """`new` is `Responses`, or what `read` takes; `options` are those of `read`."""
    if not isinstance(new, Responses):
        from nrmjax.readers.read import read

        options = {"tasks": "all" if bank.scored.any() else "choice", "quiet": True} | options
        for name in MARKING:  # as the bank's runs were read
            options.setdefault(name, {run.get("benchmark"): run.get(name) for run in bank.runs})
        try:
            new = read(new, **options)
        except InputError as error:
            if "key" not in str(error) or "key_file" in options:
                raise
            new = read(new, key_file=_keys(bank), **options)
    return _marked(bank, new)


def _keys(bank: Responses) -> pd.DataFrame:
    columns = {"item": bank.items, "benchmark": bank.benchmark, "n_options": bank.n_options}
    return pd.DataFrame(columns | {"key": np.array(list(LETTERS))[bank.key]})


def _marked(bank: Responses, new: Responses) -> Responses:
    """Right or wrong, on an item that has options in the bank, is its key or some distractor."""
    if not new.scored.any():
        return new
    keyless = dataclasses.replace(bank, key=0 * bank.key, n_options=0 * bank.n_options + 2)
    index, stated = find(keyless, new).index, stated_keys(bank)  # the marks know no correction
    marks = new.scored & (index >= 0) & (bank.n_options[index] + bank.key[index] > 2)
    if new.partial is not None and not np.isnan(new.partial[:, marks]).all():
        raise InputError(
            "Some answers have partial credit, but the bank's items are multiple choice. Mark "
            "each answer right or wrong."
        )
    key = np.where(marks, stated[index], new.key)
    choice = np.where(new.correct, key, np.where(new.answered, WRONG, new.choice))
    n_options = np.where(marks, bank.n_options[index], new.n_options)
    wider = ((0, 0), (0, 0), (0, n_options.max() - new.n_options.max()))
    padded = {
        name: np.pad(values, wider)
        for name in ("probs", "unreported")
        if (values := getattr(new, name)) is not None
    }
    return dataclasses.replace(
        new,
        key=key,
        n_options=n_options,
        choice=np.where(marks, choice, new.choice).astype(np.int8),
        scored=new.scored & ~marks,
        positional=new.positional | marks,
        **padded,
    )
