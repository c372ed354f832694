"""Marking answers against corrected keys, and remembering the corrections for later runs."""

import dataclasses

import numpy as np

from nrmjax.data.responses import MISSING, WRONG, Responses
from nrmjax.errors import some, warn

# The options that count as right, in order; none for an item that is dropped.
Accepted = tuple[int, ...]
CORRECTION = "correction"  # in `item_info`: the key that the logs stated, then the accepted options

_JUST_BELOW = 0.999


def stated_keys(data: Responses) -> np.ndarray:
    """Each item's key before any correction."""
    if CORRECTION not in data.item_info:
        return data.key
    pairs = zip(data.item_info[CORRECTION], data.key.tolist(), strict=True)
    return np.array([found[0] if found else key for found, key in pairs], data.key.dtype)


def regrade(data: Responses, decided: dict[int, Accepted]) -> Responses:
    """The responses with these items' accepted options as their keys."""
    decided = {i: accepted for i, accepted in decided.items() if accepted != (data.key[i],)}
    if not decided:
        return data
    key, stated = data.key.copy(), stated_keys(data)
    corrections = list(data.item_info.get(CORRECTION) or [None] * data.n_items)
    for i, accepted in decided.items():
        key[i] = key[i] if key[i] in accepted else accepted[0]
        corrections[i] = [int(stated[i]), *accepted]
    choice = _without_unknowns(data, decided)
    partial = None if data.partial is None else np.where(choice == MISSING, np.nan, data.partial)
    info = {**data.item_info, CORRECTION: tuple(corrections)}
    data = dataclasses.replace(data, key=key, choice=choice, partial=partial, item_info=info)
    several = {i: list(accepted) for i, accepted in decided.items() if len(accepted) > 1}
    return _merged(data, several) if several else data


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
            if data.partial is not None:  # the mean of repeats that said only right or wrong
                choice[~np.isnan(data.partial[:, i]), i] = MISSING
                hidden &= choice[:, i] != MISSING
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
