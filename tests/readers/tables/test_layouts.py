"""Whatever its layout, a table is read rightly or refused with flags that then read it."""

import re
import shlex
from collections import Counter

import pytest

from nrmjax import InputError
from tests.readers.tables.homemade import command
from tests.readers.tables.layouts import Layout, is_fleet


def outcome(folder, *flags):
    try:
        return "read" if is_fleet(command(folder, *flags)[0]) else "misread"
    except InputError as error:
        offers = map(shlex.split, re.findall(r"`(--.*?)`", str(error)))
    works = not flags and any(outcome(folder, *offer) == "read" for offer in offers)
    return "flags" if works else "lost"


@pytest.mark.slow
def test_generated_layouts(tmp_path):
    found = {seed: outcome(Layout(seed).write(tmp_path / str(seed))) for seed in range(200)}
    assert {seed: said for seed, said in found.items() if said not in ("read", "flags")} == {}
    assert Counter(found.values())["read"] >= 0.8 * len(found)
