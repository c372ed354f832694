"""`verify`."""

import dataclasses

import numpy as np
import pytest
from scipy import special

import nrmjax
from benchmarks.asking import Sampler, both_ways, put, with_noise
from nrmjax import InputError, NrmjaxWarning, Responses

N = 1000


def baseline(spread=2.0, seed=0):
    rng = np.random.default_rng(seed)
    probs = special.softmax(spread * rng.normal(size=(1, N, 4)), -1)
    return Responses.from_arrays(probs=probs, key=rng.integers(4, size=N), models=["base"])


def finished(base, probs=None, **arrays):
    arrays["probs"] = np.array([base.probs[0], np.nan * base.probs[0] if probs is None else probs])
    return Responses.from_arrays(key=base.key, models=["base", "new"], **arrays)


@pytest.mark.parametrize(("noise", "verdict"), [(0.1, "same"), (1.2, "changed")])
def test_finished_runs_show_the_true_noise_whatever_the_keys_and_temperature(noise, verdict):
    base = baseline()
    probs = with_noise(base, noise, np.random.default_rng(1))
    letters = finished(base, choice=[base.choice[0], probs.argmax(1)])
    for data, error in (
        (finished(base, probs), 0.1),
        (finished(base, probs**2), 0.1),
        (letters, 0.4),
    ):
        row = nrmjax.verify(data, "base").iloc[0]
        assert (row["verdict"], row["n_items"]) == (verdict, N)
        assert row["noise"] == pytest.approx(noise, rel=error)
        assert row["noise_low"] < noise < row["noise_high"]
        assert row["n_changed"] == (probs.argmax(1) != base.choice[0]).sum()
    assert nrmjax.verify(dataclasses.replace(letters, key=0 * base.key), "base").iloc[0].equals(row)
    moved = nrmjax.verify(letters, "base", tolerance={"same": 0.02, "changed": 3}[verdict])
    assert {verdict, moved["verdict"][0]} == {"same", "changed"}


@pytest.mark.parametrize(("noise", "verdict", "most"), [(0.1, "same", 80), (2, "changed", 12)])
def test_asking_decides_in_few_questions(noise, verdict, most):
    rng, base = np.random.default_rng(1), baseline()
    for runs in both_ways([(base, with_noise(base, noise, rng)) for _ in range(10)]):
        assert sum(run["verdict"] == verdict for run in runs) >= 9
        assert np.median([run["asked"] for run in runs]) <= most


def test_guessers_constants_and_garbage_are_changed_even_beside_a_flat_baseline():
    rng = np.random.default_rng(1)
    for base in (baseline(), baseline(0.4)):
        one_hot = np.eye(4)[rng.integers(4, size=N)]
        for answers in (
            ["A"] * N,
            [None] * N,
            one_hot,
            [[0.25] * 4] * N,
            baseline(0.4, 2).probs[0],
        ):
            assert put(nrmjax.verify, base, answers, 0)["verdict"] == "changed"
        assert put(nrmjax.verify, base, np.eye(4)[base.choice[0]], 0)["verdict"] == "same"
    with pytest.warns(NrmjaxWarning, match="20 questions got no answer"):
        assert put(nrmjax.verify, base, [-1] * N, 0, max_items=20)["verdict"] == "undecided"


def test_sampled_letters_are_refused():
    rng, base = np.random.default_rng(1), baseline()
    with pytest.warns(NrmjaxWarning, match="sampled at a temperature"):
        runs = [put(nrmjax.verify, base, Sampler(base, 1, rng), seed) for seed in range(10)]
    assert sum(run["verdict"] == "undecided" for run in runs) >= 7
    sampler = Sampler(base, 2, rng)
    letters = finished(base, choice=[base.choice[0], [sampler[i] for i in range(N)]])
    logged = dataclasses.replace(letters, runs=({"model": "new", "sampled": True},))
    repeats = finished(base, rng.multinomial(3, sampler.probs), n_samples=[[0] * N, [3] * N])
    for data in (logged, repeats):
        with pytest.warns(NrmjaxWarning, match="sampled at a temperature"):
            assert nrmjax.verify(data, "base")["verdict"][0] == "undecided"


def test_a_few_sure_answers_that_change_are_not_averaged_away():
    base = baseline()
    probs, sure = base.probs[0].copy(), np.argsort(-base.probs[0].max(1))[:40]
    probs[sure] = np.roll(probs[sure], 1, 1)
    for data in (finished(base, probs), finished(base, choice=[base.choice[0], probs.argmax(1)])):
        assert nrmjax.verify(data, "base")["verdict"][0] == "changed"


def test_bad_input():
    data = finished(base := baseline(), base.probs[0])
    for arguments, message in (
        ({"data": data.as_choices()}, "has no probabilities"),
        ({"data": base}, "no candidate"),
        *(({"tolerance": value}, "Give a noise") for value in (0, np.nan, "1", True)),
        ({"ask": print, "max_items": 0}, "whole number from 1"),
    ):
        with pytest.raises(InputError, match=message):
            nrmjax.verify(**{"data": data, "baseline": "base", **arguments})
