import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax.results.ranks import rank_intervals, ranks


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
