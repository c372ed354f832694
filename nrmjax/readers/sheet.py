"""One run's records as arrays. Tables and archives, which are arrays already, start here."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Float32, Int, Int8, Int16

from nrmjax.data.checks import MISSING
from nrmjax.data.responses import CELL_ARRAYS
from nrmjax.readers.record import Run
from nrmjax.replies.completions import SENTINEL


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
    """`item` holds each answer's number in `Context.items`.

    `scores` are a metric's values as logged, which `metrics.rescale` turns into the answers.
    """

    run: Run
    item: Int[np.ndarray, " rows"]
    answers: Answers
    scores: Float[np.ndarray, " rows"] | None = None


def from_scores(
    scores: Float[np.ndarray, "rows options"],
    choice: Int8[np.ndarray, " rows"],
    bound: Float[np.ndarray, " rows"],
    *,
    with_mass: bool,
) -> Answers:
    """Normalise log scores, padded with -inf. A row with nothing measured keeps its `choice`."""
    unreported = (scores <= SENTINEL) & np.isfinite(scores)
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
