"""Choosing a chart, from the curvature of the potential averaged over a few points.

It has one block per item, one per LLM, and the few directions along which the items can follow the
LLMs almost for free. All of it is measured by differences of the fast gradient. An error here can
only slow the chains; it cannot change what they converge to.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nrmjax.compute.compiling import Kernel
from nrmjax.compute.devices import device_float
from nrmjax.model.equations import Traits
from nrmjax.model.gauge import Unconstrained, in_gauge
from nrmjax.sampling.models.spec import Spec
from nrmjax.sampling.nuts.chart import Chart, Point, Position, position_of, potential
from nrmjax.sampling.nuts.density import Density, Items
from nrmjax.sampling.nuts.packing import Packing

_NUDGE = 4e-3
_FACTORS = 16
_PASSES = 3
_LEAST_STIFFNESS = 3e-3
# The many items set the step size, so the few LLMs can afford longer steps. They need them: their
# posterior is a little wider than the information at any one value of the items says.
_LLM_STRIDE = 1.3


@Kernel
def evaluate(packing: Packing, density: Density, chart: Chart, position: Position) -> Any:
    """The potential; and its gradient, with each item's loss."""
    function = jax.value_and_grad(functools.partial(potential, packing, density, chart), (0, 1))
    return function(position, jnp.ones_like(chart.baseline))


class Target:
    """A posterior for NUTS, with a point near its mode."""

    def __init__(self, spec: Spec, values: Unconstrained, items: Items) -> None:
        self.spec, self.packing, self.density = spec, Packing.of(values), Density.of(spec)
        self.on_device = jax.device_put(self.density)
        self.start = self.point(values, items)
        self.size = self.packing.size() + (2 * spec.width - 2) * spec.data.n_items

    def point(self, values: Unconstrained, items: Items) -> Point:
        return Point(self.packing.flat(values), items)

    def positions(self, chart: Chart, points: Sequence[Point]) -> np.ndarray:
        return np.array([position_of(self.packing, self.density, chart, x) for x in points])


class _Hessian:
    """Products with the mean Hessian of the potential over some positions."""

    def __init__(self, target: Target, chart: Chart, positions: np.ndarray) -> None:
        self._at = functools.partial(
            evaluate, target.packing, target.on_device, jax.device_put(chart)
        )
        self._positions, self._shape = positions, chart.spreads.shape[1:]
        self._units = np.ones(target.packing.size()), np.sqrt(chart.spreads.sum(0))
        self._units[0][: target.packing.n_own] = np.diagonal(chart.roots).T.ravel()
        self.value, self._gradient, self.losses = self._means(0.0)

    def _means(self, move: Any) -> list[np.ndarray]:
        found = [self._at((x + move).astype(device_float())) for x in self._positions]
        return [np.mean(x, 0, float) for x in zip(*map(jax.tree.leaves, found), strict=True)]

    def times(self, values: Any = 0.0, items: Any = 0.0) -> tuple[np.ndarray, np.ndarray]:
        pairs = list(zip((values, items), self._units, strict=True))
        size = _NUDGE / max(*(np.abs(x * unit).max() for x, unit in pairs), 1e-12)
        move = np.concatenate([np.broadcast_to(x, unit.shape).ravel() for x, unit in pairs])
        product = (self._means(size * move)[1] - self._gradient) / size
        force, pull = np.split(product, [len(self._units[0])])
        return force, pull.reshape(self._shape)


