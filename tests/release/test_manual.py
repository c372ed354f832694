"""The names, arguments and flags that the released manual shows are still accepted."""

import argparse
import functools
import importlib
import inspect
import json
from pathlib import Path

import pytest

import nrmjax

SHOWN = json.loads((Path(__file__).with_name("8b9e361") / "manual.json").read_text())


@pytest.mark.parametrize("name", SHOWN["calls"])
def test_calls(name):
    thing = functools.reduce(getattr, name.split("."), nrmjax)
    by_place, _, by_name = (part.split() for part in SHOWN["calls"][name].partition("*"))
    if by_place or by_name:
        now = [x for x in inspect.signature(thing).parameters if x != "self"]
        assert now[: len(by_place)] == by_place and set(by_name) <= set(now)


@pytest.mark.parametrize("command", SHOWN["flags"])
def test_flags(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"nrmjax.cli.{command}").add_arguments(parser)
    assert set(SHOWN["flags"][command].split()) <= set(parser._option_string_actions)
