import dataclasses
import json

import jax
import jax.flatten_util
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import nrmjax
from nrmjax.fitting import basis, refit
from nrmjax.fitting.default import fit_default
from nrmjax.models.llm_nrm import Switches
from nrmjax.models.observation import ObservationRule

pytestmark = pytest.mark.filterwarnings("ignore:(At chance|Θ far)")


def errors(fit):
    return np.sqrt(np.diag(fit.theta_covariance))


def moved(theta, fit):
    return np.abs((theta - fit.theta) / errors(fit)).max()


def test_recovers_the_truth_in_the_gauge(choice_fit, probs_fit):
    for (simulation, fit), least in ((choice_fit, 0.9), (probs_fit, 0.98)):
        assert fit.converged
        assert np.corrcoef(fit.theta, simulation.truth.theta)[0, 1] > least
        assert (fit.theta.mean(), fit.theta.std()) == pytest.approx((0, 1), abs=1e-5)
        assert np.mean(fit.model.sharpness**2) == pytest.approx(1, abs=1e-5)
        for centred, axis in (
            (fit.model.position_bias, 0),
            (fit.model.position_bias, 1),
            (fit.model.slopes, 1),
        ):
            np.testing.assert_allclose(centred.sum(axis), 0, atol=2e-3)
    assert choice_fit[1].model.fallback is None


def test_is_the_minimum_that_scipy_finds_for_the_stated_objective(choice_fit):
    data, prior = choice_fit[0].responses, nrmjax.Prior(accuracy_pull=0, sharpness_floor=0)
    fit, lead = nrmjax.fit(data, prior=prior), np.eye(4)[data.key] - 0.25
    zeros = {
        "t": data.accuracy * 10,
        "s": np.zeros(14),
        "d": np.zeros((14, 4)),
        "a": lead,
        "c": lead,
    }
    with jax.enable_x64():
        start, unravel = jax.flatten_util.ravel_pytree(zeros)

        def parameters(x):
            v = unravel(x)
            s = jax.numpy.exp(v["s"])
            return {
                "theta": (v["t"] - v["t"].mean()) / v["t"].std(),
                "sharpness": s / (s**2).mean() ** 0.5,
                "position_bias": v["d"] - v["d"].mean(0),
                "slopes": v["a"],
                "intercepts": v["c"],
            }

        def objective(x):
            p = parameters(x)
            z = (
                (p["slopes"] - prior.slope_mean * lead) / prior.slope_sd,
                (p["intercepts"] - prior.intercept_mean * lead) / prior.intercept_sd,
                jax.numpy.log(p["sharpness"]) / prior.sharpness_sd,
                p["position_bias"] / prior.position_bias_sd,
            )
            model = nrmjax.LLMNRM.for_data(data, **p)
            return sum((x**2).sum() for x in z) / 2 - nrmjax.log_likelihood(model, data)

        function = jax.jit(jax.value_and_grad(objective))
        best = minimize(function, start, jac=True, method="L-BFGS-B", tol=1e-12)
        assert moved(np.asarray(parameters(best.x)["theta"]), fit) < 0.1


def test_order_and_tolerance_do_not_matter(choice_fit):
    data, fit, rng = choice_fit[0].responses, choice_fit[1], np.random.default_rng(0)
    llms, items = rng.permutation(14), rng.permutation(600)
    assert moved(nrmjax.fit(data.subset(llms=llms, items=items)).theta[np.argsort(llms)], fit) < 0.1
    assert moved(nrmjax.fit(data, tolerance=2e-4).theta, fit) < 0.25


def test_a_mirrored_start_ends_in_the_same_place(choice_fit):
    fit = choice_fit[1]
    found = fit_default(fit.responses, ObservationRule(), Switches(), start={"theta": -fit.theta})
    assert moved(found.parameters["theta"], fit) < 0.25


def test_errors_match_the_spread_over_other_items():
    data = nrmjax.simulate(14, 12 * 600, kind="choice", model="no-gate").responses
    fits = [nrmjax.fit(data.subset(items=slice(n, None, 12))) for n in range(12)]
    spread = np.var([fit.theta for fit in fits], 0, ddof=1)
    assert 0.8 < np.mean(spread / np.mean([errors(fit) ** 2 for fit in fits], 0)) ** 0.5 < 1.2