def whiten_blocks(target: Target, points: Sequence[Point]) -> tuple[Chart, float]:
    """A chart about the mean of `points` that whitens each LLM and each item, given all else.

    If the one point is a mode, the number is Laplace's approximation to the log of its mass.
    """
    packing, density = target.packing, target.density
    mean, items = (np.mean(part, 0, dtype=float) for part in zip(*points, strict=True))
    values = in_gauge(packing.named(mean), density.llms.share, density.llms.scaled)
    items = items - density.exists * items.mean(1, keepdims=True, where=density.exists)
    prior, normals = density.item_prior(values, np)[0], _gauge_normals(target, values)

    n_own, n_llms, size = packing.n_own, packing.n_llms, packing.size()
    rows, axes = n_own // n_llms, _contrasts(density.exists) * prior.sd[:, None, None]
    n_factors = min(_FACTORS, n_own - len(normals))
    chart = _chart(
        values=packing.flat(values),
        items=items,
        gauged=False,
        stride=1,
        normals=0 * normals,
        basis=np.zeros((n_factors + size - n_own, size)),
        mixing=np.eye(n_factors + size - n_own),
        roots=np.eye(rows)[..., None] * np.ones(n_llms),
        axes=axes,
        pulls=np.zeros((n_factors + packing.size(Traits._fields) - n_own, *axes[:, 0, 0].shape)),
        baseline=np.zeros(items.shape[-1]),
    )
    hessian = _Hessian(target, chart, target.positions(chart, points))

    # A cell involves one LLM and one item, so a move of them all gives a column of every block.
    columns = [hessian.times(values=np.arange(size) // n_llms == n)[0] for n in range(rows)]
    curvature, turn = _eigh(np.array(columns)[:, :n_own].reshape(rows, rows, n_llms).T)
    curvature = np.maximum(np.abs(curvature), 0.5 * target.spec.prior.measured.weight[:, None])
    roots = turn * curvature[:, None] ** -0.5 @ turn.swapaxes(1, 2)
    own = normals[:, :n_own].reshape(-1, rows, n_llms)
    normals[:, :n_own] = np.einsum("jxy,nyj->nxj", roots, own).reshape(-1, n_own)
    log_mass = -hessian.value - 0.5 * np.log(curvature).sum()

    blocks = np.array([hessian.times(items=move[:, None])[1] for move in np.eye(len(axes))]).T
    counts = 2 * density.exists.sum(0) - 2
    for n in np.unique(counts).tolist():
        curvature, turn = _eigh(blocks[counts == n, :n, :n])
        curvature = np.maximum(curvature, 1)  # which is the prior's
        turn, log_mass = turn * curvature[:, None] ** -0.5, log_mass - 0.5 * np.log(curvature).sum()
        axes[:n, ..., counts == n] = np.einsum("xpki,ixy->ypki", axes[:n, ..., counts == n], turn)
    changes = {"roots": roots.T, "axes": axes, "baseline": hessian.losses, "gauged": True}
    return _chart(**chart._asdict() | changes | {"normals": _orthonormal(normals)}), float(log_mass)


def couple(target: Target, chart: Chart, positions: np.ndarray) -> Chart:
    """Add the coupled directions to a chart of `whiten_blocks`."""
    hessian = _Hessian(target, chart, positions)
    n_own, size, n_normals = target.packing.n_own, target.packing.size(), len(chart.normals)
    shared, n_followed = np.eye(size - n_own, size, n_own), len(chart.pulls)

    def orthonormal(factors: np.ndarray) -> np.ndarray:
        own = _orthonormal(np.concatenate([chart.normals, factors])[:, :n_own])[n_normals:]
        return np.pad(own, ((0, 0), (0, len(shared))))

    def softened(direction: np.ndarray) -> np.ndarray:
        """What the whitened Hessian loses along a direction if the items follow."""
        force, pull = hessian.times(direction)
        return direction - force + hessian.times(items=pull)[0]

    factors = np.random.default_rng(0).normal(size=(len(chart.basis) - len(shared), size))
    for _ in range(_PASSES):  # subspace iteration
        factors = np.array([softened(direction) for direction in orthonormal(factors)])
    basis = np.concatenate([orthonormal(factors), shared])
    force, pull = map(np.array, zip(*map(hessian.times, basis), strict=True))
    flat = pull.reshape(len(pull), -1)
    before, saved = basis @ force.T, flat @ flat.T
    saved[n_followed:, n_followed:] = 0  # the chart already has the items follow their prior
    unit = np.abs(before.diagonal()) ** -0.5
    curvature, turn = _eigh(unit[:, None] * (before - saved) * unit)
    mixing = unit[:, None] * turn * np.maximum(np.abs(curvature), _LEAST_STIFFNESS) ** -0.5 @ turn.T
    changes = {"basis": basis, "mixing": mixing, "pulls": -pull[:n_followed], "stride": _LLM_STRIDE}
    return _chart(**chart._asdict() | changes)


def _chart(gauged: Any, **arrays: Any) -> Chart:
    arrays["spreads"] = (arrays["axes"] ** 2).sum(2).swapaxes(0, 1)
    floats = {name: np.array(x, device_float(), order="C") for name, x in arrays.items()}
    return Chart(gauged=np.bool_(gauged), **floats)


def _gauge_normals(target: Target, values: Unconstrained) -> Float[np.ndarray, "n parameters"]:
    """Directions that span what `in_gauge` takes from a step."""
    packing, llms = target.packing, target.density.llms
    probes = np.random.default_rng(0).normal(size=(2 * target.spec.width + 8, packing.size()))
    found = _taken(packing, packing.flat(values), probes, llms.share, llms.scaled)
    _, lengths, directions = np.linalg.svd(np.asarray(found, float), full_matrices=False)
    return directions[lengths > 1e-4 * lengths[0]]


@functools.partial(jax.jit, static_argnums=0)
def _taken(packing: Packing, centre: Array, probes: Array, share: Array, scaled: Array) -> Array:
    def taken(x: Array) -> Array:
        return x - packing.flat(in_gauge(packing.named(x), share, scaled, jnp), jnp)

    return jax.vmap(jax.vjp(taken, centre)[1])(probes)[0]


def _contrasts(exists: np.ndarray) -> Float[np.ndarray, "axes 2 options items"]:
    """Helmert's orthonormal contrasts, for an item's slopes and its intercepts by turns."""
    n, option = np.arange(1, len(exists))[:, None], np.arange(len(exists))
    contrasts = ((option < n) - n * (option == n)) / np.sqrt(n * (n + 1))
    each = (
        contrasts[:, None, None, :, None]
        * np.eye(2)[..., None, None]
        * exists[1:, None, None, None]
    )
    return each.reshape(-1, 2, *exists.shape)


def _eigh(matrices: np.ndarray) -> Any:
    return np.linalg.eigh((matrices + matrices.swapaxes(-1, -2)) / 2)


def _orthonormal(vectors: Float[np.ndarray, "n size"]) -> np.ndarray:
    return np.linalg.qr(vectors.T)[0].T
