"""The key file: a table of items, for answers that come without their keys."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from nrmjax.data.errors import InputError
from nrmjax.readers.context import Context
from nrmjax.readers.record import NO_BENCHMARK, NO_KEY, Item
from nrmjax.readers.tables import columns, long
from nrmjax.readers.tables.items import read_items
from nrmjax.readers.tables.table import Table


class Keys:
    """Items by `custom_id`, by benchmark and id, or by id alone where that is unique."""

    def __init__(self, tables: Iterable[Table], context: Context) -> None:
        self._items: dict[tuple[str | None, str], Item | None] = {}
        for table in tables:
            self._name = table.name
            given = {role: name for role, name in context.columns.items() if name in table.header}
            self._add(table, dataclasses.replace(context, columns=given))

    def _add(self, table: Table, context: Context) -> None:
        roles = long.find_columns(table, context)
        roles.pop("choice", None)
        if not {"item", "key"} <= roles.keys() or not len(table.lines):
            raise table.error(None, "a key file needs rows with the columns item and key.")
        items, codes, _ = read_items(long.fields_of(table, roles, context), context)
        titles = [columns.simple(title) for title in table.header]
        requests = table.column(titles.index("custom_id")) if "custom_id" in titles else None
        for row, code in enumerate(codes):
            item = items[code]
            if item.key == NO_KEY:
                raise table.error(row, f"item {item.id!r} has no key. Fill it in.")
            for name in {item.id, requests.at(row) if requests else item.id}:
                for place in ((None, name), (item.benchmark, name)):
                    self._items[place] = item if self._items.get(place, item) == item else None

    def find(self, benchmark: Any, name: str) -> Item | None:
        places = [(str(benchmark), name), (NO_BENCHMARK, name)] if benchmark else [(None, name)]
        for place in places:
            if place in self._items:
                if self._items[place] is None:
                    raise InputError(
                        f"{self._name}: the id {name!r} stands for several items. Add a custom_id "
                        "column that tells them apart."
                    )
                return self._items[place]
        return None
