import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import nrmjax
from nrmjax import InputError
from nrmjax.data.responses import UNPARSED, WRONG
from nrmjax.studies.cross_validation import cell_folds, held_out_metrics


class Popularity(nrmjax.Model):
    """Every LLM draws from the same distribution over an item's options."""

    theta: jax.Array
    logits: jax.Array
    normalised: bool = eqx.field(static=True, default=True)

    def log_probs(self):
        logits = self.logits[None] + 0 * self.theta[:, None, None]
        return jax.nn.log_softmax(logits) if self.normalised else logits

    def ability(self):
        return self.theta

    def log_prior(self):
        """One imagined answer on every option."""
        return jax.nn.log_softmax(self.logits).sum()


def popularity(data, **how):
    return Popularity(np.zeros(data.n_llms, "f"), np.zeros((data.n_items, 4), "f"), **how)


@pytest.fixture(scope="module")
def data():
    return nrmjax.simulate(12, 60, kind="choice", missing=0.1).responses


@given(st.integers(2, 9), st.integers(0, 100))
def test_folds_share_out_the_answered_cells(data, folds, seed):
    fold_of = cell_folds(data, folds, seed)
    np.testing.assert_array_equal(fold_of >= 0, data.answered)
    sizes = np.bincount(fold_of[data.answered])
    assert len(sizes) == folds and np.ptp(sizes) <= 1


def test_metrics_against_a_plain_loop():
    data = nrmjax.simulate(12, 60, kind="mixed", missing=0.1).responses
    choice = data.choice.copy()
    choice[1, data.answered[1] & ~data.correct[1]] = WRONG
    data, rng = dataclasses.replace(data, choice=choice), np.random.default_rng(0)
    logits, test = rng.normal(0, 2, (60, 4)).astype("f"), cell_folds(data, 2, 0) == 0
    binary, option, soft = [], [], []
    for j, i in zip(*np.nonzero(test), strict=True):
        p, y = softmax(logits[i]), choice[j, i] == data.key[i]
        right = p[data.key[i]]
        binary.append([(right > 0.5) == y, -np.log(right if y else 1 - right), (right - y) ** 2])
        if choice[j, i] >= 0:
            option.append([p.argmax() == choice[j, i], -np.log(p[choice[j, i]])])
        if j % 2 == 0:
            soft.append(-data.probs[j, i] @ np.log(p))
    found = held_out_metrics(Popularity(np.zeros(12, "f"), logits), data, test)
    expected = [*np.mean(binary, 0), *np.mean(option, 0), np.mean(soft), test.sum()]
    np.testing.assert_allclose(list(found.values()), expected, rtol=1e-4)


def test_partial_credit_and_unparsed_answers_are_scored_as_their_credit(data):
    score = np.random.default_rng(0).uniform(0.55, 0.95, (12, 60)).astype("f")
    scored = {"choice": np.zeros((12, 60), int), "key": np.zeros(60, int), "n_options": 2}
    scored["choice"][0], score[0] = UNPARSED, np.nan
    graded = nrmjax.Responses.from_arrays(**scored, scored=np.ones(60, bool), partial=score)
    model = Popularity(np.zeros(12, "f"), np.tile(np.log([0.8, 0.2], dtype="f"), (60, 1)))
    found, mean = (
        held_out_metrics(model, graded, cell_folds(graded, 2, 0) >= 0),
        np.nansum(score) / 720,
    )
    assert found["n_cells"] == 720 and np.isnan(found["option_log_loss"])
    assert found["binary_accuracy"] == pytest.approx(mean)
    assert found["binary_log_loss"] == pytest.approx(-mean * np.log(0.8) - (1 - mean) * np.log(0.2))


@pytest.mark.slow
def test_a_users_model_reaches_its_known_optimum(data):
    table, fold_of = nrmjax.cross_validate(data, popularity(data), folds=3), cell_folds(data, 3, 0)
    assert table["converged"].all()
    for fold, loss in table["option_log_loss"].items():
        counts = 1 + np.stack(
            [((data.choice == k) & (fold_of != fold)).sum(0) for k in range(4)], 1
        )
        llm, item = np.nonzero(fold_of == fold)
        p = counts[item, data.choice[llm, item]] / counts.sum(1)[item]
        assert loss == pytest.approx(-np.log(p).mean(), abs=1e-3)


def test_nothing_of_a_test_cell_reaches_training(data):
    test, fits = cell_folds(data, 2, 0) == 0, []

    def fit(train):
        fits.append(nrmjax.fit(train, model="2pl"))
        return fits[-1]

    changed = dataclasses.replace(data, choice=np.where(test, (data.choice + 1) % 4, data.choice))
    first, second = (nrmjax.cross_validate(x, fit, folds=2) for x in (data, changed))
    np.testing.assert_array_equal(fits[0].predict(), fits[2].predict())
    assert second["option_log_loss"][0] > first["option_log_loss"][0]


def test_binary_models_share_one_cost_of_naming_the_distractor(data):
    tables = [nrmjax.cross_validate(data, name) for name in ("1pl", "3pl")]
    a, b = (table["option_log_loss"] - table["binary_log_loss"] for table in tables)
    np.testing.assert_allclose(a, b, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:At chance")
def test_mistakes_are_named(data):
    with pytest.warns(nrmjax.NrmjaxWarning, match="no tether"):
        whole = nrmjax.fit(data, model="1pl")
    for model, how, message in (
        (lambda train: whole, {}, "test cells hidden"),
        ("rasch", {}, "no model named"),
        ("1pl", {"folds": 1}, "folds is 1"),
        ("1pl", {"seed": -1}, "seed is -1"),
        (popularity(data.subset(items=slice(5))), {}, r"must be \(12, 60, 4\)"),
        (popularity(data, normalised=False), {}, "do not sum to 1"),
        (Popularity(np.full(12, np.nan, "f"), np.zeros((60, 4), "f")), {}, "The loss is nan"),
    ):
        with pytest.raises(InputError, match=message):
            nrmjax.cross_validate(data, model, **how)
