"""The covariance of an estimate from each item's influence on it, with clusters as the units."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri, stdtrit

from nrmjax.compute.compiling import einsum
from nrmjax.data.responses import Responses

# Some items, and their influence on each LLM, in NumPy or on the device. Further rows are 0.
Influences = tuple[Int[np.ndarray, " items"], Float[Any, "block llms"]]
FEW_CLUSTERS = 10


def effective_clusters(data: Responses) -> float:
    """The number of equal clusters that would be as telling (Kish)."""
    return data.n_items**2 / float((np.bincount(data.clusters).astype(float) ** 2).sum())


def widening(units: float) -> float:
    """The factor on a variance from so many units that makes a normal 95% interval Student's."""
    units = max(units, 2)
    return units / (units - 1) * float(stdtrit(units - 1, 0.975) / ndtri(0.975)) ** 2


def clustered_covariance(
    influences: Iterable[Influences], data: Responses
) -> Float[np.ndarray, "llms llms"]:
    """Clusters are independent, so the squares of their summed influences add.

    The influences must sum to about 0. Very few clusters can look alike by chance, so the squares
    of their single items are then added too.
    """
    cluster, units = data.clusters, effective_clusters(data)
    sizes = np.bincount(cluster)
    slot, joined = np.cumsum(sizes > 1) - 1, sizes[cluster] > 1
    sums, covariance = np.zeros((slot[-1] + 1, data.n_llms), np.float32), 0
    for items, influence in influences:
        if (rows := np.flatnonzero(joined[items])).size:
            influence = np.array(influence)
            np.add.at(sums, slot[cluster[items[rows]]], influence[rows])
            influence[rows] *= units < FEW_CLUSTERS
        covariance += gram(influence)
    return np.array(covariance + (widening(units) * gram(sums) if len(sums) else 0))


def gram(x: Float[Any, "units llms"]) -> Float[Any, "llms llms"]:
    """xᵀx. On a CPU, BLAS knows that it is symmetric, and does half of the work that XLA would."""
    if isinstance(x, np.ndarray) or jax.default_backend() == "cpu":
        return (x := np.asarray(x)).T @ x
    return einsum("ij,ik->jk", x, x)
