"""One transition of NumPyro's NUTS on the whitened posterior, as a pure function of arrays."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt32
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from nrmjax.engine.compiling import Kernel
from nrmjax.engine.packing import Rows
from nrmjax.sampling.coordinates.density import Density, Position, parameters, potential

STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "diverging", "step_size")


class Static(NamedTuple):
    rows: Rows
    max_tree_depth: int
    device: Any = None  # so that each device gets its own executable


class State(NamedTuple):
    position: Position
    potential: Float[Array, ""]
    gradient: Position


class Draw(NamedTuple):
    llms: Float[Array, "rows llms"]
    items: Float[Array, "items 2*options+2"]
    statistics: Float[Array, " statistics"]


@Kernel
def start(static: Static, density: Density, position: Position) -> State:
    function = functools.partial(potential, static.rows, density)
    return State(position, *jax.value_and_grad(function)(position))


@Kernel
def transition(
    static: Static,
    density: Density,
    state: State,
    step_size: Float[Any, ""],
    seed: UInt32[Array, " 2"],
) -> tuple[State, Draw]:
    """The next state and its draw. `transition.function` is the plain function, for `jax.jit`."""

    def kinetic(free: Position, momentum: Position) -> Float[Array, ""]:
        """Less its mean, which float32 could not resolve on a large bank."""
        return 0.5 * (free * (momentum**2 - 1)).sum()

    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    function = functools.partial(potential, static.rows, density)
    initialise, advance = hmc(function, kinetic_fn=kinetic, algo="NUTS")
    before = initialise(
        ParamInfo(*state),
        0,
        step_size,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=static.max_tree_depth,
        rng_key=key,
    )
    # Padding gets no momentum, so it neither moves nor counts towards a U-turn.
    metric = {"inverse_mass_matrix": density.free, "mass_matrix_sqrt": density.free}
    with jax.default_matmul_precision("highest"):  # for NumPyro's test of a U-turn
        after = advance(before._replace(adapt_state=before.adapt_state._replace(**metric)))
    measured = (after.energy, after.accept_prob, after.num_steps, after.diverging, step_size)
    statistics = jnp.stack([-after.potential_energy, *measured])
    draw = Draw(*parameters(static.rows, density, after.z), statistics)
    return State(after.z, after.potential_energy, after.z_grad), draw
