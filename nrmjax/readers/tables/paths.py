"""LLMs and benchmarks named by the paths of their files: by a pattern, or as the items show."""

import functools
import itertools
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np

from nrmjax.errors import InputError, some
from nrmjax.readers import patterns
from nrmjax.readers.context import Context
from nrmjax.readers.record import NO_BENCHMARK, Item, Skip
from nrmjax.readers.sheet import Sheet

_ALIKE = 0.9  # of the ids that two files share, the share whose items must agree


def names_in(path: str, label: str, name: str, context: Context) -> dict[str, str]:
    """What --path-pattern takes from a file's path, with or without its suffix or its worksheet."""
    if (pattern := context.path_pattern) is None:
        return {}
    file = PurePath(path)
    bare = file.with_suffix("").as_posix()
    inside = f"{file.as_posix() if file.suffix in pattern else bare}/{label}"
    for text in [inside] * (label != file.stem) + [bare, file.as_posix()]:
        if (found := patterns.match(pattern, text, path=True)) is not None:
            if found != (other := patterns.match(pattern, text, path=True, greedy=True)):
                ways = (" and ".join(map(repr, way.values())) for way in (found, other or {}))
                warning = "A path fits the pattern in two ways, and the first counts"
                context.account.warn(warning, f"{name} ({', or '.join(ways)})")
            return found
    raise Skip(f"its path does not fit the pattern {pattern!r}", loud=True)


def named(sheets: list[Sheet], names: dict[str, str]) -> list[Sheet]:
    """One file's sheets under the LLM's name from its path, which leads their own if several."""
    several = len({sheet.run.model for sheet in sheets}) > 1
    for run in (sheet.run for sheet in sheets) if "model" in names else ():
        run.model = f"{names['model']}/{run.model}" if several else names["model"]
        run.guessed = False
    return sheets


def _tests(sheets: Sequence[Sheet], items: Sequence[Item]) -> tuple[list[int], bool]:
    """A number for the test that each sheet answers, and whether two tests share an id."""
    tests: list[tuple[set, set]] = []

    @functools.cache
    def test_of(numbers: bytes) -> int:
        own = [items[v] for v in np.frombuffer(numbers, np.int32).tolist()]
        ids, facts = {item[:2] for item in own}, {item.question or item[:3] for item in own}
        for k, (their_ids, their_facts) in enumerate(tests):
            if len(facts & their_facts) >= _ALIKE * (len(ids & their_ids) or len(ids)):
                return k
        tests.append((ids, facts))
        return len(tests) - 1

    found = [test_of(np.unique(sheet.item).tobytes()) for sheet in sheets]
    return found, sum(len(ids) for ids, _ in tests) > len(set().union(*(ids for ids, _ in tests)))


def _namings(parts: list[tuple[str, ...]], tests: list[int]) -> Iterator[tuple[str, list, list]]:
    """Each path's LLM and benchmark: by two levels, with the pattern; or by its name's two ends."""
    depth = len(parts[0]) if len(set(map(len, parts))) == 1 else 0
    for m, b in itertools.permutations(range(depth), 2):
        steps = ({m: "{model}", b: "{benchmark}"}.get(k, "*") for k in range(min(m, b), depth))
        yield "/".join(steps), [path[m] for path in parts], [path[b] for path in parts]
    for step in (1, -1):  # what a test's files share, at one end of their names, is its benchmark
        words = [re.split(r"([/_. -])", "/".join(path[1:]))[::step] for path in parts]
        groups = [[w for w, t in zip(words, tests, strict=True) if t == k] for k in {*tests}]
        stock, *sizes = (len(os.path.commonprefix(own)) for own in (words, *groups))  # noqa: RUF071
        halves = [(w[sizes[t] :], w[stock : sizes[t]]) for w, t in zip(words, tests, strict=True)]
        llms, names = (["".join(own[k][::step]).strip("/_. -") for own in halves] for k in (0, 1))
        yield "", llms, names


def infer_names(sheets: Sequence[Sheet], context: Context) -> None:
    """Tables may be laid out by LLM and by benchmark. Files that answer the same items are of
    different LLMs, and those that answer others are of different benchmarks."""
    files, items = Counter(sheet.run.path for sheet in sheets), list(context.items)
    sheets = [s for s in sheets if s.run.tool == "table" and files[s.run.path] == 1]
    sheets = [s for s in sheets if PurePath(s.run.path).is_absolute() and not context.path_pattern]
    unnamed = [sheet for sheet in sheets if sheet.run.guessed]
    if len(sheets := unnamed or [s for s in sheets if items[s.item[0]][0] == NO_BENCHMARK]) < 2:
        return
    paths, models = [PurePath(s.run.path) for s in sheets], [s.run.model for s in sheets]
    root = len(PurePath(os.path.commonpath(paths)).parts) - 1
    (tests, reused), ways = _tests(sheets, items), {}
    for pattern, llms, names in _namings([p.with_suffix("").parts[root:] for p in paths], tests):
        llms, pattern = (llms, pattern) if unnamed else (models, pattern.replace("{model}", "*"))
        one_test_each = len({*zip(names, tests, strict=True)}) == len({*names}) > 1
        grid = len({*zip(llms, names, strict=True)}) == len(llms) > len({*llms})
        if one_test_each and grid and all((*llms, *names)):
            if unnamed and len({*llms}) > 1 and len({*names}) == len({*tests}) < len(tests):
                _apply(sheets, llms, names, items, context)
                return
            ways[pattern and f"`--path-pattern {shlex.quote(pattern + paths[0].suffix)}`"] = llms
    flags = " or ".join(filter(None, ways)) or "--path-pattern"
    first = [items[sheet.item[0]] for sheet in sheets]
    crossed = unnamed and first[0].key < 0 and any(len({*llms}) > 1 for llms in ways.values())
    if (reused or crossed) and not any(item.question for item in first):
        raise InputError(
            f"{some((s.run.source for s in sheets), 3)} share ids, which may stand for other items "
            f"in each. If the files and folders stand for LLMs or for benchmarks, give {flags}. "
            "Otherwise check which columns hold the keys and the choices."
        )
    if unnamed and len({*tests}) == len(tests):
        text = "Files that answer different items are read as different LLMs. If they are one LLM's"
        context.account.warn(f"{text} benchmarks, give {flags}")


def _apply(sheets: Sequence[Sheet], llms: list, names: list, items: list, context: Context) -> None:
    for sheet, llm, benchmark in zip(sheets, llms, names, strict=True):
        sheet.run.model, own = llm, (items[v] for v in sheet.item.tolist())
        moved = (i._replace(benchmark=benchmark) if i.benchmark == NO_BENCHMARK else i for i in own)
        sheet.item = context.numbers(moved)
    context.account.note("Benchmarks named after a file or folder (see --path-pattern)", *names)
