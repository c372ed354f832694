"""lm-evaluation-harness `--log_samples` files, of every version."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.grading import Format, choose_filter, grade
from nrmjax.readers.formats.lmeval import runs, tasks
from nrmjax.readers.formats.lmeval.tasks import Fields
from nrmjax.readers.record import GENERATED, Run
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
        rows = [(source.place, row) for row in jsonio.records(source)]
        yield from _task(source, rows, context.totals(file, task), task, context)
    for task, own in several.items():
        results = document if "samples" in document else context.totals(file, task)
        rows = [(f"{task}, record {k:,}", row) for k, row in enumerate(own, 1)]
        yield from _task(source, rows, results, task, context)


def one_filter(
    run: Run, source: Source, rows: Iterable[tuple[Any, Fields]], results: Fields, context: Context
) -> list[tuple[Any, Fields]]:
    """Each item is written once per filter. Before 0.4.7 only the order tells them apart."""
    declared = runs.task_config(results, str(run.benchmark)).get("filter_list") or ()
    names, times = [str(entry.get("name")) for entry in declared], Counter()
    found: defaultdict[str, dict[Any, tuple[Any, Fields]]] = defaultdict(dict)
    for source.place, row in rows:
        if (name := row.get("filter")) is None:
            times[row["doc_id"]] = turn = times[row["doc_id"]] + 1
            name = names[turn - 1] if turn <= len(names) else f"#{turn}" if turn > 1 else ""
        if found[name].setdefault(row["doc_id"], (source.place, row))[1] is not row:
            context.account.note("Of two records with one id, the first counts", run.source)
    first = next(iter(found.values()))
    if len(found) > 1 and 2 * len(found.get(f"#{len(names or 'a') + 1}", first)) < len(first):
        found = defaultdict(dict, list(found.items())[:-1])  # devices pad their batches
    metric = next(iter(tasks.metrics_of(next(iter(first.values()))[1])), "")
    verdicts = {
        name or "#1": {doc_id: row.get(metric) for doc_id, (_, row) in own.items()}
        for name, own in found.items()
        if len(found) > 1
    }
    name = choose_filter(run, verdicts, next(iter(found)) or "#1", context).replace("#1", "")
    runs.declare(run, results, name)
    if run.protocol.get("scoring") == GENERATED:
        run.protocol["filter"] = name or None
    return list(found[name].values())


def _task(
    source: Source, rows: list[tuple[Any, Fields]], results: Fields, task: str, context: Context
) -> Iterator[Sheet]:
    source.place, first = rows[0]
    generated = not tasks.has_likelihoods(first)
    run = runs.describe(source, results, task, generated=generated)
    rows = one_filter(run, source, rows, results, context)
    delimiter = str(runs.task_config(results, task).get("target_delimiter", " "))
    reader = tasks.Task(source, run, rows, context)
    return grade(run, reader.generated() if generated else reader.likelihoods(delimiter), context)


FORMAT = Format(
    "lm-eval",
    lambda row: is_sample(row) or bool(_by_task(row)),
    read_samples,
    runs.is_results,
    "the files that --log_samples writes",
    runs.promised,
)
