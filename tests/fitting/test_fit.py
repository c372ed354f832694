import dataclasses
import json

import jax
import jax.flatten_util
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import nrmjax
from nrmjax.fitting.default import fit_default
from nrmjax.model.llm_nrm import Switches
from nrmjax.model.observation import ObservationRule

pytestmark = pytest.mark.filterwarnings("ignore:At chance")


def errors(fit):
    return np.sqrt(np.diag(fit.theta_covariance))


def moved(theta, fit):
    return np.abs((theta - fit.theta) / errors(fit)).max()


def test_recovers_the_truth_as_well_as_accuracy_in_the_gauge(choice_fit, probs_fit):
    for simulation, fit in (choice_fit, probs_fit):
        assert fit.converged
        with_truth = np.corrcoef([simulation.truth.theta, fit.theta, fit.responses.accuracy])[0]
        assert with_truth[1] > with_truth[2] - 0.02
        share = fit.weights / fit.weights.sum()
        assert (share @ fit.theta, share @ fit.theta**2) == pytest.approx((0, 1), abs=1e-5)
        assert share @ fit.model.sharpness**2 == pytest.approx(1, abs=1e-5)
        for centred, axis in (
            (fit.model.position_bias * share[:, None], 0),
            (fit.model.position_bias, 1),
            (fit.model.slopes, 1),
        ):
            np.testing.assert_allclose(centred.sum(axis), 0, atol=2e-3)
    assert choice_fit[1].model.fallback is None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:θ has no tether")
@pytest.mark.parametrize("tether", [None, 0])
def test_is_the_minimum_that_scipy_finds_for_the_manuals_formula(choice_fit, tether):
    """At the shipped defaults, in a fleet that has a relative."""
    data = choice_fit[0].responses
    choice = np.concatenate([data.choice[:13], data.choice[:1]])
    choice[13, ::7] = data.choice[13, ::7]
    data = nrmjax.Responses.from_arrays(choice=choice, key=data.key)
    given = None if tether is None else nrmjax.Prior(position_mean=(0.2, 0, 0, 0))
    fit, lead = nrmjax.fit(data, prior=given, tether=tether), np.eye(4)[data.key] - 0.25
    prior, fleet, w = fit.prior, fit.prior.fleet, fit.weights
    share, place = w / w.sum(), prior.position_mean - np.mean(prior.position_mean)
    t = (fleet.rasch - share @ fleet.rasch) / fleet.scale
    assert w[0] < 0.65
    zeros = {
        "t": t,
        "s": np.zeros(14),
        "d": np.zeros((14, 4)),
        "a": lead,
        "c": lead,
    }
    with jax.enable_x64():
        start, unravel = jax.flatten_util.ravel_pytree(zeros)

        def parameters(x):
            v = unravel(x)
            s, theta = jax.numpy.exp(v["s"]), v["t"] - share @ v["t"]
            return {
                "theta": theta / (share @ theta**2) ** 0.5 if tether == 0 else theta,
                "sharpness": s / (share @ s**2) ** 0.5,
                "position_bias": v["d"] - share @ v["d"],
                "slopes": v["a"],
                "intercepts": v["c"],
            }

        def objective(x):
            p = parameters(x)
            z = (
                (p["slopes"] - prior.slope_mean * lead) / prior.slope_sd,
                (p["intercepts"] - prior.intercept_mean * lead - place) / prior.intercept_sd,
                w**0.5 * jax.numpy.log(p["sharpness"]) / prior.sharpness_sd,
                w[:, None] ** 0.5 * p["position_bias"] / prior.position_bias_sd,
                (10 * w * fleet.information) ** 0.5 * fleet.scale * (p["theta"] - t)
                if tether is None
                else w**0.5 * p["theta"],
            )
            log_probs = nrmjax.LLMNRM.for_data(data, **p).log_probs()
            picked = (log_probs * (choice[..., None] == np.arange(4))).sum((1, 2))
            return sum((x**2).sum() for x in z) / 2 - w @ picked

        function = jax.jit(jax.value_and_grad(objective))
        best = minimize(function, start, jac=True, method="L-BFGS-B", tol=1e-12)
        if tether == 0:  # It then has several minima, and the fit's must be no worse.
            m = fit.model
            ours = m.theta, np.log(m.sharpness), m.position_bias, m.slopes, m.intercepts
            near = jax.flatten_util.ravel_pytree(dict(zip("tsdac", ours, strict=True)))[0]
            near = np.asarray(near, float) + np.random.default_rng(0).normal(0, 0.05, near.size)
            other, best = best, minimize(function, near, jac=True, method="L-BFGS-B", tol=1e-12)
            assert best.fun < other.fun + 0.01
        assert moved(np.asarray(parameters(best.x)["theta"]), fit) < 0.1


