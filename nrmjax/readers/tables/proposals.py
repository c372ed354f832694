"""The few ways in which a table's columns could hold keys, choices and verdicts."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from nrmjax.readers.context import Context
from nrmjax.readers.tables import names
from nrmjax.readers.tables.names import BARE, HINT, USUAL, rank
from nrmjax.readers.tables.survey import Reading, Survey
from nrmjax.readers.tables.wide import Wide

_ABSENT = Reading(BARE + 1, {})  # no key, or no choice
_WIDE = USUAL + 0.75  # a column for each LLM costs more than a usual name, and less than a hint
_VERDICT = 0.1  # a verdict's name counts for little: it is tested against the rest
_ANSWER = ("choice", "correct")


def _go_together(survey: Survey, titles: Sequence[str]) -> bool:
    """Nothing but 1 and 0, beside a column with more options, is right and wrong."""
    bits = (survey.kind(t) == "bit" and names.simple(t) not in ("key", "choice") for t in titles)
    more = (survey.kind(t) in ("letter", "number") and survey.variety(t) > 2 for t in titles)
    return not (any(bits) and any(more))


def _said(survey: Survey) -> list[Reading]:
    """A column of choices, scores for the options, or both."""
    choices, told = survey.candidates("choice"), survey.given.keys() & {"p", "logprob"}
    scores = [Reading(0, {role: survey.given[role]}) for role in told] or survey.scores
    named = [choice._replace(cost=-1) for choice in choices[:1] if choice.cost < HINT]
    both = [own.plus(choice) for own in scores if own.sure for choice in named]
    return both or scores + [c._replace(cost=c.cost + HINT * bool(scores)) for c in choices]


def _long(survey: Survey, keys: list[Reading]) -> Iterator[Reading]:
    """A row for each answer. A column with a role's own name is never passed over."""
    said, marks = _said(survey), survey.candidates("correct")
    limits = (keys, HINT), (said, HINT + _WIDE), (marks, HINT)
    named = [[r for r in own if r.cost < limit and r.sure] for own, limit in limits]
    unmarked = Reading(BARE - 0.5, {})
    for parts in itertools.product([*keys, _ABSENT], [*said, _ABSENT], [*marks, unmarked]):
        key, answer, mark = parts
        used, pair = key.titles() + answer.titles() + mark.titles(), key.plus(answer)
        if len(set(used)) < len(used) or not _go_together(survey, pair.titles("key", "choice")):
            continue
        no_key, no_answer, no_mark = (any(not {*r.titles()} & {*used} for r in o) for o in named)
        cost = pair.cost + _VERDICT * mark.cost
        if answer is _ABSENT:  # beside verdicts alone, `answer` could be the key or the choice
            sure = mark.sure or names.STATED in survey.table.cells
            total = mark.cost % 1 > 0.5 and "acc" in mark.titles()[0].lower()
            if mark.roles and not no_answer and (key is _ABSENT or key.cost < USUAL):
                yield Reading(cost, key.roles | mark.roles, sure and not total)
        elif mark in named[2] or not no_mark:
            roles = {names.role_of(title) for title in answer.titles("choice")}
            alone = answer is said[0] and roles <= {"choice", "key" if mark.roles else "choice"}
            if key is not _ABSENT or ((alone or "choice" in survey.given) and not no_key):
                sure = pair.sure and (mark in named[2] or key is not _ABSENT)
                yield Reading(cost, pair.roles | mark.roles, sure)


def _wide(survey: Survey, keys: list[Reading], turned: bool) -> Iterator[Reading]:
    """A row for each item, and columns for each LLM."""
    titles = (wide := Wide(survey)).parts

    def columns(role: str, *kinds: str, key: Sequence[str] = ()) -> tuple[str, ...]:
        own = [title for title in titles if survey.kind(title) in kinds and title not in key]
        own = [title for title in own if _go_together(survey, [title, *key])]
        rest = {title for title in titles if rank("correct", title) == BARE} - {*key, *own}
        return wide.columns(role, own) or (*own,) * (turned and len(own) == 1 and not rest)

    binary, lettered = columns("correct", "bit"), False
    for key in [key for key in keys if key.sure] or keys:
        of = functools.partial(columns, "choice", key=key.titles())
        if choices := of("letter", "reply") or of("number", "bit"):
            named = len(binary) == 1 and rank("correct", binary[0].replace("{model}", "")) < BARE
            marks = {"correct": binary} if named and binary != choices else {}
            lettered = lettered or choices != of("bit")
            cost = _WIDE + key.cost if lettered else 2 * _ABSENT.cost + _VERDICT * _WIDE
            yield Reading(
                cost, key.roles | {"choice": choices} | marks, key.sure or key.cost < HINT
            )
        firm = [own for own in survey.scores if not own.cost]
        if len(firm) > 1 and (end := re.search(r"[_ .][A-Za-z]+_?(?=.$)", firm[0].titles()[0])):
            yield key.plus(Reading(-2, dict.fromkeys(firm[0].roles, (f"{{model}}{end[0]}*",))))
    firm = (k for k in keys if k.cost < USUAL and "bit" not in map(survey.kind, k.titles()))
    key, scores = next(firm, _ABSENT), columns("correct", "bit", "fraction")
    for marks in () if lettered else filter(None, dict.fromkeys([scores, binary])):
        sure = marks == scores and (marks == binary or "{" in marks[0])
        cost = key.cost + _ABSENT.cost + _VERDICT * _WIDE
        yield Reading(cost, key.roles | {"correct": marks}, sure)


def answers(survey: Survey, layout: str | None, context: Context) -> list[Reading]:
    """The readings of a table, but for who answered what."""
    keys = survey.candidates("key") + [Reading(0.5, {})] * bool(context.keys)
    told = survey.given.keys() & {"choice", "correct", "p", "logprob"}
    if layout == "long" or told or survey.about.get("model"):
        return list(_long(survey, keys))
    wide = list(_wide(survey, keys, layout == "llm-rows"))
    wide = [reading._replace(sure=reading.sure or bool(context.layout)) for reading in wide]
    if layout == "llm-rows" or (layout and wide):
        return wide
    # Where columns are LLMs', none of them is the one column of answers.
    parts = (part for r in wide for part in r.titles(*_ANSWER) if r.sure or "{" in part)
    theirs = survey.table.matching(*parts)
    return wide + [r for r in _long(survey, keys) if theirs.isdisjoint(r.titles(*_ANSWER))]
