"""Differences between two LLMs that were scored against a bank."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nrmjax.data.paired import Z95
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, position, some, warn

if TYPE_CHECKING:
    from nrmjax.scoring.bank import BankLike

OVERALL = "(overall)"
COLUMNS = ["benchmark", "measure", "a", "b", "difference", "se", "low", "high", "n_items"]


def normal_row(measure: str, values: Any, error: Any, n: Any) -> list[Any]:
    gap = values[0] - values[1]
    return [OVERALL, measure, *values, gap, error, gap - Z95 * error, gap + Z95 * error, n]


def of_scores(scores: pd.DataFrame, a: str, b: str) -> pd.DataFrame:
    if lacking := [name for name in ("model", "theta", "theta_se") if name not in scores]:
        raise InputError(
            f"This table has no column {some(lacking)}. Give what `score` returned, or turn a "
            "table of answers into Responses with nrmjax.read."
        )
    names = scores["model"].astype(str).tolist()
    pair = [position(names, name) for name in (a, b)]
    if a == b:
        raise InputError(f"Both LLMs are {a!r}. Name two different ones.")
    if twice := [name for name in (a, b) if names.count(name) > 1]:
        raise InputError(f"Several rows are named {some(twice)}. Give each LLM its own name.")
    two, rows = scores.iloc[pair], []
    if (unknown := ~np.isfinite(two["theta"].to_numpy(float))).any():
        raise InputError(f"{some(np.array([a, b])[unknown])} has no finite θ. Score it again.")
    n = int(two["n_items"].to_numpy().min()) if "n_items" in two else 0
    # Tables that the release wrote do not give the bank's size, but it is no less than a test's.
    sizes = scores.filter(["n_bank_items", "n_items"]).to_numpy(float)
    for measure in ("theta", "expected_accuracy", "estimated_accuracy"):
        if measure in two and f"{measure}_se" in two and two[measure].notna().to_numpy().all():
            values, variance = (
                two[measure].to_numpy(float),
                two[f"{measure}_se"].to_numpy(float) ** 2,
            )
            if measure != "theta":
                # Its own error is for this bank's items. Like every other row, this one is for
                # items of their kind, of which the bank is a sample.
                variance = np.where(two.get("new", True), variance, 0)
                variance += values * (1 - values) / np.nanmax(sizes, initial=1)
            rows.append(normal_row(measure, values, np.sqrt(variance.sum()), n))
    if "flags" in two:
        for name, flags in zip((a, b), two["flags"], strict=True):
            if isinstance(flags, str) and flags:
                warn(f"{name!r} is flagged: {flags}.")
    return pd.DataFrame(rows, columns=COLUMNS)


def against_bank(data: Responses, a: str, b: str, source: "BankLike") -> tuple[pd.DataFrame, str]:
    """The rows that need the bank, and its rule for unparsed answers.

    Luck that both LLMs had on the same items cancels out of their difference.
    """
    from nrmjax.scoring.answers import read_answers
    from nrmjax.scoring.bank import as_bank
    from nrmjax.scoring.scores import place, score

    bank, names = as_bank(source), data.models.tolist()
    fleet = bank.fleet_names
    for name in (a, b):
        position(names + fleet, name)
    if a not in names and b not in names:
        raise InputError("Neither LLM is in the responses. Compare two of a fleet with its fit.")
    if a not in names or b not in names:
        new = data.subset(llms=[names.index(a if a in names else b)])
        table = score(bank, new, fleet=True)
        table = table.loc[table["new"] | (table["model"] != new.models[0])]
        return of_scores(table.drop(columns="flags"), a, b), bank.rule.unparsed
    if a == b:
        raise InputError(f"Both LLMs are {a!r}. Name two different ones.")
    two = data.subset(llms=[names.index(a), names.index(b)])
    matched, placed, _ = place(bank, read_answers(bank.data, two))
    if (unknown := np.isnan(placed.theta)).any():
        raise InputError(f"{some(two.models[unknown])} has no usable answer on the bank's items.")
    both = bank.rule.observed(matched.data.choice).all(0)
    x, y = placed.influence - placed.influence.mean(1, keepdims=True)
    alike = max((x * y)[both].sum() / np.sqrt((x @ x) * (y @ y) + 1e-30), 0)
    error = np.sqrt(placed.variance.sum() - 2 * alike * np.sqrt(placed.sampling.prod()))
    theta = pd.DataFrame([normal_row("theta", placed.theta, error, both.sum())], columns=COLUMNS)
    return theta, bank.rule.unparsed
