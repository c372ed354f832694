"""The studies on a small fleet, with few rows and short runs of Adam."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau, spearmanr

import nrmjax
from nrmjax import InputError
from nrmjax.cli.main import main
from nrmjax.data.responses import WRONG
from nrmjax.fitting import descent
from nrmjax.model.information import item_information
from nrmjax.studies import STUDIES, new_llms, rows
from nrmjax.studies.frozen import Frozen
from nrmjax.studies.inputs import find_item, read_dates
from nrmjax.studies.output import markdown
from nrmjax.studies.study import Study
from tests import designs

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
# The paper's own model is the slowest to compile, and tests/fitting covers it.
PAPER = rows.Method(rows.PAPER.label, "bock")


@pytest.fixture(scope="module", autouse=True)
def small_study():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(descent, "STEPS", 100)
        patch.setattr(rows, "TABLE", (rows.SOFT, rows.HARD, rows.PRIOR_TWO_PL, rows.DEFAULT))
        patch.setattr(rows, "RECIPES", (PAPER, rows.UNTETHERED, rows.DEFAULT))
        patch.setattr(rows, "COMPETITORS", (rows.PRIOR_TWO_PL, rows.DEFAULT))
        patch.setattr(new_llms, "TEST_SIZES", (5, 100))
        yield


@pytest.fixture(scope="module")
def study(tmp_path_factory, small_study):
    folder = tmp_path_factory.mktemp("study")
    simulation = nrmjax.simulate(15, 600, kind="choice", missing=0.05, seed=1)
    data = simulation.responses
    data.save(folder / "data.npz")
    ratings = pd.DataFrame({"model": data.models, "rating": 1200 + 50 * simulation.truth.theta})
    ratings.to_csv(folder / "arena.csv", index=False)
    (folder / "dates.csv").write_text(
        "benchmark,date\n" + "".join(f"benchmark-{n},202{n}\n" for n in range(4))
    )
    command = ["reproduce", folder / "data.npz", "--arena", folder / "arena.csv", "--max-folds", 2]
    command = [*map(str, command), "--dates", str(folder / "dates.csv"), "--item", "item-7"]
    assert main([*command, "-o", str(folder / "out")]) == 0
    return simulation, command, folder / "out"


@pytest.mark.slow
def test_every_study_is_written(study):
    *_, out = study
    page = (out / "results.md").read_text("utf-8")
    assert "Skipped" not in page and "Not run" not in page and "NOT CONVERGED" not in page
    for name, (heading, _) in STUDIES.items():
        assert f"## {heading}" in page and len(pd.read_csv(out / f"{name}.csv"))
        if name.startswith("figure"):
            assert (out / f"{name}.png").read_bytes().startswith(b"\x89PNG")
            assert (out / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_tables_1_and_2_match_the_public_functions(study):
    simulation, _, out = study
    data, label = simulation.responses, rows.PRIOR_TWO_PL.label
    expected = nrmjax.cross_validate(data, "2pl")["option_log_loss"][:2]
    table = pd.read_csv(out / "table1.csv", index_col="model")
    assert table["option_log_loss"][label] == pytest.approx(expected.mean())
    assert table["option_log_loss_sd"][label] == pytest.approx(expected.std())
    assert table["option_log_loss"].idxmin() == rows.DEFAULT.label

    scores = nrmjax.fit(data, model="2pl").theta, data.accuracy
    ours, plain_count = (spearmanr(x, simulation.truth.theta).statistic for x in scores)
    found = pd.read_csv(out / "table2.csv", index_col="measurement").loc[label]
    assert (found["spearman"], found["difference"]) == pytest.approx((ours, ours - plain_count))
    assert found["difference_low"] <= found["difference"] <= found["difference_high"]


@pytest.mark.slow
def test_information_is_the_fits(study):
    simulation, _, out = study
    fit = nrmjax.fit(simulation.responses)
    binary, wrong = item_information(fit.model, fit.theta)
    gains = pd.read_csv(out / "figure2a.csv", index_col=["recipe", "benchmark"])["gain"]["default"]
    assert gains["All items"] == pytest.approx(wrong.sum() / binary.sum(), rel=1e-3)
    assert gains["benchmark-1"] == pytest.approx(wrong[:, 1::4].sum() / binary[:, 1::4].sum(), 1e-3)
    curves = pd.read_csv(out / "figure1.csv")
    assert set(curves["item"]) == {"item-7"}
    assert set(curves["recipe"]) == {"paper", "untethered", "default"}
    curves = curves[curves["recipe"] == "default"]
    expected = fit.model.curves(curves["theta"].to_numpy())[:, 7]
    np.testing.assert_allclose(curves.filter(like="p_"), expected, atol=2e-3)


def test_more_data_helps_held_out_llms(study):
    *_, out = study
    tau = pd.read_csv(out / "figure3a.csv").groupby("n_items")["tau"].mean()
    assert tau[100] > max(tau[5], 0.6)
    loss = pd.read_csv(out / "figure3b.csv").pivot(
        index="model", columns="n_llms", values="log_loss"
    )
    assert (loss[12] < loss[5]).all() and (loss[12] < np.log(2)).all()
    assert (
        pd.read_csv(out / "table3.csv", index_col="recipe")["pearson_pooled"]["default"] > 0.5
    ).all()


def test_a_stopped_run_fits_only_what_is_missing(study, tmp_path, capsys):
    _, command, out = study
    copy = shutil.copytree(out, tmp_path / "out")
    command = [*command, "-o", str(copy), "--only", "table1"]
    (part := copy / "parts/cells-2/2pl-default.npz").unlink()
    capsys.readouterr()
    assert main(command) == 0
    fitted = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Fitting")]
    assert fitted == ["Fitting cells-2: 2pl, default recipe"]
    assert (copy / "results.md").read_bytes() == (out / "results.md").read_bytes()

    part.write_bytes(part.read_bytes()[:100])
    for extra, message in (([], "delete the file"), (["--seed", "1"], "differs in its seed")):
        assert main(command + extra) == 2
        assert message in capsys.readouterr().err


def test_unsupported_studies_are_skipped_with_the_reason(tmp_path, capsys):
    data = nrmjax.simulate(6, 5000, kind="choice").responses
    choice = np.where(data.correct, data.choice, WRONG)
    nrmjax.Responses.from_arrays(choice=choice, key=data.key).save(tmp_path / "data.npz")
    only = [f"--only={name}" for name in STUDIES if name != "table1"]
    assert (
        main(["reproduce", str(tmp_path / "data.npz"), "-o", str(tmp_path), "--quick", *only]) == 0
    )
    assert "4,166 of 5,000 items" in capsys.readouterr().err
    page = (tmp_path / "results.md").read_text("utf-8")
    assert page.count("Skipped.") == 7 and page.count("Not run.") == 1
    for reason in ("--arena", "which of several distractors", "needs 10 of them; there are 6"):
        assert reason in page


@pytest.mark.slow
def test_a_model_that_refuses_a_ragged_fleet_is_left_out(tmp_path):
    rng = np.random.default_rng(0)
    data = designs.cut(designs.simulated(rng, 14, 40), "blocks", rng).data
    study = Study(data, tmp_path)
    assert list(study.whole([rows.PRIOR_TWO_PL, rows.SOFT])) == [rows.SOFT]
    assert "2PL with item priors is left out" in study.notes.pop()


def test_frozen_logistic_items_place_the_fleet_where_the_fit_did(study):
    data = study[0].responses
    fit = nrmjax.fit(data, model="2pl")
    theta = Frozen.of(fit, data).traits(np.arange(data.n_items))[:, 0]
    assert np.corrcoef(theta, fit.theta)[0, 1] > 0.999


def test_kendall_matches_scipy():
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    assert new_llms.kendall(x, x + y)[0] == pytest.approx(kendalltau(x, x + y).statistic)


def test_dates(tmp_path):
    data, path = nrmjax.simulate(3, 4, n_benchmarks=3).responses, tmp_path / "dates.csv"
    path.write_text(
        "Dates\nDate;Benchmark\n2020;Benchmark 0\nMarch 2021;benchmark-1\n2022/1/9;benchmark-2"
    )
    assert read_dates(path, data).astype(str).tolist() == ["2020-07-01", "2021-03-15", "2022-01-09"]
    for text, message in (
        ("benchmark,date\nbenchmark-0,01/02/2024", "line 2: cannot read the date"),
        ("benchmark,date\nbenchmark-0,2020\nbenchmark-0,2021", "line 3: .* two dates"),
        ("benchmark,date\nother,2020", "dates none"),
        ("benchmark-0,2020", "Add a header"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_dates(path, data)


def test_items_are_found_by_name():
    names = {"items": ["1", "1", "2"], "benchmark": ["a", "b", "b"]}
    data = nrmjax.Responses.from_arrays(choice=[[0, 1, 1]], key=[0, 0, 0], **names)
    assert [find_item(data, name) for name in ("b/1", "2")] == [1, 2]
    for name, message in (("1", "'a/1', 'b/1'"), ("3", "no item '3'")):
        with pytest.raises(InputError, match=message):
            find_item(data, name)


def test_names_stay_text_in_markdown():
    table = markdown(pd.DataFrame({"a|b": ["<img>\n[x](y)"]}))
    assert table == "| a\\|b |\n| --- |\n| \\<img\\> \\[x\\](y) |"
