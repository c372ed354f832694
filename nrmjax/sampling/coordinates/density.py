"""The log posterior on the device: the default fit's objective, in whitened coordinates.

The coordinates cover the gauge once, so that NUTS has no flat direction to wander along. Without a
tether θ lies on a sphere, which is charted by stereographic projection about the metric's centre.
An item's slopes and intercepts sum to zero, and follow the LLMs along the directions that couple
the two most. A position does not depend on how the items are cut into blocks.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from nrmjax.compute.compiling import einsum, stored, sum_over_llms
from nrmjax.fitting.blocks.derivatives import BlockView, item_gradient, llm_gradient, terms
from nrmjax.fitting.blocks.layout import Block, over_blocks
from nrmjax.model import equations
from nrmjax.model.gauge import in_gauge
from nrmjax.model.prior import LLMPrior
from nrmjax.sampling.coordinates.packing import Rows

Stacked = Float[Array, "blocks 2 options items"]
Position = Float[Array, " coordinates"]


class ItemChart(NamedTuple):
    """The items of one chunk. Each is `centre` + `roots` · its coordinates + `follow` · amplitudes.

    `baseline` is about what an item adds to the potential. Without it, the potential of a large
    bank is too large for float32 to resolve the small differences that NUTS acts on.
    """

    blocks: Block
    prior_mean: Stacked
    centre: Stacked
    roots: Float[Array, "coordinates blocks 2 options items"]
    follow: Float[Array, "factors blocks 2 options items"]
    baseline: Float[Array, "blocks items"]


class Density(NamedTuple):
    """Every array that the potential needs. `target.Metric` explains the LLMs' coordinates."""

    llm_prior: LLMPrior
    share: Float[Array, " llms"]
    on_sphere: Bool[Array, ""]
    precision: Float[Array, "2 1 1"]
    probability_weight: Float[Array, ""]
    centre: Float[Array, "rows llms"]
    roots: Float[Array, "lines own own"]
    normals: Float[Array, "conditions lines*own"]
    factors: Float[Array, "factors lines*own"]
    gains: Float[Array, " factors"]
    charts: list[ItemChart]
    sources: Int[Array, " slots"]  # the item coordinate that each slot of the charts takes
    places: Int[Array, " item_coordinates"]  # the inverse of `sources`
    order: Int[Array, " items"]  # each item's place among the charts' items


def locate(
    rows: Rows, density: Density, position: Position
) -> tuple[Float[Array, "rows llms"], list[Stacked], Float[Array, ""]]:
    """The LLMs and items at some coordinates, and the log of their volume per unit of those."""
    lines, own, _ = density.roots.shape
    for_llms, for_items = jnp.split(position, [len(position) - len(density.places)])
    white = jnp.pad(for_llms, (0, lines * own - len(for_llms)))
    across = einsum("cp,p->c", density.normals, white)
    along = einsum("fp,p->f", density.factors, white)
    white = white - einsum("cp,c->p", density.normals, across)
    white = white + einsum("fp,f->p", density.factors, (density.gains - 1) * along)
    step = (density.roots * white.reshape(lines, 1, own)).sum(2)
    shared = jnp.broadcast_to(step[-1, : rows.n_rows - own, None], density.centre[own:].shape)
    step = jnp.concatenate([step[:-1].T, shared])

    reach = density.on_sphere * (density.share * step[0] ** 2).sum() / 4
    llms = (density.centre + step).at[0].add(-reach * density.centre[0])
    parts = {name: llms[span] for name, span in rows.slices.items()}
    llms = jnp.concatenate(list(in_gauge(parts, density.share, density.on_sphere, jnp).values()))
    # The coordinates across the gauge move nothing, and are given a standard normal density.
    log_volume = -(lines - 3) * jnp.log1p(reach) - 0.5 * (across**2).sum()

    items, slots, start = [], _deal(for_items, density.sources, density.places), 0
    for chart in density.charts:
        size, n_blocks, *_, per_block = chart.roots.shape
        end = start + size * n_blocks * per_block
        white, start = slots[start:end].reshape(size, n_blocks, 1, 1, per_block), end
        follow = chart.follow.reshape(len(along), -1)
        shift = einsum("f,fx->x", density.gains * along, follow).reshape(chart.centre.shape)
        items.append(chart.centre + shift + _mix(chart.roots, white))
    return llms, items, log_volume


@jax.custom_vjp
def _deal(values: Array, sources: Array, places: Array) -> Array:
    """values[sources]. Slots that only pad have roots of 0, so the transpose is a gather too."""
    return stored(values.at[sources].get(mode="promise_in_bounds", wrap_negative_indices=False))


