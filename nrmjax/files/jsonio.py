"""JSON read a record at a time, whether it is one per line or all in one document."""

import codecs
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from nrmjax.errors import InputError
from nrmjax.files import limits
from nrmjax.files.decoding import Text, encoding_of
from nrmjax.files.sources import NOT_TEXT, Source

_SPACE = re.compile(r"(?:[ \t\r\n\ufeff\x1a]+|```\w*)*")  # and what pasting or joining leaves
_DECODE = json.JSONDecoder().raw_decode


def _too_long(source: Source) -> InputError:
    return source.error(
        f"one record is longer than the limit of {limits.MAX_RECORD_BYTES:,} bytes. "
        "Check that this is a log."
    )


def _invalid(source: Source, error: Exception) -> InputError:
    if isinstance(error, RecursionError):
        return source.error(
            f"the JSON is nested past the limit of {limits.MAX_NESTING} levels. "
            "Check that this is a log."
        )
    return source.error(
        f"the JSON is cut short or invalid ({getattr(error, 'msg', error)}). If the run was "
        "interrupted, remove the unfinished record or run it again."
    )


class Cursor:
    """Walks a document without holding it. Consume each member or element before the next."""

    def __init__(self, source: Source, stream: Text) -> None:
        self._source, self._stream = source, stream
        self._text, self._at, self._counted, self._line = stream.read(1 << 16), 0, 0, 1

    def _mark(self, position: int) -> None:
        self._line += self._text.count("\n", self._counted, position)
        self._counted, self._source.place = position, self._line

    def _more(self) -> bool:
        pending = len(self._text) - self._at
        self._mark(self._at)
        if pending > limits.MAX_RECORD_BYTES:
            raise _too_long(self._source)
        if not (data := self._stream.read(max(1 << 18, pending))):
            return False
        self._text = self._text[self._at :] + data
        self._at = self._counted = 0
        return True

    def peek(self) -> str:
        """The next character that is not white space; empty at the end of the file."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        self._mark(self._at)
        while True:
            try:
                value, end = _DECODE(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if cut and self._more():
                    continue
                self._mark(self._at + len(self._text[self._at : error.pos].rstrip()))
                raise _invalid(self._source, error) from None
            except (RecursionError, ValueError) as error:
                raise _invalid(self._source, error) from None
            # A number near the end of the buffer may go on in the next piece.
            length = end - self._at
            if end < len(self._text) - 2 or not self._more():
                self._at += length
                return value

    def _take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            self._mark(self._at)
            raise _invalid(self._source, ValueError(f"expected {' or '.join(expected)}"))
        self._at += 1
        return found

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() == closing:
            self._at += 1
            return
        yield
        while self._take("," + closing) == ",":
            yield

    def elements(self) -> Iterator[Any]:
        """The values of the array that comes next."""
        return (self.value() for _ in self._entries("[", "]"))

    def members(self) -> Iterator[str]:
        """The keys of the object that comes next. After each, the cursor is at its value."""
        for _ in self._entries("{", "}"):
            key = self.value()
            self._take(":")
            yield str(key)

    def document(self, levels: int = 3) -> Any:
        """A value whose parts, and not the whole, are held to the limit on a record."""
        if not levels or (opening := self.peek()) not in ("{", "["):
            return self.value()
        self._mark(self._at)
        line = self._line
        found = (
            {key: self.document(levels - 1) for key in self.members()}
            if opening == "{"
            else list(self.elements())
        )
        self._source.place = line
        return found

    def skip(self, levels: int = 2) -> None:
        """Pass over a value that may be too large to hold."""
        if levels and self.peek() == "{":
            for _ in self.members():
                self.skip(levels - 1)
        elif self.peek() == "[":
            for _ in self.elements():
                pass
        else:
            self.value()


@contextlib.contextmanager
def cursor(source: Source) -> Iterator[Cursor]:
    with source.text() as stream:
        yield Cursor(source, stream)


def load(source: Source) -> Any:
    """A small file's one value."""
    with cursor(source) as walk:
        return walk.value()


def header(source: Source, without: str) -> dict[str, Any]:
    """The members of a document, except for one large one."""
    with cursor(source) as walk:
        return {key: walk.skip() if key == without else walk.value() for key in walk.members()}


def elements_of(source: Source, member: str) -> Iterator[Any]:
    """The elements of one array in a document."""
    with cursor(source) as walk:
        for key in walk.members():
            if key == member and walk.peek() == "[":
                yield from walk.elements()
            else:
                walk.skip()


def first_line(head: bytes) -> Any:
    """The value on the first line; None if that is not a whole one."""
    try:
        return orjson.loads(head.partition(b"\n")[0].removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError:
        return None


def records(source: Source) -> Iterator[Any]:
    """The values of a JSON Lines file, of a top-level array, or of documents laid end to end."""
    with source.open() as stream:
        if isinstance(first := first_line(stream.readline(1 << 22)), dict):
            source.place = line_number = 1
            yield first
            readline, limit, loads = stream.readline, limits.MAX_RECORD_BYTES, orjson.loads
            while line := readline(limit):
                source.place = line_number = line_number + 1
                try:
                    value = loads(line)
                except orjson.JSONDecodeError:
                    if not line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\x1a"):
                        continue
                    value = _lenient(source, line)
                yield value
            return
    with cursor(source) as walk:
        while opening := walk.peek():
            yield from walk.elements() if opening == "[" else [walk.document()]


def _lenient(source: Source, line: bytes) -> Any:
    """Python writes NaN, Infinity and lone surrogates, which strict JSON has no place for."""
    if len(line) >= limits.MAX_RECORD_BYTES:
        raise _too_long(source)
    try:
        return json.loads(line.decode(encoding_of(line)))
    except UnicodeError:
        raise source.error(NOT_TEXT) from None
    except (RecursionError, ValueError) as error:
        raise _invalid(source, error) from None
