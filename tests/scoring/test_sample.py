import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import nrmjax
from nrmjax import InputError, Responses
from nrmjax.cli.main import main
from nrmjax.scoring.sample import draw, estimate

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


@given(
    size=st.integers(1, 300),
    share=st.floats(0, 1),
    groups=st.integers(1, 30),
    seed=st.integers(0, 99),
)
def test_the_weights_stand_for_the_whole_bank(size, share, groups, seed):
    rng, n = np.random.default_rng(seed), max(round(share * size), 1)
    (index, weight), _ = draw(rng.random(size) ** 3, rng.integers(groups, size=size), n, seed)
    assert len(set(index)) == n and weight.min() >= 1 and weight.sum() == size


@pytest.mark.parametrize("model", ["right", "backwards"])
def test_no_bias_and_honest_errors_whatever_the_model(model):
    rng = np.random.default_rng(0)
    p, group = expit(2 * rng.normal(size=900) + 1), np.arange(900) % 2
    credit, seen = 1.0 * (rng.random((1, 900)) < p), rng.random((1, 900)) < 0.7 + 0.3 * p
    p = p if model == "right" else 1 - p
    samples = [draw(p, group, 50, seed)[0] for seed in range(1000)]
    for among in (group >= 0, group == 1):
        found, se = np.hstack([estimate(x, p[None], credit * seen, seen, among) for x in samples])
        error = found - credit[seen & among].mean()
        assert abs(error.mean()) < 3 * error.std() / np.sqrt(len(error))
        assert (np.abs(error) < 1.96 * se).mean() > 0.92
        assert model != "right" or se.mean() < 1.25 * error.std()


def test_a_sample_of_everything_gives_each_accuracy_exactly(choice_fit):
    simulation, fit = choice_fit
    new = simulation.responses.subset(llms=[2])
    row = nrmjax.score(fit, new, items=nrmjax.select(fit, 600, rule="sample")).iloc[0]
    assert row["estimated_accuracy"] == pytest.approx(new.accuracy[0])
    assert row["estimated_accuracy_se"] == 0
    for name in np.unique(new.benchmark):
        accuracy = new.subset(items=new.benchmark == name).accuracy[0]
        assert row[f"estimated_accuracy:{name}"] == pytest.approx(accuracy)


def test_only_the_whole_of_this_banks_sample_will_do(choice_fit):
    simulation, fit = choice_fit
    data, chosen = simulation.responses, nrmjax.select(fit, 30, rule="sample", seed=3)
    assert chosen.equals(nrmjax.select(fit, 30, rule="sample", seed=3))
    assert not chosen.equals(nrmjax.select(fit, 30, rule="sample"))
    for items, message in (
        (nrmjax.select(fit, 30), "not a random sample"),
        (chosen[1:], "stand for"),
        (chosen.assign(item="other"), "has no item"),
        (chosen.assign(weight="heavy"), "1 or more"),
    ):
        with pytest.raises(InputError, match=message):
            nrmjax.score(fit, data, items=items)
    part = data.subset(llms=[0], items=np.isin(data.items, chosen["item"][:20]))
    assert "sample incomplete" in nrmjax.score(fit, part, items=chosen)["flags"][0]


@pytest.mark.slow
def test_a_bank_of_partial_scores_from_table_to_table(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    p = expit(np.r_[rng.normal(size=12), 3][:, None] + 1.5 * rng.normal(size=200))
    credit = rng.binomial(2, p) / 2
    partial = np.where(credit == 0.5, 0.5, np.nan)
    labels = {"key": np.zeros(200, int), "n_options": 2, "scored": np.ones(200, bool)}
    data = Responses.from_arrays(choice=1 * (credit < 1), partial=partial, **labels)
    monkeypatch.chdir(tmp_path)
    nrmjax.Bank.from_fit(nrmjax.fit(data.subset(llms=slice(12)))).save("bank.npz")
    assert main(["select", "bank.npz", "--rule", "sample", "-n", "60", "-o", "short.csv"]) == 0
    chosen = pd.read_csv("short.csv")
    assert chosen["key"].isna().all()
    marks = credit[-1, pd.Index(data.items).get_indexer(chosen["item"])]
    chosen[["item"]].assign(correct=marks).to_csv("next.csv", index=False)
    assert main(["score", "bank.npz", "next.csv", "--items", "short.csv", "-o", "scores.csv"]) == 0
    row = pd.read_csv("scores.csv").iloc[0]
    assert row["accuracy"] == pytest.approx(marks.mean()) and row["rank"] == 1
    for name in ("estimated_accuracy", "expected_accuracy"):
        assert abs(row[name] - credit[-1].mean()) < 3 * row[f"{name}_se"] < 0.15
    test = nrmjax.AdaptiveTest("bank.npz")
    for mark in (1, 0.5, False, True):
        test.next_item()
        test.tell(mark)
    assert test.result()["accuracy"][0] == 2.5 / 4
    whole = dataclasses.replace(data.subset(llms=[12]), models=np.array(["next"]))
    assert nrmjax.score("bank.npz", whole)["expected_accuracy"][0] == pytest.approx(
        credit[-1].mean()
    )
