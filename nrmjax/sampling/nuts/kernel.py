"""NumPyro's NUTS on the whitened posterior: many transitions of a batch of chains in one call."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, UInt32
from numpyro.infer import NUTS

from nrmjax.compute.compiling import Kernel
from nrmjax.sampling.nuts.adaptation import StepSize
from nrmjax.sampling.nuts.chart import Chart, Position, locate, potential
from nrmjax.sampling.nuts.density import Density
from nrmjax.sampling.nuts.packing import Packing
from nrmjax.sampling.nuts.trace import STATISTICS, Draws


class Static(NamedTuple):
    packing: Packing
    max_tree_depth: int
    length: int  # the most transitions in one call
    device: Any = None  # so that each device gets its own executable


class Chain(NamedTuple):
    """All that a chain carries between calls. In a batch, each array has the chains first."""

    key: UInt32[Any, " 2"]
    position: Position
    step_size: StepSize


class Segment(NamedTuple):
    """The work of one call: `count` transitions, from iteration `first`."""

    first: Int[Any, ""]
    count: Int[Any, ""]
    tuning: Bool[Any, ""]
    target_accept: Float[Any, ""]


@Kernel
def advance(
    static: Static, density: Density, chart: Chart, segment: Segment, chains: Chain
) -> tuple[Chain, Draws]:
    """Each transition has a key of its own, so the draws do not depend on where segments end."""
    packing = static.packing
    energy = functools.partial(potential, packing, density, chart)

    def step(n: Array, carry: tuple[Chain, Draws]) -> tuple[Chain, Draws]:
        chain, draws = carry
        position, statistics = _transition(energy, static.max_tree_depth, chain, segment.first + n)
        values, items, _ = locate(packing, density, chart, position)
        tuned = chain.step_size.updated(statistics["acceptance_rate"], segment.target_accept)
        step_size = optax.tree.where(segment.tuning, tuned, chain.step_size)
        draw = jnp.stack([statistics[x] for x in STATISTICS]), packing.flat(values, jnp), items
        draws = Draws(*(x.at[n].set(y) for x, y in zip(draws, draw, strict=True)))
        return Chain(chain.key, position, step_size), draws

    def run(chain: Chain) -> tuple[Chain, Draws]:
        shapes = (len(STATISTICS),), chart.values.shape, chart.items.shape
        empty = Draws(*(jnp.zeros((static.length, *shape)) for shape in shapes))
        return jax.lax.fori_loop(0, segment.count, step, (chain, empty))

    if len(chains.key) > 1:
        return jax.vmap(run)(chains)
    # Without `vmap`, the loops of a single chain need no masks.
    return jax.tree.map(lambda x: x[None], run(jax.tree.map(lambda x: x[0], chains)))


def _transition(
    energy: Callable[[Position], Array], depth: int, chain: Chain, iteration: Array
) -> tuple[Position, dict[str, Array]]:
    step_size = jnp.exp(chain.step_size.current)
    nuts = NUTS(
        potential_fn=energy,
        # Less its mean, which float32 could not resolve on a large bank.
        kinetic_fn=lambda _, momentum: 0.5 * (momentum**2 - 1).sum(),
        step_size=step_size,  # pyright: ignore[reportArgumentType]
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=depth,
    )
    key = jax.random.fold_in(jax.random.wrap_key_data(chain.key, impl="threefry2x32"), iteration)
    with jax.default_matmul_precision("highest"):  # for NumPyro's test of a U-turn
        after = nuts.sample(nuts.init(key, 0, chain.position), (), {})
    return after.z, {
        "lp": -after.potential_energy,
        "energy": after.energy,
        "acceptance_rate": after.accept_prob,
        "n_steps": after.num_steps,
        "diverging": after.diverging,
        "step_size": step_size,
    }
