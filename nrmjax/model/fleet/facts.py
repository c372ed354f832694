"""`Fleet`: all that the default prior takes from the answers, as arrays with one entry per LLM."""

import dataclasses
from typing import Any, Literal, Self

import jax
import numpy as np
from jaxtyping import Float

from nrmjax.data.responses import Responses
from nrmjax.model.fleet.rasch import Rasch, fit_rasch
from nrmjax.model.fleet.relatives import Kinship, find_relatives
from nrmjax.model.fleet.sample import even_sample
from nrmjax.model.fleet.tally import Tally, shares
from nrmjax.model.observation import ObservationRule

PerLLM = Float[Any, " llms"]

# Relatives are found on this many items for each LLM, or this many answers if that is more.
_KINSHIP_SAMPLE = 1000, 100_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fleet:
    """What the answers say of each LLM before any fit of the LLM-NRM.

    Attributes:
        kinship: Weights and relatives.
        rasch: t, the Rasch ability in logits.
        information: v = Σ p (1 − p) in that fit.
        choices: The number of single answers.
        vectors: The number of probability vectors.
        samples: The most choices that one of its vectors can count as, on average.
        at_chance: 1 for an LLM at or below chance, and 0 for one clearly above.
        scale: The logits in one unit of θ.
        unparsed: The rule under which all this was counted.
    """

    kinship: Kinship
    rasch: PerLLM
    information: PerLLM
    choices: PerLLM
    vectors: PerLLM
    samples: PerLLM
    at_chance: PerLLM
    scale: Any
    unparsed: Literal["omit", "wrong"] = dataclasses.field(metadata={"static": True})

    @property
    def weight(self) -> PerLLM:
        return self.kinship.weight

    @property
    def gives_probabilities(self) -> bool:
        return bool(self.weight @ (self.vectors - self.choices) > 0)

    @property
    def starting_theta(self) -> PerLLM:
        """t in units of θ, unless every t is the same."""
        theta = (self.rasch - self.share(1.0) @ self.rasch) / self.scale
        return theta if theta.std() > 0.01 else np.linspace(0.01, -0.01, len(theta))

    def amount(self, probability_weight: Any, xp: Any = np) -> PerLLM:
        """Each LLM's answers, counted in choices."""
        return self.choices + self.vectors * xp.minimum(self.samples, probability_weight)

    def share(self, probability_weight: Any, xp: Any = np) -> PerLLM:
        """Each LLM's part in a mean over the fleet."""
        share = self.weight * shares(self.amount(probability_weight, xp), xp)
        return share / share.sum()

    @property
    def least_scale(self) -> float:
        """A typical error of t. A fleet whose spread is less is not stretched to fill the scale."""
        return float(np.median(self.information[self.choices + self.vectors > 0]) ** -0.5)

    def to_json(self) -> dict[str, Any]:
        values = vars(self) | self.kinship._asdict()
        return {name: np.asarray(x).tolist() for name, x in values.items() if name != "kinship"}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values: Any = {k: np.array(x) if isinstance(x, list) else x for k, x in stored.items()}
        return cls(Kinship(*(values.pop(name) for name in Kinship._fields)), **values)


def measure_fleet(
    data: Responses, rule: ObservationRule, kinship: Kinship | None = None
) -> tuple[Fleet, Rasch]:
    """The fleet, with its Rasch spread as the scale, and the Rasch fit, which the errors need."""
    if kinship is None:
        sample = data.subset(items=even_sample(data, rule, *_KINSHIP_SAMPLE))
        kinship = find_relatives(sample, rule)
    rasch, tally = fit_rasch(data, rule, kinship.weight), Tally.of(data, rule)
    counts = 1.0 * tally.choices, 1.0 * tally.vectors, tally.samples
    fleet = Fleet(
        kinship, rasch.ability, rasch.information, *counts, tally.at_chance, 1.0, rule.unparsed
    )
    share = fleet.share(1.0)
    spread = np.sqrt(share @ (fleet.rasch - share @ fleet.rasch) ** 2)
    return dataclasses.replace(fleet, scale=max(float(spread), fleet.least_scale)), rasch
