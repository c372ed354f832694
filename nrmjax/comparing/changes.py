"""Which answers changed between two runs, and whether they moved towards a position."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nrmjax.comparing.intervals import estimate
from nrmjax.comparing.parts import corrected_tail
from nrmjax.data.responses import LETTERS, UNPARSED, Responses


class Flip(NamedTuple):
    """An item whose score changed. Answers are letters, "unparsed", or None if only scored."""

    benchmark: str
    item: str
    baseline: float
    candidate: float
    key: str | None
    baseline_answer: str | None
    candidate_answer: str | None
    question: str | None
    options: list[str] | None


class Shift(NamedTuple):
    """The share of answers that chose a position in each run, and the interval of its rise."""

    position: str
    baseline: float
    candidate: float
    difference: float
    low: float
    high: float


def flips(
    two: Responses,
    items: Int[np.ndarray, " changed"],
    credit: Float[np.ndarray, "2 items"],
    soft: Float[np.ndarray, "2 items"],
) -> list[Flip]:
    """These items, from the largest loss to the largest gain. `soft` orders equal ones."""
    blank = [None] * two.n_items
    questions, options = (two.item_info.get(name) or blank for name in ("question", "options"))

    def letter(option: int, i: int) -> str | None:
        if option == UNPARSED:
            return "unparsed"
        return None if two.scored[i] or option < 0 else LETTERS[option]

    order = np.lexsort([np.diff(scores[:, items], axis=0)[0] for scores in (soft, credit)])
    return [
        Flip(
            benchmark=str(two.benchmark[i]),
            item=str(two.items[i]),
            baseline=round(float(credit[0, i]), 6),
            candidate=round(float(credit[1, i]), 6),
            key=letter(int(two.key[i]), i),
            baseline_answer=letter(two.choice[0, i], i),
            candidate_answer=letter(two.choice[1, i], i),
            question=questions[i],
            options=options[i],
        )
        for i in items[order].tolist()
    ]


def position_shifts(two: Responses) -> list[Shift]:
    """The positions that the second run is shown to choose more, corrected for their number."""
    items = two.positional & (two.choice >= 0).all(0)
    width, clusters = int(two.n_options[items].max(initial=0)), two.clusters[items]
    top = two.choice[:, items, None] == np.arange(width)
    if two.probs is not None and width:  # options that tie share the answer, or A would gain it
        probs = two.probs[:, items, :width]
        top |= probs == probs.max(2, keepdims=True)
    chosen, tail = top / top.sum(2, keepdims=True), corrected_tail(width)
    shifts = [
        Shift(LETTERS[k], *estimate(chosen[..., k], clusters, tail)[:5]) for k in range(width)
    ]
    return sorted((shift for shift in shifts if shift.low > 0), key=lambda shift: -shift.difference)
