"""Bytes to text, for every file that a user gives. charset-normalizer names the encoding."""

import codecs
import math
import re
from typing import IO

WINDOWS = "cp1252"


def _is_plain(raw: bytes) -> bool:
    """Plain ASCII reads alike in UTF-8 and Windows-1252, so it settles nothing."""
    return raw.isascii() and b"\0" not in raw


def _mostly_utf8(raw: bytes) -> bool:
    """Windows-1252 accepts almost any bytes, and would garble UTF-8 that has one bad byte."""
    kept = raw.decode("utf-8", "ignore")
    characters = len(kept) - len(kept.encode("ascii", "ignore"))
    return characters >= max(1, len(raw) - len(kept.encode()))


def encoding_of(raw: bytes) -> str:
    """The encoding of a piece of a file; UTF-8 if no other fits."""
    if _is_plain(raw):
        return "utf_8_sig"
    from charset_normalizer import from_bytes

    # A piece may stop inside a character, and never does after an ASCII byte at a multiple of 4.
    ends = (end for end in range(len(raw), max(0, len(raw) - 4096), -4) if raw[end - 1] < 0x80)
    sample = raw[: next(ends, None)] if len(raw) % 4096 == 0 else raw
    unmarked = ["utf_16_le", "utf_16_be"] if b"\0" in raw else [WINDOWS]
    found = from_bytes(
        sample,
        cp_isolation=["utf_8", "utf_16", "utf_32", *unmarked],
        threshold=math.inf,  # code and formulas look like noise
        preemptive_behaviour=False,
    ).best()
    name = found.encoding if found else "utf_8"
    return "utf_8_sig" if name == "utf_8" or (name == WINDOWS and _mostly_utf8(raw)) else name


class Text:
    """A stream of bytes read as text. It raises `UnicodeError` with `line` at the fault."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._decoder: codecs.IncrementalDecoder | None = None
        self.encoding, self.line, self._settled_at = "ascii", 1, 1

    def read(self, size: int) -> str:
        """About `size` bytes' worth; empty at the end."""
        raw = self._stream.read(size + -size % 4096)
        if self._decoder is None and not _is_plain(raw):
            self.encoding = encoding_of(raw)
            self._settled_at = self.line + re.split(rb"[\x80-\xff]", raw, maxsplit=1)[0].count(
                b"\n"
            )
            self._decoder = codecs.getincrementaldecoder(self.encoding)()
        elif self.encoding == WINDOWS and _mostly_utf8(raw):
            self.line = self._settled_at
            raise UnicodeError
        try:
            text = self._decoder.decode(raw, len(raw) < size) if self._decoder else raw.decode()
        except UnicodeDecodeError as error:
            self.line += error.object.count(b"\n", 0, error.start)
            raise
        self.line += raw.count(b"\n")
        return text
