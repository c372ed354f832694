"""Fitting the baselines, and a user's own model."""

import difflib

import numpy as np

import nrmjax
from nrmjax.data.errors import InputError, warn
from nrmjax.data.progress import Tick
from nrmjax.data.responses import Responses
from nrmjax.fitting import adam, default, paper
from nrmjax.fitting.baselines import logistic
from nrmjax.fitting.baselines.binary import BetaTrainer, LogisticTrainer, TowerTrainer
from nrmjax.fitting.baselines.blocks import Trainer, Training
from nrmjax.fitting.baselines.options import SignalTrainer
from nrmjax.fitting.estimate import Estimate
from nrmjax.models.base import Design, Model
from nrmjax.models.baselines import Logistic, SignalDetection, distractor_shares
from nrmjax.models.llm_nrm import LLMNRM, VARIANTS
from nrmjax.models.observation import ObservationRule
from nrmjax.results.fit import Fit

_PARTS = {"1pl": 1, "2pl": 2, "3pl": 3, "4pl": 4}
_TOWERS = ("deep-irt", "deep-irt-bounded", "psn-irt")
BINARY = (*_PARTS, *_TOWERS, "beta3-irt")
NAMES = (*VARIANTS, "bock-hard", *BINARY, "sd-ir")


def check_model(model: object) -> None:
    if isinstance(model, Model) or (isinstance(model, str) and model in NAMES):
        return
    if not isinstance(model, str):
        raise InputError(
            f"model is {model!r:.60}. Give a name, or an instance of a subclass of nrmjax.Model."
        )
    near = difflib.get_close_matches(model.casefold(), NAMES, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise InputError(f"There is no model named {model!r}.{hint} The names are {', '.join(NAMES)}.")


def fit_baseline(
    data: Responses,
    model: str | Model,
    recipe: str,
    rule: ObservationRule,
    max_steps: int | None,
    tick: Tick,
) -> Fit:
    """Fit any model, without the checks, cautions and options that `fit` adds."""
    check_model(model)
    settle, design = recipe == "default", Design.of(data)

    def limit(to_converge: int) -> int:
        return max_steps if max_steps is not None else to_converge if settle else adam.STEPS

    if not isinstance(model, str):
        steps = limit(adam.MAX_STEPS)
        found = adam.fit_module(model, data, rule, steps=steps, settle=settle, tick=tick)
        fitted, estimate = found.variables, Estimate({}, 0.0, *found[1:])
    elif model == "bock-hard" or model in VARIANTS:
        data = data.as_choices() if model == "bock-hard" else data
        switches, steps = VARIANTS[model.removesuffix("-hard")], limit(default.MAX_STEPS)
        if settle:
            estimate = default.fit_default(data, rule, switches, max_steps=steps, tick=tick)
        else:
            estimate = paper.fit_paper(data, rule, switches, steps, tick)
        fitted = LLMNRM.from_parameters(design, estimate.parameters, estimate.epsilon)
    else:
        if settle and model in _PARTS:
            steps = limit(logistic.MAX_STEPS)
            estimate = logistic.fit_logistic(data, rule, _PARTS[model], steps, tick)
        else:
            estimate = _train(model, data, rule, limit(adam.MAX_STEPS), settle, tick)
        if model == "sd-ir":
            fitted = SignalDetection.from_parameters(design, estimate.parameters)
        else:
            shares = {"distractors": distractor_shares(data)}
            fitted = Logistic.from_parameters(design, estimate.parameters | shares)

    notes = ()
    if settle and not estimate.converged:
        notes = (
            f"The fit did not converge in {estimate.steps} steps, so its numbers may be off. "
            "Raise max_steps (--max-steps).",
        )
        warn(*notes)
    return Fit(
        model=fitted,
        responses=data,
        converged=estimate.converged,
        prior=estimate.prior,
        theta_covariance=estimate.theta_covariance,
        item_variance=estimate.item_variance,
        settings={
            "model": model if isinstance(model, str) else type(model).__name__,
            "recipe": recipe,
            **rule._asdict(),
            "steps": estimate.steps,
            "loss": float(estimate.loss),
            "version": nrmjax.__version__,
        },
        notes=notes,
    )


def trainer_for(name: str, *, priors: bool) -> Trainer:
    if name in _PARTS:
        return LogisticTrainer(_PARTS[name])
    if name in _TOWERS:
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
