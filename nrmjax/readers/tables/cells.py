"""What one cell of a table says, and what kind of thing a column of such cells holds."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from nrmjax.data.checks import UNPARSED
from nrmjax.files.fields import parse_list
from nrmjax.files.rows import BLANKS, cell_text, number
from nrmjax.replies import labels
from nrmjax.replies.answers import by_text, in_reply

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "correct", "right", "pass", "passed"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "incorrect", "wrong", "fail", "failed"), 0.0),
    **dict.fromkeys(("✓", "✔", "✅", "wahr", "vrai", "verdadero"), 1.0),  # as Excel translates TRUE
    **dict.fromkeys(("✗", "✘", "❌", "falsch", "faux", "falso"), 0.0),
}
_LISTED = re.compile(r"^\(?[A-Za-z][.):]\s*")
_STATED = re.compile(r"answer\W*(?:is|:)\W*(\w+)")
_OPENING = re.compile(r"\W*(\w+)\s*(?:[^\w\s]|\n)")
# What a script writes in place of an answer when a request fails.
FAILURE = re.compile(
    r"(?i)\W*(?:(?:(?:api|http|request|server|connection)[ _]?)?(?:error|exception|timeout)"
    r"|timed out|request failed|rate.?limit\w*)(?:\W*\Z|\s*[:(]| code| \d{3})"
)
# A column is of the first kind whose cells, with those of the kinds it allows, make up its share.
_KINDS = (
    ("bit", (), 0.6),
    ("letter", (), 0.4),
    ("number", ("bit",), 0.8),
    ("fraction", ("bit",), 0.8),
    ("amount", ("bit", "number", "fraction"), 0.8),
    ("list", (), 0.5),
    ("reply", ("letter",), 0.2),
)


def is_blank(text: str) -> bool:
    return len(text) < 5 and text.lower() in BLANKS


@functools.lru_cache(4096)
def credit(text: str) -> float:
    """A score from 0 to 1; NaN if blank; -1 if it is no score."""
    value = _TRUTHS.get(text.lower(), number(text.strip("[]") or text)) if len(text) < 32 else None
    return value if value is not None and (0 <= value <= 1 or math.isnan(value)) else -1


@functools.lru_cache(4096)
def kind(text: str) -> str:
    if is_blank(text := alone(text)) or text in ("-1", "missing", "unparsed"):
        return ""
    if (score := credit(text)) >= 0:
        return "fraction" if 0 < score < 1 else "bit"
    if found := labels.label(text):
        return "letter" if found[0] else "number" if found[1] <= 26 else "amount"
    if len(text) < 32 and number(text) is not None:
        return "amount"
    return "list" if option_list(text) else "reply" if in_reply(text[-400:]) else "text"


def kind_of_all(kinds: Iterable[str]) -> str:
    """The kind of a column whose cells are of these kinds; empty if all are blank."""
    seen = Counter(filter(None, kinds))
    for name, allowed, share in _KINDS:
        wider = name == "bit" and seen["number"] + seen["fraction"] + seen["amount"]
        enough = sum(seen[k] for k in (name, *allowed)) >= share * seen.total()
        if seen[name] and enough and not wider:
            return name
    return "text" if seen else ""


def alone(text: str) -> str:
    """The one element of a list; any other cell as it is."""
    value = parse_list(text) if text[:1] == "[" else None
    return cell_text(value[0]) if isinstance(value, list) and len(value) == 1 else text


def option_list(text: str) -> tuple[str, ...] | None:
    value = parse_list(text) if text[:1] in ("[", "(", "{") else None
    if isinstance(value, dict) and labels.are_labels([*map(str, value)]):
        value = [*value.values()]
    return tuple(map(str, value)) if isinstance(value, list | tuple) and len(value) > 1 else None


def by_option(text: str, options: Sequence[str] | None) -> int:
    """The option whose text this is, even if listed as "(A) tin"; negative if there is none."""
    if not (text and options):
        return UNPARSED
    if (k := by_text(text, options)) >= 0 or not _LISTED.match(options[0]):
        return k
    return by_text(text, [_LISTED.sub("", option) for option in options])


def word_choice(reply: str, words: Sequence[str]) -> int:
    """Which of some words, such as Yes and No, a reply is, states as its answer or opens with."""
    reply, folded = reply.rpartition("</think>")[2].casefold(), [word.casefold() for word in words]
    opening = _OPENING.match(reply)
    stated = _STATED.findall(reply)[-1:] or (opening.groups() if opening else ())
    for said in (reply.strip(" \n.!*\"'()[]"), *stated):
        if said in folded:
            return folded.index(said)
        if folded[0] in ("true", "yes") and credit(said) in (0, 1):
            return int(1 - credit(said))
    return UNPARSED
