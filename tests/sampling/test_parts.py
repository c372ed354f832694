import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax.engine.packing import Rows
from nrmjax.models.llm_nrm import Switches
from nrmjax.sampling import diagnostics
from nrmjax.sampling.chains import off_resonance
from nrmjax.sampling.kernel import Draw
from nrmjax.sampling.trace import Plan, Trace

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
        if trace.count:
            trace.double()
        for index in range(trace.count, trace.goal):
            for chain in range(3):
                trace.record(chain, index, Draw(np.zeros((1, 4)), items[chain, index], np.zeros(6)))
        trace.count = trace.goal
    assert min(total, room / 2) - 1 <= trace.items.shape[1] <= room
    np.testing.assert_array_equal(trace.items, items[:, :: trace.stride])
    mean, sd, r_hat = trace.item_moments()
    np.testing.assert_allclose([mean, sd], [items.mean((0, 1)), items.std((0, 1))], 1e-5)
    if total % 2 == 0:
        assert r_hat[0, 0] == pytest.approx(float(az.rhat(items[..., 0, 0], method="split")), 1e-5)


@given(st.floats(0.03, 1.0))
def test_some_path_length_lies_safely_inside_the_turn(step_size):
    chosen = off_resonance(step_size)
    assert 0.75 * step_size < chosen <= step_size
    lengths = (2.0 ** np.arange(1, 9) - 1) * chosen
    assert ((lengths > np.pi) & (lengths < 2 * np.pi)).any()
