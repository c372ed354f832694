"""The sampler's density, against `log_posterior` and against the NumPyro models."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from numpyro.infer.util import log_density
from scipy import stats

import nrmjax
from nrmjax.files.npz import write_npz
from nrmjax.fitting.blocks import buckets
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.fleet.relatives import Kinship
from nrmjax.model.llm_nrm import constrained
from nrmjax.model.observation import ObservationRule
from nrmjax.progress import silent
from nrmjax.sampling.choice import Choice
from nrmjax.sampling.drawing import target_of
from nrmjax.sampling.nuts.chart import Point, locate
from nrmjax.sampling.nuts.metric import Target, couple, evaluate, whiten_blocks
from tests.manual import ROOT

J, N, K = 6, 14, 4
THETA_PRIOR = np.linspace(-1, 2, J), 0.7
PRIORS = {
    "shipped": nrmjax.Prior(position_mean=(0.3, 0, -0.1)),
    "version 1": nrmjax.Prior(tether=0, accuracy_pull=5, sharpness_floor=0.9),
    "plain": None,
}
SCALARS = "slope_mean slope_sd intercept_mean intercept_sd theta_mean theta_log_sd sharpness_shift"
log_posterior = jax.jit(nrmjax.log_posterior)
located = jax.jit(locate, static_argnums=0)
pytestmark = pytest.mark.slow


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
    """A target of two buckets, its chart, and some positions with their values and items."""
    rng, shapes = np.random.default_rng(1), {"gate_intercept": (), "gate_slope": ()}
    shapes |= {"theta": J, "sharpness": J, "position_bias": (K, J), "fallback": (K, J)}
    if prior := PRIORS[request.param]:
        kinship = Kinship.unrelated(J)._replace(weight=np.array([1, 0.5, 0.5, 1, 0.3, 0.9]))
        fleet = measure_fleet(data, ObservationRule(), kinship)[0]
        spec = Choice(data, prior=dataclasses.replace(prior, fleet=fleet), gate=True).spec()
    else:
        how = {"theta_prior": dist.Normal(*THETA_PRIOR), "probability_weight": 3}
        spec = Choice(data, "paper", **how).spec()
        shapes |= dict.fromkeys(SCALARS.split(), ()) | {"position_mean": K}
    values = {name: 0.3 * rng.normal(size=shape) for name, shape in shapes.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buckets, "_SHAPE_COST", 0)
        target = Target(spec, values, spec.prior.item_mean(data, K))
    assert len(target.density.tiling.stacks) == 2
    return charted(target, rng)


def charted(target, rng):
    size, positions = target.packing.size(), 0.3 * rng.normal(size=(4, target.size))
    chart = whiten_blocks(target, [target.start])[0]
    chart = couple(target, chart, positions * (np.arange(target.size) >= size))
    positions[:, :size] -= positions[:, :size] @ chart.normals.T @ chart.normals
    positions[:, size:] *= chart.spreads.sum(0).ravel() > 0
    points = [located(target.packing, target.density, chart, x)[:2] for x in positions]
    return target, chart, positions, jax.device_get(points)


def model_at(data, values, items):
    llms = {
        name: x for name, x in values.items() if hasattr(nrmjax.LLMNRM, name) or name == "theta"
    }
    return nrmjax.LLMNRM.for_data(
        data, **constrained(llms), slopes=items[0].T, intercepts=items[1].T
    )


def potential(target, chart, position):
    value, (gradient, _) = evaluate(target.packing, target.on_device, chart, position)
    return float(value), np.asarray(gradient)


def raw_sites(values, items):
    sites = {f"{name}_raw": values[name].T for name in ("theta", "position_bias", "fallback")}
    sites |= {"log_sharpness_raw": values["sharpness"], "gate_intercept": values["gate_intercept"]}
    sites |= {"slopes_raw": items[0].T, "intercepts_raw": items[1].T}
    return sites | {"gate_slope": np.exp(values["gate_slope"])}


def plain_log_density(data, values, items):
    """The plain model in SciPy, as a density of the sampler's values and the sum-zero items."""
    normal, exists = stats.norm.logpdf, np.arange(K)[:, None] < data.n_options
    theta = values["theta_mean"] + np.exp(values["theta_log_sd"]) * values["theta"]
    log_s = values["sharpness"] + values["sharpness_shift"]
    total = normal(theta, *THETA_PRIOR).sum() + (J - 1) * values["theta_log_sd"]
    total += (stats.weibull_min.logpdf(np.exp(log_s), 4) + log_s).sum()
    for name, mean, sd in (
        *((name, 0, 1) for name in ("position_bias", "fallback", "position_mean")),
        *(("gate_intercept", -2, 1.5), ("gate_slope", 0, 0.5), ("intercept_mean", 1.5, 1.5)),
        *(("slope_mean", 0, 0.5), ("slope_sd", -0.5, 0.5), ("intercept_sd", 0, 0.5)),
    ):
        total += normal(values[name], mean, sd).sum()
    is_key = np.arange(K)[:, None] == data.key
    position = values["position_mean"][:, None] * data.positional
    means = np.exp(values["slope_mean"]) * is_key, values["intercept_mean"] * is_key + position
    for x, mean, log_sd in zip(
        items, means, (values["slope_sd"], values["intercept_sd"]), strict=True
    ):
        offset = exists * (x - mean + mean.mean(0, where=exists))
        total -= 0.5 * (offset**2).sum() / np.exp(2 * log_sd) + (data.n_options - 1).sum() * log_sd
    return total + nrmjax.log_likelihood(model_at(data, values, items), data, probability_weight=3)


