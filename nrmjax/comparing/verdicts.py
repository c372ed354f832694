"""`check`: is each candidate's loss against a baseline under a margin, over it, or not known?"""

import dataclasses
import math
from collections.abc import Collection, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from nrmjax.comparing import obstacles
from nrmjax.comparing.asking import Ask, interview, names_of, recorded_plan
from nrmjax.comparing.baseline import alone, beside, pairs
from nrmjax.comparing.changes import Flip, Shift, flips, position_shifts
from nrmjax.comparing.intervals import Change, estimate, items_to_reject
from nrmjax.comparing.obstacles import Obstacle
from nrmjax.comparing.parts import TAIL, Groups, Part, corrected_tail, parts_of
from nrmjax.comparing.probabilities import divergence, exact, soft_credit
from nrmjax.comparing.sequential import SequentialCheck
from nrmjax.data.credit import marks
from nrmjax.data.responses import MISSING, UNPARSED, Responses
from nrmjax.errors import InputError, some, warn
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
        object.__setattr__(self, "allow", obstacles.allowed(self.allow))

    def plan(self, base: Responses, seed: int = 0, max_items: int | None = None) -> SequentialCheck:
        if (self.measure, self.unparsed) != ("accuracy", "wrong"):
            raise InputError(
                "A check that chooses its questions judges accuracy, with unparsed answers as "
                "wrong. Leave out measure and unparsed."
            )
        return SequentialCheck(base, self.margin, seed, max_items)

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
        obstacles: What was left unjudged, and is not allowed to be.
        notes: What else bears on the verdict.
        plan: The settings of the plan by which its questions were chosen, if it has only some.
        upcoming: The items that this plan wants next, as (benchmark, item).
    """

    model: str
    rows: list[Row]
    measures: dict[str, Change]
    obstacles: list[Obstacle]
    notes: list[str]
    shifts: list[Shift]
    flips: list[Flip]
    plan: dict[str, Any] | None = None
    upcoming: Sequence[tuple[str, str]] = ()

    @property
    def verdict(self) -> str:
        return self.rows[0].verdict


def check(
    data: Responses,
    baseline: "str | PathLike | Responses",
    margin: float = 1.0,
    measure: str = "accuracy",
    *,
    unparsed: str = "wrong",
    groups: Groups | None = None,
    allow: str | Collection[str] = (),
    ask: Ask | None = None,
    seed: int | None = None,
    max_items: int | None = None,
) -> "pd.DataFrame":
    """Did a change hurt? A verdict on every other LLM against the baseline. See docs/check.md.

    A candidate gets `fail` if its loss is shown to be over the margin. Otherwise it is `incomplete`
    if anything in its runs or the baseline's was left unjudged, and a warning says what. Otherwise
    it gets `pass` if its loss is shown to be under the margin, or else `undecided`. Its `(overall)`
    row comes first. Its groups, benchmarks and categories follow, worst first.

    Args:
        data: The answers. Read them with `tasks="all"` to include tasks without options.
        baseline: An LLM's name, or the path or `Responses` of one LLM's run.
        margin: The loss that is accepted, in points: 1 is a hundredth of the items.
        measure: "accuracy", or "soft", which uses the probabilities and fails a run on fewer
            items. A pass needs accuracy to pass too.
        unparsed: Whether an unparsed answer counts as "wrong", or its item is left out ("omit").
        groups: More rows, each of some benchmarks or categories: `{"stem": ["math", "*chem*"]}`.
        allow: What may be left unjudged: any of "missing", "skipped", "reruns", "filter",
            "protocol", "direction" and "dead".
        ask: A function that takes a list of `(benchmark, item)` and returns their answers, each as
            `AdaptiveTest.tell` takes it, or -1 if the request failed. It is called until there is
            a verdict, and the result has one row, for the LLM that it asks.
        seed: Decides the order of the questions; 0 by default. Without `ask`, it says that the
            candidates were asked in the order of this seed.
        max_items: Ask no more than this many questions.
    """
    import pandas as pd

    rules = Rules(margin, measure, unparsed, groups, allow)
    data, name = beside(data, baseline)
    if ask is not None:
        data = interview(rules.plan(alone(data, name), seed or 0, max_items), ask)
        name = str(data.models[0])
    records = []
    for outcome in judge(data, name, rules, seed):
        for remark in (*outcome.obstacles, *outcome.notes):
            warn(f"{outcome.model!r}: {remark}")
        rows = [{"model": outcome.model, **row._asdict()} for row in outcome.rows]
        for kind, found in outcome.measures.items() if len(outcome.measures) > 1 else ():
            rows[0] |= {f"{kind}_{k}": getattr(found, k) for k in ("difference", "low", "high")}
        records += rows
    return pd.DataFrame(records)


def judge(data: Responses, baseline: str, rules: Rules, seed: int | None = None) -> list[Outcome]:
    """The outcome of every LLM that was found but the baseline. `seed` is that of their plan."""
    outcomes = []
    for two in pairs(data, baseline, rules.allow):
        unread = obstacles.unread(data, two.models.tolist())
        outcomes.append(_outcome(two, rules, list(unread), _replayed(two, rules, seed)))
    return outcomes


def _replayed(two: Responses, rules: Rules, seed: int | None) -> SequentialCheck | None:
    """The candidate's plan, as far as its answers go. None if it has none, or asked every item."""
    settings = recorded_plan(two, "check") or {"seed": seed}
    if settings["seed"] is None:
        return None
    plan = rules.plan(two.subset(llms=[0]), settings["seed"], settings.get("max_items"))
    plan.replay(two)
    return plan if plan.left.any() else None


