import warnings

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import NUTS

from nrmjax.sampling import diagnostics
from nrmjax.sampling.adjustment import Adjustment
from nrmjax.sampling.choice import Choice
from nrmjax.sampling.modes import unvisited
from nrmjax.sampling.nuts.adaptation import StepSize, off_resonance
from nrmjax.sampling.nuts.trace import Draws, Plan, Trace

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
    total = first * 2**doublings
    trace = Trace(Plan(3, 0, first, 4 * first, 0, 0.8, 8, room), 4, (5, 6))
    items = np.random.default_rng(room).normal(2, 1, (3, total, 5, 6)).astype(np.float32)
    while trace.count < total:
        if trace.count == trace.goal:
            trace.double()
        new = items[:, trace.count : min(trace.count + 7, trace.goal)]
        trace.record(Draws(new[:, :, 0], new[:, :, 0, :4], new))
    assert min(total, room / 2) - 1 <= trace.draws.items.shape[1] <= room
    np.testing.assert_array_equal(trace.draws.items, items[:, :: trace.stride])
    np.testing.assert_array_equal(trace.draws.values, items[:, :, 0, :4])
    mean, sd, r_hat = trace.item_summary()
    np.testing.assert_allclose([mean, sd], [items.mean((0, 1)), items.std((0, 1))], 1e-5)
    if total % 2 == 0:
        assert r_hat[0, 0] == pytest.approx(float(az.rhat(items[..., 0, 0], method="split")), 1e-5)


@pytest.mark.slow
def test_with_a_shortened_step_numpyros_nuts_stops_at_the_doubling_after_its_turn():
    """On a standard normal, as a whitened posterior is. Paths of 2π miss their U-turn."""

    @jax.jit
    def mean_steps(step_size):
        how = {"adapt_step_size": False, "adapt_mass_matrix": False, "max_tree_depth": 7}
        nuts = NUTS(potential_fn=lambda x: 0.5 * (x**2).sum(), step_size=step_size, **how)
        start = nuts.init(jax.random.key(0), 0, np.random.default_rng(0).normal(size=500))
        advance = lambda state, _: (state := nuts.sample(state, (), {}), state.num_steps)  # noqa: E731
        return jax.lax.scan(advance, start, length=20)[1].mean()

    sizes = [*np.geomspace(0.06, 0.45, 20), 2 * np.pi / 31]
    as_tuned, shortened = (
        np.array([mean_steps(rule(x)) * x for x in sizes]) for rule in (float, off_resonance)
    )
    assert np.pi < shortened.min() and shortened.max() < 2.3 * np.pi
    assert shortened[-1] < as_tuned[-1] / 2
    assert all(off_resonance(x) <= x for x in sizes)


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


@pytest.fixture(scope="module")
def adjustment(choice_fit):
    """With draws of a posterior that is three times too sure, and has shrunk θ."""
    fit, rng = choice_fit[1], np.random.default_rng(0)
    errors = rng.multivariate_normal(0 * fit.theta, fit.theta_covariance, (2, 400))
    return Adjustment(Choice(fit).spec(), fit), fit, errors, 0.9 * fit.theta + errors / 3


def test_adjusting_recovers_the_draws_that_were_shrunk(adjustment):
    adjust, fit, errors, raw = adjustment
    assert np.abs(adjust(raw) - fit.theta - errors).std() < 0.15 * errors.std()
    few = adjust(raw[:1, :10])[0]  # too few to span the fleet
    np.testing.assert_allclose(few.var(0, ddof=1), np.diag(fit.theta_covariance), 1e-4)


@pytest.mark.slow
def test_what_an_extension_learned_survives(adjustment):
    adjust, fit, errors, raw = adjustment
    np.testing.assert_allclose(adjust.of_extension(raw), adjust(raw), atol=0.1 * errors.std())
    j, pinned = np.abs(fit.theta).argmax(), raw.copy()
    pinned[..., j] = 0.9 * fit.theta[j] + errors[..., j] / 40
    found = adjust.of_extension(pinned)
    assert found[..., j].std() < 2 * pinned[..., j].std()
    assert abs(found[..., j].mean() - pinned[..., j].mean()) < 0.1 * errors[..., j].std()
    assert np.median(found.std((0, 1)) / errors.std((0, 1))) == pytest.approx(1, 0.1)


def test_a_mode_counts_as_visited_only_if_every_chain_goes_there_and_back():
    best, other, names = np.array([1.0, -1, 0]), np.array([1.0, 0.5, -1]), np.array([*"abc"])
    draws = best + np.random.default_rng(0).normal(0, 0.05, (2, 20, 3))
    draws[0, 5] = other
    (found,) = unvisited([(0, best), (3, other)], draws, names)
    assert found == {"gap": 3, "shift": 1.5, "llm": "b"}
    draws[1, 10:] = other
    assert unvisited([(0, best), (3, other)], draws, names) == []
