import dataclasses
import functools
import json
import types
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpyro.infer import Predictive
from scipy import special, stats

import nrmjax
from nrmjax.cli.main import main
from nrmjax.files.npz import as_json, write_npz
from nrmjax.fitting.ranks import rank_intervals
from nrmjax.model.posterior import with_fleet
from nrmjax.sampling import run
from nrmjax.sampling.choice import Choice
from nrmjax.sampling.nuts import chains, checkpoint, kernel
from nrmjax.sampling.posterior import file
from tests import designs
from tests.manual import ROOT

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az

pytestmark = pytest.mark.slow  # nearly all need a sampler, which takes seconds to compile
SHORT = {"chains": 2, "warmup": 30, "draws": 60}
RELEASED = ROOT / "tests" / "release" / "e5f981d"


def quietly(function, *arguments, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nrmjax.NrmjaxWarning)
        return function(*arguments, **settings)


@pytest.fixture(scope="module")
def fit():
    """One shape serves nearly every test here, so that the sampler compiles once."""
    how = {"n_options": [3, 4, 4], "kind": "choice", "model": "no-gate", "missing": 0.05}
    data = nrmjax.simulate(14, 100, **how).responses
    names = np.array(["=1+1", "模型", *data.models[2:]])
    data = dataclasses.replace(data, models=names, benchmark=np.array(["x", "y"] * 50))
    return quietly(nrmjax.fit, data)


@pytest.fixture(scope="module")
def posterior(fit):
    return quietly(nrmjax.sample, fit)


@pytest.fixture(scope="module")
def short(fit):
    return quietly(nrmjax.sample, fit, log_likelihood=True, predictive=True, **SHORT)


@pytest.fixture
def groups(posterior):
    found = file.groups_of(posterior)
    return {name: group.copy(deep=True) for name, group in found.items()}


def summary_of(groups):
    return nrmjax.posterior_summary(xr.DataTree.from_dict(groups))


def test_default_run_mixes_by_arviz_and_agrees_with_the_fit(fit, posterior):
    theta = posterior.posterior["theta"]
    assert theta.dims == ("chain", "draw", "llm")
    assert theta["llm"].values.tolist() == fit.responses.models.tolist()
    assert az.rhat(posterior, var_names=["theta"])["theta"].max() <= 1.01
    assert az.ess(posterior, var_names=["theta"])["theta"].min() >= 400
    assert len(az.summary(posterior, var_names=["theta", "sharpness"])) == 28
    assert np.corrcoef(theta.mean(("chain", "draw")), fit.theta)[0, 1] > 0.98
    assert posterior.sample_stats["n_steps"].mean() < 35
    assert nrmjax.posterior_summary(posterior).converged


def test_the_raw_draws_are_kept_and_are_too_sure(fit, posterior):
    theta, raw = (
        x["theta"].values.reshape(-1, 14) for x in (posterior.posterior, posterior.raw_posterior)
    )
    assert (np.abs(theta.mean(0) - fit.theta) < 0.3 * theta.std(0)).all()
    assert (raw.std(0) < 0.8 * theta.std(0)).all()
    assert np.diag(np.corrcoef(theta.T, raw.T)[14:]).min() > 0.9
    assert "default posterior, which is the one to rank by" in posterior.posterior.attrs["verdict"]


def test_on_a_ragged_fleet_it_holds_the_links_error_and_the_fits_accuracy():
    rng = np.random.default_rng(0)
    cut = designs.cut(designs.simulated(rng, 14, 12, link=4), "blocks", rng)
    data = designs.with_repeats(designs.with_refusals(cut.data, 0, rng), 1, rng)
    fit = quietly(nrmjax.fit, data)
    posterior = quietly(nrmjax.sample, fit, **SHORT)
    gap = cut.easy / cut.easy.sum() - ~cut.easy / (~cut.easy).sum()
    drawn, raw = (x["theta"].values @ gap for x in (posterior.posterior, posterior.raw_posterior))
    assert 1.96 * drawn.std() == pytest.approx(fit.settings["link"]["margin"], 0.1)
    assert drawn.std() > 3 * raw.std() and abs(drawn.mean() - fit.theta @ gap) < 0.3 * drawn.std()
    summary = nrmjax.posterior_summary(posterior)
    assert "who share 4 items" in summary.verdict
    boards = [quietly(x.leaderboard).set_index("model").sort_index() for x in (summary, fit)]
    pd.testing.assert_frame_equal(*(x[["accuracy", "n_items", "n_unparsed"]] for x in boards))
    assert np.abs(boards[0]["expected_accuracy"] - boards[1]["expected_accuracy"]).max() < 0.05
    assert quietly(summary.predictive_check, data)["p_value"].between(0, 1).all()


