"""Printing. Results go to standard output, everything else to standard error.

Text is printed as it is, never as markup, and control characters are shown escaped.
"""

import codecs
import io
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_SPELLED = str.maketrans(
    {"θ": "theta", "τ": "tau", "ρ": "rho", "Δ": "delta", "→": "->", "≥": ">=", "≤": "<="}
    | {"−": "-", "–": "-", "×": "x", "±": "+/-", "≈": "~", "›": ">", "…": "..."}
)


def _spell(error: UnicodeError) -> tuple[str, int]:
    """Our symbols in words, and other text as escapes, so that two names stay two."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_SPELLED)
    return text.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error("nrmjax", _spell)


def allow_any_text() -> None:
    """Let whatever prints, argparse included, use characters that the console lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="nrmjax")


def _plain(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    text = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
    return text.encode(encoding, "nrmjax").decode(encoding)


def say(text: str = "") -> None:
    try:
        print(_plain(text, sys.stdout), flush=True)
    except OSError as error:
        # Python would try again as it exits, and print that failure too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from None


def note(text: str) -> None:
    print(_plain(text, sys.stderr), file=sys.stderr, flush=True)


def table(columns: Mapping[str, Sequence[str]], left: Sequence[str] = ()) -> None:
    """Print formatted columns, right-aligned except those named in `left`. Nothing is cut."""
    from rich.cells import cell_len

    padded = []
    for header, values in columns.items():
        cells = [_plain(str(cell), sys.stdout).replace("\n", "\\n") for cell in (header, *values)]
        width = max(map(cell_len, cells))
        cells.insert(1, "-" * width)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        pairs = zip(cells, gaps, strict=True)
        padded.append([cell + gap if header in left else gap + cell for cell, gap in pairs])
    say("\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True)))


def number(value: float, style: str) -> str:
    return "-" if math.isnan(value) else format(value, style)


def interval(low: float, high: float, style: str) -> str:
    return "-" if math.isnan(low) else f"[{low:{style}}, {high:{style}}]"
