"""HELM run folders: `scenario_state.json`, or else `display_predictions.json`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats import graded
from nrmjax.readers.formats.provenance import measured, settings
from nrmjax.readers.record import (
    GENERATED,
    NO_KEY,
    TEXT_SCORES,
    Format,
    Item,
    NotChoice,
    Record,
    Run,
    Skip,
    verdict,
)
from nrmjax.replies import labels
from nrmjax.replies.answers import choice_of_text, in_reply
from nrmjax.replies.completions import is_cut

Fields = dict[str, Any]

_SCORES = ("chain_of_thought_correctness", "exact_match")
# A run does not say which of its many statistics is the headline. The first of these is taken.
_HEADLINES = (
    *("final_number_exact_match", "exact_match_indicator", "math_equiv_chain_of_thought"),
    *("math_equiv", "ifeval_strict_accuracy", "omni_math_accuracy", "bigcodebench_accuracy"),
    *("f1_score", "quasi_exact_match", "exact_match"),
)
_COMPANIONS = ({"instance_id", "stats"}, {"scenario_spec"}, {"input", "references"})
_NOT_THE_BENCHMARK = ("model=", "model_deployment=", "method=", "max_train_instances=")


def _describe(source: Source, context: Context, given: Fields | None = None) -> tuple[Run, Fields]:
    siblings = source.siblings()
    spec = jsonio.load(siblings["run_spec.json"]) if "run_spec.json" in siblings else {}
    adapter: Fields = given or spec.get("adapter_spec") or {}
    name = spec.get("name") or source.path.parent.name
    scenario, _, arguments = name.partition(":")
    kept = [part for part in arguments.split(",") if not part.startswith(_NOT_THE_BENCHMARK)]
    in_name = dict(re.findall(r"[:,](model|method)=([^,]+)", name))
    benchmark = f"{scenario}:{','.join(kept)}".rstrip(":")
    method = adapter.get("method") or in_name.get("method", "multiple_choice_joint")
    if not method.startswith("multiple_choice") and context.tasks != "all":
        raise NotChoice(f"its method is {method}")
    run = Run(
        str(adapter.get("model") or in_name.get("model") or source.path.parent.name),
        re.sub(r",(?:model|method)=[^,]*", "", benchmark),
        "HELM",
        source.name,
        str(source.path),
        guessed=not (adapter.get("model") or "model" in in_name),
        identity=measured(deployment=adapter.get("model_deployment")),
        task_settings={
            "adapter": settings({n: adapter.get(n) for n in ("temperature", "max_tokens")})
        },
        protocol={
            "shots": adapter.get("max_train_instances"),
            "scoring": TEXT_SCORES if "separate" in method else GENERATED,
            "cot": "chain_of_thought" in method,
        },
    )
    return run, {**adapter, "method": method}


def _item(run: Run, instance: Fields) -> Item:
    references = instance["references"]
    keys = [k for k, reference in enumerate(references) if "correct" in reference["tags"]]
    return Item(
        str(run.benchmark),
        str(instance["id"]),
        keys[0] if len(keys) == 1 else NO_KEY,
        len(references),
        run.protocol["scoring"] == GENERATED,
        str(instance["input"]["text"]) or None,
        tuple(str(reference["output"]["text"]) for reference in references),
        run.benchmark,
        str(instance["id"]),
    )


def _stats(source: Source, context: Context) -> dict[tuple[str, int], Fields]:
    """Each answer's scores, by item and trial."""
    file, wanted = source.siblings().get("per_instance_stats.json"), (*_SCORES, *_HEADLINES)
    found: defaultdict[tuple[str, int], Fields] = defaultdict(dict)
    for entry in jsonio.records(file) if file else ():
        for stat in () if entry.get("perturbation") else entry["stats"]:
            name = stat["name"]["name"]
            if (name in wanted or name == context.metric) and not stat["name"].get("perturbation"):
                found[entry["instance_id"], entry.get("train_trial_index", 0)][name] = stat.get(
                    "mean"
                )
    return found


def _open_questions(
    run: Run, answers: Iterable[tuple[Item, Fields, bool]], context: Context
) -> Iterator[Record]:
    wanted = (*_HEADLINES, context.metric)
    scored = (
        graded.Graded(
            item._replace(key=NO_KEY, options=None),
            {name: value for name, value in stats.items() if name in wanted},
            cut=cut,
        )
        for item, stats, cut in answers
    )
    return graded.records(run, scored, context, _HEADLINES)


def _extract(pattern: str, reply: str) -> str:
    """Apply a run's pattern if it is a plain set of labels, as HELM's own are.

    Any other could take for ever to match, so the usual reading of a reply stands in for it.
    """
    if not re.search(r"[*+?{\\]", pattern) and pattern.count("(") < 3:
        try:
            match = re.search(pattern, reply)
        except re.error as error:
            raise ValueError(f"output_mapping_pattern: {error}") from None
        return "" if match is None else match[1 if match.groups() else 0]
    found = in_reply(reply, numbers=False)
    return reply[found[1]] if found else reply


