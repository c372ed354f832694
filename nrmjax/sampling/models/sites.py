"""The sites that both NumPyro models share: the parameters by name, and the answers."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Bool, Float

from nrmjax.model.equations import PER_OPTION
from nrmjax.model.gauge import Unconstrained
from nrmjax.model.llm_nrm import LLMNRM, constrained
from nrmjax.model.observation import Observation, cell_log_likelihood, gather_cells, observe
from nrmjax.sampling.models.spec import Spec

PerOption = Float[Array, "items options"]


def draw(name: str, distribution: Any, *shape: int) -> Array:
    """One site, which holds a whole array."""
    whole = distribution.expand(shape) if shape and not distribution.shape() else distribution
    return jnp.asarray(numpyro.sample(name, whole.to_event()))


def identified(
    llms: Unconstrained, a: PerOption, c: PerOption, exists: Bool[Array, "options items"]
) -> dict[str, Array]:
    """The model's parameters, with the sums of Eqs. 3 and 14 set to zero."""
    llms = {k: x - x.mean(0, keepdims=True) if k in PER_OPTION else x for k, x in llms.items()}
    items = {"slopes": a, "intercepts": c}
    items = {k: exists.T * (x - x.mean(1, keepdims=True, where=exists.T)) for k, x in items.items()}
    return constrained(llms, jnp) | items


def answers(spec: Spec, values: dict[str, Array], observed: bool) -> LLMNRM:
    """Name the parameters, and observe the answers or draw them."""

    def named(name: str, x: Array) -> Any:
        if name.startswith("gate_"):  # these were sampled under their own names
            return x
        # `Predictive` ignores the draws of a deterministic site, and honours those of a `Delta`.
        return numpyro.deterministic(name, x) if observed else draw(name, dist.Delta(x))

    data = spec.data
    model = LLMNRM.for_data(data, **{name: named(name, x) for name, x in values.items()})
    for name, x in model.curve_summary().items():
        numpyro.deterministic(name, x)
    with numpyro.plate("llm", data.n_llms, dim=-2), numpyro.plate("item", data.n_items, dim=-1):
        if observed:
            _observe(spec, model)
        else:
            numpyro.sample("choice", dist.CategoricalLogits(model.log_probs()))
    return model


class Answers(dist.CategoricalLogits):
    """A choice where the answer is a `single` option; elsewhere, whatever was `seen` of it."""

    pytree_data_fields = ("single", "seen")

    def __init__(
        self, log_probs: Array, single: Bool[Any, "llms items"], seen: Observation
    ) -> None:
        self.single, self.seen = single, seen
        super().__init__(log_probs)

    def log_prob(self, value: Any, intermediates: Any = None) -> Float[Array, "llms items"]:
        chosen = jnp.arange(len(self.seen.weights))[:, None, None] == value[None]
        seen = self.seen._replace(weights=jnp.where(self.single[None], chosen, self.seen.weights))
        return cell_log_likelihood(jnp.moveaxis(self.logits, -1, 0), seen)


def _observe(spec: Spec, model: LLMNRM) -> None:
    """The weights scale the site. Its own terms are one per answer, and compare across models."""
    cells = gather_cells(spec.data, spec.rule, with_wrong=spec.rule.has_wrong(spec.data))
    single, top, weight = cells.choice >= 0, cells.choice, spec.prior.measured.weight[:, None]
    if cells.probs is not None and cells.vector is not None:
        single, top = (cells.probs == 1).any(0) & ~cells.vector, cells.probs.argmax(0)
        weight = weight * np.where(cells.vector, spec.prior.probability_weight, 1)
    is_key, exists = model.design.masks(spec.width)
    terms = Answers(model.log_probs(), single, observe(cells, is_key[:, None], exists[:, None]))
    with numpyro.handlers.scale(scale=jnp.asarray(weight)):
        numpyro.sample("choice", terms, obs=jnp.asarray(np.maximum(top, 0), int))
