"""Inspect logs: one JSON document, or an `.eval` zip file with a member per sample."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from nrmjax.data.checks import WRONG
from nrmjax.data.errors import some
from nrmjax.readers.context import Context
from nrmjax.readers.formats import logprobs
from nrmjax.readers.formats.documents import without_options
from nrmjax.readers.formats.lmeval.runs import time_in
from nrmjax.readers.record import GENERATED, NO_KEY, RIGHT, Item, Record, Run, Skip, verdict
from nrmjax.text import jsonio, labels
from nrmjax.text.replies import by_text, choice_of_text
from nrmjax.text.sources import Source, open_zip

HEADERS = ("header.json", "_journal/start.json")
_SHUFFLED = "Choices were shuffled"
_VERDICTS = {"C": 1.0, "I": 0.0, "N": 0.0}


def read_json(source: Source, context: Context) -> Iterator[Record]:
    header = jsonio.header(source, without="samples")
    return _records(source, header, jsonio.elements_of(source, "samples"), context)


def read_eval(source: Source, context: Context) -> Iterator[Record]:
    def samples(members: dict[str, Source]) -> Iterator[Any]:
        names = [name for name in members if name.startswith("samples/")]
        for name in sorted(names, key=lambda n: re.sub(r"\d+", lambda m: m[0].zfill(20), n)):
            source.place = name
            yield jsonio.load(members[name])

    with open_zip(source) as members:
        header = jsonio.load(next(members[name] for name in HEADERS if name in members))
        yield from _records(source, header, samples(members), context)


def _steps(header: dict[str, Any]) -> list[dict[str, Any]]:
    """Each solver's arguments. Some versions log the deprecated ones under `kwargs`."""
    given = (step.get("params") or {} for step in header["plan"].get("steps") or ())
    return [{**(params.get("kwargs") or {}), **params} for params in given]


def _describe(source: Source, header: dict[str, Any]) -> Run:
    spec = header["eval"]
    arguments, model_args = spec.get("task_args") or {}, spec.get("model_args") or {}
    config = {**(spec.get("model_generate_config") or {}), **(header["plan"].get("config") or {})}
    model = str(spec["model"])
    if model_args.get("revision") not in (None, "main"):
        model += f"@{model_args['revision']}"
    shots = (arguments.get(name) for name in ("fewshot", "few_shot", "n_shot", "shots"))
    steps = _steps(header)
    return Run(
        model,
        str(spec["task"]),
        "Inspect",
        source.name,
        str(source.path),
        identity={
            "path": str(model_args.get("model_path") or ""),
            **{
                name: str(config.get(name) or "")
                for name in ("reasoning_effort", "reasoning_tokens")
            },
        },
        protocol={
            "shots": next((n for n in shots if type(n) is int), None),
            "task_version": spec.get("task_version"),
            "scoring": GENERATED,
            "cot": any(step.get("cot") for step in steps) or bool(arguments.get("cot")),
        },
        time=time_in(str(spec.get("created"))),
    )


def _text(value: Any, attachments: dict[str, str]) -> str:
    """Plain text from a string, a list of content blocks, or the last user message."""
    if isinstance(value, str):
        if value.startswith("attachment://"):
            return attachments.get(value.removeprefix("attachment://"), value)
        return value
    asked = [part for part in value if part.get("role") == "user"]
    if asked:
        return _text(asked[-1]["content"], attachments)
    return "\n".join(_text(part["text"], attachments) for part in value if "text" in part)


def _has_media(value: Any) -> bool:
    blocks = (m["content"] for m in value if isinstance(m, dict) and isinstance(m["content"], list))
    return any(part.get("type") != "text" for content in blocks for part in content)


def _key(target: Any, options: tuple[str, ...]) -> int:
    if isinstance(target, list):
        if len(target) != 1:
            return NO_KEY
        target = target[0]
    index = labels.letter(str(target))
    return by_text(str(target), options) if index is None else index


def _content(sample: dict[str, Any]) -> tuple[str | None, tuple[str, ...]]:
    """The question and options; the input may list them itself, if the target is a letter."""
    attachments = sample.get("attachments") or {}
    question = _text(sample["input"], attachments)
    options = tuple(_text(option, attachments) for option in sample.get("choices") or ())
    if not options and _key(sample.get("target"), ()) >= 0:
        question, options = without_options(question)
    # Text that leans on a picture does not identify its item.
    return None if _has_media(sample["input"]) else question, options or ()


def _answer(score: dict[str, Any], scorer: str, options: tuple[str, ...]) -> tuple[int, float]:
    """The choice that a score records, and its verdict."""
    value, answer = score.get("value"), score.get("answer")
    stated = _VERDICTS.get(value, math.nan) if isinstance(value, str) else verdict(value)
    if answer is None and value != "N" and stated in (0, 1) and scorer != "choice":
        return RIGHT if stated else WRONG, stated
    return choice_of_text(str(answer or ""), len(options), options), stated


def _scorer(source: Source, scores: dict[str, Any], wanted: str | None) -> str:
    if wanted and len(scores) > 1 and wanted not in scores:
        raise source.error(f"no scorer is named {wanted!r}. It has {some(scores)}.")
    return next(name for name in (wanted, "choice", *scores) if name in scores)  # type: ignore[return-value]


def _records(
    source: Source, header: dict[str, Any], samples: Iterable[Any], context: Context
) -> Iterator[Record]:
    header = {**header, "plan": header.get("plan") or {}}
    run, account = _describe(source, header), context.account
    task = str(run.benchmark)
    steps = _steps(header)
    if any(step.get("multiple_correct") for step in steps):
        raise Skip("not single-key multiple choice: several options may be right")
    always_shuffled = any(step.get("shuffle") for step in steps)
    scorer, optionless, found = "", 0, 0
    for sample in samples:
        question, options = _content(sample)
        if not options:
            optionless += 1
            if optionless >= 50 and not found:
                break
            continue
        found += 1
        # The first logs had one scorer, and so one `score`.
        scores = sample.get("scores") or (sample.get("score") and {"choice": sample["score"]})
        if not scores:
            account.leave_out(source.name, "the sample failed or was not scored")
            continue
        scorer = scorer if scorer in scores else _scorer(source, scores, context.filter)
        # The solver's own shuffle shows one order and logs another, logprobs excepted.
        shuffled = always_shuffled or str(scores[scorer].get("explanation")).startswith(_SHUFFLED)
        key, n, name = _key(sample["target"], options), len(options), sample["id"]
        item = Item(task, str(name), key, n, not shuffled, question, options, task, name)
        choice, stated = _answer(scores[scorer], scorer, options)
        replies = (sample.get("output") or {}).get("choices") or [{}]
        listed = None if shuffled or choice < 0 else replies[0].get("logprobs")
        values, bound = logprobs.option_scores(listed, choice, n, None)
        yield Record(run, item, choice, values, stated, bound)
    if not found:
        raise Skip("not multiple choice: no options" if optionless else "no samples were logged")
    for _ in range(optionless):
        account.leave_out(source.name, "no options")
    if (status := header.get("status", "started")) != "success":
        account.warn(
            f"These runs did not finish (status {status!r}); read as far as they go", source.name
        )
    results = header.get("results") or {}
    for entry in results.get("scores") or ():
        if entry.get("name") == scorer and entry.get("reducer") in (None, "mean"):
            accuracy = (entry.get("metrics") or {}).get("accuracy") or {}
            run.stated = (accuracy.get("value"), results.get("completed_samples"))
