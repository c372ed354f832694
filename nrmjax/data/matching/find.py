"""Finding new responses' items in a bank, and naming whatever does not fit."""

import dataclasses
import functools
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.data.content import digest, plain, positions
from nrmjax.data.matching.mmlu_pro import by_position, question_id
from nrmjax.data.matching.regrading import CORRECTION, regrade, stated_keys
from nrmjax.data.responses import CELL_ARRAYS, MISSING, Responses
from nrmjax.errors import InputError, some, warn
from nrmjax.files.fields import field_name

OPTION_HASHES = "option_hashes"  # in `item_info`, where the text itself is not kept
_UNNAMED = "all"
_MOST_LOST = 0.2  # of a run's items on the bank's benchmarks; with more, it is another version
_ABSENT = "are not in the bank"
_CATALOGUES: "weakref.WeakKeyDictionary[Responses, _Catalogue]" = weakref.WeakKeyDictionary()
_tidy = functools.lru_cache(maxsize=1024)(field_name)  # so that "GSM8K" is "gsm8k"


@dataclasses.dataclass(frozen=True)
class Matched:
    """`data` holds the new answers under the bank's names; `index` is their place in the bank."""

    data: Responses
    index: Int[np.ndarray, " items"]
    source: Int[np.ndarray, " items"]


@dataclasses.dataclass(frozen=True)
class Found:
    """Where new items are in a bank.

    Attributes:
        index: The bank's item for each, or -1.
        moves: For those with shuffled options, each option's place in the bank.
        faults: The items that are left out, by reason.
    """

    index: Int[np.ndarray, " items"]
    moves: dict[int, list[int]]
    faults: dict[str, Bool[np.ndarray, " items"]]


def label(data: Responses, i: int) -> str:
    return f"{data.benchmark[i]} › {data.items[i]}"


def _column(data: Responses, name: str) -> Any:
    return data.item_info.get(name) or [None] * data.n_items


def option_hashes(data: Responses, i: int) -> list[str] | None:
    """A short hash of each option with its question. They tell an item in any order of options."""
    stored, question, options = (
        data.item_info[name][i] if name in data.item_info else None
        for name in (OPTION_HASHES, "question", "options")
    )
    if not (question and options):
        return stored.split() if stored else None
    question = digest([plain(question)])
    return [digest([question, plain(option)])[:8] for option in options]


def without_text(data: Responses) -> dict[str, Any]:
    """What matching needs of `item_info`, with hashes in place of all text."""
    kept = ("hash", "source_task", "source_id", CORRECTION)
    info: dict[str, Any] = {name: data.item_info[name] for name in kept if name in data.item_info}
    hashes = [" ".join(option_hashes(data, i) or ()) for i in range(data.n_items)]
    if any(hashes):
        info[OPTION_HASHES] = hashes
    return info | ({"cluster": data.clusters.tolist()} if "cluster" in data.item_info else {})


def _names(data: Responses) -> Iterator[list[tuple[str, str]]]:
    """Each item's names, the surest first."""
    extra = (_column(data, name) for name in ("source_task", "source_id"))
    for row in zip(data.benchmark.tolist(), data.items.tolist(), *extra, strict=True):
        benchmark, item, task, source_id = row
        if (known := question_id(*row)) is not None:
            yield [("mmlu-pro id", known), (_tidy(benchmark), item)]
        elif task is None or source_id is None:
            yield [(_tidy(benchmark), item)]
        else:
            yield [(_tidy(benchmark), item), (_tidy(task), str(source_id))]