def test_predictive_uses_the_draws(fit, posterior):
    data, summary = fit.responses, nrmjax.posterior_summary(posterior)
    stacked = {k: x.values[0, :48] for k, x in posterior.posterior.data_vars.items()}
    model = functools.partial(nrmjax.numpyro_model, fit, observe=False)
    predict = jax.jit(lambda draws: Predictive(model, draws)(jax.random.key(0))["choice"])
    for draws in (summary.get_samples(48), stacked):
        right = np.asarray(predict(draws)) == data.key
        assert np.corrcoef(right.mean((0, 1)), fit.items()["accuracy"])[0, 1] > 0.9


def test_another_prior_refits_a_model_that_has_no_name(fit):
    values = {k: x for k, x in fit.model.parameters().items() if k != "position_bias"}
    own = quietly(nrmjax.fit, fit.responses, model=nrmjax.LLMNRM.for_data(fit.responses, **values))
    prior = dataclasses.replace(own.prior, sharpness_sd=0.01)
    model = quietly(run._fitted, Choice(own, prior=prior), None).model
    assert model.position_bias is None and np.allclose(model.sharpness, 1, atol=0.06)


def test_raw_draws_satisfy_steins_identity_for_log_posterior(fit, posterior):
    """Under a density p, E[∂ log p · (x − mean)] is −1 for each free dimension."""
    data, names = fit.responses, ("sharpness", "position_bias", "slopes", "intercepts")
    draws = {name: posterior.posterior[name].values for name in names}
    draws["theta"] = posterior.raw_posterior["theta"].values
    draws = {name: x.reshape(-1, *x.shape[2:]) for name, x in draws.items()}

    def density(values):
        return nrmjax.log_posterior(nrmjax.LLMNRM.for_data(data, **values), data, fit.prior)

    gradients = jax.jit(lambda x: jax.lax.map(jax.grad(density), x))(draws)
    free = (data.n_options - 1).sum()
    for name, size, error in (
        ("theta", 13, 0.06),
        ("position_bias", 39, 0.04),
        ("slopes", free, 0.02),
        ("intercepts", free, 0.02),
    ):
        products = np.asarray(gradients[name]) * (draws[name] - draws[name].mean(0))
        assert -products.sum() / len(products) == pytest.approx(size, error), name


def test_intervals_hold_on_other_items_for_relatives_and_probabilities():
    data = nrmjax.simulate(10, 600, model="no-gate", noise=1.0, seed=3).responses
    source = np.tile(np.r_[:10, 0, 0, 0, 0][:, None], 600)
    rng = np.random.default_rng(0)
    source[10:] = np.where(rng.random((4, 600)) < 0.9, 0, rng.integers(1, 10, (4, 600)))
    data = nrmjax.Responses.from_arrays(probs=data.probs[source, np.arange(600)], key=data.key)
    means, variances = [], []
    for part in range(6):
        fit = quietly(nrmjax.fit, data.subset(items=np.arange(part, 600, 6)), gate=False)
        assert fit.weights[10:].max() < 0.5
        found = quietly(nrmjax.sample, fit, chains=1, warmup=20, draws=60)
        theta = found.posterior["theta"].values[0]
        means.append(theta.mean(0))
        variances.append(theta.var(0))
    ratio = np.var(means, 0, ddof=1) / np.mean(variances, 0)
    assert 0.7 < ratio.mean() ** 0.5 < 1.3 and 0.5 < ratio[10:].mean() ** 0.5 < 1.5


def test_a_released_fit_is_sampled_on_its_own_scale():
    fit = nrmjax.load(RELEASED / "fit-default.npz")
    posterior = quietly(nrmjax.sample, fit, **SHORT)
    raw = posterior.raw_posterior["theta"]
    np.testing.assert_allclose(raw.std("llm"), 1, 0.02)
    assert np.corrcoef(raw.mean(("chain", "draw")), fit.theta)[0, 1] > 0.95
    prior = json.loads(posterior.posterior.attrs["settings"])["prior"]
    assert prior["tether"] == 0 and set(prior["fleet"]["weight"]) == {1}


