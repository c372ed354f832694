"""Fitting a user's own Equinox model, by autodiff of `log_posterior`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.fitting.descent import Descent
from nrmjax.fitting.estimate import Estimate
from nrmjax.fitting.paper import inverse_softplus
from nrmjax.model.base import Model
from nrmjax.model.equations import POSITIVE
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.model.observation import ObservationRule
from nrmjax.model.posterior import log_posterior


class _ModuleLoss(NamedTuple):
    constants: Model
    data: Responses
    unparsed: Any

    def model(self, variables: Model) -> Model:
        return _on_positive(eqx.combine(variables, self.constants), jax.nn.softplus)

    def __call__(self, variables: Model) -> Float[Array, ""]:
        return -log_posterior(self.model(variables), self.data, None, unparsed=self.unparsed)


def fit_module(
    model: Model, data: Responses, rule: ObservationRule, descent: Descent
) -> tuple[Model, Estimate]:
    """Train a model's floating-point arrays on Eq. 15, with its `log_prior` if it has one."""
    wanted = (data.n_llms, data.n_items, int(data.n_options.max())), (data.n_llms,)
    found = tuple(x.shape for x in jax.eval_shape(lambda: (model.log_probs(), model.ability())))
    if found != wanted:
        raise InputError(
            f"{type(model).__name__} gives log_probs of shape {found[0]} and ability of shape "
            f"{found[1]}. For these responses they must be {wanted[0]} and {wanted[1]}."
        )
    variables, constants = eqx.partition(_on_positive(model, _unbounded), eqx.is_inexact_array)
    if not jax.tree.leaves(variables):
        raise InputError(f"{type(model).__name__} has no floating-point array to fit. Add one.")
    _check_normalised(model, data)
    seen = data if rule.censored else dataclasses.replace(data, unreported=None)
    loss = _ModuleLoss(constants, jax.device_put(seen), rule.unparsed)
    variables, found = descent.run(loss, variables)
    _check_normalised(fitted := loss.model(variables), data)
    return fitted, found


def _on_positive(model: Model, function: Callable[[Any], Any]) -> Model:
    """Apply a function to the s and κ of an `LLMNRM`, which are trained through softplus."""
    names = [n for n in POSITIVE if isinstance(model, LLMNRM) and getattr(model, n) is not None]
    return eqx.tree_at(lambda m: [getattr(m, name) for name in names], model, replace_fn=function)


def _unbounded(x: Array) -> np.ndarray:
    if not (x > 0).all():
        raise InputError("An LLMNRM's sharpness and gate_slope must start above 0. Try 1.")
    return inverse_softplus(np.asarray(x))


def _check_normalised(model: Model, data: Responses) -> None:
    for items, probs in model.prediction_blocks():
        exists = np.arange(probs.shape[2]) < data.n_options[items, None]
        if np.abs((probs * exists).sum(2) - 1).max() > 1e-3:
            raise InputError(
                f"{type(model).__name__}'s probabilities do not sum to 1 over each item's options. "
                "Give absent options a logit of -1e9, then normalise with jax.nn.log_softmax."
            )
