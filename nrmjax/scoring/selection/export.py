"""A selection in the form that lm-eval's `--samples` takes."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from nrmjax.data.matching.mmlu_pro import categories
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, some

RUNS_FOLDER = "short-runs"


class Samples(NamedTuple):
    """Sorted positions by task, the commands that run them, and what to beware of."""

    by_task: dict[str, list[int]]
    commands: list[str]
    notes: list[str]


def lm_eval_samples(bank: Responses, selection: pd.DataFrame, path: Path) -> Samples:
    """The selection's positions, and commands that expect them as JSON at `path`.

    Only ids that lm-eval itself gave are positions in its tasks; other tools have their own.
    """
    chosen = set(zip(selection["benchmark"], selection["item"], strict=True))
    rows = [
        i for i, name in enumerate(zip(bank.benchmark, bank.items, strict=True)) if name in chosen
    ]
    runs = defaultdict(list)
    for run in bank.runs:
        if run.get("tool") == "lm-eval":
            runs[run.get("benchmark")].append(run)
    placed = {
        i: (f"mmlu_pro_{name}", range(k, k + absent + 1))
        for name, (items, absent) in categories(bank).items()
        for k, i in enumerate(items.tolist())
    }
    tasks, ids = (
        bank.item_info.get(name) or [None] * bank.n_items for name in ("source_task", "source_id")
    )
    by_task: defaultdict[str, set[int]] = defaultdict(set)
    unknown, notes = [], []
    for i in rows:
        if tasks[i] == bank.benchmark[i] and tasks[i] in runs and str(ids[i]).isdecimal():
            by_task[str(tasks[i])].add(int(str(ids[i])))
        elif i in placed:
            by_task[placed[i][0]].update(placed[i][1])
        else:
            unknown.append(f"{bank.benchmark[i]} › {bank.items[i]}")
    if unknown:
        raise InputError(
            f"{len(unknown):,} of the items have no position in an lm-eval task: the bank did "
            f"not get them from its logs: {some(unknown, 3)}. Use `nrmjax collect --items`."
        )
    if (extra := sum(map(len, by_task.values())) - len(rows)) > 0:
        notes.append(f"{extra} neighbours are added, where the bank knows a position only roughly.")
    commands, doubts = _commands({task: runs[task] for task in sorted(by_task)}, path)
    notes += doubts
    notes.append("The command needs lm-eval 0.4.10 or later.")
    notes.append("Leave out --cache_requests: that cache would supply another subset's prompts.")
    # lm-eval logs the k-th index given as the id of the k-th question that it runs.
    return Samples({task: sorted(by_task[task]) for task in sorted(by_task)}, commands, notes)


def _commands(runs: Mapping[str, list[Any]], path: Path) -> tuple[list[str], list[str]]:
    """One command for each protocol, since lm-eval's flags hold for all of a command's tasks.

    Each names its tasks, since one of a group that has no samples would run in full.
    """
    tasks_by_flags, mixed, notes = defaultdict(list), [], []
    for task, own in runs.items():
        # A run without its results file says nothing of its protocol.
        protocols = Counter(filter(None, map(_flags, own)))
        tasks_by_flags[max(protocols, key=protocols.__getitem__, default=())].append(task)
        if len(protocols) > 1:
            mixed.append(task)
    if mixed:
        notes.append(
            f"The fleet's runs of {some(mixed)} differ in shots, chat template, system instruction "
            "or decoding. The command repeats the commonest: change it if your LLM needs another."
        )
    if any(run.get("shots") for own in runs.values() for run in own):
        notes.append(
            "A task that samples its few-shot examples draws others for a subset than for the full "
            "task, which adds noise. Tasks with fixed examples, such as mmlu, are not affected."
        )
    start = ["lm_eval", "--model", "hf", "--model_args", "pretrained=YOUR_MODEL"]
    end = ["--log_samples", "--output_path", RUNS_FOLDER]
    return [
        shlex.join([*start, "--tasks", ",".join(tasks), "--samples", str(path), *flags, *end])
        for flags, tasks in tasks_by_flags.items()
    ], notes


def _flags(run: Mapping[str, Any]) -> tuple[str, ...]:
    """The flags that repeat a run's prompts and decoding, and that its task needs."""
    shots, multiturn = run.get("shots"), run.get("fewshot_as_multiturn")
    flags = [] if shots is None else ["--num_fewshot", str(shots)]
    if run.get("chat_template"):
        flags.append("--apply_chat_template")
        if multiturn is not None and shots != 0:  # left unsaid, a template turns it on
            flags += ["--fewshot_as_multiturn"] + ([] if multiturn else ["false"])
    if run.get("system_instruction"):
        flags += ["--system_instruction", str(run["system_instruction"])]
    if run.get("gen_kwargs"):
        flags += ["--gen_kwargs", json.dumps(run["gen_kwargs"], sort_keys=True)]
    if run.get("custom_task"):  # a saved bank holds no path
        flags += ["--include_path", str(run.get("include_path", "YOUR_TASKS"))]
    return (*flags, *["--confirm_run_unsafe_code"] * bool(run.get("unsafe_code")))
