"""The items that a table's rows speak of, with their keys."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from nrmjax.data.content import content_hash, digest, plain
from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.errors import InputError
from nrmjax.files.rows import number
from nrmjax.readers.context import Context
from nrmjax.readers.record import NO_BENCHMARK, NO_KEY, PASSAGE, Item
from nrmjax.readers.tables import cells
from nrmjax.readers.tables.fields import Fields
from nrmjax.readers.tables.numbering import counted_from
from nrmjax.readers.tables.table import combine
from nrmjax.replies import labels
from nrmjax.replies.answers import by_text

OPEN = "no single key among 2 to 26 options"
_ITEM_ROLES = (
    *("benchmark", "item", "key", "n_options", "positional", "question", "options", "hash"),
    *("source_task", "source_id", "category", "cluster"),
)
_FEW = 0.05  # of the items: more faults than this have a common cause
_LONGEST_NAME = 64  # of a cluster; a passage is known by its hash
_MOST_CLASSES = 10
_LEADING = re.compile(r"\(?([A-Z])(?:\)|[.:]\s)|(?i:option|choice)[ _]\(?([A-Za-z]|\d)\)?$")


class TwoKeysError(InputError):
    """Many ids stand for more than one item."""


class Items(NamedTuple):
    """The distinct items of a table.

    Attributes:
        codes: Each row's place in `items`.
        base: What numbered choices count from.
        faults: Why each item that has a key as written cannot be multiple choice.
    """

    items: list[Item]
    codes: Int[np.ndarray, " rows"]
    base: int | None
    faults: dict[int, str]


def _source_id(text: str) -> int | str | None:
    """A number stays a number; in quotation marks it is text."""
    if text.startswith('"') and text.endswith('"') and len(text) > 1:
        return text[1:-1]
    whole = text.isdecimal() and len(text) < 19 and text == str(int(text))
    return int(text) if whole else text or None


def _describe(fields: Fields, first: np.ndarray, context: Context) -> tuple[list[Item], list[str]]:
    """The items of these rows, and their keys as written."""

    def at(column: Any) -> list[str]:
        return [column.values[k] for k in column.codes[first].tolist()] if column else blank

    blank, items, keys = [""] * len(first), [], []
    spelled = zip(*map(at, fields.option_texts), strict=True) if fields.option_texts else blank
    rows = zip(first, spelled, *(at(fields.columns.get(role)) for role in _ITEM_ROLES), strict=True)
    unnamed, grouped = "item" not in fields.columns, "benchmark" in fields.columns
    for row, texts, benchmark, name, key, size, positional, question, listed, *more in rows:
        mark, task, source_id, category, cluster = more
        while texts and not texts[-1]:
            texts = texts[:-1]
        options = cells.option_list(listed) or (tuple(texts) if len(texts) > 1 else None)
        if len(cluster) > _LONGEST_NAME and "positional" not in fields.columns:
            cluster = PASSAGE + digest([plain(cluster)])
        if unnamed and question:
            name = content_hash(cluster + question, sorted(options or ()))[:12]
            if not options and "\n" in question and not size:
                size = str(len((labels.split_options(question) or ("", ()))[1]) or "")
        if grouped and not benchmark and name:
            raise fields.error(row, "the benchmark is empty. Fill it in on every row.")
        n_options = len(options or ())
        if size and (count := number(size)) == count:
            if count is None or count not in range(10_000):
                raise fields.error(row, f"n_options is {size!r}. It must be 2 to {MAX_OPTIONS}.")
            n_options = int(count)
        item = Item(
            benchmark or NO_BENCHMARK,
            name,
            NO_KEY,
            n_options,
            not positional or cells.credit(positional) != 0,
            question or None,
            options if options and len(options) == n_options else None,
            task or None,
            _source_id(source_id) if source_id else None,
            mark or None,
            category or None,
            None if cells.is_blank(cluster) else cluster,
        )
        if key.lower() == "none" and options:  # it may be an option
            key = key if by_text(key, options) >= 0 else ""
        elif cells.is_blank(key := cells.alone(key)):
            key = ""
        if not key and context.keys and (found := context.keys.find(benchmark, name)):
            item = found._replace(
                benchmark=benchmark or found.benchmark,
                n_options=found.n_options or n_options,
                cluster=item.cluster or found.cluster,
            )
        items.append(item)
        keys.append(key)
    return items, keys


def _word_options(items: list[Item], keys: list[str], members: list[int], fields: Fields) -> None:
    """Give options to items that list none, and whose keys are true or false, yes or no, or the
    classes of a benchmark. The LLMs saw them in no order that we know."""
    said = {v: keys[v].casefold().rstrip(".") for v in members if not items[v].options}
    used = set(said.values())
    if "t" in used and not used & {"e", "g"}:
        said = {v: {"t": "true", "f": "false"}.get(word, word) for v, word in said.items()}
    if used and used <= {"y", "n"}:
        said = {v: {"y": "yes", "n": "no"}[word] for v, word in said.items()}
    used = set(said.values())
    sets = [("True", "False"), ("Yes", "No", "Maybe")[: 2 + ("maybe" in used)]]
    classes = tuple(sorted(used))
    wordy = not any(cells.is_option(word) or number(word) is not None for word in classes)
    n_items = len({items[v].id for v in said})
    few = 2 <= len(classes) <= min(_MOST_CLASSES, n_items / 3)
    chosen = fields.columns["choice"].values if "choice" in fields.columns else []
    if wordy and few and any(text.casefold() in classes for text in chosen):
        sets.append(classes)
    for words in sets:
        for v, word in said.items():
            k = cells.word_choice(word, words) if len(word) > 1 else None
            fits = k is not None and word == words[k].casefold()
            if words[0] == "True" and cells.is_truth_word(word) and word not in ("yes", "no"):
                fits = True
            if k is not None and fits and items[v].n_options in (0, len(words)):
                items[v] = items[v]._replace(options=words, n_options=len(words), positional=False)
                keys[v] = words[k]


def _leading_letters(items: Sequence[Item], keys: list[str], members: list[int]) -> None:
    """Read keys such as "B. copper" by their letters, if most are so. "E. coli" may be text."""
    found = {v: _LEADING.match(keys[v]) for v in members if not items[v].options}
    if sum(map(bool, found.values())) > 0.5 * len(found):
        for v, match in found.items():
            keys[v] = match[1] or match[2] if match else keys[v]


def _open(
    items: Sequence[Item], keys: Sequence[str], unsized: list[int], members: list[int], listed: set
) -> list[int]:
    """Of a benchmark's items that have no option count, those whose keys are amounts.

    Beside items with options, any is. Otherwise a number far past the other keys is one, and then
    others may be that only happen to be small.
    """
    bare = [v for v in unsized if not cells.is_letter(keys[v]) and items[v][:2] not in listed]
    if not bare or any(items[v].options and items[v].positional for v in members):
        return bare
    values = {v: value for v in bare if (value := number(keys[v])) is not None and value != -1}
    letters = [k + 1 for v in members if (k := labels.letter(keys[v])) is not None]
    top = max([4, *letters])
    for value in sorted(set(values.values())) if not letters else ():
        top = max(top, value) if value <= min(top + 3, MAX_OPTIONS) else top
    far = [v for v, value in values.items() if value not in range(int(top) + 1)]
    return list(values) if far and (letters or len(far) > 0.2 * len(values)) else far


def _sizes(items: Sequence[Item], codes: np.ndarray, fields: Fields) -> np.ndarray:
    """Each item's option count, from any of its rows; 0 if none gives it."""
    sizes = np.array([item.n_options for item in items])
    if sizes.all() or (fields.widths is None and not sizes.any()):
        return sizes
    implied = np.zeros(len(items), int)
    if fields.widths is not None:
        np.maximum.at(implied, codes, fields.widths)
    widest: dict[tuple[str, str], int] = {}
    for item, width in zip(items, implied.tolist(), strict=True):
        widest[item[:2]] = max(width, widest.get(item[:2], 0))
    return np.where(sizes > 0, sizes, [widest[item[:2]] for item in items])


