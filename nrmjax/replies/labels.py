"""Option labels as people and LLMs write them."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from nrmjax.data.checks import UNPARSED

Label = tuple[bool, int]  # whether it is a letter; and its number, which for a letter is from 0

WRAPPED = re.compile(r"""[\s(\[{*_`"'$]*([A-Za-z]|\d{1,2})(?:[.,]0+)?[\s)\]}*_`"'$.:]*""", re.A)
LISTED = re.compile(r"^[ \t]*\(?([A-Z])[.):][ \t]*(.*)$", re.M)
LONGEST = 32


@functools.lru_cache(1024)
def label(text: str) -> Label | None:
    """Read "B", "(b)" or "b." as (True, 1), and a number as (False, number)."""
    short = unicodedata.normalize("NFKC", text).strip() if len(text) < LONGEST else ""
    if (match := WRAPPED.fullmatch(short)) is None:
        return None
    return (False, int(match[1])) if match[1].isdigit() else (True, ord(match[1].upper()) - 65)


def letter(text: str) -> int | None:
    found = label(text)
    return found[1] if found and found[0] else None


def are_labels(texts: Sequence[str]) -> bool:
    """Whether these are A, B, C… or 1, 2, 3…, and so not the options' own text.

    More than ten numbers are taken for text: they are the answers of a counting task.
    """
    if len(texts) < 2 or (first := label(texts[0])) not in ((True, 0), (False, 0), (False, 1)):
        return False
    counted = all(label(text) == (first[0], k) for k, text in enumerate(texts, first[1]))
    return counted and (first[0] or len(texts) <= 10)


def position(found: Label | None, n_options: int, base: int | None) -> int:
    """The option that a label names. Numbers count from `base`, and name none without it."""
    if found is None or (base is None and not found[0]):
        return UNPARSED
    index = found[1] - (0 if found[0] else base or 0)
    return index if 0 <= index < n_options else UNPARSED


def split_options(text: str) -> tuple[str, tuple[str, ...]] | None:
    """The question and options of text that lists them on lines A, B, C…; the last such list."""
    start, options, found = 0, [], None
    for match in LISTED.finditer(text):
        index = ord(match[1]) - ord("A")
        if index == 0:
            start, options = match.start(), []
        if index == len(options):
            options.append(match[2].strip())
            if index:
                found = (start, tuple(options))
    return None if found is None else (text[: found[0]].strip(), found[1])
