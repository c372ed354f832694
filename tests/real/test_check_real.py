"""lm-eval, run for real on a small model and a quantised copy, then `check` on the logs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from nrmjax.cli.main import main

PYTHON, MODEL = os.environ.get("NRMJAX_LM_EVAL_PYTHON"), "distilbert/distilgpt2"
pytestmark = pytest.mark.skipif(
    not PYTHON, reason="runs lm-eval on a real model: use scripts/real-check.sh"
)
QUANTISE = """
import sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer

model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
for name, weight in model.named_parameters():
    if weight.ndim == 2 and ".h." in name:  # four bits, with one scale for each output
        step = weight.data.abs().amax(0) / 7
        weight.data = (weight.data / step).round() * step
model.save_pretrained(sys.argv[2])
AutoTokenizer.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])
"""
TASKS = {
    "next_chosen": {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}],
    },
    "next_written": {
        "output_type": "generate_until",
        "doc_to_target": "target",
        "generation_kwargs": {"until": [","], "max_gen_toks": 2, "do_sample": False},
        "metric_list": [{"metric": "exact_match", "regexes_to_ignore": [r"\s"]}],
    },
}


def write_tasks():
    """Two hundred items each of counting on: from four options, and in writing."""
    Path("tasks").mkdir()
    for (name, settings), shown in zip(TASKS.items(), (3, 5), strict=True):
        rows = []
        for n in range(10, 210):
            row = {"question": "Count: " + " ".join(f"{k}," for k in range(n - shown, n))}
            options = {"choices": [str(n + k - n % 4) for k in range(4)], "answer": n % 4}
            rows.append(row | (options if name == "next_chosen" else {"target": str(n)}))
        Path(f"tasks/{name}.json").write_text(json.dumps(rows))
        task = {"task": name, "dataset_path": "json", "test_split": "test", **settings}
        task |= {"dataset_kwargs": {"data_files": {"test": f"tasks/{name}.json"}}}
        Path(f"tasks/{name}.yaml").write_text(json.dumps(task | {"doc_to_text": "{{question}}"}))


def run(*words):
    done = subprocess.run(
        [PYTHON, *words], env={**os.environ, "OMP_NUM_THREADS": "1"}, capture_output=True
    )
    assert done.returncode == 0, done.stderr[-3000:].decode()


def lm_eval(model, folder):
    """Each task's score, as lm-eval states it."""
    run(
        *("-m", "lm_eval", "--model", "hf", "--model_args", f"pretrained={model},dtype=float32"),
        *("--tasks", ",".join(TASKS), "--include_path", "tasks", "--device", "cpu"),
        *("--batch_size", "32", "--log_samples", "--output_path", folder),
    )
    results = json.loads(next(Path(folder).rglob("results_*.json")).read_text())["results"]
    return {
        name: results[name][f"{settings['metric_list'][0]['metric']},none"]
        for name, settings in TASKS.items()
    }


def test_a_quantised_copy_fails_with_the_scores_that_lm_eval_states(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tasks()
    run("-c", QUANTISE, MODEL, "four-bit")
    before, after = lm_eval(MODEL, "runs/base"), lm_eval("four-bit", "runs/new")

    assert main(["check", "runs/new", "--baseline", "runs/base", "--json", "logs.json"]) == 3
    found = json.loads(Path("logs.json").read_text())
    (candidate,) = found["candidates"]
    assert not (found["warnings"] or candidate["obstacles"] or candidate["notes"])
    for row in candidate["rows"][1:]:
        stated = [before[row["benchmark"]], after[row["benchmark"]], 200]
        assert [row["baseline"], row["candidate"], row["n_items"]] == pytest.approx(stated)
    assert len(candidate["rows"]) == 3 and "soft" in candidate["measures"]
    assert all(flip["question"].startswith("Count: ") for flip in candidate["flips"])

    assert main(["check", "runs/base", "--save-baseline", "baseline.npz"]) == 0
    kept = ["--baseline", "baseline.npz", "--top", "0"]
    assert main(["check", "runs/new", *kept, "--json", "kept.json"]) == 3
    assert json.loads(Path("kept.json").read_text()) == found
    assert main(["check", "runs/base", *kept]) == 0
