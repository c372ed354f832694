import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from benchmarks.check import exact_errors
from nrmjax.comparing.intervals import estimate, items_to_reject

Z = stats.norm.ppf(0.975)


def flipped(n, lost, gained):
    scores = np.zeros((2, n))
    scores[0, :lost] = scores[1, lost : lost + gained] = 1
    return scores


def interval(scores, clusters=None):
    found = estimate(scores, np.arange(scores.shape[1]) if clusters is None else clusters, 0.025)
    return found.low, found.high


def tango(n, lost, gained, delta):
    """The score statistic, and the likelihood ratio, at Tango's closed-form constrained maximum."""
    b = -lost - gained + (2 * n - gained + lost) * delta
    loss = (np.sqrt(b**2 + 8 * n * lost * delta * (1 - delta)) - b) / (4 * n)
    score = (gained - lost - n * delta) ** 2 / (n * (2 * loss + delta * (1 - delta)))
    counts = np.array([lost, gained, n - lost - gained])
    chances = np.array([loss, loss + delta, 1 - 2 * loss - delta])
    return score, 2 * n * stats.entropy(counts, chances.clip(0))


@given(st.integers(100, 3000), st.integers(0, 40), st.integers(0, 40))
def test_on_right_and_wrong_each_end_is_where_both_classical_tests_reject(n, lost, gained):
    for end in interval(flipped(n, lost, gained)):
        assert min(tango(n, lost, gained, end)) == pytest.approx(Z**2, rel=1e-4)


@pytest.mark.parametrize("n", [10, 381, 14_000])
def test_with_no_flips_it_is_wilsons_bound(n):
    bound = stats.binomtest(0, n).proportion_ci(method="wilson").high
    assert interval(np.ones((2, n))) == pytest.approx((-bound, bound), rel=1e-5)


def test_when_every_answer_is_lost():
    bound = stats.binomtest(20, 20).proportion_ci(method="wilson").low
    assert interval(flipped(20, 20, 0)) == pytest.approx((-1, 1 - 2 * bound))


def test_on_many_partial_scores_it_nears_the_paired_t_interval():
    scores = np.random.default_rng(0).beta([[2], [3]], 2, (2, 5000))
    wanted = stats.ttest_rel(scores[1], scores[0]).confidence_interval()
    np.testing.assert_allclose(interval(scores), wanted, atol=1e-4)


@pytest.mark.parametrize("lost", [0, 3, 30])
def test_copies_in_a_cluster_add_nothing(lost):
    scores = flipped(200, lost, lost // 3)
    five = interval(scores.repeat(5, 1), np.arange(1000) // 5)
    assert five == pytest.approx(interval(scores), rel=1e-5)


@pytest.mark.parametrize(("lost", "gained"), [(0, 0), (3, 3), (5, 1), (4, 4)])
def test_the_items_needed_bring_the_interval_to_the_margin(lost, gained):
    needed = items_to_reject(flipped(100, lost, gained), np.arange(100), -0.01, 0.025)

    def excess(n):
        return min(tango(n, lost * n / 100, gained * n / 100, -0.01)) - Z**2

    assert needed == np.ceil(optimize.brentq(excess, 10, 1e6))
    assert items_to_reject(flipped(100, lost + 1, lost), np.arange(100), -0.01, 0.025) == np.inf


@pytest.mark.parametrize("n", [100, 280, 381, 450, 600])
def test_exact_error_rates_with_few_flips(n):
    assert 0 < max(exact_errors(n, gain=0)) < 0.04
