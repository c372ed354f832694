"""What keeps a candidate from passing whatever its score: missing items, or another protocol."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from nrmjax.data.responses import MISSING, UNPARSED, Responses
from nrmjax.errors import some
from nrmjax.readers.merge.protocol import FIELDS

OBSTACLES = ("missing", "protocol")
_SETTINGS = ("tool", *FIELDS, "prompt", "spelling")

Mask = Bool[np.ndarray, " items"]


class Overlap(NamedTuple):
    """The baseline's items, those that the candidate lacks, and those that bar a pass."""

    asked: Mask
    missing: Mask
    barred: Mask
    obstacles: list[str]
    notes: list[str]


def survey(two: Responses, unparsed: str, allow: Collection[str]) -> Overlap:
    """`two` holds the baseline, then the candidate. An obstacle that is allowed becomes a note."""
    asked, taken = two.choice != MISSING
    found = Overlap(asked, asked & ~taken, np.zeros(two.n_items, bool), [], [])

    def record(kind: str, items: Mask, text: str) -> None:
        if kind in allow:
            found.notes.append(text)
        else:
            found.barred[items] = True
            found.obstacles.append(f"{text} It cannot pass, unless with --allow {kind}.")

    def where(items: Mask) -> str:
        return some(dict.fromkeys(two.benchmark[items].tolist()), 3)

    if (missing := found.missing).any():
        text = f"It lacks {missing.sum():,} of the baseline's {asked.sum():,} items"
        record("missing", missing, f"{text}, in {where(missing)}.")
    if (extra := taken & ~asked).any():
        text = f"The baseline lacks {extra.sum():,} of its items, in {where(extra)}."
        found.notes.append(f"{text} Those are not checked.")
    differing, unknown = _protocols(two, set(two.benchmark[asked & taken].tolist()))
    for difference, benchmarks in differing.items():
        items = np.isin(two.benchmark, benchmarks)
        record("protocol", items, f"It was run with {difference}, in {where(items)}.")
    if unknown:
        text = "Only one of the two runs records how it was made"
        found.notes.append(f"{text}, so they may differ in protocol, in {some(unknown, 3)}.")
    before, after = ((two.choice == UNPARSED) & asked & taken).sum(1)
    if (before or after) and unparsed == "omit":
        text = f"It has {after:,} unparsed answers, and the baseline {before:,}."
        found.notes.append(f"{text} Those items are left out.")
    return found


def _protocols(two: Responses, benchmarks: set[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The benchmarks by each known difference, and those where just one run has a protocol."""
    values: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)
    for run in two.runs:
        for name in _SETTINGS:
            if (value := run.get(name)) not in (None, "N/A") and (name, value) != ("tool", "table"):
                text = str(value).removesuffix(".0")
                values[str(run.get("model")), str(run.get("benchmark")), name].add(text)
    differing, unknown = defaultdict(list), []
    for benchmark in sorted(benchmarks):
        sides = [[values[model, benchmark, name] for name in _SETTINGS] for model in two.models]
        for name, before, after in zip(_SETTINGS, *sides, strict=True):
            if before and after and before != after:
                old, new = (some(text[:60] for text in sorted(side)) for side in (before, after))
                text = f"{name.replace('_', ' ')} {new} where the baseline has {old}"
                differing["another prompt" if name == "prompt" else text].append(benchmark)
        if len({bool(side[_SETTINGS.index("shots")]) for side in sides}) > 1:
            unknown.append(benchmark)
    return differing, unknown
