import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit

from nrmjax.model.regression import logistic_regression


def test_each_set_gets_its_own_posterior_mode():
    rng = np.random.default_rng(0)
    design, weight = rng.normal(size=(30, 2)), rng.random((3, 30))
    credit = np.stack([rng.random(30), design[:, 0] > 0, np.ones(30)])
    mean, sd = np.array([1.0, -0.5]), np.array([2.0, 0.7])
    found = logistic_regression(design, credit, mean, sd, weight)[0]
    for ours, y, w in zip(found, credit, weight, strict=True):

        def loss(x, y=y, w=w):
            fit = y * log_expit(design @ x) + (1 - y) * log_expit(-design @ x)
            return (((x - mean) / sd) ** 2).sum() / 2 - w @ fit

        np.testing.assert_allclose(ours, minimize(loss, mean).x, atol=1e-3)
