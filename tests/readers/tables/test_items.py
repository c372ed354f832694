"""Keys of every kind, items that cannot be used, and scored items."""

import numpy as np
import pandas as pd
import pytest

import nrmjax
from nrmjax import InputError
from nrmjax.data.checks import UNPARSED
from tests.readers.logs import put, read
from tests.readers.tables.homemade import (
    KEY,
    LETTERS,
    OPTIONS,
    RIGHT,
    as_advised,
    assert_fleet,
    command,
    letters,
    long,
    saved,
    texts,
    wide,
)

GOLD = LETTERS[KEY]


def with_row(frame, **row):
    return pd.concat([frame, pd.DataFrame([{"model": "ash", "id": "odd", **row}])])


@pytest.mark.parametrize("key", ["21", "3/8", "0.5", "A,C", "AC", "['a', 'c']", "Paris", None, -1])
@pytest.mark.parametrize("style", ["letters", "numbers", "texts"])
def test_an_unusable_item_is_left_out_and_counted(capsys, key, style):
    frame = {
        "letters": long(key=GOLD, choice=letters),
        "numbers": long(key=KEY, choice=lambda choice: choice),
        "texts": long(key=texts(KEY), choice=texts, options=OPTIONS),
    }[style]
    assert_fleet(data := read(with_row(frame, key=key, choice="17")))
    assert data.n_options.tolist() == [4] * 12
    assert "Left out 1 record" in capsys.readouterr().err


def test_small_amounts_beside_options_are_open_too():
    frame = long(key=GOLD, choice=letters, options=OPTIONS)
    assert_fleet(read(with_row(frame, key="2", choice="2", options=[])))


def test_a_key_file_with_gaps():
    keys = pd.DataFrame({"id": [*long().id[:12], "odd"], "gold": [*GOLD, "21"]})
    frame = with_row(with_row(long(pred=letters), pred="7"), id="unknown", pred="A")
    assert_fleet(read(frame, key_file=keys))
    with pytest.raises(InputError, match="'t2' has no key"):
        read(frame, key_file=keys[:2])


def test_answers_and_verdicts_find_their_keys():
    fleet = long(key=GOLD)[["id", "key"]]
    assert_fleet(read(long(answer=letters), key_file=fleet))
    marks = read(long(correct=lambda choice: choice == KEY), key_file=fleet)
    assert (marks.correct == RIGHT).all() and not marks.scored.any()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("True False", "true|False.|The answer is: false|?"),
        ("T F", "T|F|F|?"),
        ("yes no", "Yes, it is.|No|no.|No idea"),
        ("yes no", "1|0|False|B"),
    ],
)
def test_true_or_false(keys, said):
    frame = pd.DataFrame({"item": range(4), "key": keys.split() * 2, "choice": said.split("|")})
    data = read(frame)
    assert (data.key.tolist(), data.choice.tolist()) == ([0, 1, 0, 1], [[0, 1, 1, -2]])
    assert data.n_options.tolist() == [2] * 4 and not data.positional.any()


def test_classes():
    names = np.array(["anger", "fear", "joy", "love"])
    assert_fleet(
        read(long(label=names[KEY], prediction=lambda choice: np.char.title(names[choice])))
    )
    assert_fleet(read(wide({"label": names[KEY]}, **{"{}": lambda choice: names[choice]})))


@pytest.mark.parametrize(("keys", "choices"), [(0, 1), (1, 0)])
@pytest.mark.parametrize("more", [{}, {"n_options": 4}])
def test_keys_and_choices_that_count_apart(tmp_path, keys, choices, more):
    path = saved(tmp_path, long(key=KEY + keys, choice=lambda choice: choice + choices, **more))
    assert_fleet(as_advised(path))
    with pytest.raises(InputError, match="--choices-from"):
        command(path, "--count-from", keys)


def test_one_question_about_several_pictures():
    frame = long(key=GOLD, choice=letters, question="Which of these is in the picture above?")
    frame = frame.assign(options=[OPTIONS[0]] * 24, category=[*"xxxyyyzzzwvu"] * 2)
    assert_fleet(read(frame))


def test_right_or_wrong_is_scored_by_default():
    frame = long(correct=lambda choice: (choice == KEY).astype(object))
    frame.loc[0, "correct"] = "no idea"
    data = read(frame)
    assert data.scored.all() and data.choice[0, 0] == -2
    assert (data.correct.ravel()[1:] == RIGHT.ravel()[1:]).all()


