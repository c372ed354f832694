import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import nrmjax
from nrmjax.auditing.miskeys import blind_curves
from nrmjax.auditing.survey import predictions
from nrmjax.data.responses import MISSING, WRONG, load_archive

THETA = np.linspace(-1.7, 1.7, 120)
HEALTHY = ([1.0, -0.3, -0.3, -0.4], [0.8, -0.2, -0.3, -0.3])


def bank(*special, n_items=60, seed=0, **more):
    """Choices on healthy items keyed A, the first few replaced; and a fit that is the truth."""
    rng = np.random.default_rng(seed)
    a, c = np.array([*special, *[HEALTHY] * (n_items - len(special))]).transpose(1, 0, 2)
    logits = THETA[:, None, None] * a + c
    choice = (logits + rng.gumbel(size=logits.shape)).argmax(2)
    data = nrmjax.Responses.from_arrays(
        choice=choice, key=[0] * n_items, n_options=[4] * n_items, **more
    )
    model = nrmjax.LLMNRM.for_data(data, theta=THETA, slopes=a, intercepts=c)
    return nrmjax.Fit(model=model, responses=data, converged=True)


def changed(fit, **fields):
    return dataclasses.replace(fit, responses=dataclasses.replace(fit.responses, **fields))


@pytest.mark.slow
@given(st.integers(0, 2**32 - 1), st.integers(2, 6))
def test_refit_is_the_mode_that_scipy_finds(seed, width):
    rng = np.random.default_rng(seed)
    theta = np.repeat(np.linspace(-1, 1, 9), 2)  # on the nodes, so nothing is approximated
    theta /= theta.std()
    choice = rng.choice(width, (18, 1), p=rng.dirichlet(np.full(width, 0.4)))
    data = nrmjax.Responses.from_arrays(choice=choice, key=[0], n_options=[width])
    weights = np.eye(width)[choice[:, 0]] + 1 / width / 18

    def loss(x):
        a, c = x.reshape(2, -1)
        return -(weights * log_softmax(theta[:, None] * a + c, 1)).sum() + 2 * a @ a + c @ c / 8

    curves = blind_curves(data, theta, np.ones(18))
    found = np.r_[curves.slopes[0], curves.intercepts[0]]
    np.testing.assert_allclose(found, minimize(loss, np.zeros(2 * width)).x, atol=5e-3)


@pytest.mark.slow
def test_the_score_ignores_the_key_and_the_scale(choice_fit):
    data, theta = choice_fit[1].responses, choice_fit[1].theta
    rekeyed = dataclasses.replace(data, key=(data.key + 1) % 4)
    logits = blind_curves(data, theta, np.ones(14)).logits()
    np.testing.assert_allclose(
        blind_curves(rekeyed, 3 * theta + 5, np.ones(14)).logits(), logits, atol=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["choice_fit", "probs_fit"])
def test_numpy_predictions_are_the_models(name, request):
    simulation, fit = request.getfixturevalue(name)
    for each in (fit, dataclasses.replace(fit, model=simulation.truth)):
        expected, gates = each.predict(), np.asarray(each.model.gate())
        for items, p, gate in predictions(each):
            np.testing.assert_allclose(np.moveaxis(p, 0, -1), expected[:, items], atol=1e-5)
            np.testing.assert_allclose(0 if gate is None else gate, gates[:, items], atol=1e-5)


def test_each_fault_gets_its_flag():
    faults = {
        "suspect key": ([-0.3, -0.3, 1.0, -0.4], [-0.3, -0.3, 1.0, -0.4]),
        "two defensible answers": ([0.8, 0.8, -0.8, -0.8], [0.6, 0.6, -0.6, -0.6]),
        "no discrimination": ([-0.3, 0.1, 0.1, 0.1], [1.2, -0.4, -0.4, -0.4]),
        "saturated": ([0.3, 0, 0, 0], [6, 0, 0, 0]),
        "dead distractors": ([1, -0.5, -0.5, 0], [0.5, 0, 0, -12]),
    }
    fit = bank(*faults.values())
    choice = fit.responses.choice.copy()
    choice[45:75, 5] = 3  # a trap for middling LLMs alone
    choice[:, 6] = choice[:, 7]
    choice[:, 8] = MISSING
    table = nrmjax.audit(changed(fit, choice=choice))
    for i, flag in enumerate([*faults, "misfit", "duplicate", "duplicate", "no answers"]):
        assert flag in table["flags"][i] and table["reason"][i].endswith(".")
    assert table.index[0] == 0 and table["suggested_key"][0] == "C"
    assert table.index[-1] == 8 and table["suggested_key"][8] == ""
    assert "go to D" in table["reason"][4] and "pick D" in table["reason"][5]
    assert (table.sort_index()["flags"][9:] == "").all()


