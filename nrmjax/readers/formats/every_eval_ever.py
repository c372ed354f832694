"""Every Eval Ever's `<uuid>_samples.jsonl`, with the aggregate `<uuid>.json` beside it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from nrmjax.data.checks import MISSING
from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.documents import field_of, item_of_prompt
from nrmjax.readers.formats.grading import Format, choose_filter, grade, having
from nrmjax.readers.formats.lmeval.keys import RULES, KeyEvidence, choose_rule
from nrmjax.readers.formats.provenance import seeds, settings, time_of
from nrmjax.readers.record import FAILED, NO_KEY, Fields, Metric, Record, Run
from nrmjax.readers.sheet import Sheet
from nrmjax.replies import labels
from nrmjax.replies.answers import by_text, choice_of_text
from nrmjax.replies.completions import is_cut

_NOT_SETTINGS = ("execution_command", "prompt_template", "eval_plan", "sandbox")


def _names(result: Fields) -> tuple[str, str, str]:
    """An aggregate result's task, its filter or scorer if it names one, and its metric."""
    name, config = str(result.get("evaluation_name")), result.get("metric_config") or {}
    about = f"{name} {config.get('evaluation_description')}"
    way = re.search(r"(?:(?:for|from) scorer |\(filter: )([^\s)]+)", about)
    task = re.sub(r"\A\S+ on (\S+) for scorer .*", r"\1", name)
    metric = config.get("metric_name") or str(config.get("evaluation_description") or "score")
    way = way[1] if way else "none"
    return task.removesuffix(f"/{way}"), way, metric.split()[0]


def _describe(source: Source, model: str, task: str, summary: Fields) -> Run:
    run = Run(model, task, "Every Eval Ever", source.name, str(source.path))
    run.time = time_of(summary.get("evaluation_timestamp"))
    if info := summary.get("model_info"):
        run.identity = {"model_info": settings(info, "name", "id", "developer")}
    return run


def _declare(run: Run, results: list[Fields], times: int) -> None:
    """Take the settings and metrics of the run's aggregate results. Items were asked `times`."""
    for result in results:
        config, metric = result.get("generation_config") or {}, result.get("metric_config") or {}
        given = (config.get("additional_details") or {}) | (config.get("generation_args") or {})
        plan = (given.get("eval_plan") or {}).get("config") or {}
        given |= {name: str(value).strip('"') for name, value in plan.items()}
        run.task_settings = {"generation_config": settings(given, *_NOT_SETTINGS)}
        run.protocol["seed"], score = seeds(given), result.get("score_details") or {}
        size = (score.get("uncertainty") or {}).get("num_samples")
        run.size = size * times if size and times > 1 and size < run.size else size or run.size
        low, high, lower = map(metric.get, ("min_score", "max_score", "lower_is_better"))
        bounded = all(isinstance(x, int | float) and math.isfinite(x) for x in (low, high))
        higher, bounds = None if lower is None else not lower, (low, high) if bounded else None
        run.metrics[_names(result)[2]] = Metric(score.get("score"), higher, bounds)


def _answers(rows: list[Fields], results: list[Fields]) -> dict[str, list[Fields]]:
    """A task's answers by filter or scorer. Each has a row per metric, joined here as `metrics`."""
    by_id = {result.get("evaluation_result_id"): _names(result)[1:] for result in results[::-1]}
    ways: defaultdict[str, list[Fields]] = defaultdict(list)
    latest: dict[tuple[str, str], Fields] = {}
    for row in rows:
        about, result = row.get("metadata") or {}, row.get("evaluation_result_id")
        way, metric = by_id.get(result) or ("none", str(result or "score").partition(":")[0])
        way, scores = str(about.get("filter") or way), row["evaluation"]
        earlier = latest.get(place := (way, str(row["sample_id"])))
        if earlier is None or metric in earlier["scored"]:
            latest[place] = earlier = row | {"metrics": {}, "scored": []}
            ways[way].append(earlier)
        earlier["scored"].append(metric)
        # Where lm-eval has no number for an answer, the converter writes 0.
        own = jsonio.value(about.get("lm_eval_metrics") or "")
        earlier["metrics"] |= own or {metric: scores.get("score", scores.get("is_correct"))}
    return ways


