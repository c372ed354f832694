"""The estimating equations of every LLM's offsets on every group, in one pass over the items.

The items stay those of the one-ability fit. Ability's offset is tethered as θ is: its equation adds
the Rasch score of right and wrong on the group, counted 3ω times. A group that is hard for all, or
spreads all LLMs out, gets its own shift and slope in that Rasch model, and so gives no offsets.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array
from scipy.special import expit

from nrmjax.compute.compiling import einsum
from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.fitting.estimate import Estimate
from nrmjax.model import equations
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.gauge import Unconstrained
from nrmjax.model.llm_nrm import OFFSETS, unconstrained
from nrmjax.model.observation import (
    Cells,
    ObservationRule,
    cell_log_likelihood,
    gather_cells,
    observe,
)

PerOffset = Float[np.ndarray, "groups llms traits"]

_ENTRIES_PER_CALL = 2**21
_LINE_STEPS = 5
_MOST_TETHER = (
    3.0  # offsets rank no one, and a firmer one would drown what the options tell of them
)


class Terms(NamedTuple):
    """Of the loss, by group and LLM. `scatter` is the squared gradients of its items, summed."""

    gradient: PerOffset
    information: Float[np.ndarray, "groups llms traits traits"]
    scatter: PerOffset


def trait_spans(llms: Unconstrained) -> dict[str, slice]:
    """Where θ, log s and δ lie among an LLM's offsets."""
    sizes = {name: llms[name].size // llms["theta"].size for name in OFFSETS if name in llms}
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - n, end) for (name, n), end in zip(sizes.items(), ends, strict=True)}


@functools.partial(jax.jit, static_argnums=0)
def _tiles(epsilon: float, llms: Unconstrained, offsets: Array, tiles: Any, weight: Any) -> Any:
    """A tile is some items of one group, and has that group's offsets."""

    def one(
        offsets: Array, cells: Cells, items: Array, key: Array, count: Array, placed: Array
    ) -> Any:
        a, c = items[:, :, None]
        is_key, exists = equations.option_masks(key[None], count[None], len(a))
        seen = observe(cells, is_key, exists, weight)
        b = equations.difficulty(a, c, is_key, exists, epsilon) if "fallback" in llms else None

        def evaluate(offsets: Array) -> tuple[Array, Array]:
            moved = dict(llms)
            for name, span in trait_spans(llms).items():
                moved[name] += offsets[span].reshape(llms[name].shape)
            traits = equations.Traits.of(
                {k: x[..., None] if x.ndim else x for k, x in moved.items()}
            )
            log_probs = equations.log_softmax(
                equations.logits(traits, a, c, b, placed[None]), exists
            )
            return log_probs, -cell_log_likelihood(log_probs, seen)

        # A cell involves one LLM, so moving a whole row at once gives every LLM's derivative.
        moves = jnp.eye(len(offsets))[..., None].repeat(offsets.shape[1], 2)
        (log_probs, _), (scores, gradient) = jax.vmap(
            lambda move: jax.jvp(evaluate, (offsets,), (move,)), out_axes=(None, 0)
        )(moves)
        total = seen.weights.sum(0) + (0 if seen.set_weight is None else seen.set_weight)
        roots = scores * jnp.sqrt(total[None] * jnp.exp(log_probs))[None]
        information = einsum("rkji,skji->jrs", roots, roots)
        return Terms(gradient.sum(2).T, information, (gradient**2).sum(2).T), gradient[0]  # type: ignore

    return jax.vmap(one)(offsets, *tiles)


