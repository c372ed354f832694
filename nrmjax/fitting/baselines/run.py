"""Fitting the baselines, and a user's own model."""

import numpy as np

from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.fitting.baselines import logistic, trainers
from nrmjax.fitting.descent import Descent
from nrmjax.fitting.estimate import Estimate
from nrmjax.fitting.module import fit_module
from nrmjax.fitting.settings import BINARY, LOGISTIC, TOWERS, FitSettings
from nrmjax.model.base import Design, Model
from nrmjax.model.baselines import Logistic, SignalDetection, distractor_shares
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.fleet.linking import Blocks, is_scattered
from nrmjax.model.fleet.relatives import Kinship
from nrmjax.model.observation import ObservationRule
from nrmjax.progress import Tick

_UNLIKE = 0.5  # logits between the mean ease of two LLMs' items
_WEAK_LINK = 0.3  # the stiffness of the softest mode, which is 1 on a rectangle


def fit_baseline(
    data: Responses, settings: FitSettings, rule: ObservationRule, tick: Tick
) -> tuple[Model, Estimate]:
    model, descent, design = settings.model, settings.descent(data, tick), Design.of(data)
    if not isinstance(model, str):
        return fit_module(model, data, rule, descent)
    if descent.settle:
        _refuse_unlike_items(model, data, rule)
    if descent.settle and model in LOGISTIC:
        given = descent if settings.optimizer else None
        steps = logistic.MAX_STEPS if given or settings.max_steps is None else settings.max_steps
        how = steps, settings.tolerance, tick, given
        estimate = logistic.fit_logistic(data, rule, LOGISTIC[model], *how)
    else:
        estimate = _train(model, data, rule, descent)
    if model == "sd-ir":
        return SignalDetection.from_parameters(design, estimate.parameters), estimate
    shares = {"distractors": distractor_shares(data)}
    return Logistic.from_parameters(design, estimate.parameters | shares), estimate


def _refuse_unlike_items(name: str, data: Responses, rule: ObservationRule) -> None:
    """A baseline has one prior for all items, and so charges hard ones to their takers."""
    seen = rule.observed(data.choice)
    if Blocks.of(marks(data, rule.unparsed)).answers.shape[1] == 1 or is_scattered(seen):
        return
    fleet, _, rasch, *_ = measure_fleet(data, rule, Kinship.unrelated(data.n_llms))
    ease = 0 if fleet.ease is None else seen @ fleet.ease / np.maximum(seen.sum(1), 1)
    if np.ptp(ease) > _UNLIKE or rasch.stiffness[0] < _WEAK_LINK:
        raise InputError(
            f"The model {name!r} cannot rank these LLMs: groups of them answered different items, "
            "and it would take the groups' items to be equally hard. Use the default model, which "
            "links the groups, or keep only the items that all answered."
        )


def trainer_for(name: str, *, priors: bool) -> trainers.Trainer:
    if name in LOGISTIC:
        return trainers.LogisticTrainer(LOGISTIC[name])
    if name in TOWERS:
        return trainers.TowerTrainer(name)
    return (trainers.BetaTrainer if name == "beta3-irt" else trainers.SignalTrainer)(priors=priors)


def _train(name: str, data: Responses, rule: ObservationRule, descent: Descent) -> Estimate:
    estimate = trainers.train(trainer_for(name, priors=descent.settle), data, rule, descent)
    if descent.settle and name in BINARY:
        values = estimate.parameters
        theta, slope = values["theta"], values["slope"]
        centre, spread = theta.mean(), np.maximum(theta.std(), 1e-6)
        values["theta"], values["slope"] = (theta - centre) / spread, slope * spread
        values["intercept"] = values["intercept"] + slope * centre
    return estimate
