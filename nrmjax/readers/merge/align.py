"""Decide which of the sources' items are the same item: by content, else by id."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.data.content import all_plain, digest, plain, positions
from nrmjax.data.responses import LETTERS
from nrmjax.errors import InputError
from nrmjax.readers.account import Account, count
from nrmjax.readers.record import NO_KEY, Item, Scoring
from nrmjax.readers.sheet import Sheet

# Whose benchmark, id and option order an aligned item takes: by tool, then by scoring style.
_PREFERRED = {"archive": 0, "lm-eval": 1}
_STYLES = {Scoring.LETTERS: 0, Scoring.GENERATED: 1, Scoring.TEXT: 2}
_SHARED = ("source_task", "source_id", "category", "cluster")  # taken from whichever source has it


@dataclasses.dataclass
class Alignment:
    """`column` places each source's item in `items`; `moves` gives shuffled options' places."""

    items: list[Item]
    column: Int[np.ndarray, " versions"]
    moves: dict[int, list[int]]
    renamed: Int[np.ndarray, " versions"]  # 0, or a code for a benchmark other than its item's
    scored: Bool[np.ndarray, " versions"]


def _label(item: Item) -> str:
    return f"{item.benchmark} › {item.id}"


def _contents(versions: list[Item]) -> list[Any]:
    """What identifies each version whatever its options' order; None if it has no text.

    This also fills in hashes, and the text of a bare hash whose text another source has.
    """
    contents: list[Any] = [None] * len(versions)
    with_text: dict[str, int] = {}
    for v, item in enumerate(versions):
        if item.question:
            question, *options = parts = all_plain((item.question, *(item.options or ())))
            if not item.hash:
                versions[v] = item = Item._make((*item[:9], digest(parts), *item[10:]))
            options.sort()
            # A question alone, such as "Which is true?", says too little across benchmarks.
            contents[v] = hash((question, *options)) if options else (item.benchmark, item.hash)
            with_text.setdefault(item.hash, v)  # type: ignore[arg-type]
    for v, item in enumerate(versions):
        if item.hash and not item.question:
            contents[v] = item.hash
            if (twin := with_text.get(item.hash)) is not None:
                text = {"question": versions[twin].question, "options": versions[twin].options}
                versions[v], contents[v] = item._replace(**text), contents[twin]
    return contents


def _keep_repeats_apart(versions: list[Item], contents: list[Any], sheets: Sequence[Sheet]) -> None:
    """Text that one run shows under two ids does not identify an item: its id must agree too."""

    def under_two_ids(numbers: Iterable[int]) -> set[Any]:
        first: dict[Any, tuple[str, str]] = {}
        pairs = ((contents[v], versions[v][:2]) for v in numbers if contents[v] is not None)
        return {content for content, name in pairs if first.setdefault(content, name) != name}

    if len(set(contents)) == len(contents) or not (suspects := under_two_ids(range(len(versions)))):
        return
    suspect = np.array([content in suspects for content in contents])
    runs = {sheet.item.tobytes(): sheet.item[suspect[sheet.item]] for sheet in sheets}
    repeated = set().union(*(under_two_ids(numbers.tolist()) for numbers in runs.values()))
    for v in (v for v in np.flatnonzero(suspect) if contents[v] in repeated):
        contents[v] = (contents[v], *versions[v][:2])


def _fit(item: Item, home: Item) -> list[int] | None:
    """Where this version's options stand in `home`: [] if in place, None if they disagree."""
    if item.n_options and home.n_options and item.n_options != home.n_options:
        return None
    if NO_KEY in (item.key, home.key):
        return []
    if item.hash != home.hash and item.options and home.options and item.question:
        return positions(item.options, item.key, home.options, home.key)
    return [] if item.key == home.key < (item.n_options or home.n_options or 99) else None


