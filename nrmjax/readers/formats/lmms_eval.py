"""lmms-eval's `<time>_samples_<task>.jsonl`. A record has its prompt, but not its row of data."""

import re
from collections.abc import Iterator

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.documents import field_of, group_reader, item_of_prompt
from nrmjax.readers.formats.grading import Format, grade, having, is_guess
from nrmjax.readers.formats.lmeval import runs, samples, tasks
from nrmjax.readers.formats.provenance import time_in
from nrmjax.readers.record import FAILED, NO_KEY, Fields, Record
from nrmjax.readers.sheet import Sheet

# A metric is often an object, whose fields each task names for itself.
_PREDICTIONS = ("parsed_pred", "pred_answer", "pred", "prediction")
_SCORES = ("score", "correct", "is_correct")


def _answer(row: Fields, task: str, by_category: bool, context: Context) -> Record:
    values = tasks.metrics_of(row)
    details = {k: v for d in reversed(values.values()) if isinstance(d, dict) for k, v in d.items()}
    metrics = {n: field_of(v, *_SCORES) if isinstance(v, dict) else v for n, v in values.items()}
    if len(metrics) == 1 and by_category:
        metrics = {"score": next(iter(metrics.values()))}
    for target in (row["target"], details.get("answer")):  # the first may be a placeholder
        item = item_of_prompt(task, row["doc_id"], row["input"], target, context.n_options)
        if item.key != NO_KEY:
            break
    # Text that leans on a picture does not identify its item.
    item = item._replace(question=None, category=group_reader(details)(details)[0])
    reply = field_of(row, "filtered_resps")
    if not isinstance(reply, str):  # losses of continuations that the log does not show
        return Record(item._replace(key=NO_KEY), metrics)
    said = field_of(details, *_PREDICTIONS)
    said = said if isinstance(said, str) and item.key != NO_KEY else None
    # MMMU's parser draws an option at random when the reply names none.
    return Record(item, metrics, said, reply, guessed=is_guess(said, reply, item))


def read_samples(source: Source, context: Context) -> Iterator[Sheet]:
    stamp, _, task = re.sub(r"\.jsonl?$", "", source.path.name).partition("_samples_")
    task = task or stamp
    results = context.totals(source.siblings().get(f"{stamp}_results.json"), task)
    run = runs.describe(source, results, task, generated=True)
    run.tool, run.time = "lmms-eval", time_in(stamp)
    rows = ((source.place, row) for row in jsonio.records(source))
    rows = list(samples.one_filter(run, rows, results, context))
    # Some tasks name each answer's one metric after its item's category.
    by_category = not set.intersection(*({*tasks.metrics_of(row)} for _, row in rows))
    records = []
    for source.place, row in rows:
        if "[LMMS_EVAL_REQUEST_FAILED" in str(row["filtered_resps"]):
            context.account.leave_out(run, FAILED)
        else:
            records.append(_answer(row, task, by_category, context))
    return grade(run, records, context)


FORMAT = Format("lmms-eval", having("doc_id filtered_resps input"), read_samples)
