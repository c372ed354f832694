import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nrmjax
from nrmjax.data.responses import MISSING, WRONG
from nrmjax.files.writing import write_csv


@pytest.fixture
def data():
    return nrmjax.Responses.from_arrays(
        choice=[[0, 1, 2, 1], [1, 1, 0, 0], [2, 0, 2, 1]],
        key=[0, 1, 2, 0],
        n_options=[4, 4, 4, 2],
        items=["007", "=1+1", "q", "q"],
        benchmark=["a", "a", "a", "b"],
    )


def outcome(data):
    return list(zip(data.benchmark.tolist(), data.items.tolist(), data.key.tolist(), strict=True))


EXPECTED = [("a", "007", 3), ("a", "q", 2), ("b", "q", 1)]
CLEAN = "item,benchmark,key,decision\n007,a,A,D\n'=1+1,a,B,drop\nq,a,C,keep\nq,b,A,B\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        f"My review,,,\n\n{CLEAN},,,\n".encode(),
        b"Decision,Item,Benchmark\n (d) ,7,A\nDrop,=1+1,a\n,q,a\nb,q,b\n",
    ],
)
def test_files_as_people_save_them(data, tmp_path, content):
    (tmp_path / "audit.csv").write_bytes(content)
    assert outcome(nrmjax.correct(data, tmp_path / "audit.csv")) == EXPECTED


def test_frames_workbooks_and_our_own_csv(data, tmp_path):
    table = pd.DataFrame(
        {"item": data.items, "benchmark": data.benchmark, "decision": ["D", "drop", None, "B"]}
    )
    write_csv(table, tmp_path / "audit.csv")
    table.replace("=1+1", "'=1+1").to_excel(tmp_path / "audit.xlsx", index=False)
    for source in (table, tmp_path / "audit.csv", tmp_path / "audit.xlsx"):
        assert outcome(nrmjax.correct(data, source)) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("007,a,A,2", "line 2.*count from 0 or from 1"),
        ("q,b,A,C", "letter from A to B"),
        ("007,a,A,A or E", "letter from A to D"),
        ("007,a,A,1/2", "count from 0 or from 1"),
        ("007,a,A,A or", "is no decision"),
        ("q,b,A,A or B", "accepts every option"),
        ("007,a,A,maybe", "'maybe' is no decision"),
        ("2-Jan,a,A,drop", "no item '2-Jan'"),
        ("q,,,drop", "Give its benchmark"),
        ("007,a,C,", "leave the key column"),
        ("007,a,A,B\n007,a,A,C", "line 3.*another decision.*line 2"),
        ("007,a,A,", "holds no decision"),
        ("007,z,A,drop", "no item '007' in benchmark 'z'"),
        ("007,a,,drop\n=1+1,a,,drop\nq,a,,drop\nq,b,,drop", "drop every item"),
    ],
)
def test_doubtful_rows_are_refused(data, tmp_path, rows, message):
    (tmp_path / "audit.csv").write_text(f"item,benchmark,key,decision\n{rows}\n")
    with pytest.raises(nrmjax.InputError, match=message):
        nrmjax.correct(data, tmp_path / "audit.csv")


@pytest.mark.parametrize("content", [b"", b"item,verdict\nq,drop\n", b"PK\x03\x04cut", b"\0\1\2"])
def test_other_files_are_refused(data, tmp_path, content):
    (tmp_path / "audit.csv").write_bytes(content)
    with pytest.raises(nrmjax.InputError, match=r"audit\.csv"):
        nrmjax.correct(data, tmp_path / "audit.csv")


def test_decisions_on_other_benchmarks_are_named(data):
    table = pd.DataFrame({"item": ["q", "q"], "benchmark": ["b", "z"], "decision": ["B", "drop"]})
    with pytest.warns(nrmjax.NrmjaxWarning, match="'z'"):
        assert nrmjax.correct(data, table).key.tolist() == [0, 1, 2, 1]


