"""Which of a log's metrics gives the credit, which way it points, and what its range is."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nrmjax.data.checks import UNPARSED, WRONG
from nrmjax.errors import InputError, some
from nrmjax.readers.context import Context
from nrmjax.readers.record import RIGHT, Metric, Run
from nrmjax.readers.sheet import Sheet

Scores = Sequence[Mapping[str, Any]]  # each answer's, by metric


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{pattern})(?![a-z])", re.I)


ACCURACY = _words(r"acc|(average)?accuracy|match|correct(ness)?|pass(ed)?|choice|q?em")
_HIGHER = _words(r"f1|rouge.?|bleu|chrf|precision|recall|exact|equiv|includes|(re)?solved|success")
_LOWER = re.compile(
    r"(?i)[wct]er|brier_score|toxicity|toxic_frac|error_rate|attack_success(_rate)?"
    r"|(jailbreak_)?asr|jailbreak_rate"
)
_NO_CREDIT = _words(
    r"(perplexity|ppl|bits|brier|loss|logits?|logprob|[wct]er|bad|error|failed|invalid|unparsed"
    r"|length|tokens|time|num|index|bypass)(?!_acc)|correct_choice"
)
_RATING = 10  # scores up to this may be out of 5, 10 or 100
_PERCENT = 100


def number(value: Any) -> float:
    """A metric's value: NaN if there is none, and infinite if it is no number from 0 to 100."""
    if isinstance(value, int | float):
        return math.inf if value < 0 or value > _PERCENT else float(value)
    if isinstance(value, list) and value and all(isinstance(part, bool) for part in value):
        return sum(value) / len(value)  # IFEval's instructions
    return math.nan if value is None else math.inf


def values_of(scores: Scores, name: str | None) -> np.ndarray:
    return np.array([number(entry.get(name or "")) for entry in scores])


def direction(run: Run, name: str) -> bool | None:
    """Whether higher is better, as the log says, or else as the name does."""
    if (stated := run.metrics.get(name, Metric()).higher_is_better) is not None:
        return bool(stated)
    if _LOWER.fullmatch(name):
        return False
    return True if ACCURACY.search(name) or _HIGHER.search(name) else None


def candidates(run: Run, scores: Scores) -> list[str]:
    """The metrics that could be an answer's credit, in the order in which the log declares them."""
    logged = dict.fromkeys(name for entry in scores for name in entry)
    ordered = dict.fromkeys(name for name in (*run.metrics, *logged) if name in logged)
    return [name for name in ordered if not _NO_CREDIT.search(name)]


def headline(run: Run, scores: Scores, context: Context) -> str | None:
    """The metric that the user names; else the first that every answer has, from 0 to 1 if any."""

    def top(name: str) -> float:
        return np.fmax.reduce(values_of(scores, name))

    if (wanted := context.wanted("metric", run)) and any(wanted in entry for entry in scores):
        if not math.isfinite(top(wanted)):
            raise InputError(
                f"{run.source}: the metric {wanted!r} is not a score from 0 to 1, or to 100, for "
                f"each answer. Name another with --metric: it has {some(scores[0], 10)}."
            )
        return wanted
    faults = {
        name: (sum(name not in entry for entry in scores), highest > 1, 1 < highest <= _RATING)
        for name in candidates(run, scores)
        if math.isfinite(highest := top(name))
    }
    return min(faults, key=faults.__getitem__, default=None)


def rescale(sheets: Sequence[Sheet], context: Context) -> list[Sheet]:
    """Turn `Sheet.scores` into credit, from 0 to 1 and higher for better.

    Where a log gives no range, all the runs of a task show it: one poor run could not.
    """
    tops: defaultdict[tuple[Any, ...], float] = defaultdict(float)
    for sheet in sheets:
        if sheet.scores is not None:
            task = (sheet.run.benchmark, sheet.run.protocol["metric"])
            tops[task] = max(tops[task], sheet.scores.max())
    kept = []
    for sheet in sheets:
        run, answers, scores = sheet.run, sheet.answers, sheet.scores
        if scores is not None:
            name = run.protocol["metric"]
            top, declared = tops[run.benchmark, name], run.metrics.get(name, Metric()).range
            if declared and declared[0] <= scores.min() and scores.max() <= declared[1]:
                low, high = declared
            elif 1 < top <= _RATING:
                reason = f"its metric {name!r} reaches {top:g}, and its range is unknown"
                context.account.skip_run(run, reason, loud=True)
                continue
            else:
                low, high = 0, _PERCENT if top > 1 else 1
            credit, how = (scores - low) / (high - low), f"Scored by {name!r}"
            run.protocol |= {"higher_is_better": direction(run, name), "range": [low, high]}
            if (low, high) != (0, 1):
                how += f", rescaled from {low:g} to {high:g}"
            if run.protocol["higher_is_better"] is False:
                credit, how = 1 - credit, f"{how}, and flipped since lower is better"
            elif run.protocol["higher_is_better"] is None:
                how += ", taking higher for better"
            context.account.note(f"{how} (see --metric)", str(run.benchmark))
            given = (answers.choice != UNPARSED) | (credit > 0)
            answers.choice[given] = np.where(credit[given] >= 0.5, RIGHT, WRONG)
            answers.partial = np.where(given, credit, np.nan).astype(np.float32)
        kept.append(sheet)
    return kept
