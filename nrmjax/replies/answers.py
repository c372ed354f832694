"""The option that a reply in free text gives as its answer."""

import re
import string
from collections.abc import Sequence

from nrmjax.data.checks import UNPARSED
from nrmjax.data.content import plain
from nrmjax.replies import labels

_OPENERS = r"[\s(\[{*_`\"'$（【「]*(?:\\(?:boxed|text|textbf|mathrm)\{[\s(]*)*"
_OPTION = r"(?i:(?:option|choice|(?:la )?opción|选项)\s*\(?)?"
_ANSWER = (
    "answer|correct (?:option|choice)|respuesta|resposta|réponse|antwort|antwoord|risposta|ответ"
    "|odpowiedź|cevap|jawaban|jawabannya|đáp án|الإجابة|الجواب|उत्तर|คำตอบ"
)
_IS = "is:?|would be|est ?:?|es:?|é:?|è:?|ist:?|lautet:?|adalah:?|là:?|هي:?|คือ|:|：|="
_CUE = (
    rf"(?i:(?:{_ANSWER})(?: (?:correct[ae]|correta|corretta|finale?))?[\"*\s]*(?:{_IS})|<answer>)"
    r"|(?:答案|答え|正解|解答|回答|정답|답변|답)[*\s]*(?:(?:应该|应|應該)?[是为為选選]|[は은는])?[*\s:：、]*"
    r"(?<![案え解答답변])|(?:故|所以|因此)[选選][择擇]?"
    # A box counts if it holds a label, alone or before its option's text, and not a formula.
    r"|\\boxed\{(?=[\s(]*(?:\\(?:text|textbf|mathrm)\{[\s(]*)*\w\w?\s*[}).:])"
)
# Not the start of a longer term, such as "B-cell", "C++" or "e.g.". East Asian scripts have no
# space before the next word.
_SPACED = r"[0-9A-Za-z\u00c0-\u052f]"  # Latin, Greek and Cyrillic
_ALONE = rf"(?!{_SPACED}|['’]\w|-\w|\+|\.\w\.)"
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
    rf"|[ \t]*(?:[/&、和或]|\b(?:and|or|y|o|et|ou|und|oder)\b){_SECOND})"
)
_NUMBERED = re.compile(r"^[ \t]*\(?[0-9][0-9]?[.):](?![0-9])", re.M)
_LABEL = re.compile(rf"(?<!{_SPACED})([A-J]|[0-9][0-9]?){_ALONE}")
_SENTENCE_END = re.compile(r"[.!?]\s+|[。！？\n]\s*")
_ENGLISH = re.compile(r"(?i)\b(?:the|is|are|was|and|of|not|because|it|this|that|to|with)\b")
_CONCLUDING = re.compile(r"(?i)(?:[:：=]|\b(?:so|thus|hence|pick|choose|select|with|is|it's))\W*\Z")
_PREAMBLE = re.compile(rf"[\s*#]*(?i:(?:the |my )?(?:correct |final |best )?)(?:{_CUE})")
_SECOND_THOUGHTS = re.compile(r"(?i)\b(?:wait|actually|hmm+|no,|let me|let's)")
_DOUBTS = frozenset(("is", "no", "not", "wrong", "incorrect", "would", "seems", "cannot"))
_FULL_WIDTH = {ord(c) + 0xFEE0: c for c in string.digits + string.ascii_letters}
_THINKING = re.compile(r"<(think|thinking|reasoning)>|\[THINK\]")
_THOUGHT = re.compile(r"</(?:think|thinking|reasoning)>|\[/THINK\]")


def _after_reasoning(reply: str) -> int:
    start = max((match.end() for match in _THOUGHT.finditer(reply)), default=0)
    return len(reply) - len(reply[start:].lstrip())


def is_unfinished(reply: str) -> bool:
    """Whether a reply ends inside its reasoning."""
    return bool(_THINKING.search(reply) and _THINKING.search(reply, _after_reasoning(reply)))


def _concludes_otherwise(reply: str, opening: re.Match[str]) -> bool:
    """Whether the last sentence seems to settle on another label, in words that we do not know."""
    *earlier, last = _SENTENCE_END.split(reply[opening.end() :].rstrip(" .!。！*\n"))
    found = [m for m in _LABEL.finditer(last) if m[1].isdigit() == opening[1].isdigit()]
    if not found or found[-1][1] == opening[1]:
        return False
    before, after = last[: found[-1].start()], last[found[-1].end() :]
    if _CONCLUDING.search(before) and not any(map(str.isalnum, after)):
        return True
    return bool(earlier and (before or not after)) and not _ENGLISH.search(last)


def in_reply(reply: str, *, numbers: bool = True) -> tuple[labels.Label, int] | None:
    """The label that a reply gives as its answer, and where in the reply it stands.

    That is the whole reply, or else the last "answer is X", or else an opening "X." or "(X)".
    Reasoning in <think> tags is passed over. A reply that names several options gives none, and
    so does one that opens with one label and ends on another.
    """
    reply = reply if reply.isascii() else reply.translate(_FULL_WIDTH)
    if _THINKING.search(reply, start := _after_reasoning(reply)):
        return None
    short = len(reply.rstrip()) - start < labels.LONGEST
    match = labels.WRAPPED.fullmatch(reply, start) if short else None
    if match is None:
        stated = [
            m for m in _STATED.finditer(reply, start) if numbers or not (m[1] or "").isdigit()
        ]
        if stated:
            match = stated[-1]
        elif match := _LEADING.match(reply, start):
            listing = _NUMBERED if match[1].isdigit() else labels.LISTED
            if len(listing.findall(reply[start:])) > 1 or _concludes_otherwise(reply, match):
                return None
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


def _opens_with(reply: str, at: int, option: str | None) -> bool:
    """Whether the first line holds the label at `at` and no more than its option's text."""
    start = _after_reasoning(reply)
    lead = _PREAMBLE.match(reply, start)
    before = re.sub(r"(?i)option|choice|\\[a-z]+", "", reply[lead.end() if lead else start : at])
    line, _, later = reply[at:].partition("\n")
    rest = plain(re.sub(r"\A\w[0-9]?(?:</answer>)?\W*|\W+\Z", "", line)).casefold()
    if any(map(str.isalnum, before)) or _SECOND_THOUGHTS.search(line + later) or "?" in line:
        return False
    if option is None:  # a few words can only be the start of the option's text
        words = rest.split()
        return not words or (len(words) <= 3 and not later.strip() and _DOUBTS.isdisjoint(words))
    return plain(re.sub(r"\A\W+", "", option)).casefold().startswith(rest)


def choice_of_text(
    reply: str,
    n_options: int,
    options: Sequence[str] | None = None,
    base: int | None = None,
    *,
    cut: bool = False,
) -> int:
    """The option that a reply names, or UNPARSED. Numbers name options only with a `base`.

    A reply that was `cut` off counts only if it gave its answer first, as one of a single token
    does. Anything else may be reasoning that had not ended.
    """
    found = in_reply(reply, numbers=base is not None)
    choice = labels.position(found and found[0], n_options, base)
    if choice != UNPARSED and labels.label(reply):
        return choice
    if cut and found and choice != UNPARSED:
        option = options[choice] if options and choice < len(options) else None
        choice = choice if _opens_with(reply, found[1], option) else UNPARSED
    # An option's text may open as a label does: "E. coli".
    return choice if (spelled := by_text(reply, options)) == UNPARSED else spelled
