"""select, then lm-eval run for real on a task group with the printed command, then score."""

import dataclasses
import json
import os
import shlex
import subprocess

import numpy as np
import pandas as pd
import pytest

import nrmjax
from nrmjax.cli.main import main

PYTHON, MODEL = os.environ.get("NRMJAX_LM_EVAL_PYTHON"), "distilbert/distilgpt2"
pytestmark = [
    pytest.mark.skipif(
        not PYTHON, reason="runs lm-eval on a real model: use scripts/real-select.sh"
    ),
    pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning"),
]
SIZES = {"sums": ("+", 20), "products": ("*", 20), "differences": ("-", 4)}
PROMPT = "{{question}}\n{% for c in choices %}{{'ABCD'[loop.index0]}}. {{c}}\n{% endfor %}Answer:"


def write_group(folder):
    for name, (sign, size) in SIZES.items():
        rows = []
        for n in range(size):
            right = {"+": n + 7, "*": n * 7, "-": n - 7}[sign]
            choices = [str(right + k - n % 4) for k in range(4)]
            rows.append({"question": f"What is {n} {sign} 7?", "choices": choices, "answer": n % 4})
        (folder / f"{name}.json").write_text(json.dumps(rows))
        task = {"task": name, "dataset_path": "json", "test_split": "test"}
        task |= {"dataset_kwargs": {"data_files": {"test": str(folder / f"{name}.json")}}}
        task |= {"output_type": "multiple_choice", "doc_to_text": PROMPT, "doc_to_target": "answer"}
        task |= {"doc_to_choice": list("ABCD"), "metric_list": [{"metric": "acc"}]}
        (folder / f"{name}.yaml").write_text(json.dumps(task))
    (folder / "group.yaml").write_text(json.dumps({"group": "arithmetic_quiz", "task": [*SIZES]}))


def lm_eval(command, folder):
    words = shlex.split(command.replace("YOUR_MODEL", f"{MODEL},dtype=float32"))
    words = [PYTHON, "-m", *words, "--include_path", str(folder), "--device", "cpu"]
    done = subprocess.run(words, env={**os.environ, "OMP_NUM_THREADS": "1"}, capture_output=True)
    assert done.returncode == 0, done.stderr[-3000:].decode()


def test_the_printed_command_runs_exactly_the_chosen_items(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_group(tmp_path)
    lm_eval(
        "lm_eval --model hf --model_args pretrained=YOUR_MODEL --tasks arithmetic_quiz "
        "--log_samples --output_path whole",
        tmp_path,
    )
    whole = nrmjax.read("whole")
    # The real run gives the items, their ids and the protocol; the fleet's answers are drawn.
    rng, ability = np.random.default_rng(0), np.linspace(-1, 2, 12)[:, None, None]
    telling = np.eye(4)[whole.key] * (whole.benchmark != "differences")[:, None]
    weights = np.exp(
        telling * (ability + rng.normal(size=(44, 1))) + 0.3 * rng.normal(size=(12, 44, 4))
    )
    probs = (weights / weights.sum(2, keepdims=True)).astype(np.float32)
    fleet = {"probs": probs, "choice": probs.argmax(2).astype(np.int8), "letter_mass": None}
    names = np.array([f"llm-{j}" for j in range(12)])
    nrmjax.fit(dataclasses.replace(whole, models=names, **fleet), gate=False).save("fit.npz")

    assert (
        main(["select", "fit.npz", "-n", "12", "-o", "short.csv", "--lm-eval", "short.json"]) == 0
    )
    *_, command, scoring = capsys.readouterr().out.strip().splitlines()
    lm_eval(command, tmp_path)
    short, chosen = nrmjax.read("short-runs"), pd.read_csv("short.csv", dtype=str)
    names = list(zip(short.benchmark, short.items, strict=True))
    assert sorted(names) == sorted(zip(chosen["benchmark"], chosen["item"], strict=True))
    assert "differences" not in short.benchmark
    index = [list(zip(whole.benchmark, whole.items, strict=True)).index(name) for name in names]
    np.testing.assert_allclose(short.probs[0], whole.probs[0, index], atol=1e-4)

    assert main(shlex.split(scoring)[1:]) == 0
    row = pd.read_csv("scores.csv").iloc[0]
    expected = nrmjax.score("fit.npz", whole.subset(items=index))["theta"][0]
    assert row["n_items"] == 12 and row["theta"] == pytest.approx(expected, abs=1e-3)
    assert "another protocol" not in str(row["flags"])
