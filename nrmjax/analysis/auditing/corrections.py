"""`correct`: apply a reviewer's decisions to responses, and see what moves."""

import dataclasses
import unicodedata
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nrmjax.analysis.auditing.decisions import Decision, read_rows
from nrmjax.data.content import plain
from nrmjax.data.errors import InputError, some, warn
from nrmjax.data.responses import LETTERS, MISSING, WRONG, Responses
from nrmjax.text.labels import label, letter
from nrmjax.text.rows import number

if TYPE_CHECKING:
    from nrmjax.results.fit import Fit

DROP = -1


def correct(data: Responses, decisions: Any) -> Responses:
    """The responses with items dropped and keys changed.

    Args:
        data: The responses.
        decisions: What `audit` gives, as a DataFrame or a CSV or .xlsx file, with `decision`
            filled in: "keep", "drop", or the letter of the right option. Empty means keep. Only
            `item` and `decision` are needed, and `benchmark` where ids repeat.
    """
    if not isinstance(data, Responses):
        raise InputError(f"Expected Responses, not {type(data).__name__}. Use nrmjax.read.")
    return apply(data, resolve(data, decisions))


def resolve(data: Responses, decisions: Any) -> dict[int, int]:
    """The key that each decided item is to have, or DROP, by position."""
    rows, index = read_rows(decisions), ItemIndex(data)
    decided: dict[int, tuple[int, Decision]] = {}
    elsewhere = []
    for row in rows:
        i = index.find(row)
        if i is None:
            if row.decision and row.benchmark and not index.benchmark(row.benchmark):
                elsewhere.append(row)
            elif row.decision:
                raise _unknown(row)
            continue
        verdict = _verdict(row, data, i) if row.decision else None
        stated = letter(row.key)
        if stated is not None and stated != data.key[i] and verdict != data.key[i]:
            raise row.error(
                f"item {row.item!r} has key {LETTERS[stated]} here and {LETTERS[data.key[i]]} in "
                "the responses. Put a new key in the decision column and leave the key column as "
                "it was; if the responses have changed, audit them again."
            )
        if verdict is not None and decided.setdefault(i, (verdict, row))[0] != verdict:
            raise row.error(
                f"item {row.item!r} has another decision at {decided[i][1].place}. Keep one."
            )
    if elsewhere and not decided:
        raise _unknown(elsewhere[0])
    if elsewhere:
        names = dict.fromkeys(row.benchmark for row in elsewhere)
        warn(f"Decisions on benchmarks that the responses lack are not applied: {some(names)}.")
    if not decided:
        where = "The table" if hasattr(decisions, "columns") else f"{decisions}: it"
        raise InputError(
            f"{where} holds no decision. Write keep, drop or an option's letter in the decision "
            "column, and save it."
        )
    return {i: verdict for i, (verdict, _) in decided.items()}


class ItemIndex:
    """Finds a row's item, even if a spreadsheet has turned an id such as 007 into a number."""

    def __init__(self, data: Responses) -> None:
        self._places: dict[tuple[Any, ...], list[int]] = {}
        known = {plain(name) for name in set(data.benchmark.tolist())}
        loose = Counter(map(_loose, known))
        self._benchmarks = {_loose(name): name for name in known if loose[_loose(name)] == 1}
        self._benchmarks |= {name: name for name in known}
        names = zip(data.benchmark.tolist(), data.items.tolist(), strict=True)
        for i, (benchmark, item) in enumerate(names):
            for scope in {plain(benchmark), ""}:
                for form in self._forms(item):
                    self._places.setdefault((scope, form), []).append(i)

    @staticmethod
    def _forms(item: str) -> list[Any]:
        value = number(item) if item[:1].isdigit() else None
        return [plain(item)] if value is None or value > 1e14 else [plain(item), value]

    def benchmark(self, name: str) -> str | None:
        """The benchmark of this name, or the only one that differs just in case and the like."""
        return self._benchmarks.get(plain(name)) or self._benchmarks.get(_loose(name))

    def find(self, row: Decision) -> int | None:
        scope = self.benchmark(row.benchmark) or row.benchmark
        matches = [self._places.get((scope, form), []) for form in self._forms(row.item)]
        found = next(filter(None, matches), [])
        if len(found) > 1 and row.decision:
            fix = "Format the item column as text" if scope else "Give its benchmark"
            raise row.error(f"{row.item!r} could be any of {len(found)} items. {fix}.")
        return found[0] if len(found) == 1 else None


