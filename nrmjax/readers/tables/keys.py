"""The key file: a table of items, for answers that come without their keys."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from nrmjax.errors import InputError
from nrmjax.readers import columns
from nrmjax.readers.context import Context
from nrmjax.readers.record import NO_BENCHMARK, NO_KEY, Item
from nrmjax.readers.tables import guess, long, reshape
from nrmjax.readers.tables.items import read_items
from nrmjax.readers.tables.roles import find_roles
from nrmjax.readers.tables.table import Table, flags

_OF_ANSWERS = ("model", "choice", "correct", "sample", "p", "logprob", "option")


class Keys:
    """Items by `custom_id`, by benchmark and id, or by id alone where that is unique.

    An item that is not multiple choice has NO_KEY and is marked as scored. `roles` are those whose
    columns the user named in the key file.
    """

    def __init__(self, tables: Iterable[Table], context: Context) -> None:
        self._items: dict[tuple[str | None, str], Item | None] = {}
        self.roles: set[str] = set()
        given = {role: name for role, name in context.columns.items() if role not in _OF_ANSWERS}
        context = dataclasses.replace(context, columns=given, keys=None, metric=None)
        for table in tables:
            self._add(table, context)

    def _add(self, table: Table, context: Context) -> None:
        self._name = table.name
        if not len(table.lines):
            raise table.error(None, "a key file needs rows with the columns item and key.")
        table, arranged, absent = reshape.arrange(
            table, dataclasses.replace(context, layout="llm-rows")
        )
        self.roles |= context.columns.keys() - absent.keys()
        given = {role: name for role, name in arranged.columns.items() if role not in absent}
        context = dataclasses.replace(context, columns=given | {"choice": ""})
        roles = find_roles(table, context)
        if not {"item", "key"} <= roles.keys():
            named = {r: n for r, n in guess.suggest(table, context).items() if r not in _OF_ANSWERS}
            fix = flags(named) if named else "--column item=NAME and key=NAME"
            raise table.error(
                None,
                f"a key file needs rows with the columns item and key. It has {table.listing()}. "
                f"Give {fix}.",
            )
        found = read_items(long.fields_of(table, roles), context)
        lacking = [row for row, v in enumerate(found.codes) if found.items[v].key == NO_KEY]
        if len(lacking) == len(found.codes) and context.tasks != "all":
            name, key = (table.column(roles[role]).at(0) for role in ("item", "key"))
            raise table.error(
                0, f"item {name!r} has no key among its options: {key!r}. Fill it in."
            )
        titles = [columns.simple(title) for title in table.header]
        requests = table.column(titles.index("custom_id")) if "custom_id" in titles else None
        for row, code in enumerate(found.codes):
            item = found.items[code]
            item = item._replace(n_options=2, scored=True) if item.key == NO_KEY else item
            for name in {item.id, requests.at(row) if requests else item.id}:
                for place in ((None, name), (item.benchmark, name)):
                    self._items[place] = item if self._items.get(place, item) == item else None

    def find(self, benchmark: Any, name: str) -> Item | None:
        places = [(str(benchmark), name), (NO_BENCHMARK, name)] if benchmark else [(None, name)]
        for place in places:
            if place in self._items:
                if self._items[place] is None:
                    raise InputError(
                        f"{self._name}: the id {name!r} stands for several items. Give the answers "
                        "a benchmark column, or add a custom_id column that tells them apart."
                    )
                return self._items[place]
        return None
