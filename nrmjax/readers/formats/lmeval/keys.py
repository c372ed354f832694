"""What an lm-eval task means by its `target`: "2" may be an index, a label from 1, or text."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from nrmjax.errors import InputError
from nrmjax.readers.record import NO_KEY, Run
from nrmjax.replies import labels

_LOOK_AHEAD = 1000
_CLEAR_LEAD = 3


class KeyEvidence(NamedTuple):
    """One record: its target, options, top option and the log's verdict on that (or None)."""

    target: Any
    options: Sequence[str]
    choice: int
    stated: Any


@functools.lru_cache(256)
def _number(target: str) -> int:
    text = target.strip("[]() ")  # a list of one key is a key
    return int(text) if text.isdecimal() and len(text) < 4 else NO_KEY


def _text(target: Any, options: Sequence[str]) -> int:
    stripped, text = [option.strip() for option in options], str(target).strip()
    return stripped.index(text) if text and text in stripped else NO_KEY


def _letter(target: Any, options: Sequence[str]) -> int:
    index = labels.letter(str(target))
    return NO_KEY if index is None else index


RULES: dict[str, Callable[[Any, Sequence[str]], int]] = {
    "letter": _letter,
    "text": _text,
    "from 0": lambda target, options: _number(str(target)),
    "from 1": lambda target, options: _number(str(target)) - 1,
}


def choose_rule(evidence: Iterable[KeyEvidence], run: Run, count_from: int | None) -> str | None:
    """The rule whose keys are in range and agree with the log's verdicts most often, if any."""
    faults = dict.fromkeys(RULES, 0)
    keys: dict[str, list[int]] = {name: [] for name in RULES}
    seen = in_range = scored = 0
    best, rivals = "", []
    for target, options, choice, stated in itertools.islice(evidence, _LOOK_AHEAD):
        for name, rule in RULES.items():
            key = rule(target, options)
            valid = 0 <= key < len(options)
            keys[name].append(key if valid else NO_KEY)
            faults[name] += not valid or stated == (choice != key)
        seen, scored = seen + 1, choice >= 0
        best = min(faults, key=faults.__getitem__)
        rivals = [name for name in RULES if keys[name] != keys[best]]
        in_range = seen - keys[best].count(NO_KEY)
        if seen >= 5 and in_range and all(faults[n] >= faults[best] + _CLEAR_LEAD for n in rivals):
            return best
        if seen >= 50 and not any(max(found) >= 0 for found in keys.values()):
            break
    best = min(faults, key=lambda name: (faults[name], keys[name].count(NO_KEY)))
    if not seen or keys[best].count(NO_KEY) * 2 > seen:
        return None
    tied = [name for name in RULES if faults[name] == faults[best] and keys[name] != keys[best]]
    tied = [best, *(name for name in tied if keys[name].count(NO_KEY) * 2 <= seen)]
    if f"from {count_from}" in tied:
        return f"from {count_from}"
    if len(tied) == 1:
        return best
    if scored and len(tied) == 2 and "from 1" in tied:  # the harness's scorer never counts from 1
        return tied[tied[0] == "from 1"]
    ways = " or ".join(map(repr, tied))
    raise InputError(f"{run.source}: its targets could be read {ways}. Give --count-from 0 or 1.")
