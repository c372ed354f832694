"""What one cell of a table says: right or wrong, a word that is an option, or a list."""

import functools
import math
import re
from collections.abc import Callable, Sequence

from nrmjax.data.checks import UNPARSED
from nrmjax.files.fields import parse_list
from nrmjax.files.rows import BLANKS, cell_text, number
from nrmjax.replies import labels
from nrmjax.replies.answers import by_text

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "correct", "right", "pass", "passed"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "incorrect", "wrong", "fail", "failed"), 0.0),
    **dict.fromkeys(("✓", "✔", "✅", "wahr", "vrai", "verdadero"), 1.0),  # as Excel translates TRUE
    **dict.fromkeys(("✗", "✘", "❌", "falsch", "faux", "falso"), 0.0),
}
_LISTED = re.compile(r"^\(?[A-Za-z][.):]\s*")
_STATED = re.compile(r"answer\W*(?:is|:)\W*(\w+)")
_OPENING = re.compile(r"\W*(\w+)\s*(?:[^\w\s]|\n)")


def is_blank(text: str) -> bool:
    return len(text) < 5 and text.lower() in BLANKS


@functools.lru_cache(4096)
def _credit(text: str) -> float:
    value = _TRUTHS.get(text.lower(), number(text.strip("[]") or text))
    return value if value is not None and (0 <= value <= 1 or math.isnan(value)) else -1


def credit(text: str) -> float:
    """A score from 0 to 1; NaN if blank; -1 if it is no score."""
    return _credit(text) if len(text) < 32 else -1


def is_verdict(text: str) -> bool:
    return credit(text) in (0, 1)


def is_float(text: str) -> bool:
    return any(mark in text for mark in ".,e") and number(text.strip("[]")) is not None


def is_letter(text: str) -> bool:
    return labels.letter(text) is not None


def option_number(text: str) -> int:
    """The number of an option as written; -1 if the cell is no such number."""
    found = labels.label(text)
    return found[1] if found and not found[0] else -1


def is_truth_word(text: str) -> bool:
    return len(text) > 1 and text.lower().rstrip(".") in _TRUTHS


def is_option(text: str) -> bool:
    """Whether it could name an option of any item."""
    return labels.label(text) is not None or is_truth_word(text)


def share(cells: Sequence[str], test: Callable[[str], object]) -> float:
    """Of the cells that are not blank, the share that pass; 0 if all are blank."""
    passed = [bool(test(cell)) for cell in cells if not is_blank(cell)]
    return sum(passed) / max(len(passed), 1)


def alone(text: str) -> str:
    """The one element of a list; any other cell as it is."""
    value = parse_list(text) if text[:1] == "[" else None
    return cell_text(value[0]) if isinstance(value, list) and len(value) == 1 else text


def option_list(text: str) -> tuple[str, ...] | None:
    value = parse_list(text) if text[:1] in ("[", "(", "{") else None
    if isinstance(value, dict):  # ARC keeps texts and labels side by side
        names = sorted(value) if all(is_letter(str(name)) for name in value) else value
        value = (
            value["text"] if "text" in value else [value[k] for k in names if value[k] is not None]
        )
    return tuple(map(str, value)) if isinstance(value, list | tuple) and len(value) > 1 else None


def by_option(text: str, options: Sequence[str] | None) -> int:
    """The option whose text this is, even if listed as "(A) tin"; negative if there is none."""
    if not (text and options):
        return UNPARSED
    if (k := by_text(text, options)) >= 0 or not _LISTED.match(options[0]):
        return k
    return by_text(text, [_LISTED.sub("", option) for option in options])


def word_choice(reply: str, words: Sequence[str]) -> int | None:
    """Which of some words, such as Yes and No, a reply is, states as its answer or opens with."""
    reply, folded = reply.rpartition("</think>")[2].casefold(), [word.casefold() for word in words]
    opening = _OPENING.match(reply)
    stated = _STATED.findall(reply)[-1:] or (opening.groups() if opening else ())
    for said in (reply.strip(" \n.!*\"'()[]"), *stated):
        if said in folded:
            return folded.index(said)
        if folded[0] in ("true", "yes") and is_verdict(said):
            return int(1 - credit(said))
    return None
