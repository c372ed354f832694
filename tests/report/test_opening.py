"""The opening's sentences, on fleets whose story is known."""

import dataclasses
import html
import re

import numpy as np
import pytest
from scipy.special import logit

import nrmjax
from nrmjax.report.content import content
from nrmjax.report.opening import opening
from tests import designs

SUBJECTS = np.repeat(["art", "law", "math", "zoo"], 150)


def fleet(*rates):
    """Six LLMs on four subjects, each right on the given share of each. The rest get 40%."""
    rng = np.random.default_rng(0)
    shares = np.array([np.broadcast_to(x, 4) for x in (*rates, *[0.4] * 6)[:6]])
    places = rng.permuted(np.tile(np.arange(150), (6, 4, 1)), axis=2)
    right = (places < np.round(150 * shares[..., None])).reshape(6, -1)
    return designs.responses(right, rng, benchmark=SUBJECTS)


def fit_of(data, **changes):
    """θ is the logit of accuracy, with an error of 0.05."""
    flat = np.zeros((data.n_items, 4))
    model = nrmjax.LLMNRM.for_data(data, theta=logit(data.accuracy), slopes=flat, intercepts=flat)
    known = {"converged": True, "theta_covariance": np.eye(6) / 400, "settings": {"tether": 10.0}}
    return nrmjax.Fit(model=model, responses=data, **known | changes)


def said(fit, public=False):
    text = " ".join(opening(fit, content(fit, public=public)).values())
    return html.unescape(re.sub("<.*?>", "", text))


def test_a_clear_lead_is_traced_to_its_subject():
    text = said(fit_of(fleet([0.7, 0.6, 0.98, 0.72], [0.7, 0.8, 0.3, 0.5])))
    assert "llm-0 ranks first, and llm-1 is the runner-up" in text and "Yes." in text
    assert "75.0% against 57.5%, a lead of 17.5 percentage points" in text
    assert "comes from math. On the other items, the leader is 0.7 points ahead" in text
    assert "The runner-up is clearly better on law." in text


def test_a_comparison_names_what_each_wins_and_lists_that_first(show):
    page = show(fit_of(fleet([0.7, 0.6, 0.98, 0.72], [0.7, 0.8, 0.3, 0.5])))
    assert page.inner_text("#pair-verdict").endswith(
        "llm-0 is clearly better on “math” and “zoo”. llm-1 is clearly better on “law”."
    )
    assert page.locator("#pair-table td.name").all_inner_texts() == ["math", "zoo", "law", "art"]


def test_a_lead_on_one_shared_subject_is_said_to_be_that():
    cells = np.ones((6, 600), bool)
    cells[0, :300] = cells[1, 450:] = False
    text = said(fit_of(fleet(0.8, 0.6).subset(cells=cells)))
    assert "On the 150 items that both answered" in text and "are only from math." in text


def test_a_broad_lead_is_not_pinned_on_a_subject():
    text = said(fit_of(fleet(0.8, 0.6)))
    assert "on 4 of their 4 benchmarks" in text and "comes from" not in text.split("Who leads")[1]


@pytest.mark.parametrize(
    ("rates", "sentence"),
    [
        ((0.62, 0.6), "llm-1 could come first"),
        ((0.6, 0.6), "llm-0 and llm-1 share first place"),
        ((0.42, 0.407), "No LLM stands out"),
        ((0.98, 0.98), "is 98.0% each"),
        ((0.98, 0.98), "too easy for the best"),
    ],
)
def test_no_lead_is_claimed_among_equals(rates, sentence):
    text = said(fit_of(fleet(*rates)))
    assert sentence in text and "Too close to call" in text and "Yes" not in text


@pytest.mark.parametrize(
    ("changes", "verdict", "reason"),
    [
        ({"converged": False}, "Perhaps", "did not converge"),
        ({"settings": {"tether": 0.0}}, "Perhaps", "not held to how often an LLM is right"),
        ({"theta_covariance": None}, "Unknown", "The lead in accuracy is more than luck"),
    ],
)
def test_a_doubtful_fit_does_not_say_yes(changes, verdict, reason):
    text = said(fit_of(fleet(0.8, 0.6), **changes))
    assert verdict in text and reason in text and "Yes" not in text


