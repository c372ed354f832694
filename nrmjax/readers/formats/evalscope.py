"""EvalScope's `reviews/<model>/<task>_<subset>.jsonl`, from version 1.0."""

import re
from collections.abc import Iterator
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.documents import asked, has_media, item_of_prompt
from nrmjax.readers.formats.grading import Format, grade, having, is_guess
from nrmjax.readers.formats.provenance import seeds, settings, time_in
from nrmjax.readers.record import FAILED, Metric, Record, Run, Scoring
from nrmjax.readers.sheet import Sheet
from nrmjax.replies.completions import is_cut

_USABLE = ("success", "fallback", "degraded")
_INSTRUCTION = re.compile(
    r"(?s)\A.*^(?:Answer the following multiple choice question|回答下面的单项选择题).*?\n\n", re.M
)
_SETTINGS = ("model", "model_args", "generation_config", "api_url", "eval_type", "chat_template")
_ENTRY = re.compile(r"^( *)(\w+):(.*)$", re.M)


def _describe(source: Source) -> Run:
    """Its settings are in block-style YAML, which has a line to each value."""
    task = source.path.name.removesuffix(".jsonl").removesuffix("_default")
    folder, home = source.path.parent, source.path.parent.parent.parent
    run = Run(folder.name, task, "EvalScope", source.name, str(source.path))
    run.guessed, run.time = folder.parent.name != "reviews", time_in(home.name)
    run.protocol = {"scoring": Scoring.GENERATED}
    files = source.folder(home / "configs").values()
    for file in [file for file in files if file.path.suffix == ".yaml"][-1:]:
        found, section, entry = {}, "", ""
        for indent, name, value in _ENTRY.findall(file.utf8().decode()):
            section, entry = section if indent else name, name if len(indent) == 2 else entry
            if section in _SETTINGS and value.strip() not in ("null", "{}"):
                found[name] = value.strip().strip("'\"")
            elif name in ("seed", "limit") and not indent:
                run.protocol[name] = jsonio.value(value)
            elif name == "few_shot_num" and f"{task}_".startswith(f"{entry}_"):
                run.protocol["shots"] = jsonio.value(value)
        run.identity = {"EvalScope's config": settings(found)}
        run.protocol["seed"] = seeds({"run_seed": run.protocol.get("seed")}, found)
    return run


def _outcomes(source: Source) -> dict[int, tuple[bool, bool]]:
    """Whether each request failed, and whether its reply was cut off. Only predictions say."""
    folder = source.path.parent
    file = source.folder(folder.parent.parent / "predictions" / folder.name).get(source.path.name)
    rows = jsonio.records(file) if file else ()
    return {
        row["index"]: (bool(output.get("error")), any(map(is_cut, output.get("choices") or ())))
        for row in rows
        if (output := row["model_output"])
    }


def read_reviews(source: Source, context: Context) -> Iterator[Sheet]:
    run, outcomes = _describe(source), _outcomes(source)
    home, task = source.path.parent.parent.parent, str(run.benchmark)
    for name, file in source.folder(home / "reports" / run.model).items():
        if f"{task}_".startswith(f"{name.removesuffix('.json')}_"):
            context.totals(file)
    # A resumed run may review a sample again.
    rows = {row["index"]: (source.place, row) for row in jsonio.records(source)}
    run.size, records = len(outcomes.keys() | rows.keys()), []
    for index, (source.place, row) in sorted(rows.items()):
        sample, (failed, cut) = row["sample_score"], outcomes.get(index, (False, False))
        score = sample["score"]
        if failed or score.get("status", "success") not in _USABLE:
            context.account.leave_out(run, FAILED if failed else "the answer was not scored")
            continue
        prompt = row.get("messages") or row.get("input")
        name = index if sample.get("group_id") is None else sample["group_id"]  # of repeats
        text, about = _INSTRUCTION.sub("", asked(prompt)), sample.get("sample_metadata")
        item = item_of_prompt(task, name, text, row.get("target"), context.n_options, about)
        if has_media(prompt):
            item = item._replace(question=None)
        said, reply = score.get("extracted_prediction"), score.get("prediction")
        # Where it finds no "ANSWER:", EvalScope takes the reply's last capital letter.
        guessed = bool(reply) and is_guess(said, reply, item)
        records.append(Record(item, score["value"], said, reply, cut=cut, guessed=guessed))
        if main := score.get("main_score_name"):
            run.metrics.setdefault(main, Metric())
    return grade(run, records, context)


def _promised(source: Source, report: dict[str, Any]) -> Iterator[Run]:
    if "dataset_name" in report:
        model, task = source.path.parent.name, str(report["dataset_name"])
        yield Run(model, task, "EvalScope", source.name, str(source.path))


FORMAT = Format(
    "EvalScope",
    having("index sample_score"),
    read_reviews,
    having("index model model_output messages", "dataset_name model_name metrics"),
    "reviews/",
    _promised,
)
