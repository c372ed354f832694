"""What plain counting says of each LLM: the starting point of a fit, and a check on it."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from nrmjax.data.responses import Responses
from nrmjax.models.observation import ObservationRule


@dataclasses.dataclass(frozen=True)
class Tally:
    """Counts per LLM.

    Attributes:
        choices: How many of its observations are single answers.
        vectors: How many are probability vectors.
        theta: Its accuracy, less that of the fleet on the same items, standardised.
        theta_variance: The sampling variance of that.
        skill: Cohen's kappa against the key: 1 if perfect, and 0 at chance, whatever the LLM's
            favourite letter.
    """

    choices: Int[np.ndarray, " llms"]
    vectors: Int[np.ndarray, " llms"]
    theta: Float[np.ndarray, " llms"]
    theta_variance: Float[np.ndarray, " llms"]
    skill: Float[np.ndarray, " llms"]

    @classmethod
    def of(cls, data: Responses, rule: ObservationRule) -> "Tally":
        seen, right = rule.observed(data.choice), data.correct
        count, vectors = seen.sum(1), data.has_probs.sum(1)
        accuracy = (right.sum(1) + 0.5) / (count + 1)
        ease = right.sum(0) / np.maximum(seen.sum(0), 1)
        width, guess = int(data.n_options.max()), 1 / data.n_options
        chance, offered = np.zeros(data.n_llms), accuracy.copy()
        for j in np.flatnonzero(count):
            offered[j], chance[j] = ease @ seen[j] / count[j], guess @ seen[j] / count[j]
            placed = (data.choice[j] >= 0) & data.positional
            picks = np.bincount(data.choice[j, placed], minlength=width)
            keys = np.bincount(data.key[placed], minlength=width)
            # Where the key is nearly always one letter, picking that letter is no sign of guessing.
            if placed.sum() == count[j] and keys.max() < 0.6 * count[j]:
                chance[j] = max(chance[j], picks @ keys / count[j] ** 2)
        share, lead = shares(count), accuracy - offered
        lead = np.where(count > 0, lead - share @ lead, 0)
        spread = max(share @ lead**2, 1e-12)
        variance = accuracy * (1 - accuracy) / (count + 1) / spread
        skill = (accuracy - chance) / (1 - chance)
        return cls(count - vectors, vectors, lead / np.sqrt(spread), variance, skill)

    @property
    def count(self) -> Int[np.ndarray, " llms"]:
        return self.choices + self.vectors

    @property
    def starting_theta(self) -> Float[np.ndarray, " llms"]:
        """`theta`, unless every accuracy is the same."""
        return self.theta if self.theta.std() > 0.01 else np.linspace(1, -1, len(self.theta))

    @property
    def at_chance(self) -> Float[np.ndarray, " llms"]:
        """1 for an LLM at or below chance, fading to nothing a quarter of the way to perfect."""
        return np.exp(-((np.maximum(self.skill, 0) / 0.1) ** 2)) * (self.count > 0)


def shares(amount: np.ndarray) -> Float[np.ndarray, " llms"]:
    """Equal for LLMs with at least half as much data as the best covered; less below that."""
    weight = np.minimum(1, 2 * amount / amount.max())
    return weight / weight.sum()
