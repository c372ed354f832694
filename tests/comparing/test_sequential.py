"""A check that asks."""

import numpy as np
import pytest
from scipy import special, stats

import nrmjax
from benchmarks import asking as benchmark
from benchmarks.asking import put
from nrmjax import NrmjaxWarning, Responses
from nrmjax.comparing.probabilities import leads
from nrmjax.comparing.sequential import FIRST_ROUND, SequentialCheck


def noisy(noise, n=6000, seed=0):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(n, 4)) + [2, 0, 0, 0]
    probs = special.softmax([logits, logits + noise * rng.normal(size=(n, 4))], -1)
    return Responses.from_arrays(probs=probs, key=[0] * n)


def order(base, credit, seed=0, margin=0):
    plan, asked = SequentialCheck(base, margin, seed), []
    while plan.batch.size:
        asked += plan.batch.tolist()
        plan.record_credit(credit[plan.batch], np.ones(len(plan.batch), bool))
    return np.array(asked), plan


@pytest.mark.parametrize(("noise", "verdict", "most"), [(0.05, "pass", 2000), (20, "fail", 200)])
def test_it_stops_at_a_verdict_on_the_whole_bank(noise, verdict, most):
    two = noisy(noise)
    base, truth = two.subset(llms=[0]), np.diff(two.accuracy).item()
    row = put(nrmjax.check, base, two.probs[1], 1)
    assert (row["verdict"], row["benchmark"]) == (verdict, "(overall)")
    assert row["n_items"] == row["asked"] < most and row["low"] < truth < row["high"]
    letters = put(nrmjax.check, base, ["ABCD"[k] for k in two.choice[1]], 1)
    assert (letters["asked"], letters["low"]) == (row["asked"], row["low"])


def test_it_aims_at_close_calls_but_reaches_every_item_once():
    two = noisy(0.2)
    base = two.subset(llms=[0])
    closeness = stats.rankdata(np.abs(leads(base)[0])) / two.n_items
    asked, plan = order(base, two.credit[1])
    assert sorted(asked) == list(range(two.n_items))
    assert closeness[asked[FIRST_ROUND:1000]].mean() < 0.45 and closeness[asked[:1000]].max() > 0.98
    assert plan.estimate().difference == pytest.approx(np.diff(two.accuracy).item(), abs=1e-3)
    even = order(base.as_choices(), two.credit[1])[0]
    np.testing.assert_array_equal(even, order(base.as_choices(), 0 * two.credit[1])[0])
    shuffled = np.random.default_rng(0).permutation(two.n_items)
    again = order(base.subset(items=shuffled), two.credit[1, shuffled])[0]
    np.testing.assert_array_equal(shuffled[again], asked)


def test_every_draw_is_unbiased():
    two = noisy(1, n=400)
    draws = np.array([order(two.subset(llms=[0]), two.credit[1], k)[1]._draws for k in range(60)])
    x, least, most = draws[:, 0], draws[:, 2], draws[:, 3]
    assert ((least <= x + 1e-12) & (x <= most + 1e-12)).all()
    for part in np.split(x, [FIRST_ROUND, 2 * FIRST_ROUND], axis=1):
        assert stats.ttest_1samp(part.ravel(), np.diff(two.accuracy).item()).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(("where", "exact"), [("close calls", False), ("sure answers", True)])
def test_errors_at_the_margin(where, exact):
    rates = benchmark.at_the_margin([noisy(0.2)], where, 1000, exact, 60, np.random.default_rng(0))
    assert max(rates) * 60 <= stats.binom.ppf(0.999, 60, 0.05)


def test_a_small_bank_ends_as_a_whole_check_does_and_a_budget_ends_undecided():
    two = noisy(0.3, n=200)
    row, whole = (
        put(nrmjax.check, two.subset(llms=[0]), two.probs[1], 0),
        nrmjax.check(two, "llm-0"),
    )
    assert [row[k] for k in ("asked", "low", "high")] == [200, whole["low"][0], whole["high"][0]]
    row = put(nrmjax.check, two.subset(llms=[0]), two.probs[1], 0, max_items=50)
    assert (row["verdict"], row["asked"]) == ("undecided", 50)


def test_scores_without_options_and_failed_requests():
    scores = np.random.default_rng(0).beta(2, 2, 3000)
    base = Responses.from_arrays(
        choice=[1 * (scores < 0.5)], key=[0] * 3000, scored=[True] * 3000, partial=[scores]
    )
    assert put(nrmjax.check, base, scores, 0)["verdict"] == "pass"
    assert put(nrmjax.check, base, 0.9 * scores, 0)["verdict"] == "fail"
    flaky = scores.astype(object)
    flaky[::20] = -1
    with pytest.warns(NrmjaxWarning, match="its plan|Its plan"):
        assert put(nrmjax.check, base, flaky, 0)["verdict"] == "incomplete"
        assert put(nrmjax.check, base, flaky, 0, allow="missing")["verdict"] == "pass"
        assert put(nrmjax.check, base, [-1] * 3000, 0, max_items=99)["verdict"] == "incomplete"
