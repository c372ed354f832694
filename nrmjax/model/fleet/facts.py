"""`Fleet`: all that the default prior takes from the answers."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nrmjax.data.credit import Unparsed, counts, marks, repeated
from nrmjax.data.responses import Responses
from nrmjax.errors import warn
from nrmjax.model.fleet import linking
from nrmjax.model.fleet.rasch import MODES, PerLLM, Rasch, Sheet, fit_rasch
from nrmjax.model.fleet.relatives import Kinship, find_relatives
from nrmjax.model.fleet.sample import even_sample
from nrmjax.model.fleet.tally import Tally, shares
from nrmjax.model.observation import ObservationRule

# Relatives are found on this many items for each LLM, or this many answers if that is more.
_KINSHIP_SAMPLE = 1000, 100_000
_STIFF, _MOST_MODES = 0.25, 768  # modes are sought until one is this near the diagonal's stiffness
_LOGITS = 1.4  # of t, for each of the log-odds of accuracy, on items that vary by about 1.5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fleet:
    """What the answers say before any fit of the LLM-NRM.

    Attributes:
        kinship: Weights and relatives.
        rasch: t, the Rasch ability in logits.
        information: v = Σ p (1 − p) in that fit.
        choices: The number of single answers, or means of repeats.
        vectors: The number of probability vectors.
        at_chance: 1 for an LLM at or below chance, and 0 for one clearly above.
        regression: Above 0 for an LLM whose answers decided which items others took.
        scale: The logits in one unit of θ.
        ease: How much easier than the bank each item's block is; None if the blocks are alike.
        unparsed: The rule under which all this was counted.
        anchor: The factor and the shift that put θ on another fit's scale.
        n_modes: How many soft modes the Rasch fit had to seek.
    """

    kinship: Kinship
    rasch: PerLLM
    information: PerLLM
    choices: PerLLM
    vectors: PerLLM
    at_chance: PerLLM
    regression: PerLLM
    scale: Any
    ease: Float[Any, " items"] | None = None
    unparsed: Unparsed = dataclasses.field(default="wrong", metadata={"static": True})
    anchor: tuple[float, float] = dataclasses.field(default=(1.0, 0.0), metadata={"static": True})
    n_modes: int = dataclasses.field(default=MODES, metadata={"static": True})

    @property
    def weight(self) -> PerLLM:
        return self.kinship.weight

    @property
    def starting_theta(self) -> PerLLM:
        """t in units of θ, unless every t is the same."""
        theta = (self.rasch - self.share(1.0) @ self.rasch) / self.scale
        return theta if theta.std() > 0.01 else np.linspace(0.01, -0.01, len(theta))

    def amount(self, probability_weight: Any) -> PerLLM:
        """Each LLM's answers, counted in choices."""
        return self.choices + self.vectors * probability_weight

    def share(self, probability_weight: Any, xp: Any = np) -> PerLLM:
        """Each LLM's part in a mean over the fleet."""
        share = self.weight * shares(self.amount(probability_weight), xp)
        return share / share.sum()

    @property
    def least_scale(self) -> float:
        """A typical error of t. A fleet whose spread is less is not stretched to fill the scale."""
        return float(np.median(self.information[self.choices + self.vectors > 0]) ** -0.5)

    def reweighted(self, data: Responses, weights: Float[Array, "#llms #items"]) -> Self:
        """With the tether taken from these answers, each counted by its weight. It is pure."""
        sheet = Sheet.of(data, self.unparsed, self.weight, self.regression, weights)
        found = fit_rasch.function(self.n_modes, sheet)
        seen = counts(data.choice, self.unparsed) * weights
        vector = False if data.probs is None else ~jnp.isnan(data.probs[..., 0]) & ~repeated(data)
        vectors = (seen * vector).sum(1)
        changes = {"choices": seen.sum(1) - vectors, "vectors": vectors}
        return dataclasses.replace(
            self, rasch=found.ability, information=found.information, **changes
        )

    def to_json(self) -> dict[str, Any]:
        values = vars(self) | self.kinship._asdict()
        return {name: np.asarray(x).tolist() for name, x in values.items() if name != "kinship"}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values: Any = {k: np.array(x) if isinstance(x, list) else x for k, x in stored.items()}
        values["anchor"] = tuple(stored["anchor"])
        return cls(Kinship(*(values.pop(name) for name in Kinship._fields)), **values)


class Measured(NamedTuple):
    """A fleet, with what its errors need of the Rasch fit and of who answered what."""

    fleet: Fleet
    sheet: Sheet
    rasch: Rasch
    blocks: linking.Blocks
    selection: linking.Selection


def measure_fleet(
    data: Responses, rule: ObservationRule, kinship: Kinship | None = None
) -> Measured:
    """The fleet's scale is the spread of its Rasch abilities."""
    if kinship is None:
        sample = data.subset(items=even_sample(data, rule, *_KINSHIP_SAMPLE))
        kinship = find_relatives(sample, rule)
    marked = marks(data, rule.unparsed)
    blocks, tally = linking.Blocks.of(marked), Tally.of(data, marked)
    selection = linking.find_selection(marked, blocks, data.benchmark)
    rough = linking.rough_ability(marked) if linking.is_scattered(marked.counts) else None
    item_variance = float(np.nanvar(marked.accuracy(0)))
    del marked  # on a large fleet it is the largest array of the fit
    sheet = Sheet.of(data, rule.unparsed, kinship.weight, selection.regression)
    n_modes = MODES
    while True:
        rasch = jax.device_get(fit_rasch(n_modes, sheet))
        enough = rasch.converged and np.abs(1 - rasch.stiffness).min() < _STIFF
        if enough or n_modes >= min(data.n_llms, _MOST_MODES):
            break
        n_modes *= 4
    if not rasch.converged:
        warn("The Rasch fit to which θ is tethered did not converge, so θ may be off.")
    ability, information = (np.asarray(x, float) for x in (rasch.ability, rasch.information))
    if rough is not None:
        # All then took items of one kind, so single answers tell too. The errors stay as wide.
        ability = _LOGITS * (rough - np.average(rough, weights=kinship.weight))
    fleet = Fleet(
        kinship=kinship,
        rasch=ability,
        information=information,
        choices=1.0 * tally.choices,
        vectors=1.0 * tally.vectors,
        at_chance=tally.at_chance,
        regression=selection.regression,
        scale=1.0,
        ease=linking.block_ease(item_variance, blocks, ability, kinship.weight, data.n_options),
        unparsed=rule.unparsed,
        n_modes=n_modes,
    )
    share = fleet.share(1.0)
    spread = np.sqrt(share @ (ability - share @ ability) ** 2)
    fleet = dataclasses.replace(fleet, scale=max(float(spread), fleet.least_scale))
    return Measured(fleet, sheet, rasch, blocks, selection)
