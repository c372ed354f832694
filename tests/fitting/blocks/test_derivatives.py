"""The blocked objective and its hand-written derivatives against autodiff of the plain one."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nrmjax
from nrmjax.fitting.blocks import buckets
from nrmjax.fitting.blocks.layout import Layout
from nrmjax.fitting.blocks.sweeping import sweep
from nrmjax.fitting.items import item_states, solve_items
from nrmjax.model.observation import ObservationRule
from tests import reference

PRIOR = nrmjax.Prior(probability_weight=3.0, slope_sd=0.4).for_items()


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def fleet(model, n_llms=5, n_items=12, **how):
    """Responses with every kind of cell, and the model that made them."""
    simulation = nrmjax.simulate(n_llms, n_items, model=model, **how)
    data = simulation.responses
    if how["kind"] == "mixed":
        data = reference.censor(data, [0], top=2)
        data.choice[1, :4], data.choice[3, 2:6] = -3, -2
    data.positional[::5] = False
    design = dataclasses.replace(simulation.truth.design, positional=data.positional)
    return data, dataclasses.replace(simulation.truth, design=design)


def solved(data, truth):
    """The items' profile at the true LLMs, and the model with the items that were found."""
    layout, mean = Layout(data, ObservationRule()), prior_mean(truth)
    items, llms = item_states(layout, None, mean), jax.device_get(truth.unconstrained())
    for _ in range(8):
        profile, items = sweep(solve_items, layout, truth.epsilon, llms, items, PRIOR)
    values, variance = (layout.gather([x[part] for x in items]) for part in range(2))
    slopes, intercepts = jnp.asarray(values).mT
    model = dataclasses.replace(truth, slopes=slopes, intercepts=intercepts)
    return profile, model, variance


def prior_mean(model):
    masks = model.design.masks(model.slopes.shape[1])
    return np.asarray(PRIOR.mean(*masks, model.design.positional, None))


def check_profile(data, truth):
    profile, model, _ = solved(data, truth)

    def loss(llms, items):
        moved = dataclasses.replace(model, slopes=items[0].T, intercepts=items[1].T)
        likelihood = nrmjax.log_likelihood(
            moved.with_unconstrained(llms), data, probability_weight=3.0
        )
        return -likelihood - PRIOR.log_prob(items, mean).sum()

    mean, point = (
        prior_mean(model),
        (model.unconstrained(), jnp.stack([model.slopes.T, model.intercepts.T])),
    )
    value, (for_llms, for_items) = jax.jit(jax.value_and_grad(loss, (0, 1)))(*point)
    assert profile.loss == pytest.approx(float(value), rel=1e-6)
    np.testing.assert_allclose(for_items, 0, atol=1e-3)
    for name, expected in for_llms.items():
        np.testing.assert_allclose(profile.gradient[name], expected, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["llm-nrm", "no-sharpness", "no-bias", "bock"])
def test_the_items_are_at_their_best_and_the_gradient_is_autodiffs(model):
    check_profile(*fleet(model, kind="mixed", n_options=[2, 3, 5], missing=0.1))


@pytest.mark.slow
def test_empty_blocks_are_left_out_and_change_nothing(monkeypatch):
    monkeypatch.setattr(buckets, "_SHAPE_COST", 100)
    data, truth = fleet("no-gate", 40, 200, kind="choice", n_options=3)
    data = data.subset(cells=np.arange(40)[:, None] // 10 == np.arange(200) % 4)
    assert {chunk.height for chunk in Layout(data, ObservationRule()).chunks} == {16}
    check_profile(data, truth)


@pytest.mark.slow
def test_the_information_is_fishers():
    data, truth = fleet("llm-nrm", kind="choice", n_options=3)
    profile, model, variance = solved(data, truth)

    def log_probs(llms, items):
        moved = dataclasses.replace(model, slopes=items[0].T, intercepts=items[1].T)
        return moved.with_unconstrained(llms).log_probs().ravel()

    point = model.unconstrained(), jnp.stack([model.slopes.T, model.intercepts.T])
    p, (by_llms, by_items) = (
        np.exp(log_probs(*point)),
        jax.jit(jax.jacfwd(log_probs, (0, 1)))(*point),
    )
    for name, scores in by_llms.items():
        # θ's leaves out the covariance of its two paths, since it only scales the steps.
        expected, slack = np.tensordot(p, scores**2, 1), 0.5 if name == "theta" else 1e-5
        np.testing.assert_allclose(profile.information[name], expected, slack)
    scores = np.reshape(np.array(by_items), (len(p), -1))
    fisher = scores.T * p @ scores + np.diag(np.repeat(PRIOR.precision.ravel(), 3 * 12))
    np.testing.assert_allclose(variance.ravel(), np.diag(np.linalg.inv(fisher)), rtol=1e-3)
