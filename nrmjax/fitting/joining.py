"""What a new LLM would feel by joining a fit, and does not feel on frozen items.

The items' prior presses on the fleet: on the mean and the spread of its θ, and on its sharpness.
Without a tether, nothing else holds the scale, so it also matters that each item gives way to a new
answer as far as its own uncertainty allows.
"""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from nrmjax.fitting.placing import Answers, FrozenItems, Packed, PerLLM, Placed, nudges
from nrmjax.fitting.result import Fit
from nrmjax.model.fleet.tally import shares
from nrmjax.model.observation import Cells

Pressure = Float[np.ndarray, "items 3"]  # each item's part of the multipliers on θ, θ²/2 and s²/2
Blocks = Float[np.ndarray, "items 2*options 2*options"]  # for an item's slopes, then intercepts


def pressure_of(fit: Fit, items: FrozenItems) -> Pressure:
    """At the minimum, the multipliers are the derivatives of the items' prior along the moves that
    the gauge forbids. Items share them by how far the data decided each."""
    assert fit.prior is not None and fit.item_variance is not None
    (scale, shift), data, prior = fit.prior.measured.anchor, fit.responses, fit.prior.for_items()
    a, c = scale * items.slopes, items.intercepts + shift * items.slopes
    of_a, of_c = fit.item_variance.swapaxes(1, 2)
    variance = np.stack([scale**2 * of_a, of_c - shift**2 * of_a])
    by_a, by_c = prior.precision * (np.stack([a, c]) - fit.prior.item_mean(data, len(a)))
    totals = [(a * by_c).sum(), (a * by_a).sum(), (a * by_a + c * by_c).sum()]
    decided = np.maximum((items.exists * (1 - variance * prior.precision)).sum(1), 1e-6)
    parts = np.column_stack([decided.sum(0), decided[0], decided.sum(0)])
    share = shares(count := fit.marks().counts.sum(1))
    found = (
        parts / parts.sum(0) * totals * data.n_items * share.max() / (fit.weights * share @ count)
    )
    found[:, 1] /= scale**2
    found[:, 0] = found[:, 0] / scale - shift * found[:, 1]
    return found


@dataclasses.dataclass(frozen=True)
class YieldingItems(FrozenItems):
    """Items that move by one Newton step towards each LLM's answers."""

    covariance: Blocks
    pressure: Pressure
    fleet_theta: Float[np.ndarray, " panel"]

    @classmethod
    def among(
        cls, items: FrozenItems, fleet: Packed, amount: np.ndarray, link: Any, pressure: Pressure
    ) -> Self:
        """`amount` is how many choices each LLM of the `fleet` stands for on each item. The prior
        speaks of θ before an anchor's `link` scaled and shifted it."""
        back, every = np.array([[link[0], 0], [link[1], 1]]), np.ones((1, amount.shape[1]), bool)
        precision = back.T @ np.diag(items.prior.for_items().precision.ravel()) @ back
        any_answer = Answers("full", Cells(0 * every), every, ~every, items.positional)
        fisher = np.kron(precision, np.eye(len(items.slopes)))
        for traits, weight in zip(fleet.T, amount, strict=True):
            fisher = fisher + weight[:, None, None] * _by_items(items, any_answer, traits)[1]
        return cls(
            **vars(items), covariance=np.linalg.inv(fisher), pressure=pressure, fleet_theta=fleet[0]
        )

    def join(self, answers: Answers, centre: PerLLM, precision: PerLLM, frozen: Placed) -> Placed:
        """Far enough out, the items of a small fleet give way to any answers, and nothing holds θ.
        Such an LLM keeps its place on `frozen` items."""
        found, fleet = self.mode(answers, centre, precision, frozen.traits), self.fleet_theta
        ends = np.broadcast_arrays(fleet.min(), fleet.max(), centre, frozen.traits[0])
        beyond = found.traits[0] - np.clip(found.traits[0], np.min(ends, 0), np.max(ends, 0))
        lost = np.abs(beyond) > fleet.std()
        return Placed(*(np.where(lost, *pair) for pair in zip(frozen, found, strict=True)))

    def derivatives(self, answers: Answers, traits: Packed, free: int) -> tuple[np.ndarray, ...]:
        found = []
        for j, own in enumerate(traits.T):
            one = answers.take([j], slice(None))
            pull, fisher = _by_items(self, one, own)
            damping = np.eye(fisher.shape[1]) + self.covariance @ fisher
            step = np.linalg.solve(damping, self.covariance @ pull[..., None])[..., 0]
            a, c = np.split(step.T, 2)
            moved = dataclasses.replace(
                self, slopes=self.slopes + a, intercepts=self.intercepts + c
            )
            moved = FrozenItems(*(getattr(moved, x.name) for x in dataclasses.fields(FrozenItems)))
            (gradient,), (hessian,) = moved.derivatives(one, own[:, None], free)
            on_mean, on_spread, on_sharpness = (one.choices | one.vectors)[0] @ self.pressure
            force = [on_mean + on_spread * own[0], *(on_sharpness * np.exp(2 * own[1:free]))]
            found.append((gradient - force, hessian))
        return tuple(map(np.stack, zip(*found, strict=True)))


def _by_items(items: FrozenItems, one: Answers, traits: np.ndarray) -> tuple[np.ndarray, Blocks]:
    """One LLM's gradient and Fisher information for each item's parameters."""
    width, design = len(items.slopes), np.array([traits[0], 1])
    each, root = items.differences(one, traits[:, None, None], nudges(width, width)[..., None])
    root = root[:, :, 0].T
    return np.kron(design, each[:, 0].T), np.kron(
        np.outer(design, design), root @ root.swapaxes(1, 2)
    )
