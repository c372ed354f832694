"""What a table's columns may hold, by their names and a sample of their cells."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.files.rows import number
from nrmjax.readers.tables import cells, names
from nrmjax.readers.tables.names import BARE, FIRM, HINT, USUAL, rank
from nrmjax.readers.tables.table import Roles, Table

_MARK = r"(?<![^\W_])[A-Za-z](?![^\W_])|(?<=[a-z])[A-Z](?![A-Za-z])|(?<!\d)\d+"
_OPTION = {"letter": 0, "number": 0.25, "bit": 0.8, "reply": 1.5, "text": 3, "amount": 3, "": 3}
_NAME = {"text": 0, "number": 0, "amount": 0, "bit": 0.8, "letter": 0.8, "reply": 0.8}
# The kinds of cell that a role may have, and what each costs beside the cost of the name.
_KINDS = {
    "key": _OPTION | {"list": 3, "fraction": 3},
    "choice": _OPTION | {"fraction": 3},
    "correct": {"bit": 0, "fraction": 0.75, "number": 4, "amount": 4},
    "item": _NAME | {"fraction": 3},
    "question": _NAME,
}
_NUMBERED = 12  # options; a column with more numbers than this holds something else
_MOST = BARE + 0.75  # so a column whose name says nothing must be of the very kind


class Reading(NamedTuple):
    """Some roles' columns. Unless it is `sure`, the data must bear it out, or the user agree."""

    cost: float
    roles: Roles
    sure: bool = True

    def plus(self, other: "Reading") -> "Reading":
        return Reading(self.cost + other.cost, self.roles | other.roles, self.sure and other.sure)

    def titles(self, *roles: str) -> list[str]:
        return [title for role in roles or self.roles for title in self.roles.get(role, ())]