@pytest.mark.parametrize("shape", ["long", "items", "llms", "suffixed"])
def test_scores_from_0_to_1(tmp_path, shape):
    def score(choice):
        return choice / 3

    frame = {
        "long": long(f1=score),
        "items": wide({}, **{"{}": score}).rename(columns={"id": "item"}),
        "llms": long(f1=score)
        .pivot(index="model", columns="id", values="f1")[long().id[:12]]
        .reset_index(),
        "suffixed": wide({}, **{"{}_f1": score, "{}_output": lambda _: "some words"}),
    }[shape]
    data = as_advised(saved(tmp_path, frame))
    assert data.scored.all()
    np.testing.assert_allclose(data.credit.ravel(), long(f1=score).f1, 1e-6)


def test_the_metric():
    frame = long(em=lambda choice: choice == KEY, f1=lambda choice: choice / 3)
    assert (read(frame).correct == RIGHT).all()
    np.testing.assert_allclose(read(frame, metric="f1").credit.ravel(), frame.f1, 1e-6)
    with pytest.raises(InputError, match="bleu"):
        read(frame, metric="bleu")


def test_open_answers_with_verdicts(tmp_path):
    amounts = np.array([18, 3, 70000, 540, 20, 64, 2, 160, 45, 0, 366, 7])
    frame = long(answer=amounts, pred=lambda c: amounts + (c != KEY), correct=lambda c: c == KEY)
    data = as_advised(saved(tmp_path, frame))
    assert data.scored.all() and (data.correct == RIGHT).all()
    both = pd.concat(
        [
            long(answer=GOLD, pred=letters, correct=lambda c: c == KEY, task="a"),
            frame.assign(task="b"),
        ]
    )
    assert_fleet(read(both, expect="--tasks all"))
    assert read(both, tasks="all").scored.tolist() == [False] * 12 + [True] * 12


def test_a_leaderboard_is_not_scored_items(tmp_path):
    saved(tmp_path, long(key=GOLD, choice=letters))
    put(tmp_path / "summary.csv", "model,law,art,maths\nash,0.61,0.5,0.33\nelm,0.72,0.45,0.9\n")
    put(tmp_path / "models.csv", "model,size,family,chat\nash,7,x,1\nelm,70,y,0\n")
    put(tmp_path / "config.json", {"seed": 1, "runs": [{"lr": 1}, {"lr": 2}], "model": "ash"})
    put(
        tmp_path / "totals.json",
        {"ash": {"accuracy": 0.6, "n": 12}, "elm": {"accuracy": 0.5, "n": 12}},
    )
    put(tmp_path / "questions.jsonl", '{"id": "t0", "question": "Why?", "answer": "C"}\n' * 2)
    assert_fleet(nrmjax.read(tmp_path, tasks="all"))


def test_zero_as_a_code_for_no_answer(tmp_path):
    frame = long(key=GOLD, choice=lambda choice: choice + 1)
    frame.loc[4, "choice"] = 0
    data = as_advised(saved(tmp_path, frame))
    assert (data.correct == RIGHT).all() and data.choice[0, 4] == -2


def test_as_spreadsheets_leave_them(tmp_path):
    text = (
        "model,item,key,choice\na b,1.0,A,Ａ\na\xa0b,2.0,B,A\na b,Total,,1\nc,1.0,A,B\nc,Total,,0\n"
    )
    data = read(put(tmp_path / "t.csv", text))
    assert (data.models.tolist(), data.items.tolist()) == (["a b", "c"], ["1", "2"])
    assert data.choice.tolist() == [[0, 0], [1, -1]]


def test_wrong_no_answer_and_a_failed_request_are_three_things(tmp_path):
    rows = ["A,A,", "B,C,", "C,,", "D,-1,", "A,,HTTP 500", "B,timeout,", "C,B,wrong option"]
    text = "".join(f"{n},{row}\n" for n, row in enumerate(rows))
    data, _ = command(put(tmp_path / "t.csv", "id,key,pred,error\n" + text))
    said = dict(zip(data.items.tolist(), data.choice[0].tolist(), strict=True))
    assert said == {"0": 0, "1": 2, "2": UNPARSED, "3": UNPARSED, "6": 1}
    assert [gap["detail"] for gap in data.gaps] == ["2 answers left out: the request failed."]
