"""The tables that a file may hold: as it stands, turned about, or under one key or another."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nrmjax.errors import some
from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers import patterns
from nrmjax.readers.context import Context
from nrmjax.readers.record import UNKNOWN, Skip
from nrmjax.readers.tables import cells, grids, names, nested
from nrmjax.readers.tables.table import Table, texts

Shapes = Callable[[Context], list[Table]]  # under some settings

_TOTAL = re.compile(r"(?i)((grand |sub)?total|sum|mean|average|avg|overall|accuracy|score):?")
_RESULT_COLUMNS = {"theta", "theta_se", "miskey_score", "suggested_key", "n_llms"}
_MOST_LLMS = 10_000
# The kinds of column that may be items beside those of the usual kind.
_ALIKE = {"letter": ("text", "reply"), "number": ("bit",), "fraction": ("bit",), "bit": ()}


def _tidied(table: Table) -> Table:
    """The table without a spreadsheet's totals, and with names for MMLU's numbered columns."""
    if _RESULT_COLUMNS & table.cells.keys():
        raise Skip("a table of results, not of responses")
    if not len(table.lines):  # a run that crashed after its header
        raise Skip("it has no rows", loud=True)
    numbered = dict(zip("012345", ("question", *"ABCD", "key"), strict=True))
    if [cells.kind_of_all(map(cells.kind, table.sample(t))) for t in "05"] == ["text", "letter"]:
        table.cells = {numbered.get(title, title): own for title, own in table.cells.items()}
    total = np.zeros(len(table.lines), bool)
    for k, title in enumerate([*table.cells][:20] if "positional" not in table.cells else ()):
        if (named := names.role_of(title) in ("model", "item")) or not k:
            rows = table.column(title).map(_TOTAL.fullmatch, bool)
            total |= rows & (named or (rows.sum() == 1 and rows[-1]))
    return table.take(np.flatnonzero(~total)) if total.any() and not total.all() else table


def _is_serial(labels: Sequence[str]) -> bool:
    """Whether names differ only in their numbers, as items' ids often do."""
    return len(labels) > 2 and len({re.sub(r"\d+", "", name) for name in labels[:200]}) == 1


def turned(table: Table, context: Context) -> Table | None:
    """A table with a row for each LLM, as one with a row for each item. Remarks are dropped."""
    titles, n_rows = list(table.cells), len(table.lines)
    given = context.columns.get("model")
    sides = [t for t in titles[:20] + titles[-5:] if t == given or names.role_of(t) == "model"]
    side = (*sides, titles[0] * (n_rows > 1))[0]
    if not context.layout and any(names.rank("item", t) == names.FIRM for t in titles[:20]):
        return None
    if n_rows > _MOST_LLMS or table.count([side] * bool(side)) < n_rows:
        return None
    parent = titles[len(titles) // 2].rpartition(".")[0] + "."
    parent *= 2 * sum(title.startswith(parent) for title in titles) > len(titles)
    pattern = next((p for p in context.columns.values() if "{item}" in p), parent + "{item}")
    ids = {t: found["item"] for t in titles if t != side and (found := patterns.match(pattern, t))}
    if len(titles := list(ids)) < 2:
        return None
    block = table.column(*titles)
    codes = block.codes.reshape(len(titles), -1)
    kind_of = functools.cache(cells.kind_of_all)
    seen = np.array([*map(cells.kind, block.values)], object)[codes[:, :30]].tolist()
    kinds = [kind_of(tuple(own)) for own in seen]
    usual = max(dict.fromkeys(kinds), key=kinds.count)
    kept = np.isin(kinds, (usual, "", *_ALIKE.get(usual, kinds)))
    for order in (range(len(titles)), range(len(titles))[::-1]):  # items between may have any name
        odd = (not kept[k] or names.is_remark(titles[k]) for k in order)
        kept[order[: len([*itertools.takewhile(bool, odd)])]] = False
    if kept.mean() <= 0.5:
        return None
    items, values = [ids[titles[k]] for k in np.flatnonzero(kept)], texts(block.values)
    llms = [*map(table.column(side).at, range(n_rows))] if side else [table.label]
    columns = {llm: values.take(codes[kept, j]) for j, llm in enumerate(llms)}
    keyed = any(len(name) < 40 and names.rank("key", name) < names.HINT for name in llms)
    cost = (0 if sides else names.HINT + _is_serial(llms)) - 3 * keyed - _is_serial(items)
    of_items = names.rank("item", side) in (names.FIRM, names.USUAL, names.HINT) and not keyed
    if not ((side and not of_items) or _is_serial(items) or context.keys or context.layout):
        return None
    return dataclasses.replace(
        table,
        cells={"item": texts(items)} | columns,
        lines=np.flatnonzero(kept) + 2,
        unit="column",
        flags={**table.flags, "layout": "llm-rows"},
        cost=table.cost + cost,
        dropped=[titles[k] for k in np.flatnonzero(~kept)],
    )


def of_file(source: Source, kind: str, context: Context) -> Iterator[Shapes]:
    """For a file's one table, or for each worksheet's, its shapes."""
    if kind != "json":
        yield from map(of_table, grids.from_file(source, kind, context))
        return
    values = list(jsonio.records(source))
    if not values or not all(isinstance(value, dict) for value in values):
        raise Skip(UNKNOWN)
    document = values if len(values) > 1 else values[0]
    places = nested.proposals(document)

    @functools.cache
    def at(place: str) -> Table:
        if not (records := nested.records(document, place)):
            under = some([*filter(None, places)] or values[0], 12)
            raise Skip(f"it has no records under {place!r}; it has {under}", loud=True)
        table = _tidied(grids.from_records(source, records))
        table.flags, table.cost = {"records": place} if place else {}, places.get(place, 0)
        return table

    yield lambda context: [*map(at, [context.records] if context.records else places)]


def of_table(table: Table) -> Shapes:
    tidy = functools.cache(lambda: [_tidied(table)])
    return lambda context: tidy()
