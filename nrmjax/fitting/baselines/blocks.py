"""Full-batch Adam over cache-sized blocks of items, with many steps in one compiled loop.

A block has shape (llms, [options,] items): items are the vector axis, so a small fleet needs no
padding. Hidden cells are zeros in the targets, so all folds share one compilation.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from nrmjax.data.responses import Responses
from nrmjax.engine.compiling import einsum, stored
from nrmjax.engine.devices import device_float
from nrmjax.fitting.adam import Objective
from nrmjax.models.observation import ObservationRule

Named = dict[str, Any]

_CPU_BLOCK = 30_000
_ACCELERATOR_BLOCK = 20_000_000
_BUCKET_COST = 300_000  # entries whose 2,500 steps take as long as one more compilation
_MULTIPLE = 64  # shorter loops are unrolled and then not vectorised


class Masks(NamedTuple):
    is_key: Bool[Any, "options items"]
    exists: Bool[Any, "options items"]


class Trainer(abc.ABC):
    """One model's objective. Per-item arrays have the items on their last axis.

    Its variables become per-LLM and per-item terms, which autodiff handles. The work per cell has
    a closed-form `gradient`, which the tests hold to autodiff of `loss`.
    """

    per_option: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def start(self, data: Responses, rule: ObservationRule) -> tuple[Named, Named]:
        """The first values of the fleet's variables, and of the items'."""

    @abc.abstractmethod
    def targets(self, data: Responses, rule: ObservationRule) -> Named:
        """What is seen. Arrays of three axes are (llms, options, items)."""

    @abc.abstractmethod
    def terms(self, fleet: Named, items: Named, bank: Masks) -> tuple[Named, Named]: ...

    @abc.abstractmethod
    def loss(self, llm: Named, item: Named, seen: Named) -> Array:
        """A block's negative log-likelihood."""

    @abc.abstractmethod
    def gradient(self, llm: Named, item: Named, seen: Named) -> tuple[Named, Named]:
        """Its gradient for the terms. Those left out are constants."""

    @abc.abstractmethod
    def values(self, fleet: Named, items: Named, data: Responses) -> dict[str, np.ndarray]:
        """The fitted model's parameters, from the variables."""

    def penalty(self, fleet: Named, items: list[Named], n_cells: Array) -> Array:
        """Eq. 15's second term."""
        return 0.5 * (fleet["theta"] ** 2).sum()


def over_llms(x: Float[Array, "llms *rest"], weights: Any = None) -> Float[Array, "*rest"]:
    """A weighted sum, as a matrix–vector product: XLA vectorises those, and not its sums."""
    weights = jnp.ones(len(x), x.dtype) if weights is None else weights
    return jnp.dot(weights, x.reshape(len(x), -1), precision="highest").reshape(x.shape[1:])


def over_items(x: Float[Array, "*rest items"], weights: Any = None) -> Float[Array, "*rest"]:
    weights = jnp.ones(x.shape[-1], x.dtype) if weights is None else weights
    return einsum("ri,i->r", x.reshape(-1, x.shape[-1]), weights).reshape(x.shape[:-1])


def over_options(x: Float[Array, "llms options items"], join: Callable = jnp.add) -> Array:
    return functools.reduce(join, (x[:, k] for k in range(x.shape[1])))


class _Blocked(NamedTuple):
    """A trainer as an `Objective`. Its inputs are the buckets and the number of cells seen."""

    trainer: Trainer

    def loss(self, variables: Any, inputs: Any) -> Array:
        def one(llm: Named, item: Named, seen: Named) -> tuple[Named, Named]:
            return {"loss": self.trainer.loss(llm, item, seen)}, {}

        (fleet, items), (buckets, n_cells) = variables, inputs
        total = self.trainer.penalty(fleet, items, n_cells)
        for own, (bank, seen) in zip(items, buckets, strict=True):
            total += _sweep(one, *self.trainer.terms(fleet, own, bank), seen)[0]["loss"]
        return total

    def gradient(self, variables: Any, inputs: Any) -> Any:
        def linearised(variables: Any) -> Array:
            (fleet, items), (buckets, n_cells) = variables, inputs
            total = self.trainer.penalty(fleet, items, n_cells)
            for own, (bank, seen) in zip(items, buckets, strict=True):
                terms = self.trainer.terms(fleet, own, bank)
                slopes = _sweep(self.trainer.gradient, *jax.lax.stop_gradient(terms), seen)
                for term, slope in zip(terms, slopes, strict=True):
                    total += sum((term[name] * slope[name]).sum() for name in slope)
            return total

        return jax.grad(linearised)(variables)


