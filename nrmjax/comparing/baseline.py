"""A baseline that comes apart from its candidates, and the small file in which one is kept."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nrmjax.data.content import digest
from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError, position, some
from nrmjax.files.writing import PathLike
from nrmjax.readers.read import read

MARK = " (baseline)"  # keeps it apart from a candidate that was logged under the same name
_KEPT = ("hash", "source_task", "source_id", "category")


def beside(data: Responses, baseline: Any) -> tuple[Responses, str]:
    """The candidates and the baseline as one fleet, and the baseline's name in it."""
    names = data.models.tolist()
    if isinstance(baseline, str) and (baseline in names or not Path(baseline).exists()):
        return data, names[position(names, baseline)]
    run = read(baseline, tasks="all", quiet=True)
    run = _renamed(run, {name: name + MARK for name in run.models.tolist()})
    return unmark(read(run, data, tasks="all", keep_shared=True, quiet=True), str(baseline))


def unmark(data: Responses, place: str) -> tuple[Responses, str]:
    """Find the one LLM that bears `MARK`, which it keeps only if a candidate has its name."""
    names = data.models.tolist()
    marked = [name.removesuffix(MARK) for name in names if name.endswith(MARK)]
    if len(marked) != 1:
        raise InputError(
            f"{place}: a baseline is one LLM, and this holds {some(marked)}. Give it as an input "
            "and name the baseline; --rename PATH=NAME makes one LLM of several files."
        )
    if (name := marked[0]) in names:
        return data, name + MARK
    return _renamed(data, {name + MARK: name}), name


def _renamed(data: Responses, names: Mapping[Any, str]) -> Responses:
    models = np.array([names.get(name, name) for name in data.models.tolist()])
    runs = ({**run, "model": names.get(run.get("model"), run.get("model"))} for run in data.runs)
    return dataclasses.replace(data, models=models, runs=tuple(runs))


def keep(data: Responses, name: str, path: PathLike) -> None:
    """Write one LLM's answers as a responses archive with no text of an item, and no local path."""
    j = position(data.models.tolist(), name)
    run = data.subset(llms=[j], items=data.choice[j] != MISSING)
    run = _renamed(run, {name: name.removesuffix(MARK)})
    info = {field: run.item_info[field] for field in _KEPT if field in run.item_info}
    if "cluster" in run.item_info:  # a cluster may be named by its passage
        info["cluster"] = [
            None if c is None else digest([str(c)]) for c in run.item_info["cluster"]
        ]
    private = ("source", "settings")
    runs = tuple({k: v for k, v in entry.items() if k not in private} for entry in run.runs)
    dataclasses.replace(run, item_info=info, runs=runs).save(path)
