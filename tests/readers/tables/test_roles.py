"""Columns whose names mislead, or say nothing."""
# ruff: noqa: C408

import numpy as np
import pandas as pd
import pytest

from nrmjax import InputError
from tests.readers.logs import read
from tests.readers.tables.homemade import (
    CHOICE,
    KEY,
    LETTERS,
    OPTIONS,
    QUESTIONS,
    RIGHT,
    as_advised,
    assert_fleet,
    command,
    letters,
    long,
    saved,
    texts,
)

GOLD = LETTERS[KEY]


def reply(choice):
    return [f"A. looks good at first, but {letter} it must be" for letter in letters(choice)]


def stated(choice):
    return [f"Let me see. The answer is {letter}." for letter in letters(choice)]


def right(choice):
    return (choice == KEY).astype(int)


def probs(choice):
    return np.eye(4)[choice] * 0.6 + 0.05


@pytest.mark.parametrize(
    "columns",
    [
        dict(answer=GOLD, prediction=letters, label=right),
        dict(answer=KEY, prediction=lambda choice: choice, label=right),
        dict(answer=GOLD, response=stated, label=right),
        dict(answer=GOLD, response=stated, label=KEY),
        dict(answer=GOLD, response=stated, solution="Think of the tins."),
        dict(answer=GOLD, pred=letters, reference="https://example.org/a"),
        dict(answer=GOLD, pred=letters, answer_index=KEY + 1),
        dict(answer=texts(KEY), options=OPTIONS, pred=texts, solution="Open the tin, and look."),
        dict(answer=GOLD, response=reply, parsed_pred=letters, judge=lambda c: c == KEY),
        dict(answer=GOLD, prediction=reply, extraction=letters),
        dict(answer=GOLD, prediction=reply, model_answer=letters),
        dict(gold=GOLD, response=reply, answer=letters),
        dict(
            answer=[[k] for k in GOLD],
            pred=lambda choice: [[t] for t in texts(choice)],
            choice=OPTIONS,
        ),
        dict(key=GOLD, choice=letters, system="You are a very helpful assistant.", score=0.37),
        dict(answer=[f"{k}. {t}" for k, t in zip(GOLD, texts(KEY), strict=True)], pred=letters),
        dict(
            answer=GOLD, pred=texts, options=[[*map("({}) {}".format, "ABCD", o)] for o in OPTIONS]
        ),
        dict(key=GOLD, choice=letters, success=True, correct=None),
    ],
    ids=",".join,
)
def test_the_cells_decide(columns):
    assert_fleet(read(long(**columns)))


@pytest.mark.parametrize("name", ["hit", "judge", "is_correct", "score", "label", "model_correct"])
def test_a_verdict_is_checked(name):
    frame = long(answer=GOLD, prediction=letters, **{name: right})
    frame.loc[1, name] = 0
    with pytest.raises(InputError, match=r"1 of 12 answers.*item t1"):
        read(frame)
    assert_fleet(read(frame, trust="answers"))


@pytest.mark.parametrize(
    "columns",
    [
        dict(truth_value=GOLD, picked=letters),
        dict(gold=GOLD, guess=stated),
        dict(gold=GOLD, response=reply, final_letter=letters),
        dict(actual=GOLD, predicted=letters),
        dict(output=GOLD, predict=letters),
        dict(label=letters, answer=GOLD),
        dict(answer=KEY + 1, pred=letters),
        dict(target=GOLD, label=np.roll(GOLD, 1), pred=letters),
        dict(key=GOLD, prediction=letters, model_answer=lambda c: np.roll(letters(c), 1)),
        dict(
            meta=[{"gold": str(k)} for k in GOLD],
            out=lambda c: [{"letter": str(k)} for k in letters(c)],
        ),
        dict(
            key=GOLD, **{f"score({k})": lambda c, n=n: probs(c)[:, n] for n, k in enumerate("ABCD")}
        ),
        dict(key=GOLD, scores=lambda choice: np.log(probs(choice)).tolist()),
        dict(
            key=texts(KEY),
            said=texts,
            **{f"alt {n + 1}": np.array(OPTIONS)[:, n] for n in range(4)},
        ),
    ],
    ids=",".join,
)
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_refusal_prints_the_flags_that_read_the_file(tmp_path, columns, name):
    assert_fleet(as_advised(saved(tmp_path, long(**columns), name)))