def _sweep(function: Callable, llm: Named, item: Named, seen: Named) -> tuple[Named, Named]:
    """Over the blocks, add up a function's first result and join its second along the items."""
    n_blocks, *_, size = next(iter(seen.values())).shape

    def split(x: Array) -> Array:
        return jnp.moveaxis(x.reshape(*x.shape[:-1], n_blocks, size), -2, 0)

    def step(total: Named, block: tuple[Named, Named]) -> tuple[Named, Named]:
        add, put = function(llm, *block)
        return jax.tree.map(jnp.add, total, add), put

    blocks = jax.tree.map(split, stored(item)), seen
    shapes = jax.eval_shape(lambda x: function(llm, *jax.tree.map(lambda y: y[0], x))[0], blocks)
    total, joined = jax.lax.scan(step, jax.tree.map(jnp.zeros_like, shapes), blocks)
    joined = {k: jnp.moveaxis(x, 0, -2).reshape(item[k].shape) for k, x in joined.items()}
    return total, stored(joined)


def _widths(data: Responses) -> list[int]:
    """The option counts to compile for: a narrower one only where it saves enough padding."""
    *narrower, widest = np.unique(data.n_options).tolist()
    widths = [widest]
    while savings := {
        k: (widths[0] - k) * (data.n_options <= k).sum() for k in narrower if k < widths[0]
    }:
        best = max(savings, key=savings.__getitem__)
        if data.n_llms * savings[best] < _BUCKET_COST:
            break
        widths.insert(0, best)
    return widths


class Training:
    """A trainer's variables and inputs for these responses, with items bucketed by option count."""

    def __init__(self, trainer: Trainer, data: Responses, rule: ObservationRule) -> None:
        self.trainer, self.data = trainer, data
        self.objective: Objective = _Blocked(trainer)
        fleet, self._items = trainer.start(data, rule)
        targets, dtype = trainer.targets(data, rule), device_float()
        widths = _widths(data) if trainer.per_option else [int(data.n_options.max())]
        bucket = np.searchsorted(widths, data.n_options)
        self._index = [np.flatnonzero(bucket == b) for b in range(len(widths))]
        items, buckets, self.work = [], [], 0
        for width, index in zip(widths, self._index, strict=True):
            per_item = data.n_llms * (width if trainer.per_option else 4)
            budget = _CPU_BLOCK if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCK
            n_blocks = -(-len(index) // (_MULTIPLE * max(1, round(budget / per_item / _MULTIPLE))))
            size = _MULTIPLE * -(-len(index) // (n_blocks * _MULTIPLE))
            padded = np.resize(index, n_blocks * size)
            cut = {k: x[:width] if k in trainer.per_option else x for k, x in self._items.items()}
            items.append({name: x[..., padded].astype(dtype) for name, x in cut.items()})
            seen = {}
            for name, x in targets.items():
                x = x[:, :width] if x.ndim == 3 else x
                seen[name] = np.zeros((n_blocks, *x.shape[:-1], size), dtype)
                for n, block in enumerate(np.split(index, size * np.arange(1, n_blocks))):
                    seen[name][n, ..., : len(block)] = x[..., block]
            option = np.arange(width)[:, None]
            buckets.append(
                (Masks(option == data.key[padded], option < data.n_options[padded]), seen)
            )
            self.work += per_item * len(padded)
        fleet = {name: np.asarray(x, dtype) for name, x in fleet.items()}
        n_cells = np.asarray(rule.observed(data.choice).sum(), dtype)
        self.variables, self.inputs = jax.device_put(((fleet, items), (buckets, n_cells)))

    def values(self, variables: Any) -> dict[str, np.ndarray]:
        fleet, pieces = jax.tree.map(lambda x: np.asarray(x, float), variables)
        items = {name: np.zeros(x.shape) for name, x in self._items.items()}
        for index, piece in zip(self._index, pieces, strict=True):
            for name, x in piece.items():
                rows = items[name][: len(x)] if name in self.trainer.per_option else items[name]
                rows[..., index] = x[..., : len(index)]
        return self.trainer.values(fleet, items, self.data)
