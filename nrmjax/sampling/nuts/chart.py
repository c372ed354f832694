"""The whitened coordinates in which NUTS moves.

They cover the gauge once, so that there is no flat direction to wander along. Without a tether θ
lies on a sphere, which is charted by stereographic projection about the centre. An item's
coordinates measure how far it is from where the LLMs and the hyperparameters lead one to expect it.
A position does not depend on how the items are cut into blocks.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from nrmjax.compute.compiling import einsum, stored
from nrmjax.model.gauge import Unconstrained, in_gauge
from nrmjax.sampling.nuts.density import Density, Items, is_plain
from nrmjax.sampling.nuts.packing import Packing

Position = Float[Any, " coordinates"]  # the packed parameters', then the items', axis by axis
PerAxis = Float[Any, "axes items"]


class Point(NamedTuple):
    values: Float[Any, "*draws parameters"]
    items: Float[Any, "*draws 2 options items"]


class Chart(NamedTuple):
    """A map from coordinates to steps away from a centre, which is `values` and `items`.

    Attributes:
        gauged: False only while the curvature of single LLMs is measured.
        stride: Multiplies the coordinates of `values`.
        normals: Directions that would leave the gauge. The coordinates along them move nothing.
        basis: The directions that are coupled most strongly, to the items or to one another.
        mixing: Turns the coordinates along `basis` into amplitudes of those directions.
        roots: Each LLM's inverse root of its curvature, which is applied last.
        axes: Each item's principal axes among the values that sum to zero, one deviation long.
            Those past its number of options are 0.
        spreads: An axis's squared length among the slopes, and among the intercepts.
        pulls: How far the items follow along their axes, for each of the first amplitudes.
        baseline: Each item's loss at the centre.
    """

    values: Float[Any, " parameters"]
    items: Items
    gauged: Bool[Any, ""]
    stride: Float[Any, ""]
    normals: Float[Any, "conditions parameters"]
    basis: Float[Any, "directions parameters"]
    mixing: Float[Any, "directions directions"]
    roots: Float[Any, "own own llms"]
    axes: Float[Any, "axes 2 options items"]
    spreads: Float[Any, "2 axes items"]
    pulls: Float[Any, "followed axes items"]
    baseline: Float[Any, " items"]


def locate(
    packing: Packing, density: Density, chart: Chart, position: Position
) -> tuple[dict[str, Array], Items, Float[Array, ""]]:
    """The values and the items at a position, and the log of their volume per unit of it."""
    white, z = jnp.split(position, [packing.size()])
    across = einsum("cp,p->c", chart.normals, white)
    white = chart.stride * (white - einsum("cp,c->p", chart.normals, across))
    along = einsum("dp,p->d", chart.basis, white)
    amplitudes = einsum("de,e->d", chart.mixing, along)
    white = white + einsum("dp,d->p", chart.basis, amplitudes - along)
    own, shared = jnp.split(white, [packing.n_own])
    own = (chart.roots * own.reshape(1, -1, packing.n_llms)).sum(1)
    values = packing.named(chart.values + jnp.concatenate([own.ravel(), shared]))

    share, centre = density.llms.share, packing.named(chart.values)
    on_sphere = density.llms.scaled & chart.gauged
    reach = on_sphere * (share * own[0] ** 2).sum() / 4
    values["theta"] -= reach * centre["theta"]
    values = optax.tree.where(chart.gauged, in_gauge(values, share, on_sphere, jnp), values)

    z = z.reshape(chart.spreads.shape[1:])
    expected, stiffness = _expected(density, chart, centre, values, amplitudes, jnp)
    steps = stored(expected + z * stiffness**-0.5)
    items = stored(
        chart.items + sum(x * y[None, None] for x, y in zip(chart.axes, steps, strict=True))
    )
    # Coordinates that move nothing are given a standard normal density.
    idle = (across**2).sum() + jnp.where(chart.spreads.sum(0) == 0, z**2 - 1, 0).sum()
    volume = -(packing.n_llms - 2) * jnp.log1p(reach) - 0.5 * (jnp.log(stiffness).sum() + idle)
    return values, items, volume


def _expected(
    density: Density,
    chart: Chart,
    centre: Unconstrained,
    values: Unconstrained,
    amplitudes: Any,
    xp: Any,
) -> tuple[PerAxis, PerAxis]:
    """One Newton step for the items, along their axes; and the curvature there, from 1."""
    dot = einsum if xp is jnp else np.einsum
    pulls = chart.pulls.reshape(len(chart.pulls), -1)
    force = dot("fx,f->x", pulls, amplitudes[: len(pulls)]).reshape(chart.pulls.shape[1:])
    if not is_plain(values):
        return force, xp.ones(())
    (now, mean), (then, old_mean) = (density.item_prior(x, xp) for x in (values, centre))
    drawn = now.precision * (mean - chart.items) - then.precision * (old_mean - chart.items)
    stiffness = 1 + ((now.precision - then.precision) * chart.spreads).sum(0)
    return (force + (chart.axes * drawn[None]).sum((1, 2))) / stiffness, stiffness


def potential(
    packing: Packing, density: Density, chart: Chart, position: Position, copies: Any = None
) -> Float[Array, ""]:
    """Minus the log posterior of a position, up to a constant. `Density` explains `copies`."""
    values, items, volume = locate(packing, density, chart, position)
    prior, mean = density.item_prior(values)
    swelling = jnp.log(prior.sd / density.item_prior(packing.named(chart.values))[0].sd).sum()
    free = density.exists.sum(0) - 1  # of a and of c; a typical draw adds a half for each
    of_items = ((swelling - 1) * free - prior.log_prob(items, mean)).sum()
    copies = jnp.ones_like(chart.baseline) if copies is None else copies
    of_answers = density.likelihood_loss(values, items, chart.baseline, copies)
    return of_answers + of_items + density.llm_loss(values) - volume


def position_of(packing: Packing, density: Density, chart: Chart, point: Point) -> Position:
    """In NumPy, the inverse of `locate`."""
    values, centre = packing.named(point.values), packing.named(chart.values)
    own, shared = np.split(point.values - chart.values, [packing.n_own])
    own = own.reshape(-1, packing.n_llms)
    if density.llms.scaled & chart.gauged:
        cosine = density.llms.share @ (values["theta"] * centre["theta"])
        own[0] = 2 * (values["theta"] - cosine * centre["theta"]) / max(1 + cosine, 1e-6)
    if "sharpness" in values and chart.gauged:  # back onto the gauge's tangent
        own[1] -= (density.llms.share * np.exp(2 * centre["sharpness"])) @ own[1]
    own = np.linalg.solve(chart.roots.transpose(2, 0, 1), own.T[..., None])
    white = np.concatenate([own.T.ravel(), shared])
    amplitudes = chart.basis @ white
    white += (np.linalg.solve(chart.mixing, amplitudes) - amplitudes) @ chart.basis

    # An item's axes are orthogonal under its prior's precision.
    precision = density.item_prior(centre, np)[0].precision
    steps = np.einsum("xpki,pki->xi", chart.axes, precision * (point.items - chart.items))
    steps /= np.maximum((precision * chart.spreads).sum(0), 1e-30)
    expected, stiffness = _expected(density, chart, centre, values, amplitudes, np)
    return np.concatenate([white / chart.stride, ((steps - expected) * stiffness**0.5).ravel()])
