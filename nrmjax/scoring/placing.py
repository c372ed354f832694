"""New LLMs' calibrated θ, from answers that are under the bank's names."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.data import credit
from nrmjax.data.responses import WRONG, Responses
from nrmjax.errors import InputError, some
from nrmjax.scoring.accuracy import Level
from nrmjax.scoring.bank import Bank
from nrmjax.scoring.curves import PerLLM
from nrmjax.scoring.likelihood import OBSERVATIONS, AnswerSheet, PerCell, Seen, TraitVectors, View
from nrmjax.scoring.untethered import join

_BATCH_CELLS = 2**20
_COUNTING = View("correctness", False)


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where some LLMs lie. θ is NaN for one without a usable answer.

    Attributes:
        traits: Before calibration.
        variance: θ's; NaN if the bank has no errors.
        sampling: The part of it that the luck of the answers makes.
        influence: How far each answer moves θ.
        level: t, from θ where that is tethered, and otherwise by counting.
    """

    views: list[View]
    traits: TraitVectors
    theta: PerLLM
    variance: PerLLM
    sampling: PerLLM
    influence: PerCell
    level: Level
    converged: Bool[np.ndarray, " llms"]

    @classmethod
    def of(
        cls, bank: Bank, data: Responses, index: Int[np.ndarray, " items"], seen: Seen = "full"
    ) -> Self:
        """`index` has the items' places in the bank. LLMs of one view are solved together."""
        views, test, fleet = _views(bank, data, seen), bank.scorer.take(index), bank.scorer.fleet
        traits = np.tile(np.average(fleet.traits, 0, fleet.weight), (data.n_llms, 1))
        theta, variance, beyond, sampling, ability, noise = np.full((6, data.n_llms), np.nan)
        influence, converged = np.zeros(data.choice.shape, np.float32), np.ones(data.n_llms, bool)
        for view in dict.fromkeys(views):
            alike = np.flatnonzero([view == other for other in views])
            for llms in np.array_split(alike, -(-len(alike) * len(index) // _BATCH_CELLS)):
                part = data.subset(llms=llms)
                sheet = AnswerSheet.of(part, bank.rule, view, bank.weight)
                if not (usable := sheet.amount.any(1)).any():
                    continue
                llms, sheet, line = llms[usable], sheet.take(usable), bank.calibration(view)
                if bank.joining and view == bank.view:
                    modes = join(bank.scorer, bank.joining, bank.coverage, index, sheet)
                else:
                    modes = test.solve(sheet)
                traits[llms], theta[llms] = modes.traits, line.theta(modes)
                variance[llms] = line.variance(modes)
                beyond[llms] = line.extrapolation(modes, theta[llms], fleet.traits[:, 0])
                sampling[llms], influence[llms] = line.scale * modes.variance, modes.influence
                converged[llms], unit = modes.converged, fleet.line[0]
                if bank.tether and seen != "wrong":
                    ability[llms], noise[llms] = fleet.logits(theta[llms]), unit**2 * variance[llms]
                else:
                    counted = AnswerSheet.of(part, bank.rule, _COUNTING, 1).take(usable)
                    ability[llms], luck = test.count(counted)
                    noise[llms] = luck + unit**2 * (variance - sampling)[llms]
        errors = np.where(bank.has_errors, [variance + beyond, sampling], np.nan)
        level = Level(ability, noise, fleet.line[0] ** 2 * beyond)
        return cls(views, traits, theta, errors[0], errors[1], influence, level, converged)


def _views(bank: Bank, data: Responses, observation: Seen) -> list[View]:
    """What can be used of each LLM's answers: no more than the bank was fitted on."""
    if observation not in OBSERVATIONS:
        raise InputError(f"observation is {observation!r}. Use one of {some(OBSERVATIONS)}.")
    if bank.view.observation == "correctness" and observation == "wrong":
        raise InputError("This bank was fitted on right and wrong alone, and knows no distractor.")
    if "correctness" in (observation, bank.view.observation):
        return [_COUNTING] * data.n_llms
    unnamed = (data.choice == WRONG).sum(1) > ((data.choice >= 0) & ~data.correct).sum(1)
    vectors = 2 * credit.vectors(data).sum(1) > bank.rule.observed(data.choice).sum(1)
    return [
        _COUNTING if binary and observation == "full" else View(observation, bool(mostly))
        for binary, mostly in zip(unnamed, vectors & bank.view.vectors, strict=True)
    ]