class _Catalogue:
    """A bank's items by name, by id and by text."""

    def __init__(self, bank: Responses) -> None:
        self.by_name, self.by_id, self.by_hash = {}, {}, {}
        self.in_any_order: dict[Any, list[int]] | None = None  # made when it is first needed
        rows = zip(_names(bank), bank.items.tolist(), _column(bank, "hash"), strict=True)
        for k, (names, item, mark) in enumerate(rows):
            for name in set(names):
                self.by_name.setdefault(name, []).append(k)
            self.by_id.setdefault(item, []).append(k)
            if mark:
                self.by_hash.setdefault(mark, []).append(k)
        self.benchmarks = {benchmark for benchmark, _ in self.by_name}

    @classmethod
    def of(cls, bank: Responses) -> "_Catalogue":
        return _CATALOGUES.get(bank) or _CATALOGUES.setdefault(bank, cls(bank))

    def shuffled(self, bank: Responses, hashes: list[str] | None) -> list[int]:
        if hashes is None:
            return []
        if self.in_any_order is None:
            self.in_any_order = {}
            for k in range(bank.n_items):
                self.in_any_order.setdefault(frozenset(option_hashes(bank, k) or ()), []).append(k)
        return self.in_any_order.get(frozenset(hashes), [])


def _same_id_is_same_item(item: str, *benchmarks: str) -> bool:
    """Many benchmarks have a "test-0". So an id must name its benchmark, if both have one."""
    return any(
        name == _UNNAMED or f"_{_tidy(name)}_" in f"_{field_name(item)}_" for name in benchmarks
    )


def _locate(bank: Responses, new: Responses) -> tuple[np.ndarray, np.ndarray]:
    """The bank's item for each new one, or -1; and whether it was found by its text."""
    known, placed, claims = _Catalogue.of(bank), by_position(bank, new), {}
    index, by_text = np.full(new.n_items, -1), np.zeros(new.n_items, bool)
    for i, (names, mark) in enumerate(zip(_names(new), _column(new, "hash"), strict=True)):
        item, benchmark = str(new.items[i]), str(new.benchmark[i])
        named = next(filter(None, map(known.by_name.get, names)), [])
        if by_id := not named:
            named = known.by_id.get(item, [])
            named = [
                k for k in named if _same_id_is_same_item(item, benchmark, str(bank.benchmark[k]))
            ]
        if same := known.by_hash.get(mark) or known.shuffled(bank, option_hashes(new, i)):
            keyed = [k for k in same if bank.key[k] == new.key[i]] or same
            index[i], by_text[i] = next((k for k in keyed if k in named), keyed[0]), True
        elif len(named) == 1:
            index[i] = named[0]
            if by_id and (other := claims.setdefault(named[0], benchmark)) != benchmark:
                raise InputError(
                    f"The id {item!r} is in both {other!r} and {benchmark!r}, and the bank does "
                    "not say which benchmark it is of. Give only the answers to that one."
                )
        elif not named:
            index[i] = placed.get(i, -1)
    return index, by_text


def find(bank: Responses, new: Responses) -> Found:
    """A corrected item of the bank is found under its stated key too."""
    index, by_text = _locate(bank, new)
    found, moves, mine, theirs = index >= 0, {}, _column(new, "hash"), _column(bank, "hash")
    changed = np.array(
        [bool(mine[i] and theirs[k] and mine[i] != theirs[k]) for i, k in enumerate(index)]
    )
    keys = np.stack([bank.key, stated_keys(bank)])[:, index]
    clash = (keys != new.key).all(0) | (bank.n_options[index] != new.n_options)
    for i in np.flatnonzero(by_text).tolist():
        if mine[i] and mine[i] == theirs[index[i]]:
            continue
        options, wanted = option_hashes(new, i) or [], option_hashes(bank, index[i]) or []
        orders = (positions(options, int(new.key[i]), wanted, key) for key in keys[:, i].tolist())
        move = next(filter(None, orders), None)
        changed[i], clash[i] = False, move is None
        if move is not None and move != sorted(move):
            moves[i] = move
    faults = {
        _ABSENT: ~found,
        "have another text than the bank's items of their names": found & changed,
        "have another key or number of options than in the bank": found & clash & ~changed,
    }
    return Found(np.where(changed | clash, -1, index), moves, faults)


