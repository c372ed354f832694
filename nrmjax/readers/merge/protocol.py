"""How runs were made, and whether they are comparable."""

import itertools
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nrmjax.errors import InputError, some
from nrmjax.readers.account import Account, listing
from nrmjax.readers.record import Run
from nrmjax.readers.sheet import Sheet

FIELDS = (
    *("shots", "chat_template", "fewshot_as_multiturn", "system_instruction", "task_version"),
    *("scoring", "reading", "cot", "filter", "metric", "range"),
)


def signature(run: Run) -> tuple[str, ...]:
    return tuple(map(str, map(run.protocol.get, FIELDS)))


def family(run: Run) -> str:
    """The same for runs that differ in nothing but their seeds and times."""
    made = (run.tool, run.benchmark, signature(run), run.protocol.get("prompt"))
    return repr((made, run.identity, run.task_settings))


def popularity(sheets: Sequence[Sheet]) -> dict[Run, int]:
    """For each run, the number of LLMs that took its benchmark under its protocol."""
    kinds = {s.run: (s.run.benchmark, signature(s.run)) for s in sheets if s.run.benchmark}
    takers = Counter(kind for _, kind in {(run.model, kind) for run, kind in kinds.items()})
    return {sheet.run: takers[kinds[sheet.run]] if sheet.run in kinds else 0 for sheet in sheets}


def describe(run: Run, benchmarks: Iterable[str]) -> list[dict[str, Any]]:
    """The entries of `Responses.runs` for a run whose answers went to these benchmarks."""
    if run.carried is not None:
        return [{**entry, "model": run.model} for entry in run.carried]
    known = {name: value for name, value in run.protocol.items() if value is not None}
    if identity := {group: dict(settings) for group, settings in run.identity.items()}:
        known["settings"] = identity
    decoding = ChainMap(*run.identity.values(), *run.task_settings.values())
    if decoding.get("temperature", "0") != "0" and decoding.get("do_sample") != "False":
        known["sampled"] = True
    return [
        {"model": run.model, "benchmark": name, "tool": run.tool, **known, "source": run.source}
        for name in benchmarks
    ]


def report_mismatches(runs: Sequence[Mapping[str, Any]], account: Account) -> None:
    """Warn where runs on one benchmark are known to differ."""
    found: defaultdict[tuple[str, ...], dict[str, dict[str, None]]] = defaultdict(dict)
    for run, field in itertools.product(runs, ("tool", *FIELDS)):
        if (value := run.get(field)) not in (None, "N/A", "table"):
            # Each tool numbers its own versions and names its own filters and metrics.
            scope = str(run.get("tool")) if field in ("task_version", "filter", "metric") else ""
            values = found[str(run.get("benchmark")), field.replace("_", " "), scope]
            values.setdefault(str(value).removesuffix(".0"), {})[run["model"]] = None
    for (benchmark, name, _), values in found.items():
        sides = [f"{v[:40] or 'none'} for {listing(list(values[v]), 3)}" for v in sorted(values)]
        if len(sides) > 1:
            account.warn(f"Runs differ in {name} ({'; '.join(sides)}), on", benchmark)


def report_unlikely(sheets: Sequence[Sheet], account: Account) -> None:
    for sheet in sheets:
        run, probs, choice = sheet.run, sheet.answers.probs, sheet.answers.choice
        if probs is not None and run.tool != "archive":
            rows = np.flatnonzero((choice >= 0) & (choice != probs.argmax(1)))
            if lower := int((probs[rows, choice[rows]] < probs[rows].max(1)).sum()):
                text = "Some answers given are not the most probable option, which counts instead"
                account.warn(text, f"{run.model} in {run.source} ({lower:,})")


def check_metric(sheets: Sequence[Sheet], wanted: object) -> None:
    """Refuse a metric that scored no task."""
    used = sorted({name for sheet in sheets if (name := sheet.run.protocol.get("metric"))})
    if isinstance(wanted, str) and wanted not in used:
        fix = f"They were scored by {some(used)}." if used else "It needs --tasks all and a log."
        raise InputError(f"metric: no task without options has a metric named {wanted!r}. {fix}")