def test_text_shows_duplicates_and_repeated_options():
    questions = ["Why?", " Why? ", "Why?", "Which?", *map(str, range(56))]
    options = [list("wxyz"), list("xwyz"), list("stuv"), list("aaAb"), *[list("abcd")] * 56]
    table = nrmjax.audit(bank(item_info={"question": questions, "options": options})).sort_index()
    assert table["flags"][:4].tolist() == ["duplicate", "duplicate", "", "two defensible answers"]
    assert "item-1, but the keys differ" in table["reason"][0]
    assert "A and B have the same text" in table["reason"][3]
    assert table["options"][0] == "A. w\nB. x\nC. y\nD. z"


def test_equal_probabilities_show_a_duplicate(probs_fit):
    data = probs_fit[1].responses
    probs, choice = data.probs.copy(), data.choice.copy()
    probs[:, 1], choice[:, 1] = probs[:, 0], choice[:, 0]
    table = nrmjax.audit(changed(probs_fit[1], probs=probs, choice=choice)).sort_index()
    assert np.flatnonzero(table["flags"].str.contains("duplicate")).tolist() == [0, 1]


def test_right_or_wrong_results_suggest_no_key():
    fit = bank(([-0.6, -0.2, 1.0, -0.2], [-1.5, -0.3, 1.5, -0.4]))
    choice = np.where(fit.responses.correct, 0, WRONG).astype(np.int8)
    table = nrmjax.audit(changed(fit, choice=choice))
    assert table.index[0] == 0 and "below chance" in table["reason"][0]
    assert set(table["suggested_key"]) == {""}
    assert not table["flags"].str.contains("dead|two").any()


@pytest.mark.parametrize("scored", [None, [True] * 60])
def test_items_without_options_have_no_key_and_no_chance_level(scored):
    right = bank(([-0.6, -0.2, 1.0, -0.2], [-1.5, -0.3, 1.5, -0.4])).responses.correct
    data = nrmjax.Responses.from_arrays(choice=1 - right, key=[0] * 60, scored=scored)
    table = nrmjax.audit(by_accuracy(data)).sort_index()
    assert set(table["key"]) == set(table["suggested_key"]) == {""}
    assert table["miskey_score"].isna().all() and table["flags"][0] == "no discrimination"
    assert not table["reason"].str.contains("chance|key|pick").any()


def test_partial_credit_counts_as_it_is():
    credit = np.random.default_rng(0).random((12, 30))
    data = nrmjax.Responses.from_arrays(
        choice=credit < 0.5, partial=credit, key=[0] * 30, scored=[True] * 30
    )
    fit = by_accuracy(data)
    np.testing.assert_allclose(
        nrmjax.audit(fit).sort_index()["accuracy"], credit.mean(0), atol=1e-4
    )
    np.testing.assert_allclose(nrmjax.by_benchmark(fit)["accuracy"], credit.mean(1), atol=1e-5)


def test_hard_items_are_not_suspect_and_a_weak_fleet_is_told_so():
    wrong_key = [-0.3, -0.3, 1.0, -0.4], [-0.3, -0.3, 1.5, -0.4]
    hard = [0, 0, 0, 0], [-1.2, 0, 0.8, 0]
    table = nrmjax.audit(bank(*[wrong_key] * 6, *[hard] * 6)).sort_index()
    assert (table["miskey_score"][:12] > 0).all()
    assert np.flatnonzero(table["flags"].str.contains("suspect key")).tolist() == [*range(6)]
    with pytest.warns(nrmjax.NrmjaxWarning, match="too weak for the test.* 50% of the items"):
        table = nrmjax.audit(bank(*[hard] * 30))
    assert table["flags"].str.contains("suspect key").sum() <= 2


