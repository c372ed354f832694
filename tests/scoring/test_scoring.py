import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp

import nrmjax
from nrmjax import Bank, InputError, NrmjaxWarning, Responses
from nrmjax.data.responses import MISSING, WRONG
from nrmjax.scoring.bank import as_bank

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
RNG = np.random.default_rng(0)
KEY = RNG.integers(4, size=60)
A, C = 0.6 * RNG.normal(size=(60, 4)) + np.eye(4)[KEY], RNG.normal(size=(60, 4))


def renamed(data):
    return dataclasses.replace(data, models=np.char.add("new-", data.models))


def in_order(rows, data):
    return rows.set_index("model").loc[data.models]


@pytest.mark.parametrize("observation", ["full", "correctness", "wrong"])
def test_each_observation_has_its_own_likelihood(observation):
    choice = np.random.default_rng(1).integers(4, size=60)
    missed, items = choice != KEY, np.arange(60)

    def loss(theta):
        log_p = log_softmax(A * theta + C, 1)
        picked, wrong = log_p[items, choice], logsumexp(log_p, 1, 1 - np.eye(4)[KEY])
        terms = {"full": picked, "correctness": np.where(missed, wrong, picked)}
        return theta**2 / 2 - terms.get(observation, (picked - wrong) * missed).sum()

    bank = Bank.from_parameters(slopes=A, intercepts=C, key=KEY)
    new = Responses.from_arrays(choice=[choice], key=KEY, n_options=4)
    theta = nrmjax.score(bank, new, observation=observation)["theta"][0]
    assert theta == pytest.approx(minimize_scalar(loss).x, abs=5e-3)


def test_the_whole_bank_gives_the_theta_of_joining_the_fit(choice_fit):
    simulation, whole = choice_fit
    data, held = simulation.responses, np.argsort(whole.theta)[[3, 7, 10]]
    rest = np.setdiff1d(np.arange(data.n_llms), held)
    hidden = np.isin(np.arange(data.n_llms), rest)[:, None] & np.ones(data.n_items, bool)
    fit = nrmjax.fit(data.subset(cells=hidden))
    new = renamed(data.subset(llms=held))
    rows = in_order(nrmjax.score(fit, new), new)
    line = np.polyfit(fit.theta[rest], whole.theta[rest], 1)
    np.testing.assert_allclose(np.polyval(line, rows["theta"]), whole.theta[held], atol=0.12)
    np.testing.assert_allclose(rows["expected_accuracy"], new.accuracy, atol=0.015)
    names, counts = np.unique(data.benchmark, return_counts=True)
    each = rows[[f"expected_accuracy:{name}" for name in names]].to_numpy()
    np.testing.assert_allclose(each @ counts / counts.sum(), rows["expected_accuracy"])


def test_intervals_cover_llms_drawn_anew(choice_fit):
    simulation, fit = choice_fit
    data, rng, truth = simulation.responses, np.random.default_rng(5), simulation.truth
    choice = (np.asarray(truth.log_probs()) + rng.gumbel(size=(4, 14, 600, 4))).argmax(-1)
    labels = {"items": data.items, "benchmark": data.benchmark, "key": data.key, "n_options": 4}
    new = Responses.from_arrays(choice=choice.reshape(56, 600), **labels)
    test = new.subset(items=np.isin(data.items, nrmjax.select(fit, 41)["item"]))
    rows, whole = (in_order(nrmjax.score(fit, x), new) for x in (test, new))
    theta = whole["theta"]  # what a score estimates; the simulation's θ is on another scale
    assert ((rows["theta_low"] < theta) & (theta < rows["theta_high"])).mean() > 0.85
    assert 0.75 < np.polyfit(theta, rows["theta"], 1)[0] < 1.25
    assert rows["theta_se"].mean() < 0.7


@pytest.mark.slow
@given(seed=st.integers(0, 1000), n=st.integers(5, 80))
def test_turning_a_wrong_answer_right_raises_theta_by_a_small_step(choice_fit, seed, n):
    simulation, fit = choice_fit
    rng = np.random.default_rng(seed)
    data = simulation.responses.subset(llms=[0] * (n + 1), items=rng.choice(600, n, replace=False))
    start = np.where(rng.random(n) < rng.random(), data.key, rng.integers(4, size=n))
    choice = np.where(np.tri(n + 1, n, -1, bool), data.key, start).astype(np.int8)
    new = dataclasses.replace(data, choice=choice, models=np.arange(n + 1).astype(str))
    rows = in_order(nrmjax.score(fit, new), new)
    steps, mended = np.diff(rows["theta"]), start != data.key
    assert (steps[mended] > 0).all() and np.abs(steps[~mended]).max(initial=0) < 1e-4
    assert (
        steps < 1.5 * np.maximum(*(rows["theta_se"].to_numpy()[k : n + k] for k in (0, 1)))
    ).all()