def _outcome(
    two: Responses, rules: Rules, found: list[Obstacle], plan: SequentialCheck | None
) -> Outcome:
    asked, taken = two.choice != MISSING
    wanted = asked & ~plan.left if plan else asked
    differences, notes = obstacles.protocols(two)
    found += [*obstacles.unpaired(two, wanted if plan else None), *differences]
    found += obstacles.unscored(two, rules.margin, rules.unparsed)
    upcoming = np.flatnonzero(wanted & ~taken & bool(plan) & ("missing" not in rules.allow))
    if plan and not upcoming.size and plan.next_items().size:
        upcoming = plan.upcoming
        found.append(Obstacle("missing", "Its plan has more questions to ask.", plan.left))
    barring = [obstacle for obstacle in found if obstacle.kind not in rules.allow]
    notes += [obstacle.text for obstacle in found if obstacle.kind in rules.allow]

    credit, seen = marks(two, rules.unparsed)
    both, clusters, kl = seen[0] & seen[1], two.clusters, divergence(two)
    for obstacle in barring:  # a fall in a score that points either way is no failure
        both &= ~obstacle.items | (obstacle.kind != "direction")
    before, after = ((two.choice == UNPARSED) & asked & taken).sum(1)
    if (before or after) and rules.unparsed == "omit":
        text = f"It has {after:,} unparsed answers, and the baseline {before:,}."
        notes.append(f"{text} Those items are left out.")
    scores = {"accuracy": credit.astype(float)}
    if exact(two).any():
        scores["soft"] = soft_credit(two, credit)
    elif rules.measure == "soft" and both.any():
        raise InputError(
            f"Soft accuracy needs the options' probabilities from both {some(two.models)}, and no "
            "item has them. Use --measure accuracy."
        )
    judged = scores.get(rules.measure, scores["accuracy"])
    change = np.diff(scores["accuracy"], axis=0)[0]
    planned = plan.estimate() if plan else None

    def row(part: Part, tail: float) -> Row:
        items = part.items[both[part.items]]
        result = planned or estimate(judged[:, items], clusters[items], tail)
        verdict, needed, deciding = rules.verdict(result), math.nan, judged
        if verdict == "pass" and rules.measure == "soft":  # a pass is a promise on accuracy
            deciding = scores["accuracy"]
            if rules.verdict(estimate(deciding[:, items], clusters[items], tail)) != "pass":
                verdict = "undecided"
        if verdict == "undecided" and items.size and not plan:
            needed = items_to_reject(deciding[:, items], clusters[items], -rules.margin / 100, tail)
        barred = any(part.kind == "overall" or o.items[part.items].any() for o in barring)
        return Row(
            benchmark=part.name,
            verdict="incomplete" if verdict != "fail" and (barred or not items.size) else verdict,
            n_items=len(items),
            n_lost=int((change[items] < -_SAME).sum()),
            n_gained=int((change[items] > _SAME).sum()),
            n_missing=int((wanted & ~taken)[part.items].sum()),
            n_needed=needed,
            worse=result.high < 0,
            kl=math.nan if plan else _mean(kl[items]),
            kind=part.kind,
            **result._asdict(),
        )

    whole, *parts = parts_of(two, asked, rules.groups)
    tail = corrected_tail(sum(bool(both[part.items].any()) for part in parts))
    # A plan's items are aimed and its length depends on them, so only its own estimate holds.
    overall, rest = row(whole, TAIL), [] if plan else [row(part, tail) for part in parts]
    rest.sort(key=lambda row: row.difference if row.n_items else math.inf)
    measures = {name: estimate(s[:, both], clusters[both], TAIL) for name, s in scores.items()}
    if overall.verdict == "undecided" and overall.low > -rules.margin / 100:
        notes.append("Soft accuracy is within the margin, but accuracy is not shown to be.")
    moved = np.flatnonzero(both & (np.abs(change) > _SAME))
    return Outcome(
        model=str(two.models[1]),
        rows=[overall, *rest],
        measures={"accuracy": planned} if planned else measures,
        obstacles=barring,
        notes=notes,
        shifts=[] if plan else position_shifts(two),
        flips=flips(two, moved, scores["accuracy"], scores.get("soft", scores["accuracy"])),
        plan=plan and plan.record,
        upcoming=names_of(two, upcoming),
    )


def _mean(values: Float[np.ndarray, " items"]) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else math.nan
