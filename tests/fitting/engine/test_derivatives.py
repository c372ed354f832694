"""The blocked objective and its hand-written derivatives against autodiff of the plain one."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nrmjax
from nrmjax.fitting.basis import choose_basis
from nrmjax.fitting.engine import buckets
from nrmjax.fitting.engine.gradient import gradient_pass
from nrmjax.fitting.engine.layout import Layout
from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.items import solve_items
from nrmjax.fitting.pilot import prior_mean
from nrmjax.fitting.schur import measure_curvature
from nrmjax.model.observation import ObservationRule
from tests import reference


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def setup(model, n_llms=5, n_items=12, **how):
    """Responses with every kind of cell, and the plain loss as a function of packed parameters."""
    simulation = nrmjax.simulate(n_llms, n_items, model=model, **how)
    data = simulation.responses
    if how["kind"] == "mixed":
        data = reference.censor(data, [0], top=2)
        data.choice[1, :4] = -3
    data.positional[::5] = False
    design = dataclasses.replace(simulation.truth.design, positional=data.positional)
    truth = dataclasses.replace(simulation.truth, design=design)
    rows = Rows(truth.switches, int(data.n_options.max()), truth.epsilon)

    def loss(llms, items, data=data):
        traits = {k: v.T for k, v in rows.traits(llms)._asdict().items() if v is not None}
        traits |= {k: v[0] for k, v in traits.items() if k.startswith("gate")}
        model = dataclasses.replace(truth, slopes=items[0].T, intercepts=items[1].T, **traits)
        return -nrmjax.log_likelihood(model, data, probability_weight=3.0)

    items = np.stack([truth.slopes.T, truth.intercepts.T])
    return data, rows, rows.pack(truth.parameters()), items, loss


def check_gradient(layout, rows, llms, items, loss):
    value, for_llms, for_items = gradient_pass(layout, rows, llms, layout.scatter(items), 3.0)
    expected, gradients = jax.jit(jax.value_and_grad(loss, (0, 1)))(llms, items)
    own = rows.n_own
    assert value == pytest.approx(float(expected), rel=1e-6)
    np.testing.assert_allclose(for_llms[:own], gradients[0][:own], atol=2e-5)
    np.testing.assert_allclose(for_llms[own:].sum(1), gradients[0][own:].sum(1), atol=2e-5)
    np.testing.assert_allclose(layout.gather(for_items), gradients[1], atol=2e-5)


@pytest.mark.parametrize("model", ["llm-nrm", "no-sharpness", "no-bias", "bock"])
def test_gradient(model):
    data, *rest = setup(model, kind="mixed", n_options=[2, 3, 5], missing=0.1)
    check_gradient(Layout(data, ObservationRule()), *rest)


def test_empty_blocks_are_left_out_and_change_nothing(monkeypatch):
    monkeypatch.setattr(buckets, "_SHAPE_COST", 100)
    data, rows, llms, items, loss = setup("no-gate", 40, 200, kind="choice", n_options=3)
    data = data.subset(cells=np.arange(40)[:, None] // 10 == np.arange(200) % 4)
    layout = Layout(data, ObservationRule())
    assert {chunk.height for chunk in layout.chunks} == {16}
    check_gradient(layout, rows, llms, items, lambda *x: loss(*x, data))


def test_solved_items_and_their_schur_complement():
    data, rows, llms, items, loss = setup("llm-nrm", kind="mixed", n_options=3)
    prior, layout = (
        nrmjax.Prior(probability_weight=3, slope_sd=0.4),
        Layout(data, ObservationRule()),
    )
    mean, own = prior_mean(prior, data), rows.n_own
    solved = solve_items(layout, rows, prior.for_items(), llms, layout.scatter(mean))
    solved = solve_items(layout, rows, prior.for_items(), llms, solved.items)
    items = layout.gather(solved.items)

    def objective(x):
        free, items = x[: own * 5].reshape(own, 5), x[own * 5 :].reshape(mean.shape)
        penalty = 0.5 * (prior.for_items().precision * (items - mean) ** 2).sum()
        return loss(jnp.concatenate([free, llms[own:]]), items) + penalty

    x, n = np.append(llms[:own], items), own * 5
    gradient, hessian = jax.jit(lambda x: (jax.grad(objective)(x), jax.hessian(objective)(x)))(x)
    np.testing.assert_allclose(gradient[n:], 0, atol=1e-4)
    schur = hessian[:n, :n] - hessian[:n, n:] @ np.linalg.solve(hessian[n:, n:], hessian[n:, :n])

    basis = choose_basis(rows, llms, None)
    found = measure_curvature(layout, rows, prior.for_items(), llms, solved.items, basis)
    blocks = np.einsum("jab,jk->ajbk", found.blocks[:, :own, :own], np.eye(5)).reshape(n, n)
    np.testing.assert_allclose(blocks - found.coupling[:n, :n], schur, atol=1e-4)
    variance = np.diag(np.linalg.inv(hessian[n:, n:]))
    np.testing.assert_allclose(layout.gather(solved.item_variance).ravel(), variance, rtol=1e-4)
