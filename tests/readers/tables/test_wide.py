"""Wide tables with more than one column for each LLM or item."""

import numpy as np
import pandas as pd
import pytest

from nrmjax import InputError
from tests.readers.logs import put, read
from tests.readers.tables.homemade import (
    CHOICE,
    ITEMS,
    KEY,
    LETTERS,
    OPTIONS,
    QUESTIONS,
    RIGHT,
    assert_fleet,
    command,
    letters,
    saved,
    texts,
    wide,
)

ABOUT = {"correct_answer": LETTERS[KEY]}


def right(choice):
    return choice == KEY


def raw(choice):
    return np.char.add(letters(choice), ".")


@pytest.mark.parametrize(
    "each",
    [
        {"{}_answer": letters, "{}_raw": raw, "{}_correct": right, "{}_ms": lambda c: c * 100},
        {"pred_{}": letters, "response_{}": raw},
        {"{} (choice)": letters, "{} (correct)": right},
        {"{}": letters, "{}_output": raw},
        {"{}.response": lambda _: "A. is tempting", "{}.parsed_answer": letters},
        {f"{{}}_p_{k}": lambda c, n=n: 0.1 + 0.6 * (c == n) for n, k in enumerate("ABCD")},
    ],
    ids=",".join,
)
def test_several_columns_for_each_llm(each):
    assert_fleet(read(wide(ABOUT, **each)))


def test_each_llms_verdict_is_checked():
    frame = wide(ABOUT, **{"{}_answer": letters, "{}_correct": right})
    with pytest.raises(InputError, match="answers of 'elm'"):
        read(frame.assign(elm_correct=True))


def test_patterns_and_lists():
    frame = wide(ABOUT, **{"x[{}]": letters, "y[{}]": lambda c: letters(3 - c)})
    assert_fleet(read(frame, columns={"choice": "x[{model}]"}))
    assert_fleet(read(frame, columns={"choice": ["x[ash]", "x[elm]"]}), ["x[ash]", "x[elm]"])
    assert_fleet(read(wide(ABOUT, **{"{}_answer": letters}), columns={"choice": "{model}_answer"}))
    with pytest.raises(InputError, match=r"no column 'z\{model\}'; it has 'id'"):
        read(frame, columns={"choice": "z{model}"})


def test_a_pattern_for_items():
    rows = pd.DataFrame([LETTERS[KEY], *map(letters, CHOICE.values())], columns=ITEMS.id + "_a")
    frame = rows.assign(model=["key", *CHOICE], t0_seconds=3)
    assert_fleet(read(frame, columns={"choice": "{item}_a"}))


@pytest.mark.parametrize(
    "about",
    [
        {"question_index": np.arange(12) % 3},
        {"difficulty": np.arange(12) % 3},
        {"tier": np.arange(12) % 3},
        {"answer": LETTERS[KEY], "score": 0.5},
    ],
)
@pytest.mark.parametrize("cells", [letters, texts])
def test_columns_about_items_are_not_llms(about, cells):
    options = {f"ans{k}": np.array(OPTIONS)[:, k] for k in range(4)}
    frame = wide({"question": QUESTIONS, **options, "label": KEY, **about}, **{"{}": cells})
    assert_fleet(read(frame))


def test_large_numbers_beside_numbered_choices():
    frame = wide({"key": KEY, "page": np.arange(12) * 3}, **{"{}": lambda choice: choice})
    assert_fleet(read(frame))


@pytest.mark.parametrize(
    "column",
    [
        {"Remarks": ["fine", None]},
        {"rerun": ["yes", "no"]},
        {"is_chat": [1, 0], "Total": RIGHT.sum(1)},
        {"billions": [7, 70]},
        {"share": RIGHT.mean(1).round(2)},
    ],
)
def test_columns_about_llms_are_not_items(column):
    frame = pd.DataFrame(RIGHT * 1, pd.Index(CHOICE, name="model"), ITEMS.id).assign(**column)
    data = read(frame, tasks="all")
    assert data.correct.tolist() == RIGHT.tolist()


def test_remarks_on_items():
    frame = wide({"notes": "see above", "has_image": [0, 1] * 6}, **{"{}": right})
    assert read(frame.rename(columns={"id": "item"})).correct.tolist() == RIGHT.tolist()


def test_markdown_in_a_folder(tmp_path):
    text = "# Results\n\n| model | x | y |\n|:--|:-:|--|\n| key | A | B |\n| a | **A** | C |\nEnd."
    put(tmp_path / "results.md", text)
    put(tmp_path / "README.md", text.replace("| a ", "| example "))
    assert read(tmp_path).choice.tolist() == [[0, 2]]


def test_true_and_false_could_be_verdicts():
    frame = pd.DataFrame({"item": [1, 2], "key": [True, False], "a": [True, True], "b": False})
    with pytest.raises(InputError, match="`--column choice=a,b` or `--column correct=a,b`"):
        read(frame)
    assert read(frame, columns={"choice": "a,b"}).correct.tolist() == [[1, 0], [0, 1]]
    assert read(frame, columns={"correct": "{model}"}).correct.tolist() == [[1, 1], [0, 0]]


def test_sets_of_columns_with_unknown_names():
    frame = wide(ABOUT, **{"{}_said": letters, "{}_thought": lambda choice: letters(choice // 2)})
    assert_fleet(read(frame, columns={"choice": "{model}_said"}))
    assert (
        read(wide(ABOUT, **{"{}_cot": letters, "{}_direct": lambda c: letters(c // 2)})).n_llms == 4
    )
    numbers = wide({"key": KEY}, **{"{}": lambda c: c, "{}_confidence": lambda c: c % 2 + 1})
    assert_fleet(read(numbers))


def test_ticks_without_crosses():
    frame = wide({}, **{"{}": lambda choice: np.where(right(choice), "✓", "")})
    read(frame, layout="item-rows", expect="Every verdict is right")


def test_a_column_of_accuracies_is_not_one_llms_scores():
    frame = wide({"key": KEY, "accuracy": 0.4}, **{"{}": lambda choice: choice})
    assert_fleet(read(frame, tasks="all"))
    frame = wide({"score": RIGHT.mean(0)}, **{"{}": right}).rename(columns={"id": "item"})
    with pytest.raises(InputError, match=r"correct=ash,elm` or `.*correct=score"):
        read(frame, tasks="all")


def test_llms_and_items_with_everyday_names():
    frame = pd.DataFrame({"item": ["x", "y"], "base": [1, 0], "instruct": [1, 1]})
    assert read(frame).models.tolist() == ["base", "instruct"]
    names = ["add", "is_prime", "error_count", "sort"]
    frame = pd.DataFrame([[1, 0, 1, 1], [0, 0, 1, 0]], pd.Index(["a", "b"], name="model"), names)
    assert read(frame).items.tolist() == names


def test_an_llm_with_a_stray_number_is_not_dropped_in_silence(tmp_path):
    frame = wide({}, **{"{}": lambda choice: (choice == KEY) * 1}).assign(
        oak=[*RIGHT[0, 1:] * 1, 11]
    )
    data, warnings = command(saved(tmp_path, frame))
    assert data.n_llms == 2
    assert [text for text in warnings if "may be LLMs'" in text and "oak" in text]


def test_a_last_row_of_accuracies_does_not_turn_the_table():
    frame = wide({}, **{"{}": lambda choice: (choice == KEY) * 1.0})
    frame.loc[len(frame)] = ["Accuracy", *RIGHT.mean(1)]
    assert read(frame).correct.tolist() == RIGHT.tolist()
