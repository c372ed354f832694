"""What the readers of one call share: the user's settings, the account and the items so far."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.errors import InputError, some
from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers import patterns
from nrmjax.readers.account import Account
from nrmjax.readers.keys import Keys
from nrmjax.readers.record import Item, Run

ALLOWED = {
    "reading": ("auto", "raw", "normalized", "choice"),
    "repeats": ("latest", "pool", "error"),
    "layout": (None, "long", "llm-rows", "item-rows"),
    "count_from": (None, 0, 1),
    "choices_from": (None, 0, 1),
    "trust": (None, "answers", "verdicts"),
    "tasks": ("choice", "all"),
}
# The settings of `read` that may differ from one input to the next.
PER_INPUT = (
    *("key_file", "columns", "layout", "records", "path_pattern", "count_from", "choices_from"),
    *("n_options", "filter", "metric", "trust"),
)
_PLACEHOLDERS = {
    "records": ("model", "benchmark", "item", "sample"),
    "path_pattern": ("model", "benchmark"),
}
ROLES = (
    *("model", "item", "key", "choice", "correct", "benchmark", "question", "options", "n_options"),
    *("p", "logprob", "option", "sample", "error", "category", "cluster", "revision", "shots"),
    *("positional", "letter_mass", "bound", "n_samples", "hash", "source_task", "source_id"),
    *("runs", "gaps"),
)


def checked_roles(given: Any) -> dict[str, str]:
    """`columns` as text: several names are joined by commas, and none is the empty string."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"columns is {given!r}. Give a dict, such as {{'choice': 'guess'}}.")
    roles: dict[str, list[str]] = {}
    for role, name in sorted((given or {}).items(), key=str):
        if (role := re.sub(r"\A(p|logprob)_[A-Z]\Z", r"\1", str(role))) not in ROLES:
            raise InputError(f"There is no column role {role!r}. The roles are {some(ROLES, 18)}.")
        names = name if isinstance(name, list | tuple) else [] if name is None else [name]
        roles.setdefault(role, []).extend(map(str, names))
        patterns.check(",".join(roles[role]), _PLACEHOLDERS["records"], "The column")
    return {role: ",".join(names) for role, names in roles.items()}


@dataclasses.dataclass
class Context:
    """The settings are those of `read`.

    Attributes:
        items: Numbers each distinct item in order of arrival.
        claimed: The path of each file of totals whose answers were found, with their task.
    """

    columns: Mapping[str, str]
    layout: str | None
    count_from: int | None
    n_options: int | None
    reading: str
    filter: str | Mapping[str, str] | None
    repeats: str
    tasks: str = "choice"
    metric: str | Mapping[str, str] | None = None
    trust: str | None = None
    choices_from: int | None = None
    records: str | None = None
    path_pattern: str | None = None
    keys: Keys | None = None
    account: Account = dataclasses.field(default_factory=Account)
    items: dict[Item, int] = dataclasses.field(default_factory=dict)
    claimed: set[tuple[str, str | None]] = dataclasses.field(default_factory=set)

    def __post_init__(self) -> None:
        for name, allowed in ALLOWED.items():
            if getattr(self, name) not in allowed:
                listed = some(value for value in allowed if value is not None)
                raise InputError(f"{name} is {getattr(self, name)!r}. Use one of {listed}.")
        if self.n_options is not None and self.n_options not in range(2, MAX_OPTIONS + 1):
            raise InputError(f"n_options is {self.n_options!r}. Give 2 to {MAX_OPTIONS}.")
        self.columns = checked_roles(self.columns)
        for name, allowed in _PLACEHOLDERS.items():
            if not isinstance(pattern := getattr(self, name), str | None):
                raise InputError(f"{name} is {pattern!r}. Give text.")
            patterns.check(pattern or "", allowed, name)
        if self.path_pattern is not None and not patterns.placeholders(self.path_pattern):
            raise InputError("path_pattern has no placeholder. Add {model} or {benchmark}.")

    def changed(self, settings: Mapping[str, Any]) -> "Context":
        """The context under other settings. It shares the account and the items."""
        changes = {name: value for name, value in settings.items() if name != "key_file"}
        changes["columns"] = {**self.columns, **checked_roles(settings.get("columns"))}
        return dataclasses.replace(self, **changes)

    def scratch(self) -> "Context":
        """A context for a trial, which leaves no trace in this one."""
        return dataclasses.replace(self, account=Account(), items={})

    def numbers(self, items: Iterable[Item]) -> np.ndarray:
        known = self.items
        return np.array([known.setdefault(item, len(known)) for item in items], np.int32)

    def wanted(self, setting: str, run: Run) -> str | None:
        """The filter or metric that the user names, for every task or for this run's."""
        given = getattr(self, setting)
        return given.get(run.benchmark) if isinstance(given, Mapping) else given

    def totals(self, file: Source | None, task: str | None = None) -> dict[str, Any]:
        """What a log's file of totals holds, if it has one."""
        if file is None:
            return {}
        self.claimed.add((str(file.path), task))
        return jsonio.load(file)
