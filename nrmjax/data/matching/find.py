"""Finding new responses' items in a bank, and naming whatever does not fit."""

import dataclasses
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Int

from nrmjax.data.content import digest, plain, positions
from nrmjax.data.matching.mmlu_pro import by_position, question_id
from nrmjax.data.responses import CELL_ARRAYS, MISSING, Responses
from nrmjax.errors import InputError, some, warn

_UNNAMED = "all"
_MOST_CLASHES = 0.2  # with more namesakes than this in conflict, the names mean other items
_TABLES: weakref.WeakKeyDictionary[Responses, Any] = weakref.WeakKeyDictionary()
_PROTOCOL = ("shots", "scoring", "chat_template", "cot", "reading", "prompt")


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
        doubtful: Whether too many that were found by name have another key.
    """

    index: Int[np.ndarray, " items"]
    moves: dict[int, list[int]]
    faults: dict[str, np.ndarray]
    doubtful: bool


def label(data: Responses, i: int) -> str:
    return f"{data.benchmark[i]} › {data.items[i]}"


def _column(data: Responses, name: str) -> Any:
    return data.item_info.get(name) or [None] * data.n_items


def _names(data: Responses) -> Iterator[list[tuple[str, ...]]]:
    """Each item's names, the surest first."""
    extra = (_column(data, name) for name in ("source_task", "source_id"))
    for row in zip(data.benchmark.tolist(), data.items.tolist(), *extra, strict=True):
        benchmark, item, task, source_id = row
        if (known := question_id(*row)) is not None:
            yield [("mmlu-pro", known), ("name", benchmark, item)]
        elif task is None or source_id is None:
            yield [("name", benchmark, item)]
        else:
            yield [("name", benchmark, item), ("name", str(task), str(source_id))]


def _unordered(data: Responses) -> list[str | None]:
    """What identifies each item whatever the order of its options."""
    texts = zip(_column(data, "question"), _column(data, "options"), strict=True)
    return [digest([plain(q), *sorted(map(plain, o))]) if q and o else None for q, o in texts]


def _tables(bank: Responses) -> list[dict[Any, list[int]]]:
    """The bank's items by name, by id and by hash, kept for as long as the bank is."""
    if bank not in _TABLES:
        by_name, by_id, by_hash = _TABLES[bank] = [{}, {}, {}]
        rows = zip(_names(bank), bank.items.tolist(), _column(bank, "hash"), strict=True)
        for i, (names, item, mark) in enumerate(rows):
            for name in set(names):
                by_name.setdefault(name, []).append(i)
            by_id.setdefault(item, []).append(i)
            if mark:
                by_hash.setdefault(mark, []).append(i)
    return _TABLES[bank]


def _locate(bank: Responses, new: Responses) -> tuple[np.ndarray, np.ndarray]:
    """The bank's item for each new one, or -1; and whether it was found by its text."""
    by_name, by_id, by_hash = _tables(bank)
    placed = by_position(bank, new)
    shuffled: dict[str | None, int] | None = None
    index, by_text = np.full(new.n_items, -1), np.zeros(new.n_items, bool)
    unnamed, unordered = (bank.benchmark == _UNNAMED).all(), _unordered(new)
    for i, (names, mark) in enumerate(zip(_names(new), _column(new, "hash"), strict=True)):
        named = next(filter(None, (by_name.get(name) for name in names)), [])
        item = str(new.items[i])
        # A bare number says too little, unless one side names no benchmark.
        if not named and (unnamed or new.benchmark[i] == _UNNAMED or not item.isdecimal()):
            named = by_id.get(item, [])
        if same := by_hash.get(mark):
            keyed = [k for k in same if bank.key[k] == new.key[i]] or same
            index[i], by_text[i] = next((k for k in keyed if k in named), keyed[0]), True
            continue
        if unordered[i] is not None:
            shuffled = shuffled or {text: k for k, text in enumerate(_unordered(bank))}
            if unordered[i] in shuffled:
                index[i], by_text[i] = shuffled[unordered[i]], True
                continue
        if len(named) == 1:
            index[i] = named[0]
        elif not named:
            index[i] = placed.get(i, -1)
    return index, by_text


