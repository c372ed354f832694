"""From a run's records to its sheets: a choice where there are options, and else a score."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nrmjax.data.checks import MISSING, UNPARSED, WRONG
from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.data.responses import LETTERS
from nrmjax.errors import InputError, some
from nrmjax.files.sources import Source
from nrmjax.readers import verdicts
from nrmjax.readers.context import Context
from nrmjax.readers.formats import metrics
from nrmjax.readers.record import RIGHT, Item, Metric, Record, Run, Scoring, as_scored
from nrmjax.readers.sheet import Answers, Sheet, from_scores
from nrmjax.replies import completions, labels
from nrmjax.replies.answers import by_text, choice_of_text, is_unfinished

_FAR_BETTER = 0.25  # another filter's accuracy above that of the one followed
_MISSED = "The tool missed answers that are read here, so accuracy may be above the log's"


class Format(NamedTuple):
    """A tool whose logs are JSON. It is given a file's first record, or its one document.

    Attributes:
        recognises: Whether to `read` the file.
        accompanies: Whether it is another of the tool's files, which is not read alone.
        files: The files to give instead of such a one.
        promises: The runs that such a file sums up. Each should have its answers beside it.
    """

    tool: str
    recognises: Callable[[dict[str, Any]], bool]
    read: Callable[[Source, Context], Iterable[Sheet]]
    accompanies: Callable[[dict[str, Any]], bool] = lambda row: False
    files: str = ""
    promises: Callable[[Source, dict[str, Any]], Iterable[Run]] = lambda source, row: ()


def having(*fields: str) -> Callable[[dict[str, Any]], bool]:
    """A test of a record: it has all the fields of any one of these lists."""
    return lambda row: any(row.keys() >= {*names.split()} for names in fields)


def is_guess(extracted: Any, reply: str, item: Item) -> bool:
    """Whether a tool took a letter that the reply names neither alone nor by its option's text."""
    if (k := labels.letter(str(extracted))) is None or labels.label(reply):
        return False
    text = (item.options or ())[k : k + 1]
    article = r"(?! (?!is\b|because\b)[a-zA-Z]{2})" if LETTERS[k] in "AI" else ""
    ways = [rf"\b{LETTERS[k]}\b{article}", *(rf"(?i:\b{re.escape(t)}\b)" for t in text if t)]
    return not re.search("|".join(ways), reply, re.ASCII)


def choose_filter(
    run: Run, found: Mapping[str, Mapping[Any, Any]], default: str, context: Context
) -> str:
    """Of a run's filters or scorers, each with its verdicts by item, the one to follow."""
    wanted = context.wanted("filter", run)
    if len(found) < 2:
        return default
    if wanted and wanted not in found:
        raise InputError(f"{run.source}: no filter is named {wanted!r}. It has {some(found, 9)}.")
    chosen = wanted or default
    others = sorted(found.keys() - {chosen})
    context.account.note(f"Used filter {chosen!r}, not {some(others)} (see --filter)", run.source)
    means = {name: np.mean([value == 1 for value in own.values()]) for name, own in found.items()}
    for name in (name for name in others if not wanted and found[name] != found[chosen]):
        both = f"{means[chosen]:.1%} are right by {chosen!r}, and {means[name]:.1%} by {name!r}"
        detail = f"Two filters or scorers give other verdicts: {both}. --filter chooses one."
        context.account.gap("other_filter", run, detail)
        if means[name] - means[chosen] > _FAR_BETTER:
            text = f"Filter {chosen!r} finds far fewer right answers than --filter {name}, in"
            context.account.warn(text, run.source)
    return chosen


