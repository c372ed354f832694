"""Give each run its LLM's final name, keeping checkpoints and unnamed runs apart."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath

import numpy as np

from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError, some
from nrmjax.readers.account import Account
from nrmjax.readers.patterns import is_under
from nrmjax.readers.record import Run
from nrmjax.readers.sheet import Sheet


def by_model(sheets: Sequence[Sheet]) -> dict[str, list[Sheet]]:
    groups = defaultdict(list)
    for sheet in sheets:
        groups[sheet.run.model].append(sheet)
    return groups


def _differing(groups: Iterable[dict[str, dict[str, str]]]) -> set[tuple[str, str]]:
    """The settings, by group and name, on which runs that know the group disagree."""
    versions = defaultdict(list)
    for known in groups:
        for group, settings in known.items():
            versions[group].append(settings)
    return {
        (group, name)
        for group, seen in versions.items()
        for name in set().union(*seen)
        if len({settings.get(name) for settings in seen}) > 1
    }


def _split_by_settings(model: str, sheets: list[Sheet], account: Account) -> None:
    runs = [sheet.run for sheet in sheets]
    differing = _differing(run.identity for run in runs)
    alike = defaultdict(list)  # a task's own settings tell apart only what is still together
    for run in runs:
        alike[run.benchmark, _marks(run, differing)].append(run.task_settings)
    differing = differing.union(*map(_differing, alike.values()))
    if differing:
        for run in runs:
            run.model = model + _marks(run, differing)
        text = "Runs of one name differ in weights or settings, so are kept apart (--rename"
        account.warn(f"{text} NAME=NAME joins them)", *sorted({run.model for run in runs}))


def _marks(run: Run, differing: set[tuple[str, str]]) -> str:
    known = run.task_settings | run.identity
    marks = {f"{n}={known[group][n]}" for group, n in differing if n in known.get(group, ())}
    return f" [{', '.join(sorted(marks))}]" if marks else ""


def _clash(sheets: Sequence[Sheet], column: np.ndarray) -> bool:
    """Whether two of these files answer the same items, beyond what benchmarks share."""
    owner = np.full(column.max() + 1, -1)
    for s, sheet in enumerate(sheets):
        columns = np.unique(column[sheet.item])
        for earlier, shared in zip(*np.unique(owner[columns], return_counts=True), strict=True):
            if earlier >= 0 and (other := sheets[earlier]).run.path != sheet.run.path:
                same = other.run.benchmark == sheet.run.benchmark
                together = sheet.run.time and other.run.time == sheet.run.time
                if same or (not together and 2 * shared > min(len(columns), len(other.item))):
                    return True
        owner[columns] = s
    return False


def _split_unnamed(sheets: list[Sheet], column: np.ndarray) -> None:
    """Nothing shows that two unnamed runs of one test are one LLM, so they are taken for two."""
    if not _clash(sheets, column):
        return
    folders = [PurePath(sheet.run.path).parent for sheet in sheets]
    root = PurePath(os.path.commonpath(folders))
    root = root.parent if root in folders else root

    paths = [PurePath(sheet.run.path).relative_to(root) for sheet in sheets]
    for form in ("{folder}", "{folder} {time}", "{file}"):
        for run, path in zip((sheet.run for sheet in sheets), paths, strict=True):
            parts = {"folder": path.parent.as_posix(), "file": path.as_posix(), "time": run.time}
            run.model = form.format(**parts).strip()
        if not any(_clash(group, column) for group in by_model(sheets).values()):
            break


def _neighbours(run: Run, read: Iterable[Run]) -> set[str]:
    """The names that were given to the runs beside one that has no answers."""
    folder = PurePath(run.path).parent
    kin = [r for r in read if r.logged == run.logged and PurePath(r.path).parent == folder]
    return {r.model for r in [r for r in kin if (r.path, r.time) == (run.path, run.time)] or kin}


def name_llms(
    sheets: Sequence[Sheet], column: np.ndarray, rename: Mapping[str, str], account: Account
) -> None:
    """`rename` maps a file, folder or glob, or else a name, to the name wanted."""
    known, unused = list(by_model(sheets)), set(rename)
    places = sorted(rename.keys() - set(known), key=len, reverse=True)

    def renamed(run: Run) -> bool:
        found = [p for p in places if is_under(run.path, p)] + [run.model] * (run.model in rename)
        unused.difference_update(found)
        if found and (run.model or "{}" not in rename[found[0]]):
            run.model = rename[found[0]].replace("{}", run.model)
        return bool(found)

    automatic = [sheet for sheet in sheets if not renamed(sheet.run)]
    for group in by_model([sheet for sheet in automatic if sheet.run.guessed]).values():
        _split_unnamed(group, column)
    for model, group in by_model(automatic).items():
        _split_by_settings(model, group, account)
    known += by_model(automatic)
    for run in (sheet.run for sheet in automatic if not renamed(sheet.run) and sheet.run.guessed):
        account.note("Named after a file or folder (see --rename)", repr(run.model))
    read = {sheet.run for sheet in sheets}
    for run in {run for _, run, _ in account.gaps()} - read:
        if not renamed(run) and len(names := _neighbours(run, read)) == 1:
            run.model = names.pop()
    if unused:
        raise InputError(
            f"rename: {some(sorted(unused))} is neither an LLM's name nor a path that was read. "
            f"The LLMs are {some(dict.fromkeys(known), 10)}."
        )


def _loosely(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    return re.sub(r"^0+(?=\d)|(?<=\d)\.0$", "", folded)


def report_lookalikes(data: Responses, account: Account) -> None:
    """Warn of names that differ as a slip or a spreadsheet makes them: "GPT" and "gpt", 007 and 7.

    Two names with answers side by side are two things, and are not reported.
    """
    asked = data.choice != MISSING

    def report(what: str, names: Sequence[str], within: Sequence[str], cells: np.ndarray) -> None:
        first: dict[tuple[str, str], int] = {}
        for k, (name, scope) in enumerate(zip(names, within, strict=True)):
            twin = first.setdefault((scope, _loosely(name)), k)
            if twin != k and not (cells[k] & cells[twin]).any():
                text = f"These {what} are named almost alike, but are kept apart"
                account.warn(text, f"{names[twin]!a} and {name!a}")

    benchmarks = list(dict.fromkeys(data.benchmark.tolist()))
    report("benchmarks", benchmarks, [""] * len(benchmarks), np.zeros((len(benchmarks), 1), bool))
    if not asked.all():
        report("LLMs", data.models.tolist(), [""] * data.n_llms, asked)
        report("items", data.items.tolist(), data.benchmark.tolist(), asked.T)
