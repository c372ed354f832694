"""How replies and tokens are read, by the readers and the collectors alike."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax.replies.answers import choice_of_text
from nrmjax.replies.completions import option_of_token


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("B", "B"),
        (" b.", "B"),
        ("(C)", "C"),
        ("**D**", "D"),
        ("A. Paris", "A"),
        ("B\n\nBecause it is.", "B"),
        ("Answer: C", "C"),
        ('{"answer": "D"}', "D"),
        ("The answer is A because it is.", "A"),
        ("A is tempting, but the answer is (C).", "C"),
        ("The final answer is $\\boxed{B}$", "B"),
        ("<think>The answer is A</think>\nD", "D"),
        ("<think>The answer is A", None),
        ("A cat is a mammal.", None),
        ("I am not sure.", None),
        ("Answer: I cannot say", None),
        ("Answer: A cat", None),
        ("The answer is A or B", None),
        ("The answer is Berlin", None),
        ("A. Paris\nB. Rome", None),
        ("B.C. is the era", None),
        ("Answer: Both are right", None),
        ("The answer is a mammal.", None),
        ("The answer is B, C", None),
        ("The answer is B, C and D", None),
        ("The answer is B-cell lymphoma", None),
        ("Answer: e.g. this one", None),
        ("Answer: (A) or (B)", None),
        ("The answer is not B", None),
        ("A. is wrong\nB. is right", None),
        ("The answer is B, A is wrong", "B"),
        ("The answer is B and I am sure", "B"),
        ("The answer is A. No wait, the answer is (C).", "C"),
        ("The answer is (C), so the answer is 42.", "C"),
        ("The correct option is **A**", "A"),
        ("**Answer:** \\textbf{(D)}", "D"),
        ("Answer: Option B", "B"),
        ("Option C", "C"),
        ("**B)** Paris", "B"),
        ("So \\boxed{\\text{B}}", "B"),
        ("Answer: B\n\nIt follows from \\boxed{C = Q / V}.", "B"),
        ("So $\\boxed{\\textbf{(C) }12}$", "C"),
        ("答えはＣです。", "C"),
        ("答案是B。", "B"),
        ("A项不对。故选C", "C"),
        ("**答案**：（D）", "D"),
        ("答案是A和B", None),
        ("答案是BC", None),
        ("正解はBです。", "B"),
        ("정답은 D입니다.", "D"),
        ("La respuesta correcta es la opción C.", "C"),
        ("La réponse est : B", "B"),
        ("Die Antwort lautet D.", "D"),
        ("Ответ: C", "C"),
        ("Surely not A. <answer>C</answer>", "C"),
        ("A. Ei kelpaa.\nValitsen vaihtoehdon C tällä kertaa.", None),
        ("A. is too soft, so I pick C.", None),
        ("A. Vitamin C", "A"),
        ("B\n\nOption C is not a metal.", "B"),
        ("[THINK]The answer is A", None),
        ("2", None),
        ("K", None),
        ("", None),
    ],
)
def test_choice_of_text(text, letter):
    assert choice_of_text(text, 10) == (-2 if letter is None else ord(letter) - ord("A"))


@given(st.text() | st.text("ABZı ß.():answer*\n"), st.integers(2, 26))
def test_any_text_is_an_option_or_unparsed(text, n):
    assert choice_of_text(text, n) in {-2, *range(n)}


def test_spellings():
    assert {option_of_token(t) for t in ("C", " C", "ĠC", "▁C", "c", "(C", "C.")} == {2}
    assert {option_of_token(t) for t in ("CC", "'C", "", "Ç", "_C")} == {None}
    assert [option_of_token(t, " A") for t in ("ĠC", " C", "C", " c")] == [2, 2, None, None]


def test_numbers_and_option_text():
    assert [choice_of_text("Answer: 2", 4, base=base) for base in (0, 1)] == [2, 1]
    options = ["E. coli", "B", "Yeast", "Moss", "Fern"]
    replies = ("e. coli", "B", "C. Yeast", "moss")
    assert [choice_of_text(reply, 5, options) for reply in replies] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("B", "B"),
        ("ANSWER: **B**\n\nCopper is", "B"),
        ("The answer is (B).\nIt conducts", "B"),
        ("B. Bright cop", "B"),
        ("So.</think>\n\nB\n\nBecause", "B"),
        ("If the answer is B, then", None),
        ("The answer is B. That cannot hold, since", None),
        ("The answer is B.\nWait, that", None),
        ("The answer is B?\nPerhaps", None),
        ("A. Tin is too soft for a bell, and", None),
        ("A. is wrong since", None),
        ("A. Tin fails.\nNext comes", None),
    ],
)
@pytest.mark.parametrize("options", [None, ["Tin", "Bright copper", "Zinc"]])
def test_a_cut_off_reply_counts_only_if_it_answered_first(text, letter, options):
    assert choice_of_text(text, 3, options, cut=True) == (-2 if letter is None else 1)


def test_a_numbered_review_of_the_options_is_no_answer():
    assert choice_of_text("3: ei\n1: kyllä\nsiis ykkönen", 4, base=1) == -2
