"""One pass of a kernel over all the chunks of a layout.

A kernel is called as `kernel(rows, llms, count, blocks, items, extra)`. It returns what is summed
over the chunk's items, then what it has for each item.
"""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float

from nrmjax.fitting.engine.compiling import Kernel
from nrmjax.fitting.engine.devices import AXIS, device_float, n_workers, put, split_at, submit
from nrmjax.fitting.engine.layout import Block, Chunk, Layout, unstack
from nrmjax.fitting.engine.packing import Rows


def sweep(
    kernel: Kernel,
    layout: Layout,
    rows: Rows,
    llms: Float[np.ndarray, "rows llms"],
    items: list[Array],
    extra: Any,
    item_axis: int = -1,
) -> Iterator[tuple[Chunk, np.ndarray, Any]]:
    """Yields each chunk, the rows of the LLM matrix that it uses, and the kernel's result.

    `extra` is the kernel's last argument, or a function that makes it from a chunk and its rows.
    `item_axis` is where the items are in the kernel's results for each item.
    """
    if layout.mesh is not None:
        kernel = _sharded(kernel, layout.mesh, item_axis)
    shared = _shared_arguments(layout, rows, llms, extra)

    def run(chunk: Chunk, items: Array) -> tuple[Chunk, np.ndarray, Any]:
        narrow, used, fleet, last = shared[chunk.bucket]
        return chunk, used, kernel(narrow, fleet, chunk.count, chunk.blocks, items, last)

    return layout.map(run, items)


def compile_ahead(
    kernel: Kernel,
    layout: Layout,
    rows: Rows,
    llms: Float[np.ndarray, "rows llms"],
    items: list[Array],
    extra: Any,
) -> None:
    """Start compiling on a spare core for a `sweep` with arguments of these shapes."""
    if layout.mesh is None and n_workers() > 1:
        shared = _shared_arguments(layout, rows, llms, extra)
        examples = {(c.width, c.height): (c, x) for c, x in zip(layout.chunks, items, strict=True)}
        for chunk, piece in examples.values():
            narrow, _, fleet, last = shared[chunk.bucket]
            arguments = narrow, fleet, chunk.count, chunk.blocks, piece, last
            submit(kernel.compile, *arguments, background=True)


def total_loss(chunk: Chunk, per_item: Float[Array, "blocks items"]) -> float:
    """Items are summed in float64 on the host, so float32 is enough on the device."""
    return float(unstack(chunk, per_item).sum(dtype=np.float64))


def _shared_arguments(layout: Layout, rows: Rows, llms: np.ndarray, extra: Any) -> dict[int, tuple]:
    """What the chunks of each bucket have in common."""
    shared = {}
    for bucket, chunk in {chunk.bucket: chunk for chunk in layout.chunks}.items():
        narrow, used = rows.narrowed(chunk.width)
        values = chunk.take(llms[used]), extra(chunk, used) if callable(extra) else extra
        values = jax.tree.map(lambda leaf: np.asarray(leaf, device_float()), values)
        shared[bucket] = (narrow, used, *put(values, layout.mesh))
    return shared


@functools.cache
def _sharded(kernel: Kernel, mesh: Mesh, item_axis: int) -> Kernel:
    """The kernel run on each device's share of the items, with its sums added up."""

    def split(tree: Any, axis: int) -> Any:
        return jax.tree.map(lambda x: split_at(x.ndim, axis), tree)

    @Kernel
    def whole(rows: Rows, llms: Array, count: Any, blocks: Block, items: Array, extra: Any) -> Any:
        def part(*arguments: Any) -> Any:
            summed, each = kernel.function(rows, *arguments)
            each = jax.tree.map(lambda x: jnp.moveaxis(x, item_axis, 0), each)
            return jax.lax.psum(summed, AXIS), each

        copy = PartitionSpec()
        of_blocks = split(blocks, -1)._replace(cells=split(blocks.cells, -2), weight=copy)
        summed, each = jax.shard_map(
            part,
            mesh=mesh,
            in_specs=(copy, copy, of_blocks, split(items, -1), copy),
            out_specs=(copy, PartitionSpec(AXIS)),
            check_vma=False,
        )(llms, count, blocks, items, extra)
        return summed, jax.tree.map(lambda x: jnp.moveaxis(x, 0, item_axis), each)

    return whole
