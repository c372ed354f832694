"""Every Eval Ever's `<uuid>_samples.jsonl`, with the aggregate `<uuid>.json` beside it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from nrmjax.data.checks import MISSING
from nrmjax.errors import some
from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats import graded
from nrmjax.readers.formats.documents import item_of_prompt
from nrmjax.readers.formats.lmeval.keys import RULES, KeyEvidence, choose_rule
from nrmjax.readers.formats.provenance import settings
from nrmjax.readers.record import NO_KEY, Format, NotChoice, Record, Run, Skip, verdict
from nrmjax.replies import labels
from nrmjax.replies.answers import choice_of_text

Fields = dict[str, Any]

_NOT_SETTINGS = ("execution_command", "prompt_template", "eval_plan", "sandbox")


def _one(value: Any) -> Any:
    """Early versions of the schema have a string where later ones have a list."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _describe(source: Source, model: str, task: str, summary: Fields) -> Run:
    run = Run(model, task, "Every Eval Ever", source.name, str(source.path))
    if info := summary.get("model_info"):
        run.identity = {"model_info": settings(info, "name", "id", "developer")}
    for result in summary.get("evaluation_results") or ():
        if str(result.get("evaluation_name")).partition("/")[0] == task.partition("/")[0]:
            config = result.get("generation_config") or {}
            given = (config.get("additional_details") or {}) | (config.get("generation_args") or {})
            run.task_settings = {"generation_config": settings(given, *_NOT_SETTINGS)}
    return run


def _samples(source: Source, context: Context) -> dict[tuple[str, str], list[Fields]]:
    """Each LLM's answers to each task. An answer has a row per metric, joined here as `metrics`."""
    groups: defaultdict[tuple[str, str], dict[str, list[Fields]]] = defaultdict(dict)
    latest: dict[tuple[str, ...], Fields] = {}
    for row in jsonio.records(source):
        if row.get("error"):
            context.account.leave_out(source.name, "the sample failed or was not scored")
            continue
        way = str((row.get("metadata") or {}).get("filter") or "none")  # of lm-eval's filters
        group = (row["model_id"], row["evaluation_name"].removesuffix(f"/{way}"))
        metric = str(row.get("evaluation_result_id") or "score")
        earlier = latest.get(place := (*group, way, str(row["sample_id"])))
        if earlier is None or metric in earlier["metrics"]:
            latest[place] = earlier = row | {"metrics": {}}
            groups[group].setdefault(way, []).append(earlier)
        evaluation = row["evaluation"]
        earlier["metrics"][metric] = evaluation.get("score", evaluation.get("is_correct"))
    source.place = None
    for ways in groups.values():
        if len(ways) > 1 and context.filter and context.filter not in ways:
            raise source.error(f"no filter is named {context.filter!r}. It has {some(ways)}.")
    return {
        g: ways.get(context.filter or "") or next(iter(ways.values())) for g, ways in groups.items()
    }


def _extracted(row: Fields) -> str | None:
    final = [entry for entry in row["answer_attribution"] if entry.get("is_terminal", True)]
    return str(final[-1]["extracted_value"]) if final else None


def _answers(task: str, rows: list[Fields], context: Context) -> Iterator[graded.Graded]:
    def weigh(row: Fields) -> KeyEvidence:
        choices = row["input"]["choices"]
        choice = max(choice_of_text(_extracted(row) or "", len(choices), choices), MISSING)
        stated = verdict(next(iter(row["metrics"].values()))) if choice >= 0 else math.nan
        return KeyEvidence(_one(row["input"]["reference"]), choices, choice, stated)

    try:  # a reference is whatever the converted tool had: a letter, an index or an option's text
        listed = (weigh(row) for row in rows if row["input"].get("choices"))
        key_of = RULES[choose_rule(listed, context.count_from)]
    except NotChoice:
        key_of = None
    for row in rows:
        given, about = row["input"], row.get("metadata")
        choices, target = given.get("choices"), _one(given["reference"])
        lettered = bool(choices) and labels.are_labels(choices)
        # With labels for choices, the options' text is in the prompt.
        item = item_of_prompt(
            task,
            row["sample_id"],
            given["raw"],
            "A" if lettered else target,
            context.n_options,
            about,
        )
        if choices:
            shown = item.options if len(item.options or ()) == len(choices) else None
            item = item._replace(
                key=key_of(target, choices) if key_of else NO_KEY,
                n_options=len(choices),
                options=shown if lettered else tuple(choices),
                positional=lettered or not about or "lm_eval_metrics" not in about,
            )
        said, choice = _extracted(row), MISSING
        if choices and said in choices and (lettered or not item.positional):
            choice = choices.index(said)
        reply = _one((row.get("output") or {}).get("raw"))
        yield graded.Graded(
            item, row["metrics"], said, reply if isinstance(reply, str) else "", choice=choice
        )


def read_samples(source: Source, context: Context) -> Iterator[Record]:
    file = source.siblings().get(source.path.name.replace("_samples.jsonl", ".json"))
    summary = jsonio.load(file) if file and file.path != source.path else {}
    for (model, task), rows in _samples(source, context).items():
        try:
            run = _describe(source, model, task, summary)
            yield from graded.records(run, _answers(task, rows, context), context)
        except Skip as skip:
            context.account.skip(f"{source.name} › {task}", str(skip), loud=skip.loud)


FORMAT = Format(
    "Every Eval Ever",
    lambda row: {"model_id", "input", "answer_attribution", "evaluation"} <= row.keys(),
    read_samples,
    lambda row: {"model_info", "evaluation_results"} <= row.keys(),
    "*_samples.jsonl",
)
