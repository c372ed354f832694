"""What every psychometric model offers."""

import abc
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nrmjax.data.responses import CELL_ARRAYS, Responses
from nrmjax.model.equations import option_masks

_BLOCK_ENTRIES = 2**19
_LEAVES = ("choice", "key", "n_options", "positional", "scored", *CELL_ARRAYS)


def _flatten(data: Responses) -> tuple[list[Any], tuple[int, int]]:
    return [getattr(data, name) for name in _LEAVES], (data.n_llms, data.n_items)


def _unflatten(shape: tuple[int, int], leaves: Any) -> Responses:
    """Names and text do not cross a JAX transformation, so that they cannot cause a compilation."""
    data = object.__new__(Responses)
    models, items = (np.broadcast_to("", n) for n in shape)
    blank = {"models": models, "items": items, "benchmark": items, "item_info": {}, "runs": ()}
    values = blank | {"gaps": ()} | dict(zip(_LEAVES, leaves, strict=True))
    for field in dataclasses.fields(Responses):
        object.__setattr__(data, field.name, values[field.name])
    return data


# Here, so that responses can cross a transformation as soon as there is a model.
jax.tree_util.register_pytree_node(Responses, _flatten, _unflatten)


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """The fixed facts of the items. It is static, so a model's leaves are its parameters alone."""

    key: Int[np.ndarray, " items"]
    n_options: Int[np.ndarray, " items"]
    positional: Bool[np.ndarray, " items"]
    group: Int[np.ndarray, " items"] | None = None  # for a model with an ability per group

    @classmethod
    def of(cls, data: Responses, group: np.ndarray | None = None) -> "Design":
        """Copies, so that a later edit of the responses cannot reach code compiled for a model."""
        return cls(data.key.copy(), data.n_options.copy(), data.positional.copy(), group)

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
        """Probabilities for one run of items at a time, so that memory stays small."""
        if not gives_blocks(self):
            yield slice(None), np.exp(np.asarray(_log_probs(self, None)))
            return
        shape = jax.eval_shape(lambda: self.log_probs()).shape
        for run in runs_of_items(*shape):
            items = np.minimum(np.arange(run.start, run.stop), shape[1] - 1)
            yield run, np.exp(np.asarray(_log_probs(self, items))[:, : shape[1] - run.start])


@eqx.filter_jit
def _log_probs(model: Model, items: Int[Any, " block"] | None) -> Array:
    return model.log_probs() if items is None else model.block_log_probs(items)


def gives_blocks(model: Model) -> bool:
    """Whether `block_log_probs` is the model's own, and as new as its `log_probs`."""
    cls = next(c for c in type(model).__mro__ if {"log_probs", "block_log_probs"} & {*vars(c)})
    return "block_log_probs" in vars(cls)


def runs_of_items(n_llms: int, n_items: int, width: int) -> list[slice]:
    """Runs of one length, which cover the items. The last may pass the end."""
    entries = _BLOCK_ENTRIES * (1 if jax.default_backend() == "cpu" else 32)
    size = min(n_items, max(1, entries // (n_llms * width)))
    return [slice(start, start + size) for start in range(0, n_items, size)]
