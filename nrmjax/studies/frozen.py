"""New LLMs on frozen items, in the same terms for logistic and nominal models."""

import abc
import functools

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.fitting.placing import Seen
from nrmjax.fitting.result import Fit
from nrmjax.model.base import Model
from nrmjax.model.baselines import Logistic
from nrmjax.model.information import item_information
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.scoring.bank import Bank
from nrmjax.scoring.placement import Placement

Items = Int[np.ndarray, " test"]
_GRID = np.linspace(-6, 6, 481)  # in standard deviations of the fleet's θ
_WIDENING = 2  # of θ's prior against the fleet, as in `score`


def fleet_abilities(model: Model) -> Float[np.ndarray, " abilities"]:
    """The fleet's θ, or 41 evenly spaced quantiles of it."""
    theta = np.asarray(model.ability(), float)
    return theta if len(theta) <= 41 else np.quantile(theta, (np.arange(41) + 0.5) / 41)


class Frozen(abc.ABC):
    """A fit's items, and `new`: other LLMs' answers to the same items."""

    def __init__(self, fit: Fit, new: Responses) -> None:
        self.fit, self.new = fit, new

    @staticmethod
    def of(fit: Fit, new: Responses) -> "Frozen":
        return (_Logistic if isinstance(fit.model, Logistic) else Nominal)(fit, new)

    @abc.abstractmethod
    def information(self) -> Float[np.ndarray, " items"]:
        """Each item's Fisher information about θ, averaged over the fleet."""

    @abc.abstractmethod
    def traits(self, items: Items, seen: Seen = "full") -> Float[np.ndarray, "llms traits"]:
        """θ, then any other traits, from these items. An LLM with no answer gets the prior's."""

    @abc.abstractmethod
    def right(self, traits: np.ndarray, items: Items) -> Float[np.ndarray, "llms test"]:
        """The key's probability."""


class _Logistic(Frozen):
    @property
    def model(self) -> Logistic:
        assert isinstance(self.fit.model, Logistic)
        return self.fit.model

    def information(self) -> Float[np.ndarray, " items"]:
        return self.model.information(fleet_abilities(self.model)).mean(0)

    def traits(self, items: Items, seen: Seen = "full") -> Float[np.ndarray, "llms 1"]:
        """The posterior mean on a grid, since a curve with a floor can have several modes."""
        grid = self.fit.theta.mean() + self.fit.theta.std() * _GRID
        (right, counts), total = marks(self.new), -0.5 * (_GRID / _WIDENING) ** 2
        wrong = counts - right
        for part in np.array_split(items, 1 + len(items) // 512):
            p, q, _ = self.model.right_and_wrong(grid, part)
            total = (
                total + right[:, part] @ np.log(p.T + 1e-30) + wrong[:, part] @ np.log(q.T + 1e-30)
            )
        return softmax(total, 1) @ grid[:, None]

    def right(self, traits: np.ndarray, items: Items) -> Float[np.ndarray, "llms test"]:
        return self.model.right_and_wrong(traits[:, 0], items)[0]


class Nominal(Frozen):
    """Scored as `score` does."""

    @functools.cached_property
    def bank(self) -> Bank:
        return Bank.from_fit(self.fit)

    def information(self) -> Float[np.ndarray, " items"]:
        assert isinstance(self.fit.model, LLMNRM)
        return np.add(*item_information(self.fit.model, fleet_abilities(self.fit.model))).mean(0)

    def traits(self, items: Items, seen: Seen = "full") -> Float[np.ndarray, "llms traits"]:
        new, fleet = self.new.subset(items=items), self.bank.fleet_theta.mean()
        traits = self.bank.items.typical(np.full(new.n_llms, fleet))
        if (some := marks(new, self.bank.rule.unparsed).counts.any(1)).any():
            placed = Placement.of(self.bank, new.subset(llms=some), items, seen)
            traits[:, some] = np.vstack([np.nan_to_num(placed.theta, nan=fleet), placed.traits[1:]])
        return traits.T

    def right(self, traits: np.ndarray, items: Items) -> Float[np.ndarray, "llms test"]:
        frozen = self.bank.items.take(items)
        log_probs = frozen.log_probs(traits.T[:, None], frozen.exists)[:, 0]
        return (np.exp(log_probs) * frozen.is_key[:, None]).sum(0)
