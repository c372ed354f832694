"""The few ways in which columns could say who answered what. Each LLM answers an item once."""

import re
from collections.abc import Iterator

import numpy as np

from nrmjax.readers.tables import cells, names
from nrmjax.readers.tables.names import FIRM, HINT, LOOSE, rank
from nrmjax.readers.tables.survey import Reading, Survey
from nrmjax.readers.tables.table import Roles, combine

_ONCE = 0.98  # the share of rows that must be distinct; a few are repeated by accident
_FAULT = 10  # the cost of a reading under which LLMs share no item, or answer items again
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # often a row's, not an item's


def _items(survey: Survey) -> Iterator[Reading]:
    """Ids, or else the questions."""
    for reading in survey.candidates("item"):
        (title, *_), own = reading.titles() or [""], reading.cost < HINT
        random = any(map(_UUID.fullmatch, survey.table.sample(title)[:1]))
        if own or not survey.is_prose(title):
            yield reading._replace(cost=reading.cost + random * (1.25 if own else 2.5))
    if survey.about.get("question"):
        yield Reading(LOOSE + 0.25, {})
    for reading in survey.candidates("question") if "question" not in survey.about else ():
        role = "question" if survey.is_prose(reading.titles()[0]) else "item"
        yield Reading(reading.cost + 0.8, {role: reading.roles["question"]}, reading.sure)


def _groups(survey: Survey, item: tuple[str, ...]) -> Roles:
    """The benchmark with the parts in which ids start again, the category, and the cluster."""
    table, parts, roles = survey.table, [*survey.about.get("benchmark", ())], {}

    def splits(title: str) -> bool:
        return table.count([*parts, *item, title]) > table.count([*parts, *item])

    for title in survey.named("benchmark") + survey.named("part"):
        if "benchmark" not in survey.given and all(table.sample(title)) and splits(title):
            parts.append(title)
        elif rank("benchmark", title) < HINT and survey.variety(title) > 1:
            roles["category"] = (title,)
    # What every item shares, or each LLM has its own of, is part of the prompt.
    for title in survey.named("cluster")[::-1]:
        passage = rank("cluster", title) == FIRM or survey.is_prose(title, 3)
        if passage and survey.variety(title) > 1 and not splits(title):
            roles["cluster"] = (title,)
    return roles | {"benchmark": (*parts,)} | survey.given


def _option_rows(survey: Survey, unit: list[str], option: str) -> Iterator[Reading]:
    """The rows of an item may be its options, each with a score, and one marked as right."""
    table, keys = survey.table, survey.named("key")[:1] * (survey.kind(option) == "letter")
    group = combine([table.column(title).codes for title in unit])[0]
    marks = [title for title in survey.free if title != option and survey.kind(title) == "bit"]
    rights = (np.bincount(group, table.column(t).map(cells.credit, float) == 1) for t in marks)
    marks = [title for title, right in zip(marks, rights, strict=True) if (right == 1).mean() > 0.9]
    for title in survey.free if marks or keys else ():
        role = {"fraction": "p", "amount": "logprob"}.get(survey.kind(title))
        if role and (role == "p" or "-" in "".join(table.sample(title))):
            roles = {"correct": (marks[0],)} if marks else {"key": (keys[0],)}
            named = any(words.search(names.simple(title)) for words in names.SERIES.values())
            yield Reading(-named, roles | {"option": (option,), role: (title,)})


def _apart(survey: Survey, roles: Roles, unit: list[str], n_items: int) -> Iterator[Reading]:
    """Other columns may tell the rows apart: as an option, LLM, repeat or benchmark."""
    table, n_rows, answers = survey.table, len(survey.table.lines), ("choice", "correct", "key")
    free = [t for t in survey.free[:60] if t not in unit and names.role_of(t) not in answers]
    counts, n_units = {title: table.count([*unit, title]) for title in free}, table.count(unit)
    alone = [title for title in free if counts[title] >= _ONCE * n_rows]
    if options := [found for title in alone for found in _option_rows(survey, unit, title)]:
        yield from options
        return
    jointly = [t for t in free if counts[t] > n_units and table.count([t]) <= n_rows / n_items]
    ways = [[title] for title in alone if 2 * table.count([title]) <= n_rows + 2]
    if roles.get("model") and not ways and table.count(unit + jointly) >= _ONCE * n_rows:
        ways = [jointly]  # the settings of a run
    for way in ways:
        size, counting = table.count(way), {*map(survey.kind, way)} <= {"bit", "number"}
        possible = {
            "model": n_rows >= 0.5 * size * n_items,
            "sample": counting or bool(roles.get("model")),
            "benchmark": True,
        }
        for role in (role for role in possible if possible[role] and role not in survey.given):
            hinted = all(rank(role, title) <= HINT for title in way) and not roles.get(role)
            # Runs are mere repeats only if they are numbered, and differ in no other column.
            hinted &= role != "sample" or (counting and len(jointly) == 1)
            cost = 0.5 if hinted else HINT + 3 * (size > n_items)
            yield Reading(cost, {role: (*roles.get(role, ()), *way)})


def identities(survey: Survey, pooled: bool) -> list[Reading]:
    """If `pooled`, the user expects repeated rows."""
    table, n_rows, about, found = survey.table, len(survey.table.lines), dict(survey.about), []
    if "model" not in about and "revision" in about.keys() - survey.given.keys():
        about["model"] = about.pop("revision")
    if about.get("item") == (names.ROW_NUMBER,):
        return [Reading(FIRM, about)]
    for cost, roles, sure in sorted(_items(survey), key=lambda reading: reading.cost):
        roles = about | roles
        item = roles.get("item") or (*roles.get("question", ()), *roles.get("options", ()))
        reading = Reading(cost, roles := roles | _groups(survey, item), sure)
        who = reading.titles("model", "revision", "shots", "sample", "option")
        n_items = table.count(items := [*roles["benchmark"], *item])
        once = pooled or table.count(who + items) >= _ONCE * n_rows
        lonely = table.count(who) > 1 and n_items >= _ONCE * n_rows > 3
        found.append(reading._replace(cost=cost + _FAULT * (lonely or not once)))
        if once and who and not lonely and cost < HINT:
            break
        if not once:
            found += map(reading.plus, _apart(survey, roles, who + items, n_items))
        # A subject is a field of study to some, and to others whoever takes the test.
        if not who and roles["benchmark"] == ("subject",) and table.count(item) < n_rows:
            found.append(reading.plus(Reading(1, {"model": ("subject",), "benchmark": ()})))
    # An id of each row's own is no item's, where other columns make a grid of LLMs by items.
    grids = [(r.sure, title) for r in found if r.cost < _FAULT for title in r.titles("model")]
    if not about.get("model") and any(sure or survey.kind(t) == "text" for sure, t in grids):
        own = (_FAULT * (table.count(r.titles("item")) == n_rows) for r in found)
        found = [r._replace(cost=r.cost + fault) for r, fault in zip(found, own, strict=True)]
    found.sort(key=lambda reading: reading.cost)
    if not found and table.count(about.get("model", ())) < n_rows:
        return [Reading(_FAULT, about | {"item": (names.ROW_NUMBER,)}, sure=False)]
    return found[:8]
