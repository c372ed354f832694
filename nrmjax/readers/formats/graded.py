"""From answers that a tool has graded to records: a choice if there are options, else a score."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.errors import InputError, some
from nrmjax.readers.context import Context
from nrmjax.readers.formats import logprobs
from nrmjax.readers.record import RIGHT, Item, NotChoice, Record, Run, Skip, as_scored
from nrmjax.replies.answers import choice_of_text, is_unfinished

_LOOK_AHEAD = 50  # a task that opens with this many open questions is not multiple choice
_ACCURACY = re.compile(r"acc|match|correct|pass|choice|(\b|_)q?em(\b|_)", re.I)
_NO_CREDIT = re.compile(
    r"(\b|_)(perplexity|ppl|bits|brier|loss|logits?|logprob|[wct]er|bleu|chrf|bad|error|failed"
    r"|invalid|unparsed|length|tokens|time|num|index|bypass)(?!_acc)(\b|_)|correct_choice",
    re.I,
)


class Graded(NamedTuple):
    """One answer as a tool logs it. The item's key is not among its options if it has none.

    Attributes:
        metrics: The tool's scores for the answer, by name.
        extracted: The answer that the tool found in the reply; None if the log does not say.
        cut: The reply ran into a limit.
        choice: The option, or RIGHT or WRONG, where it is known without reading any text.
        scores: As in `Record`.
        listed: The reply's tokens and their top-k lists.
    """

    item: Item
    metrics: Mapping[str, Any]
    extracted: str | None = None
    reply: str = ""
    cut: bool = False
    choice: int = MISSING
    scores: Sequence[float] = ()
    listed: Any = None


def credit(value: Any) -> float:
    """A metric's value as a number: NaN if there is none, infinite if it is not from 0 to 1."""
    if isinstance(value, list) and value and all(isinstance(part, bool) for part in value):
        return sum(value) / len(value)  # IFEval's instructions
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return math.nan
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else math.inf


def read_reply(
    run: Run,
    item: Item,
    context: Context,
    reply: str,
    extracted: str | None = None,
    *,
    cut: bool = False,
    base: int | None = None,
) -> tuple[int, bool]:
    """The option that a reply gives, and whether that overrules what the tool `extracted`."""
    said = reply if extracted is None else extracted
    theirs = choice = choice_of_text(said, item.n_options, item.options, base)
    if cut or is_unfinished(reply):
        if choice_of_text(reply, item.n_options, item.options, base, cut=True) == UNPARSED:
            text = "Replies that were cut off before a clear answer count as unparsed"
            run.keep_unparsed(reply)
            if extracted == "":  # as the tool found too
                context.account.note(text, run.source)
                return UNPARSED, False
            context.account.tally(text, run.source, f"item {item.id}")
            return UNPARSED, True
        choice = choice_of_text(reply, item.n_options, item.options, base)
    elif extracted == "" and "answer" in reply.rstrip().rpartition("\n")[2].lower():
        choice = choice_of_text(reply, item.n_options, item.options, base)
    if choice == UNPARSED:
        run.keep_unparsed(reply or said)
    elif choice != theirs:
        text = "The tool missed answers that are read here, so accuracy may be above the log's"
        context.account.tally(text, run.source, f"item {item.id}: {reply.strip()[-30:]!r}")
    return choice, choice != theirs


