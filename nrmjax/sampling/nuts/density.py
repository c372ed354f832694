"""Minus the log posterior of named parameters that are in the gauge, on the device."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpyro.infer.util import potential_energy

from nrmjax.compute.compiling import sum_over_llms
from nrmjax.fitting.blocks.derivatives import BlockView, item_gradient, llm_gradient, terms
from nrmjax.fitting.blocks.layout import Block
from nrmjax.fitting.blocks.losses import Named, Tiling, summed
from nrmjax.model.equations import PER_OPTION, Traits
from nrmjax.model.gauge import Unconstrained
from nrmjax.model.llm_nrm import EPSILON, Switches
from nrmjax.model.prior import ItemPrior, LLMPrior
from nrmjax.sampling.models.plain import population
from nrmjax.sampling.models.spec import HYPERPARAMETERS, Spec, item_prior

Items = Float[Any, "2 options items"]


class Density(NamedTuple):
    """Every array of a `Spec` that the density needs.

    Its values are the LLMs' unconstrained parameters. For the plain model they include the
    hyperparameters, with the positive ones as logs, and what the gauge took from the raw sites:
    `theta_mean`, `theta_log_sd` and `sharpness_shift`.
    """

    tiling: Tiling
    llms: LLMPrior
    items: ItemPrior
    is_key: Bool[Any, "options items"]
    exists: Bool[Any, "options items"]
    positional: Bool[Any, " items"]
    ease: Float[Any, " items"] | None
    theta_prior: Any

    @classmethod
    def of(cls, spec: Spec) -> Self:
        data, prior, option = spec.data, spec.prior, np.arange(spec.width)[:, None]
        facts = option == data.key, option < data.n_options, data.positional, prior.measured.ease
        rest = jax.tree.map(np.asarray, (prior.for_llms(), prior.for_items(), *facts))
        tiling = Tiling.of(data, spec.rule, prior.measured.weight[:, None])
        return cls._make([tiling, *rest, spec.theta_prior])

    def item_prior(self, values: Unconstrained, xp: Any = jnp) -> tuple[ItemPrior, Items]:
        """The items' prior, and its mean."""
        prior = self.items
        if is_plain(values):
            given = {
                k: xp.exp(values[k]) if log else values[k] for k, log in HYPERPARAMETERS.items()
            }
            prior = item_prior(xp, **given)
        return prior, prior.mean(self.is_key, self.exists, self.positional, self.ease)

    def llm_loss(self, values: Unconstrained) -> Float[Array, ""]:
        """Minus the log prior of all but the items."""
        if not is_plain(values):
            return -self.llms.log_prob(values, jnp)
        theta, log_sd = values["theta"], values["theta_log_sd"]
        sites = {f"{name}_raw": values[name].T for name in values.keys() & PER_OPTION}
        sites["theta_raw"] = values["theta_mean"] + jnp.exp(log_sd) * theta
        sites["sharpness_raw"] = values["sharpness_shift"] + values.get("sharpness", 0)
        shape = len(theta), len(self.exists), Switches.of(values), self.theta_prior
        loss = potential_energy(population, shape, {}, {**values, **sites})
        unused = 0 if "sharpness" in values else 0.5 * values["sharpness_shift"] ** 2
        return loss + unused - (len(theta) - 1) * log_sd  # the Jacobian of polar coordinates

    def likelihood_loss(
        self, values: Unconstrained, items: Items, baseline: Array, copies: Array
    ) -> Float[Array, ""]:
        """Minus the log-likelihood, less about what each item adds to it.

        Without that `baseline`, float32 could not resolve the differences that NUTS acts on. The
        `copies` of each item are 1, and the gradient for them is the item's own loss.
        """
        llms = {name: values[name].T for name in values.keys() & Traits._fields}
        own = {"a": items[0].T, "c": items[1].T, "baseline": baseline, "copies": copies}
        block_loss = functools.partial(_block_loss, self.items.probability_weight)
        return summed(block_loss, self.tiling, llms, own)


def is_plain(values: Unconstrained) -> bool:
    return "slope_mean" in values


def _block_loss(weight: Array, width: int, block: Block, llms: Named, own: Named) -> Any:
    view, items = BlockView.of(block, width, EPSILON, weight), jnp.stack([own["a"], own["c"]])
    t = terms(view, llms, items)
    each, (for_a, for_c) = sum_over_llms(t.loss), item_gradient(view, t, items)
    answered = 1.0 * (each > 0)  # the slots that pad a block are not
    for_items = {"a": for_a, "c": for_c, "baseline": -answered, "copies": each}
    return (each - answered * own["baseline"]).sum(), (llm_gradient(view, t), for_items)
