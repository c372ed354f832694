"""`compare`'s figures for every pair of LLMs, so that the page only looks them up.

LLMs are in the leaderboard's order. A table of pairs is the lower triangle, row by row: the pair
(j, k) with j > k is at j (j − 1) / 2 + k, so the pairs of the best m LLMs come first.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Int
from scipy.special import ndtri

from nrmjax.comparing.parts import TAIL, corrected_tail, parts_of
from nrmjax.data.credit import marks
from nrmjax.data.paired import Z95, paired_differences, shared_sums
from nrmjax.fitting.result import Fit

# A row, which is one pair on one part, takes about 15 bytes of the file.
MAX_LLMS, MAX_ROWS = 600, 500_000
_ROUNDING = 1e-4  # in θ, between copies of one LLM


def pair_content(fit: Fit, order: Int[np.ndarray, " llms"], *, public: bool) -> dict[str, Any]:
    """`a` is the credit of the pair's j on the `n` items that both answered, and `b` is k's.

    `ahead` is 2 if j is ahead, 0 if k is, and 1 if no difference is shown.
    """
    data = fit.responses
    parts = parts_of(data, np.ones(data.n_items, bool))
    whole = min(data.n_llms, MAX_LLMS)
    room = (MAX_ROWS - math.comb(whole, 2)) / max(len(parts) - 1, 1)
    by_part = min(whole, int(0.5 + math.sqrt(0.25 + 2 * room)))
    credit, seen = (x[order[:whole]] for x in marks(data, fit.observation_rule.unparsed))
    credit *= seen
    clusters, tables = data.clusters, []
    for part in parts:
        earned, counted = (
            x if part.kind == "overall" else x[:by_part].take(part.items, 1) for x in (credit, seen)
        )
        found = paired_differences(earned, counted, clusters[part.items])
        total = shared_sums(earned, counted)
        columns = {"a": total, "b": total.T, "n": found.count, "se": found.se}
        tables.append({name: _triangle(values) for name, values in columns.items()})
        tables[-1] |= {"name": part.name, "kind": part.kind}

    # A benchmark that holds all the items that a pair shares would repeat its overall row.
    for table in (table for table in tables if table["kind"] == "benchmark"):
        table["n"][table["n"] == tables[0]["n"][: len(table["n"])]] = 0
    present = sum((table["n"] > 0 for table in tables[1:]), np.zeros(math.comb(by_part, 2), int))
    corrected = -ndtri([corrected_tail(count) for count in range(len(parts))])[present]
    for table in tables:
        gap = (table["a"] - table["b"]) / np.maximum(table["n"], 1)
        quantile = -ndtri(TAIL) if table is tables[0] else corrected
        table["ahead"] = 1 + np.sign(gap) * (np.abs(gap) > quantile * table["se"])
    return {
        "llms": whole,
        "llms_by_part": by_part,
        "z": Z95,
        **_theta(fit, order, tables[0]["ahead"]),
        # A category is a label taken from the items.
        "parts": [table for table in tables if not (public and table["kind"] == "category")],
    }


def _theta(fit: Fit, order: np.ndarray, ahead: np.ndarray) -> dict[str, Any]:
    """The errors of differences in θ; and bits for every pair, however many there are."""
    if fit.theta_covariance is None:
        return {"theta_se": None, "tied": None, "disputed": None}
    theta, covariance = fit.theta, fit.theta_covariance
    variance, errors, ties, disputes = np.diag(covariance), [], [], []
    for place, j in enumerate(order):  # a row at a time, as there may be thousands of LLMs
        above = order[:place]
        error = np.sqrt(np.maximum(variance[j] + variance[above] - 2 * covariance[j, above], 0))
        errors += [error] if place < MAX_LLMS else []
        ties.append(theta[above] - theta[j] <= Z95 * error + _ROUNDING)
        disputes.append(fit.disputed[j, above])
    tied, disputed = np.concatenate(ties), np.concatenate(disputes)
    disputed[: len(ahead)] |= ~tied[: len(ahead)] & (ahead == 2)
    return {
        "theta_se": np.concatenate(errors),
        "tied": np.packbits(tied, bitorder="little"),
        "disputed": np.packbits(disputed, bitorder="little"),
    }


def _triangle(matrix: np.ndarray) -> np.ndarray:
    return matrix[np.tri(len(matrix), k=-1, dtype=bool)]
