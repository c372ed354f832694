"""`track`: follow a training run from checkpoint to checkpoint."""

import dataclasses
import functools
from collections.abc import Collection
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nrmjax.comparing import obstacles
from nrmjax.comparing.baseline import found_llms
from nrmjax.comparing.intervals import Change, estimate
from nrmjax.comparing.parts import Groups, Part, parts_of
from nrmjax.comparing.probabilities import exact, soft_credit
from nrmjax.data.credit import marks
from nrmjax.data.paired import Z95, paired_differences
from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError, some, warn
from nrmjax.tracking.against_bank import MEASURES
from nrmjax.tracking.order import in_order

if TYPE_CHECKING:
    from nrmjax.scoring.bank import BankLike

_TAIL = 0.02  # on each side. A run's scale is estimated too, which takes the rest of 2.5%.
# Soft accuracy's h on so many items. It shrinks with the error, to keep its distance from accuracy
# within that.
_SOFTNESS, _ITEMS = 0.55, 200
_LEADERS = 3  # that every checkpoint is tested against
_UNLIKE = ("protocol", "direction")  # under these, not even a fall says anything of the training


def track(
    data: Responses,
    *,
    bank: "BankLike | None" = None,
    items: Any = None,
    unparsed: str = "wrong",
    groups: Groups | None = None,
    allow: str | Collection[str] = (),
) -> pd.DataFrame:
    """One row per checkpoint, in the order of the steps in their names. See docs/track.md.

    `accuracy` has a 95% interval from `low` to `high`. Against the checkpoint before, on the items
    that both answered, `difference` is the gain in accuracy and `verdict` is "better", "worse" or
    "undecided". Where both gave probabilities, the verdict rests on soft accuracy, which does not
    follow temperature. `could_be_best` says that no checkpoint is shown to be better, and
    `fell_back` names the benchmarks on which an earlier one is. `incomplete` says what could not be
    judged, as in `check`; such a checkpoint is never called better.

    Args:
        data: The checkpoints' answers. Read them with `tasks="all"` for tasks without options.
        bank: A fit or a bank. Only its items then count, and `score`'s figures are added.
        items: With a bank, what `select` gave under the rule "sample", or its file.
        unparsed: Whether an unparsed answer counts as "wrong", or its item is left out ("omit").
        groups: More parts, each of some benchmarks or categories: `{"stem": ["math", "*chem*"]}`.
        allow: What may be left unjudged, as for `check`.
    """
    if not isinstance(data, Responses):
        raise InputError(f"The data must be Responses, not {type(data).__name__}. Use nrmjax.read.")
    if items is not None and bank is None:
        raise InputError("items is a sample of a bank. Give that bank too.")
    if unread := found_llms(data)[data.n_llms :]:
        warn(f"No answer of {some(unread)} could be read, so the curve lacks them.")
    if data.n_llms < 2:
        raise InputError(
            f"There is only one checkpoint, {str(data.models[0])!r}. If several runs bear that "
            "name, give each its own with --rename PATH=NAME."
        )
    order, steps = in_order(data.models.tolist())
    data, scores = data.subset(llms=order), pd.DataFrame(index=data.models[order])
    if bank is not None:
        data, scores = _on_bank(data, bank, items)
    series = _Series(data, unparsed, obstacles.allowed(allow))
    overall, *parts = parts_of(data, (data.choice != MISSING).any(0), groups)
    rows = [series.level(j) | series.change(j) for j in range(data.n_llms)]
    table = pd.DataFrame(rows).assign(
        **series.contenders(), fell_back=series.falls(parts or [overall])
    )
    table["incomplete"] = [series.incomplete(j) for j in range(data.n_llms)]
    for name, text in zip(data.models.tolist(), table["incomplete"], strict=True):
        if text:
            warn(f"Incomplete: {name!r}. {text}")
    by_part = {f"accuracy:{part.name}": series.accuracy(part.items) for part in parts}
    names = pd.DataFrame({"model": data.models, "step": steps})
    return pd.concat([names, table, scores.reset_index(drop=True), pd.DataFrame(by_part)], axis=1)


def _on_bank(data: Responses, source: "BankLike", items: Any) -> tuple[Responses, pd.DataFrame]:
    """The answers as the bank marks them, under their own names; and their scores."""
    from nrmjax.data.matching.find import match
    from nrmjax.scoring.answers import read_answers
    from nrmjax.scoring.bank import as_bank
    from nrmjax.scoring.scores import score

    data = read_answers((bank := as_bank(source)).data, data)
    scores = score(bank, data, items=items).set_index("model").loc[data.models]
    wanted = [name for name in scores if str(name).startswith(MEASURES) and ":" not in str(name)]
    matched = match(bank.data, data, offered=True)
    names = {name: getattr(data, name)[matched.source] for name in ("items", "benchmark")}
    return dataclasses.replace(matched.data, **names), scores.filter([*wanted, "flags"])


