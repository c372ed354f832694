"""lmms-eval's `<time>_samples_<task>.jsonl`. A record has its prompt, but not its row of data."""

import re
from collections.abc import Iterator
from typing import Any

from nrmjax.data.responses import LETTERS
from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats import graded
from nrmjax.readers.formats.documents import group_reader, item_of_prompt
from nrmjax.readers.formats.lmeval import runs
from nrmjax.readers.formats.provenance import time_in
from nrmjax.readers.record import GENERATED, NO_KEY, Format, Item, Record
from nrmjax.replies import labels

Fields = dict[str, Any]

_NOT_METRICS = (
    *("doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "input", "input_media"),
    *("doc_hash", "prompt_hash", "target_hash", "token_counts", "submission"),
)
# A metric is often an object, whose fields each task names for itself.
_PREDICTIONS = ("parsed_pred", "pred_answer", "pred", "prediction")
_SCORES = ("score", "correct", "is_correct")


def _field(row: Fields, names: tuple[str, ...]) -> Any:
    value = next((row[name] for name in names if name in row), None)
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _mentions(reply: str, prediction: str, item: Item) -> bool:
    """MMMU's parser draws an option at random when the reply names none."""
    text = dict(zip(LETTERS, item.options or (), strict=False)).get(prediction, "")
    named = rf"\b{re.escape(prediction)}\b|(?i:\b{re.escape(text)}\b)" if text else ""
    return labels.label(reply) is not None or bool(re.search(named, reply, re.ASCII))


def _answer(row: Fields, task: str, context: Context) -> graded.Graded:
    values = {name: value for name, value in row.items() if name not in _NOT_METRICS}
    details = {k: v for d in reversed(values.values()) if isinstance(d, dict) for k, v in d.items()}
    metrics = {n: _field(v, _SCORES) if isinstance(v, dict) else v for n, v in values.items()}
    item = item_of_prompt(task, row["doc_id"], row["input"], row["target"], context.n_options)
    if item.key == NO_KEY and "answer" in details:  # the target may be a placeholder
        item = item_of_prompt(
            task, row["doc_id"], row["input"], details["answer"], context.n_options
        )
    # Text that leans on a picture does not identify its item.
    item = item._replace(question=None, category=group_reader(details)(details)[0])
    reply = _field(row, ("filtered_resps",))
    if not isinstance(reply, str):  # losses of continuations that the log does not show
        return graded.Graded(item._replace(key=NO_KEY), metrics)
    prediction = _field(details, _PREDICTIONS)
    if isinstance(prediction, str) and not _mentions(reply, prediction.strip(), item):
        return graded.Graded(item, metrics if item.key == NO_KEY else {}, "", reply)
    return graded.Graded(item, metrics, prediction if isinstance(prediction, str) else None, reply)


def read_samples(source: Source, context: Context) -> Iterator[Record]:
    stamp, _, task = re.sub(r"\.jsonl?$", "", source.path.name).partition("_samples_")
    task = task or stamp
    file = source.siblings().get(f"{stamp}_results.json")
    results = jsonio.header(file, without="samples") if file else {}
    run = runs.describe(source, results, task, generated=True)
    run.tool, run.time, run.protocol["scoring"] = "lmms-eval", time_in(stamp), GENERATED
    filters = runs.task_config(results, task).get("filter_list") or [{"name": "none"}]
    means, size = runs.totals(results, task, filters[0]["name"])
    run.stated, run.protocol["filter"] = (None, size), filters[0]["name"]
    if len(filters) > 1 and context.filter not in (None, filters[0]["name"]):
        raise source.error(
            "lmms-eval's records do not name their filter, so only the first is read."
        )

    def answers() -> Iterator[graded.Graded]:
        seen = set()
        for row in jsonio.records(source):
            if row["doc_id"] in seen:  # another filter's, or padding across devices
                context.account.leave_out(source.name, "an id written twice; the first counts")
                continue
            seen.add(row["doc_id"])
            if "[LMMS_EVAL_REQUEST_FAILED" in str(row["filtered_resps"]):
                context.account.leave_out(source.name, "the request failed")
            else:
                yield _answer(row, task, context)

    declared = runs.metrics_of(results, task)
    return graded.records(run, answers(), context, list(declared), means)


FORMAT = Format(
    "lmms-eval", lambda row: {"doc_id", "filtered_resps", "input"} <= row.keys(), read_samples
)
