"""A baseline that comes apart from its candidates, and the small file in which one is kept."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nrmjax.data.content import digest
from nrmjax.data.responses import MISSING, Responses, load_archive
from nrmjax.errors import InputError, position, some
from nrmjax.files.kinds import ARCHIVE, kind_of
from nrmjax.files.writing import PathLike
from nrmjax.readers.read import read

MARK = " (baseline)"  # keeps it apart from a candidate that was logged under the same name
_KEPT = ("hash", "source_task", "source_id", "category")


def beside(data: Responses, baseline: Any) -> tuple[Responses, str]:
    """The candidates and the baseline as one fleet, and the baseline's name in it."""
    if not isinstance(data, Responses):
        raise InputError(f"The data must be Responses, not {type(data).__name__}. Use nrmjax.read.")
    names = data.models.tolist()
    if isinstance(baseline, str) and (baseline in names or not Path(baseline).exists()):
        return data, names[position(names, baseline)]
    run = read(baseline, tasks="all", quiet=True)
    run = renamed(run, {name: name + MARK for name in found_llms(run)})
    return unmark(read(run, data, tasks="all", keep_shared=True, quiet=True), str(baseline))


def unmark(data: Responses, place: str) -> tuple[Responses, str]:
    """Find the one LLM that bears `MARK`, which it keeps only if a candidate has its name."""
    names = found_llms(data)
    marked = [name.removesuffix(MARK) for name in names if name.endswith(MARK)]
    if len(marked) != 1 or marked[0] + MARK not in data.models:
        raise InputError(
            f"{place}: a baseline is one LLM's answers, and this holds {some(marked)}. Give it as "
            "an input and name the baseline; --rename PATH=NAME makes one LLM of several files."
        )
    if (name := marked[0]) in names:
        return data, name + MARK
    return renamed(data, {name + MARK: name}), name


def renamed(data: Responses, names: Mapping[Any, str]) -> Responses:
    models = np.array([names.get(name, name) for name in data.models.tolist()])
    runs, gaps = (
        tuple({**entry, "model": names.get(old := entry.get("model"), old)} for entry in entries)
        for entries in (data.runs, data.gaps)
    )
    return dataclasses.replace(data, models=models, runs=runs, gaps=gaps)


def found_llms(data: Responses) -> list[str]:
    """The LLMs that have answers, and then those of which nothing could be read."""
    names = (*data.models.tolist(), *(gap.get("model") for gap in data.gaps))
    return [name for name in dict.fromkeys(names) if name is not None]


def alone(data: Responses, name: str) -> Responses:
    """One LLM, without the items that only others were asked."""
    j, asked = position(data.models.tolist(), name), data.choice != MISSING
    return data.subset(llms=[j], items=asked[j] | ~asked.any(0))


def pairs(data: Responses, baseline: str, allow: Collection[str] = ()) -> Iterator[Responses]:
    """The baseline with each other LLM, even one that was skipped, unless that is allowed."""
    first = position(data.models.tolist(), baseline)
    names = data.models.tolist() if "skipped" in allow else found_llms(data)
    if len(names) == 1:
        raise InputError(
            f"There is no candidate: the only LLM is {baseline!r}. If both runs bear that name, "
            "give the baseline by its path."
        )
    for j, name in enumerate(names):
        if j >= data.n_llms:
            cells = np.repeat([[True], [False]], data.n_items, 1)
            two = data.subset(llms=[first, first]).subset(cells=cells)
            yield dataclasses.replace(two, models=np.array([baseline, name]))
        elif j != first:
            yield data.subset(llms=[first, j])


def keep(base: Responses, path: PathLike) -> None:
    """Write one LLM's answers as a responses archive with no text of an item, and no local path."""
    name = str(base.models[0])
    run = renamed(base.subset(items=base.choice[0] != MISSING), {name: name.removesuffix(MARK)})
    info = {field: run.item_info[field] for field in _KEPT if field in run.item_info}
    if "cluster" in run.item_info:  # a cluster may be named by its passage
        info["cluster"] = [
            None if c is None else digest([str(c)]) for c in run.item_info["cluster"]
        ]
    old = load_archive(path) if kind_of(Path(path)) == ARCHIVE else None
    if old is not None and (old.n_llms > 1 or "question" in old.item_info):
        raise InputError(f"{path}: this archive is no kept baseline. Write somewhere else.")
    private = ("source", "settings", "include_path")
    runs = tuple({k: v for k, v in entry.items() if k not in private} for entry in run.runs)
    dataclasses.replace(run, item_info=info, runs=runs, gaps=()).save(path)
