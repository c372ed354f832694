"""The commands that `select --lm-eval` prints repeat the fleet's protocol."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nrmjax
from nrmjax.scoring.selection.export import lm_eval_samples


def export(bank):
    """Each command's tasks with its protocol's flags, and the notes."""
    table = pd.DataFrame({"benchmark": bank.benchmark, "item": bank.items})
    samples, flags = lm_eval_samples(bank, table, Path("s.json")), {}
    for words in map(shlex.split, samples.commands):
        between = words[words.index("s.json") + 1 : words.index("--log_samples")]
        flags[words[words.index("--tasks") + 1]] = between
    return flags, " ".join(samples.notes)


def bank_of(**protocols):
    tasks = list(protocols)
    return nrmjax.Responses.from_arrays(
        choice=np.zeros((1, len(tasks)), int),
        key=[0] * len(tasks),
        n_options=[2] * len(tasks),
        benchmark=tasks,
        item_info={"source_task": tasks, "source_id": [0] * len(tasks)},
        runs=[
            {"model": "m", "tool": "lm-eval", "benchmark": task, **run}
            for task, runs in protocols.items()
            for run in runs
        ],
    )


def test_tasks_share_a_command_only_if_they_share_a_protocol():
    flags, _ = export(bank_of(a=[{"shots": 5}], b=[{"shots": 25}], c=[{"shots": 5}]))
    assert flags == {"a,c": ["--num_fewshot", "5"], "b": ["--num_fewshot", "25"]}


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ({"chat_template": False, "fewshot_as_multiturn": False}, ""),
        ({"chat_template": True}, "--apply_chat_template"),
        (
            {"chat_template": True, "fewshot_as_multiturn": True},
            "--apply_chat_template --fewshot_as_multiturn",
        ),
        (
            {"chat_template": True, "fewshot_as_multiturn": False},
            "--apply_chat_template --fewshot_as_multiturn false",
        ),
        ({"gen_kwargs": {"top_p": 0.9}}, """--gen_kwargs '{"top_p": 0.9}'"""),
        ({"custom_task": True, "include_path": "my tasks"}, "--include_path 'my tasks'"),
        ({"unsafe_code": True}, "--confirm_run_unsafe_code"),
        ({"system_instruction": "Don't $guess."}, """--system_instruction "Don't $guess." """),
    ],
)
def test_each_setting_is_repeated(run, expected):
    flags, _ = export(bank_of(a=[{"shots": 2, **run}]))
    assert flags == {"a": ["--num_fewshot", "2", *shlex.split(expected)]}


def test_a_divided_fleet_gives_its_commonest_protocol_and_a_note():
    flags, notes = export(bank_of(a=[{"shots": 0}, {}, {}, {}, {"shots": 3}, {"shots": 3}]))
    assert flags == {"a": ["--num_fewshot", "3"]} and "commonest" in notes


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("select-shots", {"shrubs": ["--num_fewshot", "25"], "trees": ["--num_fewshot", "5"]}),
        ("select-api-chat", {"trees": ["--num_fewshot", "0", "--apply_chat_template"]}),
    ],
)
@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
def test_the_protocol_comes_from_lm_eval_s_logs(shared, case, expected):
    assert export(nrmjax.read(shared / "cases" / case / "in", quiet=True))[0] == expected