class Survey:
    """The columns of one table.

    Attributes:
        given: The roles that the user names.
        about: Those, and the roles that leave no doubt, such as the options' text.
        scores: Each series of columns, or column of lists, that holds a number per option.
        free: The columns that have no role yet.
    """

    def __init__(self, table: Table, given: Roles) -> None:
        self.table, self.given, self.about = table, given, dict(given)
        claimed = {names.STATED, *itertools.chain(*given.values())}
        self.free = [title for title in table.cells if title not in claimed]
        self.scores: list[Reading] = []
        self.kind = functools.cache(self._kind)
        for stem, titles in list(self._series()):
            self._sort_series(names.simple(stem), titles)
        for role in ("model", "benchmark", "n_options", "revision", "shots", "sample", "error"):
            prompts = [t for t in self.named(role) if t.lower() == "system" and self.is_prose(t, 3)]
            self._take(role, [title for title in self.named(role) if title not in prompts][:1])
        self._take("question", [t for t in self.named("question", USUAL) if self.is_prose(t)][:1])

    def named(self, role: str, below: float = HINT) -> list[str]:
        """The free columns whose names stand for a role, the surest first."""
        found = [title for title in self.free if rank(role, title) < below]
        found = [title for title in found if role == "model" or self.variety(title)]
        return sorted(found, key=lambda title: rank(role, title))

    def candidates(self, role: str) -> list[Reading]:
        """The few columns that could play a role, the cheapest first."""
        found = []
        for title in (title for title in self.free if rank(role, title) <= BARE):
            cost = rank(role, title) + _KINDS[role].get(self.kind(title), _MOST + 1)
            cost = min(cost, _MOST) if (role, self.kind(title)) == ("choice", "reply") else cost
            cost += self.variety(title) < 2 < len(self.table.lines) - 1
            sure = rank(role, title) < BARE
            if sure and self.kind(title) == "bit" and role in ("key", "correct"):
                if rank("key", title) == rank("correct", title) < HINT:  # a `label` may be either
                    chosen = map(self.kind, self.named("choice", BARE))
                    sure = role == "key" and not {"bit", "letter"}.isdisjoint(chosen)
                elif role == "key" and rank("key", title) >= rank("correct", title):
                    continue
            if cost <= _MOST:
                cost -= (names.simple(title) == role) / 2
                found.append(Reading(cost, {role: (title,)}, sure))
        found.sort(key=lambda r: (r.cost, -self.variety(*r.titles()) * (role == "item")))
        return [Reading(FIRM, {role: self.given[role]})] if role in self.given else found[:4]

    def _take(self, role: str, titles: Sequence[str]) -> None:
        if titles and role not in self.about:
            self.about[role] = tuple(titles)
            self.free = [title for title in self.free if title not in titles]

    def is_prose(self, title: str, spaces: int = 0) -> bool:
        sample = self.table.sample(title)
        return 2 * sum(t.count(" ") > spaces or not t.isascii() for t in sample) > len(sample)

    def variety(self, title: str) -> int:
        return len(set(self.table.sample(title)) - {""})

    @functools.cached_property
    def _options(self) -> Sequence[Sequence[str]]:
        """The options of each row of the sample; or the few words that the keys are."""
        samples = [self.table.sample(title) for title in self.about.get("options", ())]
        if len(samples) == 1:
            return [cells.option_list(text) or () for text in samples[0]]
        key = (*self.given.get("key", ()), *self.named("key"), "")[0]
        words = [text for text in set(self.table.sample(key)) if cells.kind(text) == "text"]
        return list(zip(*samples, strict=True)) or [words * (len(words) <= 10)] * 200

    def _kind(self, title: str) -> str:
        """As `cells.kind_of_all`, but an option's text counts as its letter."""
        kinds, sample = [], self.table.sample(title)
        for text, options in [*zip(sample, self._options, strict=False)][:: len(sample) // 40 + 1]:
            spelled = cells.kind(text) not in ("bit", "letter") and rank("item", title) >= HINT
            spelled = spelled and cells.by_option(cells.alone(text), options) >= 0
            kinds.append("letter" if spelled else cells.kind(text))
        kind = cells.kind_of_all(kinds)
        return "amount" if kind == "number" and self.variety(title) > _NUMBERED else kind

    def _series(self) -> Iterator[tuple[str, list[str]]]:
        """Each column of lists; and columns whose names differ only in a letter or number."""
        families: defaultdict[tuple[bool, str, bool], dict[str, str]] = defaultdict(dict)
        for title in self.free:
            if found := re.fullmatch(rf"(.*)({_MARK})(.*)", title):
                stem = f"{found[1]} {found[3]}"
                families[stem == " ", stem, found[2].islower()][found[2].upper()] = title
        for (_, stem, _), own in sorted(families.items()):
            start = ord("A") if "A" in own else int("0" not in own)
            marks = (chr(k) if start > 1 else str(k) for k in itertools.count(start))
            titles = [own[mark] for mark in itertools.takewhile(own.__contains__, marks)]
            yield from [(stem, titles)] * (1 < len(titles) <= MAX_OPTIONS)
        for title in self.free:
            listed = (cells.option_list(t) for t in self.table.sample(title) if t[-1:] in "])}")
            yield from [(title, [title])] * any(listed)

    def _sort_series(self, stem: str, titles: list[str]) -> None:
        rows = zip(*map(self.table.sample, titles), strict=True)
        rows = [cells.option_list(row[0]) if len(row) == 1 else row for row in rows]
        rows = [[*filter(None, row or ())] for row in rows[:40]]
        kind = cells.kind_of_all(map(cells.kind, [*itertools.chain(*rows)][:40]))
        role = next((role for role, words in names.SERIES.items() if words.search(stem)), "")
        cost = FIRM if role in ("p", "logprob") else BARE if stem else USUAL
        settled = (stem and role == "options") or (cost == FIRM and len(titles) > 1)
        if kind in ("fraction", "amount") and not settled and len(rows[0]) <= MAX_OPTIONS:
            values = [np.array([*map(number, row)], float) for row in rows]
            if all((own <= 0).all() for own in values):
                role = "logprob"
            elif all((own >= 0).all() and own.sum() <= 1.05 for own in values):
                role = "p"
        # Labels that agree within a row are LLMs' answers, and not options.
        distinct = len(titles) != 2 and np.mean([len({*row}) == len(row) for row in rows]) > 0.9
        if role in ("p", "logprob") and not names.FAILURE.search(stem):
            self.scores.append(Reading(cost, {role: (*titles,)}, cost < BARE))
            if cost == FIRM or self.named("key"):
                self.free = [title for title in self.free if title not in titles]
        elif len(titles) == 1 or (role and (distinct or kind not in ("bit", "letter", "number"))):
            self._take("options", titles * (len(titles) > 1 or rank("options", titles[0]) < HINT))
