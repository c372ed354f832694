"""The option that a reply in free text gives as its answer."""

import re
from collections.abc import Sequence

from nrmjax.data.checks import UNPARSED
from nrmjax.data.content import plain
from nrmjax.text import labels

_OPENERS = r"[\s(\[{*_`\"'$]*(?:\\(?:boxed|text|textbf|mathrm)\{[\s(]*)*"
_OPTION = r"(?i:(?:option|choice)\s+\(?)?"
_CUE = r"(?i:(?:answer|correct (?:option|choice))[\"*\s]*(?:is:?|would be|:|=))|\\boxed\{"
# Not the start of a longer term, such as "B-cell", "C++" or "e.g."
_ALONE = r"(?![^\W_]|['’]\w|-\w|\+|\.\w\.)"
# "A", "I" and small letters may be words: "Answer: A cat".
_NOT_A_WORD = r"(?![ \t]+(?!(?:because|since|as|is)\b)\w)"
_STATED = re.compile(
    rf"(?:{_CUE})[*_]*{_OPENERS}{_OPTION}"
    rf"(?:([B-HJ-Z]|[0-9][0-9]?(?![.,]\d)){_ALONE}|([AIa-z]){_ALONE}{_NOT_A_WORD})"
)
_LEADING = re.compile(
    rf"[*_]*{_OPTION}[(\[]?([A-Z]|[0-9][0-9]?)(?:[*_]*[)\].:]+[*_]*(?=\s|$)|[*_]*[ \t]*(?=\n|$))"
)
_SECOND = r"[ \t*]*\(?(?:[A-HJ-Z]\b|I\b(?! [a-z]|'))"
_SEVERAL = re.compile(
    rf"[)\]*]*(?:[ \t]*,{_SECOND}(?!\)? (?:is|was|would|can|does|has)\b)"
    rf"|[ \t]*(?:[/&]|\b(?:and|or)\b){_SECOND})"
)


def in_reply(reply: str, *, numbers: bool = True) -> tuple[labels.Label, int] | None:
    """The label that a reply gives as its answer, and where in the reply it stands.

    That is the whole reply, or else the last "answer is X", or else an opening "X." or "(X)".
    Reasoning in <think> tags is passed over. A reply that names several options gives none.
    """
    start = reply.rfind("</think>") + 8 if "</think>" in reply else 0
    if "<think>" in reply[start:]:
        return None
    start = len(reply) - len(reply[start:].lstrip())
    short = len(reply.rstrip()) - start < labels.LONGEST
    match = labels.WRAPPED.fullmatch(reply, start) if short else None
    if match is None:
        stated = [
            m for m in _STATED.finditer(reply, start) if numbers or not (m[1] or "").isdigit()
        ]
        if stated:
            match = stated[-1]
        elif len(labels.LISTED.findall(reply[start:])) < 2:
            match = _LEADING.match(reply, start)
        if match is None or _SEVERAL.match(reply, match.end()):
            return None
    group = match.lastindex or 0
    found = labels.label(match[group])
    return (found, match.start(group)) if found and (numbers or found[0]) else None


def by_text(reply: str, options: Sequence[str] | None) -> int:
    """The one option whose text, with or without its letter, is the whole reply."""
    if options and len(reply) < 2000:
        said = plain(reply).casefold()
        hits = [
            k
            for k, text in enumerate(plain(option).casefold() for option in options)
            if said == text or (said.endswith(text) and labels.letter(said.removesuffix(text)) == k)
        ]
        if len(hits) == 1 and said:
            return hits[0]
    return UNPARSED


def choice_of_text(
    reply: str, n_options: int, options: Sequence[str] | None = None, base: int | None = None
) -> int:
    """The option that a reply names, or UNPARSED. Numbers name options only with a `base`."""
    found = in_reply(reply, numbers=base is not None)
    choice = labels.position(found and found[0], n_options, base)
    if choice != UNPARSED and labels.label(reply):
        return choice
    # An option's text may open as a label does: "E. coli".
    return choice if (spelled := by_text(reply, options)) == UNPARSED else spelled
