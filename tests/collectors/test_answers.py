import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax.collectors.answers import Answer, from_top_tokens
from nrmjax.collectors.endpoint import _top_tokens


@given(st.lists(st.floats(0.01, 1), min_size=8, max_size=8), st.integers(2, 8))
def test_top_k_keeps_what_is_listed_and_bounds_the_rest(weights, k):
    truth = {
        t: w / sum(weights) for t, w in zip([*"ABCDE", "So", "No", "42"], weights, strict=True)
    }
    listed = sorted(truth, key=truth.get, reverse=True)[:k]
    answer = from_top_tokens([(t, math.log(truth[t])) for t in listed], 5, k)
    for letter, mass in zip("ABCDE", answer.mass, strict=True):
        if letter in listed:
            assert mass == pytest.approx(truth[letter])
        else:
            assert mass is None
    if hidden := [truth[letter] for letter in "ABCDE" if letter not in listed]:
        assert sum(hidden) <= len(hidden) * answer.bound + 1e-12
        assert len(hidden) * answer.bound <= 1 - sum(map(truth.get, listed)) + 1e-6


def test_a_real_openai_reply(shared):
    top = _top_tokens(json.loads((shared / "logs/chat-1/gpt41_nano.json").read_text()))
    assert [token for token, _ in top[:2]] == ["Paris", " Paris"]
    answer = from_top_tokens(top, 4, 5)
    assert answer.mass == [None] * 4
    assert 0 < answer.bound <= math.exp(min(value for _, value in top))


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("B", 1),
        (" B\n\nQuestion: Capital of Chile? Answer: A", 1),
        ("**B**\n\nBecause it is", 1),
        ("B. Lima\nIt lies on the", 1),
        ("A. Quito\nB. Lima\nLet me", -2),
        ("A. Quito is in Ecuador, so", -2),
        ("At first sight the answer is A, but", -2),
        ("<think>\nA", -2),
        ("", -2),
    ],
)
def test_a_cut_reply_counts_only_if_it_opens_with_the_answer_alone(text, choice):
    assert Answer(text=text, cut=True).choice(["Quito", "Lima"]) == choice
