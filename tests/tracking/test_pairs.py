import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nrmjax
from nrmjax import InputError, NrmjaxWarning, Responses
from nrmjax.cli.main import main

quiet = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


def marks(right, **labels):
    key = np.zeros(right.shape[1], int)
    return Responses.from_arrays(
        choice=1 - right, key=key, n_options=2, models=["a", "b"], **labels
    )


def test_key_probability_is_the_paired_t_interval_overall_and_per_benchmark():
    probs, benchmark = (
        np.random.default_rng(0).dirichlet([2, 1, 1], (2, 40)),
        ["x"] * 25 + ["y"] * 15,
    )
    data = Responses.from_arrays(probs=probs, key=[0] * 40, models=["a", "b"], benchmark=benchmark)
    rows = nrmjax.compare(data, "a", "b").set_index(["measure", "benchmark"])
    for name, items in (("(overall)", slice(None)), ("x", slice(25)), ("y", slice(25, None))):
        interval = stats.ttest_rel(*probs[:, items, 0]).confidence_interval()
        found = rows.loc[("key_probability", name), ["low", "high"]].to_numpy(float)
        np.testing.assert_allclose(found, interval, atol=1e-6)


def test_accuracy_nears_the_paired_t_interval_and_covers_on_few_items():
    right = (np.random.default_rng(1).random((2, 5000)) < [[0.7], [0.6]]).astype(int)
    row = nrmjax.compare(marks(right), "a", "b").iloc[0]
    interval = stats.ttest_rel(*right).confidence_interval()
    np.testing.assert_allclose([row["low"], row["high"]], interval, atol=1e-4)
    covered = 0.0
    for won, lost in np.ndindex(9, 6):
        right = np.array([[1] * won + [0] * (20 - won), [0] * (20 - lost) + [1] * lost])
        row = nrmjax.compare(marks(right), "a", "b").iloc[0]
        chance = stats.multinomial.pmf([won, lost, 20 - won - lost], 20, [0.15, 0.05, 0.8])
        covered += chance * (row["low"] <= 0.1 <= row["high"])
    assert covered > 0.94


def test_unparsed_answers_are_left_out_or_wrong():
    data = Responses.from_arrays(
        choice=[[0, 0, -2, -1], [0, 1, 0, 0]], key=[0] * 4, models=["a", "b"]
    )
    row = nrmjax.compare(data, "a", "b", unparsed="omit").iloc[0]
    assert (row["difference"], row["n_items"]) == (0.5, 2)
    row = nrmjax.compare(data, "a", "b").iloc[0]
    assert (row["difference"], row["n_items"]) == (0, 3)


def test_a_fit_adds_theta_with_its_covariance(choice_fit):
    fit = choice_fit[1]
    row, v = nrmjax.compare(fit, *fit.responses.models[:2]).iloc[0], fit.theta_covariance
    spread = np.sqrt(v[0, 0] + v[1, 1] - 2 * v[0, 1])
    interval = stats.norm.interval(0.95, fit.theta[0] - fit.theta[1], spread)
    np.testing.assert_allclose([row["low"], row["high"]], interval)


@quiet
def test_scored_llms_from_a_table_and_paired_against_a_bank(choice_fit):
    simulation, fit = choice_fit
    new = simulation.responses.subset(llms=[0, 0], items=slice(80))
    new.choice[1, :4] = new.key[:4]
    new = dataclasses.replace(new, models=np.array(["step-1", "step-2"]))
    scores = nrmjax.score(fit, new, fleet=True)
    apart = nrmjax.compare(scores.drop(columns="pairing"), "step-2", "step-1").iloc[0]
    two = scores.set_index("model").loc[["step-2", "step-1"]]
    interval = stats.norm.interval(0.95, -np.diff(two["theta"])[0], np.hypot(*two["theta_se"]))
    np.testing.assert_allclose([apart["low"], apart["high"]], interval)
    paired = nrmjax.compare(new, "step-2", "step-1", bank=fit)
    pd.testing.assert_frame_equal(paired[:2], nrmjax.compare(scores, "step-2", "step-1"))
    assert paired["difference"][0] == pytest.approx(apart["difference"])
    assert paired["se"][0] < 0.8 * apart["se"] and paired["measure"][2] == "accuracy"


