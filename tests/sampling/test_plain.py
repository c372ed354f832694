"""The plain posterior. tests/sampling/test_density.py holds its density to SciPy's."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from numpyro.infer import Predictive
from scipy import stats

import nrmjax
from nrmjax.cli.main import main
from nrmjax.model.llm_nrm import Switches
from nrmjax.model.observation import ObservationRule
from nrmjax.sampling import modes
from nrmjax.sampling.posterior import file

pytestmark = [pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning"), pytest.mark.slow]
SHORT = {"recipe": "paper", "chains": 2, "warmup": 30, "draws": 30}


@pytest.fixture(scope="module")
def simulation():
    return nrmjax.simulate(14, 100, kind="choice", model="no-gate", missing=0.05)


@pytest.fixture(scope="module")
def posterior(simulation):
    return nrmjax.sample(simulation.responses, recipe="paper", chains=2, warmup=80, draws=300)


def test_intervals_hold_the_truth(simulation, posterior):
    draws = posterior.posterior
    for name, truth in simulation.truth.parameters().items():
        low, high = np.quantile(draws[name], [0.025, 0.975], axis=(0, 1))
        n = min(truth.size, 100)  # the items' errors are not all independent
        assert np.mean((low <= truth) & (truth <= high)) >= stats.binom.ppf(1e-3, n, 0.95) / n, name
    for name, truth in {"slope_mean": 1, "slope_sd": 0.5, "intercept_sd": 1}.items():
        assert abs(draws[name].mean() - truth) < 3.5 * draws[name].std() < 0.8, name
    np.testing.assert_allclose(draws["theta"].std("llm"), 1, 1e-4)
    assert posterior.sample_stats["n_steps"].mean() < 35


def test_the_summary_says_what_it_is_and_nothing_is_adjusted(simulation, posterior):
    summary = nrmjax.posterior_summary(posterior)
    assert summary.recipe == "paper" and "paper's plain model" in summary.verdict
    assert "raw_posterior" not in file.groups_of(posterior) and "adjusted" not in summary.verdict
    board = summary.leaderboard().set_index("model").loc[simulation.responses.models]
    np.testing.assert_allclose(board["accuracy"], simulation.responses.accuracy)
    assert board["flags"].str.contains("rank by the default").all()


def test_the_prior_knows_nothing_of_the_answers(simulation, posterior):
    data, prior = simulation.responses, posterior.prior
    assert np.abs(prior["theta"].mean("draw")).max() < 4 / np.sqrt(prior.sizes["draw"])
    assert stats.kstest(np.log(prior["slope_mean"][0]), stats.norm(0, 0.5).cdf).pvalue > 1e-3
    replicates = posterior.prior_predictive["choice"]
    right = replicates[0] == data.key[replicates["item_index"]]
    assert right.mean("observation").std() > 0.1
    assert np.corrcoef(right.mean("observation"), prior["intercept_mean"][0])[0, 1] > 0.8

    model = functools.partial(nrmjax.numpyro_model, data, recipe="paper", observe=False)
    draws = nrmjax.posterior_summary(posterior).get_samples(50)
    right = np.asarray(jax.jit(Predictive(model, draws))(jax.random.key(0))["choice"]) == data.key
    assert np.corrcoef(right.mean((0, 1)), data.correct.mean(0))[0, 1] > 0.9


def test_a_prior_for_theta_is_honoured(simulation):
    data, wanted = simulation.responses, stats.zscore(simulation.truth.theta + np.arange(14) % 2)
    found = nrmjax.sample(data, theta_prior=dist.Normal(100 + 15 * wanted, 0.3), **SHORT)
    for group in (found.posterior, found.prior):
        np.testing.assert_allclose(group["theta"].mean(("chain", "draw")), wanted, atol=0.03)
    with pytest.raises(nrmjax.InputError, match="allows any real number"):
        nrmjax.sample(data, theta_prior=dist.Uniform(), **SHORT)


def test_a_second_mode_that_the_chains_miss_fails_the_verdict():
    """Every item is there twice, with opposite keys, so θ can run either way."""
    rng = np.random.default_rng(0)
    logits = np.tile(rng.normal(0, 0.5, (50, 4)), (14, 2, 1))
    logits[..., :2] += np.linspace(-3, 3, 14)[:, None, None] * [1, -1]
    choice = (logits + rng.gumbel(size=logits.shape)).argmax(2)
    choice[:, 50:] = choice[:, :50]
    data = nrmjax.Responses.from_arrays(choice=choice, key=np.repeat([0, 1], 50), n_options=4)
    summary = nrmjax.posterior_summary(nrmjax.sample(data, **SHORT))
    assert not summary.converged and "Another mode could hold real mass" in summary.verdict


@pytest.mark.parametrize("weight", [3, 12])
def test_the_worth_of_a_vector_is_the_number_of_draws_behind_it(weight):
    truth, rng = nrmjax.simulate(14, 100, model="no-gate").truth, np.random.default_rng(0)
    probs = np.exp(np.asarray(truth.log_probs(), float))
    probs = rng.multinomial(weight, probs / probs.sum(2, keepdims=True)) / weight
    data = nrmjax.Responses.from_arrays(probs=probs, key=truth.design.key)
    found = modes.estimated_weight(data, ObservationRule(), Switches(gate=False))
    assert found == pytest.approx(weight, 0.15)


def test_the_command_takes_responses_or_a_fit_by_the_papers_recipe(simulation, tmp_path, capsys):
    simulation.responses.save(tmp_path / "data.npz")
    nrmjax.fit(simulation.responses, recipe="paper", max_steps=1).save(tmp_path / "fit.npz")
    short = [f"--{name}={value}" for name, value in SHORT.items() if name != "recipe"]
    for name, flags in (("data", ["--recipe", "paper"]), ("fit", ["--gate", "shut"])):
        command = ["sample", str(tmp_path / f"{name}.npz"), "-o", str(tmp_path / name)]
        assert main([*command, *short, *flags]) == 0
        assert "paper's plain model" in " ".join(capsys.readouterr().out.split())
    pd.testing.assert_frame_equal(
        *(pd.read_csv(tmp_path / x / "items.csv") for x in ("data", "fit"))
    )
