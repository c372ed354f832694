import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

import nrmjax
from nrmjax.models.fleet.rasch import fit_rasch
from nrmjax.models.observation import ObservationRule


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