def read_items(fields: Fields, context: Context) -> Items:
    """The distinct items. One with a fault, or with no key, has NO_KEY."""
    present = [fields.columns[role] for role in _ITEM_ROLES if role in fields.columns]
    codes, first = combine([column.codes for column in (*present, *fields.option_texts)])
    items, keys = _describe(fields, first, context)
    faults = {v: "no id" for v, item in enumerate(items) if not item.id}
    if len(faults) > _FEW * len(items) + 1 or len(faults) == len(items):
        raise fields.error(first[min(faults)], "the item has no id. Fill it in or remove the row.")
    by_benchmark = defaultdict(list)
    for v in (v for v, key in enumerate(keys) if key):
        by_benchmark[items[v].benchmark].append(v)
    for members in by_benchmark.values():
        if not all(labels.label(key) and key not in "TtYy" for key in {keys[v] for v in members}):
            _leading_letters(items, keys, members)
            _word_options(items, keys, members, fields)
    found, sizes = list(map(labels.label, keys)), _sizes(items, codes, fields)
    listed = {item[:2] for item in items if item.options}
    for members in by_benchmark.values():
        for v in _open(items, keys, [v for v in members if not sizes[v]], members, listed):
            found[v], faults[v] = None, OPEN
    if context.n_options:
        sizes = np.array([item.n_options or context.n_options for item in items])
    texts = [-1] * len(items)
    if not all(
        k and k[0] and k[1] < (size or MAX_OPTIONS)
        for k, size in zip(found, sizes.tolist(), strict=True)
    ):
        texts = [cells.by_option(key, item.options) for key, item in zip(keys, items, strict=True)]
    # Keys that are all the text of an option are text, even those that look like labels.
    usable = [v for v in range(len(items)) if found[v] or texts[v] >= 0]
    if all(texts[v] >= 0 for v in usable) and not all(cells.is_letter(keys[v]) for v in usable):
        found = [None] * len(found)
    numbers = np.array([k[1] if k and not k[0] else -1 for k in found])
    numbers[(sizes > 0) & (numbers > sizes)] = -1
    # Where options are words, such as Yes and No, no number stands for one.
    worded = "positional" not in fields.columns
    places = [
        -1
        if worded and item.options and not item.positional
        else k[1]
        if k and k[0]
        else max(at, item.key)
        for item, k, at in zip(items, found, texts, strict=True)
    ]
    places = np.where(numbers >= 0, -1, places)
    base, choices_from = counted_from(fields, items, places, numbers, sizes, codes, context)

    beyond = []
    for v, (item, size) in enumerate(zip(items, sizes.tolist(), strict=True)):
        key, label = item.key, found[v]
        if keys[v]:
            key = labels.position(label, size or MAX_OPTIONS, base) if label else texts[v]
            key = texts[v] if key < 0 else key
        if item.scored or size == 1 or size > MAX_OPTIONS or key >= (size or MAX_OPTIONS):
            faults[v] = OPEN
        elif keys[v] and key < 0:
            faults[v] = OPEN
            beyond += [v] if label and (label[0] or label[1] <= size) else []
        usable = v not in faults
        items[v] = item._replace(
            key=key if usable else NO_KEY, n_options=size * usable, scored=False
        )
    if len({items[v][:2] for v in beyond}) > max(_FEW * len(items), len(beyond) < len(items)):
        raise fields.error(
            first[v := beyond[0]],
            f"the key {keys[v]!r} is not one of the item's {sizes[v] or 'possible'} options. Give "
            f"one letter or number, and n_options from 2 to {MAX_OPTIONS}.",
        )
    if fields.widths is not None and (sizes == 1).all():
        raise fields.error(
            first[0], "the item has a probability for one option only. Add the rest."
        )
    _reconcile(items, keys, first, faults, fields, context)
    return Items(items, codes, choices_from, faults)


