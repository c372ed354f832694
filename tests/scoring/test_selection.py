import dataclasses
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import norm

import nrmjax
from nrmjax import AdaptiveTest, InputError
from nrmjax.cli.main import main
from nrmjax.data.matching.find import match
from nrmjax.scoring.bank import as_bank
from nrmjax.scoring.selection.export import lm_eval_samples

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


def information(model, theta):
    a, c = np.asarray(model.slopes, float), np.asarray(model.intercepts, float)
    p = softmax(np.multiply.outer(np.atleast_1d(theta), a) + c, -1)
    return ((p * a**2).sum(-1) - (p * a).sum(-1) ** 2).mean(0)


def places(fit, table):
    return pd.Index(fit.responses.items).get_indexer(table["item"])


def test_the_papers_rule_takes_the_most_informative(choice_fit):
    fit = choice_fit[1]
    table, mean = nrmjax.select(fit, 20, rule="paper"), information(fit.model, fit.theta)
    best = [i for i in places(fit, table) if i in np.argsort(-mean)[:20]]
    assert len(best) >= 16 and best[-10:] == sorted(best[-10:], key=lambda i: -mean[i])
    np.testing.assert_allclose(table["information"], mean[places(fit, table)], rtol=1e-5)


def test_information_by_benchmark_is_the_mean_of_its_items(choice_fit):
    simulation, fit = choice_fit
    table, each = as_bank(fit).information(0.5, by="benchmark"), information(fit.model, 0.5)
    expected = [each[simulation.responses.benchmark == name].mean() for name in table["benchmark"]]
    np.testing.assert_allclose(table["information_binary"] + table["information_wrong"], expected)
    assert table["n_items"].sum() == 600


def test_the_default_is_nested_and_truly_informative(choice_fit):
    simulation, fit = choice_fit
    short, long = nrmjax.select(fit, 20), nrmjax.select(fit, 80)
    assert long["item"][:20].tolist() == short["item"].tolist()
    noise = np.random.default_rng(0).gumbel(size=(10, 14, 600, 4))
    choice = (np.asarray(simulation.truth.log_probs()) + noise).argmax(-1).reshape(140, 600)
    names = np.arange(140).astype(str)
    new = dataclasses.replace(simulation.responses, choice=choice.astype(np.int8), models=names)

    def error(items):
        rows = nrmjax.score(fit, new.subset(items=items)).set_index("model").loc[names]
        return np.std(rows["expected_accuracy"] - new.accuracy)

    at_random = [np.random.default_rng(seed).choice(600, 80, replace=False) for seed in range(3)]
    assert error(places(fit, long)) < 1.05 * np.mean([error(items) for items in at_random])
    assert (long["discrimination"] > 0).mean() > 0.9 and long.attrs["se"] < short.attrs["se"]
    gap = long.attrs["detectable"] / (np.sqrt(2) * long.attrs["se"])
    assert norm.sf(norm.ppf(0.975) - gap) == pytest.approx(0.8, abs=1e-3)


@pytest.mark.parametrize("rule", ["ranking", "accuracy", "paper", "sample"])
@pytest.mark.parametrize("n", [1, 599, 600])
def test_any_count_gives_that_many_items(choice_fit, rule, n):
    assert nrmjax.select(choice_fit[1], n, rule=rule)["item"].nunique() == n


@pytest.mark.parametrize("rule", ["ranking", "accuracy"])
def test_a_precision_is_reached_and_is_what_score_reports(choice_fit, rule):
    simulation, fit = choice_fit
    target = 1.001 * nrmjax.select(fit, 60, rule=rule).attrs["se"]
    table = nrmjax.select(fit, precision=target, rule=rule)
    assert 40 <= len(table) <= 75 and table.attrs["se"] <= target
    noise = np.random.default_rng(0).gumbel(size=(14, 600, 4))
    choice = (np.asarray(simulation.truth.log_probs()) + noise).argmax(-1).astype(np.int8)
    fresh = dataclasses.replace(simulation.responses, choice=choice)
    rows = nrmjax.score(fit, fresh.subset(items=places(fit, table)))
    errors = rows["theta_se" if rule == "ranking" else "expected_accuracy_se"]
    assert np.sqrt((errors**2).mean()) == pytest.approx(table.attrs["se"], rel=0.25)


