"""Settings that apply to only some of the inputs."""

import dataclasses
import fnmatch
import os
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from nrmjax.errors import InputError, some
from nrmjax.readers.columns import checked_roles
from nrmjax.readers.context import PER_INPUT, Context

# Settings that only some kinds of input can honour.
_NEEDS = {
    "records": ("a table in JSON", ("json",)),
    "choices_from": ("a table", ("text", "xlsx", "parquet", "json", "frame")),
}


def _is_under(path: PurePath, place: str) -> bool:
    whole = os.path.abspath(os.path.expanduser(place)).removesuffix(".gz")  # noqa: PTH100, PTH111
    return any(
        str(part) == whole or fnmatch.fnmatch(str(part), whole) or part.match(place)
        for part in (path, *path.parents)
    )


def _changed(context: Context, settings: Mapping[str, Any]) -> Context:
    """The context under other settings. It shares the account and the items."""
    changes = {name: value for name, value in settings.items() if name != "key_file"}
    changes["columns"] = {**context.columns, **checked_roles(settings.get("columns"))}
    return dataclasses.replace(context, **changes)


class Settings:
    """The context of each file: the common one, changed by every entry that its path fits."""

    def __init__(self, common: Context, per_input: Mapping[Any, Mapping[str, Any]]) -> None:
        entries = per_input.items() if isinstance(per_input, Mapping) else [(None, None)]
        for place, settings in entries:
            if not (
                isinstance(place, str | os.PathLike)
                and str(place)
                and isinstance(settings, Mapping)
            ):
                raise InputError("per_input maps paths to settings: {'old/': {'count_from': 1}}.")
            if odd := [name for name in settings if name not in PER_INPUT]:
                raise InputError(
                    f"{some(odd)} cannot differ by input. These can: {some(PER_INPUT, 12)}."
                )
            if not settings:
                raise InputError(f"There are no settings for {place}. Put its flags after --for.")
            _changed(common, settings)
        self._common = common
        self._entries = {os.fspath(place): dict(own) for place, own in per_input.items()}
        self._unused = dict.fromkeys(self._entries)
        everywhere = (vars(common), *self._entries.values())
        self._idle = {(n, own[n]) for own in everywhere for n in _NEEDS if own.get(n) is not None}

    def load_keys(self, key_file: Any, load: Callable[[Any, Context], Any]) -> None:
        if key_file is not None:
            self._common.keys = load(key_file, self._common)
        for settings in self._entries.values():
            if (own := settings.get("key_file")) is not None:
                settings["keys"] = load(own, _changed(self._common, settings))

    def of(self, path: PurePath, context: Context | None = None) -> Context:
        context = context or self._common
        for place, settings in self._entries.items():
            if _is_under(path, place):
                self._unused.pop(place, None)
                context = _changed(context, settings)
        return context

    def apply_to(self, kind: str, context: Context) -> None:
        """Note which settings an input of this kind honours."""
        self._idle -= {
            (n, getattr(context, n)) for n, (_, kinds) in _NEEDS.items() if kind in kinds
        }

    def check_used(self) -> None:
        if self._unused:
            raise InputError(f"--for: no input is at {some(self._unused)}. Check the path.")
        for name, _ in self._idle:
            raise InputError(f"{name} applies to {_NEEDS[name][0]}, and none was read. Drop it.")