def _reconcile(
    items: list[Item],
    keys: list[str],
    first: np.ndarray,
    faults: dict[int, str],
    fields: Fields,
    context: Context,
) -> None:
    """Give an item's key to its rows that lack one, and deal with items that have two."""
    keyed: dict[tuple[Any, ...], int] = {}
    clashes: dict[tuple[Any, ...], int] = {}
    names = [(*item[:2], item.question, item.options, item.hash) for item in items]
    for v, item in enumerate(items):
        if item.key != NO_KEY and items[keyed.setdefault(names[v], v)].key != item.key:
            clashes.setdefault(names[v], v)
    own_ids = "item" in fields.columns
    if clashes and own_ids and len(clashes) > _FEW * len(keyed):
        name, v = next(iter(clashes.items()))
        problem = f"item {name[1]!r} has key {keys[v]!r} here and {keys[keyed[name]]!r} above."
        raise TwoKeysError(str(fields.error(first[v], problem)))
    for v, item in enumerate(items):
        if names[v] in clashes and own_ids:
            faults[v], items[v] = "two keys for one id", item._replace(key=NO_KEY)
            context.account.warn("Items with two keys are left out", item.id)
        elif names[v] in clashes:  # as when two pictures come with one question
            items[v] = item._replace(id=f"{item.id}-{item.key}")
        elif item.key == NO_KEY and v not in faults and names[v] in keyed:
            items[v] = item._replace(key=items[keyed[names[v]]].key)
