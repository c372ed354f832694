"""`score`: new LLMs on the scale of a bank."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nrmjax.data.errors import InputError, some, warn
from nrmjax.data.matching.find import Matched, match, protocol_gaps
from nrmjax.data.responses import UNPARSED, WRONG, Responses
from nrmjax.results.cautions import Cautions
from nrmjax.results.ranks import Z95, rank_intervals, ranks
from nrmjax.scoring.accuracy import expected_accuracy
from nrmjax.scoring.bank.bank import Bank, BankLike, as_bank
from nrmjax.scoring.cautions import find_cautions
from nrmjax.scoring.reference import Raw, Reference
from nrmjax.scoring.terms import OBSERVATIONS, Seen, Sheet, View

_REACH = 0.5  # the error that each unit of θ outside the fleet adds


class Placed(NamedTuple):
    """One LLM's calibrated θ. `sampling` is the part of `variance` that its answers' luck makes."""

    theta: float
    variance: float
    sampling: float
    raw: Raw
    view: View


def score(
    fit: BankLike, new: Responses, *, observation: Seen = "full", fleet: bool = False
) -> pd.DataFrame:
    """Leaderboard rows for new LLMs, from their answers to any of a bank's items.

    `theta` estimates the θ that the LLM would get in the fit, had it answered the whole bank, and
    the interval is for that. Each LLM is scored alone, and `rank` is its place in the fleet.
    `expected_accuracy` is for the whole bank, and `expected_accuracy:NAME` for one benchmark.

    Args:
        fit: A fit, a `Bank`, the path of either, or "mmlu-pro" for the bank that ships with nrmjax.
        new: The answers. Items are found by their text, or else by name.
        observation: "full"; "correctness", for right or wrong alone; or "wrong", for which
            distractors were chosen, given that the answer was wrong.
        fleet: Add the fleet's rows, and rank all together. The column `new` tells them apart.
    """
    bank = as_bank(fit)
    scored = Scored.of(bank, new, observation)
    rows = pd.DataFrame([scored.row(j) for j in range(new.n_llms)])
    rows["flags"] = ["; ".join(scored.cautions.flags.get(name, [])) for name in new.models]
    rows = rows[[*(c for c in rows if ":" not in c), *(c for c in rows if ":" in c)]]
    return _ranked(bank, pd.DataFrame(rows), fleet)


@dataclasses.dataclass(frozen=True)
class Scored:
    """New LLMs' answers under the bank's names, and where each LLM lies; None if nowhere."""

    bank: Bank
    matched: Matched
    sheets: list[Sheet]
    placed: list[Placed | None]
    cautions: Cautions

    @classmethod
    def of(cls, bank: Bank, new: Responses, observation: Seen) -> "Scored":
        if not isinstance(new, Responses):
            raise InputError(
                f"Expected Responses, not {type(new).__name__}. Make them with nrmjax.read."
            )
        if observation not in OBSERVATIONS:
            raise InputError(f"observation is {observation!r}. Use one of {some(OBSERVATIONS)}.")
        bank._remind()
        matched = match(bank._data, new)
        part, data = bank._reference.of(matched.index), matched.data
        sheets = [part.sheet.answered(data, j, bank._reading) for j in range(data.n_llms)]
        views = [view_of(part, sheet, observation) for sheet in sheets]
        placed = [place(bank, part, matched.index, *x) for x in zip(sheets, views, strict=True)]
        if not any(placed):
            what = (
                "wrong answer that names one of several distractors"
                if observation == "wrong"
                else "usable answer"
            )
            raise InputError(f"There is no {what} on the bank's items, so nothing can be scored.")
        scored = cls(bank, matched, sheets, placed, Cautions(new.models))
        find_cautions(scored, views, observation, protocol_gaps(bank._data, new, matched))
        for note in scored.cautions.notes:
            warn(note)
        return scored

    def row(self, j: int) -> dict[str, Any]:
        bank, sheet, placed, data = self.bank, self.sheets[j], self.placed[j], self.matched.data
        seen, whole, names = sheet.amount > 0, bank._reference, np.unique(bank._data.benchmark)
        theta = error = accuracy = doubt = sharpness = np.nan
        each = np.full(len(names), np.nan)
        if placed is not None:
            theta, error, traits = placed.theta, np.sqrt(placed.variance), placed.raw.traits
            lead, answered = bank._leads(whole, traits, placed.view), self.matched.index[seen]
            accuracy, doubt, each = expected_accuracy(
                whole, lead, answered, sheet.right[seen], bank._spread, placed.view
            )
            if placed.view == whole.view:
                sharpness = np.exp(traits[1]) if sheet.form.switches.sharpness else 1.0
        return {
            "model": str(data.models[j]),
            **dict.fromkeys(("rank", "rank_low", "rank_high")),
            "theta": theta,
            "theta_se": error,
            "theta_low": theta - Z95 * error,
            "theta_high": theta + Z95 * error,
            "accuracy": sheet.right[seen].mean() if seen.any() else np.nan,
            "expected_accuracy": accuracy,
            "expected_accuracy_se": doubt,
            "sharpness": sharpness,
            "n_items": seen.sum(),
            "n_unparsed": (data.choice[j] == UNPARSED).sum(),
            **{
                f"expected_accuracy:{n}": x
                for n, x in zip(names, each, strict=True)
                if len(names) > 1
            },
        }


def view_of(bank: Reference, sheet: Sheet, observation: Seen) -> View:
    """What can be used of these answers: no more than the bank was fitted on."""
    if bank.view.observation == "correctness":
        if observation == "wrong":
            raise InputError(
                "This bank was fitted on right and wrong alone, and knows no distractor."
            )
        return bank.view
    unnamed = (sheet.top == WRONG).sum() > ((sheet.top >= 0) & ~sheet.right).sum()
    if observation == "correctness" or (observation == "full" and unnamed):
        return View("correctness", False)
    mostly = 2 * np.count_nonzero(sheet.cells.worth) > (sheet.amount > 0).sum()  # type: ignore[arg-type]
    return View(observation, bool(bank.view.vectors and mostly))


def place(
    bank: Bank, part: Reference, index: np.ndarray, sheet: Sheet, view: View, start: Any = None
) -> Placed | None:
    """Score answers to `part`, which is the items `index` of the bank."""
    if (raw := part.place(sheet, view, start)) is None:
        return None
    if bank._board is not None and part.prior is None:
        return Placed(raw.theta, np.nan, np.nan, raw, view)
    line, (low, high) = bank._line(view, index[sheet.amount > 0]), part.span
    theta, variance = line.apply(raw, bank._spread)
    variance += (_REACH * max(theta - high, low - theta, 0)) ** 2
    return Placed(theta, variance, line.scale * raw.variance, raw, view)


def _ranked(bank: Bank, rows: pd.DataFrame, together: bool) -> pd.DataFrame:
    """Rank each new LLM in the fleet; or all in one field, as also where there is no fleet."""
    fleet, n_fleet = np.asarray(bank.model.theta, float), len(bank.model.theta)
    theta, variance = rows["theta"].to_numpy(), rows["theta_se"].to_numpy() ** 2
    known = np.full((n_fleet,) * 2, np.nan) if bank._covariance is None else bank._covariance

    def rank(new: np.ndarray) -> np.ndarray:
        field, covariance = np.r_[fleet, theta[new]], np.diag(np.r_[fleet * 0, variance[new]])
        covariance[:n_fleet, :n_fleet] = known
        bounds = (
            np.full((2, len(field)), np.nan)
            if np.isnan(covariance).any()
            else rank_intervals(field, covariance)
        )
        return np.column_stack([ranks(field), *bounds])

    placed, table = np.flatnonzero(~np.isnan(theta)), np.full((len(rows), 3), np.nan)
    columns = ["rank", "rank_low", "rank_high"]
    if together or not n_fleet:
        everyone = rank(placed)
        table[placed] = everyone[n_fleet:]
        rows[columns] = table
        if together and n_fleet:
            old = bank.leaderboard().set_index("model").loc[bank._data.models].reset_index()
            old[columns] = everyone[:n_fleet]
            rows = pd.concat([rows.assign(new=True), old.assign(new=False)])
        elif together:
            rows["new"] = True
    else:
        for j in placed:
            table[j] = rank(np.array([j]))[-1]
        rows[columns] = table
    rows = rows.astype(
        {name: "Int64" if rows[name].isna().to_numpy().any() else int for name in columns}
    )
    return rows.sort_values("theta", ascending=False, kind="stable", ignore_index=True)
