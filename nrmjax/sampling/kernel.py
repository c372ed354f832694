"""NumPyro's NUTS on the whitened posterior: many transitions of a batch of chains in one call."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32
from numpyro.infer import NUTS

from nrmjax.compute.compiling import Kernel
from nrmjax.sampling.adaptation import StepSize
from nrmjax.sampling.coordinates.density import Density, Position, parameters, potential
from nrmjax.sampling.coordinates.packing import Rows
from nrmjax.sampling.trace import STATISTICS, Draws, Moments


class Static(NamedTuple):
    rows: Rows
    max_tree_depth: int
    n_slots: int  # the most item tables that one call returns
    device: Any = None  # so that each device gets its own executable


class Chain(NamedTuple):
    """All that a chain carries between calls. In a batch, each array has the chains first."""

    key: UInt32[Array, " 2"]
    position: Position
    potential: Float[Array, ""]
    gradient: Position
    step_size: StepSize
    moments: Moments  # of the items, over the current half of the chain


class Segment(NamedTuple):
    """The work of one call: `count` transitions, from iteration `first`."""

    first: Int[Any, ""]
    count: Int[Any, ""]
    slots: Int[Any, " most"]  # where each transition's items go; past the last slot, nowhere
    averaged: Int[Any, ""]  # the number of draws that `Chain.moments` holds
    tuning: Bool[Any, ""]
    target_accept: Float[Any, ""]


@Kernel
def evaluate(static: Static, density: Density, positions: Array) -> tuple[Array, Array]:
    """The potential at each chain's position, and its gradient."""
    function = jax.value_and_grad(functools.partial(potential, static.rows, density))
    return _over_chains(function, positions)


@Kernel
def advance(
    static: Static, density: Density, segment: Segment, chains: Chain
) -> tuple[Chain, Draws]:
    """Each transition has a key of its own, so the draws do not depend on where segments end."""

    def step(n: Array, carry: tuple[Chain, Draws]) -> tuple[Chain, Draws]:
        chain, draws = carry
        chain, statistics = _transition(static, density, chain, segment.first + n)
        llms, items = parameters(static.rows, density, chain.position)
        tuned = chain.step_size.updated(statistics["acceptance_rate"], segment.target_accept)
        chain = chain._replace(
            step_size=jax.tree.map(
                functools.partial(jnp.where, segment.tuning), tuned, chain.step_size
            ),
            moments=chain.moments.pooled(Moments(items, 0), 1 / (segment.averaged + n + 1)),
        )
        return chain, Draws(
            draws.statistics.at[n].set(jnp.stack([statistics[name] for name in STATISTICS])),
            draws.llms.at[n].set(llms),
            draws.items.at[segment.slots[n]].set(items, mode="drop"),
        )

    def run(chain: Chain) -> tuple[Chain, Draws]:
        empty = Draws(
            jnp.zeros((len(segment.slots), len(STATISTICS))),
            jnp.zeros((len(segment.slots), *density.centre.shape)),
            jnp.zeros((static.n_slots, *chain.moments.mean.shape)),
        )
        return jax.lax.fori_loop(0, segment.count, step, (chain, empty))

    return _over_chains(run, chains)


def _transition(
    static: Static, density: Density, chain: Chain, iteration: Array
) -> tuple[Chain, dict[str, Array]]:
    step_size = jnp.exp(chain.step_size.current)
    nuts = NUTS(
        potential_fn=functools.partial(potential, static.rows, density),
        # Less its mean, which float32 could not resolve on a large bank.
        kinetic_fn=lambda _, momentum: 0.5 * (momentum**2 - 1).sum(),
        step_size=step_size,  # pyright: ignore[reportArgumentType]
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=static.max_tree_depth,
    )
    key = jax.random.fold_in(jax.random.wrap_key_data(chain.key, impl="threefry2x32"), iteration)
    # The compiler drops the potential that `init` computes, as the chain already has it.
    before = nuts.init(key, 0, chain.position)._replace(
        potential_energy=chain.potential, z_grad=chain.gradient
    )
    with jax.default_matmul_precision("highest"):  # for NumPyro's test of a U-turn
        after = nuts.sample(before, (), {})
    chain = chain._replace(
        position=after.z, potential=after.potential_energy, gradient=after.z_grad
    )
    return chain, {
        "lp": -after.potential_energy,
        "energy": after.energy,
        "acceptance_rate": after.accept_prob,
        "n_steps": after.num_steps,
        "diverging": after.diverging,
        "step_size": step_size,
    }


def _over_chains(function: Callable[[Any], Any], batch: Any) -> Any:
    """`vmap`, except for a batch of one, whose loops then need no masks."""
    if len(jax.tree.leaves(batch)[0]) > 1:
        return jax.vmap(function)(batch)
    return jax.tree.map(lambda x: x[None], function(jax.tree.map(lambda x: x[0], batch)))
