"""The covariance of an estimate from each item's influence on it, with clusters as the units."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri, stdtrit

from nrmjax.data.responses import Responses

Influences = tuple[Int[np.ndarray, " block"], Float[np.ndarray, "block llms"]]

FEW_CLUSTERS = 10


def effective_clusters(data: Responses) -> float:
    """The number of equal clusters that would be as telling (Kish)."""
    return data.n_items**2 / float((np.bincount(data.clusters).astype(float) ** 2).sum())


def clustered_covariance(
    influences: Iterable[Influences], data: Responses
) -> Float[np.ndarray, "llms llms"]:
    """Clusters are independent, so the squares of their summed influences add.

    With G clusters it is widened, so that a normal 95% interval is Student's on G − 1 degrees of
    freedom. Very few can look alike by chance, so the single items' squares are then added too.
    """
    cluster, units = data.clusters, effective_clusters(data)
    sizes = np.bincount(cluster)
    slot = np.cumsum(sizes > 1) - 1
    sums, total = np.zeros((slot[-1] + 1, data.n_llms)), np.zeros(data.n_llms)
    covariance = np.zeros((data.n_llms, data.n_llms))
    for items, influence in influences:
        total += influence.sum(0)
        joined = sizes[cluster[items]] > 1
        np.add.at(sums, slot[cluster[items[joined]]], influence[joined])
        covariance += _square(influence if units < FEW_CLUSTERS else influence[~joined])
    # Influences are taken about their mean, of which a cluster holds one for each of its items.
    mean, alone = total / data.n_items, np.count_nonzero(sizes == 1)
    sums -= sizes[sizes > 1, None] * mean
    rest = alone * mean - sums.sum(0)  # the sum over the items that are alone
    covariance += alone * np.outer(mean, mean)
    covariance -= np.outer(rest, mean) + np.outer(mean, rest)
    units = max(units, 2)
    return (
        covariance
        + _square(sums) * units / (units - 1) * (stdtrit(units - 1, 0.975) / ndtri(0.975)) ** 2
    )


def _square(x: Float[np.ndarray, "units llms"]) -> Float[np.ndarray, "llms llms"]:
    return x.T @ x
