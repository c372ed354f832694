"""Responses cut into cache-sized blocks, and a way to run a function over all of them.

A bucket of items is a list of chunks, each one call to the device; a chunk is a stack of blocks of
shape (options, items, llms). Chunks have a fixed shape and say how many of their blocks are in use,
so the compiled code does not depend on the number of items.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int8

from nrmjax.compute.compiling import traced
from nrmjax.compute.devices import device_float, fetch, n_workers, put, submit
from nrmjax.data.responses import Responses
from nrmjax.fitting.blocks.buckets import Bucket, plan
from nrmjax.model.gauge import Unconstrained
from nrmjax.model.observation import Cells, ObservationRule, gather_cells

T = TypeVar("T")

# Entries per block, and blocks per chunk. A CPU wants a block's working set in its L2 cache; an
# accelerator wants few, large calls.
_CPU_SHAPE = 16_000, 32
_ACCELERATOR_SHAPE = 4_000_000, 4
_QUEUED = 16  # chunks whose results an accelerator holds at once


class Block(NamedTuple):
    cells: Cells
    key: Int8[Array, " items"]
    n_options: Int8[Array, " items"]
    positional: Bool[Array, " items"]
    weight: Float[Array, "#items llms"]


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Stacked blocks, of which the first `count` hold the items at `index`, answered by `llms`."""

    blocks: Block
    count: np.int32
    index: np.ndarray
    width: int
    llms: np.ndarray
    bucket: int

    @property
    def shape(self) -> tuple[int, ...]:
        """Blocks, and items per block."""
        return self.blocks.key.shape

    @property
    def height(self) -> int:
        return self.blocks.cells.choice.shape[-1]

    def take(self, llms: Unconstrained, xp: Any = np) -> dict[str, Any]:
        """The parameters of its LLMs and options. The LLMs that pad it answered nothing."""
        columns = np.resize(self.llms, self.height)
        return {
            name: xp.asarray((x[: self.width] if x.ndim == 2 else x)[..., columns] if x.ndim else x)
            for name, x in llms.items()
        }

    def give_back(self, part: Unconstrained, like: Unconstrained, xp: Any = np) -> dict[str, Any]:
        """The inverse of `take`, with 0 for the LLMs and options that are not in it."""
        column = np.full(len(like["theta"]), self.height)
        column[self.llms] = np.arange(len(self.llms))

        def whole(x: Any, rows: int) -> Any:
            return xp.pad(x, [(0, rows - len(x)), (0, 1)][-x.ndim :])[..., column]

        return {name: whole(x, len(like[name])) if x.ndim else x for name, x in part.items()}


