"""LLMs and benchmarks named by the paths of their files: by a pattern, or as the items show."""

import itertools
import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from nrmjax.errors import InputError, some
from nrmjax.readers import patterns
from nrmjax.readers.context import Context
from nrmjax.readers.record import NO_BENCHMARK, Item, Skip
from nrmjax.readers.sheet import Sheet

_SEPARATORS = "/_-. "
_ALIKE = 0.9  # of the ids that two files share, the share whose items must agree


def names_in(path: str, label: str, name: str, context: Context) -> dict[str, str]:
    """What --path-pattern takes from a file's path, with or without its suffix or its worksheet."""
    if (pattern := context.path_pattern) is None:
        return {}
    file = PurePath(path)
    bare = file.with_suffix("").as_posix()
    texts = [bare, file.as_posix()]
    if label != file.stem:
        inside = f"{file.as_posix() if file.suffix in pattern else bare}/{label}"
        texts.insert(0, inside)
    for text in texts:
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


def of_log(sheets: list[Sheet], name: str, context: Context) -> list[Sheet]:
    """A log or archive names its own benchmarks, so takes only its LLM's name from its path."""
    path = sheets[0].run.path
    names = names_in(path, PurePath(path).stem, name, context)
    if "benchmark" in names:
        context.account.note("A log or archive keeps its own names of benchmarks", name)
    return named(sheets, names)


def _same_tests(sheets: Sequence[Sheet], items: Sequence[Item]) -> tuple[list[list[int]], bool]:
    """The sheets grouped by the items that they answer, and whether two groups share an id."""
    groups: list[tuple[set, set, list[int]]] = []
    known: dict[bytes, list[int]] = {}
    for s, sheet in enumerate(sheets):
        if (members := known.get(mark := np.sort(sheet.item).tobytes())) is None:
            own = [items[v] for v in np.unique(sheet.item).tolist()]
            ids = {item[:2] for item in own}
            facts = {item.question or item[:3] for item in own}
            for their_ids, their_facts, members in groups:  # noqa: B007
                if len(facts & their_facts) >= _ALIKE * (len(ids & their_ids) or len(ids)):
                    break
            else:
                groups.append((ids, facts, members := []))
            known[mark] = members
        members.append(s)
    all_ids = [ids for ids, *_ in groups]
    return [members for *_, members in groups], sum(map(len, all_ids)) > len(set().union(*all_ids))


def _frame(texts: Sequence[str]) -> tuple[int, int]:
    """The lengths of the whole words that these paths all begin with, and all end with."""

    def shared(texts: Sequence[str]) -> int:
        alike = itertools.takewhile(lambda marks: len(set(marks)) == 1, zip(*texts, strict=False))
        return max((k for k, marks in enumerate(alike, 1) if marks[0] in _SEPARATORS), default=0)

    start = shared(texts)
    return start, shared([text[start:][::-1] for text in texts])


def _by_folders(
    parts: list[tuple[str, ...]], tests: list[list[int]]
) -> tuple[list[str], list[str]] | None:
    """Each file's LLM and benchmark, if some levels of the paths tell the tests apart and the
    others name the same LLMs in each."""
    levels = _varying(parts)
    fixed = [k for k in levels if all(len({parts[s][k] for s in test}) == 1 for test in tests)]
    free = [k for k in levels if k not in fixed]
    n_llms = len({tuple(path[k] for k in free) for path in parts})
    if free and len({path[free[0]] for path in parts}) == n_llms:  # the rest are dates or the like
        free = free[:1]
    llms, benchmarks = (["/".join(path[k] for k in ks) for path in parts] for ks in (free, fixed))
    distinct = len({benchmarks[test[0]] for test in tests}) == len(tests)
    return (
        (llms, benchmarks) if fixed and free and distinct and len(set(llms)) < len(llms) else None
    )


