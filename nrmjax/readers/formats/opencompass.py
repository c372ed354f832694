"""OpenCompass's `predictions/<model>/<task>.json`, with the details of its `results/`."""

import itertools
import math
import os
import re
from collections.abc import Iterator
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.documents import asked, field_of, item_of_prompt
from nrmjax.readers.formats.grading import Format, grade
from nrmjax.readers.formats.provenance import time_in
from nrmjax.readers.record import NO_KEY, Fields, Item, Metric, Record, Run, Scoring, Skip
from nrmjax.readers.sheet import Sheet

_LABEL = "label: "
_ACCURACY = re.compile(r"accuracy( \(\d+ runs average\))?")
_PERPLEXITY = "whole-prompt perplexity"


def is_predictions(row: Fields) -> bool:
    name, first = next(iter(row.items()), ("", None))
    fields = first.keys() if isinstance(first, dict) and name.isdecimal() else set()
    return "prediction" in fields and ("origin_prompt" in fields or "in-context examples" in fields)


def is_results(row: Fields) -> bool:
    details = row.get("details")
    first = details.get("0") if isinstance(details, dict) else None
    first = details[0] if isinstance(details, list) and details else first
    marks = {"example_abbr", "origin_prediction", "origin_prompt", "refr"}
    return isinstance(first, dict) and bool(first.keys() & marks)


def _parts(source: Source) -> tuple[str, list[Source]]:
    """The task and its files. It may have been cut into `<task>_<k>.json`, each from "0"."""
    stem, siblings = source.path.name.removesuffix(".json"), source.siblings()
    task, _, number = stem.rpartition("_")
    names = (f"{task}_{k}.json" for k in itertools.count())
    parts = [siblings[name] for name in itertools.takewhile(siblings.__contains__, names)]
    if not number.isdecimal() or not parts or (len(parts) < 2 and number == "0"):
        return stem, [source]
    if int(number) >= len(parts):
        raise Skip("an earlier part of its task is missing, so its ids are unknown", loud=True)
    if number != "0":
        raise Skip(f"it is read with {task}_0.json")
    return task, parts


def _details(results: Fields, total: Any) -> tuple[list[Fields], bool]:
    """The evaluator's view of each prediction, and whether the evaluator was a judge."""
    details = results.get("details") or []
    if isinstance(details, dict):
        details = [entry for name, entry in details.items() if name.isdecimal()]
    if details and "example_abbr" in details[0]:  # each item has a list over the repeats
        times = max(len(value) for value in details[0].values() if isinstance(value, list))
        details = [
            {name: v[k] for name, v in entry.items() if isinstance(v, list) and len(v) > k}
            for k in range(times)
            for entry in details
        ]
    # A judge's details hold its own prompt and reply, in which A stands for right.
    judged = bool(details) and "origin_prompt" in details[0] and "prediction" in details[0]
    marks = [entry.get("predictions", 0) == entry.get("references") for entry in details]
    if judged:
        marks = [re.findall("[AB]", str(entry.get("prediction")))[:1] == ["A"] for entry in details]
    if marks and total is not None and math.isclose(total, sum(marks) / len(marks), abs_tol=1e-4):
        details = [{"correct": mark} | entry for mark, entry in zip(marks, details, strict=True)]
    return details, judged


def _period(rows: list[Fields]) -> int:
    """The number of items. Repeats ask them all again, in order."""
    asks = [repr([row.get("origin_prompt"), row.get("gold")]) for row in rows]
    sizes = (n for n in range(2, len(asks) // 2 + 1) if asks[n] == asks[0] != asks[1])
    return next((n for n in sizes if asks[n:] == asks[:-n]), len(asks))


def _ranked(task: str, name: int, row: Fields, gold: Any) -> tuple[Item, int]:
    """An item whose labels were ranked by perplexity. That is no probability of an option."""
    tried = {key.removeprefix(_LABEL): row[key] for key in row if key.startswith(_LABEL)}
    names, texts = list(tried), [asked(entry["testing input"]) for entry in tried.values()]
    shared = os.path.commonprefix(texts)  # noqa: RUF071
    item = item_of_prompt(task, name, shared, "A", len(names))
    if item.options is None or len(item.options) != len(names):
        options = tuple(text[len(shared) :].strip() for text in texts)
        item = item._replace(question=shared.strip() or None, options=options, positional=False)
    key = names.index(str(gold)) if str(gold) in names else NO_KEY
    return item._replace(key=key, n_options=len(names)), names.index(str(row["prediction"]))


def _describe(source: Source, task: str) -> Run:
    folder = source.path.parent
    run = Run(folder.name, task, "OpenCompass", source.name, str(source.path))
    run.guessed = folder.parent.name not in ("predictions", "results")
    run.time, run.protocol = time_in(folder.parent.parent.name), {"scoring": Scoring.GENERATED}
    return run


def read_predictions(source: Source, context: Context) -> Iterator[Sheet]:
    folder, (task, parts) = source.path.parent, _parts(source)
    file = source.folder(folder.parent.parent / "results" / folder.name).get(f"{task}.json")
    run, results = _describe(source, task), context.totals(file)
    rows = [row for part in parts for whole in jsonio.records(part) for row in whole.values()]
    percent = next((v for k, v in results.items() if _ACCURACY.fullmatch(k)), None)
    run.metrics = {"accuracy": Metric(percent / 100 if isinstance(percent, int | float) else None)}
    (details, judged), size = _details(results, run.metrics["accuracy"].total), _period(rows)
    run.size = len(details) or (len(rows) if results else None)

    def records() -> Iterator[Record]:
        for place, row in enumerate(source.numbered("prediction", rows)):
            detail, name = details[place] if place < len(details) else {}, place % size
            gold = row.get("gold", field_of(detail, "references", "refr", "answer"))
            verdict = field_of(detail, "correct", "is_correct", "cascade_correct")
            metrics = {} if verdict is None else {"accuracy": verdict}
            if any(field.startswith(_LABEL) for field in row):
                run.protocol["scoring"] = _PERPLEXITY
                item, choice = _ranked(task, name, row, gold)
                yield Record(item, metrics, choice=choice)
                continue
            item = item_of_prompt(task, name, row["origin_prompt"], gold, context.n_options)
            found, replies = field_of(detail, "parsed", "predictions", "pred"), row["prediction"]
            if isinstance(replies, list):  # several samples, of which the tool judged the set
                own = metrics if item.key == NO_KEY else {}
                yield from (Record(item, own, None, str(reply)) for reply in replies)
            else:
                said, keyed = None if found is None else str(found), item.key != NO_KEY
                by_judge = keyed and (judged or "llm_evaluation" in detail)
                yield Record(item, metrics, said, str(replies), judged=by_judge)

    return grade(run, records(), context)


FORMAT = Format(
    "OpenCompass",
    is_predictions,
    read_predictions,
    is_results,
    "predictions/",
    lambda source, row: [_describe(source, source.path.stem)],
)
