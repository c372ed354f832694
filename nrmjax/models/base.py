"""What every psychometric model offers."""

import abc
import dataclasses
import functools
from collections.abc import Iterator

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nrmjax.data.responses import Responses
from nrmjax.models.equations import option_masks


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

    def block_log_probs(self, items: Int[Array, " block"]) -> Float[Array, "llms block options"]:
        """`log_probs` for the items at these positions. Override it to be fitted in blocks."""
        return self.log_probs()[:, items]

    def prediction_blocks(self) -> Iterator[tuple[slice, Float[np.ndarray, "llms block options"]]]:
        """Probabilities for one run of items at a time. Override it to keep memory small."""
        yield slice(None), np.exp(np.asarray(self.log_probs()))
