import functools
import re

import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive, init_to_median, log_likelihood

import nrmjax
from tests.manual import ROOT, examples

DOCS = ROOT / "docs" / "numpyro.md"
pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


@pytest.fixture(scope="module")
def small(choice_fit):
    simulation, _ = choice_fit
    return simulation.responses.subset(items=slice(60)), np.asarray(simulation.truth.theta)


@pytest.mark.slow
def test_the_documented_regression_finds_its_slope_and_gets_a_summary(small, choice_fit):
    data, theta = small
    (code,) = (block for block in examples(DOCS) if "theta_prior" in block)
    log_size = 22 + theta + 0.3 * np.random.default_rng(0).normal(size=len(theta))
    names = {"nrmjax": nrmjax, "data": data, "log_size": log_size}
    code = re.sub(r"num_(warmup|samples)=\d+", r"num_\1=40", code)
    exec(re.sub(r"\nlog_size = .*", "", code).replace("num_chains=4", "num_chains=1"), names)
    summary, mcmc = names["summary"], names["mcmc"]
    assert summary.draws.posterior["slope"].quantile(0.05) > 0
    assert not summary.converged and "num_chains=4" in summary.verdict
    assert summary.recipe == "paper" and not [x for x in summary.draws.posterior if "_raw" in x]

    board, draws = summary.leaderboard().set_index("model").loc[data.models], mcmc.get_samples()
    assert np.corrcoef(board["theta"], theta)[0, 1] > 0.8
    np.testing.assert_allclose(board["theta_se"], draws["theta"].std(0, ddof=1), 1e-3)
    np.testing.assert_allclose(summary.items()["c_B"], draws["intercepts"][..., 1].mean(0), 0, 1e-5)
    assert summary.predictive_check(data)["p_value"].between(0, 1).all()
    for arguments, message in (
        ((mcmc,), "together with nrmjax.fit"),
        ((mcmc, choice_fit[1]), "the fit of the responses that were sampled"),
    ):
        with pytest.raises(nrmjax.InputError, match=message):
            nrmjax.posterior_summary(*arguments)


@pytest.mark.slow
def test_the_default_summary_keeps_what_an_extension_observed(small):
    fit = nrmjax.fit(small[0])

    def model():
        theta = nrmjax.numpyro_model(fit).theta
        numpyro.sample("known", dist.Normal(theta[0], 0.02), obs=fit.theta[0] + 0.1)

    nuts = NUTS(model, init_strategy=init_to_median, max_tree_depth=6)
    mcmc = MCMC(nuts, num_warmup=100, num_samples=200, progress_bar=False)
    mcmc.run(jax.random.key(0))
    board = nrmjax.posterior_summary(mcmc, fit).leaderboard().set_index("model")
    board, errors = board.loc[small[0].models], np.sqrt(np.diag(fit.theta_covariance))
    assert board["theta_se"].iloc[0] < 0.04 < errors[0] / 4
    assert board["theta"].iloc[0] == pytest.approx(fit.theta[0] + 0.1, abs=0.03)
    assert np.median(board["theta_se"] / errors) == pytest.approx(1, 0.2)


@pytest.mark.slow
def test_one_site_holds_every_answers_term_whatever_its_weight():
    simulation = nrmjax.simulate(4, 10, kind="mixed", missing=0.1)
    data, values = simulation.responses, simulation.truth.parameters()
    model = functools.partial(nrmjax.numpyro_model, data, recipe="paper", gate=True)
    model = handlers.seed(functools.partial(model, probability_weight=9), 0)
    terms = jax.jit(lambda: log_likelihood(model, values, batch_ndims=0))()
    assert list(terms) == ["choice"]
    assert terms["choice"].sum() == pytest.approx(
        float(nrmjax.log_likelihood(simulation.truth, data)), 1e-5
    )


@pytest.mark.slow
def test_traced_answers_are_refused_with_the_cure(small):
    with pytest.raises(nrmjax.InputError, match="Bind them first"):
        jax.jit(handlers.seed(nrmjax.numpyro_model, 0))(small[0])


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_fit_settles_the_model_and_every_site_is_documented(probs_fit):
    model, found = handlers.seed(nrmjax.numpyro_model, 0), set()

    def run():
        for recipe in ("default", "paper"):  # ω is estimated inside a transformation
            trace = handlers.trace(model).get_trace(probs_fit[1], recipe=recipe)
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
        ({"recipe": "plain"}, "recipe is"),
        ({"recipe": "paper", "prior": nrmjax.Prior()}, "its own prior"),
        ({"recipe": "paper", "probability_weight": 0}, "above 0"),
        ({"prior": {"slope_sd": 1}}, "nrmjax.Prior"),
        ({"theta_prior": np.zeros(14)}, "distribution of 1 or 14"),
    ],
)
def test_bad_settings_are_refused(small, settings, message):
    with pytest.raises(nrmjax.InputError, match=message):
        handlers.seed(nrmjax.numpyro_model, 0)(small[0], **settings)
