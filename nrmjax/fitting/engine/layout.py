"""Responses cut into cache-sized blocks, and a way to run a function over all of them.

A bucket of items is a list of chunks, each one call to the device; a chunk is a stack of blocks of
shape (options, items, llms). Chunks have a fixed shape and say how many of their blocks are in use,
so the compiled code does not depend on the number of items.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int8

from nrmjax.data.responses import Responses
from nrmjax.fitting.engine.buckets import Bucket, padded, plan
from nrmjax.fitting.engine.devices import device_float, fetch, n_workers, put, submit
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
    weight: Float[Array, " llms"]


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

    def take(self, x: Float[np.ndarray, "*rest llms"]) -> Float[np.ndarray, "*rest height"]:
        """The columns of this chunk's LLMs, and of those that pad it, which answered nothing."""
        out = np.zeros((*x.shape[:-1], self.height))
        out[..., : len(self.llms)] = x[..., self.llms]
        return out

    def add(self, total: np.ndarray, rows: Sequence[Any], part: Any) -> None:
        """Add a result of shape (*rows, height) to the fleet's `total`."""
        total[np.ix_(*rows, self.llms)] += np.asarray(part)[..., : len(self.llms)]


class Layout:
    """Some or all items of a data set, on the device.

    Args:
        data: The responses.
        rule: How they become observations.
        items: The items to take, in order; by default all. The blocks have the same shape for any
            choice, so a sample of the items shares its compiled code with the whole.
        weight: Multiplies each LLM's log-likelihood; by default 1.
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
        weight: Float[np.ndarray, " llms"] | None = None,
        pieces: int | None = None,
        mesh: Mesh | None = None,
    ) -> None:
        self.index = np.arange(data.n_items) if items is None else items
        self.n_llms, self.n_items = data.n_llms, data.n_items
        self.padded_llms = padded(data.n_llms)
        self.width, self.mesh = int(data.n_options.max()), mesh
        self.chunks: list[Chunk] = []
        self._weight = np.ones(data.n_llms) if weight is None else weight
        self._with_wrong = bool(rule.wrong(data.choice).any())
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
            llms = np.arange(data.n_llms)[bucket.llms]
            for start, stop in itertools.pairwise(edges):
                part = bucket._replace(items=index[start:stop])
                blocks = self._blocks(data, rule, part, (capacity, size))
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

    def _blocks(self, data: Responses, rule: ObservationRule, part: Bucket, shape: tuple) -> Block:
        index, slots = part.items, shape[0] * shape[1]

        def stack(x: np.ndarray | None, fill: int = 0) -> Any:
            """([options,] llms, items) to (blocks, [options,] items, height)."""
            if x is None:
                return None
            x = x[..., part.llms, :].swapaxes(-1, -2)
            out = np.full((*x.shape[:-2], slots, part.height), fill, x.dtype)
            out[..., : len(index), : x.shape[-1]] = x
            out = np.moveaxis(out.reshape(*x.shape[:-2], *shape, -1), -3, 0)
            return put(np.ascontiguousarray(out), self.mesh, -2)

        def per_item(x: np.ndarray, fill: int) -> Any:
            spare = np.full(slots - len(index), fill, x.dtype)
            return put(np.concatenate([x[index], spare]).reshape(shape), self.mesh, -1)

        cells = gather_cells(data, rule, index, part.width, with_wrong=self._with_wrong)
        weight, present = np.zeros((shape[0], part.height), device_float()), self._weight[part.llms]
        weight[:, : len(present)] = present
        return Block(
            Cells(stack(cells.choice, -1), *map(stack, cells[1:])),
            per_item(data.key, 0),
            per_item(data.n_options, 2),
            per_item(data.positional, 0),
            cast(Array, put(weight, self.mesh)),
        )

    def pad(self, x: Float[np.ndarray, "*rest llms"]) -> Float[np.ndarray, "*rest padded_llms"]:
        """Add the LLMs that fill out the last axis of a block that holds the whole fleet."""
        return np.concatenate([x, np.zeros((*x.shape[:-1], self.padded_llms - self.n_llms))], -1)

    def scatter(self, values: Float[np.ndarray, "parts options items"]) -> list[Array]:
        """Per-item values as one array (blocks, parts, options, items per block) per chunk."""
        pieces = []
        for chunk in self.chunks:
            out = np.zeros((len(values), chunk.width, np.prod(chunk.shape)), device_float())
            out[..., : len(chunk.index)] = values[:, : chunk.width, chunk.index]
            pieces.append(np.moveaxis(out.reshape(*out.shape[:2], *chunk.shape), 2, 0).copy())
        return put(pieces, self.mesh, -1)

    def gather(self, pieces: Sequence[Any]) -> Float[np.ndarray, "parts options items"]:
        """The inverse of `scatter`. Items outside the layout are 0."""
        values = np.zeros((pieces[0].shape[1], self.width, self.n_items))
        for chunk, piece in zip(self.chunks, pieces, strict=True):
            values[:, : chunk.width, chunk.index] = unstack(chunk, piece)
        return values

    def map(self, function: Callable[..., T], *per_chunk: Sequence[Any]) -> Iterator[T]:
        """`function(chunk, …)` for every chunk in order, on all cores, a few chunks ahead."""

        def run(*arguments: Any) -> T:
            return jax.block_until_ready(function(*arguments))

        calls, pending = zip(self.chunks, *per_chunk, strict=True), []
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


def unstack(chunk: Chunk, piece: Any) -> np.ndarray:
    """(blocks, …, items per block) to (…, items), without the padding."""
    values = np.moveaxis(fetch(piece)[: chunk.count], 0, -2)
    return values.reshape(*values.shape[:-2], -1)[..., : len(chunk.index)]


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
