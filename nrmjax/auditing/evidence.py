"""What the fleet's answers say of each item. An LLM's answer counts by its weight."""

import dataclasses
import functools
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import softmax

from nrmjax.auditing.miskeys import BlindCurves, blind_curves
from nrmjax.auditing.votes import USABLE, GroupVotes
from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.data.scored import optionless


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Totals per item.

    Attributes:
        count: The LLMs that answered, unweighted.
        right: Their credit, unweighted.
        groups: The votes of groups of like ability.
    """

    data: Responses
    theta: Float[np.ndarray, " llms"]
    weight: Float[np.ndarray, " llms"]
    curves: BlindCurves
    count: Int[np.ndarray, " items"]
    right: Float[np.ndarray, " items"]
    groups: GroupVotes

    @classmethod
    def of(
        cls, data: Responses, theta: Float[np.ndarray, " llms"], weight: Float[np.ndarray, " llms"]
    ) -> Self:
        answered = data.answered
        groups = GroupVotes.of(data, theta, weight * answered.any(1) if answered.any() else weight)
        curves = blind_curves(data, theta, weight, groups)
        right = marks(data, USABLE.unparsed).credit.sum(0, dtype=float)
        return cls(data, theta, weight, curves, answered.sum(0), right, groups)

    @functools.cached_property
    def votes(self) -> Float[np.ndarray, "items options"]:
        return self.groups.placed.sum(1, dtype=float).T

    @functools.cached_property
    def keyed(self) -> Bool[np.ndarray, " items"]:
        """Items that have options, and so a key that could be wrong."""
        return ~optionless(self.data)

    @functools.cached_property
    def rival_known(self) -> Bool[np.ndarray, " items"]:
        """False where the results say only right or wrong."""
        elsewhere = self.votes.sum(1) - self.groups.half_key.sum(0)
        hidden = self.groups.unplaced.any(0) & (elsewhere < 0.01) & (self.data.n_options > 2)
        return (self.count > 0) & self.keyed & ~hidden

    @functools.cached_property
    def rivals(self) -> tuple[Int[np.ndarray, " items"], Float[np.ndarray, " items"]]:
        """Each item's best distractor, and its score; NaN without an answer or a key."""
        rival, score = self.curves.rivals(self.data.key)
        return rival, np.where((self.count > 0) & self.keyed, score, np.nan)

    @functools.cached_property
    def strong(self) -> Float[np.ndarray, "items options"]:
        """A strong LLM's chance of each option."""
        return softmax(self.curves.logits().astype(float), 1)
