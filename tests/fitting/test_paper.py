"""The paper's recipe, against a naive loop of Optax on autodiff of Eq. 15."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nrmjax
from nrmjax.data.responses import WRONG
from nrmjax.fitting.blocks import buckets, layout
from nrmjax.model.llm_nrm import POSITIVE

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


@pytest.fixture(scope="module")
def data():
    """Top-k probabilities, choices, gaps, answers known only to be wrong, and shuffled items."""
    data = nrmjax.simulate(6, 150, n_options=[2, 4], kind="mixed", missing=0.1).responses
    probs, unreported = data.probs.copy(), data.has_probs[..., None] & (data.probs < 0.02)
    probs[unreported] = 0
    mass = probs.sum(2)
    data = dataclasses.replace(
        data, probs=probs / mass[..., None], unreported=unreported, letter_mass=mass
    )
    choice, llm = data.choice.copy(), np.flatnonzero(~data.has_probs.any(1))[0]
    choice[llm, data.answered[llm] & ~data.correct[llm]] = WRONG
    return dataclasses.replace(data, choice=choice, positional=np.arange(150) % 3 > 0)


def equation_15(raw, data):
    """On one padded array, sharing no code with the package."""
    option = np.arange(4)
    is_key, exists = option == data.key[:, None], option < data.n_options[:, None]
    a, c, theta = raw["slopes"], raw["intercepts"], raw["theta"][:, None]
    others, placed = jnp.where(exists & ~is_key, c, -1e9), data.positional[:, None]
    rise = (a * is_key).sum(1) - (jax.nn.softmax(others) * a).sum(1)
    b = (jax.nn.logsumexp(others, 1) - (c * is_key).sum(1)) / rise
    gate = jax.nn.sigmoid(raw["gate_intercept"] - jax.nn.softplus(raw["gate_slope"]) * (theta - b))
    u = a * theta[..., None] + c + placed * raw["position_bias"][:, None]
    u = u * jax.nn.softplus(raw["sharpness"])[:, None, None]
    z = (1 - gate[..., None]) * u + gate[..., None] * placed * raw["fallback"][:, None]
    log_p = jax.nn.log_softmax(jnp.where(exists, z, -1e9))
    y = np.where(data.has_probs[..., None], data.probs, data.choice[..., None] == option)
    log_wrong = jax.nn.logsumexp(jnp.where(is_key, -1e9, log_p), 2)
    return 0.5 * (theta**2).sum() - (y * log_p).sum() - ((data.choice == WRONG) * log_wrong).sum()


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [None, optax.sgd(1e-3, momentum=0.9)], ids=["adam", "given"])
def test_the_recipe_is_optax_on_equation_15(data, optimizer, monkeypatch):
    monkeypatch.setattr(layout, "_CPU_SHAPE", (1000, 32))  # several blocks, in two buckets
    monkeypatch.setattr(buckets, "_SHAPE_COST", 1)
    start = nrmjax.fit(data, recipe="paper", max_steps=0).model.parameters()
    raw = {k: np.log(np.expm1(x)) if k in POSITIVE else x for k, x in start.items()}
    naive = optimizer or optax.adam(0.05)

    @jax.jit
    def step(raw, state):
        value, gradient = jax.value_and_grad(equation_15)(raw, data)
        updates, state = naive.update(gradient, state)
        return value, optax.apply_updates(raw, updates), state

    state = jax.jit(naive.init)(raw)
    for _ in range(10):
        _, raw, state = step(raw, state)
    fit = nrmjax.fit(data, recipe="paper", max_steps=10, optimizer=optimizer)
    found = fit.model.parameters()
    assert fit.settings["loss"] == pytest.approx(float(step(raw, state)[0]), rel=1e-3)
    assert (fit.model.epsilon, fit.converged, fit.prior) == (0, False, None)
    for name in ("theta", "gate_intercept", *POSITIVE):
        expected = np.logaddexp(0, raw[name]) if name in POSITIVE else raw[name]
        np.testing.assert_allclose(found[name], expected, atol=5e-3, err_msg=name)
    for name in ("slopes", "intercepts", "position_bias", "fallback"):
        np.testing.assert_allclose(found[name].sum(1), 0, atol=1e-6)
