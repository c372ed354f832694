import dataclasses

import numpy as np
import pytest
from scipy.stats import norm, t

import nrmjax
from nrmjax.fitting.errors.clusters import clustered_covariance


@pytest.mark.parametrize("joined", [0, 1500, 3000])
def test_it_is_the_textbook_sum_over_clusters(joined):
    influence = np.random.default_rng(0).normal(0, 1, (3000, 3)).astype(np.float32)
    cluster = np.where(np.arange(3000) < joined, np.arange(3000) % 100, 100 + np.arange(3000))
    data = nrmjax.simulate(3, 3000, kind="choice", n_benchmarks=1).responses
    data = dataclasses.replace(data, item_info={"cluster": cluster.tolist()})
    parts = ((index, influence[index]) for index in np.array_split(np.arange(3000), 7))

    sums = np.array([influence[cluster == c].sum(0) for c in set(cluster)])
    units = 3000**2 / (np.bincount(cluster) ** 2).sum()
    widening = units / (units - 1) * (t.ppf(0.975, units - 1) / norm.ppf(0.975)) ** 2
    expected = sums.T @ sums * widening
    np.testing.assert_allclose(clustered_covariance(parts, data), expected, atol=0.01 * 3000)
