import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import nrmjax
from nrmjax.model.fleet.rasch import fit_rasch
from nrmjax.model.observation import ObservationRule


def test_it_is_scipys_mode_and_its_influence_is_that_of_leaving_an_item_out():
    data = nrmjax.simulate(8, 200, kind="choice", missing=0.2).responses
    weight, rule = np.linspace(0.3, 1, 8), ObservationRule()

    def loss(x):
        t, b = x[:8], x[8:]
        z = t[:, None] + b
        each = (data.answered * np.logaddexp(0, z) - data.correct * z).sum(1)
        residual = weight[:, None] * (data.answered * expit(z) - data.correct)
        gradient = [residual.sum(1) + weight * (expit(t) - 0.5), residual.sum(0) + b / 4]
        return weight @ (each + np.logaddexp(0, t) - t / 2) + b @ b / 8, np.concatenate(gradient)

    fit = fit_rasch(data, rule, weight)
    best = minimize(loss, np.zeros(208), jac=True, method="L-BFGS-B", tol=1e-14).x
    np.testing.assert_allclose(fit.ability, best[:8], atol=1e-3)

    change = fit.ability - fit_rasch(data.subset(items=slice(1, None)), rule, weight).ability
    influence = fit.influence(data, rule, np.array([0]))[0][:, 0]
    np.testing.assert_allclose(influence, change, atol=0.1 * np.abs(change).max())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("copies", [100, 1000])
def test_it_reaches_the_mode_in_a_fleet_of_thousands(seed, copies):
    """A weight stands for copies of an LLM, which leave the common shift barely determined."""
    data = nrmjax.simulate(20, 6000, kind="choice", model="no-gate", seed=seed).responses
    fit = fit_rasch(data, ObservationRule(), np.full(20, float(copies)))
    t, b = fit.ability, fit.easiness
    residual = data.correct - expit(t[:, None] + b)
    assert np.abs((residual.sum(1) + 0.5 - expit(t)) / fit.information).max() < 1e-3
    # At the mode, the two priors' pulls on the shift balance.
    assert copies * (expit(t) - 0.5).sum() == pytest.approx(b.sum() / 4, abs=1e-3 * b.size / 4)


def test_it_says_so_if_it_stops_short(monkeypatch):
    monkeypatch.setattr("nrmjax.model.fleet.rasch._MAX_STEPS", 1)
    data = nrmjax.simulate(8, 200, kind="choice").responses
    with pytest.warns(nrmjax.NrmjaxWarning, match="did not converge"):
        fit_rasch(data, ObservationRule(), np.ones(8))
