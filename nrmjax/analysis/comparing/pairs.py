"""Paired differences between two LLMs."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from nrmjax.data.errors import InputError, position, some, warn
from nrmjax.data.responses import UNPARSED, Responses
from nrmjax.results.ranks import Z95

if TYPE_CHECKING:
    from nrmjax.results.fit import Fit
    from nrmjax.scoring.bank.bank import BankLike

OVERALL = "(overall)"
COLUMNS = ["benchmark", "measure", "a", "b", "difference", "se", "low", "high", "n_items"]


def compare(
    source: "Responses | Fit | pd.DataFrame",
    a: str,
    b: str,
    *,
    unparsed: str | None = None,
    bank: "BankLike | None" = None,
) -> pd.DataFrame:
    """How far LLM `a` is ahead of LLM `b`, on the items that both answered, with 95% intervals.

    There is a row for each measure, overall and then per benchmark: `accuracy`; `key_probability`
    where both gave probabilities; and, given a fit or a bank, `theta` overall. No fit is needed for
    the rest.

    Args:
        source: Responses, a fit, or what `score` returned. Scores give `theta` and
            `expected_accuracy`; with no answers to pair, their errors count as independent.
        a: The first LLM's name.
        b: The second's.
        unparsed: "omit" or "wrong". By default a fit's own rule, or else "omit".
        bank: Score the responses against this fit or bank. One name may then be of its fleet.
    """
    if isinstance(source, pd.DataFrame) and bank is None:
        return _of_scores(source, a, b)
    if not isinstance(source, Responses) and (bank is not None or not hasattr(source, "responses")):
        wanted = "Responses, a Fit or scores" if bank is None else "Responses to go with a bank"
        raise InputError(f"compare takes {wanted}, not {type(source).__name__}.")
    if bank is not None:
        return _against_bank(source, a, b, unparsed, bank)  # type: ignore[arg-type]
    assert not isinstance(source, pd.DataFrame)
    data, fit = (source, None) if isinstance(source, Responses) else (source.responses, source)
    unparsed = unparsed or (fit.settings.get("unparsed") if fit else None) or "omit"
    if unparsed not in ("omit", "wrong"):
        raise InputError(f"unparsed must be 'omit' or 'wrong', not {unparsed!r}.")
    pair = [position(data.models.tolist(), name) for name in (a, b)]
    if a == b:
        raise InputError(f"Both LLMs are {a!r}. Name two different ones.")
    two = data.subset(llms=pair)
    skipped = two.choice == UNPARSED
    both = (two.answered | (skipped & (unparsed == "wrong"))).all(0)
    rows = [] if fit is None else [_theta(fit, pair, int(both.sum()))]
    if not both.any() and fit is None:
        raise InputError(
            f"{a!r} and {b!r} answered no item in common. Run them on the same items, or fit "
            "them with other LLMs that link their items."
        )
    if unparsed == "omit" and skipped.sum() > 0.01 * both.sum():
        warn(
            f"{a!r} has {skipped[0].sum():,} unparsed answers and {b!r} has {skipped[1].sum():,}. "
            "Those items are left out; --unparsed wrong counts them as wrong."
        )

    groups = [(OVERALL, both)]
    if len(names := np.unique(data.benchmark[both])) > 1:
        groups += [(str(name), both & (data.benchmark == name)) for name in names]
    right, vectors = two.correct, two.has_probs.all(0)
    for name, items in groups:
        if items.any():
            rows.append([name, "accuracy", *_accuracy(right[:, items])])
        if two.probs is not None and (chosen := np.flatnonzero(items & vectors)).size > 1:
            rows.append([name, "key_probability", *_mean(two.probs[:, chosen, two.key[chosen]])])
    return pd.DataFrame(rows, columns=COLUMNS)


def _accuracy(right: np.ndarray) -> list[Any]:
    """Bonett and Price's interval, which adds one item won by each, so it holds for few items."""
    n, means = right.shape[1], right.mean(1)
    won, lost = ((right[j] & ~right[1 - j]).sum() + 1 for j in (0, 1))
    centre = (won - lost) / (n + 2)
    error = np.sqrt(((won + lost) / (n + 2) - centre**2) / (n + 2))
    low, high = np.clip([centre - Z95 * error, centre + Z95 * error], -1, 1)
    return [*means, means[0] - means[1], error, low, high, n]


