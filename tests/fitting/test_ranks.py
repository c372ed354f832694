import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nrmjax
from nrmjax.data.credit import marks
from nrmjax.fitting.errors.clusters import widening
from nrmjax.fitting.ranks import disputed_pairs, rank_intervals, ranks, ranks_among


@pytest.mark.parametrize(("n_llms", "repeats"), [(12, 300), (320, 20)])
def test_a_rank_is_held_over_all_rivals_at_once(n_llms, repeats):
    """All but the first are nearly tied, which is the hardest case."""
    rng = np.random.default_rng(0)
    truth, error = np.append(9, rng.normal(0, 0.01, n_llms - 1)), rng.uniform(0.3, 1, n_llms)
    held = []
    for _ in range(repeats):
        low, high = rank_intervals(rng.normal(truth, error), np.diag(error**2))
        held.append((low <= ranks(truth)) & (ranks(truth) <= high))
    assert np.mean(held) >= 0.95
    assert rank_intervals(truth, np.diag(error**2))[1][0] == 1


@given(st.integers(0, 1000))
def test_ranges_hold_the_rank_in_any_order_of_llms(seed):
    rng = np.random.default_rng(seed)
    theta, root, order = rng.normal(size=8), rng.normal(0, 0.1, (8, 12)), rng.permutation(8)
    low, high = found = np.array(rank_intervals(theta, root @ root.T))
    assert (low <= ranks(theta)).all() and (ranks(theta) <= high).all()
    again = rank_intervals(theta[order], root[order] @ root[order].T)
    np.testing.assert_array_equal(again, found[:, order])


@pytest.mark.parametrize("neighbours", [4, 500])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_disputed_pairs_are_those_of_a_plain_loop(monkeypatch, neighbours, missing):
    monkeypatch.setattr("nrmjax.fitting.ranks._NEIGHBOURS", neighbours)
    rng = np.random.default_rng(0)
    data = nrmjax.simulate(15, 200, kind="choice").responses
    data = data.subset(cells=rng.random((15, 200)) >= missing)
    theta, expected = rng.normal(size=15), np.zeros((15, 15), bool)
    for j, k in np.ndindex(15, 15):
        gaps = (1.0 * data.correct[j] - data.correct[k])[data.answered[j] & data.answered[k]]
        error = np.sqrt((gaps.var() + 2 / len(gaps)) / len(gaps))
        expected[j, k] = theta[j] - theta[k] > 1.96 * 0.02**0.5 and gaps.mean() < -1.96 * error
    found = disputed_pairs(theta, 0.01 * np.eye(15), marks(data), data.clusters)
    assert expected.any()
    np.testing.assert_array_equal(found, expected | expected.T)


def test_a_new_llms_range_holds_its_rank_in_the_fleet():
    rng = np.random.default_rng(0)
    truth, variance, held = np.sort(rng.normal(size=40)), np.full(40, 0.1**2), []
    for own in rng.normal(size=400):
        fleet, theta = truth + 0.1 * rng.normal(size=40), own + 0.2 * rng.normal(size=1)
        rank, low, high = ranks_among(theta, theta - 0.392, theta + 0.392, fleet, variance)
        held.append(low[0] <= 1 + (truth > own).sum() <= high[0] and low[0] <= rank[0] <= high[0])
    assert np.mean(held) > 0.93


@pytest.mark.slow
def test_equal_llms_are_seldom_told_apart_when_the_covariance_comes_from_few_units():
    rng, units = np.random.default_rng(0), 15

    def told_apart():
        luck = rng.normal(size=(units, 8))
        covariance = widening(units) * np.cov(luck.T, ddof=0) / units
        low, high = rank_intervals(luck.mean(0), covariance, units=units)
        return (high - low < 7).any()

    assert 0.02 < np.mean([told_apart() for _ in range(1000)]) < 0.07
