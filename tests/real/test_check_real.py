"""`check` and `verify` on small models and their quantised copies. Run scripts/real-check.sh."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nrmjax
from nrmjax.cli.main import main
from tests.real import served

MODEL = "distilbert/distilgpt2"
pytestmark = [
    pytest.mark.skipif(
        not os.environ.get("NRMJAX_REAL_COLLECT"), reason="run by scripts/real-check.sh"
    ),
    pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning"),
]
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
        [sys.executable, *words], env={**os.environ, "OMP_NUM_THREADS": "1"}, capture_output=True
    )
    assert done.returncode == 0, done.stderr[-3000:].decode()


def lm_eval(model, folder, *more):
    """Each task's score, as lm-eval states it."""
    run(
        *("-m", "lm_eval", "--model", "hf", "--model_args", f"pretrained={model},dtype=float32"),
        *("--tasks", ",".join(TASKS), "--include_path", "tasks", "--device", "cpu"),
        *("--batch_size", "32", "--log_samples", "--output_path", folder, *more),
    )
    results = json.loads(next(Path(folder).rglob("results_*.json")).read_text())["results"]
    return {
        name: results[name][f"{settings['metric_list'][0]['metric']},none"]
        for name, settings in TASKS.items()
    }


@pytest.fixture(autouse=True)
def _at_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcome(*words):
    """A command's exit status, and its JSON about the only candidate."""
    status = main([*map(str, words), "--json", "found.json"])
    return status, json.loads(Path("found.json").read_text())["candidates"][0]


def test_lm_eval_whole_and_in_rounds():
    write_tasks()
    run("-c", QUANTISE, MODEL, "four-bit")
    before, after = lm_eval(MODEL, "runs/base"), lm_eval("./four-bit", "runs/new")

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

    for model, wanted in (("./four-bit", 3), (MODEL, 0)):
        (folder := Path(f"rounds-{wanted}")).mkdir()
        words, rounds = ["check", str(folder), *kept, "--margin", "3", "--next", "next.json"], 0
        while (status := main(words)) == 5 and json.loads(Path("next.json").read_text()):
            lm_eval(model, str(folder), "--samples", "next.json")
            rounds += 1
            assert rounds <= 3
        n_items = outcome(*words)[1]["rows"][0]["n_items"]
        print(f"\nlm-eval, {model}: status {status} after {rounds} rounds, {n_items} of 400 items")
        assert status == wanted and n_items < 400


def test_an_early_stop_inside_inspect():
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import GenerateConfig
    from inspect_ai.scorer import includes

    def run_task(samples, model, folder):
        config = GenerateConfig(max_tokens=2, max_connections=32)
        task = Task(samples, scorer=includes(), config=config, name="counting")
        plain = {"do_sample": False, "chat_template": "{{ messages[-1].content }}"}
        (log,) = eval(task, f"hf/{model}", model_args=plain, log_dir=folder, display="none")
        assert log.status == "success"
        return log.results.completed_samples

    def samples():
        counts = {n: " ".join(f"{k}," for k in range(n - 5, n)) for n in range(10, 410)}
        return [Sample(f"Count: {text}", target=str(n)) for n, text in counts.items()]

    run("-c", QUANTISE, MODEL, "four-bit")
    assert run_task(samples(), MODEL, "base") == 400
    assert main(["check", "base", "--save-baseline", "baseline.npz"]) == 0
    for model, wanted in (("four-bit", 3), (MODEL, 0)):
        source = nrmjax.inspect_samples(samples(), "baseline.npz", margin=3)
        n_run = run_task(source, model, folder := f"new-{wanted}")
        words = ["check", folder, "--baseline", "baseline.npz", "--margin", 3]
        status, found = outcome(*words, "--seed", 0)
        print(f"\nInspect, {model}: {found['verdict']} after {n_run} of 400 samples")
        assert status == wanted and found["rows"][0]["n_items"] == n_run < 400
        assert outcome(*words)[0] in (3, 5)


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    """A folder with 1,000 questions, the unquantised weights, and their served answers, kept."""
    folder = tmp_path_factory.mktemp("served")
    questions = folder / "questions.jsonl"
    questions.write_text("".join(json.dumps(row) + "\n" for row in served.questions(1000)))
    served.write_gguf(folder / "F32.gguf")
    with served.serve(folder / "F32.gguf") as url:
        how = {"url": url, "prompt": served.PROMPT, "chat": False}
        nrmjax.collect(questions, "smol", output=folder / "base.npz", **how)
    assert main(["check", str(folder / "base.npz"), "--save-baseline", f"{folder}/kept.npz"]) == 0
    yield folder
    for weights in folder.glob("*.gguf"):
        weights.unlink()


@pytest.mark.parametrize(("kind", "status"), [("F32", 0), ("Q4_0", 3)])
def test_a_served_model_through_both_commands(bank, kind, status):
    weights = bank / "F32.gguf" if kind == "F32" else served.quantise(bank / "F32.gguf", kind)
    with served.serve(weights) as url:
        words = [bank / "kept.npz", "--ask", bank / "questions.jsonl", "--model", kind]
        words += ["--url", url, "-o", "new.npz"]
        only_letters = json.dumps({"logit_bias": [[f" {letter}", 20] for letter in "ABCD"]})
        letters = ["--mode", "choices", "--max-tokens", 1, "--extra-body", only_letters]
        found = [outcome("check", *words)]
        assert outcome("check", "new.npz", "--baseline", bank / "kept.npz")[0] == found[0][0]
        found += [outcome("verify", *words), outcome("verify", *words, *letters)]
    assert [given for given, _ in found] == [status] * 3


def test_honest_repeats_are_the_same_model(bank):
    """Each repeat answers 400 questions once, and `verify` then asks that record under 50 seeds."""
    rows, base = served.questions(400), nrmjax.read(bank / "base.npz").subset(items=slice(400))
    how = {"prompt": served.PROMPT, "chat": False}

    def local(**settings):
        return nrmjax.collect(rows, served.MODEL, **how, **settings)

    def endpoint(kind, *flags, **settings):
        weights = bank / "F32.gguf" if kind == "F32" else served.quantise(bank / "F32.gguf", kind)
        with served.serve(weights, *flags) as url:
            return nrmjax.collect(rows, kind, url=url, **how, **settings)

    repeats = {
        "llama.cpp, one request at a time": lambda: endpoint("F32", "-ub", "8", concurrency=1),
        "llama.cpp, float16": lambda: endpoint("F16"),
        "transformers, float32": lambda: local(batch_size=16),
        "transformers, bfloat16": lambda: local(dtype="bfloat16"),
        "llama.cpp, Q8_0": lambda: endpoint("Q8_0"),
    }
    for name, repeat in repeats.items():
        new = repeat()
        whole, cells = nrmjax.verify(new, base).iloc[0], []
        for answers in (new.probs[0], new.choice[0]):
            ask = lambda items, answers=answers: [answers[int(i)] for _, i in items]  # noqa: E731
            runs = [nrmjax.verify(base, "smol", ask=ask, seed=k).iloc[0] for k in range(50)]
            soon = np.mean([run["verdict"] == "same" and run["n_items"] <= 80 for run in runs])
            changed = np.mean([run["verdict"] == "changed" for run in runs])
            cells += [f"{soon:.0%} / {changed:.0%}", f"{np.median([r['n_items'] for r in runs]):g}"]
            assert changed <= 0.02
        noise = f"{whole['noise']:.3f} of {whole['tolerance']}"
        print(f"\n| {name} | {noise} | {whole['n_changed']} | {' | '.join(cells)} |")
        assert whole["verdict"] == "same"