class Equations:
    """The one-ability fit `base` gives the items, and the LLMs to which offsets are added."""

    def __init__(
        self,
        data: Responses,
        rule: ObservationRule,
        base: Estimate,
        group: Int[np.ndarray, " items"],
    ) -> None:
        prior = base.prior
        assert prior is not None
        values, self.epsilon = base.parameters, base.epsilon
        items = np.stack([values["slopes"].T, values["intercepts"].T])
        self.llms, self.group, self.prior = unconstrained(values), group, prior
        self.spans, self.width = trait_spans(self.llms), items.shape[1]
        self.n_traits = max(span.stop for span in self.spans.values())
        self.credit, self.seen = marks(data, rule.unparsed)
        self.in_group = _indicator(group)
        units, unit = np.unique(np.stack([group, data.clusters]), axis=1, return_inverse=True)
        self.in_unit, self.unit_in_group = _indicator(unit.ravel()), _indicator(units[0])
        self.calls = [(x, _gather(data, rule, items, x)) for x in self._tile_indices()]

        fleet = prior.measured
        tether = prior.for_llms().tether * min(1, _MOST_TETHER / max(prior.tether, 1))
        self.strength = tether / (fleet.weight * fleet.information * fleet.scale**2)
        level = np.ravel(measure_fleet(data, rule, fleet.kinship).rasch.level)[: data.n_items]
        answerers = fleet.weight @ self.seen + 1e-9
        self.easiness = level - (fleet.weight * fleet.rasch) @ self.seen / answerers
        self.shift = np.full(group.max() + 1, fleet.share(prior.probability_weight) @ fleet.rasch)
        self.slope = np.full(group.max() + 1, fleet.scale)
        self._fit_lines()

    def _tile_indices(self) -> Int[np.ndarray, "calls tiles items"]:
        """Each group's items, cut into tiles of one size that are padded with -1."""
        sizes = np.bincount(self.group)
        size = 2 ** int(np.clip(np.log2(np.median(sizes)) - 1, 2, 6))
        members = np.split(np.argsort(self.group, kind="stable"), sizes.cumsum()[:-1])
        index = np.concatenate([np.append(x, [-1] * (-len(x) % size)) for x in members])
        entries = size * len(self.seen) * self.width * self.n_traits
        per_call = size * max(1, min(_ENTRIES_PER_CALL // entries, 64))
        index = np.append(index, [-1] * (-len(index) % per_call))
        return index.astype(int).reshape(-1, per_call // size, size)

    def _rasch(self, theta: Float[np.ndarray, "groups llms"]) -> tuple[np.ndarray, np.ndarray]:
        """Each answer's p − y, and p (1 − p)."""
        ability = (self.slope[:, None] * theta + self.shift[:, None]).astype(np.float32)
        p = expit(ability.T[:, self.group] + self.easiness.astype(np.float32)) * self.seen
        return p - self.credit, p * (1 - p)

    def _fit_lines(self) -> None:
        """Each group's slope and shift, by logistic regression with a weak prior on both."""
        theta, start = self.llms["theta"], np.stack([self.slope, self.shift], 1)
        design = np.stack([theta, np.ones_like(theta)], 1)
        weighted = design.T * self.prior.measured.weight
        precision = np.array([(0.5 * self.prior.measured.scale) ** -2, 1.0])
        line = start
        for _ in range(_LINE_STEPS):
            residual, variance = (self.in_group @ x.T for x in self._rasch(theta[None]))
            gradient = residual @ weighted.T + precision * (line - start)
            hessian = (weighted * variance[:, None]) @ design + np.diag(precision)
            line = line - np.linalg.solve(hessian, gradient[..., None])[..., 0].clip(-1, 1)
            self.slope, self.shift = line.T

    def at(self, offsets: PerOffset) -> Terms:
        square = (*offsets.shape, self.n_traits)
        total = Terms(np.zeros(offsets.shape), np.zeros(square), np.zeros(offsets.shape))
        for_theta = np.zeros((offsets.shape[1], len(self.group) + 1), np.float32)
        for index, tiles in self.calls:
            group, weight = self.group[index[:, 0]], self.prior.probability_weight
            terms, each = jax.device_get(
                _tiles(self.epsilon, self.llms, offsets[group].swapaxes(1, 2), tiles, weight)
            )
            for_theta[:, index] = each.swapaxes(0, 1)
            for whole, part in zip(total, terms, strict=True):
                for g, values in zip(group, part, strict=True):
                    whole[g] += values

        residual, variance = self._rasch(self.llms["theta"] + offsets[..., 0])
        gain = self.strength * self.slope[:, None]
        total.gradient[..., 0] += gain * (self.in_group @ residual.T)
        total.information[..., 0, 0] += gain * self.slope[:, None] * (self.in_group @ variance.T)
        for_theta = for_theta[:, :-1].T + gain.astype(np.float32)[self.group] * residual.T
        total.scatter[..., 0] = self.unit_in_group @ (self.in_unit @ for_theta) ** 2
        return total


def _indicator(label: Int[np.ndarray, " things"]) -> csr_array:
    """The matrix that sums things by their label."""
    return csr_array((np.ones(len(label), np.float32), (label, np.arange(len(label)))))


def _gather(
    data: Responses, rule: ObservationRule, items: np.ndarray, index: Int[np.ndarray, "tiles items"]
) -> Any:
    """The arguments of `_tiles`, each with the tiles first. Padding has no answers."""

    def by_tile(x: np.ndarray) -> np.ndarray:
        return np.moveaxis(x.reshape(*x.shape[:-1], *index.shape), -2, 0)

    flat, real = index.ravel(), index.ravel() >= 0
    cells = gather_cells(data, rule, flat)
    cells = jax.tree.map(lambda x: x * real, cells)._replace(
        choice=np.where(real, cells.choice, -1)
    )
    facts = (x[..., flat] for x in (items, data.key, data.n_options, 1.0 * data.positional))
    return jax.tree.map(by_tile, (cells, *facts))
