"""Where the work runs: on the cores of one CPU, or sharded over every device that JAX has.

Across devices, the items of each block are split and the LLMs' parameters replicated. Under
`jax.distributed` every process holds all the responses and takes the same steps.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")

AXIS = "items"
_SWITCHING = threading.RLock()


def device_float() -> np.dtype:
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


def all_devices() -> Mesh | None:
    """A mesh of all devices, of all processes; None if there is only one."""
    return Mesh(np.array(jax.devices()), (AXIS,)) if jax.device_count() > 1 else None


@contextlib.contextmanager
def compiling_together() -> Iterator[None]:
    """Bypass the compilation cache while several CPU processes compile code that they share.

    Only the first process would find it there, and in JAX 0.12 a sum across processes hangs if one
    loaded it and another compiled it. JAX has no such switch for a single compilation.
    """

    if jax.process_count() == 1 or jax.default_backend() != "cpu":
        yield
        return

    def switch(on: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", on)
        compilation_cache.reset_cache()

    with _SWITCHING:
        before = jax.config.jax_enable_compilation_cache  # pyright: ignore[reportAttributeAccessIssue]
        switch(False)
        try:
            yield
        finally:
            switch(before)


def split_at(ndim: int, axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * (axis % ndim), AXIS)


def put(tree: T, mesh: Mesh | None, axis: int | None = None) -> T:
    """NumPy arrays on the device. On a mesh they are split along `axis`, or else replicated."""
    if mesh is None:
        return jax.device_put(tree)

    def place(x: np.ndarray) -> jax.Array:
        sharding = NamedSharding(mesh, split_at(x.ndim, axis))
        return jax.make_array_from_callback(x.shape, sharding, lambda index: np.asarray(x[index]))

    return jax.tree.map(place, tree)


def fetch(tree: T) -> T:
    """The whole of some arrays, in NumPy, even if other processes hold parts of them."""

    def whole(x: Any) -> Any:
        if not isinstance(x, jax.Array) or x.is_fully_addressable or x.is_fully_replicated:
            return x
        with compiling_together():
            return multihost_utils.process_allgather(x, tiled=True)

    return jax.device_get(jax.tree.map(whole, tree))


def n_workers() -> int:
    """Threads that feed the device. XLA runs one cache-sized block on one core."""
    if jax.default_backend() != "cpu":
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 32)


def submit(function: Callable[..., T], *arguments: Any, background: bool = False) -> Future[T]:
    """Call a function on a worker thread. Background work does not hold up the rest."""
    x64 = jax.config.read("jax_enable_x64")

    def run() -> T:
        with jax.enable_x64(x64):  # the setting is per thread
            return function(*arguments)

    return _pool(os.getpid(), background).submit(run)


@functools.cache
def _pool(process: int, background: bool) -> ThreadPoolExecutor:
    count = max(1, n_workers() // 2) if background else n_workers()
    return ThreadPoolExecutor(count, thread_name_prefix="nrmjax")
