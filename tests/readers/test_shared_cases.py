"""Inputs that earlier releases misread, against their right reading."""

import argparse
import contextlib
import csv
import re
import shlex
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

import nrmjax
from nrmjax.cli import inputs
from nrmjax.data.credit import marks

SHARED = Path(__file__).parents[3] / "shared"
CASES = sorted(SHARED.glob("[cf]*s/*/expected.csv"))

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


def read(words):
    parser = argparse.ArgumentParser()
    inputs.add_input_arguments(parser)
    return inputs.read_inputs(parser.parse_args(words))


def offers(error):
    """Each set of flags that a refusal prints."""
    return [shlex.split(flags) for flags in re.findall(r"`(--[^`]+)`", str(error))]


def outcomes(data, j, keyed):
    credit = marks(data).credit[j]
    for i in np.flatnonzero(data.choice[j] != -1):
        value = data.choice[j, i] if keyed else credit[i]
        said = "unparsed" if data.choice[j, i] == -2 else f"{value:g}"
        yield (str(data.key[i]), said) if keyed else said


def is_expected(data, path):
    with path.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    keyed, expected = "key" in rows[0], defaultdict(Counter)
    for row in rows:
        said = row.get("choice") or row.get("correct") or row.get("score")
        expected[row["model"]][(row["key"], said) if keyed else said] += 1
    found = [Counter(outcomes(data, j, keyed)) for j in range(data.n_llms)]
    same = sorted(sorted(c.items()) for c in found) == sorted(
        sorted(c.items()) for c in expected.values()
    )
    return same and data.n_items == len({row["item"] for row in rows})


@pytest.mark.parametrize("path", CASES, ids=[path.parent.name for path in CASES])
def test_a_case_is_read_rightly_or_refused_with_flags_that_are(path):
    given = path.with_name("args.txt")
    words = shlex.split(given.read_text()) if given.exists() else ["in"]
    with contextlib.chdir(path.parent):
        try:
            readings = [read(words)]
        except nrmjax.InputError as error:
            readings = [read(words + flags) for flags in offers(error)]
            assert readings, error
    assert is_expected(readings[0], path)