def test_no_name_is_known(tmp_path):
    frame = long(sol=GOLD, out=letters).rename(columns={"id": "frage_nr", "model": "engine"})
    assert_fleet(read(frame))
    assert_fleet(as_advised(saved(tmp_path, frame, "t.json")))
    assert_fleet(as_advised(saved(tmp_path, long(key=GOLD, choice=letters).drop(columns="id"))))


def test_llms_under_an_unknown_name_are_not_pooled(tmp_path):
    frame = long(key=GOLD, choice=letters).rename(columns={"model": "provider"})
    assert_fleet(as_advised(saved(tmp_path, frame)))
    frame = frame.rename(columns={"provider": "prompt_style"}).assign(model="m")
    with pytest.raises(InputError, match="`--column model=model,prompt_style"):
        command(path := saved(tmp_path, frame))
    assert_fleet(command(path, "--column", "model=model,prompt_style")[0], ["m/ash", "m/elm"])


@pytest.mark.parametrize(
    "columns", [dict(prediction=letters, label=right), dict(key=GOLD, response=right)], ids=",".join
)
def test_ones_and_zeros_are_not_taken_for_options(tmp_path, columns):
    assert (as_advised(saved(tmp_path, long(**columns))).correct == RIGHT).all()


def test_another_column_of_letters_is_pointed_out(capsys):
    frame = long(key=GOLD, choice=letters, second_try=lambda choice: letters(3 - choice))
    assert_fleet(read(frame))
    assert "Columns not used: 'second_try'" in capsys.readouterr().err
    assert_fleet(read(long(key=GOLD, response=stated, final=letters)))


@pytest.mark.parametrize("name", ["subject", "name"])
def test_takers_under_other_names(tmp_path, name):
    frame = long(key=GOLD, choice=letters).rename(columns={"model": name})
    assert_fleet(as_advised(saved(tmp_path, frame)))


@pytest.mark.parametrize(
    "column", [dict(is_wrong=lambda c: c != KEY), dict(loss_A=0.7, loss_B=1.9)]
)
def test_no_flags_are_offered_for_bad_news(column):
    with pytest.raises(InputError, match="ROLE=NAME"):
        read(long(key=GOLD, **column))


@pytest.mark.parametrize("finer", ["subject", "split", "language"])
def test_ids_that_start_again(finer):
    frame = long(key=GOLD, choice=letters, dataset="quiz", **{finer: ["x"] * 6 + ["y"] * 6})
    data = read(frame.assign(id=[*range(6)] * 4))
    assert_fleet(data)
    assert data.benchmark.tolist() == ["quiz/x"] * 6 + ["quiz/y"] * 6


def test_ids_that_start_again_under_a_nested_field(tmp_path):
    frame = long(key=GOLD, choice=letters, meta=[{"area": name} for name in "xxxxxxyyyyyy"])
    assert_fleet(data := as_advised(saved(tmp_path, frame.assign(id=[*range(6)] * 4), "t.jsonl")))
    assert set(data.benchmark) == {"x", "y"}


