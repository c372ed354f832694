"""What a table's option numbers count from. Keys and choices may differ in it."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.readers.context import Context
from nrmjax.readers.record import Item
from nrmjax.readers.tables import cells
from nrmjax.readers.tables.fields import Fields
from nrmjax.replies import labels

Cells = Int[np.ndarray, " answers"]  # -1 where a cell is not of the kind

_MANY = 20  # keys, among which the first option all but surely occurs


def _check_shift(fields: Fields, keys: Cells, picks: Cells) -> None:
    """Notice an LLM whose choices count from 1 where the keys count from 0, or the reverse."""
    if not (both := (keys >= 0) & (picks >= 0)).any() or (low := int(keys[both].min())) > 1:
        return
    llm, keys, picks = fields.groups("model")[0][both], keys[both], picks[both]
    shift, first, past = (1, 0, keys.max() + 1) if low == 0 else (-1, keys.max(), 0)
    tests = (picks == keys, picks == keys + shift, picks == first, picks == past, picks >= 0)
    right, shifted, firsts, beyond, n = (np.bincount(llm, test) for test in tests)
    odd = (firsts == 0) & (shifted > right) & ((beyond > 0) | (shifted > 0.6 * n + _MANY / 2))
    if odd.any():
        fixes = [{"count_from": low, "choices_from": 1 - low}] * int(odd.sum() == (n > 0).sum())
        problem = f"the keys seem to count from {low}, and the choices from {1 - low}."
        problem += "" if fixes else " LLMs that differ in this need files of their own, and --for."
        raise fields.misfit(np.flatnonzero(both)[odd[llm]][0], problem, *fixes, doubt=True)


def counted_from(
    fields: Fields,
    items: Sequence[Item],
    codes: Cells,
    written: Cells,
    lettered: Bool[np.ndarray, " answers"],
    context: Context,
) -> int | None:
    """From 0 if a 0 occurs, from 1 if the option count does, or as far more answers are right.

    Each row's key is a number as `written`, or if it is `lettered` its place from 0.
    """
    keys, picks = np.where(lettered, -1, written), np.full(len(codes), -1)
    letters, sizes = picks, np.array([item.n_options for item in items])[codes]
    if choice := fields.columns.get("choice"):
        found = choice.map(lambda text: labels.label(text) or (False, -1), int)
        positional = np.array([item.positional for item in items])[codes] & (written >= 0)
        picks, letters = np.where(positional & (found[:, 0] == [[0], [1]]), found[:, 1], -1)
        rows = np.flatnonzero(picks >= 0)[:1000].tolist() if (keys < 0).all() else []
        spelled = sum(
            cells.by_option(choice.at(r), items[int(codes[r])].options) >= 0 for r in rows
        )
        if rows and (spelled > 0.8 * len(rows) or 10 * (picks >= 0).sum() < (letters >= 0).sum()):
            picks[:] = -1  # they are the options' own text, or strays among letters
    if context.choices_from is None:
        _check_shift(fields, keys, picks)
    numbers = np.stack([keys, picks] if context.choices_from is None else [keys])
    if context.count_from is not None or (numbers < 0).all():
        return context.count_from
    mixed = ((picks >= 0) & lettered) | ((keys >= 0) & (letters >= 0))
    gaps = np.where(lettered, picks - written, keys - letters)[mixed]  # a number less its letter
    right, zero = [(gaps == base).sum() for base in (0, 1)], (numbers == 0).any()
    if right[1] - right[0] > 2 * np.sqrt(sum(right)) and (keys != 0).all():
        return 1
    # Among many keys without a 0, a choice of 0 may be a code for no answer.
    many = (keys != 0).all() and len(np.unique(codes[keys > 0])) >= _MANY
    if zero != (many or ((numbers == sizes) & (sizes > 0)).any()):
        return int(not zero)
    first = (fields.roles.get("p") or fields.roles.get("logprob") or [""])[0]
    if first.endswith(("0", "1")) and not zero:  # as in p_0 or p_1
        return int(first[-1])
    fixes = ({"count_from": base} for base in ((1, 0) if right[1] >= right[0] else (0, 1)))
    problem = "the options are numbers, and could count from 0 or from 1."
    raise fields.misfit((numbers >= 0).any(0).argmax(), problem, *fixes, doubt=True)