def test_a_runner_up_whose_answers_pile_up_is_named():
    data = fleet(0.8, 0.7)
    choice = data.choice.copy()
    choice[1, 300:420] = 0
    fit = fit_of(dataclasses.replace(data, choice=choice))
    pile = (
        f"Check llm-1, the runner-up. .*On math, {np.mean(choice[1, 300:450] == 0):.0%} of its "
        "answers are A, "
    )
    assert re.search(pile + r"against \d\d%", said(fit))
    assert re.search(pile + "far more than", said(fit, public=True))
    assert "of its answers are" not in said(fit_of(data))


def test_unreadable_replies_of_the_leader_are_a_reason_to_be_wary():
    data = fleet(0.7, 0.7)
    choice = data.choice.copy()
    choice[0, np.flatnonzero(~data.correct[0])[:120]] = -2
    fit = fit_of(dataclasses.replace(data, choice=choice))
    fit = dataclasses.replace(fit, settings={"tether": 10.0, "unparsed": "omit"})
    assert "20% of its replies hold no readable answer, and are left out" in said(fit)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
def test_a_ragged_fleet_is_compared_on_what_it_shares_and_its_link_is_drawn(show):
    rng = np.random.default_rng(0)
    bank = designs.simulated(rng, n_llms=9, size=40)
    data = designs.cut(bank, "chain", rng).data
    page = show(fit := nrmjax.fit(data), public=True)
    first, second = np.argsort(-fit.theta)[:2]
    both = data.answered[first] & data.answered[second]
    text = page.inner_text("#opening")
    assert "did not all answer the same items" in text and "Had both answered every item" in text
    if both.any():
        assert (
            "{:.1%} against {:.1%}".format(*data.correct[[first, second]][:, both].mean(1)) in text
        )

    page.click("#opening >> text=the items that they share")
    assert page.url.endswith("#overlap") and fit.link_summary in page.inner_text("#overlap")
    head, *rows = page.locator(".strip > div").all_inner_texts()
    cells = np.array([row.split() for row in rows]) == "100%"
    sizes = np.array(head.split()[1::2], int)
    assert sorted(cells @ sizes) == [120, 160, 160] and sizes.sum() == 360
    assert sorted(sizes[cells.sum(0) == 2]) == [40, 40]
    assert "Accuracy on all" in page.inner_text("#llm-table")
    assert "Missing: not asked, failed" in page.inner_text("#coverage")
    page = show(fit, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_strong_llm_is_drawn_no_higher_than_an_items_best_answerer(show):
    cells = np.ones((6, 600), bool)
    cells[:2, :300] = False
    fit = fit_of(fleet(0.9, 0.8, 0.5, 0.45, 0.3, 0.2).subset(cells=cells))
    table = nrmjax.audit(fit).sort_index()[:300]
    row = table.loc[(table["miskey_score"] - 0.7).abs().idxmin()]
    text = show(fit, f"#items?item={row['item']}").inner_text("#item .reading")
    rival, key = map(int, re.findall(r"(\d+)%", text))
    assert np.log(rival / key) == pytest.approx(row["miskey_score"], abs=0.05)


@pytest.mark.slow
def test_mmlu_pro(shared):
    data = nrmjax.read(shared / "data" / "mmlu-pro.npz")
    data = data.subset(llms=np.argsort(-data.accuracy)[:6])
    flat = np.zeros((data.n_items, 10))
    model = nrmjax.LLMNRM.for_data(data, theta=logit(data.accuracy), slopes=flat, intercepts=flat)
    text = said(nrmjax.Fit(model=model, responses=data, converged=True))
    assert "a lead of 4.4 percentage points" in text
    assert "from math and chemistry. On the other items, the leader is 0.3 points ahead" in text
    assert "On math, 50% of its answers are A or B" in text
