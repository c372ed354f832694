"""A model and its prior as named arrays and JSON, for every file that holds one."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.files import migrations
from nrmjax.files.npz import Arrays
from nrmjax.model.base import Design, Model
from nrmjax.model.baselines import CLASSES, Baseline
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.fleet.relatives import Kinship
from nrmjax.model.llm_nrm import LLMNRM, PARAMETERS
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior


def store_model(model: Model, prior: Prior | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entries for the file's JSON, and its arrays."""
    baseline = next((name for name, cls in CLASSES.items() if type(model) is cls), None)
    if not (isinstance(model, LLMNRM) or (baseline and isinstance(model, Baseline))):
        raise InputError(
            f"A fit of your own {type(model).__name__} cannot be saved by name. "
            "Save its leaderboard, or its model with equinox.tree_serialise_leaves."
        )
    about = {
        "baseline": baseline,
        "epsilon": getattr(model, "epsilon", None),
        "prior": prior and prior.to_json(),
    }
    return about, model.parameters() | {"item_group": model.design.group}


def restore_model(
    about: Mapping[str, Any], arrays: Arrays, data: Responses
) -> tuple[LLMNRM | Baseline, Prior | None]:
    """The inverse of `store_model`, for the items of `data`."""
    design = Design.of(data, arrays.get("item_group"))
    prior = _restore_prior(about, data) if about.get("prior") else None
    if about.get("baseline"):
        cls = CLASSES[about["baseline"]]
        return cls.from_parameters(design, {n: arrays.get(n) for n in cls.array_names()}), prior
    parameters = {name: arrays.get(name) for name in PARAMETERS}
    return LLMNRM.from_parameters(design, parameters, about["epsilon"]), prior


def _restore_prior(about: Mapping[str, Any], data: Responses) -> Prior:
    settings = about.get("settings", {})
    anchor = settings.get("anchor")
    prior = Prior.from_json(migrations.prior(about["prior"], anchor))
    if prior.fleet is not None:
        return prior
    rule = ObservationRule(settings.get("unparsed", "omit"))  # in version 1, each LLM had one vote
    fleet = measure_fleet(data, rule, Kinship.unrelated(data.n_llms)).fleet
    frame = (anchor["scale"], anchor["shift"]) if anchor else (1.0, 0.0)
    return prior.on(dataclasses.replace(fleet, anchor=frame))
