import dataclasses

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import nrmjax
from nrmjax.cli.main import main

NAMES = [f"llm-{j}" for j in range(12)]
THETA = np.random.default_rng(0).normal(np.arange(12), 2)
RATING = 1000 + 10 * np.arange(12)


@pytest.fixture
def arena(tmp_path, capsys):
    def run(fit, *flags, names=NAMES):
        ratings = tmp_path / "arena.csv"
        pd.DataFrame({"Model": names, "Arena Score": RATING}).to_csv(ratings, index=False)
        status = main(["arena", str(fit), str(ratings), "--resamples", "200", *map(str, flags)])
        out, err = capsys.readouterr()
        return status, " ".join(out.split()), err

    return run


@pytest.fixture
def board(tmp_path):
    table = pd.DataFrame({"model": NAMES, "rank": 1, "theta": THETA, "accuracy": RATING / 2000})
    table.to_csv(tmp_path / "leaderboard.csv", index=False)
    return tmp_path / "leaderboard.csv"


def test_theta_accuracy_and_their_difference(arena, board):
    status, out, _ = arena(board.parent)
    rho = stats.spearmanr(THETA, RATING)[0]
    assert status == 0
    assert f"theta {rho:.3f} " in out
    assert "accuracy 1.000 0.000" in out
    assert f"theta - accuracy {rho - 1:.3f} " in out


def test_unmatched_names_are_listed_until_mapped(arena, board, tmp_path):
    rated = ["llm-0-it", *NAMES[1:]]
    _, out, _ = arena(board, names=rated)
    assert "on 11 LLMs" in out
    assert "1 unmatched" in out
    (names := tmp_path / "names.csv").write_text("model,arena_model\nllm-0,llm-0-it\n")
    _, out, _ = arena(board, "--names", names, names=rated)
    assert "11 exact, 1 map" in out


def test_a_posterior_file(arena, tmp_path):
    draws = np.random.default_rng(0).normal(THETA, 1e-6, size=(2, 100, 12))
    posterior = xr.Dataset({"theta": (("chain", "draw", "llm"), draws)}, {"llm": NAMES})
    posterior.to_netcdf(tmp_path / "posterior.nc", group="posterior", engine="h5netcdf")
    assert f"theta {stats.spearmanr(THETA, RATING)[0]:.3f} " in arena(tmp_path / "posterior.nc")[1]


@pytest.mark.parametrize("name", ["posterior.nc", "leaderboard.csv"])
def test_a_file_that_is_not_a_fit(arena, tmp_path, name):
    (tmp_path / name).write_text("nothing")
    status, out, err = arena(tmp_path / name)
    assert (status, out) == (2, "")
    assert name in err


def test_too_few_matches(arena, board):
    status, _, err = arena(board, names=[*NAMES[:5], *"abcdefg"])
    assert status == 2
    assert "Only 5 of 12" in err


@pytest.mark.parametrize("converged", [True, False])
def test_a_fit_comes_first_and_says_if_it_did_not_converge(arena, board, converged):
    data = nrmjax.simulate(len(NAMES), 50, kind="choice").responses
    data, flat = dataclasses.replace(data, models=np.array(NAMES)), np.zeros((50, 4))
    model = nrmjax.LLMNRM.for_data(data, theta=-THETA, slopes=flat, intercepts=flat)
    nrmjax.Fit(model=model, responses=data, converged=converged).save(board.parent / "fit.npz")
    _, out, err = arena(board.parent)
    assert f"theta {stats.spearmanr(-THETA, RATING)[0]:.3f} " in out
    assert "accuracy agrees better" in out
    assert err.count("did not converge") == (not converged)
