"""Small, seeded forms of benchmarks/ranking.py. Fleets keep to 16 LLMs, and so share code."""

import dataclasses

import numpy as np
import pytest
from scipy.stats import kendalltau

import nrmjax

pytestmark = pytest.mark.filterwarnings(
    "ignore:(At chance|With only|These LLMs cannot|θ has no tether|Choices in a mixed)"
)


def fleet_of(data, source):
    """A fleet whose cell (j, i) is the answer of LLM source[j, i] to item i."""
    cell = source, np.arange(data.n_items)
    probs = None if data.probs is None else data.probs[cell]
    return nrmjax.Responses.from_arrays(choice=data.choice[cell], probs=probs, key=data.key)


def everyone(data):
    return np.tile(np.arange(data.n_llms)[:, None], data.n_items)


def pair_z(fit):
    variance = np.diag(fit.theta_covariance)
    error = np.sqrt(variance[:, None] + variance - 2 * fit.theta_covariance + 1e-12)
    return ((fit.theta[:, None] - fit.theta) / error)[np.triu_indices(len(variance), 1)]


def linked_moves(before, after, moved):
    line = np.polyfit(after[: len(before)][~moved], before[~moved], 1)
    return np.abs(np.polyval(line, after[: len(before)]) - before)[moved] / before.std()


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 3, 10])
def test_relatives_share_a_vote_and_leave_the_original_in_place(count):
    data, rng = nrmjax.simulate(6, 2000, kind="choice").responses, np.random.default_rng(0)
    llm = np.argsort(data.accuracy)[2]
    added = np.where(rng.random((count, 2000)) < 0.9, llm, rng.integers(6, size=(count, 2000)))
    before, after = nrmjax.fit(data), nrmjax.fit(fleet_of(data, np.vstack([everyone(data), added])))
    assert linked_moves(before.theta, after.theta, np.arange(6) == llm) < 0.08
    table = after.relatives()
    family = table[table.family == table.family[llm]]
    assert len(family) == count + 1 and 1 <= family.weight.sum() < 1.5
    assert table.relatives[6].startswith(f"llm-{llm} (0.")
    assert after.effective_size == pytest.approx(6, abs=0.6)
    assert "unrelated ones" in repr(after)


@pytest.mark.filterwarnings("ignore:Always right")
def test_being_right_is_no_kinship(choice_fit):
    data = choice_fit[0].responses
    perfect = nrmjax.Responses.from_arrays(choice=[*data.choice, data.key, data.key], key=data.key)
    assert nrmjax.fit(perfect).relatives().family.nunique() == 16


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["choice", "probs"])
def test_equal_fleets_are_rarely_told_apart(kind):
    rng, called, narrowed, told = np.random.default_rng(0), [], [], []
    for size in (3, 6, 12, 12, 16, 16, 16, 16):
        data = nrmjax.simulate(size, 500, kind=kind, seed=len(told)).responses
        fit = nrmjax.fit(fleet_of(data, rng.permuted(everyone(data), axis=0)), gate=False)
        board = fit.leaderboard()
        called += list(np.abs(pair_z(fit)) > 1.96)
        narrowed += list(board.rank_high - board.rank_low < size - 1)
        told.append(any("cannot be told apart" in note for note in fit.notes))
    assert 0.01 < np.mean(called) <= 0.08 and np.mean(narrowed) <= 0.08 and sum(told) >= 7


@pytest.mark.slow
def test_the_gate_does_not_tell_equal_llms_apart():
    """Weak LLMs that mix confident guesses with answers, which a steep gate could sort."""
    rng, z = np.random.default_rng(0), []
    for seed in range(3):
        data = nrmjax.simulate(3, 1000, seed=seed).responses
        guesses = rng.dirichlet([9, 0.3, 0.3, 0.3], (3, 1000))
        probs = np.where(rng.random((3, 1000, 1)) < 0.6, guesses, data.probs)
        data = nrmjax.Responses.from_arrays(probs=probs, key=data.key)
        fit = nrmjax.fit(fleet_of(data, rng.permuted(everyone(data), axis=0)), gate=True)
        z += list(pair_z(fit))
    assert np.sqrt(np.mean(np.square(z))) < 1.7


