"""HELM run folders: `scenario_state.json`, or else `display_predictions.json`."""

import re
from collections import defaultdict
from collections.abc import Iterator

from nrmjax.data.checks import UNPARSED
from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.grading import Format, grade, having
from nrmjax.readers.formats.provenance import measured, settings
from nrmjax.readers.record import FAILED, NO_KEY, Fields, Item, Metric, Record, Run, Scoring, Skip
from nrmjax.readers.sheet import Sheet
from nrmjax.replies import labels
from nrmjax.replies.answers import choice_of_text, in_reply
from nrmjax.replies.completions import is_cut

# A run does not say which of its many statistics is the headline. The first that it has is taken:
# those that only some scenarios compute, and then those that all do.
_HEADLINES = (
    *("chain_of_thought_correctness", "final_number_exact_match", "exact_match_indicator"),
    *("math_equiv_chain_of_thought", "math_equiv", "ifeval_strict_accuracy", "omni_math_accuracy"),
    *("bigcodebench_accuracy", "execution_accuracy", "program_accuracy", "pass", "test_avg"),
    *("f1_set_match", "rouge_2", "safety_score", "air_score", "toxic_frac", "squad_f1_score"),
    *("wildbench_score_rescaled", "f1_score", "quasi_exact_match", "exact_match"),
)
_TRANSLATION = re.compile(r"wmt|translat|covost|flores")  # which has the statistics of open answers
_DECODING = ("temperature", "max_tokens")
_NOT_THE_BENCHMARK = ("model=", "model_deployment=", "method=", "max_train_instances=")


def _describe(source: Source, given: Fields | None = None) -> tuple[Run, Fields]:
    siblings = source.siblings()
    spec = jsonio.load(siblings["run_spec.json"]) if "run_spec.json" in siblings else {}
    adapter: Fields = given or spec.get("adapter_spec") or {}
    name = spec.get("name") or source.path.parent.name
    scenario, _, arguments = name.partition(":")
    kept = [part for part in arguments.split(",") if not part.startswith(_NOT_THE_BENCHMARK)]
    in_name = dict(re.findall(r"[:,](model|method)=([^,]+)", name))
    method = adapter.get("method") or in_name.get("method", "multiple_choice_joint")
    model, task = adapter.get("model") or in_name.get("model"), ",".join(kept)
    task = re.sub(r",(?:model|method)=[^,]*", "", f"{scenario}:{task}".rstrip(":"))
    run = Run(str(model or source.path.parent.name), task, "HELM", source.name, str(source.path))
    run.guessed, run.identity = not model, measured(deployment=adapter.get("model_deployment"))
    run.task_settings["adapter"] = settings({n: adapter.get(n) for n in _DECODING})
    run.protocol = {
        "shots": adapter.get("max_train_instances"),
        "scoring": Scoring.TEXT if "separate" in method else Scoring.GENERATED,
        "cot": "chain_of_thought" in method,
        "limit": adapter.get("max_eval_instances"),
    }
    names = ("bleu_4",) * bool(_TRANSLATION.search(scenario)) + _HEADLINES
    if method.startswith("multiple_choice"):
        names = ("chain_of_thought_correctness" if run.protocol["cot"] else "exact_match",)
    run.metrics = {name: Metric(higher_is_better=name != "toxic_frac") for name in names}
    return run, {**adapter, "method": method}


def _item(run: Run, instance: Fields) -> Item:
    references = instance["references"]
    keys = [k for k, reference in enumerate(references) if "correct" in reference["tags"]]
    options = tuple(str(reference["output"]["text"]) for reference in references)
    task, name, key = str(run.benchmark), str(instance["id"]), keys[0] if len(keys) == 1 else NO_KEY
    text = (str(instance["input"]["text"]) or None, options, task, name)
    return Item(task, name, key, len(options), run.protocol["scoring"] == Scoring.GENERATED, *text)


def _wanted(run: Run, stats: Fields, context: Context) -> Fields:
    wanted = context.wanted("metric", run)
    return {name: value for name, value in stats.items() if name in run.metrics or name == wanted}


def _stats(source: Source, run: Run, context: Context) -> defaultdict[tuple[str, int], Fields]:
    """Each answer's scores, by item and trial."""
    file, found = source.siblings().get("per_instance_stats.json"), defaultdict(dict)
    for entry in jsonio.records(file) if file else ():
        plain = (stat for stat in entry["stats"] if not stat["name"].get("perturbation"))
        if not entry.get("perturbation"):
            stats = _wanted(run, {s["name"]["name"]: s.get("mean") for s in plain}, context)
            found[entry["instance_id"], entry.get("train_trial_index", 0)] |= stats
    return found


