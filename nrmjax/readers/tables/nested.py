"""Where in a JSON file the records may be, and the rows that each such place gives."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from nrmjax.readers import patterns
from nrmjax.readers.tables.names import FAILURE, HINT, RECORD_KEY, STATED, known_names, rank, simple

Row = dict[str, Any]
Path = tuple[str, ...]

_DEPTH, _MOST_KEYS, _LONGEST_LIST = 4, 50, 26
_ACCURACIES = ("accuracy", "acc", "overall_accuracy")


def _rows(node: Any, *, columns: bool = True) -> Sequence[Row] | None:
    """The records of a list, of an object of them by id, or of a table's `columns`."""
    if isinstance(node, list):
        if not (node and all(isinstance(each, dict) for each in node[:20])):
            return None
        rows = [each for each in node if isinstance(each, dict)]
        # A first or last record that shares no field with the others describes them.
        ends = [end for end in (rows[0], rows[-1]) if {*end}.isdisjoint(rows[len(rows) // 2])]
        above = {name: value for end in ends for name, value in _beside(end, ()).items()}
        return [above | row for row in rows if row not in ends] if ends and rows[3:] else rows
    if not isinstance(node, dict) or not node:
        return None
    if {"columns", "data"} <= node.keys():  # as pandas writes them
        return [dict(zip(node["columns"], row, strict=True)) for row in node["data"]]
    if all(isinstance(each, dict) for each in node.values()):
        first, last = (next(iter(side)) for side in (node.values(), reversed(node.values())))
        if known_names(list(node)) > 1 and all(v.keys() == first.keys() for v in node.values()):
            return [{RECORD_KEY: k} | {name: v[k] for name, v in node.items()} for k in first]
        plain = any(not isinstance(value, dict | list) for value in first.values())
        alike = plain and len(node) > 1 and first.keys() & last.keys()
        return [{RECORD_KEY: name} | each for name, each in node.items()] if alike else None
    lists = {k: v for k, v in node.items() if isinstance(v, list) and len(v) > 1 and not _rows(v)}
    if columns and len(lists) > 1 and len(set(map(len, lists.values()))) == 1:
        rows = zip(*lists.values(), strict=True)
        return [_beside(node, lists) | dict(zip(lists, row, strict=True)) for row in rows]
    return None


def _answer_names(row: Row) -> frozenset[str]:
    return frozenset(n for n in row if min(rank("choice", n), rank("correct", n)) <= HINT)


def _places(node: Any, path: Path, listed: bool) -> Iterator[tuple[Path, Row]]:
    """The path of each collection of records, with its first record."""
    if rows := _rows(node, columns=not listed):
        yield path, rows[0]
    if isinstance(node, list) and rows:
        node, listed = node[0], True
    if isinstance(node, dict) and len(path) < _DEPTH:
        for key, inner in itertools.islice(node.items(), _MOST_KEYS):
            yield from _places(inner, (*path, key), listed)


def proposals(document: Any) -> dict[str, int]:
    """Values for --records, each with its cost. The empty one is the file's own records."""
    groups = defaultdict(list)
    for path, first in _places(document, (), False):
        groups[len(path), _answer_names(first)].append(path)
    first = document[0] if isinstance(document, list) else document
    # A run's summary is not an answer, though it has an id and a score.
    sums_up = first is document or any(simple(name) in _ACCURACIES for name in first)
    found = {"": 0}
    for (depth, named), paths in groups.items():
        if depth and (named or sums_up):
            keys = [{*map(simple, level)} for level in zip(*paths, strict=True)]
            # Records that are sorted into `right` and `wrong` belong together.
            fixed = {k: "*" for k, own in enumerate(keys) if any(map(FAILURE.search, own))}
            varying = [k for k, own in enumerate(keys) if len(own) > 1 and k not in fixed]
            for roles in itertools.permutations(("{model}", "{benchmark}"), len(varying)):
                steps = dict(enumerate(paths[0])) | fixed | dict(zip(varying, roles, strict=True))
                found[".".join(steps.values())] = 0 if sums_up else 3
                found[""] = 5 if sums_up and named else found[""]
    return found


def _beside(node: Row, within: Any) -> Row:
    """The fields that apply to all the records `within` an object. Its own answers do not."""
    fields = {}
    for name, value in ((name, value) for name, value in node.items() if name not in within):
        bulky = isinstance(value, dict | list) and (len(value) > _LONGEST_LIST or _rows(value))
        inner = value if isinstance(value, dict) and simple(name) != "config" else {name: value}
        for total in (inner[k] for k in inner if simple(k) in _ACCURACIES):
            fields[STATED] = total if isinstance(total, int | float | str) else None
        if not bulky and min(rank("choice", name), rank("correct", name)) >= HINT:
            fields[name] = value
    return fields


def _descend(node: Any, steps: Sequence[str], above: Row) -> Iterator[list[Row]]:
    """Each collection at the end of `steps`, its records given the fields `above` it."""
    if not steps:
        if "{item}" in above and node is not None:
            yield [above | (node if isinstance(node, dict) else {"answer": node})]
        elif rows := _rows(node):
            above = above | {f"(outer).{name}": above[name] for name in above if name in rows[0]}
            yield [above | row if above else row for row in rows]
        elif isinstance(node, dict) and above:
            yield [above | {RECORD_KEY: name, "answer": value} for name, value in node.items()]
    elif isinstance(node, list) and not (steps[0].isdecimal() or steps[0] in ("*", "{item}")):
        for each in node:
            yield from _descend(each, steps, above)
    elif isinstance(node, dict | list):
        node = node if isinstance(node, dict) else {str(k): each for k, each in enumerate(node)}
        found = {key: patterns.match(steps[0], key) for key in node}
        found = {
            key: {f"{{{role}}}": name for role, name in names.items()}
            for key, names in found.items()
            if names is not None and ("item" in names or isinstance(node[key], dict | list))
        }
        above = above | _beside(node, found)
        for key, names in found.items():
            yield from _descend(node[key], steps[1:], above | names)


def records(document: Any, place: str) -> list[Row]:
    """The rows at a value of --records. A placeholder gives a column, such as `{model}`."""
    found = list(_descend(document, place.split(".") if place else (), {}))
    if not place and not found and isinstance(document, dict):
        return [document]
    answers = [rows for rows in found if len(found) > 1 and _answer_names(rows[0])]
    return list(itertools.chain.from_iterable(answers or found))