def test_an_llm_far_above_the_fleet_is_first_and_its_interval_holds(choice_fit):
    simulation, fit = choice_fit
    data, rng = simulation.responses, np.random.default_rng(0)
    choice = np.where(rng.random((30, 600)) < 0.5, data.key, data.choice[fit.theta.argmax()])
    labels = {"items": data.items, "benchmark": data.benchmark, "key": data.key, "n_options": 4}
    new = renamed(Responses.from_arrays(choice=choice, **labels))
    assert (nrmjax.score(fit, new.subset(llms=slice(3)))["rank_high"] == 1).all()
    test = new.subset(items=np.isin(data.items, nrmjax.select(fit, 50)["item"]))
    with pytest.warns(NrmjaxWarning, match="select --rule sample"):
        rows = in_order(nrmjax.score(fit, test), new)
    low, high = rows["expected_accuracy_low"], rows["expected_accuracy_high"]
    assert ((low < new.accuracy) & (new.accuracy < high)).mean() > 0.85


def test_llms_scored_together_get_what_each_gets_alone(probs_fit):
    simulation, fit = probs_fit
    new = renamed(simulation.responses.subset(llms=slice(4), items=slice(60)))
    alone = pd.concat([nrmjax.score(fit, new.subset(llms=[j])) for j in range(4)])
    ours, theirs = (
        in_order(x, new).select_dtypes("number") for x in (nrmjax.score(fit, new), alone)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_table_needs_no_keys(choice_fit, tmp_path):
    simulation, fit = choice_fit
    new = renamed(simulation.responses.subset(llms=[3], items=slice(0, 600, 9)))
    new = new.subset(items=new.answered[0])
    letters = np.array(list("ABCD"))[new.choice[0]]
    for column, values, seen in (
        ("choice", letters, "full"),
        ("correct", 1 * new.correct[0], "correctness"),
    ):
        pd.DataFrame({"item": new.items, column: values}).to_csv(tmp_path / "mine.csv", index=False)
        row = nrmjax.score(fit, tmp_path / "mine.csv").iloc[0]
        assert (row["model"], row["n_items"]) == ("mine", new.n_items)
        assert row["theta"] == pytest.approx(nrmjax.score(fit, new, observation=seen)["theta"][0])
    with pytest.raises(InputError, match="partial credit"):
        table = pd.DataFrame({"model": "m", "item": new.items, "correct": 0.5})
        nrmjax.score(fit, nrmjax.read(table, tasks="all", quiet=True))


@pytest.mark.slow
def test_a_fit_without_a_tether_scores_as_joining_it_would(choice_fit):
    data = choice_fit[0].responses
    whole = nrmjax.fit(data, tether=0)
    gaps, errors = [], []
    for held in np.argsort(whole.theta).reshape(2, -1).T[::2]:
        rest = ~np.isin(np.arange(data.n_llms), held)
        fit = nrmjax.fit(data.subset(cells=rest[:, None] & np.ones(data.n_items, bool)), tether=0)
        rows = in_order(nrmjax.score(fit, new := renamed(data.subset(llms=held))), new)
        line = np.polyfit(fit.theta[rest], whole.theta[rest], 1)
        gaps += list(np.polyval(line, rows["theta"]) - whole.theta[held])
        errors += list(line[0] * rows["theta_se"])
    assert np.mean(np.square(np.divide(gaps, errors))) < 1


def test_perfect_hopeless_and_silent_runs(choice_fit):
    simulation, fit = choice_fit
    data = simulation.responses.subset(items=slice(50))
    choice = np.array([data.key, (data.key + 1) % 4, [MISSING] * 50], np.int8)
    new = dataclasses.replace(data, choice=choice, models=np.array(["all", "none", "silent"]))
    rows = in_order(nrmjax.score(fit, new), new)
    assert 1 < rows["theta"]["all"] < 8 and -8 < rows["theta"]["none"] < -1
    assert rows["flags"][:2].str.contains("beyond the bank's range").all()
    assert rows["rank"]["all"] == 1 and np.isnan(rows["theta"]["silent"])
    assert "no responses" in rows["flags"]["silent"]
    with pytest.raises(InputError, match="no usable answer"):
        nrmjax.score(fit, new.subset(llms=[2]))
    with pytest.raises(InputError, match="no wrong answer"):
        nrmjax.score(fit, new.subset(llms=[0]), observation="wrong")


def test_ranks_alone_and_with_the_fleet(choice_fit):
    simulation, fit = choice_fit
    new = renamed(simulation.responses.subset(llms=[0, 1, 2], items=slice(80)))
    alone, joined = nrmjax.score(fit, new), nrmjax.score(fit, new, fleet=True)
    assert alone["rank"].tolist() == [1 + (fit.theta > theta).sum() for theta in alone["theta"]]
    assert ((alone["rank_low"] <= alone["rank"]) & (alone["rank"] <= alone["rank_high"])).all()
    assert joined["rank"].tolist() == list(range(1, 18)) and joined["new"].sum() == 3
    assert set(fit.leaderboard().columns) <= set(alone.columns)


def test_answers_from_one_benchmark_are_flagged(choice_fit):
    simulation, fit = choice_fit
    new = renamed(simulation.responses.subset(llms=[0]))
    part = np.flatnonzero(new.benchmark == new.benchmark[0])
    assert "few benchmarks" in nrmjax.score(fit, new.subset(items=part))["flags"][0]


def test_kinds_of_answer_are_named_and_not_misread(choice_fit, probs_fit):
    simulation, fit = probs_fit
    new = renamed(simulation.responses.subset(items=slice(200)))
    rows = in_order(nrmjax.score(fit, new.as_choices()), new)
    assert rows["flags"].str.contains("choices against probabilities").all()
    assert 0.8 < np.polyfit(fit.theta, rows["theta"], 1)[0] < 1.25

    simulation, fit = choice_fit
    new = renamed(simulation.responses.subset(llms=[0], items=slice(100)))
    new = new.subset(items=new.answered[0])
    soft = dataclasses.replace(new, probs=(0.6 * np.eye(4)[new.choice] + 0.1).astype(np.float32))
    with pytest.warns(NrmjaxWarning, match="count as their top option"):
        assert nrmjax.score(fit, soft)["theta"][0] == nrmjax.score(fit, new)["theta"][0]
    marks = dataclasses.replace(new, choice=np.where(new.correct, new.choice, np.int8(WRONG)))
    row = nrmjax.score(fit, marks).iloc[0]
    assert "right or wrong only" in row["flags"]
    assert row["theta"] == nrmjax.score(fit, new, observation="correctness")["theta"][0]


def test_options_outside_a_top_k_share_the_rest(probs_fit):
    simulation, fit = probs_fit
    new = renamed(simulation.responses.subset(items=slice(150)))
    hidden = new.probs < np.sort(new.probs, 2)[..., 2:3]
    mass = (new.probs * ~hidden).sum(2)
    zeroed = dataclasses.replace(new, probs=new.probs * ~hidden / mass[..., None])
    censored = dataclasses.replace(zeroed, unreported=hidden, letter_mass=mass)
    full, *cut = (in_order(nrmjax.score(fit, x), new) for x in (new, censored, zeroed))
    errors = [np.abs(np.log(x["sharpness"] / full["sharpness"])).mean() for x in cut]
    assert errors[0] < 0.4 * errors[1]


def test_a_saved_bank_scores_as_its_fit_and_holds_no_answers(choice_fit, tmp_path):
    simulation, fit = choice_fit
    chosen = nrmjax.select(fit, 30)
    as_bank(fit).save(path := tmp_path / "bank.npz")
    with np.load(path) as arrays:
        assert not any(arrays[name].shape[:2] == (14, 600) for name in arrays.files)
        newer = {**arrays, "format_version": 4}
    assert nrmjax.select(path, 30)["item"].tolist() == chosen["item"].tolist()
    data = simulation.responses
    new = renamed(data.subset(llms=[0, 1], items=np.isin(data.items, chosen["item"])))
    for observation in ("full", "wrong"):
        ours, theirs = (
            nrmjax.score(x, new, observation=observation, fleet=True) for x in (path, fit)
        )
        columns = ["rank", "rank_low", "theta", "theta_se", "expected_accuracy"]
        np.testing.assert_allclose(ours[columns], theirs[columns], atol=2e-3)
    np.savez(path, **newer)
    with pytest.raises(InputError, match="newer than this release"):
        Bank.load(path)


def test_bad_arguments(choice_fit):
    simulation, fit = choice_fit
    for call, message in (
        (lambda: nrmjax.score(fit, "runs/"), "runs"),
        (lambda: nrmjax.score(simulation.responses, simulation.responses), "Expected a Fit"),
        (lambda: nrmjax.score(fit, simulation.responses, observation="all"), "Use one of"),
        (lambda: Bank.load("mmlu_pro"), "ships with nrmjax: 'mmlu-pro'"),
        (lambda: Bank.from_parameters(slopes=A, intercepts=C * np.nan, key=KEY), "finite"),
        (lambda: Bank.from_parameters(slopes=A[0], intercepts=C[0], key=KEY), "axes"),
    ):
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.slow
def test_theta_does_not_run_away_from_a_small_narrow_fleet(shared):
    data = nrmjax.read(shared / "data/mmlu-pro.npz", quiet=True).subset(items=slice(None, None, 6))
    order = np.argsort(data.accuracy)
    new = data.subset(llms=order[-5:])
    for first in (2, 10):
        fleet = data.subset(llms=order[first : first + 10 : 2])
        rows = in_order(nrmjax.score(nrmjax.fit(fleet), new), new)
        assert rows["flags"].str.contains("beyond the bank's range").all()
        counted = (new.accuracy - fleet.accuracy.mean()) / fleet.accuracy.std()
        assert (rows["theta"] > 1).all() and (rows["theta"] < 2 * counted).all()
