"""Choosing the prior from the data, on a sample of the items."""

import dataclasses

import numpy as np

from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.fitting.blocks.layout import Layout
from nrmjax.fitting.mode import State
from nrmjax.fitting.search import GATE
from nrmjax.model.fleet.facts import Fleet
from nrmjax.model.fleet.linking import KEY_LEAD
from nrmjax.model.fleet.relatives import SLOPE_SD
from nrmjax.model.fleet.sample import even_sample
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import TETHER, Prior

_SMALL_BANK = 2000
_PILOT_CELLS = 100_000
_PILOT_ITEMS = 600
_OVERSHOOT = 0.6  # a plain update takes the slopes' spread only about half of the way
_IMAGINED = 10  # imagined parameters that steady each estimate on a small bank


def pilot_items(data: Responses, rule: ObservationRule) -> np.ndarray:
    return even_sample(data, rule, _PILOT_ITEMS, _PILOT_CELLS)


def default_tether(data: Responses, rule: ObservationRule) -> float:
    """Firm enough to keep θ within about a standard error of the Rasch ability.

    The pull away from that is the same on any bank, while the errors shrink with its square root.
    """
    answers = np.median(rule.observed(data.choice).sum(1))
    return float(round(TETHER * max(answers / _SMALL_BANK, 1) ** 0.5))


def first_prior(data: Responses, rule: ObservationRule, fleet: Fleet, tether: float) -> Prior:
    """The key's intercept is set by its log-odds against one distractor, at the mean accuracy.

    With a tether, slopes lie about the Rasch model's: 1 per logit for the key, and 0 for the rest.
    """
    credit, seen = marks(data, rule.unparsed)
    accuracy = (fleet.weight @ credit.sum(1) + 1) / (fleet.weight @ seen.sum(1) + 2)
    distractors = np.average(data.n_options - 1, weights=seen.sum(0))
    ease = KEY_LEAD * np.log(distractors * accuracy / (1 - accuracy))
    prior = Prior(intercept_mean=ease, tether=tether, fleet=fleet)
    if tether == 0:  # s = 0 would then fit an LLM at chance with any θ
        return dataclasses.replace(prior, accuracy_pull=5, sharpness_floor=0.5)
    return dataclasses.replace(prior, slope_mean=fleet.scale, slope_sd=SLOPE_SD * fleet.scale)


class Fitted:
    """A sample's items at their best, under the Laplace approximation to each one's posterior."""

    def __init__(self, data: Responses, sample: Layout, prior: Prior, state: State) -> None:
        index, self.prior, self.state = sample.index, prior, state
        values, variance = (sample.gather([x[part] for x in state.items]) for part in range(2))
        self.exists = np.arange(sample.width)[:, None] < data.n_options[index]
        self.positional = data.positional[index]
        self.offset = (values - prior.item_mean(data, sample.width))[..., index]
        # How far the data, and not the prior, decide each parameter: from 0 to 1.
        self.decided = self.exists * (1 - variance[..., index] * prior.for_items().precision)

    def refined_prior(self, narrow: bool, learn_weight: bool) -> Prior:
        """One round of empirical Bayes. Under a tether the slopes' spread may only `narrow`."""
        prior, offset, placed = self.prior, self.offset, self.positional
        sd, total = prior.for_items().sd, np.maximum(self.decided.sum((1, 2)), 0)
        sd = np.sqrt(((offset**2).sum((1, 2)) + _IMAGINED * sd**2) / (total + _IMAGINED))
        sd[0] *= (sd[0] / prior.slope_sd) ** _OVERSHOOT
        old = prior.for_items().position_mean[: offset.shape[1]]
        votes = np.maximum(self.decided[1] @ placed, 0.3 * (self.exists @ (1.0 * placed)))
        position = old + (offset[1] @ placed - _IMAGINED * old) / (votes + _IMAGINED)

        # A vector of n draws strays from p by Σ p (1 − p) / n in squared distance. Solve for n.
        weight, (misfit, spread, freedom) = prior.probability_weight, self.state.profile.dispersion
        if freedom > 0 and learn_weight:
            weight = spread / max(misfit, 1e-12) * max(1 - total.sum() / freedom, 0.1)
        bounds, most = (0.25, 1.5), SLOPE_SD * prior.measured.scale
        if prior.tether:
            bounds = (most / 2, most) if narrow else (prior.slope_sd, prior.slope_sd)
        return dataclasses.replace(
            prior,
            slope_sd=np.clip(sd[0], *bounds),
            intercept_sd=np.clip(sd[1], 0.5, 3.0),
            position_mean=tuple(position),
            probability_weight=np.clip(weight, 1, 25),
        )

    def criterion(self, gate: bool) -> float:
        """Half of an information criterion: AIC's price for the items, and BIC's for the LLMs."""
        votes, llms = self.prior.measured.weight, self.state.search.point
        each = sum(x.size // len(votes) for name, x in llms.items() if gate or name not in GATE)
        price = 0.5 * votes.sum() * each * np.log(len(self.positional))
        likelihood = (
            -self.state.profile.loss - self.prior.for_items().log_prob(self.offset, 0).sum()
        )
        return float(self.decided.sum() + price - likelihood)


def settled(old: Prior, new: Prior) -> bool:
    a, b = old.for_items(), new.for_items()
    scales = np.append(a.sd / b.sd, a.probability_weight / b.probability_weight)
    moved = np.append(np.abs(scales - 1), np.abs(a.position_mean - b.position_mean))
    return moved[0] < 0.01 and moved.max() < 0.03
