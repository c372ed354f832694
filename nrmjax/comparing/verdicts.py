"""`check`: is each candidate's loss against a baseline under a margin, over it, or not known?"""

import dataclasses
import math
from collections.abc import Collection
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from nrmjax.comparing.baseline import beside
from nrmjax.comparing.changes import Flip, Shift, flips, position_shifts
from nrmjax.comparing.intervals import Change, estimate, items_to_reject
from nrmjax.comparing.obstacles import OBSTACLES, survey
from nrmjax.comparing.parts import TAIL, Groups, Part, corrected_tail, parts_of
from nrmjax.comparing.probabilities import divergence, exact, soft_credit
from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, position, some, warn
from nrmjax.files.writing import PathLike

if TYPE_CHECKING:
    import pandas as pd

MEASURES = ("accuracy", "soft")
_SAME = 1e-6  # scores closer than this differ by rounding


@dataclasses.dataclass(frozen=True)
class Rules:
    """The arguments of `check` that say how to judge."""

    margin: float = 1.0
    measure: str = "accuracy"
    unparsed: str = "wrong"
    groups: Groups | None = None
    allow: Collection[str] = ()

    def __post_init__(self) -> None:
        margin: Any = self.margin
        if isinstance(margin, bool) or not isinstance(margin, Real) or not 0 <= float(margin) < 100:
            raise InputError(f"margin is {margin!r}. Give points of accuracy, from 0 to under 100.")
        if self.measure not in MEASURES:
            raise InputError(f"measure must be 'accuracy' or 'soft', not {self.measure!r}.")
        if unknown := sorted(set(self.allow) - set(OBSTACLES)):
            raise InputError(f"allow takes {some(OBSTACLES)}, not {some(unknown)}.")

    def verdict(self, found: Change) -> str:
        edge = -self.margin / 100
        return "pass" if found.low > edge else "fail" if found.high < edge else "undecided"


class Row(NamedTuple):
    """One part of the suite. docs/check.md describes the fields, which are `check`'s columns."""

    benchmark: str
    difference: float
    low: float
    high: float
    verdict: str
    n_items: int
    n_lost: int
    n_gained: int
    n_missing: int
    n_needed: float
    n_effective: float
    worse: bool
    baseline: float
    candidate: float
    kl: float
    kind: str


class Outcome(NamedTuple):
    """All that was found about one candidate.

    Attributes:
        rows: The overall row, then the others, worst first.
        measures: The overall difference in accuracy, and in soft accuracy if there is one.
        obstacles: Why it cannot pass, whatever the interval.
        notes: What else bears on the verdict.
    """

    model: str
    rows: list[Row]
    measures: dict[str, Change]
    obstacles: list[str]
    notes: list[str]
    shifts: list[Shift]
    flips: list[Flip]


def check(
    data: Responses,
    baseline: "str | PathLike | Responses",
    margin: float = 1.0,
    measure: str = "accuracy",
    *,
    unparsed: str = "wrong",
    groups: Groups | None = None,
    allow: str | Collection[str] = (),
) -> "pd.DataFrame":
    """Did a change hurt? A verdict on every other LLM against the baseline. See docs/check.md.

    A candidate gets `pass` if its loss is shown to be under the margin, `fail` if it is shown to be
    over it, and otherwise `undecided`. Its `(overall)` row comes first, with a 95% interval. Its
    groups, benchmarks and categories follow, worst first, with intervals that hold all at once.

    Args:
        data: The answers. Read them with `tasks="all"` to include tasks without options.
        baseline: An LLM's name, or the path or `Responses` of one LLM's run.
        margin: The loss that is accepted, in points: 1 is a hundredth of the items.
        measure: "accuracy", or "soft", which uses the probabilities and needs fewer items.
        unparsed: Whether an unparsed answer counts as "wrong", or its item is left out ("omit").
        groups: More rows, each of some benchmarks or categories: `{"stem": ["math", "*chem*"]}`.
        allow: "missing" lets a candidate pass without some of the baseline's items, and
            "protocol" when it was run in another way.
    """
    import pandas as pd

    if not isinstance(data, Responses):
        raise InputError(f"check takes Responses, not {type(data).__name__}. Use nrmjax.read.")
    rules = Rules(margin, measure, unparsed, groups, [allow] if isinstance(allow, str) else allow)
    records = []
    for outcome in judge(*beside(data, baseline), rules):
        for remark in (*outcome.obstacles, *outcome.notes):
            warn(f"{outcome.model!r}: {remark}")
        rows = [{"model": outcome.model, **row._asdict()} for row in outcome.rows]
        for name, found in outcome.measures.items() if len(outcome.measures) > 1 else ():
            rows[0] |= {f"{name}_{k}": getattr(found, k) for k in ("difference", "low", "high")}
        records += rows
    return pd.DataFrame(records)


