import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax import Responses
from nrmjax.data.credit import marks
from nrmjax.data.paired import paired_differences


def by_hand(credit, seen, clusters, j, k):
    both = seen[j] & seen[k]
    d, unit = (credit[j] - credit[k])[both], clusters[both]
    n, largest = len(d), np.bincount(unit).max()
    s = ((d - d.mean()) ** 2).sum()
    c = sum((d - d.mean())[unit == u].sum() ** 2 for u in set(unit))
    m = (np.bincount(unit) ** 2).sum() / n
    g = n / m
    deff = largest if g <= 4 else np.clip((c * g / (g - 4) + m) / (s + 1), 1, largest)
    return d.mean(), np.sqrt((s / n + 2 * deff / n) * deff / n), n, n / deff


@given(st.integers(0, 1000), st.sampled_from([1, 3, 8, 30, 10_000]))
def test_every_pair_follows_the_formula(seed, n_clusters):
    rng = np.random.default_rng(seed)
    credit, seen = rng.integers(0, 5, (4, 60)) / 4, rng.random((4, 60)) < 0.8
    clusters = rng.integers(0, n_clusters, 60)
    found = np.array(paired_differences(np.where(seen, credit, np.nan), seen, clusters))
    for j, k in np.ndindex(4, 4):
        np.testing.assert_allclose(found[:, j, k], by_hand(credit, seen, clusters, j, k), atol=1e-9)


@pytest.mark.parametrize("flips", [0.0, 0.02, 0.3])
def test_copies_of_an_item_in_one_cluster_add_nothing(flips):
    credit = np.array([np.ones(200), np.random.default_rng(0).random(200) >= flips])
    once = paired_differences(credit, np.ones((2, 200), bool), np.arange(200))
    five = paired_differences(credit.repeat(5, 1), np.ones((2, 1000), bool), np.arange(1000) // 5)
    np.testing.assert_allclose(five.se, once.se)


def test_llms_that_share_no_item_have_no_difference():
    found = paired_differences(
        np.ones((2, 4)), np.eye(2, dtype=bool).repeat(2, 1), np.arange(4) // 2
    )
    assert np.isnan([found.difference[0, 1], found.se[0, 1]]).all() and found.count[0, 1] == 0


def test_marks_of_sampled_unparsed_and_missing_answers():
    probs = np.array([[[0.4, 0.6], [0.4, 0.6], [np.nan] * 2, [np.nan] * 2]])
    data = Responses.from_arrays(
        probs=probs, choice=[[1, 1, -2, -1]], key=[0] * 4, n_samples=[[5, 0, 0, 0]]
    )
    credit, seen = marks(data, "wrong")
    assert credit[0] == pytest.approx([0.4, 0, 0, 0]) and seen[0].tolist() == [1, 1, 1, 0]
    assert marks(data, "omit")[1][0].tolist() == [1, 1, 0, 0]
