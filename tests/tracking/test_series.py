import dataclasses
import html

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

import nrmjax
from nrmjax.cli.main import main
from nrmjax.tracking.findings import findings
from nrmjax.tracking.page import page

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


def run(levels, seed=0, n=200, temperature=1.0, forgets=()):
    """Checkpoints share each item's logits, and the key's lead grows with the level."""
    rng, benchmark = np.random.default_rng(seed), np.array(list("pqrs"))[np.arange(n) % 4]
    key, lead = rng.integers(4, size=n), rng.normal(size=n) + np.array(levels, float)[:, None]
    lead[np.ix_(list(forgets), benchmark == "q")] -= 1.5
    logits = rng.normal(size=(n, 4)) + 0.4 * rng.normal(size=(len(levels), n, 4))
    logits = (logits + np.eye(4)[key] * lead[..., None]) / np.reshape(temperature, (-1, 1, 1))
    names = [f"step-{500 * k}" for k in range(len(levels))]
    return nrmjax.Responses.from_arrays(
        probs=softmax(logits, 2), key=key, models=names, benchmark=benchmark
    )


def test_a_run_that_rises_levels_off_and_forgets():
    data = run([0, 0.6, 1.2, 1.8, 1.8, 1.8, 1.8], n=1000, forgets=[6])
    table = nrmjax.track(data.subset(llms=[3, 6, 0, 1, 5, 2, 4]))
    assert table["model"].tolist() == data.models.tolist() and table["step"][2] == 1000
    assert table["verdict"][[1, 2, 3, 6]].tolist() == ["better"] * 3 + ["worse"]
    assert not table["could_be_best"][[0, 1, 2, 6]].any() and table["best"][3:6].any()
    assert table["fell_back"].tolist() == [""] * 6 + ["q"]
    np.testing.assert_allclose(table["difference"][1:], np.diff(data.accuracy))
    wilson = binomtest(int(data.correct[1].sum()), 1000).proportion_ci(method="wilson")
    np.testing.assert_allclose(table.loc[1, ["low", "high"]].astype(float), wilson)
    said = " ".join(sentence for block in findings(table).values() for sentence in block)
    assert (
        "No gain is shown after" in said
        and "q is below an earlier checkpoint's score at step-3000" in said
    )


def test_a_fall_is_shown_on_a_small_benchmark_and_seldom_by_luck():
    found = [nrmjax.track(run([1.5] * 5, seed, forgets=[4]))["fell_back"] for seed in range(10)]
    assert sum(x[4] == "q" for x in found) >= 8 and sum(any(x[:4]) for x in found) <= 1


@pytest.mark.slow
def test_probabilities_show_more_gains_and_temperature_shows_none():
    shown, decided = [], []
    for seed in range(12):
        data, temperature = run(0.2 * np.arange(6), seed), 2.0 ** np.resize([1, -1], 6)
        shown.append([nrmjax.track(x)["verdict"] == "better" for x in (data, data.as_choices())])
        cold, hot = (nrmjax.track(run([1] * 6, seed, temperature=x)) for x in (1, temperature))
        np.testing.assert_allclose(hot["soft_difference"], cold["soft_difference"], atol=1e-4)
        decided += list(hot["verdict"][1:] != "undecided")
    soft, plain = np.sum(shown, (0, 2))
    assert soft > 1.3 * plain > 0 and np.mean(decided) < 0.12


def test_a_crashed_run_is_neither_better_nor_the_best():
    data = run([0, 0.8, 1.6, 2.2], n=400)
    easy = np.ones(data.choice.shape, bool)
    easy[3] = data.correct[3] | (np.arange(400) % 5 == 0)
    table = nrmjax.track(data.subset(cells=easy))
    assert table["accuracy"].idxmax() == 3 and table["best"].idxmax() == 2
    assert table["verdict"][3] == "undecided" and "It lacks" in table["incomplete"][3]
    assert nrmjax.track(data.subset(cells=easy), allow="missing")["verdict"][3] == "better"
    easy[3] = False
    assert not nrmjax.track(data.subset(cells=easy))["could_be_best"][3]


def test_another_protocol_decides_nothing():
    data = run([1, 1, 2, 1, 1])
    runs = [
        {"model": name, "benchmark": "p", "shots": 5 * (name == "step-1000")}
        for name in data.models
    ]
    with pytest.warns(nrmjax.NrmjaxWarning, match="shots '5'"):
        table = nrmjax.track(dataclasses.replace(data, runs=tuple(runs)))
    assert table["verdict"][[2, 3]].tolist() == ["undecided"] * 2 and not table["best"][2]


def test_repeats_count_as_their_mean():
    data = run([1, 1])
    repeats = np.repeat([[0], [8]], 200, 1).astype(np.int16)
    table = nrmjax.track(pooled := dataclasses.replace(data, n_samples=repeats))
    assert table["accuracy"][1] == pytest.approx(data.probs[1, range(200), data.key].mean())
    assert table["difference"][1] == pytest.approx(np.diff(pooled.accuracy)[0])
    assert table["soft_difference"].isna().all()


def test_a_bank_adds_its_scores(choice_fit):
    fit = choice_fit[1]
    items = nrmjax.select(fit, 80, rule="sample")
    data = fit.responses.subset(llms=np.argsort(fit.theta)[::6], items=items["item"].tolist())
    data = dataclasses.replace(data, models=np.array(["ckpt-5", "ckpt-10", "ckpt-20"]))
    table = nrmjax.track(data, bank=fit, items=items)
    scores = nrmjax.score(fit, data, items=items).set_index("model").loc[table["model"]]
    for name in ("accuracy", "theta", "expected_accuracy_low", "estimated_accuracy"):
        np.testing.assert_allclose(table[name], scores[name])
    assert "Expected accuracy on the whole bank" in page(table)


def test_the_command_names_checkpoints_after_their_folders(tmp_path, capsys):
    data, name = run([0, 1, 2]), '<img src=x onerror="ran()">'
    for k, step in enumerate((900, 1000, 20000)):
        (folder := tmp_path / "runs" / f"checkpoint-{step}").mkdir(parents=True)
        one = data.subset(llms=[k])
        benchmark = np.where(one.benchmark == "p", name, one.benchmark)
        one = dataclasses.replace(one, models=np.array(["my-llm"]), benchmark=benchmark)
        one.save(folder / "answers.npz")
    out = tmp_path / "out"
    assert main(["track", str(tmp_path / "runs"), "-o", str(out)]) == 0
    assert "checkpoint-20000 leads" in capsys.readouterr().out
    table, text = pd.read_csv(out / "track.csv"), (out / "track.html").read_text("utf-8")
    assert table["step"].tolist() == [900, 1000, 20000]
    assert html.escape(name) in text and "<img" not in text
    line = nrmjax.plot_track(table).lines[0]
    np.testing.assert_allclose(line.get_ydata(), 100 * data.accuracy)


def test_bad_input():
    data = run([0, 1])
    for call, message in (
        (lambda: nrmjax.track("runs/"), "Use nrmjax.read"),
        (lambda: nrmjax.track(data.subset(llms=[0])), "only one checkpoint"),
        (lambda: nrmjax.track(data, items="short.csv"), "Give that bank"),
        (lambda: nrmjax.track(data, allow="all"), "allow takes"),
        (lambda: nrmjax.plot_track(data), "the table that"),
    ):
        with pytest.raises(nrmjax.InputError, match=message):
            call()
