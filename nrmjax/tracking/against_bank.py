"""Differences between two LLMs that were scored against a bank."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nrmjax.comparing.parts import OVERALL
from nrmjax.data.paired import Z95
from nrmjax.data.pairing import Pairing
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, NrmjaxWarning, position, some, warn

if TYPE_CHECKING:
    from nrmjax.scoring.bank import BankLike

COLUMNS = ["benchmark", "measure", "a", "b", "difference", "se", "low", "high", "n_items"]
MEASURES = ("theta", "expected_accuracy", "estimated_accuracy")


def normal_row(measure: str, values: Any, error: Any, n: Any) -> list[Any]:
    gap = values[0] - values[1]
    return [OVERALL, measure, *values, gap, error, gap - Z95 * error, gap + Z95 * error, n]


def of_scores(scores: pd.DataFrame, a: str, b: str) -> pd.DataFrame:
    """Luck that both LLMs had on the same items cancels out of their difference."""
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
    # Tables of version 0.1.0 may not give the bank's size, but it is no less than a test's.
    size = np.nanmax(scores.filter(["n_bank_items", "n_items"]).to_numpy(float), initial=1)
    x, y = map(Pairing.read, two.get("pairing", [None, None]))
    # As in data/paired.py, each LLM wins one item more, so that the error holds with few flips.
    alike = x.correlation(y) / (1 + 2 / (n * (x.variance + y.variance) + 1e-9)) if x and y else 0
    for measure in MEASURES:
        if measure in two and f"{measure}_se" in two and two[measure].notna().to_numpy().all():
            values, errors = (two[name].to_numpy(float) for name in (measure, f"{measure}_se"))
            if measure != "theta":
                # Its own error is for this bank's items. Like every other row, this one is for
                # items of their kind, of which the bank is a sample.
                luck = np.array([x.variance, y.variance]) if x and y else values * (1 - values)
                errors = np.sqrt(np.where(two.get("new", True), errors**2, 0) + luck / size)
            error = np.sqrt(errors @ errors - 2 * alike * errors.prod())
            rows.append(normal_row(measure, values, error, n))
    if "flags" in two:
        for name, flags in zip((a, b), two["flags"], strict=True):
            if isinstance(flags, str) and flags:
                warn(f"{name!r} is flagged: {flags}.")
    return pd.DataFrame(rows, columns=COLUMNS)


def against_bank(
    data: Responses, a: str, b: str, source: "BankLike"
) -> tuple[pd.DataFrame, Responses | None, str]:
    """The rows that need the bank; both LLMs' answers as it marks them, if neither is of its
    fleet; and its rule for unparsed answers."""
    from nrmjax.data.matching.find import match
    from nrmjax.data.matching.members import find_members
    from nrmjax.scoring.answers import read_answers
    from nrmjax.scoring.bank import as_bank
    from nrmjax.scoring.scores import score

    bank, names = as_bank(source), data.models.tolist()
    for name in (a, b):
        position(names + bank.fleet_names, name)
    if a == b:
        raise InputError(f"Both LLMs are {a!r}. Name two different ones.")
    if not (given := [name for name in (a, b) if name in names]):
        raise InputError("Neither LLM is in the responses. Compare two of a fleet with its fit.")
    new = read_answers(bank.data, data.subset(llms=given))
    table, matched = score(bank, new).assign(new=True), match(bank.data, new, offered=True)
    if len(given) == 1:
        member = bank.fleet_names.index(name := a if b in given else b)
        known = bank.data.subset(llms=[member]), bank.fingerprints[member : member + 1]
        if find_members(*known, matched.data, matched.index)[0] == 0:
            row = table.assign(model=name)
        elif bank.fit is not None:  # scored in the same way, the two can be paired
            with warnings.catch_warnings(action="ignore", category=NrmjaxWarning):
                row = score(bank, known[0]).assign(new=True)
        else:
            row = bank.leaderboard().set_index("model").loc[[name]].reset_index().assign(new=False)
        table = pd.concat([table, row])
    rows = of_scores(table.drop(columns="flags"), a, b)
    return rows, matched.data if len(given) == 2 else None, bank.rule.unparsed
