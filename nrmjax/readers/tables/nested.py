"""JSON that is not a flat list of records: records under a key, and fields within fields."""

import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nrmjax.errors import some
from nrmjax.files import jsonio
from nrmjax.files.fields import parse_list
from nrmjax.files.rows import cell_text
from nrmjax.files.sources import Source
from nrmjax.readers import columns, patterns
from nrmjax.readers.context import Context
from nrmjax.readers.record import UNKNOWN, Skip
from nrmjax.readers.tables import cells
from nrmjax.readers.tables.table import Column, Table

_DEPTH = 4
_MOST_FIELDS = 300
_OF_A_RUN = ("model", "benchmark", "revision", "shots")


def dig(value: Any, path: str) -> Any:
    """The value at a path such as `metadata.subject` or `answers.0`; None if there is none."""
    if isinstance(value, list):
        value = {str(k): inner for k, inner in enumerate(value)}
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    found = (dig(v, path[len(k) + 1 :]) for k, v in value.items() if path.startswith(f"{k}."))
    return next((inner for inner in found if inner is not None), None)


def _parsed(text: str) -> Any:
    return parse_list(text) if text[:1] in ("{", "[") else None


def field(table: Table, name: str) -> Column | None:
    """The column that a dotted name picks out of another column's objects or lists."""
    name = re.sub(r"\[(\d+)\]", r".\1", name)
    for j, title in enumerate(table.header):
        if name.startswith(f"{title}."):
            path = name[len(title) + 1 :]
            column = table.column(j).recode(lambda t, p=path: cell_text(dig(_parsed(t), p)).strip())
            if any(column.values):
                return column
    return None


def _leaves(value: Any, name: str, depth: int = _DEPTH) -> Iterator[str]:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = {"0": value[0]}
    if not (isinstance(value, dict) and depth):
        yield name
        return
    for key, inner in value.items():
        yield from _leaves(inner, f"{name}.{key}", depth - 1)


def inner_names(table: Table) -> list[str]:
    """The dotted names of the fields within the table's columns."""
    names: list[str] = []
    for j, title in enumerate(table.header[:_MOST_FIELDS]):
        first = next(filter(None, table.sample(j)), "")
        names += [name for name in _leaves(_parsed(first), title) if name not in table.header]
    return names[:_MOST_FIELDS]


def expanded(table: Table) -> Table:
    """The table with a column for each inner field too."""
    whole = table.without(())
    for name in inner_names(table):
        if (column := field(table, name)) is not None:
            whole.add(name, column)
    return whole


def _roles(record: Mapping[str, Any], context: Context) -> set[str | None]:
    named = {role for role, name in context.columns.items() if dig(record, name) is not None}
    return named | {columns.role_of(name, context.columns) for name in record}


def _answers(record: Any, context: Context) -> bool:
    """Whether this looks like one answer."""
    if not isinstance(record, dict):
        return False
    roles = {
        role
        for name, value in record.items()
        if (role := columns.role_of(name, context.columns)) and not _first_record(value)
    }
    marked = any(
        columns.role_of(name, context.columns) == "correct" and cells.is_verdict(str(value))
        for name, value in record.items()
    )
    return marked or "choice" in roles or len(roles & {"item", "question", "correct"}) > 1


def _first_record(value: Any) -> dict[str, Any] | None:
    """The first of a list of records, or of records under their ids."""
    members = [*itertools.islice(value.values(), 20)] if isinstance(value, dict) else value
    if not isinstance(members, list) or not members:
        return None
    if not all(isinstance(member, dict) for member in members[:20]):
        return None
    alike = isinstance(value, list) or members[0].keys() & members[-1].keys()
    return members[0] if alike else None