def test_around_aims_at_a_level(choice_fit):
    fit = choice_fit[1]
    best = fit.theta.argmax()
    high = nrmjax.select(fit, 30, around=str(fit.responses.models[best]))
    low, there = nrmjax.select(fit, 30, around=-1.5), information(fit.model, fit.theta[best])
    assert there[places(fit, high)].sum() > 1.3 * there[places(fit, low)].sum()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"n": 0}, "from 1 to"),
        ({"n": 601}, "600 items"),
        ({"n": 2.5}, "whole number"),
        ({"n": 5, "precision": 0.3}, "not both"),
        ({"precision": 0.001}, "out of reach"),
        ({"precision": float("nan")}, "above 0"),
        ({"seed": 1}, "nothing at random"),
        ({"rule": "sample", "seed": -1}, "from 0"),
        ({"rule": "best"}, "Use one of"),
        ({"around": "nobody"}, "no LLM named"),
    ],
)
def test_bad_settings(choice_fit, how, message):
    with pytest.raises(InputError, match=message):
        nrmjax.select(choice_fit[1], **how)


def test_the_lm_eval_export_avoids_its_traps(choice_fit):
    data = choice_fit[0].responses
    info = {"source_task": data.benchmark.tolist(), "source_id": list(range(600))}
    run = {"tool": "lm-eval", "shots": 5, "chat_template": True}
    runs = [run | {"benchmark": name} for name in np.unique(data.benchmark).tolist()]
    logged = dataclasses.replace(data, item_info=info, runs=runs)
    task = str(data.benchmark[0])
    rows = np.flatnonzero(data.benchmark == task)[[40, 3, 17]]
    table = pd.DataFrame({"benchmark": task, "item": data.items[rows]})
    samples = lm_eval_samples(logged, table, Path("my samples.json"))
    assert samples.by_task == {task: sorted(rows)}
    words = shlex.split(*samples.commands)
    assert words[words.index("--tasks") + 1] == task and "my samples.json" in words
    assert {"--num_fewshot", "5", "--apply_chat_template", "--log_samples"} <= set(words)
    assert "few-shot" in " ".join(samples.notes) and "--cache_requests" in " ".join(samples.notes)
    collected = dataclasses.replace(logged, runs=[run | {"tool": "nrmjax"} for run in runs])
    with pytest.raises(InputError, match="collect --items"):
        lm_eval_samples(collected, table, Path("s.json"))


@pytest.mark.parametrize("rule", ["ranking", "sample"])
def test_the_shipped_bank_exports_positions_that_find_its_items_again(tmp_path, rule):
    paths = tmp_path / "short.csv", tmp_path / "short.json"
    outputs = ["-o", str(paths[0]), "--lm-eval", str(paths[1])]
    assert main(["select", "mmlu-pro", "--rule", rule, *outputs]) == 0
    bank, chosen = nrmjax.Bank.load("mmlu-pro").data, pd.read_csv(paths[0])
    rows, names = [], []
    for task, docs in json.loads(paths[1].read_text()).items():
        items = np.flatnonzero(bank.benchmark == task.removeprefix("mmlu_pro_").replace("_", " "))
        rows += items[docs].tolist()
        names += [(task, str(doc)) for doc in docs]
    tasks, ids = map(np.array, zip(*names, strict=True))
    run = dataclasses.replace(bank.subset(llms=[0], items=rows), benchmark=tasks, items=ids)
    assert len(chosen) == 41 and set(chosen["item"]) <= set(match(bank, run).data.items)
    if rule == "sample":
        perfect = dataclasses.replace(run, choice=run.key[None].astype(np.int8))
        row = nrmjax.score("mmlu-pro", perfect, items=paths[0]).iloc[0]
        assert row["estimated_accuracy"] > 0.99 and "sample incomplete" not in row["flags"]