def test_copies_that_share_a_vote_change_no_score(choice_fit):
    data, theta = choice_fit[1].responses, choice_fit[1].theta
    rows = np.r_[np.arange(14), [3] * 9]
    copies = nrmjax.Responses.from_arrays(choice=data.choice[rows], key=data.key)
    alone = blind_curves(data, theta, np.ones(14)).logits()
    shared = blind_curves(copies, theta[rows], np.where(rows == 3, 0.1, 1)).logits()
    np.testing.assert_allclose(shared, alone, atol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
def test_relatives_are_named_and_hardly_move_the_audit_or_reliability(choice_fit):
    fit, data = choice_fit[1], choice_fit[1].responses
    weakest = fit.theta.argmin()
    choice = data.choice[np.r_[np.arange(14), [weakest] * 10]]
    crowded = nrmjax.fit(
        nrmjax.Responses.from_arrays(choice=choice, key=data.key, benchmark=data.benchmark)
    )
    copy = nrmjax.profiles(crowded).set_index("model").loc["llm-20"]
    assert copy["weight"] == pytest.approx(1 / 11, abs=0.01) and "(1.00)" in copy["relatives"]
    before, after = (nrmjax.audit(x).sort_index()["miskey_score"] for x in (fit, crowded))
    assert np.abs(after - before).mean() < 0.05
    before, after = (nrmjax.reliability(x) for x in (fit, crowded))
    assert after.reliability == pytest.approx(before.reliability, abs=0.005)
    np.testing.assert_allclose(*(x.benchmarks["reliability"] for x in (before, after)), atol=0.005)


def test_other_responses_are_matched_by_name(choice_fit):
    fit = choice_fit[1]
    data = fit.responses.subset(llms=slice(None, None, -1), items=slice(99, None, -1))
    own, other = (nrmjax.audit(fit, x).set_index("item")["miskey_score"] for x in (None, data))
    np.testing.assert_allclose(other, own[other.index], atol=1e-3)
    strangers = dataclasses.replace(data, models=np.char.add("new-", data.models))
    with pytest.raises(nrmjax.InputError, match="None of these LLMs"):
        nrmjax.audit(fit, strangers)
    with pytest.raises(nrmjax.InputError, match="Expected a Fit"):
        nrmjax.audit(data, fit)


def test_an_unconverged_fit_says_so(choice_fit):
    with pytest.warns(nrmjax.NrmjaxWarning, match="did not converge"):
        table = nrmjax.audit(dataclasses.replace(choice_fit[1], converged=False))
    assert table["flags"].str.contains("did not converge").all()


def by_accuracy(data):
    """A fit whose θ is logit accuracy, which is all that the score needs."""
    theta = np.log((data.accuracy + 0.02) / (1.02 - data.accuracy))
    zeros = np.zeros((data.n_items, data.n_options.max()))
    model = nrmjax.LLMNRM.for_data(data, theta=theta, slopes=zeros, intercepts=zeros)
    return nrmjax.Fit(model=model, responses=data, converged=True)


def test_known_wrong_keys_come_first(shared):
    first = nrmjax.audit(by_accuracy(load_archive(shared / "data" / "sat12.npz"))).iloc[0]
    assert (first.name, first["key"], first["suggested_key"]) == (31, "E", "C")
    table = nrmjax.audit(by_accuracy(load_archive(shared / "data" / "mmlu-redux.npz")))
    labels = pd.read_csv(shared / "data" / "mmlu-redux-labels.csv", index_col="item")["label"]
    assert (labels[table["item"][:50]] == "wrong_groundtruth").mean() > 0.4
    wrong = (labels[table["item"]] == "wrong_groundtruth").to_numpy()
    flagged = table["flags"].str.contains("suspect key").to_numpy()
    assert wrong[flagged].mean() > 1 / 3 and flagged[wrong].mean() > 0.4


def test_profiles_name_planted_habits():
    rng, n_items = np.random.default_rng(0), 1500
    theta, sharpness, bias = np.linspace(-1.5, 1.5, 24), np.ones(24), np.zeros((24, 4))
    sharpness[3], bias[7] = 1.6, [-0.3, 0.9, -0.3, -0.3]
    key = rng.integers(4, size=n_items)
    a, c = np.eye(4)[key] * 1.2, np.eye(4)[key] * rng.normal(1, 2, (n_items, 1))
    logits = sharpness[:, None, None] * (theta[:, None, None] * a + c + bias[:, None])
    choice = (logits + rng.gumbel(size=logits.shape)).argmax(2)
    choice[12] = np.where(rng.random(n_items) < 0.5, key, (key + 1) % 4)  # whatever the difficulty
    choice[18, :300] = key[:300]  # a memorised benchmark
    benchmark = np.repeat(list("pqrst"), 300)
    data = nrmjax.Responses.from_arrays(choice=choice, key=key, benchmark=benchmark)
    traits = {"theta": theta, "sharpness": sharpness, "position_bias": bias}
    model = nrmjax.LLMNRM.for_data(data, slopes=a, intercepts=c, **traits)
    fit = nrmjax.Fit(model=model, responses=data, converged=True)

    table = nrmjax.profiles(fit).set_index("model")
    assert table.index[table["summary"].str.contains("commits harder")].tolist() == ["llm-3"]
    assert table.index[table["summary"].str.contains("favours position B")].tolist() == ["llm-7"]
    assert table["aberrant"]["llm-12"] and set(table.index[table["aberrant"]]) <= {
        "llm-12",
        "llm-18",
    }
    assert table["better_on"][table["better_on"] != ""].to_dict() == {"llm-18": "p"}

    right = data.correct
    ease = right[1:].mean(0)
    pairs = np.sign(ease[~right[0], None] - ease[right[0]])
    assert table["person_fit"]["llm-0"] == pytest.approx((pairs.mean() + 1) / 2)
    cells = nrmjax.by_benchmark(fit)
    np.testing.assert_allclose(cells["accuracy"], right.reshape(24, 5, 300).mean(2).ravel())
    assert 0.6 < cells["z"][cells["model"] != "llm-18"].std() < 1.2


def test_fallback_share_is_the_mean_gate(probs_fit):
    fit = dataclasses.replace(probs_fit[1], model=probs_fit[0].truth)
    found = nrmjax.profiles(fit).set_index("model")["fallback_share"][fit.responses.models]
    np.testing.assert_allclose(found, np.asarray(fit.model.gate()).mean(1), atol=1e-5)


def test_reliability_without_errors_is_cronbachs_alpha():
    fit = bank()
    found, right = nrmjax.reliability(fit), fit.responses.correct
    alpha = 60 / 59 * (1 - right.var(0).sum() / right.sum(1).var())
    assert found.reliability == pytest.approx(alpha) == found.benchmarks["reliability"][0]
    a, c = np.array(HEALTHY)
    p = softmax(found.information["theta"].to_numpy()[:, None] * a + c, 1)
    total = 60 * (p @ a**2 - (p @ a) ** 2)
    np.testing.assert_allclose(found.information["total"], total, rtol=1e-5)
    well = found.information["theta"][total * THETA.var() >= 10].clip(-1.7, 1.7)
    np.testing.assert_allclose(found.measured_range, (well.min(), well.max()), atol=0.12)
    assert found.one_dimension and "One ability is enough" in repr(found)


def test_a_second_skill_is_noticed_without_benchmarks():
    fit, rng = bank(), np.random.default_rng(1)
    ability = THETA[:, None] + np.outer(rng.normal(size=120), np.resize([1, -1], 60))
    logits = ability[..., None] * np.array(HEALTHY[0]) + HEALTHY[1]
    choice = (logits + rng.gumbel(size=logits.shape)).argmax(2).astype(np.int8)
    found = nrmjax.reliability(changed(fit, choice=choice))
    assert found.one_dimension is False and "not enough" in found.findings["Dimensions"]


@pytest.mark.slow
def test_luck_by_the_passage_is_no_strength_on_a_benchmark():
    cluster, benchmark = np.repeat(np.arange(60), 15), np.repeat(list("pqrs"), 225)
    labels = {"key": np.zeros(900, int), "n_options": 2, "benchmark": benchmark}

    def surprises(seed, lead=0.0):
        rng = np.random.default_rng(seed)
        theta, ease = rng.normal(size=12), rng.normal(size=900)
        logits = theta[:, None] + ease + rng.normal(size=(12, 60))[:, cluster]
        logits[theta.argsort()[5], :225] += lead
        choice = 1 * (rng.logistic(size=logits.shape) > logits)
        data = nrmjax.Responses.from_arrays(choice=choice, item_info={"cluster": cluster}, **labels)
        terms = {"slopes": np.outer(ease**0, [1, 0]), "intercepts": np.outer(ease, [1, 0])}
        model = nrmjax.LLMNRM.for_data(data, theta=theta, **terms)
        table = nrmjax.profiles(nrmjax.Fit(model=model, responses=data, converged=True))
        return (table[["better_on", "worse_on"]] != "").any(axis=None)

    assert sum(map(surprises, range(40))) <= 5
    assert sum(surprises(seed, lead=3.0) for seed in range(10)) >= 8