def _extract(pattern: str, reply: str) -> str:
    """Apply a run's pattern if it is a plain set of labels, as HELM's own are.

    Any other could take for ever to match, so the usual reading of a reply stands in for it.
    """
    if not re.search(r"[*+?{\\]", pattern) and pattern.count("(") < 3:
        match = re.search(pattern, reply)
        return "" if match is None else match[1 if match.groups() else 0]
    found = in_reply(reply, numbers=False)
    return reply[found[1]] if found else reply


def _joint(state: Fields, item: Item, adapter: Fields) -> int:
    reply = state["result"]["completions"][0]["text"].strip()
    if pattern := adapter.get("output_mapping_pattern"):
        reply = _extract(pattern, reply)
    mapping, options = state.get("output_mapping") or {}, item.options or ()
    if (text := mapping.get(reply)) in options:
        index = list(mapping).index(reply)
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


def _from_state(source: Source, run: Run, adapter: Fields, context: Context) -> Iterator[Record]:
    stats, calibrated = _stats(source, run, context), "calibrated" in adapter["method"]
    separate: defaultdict[tuple[Item, int], dict[tuple[int, bool], tuple[float, int]]]
    separate = defaultdict(dict)
    for state in source.numbered("request", jsonio.load(source)["request_states"]):
        if state["instance"].get("perturbation"):
            context.account.note("Perturbed copies of items are left out", source.name)
            continue
        if not (state.get("result") or {}).get("completions"):
            context.account.leave_out(run, FAILED)
            continue
        item, trial = _item(run, state["instance"]), state.get("train_trial_index", 0)
        reply, own = state["result"]["completions"][0], stats[item.id, trial]
        if not adapter["method"].startswith("multiple_choice"):
            item = item._replace(key=NO_KEY, options=None)
            yield Record(item, own, None, reply["text"], cut=is_cut(reply))
        elif item.positional:
            cut = run.protocol["cot"] and is_cut(reply)
            yield Record(item, own, None, reply["text"], _joint(state, item, adapter), cut=cut)
        else:
            k, baseline = state["reference_index"], state.get("request_mode") == "calibration"
            separate[item, trial][k, baseline] = _option_score(state, list(item.options or ())[k])
    usual = "calibrated" if calibrated else "normalized"
    reading = context.reading if context.reading in ("raw", "normalized") else usual
    for (item, trial), parts in separate.items():
        run.protocol["reading"] = reading
        if len(parts) != item.n_options * (1 + calibrated):
            context.account.leave_out(run, "some options were not scored")
            continue
        scores = []
        for k in range(item.n_options):
            total, length = parts[k, False]
            total -= parts[k, True][0] if reading == "calibrated" else 0
            scores.append(total / length if reading == "normalized" else total)
        yield Record(item, stats[item.id, trial] if reading == usual else {}, scores=scores)


def _from_display(source: Source, run: Run, adapter: Fields, context: Context) -> Iterator[Record]:
    instances = jsonio.records(source.siblings()["instances.json"])
    items = {row["id"]: _item(run, row) for row in instances if not row.get("perturbation")}
    for row in jsonio.records(source):
        if row.get("perturbation"):
            context.account.note("Perturbed copies of items are left out", source.name)
            continue
        item, reply = items[row["instance_id"]], row["predicted_text"]
        options, text = item.options or (), row.get("mapped_output")
        choice = options.index(text) if text in options else UNPARSED
        if not adapter["method"].startswith("multiple_choice"):
            item = item._replace(key=NO_KEY, options=None)
        elif row.get("reference_index") is not None and not item.positional:
            choice = int(row["reference_index"])
        elif options.count(text) > 1:
            choice = labels.position(labels.label(reply), len(options), None)
        elif choice == UNPARSED and run.protocol["cot"]:
            choice = choice_of_text(reply, len(options))
        choice = choice if 0 <= choice < len(options) else UNPARSED
        yield Record(item, _wanted(run, row.get("stats") or {}, context), None, reply, choice)


def read_run(source: Source, context: Context) -> Iterator[Sheet]:
    siblings, document = source.siblings(), jsonio.load(source)
    whole = "request_states" in document
    if not whole and "scenario_state.json" in siblings:
        raise Skip("scenario_state.json beside it says more")
    context.totals(siblings.get("run_spec.json"))
    if not whole and "instances.json" not in siblings:
        raise Skip("HELM's instances.json, which holds the keys, is not beside it", loud=True)
    run, adapter = _describe(source, document.get("adapter_spec") if whole else None)
    reader = _from_state if whole else _from_display
    return grade(run, reader(source, run, adapter, context), context)


FORMAT = Format(
    "HELM",
    having("request_states", "instance_id predicted_text"),
    read_run,
    having("instance_id stats", "scenario_spec", "input references"),
    "scenario_state.json",
    lambda source, row: [_describe(source)[0]] if "scenario_spec" in row else [],
)
