"""A score holds at any level, and by the bank's own rule."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest

import nrmjax
from nrmjax.data.responses import UNPARSED
from tests import designs

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
RELEASE = Path(__file__).parents[1] / "release" / "8b9e361"


@pytest.fixture(scope="module")
def strong():
    """Answers of 44 LLMs far above chance, to items of many slopes; and a fit of the first 24."""
    rng = np.random.default_rng(0)
    ability, slope = 0.6 * rng.normal(size=(44, 1)), rng.lognormal(0.3, 0.6, 1350)
    right = rng.random((44, 1350)) < expit(slope * (ability + rng.normal(1.2, 1.2, 1350)))
    data = designs.responses(right, rng)
    return data.subset(llms=slice(24, None)), nrmjax.fit(data.subset(llms=slice(24)))


def in_order(fit, new, test=None, **how):
    return nrmjax.score(fit, test or new, **how).set_index("model").loc[new.models]


def careless(data, share, seed=0):
    rng, data = np.random.default_rng(seed), data.subset(llms=list(range(data.n_llms)) * 4)
    guesses = rng.integers(4, size=data.choice.shape, dtype=np.int8)
    choice = np.where(rng.random(guesses.shape) < share, guesses, data.choice)
    return dataclasses.replace(data, choice=choice, models=np.arange(data.n_llms).astype(str))


@pytest.mark.parametrize("rule", ["ranking", "accuracy", "paper", "sample"])
@pytest.mark.parametrize("n", [20, 200])
def test_intervals_hold_for_llms_that_guess(strong, rule, n):
    held_out, fit = strong
    items = nrmjax.select(fit, n, rule=rule)["item"].tolist()
    for share in (1, 0.5):
        new = careless(held_out, share)
        rows = in_order(fit, new, new.subset(items=items))
        low, high = rows["expected_accuracy_low"], rows["expected_accuracy_high"]
        wilson = binomtest(round(new.accuracy.mean() * n), n).proportion_ci(method="wilson")
        assert ((low < new.accuracy) & (new.accuracy < high)).mean() > 0.85
        assert (high - low).mean() < 2 * np.ptp(wilson)
        if share == 1:
            assert rows["flags"].str.contains("at chance").mean() > 0.85
            assert rows["expected_accuracy"].median() < (0.25 + fit.responses.accuracy.min()) / 2


def test_an_llm_that_always_says_a_is_told_so(strong):
    fit = strong[1]
    test = nrmjax.AdaptiveTest(fit, precision=0.3)
    while test.next_item() is not None:
        test.tell("A")
    row, share = test.result().iloc[0], np.mean(fit.responses.key == 0)
    assert row["expected_accuracy"] == pytest.approx(share) and row["rank"] == 25
    assert "at chance: always answers A" in row["flags"]


@pytest.mark.slow
def test_luck_by_the_cluster_widens_the_interval(strong):
    new, fit = strong
    repeated = np.repeat(np.arange(100), 4)
    bank, new = (
        dataclasses.replace(
            data.subset(items=repeated),
            items=np.arange(400).astype(str),
            item_info={"cluster": repeated.tolist()},
        )
        for data in (fit.responses, new)
    )
    few = nrmjax.fit(fit.responses.subset(items=slice(100)))
    alone = in_order(few, new, strong[0].subset(items=slice(100)))
    ratio = in_order(nrmjax.fit(bank), new)["theta_se"] / alone["theta_se"]
    assert 0.75 < ratio.median() < 1.3


@pytest.mark.slow
@pytest.mark.parametrize("bank", ["mmlu-pro", RELEASE / "bank.npz", RELEASE / "fit-default.npz"])
def test_cutting_off_wrong_answers_gains_nothing(bank):
    rng, data = np.random.default_rng(0), nrmjax.Bank.load(bank).data
    items = nrmjax.select(bank, 100, rule="sample")
    data = data.subset(llms=[0, 0], items=items["item"].tolist())
    right = rng.random(100) < 0.5
    choice = np.where(right, data.key, [(data.key + 1) % data.n_options, [UNPARSED] * 100])
    new = dataclasses.replace(data, choice=choice.astype(np.int8), models=np.array(["a", "b"]))
    rows = in_order(bank, new, items=items)
    assert (rows["accuracy"] == right.mean()).all() and (new.accuracy == right.mean()).all()
    assert rows["estimated_accuracy"]["b"] == pytest.approx(rows["estimated_accuracy"]["a"])


def test_a_corrected_bank_marks_a_new_run_by_its_corrections(choice_fit, tmp_path):
    data = choice_fit[0].responses
    letters = np.array(list("ABCD"))
    both = [f"{letters[k]} or {letters[k - 1]}" for k in data.key[:60]]
    decisions = pd.DataFrame(
        {"item": data.items[:90], "decision": [*both, *letters[data.key[60:90] - 1]]}
    )
    corrected = nrmjax.correct(data, decisions)
    nrmjax.Bank.from_fit(nrmjax.fit(corrected)).save(path := tmp_path / "bank.npz")
    np.testing.assert_allclose(in_order(path, data)["accuracy"], corrected.accuracy)
    one = data.subset(llms=[0], items=data.answered[0])
    table = pd.DataFrame({"model": "llm-0", "item": one.items, "choice": letters[one.choice[0]]})
    assert nrmjax.score(path, table)["accuracy"][0] == pytest.approx(corrected.accuracy[0])


def test_answers_that_were_marked_by_another_filter_are_refused(choice_fit):
    def made_with(name):
        data = choice_fit[0].responses
        run = {"model": "llm-0", "benchmark": str(data.benchmark[0]), "tool": "lm-eval"}
        return dataclasses.replace(data, runs=(run | {"filter": name},))

    fit = dataclasses.replace(choice_fit[1], responses=made_with("flexible"))
    assert len(nrmjax.score(fit, made_with("flexible"))) == 14
    with pytest.raises(nrmjax.InputError, match="filter strict, not flexible"):
        nrmjax.score(fit, made_with("strict"))


@pytest.mark.slow
@pytest.mark.parametrize("design", ["blocks", "staircase"])
def test_a_ragged_fleets_bank_charges_no_subject_to_its_takers(design):
    rng = np.random.default_rng(0)
    whole = designs.simulated(rng, n_llms=64)
    old = designs.Bank(whole.data.subset(llms=slice(24)), whole.subject, whole.truth[:24])
    fit, new = (
        nrmjax.fit(designs.cut(old, design, rng).data),
        whole.data.subset(llms=slice(24, None)),
    )
    chosen = np.isin(new.items, nrmjax.select(fit, 150, rule="accuracy")["item"])
    for items in (whole.subject < 3, whole.subject > 5, chosen):
        rows = in_order(fit, new, new.subset(items=items))
        assert abs(np.mean(rows["expected_accuracy"] - new.accuracy)) < 0.025
        low, high = rows["expected_accuracy_low"], rows["expected_accuracy_high"]
        assert ((low < new.accuracy) & (new.accuracy < high)).mean() > 0.8
