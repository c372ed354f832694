"""lm-evaluation-harness `--log_samples` files, of every version."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.grading import Format, choose_filter, grade
from nrmjax.readers.formats.lmeval import runs, tasks
from nrmjax.readers.formats.lmeval.tasks import Rows
from nrmjax.readers.record import Fields, Run
from nrmjax.readers.sheet import Sheet


def is_sample(row: Any) -> bool:
    """Whether this is the harness's record, and not that of lmms-eval, which logs an `input`."""
    shared = isinstance(row, dict) and "doc_id" in row and "filtered_resps" in row
    return shared and "input" not in row


def _by_task(document: Any) -> dict[str, list[Fields]]:
    """What the Python API returns: `{task: records}`, alone or as `samples` beside the results."""
    found = document.get("samples", document) if isinstance(document, dict) else None
    lists = found.items() if isinstance(found, dict) else ()
    return {task: v for task, v in lists if isinstance(v, list) and v and is_sample(v[0])}


def read_samples(source: Source, context: Context) -> Iterator[Sheet]:
    """One task's records are a JSON array up to version 0.4.2, and JSON Lines since."""
    file, task = runs.find_results(source)
    if not (several := _by_task(document := jsonio.load(source))):
        rows = ((source.place, row) for row in jsonio.records(source))
        yield from _task(source, rows, context.totals(file, task), task, context)
    for task, own in several.items():
        results = document if "samples" in document else context.totals(file, task)
        rows = [(f"{task}, record {k:,}", row) for k, row in enumerate(own, 1)]
        yield from _task(source, rows, results, task, context)


def one_filter(run: Run, rows: Rows, results: Fields, context: Context) -> Rows:
    """Each item is written once per filter. Before 0.4.7 only the order tells them apart."""
    declared = runs.task_config(results, str(run.benchmark)).get("filter_list") or ()
    names, times = [str(entry.get("name")) for entry in declared] or ["#1"], Counter()
    chosen, metric, verdicts = context.wanted("filter", run), "", defaultdict(dict)
    rows = list(rows) if chosen else rows
    if chosen and len({row.get("filter") for _, row in rows} | {*names[1:]}) < 2:
        chosen = None  # the task has no other
    for place, row in rows:
        if (name := row.get("filter")) is None:
            times[row["doc_id"]] = turn = times[row["doc_id"]] + 1
            name = names[turn - 1] if turn <= len(names) else f"#{turn}"
        if not verdicts:
            chosen, metric = chosen or name, next(iter(tasks.metrics_of(row)), "")
            runs.declare(run, results, chosen.replace("#1", ""))
        if row["doc_id"] in verdicts[name]:
            context.account.note("Of two records with one id, the first counts", run.source)
            continue
        verdicts[name][row["doc_id"]] = row.get(metric)
        if name == chosen:
            yield place, row
    # Devices pad their batches with items that were asked already.
    most = max(map(len, verdicts.values()))
    whole = {name: own for name, own in verdicts.items() if name[:1] != "#" or 2 * len(own) >= most}
    choose_filter(run, whole, str(chosen), context)


def _task(
    source: Source, rows: Rows, results: Fields, task: str, context: Context
) -> Iterator[Sheet]:
    source.place, row = first = next(rows := iter(rows))
    run = runs.describe(source, results, task, generated=not tasks.has_likelihoods(row))
    rows = one_filter(run, itertools.chain([first], rows), results, context)
    reader = tasks.Task(source, run, rows, context)
    delimiter = str(runs.task_config(results, task).get("target_delimiter", " "))
    records = reader.likelihoods(delimiter) if tasks.has_likelihoods(row) else reader.generated()
    return grade(run, records, context)


FORMAT = Format(
    "lm-eval",
    lambda row: is_sample(row) or bool(_by_task(row)),
    read_samples,
    runs.is_results,
    "the files that --log_samples writes",
    runs.promised,
)
