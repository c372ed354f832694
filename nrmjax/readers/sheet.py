"""One run's records as arrays. Tables and archives, which are arrays already, start here."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Float, Float32, Int, Int8, Int16

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.data.responses import CELL_ARRAYS
from nrmjax.errors import InputError
from nrmjax.readers.context import Context
from nrmjax.readers.record import RIGHT, TEXT_SCORES, Record, Run, as_scored
from nrmjax.replies.completions import SENTINEL

UNREPORTED = -9999.0


@dataclasses.dataclass(eq=False)
class Answers:
    """Answers in rows. The arrays mean what they do in `Responses`."""

    choice: Int8[np.ndarray, " rows"]
    probs: Float32[np.ndarray, "rows options"] | None = None
    letter_mass: Float32[np.ndarray, " rows"] | None = None
    unreported: Bool[np.ndarray, "rows options"] | None = None
    bound: Float32[np.ndarray, " rows"] | None = None
    n_samples: Int16[np.ndarray, " rows"] | None = None
    partial: Float32[np.ndarray, " rows"] | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        present = {name: getattr(self, name) for name in ("choice", *CELL_ARRAYS)}
        return {name: values for name, values in present.items() if values is not None}

    def take(self, rows: np.ndarray) -> "Answers":
        return Answers(**{name: values[rows] for name, values in self.arrays().items()})


@dataclasses.dataclass(eq=False)
class Sheet:
    """`item` holds each answer's number in `Context.items`. The verdicts are `Record.stated`."""

    run: Run
    item: Int[np.ndarray, " rows"]
    answers: Answers
    right: Bool[np.ndarray, " rows"] | None = None
    verdicts: Float[np.ndarray, " rows"] | None = None


def is_sentinel(scores: Float[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
    return (scores <= SENTINEL) & np.isfinite(scores)


def from_scores(
    scores: Float[np.ndarray, "rows options"],
    choice: Int8[np.ndarray, " rows"],
    bound: Float[np.ndarray, " rows"],
    *,
    with_mass: bool,
) -> Answers:
    """Normalise log scores, padded with -inf. A row with nothing measured keeps its `choice`."""
    unreported = is_sentinel(scores)
    scores = np.where(unreported, -np.inf, scores)
    top, best = scores.max(1), scores.argmax(1)
    known = np.isfinite(top)
    choice = np.where(known & (choice == MISSING), best, choice).astype(np.int8)
    # An exact 0 with nothing but sentinels beside it says which option won, and no more.
    bare = (top == 0) & unreported.any(1) & (np.isfinite(scores).sum(1) == 1) & np.isnan(bound)
    known &= ~bare
    if not known.any():
        return Answers(choice)
    top = np.where(known, top, np.nan)
    weights = np.exp(scores - top[:, None])
    total = weights.sum(1)
    probs = (weights / total[:, None]).astype(np.float32)
    moved = np.flatnonzero(known & (probs.argmax(1) != best))  # rounding made a tie
    probs[moved, best[moved]] = np.nextafter(probs[moved, best[moved]], np.float32(2))
    answers = Answers(choice, probs)
    mass = np.minimum(total * np.exp(np.minimum(top, 0)), 1)
    unreported &= known[:, None]
    if with_mass or unreported.any():
        answers.letter_mass = mass.astype(np.float32)
    if unreported.any():
        least = np.exp(np.minimum(np.where(np.isfinite(scores), scores, 0).min(1), 0))
        # 1 - mass is known only to rounding, so it never pushes the bound below 1e-6.
        most = np.minimum(np.where(np.isnan(bound), least, bound), np.maximum(1 - mass, 1e-6))
        answers.unreported = unreported
        answers.bound = np.where(unreported.any(1), most, np.nan).astype(np.float32)
    return answers


def gather(records: Iterable[Record], context: Context) -> list[Sheet]:
    """Pack records into one sheet per run, as they arrive."""
    piles: dict[Run, tuple[list[float], list[float]]] = {}
    numbers = context.items
    for run, item, choice, scores, stated, bound, partial in records:
        key, n_options = item.key, item.n_options
        if not 0 <= key < n_options <= MAX_OPTIONS or n_options < 2:
            if context.tasks != "all" or math.isnan(stated):
                fits = 2 <= n_options <= MAX_OPTIONS
                reason = "no single key among the options" if fits else "not 2 to 26 options"
                hint = "" if math.isnan(stated) else "; see --tasks all"
                context.account.leave_out(run.source, reason + hint)
                continue
            item, key, scores, partial, stated = as_scored(item), 0, (), stated, math.nan
        if scores and len(scores) != n_options:
            raise InputError(
                f"{run.source}: item {item.id!r} has {len(scores)} scores for {item.n_options} "
                "options. The log is damaged: write it again."
            )
        if (pile := piles.get(run)) is None:
            pile = piles[run] = ([], [])
        number = numbers.setdefault(item, len(numbers))
        pile[0].extend((number, key, choice, len(scores), stated, bound, partial))
        pile[1].extend(scores)
    return [_sheet(run, *pile, context) for run, pile in piles.items()]


def _sheet(run: Run, fields: list[float], flat: list[float], context: Context) -> Sheet:
    number, key, choice, widths, stated, bound, partial = (
        np.fromiter(fields, float).reshape(-1, 7).T
    )
    answers = Answers(choice.astype(np.int8))
    if len(flat):
        scores = np.full((len(number), int(widths.max())), -np.inf)
        scores[np.arange(scores.shape[1]) < widths[:, None]] = np.fromiter(flat, float)
        if (broken := (widths > 0) & ((scores == 0).sum(1) == widths)).any():
            scores[broken] = stated[broken] = np.nan
            run.stated = (None, run.stated[1])
            text = "Every option has log-likelihood 0, so the back end failed; these are unparsed"
            context.account.warn(text, f"{broken.sum():,} in {run.source}")
        if is_sentinel(scores).any():
            context.account.note("Options outside the top k, or at a sentinel, are unreported")
        with_mass = run.has_mass and run.protocol.get("scoring") != TEXT_SCORES
        answers = from_scores(scores, answers.choice, bound, with_mass=with_mass)
        answers.choice[(answers.choice == MISSING) & (widths > 0)] = UNPARSED
    if (given := ~np.isnan(partial)).any():
        answers.choice[given] = partial[given] < 0.5
        answers.partial = partial.astype(np.float32)
    right = (answers.choice == key) | (answers.choice == RIGHT)
    return Sheet(run, number.astype(np.int32), answers, right, stated.astype(np.float32))
