import warnings

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax.model.llm_nrm import Switches
from nrmjax.sampling import diagnostics
from nrmjax.sampling.adaptation import StepSize, off_resonance
from nrmjax.sampling.adjustment import adjusted
from nrmjax.sampling.coordinates.packing import Rows
from nrmjax.sampling.trace import Draws, Moments, Plan, Trace

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az


@pytest.mark.parametrize("memory", [-0.3, 0, 0.8])
@pytest.mark.parametrize("length", [500, 501])
def test_diagnostics_agree_with_arviz(memory, length):
    draws = np.random.default_rng(0).standard_t(4, (4, length, 3))
    for n in range(1, length):
        draws[:, n] += memory * draws[:, n - 1]
    draws[0, :, 1] *= 3
    for v in range(3):
        one = draws[..., v]
        assert diagnostics.r_hat(draws)[v] == pytest.approx(float(az.rhat(one)), abs=1e-3)
        assert diagnostics.bulk_ess(draws)[v] == pytest.approx(float(az.ess(one)), 0.05)
    tail = az.ess(draws[..., 0], method="tail", prob=(0.05, 0.95))
    assert diagnostics.tail_ess(draws)[0] == pytest.approx(float(tail), 0.05)


@given(st.integers(10, 25), st.integers(2, 120), st.integers(0, 2))
def test_trace_thins_evenly_and_keeps_exact_moments(first, room, doublings):
    rows, total = Rows(Switches(False, False, False), 2, 0.25), first * 2**doublings
    trace = Trace(Plan(3, 0, first, 4 * first, 0, 0.8, 8, room), rows, 4, 5)
    items = np.random.default_rng(room).normal(2, 1, (3, total, 5, 6)).astype(np.float32)
    while trace.count < total:
        if trace.count == trace.goal:
            trace.double()
        half, moments = trace.goal // 2, Moments(0, 0)
        for n, index in enumerate(range(trace.count, half if trace.count < half else trace.goal)):
            kept = items[:, index : index + (index % trace.stride == 0)]
            trace.record(Draws(np.zeros((3, 1, 6)), np.zeros((3, 1, 1, 4)), kept))
            moments = moments.pooled(Moments(items[:, index], 0), 1 / (n + 1))
        trace.close_half(moments)
    assert min(total, room / 2) - 1 <= trace.items.shape[1] <= room
    np.testing.assert_array_equal(trace.items, items[:, :: trace.stride])
    mean, sd, r_hat = trace.item_summary()
    np.testing.assert_allclose([mean, sd], [items.mean((0, 1)), items.std((0, 1))], 1e-5)
    if total % 2 == 0:
        assert r_hat[0, 0] == pytest.approx(float(az.rhat(items[..., 0, 0], method="split")), 1e-5)


@given(st.floats(0.03, 1.0))
def test_some_path_length_lies_safely_inside_the_turn(step_size):
    chosen = off_resonance(step_size)
    assert 0.5 * step_size < chosen <= step_size
    lengths = (2.0 ** np.arange(1, 9) - 1) * chosen
    assert ((lengths > np.pi) & (lengths < 1.5 * np.pi)).any()
    steps = [np.argmax((2.0 ** np.arange(1, 9) - 1) * x > 3.35) for x in (chosen, step_size)]
    assert steps[0] == steps[1]


@pytest.mark.parametrize("target", [0.8, 0.95])
@pytest.mark.parametrize("start", [0.1, 0.4])
def test_tuning_reaches_the_target_acceptance(target, start):
    def acceptance(log_step):
        return 2 * jax.scipy.stats.norm.cdf(-6 * jax.numpy.exp(2 * log_step))

    def update(_, state):
        return state.updated(acceptance(state.current), target)

    state = StepSize.at(np.float32(np.log(start)))
    for length in (30, 60, 60):  # the phases of a default warm-up
        state = StepSize.at(np.asarray(jax.lax.fori_loop(0, length, update, state).averaged))
    assert 1 - acceptance(state.averaged) == pytest.approx(1 - target, 0.05)


@given(st.integers(3, 30), st.integers(10, 60), st.integers(0, 99))
def test_adjusted_draws_have_the_given_covariance_and_spread(n_llms, length, seed):
    rng = np.random.default_rng(seed)
    share = rng.dirichlet(np.full(n_llms, 5))
    centring = np.eye(n_llms) - share[:, None]
    root = rng.normal(size=(2 * n_llms, n_llms)) @ centring / 30
    fitted = rng.normal(size=n_llms) @ centring
    noise = rng.normal(size=(2, length, n_llms)) * rng.uniform(1e-4, 1e-3, n_llms)
    raw = (0.9 * fitted + noise @ centring).astype(np.float32)
    found = adjusted(raw, fitted, root.T @ root, share).reshape(-1, n_llms)
    np.testing.assert_allclose(found.mean(0), fitted, atol=2e-3)
    np.testing.assert_allclose(found.var(0, ddof=1), np.diag(root.T @ root), 1e-4)
    if 2 * length > n_llms + 1:
        np.testing.assert_allclose(np.cov(found.T), root.T @ root, atol=1e-4)
