"""EvalScope's `reviews/<model>/<task>_<subset>.jsonl`, from version 1.0."""

import re
from collections.abc import Iterator
from typing import Any

from nrmjax.readers.context import Context
from nrmjax.readers.formats import graded
from nrmjax.readers.formats.documents import asked, item_of_prompt
from nrmjax.readers.formats.provenance import settings, time_in
from nrmjax.readers.record import GENERATED, Format, Record, Run
from nrmjax.text import jsonio
from nrmjax.text.completions import is_cut
from nrmjax.text.sources import Source

Fields = dict[str, Any]

_USABLE = ("success", "fallback", "degraded")
_INSTRUCTION = re.compile(r"(?s)\A.*^Answer the following multiple choice question.*?\n\n", re.M)
_SETTINGS = ("model", "model_args", "generation_config", "api_url", "eval_type", "chat_template")
_ENTRY = re.compile(r"^( *)(\w+):(.*)$", re.M)


def _config(source: Source) -> dict[str, str]:
    """The LLM's settings, from the block-style YAML that the tool writes, a line to a value."""
    found: Fields = {}
    files = source.folder(source.path.parent.parent.parent / "configs")
    for file in [file for name, file in files.items() if name.endswith(".yaml")][-1:]:
        section = ""
        for indent, name, value in _ENTRY.findall(file.head(1 << 20).decode("utf-8", "replace")):
            section = section if indent else name
            if section in _SETTINGS and value.strip() not in ("null", "{}"):
                found[name] = value.strip().strip("'\"")
    return settings(found)


def _outcomes(source: Source) -> dict[int, tuple[bool, bool]]:
    """Whether each request failed, and whether its reply was cut off. Only predictions say."""
    folder = source.path.parent
    file = source.folder(folder.parent.parent / "predictions" / folder.name).get(source.path.name)
    outputs = (
        ((row["index"], row["model_output"] or {}) for row in jsonio.records(file)) if file else ()
    )
    return {
        index: (bool(output.get("error")), any(map(is_cut, output.get("choices") or ())))
        for index, output in outputs
    }


def read_reviews(source: Source, context: Context) -> Iterator[Record]:
    task = source.path.name.removesuffix(".jsonl").removesuffix("_default")
    folder, outcomes = source.path.parent, _outcomes(source)
    run = Run(folder.name, task, "EvalScope", source.name, str(source.path))
    run.guessed, run.time = folder.parent.name != "reviews", time_in(folder.parent.parent.name)
    run.protocol = {"scoring": GENERATED}
    if config := _config(source):
        run.identity = {"EvalScope's config": config}
    answers, main = {}, None  # a resumed run may review a sample again
    for row in jsonio.records(source):
        sample, (failed, cut) = row["sample_score"], outcomes.get(row["index"], (False, False))
        score = sample["score"]
        if failed or score.get("status", "success") not in _USABLE:
            context.account.leave_out(source.name, "the sample failed or was not scored")
            continue
        prompt = row.get("messages") or row.get("input")
        name = row["index"] if sample.get("group_id") is None else sample["group_id"]  # of repeats
        text, about = _INSTRUCTION.sub("", asked(prompt)), sample.get("sample_metadata")
        item = item_of_prompt(task, name, text, row.get("target"), context.n_options, about)
        if _has_media(prompt):  # text that leans on a picture does not identify its item
            item = item._replace(question=None)
        said = (score.get("extracted_prediction"), score.get("prediction") or "")
        answers[row["index"]] = graded.Graded(item, score["value"], *said, cut=cut)
        main = main or score.get("main_score_name")
    ordered = (answers[index] for index in sorted(answers))
    return graded.records(run, ordered, context, [main])


def _has_media(prompt: Any) -> bool:
    contents = (message.get("content") for message in prompt if isinstance(message, dict))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(part.get("type") in ("image", "audio", "video") for part in parts)


FORMAT = Format(
    "EvalScope",
    lambda row: {"index", "sample_score"} <= row.keys(),
    read_reviews,
    lambda row: (
        {"index", "model", "model_output", "messages"} <= row.keys()
        or {"dataset_name", "model_name", "metrics"} <= row.keys()
    ),
)
