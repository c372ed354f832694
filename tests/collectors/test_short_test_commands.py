"""select, collect and score together, through the command line, against the mock endpoint."""

import json
import re

import pandas as pd
import pytest

import nrmjax
from nrmjax.cli.main import main
from nrmjax.scoring.bank import as_bank


@pytest.fixture
def folder(choice_fit, mock, tmp_path, monkeypatch):
    """Holds a bank and half of its questions. The endpoint answers as the fleet's best LLM."""
    simulation, fit = choice_fit
    data, best = simulation.responses, fit.theta.argmax()
    as_bank(fit).save(tmp_path / "bank.npz")
    rows = [
        {"id": item, "benchmark": benchmark, "question": f"Number {i}?", "options": list("wxyz")}
        | {"answer": "ABCD"[data.key[i]]}
        for i, (item, benchmark) in enumerate(zip(data.items, data.benchmark, strict=True))
    ]
    (tmp_path / "all.json").write_text(json.dumps(rows))
    (tmp_path / "half.json").write_text(json.dumps(rows[::2]))

    def reply(prompt, body):
        found = re.search(r"Number (\d+)", prompt)
        return mock.text("ABCD"[data.choice[best, int(found[1])] if found else 0])

    mock.reply = reply
    monkeypatch.chdir(tmp_path)
    return ["--url", mock.url, "--model", "=new", "--mode", "choices", "-o", "new.npz"]


def test_select_collect_score_compare(folder, mock, capsys):
    assert main(["select", "bank.npz", "-n", "30", "-o", "short.csv"]) == 0
    assert "Smallest difference" in capsys.readouterr().out
    assert main(["collect", "all.json", "--items", "short.csv", *folder]) == 0
    assert mock.count("Number") == 30
    assert main(["score", "bank.npz", "new.npz", "--fleet", "-o", "scores.csv"]) == 0
    rows = pd.read_csv("scores.csv")
    assert rows.loc[rows["new"], "model"].tolist() == ["'=new"] and rows["new"][:4].any()
    capsys.readouterr()
    worst = ["--models", "=new", rows["model"].iloc[-1]]
    assert main(["compare", "scores.csv", *worst]) == 0
    from_table = capsys.readouterr().out
    assert main(["compare", "new.npz", "--bank", "bank.npz", *worst]) == 0
    assert "A ahead" in from_table and capsys.readouterr().out == from_table


def test_a_sample_through_collect_estimates_the_accuracy(folder, choice_fit, capsys):
    assert main(["select", "bank.npz", "--rule", "sample", "-n", "60", "-o", "short.csv"]) == 0
    printed = capsys.readouterr().out.splitlines()[-1].split()
    assert main(["collect", "all.json", "--items", "short.csv", *folder]) == 0
    assert main(printed[1:]) == 0 and "estimated (se)" in capsys.readouterr().out
    row, fit = pd.read_csv("scores.csv").iloc[0], choice_fit[1]
    error = row["estimated_accuracy"] - fit.responses.accuracy[fit.theta.argmax()]
    assert abs(error) < 3 * row["estimated_accuracy_se"] < 0.25


@pytest.mark.slow
def test_an_adaptive_run_asks_what_is_on_offer_and_resumes_for_free(folder, mock, capsys):
    command = ["collect", "half.json", "--adaptive", "bank.npz", "--max-items", "25", *folder]
    assert main(command) == 0
    first = capsys.readouterr().out
    assert "95% interval" in first and nrmjax.read("new.npz").n_items == mock.count("Number") == 25
    assert main(command) == 0
    assert capsys.readouterr().out == first and mock.count("Number") == 25


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score nowhere new.csv -o new.csv", "also an input"),
        ("select nowhere -o short.csv", "no fit or bank here"),
        ("select nowhere -o short", "FILE.csv"),
        ("collect q.json --model m -o new.npz --precision 0.3", "Add --adaptive"),
    ],
)
def test_mistakes_get_a_message(command, message, capsys):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
