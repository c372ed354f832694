"""`fit`: responses in, a `Fit` out."""

import dataclasses
import math
from typing import Any, Literal

import numpy as np

import nrmjax
from nrmjax.data.errors import InputError, warn
from nrmjax.data.progress import progress_bar
from nrmjax.data.responses import UNPARSED, Responses
from nrmjax.fitting import default, paper
from nrmjax.fitting.estimate import Estimate
from nrmjax.fitting.refit import refit
from nrmjax.fitting.tally import Tally
from nrmjax.models.base import Design, Model
from nrmjax.models.llm_nrm import LLMNRM, VARIANTS, Switches
from nrmjax.models.observation import ObservationRule
from nrmjax.models.prior import Prior
from nrmjax.results import cautions
from nrmjax.results.fit import Fit
from nrmjax.results.ranks import rank_intervals, ranks
from nrmjax.workflows.abilities import Grouping, read_groups, several_abilities
from nrmjax.workflows.starting import carried_over


def fit(
    data: Responses,
    *,
    model: str | Model = "llm-nrm",
    recipe: Literal["default", "paper"] = "default",
    prior: Prior | None = None,
    gate: bool | None = None,
    unparsed: Literal["omit", "wrong"] = "omit",
    abilities: Grouping | None = None,
    start: Fit | None = None,
    anchor: Fit | None = None,
    tolerance: float = default.TOLERANCE,
    max_steps: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Rank LLMs and calibrate items.

    Args:
        data: The responses.
        model: "llm-nrm"; an ablation, "no-gate", "no-sharpness" or "no-bias"; "bock"; a baseline
            such as "2pl"; or a `Model` of your own, with its starting values.
        recipe: "default" is identified, has a prior on every parameter, runs until it converges
            and gives standard errors. "paper" is Eq. 15 by Adam at 0.05 for 2,500 steps.
        prior: Use this prior, and do not choose one from the data.
        gate: Force the fallback gate open or shut. By default it opens on probabilities where it
            improves the fit, and stays shut on choices, where it has several modes.
        unparsed: Leave unparsed answers out, or count them as wrong.
        abilities: Add an ability per group of items: "benchmark", a dictionary that puts
            benchmarks in groups (the others stay alone), or each item's group.
        start: An earlier fit of much the same data. Its prior, gate and parameters are the
            starting point, which is quicker. It is ignored once a fifth of the answers differ.
        anchor: An earlier fit whose scale to keep. It also serves as `start`.
        tolerance: Stop when the next step would move no θ by this many standard errors.
        max_steps: The most steps on the whole bank: 200 by default, 2,500 for the paper's recipe.
        progress: Show a progress bar. By default it shows in terminals and notebooks.
    """
    in_family = isinstance(model, str) and model in VARIANTS
    for fine, problem in (
        (recipe in ("default", "paper"), "recipe is 'default' or 'paper'"),
        (prior is None or isinstance(prior, Prior), "prior is a nrmjax.Prior"),
        (recipe != "paper" or prior is None, "the paper's recipe takes no prior"),
        (
            all(x is None or isinstance(x, Fit) for x in (start, anchor)),
            "start and anchor are Fits; see nrmjax.load",
        ),
        (
            abilities is None or (in_family and recipe == "default" and anchor is None),
            "several abilities need the default recipe, an LLM-NRM model and no anchor",
        ),
        (0 < tolerance < math.inf, "tolerance is above 0"),
        (max_steps is None or max_steps >= 0, "max_steps is 0 or more"),
    ):
        if not fine:
            raise InputError(f"Cannot fit with these settings: {problem}.")
    rule = ObservationRule(unparsed, censored=recipe != "paper").check()
    cautions.check_calibratable(data, rule)
    tally = Tally.of(data, rule)
    found = cautions.before_fitting(data, rule, tally)

    if not isinstance(model, str) or model not in VARIANTS:
        from nrmjax.workflows.baselines import fit_baseline

        with progress_bar(progress) as tick:
            result = fit_baseline(data, model, recipe, rule, max_steps, tick)
        for note in found.notes:
            warn(note)
        return dataclasses.replace(result, notes=(*found.notes, *result.notes), flags=found.flags)
    switches = VARIANTS[model]
    if gate and not switches.gate:
        raise InputError(f"The model {model!r} has no gate to open. Use 'llm-nrm'.")
    groups = None if abilities is None else read_groups(abilities, data)
    offset_variance, more = None, {}
    with progress_bar(progress) as tick:
        if recipe == "paper":
            switches = switches._replace(gate=switches.gate and gate is not False)
            steps = paper.STEPS if max_steps is None else max_steps
            estimate = paper.fit_paper(data, rule, switches, steps, tick)
        else:
            steps = default.MAX_STEPS if max_steps is None else max_steps
            how = {"tolerance": tolerance, "max_steps": steps, "tick": tick}
            estimate = _default(data, rule, model, gate, prior, start or anchor, how)
            cautions.after_fitting(found, tally, estimate.parameters["theta"])
            if ((data.choice == UNPARSED).sum(1) > 0.005 * tally.count).any():
                _flag_unparsed(found, data, rule, estimate, how)
            if groups is not None:
                offsets, more["abilities"] = several_abilities(data, rule, estimate, groups, **how)
                estimate, offset_variance = offsets.estimate, offsets.variance
            if not estimate.converged:
                found.notes.append(
                    f"The fit did not converge in {estimate.steps} steps, so its numbers may be "
                    "off. Raise max_steps (--max-steps), or shut the gate."
                )
    for note in found.notes:
        warn(note)
    design = Design.of(data, groups and groups.of_item)
    result = Fit(
        model=LLMNRM.from_parameters(design, estimate.parameters, estimate.epsilon),
        responses=data,
        converged=estimate.converged,
        prior=estimate.prior,
        theta_covariance=estimate.theta_covariance,
        item_variance=estimate.item_variance,
        offset_variance=offset_variance,
        settings={
            "model": model,
            "recipe": recipe,
            **rule._asdict(),
            "tolerance": tolerance,
            "steps": estimate.steps,
            "loss": float(estimate.loss),
            "gate_evidence": estimate.gate_evidence,
            "version": nrmjax.__version__,
            **more,
        },
        notes=tuple(found.notes),
        flags=found.flags,
    )
    if anchor is not None:
        from nrmjax.workflows.anchor import anchored

        return anchored(result, anchor)
    return result


def _default(
    data: Responses,
    rule: ObservationRule,
    model: str,
    gate: bool | None,
    prior: Prior | None,
    start: Fit | None,
    how: dict[str, Any],
) -> Estimate:
    values = start and carried_over(start, data, model)
    if start and start.prior and values and gate in (None, "fallback" in values):
        estimate = refit(data, rule, Switches.of(values), prior or start.prior, values, **how)
        return estimate._replace(gate_evidence=start.settings.get("gate_evidence"))
    return default.fit_default(data, rule, VARIANTS[model], gate=gate, prior=prior, **how)


def _flag_unparsed(
    found: cautions.Cautions,
    data: Responses,
    rule: ObservationRule,
    estimate: Estimate,
    how: dict[str, Any],
) -> None:
    """Flag LLMs that the other rule for unparsed answers moves out of their rank interval."""
    assert estimate.prior and estimate.theta_covariance is not None
    rule = rule._replace(unparsed="wrong" if rule.unparsed == "omit" else "omit")
    values = estimate.parameters
    other = refit(data, rule, Switches.of(values), estimate.prior, values, **how)
    low, high = rank_intervals(estimate.parameters["theta"], estimate.theta_covariance)
    rank = ranks(other.parameters["theta"])
    found.flag(
        ((rank < low) | (rank > high)) & np.any(data.choice == UNPARSED, axis=1),
        "rank depends on unparsed answers",
        "Leaving them out rewards an LLM that skips hard questions. Compare the fits with "
        "--unparsed omit and --unparsed wrong.",
    )