def find(bank: Responses, new: Responses) -> Found:
    index, by_text = _locate(bank, new)
    found, moves, mine, theirs = index >= 0, {}, _column(new, "hash"), _column(bank, "hash")
    changed = np.array(
        [bool(mine[i] and theirs[k] and mine[i] != theirs[k]) for i, k in enumerate(index)]
    )
    clash = (bank.key[index] != new.key) | (bank.n_options[index] != new.n_options)
    options, bank_options = _column(new, "options"), _column(bank, "options")
    for i in np.flatnonzero(by_text & changed).tolist():
        k = index[i]
        move = positions(options[i], int(new.key[i]), bank_options[k], int(bank.key[k]))
        changed[i], clash[i] = False, move is None
        if move is not None:
            moves[i] = move
    faults = {
        "are not in the bank": ~found,
        "have another text than the bank's items of their names": found & changed,
        "have another key or number of options than in the bank": found & clash & ~changed,
    }
    index = np.where(changed | clash, -1, index)
    by_id = found & ~by_text
    doubtful = (by_id & clash & ~changed).sum() > max(_MOST_CLASHES * by_id.sum(), 1)
    return Found(index, moves, faults, bool(doubtful))


def match(bank: Responses, new: Responses, *, quiet: bool = False) -> Matched:
    """Items are found by their text where both sides have it, and otherwise by name."""
    found = find(bank, new)
    index, moves = found.index, found.moves
    problems = [
        f"{which.sum():,} of the {new.n_items:,} items {fault} "
        f"({some([label(new, i) for i in np.flatnonzero(which).tolist()], 3)})"
        for fault, which in found.faults.items()
        if which.any()
    ]
    if found.doubtful:
        raise InputError(
            f"{problems[-1]}. So many that these names must mean other questions, or the options "
            "were shuffled. Run the LLM on the bank's own version of the benchmark."
        )
    if (index < 0).all():
        raise InputError(
            f"No answer can be scored: {'; '.join(problems)}. The bank's items have names such as "
            f"{label(bank, 0)!r}. Run the LLM on those, or give them these names."
        )
    for problem in () if quiet else problems:
        warn(f"{problem}. They are left out.")
    if moves and not quiet:
        warn(f"{len(moves):,} items had their options shuffled; they are matched by text.")
    source = np.flatnonzero(index >= 0)
    data = _reordered(
        new.subset(items=source), {k: moves[i] for k, i in enumerate(source.tolist()) if i in moves}
    )
    data, first = _merged(data, index[source])
    index = index[source][first]
    labels = {name: getattr(bank, name)[index] for name in ("items", "benchmark", "key")}
    return Matched(dataclasses.replace(data, **labels), index, source[first])


def _reordered(data: Responses, moves: dict[int, list[int]]) -> Responses:
    """Put shuffled options in the bank's order, in place. Position says nothing there."""
    for i, move in moves.items():
        picked = data.choice[:, i] >= 0
        data.choice[picked, i] = np.array(move)[data.choice[picked, i]]
        for values in (data.probs, data.unreported):
            if values is not None:
                values[:, i, move] = values[:, i, : len(move)].copy()
        data.positional[i] = False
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


def protocol_gaps(bank: Responses, new: Responses, matched: Matched) -> dict[str, list[str]]:
    """For each new LLM, how it was asked otherwise than any LLM of the fleet on those items."""
    known: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for run in bank.runs:
        for field, value in _protocol(run):
            known[str(run.get("benchmark")), field].add(value)
    gaps: defaultdict[str, dict[str, None]] = defaultdict(dict)
    pairs = set(
        zip(new.benchmark[matched.source].tolist(), matched.data.benchmark.tolist(), strict=True)
    )
    for run in new.runs:
        for benchmark in sorted(theirs for mine, theirs in pairs if mine == run.get("benchmark")):
            for field, value in _protocol(run):
                if (usual := known.get((benchmark, field))) and value not in usual:
                    said = (
                        "" if field == "prompt" else f" {value}, not {' or '.join(sorted(usual))}"
                    )
                    gaps[str(run.get("model"))][f"{field.replace('_', ' ')}{said}"] = None
    return {name: list(found) for name, found in gaps.items()}


def _protocol(run: Any) -> Iterator[tuple[str, str]]:
    for field in _PROTOCOL:
        if (value := run.get(field)) is not None and value != "N/A":
            yield field, str(value).removesuffix(" log-likelihood")