def _places(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The path of each collection of records, with its first record."""
    if first := _first_record(node):
        yield path, first
    if isinstance(node, dict) and len(path) < _DEPTH and len(node) < _MOST_FIELDS:
        for key, inner in node.items():
            yield from _places(inner, (*path, key))


def _find_records(document: dict[str, Any], alone: bool, context: Context) -> Sequence[str] | None:
    """The steps to a document's records; None if it is itself one."""
    own = _roles(document, context)
    if _answers(document, context) and "item" in own and (not alone or "choice" in own):
        return None
    places = list(_places(document))
    if not alone:  # on a line, objects under names are the columns of a wide table
        places = [
            (p, first) for p, first in places if p and isinstance(dig(document, ".".join(p)), list)
        ]
    paths = [path for path, first in places if _answers(first, context)]
    paths = [p for p in paths if not any(p != q and p[: len(q)] == q for q in paths)]
    if not paths and alone and not _answers(document, context):
        worded = [p for p, first in places if any(isinstance(v, str) for v in first.values())]
        paths = worded[:1]  # so that the refusal names their fields
    if len(paths) > 1:
        stem = paths[0][:-1]
        ways = [".".join([*stem, step]) for step in ("{model}", "{benchmark}")]
        ways = ways * all(path[:-1] == stem for path in paths) + [".".join(paths[0])]
        raise Skip(
            f"it has records under {some(map('.'.join, paths))}; give "
            + " or ".join(f"`--records {shlex.quote(way)}`" for way in ways),
            loud=True,
        )
    if not paths and alone and len(document) > 1:
        letters = cells.share([cell_text(v) for v in document.values()], cells.is_letter)
        if letters > 0.8 and not columns.known_names(list(document), context.columns):
            return ["{item}"]
    return paths[0] if paths else None


def _descend(
    node: Any, steps: Sequence[str], above: dict[str, Any], alone: bool, context: Context
) -> Iterator[dict[str, Any]]:
    """The records at the end of `steps`, each with the fields `above` it that it lacks."""
    if steps and not isinstance(node, dict | list):
        return
    if steps and (steps[0] == "*" or patterns.placeholders(steps[0])):
        for key, inner in node.items() if isinstance(node, dict) else enumerate(node):
            named = {} if steps[0] == "*" else patterns.match(steps[0], str(key))
            if named is not None and (isinstance(inner, dict | list) or "item" in named):
                yield from _descend(inner, steps[1:], above | named, alone, context)
    elif steps:
        beside = {name: dig(node, name) for name in context.columns.values() if name != steps[0]}
        for name, value in node.items() if isinstance(node, dict) else ():
            role = columns.role_of(name, context.columns)
            of_an_item = not alone and role not in (None, "choice", "correct")
            if name != steps[0] and (of_an_item or (role in _OF_A_RUN and isinstance(value, str))):
                beside[name] = value
        above = {name: value for name, value in beside.items() if value is not None} | above
        yield from _descend(dig(node, steps[0]), steps[1:], above, alone, context)
    elif isinstance(node, list) and _first_record(node):
        taken = _roles(node[0], context)
        lacking = {k: v for k, v in above.items() if columns.role_of(k, {}) not in taken - {None}}
        yield from (lacking | record for record in node if isinstance(record, dict))
    elif "item" in above and node is not None:
        yield above | (node if isinstance(node, dict) else {"answer": node})
    elif isinstance(node, dict):
        has_ids = "item" in _roles(_first_record(node) or {}, context)
        members, step = (list(node.values()), []) if has_ids else (node, ["{item}"])
        yield from _descend(members, step, above, alone, context)


def _by_columns(document: dict[str, Any], context: Context) -> list[dict[str, Any]] | None:
    """The records of a document that holds a table's columns, as pandas writes them."""
    if {"columns", "data"} <= document.keys():
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    if columns.known_names(list(document), context.columns) < 2:
        return None
    lists = {k: dict(enumerate(v)) if isinstance(v, list) else v for k, v in document.items()}
    first = next(iter(lists.values()))
    if not all(isinstance(v, dict) and v.keys() == first.keys() for v in lists.values()):
        return None
    return [{name: values[row] for name, values in lists.items()} for row in first]


def records(source: Source, context: Context) -> Iterator[dict[str, Any]]:
    """The rows of a JSON or JSON Lines file."""
    documents = jsonio.records(source)
    head = [(value, source.place) for value in itertools.islice(documents, 2)]
    if not head or not isinstance(first := head[0][0], dict):
        raise Skip(UNKNOWN)
    alone = len(head) == 1
    if alone and not context.records and (rows := _by_columns(first, context)):
        yield from rows
        return
    steps = context.records.split(".") if context.records else _find_records(first, alone, context)
    if steps and not context.records:
        context.account.note("Records read from under a key (see --records)", repr(".".join(steps)))
    found = False
    for document, source.place in itertools.chain(head, ((d, source.place) for d in documents)):
        if not isinstance(document, dict):
            raise source.error("this record is not an object like the others. Remove it.")
        for row in [document] if steps is None else _descend(document, steps, {}, alone, context):
            found = True
            yield row
    if not found:
        source.place = None
        under = [".".join(path) for path, _ in _places(first) if path] or list(first)
        problem = f"it has no records under {context.records!r}; it has {some(under, 12)}"
        raise Skip(problem if context.records else UNKNOWN, loud=bool(context.records))
