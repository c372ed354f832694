"""Paired differences between two LLMs."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from nrmjax.analysis.comparing.against_bank import (
    COLUMNS,
    OVERALL,
    against_bank,
    normal_row,
    of_scores,
)
from nrmjax.data.errors import InputError, position, warn
from nrmjax.data.responses import UNPARSED, Responses
from nrmjax.results.ranks import Z95

if TYPE_CHECKING:
    from nrmjax.results.fit import Fit
    from nrmjax.scoring.bank.bank import BankLike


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
        return of_scores(source, a, b)
    if not isinstance(source, Responses) and (bank is not None or not hasattr(source, "responses")):
        wanted = "Responses, a Fit or scores" if bank is None else "Responses to go with a bank"
        raise InputError(f"compare takes {wanted}, not {type(source).__name__}.")
    if bank is not None:
        assert isinstance(source, Responses)
        theta, rule = against_bank(source, a, b, bank)
        if source.answered[np.isin(source.models, [a, b])].sum(0).max() != 2:
            return theta
        return pd.concat(
            [theta, compare(source, a, b, unparsed=unparsed or rule)], ignore_index=True
        )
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
    return normal_row("theta", theta, error, n)
