"""Inspect logs: one JSON document, or an `.eval` zip file with a member per sample."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source, open_zip
from nrmjax.readers.context import Context
from nrmjax.readers.formats import provenance
from nrmjax.readers.formats.documents import asked, group_reader, has_media, key_of, without_options
from nrmjax.readers.formats.grading import Format, choose_filter, grade
from nrmjax.readers.formats.metrics import number
from nrmjax.readers.formats.provenance import fingerprint, measured, seeds, settings, time_in
from nrmjax.readers.record import FAILED, NO_KEY, Item, Metric, Record, Run, Scoring
from nrmjax.readers.sheet import Sheet
from nrmjax.replies.completions import is_cut, text_of

HEADERS = ("header.json", "_journal/start.json")
_SHUFFLED = "Choices were shuffled"
_VALUES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# Tasks set these for themselves, so one LLM has other values on other tasks.
_SET_BY_TASKS = (
    *("max_tokens", "temperature", "top_p", "top_k", "stop_seqs", "system_message"),
    *("response_schema", "parallel_tool_calls", "max_tool_output", "internal_tools"),
)


def read_json(source: Source, context: Context) -> Iterator[Sheet]:
    header = jsonio.load(source)
    return _sheets(source, header, source.numbered("sample", header.get("samples") or ()), context)


def read_eval(source: Source, context: Context) -> Iterator[Sheet]:
    def samples(members: dict[str, Source]) -> Iterator[Any]:
        names = [name for name in members if name.startswith("samples/")]
        for name in sorted(names, key=lambda n: re.sub(r"\d+", lambda m: m[0].zfill(20), n)):
            source.place = name
            if re.search(r"_epoch_\d+\.json\Z", name):
                yield from jsonio.records(members[name])
            elif re.search(r"_epoch_\d+/sample\.json\Z", name):
                yield _chunked(members[name])

    with open_zip(source) as members:
        header = jsonio.load(next(members[name] for name in HEADERS if name in members))
        yield from _sheets(source, header, samples(members), context)


def _chunked(shell: Source) -> dict[str, Any]:
    """A sample that is a folder. Each file of attachments is named by the number of its first."""
    (sample,) = jsonio.records(shell)
    if file := shell.siblings().get("metadata.json"):
        sample["metadata"] = jsonio.load(file)
    sample["attachments"] = {
        str(number): text
        for name, file in shell.folder(shell.path.parent / "attachments").items()
        for number, text in enumerate(jsonio.load(file), int(name.removesuffix(".json")))
    }
    return sample


def _steps(header: dict[str, Any]) -> list[dict[str, Any]]:
    """Each solver's arguments. Some versions log the deprecated ones under `kwargs`."""
    given = (step.get("params") or {} for step in header["plan"].get("steps") or ())
    return [{**(params.get("kwargs") or {}), **params} for params in given]


def _describe(source: Source, header: dict[str, Any]) -> Run:
    spec = header["eval"]
    arguments, model_args = spec.get("task_args") or {}, spec.get("model_args") or {}
    config = {**(spec.get("model_generate_config") or {}), **(header["plan"].get("config") or {})}
    model = provenance.versioned(spec["model"], model_args.get("revision"))
    shots = (arguments.get(name) for name in ("fewshot", "few_shot", "n_shot", "shots"))
    steps, dataset = _steps(header), spec.get("dataset") or {}
    run = Run(model, str(spec["task"]), "Inspect", source.name, str(source.path))
    served = model_args | {"base_url": spec.get("model_base_url")}
    run.identity["Inspect's model"] = settings(served, "revision")
    run.identity["Inspect's config"] = settings(config, *_SET_BY_TASKS)
    run.task_settings["config"] = settings({name: config.get(name) for name in _SET_BY_TASKS})
    run.task_settings |= measured(solver=spec.get("solver"))
    run.time = time_in(str(spec.get("created")))
    run.protocol = {
        "shots": next((n for n in shots if type(n) is int), None),
        "task_version": spec.get("task_version"),
        "scoring": Scoring.GENERATED,
        "cot": any(step.get("cot") for step in steps) or bool(arguments.get("cot")),
        "prompt": fingerprint(config.get("system_message"), *(s.get("template") for s in steps)),
        "seed": seeds(config, model_args),
        "limit": (spec.get("config") or {}).get("limit"),
        "n_planned": len(dataset.get("sample_ids") or ()) or None,
        "n_task": dataset.get("samples"),
    }
    return run


def _text(value: Any, attachments: dict[str, str]) -> str:
    """Plain text from a string, a list of content blocks, or the last user message."""
    text = value if isinstance(value, str) else asked(value)
    return re.sub(r"attachment://(\w+)", lambda found: attachments.get(found[1], found[0]), text)


def _content(sample: dict[str, Any]) -> tuple[str | None, tuple[str, ...]]:
    """The question and options; the input may list them itself, if the target is a letter."""
    attachments = sample.get("attachments") or {}
    question = _text(sample["input"], attachments)
    options = tuple(_text(option, attachments) for option in sample.get("choices") or ())
    if not options and key_of(sample.get("target"), ()) >= 0:
        question, options = without_options(question)
    return None if has_media(sample["input"]) else question, options or ()