def grade(run: Run, records: Iterable[Record], context: Context) -> Iterator[Sheet]:
    """A sheet for the items with options, and under `tasks="all"` one for the others."""
    account, chosen, others = context.account, [], []
    for record in records:
        item = record.item
        keyed = 0 <= item.key < item.n_options <= MAX_OPTIONS and item.n_options > 1
        (chosen if keyed else others).append(record)
    held = len(chosen) + len(others) + run.left_out
    if isinstance(run.size, int) and held < run.size:
        account.note("Fewer answers than the run's totals cover", f"{run.source} ({held:,})")
        account.gap("truncated", run, f"It holds {held:,} of the run's {run.size:,} answers.")
    if not held - run.left_out:
        return account.skip_run(run, "it holds no answers", loud=True)
    names = metrics.candidates(run, [record.metrics for record in chosen])
    wanted = context.tasks == "all" or any(record.judged for record in others)
    if names and all(metrics.direction(run, name) is False for name in names):
        chosen, others, wanted = [], chosen + others, True  # its target is the option to avoid
    if chosen:
        yield _choices(run, chosen, names, context)
    if others and wanted:
        yield from _scores(run, others, context)
    elif chosen:
        account.leave_out(run, "no options or no single key; see --tasks all", len(others))
    elif all(record.item.key >= 0 and not record.item.n_options for record in others):
        account.skip_run(run, "its keys are letters, but it lists no options; give --n-options")
    else:
        account.skip_run(run, "not multiple choice with one key; --tasks all reads its scores")


def _read(run: Run, record: Record, context: Context) -> tuple[int, bool]:
    """The option that a reply gives, and whether a stated rule sets the log's verdict aside."""
    item, reply, extracted = record.item, record.reply or "", record.extracted

    def option(text: str, *, cut: bool = False) -> int:
        return choice_of_text(text, item.n_options, item.options, record.base, cut=cut)

    said = reply if extracted is None or record.guessed else extracted
    theirs = choice = option(said) if record.choice == MISSING else record.choice
    cut = record.cut or is_unfinished(reply)
    if cut and option(reply, cut=True) == UNPARSED:
        choice = UNPARSED
        text = "Replies that were cut off before a clear answer count as unparsed"
        if extracted == "":  # as the tool found too
            context.account.note(text, run.source)
        else:
            context.account.tally(text, run.source, f"item {item.id}")
    elif cut or (extracted == "" and "answer" in reply.rstrip().rpartition("\n")[2].lower()):
        choice = option(reply)
    if choice == UNPARSED and len(run.unparsed) < 2:
        run.unparsed.append((reply or said).strip()[-40:])
    if record.guessed:
        context.account.note("The tool's guesses, at replies that name no option, do not count")
    # An exact match fails on "B." or "(b)".
    exact = (LETTERS[item.key], *(item.options or ())[item.key : item.key + 1])
    loose = choice == item.key and said not in exact and 1 not in record.metrics.values()
    loose = bool(loose and record.metrics and (labels.label(said) or by_text(said, exact) >= 0))
    if choice >= 0 and (choice != theirs or loose) and not record.judged:
        context.account.tally(_MISSED, run.source, f"item {item.id}: {(reply or said)[-30:]!r}")
    return choice, choice != theirs or loose or record.guessed or (cut and choice == UNPARSED)


