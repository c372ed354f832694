"""`correct`: apply a reviewer's decisions to responses."""

import dataclasses
from typing import Any

import numpy as np

from nrmjax.data.responses import MISSING, WRONG, Responses
from nrmjax.errors import InputError, some, warn
from nrmjax.readers.corrections.decisions import Accepted, resolve

_JUST_BELOW = 0.999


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
    regraded = {i: accepted for i, accepted in changes(data, decided).items() if accepted}
    key = data.key.copy()
    for i, accepted in regraded.items():
        key[i] = key[i] if key[i] in accepted else accepted[0]
    data = dataclasses.replace(data, key=key, choice=_without_unknowns(data, regraded))
    if several := {i: list(accepted) for i, accepted in regraded.items() if len(accepted) > 1}:
        data = _merged(data, several)
    return data if keep.all() else data.subset(items=keep)


def _without_unknowns(data: Responses, regraded: dict[int, Accepted]) -> np.ndarray:
    """A result that says only "wrong" may or may not have been an option that is now right."""
    choice, lost = data.choice.copy(), []
    changed = np.array(sorted(regraded), int)
    for benchmark in np.unique(data.benchmark[changed]):
        within = data.benchmark == benchmark
        answers = data.choice[:, within]
        named = (answers >= 0) & (answers != data.key[within]) & (data.n_options[within] > 2)
        # Their right answers go too: keeping those alone would count only their misses.
        graded_only = (answers == WRONG).any(1) & ~named.any(1)
        for i in changed[within[changed]].tolist():
            hidden = choice[:, i] == WRONG
            if data.n_options[i] == 2:
                choice[hidden, i] = regraded[i][0]
            elif (unknown := hidden | (graded_only & (choice[:, i] >= 0))).any():
                choice[unknown, i] = MISSING
                lost.append(data.items[i])
    if lost:
        warn(
            "Results that say only right or wrong cannot be graded against a new key, so they are "
            f"left out of {some(lost)}."
        )
    return choice


def _merged(data: Responses, several: dict[int, list[int]]) -> Responses:
    """An item has one key, so its accepted options become one: the key takes their answers.

    Their probabilities add up, but never past an LLM's own top option if that is wrong, so that
    accuracy stays the share of top options that are accepted. Frequencies of samples just add up.
    """
    choice, positional = data.choice.copy(), data.positional.copy()
    probs, unreported = (None if x is None else x.copy() for x in (data.probs, data.unreported))
    for i, accepted in several.items():
        key, right = data.key[i], np.isin(choice[:, i], accepted)
        choice[right, i], positional[i] = key, False
        if probs is not None:
            p = probs[:, i]
            total, top = p[:, accepted].sum(1), p.max(1)
            p[:, accepted] *= 0
            sampled = data.n_samples is not None and data.n_samples[:, i] > 0
            p[:, key] = np.where(right | sampled, total, np.minimum(total, _JUST_BELOW * top))
            p /= p.sum(1, keepdims=True)
            choice[sampled & (p.argmax(1) == key) & (total > 0), i] = key
        if unreported is not None:
            unseen = unreported[:, i, accepted].all(1)
            unreported[:, i, accepted] = False
            unreported[:, i, key] = unseen
    return dataclasses.replace(
        data, choice=choice, positional=positional, probs=probs, unreported=unreported
    )