def gaps_from_the_stated_density(target, chart, positions, points):
    """Its log, plus the chart's log volume by autodiff, plus the potential: a constant."""
    spec, packing, gaps = target.spec, target.packing, []

    @jax.jit
    @jax.jacfwd
    def jacobian(position):
        values, items, _ = locate(packing, target.density, chart, position)
        values["theta"] *= np.sqrt(target.density.llms.share)
        values["sharpness"] -= values["sharpness"].mean()
        return jnp.concatenate([packing.flat(values, jnp), items.ravel()])

    rank = packing.size() - len(chart.normals) + 2 * (spec.data.n_options - 1).sum()
    for position, point in zip(positions, points, strict=True):
        stretch = np.linalg.svd(jacobian(position), compute_uv=False)
        assert stretch[rank - 1] > 1e-5 > 1e-10 > stretch[rank:].max(initial=0)
        if spec.plain:
            stated = plain_log_density(spec.data, *point)
        else:
            stated = log_posterior(model_at(spec.data, *point), spec.data, spec.prior)
        gaps.append(stated + np.log(stretch[:rank]).sum() + potential(target, chart, position)[0])
    return gaps


def test_potential_is_the_stated_density_times_the_volume_of_the_chart(whitened):
    assert np.ptp(gaps_from_the_stated_density(*whitened)) < 1e-4


def test_gradient_matches_finite_differences(whitened):
    target, chart, (position, *_), _ = whitened
    gradient = potential(target, chart, position)[1]
    for move in np.random.default_rng(2).normal(size=(5, target.size)):
        up, down = (potential(target, chart, position + h * move)[0] for h in (1e-6, -1e-6))
        assert (up - down) / 2e-6 == pytest.approx(gradient @ move, 1e-5)


def test_points_are_in_the_gauge_and_map_back(data, whitened):
    target, chart, positions, points = whitened
    share = target.density.llms.share
    for position, (values, items) in zip(positions, points, strict=True):
        moments = [share @ values["theta"], share @ np.exp(2 * values["sharpness"])]
        np.testing.assert_allclose(moments, [0, 1], atol=1e-12)
        assert (abs(share @ values["theta"] ** 2 - 1) < 1e-12) == (target.spec.prior.tether == 0)
        np.testing.assert_allclose(values["position_bias"] @ share, 0, atol=1e-12)
        np.testing.assert_allclose(items.sum(1), 0, atol=1e-12)
        assert not items[:, 2:, data.n_options == 2].any()
        back = target.positions(chart, [Point(target.packing.flat(values), items)])[0]
        np.testing.assert_allclose(back, position, atol=1e-8)


def test_numpyro_model_is_the_stated_density(data, whitened):
    """The default's out of the gauge too; the plain model's with the Jacobians of its sites."""
    spec, rng, gaps = whitened[0].spec, np.random.default_rng(3), []
    how = {"recipe": "paper", "probability_weight": 3} if spec.plain else {"prior": spec.prior}
    how |= {"gate": True, "theta_prior": spec.theta_prior}
    model = functools.partial(nrmjax.numpyro_model, data, **how)
    density = jax.jit(lambda raw: log_density(model, (), {}, raw)[0])
    for n, (values, items) in enumerate(whitened[-1]):
        if not spec.plain:
            values = {name: x + 0.1 * n * rng.normal() for name, x in values.items()}
            stated = log_posterior(model_at(data, values, items), data, spec.prior)
            gaps.append(density(raw_sites(values, items)) + values["gate_slope"] - stated)
            continue
        logs = {name: values[name] for name in ("slope_mean", "slope_sd", "intercept_sd")}
        logs["sharpness_raw"] = values["sharpness"] + values["sharpness_shift"]
        raw = values | raw_sites(values, items) | {name: np.exp(x) for name, x in logs.items()}
        raw["theta_raw"] = values["theta_mean"] + np.exp(values["theta_log_sd"]) * values["theta"]
        volume = sum(x.sum() for x in logs.values()) + values["gate_slope"]
        idle = (K - data.n_options + 1).sum()  # of the raw sites' entries: the sums, and padding
        volume += (J - 1) * values["theta_log_sd"] + idle * (
            logs["slope_sd"] + logs["intercept_sd"]
        )
        for name in ("theta", "sharpness", "position_bias", "fallback"):
            del raw[name]  # these follow from the others
        gaps.append(density(raw) + volume - plain_log_density(data, values, items))
    assert np.ptp(gaps) < 1e-5


def test_a_first_release_fit_with_relatives_is_sampled_from_its_log_posterior(tmp_path):
    """Its LLMs had one vote each, though today's fit would find that three are copies."""
    stored = dict(np.load(ROOT / "tests/release/e5f981d/fit-default.npz"))
    stored["choice"][1:3] = stored["choice"][0]
    write_npz(tmp_path / "fit.npz", stored)
    with jax.enable_x64(False):
        fit = nrmjax.load(tmp_path / "fit.npz")
        assert measure_fleet(fit.responses, ObservationRule()).fleet.weight[:3].max() < 0.5
    target = target_of(Choice(fit).spec(), fit, 0, silent)[0]
    whitened = charted(target, np.random.default_rng(0))
    assert target.spec.prior is fit.prior and np.ptp(gaps_from_the_stated_density(*whitened)) < 1e-4
