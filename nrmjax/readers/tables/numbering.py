"""What a table's option numbers count from. Keys and choices may differ in it."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from nrmjax.readers.context import Context
from nrmjax.readers.record import Item
from nrmjax.readers.tables import cells
from nrmjax.readers.tables.fields import Fields
from nrmjax.replies import labels
from nrmjax.replies.answers import by_text

_MANY = 30  # answers, in which an LLM all but surely chooses every option


def _picks(
    fields: Fields, items: Sequence[Item], codes: np.ndarray, labelled: np.ndarray, numbered: bool
) -> np.ndarray:
    """Each row's choice if it is the number of an option, and otherwise -1."""
    if (choice := fields.columns.get("choice")) is None:
        return np.full(len(codes), -1)
    picks = choice.map(cells.option_number, int)
    picks[~labelled[codes]] = -1
    if not numbered and (picks >= 0).any():
        lettered = choice.map(cells.is_letter, bool)
        picks[:] = picks if (picks >= 0).sum() * 10 > lettered.sum() else -1  # stray numbers
        rows = np.flatnonzero(picks >= 0)[:10_000].tolist()
        spelled = sum(by_text(choice.at(row), items[int(codes[row])].options) >= 0 for row in rows)
        picks[:] = -1 if spelled > 0.8 * len(rows) else picks  # the options' own text
    return picks


def _check_shift(fields: Fields, keys: np.ndarray, picks: np.ndarray, context: Context) -> None:
    """Notice an LLM whose choices count from 1 where the keys count from 0, or the reverse."""
    if not (rows := np.flatnonzero((keys >= 0) & (picks >= 0))).size:
        return
    models = fields.columns.get("model")
    llm = np.zeros(len(rows), int) if models is None else models.codes[rows]
    keys, picks = keys[rows], picks[rows]
    low, high, right = keys.min(), keys.max(), np.bincount(llm, picks == keys)
    if low > 1:
        return
    shift, first, past = (1, low, high + 1) if low == 0 else (-1, high, 0)
    shifted = np.bincount(llm, picks == keys + shift)
    never, beyond = np.bincount(llm, picks == first) == 0, np.bincount(llm, picks == past) > 0
    n = np.bincount(llm)
    odd = never & beyond & ((shifted > right) | (n >= _MANY) & (2 * shifted > right) & (shift > 0))
    odd |= never & (n >= _MANY) & (shifted > 0.6 * n) & (np.bincount(keys).max() < 0.6 * len(keys))
    if not odd.any():
        return
    j = int(odd.argmax())
    who = "the choices" if models is None else f"the choices of {models.values[j]!r}"
    doubt = (
        f"the keys seem to count from {low} and {who} from {1 - low}: {right[j]:,.0f} of {n[j]:,} "
        f"are right as they stand, and {shifted[j]:,.0f} if so. Give `--count-from {low} "
        f"--choices-from {1 - low}`, or `--count-from {low} --choices-from {low}` if they are alike"
    )
    if odd.sum() < (n > 0).sum():
        doubt += ". LLMs that differ in this need files of their own, each with --for"
    error = fields.error(rows[np.argmax(llm == j)], f"{doubt}.")
    if context.count_from is None:
        raise error
    context.account.warn(str(error))


def counted_from(
    fields: Fields,
    items: Sequence[Item],
    places: Int[np.ndarray, " items"],
    keys: Int[np.ndarray, " items"],
    sizes: Int[np.ndarray, " items"],
    codes: Int[np.ndarray, " rows"],
    context: Context,
) -> tuple[int | None, int | None]:
    """The base of the keys and that of the choices.

    Args:
        places: Each key's place from 0, where a letter or text gives it; otherwise -1.
        keys: Each key's number as written; otherwise -1.
    """
    picks = _picks(fields, items, codes, (places >= 0) | (keys >= 0), bool((keys >= 0).any()))
    places, keys, sizes = places[codes], keys[codes], sizes[codes]
    if context.choices_from is None:
        _check_shift(fields, keys, picks, context)
    else:
        picks[:] = -1
    base = context.count_from
    if base is None and ((keys >= 0) | (picks >= 0)).any():
        base = _shown(fields, keys, picks, sizes, codes, _right(fields, places, keys, picks))
    return base, base if context.choices_from is None else context.choices_from


def _right(fields: Fields, places: np.ndarray, keys: np.ndarray, picks: np.ndarray) -> list[int]:
    """Where numbers stand against letters, how many answers are right from 0, and from 1."""
    gaps = (picks - places)[(picks >= 0) & (places >= 0)]
    if choice := fields.columns.get("choice"):
        letters = choice.map(lambda t: -1 if (k := labels.letter(t)) is None else k, np.int8)
        gaps = np.append(gaps, (keys - letters)[(keys >= 0) & (letters >= 0)])
    return [int((gaps == base).sum()) for base in (0, 1)]


def _shown(
    fields: Fields,
    keys: np.ndarray,
    picks: np.ndarray,
    sizes: np.ndarray,
    codes: np.ndarray,
    right: list[int],
) -> int:
    """From 0 if a 0 occurs, and from 1 if the option count does."""
    zero, last = (keys == 0) | (picks == 0), (sizes > 0) & ((keys == sizes) | (picks == sizes))
    likely = int(right[1] >= right[0])
    fix = f"Give `--count-from {likely}` or `--count-from {1 - likely}` (count_from= in Python)"
    fix += f": then {right[likely]:,} or {right[1 - likely]:,} answers are right" * any(right)
    if zero.any() and last.any():
        raise fields.error(
            last.argmax(),
            f"option {sizes[last.argmax()]} of {sizes[last.argmax()]} appears here, but option 0 "
            f"appears too, so it is unclear what options count from. {fix}.",
        )
    # A choice of 0 may be a code for "no answer" if no key, among many, is 0, or if far more
    # answers are right from 1.
    doubt = (keys != 0).all() and len(np.unique(codes[keys > 0])) >= 20
    doubt |= (keys != 0).all() and right[1] - right[0] > 3 * np.sqrt(sum(right))
    if last.any() or (zero.any() and not doubt):
        return int(last.any())
    if fields.base is not None:
        return fields.base
    raise fields.error(
        ((keys >= 0) | (picks >= 0)).argmax(),
        f"the options are numbers, and could count from 0 or from 1. {fix}.",
    )
