"""Settings that apply to only some of the inputs."""

import os
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from nrmjax.errors import InputError, some
from nrmjax.readers.context import PER_INPUT, Context
from nrmjax.readers.patterns import is_under


class Settings:
    """The context of each file: the common one, changed by every entry that its path fits."""

    def __init__(self, common: Context, per_input: Any, key_file: Any, load: Callable) -> None:
        """`load` reads a key file under a context."""
        for place, own in per_input.items() if isinstance(per_input, Mapping) else [(None, None)]:
            if not (isinstance(place, str | os.PathLike) and place and isinstance(own, Mapping)):
                raise InputError("per_input maps paths to settings: {'old/': {'count_from': 1}}.")
            if odd := some(name for name in own if name not in PER_INPUT):
                raise InputError(f"{odd} cannot differ by input. These can: {some(PER_INPUT, 12)}.")
            if not own:
                raise InputError(f"There are no settings for {place}. Put its flags after --for.")
        self._entries = {os.fspath(place): dict(own) for place, own in per_input.items()}
        self._common, self.unused = common, dict.fromkeys(self._entries)
        if key_file is not None:
            common.keys = load(key_file, common, self)
        for own in self._entries.values():
            if (context := common.changed(own)) and own.get("key_file") is not None:
                own["keys"] = load(own["key_file"], context, self)

    def of(self, path: PurePath, context: Context | None = None) -> Context:
        context = context or self._common
        for place, settings in self._entries.items():
            if is_under(path, place) or any(part.match(place) for part in (path, *path.parents)):
                self.unused.pop(place, None)
                context = context.changed(settings)
        return context
