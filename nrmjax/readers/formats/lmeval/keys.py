"""What an lm-eval task means by its `target`: "2" may be an index, a label from 1, or text."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from nrmjax.errors import InputError
from nrmjax.readers.formats.documents import key_of
from nrmjax.readers.record import NO_KEY, Run

_LOOK_AHEAD = 1000
_LEAD = 3  # faults by which one rule is clearly better


class KeyEvidence(NamedTuple):
    """One record: its target, options, top option and the log's verdict on that (or None)."""

    target: Any
    options: Sequence[str]
    choice: int
    stated: Any


def _number(target: str) -> int:
    text = target.strip("[]() ")  # a list of one key is a key
    return int(text) if text.isdecimal() and len(text) < 4 else NO_KEY


def _text(target: Any, options: Sequence[str]) -> int:
    stripped, text = [option.strip() for option in options], str(target).strip()
    return stripped.index(text) if text and text in stripped else NO_KEY


RULES: dict[str, Callable[[Any, Sequence[str]], int]] = {
    "letter": lambda target, options: key_of(str(target), ()),
    "text": _text,
    "from 0": lambda target, options: _number(str(target)),
    "from 1": lambda target, options: _number(str(target)) - 1,
}


def choose_rule(evidence: Iterable[KeyEvidence], run: Run, count_from: int | None) -> str | None:
    """The rule whose keys are in range and agree with the log's verdicts most often, if any."""
    faults, keys, scored = dict.fromkeys(RULES, 0), {name: [] for name in RULES}, False
    for n, (target, options, choice, stated) in enumerate(itertools.islice(evidence, _LOOK_AHEAD)):
        for name, rule in RULES.items():
            valid = 0 <= (key := rule(target, options)) < len(options)
            keys[name].append(key if valid else NO_KEY)
            faults[name] += not valid or stated == (choice != key)
        best, scored = min(faults, key=faults.__getitem__), choice >= 0
        lead = (faults[name] - faults[best] for name in RULES if keys[name] != keys[best])
        if n >= (4 if max(keys[best]) >= 0 else 50) and min(lead, default=_LEAD) >= _LEAD:
            break
    usable = [name for name in RULES if 0 < len(keys[name]) >= 2 * keys[name].count(NO_KEY)]
    if (best := min(faults, key=lambda n: (faults[n], keys[n].count(NO_KEY)))) not in usable:
        return None
    tied = [best, *(n for n in usable if faults[n] == faults[best] and keys[n] != keys[best])]
    if f"from {count_from}" in tied:
        return f"from {count_from}"
    if len(tied) == 1:
        return best
    if scored and len(tied) == 2 and "from 1" in tied:  # the harness's scorer never counts from 1
        return tied[tied[0] == "from 1"]
    ways = " or ".join(map(repr, tied))
    raise InputError(f"{run.source}: its targets could be read {ways}. Give --count-from 0 or 1.")
