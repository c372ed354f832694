"""One pass of a kernel over all the chunks of a layout.

A kernel is called as `kernel(static, llms, count, blocks, items, extra)`. It returns what is summed
over the chunk's items, then new values of `items`. Among the sums, a dictionary has the shape
of `llms`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from nrmjax.compute.compiling import Kernel
from nrmjax.compute.devices import AXIS, device_float, fetch, n_workers, put, split_at, submit
from nrmjax.fitting.blocks.layout import Block, Chunk, Layout
from nrmjax.model.gauge import Unconstrained


def sweep(
    kernel: Kernel, layout: Layout, static: Any, llms: Unconstrained, items: list[Any], extra: Any
) -> tuple[Any, list[Any]]:
    """The sums over all items, and each chunk's results for its own. Pure if `layout` is traced."""
    kernel = kernel if layout.mesh is None else _sharded(kernel, layout.mesh)
    shared, xp = _shared_arguments(layout, llms, extra), layout.xp

    def run(chunk: Chunk, items: Any) -> tuple[Any, Any]:
        fleet, last = shared[chunk.bucket]
        return kernel(static, fleet, chunk.count, chunk.blocks, items, last)

    def add(first: Any, second: Any) -> Any:
        return (
            second
            if first is None
            else jax.tree.map(lambda x, y: x.astype(float) + y, first, second)
        )

    def in_place(chunk: Chunk, sums: Any) -> Any:
        parts = (chunk.give_back(x, llms, xp) if isinstance(x, dict) else x for x in sums)
        return type(sums)(*parts)

    totals, each = {}, []
    for chunk, (sums, own) in zip(layout.chunks, layout.map(run, items), strict=True):
        totals[chunk.bucket] = add(totals.get(chunk.bucket), sums if xp is jnp else fetch(sums))
        each.append(own)
    chunks = {chunk.bucket: chunk for chunk in layout.chunks}
    return functools.reduce(add, (in_place(chunks[b], x) for b, x in totals.items())), each


def compile_ahead(
    kernel: Kernel, layout: Layout, static: Any, llms: Unconstrained, items: list[Any], extra: Any
) -> None:
    """Start compiling on a spare core for a `sweep` with arguments of these shapes."""
    if layout.mesh is None and n_workers() > 1:
        shared = _shared_arguments(layout, llms, extra)
        examples = {(c.width, c.height): (c, x) for c, x in zip(layout.chunks, items, strict=True)}
        for chunk, piece in examples.values():
            fleet, last = shared[chunk.bucket]
            arguments = static, fleet, chunk.count, chunk.blocks, piece, last
            submit(kernel.compile, *arguments, background=True)


def _shared_arguments(layout: Layout, llms: Unconstrained, extra: Any) -> dict[int, Any]:
    """What the chunks of each bucket have in common."""
    chunks = {chunk.bucket: chunk for chunk in layout.chunks}
    shared = {bucket: (chunk.take(llms, layout.xp), extra) for bucket, chunk in chunks.items()}
    if layout.xp is jnp:
        return shared
    return put(jax.tree.map(lambda x: np.asarray(x, device_float()), shared), layout.mesh)


@functools.cache
def _sharded(kernel: Kernel, mesh: Mesh) -> Kernel:
    """The kernel run on each device's share of the items, with its sums added up."""

    def split(tree: Any, axis: int) -> Any:
        return jax.tree.map(lambda x: split_at(x.ndim, axis), tree)

    @Kernel
    def whole(static: Any, llms: Any, count: Any, blocks: Block, items: Any, extra: Any) -> Any:
        def part(*arguments: Any) -> Any:
            summed, each = kernel.function(static, *arguments)
            return jax.lax.psum(summed, AXIS), each

        copy = PartitionSpec()
        of_blocks = split(blocks, -1)._replace(cells=split(blocks.cells, -2), weight=copy)
        return jax.shard_map(
            part,
            mesh=mesh,
            in_specs=(copy, copy, of_blocks, split(items, -1), copy),
            out_specs=(copy, split(items, -1)),
            check_vma=False,
        )(llms, count, blocks, items, extra)

    return whole
