"""The fast objective is held to the autodiff of `log_posterior`, at the shipped defaults."""

import dataclasses

import jax
import numpy as np
import pytest

import nrmjax
from nrmjax.fitting.engine.layout import Layout
from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.inverse import to_vector
from nrmjax.fitting.penalty import Penalty
from nrmjax.fitting.problem import Problem
from nrmjax.model.fleet.facts import measure_fleet

RELEASED = {"tether": 0, "accuracy_pull": 5, "sharpness_floor": 0.9}


@pytest.mark.parametrize("changes", [{}, RELEASED], ids=["default", "released"])
def test_loss_and_gradient_are_log_posteriors(probs_fit, changes):
    fit, rng = probs_fit[1], np.random.default_rng(0)
    data, rule = fit.responses, fit.observation_rule
    kinship = fit.kinship._replace(weight=rng.uniform(0.2, 1, data.n_llms))
    fleet = measure_fleet(data, rule, kinship)[0]
    prior = dataclasses.replace(fit.prior, fleet=fleet, **changes)
    rows = Rows(fit.model.switches, 4, fit.model.epsilon)
    layout = Layout(data, rule, weight=fleet.weight)
    problem = Problem(layout, Penalty.of(rows, prior), prior, rows, None)
    values = fit.model.parameters()
    llms = rows.pack(values)
    llms[: rows.n_own] += rng.normal(0, 0.2, (rows.n_own, data.n_llms))
    llms[-1] += 2  # past the gate's wall
    llms = rows.pack(rows.unpack(llms))
    point = problem.at(llms, layout.scatter(np.stack([values["slopes"].T, values["intercepts"].T])))

    slopes, intercepts = layout.gather(point.items).swapaxes(1, 2)
    model = nrmjax.LLMNRM.for_data(
        data, slopes=slopes, intercepts=intercepts, **rows.unpack(point.llms)
    )

    def loss(values):
        return -nrmjax.log_posterior(model.with_unconstrained(values), data, prior)

    value, gradient = jax.jit(jax.value_and_grad(loss))(model.unconstrained())
    matrix = np.zeros(llms.shape)
    for name, span in rows.slices.items():
        matrix[span] = gradient[name] / (data.n_llms if span.start >= rows.n_own else 1)
    assert value == pytest.approx(point.loss, rel=1e-5)
    size = np.abs(point.gradient).max()
    np.testing.assert_allclose(point.gradient, to_vector(rows, matrix), atol=2e-4 * size)
