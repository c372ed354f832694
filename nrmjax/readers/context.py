"""What the readers of one call share: the user's settings, the account and the items so far."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

from nrmjax.data.errors import InputError, some
from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.readers.account import Account
from nrmjax.readers.record import Item

if TYPE_CHECKING:
    from nrmjax.readers.tables.keys import Keys

ALLOWED = {
    "reading": ("auto", "raw", "normalized", "choice"),
    "repeats": ("latest", "pool", "error"),
    "layout": (None, "long", "llm-rows", "item-rows"),
    "count_from": (None, 0, 1),
    "tasks": ("choice", "all"),
}


@dataclasses.dataclass
class Context:
    """The settings are those of `read`. `items` numbers each distinct item in order of arrival."""

    columns: Mapping[str, str]
    layout: str | None
    count_from: int | None
    n_options: int | None
    reading: str
    filter: str | None
    repeats: str
    tasks: str = "choice"
    metric: str | None = None
    keys: "Keys | None" = None
    account: Account = dataclasses.field(default_factory=Account)
    items: dict[Item, int] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, allowed in ALLOWED.items():
            if getattr(self, name) not in allowed:
                listed = some(value for value in allowed if value is not None)
                raise InputError(f"{name} is {getattr(self, name)!r}. Use one of {listed}.")
        if self.n_options is not None and self.n_options not in range(2, MAX_OPTIONS + 1):
            raise InputError(f"n_options is {self.n_options!r}. Give 2 to {MAX_OPTIONS}.")

    def number(self, item: Item) -> int:
        return self.items.setdefault(item, len(self.items))
