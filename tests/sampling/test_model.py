import re

import jax
import numpy as np
import numpyro
import pytest
from numpyro import handlers
from numpyro.infer import SVI, Predictive, Trace_ELBO, autoguide, init_to_median

import nrmjax
from tests.manual import ROOT, examples

DOCS = ROOT / "docs" / "posterior.md"


@pytest.fixture(scope="module")
def small(choice_fit):
    simulation, _ = choice_fit
    return simulation.responses.subset(items=slice(60)), np.asarray(simulation.truth.theta)


def test_the_documented_regression_finds_its_slope(small):
    data, theta = small
    (code,) = (block for block in examples(DOCS) if "theta_prior" in block)
    log_size = 22 + theta + 0.3 * np.random.default_rng(0).normal(size=len(theta))
    names = {"nrmjax": nrmjax, "data": data, "log_size": log_size}
    exec(re.sub(r"num_(warmup|samples)=\d+", r"num_\1=50", code), names)
    draws = names["mcmc"].get_samples()
    assert np.quantile(draws["slope"], 0.05) > 0
    assert np.corrcoef(draws["theta"].mean(0), theta)[0, 1] > 0.75


def test_svi_recovers_theta(small):
    data, theta = small
    guide = autoguide.AutoNormal(nrmjax.numpyro_model, init_loc_fn=init_to_median)
    svi = SVI(nrmjax.numpyro_model, guide, numpyro.optim.Adam(0.03), Trace_ELBO())
    result = svi.run(jax.random.key(0), 300, data, progress_bar=False)
    assert np.corrcoef(guide.median(result.params)["theta_raw"], theta)[0, 1] > 0.75


def test_prior_predictive_answers_follow_the_drawn_parameters(small):
    data, _ = small
    predictive = Predictive(nrmjax.numpyro_model, num_samples=100)
    draws = jax.tree.map(
        np.asarray, jax.jit(lambda key: predictive(key, data, observe=False))(jax.random.key(0))
    )
    theta, a, c = draws["theta"][:, :, None, None], draws["slopes"], draws["intercepts"]
    logits = theta * a[:, None] + c[:, None] + draws["position_bias"][:, :, None]
    odds = np.exp(draws["sharpness"][:, :, None, None] * logits)
    probs = odds / odds.sum(-1, keepdims=True)
    chosen = np.take_along_axis(probs, draws["choice"][..., None], -1)
    assert chosen.mean() == pytest.approx((probs**2).sum(-1).mean(), abs=0.004)
    np.testing.assert_allclose(draws["theta"].std(1), 1, 1e-5)


def test_every_site_is_documented(small):
    model = handlers.seed(nrmjax.numpyro_model, 0)
    found = set()

    def run():
        trace = handlers.trace(model).get_trace(small[0], gate=True)
        found.update(name for name, site in trace.items() if site["type"] != "plate")

    jax.eval_shape(run)
    assert len(found) == 17
    assert [name for name in found if f"`{name}`" not in DOCS.read_text(encoding="utf-8")] == []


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
