"""The one check for every format: our reading against a log's own verdicts and totals.

docs/reading.md states the rules that explain a difference. Any other is refused.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from nrmjax.data.checks import MISSING, UNPARSED, WRONG
from nrmjax.data.responses import LETTERS
from nrmjax.errors import InputError
from nrmjax.readers.context import Context
from nrmjax.readers.record import RIGHT, Run
from nrmjax.readers.sheet import Answers, Sheet

STRAY = 0.01  # of a run's answers; so few differences are slips, and not another reading


class DisagreementError(InputError):
    """A log does not bear out our reading. Its verdicts are `related` if they beat chance."""

    def __init__(self, message: str, related: bool = True) -> None:
        super().__init__(message)
        self.related = related


def follow(
    answers: Answers, rows: Bool[np.ndarray, " rows"], credit: np.ndarray, *, pooled: bool = False
) -> None:
    """Let the log's credit stand for these answers. If `pooled`, their mass is the share parsed."""
    answers.choice[rows] = np.where(credit[rows] >= 0.5, RIGHT, WRONG)
    for values in (answers.probs, answers.bound, None if pooled else answers.letter_mass):
        if values is not None:
            values[rows] = np.nan
    if answers.unreported is not None:
        answers.unreported[rows] = False
    if (between := rows & (credit > 0) & (credit < 1)).any():
        answers.partial = np.where(between, credit, np.nan).astype(np.float32)


def check_verdicts(sheet: Sheet, key: np.ndarray, verdicts: np.ndarray, context: Context) -> None:
    """Hold each answer to its verdict: 1 or 0, or NaN if there is none or a rule sets it aside."""
    run, answers, account, choice = sheet.run, sheet.answers, context.account, sheet.answers.choice
    known = ((verdicts == 0) | (verdicts == 1)) & (choice != MISSING)
    right = (choice == key) | (choice == RIGHT)
    disputed = known & (right != verdicts)
    if answers.probs is not None and disputed.any():  # a tool may break a tie its own way
        top = answers.probs >= answers.probs.max(1, keepdims=True) * (1 - 1e-6)
        disputed &= ~(top[np.arange(len(key)), key] & (top.sum(1) > 1))
    account.checked.update(answers=int(known.sum()), agreed=int((known & ~disputed).sum()))
    if not disputed.any():
        return

    def example(row: int) -> str:
        ours = LETTERS[choice[row]] if choice[row] >= 0 else "no answer"
        theirs = "right" if verdicts[row] else "wrong"
        name = list(context.items)[sheet.item[row]].id
        return f"item {name} has {ours} for key {LETTERS[key[row]]}, marked {theirs}"

    examples = "; ".join(map(example, np.flatnonzero(disputed)[:3].tolist()))
    found = f"{disputed.sum():,} of {known.sum():,} answers of {run.model!r}"
    tell = account.note if context.trust else account.warn
    if context.trust == "verdicts" or (not context.trust and (choice[disputed] == UNPARSED).all()):
        follow(answers, disputed, verdicts)
        text = "The log's verdicts count where they differ from the answers as read (see --trust)"
        tell(text, f"{found} in {run.source}")
    elif context.trust or disputed.sum() <= STRAY * known.sum():
        text = "The answers as read count where the log's verdicts differ (see --trust)"
        tell(text, f"{found} in {run.source} ({examples})")
    else:
        raise DisagreementError(
            f"{run.source}: our reading does not match the log's own verdicts on {found}: "
            f"{examples}. Give `--trust verdicts` to follow the log there, or `--trust answers` "
            "to follow the answers.",
            related=2 * disputed.sum() <= min(right[known].sum(), (~right)[known].sum()),
        )


def check_total(run: Run, values: Float[np.ndarray, " rows"], total: Any, context: Context) -> None:
    """Hold the mean of a whole run's values to its stated total. A NaN may stand for 0 or 1."""
    stated = isinstance(total, int | float) and not math.isnan(total)
    if not stated or run.size not in (None, len(values)):
        return
    low, high = (float(np.nan_to_num(values, nan=fill).mean()) for fill in (0, 1))
    gap, account = max(low - total, total - high), context.account
    found = f"a mean of {low:.4f}, but the run's stated total is {total:.4f}"
    decimals = max(2, len(f"{total:.6f}".rstrip("0").partition(".")[2]))
    if gap <= max(1e-4, 0.51 * 10**-decimals):  # the total was rounded
        account.checked.update(totals=1)
    elif run.size is None:
        account.note("The total may cover more answers than the file holds", f"{run.source}")
        account.gap("truncated", run, f"Its answers have {found}.")
    elif context.trust or gap <= STRAY * max(1, total):
        account.warn("A run's answers do not match its total", f"{run.source} ({found})")
    else:
        raise DisagreementError(
            f"{run.source}: its answers have {found}. Check that the files are of one run, or give "
            "`--trust answers` to follow the answers."
        )
