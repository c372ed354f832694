"""Awkward responses give finite, sensible results, or an error that says what to do."""

import warnings

import numpy as np
import pytest

import nrmjax
from nrmjax import InputError, Responses
from tests import reference


def fitted(key, **arrays):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nrmjax.NrmjaxWarning)
        fit = nrmjax.fit(Responses.from_arrays(key=key, n_options=4, **arrays))
    board = fit.leaderboard().set_index("model").loc[fit.responses.models]
    assert fit.converged
    assert np.isfinite(board[["theta", "theta_se", "expected_accuracy", "sharpness"]]).all(
        axis=None
    )
    assert np.isfinite(
        fit.items().drop(columns=["accuracy", "difficulty"]).select_dtypes(float)
    ).all(axis=None)
    return fit, board.reset_index()


@pytest.fixture
def fleet():
    data = nrmjax.simulate(14, 600, kind="choice", model="no-gate", seed=2).responses
    return data.choice.copy(), data.key


def test_odd_items(fleet):
    choice, key = fleet
    before, _ = fitted(key, choice=choice)
    choice[:, 0], choice[:, 1], choice[:, 2] = key[0], (key[1] + 1) % 4, -1
    fit, _ = fitted(key, choice=choice)
    probs = fit.predict().mean(0)
    assert probs[0, key[0]] > 0.75 and probs[1, key[1]] < 0.25 and probs.min() > 0
    assert any("No LLM answered 'item-2'" in note for note in fit.notes)
    np.testing.assert_allclose(fit.theta, before.theta, atol=0.06)


@pytest.mark.parametrize("as_probs", [False, True])
def test_odd_llms(fleet, as_probs):
    choice, key = fleet
    choice[0], choice[1], choice[2] = key, 0, np.random.default_rng(0).integers(4, size=600)
    choice[3], choice[4] = -1, choice[5]
    exact = np.where(choice[..., None] < 0, np.nan, np.eye(4)[choice])
    _, board = fitted(key, **{"probs": exact} if as_probs else {"choice": choice})
    flags, able = board["flags"], board.accuracy > 0.45
    assert board["rank"][0] == 1 and "always right" in flags[0]
    assert board.theta[1:3].max() < board.theta[able].min()
    assert "at chance" in flags[1] and "at chance" in flags[2]
    assert "no responses" in flags[3] and board.theta_se[3] == pytest.approx(1, abs=0.05)
    assert board["rank"][4] == board["rank"][5]


@pytest.mark.slow
def test_a_dozen_checkpoints_stay_together(fleet):
    choice, key = fleet
    rng = np.random.default_rng(0)
    copies = np.where(rng.random((12, 600)) < 0.01, rng.integers(4, size=(12, 600)), choice[0])
    fit, board = fitted(key, choice=np.concatenate([choice, copies]))
    assert np.ptp(board.theta[14:]) < 0.3
    assert fit.weights[[0, *range(14, 26)]].sum() < 1.1
    assert board[:14].theta.corr(board[:14].accuracy, method="spearman") > 0.85


@pytest.mark.slow
def test_five_llms(fleet):
    fit, board = fitted(fleet[1], choice=fleet[0][:5])
    assert board.theta.corr(board.accuracy) > 0.9
    assert any("only 5 LLMs" in note for note in fit.notes)


@pytest.mark.slow
def test_a_hundred_thousand_items():
    simulation = nrmjax.simulate(14, 100_000, kind="choice", model="no-gate")
    fit, _ = fitted(simulation.responses.key, choice=simulation.responses.choice)
    assert np.corrcoef(fit.theta, simulation.truth.theta)[0, 1] > 0.95


@pytest.mark.slow
def test_giving_choices_in_a_fleet_of_probabilities_moves_no_llm(probs_fit):
    data = probs_fit[0].responses
    probs = np.where(np.arange(14)[:, None, None] < 3, np.nan, data.probs)
    _, board = fitted(data.key, probs=probs, choice=data.choice)
    assert (np.abs(board.theta - probs_fit[1].theta) < board.theta_se).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:At chance")
def test_censoring_beats_setting_unreported_options_to_zero(probs_fit):
    whole = nrmjax.fit(probs_fit[0].responses, gate=False)
    data = reference.censor(whole.responses, range(7), top=2)
    zeroed = Responses.from_arrays(probs=data.probs, key=data.key)
    ours, zero = (
        np.log(nrmjax.fit(x, gate=False).model.sharpness / whole.model.sharpness).std()
        for x in (data, zeroed)
    )
    assert ours < 0.3 * zero


def test_responses_that_cannot_be_calibrated(fleet):
    choice, key = fleet
    apart = np.where((np.arange(14) < 7)[:, None] == (np.arange(600) < 300), choice, -1)
    for given, message in (
        (choice[:2], "Too few LLMs.*compare"),
        (apart, "share no item.*'llm-0'.*'llm-7'"),
        (choice[[0, 0, 0]], "nothing to rank"),
    ):
        with pytest.raises(InputError, match=message):
            nrmjax.fit(Responses.from_arrays(choice=given, key=key))
