"""Whether runs are comparable, and whether we read them as their tools did."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nrmjax.errors import InputError, some
from nrmjax.readers.account import Account, count, listing
from nrmjax.readers.record import Item, Run
from nrmjax.readers.sheet import Sheet

FIELDS = (
    *("shots", "chat_template", "fewshot_as_multiturn", "system_instruction", "task_version"),
    *("scoring", "reading", "cot", "filter", "metric"),
)


def signature(run: Run) -> tuple[str, ...]:
    return tuple(map(str, map(run.protocol.get, FIELDS)))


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
    return [
        {"model": run.model, "benchmark": name, "tool": run.tool, **known, "source": run.source}
        for name in benchmarks
    ]


def report_mismatches(runs: Sequence[Mapping[str, Any]], account: Account) -> None:
    """Warn where runs on one benchmark are known to differ."""
    found: defaultdict[tuple[str, str], defaultdict[str, dict[str, None]]]
    found = defaultdict(lambda: defaultdict(dict))
    for run in runs:
        for field in ("tool", *FIELDS):
            value = run.get(field)
            if value is None or value == "N/A" or (field == "tool" and value == "table"):
                continue
            text = str(value).removesuffix(".0") if field == "task_version" else str(value)
            # Each tool numbers its own versions and names its own filters and metrics.
            scope = str(run.get("tool")) if field in ("task_version", "filter", "metric") else ""
            found[str(run.get("benchmark")), f"{field}|{scope}"][text][run["model"]] = None
    for (benchmark, field), values in found.items():
        if len(values) > 1:
            sides = "; ".join(
                f"{v[:40] or 'none'} for {listing(list(who), 3)}"
                for v, who in sorted(values.items())
            )
            name = field.partition("|")[0].replace("_", " ")
            account.warn(f"Runs differ in {name} ({sides}), on", benchmark)


def check_accuracy(sheets: Sequence[Sheet], items: Sequence[Item], account: Account) -> None:
    """Hold our reading to the logs' own verdicts, answer by answer, and to their totals."""
    checked = agreed = totals = 0
    for sheet in sheets:
        run, right, verdicts = sheet.run, sheet.right, sheet.verdicts
        if (probs := sheet.answers.probs) is not None and run.tool != "archive":
            choice = sheet.answers.choice
            rows = np.flatnonzero((choice >= 0) & (choice != probs.argmax(1)))
            if lower := int((probs[rows, choice[rows]] < probs[rows].max(1)).sum()):
                text = "Some answers given are not the most probable option, which counts instead"
                account.warn(text, f"{run.model} in {run.source} ({lower:,})")
        if right is None or verdicts is None:
            continue
        known = ~np.isnan(verdicts)
        differ = len(disputed := sheet.item[known & (right != verdicts)])
        checked, agreed = checked + int(known.sum()), agreed + int(known.sum()) - differ
        name = run.source if run.benchmark else f"{run.source} › {run.model}"
        if differ:
            account.warn(
                "Accuracy as read does not match the log's own",
                f"{name} ({right[known].mean():.4f} against {verdicts[known].mean():.4f}; "
                f"{count(differ, 'answer')} of {known.sum():,}, such as item "
                f"{listing([items[number].id for number in disputed[:3]])})",
            )
        if (partial := sheet.answers.partial) is not None:
            right = np.where(np.isnan(partial), right, partial)
        stated, size = run.stated
        if isinstance(size, int) and len(right) < size:
            text = "Fewer answers than the run's totals cover, so those were not checked"
            account.note(text, f"{name} ({len(right):,} of {size:,})")
        elif isinstance(stated, int | float) and not differ and size in (None, len(right)):
            if abs(right.mean() - stated) < 1e-4:
                totals += 1
            elif size is None:
                text = "The run's total differs, and may cover more answers than the file holds"
                account.note(text, f"{name} ({right.mean():.4f} against {stated:.4f})")
            else:
                text = "Accuracy as read does not match the run's stated total"
                account.warn(text, f"{name} ({right.mean():.4f} against {stated:.4f})")
    if checked:
        also = f", and with {count(totals, 'stated total')}" if totals else ""
        account.note(
            f"Agrees with the logs' own scoring on {agreed:,} of {checked:,} answers{also}"
        )
    elif totals:
        account.note(f"Agrees with {count(totals, 'total')} that the logs state")


def check_metric(sheets: Sequence[Sheet], wanted: str | None) -> None:
    """Refuse a metric that scored no task."""
    used = sorted({name for sheet in sheets if (name := sheet.run.protocol.get("metric"))})
    if wanted and wanted not in used:
        fix = f"They were scored by {some(used)}." if used else "It needs --tasks all and a log."
        raise InputError(f"metric: no task without options has a metric named {wanted!r}. {fix}")
