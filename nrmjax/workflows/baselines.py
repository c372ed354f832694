"""Fitting the baselines, and a user's own model."""

import numpy as np

from nrmjax.data.progress import Tick
from nrmjax.data.responses import Responses
from nrmjax.fitting import adam
from nrmjax.fitting.baselines import logistic
from nrmjax.fitting.baselines.binary import BetaTrainer, LogisticTrainer, TowerTrainer
from nrmjax.fitting.baselines.blocks import Trainer, Training
from nrmjax.fitting.baselines.options import SignalTrainer
from nrmjax.fitting.estimate import Estimate
from nrmjax.models.base import Design, Model
from nrmjax.models.baselines import Logistic, SignalDetection, distractor_shares
from nrmjax.models.observation import ObservationRule
from nrmjax.workflows.settings import BINARY, LOGISTIC, TOWERS, Settings


def fit_baseline(
    data: Responses, settings: Settings, rule: ObservationRule, tick: Tick
) -> tuple[Model, Estimate]:
    model, settle, design = settings.model, settings.recipe == "default", Design.of(data)

    def limit(to_converge: int) -> int:
        given = settings.max_steps
        return given if given is not None else to_converge if settle else adam.STEPS

    if not isinstance(model, str):
        steps = limit(adam.MAX_STEPS)
        found = adam.fit_module(model, data, rule, steps=steps, settle=settle, tick=tick)
        return found.variables, Estimate({}, 0.0, *found[1:])
    if settle and model in LOGISTIC:
        how = limit(logistic.MAX_STEPS), settings.tolerance, tick
        estimate = logistic.fit_logistic(data, rule, LOGISTIC[model], *how)
    else:
        estimate = _train(model, data, rule, limit(adam.MAX_STEPS), settle, tick)
    if model == "sd-ir":
        return SignalDetection.from_parameters(design, estimate.parameters), estimate
    shares = {"distractors": distractor_shares(data)}
    return Logistic.from_parameters(design, estimate.parameters | shares), estimate


def trainer_for(name: str, *, priors: bool) -> Trainer:
    if name in LOGISTIC:
        return LogisticTrainer(LOGISTIC[name])
    if name in TOWERS:
        return TowerTrainer(name)
    return BetaTrainer(priors) if name == "beta3-irt" else SignalTrainer(priors)


def _train(
    name: str, data: Responses, rule: ObservationRule, steps: int, settle: bool, tick: Tick
) -> Estimate:
    problem = Training(trainer_for(name, priors=settle), data, rule)
    arguments = problem.objective, problem.variables, problem.inputs
    found = adam.descend(*arguments, work=problem.work, steps=steps, settle=settle, tick=tick)
    values = problem.values(found.variables)
    if settle and name in BINARY:
        theta, slope = values["theta"], values["slope"]
        centre, spread = theta.mean(), np.maximum(theta.std(), 1e-6)
        values["theta"], values["slope"] = (theta - centre) / spread, slope * spread
        values["intercept"] = values["intercept"] + slope * centre
    return Estimate(values, 0.0, *found[1:])
