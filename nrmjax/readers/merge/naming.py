"""Give each run its LLM's final name, keeping checkpoints and unnamed runs apart."""

import fnmatch
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePath

import numpy as np

from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError, some
from nrmjax.readers.account import Account
from nrmjax.readers.record import Run
from nrmjax.readers.sheet import Sheet


def _under(run: Run, place: str) -> bool:
    pattern = os.path.abspath(os.path.expanduser(place)).removesuffix(".gz")  # noqa: PTH100, PTH111
    path = PurePath(run.path)
    return any(str(p) == pattern or fnmatch.fnmatch(str(p), pattern) for p in (path, *path.parents))


def _by_model(sheets: Sequence[Sheet]) -> dict[str, list[Sheet]]:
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


def _split_unnamed(sheets: list[Sheet], column: np.ndarray, account: Account) -> None:
    """Nothing shows that two unnamed runs of one test are one LLM, so they are taken for two."""
    if not _clash(sheets, column):
        return
    folders = [PurePath(sheet.run.path).parent for sheet in sheets]
    root = PurePath(os.path.commonpath(folders))
    root = root.parent if root in folders else root

    def inside(run: Run) -> PurePath:
        return PurePath(run.path).relative_to(root)

    namers: list[Callable[[Run], str]] = [
        lambda run: inside(run).parent.as_posix(),
        lambda run: f"{inside(run).parent.as_posix()} {run.time}".strip(),
        lambda run: inside(run).as_posix(),
    ]
    for namer in namers:
        for sheet in sheets:
            sheet.run.model = namer(sheet.run)
        if not any(_clash(group, column) for group in _by_model(sheets).values()):
            break
    text = "Runs that name no LLM answer the same items, so are kept apart (see --rename)"
    account.warn(text, *_by_model(sheets))


def _name_unread(
    run: Run, read: Iterable[Run], rename: Mapping[str, str], places: Sequence[str]
) -> set[str]:
    """Name a run that gave no answers as its neighbours are named. Returns the renamings used."""
    matches = [place for place in places if _under(run, place)]
    folder = PurePath(run.path).parent
    kin = [r for r in read if r.logged == run.logged and PurePath(r.path).parent == folder]
    kin = [r for r in kin if (r.path, r.time) == (run.path, run.time)] or kin
    if not matches and len({other.model for other in kin}) == 1:
        run.model = kin[0].model
    elif wanted := rename.get(matches[0] if matches else run.model):
        run.model = wanted.replace("{}", run.model) if run.model or "{}" not in wanted else ""
    return {*matches, run.logged}


def name_llms(
    sheets: Sequence[Sheet], column: np.ndarray, rename: Mapping[str, str], account: Account
) -> None:
    """`rename` maps a file, folder or glob, or else a name, to the name wanted."""
    known, unused = list(_by_model(sheets)), set(rename)
    places = sorted(rename.keys() - set(known), key=len, reverse=True)
    automatic = []
    for sheet in sheets:
        matches = [place for place in places if _under(sheet.run, place)]
        unused -= set(matches)
        if matches or sheet.run.model in rename:
            unused.discard(sheet.run.model)
            wanted = rename[matches[0] if matches else sheet.run.model]
            sheet.run.model = wanted.replace("{}", sheet.run.model)
        else:
            automatic.append(sheet)
    for group in _by_model([sheet for sheet in automatic if sheet.run.guessed]).values():
        _split_unnamed(group, column, account)
    tables = [sheet for sheet in automatic if sheet.run.guessed and sheet.run.tool == "table"]
    for group in _by_model(tables).values():
        if _clash(group, column):
            raise InputError(
                f"{some(sheet.run.source for sheet in group)} name no LLM and share item ids, so "
                "files and folders could stand for LLMs or for benchmarks. Add the columns model "
                "and benchmark."
            )
    for model, group in _by_model(automatic).items():
        _split_by_settings(model, group, account)
    for run in (sheet.run for sheet in automatic):
        known.append(run.model)
        if run.model in rename:
            unused.discard(run.model)
            run.model = rename[run.model].replace("{}", run.model)
        elif run.guessed:
            account.note("Named after a file or folder (see --rename)", repr(run.model))
    read = {sheet.run: None for sheet in sheets}
    for run in {run for _, run, _ in account.gaps()} - read.keys():
        unused -= _name_unread(run, read, rename, places)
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
