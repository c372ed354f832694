"""What commit e5f981d stored opens whole and can be used, and its interface is still accepted."""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nrmjax
from nrmjax.cli.main import main
from tests.release import write_files

FILES = Path(__file__).with_name("e5f981d")
RELEASED = json.loads((FILES / "interface.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


@pytest.fixture
def copied(tmp_path, monkeypatch):
    shutil.copytree(FILES, tmp_path / "files")
    monkeypatch.chdir(tmp_path / "files")


def assert_columns(table, name, columns):
    stored = pd.read_csv(FILES / name).set_index("model")
    table = table.set_index("model").loc[stored.index]
    for column in columns:
        np.testing.assert_allclose(table[column].astype(float), stored[column], atol=1e-5)


@pytest.mark.parametrize("name", ["choices", "probs", "collected"])
def test_archives(name):
    data = nrmjax.read(FILES / f"{name}.npz")
    with np.load(FILES / f"{name}.npz") as stored:
        for array in set(stored) - {"format_version", "item_info", "runs"}:
            np.testing.assert_array_equal(getattr(data, array), stored[array])


def test_long_table():
    table, archive = (nrmjax.read(FILES / name) for name in ("long-table.csv", "new-probs.npz"))
    for name in ("models", "items", "benchmark", "key", "choice"):
        np.testing.assert_array_equal(getattr(table, name), getattr(archive, name))
    np.testing.assert_allclose(table.probs, archive.probs, atol=1e-6)


@pytest.mark.parametrize("name", write_files.FITS)
def test_fits_keep_their_numbers_through_another_save(name, tmp_path):
    nrmjax.load(FILES / f"fit-{name}.npz").save(tmp_path / "again.npz")
    fit = nrmjax.load(tmp_path / "again.npz")
    with np.load(FILES / f"fit-{name}.npz") as stored:
        for array, value in fit.model.parameters().items():
            np.testing.assert_array_equal(value, stored[array])
        prior = json.loads(stored["fit"].tobytes())["prior"] or {}
    assert all(np.allclose(getattr(fit.prior, field), value) for field, value in prior.items())
    columns = ["theta", "theta_se", "accuracy", "sharpness", "n_items", "rank"]
    assert_columns(fit.leaderboard(), f"leaderboard-{name}.csv", columns)
    np.testing.assert_allclose(fit.predict().sum(2), 1, atol=1e-4)
    assert len(fit.items()) == 160


@pytest.mark.parametrize("how", ["start", "anchor"])
def test_a_fit_serves_a_new_one(how):
    old = nrmjax.load(FILES / "fit-default.npz")
    new = nrmjax.fit(old.responses, **{how: old})
    assert new.converged and np.corrcoef(old.theta, new.theta)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("bank", "answers", "scores"),
    [
        ("bank.npz", "new-choices.npz", "scores.csv"),
        ("fit-default.npz", "new-choices.npz", "scores.csv"),
        ("fit-gate-open.npz", "new-probs.npz", "scores-gate-open.csv"),
    ],
)
def test_banks_score_within_a_standard_error(bank, answers, scores):
    then = pd.read_csv(FILES / scores).set_index("model")
    now = nrmjax.score(FILES / bank, nrmjax.read(FILES / answers)).set_index("model")
    assert ((now["theta"] - then["theta"]).abs() <= then["theta_se"]).all()
    assert len(nrmjax.select(FILES / bank, n=5)) == 5


def test_posterior():
    board = nrmjax.posterior_summary(FILES / "posterior.nc").leaderboard()
    assert_columns(board, "leaderboard-posterior.csv", ["theta", "theta_low", "theta_high"])


def test_a_journal_resumes_without_asking(copied):
    url = json.loads(Path("collected.npz.journal").read_text().splitlines()[0])["url"]
    before = nrmjax.read("collected.npz")
    Path("collected.npz").unlink()
    after = nrmjax.collect("questions.jsonl", "mock", url=url, output="collected.npz", retries=0)
    np.testing.assert_allclose(after.probs, before.probs)


def test_a_study_goes_on_from_its_parts(copied):
    parts = {path: path.read_bytes() for path in Path("study/parts").rglob("*.npz")}
    assert main(["reproduce", "choices.npz", "--only", "figure2a", "-o", "study"]) == 0
    assert parts and all(path.read_bytes() == content for path, content in parts.items())
    # The release's default had no tether, and its parts now serve for those rows.
    tables = (pd.read_csv(folder / "study/figure2a.csv") for folder in (FILES, Path()))
    then, now = (table.select_dtypes("number") for table in tables)
    assert len(now) == 9
    np.testing.assert_allclose(now[then.columns][:6], then, atol=1e-4)


def test_scores_are_compared(copied, capsys):
    assert main(["compare", "scores.csv", "--models", "llm-12", "llm-13"]) == 0
    theta = pd.read_csv("scores.csv").set_index("model")["theta"]
    assert f"{abs(theta['llm-12'] - theta['llm-13']):.3f}" in capsys.readouterr().out


def test_a_selection_names_its_questions():
    from nrmjax.collectors.questions import read_questions, restrict

    data = nrmjax.read(FILES / "choices.npz")
    rows = [
        {"id": str(i), "benchmark": str(b), "question": f"{i}?", "options": list("wxyz")}
        | {"answer": "ABCD"[k]}
        for i, b, k in zip(data.items, data.benchmark, data.key, strict=True)
    ]
    asked = restrict(read_questions(rows), FILES / "selection.csv")
    assert {q.item for q in asked} == set(pd.read_csv(FILES / "selection.csv")["item"])


def test_an_audits_decisions_apply():
    data, audit = nrmjax.read(FILES / "choices.npz"), pd.read_csv(FILES / "audit.csv")
    corrected = nrmjax.correct(data, FILES / "audit.csv")
    keys = dict(zip(corrected.items, corrected.key, strict=True))
    assert "ABCD"[keys[audit["item"][0]]] == audit["decision"][0]
    assert set(data.items) - set(keys) == {audit["item"][1]}


def test_every_name_argument_column_and_flag_is_accepted(copied):
    now = write_files.interface([n for n in RELEASED["names"] if "." not in n], RELEASED["flags"])
    for name, then in RELEASED["names"].items():
        owner, _, member = name.partition(".")
        assert name in now["names"] or hasattr(getattr(nrmjax, owner), member), name
        if then is not None:
            routine = getattr(getattr(nrmjax, owner), member) if member else getattr(nrmjax, owner)
            signature = inspect.signature(routine)
            by_place = [p for p, kind in then if kind == "POSITIONAL_OR_KEYWORD"]
            assert list(signature.parameters)[: len(by_place)] == by_place, name
            signature.bind(*by_place, **{p: p for p, kind in then if kind == "KEYWORD_ONLY"})
    for command, flags in RELEASED["flags"].items():
        for flag, choices in flags.items():
            assert set(choices) <= set(now["flags"][command][flag]), (command, flag)
    for table, columns in RELEASED["columns"].items():
        assert set(columns) <= set(now["columns"][table]), table
