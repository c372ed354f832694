"""The JSON that the MMLU-Pro scripts write: an array of questions, each with its `pred`."""

import re
from collections.abc import Iterator
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.graded import read_reply
from nrmjax.readers.record import GENERATED, NO_KEY, Format, Item, Record, Run
from nrmjax.replies import labels
from nrmjax.replies.answers import is_unfinished

_FILE_NAME = re.compile(r"model_outputs_(.+?)(?:_(\d+)[-_]?shots?(?:_.*)?)?")
_BENCHMARK = "mmlu_pro"


def is_prediction(row: Any) -> bool:
    fields = {"question_id", "options", "answer", "pred"}
    return isinstance(row, dict) and fields <= row.keys() and "model" not in row


def read_predictions(source: Source, context: Context) -> Iterator[Record]:
    stem = re.sub(r"\.jsonl?$", "", source.path.name)
    named = _FILE_NAME.fullmatch(stem)
    rows = jsonio.records(source)
    run = None
    for row in rows:
        if not isinstance(row, dict):
            context.account.leave_out(source.name, "not a record")
            continue
        if run is None:
            # The scripts write one file per category, in a folder of the LLM's own.
            by_category = stem.removesuffix("_result") == row.get("category")
            folder = source.path.parent
            if folder.parent.name == "CoT":  # the local script's <model>/CoT/<subjects>/
                folder = folder.parent.parent
            model = named[1] if named else folder.name if by_category else stem
            shots = int(named[2]) if named and named[2] else None
            run = Run(model, _BENCHMARK, "MMLU-Pro", source.name, str(source.path), not named)
            run.protocol = {"shots": shots, "scoring": GENERATED}
            run.sampled = False
        options = tuple(map(str, row["options"]))
        while options[-1:] == ("N/A",):  # padding, which the scripts do not show
            options = options[:-1]
        key, name = labels.letter(str(row["answer"])), row["question_id"]
        if row.get("answer_index", key) != key:
            context.account.warn("answer and answer_index disagree; answer counts", source.name)
        key = NO_KEY if key is None else key
        question = str(row["question"]) if row.get("question") else None
        item = Item(
            _BENCHMARK, str(name), key, len(options), True, question, options, _BENCHMARK, name
        )._replace(category=row.get("category"))
        reply = str(row.get("model_outputs") or row.get("generated_text") or "")
        if is_unfinished(reply):
            yield Record(run, item, read_reply(run, item, context, reply)[0])
            continue
        choice = labels.position(labels.label(row["pred"] or ""), len(options), None)
        if choice < 0:
            run.keep_unparsed(reply)
        yield Record(run, item, choice)


FORMAT = Format("MMLU-Pro", is_prediction, read_predictions)
