"""OLMES's `task-<n>-<task>-predictions.jsonl`, with the metrics and requests beside it."""

import math
import re
from collections.abc import Iterator

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.documents import item_of_prompt, without_options
from nrmjax.readers.formats.grading import Format, grade, having
from nrmjax.readers.formats.provenance import seeds, settings, time_in, versioned
from nrmjax.readers.record import NO_KEY, Fields, Item, Metric, Record, Run, Scoring
from nrmjax.readers.sheet import Sheet
from nrmjax.replies import labels

# Each accuracy, with its reading's name and the score that it ranks an option by.
_READINGS = {
    "acc_raw": ("raw", lambda o: o["sum_logits"]),
    "acc_per_char": ("normalized", lambda o: o["logits_per_char"]),
    "acc_per_token": ("per token", lambda o: o["logits_per_token"]),
    "acc_per_byte": ("per byte", lambda o: -abs(o["logits_per_byte"]) * math.log(2)),  # in bits
    "acc_uncond": ("calibrated", lambda o: o["sum_logits"] - o["sum_logits_uncond"]),
}


def _describe(source: Source, stem: str, summary: Fields) -> Run:
    model, config = summary.get("model_config") or {}, summary.get("task_config") or {}
    name = versioned(model.get("model") or source.path.parent.name, model.get("revision"))
    task = summary.get("task_name") or re.sub(r"\Atask-\d+-", "", stem)
    run = Run(name, task, "OLMES", source.name, str(source.path), not model.get("model"))
    run.time, run.size = time_in(str(summary.get("current_date"))), summary.get("num_instances")
    run.protocol = {
        "shots": config.get("num_shots"),
        "task_version": config.get("version"),
        "chat_template": config.get("use_chat_format"),
        "split": config.get("split"),
        "limit": config.get("limit"),
        "seed": seeds({"fewshot_seed": config.get("fewshot_seed")}, model),
    }
    if summary:
        run.identity = {"OLMES's model": settings(model, "model", "revision")}
        run.task_settings = {"generation_kwargs": settings(config.get("generation_kwargs"))}
    return run


def _requests(file: Source | None) -> dict[int, tuple[str, dict[int, str]]]:
    """Each item's query, and its options' continuations by their place."""
    found: dict[int, tuple[str, dict[int, str]]] = {}
    for row in jsonio.records(file) if file else ():
        _, endings = found.setdefault(row["doc_id"], (row["doc"].get("query") or "", {}))
        if "continuation" in row["request"]:
            endings.setdefault(row["idx"], str(row["request"]["continuation"]).strip())
    return found


def read_predictions(source: Source, context: Context) -> Iterator[Sheet]:
    stem, siblings = source.path.name.removesuffix("-predictions.jsonl"), source.siblings()
    summary = context.totals(siblings.get(f"{stem}-metrics.json"))
    run = _describe(source, stem, summary)
    requests = _requests(siblings.get(f"{stem}-requests.jsonl"))
    task, rows = str(run.benchmark), list(jsonio.records(source))
    # A subsample renumbers its items, so their own ids are better where they are distinct.
    field = "native_id" if len({str(row["native_id"]) for row in rows}) == len(rows) else "doc_id"
    metric = str((summary.get("task_config") or {}).get("primary_metric"))
    if ranked := "predicted_index_raw" in rows[0]["metrics"]:
        shown = [tuple(endings.values()) for _, endings in requests.values()]
        short = all(o.get("num_chars", 3) <= 2 for row in rows for o in row["model_output"])
        lettered = all(map(labels.are_labels, shown)) if shown else short
        asked_for = {"raw": "acc_raw", "normalized": "acc_per_char"}.get(context.reading, metric)
        metric = asked_for if asked_for in _READINGS and not lettered else "acc_raw"
        run.protocol["scoring"] = Scoring.LETTERS if lettered else Scoring.TEXT
        run.protocol["reading"] = _READINGS[metric][0]
    else:
        run.protocol["scoring"], lettered = Scoring.GENERATED, True

    def answer(row: Fields) -> Record:
        name, label, outputs = row[field], row.get("label"), row["model_output"]
        query, endings = requests.get(row["doc_id"], ("", {}))
        if not ranked:
            item = item_of_prompt(task, name, query, label, context.n_options)
            found, reply = outputs[0].get("model_answer"), outputs[0].get("continuation")
            return Record(item, row["metrics"], None if found is None else str(found), reply)
        question, options = without_options(re.sub(r"\s*Answer:\Z", "", query))
        if not lettered:
            question = re.sub(r"\AQuestion:\s*|\s*Answer:\Z", "", query)
            options = tuple(text for _, text in sorted(endings.items()))
        key, n = label if type(label) is int else NO_KEY, len(outputs)
        options = options if options and len(options) == n and len(set(options)) > 1 else None
        item = Item(task, str(name), key, n, lettered, question or None, options, task, name)
        scores = [float(_READINGS[metric][1](output)) for output in outputs]
        return Record(item, {metric: row["metrics"].get(metric)}, scores=scores)

    run.metrics = {metric: Metric((summary.get("metrics") or {}).get(metric))}
    return grade(run, map(answer, rows), context)


FORMAT = Format(
    "OLMES",
    having("native_id metrics model_output"),
    read_predictions,
    having("task_config metrics", "native_id doc task_name", "all_primary_scores"),
    "*-predictions.jsonl",
    lambda file, row: [_describe(file, "", row)] if file.path.match("task-*-metrics.json") else [],
)
