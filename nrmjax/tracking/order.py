"""The order of a training run's checkpoints, from the numbers in their names."""

import re
from collections.abc import Sequence

from nrmjax.errors import InputError, some

_UNITS = {"k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}
_NUMBER = r"(\d{1,3}(?:,\d{3})+|\d+(?:\.\d+)?(?:e\+?\d\d?(?![\da-f]))?)([kmbt](?![a-z]))?"
_STEP = re.compile(rf"(?:steps?|checkpoint|ckpt|iter(?:ation)?s?|updates?)[\W_]*{_NUMBER}")
_STAGE = re.compile(rf"(?:stage|phase|epoch)[\W_]*{_NUMBER}")
_ANY = re.compile(_NUMBER)
_FIRST = re.compile(r"(?<![a-z])(?:base|init|initial|start)(?![a-z])")
_LAST = re.compile(r"(?<![a-z])(?:final|last|latest|main)(?![a-z])")
_ADVICE = "Name each after its step, as with --rename NAME=step-1000."

Place = tuple[float, ...]


def in_order(names: Sequence[str]) -> tuple[list[int], list[float]]:
    """The names' positions from the first checkpoint to the last, and each one's step, or NaN.

    A number after a word such as "step" decides, within its stage or epoch. Without such a word,
    all the numbers do, from left to right. "base" comes first and "final" last.
    """
    texts = [name.lower() for name in names]
    places = [
        _numbers(_STAGE, x) + _numbers(_STEP, x)[-1:] if _STEP.search(x) else () for x in texts
    ]
    ends = {}
    for pattern, end in ((_FIRST, -1), (_LAST, 1)):
        marked = [j for j, text in enumerate(texts) if pattern.search(text)]
        if len(marked) < len(names):  # a word that all the names have says nothing
            ends |= {j: end for j in marked if not places[j]}
    if not any(places):
        places = [() if j in ends else _numbers(_ANY, text) for j, text in enumerate(texts)]
    if lacking := [name for j, name in enumerate(names) if not places[j] and j not in ends]:
        raise InputError(f"There is no step in the name of {some(lacking)}. {_ADVICE}")
    keys = [(ends.get(j, 0), place) for j, place in enumerate(places)]
    if twins := [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]:
        raise InputError(
            f"The names {some(twins)} do not say which came first. Track one run at a time. "
            f"{_ADVICE}"
        )
    order = sorted(range(len(names)), key=keys.__getitem__)
    return order, _steps([places[j] for j in order])


def has_order(names: Sequence[str]) -> bool:
    try:
        return bool(in_order(names))
    except InputError:
        return False


def _numbers(pattern: re.Pattern[str], text: str) -> Place:
    return tuple(
        float(x.replace(",", "")) * _UNITS.get(unit, 1) for x, unit in pattern.findall(text)
    )


def _steps(places: list[Place]) -> list[float]:
    """The last of the numbers that rises throughout the run; NaN if none does."""
    numbered = [place for place in places if place]
    for k in reversed(range(min(map(len, numbered), default=0))):
        steps = [place[k] for place in numbered]
        if steps == sorted(set(steps)):
            return [place[k] if place else float("nan") for place in places]
    return [float("nan")] * len(places)