def take(test, data, llm):
    while (item := test.next_item()) is not None:
        assert test.next_item() == item
        i = data.items.tolist().index(item[1])
        test.tell(data.choice[llm, i] if data.probs is None else data.probs[llm, i])
    return test.responses


def test_an_adaptive_test_follows_the_llm(choice_fit):
    simulation, fit = choice_fit
    data, order = simulation.responses, np.argsort(fit.theta)
    weak, strong = (take(AdaptiveTest(fit, max_items=30), data, j) for j in order[[0, -1]])
    assert weak.n_items == len(set(weak.items)) == 30
    at_top = information(fit.model, fit.theta.max())
    totals = [at_top[np.isin(data.items, x.items)].sum() for x in (strong, weak)]
    assert totals[0] > 1.3 * totals[1]


def test_an_adaptive_test_stops_at_its_precision(probs_fit):
    simulation, fit = probs_fit
    llm, target = np.argsort(fit.theta)[7], nrmjax.select(fit, 25).attrs["se"]
    asked = take(test := AdaptiveTest(fit, precision=target), simulation.responses, llm)
    assert 10 <= asked.n_items < 60 and test.result()["theta_se"][0] <= 1.01 * target
    index = pd.Index(simulation.responses.items).get_indexer(asked.items)
    np.testing.assert_allclose(asked.probs[0], simulation.responses.probs[llm, index], atol=1e-6)


def test_what_an_adaptive_test_can_be_told(choice_fit):
    test = AdaptiveTest(as_bank(choice_fit[1]), max_items=4)
    with pytest.raises(InputError, match="next_item first"):
        test.tell("A")
    for answer in ("c", 1, None, [0.1, 0.1, 0.1, 0.7]):
        test.next_item()
        for bad in ("E", 4, True, [0.5, 0.5], "AB"):
            with pytest.raises(InputError, match="does not fit"):
                test.tell(bad)
        test.tell(answer)
    assert test.next_item() is None and test.responses.choice.tolist() == [[2, 1, -2, 3]]


@pytest.mark.parametrize("fixture", ["choice_fit", "probs_fit"])
def test_a_selection_describes_its_items_as_the_fit_does(request, fixture):
    fit, columns = request.getfixturevalue(fixture)[1], ["difficulty", "discrimination"]
    table = nrmjax.select(fit, 30)
    np.testing.assert_allclose(
        table[columns], fit.items()[columns].iloc[places(fit, table)], atol=2e-3
    )


def test_aiming_at_an_llm_does_not_pick_the_items_that_it_got_right(choice_fit, tmp_path):
    simulation, fit = choice_fit
    nrmjax.Bank.from_fit(fit).save(path := tmp_path / "bank.npz")
    data, p, luck = simulation.responses, np.exp(simulation.truth.log_probs()), []
    for j in np.argsort(fit.theta)[-2:]:
        table = nrmjax.select(fit, 100, around=str(data.models[j]))
        assert table.equals(nrmjax.select(path, 100, around=str(data.models[j])))
        items = places(fit, table)[data.answered[j, places(fit, table)]]
        luck.append(np.mean(data.correct[j, items] - p[j, items, data.key[items]]))
    assert np.mean(luck) < 0.08


@pytest.mark.parametrize("precision", [0.05, 0.03])
def test_a_sample_gives_the_error_that_it_promised(choice_fit, precision):
    simulation, fit = choice_fit
    noise = np.random.default_rng(0).gumbel(size=(14, 600, 4))
    choice = (np.asarray(simulation.truth.log_probs()) + noise).argmax(-1).astype(np.int8)
    new, errors = dataclasses.replace(simulation.responses, choice=choice), []
    for seed in range(10):
        items = nrmjax.select(fit, rule="sample", precision=precision, seed=seed)
        rows = nrmjax.score(fit, new.subset(items=places(fit, items)), items=items)
        errors += list(rows.set_index("model")["estimated_accuracy"][new.models] - new.accuracy)
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(precision, rel=0.25)
