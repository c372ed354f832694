"""A selection in the form that lm-eval's `--samples` takes."""

import shlex
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from nrmjax.data.errors import InputError, some
from nrmjax.data.matching.mmlu_pro import categories
from nrmjax.data.responses import Responses


class Samples(NamedTuple):
    """Sorted positions by task, the protocol's flags, and what to beware of."""

    by_task: dict[str, list[int]]
    flags: list[str]
    notes: list[str]

    def command(self, path: Path) -> str:
        """It names each task, since one of a group that has no samples would run in full."""
        words = ["lm_eval", "--model", "hf", "--model_args", "pretrained=YOUR_MODEL"]
        words += ["--tasks", ",".join(self.by_task), "--samples", str(path), *self.flags]
        return shlex.join([*words, "--log_samples", "--output_path", "short-runs"])


def lm_eval_samples(bank: Responses, selection: pd.DataFrame) -> Samples:
    """Only ids that lm-eval itself gave are positions in its tasks; other tools have their own."""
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
    used, unknown, notes = [], [], []
    for i in rows:
        own = [
            run
            for run in runs.get(bank.benchmark[i], ())
            if tasks[i] and run.get("benchmark") == tasks[i]
        ]
        if own and str(ids[i]).isdecimal():
            by_task[str(tasks[i])].add(int(str(ids[i])))
            used += own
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
    flags, doubts = _protocol(used)
    notes += doubts
    notes.append("Leave out --cache_requests: that cache would supply another subset's prompts.")
    # lm-eval logs the k-th index given as the id of the k-th question that it runs.
    return Samples({task: sorted(by_task[task]) for task in sorted(by_task)}, flags, notes)


def _protocol(runs: list[Any]) -> tuple[list[str], list[str]]:
    """The flags that repeat the fleet's runs."""
    shots, chat = ({run.get(name) for run in runs} - {None} for name in ("shots", "chat_template"))
    flags, notes = [], []
    if len(shots) == 1:
        flags += ["--num_fewshot", str(*shots)]
    elif shots:
        notes.append("The fleet's runs differ in shots, so each task's default applies.")
    if chat == {True}:
        flags.append("--apply_chat_template")
    elif True in chat:
        notes.append(
            "Part of the fleet used a chat template: add --apply_chat_template if you need one."
        )
    if any(shots):
        notes.append(
            "A task that samples its few-shot examples draws others for a subset than for the full "
            "task, which adds noise. Tasks with fixed examples, such as mmlu, are not affected."
        )
    return flags, notes
