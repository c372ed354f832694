import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import nrmjax
from nrmjax.model.fleet import facts
from nrmjax.model.fleet.relatives import Kinship, find_relatives
from nrmjax.model.observation import ObservationRule
from tests import designs

RULE = ObservationRule()


def measured(data):
    return facts.measure_fleet(data, RULE, Kinship.unrelated(data.n_llms))


def joint_mode(data):
    """The same equations, as one convex problem in float64 for SciPy."""
    kept = data.answered.sum(0) > 1
    seen, n = data.answered[:, kept], data.n_llms
    count, slope = seen.sum(1, keepdims=True), seen.sum(0) / (seen.sum(0) - 1)
    credit = (count * data.credit[:, kept] + 0.5) / (count + 1)

    def loss(x):
        z = slope * x[:n, None] + x[n:]
        residual = seen * (expit(z) - credit)
        value = (seen * (np.logaddexp(0, z) - credit * z) / slope).sum() + x[:n] @ x[:n] / n / 2
        return value, np.append(residual.sum(1) + x[:n] / n, residual.sum(0) / slope)

    options = {"maxiter": 5000, "maxcor": 30, "ftol": 0, "gtol": 1e-7}
    t = minimize(loss, np.zeros(n + kept.sum()), jac=True, method="L-BFGS-B", options=options).x[:n]
    return t - t.mean()


@pytest.mark.parametrize(
    ("design", "n_llms", "link"),
    [("blocks", 12, 2), ("staircase", 12, None), ("crashed", 12, None), ("chain", 60, None)],
)
def test_it_is_scipys_mode(design, n_llms, link):
    rng = np.random.default_rng(n_llms)
    data = designs.cut(designs.simulated(rng, n_llms, 30, link), design, rng).data
    np.testing.assert_allclose(measured(data).fleet.rasch, joint_mode(data), atol=0.01)


@pytest.mark.slow
def test_more_soft_modes_than_were_sought_are_found(monkeypatch):
    monkeypatch.setattr(facts, "MODES", 4)
    data = designs.simulated(np.random.default_rng(0), 60, 60).data
    item = np.arange(data.n_items)
    data = data.subset(cells=(item % 45 == 0) | (item % 12 == np.arange(60)[:, None] // 5))
    found = measured(data)
    assert (np.asarray(found.rasch.stiffness) < 0.5).sum() >= 11
    np.testing.assert_allclose(found.fleet.rasch, joint_mode(data), atol=0.01)


@pytest.mark.slow
def test_weights_are_copies_of_items():
    rng = np.random.default_rng(0)
    data = designs.cut(designs.simulated(rng, 12, 30), "chain", rng).data
    picked = rng.integers(data.n_items, size=data.n_items)
    weighted = measured(data).fleet.reweighted(
        data, jnp.array(np.bincount(picked, minlength=data.n_items)[None], float)
    )
    copies = dataclasses.replace(data.subset(items=picked), items=data.items)
    np.testing.assert_allclose(weighted.rasch, joint_mode(copies), atol=0.01)


@pytest.mark.slow
def test_it_says_so_if_it_stops_short(monkeypatch):
    monkeypatch.setattr("nrmjax.model.fleet.rasch._MAX_STEPS", 1)
    with pytest.warns(nrmjax.NrmjaxWarning, match="did not converge"):
        measured(nrmjax.simulate(7, 200, kind="choice").responses)


@pytest.mark.parametrize("seed", range(3))
def test_llms_that_are_nearly_always_right_are_no_relatives(seed):
    rng = np.random.default_rng(seed)
    right = rng.random((12, 2000)) < np.linspace(0.985, 0.999, 12)[:, None]
    kinship = find_relatives(designs.responses(right, rng), RULE)
    assert kinship.weight.sum() > 11.5 and not kinship.resemblance.any()