def _softness(n_items: Any) -> float:
    return _SOFTNESS * min(_ITEMS / n_items, 1) ** 0.5


class _Series:
    """Checkpoints in order. Each is known by its place."""

    def __init__(self, data: Responses, unparsed: str, allow: Collection[str]) -> None:
        self.data, self.unparsed, self.allow, self.clusters = data, unparsed, allow, data.clusters
        credit, self.seen = marks(data, unparsed)
        self.credit, self.pair = credit.astype(float), functools.cache(self._pair)

    def _pair(self, before: int, after: int) -> "_Pair":
        asked = self.data.choice != MISSING
        kept = asked[before] | asked[after] | ~asked.any(0)
        two = self.data.subset(llms=[before, after], items=kept) if kept.any() else None
        found: list[obstacles.Obstacle] = []
        scores, both = self.credit[[before, after]], self.seen[before] & self.seen[after]
        if two is not None:
            found += [*obstacles.unpaired(two), *obstacles.protocols(two)[0]]
            found += [x for x in obstacles.unscored(two, 0, self.unparsed) if x.kind in _UNLIKE]
        if (soft := two is not None and exact(two).any()) and two:
            # On the same items, or the two would be scored on different scales.
            scores[:, kept] = soft_credit(two, scores[:, kept], _softness(both.sum()))
        return _Pair(scores, both, bool(soft), [x for x in found if x.kind not in self.allow])

    def estimate(self, scores: np.ndarray, items: np.ndarray, tail: float) -> Change:
        return estimate(scores[:, items], self.clusters[items], tail)

    def accuracy(self, items: np.ndarray) -> np.ndarray:
        count = self.seen[:, items].sum(1)
        return self.credit[:, items].sum(1) / np.where(count > 0, count, np.nan)

    def level(self, j: int) -> dict[str, Any]:
        """Wilson's interval, on the effective number of items."""
        credit, n = self.credit[j, self.seen[j]], self.seen[j].sum()
        if not n:
            return {"n_items": 0}
        versus = np.stack([credit, 0 * credit])
        units = paired_differences(versus, versus > -1, self.clusters[self.seen[j]]).effective[0, 1]
        mean, added = credit.mean(), Z95**2 / units
        reach = np.sqrt(added * mean * (1 - mean) + added**2 / 4)
        low, high = (mean + added / 2 + np.array([-reach, reach])) / (1 + added)
        return {"accuracy": mean, "low": min(low, mean), "high": max(high, mean), "n_items": n}

    def change(self, j: int) -> dict[str, Any]:
        plain = soft = Change()
        verdict = "undecided"
        if j:
            pair = self.pair(j - 1, j)
            plain = judged = self.estimate(self.credit[[j - 1, j]], pair.both, _TAIL)
            if pair.soft:
                soft = judged = self.estimate(pair.scores, pair.both, _TAIL)
            if (
                judged.low > 0
                and plain.high >= 0
                and not self.incomplete(j)
                and not self._unread(j - 1)
            ):
                verdict = "better"
            elif judged.high < 0 and plain.low <= 0 and pair.alike:
                verdict = "worse"
        return {
            **dict(
                zip(("difference", "difference_low", "difference_high"), plain[2:5], strict=True)
            ),
            **dict(zip(("soft_difference", "soft_low", "soft_high"), soft[2:5], strict=True)),
            "verdict": verdict,
        }

    def _unread(self, j: int) -> list[obstacles.Obstacle]:
        found = obstacles.unread(self.data, [str(self.data.models[j])])
        return [obstacle for obstacle in found if obstacle.kind not in self.allow]

    def incomplete(self, j: int) -> str:
        found = self._unread(j) + (self.pair(j - 1, j).obstacles if j else [])
        return " ".join(map(str, found)).replace("baseline", "previous checkpoint")

    def is_beaten(self, j: int, rival: int, tail: float) -> bool:
        """Whether the interval of checkpoint j's gap to the rival lies below 0."""
        pair = self.pair(min(j, rival), max(j, rival))
        scores = pair.scores[:: 1 if rival < j else -1]
        return pair.alike and self.estimate(scores, pair.both, tail).high < 0

    def fell(self, before: int, after: int, items: np.ndarray, tail: float) -> bool:
        """Between equal checkpoints, each cluster's gap is as likely to have either sign.

        On right and wrong this is McNemar's test. An interval would have to allow for whole answers
        that might flip unseen, and could show no fall on a small benchmark.
        """
        pair = self.pair(before, after)
        items = items[pair.both[items]]
        if not pair.alike or self.credit[after, items].sum() >= self.credit[before, items].sum():
            return False
        gaps = np.bincount(self.clusters[items], np.diff(pair.scores[:, items], axis=0)[0])
        return gaps.sum() < NormalDist().inv_cdf(tail) * np.sqrt(gaps @ gaps)

    @functools.cached_property
    def standing(self) -> np.ndarray:
        """Each answer's score on the most sensitive measure that all the checkpoints share."""
        active = self.seen.any(1)
        some_, scores = self.data.subset(llms=active), self.credit.copy()
        if exact(some_).any():
            scores[active] = soft_credit(some_, scores[active], _softness(self.seen.sum(1).max()))
        return scores

    def leads(self, items: np.ndarray) -> np.ndarray:
        """Each checkpoint's mean lead over the others on the same items; -inf without one."""
        seen, scores = self.seen[:, items], self.standing[:, items]
        lead = (seen * (scores - (seen * scores).sum(0) / np.maximum(seen.sum(0), 1))).sum(1)
        return np.where(seen.any(1), lead / np.maximum(seen.sum(1), 1), -np.inf)

    def contenders(self) -> dict[str, Any]:
        """Multiple comparisons with the best: the set holds it with 95% confidence.

        A checkpoint that lacks items, or was run otherwise than most, leads only if all do.
        """
        count, everything = self.data.n_llms, np.arange(self.data.n_items)
        usual = self._usual
        sound = [
            not (self._unread(j) or (j != usual and self._lacks(j, usual))) for j in range(count)
        ]
        leaders = np.lexsort(np.array([self.leads(everything), sound]))[::-1][:_LEADERS].tolist()
        best, tail = leaders[0], 0.05 / (count - 1)
        beaten = [
            any(self.is_beaten(j, k, tail) for k in leaders if k != j and sound[k])
            for j in range(count)
        ]
        gaps = [
            self.estimate(self.credit[[j, best]], self.seen[j] & self.seen[best], 0.025)
            for j in range(count)
        ]
        return {
            "best": np.arange(count) == best,
            "could_be_best": (~np.array(beaten) & self.seen.any(1)) | (np.arange(count) == best),
            "behind_at_most": [0.0 if j == best else gap.high for j, gap in enumerate(gaps)],
        }

    @functools.cached_property
    def _usual(self) -> int:
        """The middle checkpoint of the longest stretch that was run alike."""
        breaks = [bool(j and self.pair(j - 1, j).obstacles) for j in range(self.data.n_llms)]
        stretch = np.cumsum(breaks)
        longest = np.lexsort((np.bincount(stretch, self.seen.sum(1)), np.bincount(stretch)))[-1]
        return int(np.median(np.flatnonzero(stretch == longest)))

    def _lacks(self, j: int, usual: int) -> bool:
        pair = self.pair(min(j, usual), max(j, usual))
        asked = self.data.choice[[j, usual]] != MISSING
        return not pair.alike or ("missing" not in self.allow and (asked[1] & ~asked[0]).any())

    def falls(self, parts: list[Part]) -> list[str]:
        """The parts on which each checkpoint is below the one before, or below the best before.

        Half of the 5% goes to each question, and is shared among all the times that it is asked.
        """
        count = self.data.n_llms
        found: list[list[str]] = [[] for _ in range(count)]
        tail = 0.025 / len(parts) / (count - 1)
        for part in parts:
            leads = self.leads(part.items)
            for j in range(1, count):
                rivals = {int(leads[:j].argmax()): tail / j} | {j - 1: tail}
                if any(self.fell(k, j, part.items, x) for k, x in rivals.items()):
                    found[j].append(part.name if part.kind != "overall" else self._only_name)
        return ["; ".join(names) for names in found]

    @property
    def _only_name(self) -> str:
        return str(self.data.benchmark[self.seen.any(0).argmax()])


@dataclasses.dataclass(frozen=True)
class _Pair:
    """Two checkpoints' scores, the items that both answered, and what bars a verdict of better."""

    scores: np.ndarray
    both: np.ndarray
    soft: bool
    obstacles: list[obstacles.Obstacle]

    @property
    def alike(self) -> bool:
        return not any(obstacle.kind in _UNLIKE for obstacle in self.obstacles)