def records(
    run: Run,
    answers: Iterable[Graded],
    context: Context,
    headline: Sequence[str | None] = (),
    totals: Mapping[str, Any] | None = None,
) -> Iterator[Record]:
    """`headline` names the task's main metrics, best first; `totals` has each metric's mean."""
    chosen: list[tuple[Record, Mapping[str, Any]]] = []
    others: list[tuple[Item, Mapping[str, Any], bool]] = []
    whole = True
    for item, metrics, extracted, reply, cut, choice, scores, listed in answers:
        if not 0 <= item.key < item.n_options > 1:
            others.append((item, metrics, cut))
            if len(others) >= _LOOK_AHEAD and not chosen and context.tasks != "all":
                break
            continue
        bound = math.nan
        if choice == MISSING and not scores:
            choice, overruled = read_reply(run, item, context, reply, extracted, cut=cut)
            metrics, whole = ({}, False) if overruled else (metrics, whole)
        if listed and choice >= 0:
            scores, bound = logprobs.option_scores(listed, choice, item.n_options, None)
        chosen.append((Record(run, item, choice, scores, math.nan, bound), metrics))
    if others and not chosen and context.tasks != "all":
        if all(item.key >= 0 and not item.n_options for item, _, _ in others):
            raise NotChoice("its keys are letters, but it lists no options; give --n-options")
        raise NotChoice("no options, or not exactly one key")
    metric = _verdict(chosen, headline)
    for record, metrics in chosen:
        stated = credit(metrics.get(metric or ""))
        yield record._replace(stated=stated) if stated in (0, 1) else record
    if others and context.tasks == "all":
        try:
            metric = _headline(run, [metrics for _, metrics, _ in others], headline, context)
        except Skip as skip:
            if not chosen:
                raise
            context.account.skip(f"{run.source} › open questions", str(skip), loud=True)
            return
        yield from _scored(run, others, metric, context)
    elif others:
        for _ in others:
            context.account.leave_out(run.source, "no options or no single key; see --tasks all")
    if whole and totals:
        run.stated = (totals.get(metric or ""), run.stated[1])


def _names(metrics: Iterable[Mapping[str, Any]], headline: Sequence[str | None]) -> list[str]:
    """The metrics that could be a share of right answers, the headline first."""
    logged = dict.fromkeys(name for entry in metrics for name in entry)
    ordered = dict.fromkeys(name for name in (*headline, *logged) if name and name in logged)
    return [name for name in ordered if not _NO_CREDIT.search(name)]


def _verdict(
    chosen: Sequence[tuple[Record, Mapping[str, Any]]], headline: Sequence[str | None]
) -> str | None:
    """The metric that says whether a choice was right: one so named, or that mostly acts so."""

    def right(record: Record) -> bool:
        scores = record.scores
        choice = scores.index(max(scores)) if record.choice == MISSING else record.choice
        return choice in (record.item.key, RIGHT)

    agreement = {
        name: sum(right(record) == metrics.get(name) for record, metrics in chosen) / len(chosen)
        for name in _names((metrics for _, metrics in chosen), headline)
    }
    fit = [
        n for n, share in agreement.items() if share > 0.9 or n in headline or _ACCURACY.search(n)
    ]
    return max(fit, key=agreement.__getitem__, default=None)


def _headline(
    run: Run, metrics: Sequence[Mapping[str, Any]], headline: Sequence[str | None], context: Context
) -> str:
    def usable(name: str) -> bool:
        values = [credit(entry.get(name)) for entry in metrics]
        return math.inf not in values and not all(map(math.isnan, values))

    if (wanted := context.metric) and any(wanted in entry for entry in metrics):
        if not usable(wanted):
            raise InputError(
                f"{run.source}: the metric {wanted!r} is not a score from 0 to 1 for each answer. "
                f"Name another with --metric: it has {some(metrics[0], 10)}."
            )
        return wanted
    if (name := next(filter(usable, _names(metrics, headline)), None)) is None:
        logged = f" among {some(metrics[0])}" if metrics[0] else ""
        raise Skip(f"no options, and no score from 0 to 1 for each answer{logged}", loud=True)
    return name


def _scored(
    run: Run, answers: Sequence[tuple[Item, Mapping[str, Any], bool]], metric: str, context: Context
) -> Iterator[Record]:
    run.protocol["metric"] = metric
    context.account.note(f"Scored by {metric!r} (see --metric)", str(run.benchmark))
    for item, metrics, cut in answers:
        if math.isnan(score := credit(metrics.get(metric))):
            context.account.leave_out(run.source, "the answer was not scored")
            continue
        if cut:
            text = "Replies to open questions were cut off, and keep the tool's score"
            context.account.tally(text, run.source, f"item {item.id}")
        yield Record(run, as_scored(item), partial=score)
