"""The responses archive: the fields of `Responses` as the arrays of one `.npz` file.

docs/formats/responses.md has the layout.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nrmjax.data import checks
from nrmjax.data.checks import MISSING, WRONG
from nrmjax.data.limits import check_size
from nrmjax.errors import InputError
from nrmjax.files.npz import Arrays, as_json

FORMAT_VERSION = 3
CELL_ARRAYS = ("probs", "letter_mass", "unreported", "bound", "n_samples", "partial")
ITEM_ARRAYS = ("items", "benchmark", "n_options", "key", "positional", "scored")
RECORDS = ("runs", "gaps")


def to_arrays(fields: Mapping[str, Any]) -> dict[str, Any]:
    wrong, probs = fields["choice"] == WRONG, fields["probs"]
    choice = np.where(wrong, np.int8(MISSING), fields["choice"])
    probs_say_all = probs is not None and (~np.isnan(probs[:, :, 0]) | (choice == MISSING)).all()
    scored = fields["scored"].any()
    return {
        "format_version": FORMAT_VERSION,
        **{name: fields[name] for name in ("models", *ITEM_ARRAYS, *CELL_ARRAYS)},
        "scored": fields["scored"] if scored else None,
        "choice": None if probs_say_all else choice,
        "wrong": wrong if wrong.any() else None,
        "item_info": as_json(dict(fields["item_info"])) if fields["item_info"] else None,
        **{name: as_json(fields[name]) if fields[name] else None for name in RECORDS},
    }


def to_fields(arrays: Arrays) -> dict[str, Any]:
    """The arguments of `Responses.from_arrays`."""
    for matrix in ("probs", "choice"):
        if matrix in arrays and len(shape := arrays.shape(matrix)) in (2, 3):
            check_size(*shape)
    choice, wrong = arrays.get("choice"), arrays.get("wrong")
    if wrong is not None:
        if choice is not None:
            checks.same_shape("wrong", wrong.shape, choice.shape)
        choice = np.where(wrong, np.int8(WRONG), np.int8(MISSING) if choice is None else choice)
    info = arrays.json("item_info") if "item_info" in arrays else {}
    records = {name: arrays.json(name) if name in arrays else [] for name in RECORDS}
    if not (
        isinstance(info, dict)
        and all(isinstance(column, list) for column in info.values())
        and all(isinstance(entries, list) for entries in records.values())
        and all(isinstance(entry, dict) for entries in records.values() for entry in entries)
    ):
        raise InputError("its item_info, runs or gaps is malformed. Write the file again.")
    fields = {name: arrays.get(name) for name in ("models", *ITEM_ARRAYS, *CELL_ARRAYS)}
    return fields | records | {"key": arrays["key"], "choice": choice, "item_info": info}