def _by_words(texts: list[str], tests: list[list[int]]) -> tuple[list[str], list[str]] | None:
    """As `_by_folders`, for names such as gpt_law and gpt_history: what a test's files share is
    the benchmark, and the rest is the LLM."""
    if any(len(test) < 2 for test in tests):
        return None
    llms, benchmarks = [""] * len(texts), [""] * len(texts)
    for test in tests:
        start, end = _frame([texts[s] for s in test])
        for s in test:
            stop = len(texts[s]) - end
            llms[s], benchmarks[s] = texts[s][start:stop], texts[s][:start] + "\0" + texts[s][stop:]
    heads, tails = zip(*(name.split("\0") for name in benchmarks), strict=True)
    if len(set(heads)) > 1 and len(set(tails)) > 1:
        return None
    varying = heads if len(set(heads)) > 1 else tails
    benchmarks = [name.strip(_SEPARATORS) for name in varying]
    # What all LLMs' names begin or end with, such as "llm-", is still part of them.
    start, end = _frame(benchmarks)
    benchmarks = [name[start : len(name) - end] for name in benchmarks]
    llms = [
        "".join(text.rsplit(name, 1) if varying is tails else text.split(name, 1)).strip(
            _SEPARATORS
        )
        for text, name in zip(texts, benchmarks, strict=True)
    ]
    llms = [re.sub(r"([/_. -])[/_. -]+", r"\1", name) for name in llms]
    llms = ["/".join(dict.fromkeys(name.split("/"))) for name in llms]
    distinct = len(set(benchmarks)) == len(tests) and all(benchmarks) and all(llms)
    return (llms, benchmarks) if distinct and len(set(llms)) < len(llms) else None


def infer_names(sheets: Sequence[Sheet], context: Context) -> None:
    """Tables that name no LLM may be laid out by LLM and by benchmark. Files that answer the same
    items are of different LLMs, and those that answer others are of different benchmarks."""
    files = Counter(sheet.run.path for sheet in sheets)
    sheets = [s for s in sheets if s.run.tool == "table" and files[s.run.path] == 1 and len(s.item)]
    sheets = [sheet for sheet in sheets if PurePath(sheet.run.path).is_absolute()]
    items = list(context.items)
    _check_named([sheet for sheet in sheets if not sheet.run.guessed], items, context)
    if len(sheets := [sheet for sheet in sheets if sheet.run.guessed]) < 2:
        return
    tests, reused = _same_tests(sheets, items)
    parts, even = _levels(sheets)
    if len(tests) > 1:
        found = _by_folders(parts, tests) if even else None
        if found := found or _by_words(["/".join(path[1:]) for path in parts], tests):
            return _apply(sheets, *found, reused, items, context)
    stems = [path[-1] for path in parts]
    if len({sheet.run.model for sheet in sheets}) == 1 == len(tests) and len({*stems}) == len(
        stems
    ):
        for sheet, stem in zip(sheets, stems, strict=True):  # one column's name, such as "guess"
            sheet.run.model = stem
    if even and (levels := _varying(parts)):
        _check_unnamed(sheets, parts, levels, len(tests), reused, items, context)


def _levels(sheets: Sequence[Sheet]) -> tuple[list[tuple[str, ...]], bool]:
    """Each path from the folder that all are in, without its suffix; and if all are as long."""
    paths = [PurePath(sheet.run.path) for sheet in sheets]
    root = len(PurePath(os.path.commonpath(paths)).parts)
    parts = [path.with_suffix("").parts[root - 1 :] for path in paths]
    return parts, len(set(map(len, parts))) == 1


def _varying(parts: Sequence[tuple[str, ...]]) -> list[int]:
    return [k for k in range(len(parts[0])) if len({path[k] for path in parts}) > 1]


def _flag(pattern: str, sheets: Sequence[Sheet]) -> str:
    suffixes = {PurePath(sheet.run.path).suffix for sheet in sheets}
    suffix = suffixes.pop() if len(suffixes) == 1 else ".*"
    return f"`--path-pattern {shlex.quote(pattern + suffix)}`"


