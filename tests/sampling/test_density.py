"""The sampler's density and `numpyro_model`, both against `log_posterior`."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density

import nrmjax
from nrmjax.fitting.blocks import buckets
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.fleet.relatives import Kinship
from nrmjax.model.llm_nrm import Switches
from nrmjax.model.observation import ObservationRule
from nrmjax.sampling import kernel
from nrmjax.sampling.coordinates.density import locate, parameters
from nrmjax.sampling.coordinates.metric import measure_metric
from nrmjax.sampling.coordinates.packing import Rows
from nrmjax.sampling.coordinates.target import Target
from nrmjax.sampling.trace import named_items

J, N, K = 6, 14, 4
ROWS, RULE = Rows(Switches(), K, 0.25), ObservationRule()
PRIORS = {
    "shipped": nrmjax.Prior(position_mean=(0.3, 0, -0.1)),
    "version 1": nrmjax.Prior(tether=0, accuracy_pull=5, sharpness_floor=0.9),
}
log_posterior = jax.jit(nrmjax.log_posterior)


@pytest.fixture(scope="module", autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def data():
    """Every kind of answer, two option counts, and an LLM with little weight in the gauge."""
    rng = np.random.default_rng(0)
    n_options = np.where(np.arange(N) % 3 == 0, 2, K)
    probs = rng.dirichlet(np.ones(K), (J, N)) * (np.arange(K) < n_options[:, None])
    unreported = np.zeros(probs.shape, bool)
    unreported[1, n_options == K, 2:] = True
    probs[unreported], probs[3:] = 0, np.nan
    choice = rng.integers(n_options, size=(J, N))
    choice[3, :4], choice[4, 5], choice[5, 3:] = -3, -2, -1
    return nrmjax.Responses.from_arrays(
        probs=probs,
        choice=choice,
        key=rng.integers(n_options),
        n_options=n_options,
        unreported=unreported,
        letter_mass=np.where(unreported.any(2), 0.75, 1),
        positional=np.arange(N) != 4,
    )


@pytest.fixture(scope="module", params=PRIORS)
def whitened(data, request):
    """A target of two buckets and uneven weights, its metric, and some positions and parameters."""
    kinship = Kinship.unrelated(J)._replace(weight=np.array([1, 0.5, 0.5, 1, 0.3, 0.9]))
    prior = dataclasses.replace(PRIORS[request.param], fleet=measure_fleet(data, RULE, kinship)[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buckets, "_SHAPE_COST", 0)
        target = Target(data, RULE, ROWS, prior)
    assert len(target.layout.chunks) == 2
    rng = np.random.default_rng(1)
    centre = target.penalty.mean.copy()
    centre[: ROWS.n_own] += 0.3 * rng.normal(size=(ROWS.n_own, J))
    metric = measure_metric(target, [(target.penalty.normalise(centre), target.prior_mean)])
    density, size = target.density(metric), target.n_llm_coordinates
    positions, normals = 0.7 * rng.normal(size=(4, target.size)), metric.normals[:, :size]
    positions[:, :size] -= positions[:, :size] @ normals.T @ normals
    return target, metric, density, positions, [point_at(density, x) for x in positions]


def point_at(density, position):
    llms, table = jax.device_get(jax.jit(parameters, static_argnums=0)(ROWS, density, position))
    return llms, named_items(table)["slopes"], named_items(table)["intercepts"]


def model_at(data, llms, slopes, intercepts):
    values = ROWS.unpack(llms) | {"slopes": slopes, "intercepts": intercepts}
    values |= {name: llms[ROWS.slices[name]].T for name in ("position_bias", "fallback")}
    return nrmjax.LLMNRM.for_data(data, **values)


def evaluate(density, position):
    value, gradient = kernel.evaluate(kernel.Static(ROWS, 5, 1), density, position[None])
    return float(value[0]), np.asarray(gradient[0])


def test_potential_is_log_posterior_times_the_volume_of_the_chart(data, whitened):
    target, metric, density, positions, points = whitened
    size, share = target.n_llm_coordinates, target.penalty.share
    assert share.min() < 0.5 * share.max()

    @jax.jit
    @jax.jacrev
    def jacobian(white, position):
        llms = locate(ROWS, density, position.at[:size].set(white))[0]
        flat = [jnp.sqrt(share) * llms[0], llms[1] - llms[1].mean(), llms[2:-2], llms[-2:, 0]]
        return jnp.concatenate([x.ravel() for x in flat])

    rank, gaps = size - len(metric.normals), []
    for position, point in zip(positions, points, strict=True):
        stretch = np.linalg.svd(jacobian(position[:size], position), compute_uv=False)
        assert stretch[rank - 1] > 1e-4 > 1e-10 > stretch[rank:].max(initial=0)
        stated = log_posterior(model_at(data, *point), data, target.prior)
        gaps.append(stated + np.log(stretch[:rank]).sum() + evaluate(density, position)[0])
    assert np.ptp(gaps) < 1e-4


def test_gradient_matches_finite_differences(whitened):
    target, _, density, (position, *_), _ = whitened
    gradient = evaluate(density, position)[1]
    for move in np.random.default_rng(2).normal(size=(5, target.size)):
        up, down = (evaluate(density, position + h * move)[0] for h in (1e-6, -1e-6))
        assert (up - down) / 2e-6 == pytest.approx(gradient @ move, 1e-5)


def test_points_are_in_the_gauge_and_map_back(data, whitened):
    target, metric, _, positions, points = whitened
    share = target.penalty.share
    for position, (llms, a, c) in zip(positions, points, strict=True):
        moments = [share @ llms[0], share @ np.exp(2 * llms[1])]
        np.testing.assert_allclose(moments, [0, 1], atol=1e-12)
        assert (abs(share @ llms[0] ** 2 - 1) < 1e-12) == (target.prior.tether == 0)
        np.testing.assert_allclose(llms[2 : 2 + K] @ share, 0, atol=1e-12)
        np.testing.assert_allclose([a.sum(1), c.sum(1)], 0, atol=1e-12)
        assert not a[data.n_options == 2, 2:].any()
        back = target.position(metric, llms, np.stack([a.T, c.T]))
        np.testing.assert_allclose(back, position, atol=1e-8)


def test_a_position_means_the_same_in_other_blocks(data, whitened):
    target, metric, _, positions, points = whitened
    other = Target(data, RULE, ROWS, target.prior)
    assert len(other.layout.chunks) == 1
    for found, expected in zip(
        point_at(other.density(metric), positions[0]), points[0], strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_numpyro_model_is_log_posterior_in_the_gauge_and_out_of_it(data, whitened):
    prior, rng, gaps = whitened[0].prior, np.random.default_rng(3), []
    model = functools.partial(nrmjax.numpyro_model, data, prior=prior, gate=True)
    density = jax.jit(lambda raw: log_density(model, (), {}, raw)[0])
    for n, (llms, a, c) in enumerate(whitened[-1]):
        llms = llms + 0.1 * n * rng.normal(size=(len(llms), 1))
        raw = {
            "theta_raw": llms[0],
            "log_sharpness_raw": llms[1],
            "position_bias_raw": llms[2 : 2 + K].T,
            "fallback_raw": llms[2 + K : -2].T,
            "gate_intercept": llms[-2, 0],
            "gate_slope": np.exp(llms[-1, 0]),
            "slopes_raw": a,
            "intercepts_raw": c,
        }
        of_log_kappa = density(raw) + llms[-1, 0]
        gaps.append(of_log_kappa - log_posterior(model_at(data, llms, a, c), data, prior))
    assert np.ptp(gaps) < 1e-6
