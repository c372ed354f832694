"""Which LLM, task and protocol an lm-eval samples file belongs to. Its records do not say."""

import functools
import re
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.formats.provenance import (
    STAMP,
    arguments,
    fingerprint,
    measured,
    settings,
    time_in,
)
from nrmjax.readers.record import Run

_BACKENDS: dict[Any, str] = {"huggingface": "hf", "hf-auto": "hf"}
_NAMED_BY = ("peft", "delta", "pretrained", "model", "path", "engine")
_TEMPLATES = ("description", "doc_to_text", "gen_prefix")


@functools.lru_cache(8)
def _results(source: Source) -> dict[str, Any]:
    with jsonio.cursor(source) as walk:
        if walk.peek() != "{":
            return {}
    found = jsonio.header(source, without="samples")
    return found if isinstance(found.get("results"), dict) else {}


def find_results(source: Source) -> tuple[dict[str, Any], str]:
    """The results file of the same run, if there is one, and the task's name."""
    stem = re.sub(r"\.jsonl?$", "", source.path.name)
    stamp = STAMP.search(stem)
    task = (stem[: stamp.start()].rstrip("_") if stamp else stem).removeprefix("samples_")
    others = [
        other
        for name, other in source.siblings().items()
        if name.endswith(".json") and not name.startswith("samples_") and name != source.path.name
    ]
    if stamp:
        paired = (_results(other) for other in others if stamp[0] in other.path.name)
        return next(filter(None, paired), {}), task or stem
    matches = []
    for results in (_results(other) for other in others if other.path.name.startswith("result")):
        tasks = [name for name in results.get("results", ()) if f"_{task}".endswith(f"_{name}")]
        if tasks:
            matches.append((results, max(tasks, key=len)))
    for results, name in matches:
        prefix = task.removesuffix(name).removesuffix("_")
        given = str((results.get("config") or {}).get("model_args"))
        # Early versions overwrite results.json, which may then describe another LLM.
        if prefix == re.sub("[/=]", "__", given) or (not prefix and len(matches) == 1):
            return results, name
    if matches:
        return {}, matches[0][1]
    old = re.fullmatch(rf"(?:{'|'.join(_NAMED_BY)})__(?:.*__)?[^_]+_(.+)", task)
    return {}, old[1] if old else task


def _guess(source: Source, task: str, invented: Any) -> str:
    stem = re.sub(r"\.jsonl?$", "", source.path.name)
    if stem.startswith(tuple(f"{name}__" for name in _NAMED_BY)):
        return stem.removesuffix(f"_{task}").partition("__")[2].replace("__", "/")
    folder = source.path.parent
    return (folder.parent if folder.name == invented else folder).name.replace("__", "/") or stem


def describe(source: Source, results: dict[str, Any], task: str, *, generated: bool) -> Run:
    config = results.get("config") or {}
    given = arguments(config.get("model_args"))
    naming = next((name for name in _NAMED_BY if given.get(name)), "")
    model = logged = results.get("model_name")
    # With nothing to name the LLM by, the harness draws a name, and the same one every time.
    if "model_args" in config and str(logged) not in map(str, given.values()):
        model = None
    model = given[naming] if naming else model
    revision = given.get("revision") or config.get("model_revision")
    if model and revision and revision != "main":
        model = f"{model}@{revision}"
    run = Run(
        str(model or _guess(source, task, logged)),
        task,
        "lm-eval",
        source.name,
        str(source.path),
        guessed=not model,
        time=time_in(source.path.name),
    )
    if not results:
        return run
    hashes = {name: str(config.get(f"{name}_sha") or "")[:8] for name in ("model", "peft", "delta")}
    dtype = config.get("model_dtype")
    run.identity = measured(
        sha=hashes["model"], adapter=hashes["peft"] or hashes["delta"], dtype=dtype
    ) | measured(backend=_BACKENDS.get(config.get("model"), config.get("model")))
    if "model_args" in config:
        known = (naming, "revision" if model else "", "dtype" if dtype else "")
        run.identity["model_args"] = settings(given, *known)
        decoding = settings(arguments(config.get("gen_kwargs")))
        (run.identity if generated else run.task_settings)["gen_kwargs"] = decoding
    own = task_config(results, task)
    run.protocol = {
        "shots": (results.get("n-shot") or {}).get(task, own.get("num_fewshot")),
        "task_version": (results.get("versions") or {}).get(task),
        "prompt": fingerprint(*map(own.get, _TEMPLATES)) if "doc_to_text" in own else None,
    }
    if own.get("generation_kwargs") and not config.get("gen_kwargs"):
        run.task_settings["generation_kwargs"] = settings(own["generation_kwargs"], "until")
    if "chat_template" in results:  # an API applies its own, which is logged as ""
        instruction = {"system_instruction": results.get("system_instruction") or ""}
        run.task_settings["prompt"] = settings(instruction)
        run.task_settings |= measured(chat_template=str(results.get("chat_template_sha") or "")[:8])
        run.protocol |= {
            "chat_template": results["chat_template"] is not None,
            "fewshot_as_multiturn": bool(results.get("fewshot_as_multiturn")),
            **instruction,
        }
    return run


def task_config(results: dict[str, Any], task: str) -> dict[str, Any]:
    return (results.get("configs") or {}).get(task) or {}


def metrics_of(results: dict[str, Any], task: str) -> dict[str, dict[str, Any]]:
    """The task's metrics as it declares them, the headline first."""
    return {str(m.get("metric")): m for m in task_config(results, task).get("metric_list") or ()}


def totals(results: dict[str, Any], task: str, name: str) -> tuple[dict[str, Any], Any]:
    """Under one filter, each metric that is a mean over the items; and their number."""
    declared = metrics_of(results, task)
    means = {
        metric: value
        for key, value in ((results.get("results") or {}).get(task) or {}).items()
        if (metric := key.removesuffix(f",{name or 'none'}")) != key
        and declared.get(metric, {}).get("aggregation", "mean") in ("mean", "nanmean")
    }
    return means, ((results.get("n-samples") or {}).get(task) or {}).get("effective")