def _number(value: Any) -> Any:
    """A score as Inspect's own metrics count it."""
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    return _VALUES.get(value, _VALUES.get(value.lower(), value)) if type(value) is str else value


def _metrics(scores: dict[str, Any]) -> dict[str, Any]:
    """Each scorer's value by its name, or by their own names if it gives several."""
    found: dict[str, Any] = {}
    for scorer, score in scores.items():
        value = score.get("value")
        for name, part in (value if isinstance(value, dict) else {scorer: value}).items():
            found.setdefault(name, _number(part))
    return found


def _void(sample: dict[str, Any], score: dict[str, Any] | None) -> str | None:
    """Why an answer does not count, by the log's own marks."""
    if sample.get("invalidation"):
        return "the sample was invalidated"
    if sample.get("model_fallbacks"):
        return "a fallback model answered"
    if score is None:
        return FAILED if sample.get("error") else "the answer was not scored"
    if math.isnan(number(score.get("value"))) or score.get("reason") == "excluded":
        return "the sample was excluded from scoring"
    return None


def _record(run: Run, sample: dict[str, Any], scorer: str, steps: list[dict[str, Any]]) -> Record:
    scores, task = sample["scores"], str(run.benchmark)
    score, (question, options) = scores[scorer], _content(sample)
    # The solver's own shuffle shows one order and logs another, logprobs excepted.
    shuffled = str(score.get("explanation")).startswith(_SHUFFLED)
    shuffled = shuffled or any(step.get("shuffle") for step in steps)
    several = any(step.get("multiple_correct") for step in steps)
    key = key_of(sample["target"], options) if options and not several else NO_KEY
    name, about = sample["id"], sample.get("metadata")
    text = (question, options or None, task, name, None, *group_reader(about)(about))
    item = Item(task, str(name), key, len(options), not shuffled, *text)
    metrics = _metrics({scorer: score} | (scores if key == NO_KEY else {}))
    answer, value = score.get("answer"), score.get("value")
    if value in ("C", "P", "I", "N"):  # these say which way is better
        run.metrics[scorer] = run.metrics.get(scorer, Metric())._replace(higher_is_better=True)
    judged = key != NO_KEY and scorer != "choice" and value != "N"
    judged = judged and (answer is None or scorer.startswith("model_graded"))
    said = "" if value == "N" else None if judged or key == NO_KEY else str(answer or "")
    replies = (sample.get("output") or {}).get("choices")
    if not replies or shuffled or score.get("reason") == "zeroed":
        return Record(item, metrics, said, judged=judged)
    reply = _text(text_of(replies[0]), sample.get("attachments") or {})
    more = {"listed": replies[0].get("logprobs"), "cut": is_cut(replies[0]), "judged": judged}
    return Record(item, metrics, said, reply, **more)


def _sheets(
    source: Source, header: dict[str, Any], samples: Iterable[Any], context: Context
) -> Iterator[Sheet]:
    header = {**header, "plan": header.get("plan") or {}}
    run, results, steps = _describe(source, header), header.get("results") or {}, _steps(header)
    run.size, declared = results.get("total_samples"), results.get("headline") or {}
    wanted = context.wanted("filter", run)
    names = [wanted] if wanted else [declared.get("score"), declared.get("scorer")]
    names += [scorer.get("name") for scorer in header["eval"].get("scorers") or ()]
    run.metrics = dict.fromkeys(filter(None, names), Metric())
    for entry in results.get("scores") or ():
        if entry.get("reducer") in (None, "mean") and (means := entry.get("metrics")):
            total = (means.get("accuracy") or means.get("mean") or {}).get("value")
            run.metrics[entry.get("name")] = Metric(total)
    records, scorer, verdicts = [], "", defaultdict(dict)
    for sample in samples:
        first = {"choice": sample["score"]} if sample.get("score") else {}  # early logs had one
        sample["scores"] = scores = sample.get("scores") or first
        order = (wanted, "choice", declared.get("scorer"), *scores)
        scorer = scorer or next((str(name) for name in order if name in scores), "")
        if reason := _void(sample, scores.get(scorer)):
            context.account.leave_out(run, reason)
            continue
        for name, score in scores.items():
            verdicts[name][len(records)] = _number(score.get("value"))
        records.append(_record(run, sample, scorer, steps))
    source.place = None
    binary = {n: v for n, v in verdicts.items() if all(x in (0, 1) for x in v.values())}
    if len(verdicts) > 1 and not context.wanted("metric", run):
        rivals = verdicts if wanted or scorer not in binary else binary
        run.protocol["filter"] = choose_filter(run, rivals, scorer, context)
    if (status := header.get("status", "started")) != "success":
        text = f"These runs did not finish (status {status!r}); read as far as they go"
        context.account.warn(text, source.name)
        context.account.gap("truncated", run, f"The run did not finish: its status is {status!r}.")
    yield from grade(run, records, context)


def _is_log(row: dict[str, Any]) -> bool:
    return isinstance(row.get("eval"), dict) and {"task", "model"} <= row["eval"].keys()


FORMAT, ZIPPED = (Format("Inspect", _is_log, read) for read in (read_json, read_eval))