def test_a_released_posterior_opens_and_says_that_it_is_not_adjusted():
    summary = nrmjax.posterior_summary(RELEASED / "posterior.nc")
    assert "have not been adjusted" in summary.verdict
    assert quietly(summary.leaderboard)["flags"].str.contains("not adjusted").all()
    assert quietly(summary.items)["key"].str.len().eq(1).all()


def test_pointwise_terms_are_those_of_the_raw_draws(fit, short):
    data, posterior = fit.responses, short
    draw = short.posterior.assign(theta=short.raw_posterior["theta"]).isel(chain=1, draw=7)
    z = draw["sharpness"] * (
        draw["theta"] * draw["slopes"] + draw["intercepts"] + draw["position_bias"]
    )
    z = np.where(
        np.arange(4) < data.n_options[:, None], z.transpose("llm", "item", "option"), -np.inf
    )
    terms = posterior.log_likelihood["choice"]
    llm, item = terms["llm_index"].values, terms["item_index"].values
    expected = special.log_softmax(z, 2)[llm, item, data.choice[llm, item]]
    assert len(expected) == data.answered.sum()
    np.testing.assert_allclose(terms[1, 7], expected, atol=1e-5)

    replicates = posterior.posterior_predictive["choice"]
    assert (replicates.max(("chain", "draw")) < data.n_options[item]).all()
    matches = (replicates == posterior.observed_data["choice"]).mean(("chain", "draw"))
    chance = np.exp(terms).mean(("chain", "draw"))
    assert ((matches - chance) ** 2).mean() < 1.2 * (chance * (1 - chance)).mean() / 120


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_loo(short):
    some = file.groups_of(short)
    some["posterior"] = some["posterior"][["theta"]]
    some["log_likelihood"] = some["log_likelihood"].isel(observation=slice(100))
    loo = az.loo(file.for_arviz(some))
    in_sample = float(
        np.log(np.exp(some["log_likelihood"]["choice"]).mean(("chain", "draw"))).sum()
    )
    assert 1.5 * in_sample < (loo["elpd_loo"] if hasattr(loo, "elpd_loo") else loo.elpd) < in_sample


def test_tables_are_those_of_the_draws(fit, posterior):
    summary, draws = nrmjax.posterior_summary(posterior), posterior.posterior
    board, names = summary.leaderboard(), fit.responses.models
    assert set(fit.leaderboard()) < set(board) and board["theta"].is_monotonic_decreasing
    theta = pd.DataFrame(draws["theta"].values.reshape(-1, 14), columns=names)
    board = board.set_index("model").loc[names]
    expected = [theta.mean(), theta.std(), theta.quantile(0.025), theta.quantile(0.975)]
    np.testing.assert_allclose(
        board[["theta", "theta_se", "theta_low", "theta_high"]].T, expected, atol=1e-5
    )
    ranges = rank_intervals(theta.mean().to_numpy(), fit.theta_covariance, fit.disputed)
    np.testing.assert_array_equal(board[["rank_low", "rank_high"]].T, ranges)
    beats = summary.beats()
    np.testing.assert_allclose(board["accuracy"], fit.responses.accuracy)
    for a in names:
        for b in names:
            share = 0.5 if a == b else (theta[a] > theta[b]).mean()
            assert beats.loc[a, b] == pytest.approx(share)

    items, slope = summary.items(), draws["slopes"].sel(option="B").values.reshape(-1, 100)
    expected = [slope.mean(0), *np.quantile(slope, [0.025, 0.975], axis=0)]
    np.testing.assert_allclose(items[["a_B", "a_B_low", "a_B_high"]].T, expected, atol=1e-5)
    np.testing.assert_array_equal(items["c_D"].isna(), fit.responses.n_options == 3)


def test_predictive_check_passes_the_model_and_finds_a_copy(fit, posterior):
    summary, data = nrmjax.posterior_summary(posterior), fit.responses
    check = summary.predictive_check(data)
    assert len(check) == 4 * 14 and check["p_value"].between(0.01, 0.99).mean() > 0.9
    np.testing.assert_allclose(check.query("statistic == 'key_share'")["observed"], data.accuracy)

    copied = dataclasses.replace(data, choice=data.choice[[*range(13), 2]])
    with pytest.raises(nrmjax.InputError, match="not the responses that were sampled"):
        summary.predictive_check(copied)
    summary = nrmjax.posterior_summary(quietly(nrmjax.sample, copied, **SHORT))
    check = quietly(summary.predictive_check, copied).query("statistic == 'closest_llm'")
    assert check.query("p_value == 0")["model"].tolist() == ["llm-2", "llm-13"]


