"""The package's one error and one warning."""

import difflib
import warnings
from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used. The message names the place, the cause and the fix."""


class NrmjaxWarning(UserWarning):
    """Something about the input or the result that could change how it should be read."""


def warn(message: str) -> None:
    warnings.warn(message, NrmjaxWarning, stacklevel=3)


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, quoted, for a message."""
    listed = [repr(str(name)) for name in names]
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def position(names: list[str], name: str, what: str = "LLM") -> int:
    """Where `name` is among `names`; otherwise an error that suggests the nearest."""
    if name not in names:
        near = difflib.get_close_matches(str(name), names)
        hint = f"Did you mean {some(near)}?" if near else f"The names are {some(names, 10)}."
        raise InputError(f"There is no {what} named {name!r}. {hint}")
    return names.index(name)
