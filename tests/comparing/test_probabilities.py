import numpy as np
import pytest
from scipy import special, stats

from nrmjax import Responses
from nrmjax.comparing.probabilities import SOFTNESS, divergence, soft_credit


def runs(logits, **more):
    return Responses.from_arrays(
        probs=special.softmax(logits, -1), key=[0] * len(logits[0]), **more
    )


def soft(two):
    return soft_credit(two, two.credit)


def test_soft_credit_follows_its_formula_and_ignores_temperature():
    logits = np.random.default_rng(0).normal(size=(200, 4))
    lead = logits[:, 0] - logits[:, 1:].max(1)
    wanted = special.expit(lead / (SOFTNESS * stats.trim_mean(abs(lead), 0.25)))
    np.testing.assert_allclose(soft(runs([logits, 3 * logits])), [wanted, wanted], atol=1e-5)


def test_certain_and_flat_answers():
    certain = np.where(np.eye(4), 0, -np.inf)
    np.testing.assert_allclose(soft(runs([certain, np.zeros((4, 4))])), [[1, 0, 0, 0], [0.25] * 4])


def test_a_benchmark_of_small_scores_still_shows_its_loss():
    logits = np.tile([1.0, 0], (2, 200, 1))
    logits[1, :20] *= -1
    logits[:, :50] /= 100
    found = soft(runs(logits, benchmark=["by length"] * 50 + ["letters"] * 150))
    assert -0.4 < np.diff(found[:, :50].mean(1)) < -0.3


def test_frequencies_and_choices_keep_their_credit():
    probs = [[[0.6, 0.4], [0.6, 0.4], [0.6, 0.4]], [[0.75, 0.25], [np.nan] * 2, [0.1, 0.9]]]
    two = Responses.from_arrays(
        probs=probs, choice=[[0] * 3, [0, 1, 1]], key=[0] * 3, n_samples=[[0] * 3, [4, 0, 0]]
    )
    credit = np.array([[1, 1, 1], [0.75, 0, 0]])
    assert (soft_credit(two, credit) == credit).all(0).tolist() == [True, True, False]
    assert np.isnan(divergence(two)).tolist() == [True, True, False]


def test_divergence_is_over_the_options_that_both_reported():
    probs = np.random.default_rng(0).dirichlet([1] * 4, (2, 3))
    unreported = np.zeros(probs.shape, bool)
    unreported[1, 1, 3] = unreported[1, 2, 1:] = True
    two = Responses.from_arrays(probs=probs * ~unreported, key=[0] * 3, unreported=unreported)
    wanted = [stats.entropy(*probs[:, 0]), stats.entropy(*probs[:, 1, :3]), np.nan]
    assert divergence(two) == pytest.approx(wanted, rel=1e-4, nan_ok=True)
