"""`fit`: responses in, a `Fit` out."""

import dataclasses
from typing import Any, Literal

import optax

import nrmjax
from nrmjax.data.responses import Responses
from nrmjax.errors import warn
from nrmjax.fitting import cautions, default, paper
from nrmjax.fitting.abilities.groups import Grouping, read_groups, several_abilities
from nrmjax.fitting.estimate import Estimate
from nrmjax.fitting.mode import MAX_STEPS
from nrmjax.fitting.pilot import default_tether
from nrmjax.fitting.result import Fit
from nrmjax.fitting.settings import FitSettings
from nrmjax.fitting.starting import carried_over
from nrmjax.model.base import Design, Model
from nrmjax.model.likelihood import check_shape
from nrmjax.model.llm_nrm import LLMNRM, Switches, constrained, unconstrained
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior
from nrmjax.progress import Tick, progress_bar


def fit(
    data: Responses,
    *,
    model: str | Model = "llm-nrm",
    recipe: Literal["default", "paper"] = "default",
    prior: Prior | None = None,
    tether: float | None = None,
    gate: bool | None = None,
    unparsed: Literal["wrong", "omit"] = "wrong",
    abilities: Grouping | None = None,
    start: Fit | None = None,
    anchor: Fit | None = None,
    optimizer: optax.GradientTransformation | None = None,
    tolerance: float | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Rank LLMs and calibrate items. An argument that the model cannot honour is refused.

    Args:
        data: The responses.
        model: "llm-nrm"; an ablation, "no-gate", "no-sharpness" or "no-bias"; "bock"; a baseline
            such as "2pl"; or a `Model` of your own, with its starting values.
        recipe: "default" is identified, has a prior on every parameter, runs until it converges
            and gives standard errors. "paper" is Eq. 15 by Adam at 0.05 for 2,500 steps.
        prior: Use this prior, and do not choose one from the data.
        tether: How firmly θ is held to right and wrong. By default it is the given prior's, or else
            10, and more on banks of over 2,000 items. 0 gives θ from the pattern of answers alone,
            which is unsafe for ranking.
        gate: Force the fallback gate open or shut. By default it opens on probabilities where it
            improves the fit, and stays shut on choices, where it has several modes.
        unparsed: Count unparsed answers as wrong, or leave them out, which rewards refusing.
        abilities: Add an ability per group of items: "benchmark", a dictionary that puts
            benchmarks in groups (the others stay alone), or each item's group.
        start: An earlier fit of much the same data. Its prior, gate and parameters are the
            starting point, which is quicker. A warning says so if it cannot serve.
        anchor: An earlier fit whose scale to keep. It also serves as `start`.
        optimizer: Any Optax optimiser, in place of the default loop or the paper's Adam.
        tolerance: Stop when the next step would move no θ by this many standard errors:
            0.05 by default, or 0.1 with an optimiser.
        max_steps: The most steps on the whole bank: 200 by default, 10,000 for an optimiser,
            and 2,500 for the paper's recipe.
        progress: Show a progress bar. By default it shows in terminals and notebooks.
    """
    settings = FitSettings(
        model=model,
        recipe=recipe,
        prior=prior,
        tether=tether,
        gate=gate,
        abilities=abilities,
        start=start,
        anchor=anchor,
        optimizer=optimizer,
        tolerance=tolerance,
        max_steps=max_steps,
    )
    rule = ObservationRule(unparsed, censored=recipe != "paper").check()
    cautions.check_calibratable(data, rule)
    found = cautions.before_fitting(data, rule)
    with progress_bar(progress) as tick:
        result = fit_checked(data, settings, rule, found, tick)
    cautions.after_fitting(found, result)
    for note in found.notes:
        warn(note)
    result = dataclasses.replace(result, notes=tuple(found.notes), flags=found.flags)
    if anchor is not None:
        from nrmjax.fitting.anchor import anchored

        return anchored(result, anchor)
    return result


def fit_checked(
    data: Responses,
    settings: FitSettings,
    rule: ObservationRule,
    found: cautions.Cautions,
    tick: Tick,
) -> Fit:
    """The fit itself. What a reader should know of how it went is added to `found`."""
    switches, steps = settings.switches, settings.max_steps
    data = data.as_choices() if settings.name == "bock-hard" else data
    about: dict[str, Any] = {}
    groups = offset_variance = None
    if switches is None:
        from nrmjax.fitting.baselines.run import fit_baseline

        model, estimate = fit_baseline(data, settings, rule, tick)
    else:
        if settings.recipe == "paper":
            switches = switches._replace(gate=switches.gate and settings.gate in (None, True))
            estimate = paper.fit_paper(data, rule, switches, settings.descent(data, tick))
        else:
            groups = None if settings.abilities is None else read_groups(settings.abilities, data)
            steps = MAX_STEPS if steps is None else steps
            how = {"tolerance": settings.tolerance, "max_steps": steps, "tick": tick}
            estimate = _default(data, rule, settings, switches, found, how)
            if groups is not None:
                offsets, about["abilities"] = several_abilities(data, rule, estimate, groups, **how)
                estimate, offset_variance = offsets.estimate, offsets.variance
        design = Design.of(data, groups and groups.of_item)
        model = LLMNRM.from_parameters(design, estimate.parameters, estimate.epsilon)
    if settings.recipe == "default" and not estimate.converged:
        found.notes.append(
            f"The fit did not converge in {estimate.steps} steps, so its numbers may be off. "
            f"{estimate.advice}"
        )
    return Fit(
        model=model,
        responses=data,
        converged=estimate.converged,
        prior=estimate.prior,
        theta_covariance=estimate.theta_covariance,
        item_variance=estimate.item_variance,
        offset_variance=offset_variance,
        settings={
            "model": settings.name,
            "recipe": settings.recipe,
            **rule._asdict(),
            "tether": estimate.prior.tether if estimate.prior else 0.0,
            "optimizer": settings.optimizer and "given",
            "tolerance": settings.tolerance,
            "steps": estimate.steps,
            "loss": float(estimate.loss),
            "gate_evidence": estimate.gate_evidence,
            "link": estimate.link,
            "version": nrmjax.__version__,
            **about,
        },
    )


def _default(
    data: Responses,
    rule: ObservationRule,
    settings: FitSettings,
    switches: Switches,
    found: cautions.Cautions,
    how: dict[str, Any],
) -> Estimate:
    prior, gate, start = settings.prior, settings.gate, settings.start or settings.anchor
    usual = default_tether(data, rule)
    tether = prior.tether if prior else usual if settings.tether is None else settings.tether
    if settings.optimizer:
        descent = settings.descent(data, how["tick"])
        how = how | {"descent": descent, "max_steps": descent.max_steps}
    values = start and carried_over(start, data, settings.name, tether)
    if start and start.prior and values and gate in (None, "fallback" in values):
        given = prior and dataclasses.replace(prior, fleet=prior.fleet or start.prior.fleet)
        how = how | {"gate": "fallback" in values, "start": values, "tether": tether}
        how["earlier"] = dataclasses.replace(start.prior, tether=tether)
        estimate = default.fit_default(data, rule, switches, prior=given, **how)
        return estimate._replace(gate_evidence=start.settings.get("gate_evidence"))
    if settings.start:
        found.notes.append(
            "The start could not serve, so the fit began afresh: it has another model, gate or "
            "tether, or over a fifth of the answers differ."
        )
    if isinstance(settings.model, LLMNRM):
        check_shape(settings.model, data)
        how = how | {"start": constrained(unconstrained(settings.model.parameters()))}
        gate = switches.gate if gate is None else gate
    return default.fit_default(data, rule, switches, gate=gate, prior=prior, tether=tether, **how)
