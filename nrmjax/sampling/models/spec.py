"""Which posterior, of which responses."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from numpyro.distributions import Distribution

from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.model.llm_nrm import Switches
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import ItemPrior, Prior

# The fields of `Prior` that the plain model samples, and whether each is positive.
HYPERPARAMETERS = {
    "slope_mean": True,
    "slope_sd": True,
    "intercept_mean": False,
    "intercept_sd": True,
    "position_mean": False,
}


@dataclasses.dataclass(frozen=True)
class Spec:
    """The default posterior is `log_posterior` under `prior`.

    The `plain` one has a prior of its own, and takes only the worth of a probability vector from
    `prior`. That has no tether, and gives each LLM one vote.
    """

    data: Responses
    rule: ObservationRule
    switches: Switches
    prior: Prior
    plain: bool = False
    theta_prior: Any = None

    def __post_init__(self) -> None:
        given, n_llms = self.theta_prior, self.data.n_llms
        if given is None:
            return
        if not (isinstance(given, Distribution) and given.shape() in ((), (n_llms,))):
            raise InputError(f"theta_prior must be a NumPyro distribution of 1 or {n_llms} values.")

    @property
    def recipe(self) -> str:
        return "paper" if self.plain else "default"

    @property
    def width(self) -> int:
        return int(self.data.n_options.max())


def item_prior(xp: Any = jnp, **values: Any) -> ItemPrior:
    """The items' prior at these values of the hyperparameters."""
    key_mean, sd = ([values[f"slope_{x}"], values[f"intercept_{x}"]] for x in ("mean", "sd"))
    return ItemPrior(xp.stack(key_mean), xp.stack(sd), values["position_mean"], xp.ones(()))