def _choices(run: Run, records: Sequence[Record], names: list[str], context: Context) -> Sheet:
    n = len(records)
    choice, excused = np.full(n, MISSING, np.int8), np.zeros(n, bool)
    scores, bound = [record.scores for record in records], np.full(n, np.nan)
    for row, record in enumerate(records):
        if not record.scores:
            choice[row], excused[row] = _read(run, record, context)
            if record.listed:
                found = (int(choice[row]), record.item.n_options, record.base)
                scores[row], bound[row] = completions.option_scores(record.listed, *found)
        elif len(record.scores) != record.item.n_options:
            raise InputError(
                f"{run.source}: item {record.item.id!r} has {len(record.scores)} scores for "
                f"{record.item.n_options} options. The log is damaged: write it again."
            )
    answers = Answers(choice)
    if any(scores):
        answers, broken = _vectors(run, scores, choice, bound, context)
        excused |= broken
    key = np.array([record.item.key for record in records])
    right = answers.choice == key

    # The verdict is an accuracy, the task's own metric, or one that mostly acts as a verdict.
    logged = {name: metrics.values_of([r.metrics for r in records], name) for name in names}
    agreement = {name: (values == right)[~excused].sum() for name, values in logged.items()}
    fit = [
        name
        for name, values in logged.items()
        if np.fmax.reduce(values) <= 1
        and metrics.direction(run, name) is not False
        and (name in run.metrics or metrics.ACCURACY.search(name) or agreement[name] > 0.9 * n)
    ]
    name = max(fit, key=agreement.__getitem__, default="")
    stated = logged.get(name, np.full(n, np.nan))
    judged = np.array([record.judged for record in records]) & ~np.isnan(stated)
    silent = np.array([r.cut or r.reply == "" for r in records]) & (stated == 0)
    unread = (answers.choice == UNPARSED) & ~silent
    if (overruled := judged & ((right != stated) | unread)).any():
        verdicts.follow(answers, overruled, stated)
        context.account.note("A judge's or scorer's verdicts stand for some answers", run.source)
    sheet = Sheet(run, context.numbers(record.item for record in records), answers)
    verdicts.check_verdicts(sheet, key, np.where(excused | overruled, np.nan, stated), context)
    values = np.where(np.isnan(stated) & ~excused, right, stated)
    name = name or next((name for name in run.metrics if metrics.ACCURACY.search(name)), "")
    verdicts.check_total(run, values, run.metrics.get(name, Metric()).total, context)
    return sheet


def _vectors(
    run: Run, scores: list[Sequence[float]], choice: np.ndarray, bound: np.ndarray, context: Context
) -> tuple[Answers, np.ndarray]:
    """Answers from the options' log scores, and the rows whose scores cannot be real."""
    widths = np.fromiter(map(len, scores), int)
    padded = np.full((len(scores), widths.max()), -np.inf)
    padded[np.arange(widths.max()) < widths[:, None]] = [s for row in scores for s in row]
    if (broken := (widths > 0) & ((padded == 0).sum(1) == widths)).any():
        padded[broken] = np.nan
        text = "Every option has log-likelihood 0, so the back end failed; these are unparsed"
        context.account.warn(text, f"{broken.sum():,} in {run.source}")
    with_mass = run.tool != "MMLU" and run.protocol.get("scoring") != Scoring.TEXT
    answers = from_scores(padded, choice, bound, with_mass=with_mass)
    answers.choice[answers.choice == MISSING] = UNPARSED
    return answers, np.isnan(padded.sum(1))


def _scores(run: Run, records: Sequence[Record], context: Context) -> Iterator[Sheet]:
    account, logged = context.account, [record.metrics for record in records]
    if (name := metrics.headline(run, logged, context)) is None:
        among = f" among {some(logged[0])}" if logged[0] else ""
        reason = f"no options, and no score from 0 to 1, or to 100, for each answer{among}"
        return account.skip_run(run, reason, loud=True)
    run.protocol["metric"], values = name, metrics.values_of(logged, name)
    account.leave_out(run, "the answer was not scored", int(np.isnan(values).sum()))
    records = [r for r, value in zip(records, values, strict=True) if not math.isnan(value)]
    values = values[~np.isnan(values)]
    verdicts.check_total(run, values, run.metrics.get(name, Metric()).total, context)
    choice = np.full(len(records), WRONG, np.int8)
    for row, record in enumerate(records):
        if cut := record.cut or is_unfinished(record.reply or ""):
            text = "Replies to open questions were cut off; they are unparsed unless they scored"
            account.tally(text, run.source, f"item {record.item.id}")
        said = (text for text in (record.reply, record.extracted) if text is not None)
        choice[row] = UNPARSED if cut or not all(map(str.strip, said)) else RIGHT
    numbers = context.numbers(as_scored(record.item) for record in records)
    yield Sheet(run, numbers, Answers(choice), values)
