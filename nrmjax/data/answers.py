"""Answers that are given one at a time, as a letter, a number or probabilities, as `Responses`."""

import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nrmjax.data.responses import CELL_ARRAYS, LETTERS, MISSING, UNPARSED, Responses
from nrmjax.errors import InputError


def as_responses(
    bank: Responses, index: Sequence[int] | np.ndarray, answers: Sequence[Any], name: str
) -> Responses:
    """One LLM's answers to the bank's items at `index`, under the bank's names.

    Each is a letter; an option's number, from 0; one probability per option; None for a reply that
    names no option; -1 for a request that failed; or `Responses` of one LLM and one item. For an
    item without options, it is a score from 0 to 1, True or False, None or -1.
    """
    shape = (1, len(index), int(bank.n_options[index].max()))
    arrays: dict[str, Any] = {"choice": np.full(shape[:2], MISSING)}
    runs = {}
    for k, (i, answer) in enumerate(zip(index, answers, strict=True)):
        for field, value in _cell(answer, bank, i):
            if field not in arrays:
                blank = 0 if field in ("unreported", "n_samples") else np.nan
                arrays[field] = np.full(shape[: 2 + np.ndim(value)], blank)
            vector = np.ndim(value) > 0
            arrays[field][0, k] = np.pad(value, (0, shape[2] - len(value))) if vector else value
        for run in answer.runs if isinstance(answer, Responses) else ():
            runs[bank.benchmark[i]] = {**run, "model": name, "benchmark": str(bank.benchmark[i])}
    labels = ("items", "benchmark", "n_options", "key", "positional", "scored")
    return Responses.from_arrays(
        models=[name],
        runs=list(runs.values()),
        **{label: getattr(bank, label)[index] for label in labels},
        **arrays,
    )


def _cell(answer: Any, bank: Responses, i: int) -> Iterator[tuple[str, Any]]:
    """The arrays that one answer fills, each with its value."""
    n, item = int(bank.n_options[i]), str(bank.items[i])
    if isinstance(answer, str) and answer.strip().upper() in list(LETTERS[:n]):
        option = LETTERS.index(answer.strip().upper())
    else:
        whole = isinstance(answer, int | np.integer) and not isinstance(answer, bool)
        option = UNPARSED if answer is None else int(answer) if whole else n
    if isinstance(answer, Responses):
        if answer.choice.shape != (1, 1) or (answer.n_options[0], answer.key[0]) != (
            n,
            bank.key[i],
        ):
            raise InputError(f"These responses are not one LLM's answer to item {item!r}.")
        for field in ("choice", *CELL_ARRAYS):
            if (values := getattr(answer, field)) is not None:
                yield field, values[0, 0]
    elif UNPARSED <= option < (0 if bank.scored[i] else n):
        yield "choice", option
    elif bank.scored[i]:
        if not (isinstance(answer, numbers.Real | np.bool_) and 0 <= float(answer) <= 1):
            raise InputError(
                f"The answer {answer!r} does not fit {item!r}, an item without options. Give its "
                "score from 0 to 1, True or False, or None."
            )
        yield "choice", int(float(answer) < 1)
        if 0 < float(answer) < 1:
            yield "partial", float(answer)
    elif not isinstance(answer, str) and np.asarray(answer).shape == (n,):
        yield "probs", np.asarray(answer)
    else:
        raise InputError(
            f"The answer {answer!r} does not fit {item!r}, an item of {n} options. Give a letter "
            f"up to {LETTERS[n - 1]}, a number from 0 to {n - 1}, {n} probabilities, or None."
        )