def judge(data: Responses, baseline: str, rules: Rules) -> list[Outcome]:
    """The outcome of every LLM but the baseline, in the order of `data`."""
    first = position(data.models.tolist(), baseline)
    if data.n_llms == 1:
        raise InputError(
            f"There is no candidate: the only LLM is {baseline!r}. If both runs bear that name, "
            "give the baseline by its path."
        )
    others = (j for j in range(data.n_llms) if j != first)
    return [_outcome(data.subset(llms=[first, j]), rules) for j in others]


def _outcome(two: Responses, rules: Rules) -> Outcome:
    credit, seen = marks(two, rules.unparsed)
    both, clusters, kl = seen[0] & seen[1], two.clusters, divergence(two)
    scores = {"accuracy": credit.astype(float)}
    if exact(two).any():
        scores["soft"] = soft_credit(two, credit)
    elif rules.measure == "soft" and both.any():
        raise InputError(
            f"Soft accuracy needs the options' probabilities from both {some(two.models)}, and no "
            "item has them. Use --measure accuracy."
        )
    judged = scores.get(rules.measure, scores["accuracy"])
    found = survey(two, rules.unparsed, rules.allow)
    change = np.diff(scores["accuracy"], axis=0)[0]

    def row(part: Part, tail: float) -> Row:
        items = part.items[both[part.items]]
        result = estimate(judged[:, items], clusters[items], tail)
        verdict, needed = rules.verdict(result), math.nan
        if verdict == "undecided" and items.size:
            needed = items_to_reject(judged[:, items], clusters[items], -rules.margin / 100, tail)
        return Row(
            benchmark=part.name,
            verdict="undecided"
            if verdict == "pass" and found.barred[part.items].any()
            else verdict,
            n_items=len(items),
            n_lost=int((change[items] < -_SAME).sum()),
            n_gained=int((change[items] > _SAME).sum()),
            n_missing=int(found.missing[part.items].sum()),
            n_needed=needed,
            worse=result.high < 0,
            kl=_mean(kl[items]),
            kind=part.kind,
            **result._asdict(),
        )

    whole, *parts = parts_of(two, found.asked, rules.groups)
    tail = corrected_tail(sum(bool(both[part.items].any()) for part in parts))
    overall, rest = row(whole, TAIL), [row(part, tail) for part in parts]
    rest.sort(key=lambda row: row.difference if row.n_items else math.inf)
    measures = {name: estimate(s[:, both], clusters[both], TAIL) for name, s in scores.items()}
    obstacles, notes = found.obstacles, found.notes
    if overall.baseline <= rules.margin / 100:
        notes = [*notes, "The baseline scores no more than the margin, so it has nothing to lose."]
    if overall.verdict == "pass" and rules.verdict(measures["accuracy"]) == "fail":
        overall = overall._replace(verdict="undecided")
        obstacles = [*obstacles, "Soft accuracy is within the margin, but accuracy is past it."]
    moved = np.flatnonzero(both & (np.abs(change) > _SAME))
    return Outcome(
        model=str(two.models[1]),
        rows=[overall, *rest],
        measures=measures,
        obstacles=obstacles,
        notes=notes,
        shifts=position_shifts(two),
        flips=flips(two, moved, scores["accuracy"], scores.get("soft", scores["accuracy"])),
    )


def _mean(values: Float[np.ndarray, " items"]) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else math.nan