_deal.defvjp(
    lambda values, sources, places: (_deal(values, sources, places), (places, sources)),
    lambda inverse, gradient: (_deal(gradient, *inverse), None, None),
)


@jax.custom_vjp
def _mix(roots: Array, white: Array) -> Stacked:
    """(roots · white).sum(0), written out both ways so that XLA vectorises it across items."""
    return stored(functools.reduce(jnp.add, (r * w for r, w in zip(roots, white, strict=True))))


def _unmix(roots: Array, gradient: Stacked) -> tuple[None, Array]:
    gradient = stored(gradient)
    entries = [(p, k) for p in range(2) for k in range(gradient.shape[2])]
    terms = (roots[:, :, p, k] * gradient[None, :, p, k] for p, k in entries)
    return None, stored(functools.reduce(jnp.add, terms))[:, :, None, None]


_mix.defvjp(lambda roots, white: (_mix(roots, white), roots), _unmix)


def likelihood_pass(
    rows: Rows, llms: Array, blocks: Block, items: Stacked, probability_weight: Any
) -> tuple[Float[Array, "blocks items"], Float[Array, "rows llms"], Stacked]:
    """One chunk's negative log-likelihood per item, and its gradients for LLMs and items."""
    narrow, used = rows.narrowed(items.shape[2])
    padding = blocks.cells.choice.shape[-1] - llms.shape[1]
    padded = stored(jnp.pad(llms[used], ((0, 0), (0, padding))))

    def one(block: Block, items: Array) -> tuple[Any, tuple[Array, Array]]:
        view = BlockView.of(block, narrow.width, rows.epsilon, probability_weight)
        t = terms(view, narrow.named(padded), items)
        return llm_gradient(view, t), (sum_over_llms(t.loss), item_gradient(view, t, items))

    named, (losses, for_items) = over_blocks(one, len(items), blocks, stored(items))
    first = jnp.arange(padded.shape[1]) == 0  # it takes the gradient of the shared rows
    for_llms = jnp.vstack([named[k] if named[k].ndim else named[k] * first for k in narrow.slices])
    return losses, jnp.zeros_like(llms).at[used].set(for_llms[:, : llms.shape[1]]), for_items


def _item_terms_and_gradients(
    rows: Rows, llms: Array, items: Stacked, chart: ItemChart, precision: Array, weight: Array
) -> tuple[Array, tuple[Array, Stacked]]:
    losses, for_llms, for_items = likelihood_pass(rows, llms, chart.blocks, items, weight)
    offset = items - chart.prior_mean
    pull = precision[None] * offset
    total = (losses - chart.baseline + 0.5 * (pull * offset).sum((1, 2))).sum()
    return total, (for_llms, for_items + pull)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _item_terms(
    rows: Rows, llms: Array, items: Stacked, chart: ItemChart, precision: Array, weight: Array
) -> Array:
    """A chunk's likelihood and item priors, as a loss."""
    return _item_terms_and_gradients(rows, llms, items, chart, precision, weight)[0]


_item_terms.defvjp(
    _item_terms_and_gradients,
    lambda _, gradients, scale: (*(scale * x for x in gradients), None, None, None),
)


def potential(rows: Rows, density: Density, position: Position) -> Float[Array, ""]:
    """Minus the log posterior of the coordinates, less the charts' baselines."""
    llms, items, log_volume = locate(rows, density, position)
    named = {
        name: llms[span] if span.start < rows.n_own else llms[span, 0]
        for name, span in rows.slices.items()
    }
    total = -density.llm_prior.log_prob(named, jnp) - log_volume
    for chart, values in zip(density.charts, items, strict=True):
        total += _item_terms(
            rows, llms, values, chart, density.precision, density.probability_weight
        )
    return total


def parameters(
    rows: Rows, density: Density, position: Position
) -> tuple[Float[Array, "rows llms"], Float[Array, "items 2*options+2"]]:
    """The LLM matrix; and each item's slopes, intercepts, difficulty and discrimination."""
    llms, items, _ = locate(rows, density, position)
    tables = []
    for chart, values in zip(density.charts, items, strict=True):
        width = values.shape[2]
        a, c = values.transpose(1, 2, 0, 3)
        masks = equations.option_masks(chart.blocks.key, chart.blocks.n_options, width)
        b = equations.difficulty(a, c, *masks, rows.epsilon)
        spare = jnp.zeros((rows.width - width, *b.shape))
        rise = equations.key_margin(a, c, *masks)[1]
        table = jnp.concatenate([a, spare, c, spare, b[None], rise[None]])
        tables.append(table.reshape(len(table), -1).T)
    return llms, jnp.concatenate(tables)[density.order]
