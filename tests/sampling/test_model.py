import dataclasses
import functools
import re

import jax
import numpy as np
import numpyro
import pytest
from numpyro import handlers
from numpyro.infer import SVI, Predictive, Trace_ELBO, autoguide, init_to_median

import nrmjax
from tests.manual import ROOT, examples

DOCS = ROOT / "docs" / "extend.md"
pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


@pytest.fixture(scope="module")
def small(choice_fit):
    simulation, _ = choice_fit
    return simulation.responses.subset(items=slice(60)), np.asarray(simulation.truth.theta)


def test_the_documented_regression_finds_its_slope_and_gets_a_summary(small, choice_fit):
    data, theta = small
    (code,) = (block for block in examples(DOCS) if "theta_prior" in block)
    log_size = 22 + theta + 0.3 * np.random.default_rng(0).normal(size=len(theta))
    names = {"nrmjax": nrmjax, "data": data, "log_size": log_size}
    code = re.sub(r"num_(warmup|samples)=\d+", r"num_\1=40", code)
    exec(code.replace("num_chains=4", "num_chains=1"), names)
    summary, fit, mcmc = names["summary"], names["fit"], names["mcmc"]
    assert summary.draws.posterior["slope"].quantile(0.05) > 0
    assert not summary.converged and "num_chains=4" in summary.verdict

    board = summary.leaderboard().set_index("model").loc[data.models]
    assert np.corrcoef(board["theta"], fit.theta)[0, 1] > 0.9
    np.testing.assert_allclose(board["theta_se"] ** 2, np.diag(fit.theta_covariance), 1e-4)
    draws = mcmc.get_samples()
    np.testing.assert_array_equal(summary.draws.raw_posterior["theta"][0], draws["theta"])
    np.testing.assert_allclose(summary.items()["c_B"], draws["intercepts"][..., 1].mean(0), 0, 1e-5)
    assert summary.predictive_check(data)["p_value"].between(0, 1).all()
    for arguments, message in (
        ((mcmc,), "together with nrmjax.fit"),
        ((mcmc, choice_fit[1]), "the fit of the responses that were sampled"),
    ):
        with pytest.raises(nrmjax.InputError, match=message):
            nrmjax.posterior_summary(*arguments)


def test_svi_with_traced_answers_recovers_theta_and_refuses_other_answers(small):
    data, theta = small
    guide = autoguide.AutoNormal(nrmjax.numpyro_model, init_loc_fn=init_to_median)
    svi = SVI(nrmjax.numpyro_model, guide, numpyro.optim.Adam(0.03), Trace_ELBO())
    state, update = jax.jit(lambda key: svi.init(key, data))(jax.random.key(0)), jax.jit(svi.update)
    for _ in range(200):
        state, _ = update(state, data)
    found = guide.median(svi.get_params(state))["theta_raw"]
    assert np.corrcoef(found, theta)[0, 1] > 0.75
    with pytest.raises(Exception, match="Bind them first"):
        other = dataclasses.replace(data, choice=data.choice[::-1])
        jax.block_until_ready(update(state, other))


def test_prior_predictive_answers_follow_the_drawn_parameters(small):
    predictive = Predictive(nrmjax.numpyro_model, num_samples=100)
    draw = jax.jit(functools.partial(predictive, data=small[0], observe=False))
    draws = jax.device_get(draw(jax.random.key(0)))
    theta, a, c = draws["theta"][:, :, None, None], draws["slopes"], draws["intercepts"]
    logits = theta * a[:, None] + c[:, None] + draws["position_bias"][:, :, None]
    odds = np.exp(draws["sharpness"][:, :, None, None] * logits)
    probs = odds / odds.sum(-1, keepdims=True)
    chosen = np.take_along_axis(probs, draws["choice"][..., None], -1)
    assert chosen.mean() == pytest.approx((probs**2).sum(-1).mean(), abs=0.004)


def test_a_fit_settles_the_model_and_every_site_is_documented(probs_fit):
    model, found = handlers.seed(nrmjax.numpyro_model, 0), set()

    def run():
        trace = handlers.trace(model).get_trace(probs_fit[1])
        found.update(name for name, site in trace.items() if site["type"] != "plate")

    jax.eval_shape(run)
    assert ("fallback_raw" in found) == probs_fit[1].model.switches.gate
    assert [name for name in found if f"`{name}`" not in DOCS.read_text(encoding="utf-8")] == []
    with pytest.raises(nrmjax.InputError, match="A fit settles"):
        model(probs_fit[1], gate=False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "2pl"}, "model must be one of"),
        ({"model": "bock", "gate": True}, "no gate"),
        ({"prior": {"slope_sd": 1}}, "nrmjax.Prior"),
        ({"theta_prior": np.zeros(14)}, "distribution of 1 or 14"),
    ],
)
def test_bad_settings_are_refused(small, settings, message):
    with pytest.raises(nrmjax.InputError, match=message):
        handlers.seed(nrmjax.numpyro_model, 0)(small[0], **settings)
