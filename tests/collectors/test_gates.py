"""`check` and `verify` on the command line, asking an endpoint."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import nrmjax
from nrmjax.cli.main import main

N = 240
LOGITS = 2 * np.random.default_rng(0).normal(size=(N, 4)) + [2, 0, 0, 0]


def serve(mock, noise=0.0, temperature=0.0):
    rng = np.random.default_rng(1)
    logits = LOGITS + noise * rng.normal(size=LOGITS.shape)

    def reply(prompt, body):
        own = logits[int(found[1]) if (found := re.search(r"Number (\d+)", prompt)) else 0]
        if body.get("logprobs"):
            return mock.logprobs(dict(zip("ABCD", special.softmax(own), strict=True)))
        return mock.text("ABCD"[np.argmax(own + temperature * rng.gumbel(size=4))])

    mock.reply = reply
    mock.prompts.clear()


def write_questions(name="q", n=N):
    row = {"options": list("wxyz"), "answer": "A"}
    rows = ({"id": f"{name}{k}", "question": f"Number {k}?", **row} for k in range(n))
    Path("q.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def ask(mock, tmp_path, monkeypatch):
    """Keeps a baseline, and gives a function that runs a command against the endpoint."""
    monkeypatch.chdir(tmp_path)
    write_questions()
    serve(mock)
    nrmjax.collect("q.jsonl", "m", url=mock.url, prompt="Own {question} {options}", output="a.npz")
    assert main(["check", "a.npz", "--save-baseline", "kept.npz"]) == 0

    def run(command, *words):
        words = ["kept.npz", "--ask", "q.jsonl", "--model", "m", "--url", mock.url, *words]
        return main([command, *words, "--json", "found.json"])

    return run


def found():
    return json.loads(Path("found.json").read_text())["candidates"][0]


@pytest.mark.slow
def test_a_check_resumes_asks_afresh_and_leaves_a_record_that_gives_its_verdict(mock, ask):
    write_questions("renamed")
    serve(mock)
    usual, words = mock.reply, ["--margin", "4", "-o", "new.npz"]
    mock.reply = lambda *args: (402, {}, "spent") if mock.count("Number") > 30 else usual(*args)
    assert ask("check", *words, "--concurrency", "1") == 1
    serve(mock)
    assert ask("check", *words) == 0
    live = found()
    assert mock.count("Number") + 30 == live["rows"][0]["n_items"] < N
    assert all(prompt.startswith("Own ") for prompt in mock.prompts)
    again = ["check", "new.npz", "--baseline", "kept.npz", "--margin", "4", "--json", "found.json"]
    assert main(again) == 0 and found()["rows"] == live["rows"]
    serve(mock, noise=9)
    assert ask("check", *words) == 3 and mock.count("Number") < N / 2


@pytest.mark.slow
def test_what_cannot_be_asked_or_replaced_costs_nothing(mock, ask, capsys):
    serve(mock)
    whole = Path("a.npz").read_bytes()
    assert ask("check", "-o", "a.npz") == 2
    Path("a.npz.journal").unlink()
    assert ask("verify", "-o", "a.npz") == 2 and Path("a.npz").read_bytes() == whole
    write_questions(n=N - 5)
    assert ask("check") == 2 and "5 of the baseline's 240 items" in capsys.readouterr().err
    assert not mock.prompts
    assert ask("check", "--allow", "missing", "--margin", "4") == 0
    write_questions()
    assert ask("check", "--mode", "choices", "--margin", "4") == 5


@pytest.mark.slow
def test_verify_from_probabilities_and_letters(mock, ask, capsys):
    for noise, status in ((0.05, 0), (3, 3)):
        serve(mock, noise)
        for mode in ("logprobs", "choices"):
            assert ask("verify", "--mode", mode, "-o", "new.npz", "--markdown", "a.md") == status
            assert main(["verify", "new.npz", "--baseline", "kept.npz"]) == status
    assert main(["check", "new.npz", "--baseline", "kept.npz", "--margin", "90"]) == 5
    assert "### CHANGED: m" in Path("a.md").read_text()
    described = (Path(__file__).parents[2] / "docs/formats/check-json.md").read_text("utf-8")
    assert [field for field in (*found(), *found()["plan"]) if f"`{field}`" not in described] == []
    serve(mock, temperature=9)
    assert ask("verify", "--mode", "choices", "--concurrency", "1", "-o", "new.npz") == 5
    assert main(["verify", "new.npz", "--baseline", "kept.npz"]) == 5
    assert "Ask at temperature 0" in capsys.readouterr().out


@pytest.mark.slow
def test_verify_does_not_clear_a_run_that_was_cut_short(ask):
    nrmjax.read("a.npz").subset(items=slice(100)).save("part.npz")
    words = ["verify", "part.npz", "--baseline", "kept.npz"]
    assert (main(words), main([*words, "--allow", "missing"])) == (5, 0)
