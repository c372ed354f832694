"""The items of a key file, for answers that come without their keys."""

from collections.abc import Iterable
from typing import Any

from nrmjax.errors import InputError
from nrmjax.readers.record import NO_BENCHMARK, Item


class Keys:
    """Items by benchmark and id, or by id alone where that is unique.

    An item that is not multiple choice has NO_KEY and is marked as scored. `roles` are those whose
    columns the user named in the key file.
    """

    def __init__(self, source: str, items: Iterable[tuple[str, Item]], roles: set[str]) -> None:
        self.source, self.roles = source, roles
        self._items: dict[tuple[str | None, str], Item | None] = {}
        for name, item in items:
            for place in ((None, name), (item.benchmark, name)):
                self._items[place] = item if self._items.get(place, item) == item else None

    def find(self, benchmark: Any, name: str) -> Item | None:
        places = [(str(benchmark), name), (NO_BENCHMARK, name)] if benchmark else [(None, name)]
        for place in filter(self._items.__contains__, places):
            if self._items[place] is None:
                raise InputError(
                    f"{self.source}: the id {name!r} stands for several items. Give the answers "
                    "a benchmark column, or add a custom_id column that tells them apart."
                )
            return self._items[place]
        return None
