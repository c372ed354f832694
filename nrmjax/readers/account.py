"""The short account of a read: what came in, what was left out, and what deserves a look."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nrmjax.data.responses import UNPARSED, Responses
from nrmjax.errors import some, warn
from nrmjax.readers.record import Run

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def count(n: int | np.integer, noun: str) -> str:
    return f"{n:,} {noun}" + ("" if n == 1 else "s")


def listing(entries: Sequence[str], limit: int = 5) -> str:
    more = f" and {len(entries) - limit:,} more" if len(entries) > limit else ""
    return ", ".join(entries[:limit]) + more


class Account:
    """Remarks are grouped by their text, so that a thousand files give a few lines."""

    def __init__(self) -> None:
        self.files: Counter[str] = Counter()
        self.checked: Counter[str] = Counter()
        self._gaps: list[tuple[str, Run, str]] = []
        self._notes: defaultdict[str, list[str]] = defaultdict(list)
        self._warnings: defaultdict[str, list[str]] = defaultdict(list)
        self._tallies: defaultdict[str, Counter[Run]] = defaultdict(Counter)
        self._faults: defaultdict[tuple[str, str], list[str]] = defaultdict(list)

    def note(self, text: str, *cases: str) -> None:
        self._notes[text].extend(cases)

    def warn(self, text: str, *cases: str) -> None:
        """Something that could change a result. It becomes a warning, not a line of the account."""
        self._warnings[text].extend(cases)

    def tally(self, text: str, name: str, example: str) -> None:
        """Count one answer towards a warning, which shows each file's first example."""
        self._faults[text, name].append(example)

    def gap(self, kind: str, run: Run, detail: str) -> None:
        """Record for `Responses.gaps` that a run was not read whole."""
        self._gaps.append((kind, run, detail))

    def carry(self, gaps: Iterable[Mapping[str, Any]], path: str) -> None:
        """Take over the gaps that the archive or long table at `path` holds."""
        for gap in gaps:
            model, source = str(gap.get("model") or ""), str(gap.get("source"))
            run = Run(model, gap.get("benchmark"), "archive", source, path)
            self.gap(str(gap.get("kind")), run, str(gap.get("detail")))

    def gaps(self) -> list[tuple[str, Run, str]]:
        return self._gaps + [
            ("skipped", run, f"{count(times, 'answer')} left out: {reason}.")
            for reason, runs in self._tallies.items()
            for run, times in runs.items()
        ]

    def described_gaps(self) -> list[dict[str, Any]]:
        fields = ("kind", "model", "benchmark", "source", "detail")
        gaps = ((k, run.model or None, run.benchmark, run.source, d) for k, run, d in self.gaps())
        return [dict(zip(fields, gap, strict=True)) for gap in dict.fromkeys(gaps)]

    def skip(self, name: str, reason: str, *, loud: bool = False) -> None:
        (self.warn if loud else self.note)(f"Skipped ({reason})", name)

    def skip_run(self, run: Run, reason: str, *, loud: bool = False) -> None:
        named = not run.benchmark or run.benchmark in run.source
        self.skip(run.source if named else f"{run.source} › {run.benchmark}", reason, loud=loud)
        self.gap("skipped", run, f"It was not read: {reason}.")

    def leave_out(self, run: Run, reason: str, times: int = 1) -> None:
        """Count answers of a run that are not read."""
        if times:
            self._tallies[reason][run] += times
            run.left_out += times

    def absorb(self, other: "Account") -> None:
        """Take over what a trial recorded."""
        for name in ("_notes", "_warnings", "_tallies"):
            for text, cases in getattr(other, name).items():
                getattr(self, name)[text] += cases
        self._gaps += other._gaps
        self.checked += other.checked

    def skipped(self) -> list[str]:
        """The lines that say what was not read."""
        lines = _lines(self._warnings) + self._remarks()
        return [line for line in lines if line.startswith(("Skipped", "Left out"))]

    def _remarks(self) -> list[str]:
        lines = _lines(self._notes)
        for reason, runs in self._tallies.items():
            names = listing(list(dict.fromkeys(run.source for run in runs)), 3)
            lines.append(f"Left out {count(runs.total(), 'record')} ({reason}): {names}")
        agreed, n, totals = (self.checked[name] for name in ("agreed", "answers", "totals"))
        parts = {f"{agreed:,} of {n:,} answers": n, count(totals, "stated total"): totals}
        if checked := " and ".join(filter(parts.get, parts)):
            lines.append(f"Agrees with the logs' own scoring on {checked}")
        return lines

    def deliver(self, data: Responses, *, quiet: bool) -> None:
        if not quiet:
            first, *rest = _summary(data, self.files) + self._remarks()
            lines = [first, *(f"  {line}" for line in rest)]
            text = "\n".join(_CONTROL.sub(lambda m: repr(m[0])[1:-1], line) for line in lines)
            print(text, file=sys.stderr, flush=True)
        for (text, name), examples in self._faults.items():
            self.warn(text, f"{len(examples):,} in {name} (such as {examples[0]})")
        for line in _lines(self._warnings):
            warn(line)


def _lines(remarks: dict[str, list[str]]) -> list[str]:
    return [
        f"{text}: {listing(list(dict.fromkeys(cases)), 8)}" if cases else text
        for text, cases in remarks.items()
    ]


def _summary(data: Responses, files: Counter[str]) -> list[str]:
    answered, unparsed = data.answered.sum(1), (data.choice == UNPARSED).sum(1)
    asked = answered + unparsed
    benchmarks = list(dict.fromkeys(data.benchmark.tolist()))
    origin = " from " + ", ".join(count(n, kind) for kind, n in files.items()) if files else ""
    vectors = int(data.has_probs.sum())
    lines = [
        f"Read {count(data.n_llms, 'LLM')} × {count(data.n_items, 'item')}{origin}",
        f"LLMs: {some(data.models, 4)}",
        f"Benchmarks: {some(benchmarks, 4)}",
        f"Coverage: {asked.sum() / data.choice.size:.1%} of cells; {vectors:,} with probabilities, "
        f"{answered.sum() - vectors:,} without, {unparsed.sum():,} unparsed",
    ]
    if (asked < data.n_items).any():
        fewest = [j for j in np.argsort(asked, kind="stable") if asked[j] < data.n_items]
        lines.append("Fewest items: " + listing([f"{data.models[j]} {asked[j]:,}" for j in fewest]))
    if unparsed.any():
        share = unparsed / np.maximum(asked, 1)
        worst = [j for j in np.argsort(-share, kind="stable") if unparsed[j]]
        lines.append("Unparsed: " + listing([f"{data.models[j]} {share[j]:.1%}" for j in worst], 8))
    if scored := int(data.scored.sum()):
        lines.append(f"Scored, without options: {count(scored, 'item')}")
    return lines