def _mean(values: np.ndarray) -> list[Any]:
    """The paired t interval."""
    values = values.astype(float)
    gap, n = values[0] - values[1], values.shape[1]
    error = gap.std(ddof=1) / np.sqrt(n)
    margin = stdtrit(n - 1, 0.975) * error
    return [*values.mean(1), gap.mean(), error, gap.mean() - margin, gap.mean() + margin, n]


def _theta(fit: "Fit", pair: list[int], n: int) -> list[Any]:
    if not fit.converged:
        warn("This fit did not converge, so its θ may be off.")
    theta, contrast, error = fit.theta[pair], np.array([1, -1]), np.nan
    if fit.theta_covariance is not None:
        error = np.sqrt(max(contrast @ fit.theta_covariance[np.ix_(pair, pair)] @ contrast, 0))
    return _normal("theta", theta, error, n)


def _normal(measure: str, values: Any, error: Any, n: Any) -> list[Any]:
    gap = values[0] - values[1]
    return [OVERALL, measure, *values, gap, error, gap - Z95 * error, gap + Z95 * error, n]


def _of_scores(scores: pd.DataFrame, a: str, b: str) -> pd.DataFrame:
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
    for measure in ("theta", "expected_accuracy"):
        if measure in two and f"{measure}_se" in two:
            errors = two[f"{measure}_se"].to_numpy(float)
            if measure != "theta" and "new" in two:  # the fleet's own accuracy is known
                errors = np.where(two["new"].to_numpy(bool), errors, 0)
            rows.append(_normal(measure, two[measure].to_numpy(float), np.hypot(*errors), n))
    if "flags" in two:
        for name, flags in zip((a, b), two["flags"], strict=True):
            if isinstance(flags, str) and flags:
                warn(f"{name!r} is flagged: {flags}.")
    return pd.DataFrame(rows, columns=COLUMNS)


def _against_bank(
    data: Responses, a: str, b: str, unparsed: str | None, source: "BankLike"
) -> pd.DataFrame:
    """Luck that both LLMs had on the same items cancels out of their difference."""
    from nrmjax.scoring.bank.bank import as_bank
    from nrmjax.scoring.scores import Scored, score

    bank, names = as_bank(source), data.models.tolist()
    fleet = bank._data.models.tolist() if len(bank.model.theta) else []
    for name in (a, b):
        position(names + fleet, name)
    if a not in names and b not in names:
        raise InputError("Neither LLM is in the responses. Compare two of a fleet with its fit.")
    if a not in names or b not in names:
        new = data.subset(llms=[names.index(a if a in names else b)])
        table = score(bank, new, fleet=True)
        table = table.loc[table["new"] | (table["model"] != new.models[0])]
        return _of_scores(table.drop(columns="flags"), a, b)
    if a == b:
        raise InputError(f"Both LLMs are {a!r}. Name two different ones.")
    two = data.subset(llms=[names.index(a), names.index(b)])
    scored = Scored.of(bank, two, "full")
    first, second = scored.placed
    if first is None or second is None:
        raise InputError(f"{a if first is None else b!r} has no usable answer on the bank's items.")
    x, y = first.raw.influence, second.raw.influence
    alike = max(x @ y / np.sqrt((x @ x) * (y @ y) + 1e-30), 0)
    shared = alike * np.sqrt(first.sampling * second.sampling)
    error = np.sqrt(first.variance + second.variance - 2 * shared)
    n = int(((scored.sheets[0].amount > 0) & (scored.sheets[1].amount > 0)).sum())
    theta = pd.DataFrame([_normal("theta", [first.theta, second.theta], error, n)], columns=COLUMNS)
    if not two.answered.all(0).any():
        return theta
    paired = compare(two, a, b, unparsed=unparsed or bank._reading.unparsed)
    return pd.concat([theta, paired], ignore_index=True)