def test_order_and_tolerance_do_not_matter(choice_fit):
    data, fit, rng = choice_fit[0].responses, choice_fit[1], np.random.default_rng(0)
    llms, items = rng.permutation(14), rng.permutation(600)
    assert moved(nrmjax.fit(data.subset(llms=llms, items=items)).theta[np.argsort(llms)], fit) < 0.1
    assert moved(nrmjax.fit(data, tolerance=2e-4).theta, fit) < 0.25


def test_a_mirrored_start_ends_in_the_same_place(choice_fit):
    fit = choice_fit[1]
    found = fit_default(
        fit.responses,
        ObservationRule(),
        Switches(),
        tether=fit.prior.tether,
        start={"theta": -fit.theta},
    )
    assert moved(found.parameters["theta"], fit) < 0.25


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:θ has no tether")
@pytest.mark.parametrize("tether", [None, 3, pytest.param(0, marks=pytest.mark.slow)])
def test_errors_match_the_spread_over_other_items(tether):
    data = nrmjax.simulate(14, 12 * 600, kind="choice", model="no-gate").responses
    fits = [nrmjax.fit(data.subset(items=slice(n, None, 12)), tether=tether) for n in range(12)]
    spread = np.var([fit.theta for fit in fits], 0, ddof=1)
    assert 0.8 < np.mean(spread / np.mean([errors(fit) ** 2 for fit in fits], 0)) ** 0.5 < 1.2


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
        ({"format_version": 99}, "Upgrade nrmjax"),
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


@pytest.mark.slow
def test_starting_from_an_earlier_fit_ends_in_the_same_place(choice_fit):
    data = choice_fit[0].responses
    old = nrmjax.fit(data.subset(llms=np.arange(13)[::-1], items=slice(30, None)))
    fit = nrmjax.fit(data, start=old)
    assert fit.converged and fit.prior.intercept_sd == old.prior.intercept_sd
    given = nrmjax.fit(data, prior=fit.prior)
    assert given.prior == fit.prior and moved(fit.theta, given) < 0.1
    unlike = dataclasses.replace(data, items=np.char.add(data.items, "x"))
    with pytest.warns(nrmjax.NrmjaxWarning, match="could not serve"):
        assert nrmjax.fit(unlike, start=old).prior == choice_fit[1].prior


def test_a_given_prior_keeps_its_numbers_and_a_standard_scale(choice_fit):
    prior = nrmjax.Prior(slope_sd=1.2)
    fit = nrmjax.fit(choice_fit[0].responses, prior=prior)
    assert fit.converged and fit.prior == prior
    assert np.average(fit.theta**2, weights=fit.weights) == pytest.approx(1)
    assert nrmjax.fit(fit.responses, prior=prior, tether=5).prior.tether == 5


def test_an_llmnrm_is_a_start_for_the_default_fit(choice_fit):
    fit = choice_fit[1]
    start = dataclasses.replace(fit.model, theta=fit.model.theta[::-1])
    again = nrmjax.fit(fit.responses, model=start)
    assert moved(again.theta, fit) < 0.25 and again.settings["model"] == "no-gate"


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"model": "2pl", "prior": nrmjax.Prior()}, "'2pl' takes no prior"),
        ({"model": "2pl", "anchor": True}, "takes no anchor"),
        ({"model": "sd-ir", "start": True}, "takes no start"),
        ({"model": "psn-irt", "tolerance": 0.1}, "takes no tolerance"),
        ({"model": "3pl", "tether": 2}, "takes no tether"),
        ({"model": "bock-hard", "gate": True}, "no gate to open"),
        ({"recipe": "paper", "tether": 3}, "paper's recipe takes no tether"),
        ({"gate": "ajar"}, "gate is True"),
        ({"tether": "firm"}, "tether is 0 or more"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(choice_fit, how, message):
    how = {k: choice_fit[1] if k in ("anchor", "start") else v for k, v in how.items()}
    with pytest.raises(nrmjax.InputError, match=message):
        nrmjax.fit(choice_fit[0].responses, **how)


@pytest.mark.slow
def test_bock_hard_honours_a_prior(probs_fit):
    prior = nrmjax.Prior(slope_sd=0.05)
    assert nrmjax.fit(probs_fit[0].responses, model="bock-hard", prior=prior).prior == prior