def match(bank: Responses, new: Responses, *, offered: bool = False) -> Matched:
    """The answers to the bank's items, in its order of options and marked by its keys.

    Items are found by their text where both sides have it, and otherwise by name. If the items are
    merely `offered`, any number of them may be unknown to the bank, and nothing is said.
    """
    found = find(bank, new)
    index, moves = found.index, found.moves
    problems = [
        f"{which.sum():,} of the {new.n_items:,} items {fault} "
        f"({some([label(new, i) for i in np.flatnonzero(which)[:4].tolist()], 4)})"
        for fault, which in found.faults.items()
        if which.any()
    ]
    if (index < 0).all():
        raise InputError(
            f"No answer can be scored: {'; '.join(problems)}. The bank's items have names such as "
            f"{label(bank, 0)!r}. Run the LLM on those, or give them these names."
        )
    if problems and (lost := _mostly_lost(bank, new, found, offered)).any():
        raise InputError(
            f"Too much of what {some(new.models[lost])} answered cannot be matched: "
            f"{'; '.join(problems)}. These names must mean other questions, or the options were "
            "shuffled. Run the LLM on the bank's own version of the benchmark."
        )
    for problem in () if offered else problems:
        warn(f"{problem}. They are left out.")
    if moves and not offered:
        warn(f"{len(moves):,} items had their options shuffled; they are matched by text.")
    source = np.flatnonzero(index >= 0)
    data = _reordered(
        new.subset(items=source), {k: moves[i] for k, i in enumerate(source.tolist()) if i in moves}
    )
    data, first = _merged(data, index[source])
    index = index[source][first]
    return Matched(as_in_bank(bank, data, index), index, source[first])


def as_in_bank(bank: Responses, data: Responses, index: Int[np.ndarray, " items"]) -> Responses:
    """Answers to the bank's items at `index`, under its names, corrections and clusters."""
    if corrections := bank.item_info.get(CORRECTION):
        found = enumerate(corrections[k] for k in index.tolist())
        data = regrade(data, {i: tuple(options[1:]) for i, options in found if options})
    labels = {name: getattr(bank, name)[index] for name in ("items", "benchmark", "key")}
    if clusters := bank.item_info.get("cluster"):
        labels["item_info"] = {**data.item_info, "cluster": [clusters[k] for k in index.tolist()]}
    return dataclasses.replace(data, **labels)


def _mostly_lost(
    bank: Responses, new: Responses, found: Found, offered: bool
) -> Bool[np.ndarray, " llms"]:
    """The LLMs whose runs on the bank's own benchmarks are largely of other questions.

    A run may hold any number of further items, if it also holds nearly all that the bank has.
    """
    asked, kept, absent = new.choice != MISSING, found.index >= 0, found.faults[_ABSENT]
    ours = _Catalogue.of(bank).benchmarks
    names = [x for x in np.unique(new.benchmark) if _UNNAMED in (*ours, x) or _tidy(x) in ours]
    unknown = absent & np.isin(new.benchmark, [*names, *new.benchmark[kept]]) & (not offered)
    matched, size = asked @ (1 * kept), np.isin(bank.benchmark, bank.benchmark[found.index[kept]])
    lost = asked @ (1 * (~kept & ~absent))
    lost += asked @ (1 * unknown) * (matched < (1 - _MOST_LOST) * size.sum())
    return lost > np.maximum(_MOST_LOST * (matched + lost), 1)


def _reordered(data: Responses, moves: dict[int, list[int]]) -> Responses:
    """Put shuffled options in the bank's order, in place. Position says nothing there."""
    for i, move in moves.items():
        picked = data.choice[:, i] >= 0
        data.choice[picked, i] = np.array(move)[data.choice[picked, i]]
        for values in (data.probs, data.unreported):
            if values is not None:
                values[:, i, move] = values[:, i, : len(move)].copy()
        data.key[i], data.positional[i] = move[data.key[i]], False
    return data


def _merged(data: Responses, index: np.ndarray) -> tuple[Responses, np.ndarray]:
    """One column per bank item. Of an LLM's several answers to it, the first counts."""
    _, first, column = np.unique(index, return_index=True, return_inverse=True)
    for i in np.setdiff1d(np.arange(len(index)), first):
        k = first[column[i]]
        gaps = (data.choice[:, k] == MISSING) & (data.choice[:, i] != MISSING)
        data.positional[k] &= data.positional[i] or not gaps.any()
        for name in ("choice", *CELL_ARRAYS):
            if (values := getattr(data, name)) is not None:
                values[gaps, k] = values[gaps, i]
    return data.subset(items=first), first
