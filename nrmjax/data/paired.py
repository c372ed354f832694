"""Differences in accuracy between LLMs, paired by item.

For two LLMs, over the n items that both answered:

    d_i         the first one's credit less the second's;  difference = mean(d)
    S           Σ_i (d_i − difference)²
    C           Σ_c (Σ_{i in cluster c} (d_i − difference))²
    m, G        Σ_c n_c² / n and n / m: the typical cluster's size, and the number of clusters
    deff        (C · G / (G − 4) + m) / (S + 1), kept between 1 and the largest cluster's size,
                which it takes if G ≤ 4. Without clusters it is therefore 1.
    effective   n / deff
    se          √((S / n + 2 / effective) / effective)

deff is Kish's design effect. Its m and 1 add one flip that took its cluster with it, so clusters
count as single items until flips show otherwise. G / (G − 4) widens a 95% interval for few
clusters, as Student's t would. The 2 adds one item won by each LLM (after Bonett and Price, 2012),
so that the error holds with few flips or none.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

Z95 = 1.959963984540054
Pairs = Float[np.ndarray, "llms llms"]


class Differences(NamedTuple):
    """Entry (j, k) is for LLM j less LLM k; NaN where they share no item."""

    difference: Pairs
    se: Pairs
    count: Int[np.ndarray, "llms llms"]  # pyright: ignore[reportIncompatibleMethodOverride]
    effective: Pairs


def shared_sums(values: Float[np.ndarray, "llms items"], seen: np.ndarray) -> Pairs:
    """Entry (j, k) sums LLM j's values over the items that LLM k has `seen`."""
    if seen.all():
        return np.broadcast_to(values.sum(1)[:, None], (len(values),) * 2)
    return values @ seen.astype(values.dtype, copy=False).T


def paired_differences(
    credit: Float[np.ndarray, "llms items"],
    seen: Bool[np.ndarray, "llms items"],
    clusters: Int[np.ndarray, " items"],
) -> Differences:
    """The figures above for every pair of LLMs, each on the items that both have `seen`."""
    credit = np.where(seen, credit, 0)
    # Sums of zeros and ones are exact in single precision, which is twice as quick.
    kind = np.float32 if (binary := np.array_equal(credit, credit > 0)) else np.float64
    weight, credit = seen.astype(kind), credit.astype(kind, copy=False)
    count, total = (shared_sums(x, weight).astype(float) for x in (weight, credit))
    products = (credit @ credit.T).astype(float)
    squares = total if binary else shared_sums(credit**2, weight)
    n = np.where(count > 0, count, np.nan)
    difference = (total - total.T) / n
    spread = np.maximum(squares + squares.T - 2 * products - n * difference**2, 0)
    effective = n / _design_effect(credit, weight, clusters, difference, spread, n)
    se = np.sqrt((spread / n + 2 / effective) / effective)
    return Differences(difference, se, count.astype(int), effective)


def _design_effect(
    credit: Float[np.ndarray, "llms items"],
    weight: Float[np.ndarray, "llms items"],
    clusters: Int[np.ndarray, " items"],
    difference: Pairs,
    spread: Pairs,
    n: Pairs,
) -> Pairs:
    sizes = np.bincount(clusters)
    # Clusters of one item add the same to C as to S, so only the others are visited.
    members = np.flatnonzero(sizes[clusters] > 1)
    if not members.size:
        return np.ones_like(n)
    members = members[np.argsort(clusters[members], kind="stable")]
    starts = np.unique(clusters[members], return_index=True)[1]
    credit, weight = credit[:, members], weight[:, members]
    between, size, largest = spread.copy(), n.copy(), np.ones_like(n)
    for j in range(len(credit)):
        both = weight[j] * weight
        gaps = both * (credit[j] - credit - difference[j, :, None])
        between[j] += (np.add.reduceat(gaps, starts, 1) ** 2).sum(1) - (gaps**2).sum(1)
        shared = np.add.reduceat(both, starts, 1)
        size[j] += (shared**2).sum(1) - both.sum(1)
        largest[j] = shared.max(1, initial=1)
    size /= n
    units = n / size
    effect = (between * units / np.where(units > 4, units - 4, np.nan) + size) / (spread + 1)
    return np.minimum(np.where(units > 4, np.maximum(effect, 1), np.inf), largest)