class _Aligner:
    def __init__(self, versions: list[Item], origin: Callable[[int], str]) -> None:
        self.versions, self.origin = versions, origin
        self.column = np.full(len(versions), -1, np.int32)
        self.homes: list[Item] = []
        self.moves: dict[int, list[int]] = {}
        self.by_content: dict[Any, tuple[int, ...]] = {}
        self.by_name: dict[tuple[str, str], tuple[int, ...]] = {}
        self.rekeyed: list[str] = []

    def _start(self, v: int) -> None:
        self.column[v] = len(self.homes)
        self.homes.append(self.versions[v])

    def _join(self, v: int, c: int, move: list[int] | None) -> None:
        item, home = self.versions[v], self.homes[c]
        self.column[v] = c
        if move:
            self.moves[v] = move
        self.homes[c] = home._replace(
            positional=home.positional and item.positional and not move,
            n_options=home.n_options or item.n_options,
            key=item.key if home.key == NO_KEY else home.key,
            **{field: getattr(item, field) for field in _SHARED if getattr(home, field) is None},
        )

    def place(self, v: int, content: Any) -> None:
        item = self.versions[v]
        namesakes = self.by_name.get(item[:2], ())
        if content is None or self._same_stem(item, namesakes):
            self._by_id(v, namesakes)
        else:
            candidates = self.by_content.get(content, ())
            for c in candidates:
                if (move := _fit(item, self.homes[c])) is not None:
                    self._join(v, c, move)
                    break
            else:
                if candidates:
                    self.rekeyed.append(_label(item))
                self.by_content[content] = (*candidates, len(self.homes))
                self._start(v)
        orders = [self.moves.get(w) for w in namesakes if self.column[w] == self.column[v]]
        if not orders or (self.moves.get(v) not in orders and item.key != NO_KEY):
            self.by_name[item[:2]] = (*namesakes, v)

    def _same_stem(self, item: Item, namesakes: tuple[int, ...]) -> bool:
        """Whether a question without options asks the same as the one item of its id."""
        other = self.versions[namesakes[0]] if len(namesakes) == 1 and not item.options else None
        same = other and item.question and plain(other.question or "") == plain(item.question)
        return bool(other and same and _fit(item, other) is not None)

    def _by_id(self, v: int, namesakes: tuple[int, ...]) -> None:
        item = self.versions[v]
        if (first := next(iter(namesakes), None)) is None:
            return self._start(v)
        other = self.versions[first]
        columns = {self.column[w] for w in namesakes}
        if len(columns) > 1 or (len(namesakes) > 1 and item.key != NO_KEY):
            raise InputError(
                f"{self.origin(v)}: item {_label(item)!r} has no text here, and in other files "
                "that id holds different questions or option orders. Add its question and "
                "options, or leave those files out."
            )
        if None in (_fit(item, other), _fit(item._replace(key=NO_KEY), self.homes[columns.pop()])):
            mine, theirs = (
                f"key {LETTERS[i.key] if i.key >= 0 else '?'} of {i.n_options or '?'} options"
                for i in (item, other)
            )
            raise InputError(
                f"{self.origin(v)}: item {_label(item)!r} has {mine}, but {theirs} in "
                f"{self.origin(first)}. If these are two items, give each its own id or "
                "benchmark; otherwise correct one."
            )
        return self._join(v, self.column[first], self.moves.get(first))


def _distinguish(items: list[Item]) -> None:
    """Give each of the items that share an id a suffix from its content."""
    times = Counter(map(itemgetter(0, 1), items))
    for c, item in enumerate(items if len(times) < len(items) else ()):
        if times[item[:2]] > 1:
            mark = digest([str(item.hash), str(item.key), str(item.n_options)])[:6]
            items[c] = item._replace(id=f"{item.id}#{mark}")


def _precedence(sheet: Sheet) -> tuple[Any, ...]:
    run, style = sheet.run, _STYLES.get(sheet.run.protocol.get("scoring", ""), 0)
    return _PREFERRED.get(run.tool, 2), style, -len(sheet.item), run.model, run.path


def align(versions: list[Item], sheets: Sequence[Sheet], account: Account) -> Alignment:
    """Items come out in order of first appearance; nothing else depends on the files' order."""
    ranked = sorted(sheets, key=_precedence)
    rank = np.full(len(versions), len(ranked))
    for r in reversed(range(len(ranked))):
        rank[ranked[r].item] = r
    scored = np.array([item.scored for item in versions])
    for v in np.flatnonzero(scored).tolist():  # so that it can join an item that has options
        versions[v] = versions[v]._replace(key=NO_KEY, n_options=0)
    contents = _contents(versions)
    _keep_repeats_apart(versions, contents, sheets)
    # Versions that say more go first, so that those that say less have something to join.
    tier = [
        4 * (content is None) + 2 * (item.key == NO_KEY) + bool(item.question and not item.options)
        for item, content in zip(versions, contents, strict=True)
    ]
    order = np.lexsort((rank, np.array(tier)))
    aligner = _Aligner(versions, lambda v: ranked[rank[v]].run.source)
    for v in order[rank[order] < len(ranked)].tolist():
        aligner.place(v, contents[v])
    column, groups = aligner.column, (g for g in aligner.by_name.values() if len(g) > 1)
    split = (group for group in groups if len({column[v] for v in group}) > 1)
    if mixed := [_label(versions[g[0]]) for g in split if len({contents[v] for v in g}) > 1]:
        text = f"{count(len(mixed), 'id')} held different questions in different runs"
        account.warn(f"{text}, so items were matched by text and not by id", *mixed)
    if rekeyed := aligner.rekeyed:
        text = f"{count(len(rekeyed), 'question')} came with different keys in different runs"
        account.warn(f"{text}, and each key is kept as an item of its own", *rekeyed)
    if shuffled := sorted({int(column[v]) for v in aligner.moves}):
        text = f"The options of {count(len(shuffled), 'item')} were shuffled between runs"
        cases = [_label(aligner.homes[c]) for c in shuffled]
        account.warn(f"{text}; they are matched by text, with no position terms", *cases)
    del aligner.by_content, aligner.by_name, contents
    used = np.flatnonzero(column >= 0)
    appearance = np.argsort(np.unique(column[used], return_index=True)[1])
    items = [aligner.homes[c] for c in appearance.tolist()]
    column[used] = np.argsort(appearance)[column[used]]
    codes = {name: k for k, name in enumerate(sorted({item.benchmark for item in versions}), 1)}
    pairs = zip(versions, column.tolist(), strict=True)
    renamed = np.array([codes[i.benchmark] * (i.benchmark != items[c].benchmark) for i, c in pairs])
    _distinguish(items)
    return Alignment(items, column, aligner.moves, renamed, scored)
