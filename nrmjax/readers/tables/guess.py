"""A guess, from the cells, at the roles that a table's names do not give.

A guess is never acted on. It is tried, and then shown to the user as flags.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nrmjax.files.rows import number
from nrmjax.readers import columns
from nrmjax.readers.context import Context
from nrmjax.readers.tables import cells, nested
from nrmjax.readers.tables.reshape import ROW_NUMBER, option_texts
from nrmjax.readers.tables.roles import Contents
from nrmjax.readers.tables.table import Table, combine
from nrmjax.replies.answers import in_reply

MOST_COLUMNS = 120
_HINTS = {
    "item": r"(^|_)(u?u?id|idx|index|no|nr|num|number|q|item|example|doc)(_|$)",
    "model": r"model|llm|system|engine|provider|agent|who|method|participant|person|^name$",
    "key": r"gold|tru|correct|right|ref|(^|_)gt|target|expect|solution|key|actual",
    "choice": r"pred|guess|pick|out|resp|cho[si]|select|model|llm|given|repl|gen",
    "correct": r"correct|right|ok|pass|succe|hit|score|acc|match|judg|verdict|grade|resp",
    "option": r"option|choice|answer|contin",
    "score": r"prob|lik|logit|ll|lp|score",
}
_MARK = re.compile(r"(?<![^\W_])[A-Za-z](?![^\W_])|(?<=[a-z])[A-Z](?![A-Za-z])|\d+")


def hints_at(role: str, title: str) -> bool:
    return bool(re.search(_HINTS[role], columns.simple(title)))


def unit(roles: dict[str, int]) -> list[int]:
    """The columns that together name one answer."""
    item = "item" if "item" in roles else "question"
    return [roles[r] for r in ("model", "revision", "shots", "benchmark", item) if r in roles]


def _groups(table: Table, places: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    return combine([np.zeros(len(table.lines), int), *(table.column(j).codes for j in places)])


def distinct(table: Table, places: Sequence[int]) -> int:
    return len(_groups(table, places)[1])


def separating(table: Table, within: list[int], goal: int | None = None) -> str | None:
    """The column that, with `within`, fixes `goal`, or else tells every row from the others."""
    whole, found = nested.expanded(table), {}
    for j, title in enumerate(whole.header[:MOST_COLUMNS]):
        answers = columns.role_of(title, {}) in ("key", "choice", "correct")
        if j in within or answers or max(map(len, whole.sample(j))) > 200:
            continue
        wanted = len(whole.lines) if goal is None else distinct(whole, [*within, j, goal])
        n_values = len(whole.column(j).values)
        if 1 < n_values <= len(whole.lines) / 2 and distinct(whole, [*within, j]) >= 0.98 * wanted:
            found[title] = (goal is None and not hints_at("model", title), n_values, -len(title))
    return min(found, key=found.__getitem__, default=None)


def _kind_of_scores(rows: Sequence[Sequence[str]]) -> str | None:
    """Whether rows of numbers are logs or probabilities. A loss is neither."""
    values = [[number(text.strip("[]")) or 0 for text in row] for row in rows]
    totals = np.array([np.nansum(row) for row in values])
    if any(value < 0 for row in values for value in row):
        return "logprob"
    return "p" if totals.max() <= 1.05 or (abs(totals - 100) < 5).all() else None


def option_rows(table: Table, within: list[int], marks: list[int]) -> dict[str, str] | None:
    """The columns of the option and its score, if the rows of each group are an item's options."""

    def share(j: int, test: Callable[[str], object]) -> float:
        return cells.share(table.sample(j), test)

    others = [j for j in range(len(table.header))[:MOST_COLUMNS] if j not in within]
    if not (scores := [j for j in others if share(j, cells.is_float) > 0.5]):
        return None
    group, first = _groups(table, within)
    if np.median(sizes := np.bincount(group)) < 2 or sizes.max() > 26:
        return None
    rights = {j: table.column(j).map(cells.credit, float) for j in marks}
    one_right = [j for j, v in rights.items() if (np.bincount(group, v == 1) == 1).mean() > 0.9]
    options = [j for j in others if j not in (*scores, *one_right)]
    options = [j for j in options if distinct(table, [*within, j]) == len(group)]
    score = max(scores, key=lambda j: hints_at("score", table.header[j]))
    if not options or not (kind := _kind_of_scores([[text] for text in table.sample(score)])):
        return None
    signs = {j: (share(j, cells.is_letter), hints_at("option", table.header[j])) for j in options}
    option = max(signs, key=signs.__getitem__)
    if len(first) < (2 if one_right else 4) or not (one_right or max(signs[option]) == 1):
        return None
    found = {"option": option, kind: score} | ({"correct": one_right[0]} if one_right else {})
    return {role: table.header[j] for role, j in found.items()}