def test_categories_and_clusters_are_kept():
    passages = [f"A long story about tin number {n // 3}. " * 4 for n in range(12)]
    frame = long(key=GOLD, choice=letters, task="quiz", category=list("xy") * 6)
    for columns in ({"passage": passages}, {"cluster": np.arange(12) // 3}):
        data = read(frame.assign(**{name: [*cells] * 2 for name, cells in columns.items()}))
        assert data.clusters.tolist() == (np.arange(12) // 3).tolist()
        assert data.item_info["category"] == tuple("xy") * 6
    own = [f"What this LLM looked up for row {n}, and more of the same." for n in range(24)]
    assert "cluster" not in read(frame.assign(context=own)).item_info


@pytest.mark.parametrize("scale", [np.asarray, np.log])
def test_letters_among_other_tokens(scale):
    columns = {k: lambda c, n=n: scale(probs(c))[:, n] for n, k in enumerate("abcd")}
    others = dict.fromkeys(["e", "i", "the"], scale(0.01))
    data = read(long(answer=KEY, choices=OPTIONS, correct=right, **columns, **others))
    assert_fleet(data)
    np.testing.assert_allclose(data.probs[1], probs(CHOICE["elm"]) / 0.8, 1e-6)


@pytest.mark.parametrize("option", ["letter", "text", "number"])
@pytest.mark.parametrize("mark", ["is_correct", "label"])
def test_a_row_per_option(tmp_path, option, mark):
    rows = [
        {"model": llm, "id": i, "candidate": cell, mark: int(k == KEY[i]), "ll": np.log(p)}
        for llm, choice in CHOICE.items()
        for i in range(12)
        for k, p in enumerate(probs(choice)[i])
        for cell in [{"letter": LETTERS[k], "text": OPTIONS[i][k], "number": k + 1}[option]]
    ]
    assert_fleet(data := as_advised(saved(tmp_path, pd.DataFrame(rows))))
    np.testing.assert_allclose(data.probs[0], probs(CHOICE["ash"]) / 0.8, 1e-6)


def test_the_numbered_header_of_mmlu():
    frame = pd.DataFrame([[q, *o, k] for q, o, k in zip(QUESTIONS, OPTIONS, GOLD, strict=True)])
    assert_fleet(read(frame.assign(model="ash", pred=letters(CHOICE["ash"]))), ["ash"])
    assert (read(frame.assign(correct=RIGHT[0])).correct == RIGHT[0]).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": (0, 0.5)},
        {"run_name": ("base", "tuned")},
        {"prompt_style": ("plain", "steps"), "run": (1, 2)},
        {"iteration": (1000, 2000)},
    ],
)
@pytest.mark.parametrize("about", [{"model": "ash"}, {}])
def test_runs_that_differ_in_a_setting_are_not_pooled_unasked(tmp_path, settings, about):
    columns = {name: np.repeat(values, len(KEY)) for name, values in settings.items()}
    frame = long(gold=letters(KEY), pred=letters).drop(columns="model").assign(**about, **columns)
    assert as_advised(saved(tmp_path, frame)).choice.tolist() == [*map(list, CHOICE.values())]


def test_two_settings_that_tell_runs_apart_only_together(tmp_path):
    one = long(gold=letters(KEY), pred=letters).assign(model="ash", cot=np.repeat([0, 1], len(KEY)))
    path = saved(tmp_path, pd.concat([one.assign(rag=0), one.assign(rag=1)]))
    assert as_advised(path).models.tolist() == ["ash/0/0", "ash/1/0", "ash/0/1", "ash/1/1"]


@pytest.mark.parametrize("said", [(0, 1), ("A", "B"), ("No", "Yes")])
def test_a_label_of_two_options_is_the_key(tmp_path, said):
    frame = long(label=KEY % 2, prediction=lambda choice: np.array(said)[choice % 2])
    expected = [(choice % 2 == KEY % 2).tolist() for choice in CHOICE.values()]
    assert read(saved(tmp_path, frame)).correct.tolist() == expected


@pytest.mark.parametrize("columns", [{"label": KEY % 2}, {"pred": letters, "success": KEY > 0}])
def test_a_doubtful_verdict_that_nothing_tests_needs_a_flag(tmp_path, columns):
    with pytest.raises(InputError, match=r"correct=(label|success)`, if that is what they hold"):
        read(saved(tmp_path, long(**columns)))


def test_keys_that_were_shuffled_for_each_llm_leave_the_verdicts(tmp_path):
    frame = long(gold=KEY, pred=lambda choice: choice, correct=lambda choice: choice == KEY)
    frame.loc[frame["model"] == "elm", ["gold", "pred"]] += 1
    frame[["gold", "pred"]] = letters(frame[["gold", "pred"]].to_numpy() % 4)
    assert as_advised(saved(tmp_path, frame)).correct.tolist() == RIGHT.tolist()


@pytest.mark.parametrize("names", [("answer", "shuffled_answer"), ("gold", "gold_shuffled")])
def test_a_key_beside_its_shuffled_form_is_not_guessed(names, tmp_path):
    table = long(**{names[0]: LETTERS[(KEY + 1) % 4], names[1]: GOLD}, pred=letters)
    assert_fleet(as_advised(saved(tmp_path, table), way=1))
