"""One small fleet, to be written in many ways, and a user who does what a refusal says."""

import re
import shlex
import warnings

import numpy as np
import pandas as pd

import nrmjax
from nrmjax.cli.inputs import add_input_arguments, read_inputs

LETTERS = np.array(list("ABCD"))
KEY = np.array([2, 0, 3, 1, 1, 0, 2, 3, 0, 1, 3, 2])
CHOICE = {
    "ash": np.array([2, 0, 3, 1, 0, 0, 2, 3, 1, 1, 2, 2]),
    "elm": np.array([1, 0, 3, 2, 1, 3, 2, 0, 0, 1, 3, 0]),
}
RIGHT = np.array([choice == KEY for choice in CHOICE.values()])
OPTIONS = [[f"{colour} {n}" for colour in ("red", "tan", "blue", "grey")] for n in range(len(KEY))]
QUESTIONS = [f"Which paint is in tin number {n}?" for n in range(len(KEY))]
ITEMS = pd.DataFrame({"id": [f"t{n}" for n in range(len(KEY))]})


def texts(places):
    return [options[k] for options, k in zip(OPTIONS, places, strict=True)]


def long(**columns):
    """A row per LLM and item. A function is given each LLM's choices."""
    parts = [
        ITEMS.assign(model=llm, **{k: v(choice) if callable(v) else v for k, v in columns.items()})
        for llm, choice in CHOICE.items()
    ]
    return pd.concat(parts, ignore_index=True)


def wide(about, **each):
    """A row per item. Each keyword is a pattern for the LLMs' columns, with {} for the name."""
    columns = {
        pattern.format(llm): make(choice)
        for llm, choice in CHOICE.items()
        for pattern, make in each.items()
    }
    return ITEMS.assign(**about, **columns)


def letters(choice):
    return LETTERS[choice]


def command(*words):
    """Read as a command does. Returns the responses and the warnings."""
    import argparse

    add_input_arguments(parser := argparse.ArgumentParser())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", nrmjax.NrmjaxWarning)
        data = read_inputs(parser.parse_args(list(map(str, words))))
    return data, [str(w.message) for w in caught if w.category is nrmjax.NrmjaxWarning]


def as_advised(*words, way=0):
    """Read; and if refused, read again with the flags that the refusal prints."""
    try:
        return command(*words)[0]
    except nrmjax.InputError as error:
        return command(*words, *shlex.split(re.findall(r"`(--.*?)`", str(error))[way]))[0]


def saved(folder, frame, name="t.csv"):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".csv"):
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=name.endswith(".jsonl"))
    return path


def assert_fleet(data, names=tuple(CHOICE)):
    assert data.models.tolist() == list(names)
    assert data.key.tolist() == KEY.tolist()
    assert data.choice.tolist() == [choice.tolist() for choice in CHOICE.values()][: len(names)]
