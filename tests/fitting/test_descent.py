"""The loop, on a bowl whose minimum is known."""

from typing import NamedTuple

import numpy as np
import optax
import pytest

from nrmjax import InputError
from nrmjax.fitting.descent import Descent
from nrmjax.progress import silent


class Bowl(NamedTuple):
    centre: np.ndarray = np.linspace(-3, 3, 6, dtype=np.float32)
    curvature: np.ndarray = np.geomspace(1, 100, 6, dtype=np.float32)

    def __call__(self, x):
        return 100 + 0.5 * (self.curvature * (x["x"] - self.centre) ** 2).sum()


def run(optimizer, steps=2000, entries=1, settle=True):
    start = {"x": np.zeros(6, np.float32)}
    reached, found = Descent(optimizer, steps, entries, settle, silent).run(Bowl(), start)
    return reached["x"], found


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lbfgs(),
        optax.adamw(0.05),
        optax.chain(optax.adam(0.5), optax.contrib.reduce_on_plateau(0.5, 50)),
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20, store_grad=True)),
    ],
    ids=["lbfgs", "adamw", "plateau", "backtracking"],
)
def test_optimisers_that_need_more_than_the_gradient(optimizer):
    x, found = run(optimizer)
    assert found.converged and found.steps < 2000
    np.testing.assert_allclose(x, Bowl().centre, atol=0.15)


@pytest.mark.parametrize("optimizer", [optax.sgd(1e-12), optax.adamw(0.05, weight_decay=1.0)])
def test_a_stall_away_from_the_minimum_is_not_convergence(optimizer):
    assert not run(optimizer, 500)[1].converged


def test_steps_are_the_same_however_they_are_dealt_to_calls():
    adam = optax.adam(0.05)
    (one, _), (many, found) = (run(adam, 25, entries, False) for entries in (1, 10**8))
    assert (found.steps, found.converged) == (25, False)
    np.testing.assert_array_equal(one, many)


def test_divergence_is_named():
    with pytest.raises(InputError, match="Lower the optimizer's learning rate"):
        run(optax.sgd(1.0))
