"""New LLMs' level, θ and accuracy, from answers that are under the bank's names."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit

from nrmjax.data import credit
from nrmjax.data.paired import Z95
from nrmjax.data.responses import WRONG, Responses
from nrmjax.errors import InputError, some
from nrmjax.fitting.joining import YieldingItems
from nrmjax.fitting.placing import OBSERVATIONS, Answers, Packed, Placed, Seen
from nrmjax.scoring.bank import Bank
from nrmjax.scoring.counting import SHORT_TETHER, Count, as_level
from nrmjax.scoring.curves import PerLLM
from nrmjax.scoring.file import View

Test = Int[np.ndarray, " items"]  # the items' places in the bank

_COUNTING = View("correctness", False)
_LONG = 300  # items, at which the tether is half way from that to the fit's
_WIDENING = 2.0  # θ's prior is this much wider than the fleet, so that it pulls little
_PATTERN_ERROR = 0.5  # of a θ from the distractors alone, in the fleet's standard deviations
_PANEL = 20
_ONE_LETTER = 8  # answers, from which giving the same letter to all is no accident


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where some LLMs lie. Each must have an answer that counts.

    Right and wrong give a level, and so a θ. The LLM-NRM, tethered to that θ as in the fit, adds
    what the chosen options and their probabilities say, which matters most on a short test.

    Attributes:
        letter: The option that an LLM always gives; otherwise -1.
        traits: The mode of the LLM-NRM.
        theta: NaN for an LLM of which the observation keeps nothing.
        theta_se: NaN if the bank has no errors, as are `theta_ends`.
    """

    views: list[View]
    count: Count
    letter: Int[np.ndarray, " llms"]
    traits: Packed
    theta: PerLLM
    theta_se: PerLLM
    theta_ends: Float[np.ndarray, "2 llms"]
    converged: Bool[np.ndarray, " llms"]

    @classmethod
    def of(cls, bank: Bank, data: Responses, index: Test, seen: Seen = "full") -> Self:
        views, marked = _views(bank, data, seen), credit.marks(data, bank.rule.unparsed)
        count, letter = bank.counter.take(index).count(*marked), _only_letter(data)
        for j in np.flatnonzero(letter >= 0).tolist():
            _hold_to_letter(count, j, bank.data.key == letter[j], index[marked.counts[j]])
        traits, variance, converged = _by_options(bank, data, index, views, count)
        if bank.prior is None or seen == "wrong":
            theta = traits[0]
            se = np.sqrt(
                variance + bool(bank.fleet_names) * _PATTERN_ERROR**2 * bank.fleet_theta.var()
            )
            ends = theta + Z95 * se * [[-1], [1]]
        else:
            # The model says nothing of the answers that are guessed.
            counted = bank.theta_of(count.level)
            pull = (traits[0] - counted) * (1 - count.guessed)
            # A firm tether leaves a fit's θ nearer to the count than frozen items can place it.
            if bank.prior.tether >= SHORT_TETHER:
                pull *= 1 - (1 - _shortness(bank, marked.counts.sum(1))) ** 2
            theta, ends = counted + pull, bank.theta_of(count.level_ends) + pull
            se = bank.theta_error(count)
            count = _lifted(count, pull / bank.unit) if bank.prior.tether else count
        known = 1 if bank.has_errors else np.nan
        return cls(views, count, letter, traits, theta, known * se, known * ends, converged)


def _by_options(
    bank: Bank, data: Responses, index: Test, views: list[View], count: Count
) -> Placed:
    """The mode of the fit's objective. The LLMs of one view are solved together."""
    items, counted, size = bank.items.take(index), bank.theta_of(count.level), len(views)
    placed = Placed(items.typical(counted), np.full(size, np.nan), np.ones(size, bool))
    mean, spread = 0.0, 1.0
    joins = bank.pressure is not None
    if bank.fleet_names:
        mean, spread = bank.fleet_theta.mean(), _WIDENING**2 * bank.fleet_theta.var() + 1e-4
    for view in dict.fromkeys(views):
        # Of another kind of answer than the fleet's, the options add nothing that can be trusted.
        idle = view != bank.view or (view == _COUNTING and not joins)
        if idle and bank.prior and view.observation != "wrong":
            continue
        llms = np.flatnonzero([view == other for other in views])
        part = data if len(llms) == size else data.subset(llms=llms)
        part = part if view.vectors else part.as_choices()
        answers = Answers.of(part, bank.rule, view.observation, len(items.slopes))
        centre, precision = np.full(len(llms), mean), np.full(len(llms), 1 / spread)
        if bank.prior and view.observation != "wrong":
            centre = counted[llms]
            precision += (
                _strength(bank, answers, count.level[llms])
                / (bank.unit * count.level_se[llms]) ** 2
            )
        if view.vectors or not (bank.prior and bank.prior.tether) or view.observation == "wrong":
            found = items.place(answers, centre, precision)
        else:  # a liking for letters hardly moves what is tethered, and is most of the work
            found = items.mode(answers, centre, precision, items.typical(centre))
        if joins and view == bank.view:
            found = _yielding(bank, index).join(answers, centre, precision, found)
        found.traits[0, ~(answers.choices | answers.vectors).any(1)] = np.nan
        for whole, values in zip(placed, found, strict=True):
            whole[..., llms] = values
    return placed


