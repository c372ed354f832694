"""Paired differences between two LLMs."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from nrmjax.comparing.parts import TAIL, Groups, Part, corrected_tail, parts_of
from nrmjax.data.credit import marks
from nrmjax.data.paired import paired_differences
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, position, warn
from nrmjax.tracking.against_bank import COLUMNS, against_bank, normal_row, of_scores

if TYPE_CHECKING:
    from nrmjax.fitting.result import Fit
    from nrmjax.scoring.bank import BankLike

Row = dict[str, Any]


def compare(
    source: "Responses | Fit | pd.DataFrame",
    a: str,
    b: str,
    *,
    unparsed: str | None = None,
    bank: "BankLike | None" = None,
    groups: Groups | None = None,
) -> pd.DataFrame:
    """How far LLM `a` is ahead of LLM `b`, on the items that both answered, with 95% intervals.

    There is a row for each measure: `accuracy`; `key_probability` where both gave probabilities;
    and, given a fit or a bank, `theta` overall. No fit is needed for the rest. The overall rows
    come first, then groups, benchmarks and categories (`kind`), where `a` does worst first.

    `verdict` is "A ahead", "B ahead" or "not shown". Below the overall rows it is corrected for
    their number, which `low` and `high` are not. Where θ and accuracy disagree about the pair,
    both are "disputed".

    Args:
        source: Responses, a fit, or what `score` returned. Scores give `theta`,
            `expected_accuracy` and `estimated_accuracy`, paired by their column `pairing`.
        a: The first LLM's name.
        b: The second's.
        unparsed: "wrong" or "omit". By default a fit's own rule, or else "wrong".
        bank: Score the responses against this fit or bank. Only its items then count, marked by
            its keys, and one name may be of its fleet.
        groups: More rows, each of some benchmarks or categories: `{"stem": ["math", "*chem*"]}`.
    """
    fit, rule, data, disputed = None, None, None, False
    if isinstance(source, pd.DataFrame) and bank is None:
        rows = of_scores(source, a, b).to_dict("records")
    elif isinstance(source, Responses):
        rows, data = [], source
        if bank is not None:
            table, data, rule = against_bank(source, a, b, bank)
            rows = table.to_dict("records")
            if data is not None and not marks(data, rule).counts.all(0).any():
                data = None
    elif bank is None and not isinstance(source, pd.DataFrame) and hasattr(source, "responses"):
        rows, fit, data, rule = [], source, source.responses, source.settings.get("unparsed")
    else:
        wanted = "Responses, a Fit or scores" if bank is None else "Responses to go with a bank"
        raise InputError(f"compare takes {wanted}, not {type(source).__name__}.")

    paired: list[Row] = []
    if data is not None:
        pair = [position(data.models.tolist(), name) for name in (a, b)]
        if a == b:
            raise InputError(f"Both LLMs are {a!r}. Name two different ones.")
        paired = _paired(data.subset(llms=pair), unparsed or rule or "wrong", groups)
        if fit is not None:
            rows = [_theta(fit, pair, paired[0]["n_items"] if paired else 0)]
            disputed = bool(fit.disputed[pair[0], pair[1]])
        elif not paired:
            raise InputError(
                f"{a!r} and {b!r} answered no item in common. Run them on the same items, or fit "
                "them with other LLMs that link their items."
            )
    elif groups or unparsed:
        raise InputError(
            f"{'groups' if groups else 'unparsed'} needs both LLMs' answers to the same items, "
            "and here there are only their scores. Give the answers, or leave it out."
        )
    rows = [{**row, "kind": "overall", "verdict": _ahead(row["low"], row["high"])} for row in rows]
    table = pd.DataFrame(rows + paired, columns=[*COLUMNS, "verdict", "kind"])
    headline = (table["kind"] == "overall") & table["measure"].isin(["theta", "accuracy"])
    if disputed or {"A ahead", "B ahead"} <= set(table["verdict"][headline]):
        table.loc[headline, "verdict"] = "disputed"
        warn(
            f"θ and accuracy disagree about {a!r} and {b!r}, so neither is called ahead. Accuracy "
            "counts right answers to the items that both answered; θ also weighs which items "
            "those were, the wrong options chosen, and items that only one of them answered."
        )
    return table


def _ahead(low: float, high: float) -> str:
    return "A ahead" if low > 0 else "B ahead" if high < 0 else "not shown"


def _paired(two: Responses, unparsed: str, groups: Groups | None) -> list[Row]:
    """The rows that need only the answers; none if the two share no item."""
    credit, seen = marks(two, unparsed)
    both, clusters = seen[0] & seen[1], two.clusters
    if not both.any():
        return []
    overall, *rest = parts_of(two, both, groups)
    rest.sort(key=lambda part: -np.diff(credit[:, part.items].mean(1, dtype=float)).item())
    vectors, rows = two.has_probs.all(0) & ~two.scored, []
    for part in (overall, *rest):
        tail = TAIL if part is overall else corrected_tail(len(rest))
        rows.append(_row(part, "accuracy", credit[:, part.items], clusters[part.items], tail))
        if two.probs is not None and (items := part.items[vectors[part.items]]).size > 1:
            values = two.probs[:, items, two.key[items]]
            rows.append(_row(part, "key_probability", values, clusters[items], tail))
    return rows


def _row(part: Part, measure: str, values: np.ndarray, clusters: np.ndarray, tail: float) -> Row:
    """Accuracy has data/paired.py's error. A probability has the paired t test's."""
    values, tails = values.astype(float), np.array([TAIL, tail])
    found = paired_differences(values, np.ones(values.shape, bool), clusters)
    gap, error, n, effective = (figure[0, 1] for figure in found)
    quantiles = -ndtri(tails)
    if measure != "accuracy":
        error = np.diff(values, axis=0).std(ddof=1) / np.sqrt(effective)
        quantiles = -stdtrit(max(effective - 1, 1), tails)
    plain, corrected = np.clip(gap + np.outer(quantiles * error, [-1, 1]), -1, 1)
    figures = [part.name, measure, *values.mean(1), gap, error, *plain, n]
    return dict(zip(COLUMNS, figures, strict=True), verdict=_ahead(*corrected), kind=part.kind)


def _theta(fit: "Fit", pair: list[int], n: int) -> Row:
    if not fit.converged:
        warn("This fit did not converge, so its θ may be off.")
    theta, contrast, error = fit.theta[pair], np.array([1, -1]), np.nan
    if fit.theta_covariance is not None:
        error = np.sqrt(max(contrast @ fit.theta_covariance[np.ix_(pair, pair)] @ contrast, 0))
    return dict(zip(COLUMNS, normal_row("theta", theta, error, n), strict=True))
