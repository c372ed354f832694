"""The items that a table's rows speak of, and what its option numbers count from."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from nrmjax.data.content import content_hash
from nrmjax.data.errors import InputError
from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.readers.context import Context
from nrmjax.readers.record import NO_BENCHMARK, NO_KEY, Item
from nrmjax.readers.tables.table import Column
from nrmjax.text import labels
from nrmjax.text.fields import parse_list
from nrmjax.text.replies import by_text
from nrmjax.text.rows import BLANKS, number

_ITEM_ROLES = (
    *("benchmark", "item", "key", "n_options", "positional"),
    *("question", "options", "hash", "source_task", "source_id"),
)
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "correct", "right", "pass", "✓", "✔"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "incorrect", "wrong", "fail", "✗", "✘"), 0.0),
    **dict.fromkeys(("wahr", "vrai", "verdadero"), 1.0),  # TRUE and FALSE as Excel translates them
    **dict.fromkeys(("falsch", "faux", "falso"), 0.0),
}


@dataclasses.dataclass
class Fields:
    """A table's columns by role, one row per answer.

    Attributes:
        widths: The option count that each row's probabilities imply.
        base: What the table's header counts options from, if it numbers them.
    """

    columns: dict[str, Column]
    error: Callable[[Any, str], InputError]
    option_texts: Sequence[Column] = ()
    widths: Int[np.ndarray, " rows"] | None = None
    base: int | None = None


def truth(text: str) -> float:
    """1 or 0; NaN if blank; -1 if it is neither right nor wrong."""
    value = _TRUTHS.get(text.lower(), number(text))
    return value if value is not None and (value in (0, 1) or np.isnan(value)) else -1


def combine(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows in order of appearance; also gives the first row of each."""
    from pandas import factorize

    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = factorize(codes * (int(column.max()) + 1) + column)[0]
    first = np.empty(codes.max() + 1, np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return codes, first


def _option_list(text: str) -> tuple[str, ...] | None:
    value = parse_list(text) if text[:1] in ("[", "(", "{") else None
    if isinstance(value, dict):  # ARC keeps texts and labels side by side
        value = value["text"] if "text" in value else list(value.values())
    return tuple(map(str, value)) if isinstance(value, list | tuple) and len(value) > 1 else None


def _source_id(text: str) -> int | str | None:
    """A number stays a number; in quotation marks it is text."""
    if text.startswith('"') and text.endswith('"') and len(text) > 1:
        return text[1:-1]
    return (
        int(text)
        if text.isdecimal() and len(text) < 19 and text == str(int(text))
        else text or None
    )


def _describe(fields: Fields, row: int, context: Context) -> tuple[Item, str]:
    """One row's item, its key still as written."""
    cell = dict.fromkeys(_ITEM_ROLES, "")
    cell.update({role: c.at(row) for role, c in fields.columns.items() if role in cell})
    texts = [column.at(row) for column in fields.option_texts]
    while texts and not texts[-1]:
        texts.pop()
    options = _option_list(cell["options"]) or (tuple(texts) if len(texts) > 1 else None)
    name = cell["item"]
    if "item" not in fields.columns and cell["question"]:
        name = content_hash(cell["question"], sorted(options or ()))[:12]
    if not name:
        raise fields.error(row, "the item has no id. Fill it in or remove the row.")
    if "benchmark" in fields.columns and not cell["benchmark"]:
        raise fields.error(row, "the benchmark is empty. Fill it in on every row.")
    size = number(cell["n_options"])
    if size is None or not (np.isnan(size) or size in range(2, MAX_OPTIONS + 1)):
        raise fields.error(
            row, f"n_options is {cell['n_options']!r}. It must be 2 to {MAX_OPTIONS}."
        )
    n_options = len(options or ()) if np.isnan(size) else int(size)
    item = Item(
        cell["benchmark"] or NO_BENCHMARK,
        name,
        NO_KEY,
        n_options,
        truth(cell["positional"]) != 0,
        cell["question"] or None,
        options if options and len(options) == n_options else None,
        cell["source_task"] or None,
        _source_id(cell["source_id"]),
        cell["hash"] or None,
    )
    key = "" if cell["key"].lower() in BLANKS else cell["key"]
    if not key and context.keys and (found := context.keys.find(cell["benchmark"], name)):
        item = found._replace(benchmark=cell["benchmark"] or found.benchmark)
        item = item._replace(n_options=found.n_options or n_options)
    return item, key


def _counted_from(
    fields: Fields,
    items: Sequence[Item],
    keys: np.ndarray,
    sizes: np.ndarray,
    codes: np.ndarray,
    context: Context,
) -> int | None:
    """What option numbers count from. `keys` is each item's number, or -1 if it has none."""

    def as_number(text: str) -> int:
        found = labels.label(text)
        return found[1] if found and not found[0] else -1

    choice = fields.columns.get("choice")
    picks = np.full(len(codes), -1) if choice is None else choice.map(as_number, int)
    if choice is not None and (keys < 0).all():
        lettered = choice.map(lambda text: labels.letter(text) is not None, bool)
        picks[:] = picks if (picks >= 0).sum() * 10 > lettered.sum() else -1  # stray numbers
        rows = np.flatnonzero(picks >= 0)[:10_000].tolist()
        spelled = sum(by_text(choice.at(row), items[int(codes[row])].options) >= 0 for row in rows)
        picks[:] = -1 if spelled > 0.8 * len(rows) else picks  # the options' own text
    keys, sizes = keys[codes], sizes[codes]
    numbered = (keys >= 0) | (picks >= 0)
    if not numbered.any() or context.count_from is not None:
        return context.count_from
    zero, last = (keys == 0) | (picks == 0), (sizes > 0) & ((keys == sizes) | (picks == sizes))
    fix = "Give --count-from 0 or 1 (count_from= in Python), or use letters."
    if zero.any() and last.any():
        raise fields.error(
            last.argmax(),
            f"option {sizes[last.argmax()]} of {sizes[last.argmax()]} appears here, but option 0 "
            f"appears too, so it is unclear what options count from. {fix}",
        )
    # A choice of 0 may be a code for "no answer" if no key, among many, is 0.
    doubt = (keys != 0).all() and len(np.unique(codes[keys > 0])) >= 20
    if last.any() or (zero.any() and not doubt):
        return int(last.any())
    if fields.base is not None:
        return fields.base
    raise fields.error(
        numbered.argmax(), f"the options are numbers, and could count from 0 or from 1. {fix}"
    )


def read_items(fields: Fields, context: Context) -> tuple[list[Item], np.ndarray, int | None]:
    """The distinct items, each row's place among them, and what option numbers count from."""
    present = [fields.columns[role] for role in _ITEM_ROLES if role in fields.columns]
    codes, first = combine([column.codes for column in (*present, *fields.option_texts)])
    items, written = zip(*(_describe(fields, row, context) for row in first), strict=True)
    names = [(item.benchmark, item.id) for item in items]
    implied = np.zeros(len(items), int)
    if fields.widths is not None:
        np.maximum.at(implied, codes, fields.widths)
    widest: dict[tuple[str, str], int] = {}
    for name, width in zip(names, implied.tolist(), strict=True):
        widest[name] = max(width, widest.get(name, 0))
    sizes = np.array(
        [i.n_options or context.n_options or widest[n] for i, n in zip(items, names, strict=True)]
    )
    found = [labels.label(text) for text in written]
    numbers = np.array([label[1] if label and not label[0] else -1 for label in found])
    texts = [by_text(text, item.options) for text, item in zip(written, items, strict=True)]
    # Keys that are all the text of an option are text, even those that look like labels.
    if all(k >= 0 for k, text in zip(texts, written, strict=True) if text):
        by_label = all(label for label, text in zip(found, written, strict=True) if text)
        if not (by_label and (numbers < 0).all()):
            found, numbers = [None] * len(found), np.full(len(found), -1)
    used = {text.upper() for text, label in zip(written, found, strict=True) if label}
    if used in ({"T", "F"}, {"Y", "N"}) and not sizes.all():
        raise fields.error(
            0, "the keys mean true and false, or yes and no. Write keys and choices as A and B."
        )
    base = _counted_from(fields, items, numbers, sizes, codes, context)
    result: list[Item] = []
    keyed: dict[tuple[Any, ...], tuple[int, str]] = {}
    for v, (item, text, size) in enumerate(zip(items, written, sizes.tolist(), strict=True)):
        key = item.key
        if text:
            key = labels.position(found[v], size or MAX_OPTIONS, base) if found[v] else texts[v]
        if (text and key < 0) or key >= (size or MAX_OPTIONS) or not 0 <= size <= MAX_OPTIONS:
            raise fields.error(
                first[v],
                f"the key {text or key!r} is not one of the item's {size or 'possible'} options. "
                f"Give one letter or number, and n_options from 2 to {MAX_OPTIONS}.",
            )
        if size == 1:
            raise fields.error(
                first[v], "the item has a probability for one option only. Add the rest."
            )
        identity = (*names[v], item.question, item.options, item.hash)
        if key != NO_KEY and keyed.setdefault(identity, (key, text))[0] != key:
            raise fields.error(
                first[v],
                f"item {item.id!r} has key {text!r} here and {keyed[identity][1]!r} above. If "
                "these are two items, give each its own id or add a benchmark column.",
            )
        result.append(item._replace(key=key, n_options=size))
    for v, item in enumerate(result):
        if item.key == NO_KEY and (known := keyed.get((*names[v], *item[5:7], item.hash))):
            result[v] = item._replace(key=known[0])
    return result, codes, base
