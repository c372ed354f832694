"""What NUTS samples, on the host: responses, prior and gauge, and the way to the device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nrmjax.compute.compiling import Kernel
from nrmjax.compute.devices import device_float
from nrmjax.data.responses import Responses
from nrmjax.fitting.blocks.layout import Block, Layout
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior
from nrmjax.sampling.coordinates.density import Density, ItemChart, likelihood_pass
from nrmjax.sampling.coordinates.packing import Rows
from nrmjax.sampling.coordinates.penalty import Matrix, Penalty

Items = Float[np.ndarray, "2 options items"]


class Metric(NamedTuple):
    """A linear map from coordinates to steps away from the centre (`llms`, `items`).

    The LLMs' coordinates have the shape of the vectors of `fitting.inverse`. Their part along
    `normals`, which would leave the gauge, is dropped; that along each of `factors` is multiplied
    by its gain; and each line is then multiplied by its root. Items step by their own roots, plus
    `follow` for each unit along a factor.
    """

    llms: Matrix
    items: Items
    roots: Float[np.ndarray, "lines own own"]
    normals: Float[np.ndarray, "conditions lines*own"]
    factors: Float[np.ndarray, "factors lines*own"]
    gains: Float[np.ndarray, " factors"]
    item_roots: Float[np.ndarray, "coordinates 2 options items"]
    follow: Float[np.ndarray, "factors 2 options items"]


OnDevice = tuple[Float[Array, "rows llms"], list[Array]]  # the LLMs, and each chunk's items


@Kernel
def _add_gradients(
    rows: Rows, blocks: list[Block], weight: Any, point: OnDevice, move: OnDevice, total: Any
) -> Any:
    llms, items = jax.tree.map(jnp.add, point, move)
    found = [likelihood_pass(rows, llms, b, x, weight) for b, x in zip(blocks, items, strict=True)]
    return jax.tree.map(jnp.add, total, found)


class Target:
    """`log_posterior` as a density of coordinates: the LLMs', then the items' axis by axis."""

    def __init__(self, data: Responses, rule: ObservationRule, rows: Rows, prior: Prior) -> None:
        self.data, self.rule, self.rows, self.prior = data, rule, rows, prior
        self.layout = Layout(data, rule, weight=prior.measured.weight[:, None], pieces=1)
        self.penalty = Penalty.of(rows, prior)
        self.prior_mean = prior.item_mean(data, rows.width)
        self.precision = prior.for_items().precision
        # The last line holds the shared rows, and only pads after them.
        self.n_llm_coordinates = data.n_llms * rows.n_own + rows.n_rows - rows.n_own
        self._free_items = np.arange(2 * rows.width - 2)[:, None] < 2 * data.n_options - 2
        self.size = self.n_llm_coordinates + int(self._free_items.sum())

    def put(self, llms: Matrix, items: Items) -> OnDevice:
        return jax.device_put((_floats(llms), self._stack(items)))

    def mean_gradients(
        self, points: Sequence[OnDevice], llms: Matrix | float = 0.0, items: Items | float = 0.0
    ) -> tuple[Float[np.ndarray, " items"], Matrix, Items]:
        """Each item's negative log-likelihood, and the gradients, averaged over moved points."""
        chunks, no_llms = self.layout.chunks, np.zeros(self.penalty.mean.shape)
        move = self.put(no_llms + llms, np.broadcast_to(items, self.prior_mean.shape))
        fixed = [chunk.blocks for chunk in chunks], _floats(self.prior.probability_weight)
        total = _floats(
            [
                (np.zeros(chunk.shape), no_llms, np.zeros(x.shape))
                for chunk, x in zip(chunks, move[1], strict=True)
            ]
        )
        for point in points:
            total = _add_gradients(self.rows, *fixed, point, move, total)
        total = jax.tree.map(lambda x: x.astype(float) / len(points), jax.device_get(total))
        each, for_llms, for_items = zip(*total, strict=True)
        return self.layout.gather(each), np.sum(for_llms, 0), self.layout.gather(for_items)

    def baseline(self, metric: Metric) -> Float[np.ndarray, " items"]:
        """Each item's loss at the centre, and the half per parameter that a draw adds to it."""
        penalty = 0.5 * (self.precision * (metric.items - self.prior_mean) ** 2).sum((0, 1))
        losses = self.mean_gradients([self.put(metric.llms, metric.items)])[0]
        return losses + penalty + self.data.n_options - 1

    def density(self, metric: Metric) -> Density:
        chunks, charts, sources = self.layout.chunks, [], []
        parts = (self.prior_mean, metric.items, metric.item_roots, metric.follow)
        baselines = self._stack(self.baseline(metric)[None, None])
        coordinate = np.full(self._free_items.shape, -1, np.int32)
        coordinate[self._free_items] = np.arange(self._free_items.sum())
        order, start = np.zeros(self.data.n_items, np.int32), 0
        for chunk, mean, centre, roots, follow, baseline in zip(
            chunks, *map(self._stack, parts), baselines, strict=True
        ):
            roots = roots[: 2 * chunk.width - 2]
            charts.append(ItemChart(chunk.blocks, mean, centre, roots, follow, baseline[:, 0, 0]))
            spare = (0, 0), (0, baseline.size - len(chunk.index))
            sources.append(np.pad(coordinate[: len(roots), chunk.index], spare, constant_values=-1))
            order[chunk.index] = start + np.arange(len(chunk.index))
            start += baseline.size
        sources = np.concatenate(sources, None)
        places = np.argsort(sources)[np.count_nonzero(sources < 0) :].astype(np.int32)
        for_llms = metric.llms, metric.roots, metric.normals, metric.factors, metric.gains
        return Density._make(
            [
                *_floats((self.prior.for_llms(), self.penalty.share)),
                np.bool_(self.penalty.scaled),
                *_floats((self.precision, self.prior.probability_weight, *for_llms)),
                *(charts, np.maximum(sources, 0), places, order),
            ]
        )

    def position(self, metric: Metric, llms: Matrix, items: Items) -> np.ndarray:
        """The coordinates of parameters that are in the gauge: the inverse of `locate`."""
        own, centre, share = self.rows.n_own, metric.llms, self.penalty.share
        step = llms - centre
        if self.penalty.scaled:
            cosine = share @ (llms[0] * centre[0])
            step[0] = 2 * (llms[0] - cosine * centre[0]) / max(1 + cosine, 1e-6)
        if self.rows.switches.sharpness:
            step[1] -= (share * np.exp(2 * centre[1])) @ step[1]
        lines = np.zeros(metric.roots.shape[:2])
        lines[:-1], lines[-1, : len(step) - own] = step[:own].T, step[own:, 0]
        white = np.linalg.solve(metric.roots, lines[..., None]).ravel()
        along = metric.factors @ white
        white += ((1 / metric.gains - 1) * along) @ metric.factors
        rest = items - metric.items - np.tensordot(along, metric.follow, 1)
        # An item's roots are orthogonal under its prior's precision.
        dual = metric.item_roots * self.precision
        length = np.einsum("xpki,xpki->xi", dual, metric.item_roots)
        for_items = np.einsum("xpki,pki->xi", dual, rest) / np.maximum(length, 1e-30)
        return np.concatenate([white[: self.n_llm_coordinates], for_items[self._free_items]])

    def _stack(self, values: Float[np.ndarray, "*rest parts options items"]) -> list[Any]:
        """One array (…, blocks, parts, options, items per block) per chunk."""
        pieces = []
        for chunk in self.layout.chunks:
            taken = values[..., : chunk.width, chunk.index]
            slots = np.zeros((*taken.shape[:-1], chunk.shape[0] * chunk.shape[1]), device_float())
            slots[..., : len(chunk.index)] = taken
            pieces.append(
                np.moveaxis(slots.reshape(*taken.shape[:-1], *chunk.shape), -2, -4).copy()
            )
        return pieces


def _floats(tree: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x, device_float()), tree)
