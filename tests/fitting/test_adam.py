"""The blocked Adam loop, against autodiff and against Optax on the whole matrix."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import digamma

import nrmjax
from nrmjax.data.responses import WRONG
from nrmjax.fitting.baselines import blocks
from nrmjax.fitting.baselines.binary import _digamma
from nrmjax.fitting.baselines.blocks import Training
from nrmjax.fitting.paper import NominalTrainer, fit_paper
from nrmjax.models.base import Design
from nrmjax.models.llm_nrm import LLMNRM, VARIANTS, Switches
from nrmjax.models.observation import ObservationRule
from nrmjax.workflows.baselines import trainer_for


@pytest.fixture(scope="module")
def data():
    """Probabilities, choices, gaps, answers known only to be wrong, and shuffled items."""
    data = nrmjax.simulate(6, 150, n_options=[2, 3], kind="mixed", missing=0.1).responses
    choice = data.choice.copy()
    choice[1, data.answered[1] & ~data.correct[1]] = WRONG
    return dataclasses.replace(data, choice=choice, positional=np.arange(150) % 3 > 0)


@pytest.mark.parametrize("name", ["llm-nrm", "bock", "2pl", "4pl", "beta3-irt", "sd-ir"])
def test_closed_form_gradients_match_autodiff(data, name):
    trainer = NominalTrainer(VARIANTS[name]) if name in VARIANTS else trainer_for(name, priors=True)
    problem, rng = Training(trainer, data, ObservationRule()), np.random.default_rng(0)
    fleet, (items,) = jax.tree.map(
        lambda x: np.asarray(x) + rng.normal(0, 0.3, x.shape).astype(x.dtype), problem.variables
    )
    ((bank, seen),), _ = problem.inputs

    @jax.jit
    def both(fleet, items, bank, seen):
        arguments = *trainer.terms(fleet, items, bank), {k: x[0] for k, x in seen.items()}
        return trainer.gradient(*arguments), jax.grad(trainer.loss, (0, 1))(*arguments)

    found, expected = both(fleet, items, bank, seen)
    for ours, theirs in zip(found, expected, strict=True):
        assert set(theirs) - set(ours) <= {"absent", "no_distractor", "distractor"}
        for term in ours:
            np.testing.assert_allclose(ours[term], theirs[term], 2e-3, 2e-3, err_msg=term)


def test_digamma():
    x = np.geomspace(1e-5, 1e5, 200)
    np.testing.assert_allclose(jax.jit(_digamma)(x), digamma(x), rtol=1e-6, atol=2e-5)


def test_the_papers_recipe_is_adam_on_equation_15(data, monkeypatch):
    monkeypatch.setattr(blocks, "_CPU_BLOCK", 1)  # several blocks, in two buckets
    monkeypatch.setattr(blocks, "_BUCKET_COST", 1)
    start = fit_paper(data, ObservationRule(), Switches(), 0).parameters
    positive = ("sharpness", "gate_slope")
    raw = {k: np.float32(np.log(np.expm1(x)) if k in positive else x) for k, x in start.items()}

    def model(raw):
        values = {k: jax.nn.softplus(x) if k in positive else x for k, x in raw.items()}
        return LLMNRM.from_parameters(Design.of(data), values, 0.0)

    def loss(raw):
        return 0.5 * jnp.sum(raw["theta"] ** 2) - nrmjax.log_likelihood(model(raw), data)

    @jax.jit
    def step(raw, state):
        value, gradient = jax.value_and_grad(loss)(raw)
        updates, state = optax.adam(0.05).update(gradient, state)
        return value, optax.apply_updates(raw, updates), state

    state = jax.jit(optax.adam(0.05).init)(raw)
    for _ in range(10):
        _, raw, state = step(raw, state)
    found = fit_paper(data, ObservationRule(), Switches(), 10)
    assert found.loss == pytest.approx(float(step(raw, state)[0]), rel=1e-3)
    np.testing.assert_allclose(found.parameters["theta"], raw["theta"], atol=5e-3)
    assert found.parameters["gate_intercept"] == pytest.approx(
        float(raw["gate_intercept"]), abs=5e-3
    )
    for name in ("slopes", "intercepts", "position_bias", "fallback"):
        np.testing.assert_allclose(found.parameters[name].sum(1), 0, atol=1e-6)
