"""The page's paired figures are `compare`'s."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest

import nrmjax
from nrmjax.report import pairs

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
NUMBERS = ["a", "b", "difference", "se", "low", "high", "n_items"]
ROWS = """([a, b]) => {
    const { theta, accuracy, parts } = pairRows(LLMS.name.indexOf(a), LLMS.name.indexOf(b));
    return [theta, accuracy, ...parts].filter(Boolean);
}"""


def assert_same(rows, fit, a, b):
    found = pd.DataFrame(rows).set_index(["benchmark", "measure"]).sort_index()
    expected = nrmjax.compare(fit, a, b).query("measure != 'key_probability'")
    expected = expected.set_index(["benchmark", "measure"]).sort_index()
    assert found[["verdict", "kind"]].to_dict() == expected[["verdict", "kind"]].to_dict()
    np.testing.assert_allclose(found[NUMBERS].astype(float), expected[NUMBERS], atol=1e-5)
    return set(found["verdict"])


@pytest.mark.slow
@pytest.mark.parametrize("unparsed", ["omit", "wrong"])
def test_with_partial_credit_clusters_and_gaps(show, scored_fit, unparsed):
    fit = dataclasses.replace(scored_fit, settings={"unparsed": unparsed})
    page, verdicts = show(fit), set()
    for pair in itertools.permutations(fit.responses.models[[0, 1, 2, 5, 9, 11]].tolist(), 2):
        verdicts |= assert_same(page.evaluate(ROWS, list(pair)), fit, *pair)
    assert verdicts == {"A ahead", "B ahead", "not shown", "disputed"}


def test_what_is_shown_and_saved(show, save, odd_page, odd_fit):
    page, names = show(odd_page), odd_fit.leaderboard()["model"]
    a, b = names[9], names[2]
    page.select_option("#pair-a", b)
    page.select_option("#pair-b", a)
    page.click("#pair-swap")
    assert_same(save(page, "#pair-save"), odd_fit, a, b)
    (theta, overall, *parts) = nrmjax.compare(odd_fit, a, b).itertuples()
    shown = page.inner_text("#compare").replace("−", "-")
    assert f"{theta.difference:+.2f} ({theta.low:+.2f} to {theta.high:+.2f})" in shown
    assert f"({100 * overall.low:+.1f} to {100 * overall.high:+.1f})" in shown
    assert f"{b} is clearly ahead in θ and in accuracy" in shown
    lines = page.locator("#pair-table tbody tr").all_inner_texts()
    parts.sort(key=lambda part: (part.verdict == "not shown", -abs(part.difference)))
    for line, part in zip(lines, parts, strict=True):
        verdict = part.verdict.replace("not shown", "too close to call")
        assert line.startswith(part.benchmark) and line.endswith(verdict)
        assert f"{100 * part.low:+.1f} to {100 * part.high:+.1f}" in line.replace("−", "-")


def test_the_menus_take_typing_and_arrows_as_one_step_and_follow_the_leaderboard(show, large_page):
    page = show(large_page)
    steps = page.evaluate("history.length")
    page.focus("#pair-b")
    page.keyboard.type("llm37")
    assert page.input_value("#pair-b") == "llm37x" and "b=llm37x" in page.url
    for _ in range(3):
        page.keyboard.press("ArrowUp")
    assert page.input_value("#pair-b") != "llm37x" and page.evaluate("history.length") == steps + 1
    page.locator("#llm-table .name button").nth(9).click()
    assert page.input_value("#pair-a") == page.text_content("#profile h3")


def test_a_tie_and_a_dispute_say_what_was_tested(show, scored_fit):
    page = show(scored_fit, "#compare?a=llm-7&b=llm-8")
    assert "too close to call in θ and in accuracy" in page.inner_text("#pair-verdict")
    page.locator("#llm-table .name button", has_text="llm-5").click()
    assert "llm-11" in page.locator("tr.disputed .name button").all_text_contents()
    page.click("#profile >> text=llm-11")
    assert "θ and accuracy disagree" in page.inner_text("#pair-verdict")
    page.select_option("#pair-b", "llm-5")
    assert page.inner_text("#pair-verdict") == "Choose two different LLMs."


@pytest.mark.slow
def test_pairs_past_the_limits_are_said_to_be_left_out(show, choice_fit, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_LLMS", 10)
    monkeypatch.setattr(pairs, "MAX_ROWS", 45 + 4 * 15)
    fit = choice_fit[1]
    page, names = show(fit), fit.leaderboard()["model"]
    assert_same(page.evaluate(ROWS, [names[5], names[4]]), fit, names[5], names[4])
    for place, note in ((6, "by benchmark for the best 6"), (10, "figures for the best 10")):
        page.select_option("#pair-b", names[place])
        assert note in page.inner_text("#pair-note") and page.is_hidden("#pair-table")
        assert f"{names[0]} is clearly ahead in θ" in page.inner_text("#pair-verdict")
