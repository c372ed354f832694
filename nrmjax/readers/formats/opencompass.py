"""OpenCompass's `predictions/<model>/<task>.json`, with the details of its `results/`."""

import math
import os
from collections.abc import Iterator
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats import graded
from nrmjax.readers.formats.documents import asked, item_of_prompt
from nrmjax.readers.formats.provenance import time_in
from nrmjax.readers.record import GENERATED, NO_KEY, Format, Item, Record, Run, Skip

Fields = dict[str, Any]

_LABEL = "label: "
_PERPLEXITY = "whole-prompt perplexity"


def is_predictions(row: Fields) -> bool:
    name, first = next(iter(row.items()), ("", None))
    fields = first.keys() if isinstance(first, dict) and name.isdecimal() else set()
    return "prediction" in fields and ("origin_prompt" in fields or "in-context examples" in fields)


def is_results(row: Fields) -> bool:
    details = row.get("details")
    first = (
        details.get("0")
        if isinstance(details, dict)
        else isinstance(details, list) and details and details[0]
    )
    return isinstance(first, dict) and bool(
        first.keys() & {"example_abbr", "origin_prediction", "refr"}
    )


def _shard(source: Source) -> tuple[str, int, int | None]:
    """The task; and if it was cut into `<task>_<k>.json`, each from "0", where this one starts."""
    stem, siblings = source.path.name.removesuffix(".json"), source.siblings()
    task, _, number = stem.rpartition("_")
    if not (number.isdecimal() and f"{task}_0.json" in siblings and f"{task}_1.json" in siblings):
        return stem, 0, None
    earlier = [siblings.get(f"{task}_{k}.json") for k in range(int(number))]
    if None in earlier:
        raise Skip("an earlier part of its task is missing, so its ids are unknown", loud=True)
    return task, sum(len(jsonio.load(file)) for file in earlier if file), int(number)


def _details(results: Fields) -> tuple[list[Fields], int]:
    """The evaluator's view of each prediction, and the number of items, which may be repeated."""
    details = results.get("details") or []
    if isinstance(details, dict):
        details = [entry for name, entry in details.items() if name.isdecimal()]
    if not (details and "example_abbr" in details[0]):
        # With no verdicts, equal strings are taken for right if that gives the stated accuracy.
        equal = [entry.get("predictions", 0) == entry.get("references") for entry in details]
        if equal and math.isclose(results.get("accuracy", -1), 100 * sum(equal) / len(equal)):
            details = [{"correct": e} | entry for e, entry in zip(equal, details, strict=True)]
        return details, len(details)
    times = max(len(value) for value in details[0].values() if isinstance(value, list))
    return [
        {
            name: values[k]
            for name, values in entry.items()
            if isinstance(values, list) and len(values) > k
        }
        for k in range(times)
        for entry in details
    ], len(details)


def _first(detail: Fields, *names: str) -> Any:
    return next((detail[name] for name in names if name in detail), None)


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


def read_predictions(source: Source, context: Context) -> Iterator[Record]:
    folder, (task, start, part) = source.path.parent, _shard(source)
    file = source.folder(folder.parent.parent / "results" / folder.name).get(f"{task}.json")
    results = jsonio.load(file) if file else {}
    details, size = _details(results)
    run = Run(folder.name, task, "OpenCompass", source.name, str(source.path))
    run.guessed, run.time = folder.parent.name != "predictions", time_in(folder.parent.parent.name)
    run.protocol = {"scoring": GENERATED}
    if not details:
        text = "OpenCompass's results have no details, so the replies are read here and unchecked"
        context.account.note(text, source.name)

    def answers() -> Iterator[graded.Graded]:
        with jsonio.cursor(source) as walk:
            for key in walk.members():
                row, place = walk.value(), start + int(key)
                detail = details[place] if place < len(details) else {}
                name = place % size if detail else place
                gold = row.get("gold", _first(detail, "references", "refr", "answer"))
                verdict = _first(detail, "correct", "is_correct", "cascade_correct")
                metrics = {} if verdict is None else {"accuracy": verdict}
                if any(field.startswith(_LABEL) for field in row):
                    run.protocol["scoring"] = _PERPLEXITY
                    item, choice = _ranked(task, name, row, gold)
                    yield graded.Graded(item, metrics, choice=choice)
                    continue
                item = item_of_prompt(task, name, row["origin_prompt"], gold, context.n_options)
                found, replies = _first(detail, "parsed", "predictions", "pred"), row["prediction"]
                if isinstance(replies, list):  # several samples, of which the tool judged the set
                    yield from (
                        graded.Graded(item, metrics if item.key == NO_KEY else {}, None, str(r))
                        for r in replies
                    )
                else:
                    yield graded.Graded(
                        item, metrics, None if found is None else str(found), str(replies)
                    )

    totals = {}
    if part is None and details and isinstance(percent := results.get("accuracy"), int | float):
        totals, run.stated = {"accuracy": percent / 100}, (None, len(details))
    return graded.records(run, answers(), context, (), totals)


FORMAT = Format(
    "OpenCompass",
    is_predictions,
    read_predictions,
    is_results,
    "predictions/",
)