def _check_named(sheets: Sequence[Sheet], items: Sequence[Item], context: Context) -> None:
    """An LLM's files may be its benchmarks, in each of which the ids start again."""
    for model, _ in Counter(sheet.run.model for sheet in sheets).most_common(1):
        own = [sheet for sheet in sheets if sheet.run.model == model]
        first = [items[sheet.item[0]] for sheet in own]
        if len(own) < 2 or any(item.benchmark != NO_BENCHMARK or item.question for item in first):
            return
        (parts, even), (tests, reused) = _levels(own), _same_tests(own, items)
        if even and (levels := _varying(parts)):
            way = _flag("/".join(["{benchmark}", *"*" * (len(parts[0]) - levels[0] - 1)]), own)
            names = some((sheet.run.source for sheet in own), 3)
            if reused:
                raise InputError(
                    f"{names} have other keys for the same ids. For benchmarks, give {way}."
                )
            if len(tests) == 1 and first[0].key < 0 and context.repeats != "pool":
                text = "An LLM answered items again in other files. If those are benchmarks, give"
                context.account.warn(f"{text} {way}", names)


def _check_unnamed(
    sheets: Sequence[Sheet],
    parts: list[tuple[str, ...]],
    levels: list[int],
    n_tests: int,
    reused: bool,
    items: Sequence[Item],
    context: Context,
) -> None:
    """Each file is about to be an LLM. Refuse or warn if the paths could name benchmarks."""
    outer, inner = levels[0] - (len(levels) == 1), levels[-1]
    ways = [
        _flag(
            "/".join({outer: a, inner: b}.get(k, "*") for k in range(outer, len(parts[0]))), sheets
        )
        for a, b in itertools.permutations(("{model}", "{benchmark}"))
    ]
    first, names = [items[s.item[0]] for s in sheets], some((s.run.source for s in sheets), 3)
    bare = n_tests == 1 and all(item.key < 0 and not item.question for item in first)
    crossed = sum(len({path[k] for path in parts}) < len(parts) for k in levels) > 1
    a, b = (sheet.answers.choice for sheet in sheets[:2])
    if reused and len(a) > 7 and np.array_equal(a, b):
        raise InputError(
            f"{names} have the same choices and different keys, so those columns seem to have "
            "changed places. Name them with --column key=NAME and --column choice=NAME."
        )
    if (crossed and bare) or (reused and not any(item.question for item in first)):
        raise InputError(
            f"{names} name no LLM and share item ids, so files and folders could stand for LLMs or "
            f"for benchmarks. Give {' or '.join(ways)}."
        )
    if n_tests == len(sheets):
        text = "Files that answer different items are read as different LLMs. If they are one LLM's"
        context.account.warn(f"{text} benchmarks, give {ways[0]}")
    for mark in "_-" if bare else "":
        starts, ends = zip(*(path[-1].rpartition(mark)[::2] for path in parts), strict=True)
        sizes = len({*starts}), len({*ends})
        if min(sizes) > 1 and sizes[0] * sizes[1] == len(parts) and all(map(str.isalpha, ends)):
            text = "Each file is read as an LLM. If their names give a benchmark too, give"
            context.account.warn(f"{text} {_flag(f'{{model}}{mark}{{benchmark}}', sheets)}", names)


def _apply(
    sheets: Sequence[Sheet],
    llms: list[str],
    benchmarks: list[str],
    reused: bool,
    items: Sequence[Item],
    context: Context,
) -> None:
    renamed: defaultdict[str, set[str]] = defaultdict(set)
    for sheet, llm in zip(sheets, llms, strict=True):
        renamed[sheet.run.model].add(llm)
    if len(renamed) == len(set(llms)) and all(len(new) == 1 for new in renamed.values()):
        if not reused:  # the files' own names say as much
            return
        llms = [sheet.run.model for sheet in sheets]
    for sheet, llm, benchmark in zip(sheets, llms, benchmarks, strict=True):
        sheet.run.model = llm
        moved = {
            v: context.number(items[v]._replace(benchmark=benchmark))
            for v in dict.fromkeys(sheet.item.tolist())
            if items[v].benchmark == NO_BENCHMARK
        }
        sheet.item = np.array([moved.get(v, v) for v in sheet.item.tolist()], np.int32)
    context.account.note(
        "Benchmarks named after a file or folder (see --path-pattern)", *benchmarks
    )
