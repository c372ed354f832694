"""Fitting a user's own Equinox model."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nrmjax
from nrmjax.model import base

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
DATA = nrmjax.simulate(6, 50, kind="choice").responses


class Whole(nrmjax.Model):
    theta: jax.Array
    appeal: jax.Array
    is_key: jax.Array

    def logits(self, items):
        return self.appeal[items][None] + self.theta[:, None, None] * self.is_key[items][None]

    def log_probs(self):
        return jax.nn.log_softmax(self.logits(slice(None)))

    def ability(self):
        return self.theta

    def log_prior(self):
        return -0.5 * ((self.theta**2).sum() + (self.appeal**2).sum())


class InBlocks(Whole):
    def log_probs(self):  # right in its shape alone, so that any other use of it shows
        return jnp.nan * super().log_probs()

    def block_log_probs(self, items):
        return jax.nn.log_softmax(self.logits(items))


def start(cls):
    return cls(np.zeros(6), np.zeros((50, 4)), np.arange(4) == DATA.key[:, None])


@pytest.mark.slow
def test_blocks_and_another_optimiser_reach_the_same_minimum(monkeypatch):
    monkeypatch.setattr(base, "_BLOCK_ENTRIES", 400)
    whole = nrmjax.fit(DATA, model=start(Whole))
    blocks = nrmjax.fit(DATA, model=start(InBlocks), optimizer=optax.sgd(0.02, momentum=0.9))
    assert whole.converged and blocks.converged
    np.testing.assert_allclose(blocks.predict(), whole.predict(), atol=2e-3)
    assert whole.settings["loss"] == pytest.approx(-nrmjax.log_posterior(whole.model, DATA, None))


@pytest.mark.slow
def test_an_llm_nrm_keeps_s_and_kappa_positive_under_the_papers_recipe():
    values = nrmjax.simulate(6, 50).truth.parameters() | {"sharpness": np.full(6, 0.01)}
    model = nrmjax.LLMNRM.for_data(DATA, **values)
    model = dataclasses.replace(model, theta=-3 * model.theta, gate_slope=jnp.array(0.01))
    found = nrmjax.fit(DATA, model=model, recipe="paper", max_steps=1).model
    assert 0.0095 < found.sharpness.min() < 0.01 and found.gate_slope > 0.0095
    with pytest.raises(nrmjax.InputError, match="must start above 0"):
        nrmjax.fit(
            DATA, model=dataclasses.replace(model, gate_slope=jnp.array(0.0)), recipe="paper"
        )
