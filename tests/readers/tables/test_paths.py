"""LLMs and benchmarks named by paths, and settings for some inputs only."""

import pytest

from nrmjax import InputError
from tests.readers.logs import read
from tests.readers.tables.homemade import (
    KEY,
    LETTERS,
    RIGHT,
    as_advised,
    assert_fleet,
    command,
    letters,
    long,
    saved,
)

FRAME = long(key=LETTERS[KEY], choice=letters, task=["art"] * 6 + ["old_law"] * 6)


def spread(folder, pattern, frame=FRAME):
    for (llm, task), rows in frame.groupby(["model", "task"]):
        name = pattern.format(model=llm, benchmark=task)
        saved(folder, rows.drop(columns=["model", "task"]), name)
    return folder


@pytest.mark.parametrize(
    "pattern",
    [
        "{model}/{benchmark}/output.json",
        "{model}/{benchmark}.csv",
        "{benchmark}/{model}/out.csv",
        "{model}_{benchmark}.csv",
        "{benchmark}-{model}.jsonl",
    ],
)
@pytest.mark.parametrize("restart", [False, True])
def test_the_items_show_which_is_the_llm(tmp_path, pattern, restart):
    spread(tmp_path, pattern, FRAME.assign(id=[*range(6)] * 4) if restart else FRAME)
    for options in ({}, {"path_pattern": pattern}):
        doubt = "in two ways" if options and "}_{" in pattern else ()
        assert_fleet(data := read(tmp_path, **options, expect=doubt))
        assert data.benchmark.tolist() == FRAME.task[:12].tolist()


@pytest.mark.parametrize("pattern", ["{model}/{benchmark}/output.json", "{model}/{benchmark}.csv"])
def test_nothing_shows_it(tmp_path, pattern):
    frame = FRAME[["model", "task"]].assign(id=[*range(6)] * 4, correct=RIGHT.ravel())
    data = as_advised(spread(tmp_path, pattern, frame))
    assert (data.models.tolist(), data.correct.tolist()) == (["ash", "elm"], RIGHT.tolist())


def test_one_llm_with_a_file_for_each_benchmark(tmp_path):
    spread(tmp_path, "{model}/{benchmark}.csv", FRAME[:12].assign(id=[*range(6)] * 2))
    assert_fleet(as_advised(tmp_path / "ash"), ["ash"])


def test_named_llms_with_a_file_for_each_benchmark(tmp_path):
    for (llm, task), rows in FRAME.assign(id=[*range(6)] * 4).groupby(["model", "task"]):
        saved(tmp_path, rows.drop(columns="task"), f"{llm}/{task}.csv")
    assert_fleet(as_advised(tmp_path))


def test_a_column_that_is_not_an_llms_name(tmp_path):
    spread(tmp_path, "{model}/{benchmark}.csv", FRAME.rename(columns={"choice": "guess"}))
    assert_fleet(read(tmp_path))


def test_worksheets(tmp_path):
    import pandas as pd

    with pd.ExcelWriter(tmp_path / "ash.xlsx") as book:
        for task, rows in FRAME[:12].groupby("task"):
            rows[["id", "key", "choice"]].to_excel(book, sheet_name=task, index=False)
    assert_fleet(data := read(tmp_path, path_pattern="{model}.xlsx/{benchmark}"), ["ash"])
    assert set(data.benchmark) == {"art", "old_law"}


def test_a_path_that_does_not_fit(tmp_path):
    with pytest.raises(InputError, match="does not fit the pattern"):
        read(spread(tmp_path, "{model}/{benchmark}.csv"), path_pattern="{model}/x/*.csv")
    with pytest.raises(InputError, match=r"holds \{llm\}"):
        read(tmp_path, path_pattern="{llm}.csv")


def test_settings_for_some_inputs(tmp_path):
    frame = long(a=KEY, b=lambda choice: choice)
    one = saved(tmp_path, frame[:12].assign(a=KEY + 1, b=frame.b + 1), "a/one.csv")
    two = saved(tmp_path, frame[12:].drop(columns="a").rename(columns={"b": "c"}), "b/two.csv")
    keys = saved(tmp_path, frame[:12][["id", "a"]], "keys.csv")
    data, _ = command(
        *(one, two, "--column", "key=a", "--column", "choice=b", "--count-from", 1),
        *("--for", two.parent, "--column", "choice=c", "--count-from", 0, "--key-file", keys),
    )
    assert_fleet(data)
    with pytest.raises(InputError, match="no input is at 'c'"):
        read(saved(tmp_path, FRAME), per_input={"c": {"count_from": 0}})
    with pytest.raises(InputError, match="'repeats' cannot differ"):
        read(one, per_input={one: {"repeats": "pool"}})
