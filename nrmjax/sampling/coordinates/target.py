"""What NUTS samples, on the host: responses, prior and gauge, and the way to the device."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from nrmjax.data.responses import Responses
from nrmjax.engine.compiling import Kernel
from nrmjax.engine.devices import device_float
from nrmjax.engine.layout import Block, Layout, unstack
from nrmjax.engine.packing import Rows
from nrmjax.fitting.penalty import Matrix, Penalty
from nrmjax.fitting.pilot import prior_mean
from nrmjax.models.observation import ObservationRule
from nrmjax.models.prior import Prior
from nrmjax.sampling.coordinates.density import Bucket, Density, likelihood_pass

Items = Float[np.ndarray, "2 options items"]


class Metric(NamedTuple):
    """A linear map from coordinates to steps away from the centre (`llms`, `items`).

    The LLMs' coordinates have the shape of the vectors of `inference.inverse`. Their part along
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


@Kernel
def _gradients(
    rows: Rows, llms: Array, blocks: list[Block], items: list[Array], weight: Any
) -> Any:
    return [likelihood_pass(rows, llms, b, x, weight) for b, x in zip(blocks, items, strict=True)]


class Target:
    """The posterior of the default fit's parameters."""

    def __init__(self, data: Responses, rule: ObservationRule, rows: Rows, prior: Prior) -> None:
        self.rows, self.prior, self.n_options = rows, prior, data.n_options
        self.layout = Layout(data, rule, weight=prior.measured.weight, pieces=1)
        self.fleet = Penalty.of(rows, prior)
        self.prior_mean = prior_mean(prior, data)
        self.precision = prior.for_items().precision
        lines = np.ones((data.n_llms + 1, rows.n_own), bool)
        lines[-1, rows.n_rows - rows.n_own :] = False
        self.free_llms = lines.ravel()
        self.free_items = np.arange(2 * rows.width - 2)[:, None] < 2 * data.n_options - 2
        self.free = self._join(self.free_llms, self.free_items)

    def gradients(self, llms: Matrix, items: Items) -> tuple[np.ndarray, Matrix, Items]:
        """The negative log-likelihood of each item, and its gradients for LLMs and items."""
        chunks = self.layout.chunks
        llms, weight = _floats((llms, self.prior.probability_weight))
        found = _gradients(self.rows, llms, [c.blocks for c in chunks], self._stack(items), weight)
        losses, for_llms = np.zeros(items.shape[-1]), np.zeros(llms.shape)
        for chunk, (loss, gradient, _) in zip(chunks, found, strict=True):
            losses[chunk.index] = unstack(chunk, loss)
            for_llms += np.asarray(gradient)
        return losses, for_llms, self.layout.gather([each[2] for each in found])

    def baseline(self, metric: Metric) -> Float[np.ndarray, " items"]:
        """Each item's loss at the centre, and the half per parameter that a draw adds to it."""
        penalty = 0.5 * (self.precision * (metric.items - self.prior_mean) ** 2).sum((0, 1))
        return self.gradients(metric.llms, metric.items)[0] + penalty + self.n_options - 1

    def density(self, metric: Metric) -> Density:
        chunks, buckets = self.layout.chunks, []
        parts = (self.prior_mean, metric.items, metric.item_roots, metric.follow)
        baselines = self._stack(self.baseline(metric)[None, None])
        order, start = np.zeros(self.layout.n_items, np.int32), 0
        for chunk, mean, centre, roots, follow, baseline in zip(
            chunks, *map(self._stack, parts), baselines, strict=True
        ):
            roots = roots[: 2 * chunk.width - 2]
            buckets.append(Bucket(chunk.blocks, mean, centre, roots, follow, baseline[:, 0, 0]))
            order[chunk.index] = start + np.arange(len(chunk.index))
            start += baseline.size
        fields = {f.name: getattr(self.fleet, f.name) for f in dataclasses.fields(self.fleet)}
        fleet = {name: value for name, value in fields.items() if name != "rows"}
        priors = (fleet, self.precision, self.prior.probability_weight)
        for_llms = (metric.llms, metric.roots, metric.normals, metric.factors, metric.gains)
        return Density._make((*_floats(priors + for_llms), buckets, order, self.free))

    def position(self, metric: Metric, llms: Matrix, items: Items) -> np.ndarray:
        """The coordinates of parameters that are in the gauge: the inverse of `locate`."""
        own, centre, share = self.rows.n_own, metric.llms, self.fleet.share
        step, cosine = llms - centre, share @ (llms[0] * centre[0])
        if self.fleet.scaled:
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
        return self._join(white, np.einsum("xpki,pki->xi", dual, rest) / np.maximum(length, 1e-30))

    def _join(self, for_llms: np.ndarray, for_items: np.ndarray) -> np.ndarray:
        parts = [for_llms]
        for chunk in self.layout.chunks:
            slots = np.zeros((2 * chunk.width - 2, np.prod(chunk.shape)))
            slots[:, : len(chunk.index)] = for_items[: len(slots), chunk.index]
            parts.append(slots.ravel())
        return np.concatenate(parts).astype(device_float())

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
