import csv
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax import InputError, NrmjaxWarning
from nrmjax.collectors.questions import read_questions, restrict
from nrmjax.data.content import content_hash
from nrmjax.files.writing import write_csv

OPTIONS = ["red", "it's blue", "None"]
BASE = {"question": "Sky?", "options": OPTIONS}


def columns(*names):
    return dict(zip(names, OPTIONS, strict=True))


@pytest.mark.parametrize(
    "row",
    [
        {**BASE, "answer": "B"},
        {**BASE, "answer": "(b)"},
        {**BASE, "answer": "it's blue"},
        {**BASE, "options": [*OPTIONS, "N/A"], "question_id": 7, "category": "law",
         "answer": "B", "answer_index": 1},
        {"question": "Sky?", "choices": {"text": OPTIONS, "label": list("123")}, "answerKey": "2"},
        {"question": {"stem": "Sky?", "choices": [{"label": a, "text": t} for a, t in
                                                  columns(*"ABC").items()]}, "answerKey": "B"},
        {"question": "Sky?", "options": columns(*"ABC"), "answer": "it's blue", "answer_idx": "B"},
        {"ctx": "Sky?", "endings": np.array(OPTIONS), "label": "B"},
        {"Question": "Sky?", **columns(*"ABC"), "D": float("nan"), "Correct Answer": "B"},
        {"input": "Sky?", **columns("Option A", "Option B", "Option C"), "target": "B"},
        {"question": "Sky?", **columns("choice1", "choice2", "choice3"), "key": "B"},
        {**BASE, "options": json.dumps(OPTIONS), "answer": "B"},
        {**BASE, "options": str(OPTIONS), "answer": "B"},
        {**BASE, "options": str(np.array(OPTIONS)), "answer": "B"},
    ],
)  # fmt: skip
def test_usual_layouts(row):
    (question,) = read_questions([row])
    assert (question.text, list(question.options), question.key) == ("Sky?", OPTIONS, 1)
    assert question.hash == content_hash("Sky?", OPTIONS)


def keys(values, options=OPTIONS, **settings):
    rows = [{**BASE, "options": options, "answer": value} for value in values]
    return [question.key for question in read_questions(rows, **settings)]


def test_digits_are_read_only_when_the_data_can_tell():
    assert keys([0, 2]) == keys(["1", "3"]) == keys([1.0, 3.0]) == [0, 2]
    with pytest.raises(InputError, match=r"from0 or from1.*--key-format"):
        keys([1, 2])
    assert keys([1, 2], key_format="from0") == [1, 2]
    assert keys([1, 2], key_format="from1") == [0, 1]
    with pytest.raises(InputError, match="text or from0"):
        keys([0, 2], options=["2", "1", "0"])
    with pytest.raises(InputError, match="is '3'"):
        keys([0, 3])


def test_two_keys_that_disagree():
    rows = [{**BASE, "answer": "A", "answer_index": k} for k in (0, 0, 1)]
    with pytest.warns(NrmjaxWarning, match="row 3.*Using `answer`"):
        assert [question.key for question in read_questions(rows)] == [0, 0, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n", "Add a header"),
        (b"question,A,B,answer\n", "no rows"),
        (b"question,A,B,answer\nq,x,y,A\nq,x,y,C\n", "line 3: `answer` is 'C'"),
        (b"question,A,B,answer\nq,x,y,A\nq,x,y,\n", "line 3: `answer` is ''"),
        (b"question,A,B,C,answer\nq,x,,z,A\n", "line 2: option B is empty"),
        (b"question,A,B,answer\nq,1,000,y,A\n", "line 2: 5 cells"),
        (b'question,A,B,answer\n"q,x,y,A\n', "line 2.*quotes"),
        (b"id,question,A,B,answer\n1,q,x,y,A\n1,r,x,y,A\n", "line 3.*twice"),
        (b"question,A,B,answer\ncaf\xc3\xa9,x,y,A\n\x81,x,y,A\n", "damaged.*UTF-8"),
        (b"question,A,B\nq,x,y\n", "no key"),
        (b'{"question": "q", "options": ["x"], "answer": "A"}', "line 1: found 1 options"),
        (b'{"question": "q", "options": 4, "answer": "A"}', "not a list"),
        (b'{"a": 1}\n\n{"question": ', "line 3: the JSON is cut short"),
    ],
)
def test_bad_files_name_the_place(tmp_path, content, message):
    (path := tmp_path / "q.txt").write_bytes(content)
    with pytest.raises(InputError, match=rf"q\.txt.*{message}"):
        read_questions(path)


