"""Each baseline recovers its own simulated parameters, and the 2PL agrees with R mirt."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import nrmjax
from benchmarks.mirt_2pl import answers
from nrmjax import InputError, NrmjaxWarning, Responses
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
N_LLMS, N_ITEMS = 400, 128


def correlation(x, y):
    return np.corrcoef(np.ravel(x), np.ravel(y))[0, 1]


def responses(right):
    return Responses.from_arrays(choice=1 - right.astype(int), key=np.zeros(right.shape[1], int))


def logistic(n_parts, rng, n_llms=N_LLMS, n_items=N_ITEMS, theta=None):
    if theta is None:  # floors and ceilings show only in LLMs far from an item's difficulty
        theta = rng.uniform(-3, 3, n_llms) if n_parts > 2 else rng.normal(size=n_llms)
    a = rng.uniform(0.7, 3, n_items) if n_parts > 1 else np.ones(n_items)
    b = rng.normal(0, 0.7, n_items)
    c = rng.uniform(0, 0.4, n_items) * (n_parts > 2)
    d = 1 - rng.uniform(0, 0.3, n_items) * (n_parts > 3)
    p = c + (d - c) * expit(a * (theta[:, None] - b))
    return responses(rng.random(p.shape) < p), p, {"theta": theta, "a": a, "b": b, "c": c, "d": d}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "recipe", "n_parts"),
    [
        *((f"{n}pl", recipe, n) for n in range(1, 5) for recipe in ("default", "paper")),
        ("deep-irt", "default", 1),
        ("psn-irt", "paper", 4),
    ],
)
def test_logistic_models_recover_their_parameters(name, recipe, n_parts):
    data, p, true = logistic(n_parts, np.random.default_rng(0))
    fit = nrmjax.fit(data, model=name, recipe=recipe)
    model = fit.model
    assert fit.converged == (recipe == "default")
    assert pd.Series(fit.theta).corr(pd.Series(true["theta"]), "spearman") > 0.95
    assert np.abs(fit.predict()[..., 0] - p).mean() < 0.055
    assert correlation(model.difficulty(), true["b"]) > (0.95 if n_parts < 3 else 0.7)
    if n_parts == 2:
        assert correlation(model.discrimination(), true["a"]) > 0.9
    if n_parts > 2 and name != "psn-irt":
        assert correlation(model.floor, true["c"]) > 0.5
    if name == "4pl":
        assert correlation(model.ceiling, true["d"]) > 0.5
    if recipe == "default":
        assert (fit.theta.mean(), fit.theta.std()) == pytest.approx((0, 1), abs=1e-5)


@pytest.mark.slow
def test_bounded_deep_irt_recovers_its_parameters():
    rng = np.random.default_rng(0)
    theta, beta = rng.uniform(-0.8, 0.8, N_LLMS), rng.uniform(-0.9, 0.9, N_ITEMS)
    data = responses(rng.logistic(size=(N_LLMS, N_ITEMS)) < 3 * theta[:, None] - beta)
    model = nrmjax.fit(data, model="deep-irt-bounded", recipe="paper").model
    assert np.abs(model.theta - theta).mean() < 0.08
    assert np.abs(model.intercept + beta).mean() < 0.15


@pytest.mark.slow
def test_beta3_recovers_its_parameters():
    rng = np.random.default_rng(0)
    theta, delta = rng.uniform(0.2, 0.8, (N_LLMS, 1)), rng.uniform(0.25, 0.75, N_ITEMS)
    a = rng.uniform(0.4, 1.2, N_ITEMS)
    x = rng.beta((theta / delta) ** a, ((1 - theta) / (1 - delta)) ** a)
    data = Responses.from_arrays(probs=np.stack([x, 1 - x], -1), key=np.zeros(N_ITEMS, int))
    model = nrmjax.fit(data, model="beta3-irt", recipe="paper").model
    assert np.abs(expit(model.theta) - theta[:, 0]).mean() < 0.04
    assert np.abs(expit(model.difficulty()) - delta).mean() < 0.04
    assert correlation(model.slope, a) > 0.9


@pytest.mark.slow
def test_sd_ir_recovers_its_parameters(tmp_path):
    rng = np.random.default_rng(0)
    theta, signal = rng.normal(size=(N_LLMS, 1, 1)), rng.uniform(1, 4, (N_ITEMS, 1))
    b = rng.normal(size=(N_ITEMS, 3))
    p = expit(theta) * softmax(b + signal * [1, 0, 0], 1) + expit(-theta) * softmax(b, 1)
    data = Responses.from_arrays(probs=p, key=np.zeros(N_ITEMS, int))
    nrmjax.fit(data, model="sd-ir").save(tmp_path / "fit.npz")
    fit = nrmjax.load(tmp_path / "fit.npz")
    assert fit.converged
    assert correlation(fit.theta, theta) > 0.97
    assert correlation(fit.model.signal, signal) > 0.85
    assert correlation(fit.model.plausibility, b - b.mean(1, keepdims=True)) > 0.97


@pytest.mark.slow
def test_sd_ir_gives_unlisted_options_their_share():
    data = reference.censor(nrmjax.simulate(8, 60).responses, range(8), top=2)
    fit = nrmjax.fit(data, model="sd-ir", max_steps=0)
    prior = 0.5 * (fit.theta**2).sum()
    assert fit.settings["loss"] == pytest.approx(prior - nrmjax.log_likelihood(fit.model, data))


@pytest.mark.parametrize(("name", "recipe"), [("4pl", "default"), ("2pl", "paper")])
def test_partial_credit_is_not_rounded(name, recipe):
    rng = np.random.default_rng(0)
    p = expit(0.2 * np.linspace(-1, 1, 8)[:, None] + rng.uniform(0.5, 1.5, 60))  # all round to 1
    arrays = {"choice": np.zeros(p.shape, int), "key": np.zeros(60, int), "partial": p}
    data = Responses.from_arrays(**arrays, n_options=2, scored=np.ones(60, bool))
    fit = nrmjax.fit(data, model=name, recipe=recipe)
    assert np.abs(fit.predict()[..., 0] - p).mean() < 0.06
    assert correlation(fit.theta, np.arange(8)) > 0.95


def test_copies_of_an_item_in_one_cluster_do_not_narrow_the_errors():
    right = logistic(2, np.random.default_rng(0), 12, 200)[0].correct.repeat(4, 1)
    info = {"cluster": np.arange(800) // 4}
    clustered = Responses.from_arrays(choice=1 - right, key=np.zeros(800, int), item_info=info)
    fits = (nrmjax.fit(data, model="1pl") for data in (clustered, responses(right)))
    assert np.divide(*(np.trace(f.theta_covariance) for f in fits)) == pytest.approx(4, rel=0.1)


@pytest.mark.slow
def test_bock_recovers_its_parameters_from_either_channel():
    simulation = nrmjax.simulate(100, N_ITEMS, n_options=3, model="bock", kind="mixed", noise=0)
    soft = nrmjax.fit(simulation.responses, model="bock", recipe="paper")
    for name in ("theta", "slopes", "intercepts"):
        assert correlation(getattr(soft.model, name), getattr(simulation.truth, name)) > 0.9
    how = {"recipe": "paper", "max_steps": 50}
    hard = nrmjax.fit(simulation.responses, model="bock-hard", **how)
    choices = nrmjax.fit(simulation.responses.as_choices(), model="bock", **how)
    np.testing.assert_array_equal(hard.predict(), choices.predict())


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_2pl_agrees_with_mirt(recipe):
    mirt = pd.read_csv(Path(__file__).with_name("mirt_2pl.csv"), comment="#")
    fit = nrmjax.fit(responses(answers()), model="2pl", recipe=recipe)
    slope = np.asarray(fit.model.slope)
    intercept = np.asarray(fit.model.intercept) + slope * fit.theta.mean()
    assert correlation(slope, mirt["a1"]) > 0.995
    # A joint mode standardises estimates of θ, noise and all, so slopes are a little steeper.
    assert np.mean(slope * fit.theta.std() / mirt["a1"]) == pytest.approx(1.03, abs=0.04)
    assert np.abs(intercept - mirt["d"]).max() < 0.12


@pytest.mark.slow
@pytest.mark.parametrize("n_parts", [1, 2, 3])
def test_standard_errors_match_the_spread_over_banks(n_parts):
    rng, theta = np.random.default_rng(0), np.linspace(-1.7, 1.7, 16)
    banks = (logistic(n_parts, rng, n_items=500, theta=theta)[0] for _ in range(12))
    fits = [nrmjax.fit(data, model=f"{n_parts}pl") for data in banks]
    spread = np.var([fit.theta for fit in fits], 0, ddof=1).mean()
    claimed = np.mean([np.diag(fit.theta_covariance) for fit in fits])
    assert np.sqrt(spread / claimed) == pytest.approx(1, abs=0.2)


@pytest.mark.slow
def test_a_saved_baseline_loads_as_it_was(tmp_path):
    data = nrmjax.simulate(12, 60, n_options=[2, 5], missing=0.2).responses
    fit = nrmjax.fit(data, model="3pl")
    fit.save(tmp_path / "fit.npz")
    loaded = nrmjax.load(tmp_path / "fit.npz")
    np.testing.assert_array_equal(loaded.predict(), fit.predict())
    pd.testing.assert_frame_equal(loaded.leaderboard(), fit.leaderboard())


def test_an_unfinished_fit_says_so():
    data = nrmjax.simulate(12, 60).responses
    with pytest.warns(NrmjaxWarning, match="did not converge in 1 steps"):
        assert not nrmjax.fit(data, model="2pl", max_steps=1).converged


def test_unknown_models_are_refused():
    data = nrmjax.simulate(12, 60).responses
    with pytest.raises(InputError, match=r"Did you mean '2pl'\? The names are llm-nrm, .* sd-ir"):
        nrmjax.fit(data, model="2PL")
    with pytest.raises(InputError, match="an instance of a subclass"):
        nrmjax.fit(data, model=nrmjax.LLMNRM)
