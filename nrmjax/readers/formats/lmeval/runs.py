"""Which LLM, task and protocol an lm-eval samples file belongs to. Its records do not say."""

import functools
import re
from typing import Any

from nrmjax.readers.record import Run
from nrmjax.text import jsonio
from nrmjax.text.sources import Source

STAMP = re.compile(r"\d{4}-\d\d-\d\d[T _]\d\d[-:_]\d\d[-:_]\d\d(?:\.\d+)?")
_NAMED_BY = ("peft", "delta", "pretrained", "model", "path", "engine")
_WEIGHTS = ("subfolder", "gguf_file", "load_in_4bit", "load_in_8bit", "quantization", "autogptq")


def time_in(text: str) -> str:
    """The digits of a timestamp, which sort alike whatever the separators."""
    found = STAMP.search(text)
    return re.sub(r"\D", "", found[0]) if found else ""


@functools.lru_cache(8)
def _results(source: Source) -> dict[str, Any]:
    with jsonio.cursor(source) as walk:
        if walk.peek() != "{":
            return {}
    found = jsonio.header(source, without="samples")
    return found if isinstance(found.get("results"), dict) else {}


def _arguments(given: Any) -> dict[str, Any]:
    if isinstance(given, dict):
        return given
    pairs = (part.partition("=") for part in str(given or "").split(","))
    return {name.strip(): value.strip() for name, _, value in pairs if value}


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
        arguments = str((results.get("config") or {}).get("model_args"))
        # Early versions overwrite results.json, which may then describe another LLM.
        if prefix == re.sub("[/=]", "__", arguments) or (not prefix and len(matches) == 1):
            return results, name
    if matches:
        return {}, matches[0][1]
    old = re.fullmatch(rf"(?:{'|'.join(_NAMED_BY)})__(?:.*__)?[^_]+_(.+)", task)
    return {}, old[1] if old else task


def _guess(source: Source, task: str) -> str:
    stem = re.sub(r"\.jsonl?$", "", source.path.name)
    if stem.startswith(tuple(f"{name}__" for name in _NAMED_BY)):
        return stem.removesuffix(f"_{task}").partition("__")[2].replace("__", "/")
    return source.path.parent.name.replace("__", "/") or stem


def describe(source: Source, results: dict[str, Any], task: str) -> Run:
    config = results.get("config") or {}
    arguments = _arguments(config.get("model_args"))
    named = (arguments[name] for name in _NAMED_BY if arguments.get(name))
    model = results.get("model_name") if results.get("model_source") != "dummy" else None
    model = next(named, None) or model
    revision = arguments.get("revision") or config.get("model_revision")
    if model and revision and revision != "main":
        model = f"{model}@{revision}"
    run = Run(
        str(model or _guess(source, task)),
        task,
        "lm-eval",
        source.name,
        str(source.path),
        guessed=not model,
        time=time_in(source.path.name),
    )
    if not results:
        return run
    adapted = arguments.get("peft") or arguments.get("delta")
    run.identity = {
        "sha": str(config.get("model_sha") or "")[:8] or None,
        "dtype": str(config.get("model_dtype") or "").removeprefix("torch.") or None,
        "base": arguments.get("pretrained") if adapted else None,
        "thinking": str(arguments.get("enable_thinking", "")),
        **{name: str(arguments.get(name) or "").removeprefix("False") for name in _WEIGHTS},
    }
    settings = task_settings(results, task)
    run.protocol = {
        "shots": (results.get("n-shot") or {}).get(task, settings.get("num_fewshot")),
        "task_version": (results.get("versions") or {}).get(task),
    }
    if "chat_template" in results:  # an API applies its own, which is logged as ""
        run.protocol |= {
            "chat_template": results["chat_template"] is not None,
            "fewshot_as_multiturn": bool(results.get("fewshot_as_multiturn")),
            "system_instruction": results.get("system_instruction") or "",
        }
    return run


def task_settings(results: dict[str, Any], task: str) -> dict[str, Any]:
    return (results.get("configs") or {}).get(task) or {}


def stated(results: dict[str, Any], task: str, metric: str | None, name: str) -> tuple[Any, Any]:
    """The task's accuracy under one metric and filter, and the number of items behind it."""
    scores = (results.get("results") or {}).get(task) or {}
    size = ((results.get("n-samples") or {}).get(task) or {}).get("effective")
    return scores.get(f"{metric},{name}"), size