def test_bad_input():
    data, scores = marks(np.eye(2, dtype=int)), pd.DataFrame({"model": ["a", "a", "b"]})
    for source, a, b, message in (
        (data, "a", "bb", "Did you mean 'b'"),
        (data, "a", "a", "two different"),
        (data.subset(cells=np.eye(2)), "a", "b", "no item in common"),
        ("runs/", "a", "b", "not str"),
        (scores, "a", "b", "no column 'theta'"),
        (scores.assign(theta=0.0, theta_se=1.0), "a", "b", "Several rows"),
    ):
        with pytest.raises(InputError, match=message):
            nrmjax.compare(source, a, b)


def test_the_command_reads_scores_as_a_spreadsheet_saves_them(tmp_path, capsys):
    (path := tmp_path / "scores.csv").write_text("model;theta;theta_se\n'-a;1,5;0,3\nb;0,25;0,4\n")
    assert main(["compare", str(path)]) == 0
    said = capsys.readouterr().out
    assert "A = -a" in said and "[+0.270, +2.230]" in said and "A ahead" in said


def test_parts_come_worst_first_with_corrected_verdicts():
    right, names = np.ones((2, 2000), int), [f"task-{k:02}" for k in range(20)]
    right[0, 500:507] = right[0, 900:930] = right[1, 100:130] = 0
    data = marks(right, benchmark=np.repeat(names, 100))
    rows = nrmjax.compare(data, "a", "b", groups={"first": "task-0[0-4]"})
    ends = rows.iloc[[0, 1, 2, -2, -1]]
    assert ends["benchmark"].tolist() == ["(overall)", "task-09", "task-05", "first", "task-01"]
    assert ends["verdict"].tolist() == ["not shown", "B ahead", "not shown", "A ahead", "A ahead"]
    assert rows["high"][2] < 0  # alone, it would have been called
    sure = 2 * stats.norm.sf(abs(rows["difference"] / rows["se"]))[1:] < 0.05 / 21
    assert sure.tolist() == (rows["verdict"][1:] != "not shown").tolist()


def test_partial_credit_counts_and_clusters_widen():
    credit = np.random.default_rng(0).random((2, 400))
    scored = {"scored": [True] * 400, "partial": credit}
    row = nrmjax.compare(marks(1 * (credit > 0.5), **scored), "a", "b").iloc[0]
    interval = stats.ttest_rel(*credit).confidence_interval()
    np.testing.assert_allclose([row["low"], row["high"]], interval, atol=1e-3)
    scored = {"scored": [True] * 1600, "partial": credit.repeat(4, 1)}
    info = {"cluster": list(np.arange(1600) // 4)}
    copies = marks(1 * (scored["partial"] > 0.5), item_info=info, **scored)
    assert nrmjax.compare(copies, "a", "b")["se"][0] == pytest.approx(row["se"], rel=1e-4)


def test_where_theta_and_accuracy_disagree_neither_is_ahead(choice_fit):
    fit = choice_fit[1]
    best, worst = np.argsort(fit.theta)[[-1, 0]]
    pair = fit.responses.models[[best, worst]].tolist()
    assert set(nrmjax.compare(fit, *pair)["verdict"][:2]) == {"A ahead"}
    choice = fit.responses.choice.copy()
    choice[[best, worst]] = choice[[worst, best]]
    swapped = dataclasses.replace(fit, responses=dataclasses.replace(fit.responses, choice=choice))
    with pytest.warns(NrmjaxWarning, match="disagree"):
        rows = nrmjax.compare(swapped, *pair)
    assert rows["verdict"][:2].tolist() == ["disputed"] * 2 and rows["low"][0] > 0 > rows["high"][1]


def test_what_scores_cannot_honour_is_refused():
    scores = pd.DataFrame({"model": ["a", "b"], "theta": 0.0, "theta_se": 1.0})
    for given in ({"groups": {"all": "*"}}, {"unparsed": "wrong"}):
        with pytest.raises(InputError, match="only their scores"):
            nrmjax.compare(scores, "a", "b", **given)


@quiet
def test_the_command_takes_a_fits_folder_with_a_stray_file(choice_fit, tmp_path, capsys):
    choice_fit[1].save(tmp_path / "fit.npz")
    (tmp_path / "notes.txt").write_text("rerun on Monday")
    command = ["compare", str(tmp_path), "--models", "llm-0", "llm-1"]
    assert main([*command, "--group", "everything=*"]) == 0
    assert {"theta", "everything"} < set(capsys.readouterr().out.split())
    assert main([*command, "--reading", "raw"]) == 2
