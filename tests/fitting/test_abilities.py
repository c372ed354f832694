import numpy as np
import pandas as pd
import pytest

import nrmjax

pytestmark = pytest.mark.filterwarnings("ignore:At chance")


@pytest.mark.slow
def test_offsets_are_recovered_and_saved(tmp_path):
    simulation = nrmjax.simulate(16, 1200, model="no-gate", offset_sd=0.4, n_benchmarks=3)
    data = simulation.responses
    one, fit = (nrmjax.fit(data, gate=False, abilities=x) for x in (None, "benchmark"))
    table = fit.abilities()
    assert fit.converged
    by_group = np.stack([data.correct[:, g::3].mean(1) for g in range(3)], 1)
    counted = by_group - by_group.mean(0) - by_group.mean(1, keepdims=True) + by_group.mean()
    ours, plain = np.corrcoef([simulation.truth.offsets.ravel(), table.offset, counted.ravel()])[
        0, 1:
    ]
    assert ours > max(plain, 0.75)
    assert (table.n_items == 400).all() and (table.ability_low < table.ability).all()
    np.testing.assert_array_equal(fit.theta, one.theta)
    assert nrmjax.log_likelihood(fit.model, data) > nrmjax.log_likelihood(one.model, data)
    assert "are worth having" in fit.settings["abilities"]["verdict"]

    fit.save(tmp_path / "fit.npz")
    again = nrmjax.load(tmp_path)
    pd.testing.assert_frame_equal(again.abilities(), table)
    np.testing.assert_array_equal(again.predict(), fit.predict())


@pytest.mark.slow
def test_without_offsets_they_shrink_to_nothing(choice_fit):
    simulation, one = choice_fit
    fit = nrmjax.fit(simulation.responses, abilities={"benchmark-0": "a", "benchmark-1": "a"})
    assert fit.abilities().group.unique().tolist() == ["a", "benchmark-2", "benchmark-3"]
    assert (fit.abilities().offset == 0).all()
    assert fit.settings["abilities"]["verdict"].startswith("One ability is enough")
    np.testing.assert_allclose(fit.predict(), one.predict(), atol=1e-6)


@pytest.mark.slow
def test_a_group_that_an_llm_skipped_keeps_its_prior():
    simulation = nrmjax.simulate(16, 2400, kind="choice", model="no-gate", offset_sd=0.5)
    data = simulation.responses
    weakest = np.argsort(data.accuracy)[:5]
    asked = np.ones((16, 2400), bool)
    asked[weakest, ::4] = False
    fit = nrmjax.fit(data.subset(cells=asked), abilities="benchmark")
    table = fit.abilities().query("group == 'benchmark-0'")
    skipped = table.iloc[weakest]
    assert (skipped.offset == 0).all() and (skipped.n_items == 0).all()
    np.testing.assert_allclose(skipped.offset_se, fit.settings["abilities"]["spread"]["theta"])
    assert abs(table.offset.mean()) < 0.02


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"abilities": "subject"}, "Give 'benchmark'"),
        ({"abilities": {"maths": "stem"}}, "No benchmark is named 'maths'"),
        ({"abilities": True}, "Give 'benchmark'"),
        ({"abilities": ["a", "b"]}, "2 groups for 600 items"),
        ({"abilities": ["a"] * 600}, "need 2 to"),
        ({"abilities": "benchmark", "recipe": "paper"}, "default recipe"),
    ],
)
def test_bad_groups_are_named(choice_fit, how, message):
    with pytest.raises(nrmjax.InputError, match=message):
        nrmjax.fit(choice_fit[0].responses, **how)


@pytest.mark.slow
def test_small_saturated_groups_do_not_hide_real_offsets(shared):
    fit = nrmjax.fit(nrmjax.read(shared / "data" / "farel.npz"), abilities="benchmark")
    about = fit.settings["abilities"]
    assert about["log_loss_several"] < about["log_loss_one"]
    assert about["spread"]["theta"] > 0.3
    assert fit.abilities().offset_se.max() < 2 * about["spread"]["theta"]


@pytest.mark.slow
def test_large_differences_in_position_bias_converge(shared):
    data = nrmjax.read(shared / "data" / "uncertainty-bench.npz").subset(items=slice(0, None, 20))
    fit = nrmjax.fit(data, gate=False, abilities="benchmark")
    assert fit.converged and fit.settings["abilities"]["spread"]["position_bias"] > 0.3


@pytest.mark.slow
def test_offsets_stay_near_on_a_large_bank_with_llms_at_chance(shared):
    data = nrmjax.read(shared / "data" / "uncertainty-bench.npz")
    half = np.random.default_rng(0).permutation(data.n_items)[: data.n_items // 2 + 1]
    fit = nrmjax.fit(data.subset(items=half), gate=False, abilities="benchmark", max_steps=40)
    assert fit.converged
    assert np.abs(fit.model.parameters()["bias_offsets"]).max() < 10
