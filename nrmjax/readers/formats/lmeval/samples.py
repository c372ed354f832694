"""lm-evaluation-harness `--log_samples` files, of every version."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from nrmjax.errors import some
from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats import graded
from nrmjax.readers.formats.lmeval import runs
from nrmjax.readers.formats.lmeval.tasks import (
    Fields,
    has_likelihoods,
    read_generated,
    read_likelihoods,
    read_open,
)
from nrmjax.readers.record import GENERATED, Format, NotChoice, Record, Skip

_NO_MATCH = ["[invalid]"]


def is_sample(row: Any) -> bool:
    """Whether this is the harness's record, and not that of lmms-eval, which logs an `input`."""
    shared = isinstance(row, dict) and "doc_id" in row and "filtered_resps" in row
    return shared and "input" not in row


def read_samples(source: Source, context: Context) -> Iterator[Record]:
    """One task's records: a JSON array up to version 0.4.2, JSON Lines since."""
    results, task = runs.find_results(source)
    return _task(source, jsonio.records(source), results, task, context)


def read_tasks(source: Source, context: Context) -> Iterator[Record]:
    """What the Python API returns: `{task: records}`, alone or as `samples` beside the results."""
    with jsonio.cursor(source) as walk:
        whole = next(walk.members()) in ("results", "samples", "config", "configs")
    results = jsonio.header(source, "samples") if whole else runs.find_results(source)[0]
    with jsonio.cursor(source) as walk:
        for key in walk.members():
            if whole and key != "samples":
                walk.skip()
                continue
            for task in walk.members() if whole else [key]:
                rows = walk.elements()
                try:
                    yield from _task(source, rows, results, task, context)
                except Skip as skip:
                    context.account.skip(f"{source.name} › {task}", str(skip), loud=skip.loud)
                for _ in rows:
                    pass


def _task(
    source: Source, rows: Iterator[Fields], results: Fields, task: str, context: Context
) -> Iterator[Record]:
    if (first := next(rows, None)) is None:
        raise Skip("no records")
    generated = not has_likelihoods(first)
    run = runs.describe(source, results, task, generated=generated)
    config = runs.task_config(results, task)
    # A task with one filter is read by it, whatever the user asks of the others.
    several = generated and (not config or len(config.get("filter_list") or ()) > 1)
    name, rows = _one_filter(
        source, first, rows, config, context.filter if several else None, context
    )
    totals, size = runs.totals(results, task, name)
    rows, again = itertools.tee(rows) if context.tasks == "all" else (rows, None)
    try:
        if generated:
            run.protocol |= {"scoring": GENERATED, "filter": name or None}
            metric, records = read_generated(source, run, first, rows, context)
        else:
            delimiter = str(config.get("target_delimiter", " "))
            metric, records = read_likelihoods(source, run, first, rows, delimiter, context)
    except NotChoice:
        if again is None:
            raise
        declared = runs.metrics_of(results, task)
        lower = [name for name, entry in declared.items() if entry.get("higher_is_better") is False]
        run.stated = (None, size)
        means = {name: mean for name, mean in totals.items() if type(first.get(name)) is not list}
        answers = read_open(run, first, again, lower, context)
        return graded.records(run, answers, context, list(declared), means)
    run.stated = (totals.get(metric or ""), size)
    return records


def _one_filter(
    source: Source,
    first: Fields,
    rows: Iterator[Fields],
    task: Fields,
    wanted: str | None,
    context: Context,
) -> tuple[str, Iterator[Fields]]:
    """Each item is written once per filter. Before 0.4.7 only the order tells them apart."""
    names = [str(entry.get("name")) for entry in task.get("filter_list") or []]
    chosen = wanted or first.get("filter") or next(iter(names), "")

    def kept() -> Iterator[Fields]:
        times: Counter[Any] = Counter()
        failures: Counter[str] = Counter()
        seen, others = set(), set()
        for row in itertools.chain([first], rows):
            doc_id = row["doc_id"]
            if (name := row.get("filter")) is None:
                turn = times[doc_id]
                times[doc_id] += 1
                name = names[turn] if turn < len(names) else f"#{turn + 1}" if turn else ""
            if row.get("filtered_resps") == _NO_MATCH:
                failures[name or "#1"] += 1
            if name != chosen:
                others.add(name or "#1")
            elif doc_id in seen:
                context.account.leave_out(source.name, "an id written twice; the first counts")
            else:
                seen.add(doc_id)
                yield row
        if not seen:
            raise source.error(f"no filter is named {chosen!r}. It has {some(sorted(others))}.")
        if others:
            text = f"Used filter {chosen or '#1'!r}, not {some(sorted(others))} (see --filter)"
            context.account.note(text, source.name)
            best = min(sorted(others), key=failures.__getitem__)
            if not wanted and failures[chosen or "#1"] - failures[best] > len(seen) / 4:
                text = f"Filter {chosen or '#1'!r} finds far fewer answers than --filter {best}, in"
                context.account.warn(text, source.name)

    return chosen, kept()


FORMAT = Format("lm-eval", is_sample, read_samples)
