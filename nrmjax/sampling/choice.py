"""Which posterior the arguments of `sample` and `numpyro_model` ask for."""

import dataclasses
from typing import Any

import numpy as np

from nrmjax.data.credit import mostly_vectors
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.fitting.pilot import default_tether, first_prior
from nrmjax.fitting.result import Fit
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.llm_nrm import LLMNRM, VARIANTS
from nrmjax.model.observation import ObservationRule
from nrmjax.model.posterior import with_fleet
from nrmjax.model.prior import Prior
from nrmjax.sampling.models.spec import Spec
from nrmjax.sampling.modes import blank_prior, estimated_weight


@dataclasses.dataclass(frozen=True)
class Choice:
    """See `sample`. Each argument is honoured or refused."""

    source: Responses | Fit
    recipe: str | None = None
    prior: Prior | None = None
    model: str = "llm-nrm"
    gate: bool | None = None
    unparsed: Any = None
    theta_prior: Any = None
    probability_weight: float | None = None

    def __post_init__(self) -> None:
        source, weight = self.source, self.probability_weight
        if not isinstance(source, Responses | Fit):
            raise InputError(f"Expected Responses or a Fit, not {type(source).__name__}.")
        for fine, problem in (
            (self.recipe in (None, "default", "paper"), "recipe is 'default' or 'paper'"),
            (self.model in list(VARIANTS), f"model must be one of {', '.join(VARIANTS)}"),
            (isinstance(self.gate, bool | np.bool_ | None), "gate is True, False or None"),
            (not self.gate or self.model not in ("no-gate", "bock"), "this model has no gate"),
            (isinstance(self.prior, Prior | None), "prior is a nrmjax.Prior"),
            (not (self.plain and self.prior), "the plain model samples its own prior"),
            (self.plain or weight is None, "probability_weight is for recipe='paper'"),
        ):
            if not fine:
                raise InputError(f"Cannot sample with these settings: {problem}.")
        if isinstance(source, Fit):
            self._check_fit(source)

    @property
    def plain(self) -> bool:
        own = isinstance(self.source, Fit) and self.source.settings.get("recipe")
        return (self.recipe or own) == "paper"

    def spec(self, observe: bool = True) -> Spec:
        data, prior, gate = self.source, self.prior, self.gate
        switches = VARIANTS[self.model]
        unparsed = self.unparsed or (prior.fleet.unparsed if prior and prior.fleet else "wrong")
        if isinstance(data, Fit):
            assert isinstance(data.model, LLMNRM)
            switches, unparsed = data.model.switches, data.observation_rule.unparsed
            data, prior = data.responses, data.prior
        elif gate is None:
            gate = switches.gate and mostly_vectors(data)
        rule, weight = ObservationRule(unparsed).check(), self.probability_weight
        if self.plain:
            if weight is None and observe:
                weight = estimated_weight(data, rule, switches._replace(gate=False))
            prior = blank_prior(data.n_llms, 1 if weight is None else weight)
        elif prior is None:
            fleet = measure_fleet(data, rule).fleet
            prior = first_prior(data, rule, fleet, default_tether(data, rule))
        switches = switches if gate is None else switches._replace(gate=bool(gate))
        prior = with_fleet(prior, data, unparsed)
        return Spec(data, rule, switches, prior, self.plain, self.theta_prior)

    def _check_fit(self, fit: Fit) -> None:
        gate = None if self.plain else self.gate
        if (self.model, self.unparsed, gate) != ("llm-nrm", None, None):
            raise InputError("A fit settles model, gate and unparsed. Drop them, or give its data.")
        if not isinstance(fit.model, LLMNRM):
            name = fit.settings.get("model", type(fit.model).__name__)
            reason = f"is of the model {name!r}, and only the LLM-NRM family can be sampled"
        elif fit.prior is None and not self.plain:
            reason = "used the paper's recipe, so it has no default posterior"
        elif fit.model.offsets is not None:
            reason = "has an ability per benchmark, and `sample` has one ability per LLM"
        elif "anchor" in fit.settings:
            reason = "is on another fit's scale, and `sample` centres θ on its own fleet"
        else:
            return
        raise InputError(f"This fit {reason}. Give its responses, or a default fit of them.")
