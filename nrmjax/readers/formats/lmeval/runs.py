"""Which LLM, task and protocol an lm-eval samples file belongs to. Its records do not say."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.formats import provenance
from nrmjax.readers.formats.provenance import STAMP, arguments, measured, public, seeds, settings
from nrmjax.readers.record import Metric, Run, Scoring

_BACKENDS: dict[Any, str] = {"huggingface": "hf", "hf-auto": "hf"}
_NAMED_BY = ("peft", "delta", "pretrained", "model", "path", "engine")
_TEMPLATES = ("description", "doc_to_text", "gen_prefix")


def is_results(row: Any) -> bool:
    """Whether this is a results file of the harness, or of lmms-eval."""
    if not isinstance(row, dict) or not isinstance(row.get("results"), dict):
        return False
    marks = {"configs", "n-shot", "model_args"} & {*row, *arguments(row.get("config"))}
    return bool(marks) or not row["results"]


def promised(source: Source, results: dict[str, Any]) -> Iterator[Run]:
    groups = {name for name, parts in (results.get("group_subtasks") or {}).items() if parts}
    tasks = results.get("configs") or results["results"].keys() - groups
    return (describe(source, results, task, generated=False) for task in sorted(tasks))


def find_results(source: Source) -> tuple[Source | None, str]:
    """The results file of the same run, if there is one, and the task's name."""
    stem = re.sub(r"\.jsonl?$", "", source.path.name)
    stamp = STAMP.search(stem)
    task = (stem[: stamp.start()].rstrip("_") if stamp else stem).removeprefix("samples_")
    files = [
        file
        for name, file in source.siblings().items()
        if name.endswith(".json") and not name.startswith("samples_") and name != source.path.name
        if (stamp[0] in name if stamp else name.startswith("result"))
        if is_results(jsonio.load(file))
    ]
    if stamp:
        return next(iter(files), None), task or stem
    matches = []
    for file in files:
        if tasks := [n for n in jsonio.load(file)["results"] if f"_{task}".endswith(f"_{n}")]:
            matches.append((file, max(tasks, key=len)))
    for file, name in matches:
        prefix = task.removesuffix(name).removesuffix("_")
        given = str((jsonio.load(file).get("config") or {}).get("model_args"))
        # Early versions overwrite results.json, which may then describe another LLM.
        if prefix == re.sub("[/=]", "__", given) or (not prefix and len(matches) == 1):
            return file, name
    old = re.fullmatch(rf"(?:{'|'.join(_NAMED_BY)})__(?:.*__)?[^_]+_(.+)", task)
    return None, matches[0][1] if matches else old[1] if old else task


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
    name = provenance.versioned(model, revision) if model else _guess(source, task, logged)
    run = Run(name, task, "lm-eval", source.name, str(source.path), guessed=not model)
    run.time = provenance.time_in(source.path.name)
    run.protocol = {"scoring": Scoring.GENERATED} if generated else {}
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
    prompt = provenance.fingerprint(*map(own.get, _TEMPLATES))
    file = str((own.get("metadata") or {}).get("config_source") or "").replace("\\", "/")
    custom = file.endswith((".yaml", ".yml")) and "lm_eval/tasks/" not in file
    run.protocol |= {
        "shots": (results.get("n-shot") or {}).get(task, own.get("num_fewshot")),
        "task_version": (results.get("versions") or {}).get(task),
        "prompt": prompt if "doc_to_text" in own else None,
        "seed": seeds(config, given, arguments(config.get("gen_kwargs"))),
        "limit": config.get("limit"),
        "gen_kwargs": (public(arguments(config.get("gen_kwargs"))) or None) if generated else None,
        "include_path": str(PurePath(file).parent) if custom else None,
        "custom_task": custom or None,
        "unsafe_code": own.get("unsafe_code") or None,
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


def declare(run: Run, results: dict[str, Any], name: str) -> None:
    """Give the run its size and its metrics under one filter. Only a mean is a total."""
    task = str(run.benchmark)
    listed = {str(m.get("metric")): m for m in task_config(results, task).get("metric_list") or ()}
    stated = (results.get("results") or {}).get(task) or {}
    directions = (results.get("higher_is_better") or {}).get(task) or {}
    ending = f",{name or 'none'}"
    for metric in (*listed, *(key.removesuffix(ending) for key in stated if key.endswith(ending))):
        own = listed.get(metric, {})
        mean = own.get("aggregation", "mean") in ("mean", "nanmean")
        higher = own.get("higher_is_better", directions.get(metric))
        run.metrics[metric] = Metric(stated.get(metric + ending) if mean else None, higher)
    if run.protocol.get("scoring") == Scoring.GENERATED:
        run.protocol["filter"] = name or None
    sizes = (results.get("n-samples") or {}).get(task) or {}
    run.size = sizes.get("effective")
    run.protocol |= {"n_planned": run.size, "n_task": sizes.get("original")}
