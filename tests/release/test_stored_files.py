"""What each release stored opens whole and can be used."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nrmjax
from nrmjax.cli.main import main

RELEASES = [Path(__file__).with_name(commit) for commit in ("e5f981d", "8b9e361")]
pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def files(request):
    return request.param


@pytest.fixture
def copied(files, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path / "files")
    monkeypatch.chdir(tmp_path / "files")


def every(*patterns):
    paths = sorted(path for folder in RELEASES for x in patterns for path in folder.glob(x))
    return pytest.mark.parametrize("path", paths, ids=lambda x: f"{x.parent.name}/{x.stem}")


def assert_columns(table, path, columns):
    stored = pd.read_csv(path).set_index("model")
    table = table.set_index("model").loc[stored.index]
    for column in columns:
        np.testing.assert_allclose(table[column].astype(float), stored[column], atol=1e-5)


@every("choices.npz", "probs.npz", "collected.npz", "ragged.npz", "kept.npz")
def test_archives(path):
    data = nrmjax.read(path, tasks="all")
    with np.load(path) as stored:
        for array in set(stored) - {"format_version", "item_info", "runs"}:
            np.testing.assert_array_equal(getattr(data, array), stored[array])


def test_long_table(files):
    table, archive = (nrmjax.read(files / name) for name in ("long-table.csv", "new-probs.npz"))
    for name in ("models", "items", "benchmark", "key", "choice"):
        np.testing.assert_array_equal(getattr(table, name), getattr(archive, name))
    np.testing.assert_allclose(table.probs, archive.probs, atol=1e-6)


@every("fit-*.npz")
def test_fits_keep_their_numbers_through_another_save(path, tmp_path):
    nrmjax.load(path).save(tmp_path / "again.npz")
    fit = nrmjax.load(tmp_path / "again.npz")
    with np.load(path) as stored:
        for array, value in fit.model.parameters().items():
            np.testing.assert_array_equal(value, stored[array])
        prior = json.loads(stored["fit"].tobytes())["prior"] or {}
    prior.pop("fleet", None)
    assert all(np.allclose(getattr(fit.prior, field), value) for field, value in prior.items())
    columns = ["theta", "theta_se", "accuracy", "sharpness", "n_items", "rank"]
    if fit.responses.n_samples is not None:  # the release marked repeats by their majority
        columns.remove("accuracy")
    board = path.with_name(f"leaderboard{path.stem.removeprefix('fit')}.csv")
    assert_columns(fit.leaderboard(), board, columns)
    np.testing.assert_allclose(fit.predict().sum(2), 1, atol=1e-4)
    assert len(fit.items()) == 160


@pytest.mark.parametrize("how", ["start", "anchor"])
def test_a_fit_serves_a_new_one(files, how):
    old = nrmjax.load(files / "fit-default.npz")
    new = nrmjax.fit(old.responses, **{how: old})
    assert new.converged and np.corrcoef(old.theta, new.theta)[0, 1] > 0.9


@every("bank*.npz", "fit-default.npz", "fit-gate-open.npz", "fit-untethered.npz")
def test_banks_score_within_a_standard_error(path):
    kind = path.stem.removeprefix("bank").removeprefix("fit").removesuffix("-default")
    answers = path.with_name("new-probs.npz" if "gate" in kind else "new-choices.npz")
    then = pd.read_csv(path.with_name(f"scores{kind}.csv")).set_index("model")
    now = nrmjax.score(path, nrmjax.read(answers)).set_index("model")
    assert ((now["theta"] - then["theta"]).abs() <= then["theta_se"]).all()
    assert len(nrmjax.select(path, n=5)) == 5


def test_posterior(files):
    board = nrmjax.posterior_summary(files / "posterior.nc").leaderboard()
    assert_columns(board, files / "leaderboard-posterior.csv", ["theta", "theta_low", "theta_high"])


def test_a_journal_resumes_without_asking(copied):
    url = json.loads(Path("collected.npz.journal").read_text().splitlines()[0])["url"]
    before = nrmjax.read("collected.npz")
    Path("collected.npz").unlink()
    after = nrmjax.collect("questions.jsonl", "mock", url=url, output="collected.npz", retries=0)
    np.testing.assert_allclose(after.probs, before.probs)


@pytest.mark.slow
def test_a_study_goes_on_from_its_parts(files, copied):
    parts = {path: path.read_bytes() for path in Path("study/parts").rglob("*.npz")}
    assert main(["reproduce", "choices.npz", "--only", "figure2a", "-o", "study"]) == 0
    assert parts and all(path.read_bytes() == content for path, content in parts.items())
    tables = (pd.read_csv(folder / "study/figure2a.csv") for folder in (files, Path()))
    then, now = (table.select_dtypes("number") for table in tables)
    assert len(now) == 9
    # The fit without a tether is reused, and the default of today is made anew.
    np.testing.assert_allclose(now[then.columns][3:6], then[3:6], atol=1e-3)
    made = set(Path("study/parts").rglob("*.npz")) - set(parts)
    assert [path.name for path in made] == ["llm-nrm-linked.npz"]


def test_scores_are_compared(copied, capsys):
    assert main(["compare", "scores.csv", "--models", "llm-12", "llm-13"]) == 0
    theta = pd.read_csv("scores.csv").set_index("model")["theta"]
    assert f"{abs(theta['llm-12'] - theta['llm-13']):.3f}" in capsys.readouterr().out


def test_a_selection_names_its_questions(files):
    from nrmjax.collectors.questions import read_questions, restrict

    data = nrmjax.read(files / "choices.npz")
    rows = [
        {"id": str(i), "benchmark": str(b), "question": f"{i}?", "options": list("wxyz")}
        | {"answer": "ABCD"[k]}
        for i, b, k in zip(data.items, data.benchmark, data.key, strict=True)
    ]
    asked = restrict(read_questions(rows), files / "selection.csv")
    assert {q.item for q in asked} == set(pd.read_csv(files / "selection.csv")["item"])


def test_an_audits_decisions_apply(files):
    data, audit = nrmjax.read(files / "choices.npz"), pd.read_csv(files / "audit.csv")
    corrected = nrmjax.correct(data, files / "audit.csv")
    keys = dict(zip(corrected.items, corrected.key, strict=True))
    assert "ABCD"[keys[audit["item"][0]]] == audit["decision"][0]
    assert set(data.items) - set(keys) == {audit["item"][1]}
