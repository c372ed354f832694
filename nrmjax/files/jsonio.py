"""JSON, whether it is one document or a record to a line. jiter keeps NaN and large integers."""

import io
import re
from collections.abc import Iterator
from typing import Any

import jiter

from nrmjax.files.sources import Source

_PADDING = b" \t\r\n\x1a\xef\xbb\xbf"  # files joined end to end keep their marks and DOS's Ctrl-Z
_NEXT_DOCUMENT = re.compile(rb"\n\}\s*(?=\{)")
_OPENING = re.compile(rb"[\xef\xbb\xbf\xff\xfe\0\s]*(?:\{|\[[\0\s]*[{\[\]\"])")


def is_json(source: Source) -> bool:
    return bool(_OPENING.match(source.head(4096)))


def value(text: str | bytes) -> Any:
    """The value that some text holds; None if it is not JSON."""
    try:
        return jiter.from_json(text.encode() if isinstance(text, str) else text)
    except ValueError:
        return None


def _parse(source: Source, text: bytes, line: int) -> Any:
    """`line` is where in the file this text starts."""
    try:
        return jiter.from_json(text, cache_mode="keys")
    except ValueError as error:
        cause, _, place = str(error).rpartition(" at line ")
        source.place = line + int(place.split()[0]) - 1
        problem = f"cut short or invalid ({cause}). Remove that record, or run it again."
        raise source.error(f"the JSON is {problem}") from None


def _texts(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Each value's first line and its text: a line, or a document that may be one of several."""
    first = io.BytesIO(text).readline()
    if len(first) < len(text) and value(first.strip(_PADDING)) is not None:
        lines = enumerate(io.BytesIO(text.removesuffix(b"\x1a")), 1)
        yield from ((n, bare) for n, line in lines if (bare := line.lstrip(_PADDING)))
        return
    line, start = 1, 0
    for end in (*(found.end() for found in _NEXT_DOCUMENT.finditer(text)), len(text)):
        yield line, text[start:end].rstrip(_PADDING)
        line, start = line + text.count(b"\n", start, end), end


def load(source: Source) -> Any:
    """A file's first value, which is its only one unless it is JSON Lines."""
    if source.document is None:
        line, text = next(_texts(source.utf8()))
        source.document = _parse(source, text, line)
    return source.document


def records(source: Source) -> Iterator[Any]:
    """The values of a file, and in place of an array its elements."""
    first, texts = load(source), _texts(source.utf8())
    source.release()
    for n, (line, text) in enumerate(texts):
        source.place = line
        found = _parse(source, text, line) if n else first
        yield from source.numbered("record", found) if isinstance(found, list) else (found,)
    source.place = None