def _said(row: Fields, way: str) -> tuple[str | None, str | None, bool]:
    """What the tool extracted, the reply, and whether the log holds only a judge's word."""
    final = [entry for entry in row["answer_attribution"] if entry.get("is_terminal", True)]
    turns = [m.get("content") for m in row.get("messages") or () if m.get("role") == "assistant"]
    reply = field_of({"turn": turns[-1:]} | (row.get("output") or {}), "raw", "turn")
    reply = reply if isinstance(reply, str) else None
    if final:
        return str(final[-1]["extracted_value"]).replace("[invalid]", ""), reply, False
    if reply is None or not row.get("output") or "epoch" not in (row.get("metadata") or {}):
        return None, reply, reply is None or (bool(turns) and way not in ("choice", "none"))
    # For Inspect the converter writes the scorer's answer, or else the scorer's explanation.
    if labels.label(reply) or by_text(reply, row["input"].get("choices")) >= 0:
        return reply, None, False
    return ("", reply, False) if way == "choice" else (None, None, True)


def _records(run: Run, way: str, rows: list[Fields], context: Context) -> Iterator[Record]:
    def weigh(row: Fields) -> KeyEvidence:
        choices, said = row["input"]["choices"], _said(row, way)[0]
        choice = max(choice_of_text(said or "", len(choices), choices), MISSING)
        stated = next(iter(row["metrics"].values())) if choice >= 0 else None
        return KeyEvidence(field_of(row["input"], "reference"), choices, choice, stated)

    # A reference is whatever the converted tool had: a letter, an index or an option's text.
    listed = (weigh(row) for row in rows if len(set(row["input"].get("choices") or ())) > 1)
    rule, task = choose_rule(listed, run, context.count_from), str(run.benchmark)
    for row in rows:
        if row.get("error"):
            context.account.leave_out(run, FAILED)
            continue
        given, about = row["input"], row.get("metadata") or {}
        choices, target = given.get("choices"), field_of(given, "reference")
        lettered = bool(choices) and labels.are_labels(choices)
        # With labels for choices, the options' text is in the prompt.
        prompt = (given["raw"], "A" if lettered else target, context.n_options, about)
        item = item_of_prompt(task, row["sample_id"], *prompt)
        (said, reply, judged), choice = _said(row, way), MISSING
        if choices and len(set(choices)) == 1:  # the options were contexts, which are not kept
            item, judged = item._replace(key=NO_KEY), True
        elif choices:
            shown = item.options if len(item.options or ()) == len(choices) else None
            item = item._replace(
                key=RULES[rule](target, choices) if rule else NO_KEY,
                n_options=len(choices),
                options=shown if lettered else tuple(choices),
                positional=lettered or "lm_eval_metrics" not in about,
            )
            if said in choices and (lettered or not item.positional):
                choice = choices.index(said)
            # The converter keeps the likeliest option, which is not the one that acc_norm takes.
            judged = judged or ("acc_norm" in row["metrics"] and "acc" not in row["metrics"])
        yield Record(item, row["metrics"], said, reply, choice, cut=is_cut(about), judged=judged)


def read_samples(source: Source, context: Context) -> Iterator[Sheet]:
    file = source.siblings().get(re.sub(r"_samples\.jsonl?$", ".json", source.path.name))
    summary = context.totals(file if file and file.path != source.path else None)
    groups: defaultdict[tuple[str, str], list[Fields]] = defaultdict(list)
    for row in jsonio.records(source):
        way = (row.get("metadata") or {}).get("filter")
        groups[row["model_id"], row["evaluation_name"].removesuffix(f"/{way}")].append(row)
    for (model, task), rows in groups.items():
        run = _describe(source, model, task, summary)
        results = [r for r in summary.get("evaluation_results") or () if _names(r)[0] == task]
        ways = _answers(rows, results)
        verdicts = {
            way: dict(enumerate(next(iter(row["metrics"].values())) for row in own))
            for way, own in ways.items()
        }
        way = choose_filter(run, verdicts, min(ways, key=lambda name: name != "choice"), context)
        run.protocol["filter"], run.size = way if len(ways) > 1 else None, len(ways[way])
        epochs = {(row.get("metadata") or {}).get("epoch") for row in rows}
        _declare(run, [result for result in results if _names(result)[1] == way], len(epochs))
        yield from grade(run, _records(run, way, ways[way], context), context)


def _promised(source: Source, summary: Fields) -> Iterator[Run]:
    task = next((_names(result)[0] for result in summary["evaluation_results"]), "")
    yield _describe(source, str(summary["model_info"].get("id") or ""), task, summary)


FORMAT = Format(
    "Every Eval Ever",
    having("model_id input answer_attribution evaluation"),
    read_samples,
    having("model_info evaluation_results"),
    "*_samples.jsonl",
    _promised,
)
