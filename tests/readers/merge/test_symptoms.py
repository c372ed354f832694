"""The warnings under every reader."""

import functools

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.readers import logs
from tests.readers.logs import BANK

read = functools.partial(logs.read, allow=())
LETTERS = np.array(list("ABCD"))
KEY = np.arange(40) % 4


def table(benchmark="quiz", **choices):
    rows = [
        (model, benchmark, i, LETTERS[KEY[i]], LETTERS[k] if k >= 0 else "?", 4)
        for model, row in choices.items()
        for i, k in enumerate(row)
    ]
    return pd.DataFrame(rows, columns=["model", "benchmark", "item", "key", "choice", "n_options"])


def erring(every):
    return (KEY + (np.arange(40) % every == 0)) % 4


def test_many_unparsed_answers_are_shown(tmp_path):
    rows = logs.generated_rows(BANK, ["[invalid]"] * 3 + ["C"])
    for row in rows:
        row["resps"] = [["I would rather not say."]]
    read(logs.lmeval(tmp_path, "m", rows), expect="3 of 4 on quiz, such as replies ending 'I would")
    few, many = (np.where(np.arange(40) < n, -1, KEY) for n in (8, 9))
    read(table(a=few, b=many), expect="extraction: b (9 of 40 on quiz, such as items '0', '1')")


def test_one_misread_benchmark_is_below_chance():
    tables = [table(a=erring(3), b=erring(4)), table("other", a=erring(3), b=(KEY + 1) % 4)]
    read(tables, expect="b (0% against 25% on other; on item 0 it chose B, and the key is A)")


def test_within_one_file_a_benchmark_is_judged_by_the_fleet():
    off, sound = (KEY + 1) % 4, table(a=erring(3), b=erring(4))
    read(pd.concat([sound, table("trap", a=erring(3), b=off)]))
    read(pd.concat([sound, table("other", a=off, b=off)]), expect="a (0% against 25% on other")


def test_scored_items_have_no_chance_level(tmp_path):
    np.savez(tmp_path / "a.npz", choice=np.ones((1, 200), int), key=np.zeros(200, int))
    read(tmp_path / "a.npz")
    read(pd.DataFrame({"model": "a", "item": range(200), "correct": [1] + [0] * 199}))


def test_identical_llms_unless_they_could_well_be():
    read(table(a=erring(3), b=erring(4), c=erring(3)), expect="a = c (40 items)")
    read(table(a=KEY, b=KEY, c=erring(40)[:8], d=erring(40)[:8]))


def test_groups_that_share_no_item():
    tables = [table(a=erring(3), b=erring(4)), table("Test", c=erring(5))]
    read(tables, expect="'a', 'b'; and 'c'")
    read(tables, table("Test", a=erring(6)))


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1))
def test_a_sound_fleet_is_left_in_peace(seed):
    rng = np.random.default_rng(seed)
    knows = rng.random((5, 40)) < np.linspace(0.3, 0.7, 5)[:, None]
    choices = np.where(knows, KEY, rng.integers(4, size=(5, 40)))
    assert read(table(**dict(zip("abcde", choices, strict=True))), quiet=True).n_llms == 5
