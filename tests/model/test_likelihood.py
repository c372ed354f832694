"""`log_likelihood` and `log_posterior` as pure functions of arrays."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nrmjax
from nrmjax.data.responses import UNPARSED, WRONG
from nrmjax.model import base
from nrmjax.model.posterior import with_fleet
from tests import reference


def small(seed=0):
    simulation = nrmjax.simulate(4, 11, n_options=3, kind="mixed", missing=0.1, seed=seed)
    return dataclasses.replace(simulation.truth, epsilon=0.0), simulation.responses


def expected(model, data):
    probs = reference.probabilities(model.parameters(), data.key, data.n_options)
    return pytest.approx(reference.log_likelihood(probs, data), rel=1e-5)


@pytest.fixture(params=["whole", "in blocks"])
def blocks(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(base, "_BLOCK_ENTRIES", 48)  # of 4, 4 and 3 items


@pytest.mark.slow
def test_another_data_set_of_the_same_shape_compiles_nothing(blocks):
    traces = []

    @jax.jit
    def both(values, data, prior):
        traces.append(data)
        model = nrmjax.LLMNRM.for_data(data, epsilon=0.0, **values)
        return nrmjax.log_likelihood(model, data), nrmjax.log_posterior(model, data, prior)

    for seed in range(3):  # other answers, keys, names and prior
        model, data = small(seed)
        data = dataclasses.replace(data, models=np.char.add(data.models, str(seed)))
        prior = with_fleet(nrmjax.Prior(slope_sd=1 + seed), data, None)
        likelihood, posterior = both(model.parameters(), data, prior)
        assert likelihood == expected(model, data) and np.isfinite(posterior)
    assert len(traces) == 1


def test_an_edit_of_the_answers_is_never_missed(blocks):
    model, data = small()
    function = jax.jit(lambda *x: nrmjax.log_likelihood(*x))
    before = float(function(model, data))
    data.probs[:] = np.roll(data.probs, 1, 2)
    data.choice[:] = np.where(data.choice < 0, data.choice, (data.choice + 1) % 3)
    assert before != float(function(model, data)) == expected(model, data)


@pytest.mark.slow
def test_vmap_over_weights_gives_folds_and_resamples(blocks):
    (model, data), rng = small(), np.random.default_rng(0)
    weighted = jax.jit(jax.vmap(lambda w: nrmjax.log_likelihood(model, data, weights=w)))
    masks, picks = rng.random((2, 4, 11)) < 0.7, rng.integers(11, size=(2, 11))
    for found, mask in zip(weighted(masks), masks, strict=True):
        assert found == expected(model, data.subset(cells=mask))
    probs = reference.probabilities(model.parameters(), data.key, data.n_options)
    each = [reference.log_likelihood(probs[:, [i]], data.subset(items=[i])) for i in range(11)]
    counts = np.stack([np.bincount(row, minlength=11) for row in picks])
    np.testing.assert_allclose(weighted(counts), np.array(each)[picks].sum(1), rtol=1e-5)


@pytest.mark.slow
def test_vmap_over_parameters_and_weights_of_the_posterior():
    model, data = small()
    prior = with_fleet(nrmjax.Prior(), data, None)
    models = [model, jax.tree.map(lambda x: 0.5 * x, model)]
    weights = np.array([np.ones(11), np.arange(11) % 3])

    def at(model, weights):
        return nrmjax.log_posterior(model, data, prior, weights=weights)

    found = jax.jit(jax.vmap(at))(jax.tree.map(lambda *x: jnp.stack(x), *models), weights)
    np.testing.assert_allclose(found, list(map(jax.jit(at), models, weights)), rtol=1e-5)
    assert found[0] != found[1]


@pytest.mark.slow
def test_unparsed_answers_are_left_out_or_wrong():
    model, data = small()
    lost = data.answered & ~data.has_probs & (np.arange(11) < 5)
    data, wrong = (
        dataclasses.replace(data, choice=np.where(lost, code, data.choice).astype(np.int8))
        for code in (UNPARSED, WRONG)
    )
    likelihood, posterior = map(eqx.filter_jit, (nrmjax.log_likelihood, nrmjax.log_posterior))
    assert likelihood(model, data, unparsed="omit") == expected(model, data.subset(cells=~lost))
    assert likelihood(model, data) == expected(model, wrong)
    prior = with_fleet(nrmjax.Prior(), data, "wrong")  # as a fit's, which remembers its rule
    assert posterior(model, data, prior) == posterior(model, wrong, prior)


@pytest.mark.slow
def test_blocks_are_not_taken_from_a_parent_whose_probabilities_differ(blocks):
    class Flat(nrmjax.LLMNRM):
        def log_probs(self):
            return jnp.full((4, 11, 3), -np.log(3))

    model, data = small()
    found = nrmjax.log_likelihood(Flat.for_data(data, **model.parameters()), data)
    assert found == pytest.approx(-np.log(3) * data.answered.sum(), rel=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m, d: nrmjax.log_posterior(m, d, nrmjax.Prior(), weights=np.ones(4)),
            "weights has",
        ),
        (lambda m, d: nrmjax.log_likelihood(m, d, unparsed="skip"), "'omit' or 'wrong'"),
        (lambda m, d: nrmjax.log_posterior(m, d.choice, nrmjax.Prior()), "Expected Responses"),
        (lambda m, d: jax.jit(nrmjax.log_posterior)(m, d, nrmjax.Prior()), "no tether yet"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(nrmjax.InputError, match=message):
        call(*small())
