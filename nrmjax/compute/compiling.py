"""Getting good code out of XLA on a CPU, without changing any global setting."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.core
import jax.numpy as jnp
from jaxtyping import Array, Float

from nrmjax.compute.devices import compiling_together, device_float

T = TypeVar("T")

_CPU_OPTIONS = {
    # On cache-sized blocks XLA's own loops beat its calls into YNNPACK, more so with wide vectors.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    # These three shorten compiling, which is most of a small fit, and leave the loops as fast.
    "xla_cpu_use_fusion_emitters": False,
    "xla_backend_optimization_level": 1,
    "xla_cpu_parallel_codegen_split_count": 1,
}


@functools.cache
def _known_cpu_options() -> dict[str, Any]:
    """Those of `_CPU_OPTIONS` that this version of XLA has."""
    nothing = jax.jit(lambda: None).lower()

    def known(options: dict[str, Any]) -> bool:
        try:
            nothing.compile(options)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if known(_CPU_OPTIONS):
        return _CPU_OPTIONS
    return {name: value for name, value in _CPU_OPTIONS.items() if known({name: value})}


def compiler_options(*, long_run: bool = False) -> dict[str, Any] | None:
    """The options for this platform. A `long_run` is worth a slower compilation."""
    if jax.default_backend() != "cpu":
        return None
    # Some versions drop the barriers of `stored` before fusing, which defeats their purpose.
    passes, options = "cse_barrier_expander,cpu-parallel-task-assigner", _known_cpu_options().copy()
    if long_run:
        options.pop("xla_cpu_use_fusion_emitters", None)  # those vectorise updates made in place
        passes += ",small-while-loop-hoisting"  # which fails on a barrier
    return options | {"xla_disable_hlo_passes": passes}


class Kernel:
    """A function compiled for one core, once, however many threads call it.

    Its first argument is static. Under a JAX transformation it is the plain function.
    """

    def __init__(self, function: Callable[..., Any], small: float = 0) -> None:
        self.function, self._small = function, small
        self._compiled: dict[Any, Any] = {}
        self._locks: dict[Any, threading.Lock] = {}

    @classmethod
    def unoptimised_below(cls, size: float) -> Callable[[Callable[..., Any]], "Kernel"]:
        """On a CPU such code compiles five times as fast, which pays while its arrays are small."""
        return functools.partial(cls, small=size)

    def __call__(self, static: Any, *arguments: Any) -> Any:
        if traced(arguments):
            return self.function(static, *arguments)
        return self.compile(static, *arguments)(*arguments)

    def compile(self, static: Any, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        key = (static, structure, device_float(), *((x.shape, x.dtype) for x in leaves))
        if key not in self._compiled:
            with self._locks.setdefault(key, threading.Lock()), compiling_together():
                if key not in self._compiled:
                    lowered = jax.jit(self.function, static_argnums=0).lower(static, *arguments)
                    options = compiler_options()
                    if options and max(x.size for x in leaves) < self._small:
                        options["xla_backend_optimization_level"] = 0
                    self._compiled[key] = lowered.compile(options)
        return self._compiled[key]


def traced(tree: Any) -> bool:
    """Whether any of its values are unknown, being inside `jax.jit` or the like."""
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(tree))


def stored(values: T) -> T:
    """`values`, computed once and kept in memory.

    On a CPU, XLA otherwise recomputes them inside each of their users, in loops that it then fails
    to vectorise.
    """
    return jax.lax.optimization_barrier(values) if jax.default_backend() == "cpu" else values


def einsum(subscripts: str, *operands: Any) -> Array:
    """`jnp.einsum` at full precision, which accelerators do not give by default."""
    return jnp.einsum(subscripts, *operands, precision="highest")


def sum_over_llms(x: Float[Array, "*rest llms"], weights: Any = None) -> Float[Array, "*rest"]:
    """A sum over the last axis, as a matrix–vector product, which is vectorised better."""
    weights = jnp.ones(x.shape[-1], x.dtype) if weights is None else weights
    return einsum("rj,j->r", x.reshape(-1, x.shape[-1]), weights).reshape(x.shape[:-1])
