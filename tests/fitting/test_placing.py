import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest

import nrmjax
from nrmjax.fitting.placing import Answers, FrozenItems
from nrmjax.model.llm_nrm import unconstrained
from nrmjax.model.observation import ObservationRule


@pytest.mark.slow
def test_derivatives_are_those_of_the_models_likelihood(probs_fit):
    simulation, fit = probs_fit
    data, model = simulation.responses, fit.model
    items = FrozenItems.of(model, dataclasses.replace(fit.prior, probability_weight=3.0))
    values = unconstrained(model.parameters())
    traits = np.vstack([values[name] for name in items.sizes]).astype(float)
    answers = Answers.of(data, ObservationRule(), "full", 4)
    ours = items.derivatives(answers, traits, len(traits))[0]
    exact = jax.grad(lambda m: nrmjax.log_likelihood(m, data, probability_weight=3.0))(model)
    parts = exact.theta, exact.sharpness * model.sharpness, exact.position_bias, exact.fallback
    np.testing.assert_allclose(ours, np.column_stack(parts), rtol=1e-3, atol=0.02)


def test_a_fits_own_llms_stay_where_the_fit_put_them(choice_fit):
    fit = choice_fit[1]
    answers = Answers.of(fit.responses, fit.observation_rule, "full", 4)
    centre, precision = fit.prior.for_llms().normals["theta"]
    placed = FrozenItems.of(fit.model, fit.prior).place(answers, centre, precision / fit.weights)
    assert placed.converged.all()
    np.testing.assert_allclose(placed.traits[0] - placed.traits[0].mean(), fit.theta, atol=0.06)
    # Free of the gauge, they explain their answers better than in the fit.
    theta, log_s, bias = placed.traits[0], placed.traits[1], placed.traits[2:].T
    free = eqx.tree_at(
        lambda m: (m.theta, m.sharpness, m.position_bias), fit.model, (theta, np.exp(log_s), bias)
    )
    before, after = (nrmjax.log_likelihood(m, fit.responses) for m in (fit.model, free))
    assert after > before