class Layout:
    """Some or all items of a data set, on the device.

    Args:
        data: The responses. With `pieces` they may be traced, but for the option counts.
        rule: How they become observations.
        items: The items to take, in order; by default all. The blocks have the same shape for any
            choice, so a sample of the items shares its compiled code with the whole.
        weight: Multiplies each answer's log-likelihood; by default 1.
        pieces: Cut each bucket into this many chunks, rather than into chunks of a fixed shape.
            Every chunk then holds all LLMs.
        mesh: Devices to split each block's items over.
    """

    def __init__(
        self,
        data: Responses,
        rule: ObservationRule,
        items: np.ndarray | None = None,
        *,
        weight: Float[Any, "llms #items"] | None = None,
        pieces: int | None = None,
        mesh: Mesh | None = None,
    ) -> None:
        self.index = np.arange(data.n_items) if items is None else items
        self.n_llms, self.n_items = data.n_llms, data.n_items
        self.width, self.mesh = int(data.n_options.max()), mesh
        self.chunks: list[Chunk] = []
        self._weight = (np.ones((data.n_llms, 1)) if weight is None else weight).astype(
            device_float()
        )
        self.xp = jnp if traced((data, weight)) else np
        self._with_wrong = self.xp is jnp or rule.has_wrong(data)
        for b, bucket in enumerate(plan(data, None if pieces else rule.observed(data.choice))):
            index = self.index[np.isin(self.index, bucket.items, kind="table")]
            if index.size == 0:
                continue
            capacity, size = self._chunk_shape(bucket)
            n_blocks = -(-index.size // size)
            n_chunks = -(-n_blocks // capacity)
            n_chunks = min(n_blocks, pieces or n_chunks + -n_chunks % self._n_workers)
            if pieces:
                capacity = -(-n_blocks // n_chunks)
            edges = np.arange(n_chunks + 1) * n_blocks // n_chunks * size
            llms, weights = np.arange(data.n_llms)[bucket.llms], self._llm_weights(bucket, capacity)
            for start, stop in itertools.pairwise(edges):
                part = bucket._replace(items=index[start:stop])
                blocks = self._blocks(data, rule, part, (capacity, size), weights)
                count = np.int32(-(-part.items.size // size))
                self.chunks.append(Chunk(blocks, count, part.items, bucket.width, llms, b))

    @property
    def _n_workers(self) -> int:
        return n_workers() if self.mesh is None else 1

    def _chunk_shape(self, bucket: Bucket) -> tuple[int, int]:
        n_devices = 1 if self.mesh is None else self.mesh.size
        on_cpu = jax.default_backend() == "cpu"
        entries, capacity = _CPU_SHAPE if on_cpu else _ACCELERATOR_SHAPE
        most = 128 if on_cpu else -(-bucket.items.size // n_devices)
        size = n_devices * 2 ** round(
            np.log2(np.clip(entries / bucket.width / bucket.height, 1, most))
        )
        return capacity if on_cpu else min(capacity, -(-bucket.items.size // size)), size

    def _put(self, x: Any, item_axis: int | None) -> Any:
        return x if self.xp is jnp else put(np.ascontiguousarray(x), self.mesh, item_axis)

    def _llm_weights(self, bucket: Bucket, n_blocks: int) -> Any:
        """One array for all of a bucket's chunks; None if each answer has its own weight."""
        if self._weight.shape[1] > 1:
            return None
        weight = self._weight[bucket.llms, 0]
        weight = self.xp.pad(weight, (0, bucket.height - len(weight)))
        return self._put(self.xp.tile(weight, (n_blocks, 1, 1)), None)

    def _blocks(
        self, data: Responses, rule: ObservationRule, part: Bucket, shape: tuple, shared: Any
    ) -> Block:
        index, xp = part.items, self.xp
        spare = 0, shape[0] * shape[1] - len(index)

        def stack(x: Any, fill: int = 0) -> Any:
            """([options,] llms, items) to (blocks, [options,] items, height)."""
            if x is None:
                return None
            x = x[..., part.llms, :].swapaxes(-1, -2)
            x = xp.pad(
                x, [(0, 0), spare, (0, part.height - x.shape[-1])][-x.ndim :], constant_values=fill
            )
            return self._put(xp.moveaxis(x.reshape(*x.shape[:-2], *shape, -1), -3, 0), -2)

        def per_item(x: Any, fill: int) -> Any:
            return self._put(xp.pad(x[index], spare, constant_values=fill).reshape(shape), -1)

        cells = gather_cells(data, rule, index, part.width, with_wrong=self._with_wrong, xp=xp)
        weight = stack(self._weight[:, index]) if shared is None else shared
        return Block(
            Cells(stack(cells.choice, -1), *map(stack, cells[1:])),
            per_item(data.key, 0),
            per_item(data.n_options, 2),
            per_item(data.positional, 0),
            weight,
        )

    def scatter(self, values: Float[Any, "*rest items"]) -> list[Array]:
        """Values per item, or (parts, options, items), as one stack of blocks for each chunk."""
        xp: Any = jnp if traced(values) else self.xp
        pieces = []
        for chunk in self.chunks:
            x = (values[:, : chunk.width] if values.ndim == 3 else values)[..., chunk.index]
            spare = 0, np.prod(chunk.shape) - len(chunk.index)
            x = xp.pad(x.astype(device_float()), [(0, 0)] * (x.ndim - 1) + [spare])
            pieces.append(xp.moveaxis(x.reshape(*x.shape[:-1], *chunk.shape), -2, 0))
        return pieces if xp is jnp else put([x.copy() for x in pieces], self.mesh, -1)

    def gather(self, pieces: Sequence[Any]) -> Float[Any, "*rest items"]:
        """The inverse of `scatter`. Items outside the layout are 0."""
        xp, parts = jnp if traced(pieces) else np, []
        pieces = pieces if xp is jnp else fetch(pieces)
        for chunk, piece in zip(self.chunks, pieces, strict=True):
            x = xp.moveaxis(piece, 0, -2).reshape(*piece.shape[1:-1], -1)[..., : len(chunk.index)]
            parts.append(
                xp.pad(x, [(0, 0), (0, self.width - chunk.width), (0, 0)]) if x.ndim == 3 else x
            )
        index, place = np.concatenate([c.index for c in self.chunks]), np.full(self.n_items, -1)
        place[index] = np.arange(len(index))
        return xp.concatenate([*parts, xp.zeros_like(parts[0][..., :1])], -1)[..., place]

    def map(self, function: Callable[..., T], *per_chunk: Sequence[Any]) -> Iterator[T]:
        """`function(chunk, …)` for every chunk in order, on all cores, a few chunks ahead."""

        def run(*arguments: Any) -> T:
            return jax.block_until_ready(function(*arguments))

        calls, pending = zip(self.chunks, *per_chunk, strict=True), []
        if self.xp is jnp:
            yield from itertools.starmap(function, calls)
        if jax.default_backend() != "cpu":  # queue calls on the device, and wait once for them all
            while queued := list(itertools.starmap(function, itertools.islice(calls, _QUEUED))):
                yield from jax.block_until_ready(queued)
        if self.mesh is not None:  # calls that communicate must reach every device in one order
            yield from itertools.starmap(run, calls)
        for arguments in calls:
            pending.append(submit(run, *arguments))
            if len(pending) > 2 * self._n_workers:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)


def over_blocks(function: Callable[..., tuple[Any, Any]], count: Any, *stacked: Any) -> Any:
    """Run `function(*block) -> (to sum, to stack)` over the first `count` blocks."""
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), stacked)
    function = jax.jit(function, inline=True)  # so that it is traced once
    summed, each = jax.eval_shape(function, *one)
    capacity = jax.tree.leaves(stacked)[0].shape[0]

    def step(n: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        take = functools.partial(jax.lax.dynamic_index_in_dim, index=n, keepdims=False)
        add, put = function(*jax.tree.map(take, stacked))
        return (
            jax.tree.map(jnp.add, carry[0], add),
            jax.tree.map(
                lambda x, y: jax.lax.dynamic_update_index_in_dim(x, y, n, 0), carry[1], put
            ),
        )

    start = (
        jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), summed),
        jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), each),
    )
    return jax.lax.fori_loop(0, count, step, start)