def _strength(bank: Bank, answers: Answers, level: PerLLM) -> PerLLM:
    """How many times the tether counts right and wrong: on the whole bank, as the fit's does."""
    assert bank.prior is not None
    n, chance = (answers.choices | answers.vectors).sum(1), bank.counter.bank_chance
    worth = 1 + (bank.prior.probability_weight - 1) * answers.vectors.sum(1) / n
    at_chance = np.exp(-((np.maximum(expit(level) - chance, 0) / (1 - chance) / 0.1) ** 2))
    firm = (bank.prior.tether + bank.prior.accuracy_pull * at_chance) * worth
    return firm + (SHORT_TETHER - firm) * _shortness(bank, n)


def _shortness(bank: Bank, n_answers: np.ndarray) -> PerLLM:
    """From 1, for a few answers, to 0 for the whole bank."""
    return (1 - n_answers / bank.data.n_items) / (1 + n_answers / _LONG)


def _yielding(bank: Bank, index: Test) -> YieldingItems:
    assert bank.pressure is not None
    items, panel, votes = bank.items.take(index), bank.counter.panel(_PANEL), bank.counter.votes
    fleet = bank.fleet_traits[:, bank.votes > 0][:, panel]
    worth = items.prior.probability_weight if bank.view.vectors else 1
    amount = np.outer(worth * votes[panel] * votes.sum() / votes[panel].sum(), bank.coverage[index])
    return YieldingItems.among(items, fleet, amount, bank.link, bank.pressure[index])


def _lifted(count: Count, lift: PerLLM) -> Count:
    """With the level moved. A posterior mean follows as far as its variance is the likelihood's.

    The interval stays, since the options of an LLM that guesses in part would mislead it.
    """
    slope = expit(count.level) * expit(-count.level)
    follows = np.minimum(count.expected_se / (slope * count.level_se + 1e-12), 1) ** 2
    gain = follows * (expit(count.level + lift) - expit(count.level))
    return count._replace(expected=np.clip(count.expected + gain, *count.expected_ends))


def _only_letter(data: Responses) -> Int[np.ndarray, " llms"]:
    """The one option that each LLM gave to every item, whatever the key; otherwise -1."""
    given = (data.choice >= 0) & data.positional
    letter = np.where(given, data.choice, -1).max(1)
    same = ((data.choice == letter[:, None]) | ~data.answered | ~data.positional).all(1)
    enough = given.sum(1) >= np.maximum(_ONE_LETTER, credit.marks(data).counts.sum(1) * 0.9)
    varied = np.array([len(set(data.key[row].tolist())) > 1 for row in given])
    return np.where(same & enough & varied, letter, -1)


def _hold_to_letter(count: Count, j: int, keyed: Bool[np.ndarray, " bank"], asked: Test) -> None:
    """Such an LLM gets the items whose key is its letter. By the rule of three, it may yet give
    another letter to 3 in n of those that it was not asked."""
    rest = np.delete(keyed, asked)
    ends = keyed.mean() + 3 / len(asked) * np.array([-rest.sum(), (~rest).sum()]) / len(keyed)
    count.expected[j], count.expected_ends[:, j] = keyed.mean(), ends
    count.expected_se[j], count.guessed[j] = np.ptp(ends) / (2 * Z95), 1
    level = as_level(keyed.mean(), len(keyed))
    count.level_ends[:, j] += level - count.level[j]
    count.level[j] = level


def _views(bank: Bank, data: Responses, observation: Seen) -> list[View]:
    """What can be used of each LLM's answers: no more than the bank was fitted on."""
    if observation not in OBSERVATIONS:
        raise InputError(f"observation is {observation!r}. Use one of {some(OBSERVATIONS)}.")
    if bank.view.observation == "correctness" and observation == "wrong":
        raise InputError("This bank was fitted on right and wrong alone, and knows no distractor.")
    if "correctness" in (observation, bank.view.observation):
        return [_COUNTING] * data.n_llms
    unnamed = (data.choice == WRONG).sum(1) > ((data.choice >= 0) & ~data.correct).sum(1)
    vectors = 2 * credit.vectors(data).sum(1) > data.answered.sum(1)
    return [
        _COUNTING if binary and observation == "full" else View(observation, bool(mostly))
        for binary, mostly in zip(unnamed, vectors & bank.view.vectors, strict=True)
    ]
