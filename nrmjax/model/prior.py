"""The prior of the default fit, as an explicit value."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float

from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.errors import InputError
from nrmjax.model.fleet.facts import Fleet
from nrmjax.model.fleet.relatives import SLOPE_SD
from nrmjax.model.gauge import Unconstrained

TETHER = 10.0
# κ per logit. A steeper gate is a switch, through which θ would slip its tether and tell equal LLMs
# apart. Past it the prior of log κ stiffens, by this much for each answer.
_STEEPEST_GATE, _GATE_STIFFNESS = 4.0, 0.03


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prior:
    """Normal priors on every parameter. With e = onehot(key) − 1/K for an item of K options:

        θ ~ N(t, 1 / (tether · v)), or N(0, 1) if `tether` is 0
        a ~ N(slope_mean · e, slope_sd²)
        c ~ N((intercept_mean + ease) · e + position_mean, intercept_sd²)
        log s ~ N(0, sharpness_sd²)      δ ~ N(0, position_bias_sd²)     ρ ~ N(0, fallback_sd²)
        w0 ~ N(gate_intercept_mean, gate_intercept_sd²)    log κ ~ N(0, gate_slope_sd²)

    t is the LLM's ability by right and wrong alone, and v its precision, both in units of θ.
    `ease` is 0 unless groups of LLMs answered blocks of items that differ in difficulty.
    Unless it is given a prior, `fit` chooses the terms of a and c and `probability_weight` from the
    data. To change one value, use `dataclasses.replace(fit.prior, slope_sd=1.0)`.

    Attributes:
        position_mean: The appeal that each position has for all LLMs; 0 where not given.
        probability_weight: The number of choices that one probability vector counts as.
        tether: How many times more θ's prior counts right and wrong than the likelihood does.
        accuracy_pull: The θ of an LLM at chance is drawn to t with this many times v more.
        sharpness_floor: Below this s, the prior of an LLM that gives choices stiffens, so that
            guessing counts against its θ. For probabilities the floor is a fifth of it. Like
            `accuracy_pull`, it is of use only without a tether, and 0 turns it off.
        fleet: t, v, `ease` and each LLM's weight. `fit` always takes them from the answers.
    """

    slope_mean: float = 0.8
    slope_sd: float = 0.6
    intercept_mean: float = 1.5
    intercept_sd: float = 1.5
    position_mean: tuple[float, ...] = ()
    sharpness_sd: float = 0.3
    position_bias_sd: float = 1.0
    fallback_sd: float = 1.0
    gate_intercept_mean: float = -2.0
    gate_intercept_sd: float = 1.5
    gate_slope_sd: float = 0.5
    probability_weight: float = 7.0
    accuracy_pull: float = 0.0
    sharpness_floor: float = 0.0
    tether: float = TETHER
    if TYPE_CHECKING:
        fleet: Fleet | None = None
    else:  # not a field, so that priors compare, print and convert to JSON as their numbers alone
        fleet: dataclasses.InitVar[Fleet | None] = None

    def __post_init__(self, fleet: Fleet | None) -> None:  # pyright: ignore
        object.__setattr__(self, "fleet", fleet)
        for name in _FIELDS:
            given, several = getattr(self, name), name == "position_mean"
            try:
                values = tuple(map(float, given if several else [given]))
            except (TypeError, ValueError):
                values = (math.nan,)
            object.__setattr__(self, name, values if several else values[0])
            if not all(map(math.isfinite, values)) or len(values) > MAX_OPTIONS:
                raise InputError(f"The prior's {name} is {given}. It must be finite.")
            if name.endswith(("_sd", "_weight")) and values[0] <= 0:
                raise InputError(f"The prior's {name} is {given}. It must be above 0.")
            if name.endswith(("_pull", "_floor", "tether")) and values[0] < 0:
                raise InputError(f"The prior's {name} is {given}. It must be 0 or more.")

    # What follows serves the rest of the package, and is not public.

    @property
    def measured(self) -> Fleet:
        assert self.fleet is not None, "this prior has not been given a fleet"
        return self.fleet

    def on(self, fleet: Fleet) -> Self:
        """These numbers with this fleet. They are not checked again, so they may be traced."""
        return _unflatten(None, [*(getattr(self, name) for name in _FIELDS), fleet])  # pyright: ignore

    def about(self, fleet: Fleet) -> Self:
        """These numbers for another fleet. If they have had one, θ keeps its unit."""
        scale = (self.fleet or fleet).scale
        return dataclasses.replace(self, fleet=dataclasses.replace(fleet, scale=scale))

    def stretched(self, factor: float, *, slopes: bool) -> Self:
        """For θ ÷ `factor`. With `slopes` it is the same prior; without, its numbers are kept."""
        fleet = dataclasses.replace(self.measured, scale=self.measured.scale * factor)
        factor = factor if slopes else 1
        return dataclasses.replace(
            self, fleet=fleet, slope_mean=self.slope_mean * factor, slope_sd=self.slope_sd * factor
        )

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"fleet": self.fleet and self.fleet.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fleet = stored.get("fleet") and Fleet.from_json(stored["fleet"])
        values: Any = stored | {"fleet": fleet}
        return cls(**values)

    def for_items(self, xp: Any = np) -> "ItemPrior":
        return ItemPrior(
            xp.array([self.slope_mean, self.intercept_mean]),
            xp.array([self.slope_sd, self.intercept_sd]),
            xp.array([*self.position_mean, *[0.0] * (MAX_OPTIONS - len(self.position_mean))]),
            xp.array(self.probability_weight),
        )

    def item_mean(self, design: Any, width: int, xp: Any = np) -> Float[Any, "2 options items"]:
        """Of the slopes and the intercepts, for the items of a `Design` or of `Responses`."""
        option = np.arange(width)[:, None]
        facts = option == design.key[None], option < design.n_options[None], design.positional
        return self.for_items(xp).mean(*facts, self.measured.ease)

    def for_llms(self, xp: Any = np, fraction: float = 1.0) -> "LLMPrior":
        # `fraction` is the share of the items in use, with which the tether keeps pace.
        fleet, weight = self.measured, self.measured.weight
        count, amount = fleet.choices + fleet.vectors, fleet.amount(self.probability_weight)
        share = fleet.share(self.probability_weight, xp)
        centre = (fleet.rasch - (share * fleet.rasch).sum()) / fleet.scale
        # Freer slopes let the LLMs drift further from t, so the tether grows with their variance.
        freedom = xp.maximum(self.slope_sd / (SLOPE_SD * fleet.scale), 1) ** 2
        strength = self.tether * freedom + self.accuracy_pull * fleet.at_chance
        tether = fraction * strength * amount / xp.maximum(count, 1) * fleet.information
        tether = tether * fleet.scale**2
        total = tether + ((self.tether == 0) | (count == 0))
        normals = {
            "theta": (centre * tether / total, weight * total),
            "sharpness": (0.0, weight / self.sharpness_sd**2),
            "position_bias": (0.0, weight / self.position_bias_sd**2),
            "fallback": (0.0, weight / self.fallback_sd**2),
            "gate_intercept": (self.gate_intercept_mean, 1 / self.gate_intercept_sd**2),
            "gate_slope": (0.0, 1 / self.gate_slope_sd**2),
        }
        strict = fleet.choices / xp.maximum(amount, 1) * (1 - fleet.at_chance)
        floor = xp.log(self.sharpness_floor * (0.2 + 0.8 * strict) + 1e-30)
        ceiling = xp.where(self.tether > 0, xp.log(_STEEPEST_GATE * fleet.scale), np.inf)
        stiffness = fraction * weight * amount
        walls = {
            "sharpness": (floor, np.inf, stiffness),
            "gate_slope": (-np.inf, ceiling, _GATE_STIFFNESS * stiffness.sum()),
        }
        return LLMPrior(
            normals, walls, weight * tether, centre, share, xp.asarray(self.tether == 0)
        )


_FIELDS = [field.name for field in dataclasses.fields(Prior)]


def _unflatten(_: None, leaves: Any) -> Prior:
    prior = object.__new__(Prior)  # traced values cannot be checked
    for name, value in zip([*_FIELDS, "fleet"], leaves, strict=True):
        object.__setattr__(prior, name, value)
    return prior


jax.tree_util.register_pytree_node(
    Prior, lambda prior: ([getattr(prior, name) for name in (*_FIELDS, "fleet")], None), _unflatten
)


class LLMPrior(NamedTuple):
    """The LLMs' part of a `Prior`. Each LLM's terms are multiplied by its weight.

    Attributes:
        normals: The mean and the precision of each unconstrained parameter.
        walls: For some of them, two bounds, and the precision that is added outside those.
        tether: The part of θ's precision that draws it to `centre`.
        centre: t, in units of θ.
        share: Each LLM's part in the gauge's means.
        scaled: Whether the gauge gives θ variance 1, for want of a tether.
    """

    normals: dict[str, tuple[Any, Any]]
    walls: dict[str, tuple[Any, Any, Any]]
    tether: Float[Any, " llms"]
    centre: Float[Any, " llms"]
    share: Float[Any, " llms"]
    scaled: Bool[Any, ""]

    def log_prob(self, values: Unconstrained, xp: Any = np) -> Float[Any, ""]:
        """Up to a constant."""
        total = 0.0
        for name, x in values.items():
            mean, precision = (xp.broadcast_to(term, x.shape) for term in self.normals[name])
            total -= 0.5 * (precision * (x - mean) ** 2).sum()
            if name in self.walls:
                low, high, stiffness = (xp.broadcast_to(term, x.shape) for term in self.walls[name])
                total -= 0.5 * (stiffness * (x - xp.clip(x, low, high)) ** 2).sum()
        return total


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ItemPrior:
    """The items' part of a `Prior`, as arrays (NumPy or JAX): slopes first, then intercepts."""

    key_mean: Float[Any, " 2"]
    sd: Float[Any, " 2"]
    position_mean: Float[Any, " 26"]
    probability_weight: Float[Any, ""]

    def mean(
        self,
        is_key: Bool[Any, "options items"],
        exists: Bool[Any, "options items"],
        positional: Bool[Any, " items"],
        ease: Float[Any, " items"] | None,
    ) -> Float[Any, "2 options items"]:
        """It sums to zero over each item's options, and is 0 in padding."""
        position = self.position_mean[: len(is_key), None] * positional[None]
        position = position if ease is None else position + is_key * ease[None]
        only_intercepts = np.array([0, 1], np.float32)[:, None, None]
        mean = self.key_mean[:, None, None] * is_key[None] + only_intercepts * position[None]
        mean = mean * exists[None]
        return mean - exists[None] * mean.sum(1, keepdims=True) / exists.sum(0)[None, None]

    @property
    def precision(self) -> Float[Any, "2 1 1"]:
        return self.sd[:, None, None] ** -2

    def log_prob(
        self, items: Float[Any, "2 options items"], mean: Float[Any, "2 options items"]
    ) -> Float[Any, " items"]:
        """Up to a constant."""
        return -0.5 * (self.precision * (items - mean) ** 2).sum((0, 1))
