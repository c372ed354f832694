"""Both forms of the posterior, against its density written out in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy.special import expit, logsumexp

import nrmjax
from nrmjax.engine import buckets
from nrmjax.engine.packing import Rows
from nrmjax.models.llm_nrm import Switches
from nrmjax.models.observation import ObservationRule
from nrmjax.sampling import kernel
from nrmjax.sampling.coordinates.metric import measure_metric
from nrmjax.sampling.coordinates.target import Target
from nrmjax.sampling.trace import named_items

J, N, K = 6, 14, 4
ROWS = Rows(Switches(), K, 0.25)
PRIOR = nrmjax.Prior(
    accuracy_pull=0, sharpness_floor=0, position_mean=(0.3, 0, -0.1), probability_weight=3
)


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


def log_posterior(data, llms, a, c):
    theta, log_s, bias, fallback = llms[0], llms[1], llms[2 : 2 + K], llms[2 + K : 2 + 2 * K]
    w0, log_kappa = llms[-2:, 0]
    squares = [theta, log_s / 0.3, bias, fallback, (w0 + 2) / 1.5, log_kappa / 0.5]
    total = 0
    for i, (n, key, placed) in enumerate(
        zip(data.n_options, data.key, data.positional, strict=True)
    ):
        slopes, intercepts, wrong = a[i, :n], c[i, :n], np.arange(n) != key
        e, position = ~wrong - 1 / n, placed * np.array([0.3, 0, -0.1, 0])[:n]
        squares += [
            (slopes - 0.8 * e) / 0.6,
            (intercepts - 1.5 * e - position + position.mean()) / 1.5,
        ]
        rivals = logsumexp(intercepts[wrong])
        rise = slopes[key] - np.exp(intercepts[wrong] - rivals) @ slopes[wrong]
        b = -(intercepts[key] - rivals) * rise / (rise**2 + 0.25**2)
        for j in range(J):
            gate = expit(w0 - np.exp(log_kappa) * (theta[j] - b))
            z = np.exp(log_s[j]) * (slopes * theta[j] + intercepts + placed * bias[:n, j])
            z = (1 - gate) * z + gate * placed * fallback[:n, j]
            log_p = z - logsumexp(z)
            if data.has_probs[j, i]:
                mass, hidden = data.letter_mass[j, i], data.unreported[j, i, :n]
                total += 3 * mass * data.probs[j, i, :n].astype(float) @ log_p
                total += 3 * (1 - mass) * logsumexp(log_p[hidden]) if hidden.any() else 0
            elif data.choice[j, i] >= 0:
                total += log_p[data.choice[j, i]]
            elif data.choice[j, i] == -3:
                total += logsumexp(log_p[wrong])
    return total - 0.5 * sum(np.sum(np.square(x)) for x in squares)


@pytest.fixture(scope="module")
def whitened(data):
    """A target of two buckets, its metric, and some positions with their parameters."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buckets, "_SHAPE_COST", 0)
        target = Target(data, ObservationRule(), ROWS, PRIOR)
    assert len(target.layout.chunks) == 2
    rng = np.random.default_rng(1)
    centre = target.fleet.mean.copy()
    centre[: ROWS.n_own] = 0.3 * rng.normal(size=(ROWS.n_own, J))
    metric = measure_metric(target, [(target.fleet.normalise(centre), target.prior_mean)])
    density = target.density(metric)
    positions = 0.7 * rng.normal(size=(4, len(target.free))) * target.free
    white = positions[:, : metric.normals.shape[1]]
    white -= white @ metric.normals.T @ metric.normals
    locate = jax.jit(density.parameters, static_argnums=0)
    points = []
    for position in positions:
        llms, table = map(np.asarray, locate(ROWS, density, position))
        points.append((llms, named_items(table)["slopes"], named_items(table)["intercepts"]))
    return target, metric, density, positions, points


def test_potential_is_the_posterior_times_the_volume_of_the_chart(data, whitened):
    target, metric, density, positions, points = whitened
    size, share = metric.normals.shape[1], target.fleet.share
    assert share.min() < 0.5 * share.max()

    @jax.jit
    @jax.jacrev
    def jacobian(white, position):
        llms = density.locate(ROWS, density, position.at[:size].set(white)).llms
        flat = [jnp.sqrt(share) * llms[0], llms[1] - llms[1].mean(), llms[2:-2], llms[-2:, 0]]
        return jnp.concatenate([x.ravel() for x in flat])

    rank, gaps = int(target.free_llms.sum()) - len(metric.normals), []
    for position, point in zip(positions, points, strict=True):
        stretch = np.linalg.svd(jacobian(position[:size], position), compute_uv=False)
        assert stretch[rank - 1] > 1e-4 > 1e-10 > stretch[rank:].max(initial=0)
        state = kernel.start(kernel.Static(ROWS, 5), density, position)
        gaps.append(log_posterior(data, *point) + np.log(stretch[:rank]).sum() + state.potential)
    assert np.ptp(gaps) < 1e-4


def test_gradient_matches_finite_differences(whitened):
    target, _, density, positions, _ = whitened
    static, rng = kernel.Static(ROWS, 5), np.random.default_rng(2)
    gradient = kernel.start(static, density, positions[0]).gradient
    for move in rng.normal(size=(5, len(target.free))):
        up, down = (kernel.start(static, density, positions[0] + h * move) for h in (1e-6, -1e-6))
        assert float(up.potential - down.potential) / 2e-6 == pytest.approx(
            float(gradient @ move), 1e-5
        )


def test_points_are_in_the_gauge_and_map_back(data, whitened):
    target, metric, _, positions, points = whitened
    share = target.fleet.share
    for position, (llms, a, c) in zip(positions, points, strict=True):
        moments = [share @ llms[0], share @ llms[0] ** 2, share @ np.exp(2 * llms[1])]
        np.testing.assert_allclose(moments, [0, 1, 1], atol=1e-12)
        np.testing.assert_allclose(llms[2 : 2 + K] @ share, 0, atol=1e-12)
        np.testing.assert_allclose([a.sum(1), c.sum(1)], 0, atol=1e-12)
        assert not a[data.n_options == 2, 2:].any()
        back = target.position(metric, llms, np.stack([a.T, c.T]))
        np.testing.assert_allclose(back, position, atol=1e-8)


def test_numpyro_model_has_the_same_posterior(data, whitened):
    points = whitened[-1]
    settings = {"prior": PRIOR, "gate": True}
    density = jax.jit(lambda raw: log_density(nrmjax.numpyro_model, (data,), settings, raw)[0])
    gaps, rng = [], np.random.default_rng(3)
    for llms, a, c in points:
        # What the gauge removes has a density of its own, independent of the rest.
        shift, scale, level = rng.normal(), rng.uniform(0.5, 2), rng.normal()
        removed = -0.5 * J * (shift**2 + scale**2 + (level / 0.3) ** 2)
        raw = {
            "theta_raw": shift + scale * llms[0],
            "log_sharpness_raw": llms[1] - llms[1].mean() + level,
            "position_bias_raw": llms[2 : 2 + K].T - llms[2 : 2 + K].mean(1),
            "fallback_raw": llms[2 + K : -2].T,
            "gate_intercept": llms[-2, 0],
            "gate_slope": np.exp(llms[-1, 0]),
            "slopes_raw": a,
            "intercepts_raw": c,
        }
        gaps.append(density(raw) + llms[-1, 0] - removed - log_posterior(data, llms, a, c))
    assert np.ptp(gaps) < 1e-4
