"""Relatives share one vote.

Checkpoints, quantisations and fine-tunes of one LLM share its mistakes. With ability held at the
Rasch fit's, the items get nominal curves, and r is the correlation of two LLMs' residuals over all
items and options. With r₀ the most that unrelated LLMs reach, LLM j's weight is

    w_j = 1 / Σ_k max(r_jk − r₀, 0) / (1 − r₀)

The sum includes j, so an unrelated LLM gets about 1, and n copies get 1 / n each. Only top options
are used, so that an LLM has the same relatives whether it gives probabilities or choices.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse.csgraph import connected_components

from nrmjax.data.responses import Responses
from nrmjax.model.equations import ABSENT
from nrmjax.model.fleet.rasch import PerLLM, fit_rasch
from nrmjax.model.observation import ObservationRule

SLOPE_SD = 0.5  # of an option's slope on ability in logits, about 1 for the key and 0 for the rest
_INTERCEPT_SD = 2.0
_UNRELATED = 0.05  # r₀ on a large bank; on a small one it rises with the noise of r
_SAME_FAMILY = 0.5  # r from which two LLMs are shown as one family
_SHARED_MISTAKES = 10  # to be shown as relatives; being nearly always right is no kinship
_NEAREST = 3
_ROUNDS = 4  # each fits the items with the last one's weights, as a large family bends them
_STEPS = 4


class Kinship(NamedTuple):
    """Who is related to whom.

    Attributes:
        weight: Each LLM's share of a vote.
        family: A number that relatives have in common.
        nearest: The positions of the LLMs that each resembles most.
        resemblance: The correlation with those; 0 where it is no more than unrelated LLMs'.
    """

    weight: PerLLM
    family: Int[np.ndarray, " llms"]
    nearest: Int[np.ndarray, "llms nearest"]
    resemblance: Float[np.ndarray, "llms nearest"]

    @classmethod
    def unrelated(cls, n_llms: int) -> "Kinship":
        return cls(
            np.ones(n_llms), np.arange(n_llms), np.zeros((n_llms, 0), int), np.zeros((n_llms, 0))
        )


def find_relatives(data: Responses, rule: ObservationRule) -> Kinship:
    weight = np.ones(data.n_llms)
    curves = _Curves(data, rule, fit_rasch(data, rule, weight).ability)
    for _ in range(_ROUNDS - 1):
        weight = _likeness(curves.residuals(weight))[0]
    weight, correlation = _likeness(curves.residuals(weight))
    wrong = (rule.observed(data.choice) & ~data.correct).astype(np.float32)
    correlation *= wrong @ wrong.T >= _SHARED_MISTAKES
    nearest = np.argsort(-correlation, 1, kind="stable")[:, :_NEAREST]
    family = connected_components(correlation > _SAME_FAMILY, directed=False)[1]
    return Kinship(weight, family, nearest, np.take_along_axis(correlation, nearest, 1))


def _likeness(residuals: Float[np.ndarray, "llms options items"]) -> tuple[PerLLM, np.ndarray]:
    """The weights; and r for each pair that shares some of a vote, or else 0."""
    size = np.einsum("jki,jki->ji", residuals, residuals)
    total = size.sum(1, keepdims=True) + np.float32(1e-12)
    unit, size = residuals.reshape(len(size), -1) / np.sqrt(total), size / total
    correlation, noise = unit @ unit.T, np.sqrt(size @ size.T)
    # The more LLMs there are, the more of them look related by chance.
    errors = max(1.5, float(np.sqrt(2 * np.log(len(size)))) - 1)
    unrelated = np.clip(errors * noise, _UNRELATED, _SAME_FAMILY)
    share = np.clip((correlation - unrelated) / (1 - unrelated), 0, 1)
    np.fill_diagonal(share, 0)
    return 1 / (1 + share.sum(1, dtype=float)), correlation * (share > 0)


class _Curves:
    """Nominal curves of the top options on a given ability, improved a few steps at a time."""

    def __init__(self, data: Responses, rule: ObservationRule, ability: PerLLM) -> None:
        option = np.arange(data.n_options.max())[:, None]
        exists, is_key = option < data.n_options, option == data.key
        self.picked = (data.choice[:, None] == option).astype(np.float32)
        self.seen = rule.observed(data.choice).astype(np.float32)
        wrong = rule.wrong(data.choice)
        self.unnamed = wrong[:, None] & ~is_key if wrong.any() else None
        self.absent = np.where(exists, 0, ABSENT).astype(np.float32)
        self.design = np.stack([ability - ability.mean(), np.ones(len(ability))], 1, dtype="f4")
        self.mean = np.stack([is_key, 0 * is_key], dtype="f4")
        counts = np.log(self.picked.sum(0) + 0.5)
        counts = exists * (counts - (counts * exists).sum(0) / data.n_options)
        self.terms = np.stack([is_key, counts], dtype="f4")

    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and residuals. A wrong answer without an option is shared as expected."""
        p = np.tensordot(self.design, self.terms + self.absent * np.array([[[0]], [[1]]], "f4"), 1)
        np.exp(np.minimum(p, 60, out=p), out=p)
        p *= (self.seen / p.sum(1))[:, None]
        residuals = self.picked - p
        if self.unnamed is not None:
            within = p * self.unnamed
            residuals += within / (within.sum(1, keepdims=True) + np.float32(1e-30))
        return p, residuals

    def residuals(self, weight: PerLLM) -> Float[np.ndarray, "llms options items"]:
        """Half Newton steps for each option alone, which cannot overshoot as the others move."""
        precision = np.array([SLOPE_SD, _INTERCEPT_SD], "f4")[:, None, None] ** -2
        weighted = self.design.T * weight.astype(np.float32)
        moments = np.concatenate([weighted * self.design[:, 0], weighted[1:]])
        for _ in range(_STEPS):
            p, residuals = self._cells()
            on_a, on_c = np.tensordot(weighted, residuals, 1) - precision * (self.terms - self.mean)
            aa, ac, cc = 2 * np.tensordot(moments, p * (1 - p), 1)
            aa, cc = aa + precision[0], cc + precision[1]
            step = np.stack([cc * on_a - ac * on_c, aa * on_c - ac * on_a]) / (aa * cc - ac**2)
            self.terms += np.clip(step, -1, 1)
        return self._cells()[1]
