"""Patterns such as `{model}_answer` and `{model}/{benchmark}.csv`, for columns and for paths."""

import fnmatch
import functools
import os
import re
from collections.abc import Collection
from pathlib import PurePath

from nrmjax.errors import InputError

_PIECE = re.compile(r"(\{\w*\}|\*\*/?|\*)")


def placeholders(pattern: str) -> list[str]:
    return re.findall(r"\{(\w*)\}", pattern)


def is_under(path: PurePath | str, place: str) -> bool:
    """Whether a path lies in the file, folder or glob that the user names."""
    whole = os.path.abspath(os.path.expanduser(place)).removesuffix(".gz")  # noqa: PTH100, PTH111
    parts = map(str, (path, *PurePath(path).parents))
    return any(part == whole or fnmatch.fnmatch(part, whole) for part in parts)


def check(pattern: str, allowed: Collection[str], what: str) -> None:
    if odd := [name for name in placeholders(pattern) if name not in allowed]:
        known = ", ".join(f"{{{name}}}" for name in allowed)
        raise InputError(f"{what} {pattern!r} holds {{{odd[0]}}}. Use {known} or *.")


@functools.lru_cache(64)
def _compiled(pattern: str, path: bool, greedy: bool) -> re.Pattern[str]:
    one = "[^/]" if path else "."
    wild = {"*": f"{one}*", "**": ".*", "**/": "(?:.*/)?"}
    name = f"({one}+)" if greedy else f"({one}+?)"
    pieces = _PIECE.split(pattern)
    body = "".join(wild.get(p, name) if k % 2 else re.escape(p) for k, p in enumerate(pieces))
    return re.compile(f"(?:.*/)?{body}" if path else body, re.DOTALL)


def match(
    pattern: str, text: str, *, path: bool = False, greedy: bool = False
) -> dict[str, str] | None:
    """What each placeholder stands for; the parts of a repeated one are joined by a slash.

    A path is matched at its end, and only `**` crosses from one of its folders to the next.
    """
    if (found := _compiled(pattern, path, greedy).fullmatch(text)) is None:
        return None
    values: dict[str, str] = {}
    for name, value in zip(placeholders(pattern), found.groups(), strict=True):
        values[name] = f"{values[name]}/{value}" if name in values else value
    return values