TEXT = st.text('ab é,;\t\n"|{}', min_size=1).map(lambda text: f"x{text}x")


@given(
    st.lists(st.tuples(TEXT, TEXT, TEXT), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_csv_as_spreadsheets_save_it(tmp_path, table, delimiter, encoding):
    with (path := tmp_path / "q.csv").open("w", encoding=encoding, newline="") as file:
        top = [["My quiz"], [], ["Question", "A", "B", "Answer"]]
        csv.writer(file, delimiter=delimiter).writerows(top + [[*row, "B"] for row in table])
    assert [(q.text, *q.options) for q in read_questions(path)] == table


def test_frames_parquet_and_headerless_mmlu(tmp_path):
    frame = pd.DataFrame([{**BASE, "subject": s, "answer": "C"} for s in ("x", "y", "x")])
    frame.to_parquet(tmp_path / "q.parquet")
    questions = read_questions(frame)
    assert questions == read_questions(tmp_path / "q.parquet")
    assert [(q.benchmark, q.item) for q in questions] == [("x", "0"), ("y", "0"), ("x", "1")]
    for name in ("law", "art"):
        (tmp_path / f"{name}.csv").write_text('"One, two?",1,2,3,4,D\n')
    both = read_questions([tmp_path / "law.csv", tmp_path / "art.csv"])
    assert [(q.benchmark, q.text, q.key) for q in both] == [
        ("law", "One, two?", 3),
        ("art", "One, two?", 3),
    ]


def test_real_mmlu_pro_rows_carry_the_bank_s_names(shared):
    questions = read_questions(shared / "logs/mmlupro-1/model_outputs_Llama-2-7b-hf_5shots.json")
    with np.load(shared / "data/mmlu-pro.npz") as bank:
        names = zip(bank["benchmark"], bank["items"], strict=True)
        known = dict(zip(names, zip(bank["key"], bank["n_options"], strict=True), strict=True))
    assert len(questions) > 10
    assert all(known[q.benchmark, q.item] == (q.key, len(q.options)) for q in questions)


@pytest.fixture
def offered():
    rows = [("x", "=1"), ("x", "007"), ("y", "007")]
    return read_questions(
        [{**BASE, "question": b + i, "benchmark": b, "id": i, "answer": "A"} for b, i in rows]
    )


def test_selection_by_name_and_by_hash(offered, tmp_path):
    write_csv(pd.DataFrame({"item": ["007", "=1"], "benchmark": ["y", "x"]}), tmp_path / "s.csv")
    assert restrict(offered, tmp_path / "s.csv") == [offered[2], offered[0]]
    (found,) = restrict(offered, [{"item": "7", "benchmark": "bank", "hash": offered[1].hash}])
    assert (found.benchmark, found.item, found.text) == ("bank", "7", "x007")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"item": "7", "benchmark": "x"}, "not among the questions: 'x › 7'"),
        ({"item": "=1", "benchmark": "y"}, "not among"),
        ({"item": "007"}, "could be in 'x', 'y'"),
        ({"item": "007", "benchmark": "x", "hash": "ab"}, "text or option order"),
    ],
)
def test_a_selection_that_does_not_fit(offered, row, message):
    with pytest.raises(InputError, match=message):
        restrict(offered, [row])


@pytest.mark.parametrize("fault", [{"options": ["x"]}, {"answer": None}, {"answer": "Z"}])
def test_one_broken_question_is_left_out_and_the_rest_keep_their_names(fault):
    rows = [{**BASE, "options": OPTIONS, "answer": "ABC"[n % 3]} for n in range(6)]
    rows[1] |= fault
    with pytest.warns(NrmjaxWarning, match="1 of 6 questions are left out"):
        read = read_questions(rows)
    assert [(q.item, q.key) for q in read] == [(str(n), n % 3) for n in (0, 2, 3, 4, 5)]