def _series(table: Table, places: list[int]) -> Iterator[list[int]]:
    """The sets of these columns whose names differ only in a letter or number, A, B… or 0, 1…"""
    families: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for j in places:
        for mark in _MARK.finditer(title := table.header[j]):
            families[title[: mark.start()], title[mark.end() :]][mark[0].lower()] = j
    for family in families.values():
        if any(family.keys() >= {*start} for start in ("ab", "12", "01")):
            yield [family[name] for name in sorted(family, key=lambda name: (len(name), name))]


def _pattern(titles: Sequence[str]) -> str | None:
    """`a.{model}.b`, for nested fields that differ in one step."""
    steps = [title.split(".") for title in titles]
    if len(titles) < 2:
        return None
    start, end = (
        [*itertools.takewhile(lambda step: len({*step}) == 1, zip(*side, strict=False))]
        for side in (steps, [step[::-1] for step in steps])
    )
    return (
        ".".join([*(s[0] for s in start), "{model}", *(s[0] for s in end[::-1])]) if start else None
    )


class _Guess:
    """`known` holds each role's column so far, `named` the guesses, and `free` the rest."""

    def __init__(self, table: Table, context: Context) -> None:
        self.table, self.title, self.context = table, table.header, context
        self.found = columns.candidates(self.title, context.columns)
        parents = {title.partition(".")[0] for title in self.title if "." in title}
        whole = {j for j, title in enumerate(self.title) if title in parents}
        self.known = {
            role: places[0]
            for role, places in self.found.items()
            if places and (places[0] not in whole or role == "options")
        }
        taken = {*whole, *option_texts(table)[0], *self.known.values()}
        self.free = [j for j, title in enumerate(self.title) if title and j not in taken]
        self.named: dict[str, str] = {}
        self.contents = Contents(table, self.found["options"][:1])

    def share(self, j: int, test: Callable[[str], object]) -> float:
        return cells.share(self.table.sample(j), test)

    def count(self, j: int) -> int:
        return len(self.table.column(j).values)

    def hinted(self, role: str, places: list[int]) -> list[int]:
        return [j for j in places if hints_at(role, self.title[j])]

    def take(self, role: str, places: list[int]) -> None:
        if not places or role in self.known or role in self.context.columns:
            return
        titles = [self.title[j] for j in places]
        each = role in ("choice", "correct") and len(places) > 1
        self.named[role] = (_pattern(titles) if each else None) or ",".join(titles)
        self.known |= {role: places[0]} | ({"model": places[0]} if each else {})
        self.free = [j for j in self.free if j not in places]
        if role == "options":
            self.contents = Contents(self.table, places)

    def by_inner_names(self) -> None:
        leaves = [title.rpartition(".")[2] for title in self.title]
        for role, places in columns.candidates(leaves, {}).items():
            places = [j for j in places if j in self.free and "." in self.title[j]]
            alike = [j for j in places if leaves[j] == leaves[places[0]]]
            each = role == "choice" and _pattern([self.title[j] for j in alike])
            if role in ("model", "item", "benchmark", "question", "options", "choice", "key"):
                self.take(role, alike if each else places[:1])

    def options(self) -> None:
        """Series and lists, of numbers or of text."""
        floats = [j for j in self.free if self.share(j, cells.is_float) > 0.3]
        for places in _series(self.table, floats):
            if kind := _kind_of_scores(list(zip(*map(self.table.sample, places), strict=True))):
                self.take(kind, places)
        for j in [j for j in self.free if self.share(j, cells.option_list) > 0.5]:
            lists = [cells.option_list(text) or () for text in self.table.sample(j)]
            if cells.share([text for row in lists for text in row], cells.is_float) < 0.9:
                self.take("options", [j] * (not option_texts(self.table)[0]))
            elif kind := _kind_of_scores(lists):
                self.take(kind, [j])
        texts = [j for j in self.free if self.share(j, cells.is_option) < 0.5 and j not in floats]
        for places in _series(self.table, texts) if not option_texts(self.table)[0] else ():
            self.take("options", places * (not self.hinted("model", places)))

    def names(self) -> None:
        """The LLM's name and the item's."""
        texts = [j for j in self.free if not self.contents.names_options(j)]
        short = [j for j in self.hinted("model", texts) if self.contents.length(j) < 80]
        self.take("model", [j for j in short if self.count(j) <= len(self.table.lines) / 2][:1])
        if "question" not in self.known:
            ids = [
                j for j in self.hinted("item", self.free) if self.share(j, cells.is_letter) < 0.5
            ]
            self.take("item", sorted(ids, key=self.count)[-1:])
        texts = [j for j in texts if j in self.free and self.share(j, cells.is_float) < 0.5]
        texts = [j for j in texts if self.count(j) > 1 and not self.hinted("choice", [j])]
        if texts and not self.known.keys() & {"item", "question"}:
            j = max(texts, key=self.count)
            self.take("question" if self.share(j, lambda text: " " in text) > 0.5 else "item", [j])

    def picks(self) -> list[int]:
        """The columns that name options: letters first. Beside those, numbers need a fit name."""
        picks = [j for j in self.free if self.contents.names_options(j)]
        numbers = [j for j in picks if self.share(j, str.isdecimal) > 0.5]
        letters = [j for j in picks if j not in numbers and not self.contents.binary(j)]
        numbers = [j for j in numbers if 2 < self.count(j) <= 11]
        read = [self.known[role] for role in ("key", "choice") if role in self.known]
        if len(letters) > 1 or any(self.share(j, cells.is_letter) > 0.5 for j in read):
            numbers = self.hinted("key", numbers) + self.hinted("choice", numbers)
        return letters + numbers

    def key(self) -> None:
        picks = self.picks()
        rest = [j for j in picks if j not in self.hinted("choice", picks)]
        rest = rest or [j for j in picks if "choice" in self.known]
        if {"model", "item"} <= self.known.keys() and "{" not in self.named.get("choice", ""):
            item = [self.known[role] for role in ("benchmark", "item") if role in self.known]
            n_items = distinct(self.table, item)  # a key is the same for every LLM
            rest = [j for j in rest if distinct(self.table, [*item, j]) == n_items]
        self.take("key", self.hinted("key", picks)[:1] or rest * (len(rest) == 1))

    def answers(self) -> None:
        picks = self.picks()
        numbered = [self.share(j, str.isdecimal) > 0.5 for j in picks]
        alike = [j for j, kind in zip(picks, numbered, strict=True) if kind == numbered[0]]
        hinted = self.hinted("choice", picks)
        several = "model" not in self.known and len(hinted) != 1
        replies = [
            j for j in self.free if self.share(j, lambda t: in_reply(t, numbers=False)) > 0.5
        ]
        if "key" in self.known or self.context.keys:
            self.take("choice", (hinted or alike) * several or (hinted or picks or replies)[:1])
        if "choice" in self.known and "key" not in self.known and not self.context.keys:
            j = self.known["choice"]
            self.take("correct", [j] * self.contents.binary(j))
        if not {"key", "choice"} <= self.known.keys():
            marks = [
                j for j in self.free if self.share(j, lambda text: cells.credit(text) >= 0) == 1
            ]
            marks = [j for j in marks if not columns.FAILURE.search(columns.simple(self.title[j]))]
            bits = [j for j in marks if self.contents.binary(j)]
            each = "model" not in self.known and _pattern([self.title[j] for j in marks])
            self.take(
                "correct",
                marks if each else self.hinted("correct", marks)[:1] or bits * (len(bits) == 1),
            )


def suggest(table: Table, context: Context) -> dict[str, str]:
    """The value of `--column` for each role that the table's names leave open."""
    if len((table := nested.expanded(table)).header) > MOST_COLUMNS:
        return {}
    guess = _Guess(table, context)
    guess.by_inner_names()
    guess.options()
    guess.names()
    known = guess.known
    if known.keys() & {"item", "question"} and "{" not in guess.named.get("choice", ""):
        marks = [*guess.free, *guess.found["correct"], *guess.found["key"]]
        marks = [j for j in marks if guess.contents.binary(j)]
        if rows := option_rows(table, unit(known), marks):
            return guess.named | rows
        if "model" not in known and distinct(table, unit(known)) < len(table.lines):
            name = separating(table, unit(known))
            guess.take("model", [j for j in guess.free if table.header[j] == name])
    if context.keys is None:
        guess.key()
    scores = (
        kind in known or columns.per_option(table.header, kind, {}) for kind in ("p", "logprob")
    )
    if not any(scores):
        guess.answers()
    if not known.keys() & {"item", "question"}:
        sure = "key" in known or ("correct" in known and "correct" not in guess.named)
        return {"item": ROW_NUMBER} | guess.named if sure else {}
    return guess.named