def _joint(state: Fields, item: Item, adapter: Fields) -> int:
    reply = state["result"]["completions"][0]["text"].strip()
    if pattern := adapter.get("output_mapping_pattern"):
        reply = _extract(pattern, reply)
    names = list(state.get("output_mapping") or ())
    if reply in names and state["output_mapping"][reply] in (item.options or ()):
        options, text = item.options or (), state["output_mapping"][reply]
        index = names.index(reply)
        return index if options[index : index + 1] == (text,) else options.index(text)
    reasoned = "chain_of_thought" in adapter["method"]
    return choice_of_text(reply, item.n_options) if reasoned else UNPARSED


def _option_score(state: Fields, text: str) -> tuple[float, int]:
    """The summed log-probability and number of the echoed prompt's tokens that spell the option."""
    total, used, left = 0.0, 0, len("".join(text.split()))
    for token in reversed(state["result"]["completions"][0]["tokens"]):
        total, used = total + token["logprob"], used + 1
        if (left := left - len("".join(token["text"].split()))) <= 0:
            break
    return total, max(used, 1)


def read_state(source: Source, context: Context) -> Iterator[Record]:
    with jsonio.cursor(source) as walk:
        adapter = walk.value() if next(walk.members()) == "adapter_spec" else None
    adapter = adapter or jsonio.header(source, without="request_states").get("adapter_spec")
    run, adapter = _describe(source, context, adapter)
    stats, calibrated = _stats(source, context), "calibrated" in adapter["method"]
    verdicts = {
        place: verdict(next((v[n] for n in _SCORES if n in v), None)) for place, v in stats.items()
    }
    opened: list[tuple[Item, Fields, bool]] = []
    separate: defaultdict[tuple[Item, int], dict[tuple[int, bool], tuple[float, int]]]
    separate = defaultdict(dict)
    for state in jsonio.elements_of(source, "request_states"):
        if state["instance"].get("perturbation"):
            context.account.leave_out(source.name, "a perturbed copy of an item")
            continue
        if not (state.get("result") or {}).get("completions"):
            context.account.leave_out(source.name, "the request failed")
            continue
        item, trial = _item(run, state["instance"]), state.get("train_trial_index", 0)
        reply = state["result"]["completions"][0]
        if not adapter["method"].startswith("multiple_choice"):
            opened.append((item, stats.get((item.id, trial), {}), is_cut(reply)))
        elif run.protocol["cot"] and is_cut(reply):
            yield Record(
                run, item, graded.read_reply(run, item, context, reply["text"], cut=True)[0]
            )
        elif item.positional:
            stated = verdicts.get((item.id, trial), math.nan)
            yield Record(run, item, _joint(state, item, adapter), (), stated)
        else:
            k, baseline = state["reference_index"], state.get("request_mode") == "calibration"
            separate[item, trial][k, baseline] = _option_score(state, list(item.options or ())[k])
    yield from _open_questions(run, opened, context)
    own = "calibrated" if calibrated else "normalized"
    reading = context.reading if context.reading in ("raw", "normalized") else own
    for (item, trial), parts in separate.items():
        run.protocol["reading"] = reading
        if len(parts) != item.n_options * (1 + calibrated):
            context.account.leave_out(source.name, "some options were not scored")
            continue
        scores = []
        for k in range(item.n_options):
            total, length = parts[k, False]
            total -= parts[k, True][0] if reading == "calibrated" else 0
            scores.append(total / length if reading == "normalized" else total)
        stated = verdicts.get((item.id, trial), math.nan) if reading == own else math.nan
        yield Record(run, item, MISSING, scores, stated)


def read_display(source: Source, context: Context) -> Iterator[Record]:
    siblings = source.siblings()
    if "scenario_state.json" in siblings:
        raise Skip("scenario_state.json beside it says more")
    if "instances.json" not in siblings:
        raise Skip("HELM's instances.json, which holds the keys, is not beside it", loud=True)
    run, adapter = _describe(source, context)
    instances = jsonio.records(siblings["instances.json"])
    items = {row["id"]: _item(run, row) for row in instances if not row.get("perturbation")}
    if not adapter["method"].startswith("multiple_choice"):
        rows = (row for row in jsonio.records(source) if not row.get("perturbation"))
        scored = ((items[row["instance_id"]], row.get("stats") or {}, False) for row in rows)
        yield from _open_questions(run, scored, context)
        return
    for row in jsonio.records(source):
        if row.get("perturbation"):
            context.account.leave_out(source.name, "a perturbed copy of an item")
            continue
        item = items[row["instance_id"]]
        options, text = item.options or (), row.get("mapped_output")
        choice = options.index(text) if text in options else UNPARSED
        if row.get("reference_index") is not None and not item.positional:
            choice = int(row["reference_index"])
        elif options.count(text) > 1:
            choice = labels.position(labels.label(row["predicted_text"]), len(options), None)
        elif choice == UNPARSED and run.protocol["cot"]:
            choice = choice_of_text(row["predicted_text"], len(options))
        choice = choice if UNPARSED <= choice < len(options) else UNPARSED
        stats = row.get("stats") or {}
        stated = next((stats[name] for name in _SCORES if name in stats), None)
        yield Record(run, item, choice, (), verdict(stated))


FORMAT = Format(
    "HELM",
    lambda row: {"instance_id", "predicted_text"} <= row.keys(),
    read_display,
    lambda row: any(fields <= row.keys() for fields in _COMPANIONS),
    "scenario_state.json",
)
