"""The parts of a suite that get a row of their own, and the correction for their number."""

import fnmatch
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, some

OVERALL = "(overall)"
TAIL = 0.025  # on each side of a 95% interval
_MAX_CATEGORIES = 100  # past this, a benchmark's "categories" are labels of single items

Groups = Mapping[str, str | Sequence[str]]


class Part(NamedTuple):
    """`kind` is "overall", "group", "benchmark" or "category"."""

    name: str
    kind: str
    items: Int[np.ndarray, " members"]


def parts_of(
    data: Responses, wanted: Bool[np.ndarray, " items"], groups: Groups | None = None
) -> list[Part]:
    """The wanted items as a whole, then by group, by benchmark and by a benchmark's categories.

    A group lists benchmarks or categories, by name or with `*` as a wildcard. Groups may overlap.
    """
    benchmarks: defaultdict[str, list[int]] = defaultdict(list)
    categories: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)
    labels = data.item_info.get("category") or [None] * data.n_items
    for i, (benchmark, category) in enumerate(zip(data.benchmark.tolist(), labels, strict=True)):
        benchmarks[benchmark].append(i)
        if category is not None:
            categories[benchmark].setdefault(f"{benchmark} › {category}", []).append(i)
    fine = {
        name: items
        for found in categories.values()
        if 1 < len(found) <= _MAX_CATEGORIES
        for name, items in found.items()
    }

    def present(kind: str, named: Mapping[str, list[int]]) -> list[Part]:
        parts = (Part(name, kind, np.array(named[name])) for name in sorted(named))
        kept = (part._replace(items=part.items[wanted[part.items]]) for part in parts)
        return [part for part in kept if part.items.size]

    whole = present("benchmark", benchmarks)
    return [
        Part(OVERALL, "overall", np.flatnonzero(wanted)),
        *present("group", _members(groups or {}, benchmarks, fine)),
        *(whole if len(whole) > 1 else ()),
        *present("category", fine),
    ]


def corrected_tail(n_rows: int) -> float:
    """Bonferroni's: with this tail on each side, all the rows' intervals hold at once with 95%."""
    return TAIL / max(n_rows, 1)


def _members(
    groups: Groups, benchmarks: Mapping[str, list[int]], categories: Mapping[str, list[int]]
) -> dict[str, list[int]]:
    if not isinstance(groups, Mapping):
        raise InputError(
            f"groups is {groups!r}. Give a dict, such as {{'stem': ['math', '*chem*']}}."
        )
    named = {**categories, **benchmarks}
    known = [*named.items(), *((k.partition(" › ")[2], v) for k, v in categories.items())]
    names = list(dict.fromkeys(name for name, _ in known))
    members = {}
    for group, patterns in groups.items():
        if group in named or group == OVERALL:
            raise InputError(f"The group {group!r} is named as another row is. Name it otherwise.")
        chosen: set[str] = set()
        for pattern in [patterns] if isinstance(patterns, str) else patterns or [""]:
            found = [pattern] if pattern in names else fnmatch.filter(names, str(pattern))
            if not found:
                raise InputError(
                    f"Group {group!r}: no benchmark or category matches {pattern!r}. "
                    f"There are: {some([*benchmarks, *categories], 10)}."
                )
            chosen.update(found)
        members[str(group)] = sorted({i for name, items in known if name in chosen for i in items})
    return members
