import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nrmjax
from nrmjax.model.llm_nrm import VARIANTS
from tests import reference


@pytest.fixture(autouse=True)
def strict():
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        yield


def small(model="llm-nrm", **how):
    how = {"n_options": [2, 3, 5], "kind": "mixed", "missing": 0.2} | how
    simulation = nrmjax.simulate(4, 9, model=model, **how)
    return simulation.responses, simulation.truth


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_equals_the_equations_in_numpy(name):
    data, truth = small(name)
    data.choice[1, :3] = -3
    model = dataclasses.replace(truth, epsilon=0.0)
    expected = reference.probabilities(model.parameters(), data.key, data.n_options)
    np.testing.assert_allclose(np.exp(model.log_probs()), expected, atol=1e-12)
    total = jax.jit(nrmjax.log_likelihood)(model, data)
    assert total == pytest.approx(reference.log_likelihood(expected, data), rel=1e-6)


@pytest.mark.slow
@settings(max_examples=8)
@given(seed=st.integers(0, 1000), scale=st.floats(0.1, 30))
def test_probabilities_are_proper_and_ignore_item_wise_shifts(seed, scale):
    data, truth = small(seed=seed, n_options=26)
    model = dataclasses.replace(truth, slopes=scale * truth.slopes)
    probs = np.exp(model.log_probs())
    np.testing.assert_allclose(probs.sum(-1), 1)
    moved = dataclasses.replace(model, slopes=model.slopes + 3, intercepts=model.intercepts - 2)
    np.testing.assert_allclose(np.exp(moved.log_probs()), probs, atol=1e-9)
    assert np.isfinite(nrmjax.log_likelihood(model, data))


def test_equals_mirt(shared):
    folder = shared / "data"
    params = pd.read_csv(folder / "sat12-mirt/params.csv").sort_values(["item", "option"])
    probs = pd.read_csv(folder / "sat12-mirt/probs.csv").sort_values(["theta", "item", "option"])
    theta = probs.theta.unique()
    model = nrmjax.LLMNRM.for_data(
        nrmjax.read(folder / "sat12.npz"),
        theta=theta,
        slopes=params.a.to_numpy().reshape(32, 5),
        intercepts=params.c.to_numpy().reshape(32, 5),
    )
    np.testing.assert_allclose(np.exp(model.log_probs()).ravel(), probs.prob, atol=1e-12)


@pytest.mark.slow
def test_gradient_and_hessian_equal_finite_differences():
    data, truth = small()

    def at(theta):
        return nrmjax.log_likelihood(eqx.tree_at(lambda m: m.theta, truth, theta), data)

    steps = 1e-5 * np.eye(4)
    for f, derivative in ((at, jax.grad(at)), (jax.grad(at), jax.hessian(at))):
        batched = jax.jit(jax.vmap(f))
        slope = (batched(truth.theta[None] + steps) - batched(truth.theta[None] - steps)) / 2e-5
        np.testing.assert_allclose(jax.jit(derivative)(truth.theta), slope, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0.0, 0.25])
def test_an_item_at_the_pole_has_finite_gradients(epsilon):
    data, truth = small()
    model = dataclasses.replace(truth, slopes=0 * truth.slopes, epsilon=epsilon)
    gradient = jax.jit(jax.grad(nrmjax.log_likelihood))(model, data)
    assert all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


@pytest.mark.slow
def test_unreported_options_share_the_rest_as_one_set():
    whole, truth = small(kind="probs", n_options=5, missing=0)
    data, p = reference.censor(whole, range(4), top=2), np.exp(truth.log_probs())
    listed = np.where(data.unreported, 0, whole.probs)
    rest = (1 - listed.sum(-1)) * np.log((p * data.unreported).sum(-1))
    expected = (listed * np.log(p)).sum() + rest.sum()
    assert nrmjax.log_likelihood(truth, data) == pytest.approx(expected, rel=1e-5)


def test_the_rest_is_capped_when_mass_went_to_other_tokens():
    whole, truth = small(kind="probs", n_options=5, missing=0)
    data, p = reference.censor(whole, range(4), top=4, leak=0.9), np.exp(truth.log_probs())
    listed = np.where(data.unreported, 0, whole.probs)
    weights = np.where(data.unreported, np.sort(whole.probs)[..., 1:2], listed)
    expected = (weights / weights.sum(-1, keepdims=True) * np.log(p)).sum()
    assert nrmjax.log_likelihood(truth, data) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_offsets_act_on_their_own_group():
    data, truth = small(offset_sd=0.5, n_benchmarks=2)
    rng = np.random.default_rng(0)
    more = {
        "sharpness_offsets": rng.normal(size=(4, 2)),
        "bias_offsets": rng.normal(size=(4, 2, 5)),
    }
    model = dataclasses.replace(truth, epsilon=0.0, **jax.device_put(more))
    values = model.parameters()
    for g in range(2):
        local = values | {
            "theta": values["theta"] + values["offsets"][:, g],
            "sharpness": values["sharpness"] * np.exp(more["sharpness_offsets"][:, g]),
            "position_bias": values["position_bias"] + more["bias_offsets"][:, g],
        }
        expected = reference.probabilities(local, data.key, data.n_options)
        np.testing.assert_allclose(
            np.exp(model.log_probs())[:, g::2], expected[:, g::2], atol=1e-12
        )


def test_simulated_choices_follow_the_truth():
    simulation = nrmjax.simulate(30, 3000, kind="choice", n_options=[3, 4])
    p, choice = np.exp(simulation.truth.log_probs()), simulation.responses.choice
    z = ((choice[..., None] == np.arange(4)) - p).sum(1) / np.sqrt((p * (1 - p)).sum(1))
    assert 0.75 < z.std() < 1.25


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d, m: dataclasses.replace(m, theta=m.theta[:2]), "must have"),
        (lambda d, m: dataclasses.replace(m, gate_slope=None), "together"),
        (lambda d, m: nrmjax.log_likelihood(m, d.subset(llms=[0, 1])), "made for"),
        (lambda d, m: nrmjax.Prior(slope_sd=0), "above 0"),
        (lambda d, m: nrmjax.Prior(slope_mean=np.nan), "finite"),
        (lambda d, m: nrmjax.simulate(n_options=27), "limit of 26"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(nrmjax.InputError, match=message):
        make(*small())
