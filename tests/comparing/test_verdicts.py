import dataclasses
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special

import nrmjax
from benchmarks import check as benchmark
from nrmjax import InputError, NrmjaxWarning, Responses
from nrmjax.comparing.verdicts import Rules, judge

N = 1200
BENCHMARKS = np.repeat(["algebra", "biology", "chemistry"], N // 3)


def fleet(info=None, runs=(), **changed):
    """A baseline that is right on the even items, and candidates with some answers replaced."""
    choice = np.tile(np.arange(N) % 2, (1 + len(changed), 1))
    for row, (items, answer) in zip(choice[1:], changed.values(), strict=True):
        row[items] = answer
    labels = {"models": ["base", *changed], "benchmark": BENCHMARKS}
    return Responses.from_arrays(
        choice=choice, key=[0] * N, n_options=3, item_info=info, runs=runs, **labels
    )


def overall(table):
    return table[table["benchmark"] == "(overall)"].set_index("model")


def noisy(rng, n=2000, noise=0.15):
    """An LLM's probabilities, and those of a copy with noise in its logits."""
    logits = 2 * rng.normal(size=(n, 4)) + [2, 0, 0, 0]
    probs = special.softmax([logits, logits + noise * rng.normal(size=(n, 4))], -1)
    return Responses.from_arrays(probs=probs, key=[0] * n)


def test_three_verdicts_with_the_interfaces_columns():
    data = fleet(same=([], 0), hurt=(slice(800, 900), 1), near=(slice(16), 1), up=(slice(60), 0))
    table = nrmjax.check(data, "base")
    assert list(table)[:9] == [
        *("model", "benchmark", "difference", "low", "high", "verdict"),
        *("n_items", "n_lost", "n_gained"),
    ]
    rows = overall(table)
    assert rows["verdict"].tolist() == ["pass", "fail", "undecided", "pass"]
    assert rows["n_lost"].tolist() == [0, 50, 8, 0] and rows["n_gained"].tolist() == [0, 0, 0, 30]
    np.testing.assert_allclose(rows["difference"], data.accuracy[1:] - data.accuracy[0])
    assert rows["n_needed"].notna().tolist() == [False, False, True, False]
    assert rows.loc["near", "n_needed"] > N
    hurt = table[table["model"] == "hurt"]
    assert hurt["benchmark"].tolist() == ["(overall)", "chemistry", "algebra", "biology"]
    assert hurt["worse"].tolist() == [True, True, False, False]
    assert overall(nrmjax.check(data, "base", margin=6)).loc["hurt", "verdict"] == "pass"


def test_groups_and_categories_get_rows_and_widen_the_others():
    info = {"category": ["sums", "roots"] * 200 + [None] * 800}
    plain = nrmjax.check(fleet(new=(slice(40), 1)), "base").set_index("benchmark")
    groups = {"science": ["bio*", "chemistry"], "sums and life": ["sums", "biology"]}
    rows = nrmjax.check(fleet(info, new=(slice(40), 1)), "base", groups=groups)
    assert rows["difference"][1:].is_monotonic_increasing
    rows = rows.set_index("benchmark")
    assert rows.index[1] == "algebra › sums" and rows["kind"].iloc[1] == "category"
    assert rows.loc[[*groups], "n_items"].tolist() == [800, 600]
    assert rows.loc["algebra", "low"] < plain.loc["algebra", "low"]
    assert rows.loc["(overall)", "low"] == plain.loc["(overall)", "low"]


def test_an_unparsed_answer_is_wrong_unless_omitted():
    data = fleet(new=(slice(100), -2))
    assert nrmjax.check(data, "base").loc[0, ["verdict", "n_lost"]].tolist() == ["fail", 50]
    with pytest.warns(NrmjaxWarning, match="100 unparsed"):
        row = nrmjax.check(data, "base", unparsed="omit").iloc[0]
    assert (row["verdict"], row["n_items"]) == ("pass", N - 100)
    with pytest.warns(
        NrmjaxWarning, match="400 unparsed|No pair of answers is parsed in 'algebra'"
    ):
        table = nrmjax.check(fleet(new=(slice(400), -2)), "base", unparsed="omit")
    assert table["verdict"][0] == "incomplete"


def test_an_unparsed_sample_is_wrong_too():
    columns = {"choice": list("AA?A"), "key": "A", "n_options": 4, "sample": [0, 1, 0, 1]}
    table = pd.DataFrame({"model": ["base", "base", "new", "new"], "item": 1, **columns})
    with warnings.catch_warnings(action="ignore"):
        data = nrmjax.read(table, quiet=True)
    assert nrmjax.check(data, "base")["difference"][0] == -0.5
    assert nrmjax.check(data, "base", unparsed="omit")["difference"][0] == 0


def test_a_candidate_that_lacks_items_does_not_pass():
    data = fleet(one=([1], -1), task=(slice(400), -1), none=(slice(None), -1))
    with pytest.warns(NrmjaxWarning, match="lacks .* of the baseline's 1,200 items"):
        table = nrmjax.check(data, "base")
        allowed = overall(nrmjax.check(data, "base", allow="missing"))
    assert overall(table)["verdict"].tolist() == ["incomplete"] * 3
    assert overall(table)["n_missing"].tolist() == [1, 400, N]
    assert allowed["verdict"].tolist() == ["pass", "pass", "incomplete"]
    last = table[table["model"] == "task"].iloc[-1]
    assert last[["benchmark", "n_items", "verdict"]].tolist() == ["algebra", 0, "incomplete"]
    with pytest.warns(NrmjaxWarning, match="The baseline lacks 400"):
        assert nrmjax.check(data.subset(llms=[0, 2]), "task")["verdict"][0] == "incomplete"


@pytest.mark.parametrize(
    ("after", "said", "verdict"),
    [
        ({"shots": 0}, "shots '0' where the baseline has '5', in 'biology'", "incomplete"),
        ({"shots": 5, "prompt": "b"}, "another prompt", "incomplete"),
        ({}, "Only one of the two runs records", "pass"),
    ],
)
def test_another_protocol_is_noticed(after, said, verdict):
    runs = [{"model": "base", "shots": 5, "prompt": "a"}, {"model": "new", **after}]
    data = fleet(runs=[run | {"benchmark": "biology"} for run in runs], new=([], 0))
    with pytest.warns(NrmjaxWarning, match=said):
        assert nrmjax.check(data, "base")["verdict"][0] == verdict
        assert nrmjax.check(data, "base", allow=["protocol"])["verdict"][0] == "pass"


def test_a_benchmark_with_nothing_to_lose_is_not_judged():
    data = fleet(new=([], 0))
    one_dead = (np.arange(N) >= 400) | (np.arange(N) % 2 == 1)
    for items in (slice(1, None, 2), one_dead):
        with pytest.warns(NrmjaxWarning, match="nothing to lose"):
            assert nrmjax.check(data.subset(items=items), "base")["verdict"][0] == "incomplete"
    with pytest.warns(NrmjaxWarning, match="scores 0.0% in 'algebra'"):
        assert (
            nrmjax.check(data.subset(items=one_dead), "base", allow="dead")["verdict"][0] == "pass"
        )


def test_an_item_that_failed_in_both_runs_is_not_judged():
    data = fleet(new=([], 0)).subset(cells=np.tile(np.arange(N) > 0, (2, 1)))
    with pytest.warns(NrmjaxWarning, match="Neither run has an answer to 1 "):
        assert nrmjax.check(data, "base")["verdict"][0] == "incomplete"


def test_a_baseline_by_path_or_as_responses_may_share_the_candidates_name(tmp_path):
    data = fleet(new=(slice(40), 1))
    base, new = data.subset(llms=[0]), data.subset(llms=[1])
    base.save(tmp_path / "base.npz")
    wanted = nrmjax.check(data, "base")
    for given in (tmp_path / "base.npz", str(tmp_path / "base.npz")):
        pd.testing.assert_frame_equal(nrmjax.check(new, given), wanted)
    namesake = dataclasses.replace(base, models=new.models)
    pd.testing.assert_frame_equal(nrmjax.check(new, namesake), wanted)


def test_soft_accuracy_is_shown_beside_accuracy_and_is_more_precise():
    data = noisy(np.random.default_rng(0))
    hard, soft = (nrmjax.check(data, "llm-0", measure=m).iloc[0] for m in ("accuracy", "soft"))
    assert (hard["soft_low"], hard["low"]) == (soft["low"], soft["accuracy_low"])
    assert (soft["high"] - soft["low"]) ** 2 < 0.4 * (hard["high"] - hard["low"]) ** 2
    assert (soft["n_lost"], soft["kl"]) == (hard["n_lost"], hard["kl"])


@pytest.mark.parametrize("step", [4, 120])
def test_soft_accuracy_passes_nothing_that_accuracy_does_not(step):
    lead = np.tile([2.0, 2, 2, 1e-3], (2, 500))
    lead[1, 3::step] *= -1
    data = Responses.from_arrays(probs=special.expit(lead[..., None] * [1, -1]), key=[0] * 2000)
    with pytest.warns(NrmjaxWarning, match="accuracy is not shown to be"):
        row = nrmjax.check(data, "llm-0", measure="soft").iloc[0]
    assert row["low"] > -0.01 and row["verdict"] == "undecided"


def test_a_shift_towards_a_position_is_named_and_noise_is_not():
    data = noisy(np.random.default_rng(0))
    assert judge(data, "llm-0", Rules())[0].shifts == []
    probs = data.probs * [[[1, 1, 1, 1]], [[1, 1, 1.5, 1]]]
    biased = Responses.from_arrays(probs=probs, key=data.key)
    (shift,) = judge(biased, "llm-0", Rules())[0].shifts
    assert shift[:3] == ("C", *(biased.choice == 2).mean(1))


@pytest.mark.filterwarnings("ignore:These LLMs give identical")
def test_bad_input():
    data = fleet(new=([], 0))
    for arguments, message in (
        ({"baseline": "bass"}, "Did you mean 'base'"),
        ({"baseline": data}, "a baseline is one LLM"),
        ({"data": data.subset(llms=[0])}, "no candidate"),
        ({"data": "runs/"}, "not str"),
        ({"seed": -1}, "whole number"),
        ({"ask": lambda items: ["A"]}, "one answer for each"),
        ({"ask": lambda items: ["Z"] * len(items)}, "does not fit"),
        ({"ask": print, "measure": "soft"}, "judges accuracy"),
        *(({"margin": margin}, "Give points") for margin in (-1, np.nan, 100, "1", True)),
        ({"measure": "kl"}, "measure must be"),
        ({"measure": "soft"}, "needs the options' probabilities"),
        ({"unparsed": "skip"}, "unparsed must be"),
        ({"allow": ["all"]}, "allow takes"),
        ({"groups": {"x": "physics"}}, "no benchmark or category matches"),
        ({"groups": {"algebra": "*"}}, "named as another row"),
        ({"groups": ["algebra"]}, "Give a dict"),
    ):
        with pytest.raises(InputError, match=message):
            nrmjax.check(**{"data": data, "baseline": "base", **arguments})


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["accuracy", "soft"])
def test_errors_at_the_margin(measure):
    rng = np.random.default_rng(0)
    pairs = [noisy(rng), benchmark.broken(noisy(rng), rng)]
    assert np.max(benchmark.at_the_margin(pairs, measure, (100, 600), 100, rng)) <= 0.06


@pytest.mark.slow
@pytest.mark.parametrize("make", [benchmark.passages, benchmark.samples, benchmark.partial_credit])
def test_errors_with_clusters_samples_and_partial_credit(make):
    assert max(benchmark.unit_errors(make, 600, 100, np.random.default_rng(0))) <= 0.06


@pytest.mark.slow
def test_with_no_true_difference_hardly_a_run_names_one_of_57_benchmarks():
    rng = np.random.default_rng(0)
    two = noisy(rng, 57 * 100, noise=2)
    two = dataclasses.replace(two, benchmark=(np.arange(two.n_items) % 57).astype(str))
    assert sum(benchmark.any_named_worse(two, "accuracy", rng) for _ in range(15)) <= 1


def test_soft_accuracy_is_less_noisy_on_real_quantisations(shared):
    for two in benchmark.quantised(benchmark.FINE):
        plain, soft = (
            np.diff(benchmark.scores(two, m), axis=0).var() for m in ("accuracy", "soft")
        )
        assert soft < plain / 2
