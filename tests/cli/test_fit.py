import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import nrmjax
from nrmjax.cli.main import COMMANDS, main


@pytest.fixture
def responses(choice_fit, tmp_path):
    choice_fit[0].responses.save(tmp_path / "in.npz")
    return str(tmp_path / "in.npz")


def test_help_does_not_import_jax():
    program = f"""
import contextlib, sys
from nrmjax.cli.main import main
for words in [[], *[[name] for name in {list(COMMANDS)}]]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
assert "jax" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("usage:") == len(COMMANDS) + 1


@pytest.mark.slow
def test_importing_changes_no_setting():
    program = """
import os, warnings, jax, pandas, scipy.stats, scipy.optimize, numpyro, equinox, optax
state = lambda: (dict(os.environ), dict(jax.config.values), list(warnings.filters))
before = state()
from nrmjax import *
assert state() == before
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_fit_writes_and_prints_what_python_gives(choice_fit, responses, tmp_path, capsys):
    assert main(["fit", responses, "-o", str(tmp_path / "out")]) == 0
    board, expected = pd.read_csv(tmp_path / "out/leaderboard.csv"), choice_fit[1].leaderboard()
    np.testing.assert_allclose(board.theta, expected.theta, atol=1e-5)
    printed = [word for word in capsys.readouterr().out.split() if word in set(board.model)]
    assert printed == expected.model.tolist()
    assert len(pd.read_csv(tmp_path / "out/items.csv")) == 600
    assert nrmjax.load(tmp_path / "out").converged


@pytest.mark.slow
def test_groups_by_pattern(responses, tmp_path, capsys):
    command = ["fit", responses, "-o", str(tmp_path / "out"), "--group"]
    assert main([*command, "most=*-0, benchmark-[12]"]) == 0
    assert set(pd.read_csv(tmp_path / "out/abilities.csv").group) == {"most", "benchmark-3"}
    assert main([*command, "stem=math"]) == 2
    assert "no benchmark matches 'math'" in capsys.readouterr().err


def test_an_interrupted_run_leaves_the_earlier_results(responses, tmp_path, monkeypatch):
    out = tmp_path / "out"
    out.mkdir()
    (out / "fit.npz").write_text("earlier")

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(pd.DataFrame, "to_csv", interrupt)
    assert main(["fit", responses, "-o", str(out)]) == 1
    assert [path.read_text() for path in out.iterdir()] == ["earlier"]


def test_bad_input_is_status_2_without_a_traceback(responses, tmp_path, capsys):
    for words in ([str(tmp_path / "absent"), "-o", str(tmp_path)], [responses, "-o", responses]):
        assert main(["fit", *words]) == 2
        shown = capsys.readouterr()
        assert shown.err.startswith("error: ") and str(tmp_path) in shown.err and not shown.out


@pytest.mark.slow
def test_demo(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path)]) == 0
    assert "converged in" in capsys.readouterr().out
    assert {"fit.npz", "leaderboard.csv", "items.csv", "report.html"} == {
        p.name for p in tmp_path.iterdir()
    }


@pytest.mark.slow
def test_the_demos_examples_read_back_and_replace_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--examples"]) == 0
    fleet, steps = nrmjax.load("nrmjax-demo/fit.npz").responses, nrmjax.read("checkpoints")
    assert sorted(nrmjax.read("runs").accuracy) == sorted(fleet.accuracy)
    assert (np.diff(steps.accuracy[:4]) > 0).all()
    assert main(["demo", "--examples"]) == 2
    assert "runs: this exists already" in capsys.readouterr().err
