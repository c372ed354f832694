"""What every psychometric model offers, and the log-likelihood of any of them."""

import abc
import dataclasses
import functools
from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nrmjax.data.errors import InputError
from nrmjax.data.responses import Responses
from nrmjax.models.equations import option_masks
from nrmjax.models.observation import ObservationRule, cell_log_likelihood, gather_cells, observe

# Responses are constants to JAX, so they can be passed straight to transformed functions.
jax.tree_util.register_static(Responses)


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """The fixed facts of the items. It is static, so a model's leaves are its parameters alone."""

    key: Int[np.ndarray, " items"]
    n_options: Int[np.ndarray, " items"]
    positional: Bool[np.ndarray, " items"]
    group: Int[np.ndarray, " items"] | None = None  # for a model with an ability per group

    @classmethod
    def of(cls, data: Responses, group: np.ndarray | None = None) -> "Design":
        return cls(data.key, data.n_options, data.positional, group)

    def __getitem__(self, items: np.ndarray | slice) -> "Design":
        group = None if self.group is None else self.group[items]
        return Design(self.key[items], self.n_options[items], self.positional[items], group)

    def masks(
        self, width: int
    ) -> tuple[Bool[Array, "options items"], Bool[Array, "options items"]]:
        """Which option is the key, and which options exist."""
        return option_masks(jnp.asarray(self.key), jnp.asarray(self.n_options), width)

    @functools.cached_property
    def _content(self) -> bytes:
        facts = [
            x for x in (self.key, self.n_options, self.positional, self.group) if x is not None
        ]
        return bytes([len(facts)]) + np.stack(facts).astype(np.int16).tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Design) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    def __repr__(self) -> str:
        return f"Design({len(self.key):,} items)"


class Model(eqx.Module):
    """A psychometric model of one fleet of LLMs on one bank of items."""

    @abc.abstractmethod
    def log_probs(self) -> Float[Array, "llms items options"]:
        """Log-probabilities. An option that does not exist has a large negative, finite one."""

    @abc.abstractmethod
    def ability(self) -> Float[Array, " llms"]:
        """One number per LLM; higher is better."""

    def prediction_blocks(self) -> Iterator[tuple[slice, Float[np.ndarray, "llms block options"]]]:
        """Probabilities for one run of items at a time. Override it to keep memory small."""
        yield slice(None), np.exp(np.asarray(self.log_probs()))


def log_likelihood(
    model: Model, data: Responses, *, probability_weight: Float[Array, ""] | float = 1.0
) -> Float[Array, ""]:
    """The log-likelihood of the responses: minus the first term of Eq. 15.

    It is a pure function of `model`, for `jax.jit`, `vmap`, `grad` and `hessian`. Missing and
    unparsed cells add nothing. A probability vector counts as `probability_weight` choices.
    """
    log_probs = jnp.moveaxis(model.log_probs(), -1, 0)
    width = int(data.n_options.max())
    if log_probs.shape != (width, data.n_llms, data.n_items):
        raise InputError(
            f"The model covers {log_probs.shape[1]} LLMs, {log_probs.shape[2]} items and "
            f"{log_probs.shape[0]} options; the responses have {data.n_llms}, {data.n_items} and "
            f"{width}. Give the responses that it was made for."
        )
    is_key, exists = Design.of(data).masks(width)
    cells = gather_cells(data, ObservationRule())
    seen = observe(cells, is_key[:, None], exists[:, None], probability_weight)
    return cell_log_likelihood(log_probs, seen).sum()