def test_the_low_rank_hessian_of_large_fleets_gives_the_same_errors(monkeypatch):
    data = nrmjax.simulate(96, 400, kind="choice", model="bock").responses
    exact = nrmjax.fit(data, model="bock")
    monkeypatch.setattr(basis, "_EXACT_LLMS", 10)
    fit = nrmjax.fit(data, model="bock")
    assert moved(fit.theta, exact) < 0.1
    np.testing.assert_allclose(errors(fit), errors(exact), rtol=0.05)


def test_tables_and_predictions(choice_fit):
    data, fit = choice_fit[0].responses, choice_fit[1]
    board = fit.leaderboard().set_index("model").loc[data.models]
    np.testing.assert_allclose(
        board.accuracy, (data.choice == data.key).sum(1) / (data.choice >= 0).sum(1)
    )
    np.testing.assert_allclose(board.theta_high - board.theta, 1.96 * board.theta_se, rtol=1e-4)
    np.testing.assert_allclose(board.expected_accuracy, board.accuracy, atol=0.015)
    assert board["rank"].tolist() == board.theta.rank(ascending=False).tolist()
    assert board["rank"].between(board.rank_low, board.rank_high).all()
    assert fit.items()["item"].tolist() == data.items.tolist()
    np.testing.assert_allclose(fit.predict(), np.exp(fit.model.log_probs()), atol=1e-6)


def test_expected_accuracy_is_of_top_options_on_the_whole_bank(probs_fit):
    data = probs_fit[0].responses
    asked = np.ones((14, 600), bool)
    asked[0] = data.correct.mean(0) < 0.8
    row = nrmjax.fit(data.subset(cells=asked)).leaderboard().set_index("model").loc["llm-0"]
    assert abs(row.accuracy - data.accuracy[0]) > 0.1
    assert row.expected_accuracy == pytest.approx(data.accuracy[0], abs=0.04)


def test_saved_fits_come_back_whole(choice_fit, probs_fit, tmp_path):
    for _, fit in (choice_fit, probs_fit):
        fit.save(tmp_path / "fit.npz")
        again = nrmjax.load(tmp_path)
        pd.testing.assert_frame_equal(again.leaderboard(), fit.leaderboard())
        pd.testing.assert_frame_equal(again.items(), fit.items())
        np.testing.assert_array_equal(again.predict(), fit.predict())
        assert (again.prior, again.settings, again.notes) == (fit.prior, fit.settings, fit.notes)


def test_files_that_are_no_fit_are_named(choice_fit, tmp_path):
    path = tmp_path / "fit.npz"
    choice_fit[1].save(path)
    arrays = dict(np.load(path))
    about = json.loads(arrays["fit"].tobytes())
    for change, message in (
        ({"format_version": 2}, "Upgrade nrmjax"),
        ({"theta": arrays["theta"][:3]}, "shape"),
        ({"fit": np.frombuffer(json.dumps(about | {"prior": 3}).encode(), "u1")}, "malformed"),
    ):
        np.savez(path, **arrays | change)
        with pytest.raises(nrmjax.InputError, match=message):
            nrmjax.load(path)
    choice_fit[0].responses.save(path)
    with pytest.raises(nrmjax.InputError, match="not a saved fit"):
        nrmjax.load(path)


def test_an_unconverged_fit_says_so_everywhere(choice_fit, tmp_path):
    with pytest.warns(nrmjax.NrmjaxWarning, match="did not converge"):
        nrmjax.fit(choice_fit[0].responses, max_steps=0, tolerance=1e-4).save(tmp_path / "fit.npz")
    fit = nrmjax.load(tmp_path)
    assert not fit.converged and "NOT CONVERGED" in repr(fit)
    for table in (fit.leaderboard, fit.items):
        with pytest.warns(nrmjax.NrmjaxWarning, match="did not converge"):
            assert table()["flags"].str.contains("did not converge").all()


def test_starting_from_an_earlier_fit_ends_in_the_same_place(choice_fit, monkeypatch):
    monkeypatch.setattr(refit, "_WORTH_PLACING", 0)
    data = choice_fit[0].responses
    old = nrmjax.fit(data.subset(llms=np.arange(13)[::-1], items=slice(30, None)))
    fit = nrmjax.fit(data, start=old)
    assert fit.converged and fit.prior == old.prior
    assert moved(fit.theta, nrmjax.fit(data, prior=old.prior)) < 0.1
    unlike = dataclasses.replace(data, items=np.char.add(data.items, "x"))
    assert nrmjax.fit(unlike, start=old).prior == choice_fit[1].prior
