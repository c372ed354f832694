"""No LLM gains from which items it took or how its answers were logged; errors hold the truth."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nrmjax
from tests import designs

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
LINKED = ["blocks", "chain", "staircase", "crashed", "limited", "halves", "gaps"]
SEEDS = st.integers(0, 2**32)


def ragged(design, seed, link=None, named=True, **how):
    rng = np.random.default_rng(seed)
    bank = designs.simulated(rng, 16, 100, link, **how)
    return bank, designs.cut(bank, design, rng, named)


def z_scores(fit, truth):
    """Of every pair's difference, against the true one."""
    variance, miss = np.diag(fit.theta_covariance), fit.theta - truth / fit.prior.fleet.scale
    error = np.sqrt(variance[:, None] + variance - 2 * fit.theta_covariance + 1e-12)
    return (miss[:, None] - miss) / error


def column(fit, name):
    return fit.leaderboard().set_index("model").loc[fit.responses.models, name].to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("design", LINKED)
def test_the_easy_group_gains_nothing(design):
    gains, surplus = [], []
    for seed in range(6):
        bank, cut = ragged(design, seed, named=seed % 2)
        fit = nrmjax.fit(cut.data)
        miss = fit.theta * fit.prior.fleet.scale - bank.truth
        gains.append(miss[cut.easy].mean() - miss.mean())
        surplus.append((column(fit, "expected_accuracy") - bank.data.accuracy)[cut.easy].mean())
        assert fit.converged and "did not all answer the same items" in fit.link_summary
    assert abs(np.mean(gains)) < 0.12 and abs(np.mean(surplus)) < 0.04


@pytest.mark.slow
@pytest.mark.parametrize(("design", "link"), [("blocks", 1), ("blocks", 30), ("staircase", None)])
def test_equal_llms_of_different_groups_are_rarely_called_different(design, link):
    calls = []
    for seed in range(10):
        bank, cut = ragged(design, seed, link, named=seed % 2, spread=0, by_subject=0.3)
        z = z_scores(nrmjax.fit(cut.data), bank.truth)
        calls.append(np.mean(np.abs(z[cut.group[:, None] != cut.group]) > 1.96))
    assert np.mean(calls) < 0.12


def test_a_weak_link_is_named_and_widens_the_ranges():
    strong, weak = (nrmjax.fit(ragged("blocks", 0, link)[1].data) for link in (100, 1))
    assert "who share 1 item." in weak.link_summary and len(weak.settings["link"]["weakest"]) == 8
    assert weak.settings["link"]["margin"] > 3 * strong.settings["link"]["margin"]
    assert nrmjax.fit(ragged("rectangle", 0)[1].data).link_summary is None


@pytest.mark.slow
@pytest.mark.parametrize("design", ["all failed", "most failed"])
def test_items_chosen_by_others_answers_claim_no_wrong_order(design):
    for seed in range(3):
        bank, cut = ragged(design, seed)
        fit, rank = nrmjax.fit(cut.data), 1 + (-bank.truth).argsort().argsort()
        assert ((column(fit, "rank_low") <= rank) & (rank <= column(fit, "rank_high"))).all()
        assert ["items chosen" in flags for flags in column(fit, "flags")] == list(~cut.easy)


@pytest.mark.parametrize("within_benchmarks", [False, True])
def test_a_saturated_benchmark_is_not_taken_for_items_that_others_passed(within_benchmarks):
    rng, item, older = np.random.default_rng(0), np.arange(400), np.arange(16) < 8
    right = rng.random((16, 400)) < np.where(item < 100, np.where(older, 1, 0.8)[:, None], 0.6)
    data = designs.responses(right, rng, benchmark=item % 4 if within_benchmarks else item // 100)
    flags = nrmjax.fit(data.subset(cells=older[:, None] | (item < 100))).flags.values()
    assert sum("items chosen by other answers" in x for x in flags) == 8 * within_benchmarks


@pytest.mark.slow
def test_scattered_answers_rank_as_well_as_accuracy():
    rng = np.random.default_rng(0)
    bank = designs.simulated(rng, 24, 600)
    data = designs.cut(bank, "sparse", rng).data
    ours, plain = np.corrcoef(bank.truth, [nrmjax.fit(data).theta, data.accuracy])[0, 1:]
    assert ours > plain - 0.02


@pytest.mark.slow
def test_luck_by_the_passage_rarely_tells_equal_llms_apart():
    fits = [nrmjax.fit(designs.lucky_passages(np.random.default_rng(seed))) for seed in range(10)]
    assert sum((column(x, "rank_high") - column(x, "rank_low") < 11).any() for x in fits) <= 2


@pytest.mark.slow
@settings(max_examples=6)
@given(st.sampled_from(LINKED), SEEDS)
def test_refusing_and_repeating_gain_nothing(design, seed):
    data, rng = ragged(design, seed)[1].data, np.random.default_rng(seed)
    plain, llm = nrmjax.fit(data), rng.integers(16)
    error = np.sqrt(plain.theta_covariance[llm, llm])
    for changed in (
        designs.with_refusals(data, llm, rng),
        designs.with_repeats(data, llm, rng, slip=0),
    ):
        assert abs(nrmjax.fit(changed).theta[llm] - plain.theta[llm]) < 0.5 * error
    repeated = designs.with_repeats(data, llm, rng)
    mean = np.nanmean(repeated.probs[llm, np.arange(data.n_items), data.key])
    for form in (repeated, repeated.as_choices()):
        assert column(nrmjax.fit(form), "accuracy")[llm] == pytest.approx(mean, abs=1e-6)


@pytest.mark.slow
@settings(max_examples=5)
@given(st.sampled_from(LINKED), st.sampled_from(list(designs.HABITS)), SEEDS)
def test_every_command_gives_one_accuracy(design, habit, seed):
    rng = np.random.default_rng(seed)
    data = designs.HABITS[habit](ragged(design, seed)[1].data, 0, rng)
    fit, name, run = nrmjax.fit(data), str(data.models[0]), data.subset(llms=[0, 0])
    run.models[1] = "other"
    compared = nrmjax.compare(run, name, "other")
    found = [
        column(fit, "accuracy")[0],
        compared.query("measure == 'accuracy'")["a"].iloc[0],
        nrmjax.check(run, "other")["candidate"].iloc[0],
        nrmjax.score(fit, run)["accuracy"].iloc[0],
    ]
    np.testing.assert_allclose(found, data.accuracy[0], atol=1e-6)


def test_a_baseline_refuses_groups_with_different_items_but_not_random_gaps():
    with pytest.raises(nrmjax.InputError, match="groups of them answered different items"):
        nrmjax.fit(ragged("blocks", 0)[1].data, model="2pl")
    assert nrmjax.fit(ragged("gaps", 0)[1].data, model="2pl").converged


@pytest.mark.slow
def test_abilities_per_benchmark_owe_nothing_to_the_design():
    cut = ragged("chain", 0)[1]
    table = nrmjax.fit(cut.data, abilities="benchmark").abilities()
    assert table["offset"].abs().max() < 0.1


@pytest.mark.slow
def test_difficulty_is_blank_where_the_key_does_not_rise():
    items = nrmjax.fit(ragged("rectangle", 0, spread=0.2)[1].data).items()
    assert (items["difficulty"].isna() == (items["discrimination"] <= 0)).all()