def _mirror(groups):
    groups["raw_posterior"]["theta"][0] *= -1


def _freeze(groups):
    groups["posterior"]["theta"][:] = groups["posterior"]["theta"][0, 0]


def _crawl(groups):
    theta = groups["posterior"]["theta"]
    theta[:, :, 3] = theta.values[:, np.arange(theta.shape[1]) // 25, 3]


def _split_sharpness(groups):
    groups["posterior"]["sharpness"][1, :, 5] += 1


def _stick_items(groups):
    groups["item_summary"]["slopes"].loc["r_hat"][:10] = np.nan


def _stick_gated_items(groups):
    _stick_items(groups)
    groups["posterior"]["fallback"] = groups["posterior"]["position_bias"]


def _diverge(groups):
    groups["sample_stats"]["diverging"][0, ::25] = True


def _keep_one_chain(groups):
    for name in ("posterior", "raw_posterior", "sample_stats"):
        groups[name] = groups[name].isel(chain=[0])


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (_mirror, "several modes"),
        (_freeze, "stuck"),
        (_crawl, "NOT CONVERGED"),
        (_split_sharpness, "disagree"),
        (_stick_items, "too short"),
        (_stick_gated_items, "Only the items fail"),
        (_diverge, "target_accept=0.95"),
        (_keep_one_chain, "chains=4"),
    ],
)
def test_a_spoilt_run_never_passes(groups, spoil, advice):
    spoil(groups)
    summary = summary_of(groups)
    assert not summary.converged and advice in summary.verdict
    with pytest.warns(nrmjax.NrmjaxWarning, match="did not converge"):
        assert summary.leaderboard()["flags"].str.contains("did not converge").all()


def test_neither_of_a_disputed_pair_is_ranked_ahead(fit, groups):
    before = summary_of(groups).leaderboard()
    best, worst = fit.theta.argmax(), fit.theta.argmin()
    groups["constant_data"]["disputed"].values[[best, worst], [worst, best]] = True
    summary = summary_of(groups)
    after = (
        summary.leaderboard().set_index("model")[["rank_low", "rank_high"]]
        - before.set_index("model")[["rank_low", "rank_high"]]
    )
    assert after.loc[fit.responses.models[[best, worst]]].values.tolist() == [[0, 1], [-1, 0]]
    assert after.abs().values.sum() == 2
    assert summary.converged and "paired accuracy disagree" in summary.verdict


def test_the_fits_disputed_pairs_are_stored(fit, monkeypatch):
    disputed = np.eye(14, dtype=bool)[::-1]
    monkeypatch.setattr(nrmjax.Fit, "disputed", property(lambda _: disputed))
    with pytest.warns(nrmjax.NrmjaxWarning, match="paired accuracy disagree"):
        stored = nrmjax.sample(fit, chains=1, warmup=10, draws=10).constant_data["disputed"]
    assert stored.values[disputed].all()


def test_round_trip_through_netcdf(posterior, groups, tmp_path):
    file.for_arviz(groups).to_netcdf(tmp_path / "theirs.nc")
    file.write(posterior, tmp_path / "posterior.nc")
    board = nrmjax.posterior_summary(posterior).leaderboard()
    for path in tmp_path.iterdir():
        loaded = az.from_netcdf(path)
        for name, group in groups.items():
            xr.testing.assert_identical(file.groups_of(loaded)[name], group)
        for source in (path, loaded):
            pd.testing.assert_frame_equal(nrmjax.posterior_summary(source).leaderboard(), board)


