"""`fit(optimizer=…)` under the default recipe."""

import jax
import numpy as np
import optax
import pytest

import nrmjax
from nrmjax.fitting.optimizer import DefaultLoss
from nrmjax.model.llm_nrm import POSITIVE

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


def check_same_minimum(found, newton):
    error = np.sqrt(np.diag(newton.theta_covariance))
    assert found.converged and found.settings["steps"] >= 100
    assert np.abs((found.theta - newton.theta) / error).max() < 0.1
    np.testing.assert_allclose(np.sqrt(np.diag(found.theta_covariance)), error, rtol=0.02)


@pytest.mark.slow
def test_the_loss_is_minus_the_log_posterior(probs_fit):
    fit, rng = probs_fit[1], np.random.default_rng(0)
    data, values = fit.responses, fit.model.parameters()
    raw = {name: np.log(x) if name in POSITIVE else x for name, x in values.items()}
    raw = {name: np.float32(x + rng.normal(0, 0.1, x.shape)) for name, x in raw.items()}

    def plain(raw):
        values = {name: jax.numpy.exp(x) if name in POSITIVE else x for name, x in raw.items()}
        return -nrmjax.log_posterior(nrmjax.LLMNRM.for_data(data, **values), data, fit.prior)

    fast = DefaultLoss.of(data, fit.observation_rule, fit.prior).__call__
    (ours, gradient), (theirs, autodiff) = (
        jax.jit(jax.value_and_grad(f))(raw) for f in (fast, plain)
    )
    assert ours == pytest.approx(float(theirs), rel=1e-5)
    for name, x in autodiff.items():
        np.testing.assert_allclose(gradient[name], x, atol=2e-4 * np.abs(x).max(), err_msg=name)


@pytest.mark.slow
def test_adam_reaches_newtons_minimum_and_errors(choice_fit):
    fit, adam = choice_fit[1], optax.adam(0.05)
    check_same_minimum(nrmjax.fit(fit.responses, optimizer=adam), fit)
    with pytest.warns(nrmjax.NrmjaxWarning, match="did not converge in 3 steps.*learning rate"):
        assert not nrmjax.fit(fit.responses, optimizer=adam, max_steps=3).converged


@pytest.mark.slow
@pytest.mark.parametrize("name", ["1pl", "3pl"])
def test_so_it_does_for_the_logistic_models(choice_fit, name):
    data, adam = choice_fit[0].responses, optax.adam(0.05)
    check_same_minimum(nrmjax.fit(data, model=name, optimizer=adam), nrmjax.fit(data, model=name))
    assert not nrmjax.fit(data, model=name, optimizer=adam, max_steps=1).converged


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"optimizer": "adam"}, "such as optax.adam"),
        ({"optimizer": optax.adam}, "such as optax.adam"),
        ({"optimizer": optax.adam(0.05), "abilities": "benchmark"}, "no optimizer"),
        ({"optimizer": optax.contrib.sophia(0.05), "recipe": "paper"}, "cannot be run.*obj_fn"),
    ],
)
def test_what_cannot_be_honoured_is_refused(choice_fit, how, message):
    with pytest.raises(nrmjax.InputError, match=message):
        nrmjax.fit(choice_fit[0].responses, **how)