def test_right_or_wrong_results_are_not_guessed():
    choice = [[0, WRONG, WRONG], [WRONG, 0, 0], [2, 1, 3]]
    data = nrmjax.Responses.from_arrays(choice=choice, key=[0, 0, 0], n_options=[4, 2, 4])
    table = pd.DataFrame({"item": ["item-0", "item-1"], "decision": ["C", "B"]})
    with pytest.warns(nrmjax.NrmjaxWarning, match="left out of 'item-0'"):
        corrected = nrmjax.correct(data, table)
    np.testing.assert_array_equal(
        corrected.choice, [[MISSING, 1, WRONG], [MISSING, 0, 0], [2, 1, 3]]
    )


@pytest.mark.parametrize("text", ["A or C", "c,a", "A, C", "A/C", "A+C", "(a) and (c)", "A C"])
def test_two_options_are_accepted(data, text):
    corrected = nrmjax.correct(data, pd.DataFrame({"item": ["007"], "decision": [text]}))
    assert corrected.correct[:, 0].tolist() == [True, False, True] and corrected.key[0] == 0
    assert data.choice[2, 0] == 2


@given(st.integers(0, 2**32 - 1), st.sampled_from(["A or C", "B or D", "A, B, or D"]))
def test_accuracy_is_the_share_of_top_options_accepted(tmp_path, seed, text):
    probs = np.random.default_rng(seed).dirichlet(np.full(4, 3.0), (20, 2))
    data = nrmjax.Responses.from_arrays(probs=probs, key=[0, 0])
    accepted = [k for k in range(4) if "ABCD"[k] in text]
    decisions = pd.DataFrame({"item": ["item-0"], "key": ["A"], "decision": [text]})
    nrmjax.read(data, corrections=decisions, quiet=True).save(tmp_path / "corrected.npz")
    corrected = nrmjax.read(tmp_path / "corrected.npz", quiet=True)
    right = np.isin(probs[:, 0].argmax(1), accepted)
    np.testing.assert_array_equal(corrected.correct[:, 0], right)
    on_key = corrected.probs[right, 0, corrected.key[0]]
    np.testing.assert_allclose(on_key, probs[right, 0][:, accepted].sum(1), atol=1e-6)
    np.testing.assert_allclose(corrected.probs[:, 1], probs[:, 1], atol=1e-6)
    again = nrmjax.correct(corrected, decisions)
    np.testing.assert_allclose(again.probs, corrected.probs, atol=1e-6)


def test_samples_of_two_accepted_options_add_up():
    probs, samples = [[[0.3, 0.4, 0.3]], [[0.1, 0.8, 0.1]]], [[10], [10]]
    data = nrmjax.Responses.from_arrays(probs=probs, key=[0], n_samples=samples)
    corrected = nrmjax.correct(data, pd.DataFrame({"item": ["item-0"], "decision": ["A or C"]}))
    np.testing.assert_allclose(corrected.probs[:, 0], [[0.6, 0.4, 0], [0.2, 0.8, 0]], atol=1e-6)
    assert corrected.choice[:, 0].tolist() == [0, 1]


def test_a_scored_item_takes_no_letter():
    data = nrmjax.Responses.from_arrays(choice=[[0, 1], [1, 1]], key=[0, 0], scored=[1, 1])
    with pytest.raises(nrmjax.InputError, match="scored and has no options"):
        nrmjax.correct(data, pd.DataFrame({"item": ["item-1"], "decision": ["B"]}))
    assert (
        nrmjax.correct(data, pd.DataFrame({"item": ["item-1"], "decision": ["drop"]})).n_items == 1
    )


@pytest.mark.parametrize(
    ("options", "key", "accepted"),
    [(["no", "Plan B. Yes", "maybe"], 0, [1]), (["Plan B. Yes", "maybe", "no"], 2, [0])],
)
def test_a_decision_follows_its_options_text(options, key, accepted):
    listed = "A. no\nB. Plan B. Yes\nC. maybe"
    row = pd.DataFrame({"item": ["item-0"], "key": "A", "decision": "B", "options": listed})
    data = nrmjax.Responses.from_arrays(
        choice=[[0], [1], [2]], key=[key], item_info={"options": [options]}
    )
    assert np.flatnonzero(nrmjax.correct(data, row).correct).tolist() == accepted
    with pytest.raises(nrmjax.InputError, match="no longer has the option"):
        nrmjax.correct(data, row.assign(options="A. no\nB. never\nC. maybe"))