@pytest.mark.slow
def test_noise_in_the_logits_costs_ability(probs_fit):
    data, rng = probs_fit[0].responses, np.random.default_rng(0)
    best = data.accuracy.argmax()
    noisy = data.probs[best] * np.exp(3 * rng.standard_normal((600, 4)))
    data = nrmjax.Responses.from_arrays(probs=[*data.probs, noisy], key=data.key)
    theta, accuracy = nrmjax.fit(data).theta, data.accuracy
    assert accuracy[best] - accuracy[-1] > 0.2
    assert np.max((accuracy[:, None] - accuracy)[theta[:, None] < theta]) < 0.035


@pytest.mark.parametrize("place", [0, 7, 13])
def test_a_mended_llm_ranks_above_its_original(choice_fit, place):
    data = choice_fit[0].responses
    llm = np.argsort(data.accuracy)[place]
    mended, wrong = data.choice[llm].copy(), np.flatnonzero(data.answered[llm] & ~data.correct[llm])
    mended[wrong[::20]] = data.key[wrong[::20]]
    fit = nrmjax.fit(nrmjax.Responses.from_arrays(choice=[*data.choice, mended], key=data.key))
    assert fit.theta[-1] > fit.theta[llm]


@pytest.mark.slow
def test_theta_ranks_for_other_questions_as_well_as_accuracy():
    data, gaps = nrmjax.simulate(16, 4000, kind="choice").responses, []
    for part in range(4):
        first = np.arange(4000) % 4 == part
        some, truth = data.subset(items=first), data.subset(items=~first).accuracy
        taus = [kendalltau(x, truth).statistic for x in (nrmjax.fit(some).theta, some.accuracy)]
        gaps.append(taus[0] - taus[1])
    assert np.mean(gaps) > -0.03


@pytest.mark.slow
def test_llms_that_answered_different_items_are_equated():
    data, rng = nrmjax.simulate(16, 1600, kind="choice").responses, np.random.default_rng(0)
    level = np.argsort(np.argsort(data.correct.mean(0))) // 200
    asked = rng.permuted(np.tile(np.arange(8), (16, 1)), axis=1)[:, level] < 4
    part = data.subset(cells=asked)
    taus = [kendalltau(x, data.accuracy).statistic for x in (nrmjax.fit(part).theta, part.accuracy)]
    assert taus[0] > taus[1] + 0.1


def test_reducing_half_of_a_fleet_to_choices_moves_it_little(probs_fit):
    data, reduced = probs_fit[0].responses, np.arange(14) % 2 == 0
    probs = np.where(reduced[:, None, None], np.nan, data.probs)
    mixed = nrmjax.Responses.from_arrays(probs=probs, choice=data.choice, key=data.key)
    moves = linked_moves(probs_fit[1].theta, nrmjax.fit(mixed).theta, reduced)
    assert np.sqrt(np.mean(moves**2)) < 0.2


@pytest.mark.slow
def test_items_of_one_cluster_count_once(choice_fit):
    data = choice_fit[0].responses.subset(items=slice(200))
    copies = nrmjax.Responses.from_arrays(choice=np.tile(data.choice, 4), key=np.tile(data.key, 4))
    joined = dataclasses.replace(copies, item_info={"cluster": list(range(200)) * 4})
    once, apart, together = (
        np.diag(nrmjax.fit(x).theta_covariance).mean() ** 0.5 for x in (data, copies, joined)
    )
    assert apart / once == pytest.approx(0.5, abs=0.06)
    assert together / once == pytest.approx(1, abs=0.1)


def test_a_disputed_pair_is_not_ordered(choice_fit):
    fit = choice_fit[1]
    worst, best = np.argsort(fit.theta)[[0, -1]]
    theta = fit.model.theta.at[worst].set(fit.theta[best] + 1)
    wrong = dataclasses.replace(fit, model=dataclasses.replace(fit.model, theta=theta))
    row = wrong.leaderboard().iloc[0]
    assert not fit.disputed.any() and wrong.disputed[worst, best] and wrong.disputed[best, worst]
    assert row.model == f"llm-{worst}" and row.rank_high == 1 + wrong.disputed[worst].sum() > 10


@pytest.mark.slow
def test_without_a_tether_there_is_a_caution_and_a_closer_recovery(probs_fit):
    simulation, tethered = probs_fit
    fit = nrmjax.fit(simulation.responses, tether=0)
    assert any("no tether" in note for note in fit.notes)
    with_truth = np.corrcoef([simulation.truth.theta, fit.theta, tethered.theta])[0]
    assert with_truth[1] > max(with_truth[2], 0.98)
