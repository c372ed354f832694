"""What plain counting says of each LLM: the starting point of a fit, and a check on it."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Real

from nrmjax.data import credit
from nrmjax.data.responses import Responses
from nrmjax.data.scored import optionless


@dataclasses.dataclass(frozen=True)
class Tally:
    """Counts per LLM.

    Attributes:
        choices: How many of its observations are single answers.
        vectors: How many are probability vectors.
        theta: Its accuracy, less that of the fleet on the same items, standardised.
        skill: Cohen's kappa against the key: 1 if perfect, and 0 at chance, whatever the LLM's
            favourite letter. It is over the items that have a chance level; NaN if none has.
    """

    choices: Int[np.ndarray, " llms"]
    vectors: Int[np.ndarray, " llms"]
    theta: Float[np.ndarray, " llms"]
    skill: Float[np.ndarray, " llms"]

    @classmethod
    def of(cls, data: Responses, marked: credit.Marks) -> "Tally":
        right, seen = marked
        count, vectors = seen.sum(1), credit.vectors(data).sum(1)
        accuracy = (right.sum(1) + 0.5) / (count + 1)
        ease = right.sum(0) / np.maximum(seen.sum(0), 1)
        keyed = ~optionless(data)
        offered, skill = accuracy.copy(), np.full(data.n_llms, np.nan)
        for j in np.flatnonzero(count).tolist():
            offered[j] = ease @ seen[j] / count[j]
            skill[j] = _skill(data, j, seen[j] & keyed, right[j])
        share, lead = shares(count), accuracy - offered
        lead = np.where(count > 0, lead - share @ lead, 0)
        theta = lead / np.sqrt(max(share @ lead**2, 1e-12))
        return cls(count - vectors, vectors, theta, skill)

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
        return np.nan_to_num(np.exp(-((np.maximum(self.skill, 0) / 0.1) ** 2)))


def _skill(data: Responses, llm: int, items: np.ndarray, right: np.ndarray) -> float:
    choice, key, width = data.choice[llm][items], data.key[items], int(data.n_options.max())
    if not key.size:
        return np.nan
    chance, keys = np.mean(1 / data.n_options[items]), np.bincount(key, minlength=width)
    # Where the key is nearly always one letter, picking that letter is no sign of guessing.
    if data.positional[items].all() and keys.max() < 0.6 * key.size:
        chance = max(chance, np.bincount(choice[choice >= 0], minlength=width) @ keys / key.size**2)
    return float(((right[items].sum() + 0.5) / (key.size + 1) - chance) / (1 - chance))


def shares(amount: Real[Any, " llms"], xp: Any = np) -> Float[Any, " llms"]:
    """Equal for LLMs with at least half as much data as the best covered; less below that."""
    weight = xp.minimum(1, 2 * amount / amount.max())
    return weight / weight.sum()
