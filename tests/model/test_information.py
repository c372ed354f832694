import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit, softmax

import nrmjax
from nrmjax.model.base import Design
from nrmjax.model.information import informative_distractors, item_information


def bank(seed):
    rng = np.random.default_rng(seed)
    n_options = np.array([2, 3, 5, 5, 4, 5])
    design = Design(rng.integers(n_options), n_options, np.ones(6, bool))
    a, c = rng.normal(size=(2, 6, 5)) * (np.arange(5) < n_options[:, None])
    return nrmjax.LLMNRM(np.array([-1.5, 2.0]), a, c, design)


def probabilities(model, i, theta):
    n = model.design.n_options[i]
    return softmax(np.multiply.outer(theta, model.slopes[i, :n]) + model.intercepts[i, :n], -1)


@given(st.integers(0, 10**6), st.floats(-3, 3))
def test_the_split_matches_finite_differences(seed, theta):
    model = bank(seed)
    binary, wrong = item_information(model, theta)
    for i, key in enumerate(model.design.key):
        low, p, high = probabilities(model, i, theta + np.array([-1e-5, 0, 1e-5]))
        rise = (high - low) / 2e-5
        assert binary[0, i] == pytest.approx(rise[key] ** 2 / (p[key] * (1 - p[key])), abs=1e-6)
        assert binary[0, i] + wrong[0, i] == pytest.approx((rise**2 / p).sum(), abs=1e-6)
    assert wrong[0, 0] == pytest.approx(0, abs=1e-12)


@pytest.mark.slow
@given(st.integers(0, 10**6))
def test_informative_distractors_lead_somewhere_in_the_fleet(seed):
    model = bank(seed)
    found = informative_distractors(model)
    for i, key in enumerate(model.design.key):
        leaders = set(probabilities(model, i, np.linspace(-1.5, 2, 20001)).argmax(1)) - {key}
        assert set(np.flatnonzero(found[i])) == leaders


@pytest.mark.slow
def test_information_is_unchanged_by_a_bias_that_the_intercepts_take_up():
    model = nrmjax.simulate(5, 20, model="no-gate").truth
    shift = np.array([-3, 1, 0.5, 1.5])
    moved = {"position_bias": model.position_bias + shift, "intercepts": model.intercepts - shift}
    other = dataclasses.replace(model, **moved)
    for summary in (lambda x: item_information(x, [-1, 1]), lambda x: x.tabled_difficulty()):
        np.testing.assert_allclose(summary(other), summary(model), rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_curves_and_difficulty_are_of_the_fleets_mean_prediction():
    model = nrmjax.simulate(5, 30, n_options=[2, 3, 5]).truth
    at_key = np.arange(30), model.design.key

    def mean_prediction(theta):
        return np.exp(dataclasses.replace(model, theta=np.full(5, theta, "f")).log_probs()).mean(0)

    expected = [mean_prediction(theta) for theta in (-1.5, 0.7)]
    np.testing.assert_allclose(model.curves([-1.5, 0.7]), expected, atol=1e-6)
    low, margin, high = (logit(mean_prediction(theta)[at_key]) for theta in (-0.02, 0, 0.02))
    rise = (high - low) / 0.04
    np.testing.assert_allclose(model.curve_summary()["discrimination"], rise, atol=2e-3)
    expected = np.where(rise > 0, -margin * rise / (rise**2 + 0.25**2), np.nan)
    np.testing.assert_allclose(model.tabled_difficulty(), expected, atol=0.02)


def test_extreme_and_bad_input():
    assert np.isfinite(item_information(bank(0), [-1e4, 1e4])).all()
    with pytest.raises(nrmjax.InputError, match="finite"):
        item_information(bank(0), np.nan)
    with pytest.raises(nrmjax.InputError, match="lower end first"):
        informative_distractors(bank(0), (1, -1))


@pytest.mark.slow
def test_information_and_scores_match_mirt(shared):
    folder, data = shared / "data" / "sat12-mirt", nrmjax.read(shared / "data" / "sat12.npz")
    a, c = (pd.read_csv(folder / "params.csv")[x].to_numpy().reshape(32, 5) for x in "ac")
    info = pd.read_csv(folder / "info.csv").pivot(index="theta", columns="item", values="info")
    exact = nrmjax.LLMNRM(np.zeros(1), a, c, Design.of(data))
    np.testing.assert_allclose(np.add(*item_information(exact, info.index)), info, atol=1e-10)

    labels = {"key": data.key, "items": data.items, "benchmark": data.benchmark}
    given = nrmjax.Bank.from_parameters(slopes=a, intercepts=c, **labels)
    with pytest.warns(nrmjax.NrmjaxWarning):
        scores = nrmjax.score(given, data).set_index("model").loc[data.models]
    theirs = pd.read_csv(folder / "scores.csv")
    np.testing.assert_allclose(scores["theta"], theirs["map"], atol=5e-4)
    np.testing.assert_allclose(scores["theta_se"], theirs["map_se"], atol=5e-4)
