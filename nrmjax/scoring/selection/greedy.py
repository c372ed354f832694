"""Choosing items one at a time, each to lower the error in θ of a set of LLMs the most."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from nrmjax.models.information import item_information
from nrmjax.models.llm_nrm import LLMNRM
from nrmjax.scoring.mode import pressed
from nrmjax.scoring.reference import ItemFacts, Reference
from nrmjax.scoring.terms import Sheet

POOL = 1500
_OBSERVED = 0.5  # the weight of the fleet's actual errors, beside the variance that the model gives
_CROWD = 0.4  # LLMs this close in θ, in the fleet's standard deviations, contend for a rank


def candidates(
    model: LLMNRM,
    facts: ItemFacts,
    theta: Float[np.ndarray, " thetas"],
    size: int,
    among: Any = True,
) -> Int[np.ndarray, " candidates"]:
    """The items that are among the best at some θ, overall or within their benchmark.

    Those whose key curve falls, or that few LLMs answered, come last.
    """
    group, among = facts.group, np.broadcast_to(among, facts.group.shape)
    usable = among & (np.asarray(model.discrimination()) > 0)
    usable &= facts.coverage >= np.median(facts.coverage) / 2
    information = np.add(*item_information(model, theta)) * usable
    merit = information / (np.sort(information, 1)[:, -40:].mean(1, keepdims=True) + 1e-12)
    order = np.argsort(-(merit.max(0) + merit.mean(0)), kind="stable")
    place = np.arange(len(order)) / len(order)
    for g in np.unique(group):
        members = np.flatnonzero(group[order] == g)
        place[members] = np.minimum(place[members], (np.arange(len(members)) + 0.5) / len(members))
    order = order[np.argsort(place + ~usable[order], kind="stable")]
    return np.sort(order[among[order]][:size])


class Greedy:
    """A test under construction, from the items of `reference`.

    The cost of a test is the posterior variance of θ, with the other traits unknown, plus what an
    uneven spread over benchmarks adds. Given the LLMs' answers, it also counts the errors that
    their θ would actually have, which keeps out items that all mislead in the same way. LLMs with
    close neighbours count more, since their ranks are the ones at stake.

    Args:
        reference: The candidates.
        traits: The LLMs to measure.
        spread: The variance of an LLM's θ between benchmarks.
        answers: Each LLM's answers to the candidates.
    """

    def __init__(
        self,
        reference: Reference,
        traits: Float[np.ndarray, "llms traits"],
        spread: float,
        answers: Sequence[Sheet] | None = None,
    ) -> None:
        (n_llms, size), facts, prior = traits.shape, reference.facts, reference.fleet_prior
        self._fisher = np.empty((n_llms, len(facts.group), size * size), np.float32)
        self._gradient = (
            None if answers is None else np.empty((*self._fisher.shape[:2], size), np.float32)
        )
        worth = facts.coverage * (reference.sheet.weight if reference.view.vectors else 1)
        blank = reference.sheet.seen_as(reference.view)
        for j, z in enumerate(traits):
            terms = (sheet := blank if answers is None else answers[j]).terms(z)
            self._fisher[j] = (terms.root.swapaxes(1, 2) @ terms.root).reshape(len(sheet), -1)
            if self._gradient is None:
                self._fisher[j] *= worth[:, None]
            else:
                force = pressed(sheet, facts.pressure * (sheet.amount > 0)[:, None], z)[1]
                self._gradient[j] = terms.gradient + force
        self._precision = np.repeat(prior.precision[None], n_llms, 0)
        self._total = (traits - prior.mean) @ prior.precision
        self._group, self._shares, self._spread = facts.group, reference.shares, spread
        self._held = np.tile(2 * reference.shares, (n_llms, 1))  # information by benchmark
        theta = traits[:, :1] / (traits[:, 0].std() + 1e-9)
        self._weights = np.sqrt(np.exp(-(((theta - theta.T) / _CROWD) ** 2) / 2).mean(1))
        self.taken = np.zeros(len(facts.group), bool)

    def assume(self, covariance: Float[np.ndarray, "traits traits"], held: np.ndarray) -> None:
        """Start from answers already given: their covariance, and information by benchmark."""
        self._precision[:] = np.linalg.inv(covariance)
        self._held += held

    def __iter__(self) -> Iterator[int]:
        while not self.taken.all():
            cost, information = self._costs()
            # Late in a long test, one item hardly changes the merit of the next.
            count = min(1 + self.taken.sum() // 50, (~self.taken).sum())
            for i in np.argsort(np.where(self.taken, np.inf, cost), kind="stable")[:count]:
                self.taken[i] = True
                self._precision += self._fisher[:, i].reshape(self._precision.shape)
                self._held[:, self._group[i]] += information[:, i]
                if self._gradient is not None:
                    self._total += self._gradient[:, i]
                yield int(i)

    def _costs(self) -> tuple[Float[np.ndarray, " items"], Float[np.ndarray, "llms items"]]:
        covariance = np.linalg.inv(self._precision)
        row, error = covariance[:, :, :1], -covariance @ self._total[..., None]
        forms = np.stack([row * row.swapaxes(1, 2), covariance, row * error.swapaxes(1, 2)], -1)
        products = self._fisher @ forms.reshape(len(row), -1, 3).astype(np.float32)
        gain, leverage, undone = np.moveaxis(products, -1, 0)
        # Exact at 1 for information of rank one; an item's is spread over several directions.
        damping = 1 + 0.7 * leverage
        cost, information = -gain / damping, gain / row[:, 0] ** 2
        if self._gradient is not None:
            moved = (self._gradient @ row.astype(np.float32))[..., 0] / damping
            after = error[:, 0] - moved - undone / damping
            cost = cost + _OBSERVED * (after**2 + moved**2 - gain / damping**2)
        if len(self._shares) > 1:
            held, group = self._held, self._group
            total = held.sum(1, keepdims=True) + information
            square = (held**2).sum(1, keepdims=True) + information * (
                2 * held[:, group] + information
            )
            overlap = (held @ self._shares)[:, None] + information * self._shares[group]
            cost = cost + self._spread * (square / total**2 - 2 * overlap / total)
        return self._weights @ cost, information
