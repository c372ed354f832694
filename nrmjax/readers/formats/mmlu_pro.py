"""The JSON that the MMLU-Pro scripts write: an array of questions, each with its `pred`."""

import re
from collections.abc import Iterator
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.grading import Format, grade
from nrmjax.readers.record import NO_KEY, Item, Record, Run, Scoring
from nrmjax.readers.sheet import Sheet
from nrmjax.replies import labels
from nrmjax.replies.answers import choice_of_text

_FILE_NAME = re.compile(r"model_outputs_(.+?)(?:_(\d+)[-_]?shots?(?:_.*)?)?")
_FIELDS, _BENCHMARK = {"question_id", "options", "answer", "answer_index", "pred"}, "mmlu_pro"
_OWN = re.compile(r"(?i)(model|llm)(.?(name|id))?|engine|system|checkpoint|(is_)?correct|score")


def is_prediction(row: Any) -> bool:
    """Records that name their LLM, or have a verdict, are a table of the user's own."""
    return row.keys() >= _FIELDS and not any(map(_OWN.fullmatch, row))


def _record(row: dict[str, Any]) -> Record:
    options = tuple(map(str, row["options"]))
    while options[-1:] == ("N/A",):  # padding, which the scripts do not show
        options = options[:-1]
    key, name = labels.letter(str(row["answer"])), row["question_id"]
    question = str(row["question"]) if row.get("question") else None
    text = (question, options, _BENCHMARK, name, None, row.get("category"))
    item = Item(_BENCHMARK, str(name), NO_KEY if key is None else key, len(options), True, *text)
    reply = str(row.get("model_outputs") or row.get("generated_text") or "")
    choice = choice_of_text(str(row["pred"] or ""), len(options))
    return Record(item, {}, None, reply, choice)


def read_predictions(source: Source, context: Context) -> Iterator[Sheet]:
    rows = (row for row in jsonio.records(source) if isinstance(row, dict))  # among stray strings
    records = [_record(row) for row in rows]
    stem, folder = re.sub(r"\.jsonl?$", "", source.path.name), source.path.parent
    # The scripts write one file per category, in a folder of the LLM's own.
    by_category = stem.removesuffix("_result") == records[0].item.category
    if folder.parent.name == "CoT":  # the local script's <model>/CoT/<subjects>/
        folder = folder.parent.parent
    named = _FILE_NAME.fullmatch(stem)
    model = named[1] if named else folder.name if by_category else stem
    run = Run(model, _BENCHMARK, "MMLU-Pro", source.name, str(source.path), not named)
    shots = int(named[2]) if named and named[2] else None
    run.protocol = {"shots": shots, "scoring": Scoring.GENERATED}
    run.sampled = False
    return grade(run, records, context)


FORMAT = Format("MMLU-Pro", is_prediction, read_predictions)
