"""What can be checked of the GPU and TPU path without such a device."""

import jax
import numpy as np
import pytest

import nrmjax
from nrmjax.analysis.arena import bootstrap
from nrmjax.engine.gradient import chunk_gradient
from nrmjax.engine.layout import Layout
from nrmjax.engine.packing import Rows
from nrmjax.fitting import adam
from nrmjax.fitting.basis import choose_basis
from nrmjax.fitting.inverse import Inverse
from nrmjax.fitting.items import chunk_solve
from nrmjax.fitting.newton import newton_step
from nrmjax.fitting.sandwich import chunk_scores
from nrmjax.fitting.schur import Basis, curvature_arguments, curvature_kernel
from nrmjax.models.observation import ObservationRule

chunk_curvature = curvature_kernel(Basis(np.ones((1, 5)), None))


@pytest.fixture(autouse=True)
def on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def check_lowers(function, *arguments):
    """For CUDA and TPU, with no float64, no host callback and no low-precision product."""
    exported = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments)
    text = exported.mlir_module()
    assert exported.platforms == ("cuda", "tpu")
    assert "f64" not in text and "callback" not in text
    assert all("HIGHEST" in line for line in text.splitlines() if "stablehlo.dot_general" in line)


@pytest.mark.parametrize("kernel", [chunk_gradient, chunk_solve, chunk_curvature, chunk_scores])
def test_kernels_lower(kernel):
    simulation = nrmjax.simulate(5, 40, kind="mixed")
    layout, prior = Layout(simulation.responses, ObservationRule()), nrmjax.Prior().for_items()
    rows, (chunk,) = Rows(simulation.truth.switches, 4, 0.25), layout.chunks
    llms, (items,) = rows.pack(simulation.truth.parameters()), layout.scatter(np.zeros((2, 4, 40)))
    extra = prior if kernel is chunk_solve else 7.0
    if kernel is chunk_curvature:
        make = curvature_arguments(rows, prior, choose_basis(rows, llms, None))
        extra = make(chunk, np.arange(rows.n_rows))
    arguments = chunk.take(llms), chunk.count, chunk.blocks, items, extra
    check_lowers(lambda *x: kernel.function(rows, *x), *arguments)


def test_the_newton_update_lowers():
    vector, factors = np.ones((6, 2), "f"), np.ones(3, "f")
    inverse = Inverse(np.ones((6, 2, 2), "f"), np.ones((6, 2, 3), "f"), factors, factors)

    def update(gradient, inverse, last):
        with jax.default_matmul_precision("highest"):
            return newton_step().update(gradient, (), inverse=inverse, last=last)

    check_lowers(update, vector, inverse, (vector, vector))


class CalledError(Exception):
    pass


def first_call(monkeypatch, module, name, run):
    """The arguments that `run` first gives to a function."""

    def stop(*arguments):
        raise CalledError(*arguments)

    monkeypatch.setattr(module, name, stop)
    with pytest.raises(CalledError) as caught:
        run()
    return caught.value.args


def test_the_adam_step_lowers(monkeypatch):
    data = nrmjax.simulate(12, 40, kind="choice").responses
    steps, objective, *rest = first_call(
        monkeypatch, adam, "_call", lambda: nrmjax.fit(data, recipe="paper")
    )
    check_lowers(lambda *x: steps(objective, *x), *rest)


def test_the_bootstrap_lowers():
    check_lowers(
        bootstrap._block_moments, np.ones((3, 9), "i"), np.ones((5, 3), "i"), np.ones((5, 9), "i")
    )


@pytest.mark.filterwarnings("ignore:(At chance|Θ far)")
def test_large_blocks_give_the_same_fit(choice_fit):
    fit = nrmjax.fit(choice_fit[0].responses)
    np.testing.assert_allclose(fit.theta, choice_fit[1].theta, atol=2e-3)
    np.testing.assert_allclose(fit.theta_covariance, choice_fit[1].theta_covariance, atol=1e-4)
