import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nrmjax.studies.arena import bootstrap
from nrmjax.studies.arena.bootstrap import bootstrap_spearman


def scipy_loop(rows, ratings, seed):
    """`rows` holds each resample's measurement."""
    picks = np.random.default_rng(seed).integers(len(ratings), size=(len(rows), len(ratings)))
    with warnings.catch_warnings(action="ignore"):  # SciPy warns of constant resamples
        return [stats.spearmanr(x[p], ratings[p])[0] for x, p in zip(rows, picks, strict=True)]


TIED = st.lists(st.integers(0, 3), min_size=7, max_size=7).map(np.array)


@pytest.mark.slow
@given(TIED, TIED, st.integers(0, 100))
def test_equals_scipy_with_ties_and_constant_resamples(x, ratings, seed):
    result = bootstrap_spearman([x[None]], ratings, 30, seed)
    np.testing.assert_allclose(result[:, 0], scipy_loop([x] * 30, ratings, seed), atol=1e-14)


@pytest.mark.parametrize(("n", "tolerance"), [(47, 1e-14), (3001, 1e-6)])
def test_blocks_and_draws_equal_scipy(monkeypatch, n, tolerance):
    monkeypatch.setattr(bootstrap, "BLOCK_CELLS", 3 * n * 7)
    rng = np.random.default_rng(0)
    ratings = rng.integers(20, size=n).astype(float)
    point = 1 + 1e-12 * (ratings + rng.normal(size=(1, n)))  # all tied in float32
    draws = np.round(ratings + 5 * rng.normal(size=(10, n)))
    result = bootstrap_spearman([point, draws], ratings, 50, seed=3)
    expected = [scipy_loop(x.repeat(50 // len(x), 0), ratings, 3) for x in (point, draws)]
    np.testing.assert_allclose(result.T, expected, atol=tolerance, rtol=0)


@given(st.integers(1, 10**6), st.integers(1, 40), st.integers(2, 10_000))
def test_a_block_is_bounded(n_resamples, n_measurements, n_llms):
    block = bootstrap._block_size(n_resamples, n_measurements, n_llms)
    assert 0 < block * (n_measurements + 1) * n_llms <= bootstrap.BLOCK_CELLS
