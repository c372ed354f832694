"""`find_mode`: pure, and the mode of `log_posterior` under any weights."""

import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest

import nrmjax

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


def errors(fit):
    return np.sqrt(np.diag(fit.theta_covariance))


def neutral(model):
    values = {name: 0 * x for name, x in model.parameters().items()}
    values |= {name: values[name] + 1 for name in ("sharpness", "gate_slope") if name in values}
    return dataclasses.replace(model, **values)


@pytest.mark.slow
def test_it_finds_the_fit_from_nothing(choice_fit):
    fit = choice_fit[1]
    model, converged = nrmjax.find_mode(neutral(fit.model), fit.responses, fit.prior)
    assert converged and (np.abs(model.theta - fit.theta) < 0.1 * errors(fit)).all()
    np.testing.assert_allclose(model.slopes, fit.model.slopes, atol=0.03)
    assert not nrmjax.find_mode(neutral(fit.model), fit.responses, fit.prior, max_steps=1)[1]


@pytest.mark.slow
def test_a_vmapped_bootstrap_gives_the_fits_errors(probs_fit):
    fit, data = probs_fit[1], probs_fit[1].responses
    counts = np.random.default_rng(0).multinomial(600, np.full(600, 1 / 600), 40)
    models, converged = jax.vmap(lambda w: nrmjax.find_mode(fit.model, data, fit.prior, w))(counts)
    assert converged.all()
    assert 0.85 < np.median(np.std(models.theta, 0, ddof=1) / errors(fit)) < 1.15


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(600,), (14, 600)])
def test_it_is_the_mode_of_the_weighted_log_posterior(choice_fit, shape):
    fit, data = choice_fit[1], choice_fit[1].responses
    weights = np.random.default_rng(1).integers(4 - len(shape), size=shape)
    model = nrmjax.find_mode(fit.model, data, fit.prior, weights, tolerance=0.005)[0]
    slope = jax.jit(jax.grad(lambda m: nrmjax.log_posterior(m, data, fit.prior, weights=weights)))
    before, after = slope(fit.model), slope(model)
    for name in ("theta", "sharpness", "position_bias", "slopes", "intercepts"):
        assert np.abs(getattr(after, name)).max() < 0.02 * np.abs(getattr(before, name)).max()


def test_a_fold_sees_nothing_of_its_hidden_answers(choice_fit):
    fit, data = choice_fit[1], choice_fit[1].responses
    train = np.random.default_rng(2).random(data.choice.shape) < 0.8
    wrong = np.where(train | ~data.answered, data.choice, (data.key + 1) % 4).astype(np.int8)
    found = [
        nrmjax.find_mode(neutral(fit.model), answers, fit.prior, train)[0]
        for answers in (data, dataclasses.replace(data, choice=wrong))
    ]
    np.testing.assert_array_equal(found[0].theta, found[1].theta)
    np.testing.assert_array_equal(found[0].intercepts, found[1].intercepts)


@pytest.mark.slow
def test_an_anchored_fit_has_its_own_log_posterior_and_mode(choice_fit):
    old = choice_fit[1]
    stretched = dataclasses.replace(old, model=old.model.rescaled(2.0, 0.7))
    fit = nrmjax.fit(old.responses, anchor=stretched)
    assert fit.theta.mean() == pytest.approx(0.7, abs=0.05)
    ours, plain = (nrmjax.log_posterior(x.model, old.responses, x.prior) for x in (fit, old))
    assert ours == pytest.approx(plain, abs=0.5)
    model = nrmjax.find_mode(fit.model, old.responses, fit.prior)[0]
    assert (np.abs(model.theta - fit.theta) < 0.1 * errors(fit)).all()


@pytest.mark.slow
def test_it_can_be_jitted_in_a_fresh_process(choice_fit, tmp_path):
    choice_fit[1].save(tmp_path / "fit.npz")
    program = f"""
import jax, nrmjax
made = nrmjax.simulate(4, 9)
assert jax.jit(lambda m, d: nrmjax.log_likelihood(m, d))(made.truth, made.responses) < 0
fit = nrmjax.load({str(tmp_path / "fit.npz")!r})
model, converged = jax.jit(nrmjax.find_mode)(fit.model, fit.responses, fit.prior)
assert converged and abs(model.theta - fit.theta).max() < 0.02
"""
    subprocess.run([sys.executable, "-c", program], check=True)