def test_unusable_posteriors_are_refused(groups, tmp_path):
    path = tmp_path / "posterior.nc"
    with pytest.raises(nrmjax.InputError, match="Check the path"):
        nrmjax.posterior_summary(tmp_path)
    with pytest.raises(nrmjax.InputError, match="lacks sample_stats"):
        summary_of({name: group for name, group in groups.items() if name != "sample_stats"})
    with pytest.raises(nrmjax.InputError, match="cut or rearranged"):
        summary_of(groups | {"posterior": groups["posterior"].isel(llm=slice(None, None, -1))})
    groups["posterior"].attrs["format_version"] = 4
    file.write(xr.DataTree.from_dict(groups), path)
    with pytest.raises(nrmjax.InputError, match=r"posterior\.nc: its format version is 4"):
        nrmjax.posterior_summary(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(nrmjax.InputError, match="truncated"):
        nrmjax.posterior_summary(path)


def test_memory_bound_thins_items_and_leaves_theta(fit):
    with pytest.warns(nrmjax.NrmjaxWarning, match="NOT CONVERGED"):
        whole = nrmjax.sample(fit, **SHORT | {"draws": 200})
    asked = {"log_likelihood": True, "predictive": True, "memory_mb": 0.9, "draws": 200}
    bounded = quietly(nrmjax.sample, fit, **SHORT | asked)
    kept = bounded.item_posterior

    def size(*groups):
        return sum(x.nbytes for group in groups for x in group.data_vars.values())

    assert 0.45e6 < size(kept) <= 0.9e6
    assert size(bounded.log_likelihood, bounded.posterior_predictive) <= 0.9e6
    xr.testing.assert_equal(bounded.posterior["theta"], whole.posterior["theta"])
    xr.testing.assert_equal(kept["slopes"], whole.posterior["slopes"].sel(draw=kept["draw"].values))
    tables = [quietly(nrmjax.posterior_summary(x).items) for x in (whole, bounded)]
    np.testing.assert_array_equal(*(table[["a_A", "r_hat"]] for table in tables))
    assert (
        len(nrmjax.posterior_summary(bounded).get_samples()["theta"])
        == kept["slopes"][..., 0, 0].size
    )
    moments = [getattr(whole.posterior["slopes"], x)(("chain", "draw")) for x in ("mean", "std")]
    np.testing.assert_allclose(bounded.item_summary["slopes"][:2], moments, atol=1e-5)
    with pytest.raises(nrmjax.InputError, match="Raise memory_mb"):
        nrmjax.sample(fit, memory_mb=0.1)


def interrupt_after(monkeypatch, count):
    """Make the run save after every iteration, and die in the middle of a later one."""
    monkeypatch.setattr(chains, "_SEGMENT_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 0)
    calls, advance = [], kernel.advance

    def dying(*arguments):
        calls.append(arguments)
        if len(calls) > count:
            raise KeyboardInterrupt
        return advance(*arguments)

    monkeypatch.setattr(kernel, "advance", dying)
    return calls


@pytest.mark.parametrize("count", [21, 75])
def test_a_resumed_run_is_the_uninterrupted_one(fit, short, tmp_path, monkeypatch, count):
    path = tmp_path / "run.npz"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, count)
        nrmjax.sample(fit, checkpoint=path, **SHORT)
    assert np.load(path)["done"] == count // 2
    monkeypatch.setattr(chains.Sampler, "begin", None)
    resumed = quietly(nrmjax.sample, fit, checkpoint=path, **SHORT)
    for name, group in file.groups_of(resumed).items():
        xr.testing.assert_identical(file.groups_of(short)[name], group)


def test_other_runs_checkpoints_are_refused_and_kept(fit, tmp_path):
    path = tmp_path / "run.npz"
    first = quietly(nrmjax.sample, fit, checkpoint=path, **SHORT).posterior["theta"]
    assert not first.equals(quietly(nrmjax.sample, fit, seed=1, **SHORT).posterior["theta"])
    content, choice = path.read_bytes(), fit.responses.choice.copy()
    choice[0, 0] = choice[0, 0] == 0
    edited = dataclasses.replace(fit, responses=dataclasses.replace(fit.responses, choice=choice))
    for what, source, change in (
        ("seed", fit, {"seed": 1}),
        ("prior", fit, {"prior": dataclasses.replace(fit.prior, slope_sd=2)}),
        ("responses", edited, {}),
    ):
        with pytest.raises(nrmjax.InputError, match=f"differs in: {what}"):
            quietly(nrmjax.sample, source, checkpoint=path, **SHORT | change)
    assert path.read_bytes() == content
    saved = dict(np.load(path))
    about = json.loads(saved["checkpoint"].tobytes()) | {"release": "9.9"}
    for change in ({"format_version": 1}, {"checkpoint": as_json(about)}):
        write_npz(path, saved | change)
        content = path.read_bytes()
        with pytest.raises(nrmjax.InputError, match="written by another release"):
            nrmjax.sample(fit, checkpoint=path, **SHORT)
        assert path.read_bytes() == content
    fit.save(path)
    with pytest.raises(nrmjax.InputError, match="not a checkpoint"):
        nrmjax.sample(fit, checkpoint=path, **SHORT)


def test_the_accelerators_path_resumes_a_cpus_run_in_few_round_trips(fit, tmp_path, monkeypatch):
    """With an accelerator's blocks and vmapped chains, on the CPU."""
    path, settings = tmp_path / "run.npz", SHORT | {"draws": 200}
    on_cpu = quietly(nrmjax.sample, fit, **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 60)
        nrmjax.sample(fit, checkpoint=path, **settings)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(chains, "_SEGMENT_SECONDS", np.inf)  # as on a device that is fast enough
    monkeypatch.setattr(checkpoint.Checkpoint, "save", lambda _: None)
    advance, events = kernel.advance, []

    def spy(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *x: events.append((name, x)) or function(*x))

    for module, name in ((kernel, "advance"), (jax, "device_get"), (jax, "device_put")):
        spy(module, name)
    resumed = quietly(nrmjax.sample, fit, checkpoint=path, **settings)
    raw = [x.raw_posterior["theta"].values for x in (resumed, on_cpu)]
    np.testing.assert_allclose(raw[0][:, :5], raw[1][:, :5], atol=2e-3)
    np.testing.assert_allclose(*(x.mean((0, 1)) for x in raw), atol=0.03)

    calls = [n for n, (name, _) in enumerate(events) if name == "advance"]
    assert [int(events[n][1][3].count) for n in calls] == [1, 50, 50, 50, 49]
    per_100 = [name for name, _ in events[calls[0] : calls[3]]]  # the first call is a short trial
    assert per_100.count("device_get") <= 4 and "device_put" not in per_100

    static, *arguments = events[calls[-1]][1]
    assert arguments[-1].position.shape[0] == 2
    leaves, tree = jax.tree.flatten(jax.device_get(arguments))
    step = jax.jit(lambda *x: jax.tree.leaves(advance.function(static, *tree.unflatten(x))))
    text = jax.export.export(step, platforms=["cuda", "tpu"])(*leaves).mlir_module()
    assert "while" in text and "callback" not in text and "f64" not in text
    assert all("HIGHEST" in line for line in text.splitlines() if "stablehlo.dot_general" in line)


def test_gate_top_k_and_wrong_only_answers():
    simulation = nrmjax.simulate(14, 100, seed=2)
    probs, key = simulation.responses.probs.copy(), simulation.responses.key
    hidden = stats.rankdata(-probs, axis=2) > 2
    hidden[7:] = False
    probs[hidden] = 0
    mass, choice = probs.sum(2), np.where(probs.argmax(2) == key, key, -3)
    probs[13, :30] = np.nan
    data = nrmjax.Responses.from_arrays(
        probs=probs, choice=choice, key=key, unreported=hidden, letter_mass=mass
    )
    prior = with_fleet(nrmjax.Prior(), data, None)
    fit = nrmjax.Fit(model=simulation.truth, responses=data, converged=True, prior=prior)
    how = {"chains": 1, "warmup": 15, "draws": 20, "max_tree_depth": 5}
    posterior = quietly(nrmjax.sample, fit, log_likelihood=True, **how)
    draws = posterior.posterior.isel(chain=0, draw=5)
    values = {k: x.values for k, x in draws.data_vars.items() if not k.startswith("di")}
    assert {"fallback", "gate_intercept", "gate_slope"} < set(values)
    model = nrmjax.LLMNRM.for_data(data, **values)
    total = nrmjax.log_likelihood(model, data)
    assert posterior.log_likelihood["choice"][0, 5].sum() == pytest.approx(float(total), 1e-5)
    np.testing.assert_allclose(draws["difficulty"], model.curve_summary()["difficulty"], atol=1e-3)
    theta = posterior.posterior["theta"].mean(("chain", "draw"))
    of_theta, of_accuracy = np.corrcoef([simulation.truth.theta, theta, data.accuracy])[0, 1:]
    assert of_theta > of_accuracy
    check = quietly(nrmjax.posterior_summary(posterior).predictive_check, data)
    assert check.query("statistic == 'distractor_fit'")["model"].tolist() == [
        f"llm-{j}" for j in range(7, 14)
    ]


@pytest.mark.parametrize(
    "setting",
    [
        {"chains": 0},
        {"draws": 2.5},
        {"warmup": -1},
        {"seed": -1},
        {"target_accept": 1},
        {"memory_mb": np.nan},
        {"vectorized": "yes"},
    ],
)
def test_bad_settings_are_refused(fit, setting):
    with pytest.raises(nrmjax.InputError, match=f"{next(iter(setting))} is"):
        nrmjax.sample(fit, **setting)


def test_fits_without_this_posterior_are_refused(fit):
    values = fit.model.parameters()
    design = dataclasses.replace(fit.model.design, group=np.arange(100) % 2)
    grouped = nrmjax.LLMNRM.from_parameters(design, values | {"offsets": np.zeros((14, 2))}, 0.25)
    for change, message in (
        ({"prior": None}, "no default posterior"),
        ({"model": types.SimpleNamespace(), "settings": {"model": "2pl"}}, "'2pl'"),
        ({"model": grouped}, "ability per benchmark"),
        ({"settings": {"anchor": {}}}, "another fit's scale"),
    ):
        with pytest.raises(nrmjax.InputError, match=message):
            nrmjax.sample(dataclasses.replace(fit, **change))
    with pytest.raises(nrmjax.InputError, match="Expected Responses"):
        nrmjax.sample("runs/")


def test_a_replaced_file_is_read_afresh_while_the_old_one_is_open(groups, tmp_path):
    path = tmp_path / "posterior.nc"
    file.write(xr.DataTree.from_dict(groups), path)
    with xr.open_datatree(path, engine="h5netcdf"):
        groups["posterior"]["theta"] += 1
        file.write(xr.DataTree.from_dict(groups), path)
        theta = file.read(path)["posterior"]["theta"]
    np.testing.assert_array_equal(theta, groups["posterior"]["theta"])


def test_command_writes_what_arena_reads(fit, posterior, tmp_path, capsys):
    fit.responses.save(tmp_path / "data.npz")
    out, flags = tmp_path / "out", [f"--{name}={value}" for name, value in SHORT.items()]
    command = ["sample", str(tmp_path / "data.npz"), "-o", str(out), *flags]
    assert main([*command, "--prior", "sharpness_sd=0.01"]) == 0
    printed = capsys.readouterr()
    assert "NOT CONVERGED" in printed.out and "did not converge" in printed.err
    names = {"posterior.nc", "leaderboard.csv", "items.csv", "beats.csv", "predictive_check.csv"}
    assert {path.name for path in out.iterdir()} == names
    board = pd.read_csv(out / "leaderboard.csv")
    assert "'=1+1" in board["model"].tolist() and np.allclose(board["sharpness"], 1, atol=0.02)
    attrs = az.from_netcdf(out / "posterior.nc").posterior.attrs
    assert json.loads(attrs["settings"])["prior"]["sharpness_sd"] == 0.01

    ratings = pd.Series(fit.theta, fit.responses.models)
    assert nrmjax.rank_agreement(posterior, ratings, n_resamples=100).spearman > 0.8
    ratings.add(1000).rename("Rating").to_csv(tmp_path / "arena.csv", index_label="Model")
    for unconverged in (out, out / "posterior.nc"):
        assert main(["arena", str(unconverged), str(tmp_path / "arena.csv")]) == 0
        assert "did not converge" in " ".join(capsys.readouterr().err.split())
    file.write(posterior, out / "posterior.nc")
    assert main(["arena", str(out / "posterior.nc"), str(tmp_path / "arena.csv")]) == 0
    printed = capsys.readouterr()
    assert "on 14 LLMs" in printed.out and "converge" not in printed.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prior", "slope=1"], "no value 'slope'"),
        (["--prior", "slope_sd=-1"], "above 0"),
        (["--chains", "0"], "chains is 0"),
        (["--model", "2pl"], "Cannot sample '2pl'"),
        (["--gate", "open"], "a saved fit fixes"),
        (["--recipe", "paper", "--prior", "slope_sd=1"], "samples its own prior"),
        (["--probability-weight", "3"], "is for recipe='paper'"),
        (["--tether", "0"], "a saved fit fixes"),
        (["--memory-mb", "0.1"], "--memory-mb"),
    ],
)
def test_command_refuses(fit, tmp_path, capsys, flags, message):
    fit.save(tmp_path / "fit.npz")
    assert main(["sample", str(tmp_path), "-o", str(tmp_path / "out"), *flags]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