def _loose(name: str) -> str:
    return unicodedata.normalize("NFKC", plain(name)).casefold().rstrip(".")


def _unknown(row: Decision) -> InputError:
    where = f" in benchmark {row.benchmark!r}" if row.benchmark else ""
    return row.error(
        f"the responses have no item {row.item!r}{where}. If a spreadsheet has changed the id, "
        "open the file with that column as text; otherwise clear this decision."
    )


def _verdict(row: Decision, data: Responses, i: int) -> int:
    word, last = row.decision.casefold().strip(" .!'\""), LETTERS[data.n_options[i] - 1]
    if word == "keep":
        return int(data.key[i])
    if word in ("drop", "remove", "delete", "exclude"):
        return DROP
    found = label(row.decision)
    if found is None or not found[0] or found[1] >= data.n_options[i]:
        why = " (numbers could count from 0 or from 1)" if found and not found[0] else ""
        raise row.error(
            f"{row.decision[:40]!r} is no decision for item {row.item!r}{why}. Write keep, drop "
            f"or a letter from A to {last}."
        )
    return found[1]


def apply(data: Responses, decided: dict[int, int]) -> Responses:
    key, keep = data.key.copy(), np.ones(data.n_items, bool)
    for i, verdict in decided.items():
        keep[i], key[i] = verdict != DROP, key[i] if verdict == DROP else verdict
    if not keep.any():
        raise InputError("The decisions drop every item. Keep some.")
    corrected = dataclasses.replace(data, key=key, choice=_regraded(data, key))
    return corrected if keep.all() else corrected.subset(items=keep)


def _regraded(data: Responses, key: np.ndarray) -> np.ndarray:
    """A result that says only "wrong" may or may not have been the new key."""
    choice, lost = data.choice.copy(), []
    changed = np.flatnonzero(key != data.key)
    for benchmark in np.unique(data.benchmark[changed]):
        within = data.benchmark == benchmark
        answers = data.choice[:, within]
        named = (answers >= 0) & (answers != data.key[within]) & (data.n_options[within] > 2)
        # Their right answers go too: keeping those alone would count only their misses.
        graded_only = (answers == WRONG).any(1) & ~named.any(1)
        for i in changed[within[changed]]:
            hidden = choice[:, i] == WRONG
            if data.n_options[i] == 2:
                choice[hidden, i] = key[i]
            elif (unknown := hidden | (graded_only & (choice[:, i] >= 0))).any():
                choice[unknown, i] = MISSING
                lost.append(data.items[i])
    if lost:
        warn(
            "Results that say only right or wrong cannot be graded against a new key, so they are "
            f"left out of {some(lost)}."
        )
    return choice


def movements(before: "Fit", after: "Fit") -> pd.DataFrame:
    """Each LLM's rank, θ and accuracy in two fits, in the order of the second leaderboard."""
    names = ["rank", "theta", "accuracy"]
    old, new = (fit.standings.set_index("model") for fit in (before, after))
    old = old.loc[new.index]
    columns = {}
    for name in names:
        columns |= {f"{name}_before": old[name], f"{name}_after": new[name]}
    columns["theta_change"] = new["theta"] - old["theta"]
    columns["theta_se"] = new["theta_se"]
    if not (before.converged and after.converged):
        columns["flags"] = "fit did not converge"
    return pd.DataFrame(columns).reset_index()
