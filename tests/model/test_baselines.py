import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from nrmjax import InputError, Responses
from nrmjax.model.base import Design
from nrmjax.model.baselines import Logistic, SignalDetection, distractor_shares

DESIGN = Design(np.array([0, 2, 1]), np.array([2, 3, 3]), np.ones(3, bool))
THETA = np.array([-1.0, 0.3, 2.0, 0.0])
CURVE = {
    "theta": THETA,
    "slope": np.array([1.0, -0.5, 2.0]),
    "intercept": np.array([0.2, 1.0, -1.0]),
    "distractors": np.array([[0, 1, 0], [0.25, 0.75, 0], [0.6, 0, 0.4]]),
}
ASYMPTOTES = {"floor": np.array([0.1, 0.3, 0.0]), "ceiling": np.array([0.9, 1.0, 0.8])}


def both_predictions(model):
    blocks = np.concatenate([block for _, block in model.prediction_blocks()], 1)
    return np.exp(model.log_probs()), blocks


@pytest.mark.parametrize("parts", [(), ("floor", "ceiling")])
def test_logistic_curve_and_information(parts):
    values = CURVE | {name: ASYMPTOTES[name] for name in parts}
    model = Logistic.from_parameters(DESIGN, values)

    def right(theta):
        c, d = values.get("floor", 0), values.get("ceiling", 1)
        return c + (d - c) * expit(np.outer(theta, values["slope"]) + values["intercept"])

    p = right(THETA)
    expected = (1 - p)[..., None] * values["distractors"] + p[..., None] * np.eye(3)[DESIGN.key]
    for found in both_predictions(model):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    rise = (right(THETA + 1e-5) - right(THETA - 1e-5)) / 2e-5
    np.testing.assert_allclose(model.information(THETA), rise**2 / (p * (1 - p)), rtol=1e-5)
    np.testing.assert_allclose(model.difficulty(), [-0.2, 2, 0.5], rtol=1e-6)


def test_signal_detection_mixes_two_choices():
    b, d = np.random.default_rng(0).normal(size=(3, 3)), np.array([2.0, -1.0, 3.0])
    values = {"theta": THETA, "plausibility": b, "signal": d}
    expected = np.zeros((4, 3, 3))
    for i, k in enumerate(DESIGN.n_options):
        known = softmax(b[i, :k] + d[i] * np.eye(k)[DESIGN.key[i]])
        expected[:, i, :k] = np.outer(expit(THETA), known) + np.outer(
            expit(-THETA), softmax(b[i, :k])
        )
    for found in both_predictions(SignalDetection.from_parameters(DESIGN, values)):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_wrong_shapes_are_refused():
    with pytest.raises(InputError, match=r"slope has shape \(2,\)"):
        Logistic.from_parameters(DESIGN, CURVE | {"slope": np.ones(2)})


@given(st.integers(0, 1000), st.integers(1, 30))
def test_every_distractor_gets_a_share(seed, n_llms):
    rng = np.random.default_rng(seed)
    n_options = rng.integers(2, 7, 12)
    key, choice = rng.integers(n_options), rng.integers(-3, n_options, (n_llms, 12))
    shares = distractor_shares(Responses.from_arrays(choice=choice, key=key, n_options=n_options))
    option = np.arange(n_options.max())
    np.testing.assert_allclose(shares.sum(1), 1)
    np.testing.assert_array_equal(
        shares > 0, (option < n_options[:, None]) & (option != key[:, None])
    )


def test_shares_follow_the_counts_when_there_are_many():
    choice = np.repeat([[1, 2], [2, 1], [0, 0]], [900, 100, 500], 0)
    shares = distractor_shares(Responses.from_arrays(choice=choice, key=[0, 0]))
    np.testing.assert_allclose(shares, [[0, 0.9, 0.1], [0, 0.1, 0.9]], atol=0.005)
