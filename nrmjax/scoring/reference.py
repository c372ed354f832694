"""What scoring and selection know of a bank and its fleet. None of it is a response."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from nrmjax.models.prior import Prior
from nrmjax.scoring.mode import Slack, TraitPrior, solve
from nrmjax.scoring.terms import Sheet, View

PANEL = 40  # LLMs that stand for a larger fleet
_WIDENING = 2.0  # θ's prior is this much wider than the fleet, so that it pulls little
_GREEDY_SHARPNESS = 2.0  # how much sharper a top option looks than the probabilities behind it
_ACCURACY_WEIGHT = 0.3
_PINNED = 100  # times the precision of counting, which holds θ there
_QUANTILES = np.linspace(0.05, 0.95, 6)
STANDARD = ndtri(_QUANTILES)


class ItemFacts(NamedTuple):
    """The fleet's summary of each item.

    Attributes:
        group: Its benchmark, as a number.
        coverage: The share of the fleet that answered it.
        ease: The share of those that were right.
        rise: The slope of being right on θ.
        information: Its mean information about θ over the fleet.
        discrimination: Eq. 9's f′(0).
        pressure: As in `Slack`.
    """

    group: Int[np.ndarray, " items"]
    coverage: Float[np.ndarray, " items"]
    ease: Float[np.ndarray, " items"]
    rise: Float[np.ndarray, " items"]
    information: Float[np.ndarray, " items"]
    discrimination: Float[np.ndarray, " items"]
    pressure: Float[np.ndarray, "items multipliers"]

    def of(self, which: np.ndarray) -> "ItemFacts":
        return ItemFacts(*(x[which] for x in self))


class Raw(NamedTuple):
    """A score before calibration. `imbalance` is Σ (share in the test − share in the bank)²."""

    theta: float
    variance: float
    imbalance: float
    traits: Float[np.ndarray, " traits"]
    covariance: Float[np.ndarray, "traits traits"]
    influence: Float[np.ndarray, " items"]
    converged: bool = True


@dataclasses.dataclass(frozen=True)
class Reference:
    """Some or all of a bank's items, and its fleet.

    Attributes:
        sheet: The items, unanswered.
        traits: The fleet's; none for a bank of given parameters.
        worth: How many choices each LLM's answers count as.
        prior: The fit's; None if the items are to be taken as exact.
        view: What the fleet's answers were.
        shares: Each benchmark's share of the whole bank's information.
        bank: The whole bank's number of items, mean `ease`, mean `rise` and chance of a guess.
        link: The scale and shift from the θ that the prior speaks of to an anchored fit's.
    """

    sheet: Sheet
    facts: ItemFacts
    traits: Float[np.ndarray, "llms traits"]
    worth: Float[np.ndarray, " llms"]
    prior: Prior | None
    view: View
    shares: Float[np.ndarray, " benchmarks"]
    bank: tuple[float, float, float, float]
    link: tuple[float, float] = (1.0, 0.0)

    def of(self, items: np.ndarray) -> "Reference":
        part = dataclasses.replace(self, sheet=self.sheet[items], facts=self.facts.of(items))
        known = vars(self)
        if "slack" in known:
            vars(part)["slack"] = self.slack.of(items)
        if "fleet_prior" in known:
            vars(part)["fleet_prior"] = self.fleet_prior
        return part

    @property
    def span(self) -> tuple[float, float]:
        """The fleet's range of θ; without a fleet, no limit."""
        theta = self.traits[:, 0]
        return (theta.min(), theta.max()) if theta.size else (-np.inf, np.inf)

    @property
    def panel(self) -> Int[np.ndarray, " panel"]:
        """At most `PANEL` LLMs, evenly spaced in rank, the weakest first."""
        order = np.argsort(self.traits[:, 0], kind="stable")
        return order[np.linspace(0, len(order) - 1, min(len(order), PANEL)).round().astype(int)]

    @functools.cached_property
    def slack(self) -> Slack:
        """Each item's covariance is the inverse of the fleet's Fisher information, plus prior."""
        assert self.prior is not None
        size, panel = 2 * self.sheet.form.width, self.panel
        back = np.array([[self.link[0], 0], [self.link[1], 1]])
        precision = back.T @ np.diag(self.prior.for_items().precision.ravel()) @ back
        precision = np.kron(precision, np.eye(size // 2))
        weights = np.sqrt(self.worth[panel] * len(self.traits) / len(panel)).astype(np.float32)
        covariance = np.empty((len(self.sheet), size, size), np.float32)
        for start in range(0, len(self.sheet), 512):
            part = np.arange(start, min(start + 512, len(self.sheet)))
            sheet = self.sheet[part]
            roots = [w * sheet.terms(z).item_root for w, z in zip(weights, self.traits[panel])]  # noqa: B905
            root = np.concatenate(roots, 1)
            fisher = self.facts.coverage[part, None, None] * (root.swapaxes(1, 2) @ root)
            covariance[part] = np.linalg.inv(fisher + precision)
        return Slack(covariance, self.facts.pressure)

    @functools.cached_property
    def fleet_prior(self) -> TraitPrior:
        """θ is wide; the other traits follow their regression on θ in the fleet."""
        (n_llms, size), floor = self.traits.shape, -30.0
        if n_llms == 0:
            return TraitPrior(np.zeros(size), np.eye(size))
        centred = self.traits - self.traits.mean(0)
        theta, rest = centred[:, 0], centred[:, 1:]
        slopes = theta @ rest / (theta @ theta + 1e-9)
        residual = rest - np.outer(theta, slopes)
        covariance, shrink = residual.T @ residual / max(n_llms - 2, 1), size / (size + n_llms)
        covariance = (1 - shrink) * covariance + shrink * np.diag(np.diag(covariance))
        covariance += np.eye(size - 1) * (0.03**2 + 0.5 / n_llms**2)
        given = np.hstack([-slopes[:, None], np.eye(size - 1)])
        precision = given.T @ np.linalg.solve(covariance, given)
        precision[0, 0] += 1 / (_WIDENING**2 * max(theta.var(), 1e-6))
        if self.prior is not None:
            floor = np.log(self.prior.sharpness_floor * (0.2 if self.view.vectors else 1) + 1e-30)
        return TraitPrior(self.traits.mean(0), precision, floor)

    def trait_prior(self, view: View) -> TraitPrior:
        mean, precision, _ = prior = self.fleet_prior
        if view == self.view:
            return prior
        if view.vectors or not self.view.vectors or not self.sheet.form.switches.sharpness:
            return TraitPrior(mean, precision)
        # Taking the top option erases an LLM's own sharpness.
        mean, covariance = mean.copy(), np.linalg.inv(precision)
        covariance[1] = covariance[:, 1] = 0
        mean[1], covariance[1, 1] = np.log(_GREEDY_SHARPNESS), 0.1**2
        return TraitPrior(mean, np.linalg.inv(covariance))

    def imbalance(self, items: np.ndarray) -> float:
        weights = self.facts.information[items] + 1e-9
        shares = np.bincount(self.facts.group[items], weights, len(self.shares)) / weights.sum()
        return float(((shares - self.shares) ** 2).sum())

    def place(self, sheet: Sheet, view: View, start: np.ndarray | None = None) -> Raw | None:
        """Score answers to these items. None if the view keeps none of them."""
        if (kept := sheet.kept(view)).size == 0:
            return None
        sheet, prior, slack = sheet[kept].seen_as(view), self.trait_prior(view), None
        counted = weight = pull = noise = 0.0
        if self.prior is not None and view == self.view:
            slack, unseen = self.slack.of(kept), 1 - len(kept) / self.bank[0]
            counted, noise, at_chance = self._by_accuracy(kept, sheet.right, unseen)
            pull = self.prior.accuracy_pull * at_chance * sheet.amount.mean() / noise
            prior = prior.drawn_to(counted, pull)
            # Counting is robust where the model is not, which tells on a short test.
            weight = _ACCURACY_WEIGHT * unseen / (1 + (len(kept) / 300) ** 2) * (noise < 1)
        mode = solve(sheet, prior, slack, start)
        if slack is not None and self._ran_away(mode.traits[0], counted, sheet, prior):
            pull += _PINNED / noise
            mode = solve(sheet, prior.drawn_to(counted, _PINNED / noise))
        variance, influence = mode.covariance[0, 0], np.zeros(len(self.sheet))
        variance += (pull * variance) ** 2 * noise
        influence[kept] = mode.influence - mode.influence.mean()
        theta = mode.traits[0] + weight * (counted - mode.traits[0])
        found = mode.traits, mode.covariance, influence, mode.converged
        return Raw(theta, variance, self.imbalance(kept), *found)

    def _ran_away(self, theta: float, counted: float, sheet: Sheet, prior: TraitPrior) -> bool:
        """Is θ a standard deviation past the fleet, its own accuracy, and θ on frozen items?

        Far enough out, the items of a small fleet can give way to any answers, and nothing holds θ.
        """
        margin = self.traits[:, 0].std()

        def past(*ends: float) -> bool:
            return not min(ends) - margin <= theta <= max(ends) + margin

        return past(*self.span, counted) and past(solve(sheet, prior).traits[0])

    def _by_accuracy(
        self, items: np.ndarray, right: Bool[np.ndarray, " answers"], unseen: float
    ) -> tuple[float, float, float]:
        """θ by counting, its variance, and how surely the LLM is at chance, as in `Tally`."""
        _, ease, rise, chance = self.bank
        here = max(self.facts.rise[items].mean(), 0.25 * rise, 1e-3)
        lead, share = (
            (right - self.facts.ease[items]).mean() / here,
            (right.sum() + 1) / (len(items) + 2),
        )
        noise = share * (1 - share) / len(items) / here**2
        skill = (ease + rise * (lead + 2 * np.sqrt(noise * unseen)) - chance) / (1 - chance)
        # The fit standardises accuracy; a regression on θ would give slightly more spread.
        return self.traits[:, 0].mean() + lead, noise, np.exp(-((max(skill, 0) / 0.1) ** 2))


def theta_grid(traits: Float[np.ndarray, "llms traits"]) -> Float[np.ndarray, " thetas"]:
    """Quantiles of the fleet's θ; without a fleet, of N(0, 1)."""
    return np.quantile(traits[:, 0], _QUANTILES) if len(traits) else STANDARD


def ease_and_rise(
    theta: Float[np.ndarray, " llms"],
    seen: Bool[np.ndarray, "llms items"],
    right: Bool[np.ndarray, "llms items"],
) -> tuple[Float[np.ndarray, " items"], Float[np.ndarray, " items"]]:
    """Each item's regression of being right on θ: its height at the fleet's mean, and its slope."""
    theta, count = theta - theta.mean(), seen.sum(0)
    middle = theta @ seen / np.maximum(count, 1)
    ease = np.where(count > 0, right.sum(0) / np.maximum(count, 1), right.sum() / seen.sum())
    spread = theta**2 @ seen - count * middle**2
    rise = (theta @ right - middle * right.sum(0)) / (spread + 0.3 * theta.var())
    return ease - rise * middle, rise


def gauge_pressure(
    sheet: Sheet,
    prior: Prior,
    variance: Float[np.ndarray, "2 items options"],
    n_llms: float,
    link: tuple[float, float],
) -> Float[np.ndarray, "items multipliers"]:
    """The multipliers on one LLM, shared among items by how far the data decided each.

    The likelihood cannot tell a move along the gauge from the items' opposite move, so at the
    minimum the multipliers equal the derivatives of the items' prior along those moves. An item's
    own derivative would not do as its share: it is largest for the lucky ones that get selected.
    """
    (a, c, key, n_options, positional), (scale, shift) = sheet.items, link
    a, c = scale * a, c + shift * a
    variance = np.stack([scale**2 * variance[0], variance[1] - shift**2 * variance[0]])
    option, items = np.arange(len(a))[:, None], prior.for_items()
    exists = option < n_options
    by_a, by_c = items.precision * (
        np.stack([a, c]) - items.mean(option == key, exists, positional)
    )
    totals = [(a * by_c).sum(), (a * by_a).sum(), (a * by_a + c * by_c).sum(), *(by_c @ positional)]
    decided = np.maximum((exists * (1 - variance.swapaxes(1, 2) * items.precision)).sum(1), 1e-6)
    shares = np.tile(decided.sum(0)[:, None], len(totals))
    shares[:, 1] = decided[0]
    pressure = shares / shares.sum(0) * totals / n_llms
    pressure[:, 1] /= scale**2
    pressure[:, 0] = pressure[:, 0] / scale - shift * pressure[:, 1]
    return pressure
