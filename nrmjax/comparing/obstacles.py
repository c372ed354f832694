"""An account of what two runs leave unjudged. Each entry bars a pass, unless it is allowed."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from nrmjax.data.credit import marks
from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError, some
from nrmjax.readers.merge.protocol import FIELDS

KINDS = ("missing", "skipped", "reruns", "filter", "protocol", "direction", "dead")
_OF_GAPS = {"truncated": "missing", "superseded": "reruns", "merged": "reruns"}
_OF_GAPS["other_filter"] = "filter"
_ADVICE = {
    "reruns": "Remove the other run, name it with --rename PATH=NAME, or give",
    "filter": "To follow the first, give",
    "direction": "Choose another with --metric, or take higher for better with",
}
_SETTINGS = ("tool", *FIELDS, "prompt", "spelling")
_DEAD, _ENOUGH = 0.01, 10  # a benchmark is dead if the baseline scores no more, on so many items

Mask = Bool[np.ndarray, " items"]


class Obstacle(NamedTuple):
    """It can be allowed if its `kind` is one of `KINDS`. `items` are those that it bears on."""

    kind: str
    text: str
    items: Mask

    def __str__(self) -> str:
        advice = f" {_ADVICE.get(self.kind, 'To judge without, give')} --allow {self.kind}."
        return self.text + advice * (self.kind in KINDS)


def allowed(allow: str | Collection[str]) -> list[str]:
    kinds = [allow] if isinstance(allow, str) else list(allow)
    if unknown := sorted(set(kinds) - set(KINDS)):
        raise InputError(f"allow takes {some(KINDS, 9)}, not {some(unknown)}.")
    return kinds


def _where(two: Responses, items: Mask) -> str:
    return some(dict.fromkeys(two.benchmark[items].tolist()), 3)


def unpaired(two: Responses, planned: Mask | None = None) -> Iterator[Obstacle]:
    """The items that a run lacks. `two` holds the baseline, then the candidate.

    The candidate should have the `planned` items, or else all of the baseline's.
    """
    asked, taken = two.choice != MISSING
    whose, wanted = ("the baseline's", asked) if planned is None else ("its plan's", planned)
    neither = ~asked & ~taken & np.isin(two.benchmark, two.benchmark[asked])
    for items, text in (
        (wanted & ~taken, f"It lacks {{:,}} of {whose} {wanted.sum():,} items"),
        (taken & ~asked, "The baseline lacks {:,} of its items"),
        (taken & asked & ~wanted, "Its plan leaves out {:,} of its answers"),
        (neither, "Neither run has an answer to {:,} of the items"),
    ):
        if items.any():
            yield Obstacle(
                "missing", f"{text.format(items.sum())}, in {_where(two, items)}.", items
            )


def was_read(gap: Mapping[str, Any], data: Responses) -> bool:
    """Whether some answers of the gap's file and task count all the same."""
    fields = ("model", "benchmark", "source")
    return any(all(gap.get(name) in (run.get(name), None) for name in fields) for run in data.runs)


def unread(data: Responses, models: Collection[str]) -> Iterator[Obstacle]:
    """The gaps that reading left in these LLMs' runs, or in runs of no known LLM: one per kind."""
    by_kind = defaultdict(list)
    for gap in data.gaps:
        if gap.get("model") in (*models, None):
            otherwise = "missing" if was_read(gap, data) else "skipped"
            by_kind[_OF_GAPS.get(gap.get("kind", ""), otherwise)].append(gap)
    for kind, gaps in by_kind.items():
        texts = [
            f"{gap.get('source') or gap.get('benchmark')}: {gap.get('detail')}" for gap in gaps
        ]
        more = [f"There are {len(texts) - 3:,} more like these."] * (len(texts) > 3)
        items = np.isin(data.benchmark, [str(gap.get("benchmark")) for gap in gaps])
        yield Obstacle(kind, " ".join(texts[:3] + more), items)


def unscored(data: Responses, margin: float, unparsed: str = "wrong") -> Iterator[Obstacle]:
    """Where a score could show no loss: its direction is unknown, or the first LLM has none."""
    directions = defaultdict(set)
    for run in (run for run in data.runs if run.get("metric")):
        directions[run.get("benchmark"), run["metric"]].add(run.get("higher_is_better"))
    for (benchmark, metric), stated in directions.items():
        items = (data.benchmark == benchmark) & data.scored
        if items.any() and stated not in ({True}, {False}, {True, None}):
            text = f"The logs do not settle whether more {metric!r} is better, in {benchmark!r}."
            yield Obstacle("direction", text, items)
    credit, counts = marks(data, unparsed)
    asked, task = data.choice != MISSING, np.unique(data.benchmark, return_inverse=True)[1]

    def in_task(values: np.ndarray) -> np.ndarray:
        return np.bincount(task, values)[task]

    if (void := asked.all(0) & (in_task(counts.all(0)) == 0)).any():
        yield Obstacle("dead", f"No pair of answers is parsed in {_where(data, void)}.", void)
    low = (in_task(asked[0]) >= _ENOUGH) & (in_task(credit[0]) <= _DEAD * in_task(counts[0]))
    spent = credit[0].sum() <= margin / 100 * counts[0].sum()
    dead = asked[0] & (low | spent | (in_task(data.answered[0]) == 0))
    if dead.any():
        text = f"The baseline scores {credit[0, dead].mean():.1%} in {_where(data, dead)}"
        yield Obstacle("dead", f"{text}, so it has nothing to lose there.", dead)


def protocols(two: Responses) -> tuple[list[Obstacle], list[str]]:
    """Each known difference in how the runs were made, and a note if just one says how."""
    values: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)
    for run in two.runs:
        for name in _SETTINGS:
            if (value := run.get(name)) not in (None, "N/A") and (name, value) != ("tool", "table"):
                text = str(value).removesuffix(".0")
                values[str(run.get("model")), str(run.get("benchmark")), name].add(text)
    differing, unknown = defaultdict(list), []
    for benchmark in sorted(set(two.benchmark[(two.choice != MISSING).all(0)].tolist())):
        sides = [[values[model, benchmark, name] for name in _SETTINGS] for model in two.models]
        for name, before, after in zip(_SETTINGS, *sides, strict=True):
            if before and after and before != after:
                old, new = (some(text[:60] for text in sorted(side)) for side in (before, after))
                text = f"{name.replace('_', ' ')} {new} where the baseline has {old}"
                differing["another prompt" if name == "prompt" else text].append(benchmark)
        if len({bool(side[_SETTINGS.index("shots")]) for side in sides}) > 1:
            unknown.append(benchmark)
    found = [
        Obstacle(
            "protocol",
            f"It was run with {text}, in {some(names, 3)}.",
            np.isin(two.benchmark, names),
        )
        for text, names in differing.items()
    ]
    note = "Only one of the two runs records how it was made, so they may differ in protocol"
    return found, [f"{note}, in {some(unknown, 3)}."] * bool(unknown)
