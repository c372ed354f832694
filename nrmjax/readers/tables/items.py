"""The items that a table's rows speak of, with their keys."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from nrmjax.data.content import content_hash, digest, plain
from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.data.long_table import source_id
from nrmjax.files.rows import number
from nrmjax.readers.context import Context
from nrmjax.readers.record import NO_BENCHMARK, NO_KEY, PASSAGE, Item
from nrmjax.readers.tables import cells
from nrmjax.readers.tables.fields import Fields
from nrmjax.readers.tables.numbering import counted_from
from nrmjax.readers.tables.table import combine
from nrmjax.replies import labels

OPEN, UNKEYED = "no single key among 2 to 26 options", "no key"
_ITEM_ROLES = (
    *("benchmark", "item", "key", "n_options", "positional", "question", "options", "hash"),
    *("source_task", "source_id", "category", "cluster"),
)
_FEW = 0.05  # of the items: more faults than this have a common cause
_LONGEST_NAME = 64  # of a cluster; a passage is known by its hash
_MOST_UNLISTED = 10  # options, where the table gives no count; a larger key is an amount
_LEADING = re.compile(r"\(?([A-Z])(?:\)|[.:]\s)|(?i:option|choice)[ _]\(?([A-Za-z]|\d)\)?$")


class Items(NamedTuple):
    """The distinct items of a table.

    Attributes:
        codes: Each row's place in `items`.
        base: What numbered choices count from.
        faults: Why each item that has NO_KEY is not multiple choice.
    """

    items: list[Item]
    codes: Int[np.ndarray, " rows"]
    base: int | None
    faults: dict[int, str]


def _describe(fields: Fields, first: np.ndarray, context: Context) -> tuple[list[Item], list[str]]:
    """The items of these rows, and their keys as written."""

    def at(column: Any) -> list[str]:
        return [column.values[k] for k in column.codes[first].tolist()] if column else blank

    blank, items, keys, columns = [""] * len(first), [], [], fields.columns
    spelled = zip(*map(at, fields.options), strict=True) if fields.options else blank
    rows = zip(first, spelled, *(at(columns.get(role)) for role in _ITEM_ROLES), strict=True)
    for row, texts, benchmark, name, key, size, positional, question, listed, *more in rows:
        mark, task, origin, category, cluster = more
        while texts and not texts[-1]:
            texts = texts[:-1]
        options = cells.option_list(listed) or (tuple(texts) if len(texts) > 1 else None)
        n_options = len(options or ())
        if len(cluster) > _LONGEST_NAME and "positional" not in columns:
            cluster = PASSAGE + digest([plain(cluster)])
        if "item" not in columns and question:
            name = content_hash(cluster + question, sorted(options or ()))[:12]
            n_options = n_options or len((labels.split_options(question) or ("", ()))[1])
        if "benchmark" in columns and name and not benchmark:
            fix = {"columns": {"benchmark": ""}}
            raise fields.misfit(row, "the benchmark is empty. Fill it in on every row.", fix)
        if size and (count := number(size)) == count:
            if count is None or count not in range(10_000):
                raise fields.misfit(row, f"n_options is {size!r}. It must be 2 to {MAX_OPTIONS}.")
            n_options = int(count)
        item = Item(
            *(benchmark or NO_BENCHMARK, name, NO_KEY, n_options),
            not positional or cells.credit(positional) != 0,
            *(question or None, options if options and len(options) == n_options else None),
            *(task or None, source_id(origin) if origin else None, mark or None),
            *(category or None, None if cells.is_blank(cluster) else cluster),
        )
        key = cells.alone(key)
        key = "" if cells.is_blank(key) and cells.by_option(key, options) < 0 else key
        if not key and context.keys and (found := context.keys.find(benchmark, name)):
            own = {k: v for k, v in (("benchmark", benchmark), ("cluster", item.cluster)) if v}
            item = found._replace(n_options=found.n_options or n_options, **own)
        items.append(item)
        keys.append(key)
    return items, keys


def _words(keys: Sequence[str], fields: Fields) -> tuple[str, ...] | None:
    """The options of items that list none: true and false, yes and no, or a few classes."""
    said = {key.casefold().rstrip(".") for key in keys}
    column = fields.columns.get("choice")
    chosen = {text.casefold() for text in column.values} if column else set()
    truths = [key for key in keys if key.isalpha() and cells.kind(key) == "bit" and len(key) > 1]
    spoken = said <= {*"01"} and {text.rstrip(".") for text in chosen} & {
        "yes",
        "no",
        "true",
        "false",
    }
    if spoken or 2 * len(truths) > len(keys) or (said <= {*"tfyn"} and said & {*"ty"}):
        yes = ("Yes", "No", "Maybe")[: 2 + ("maybe" in said)]
        return yes if said & {"yes", "no", "y"} else ("True", "False")
    few = 2 <= len(said) <= min(_MOST_UNLISTED, len(keys) / 3) and not said.isdisjoint(chosen)
    return tuple(sorted(said)) if few and {*map(cells.kind, said)} == {"text"} else None


def _labels(items: list[Item], keys: dict[int, str], fields: Fields) -> dict[int, Any]:
    """The option that each key of one benchmark names. An option's text counts as its letter."""
    bare = [v for v in keys if not items[v].options and items[v].n_options < 4]
    if bare and (words := _words([keys[v] for v in bare], fields)):
        for v in (v for v in bare if cells.word_choice(keys[v], words) >= 0):
            items[v] = items[v]._replace(options=words, n_options=len(words), positional=False)
            keys[v] = words[cells.word_choice(keys[v], words)]
    found = {v: labels.label(key) for v, key in keys.items()}
    if all(k and k[0] and k[1] < (items[v].n_options or MAX_OPTIONS) for v, k in found.items()):
        return found
    texts = {v: k for v, key in keys.items() if (k := cells.by_option(key, items[v].options)) >= 0}
    # Keys that are all the text of an option are text, even those that look like labels.
    spelled = all(v in texts for v, k in found.items() if k)
    found |= {v: (True, k) for v, k in texts.items() if spelled or not found[v]}
    leading = {v: m[1] or m[2] for v in keys if not found[v] and (m := _LEADING.match(keys[v]))}
    if 2 * len(leading) > len(keys):  # "B. copper"; but a rare "E. coli" is text
        found |= {v: labels.label(text) for v, text in leading.items()}
    # Without an option count, a key is a label only if it is of the kind that most keys are.
    small = {v: k[0] for v, k in found.items() if k and (k[0] or k[1] <= _MOST_UNLISTED)}
    letters, numbers = (sum(kind == k for kind in small.values()) / len(keys) for k in (1, 0))
    usual = True if letters > 0.5 else False if numbers >= 0.8 else "neither"
    return {v: k for v, k in found.items() if items[v].n_options or small.get(v) == usual}


def _sized(items: list[Item], codes: np.ndarray, fields: Fields, context: Context) -> list[Item]:
    """An item without an option count takes that of any of its rows, or that of its scores."""
    implied, widest = np.zeros(len(items), int), defaultdict(int)
    if fields.scores is not None:
        filled, width = ~np.isnan(fields.scores), fields.scores.shape[1]
        last = np.where(filled.any(1), width - filled[:, ::-1].argmax(1), 0)
        top_k = "logprob" in fields.roles and ((filled.sum(1) < last) | (last == 1)).any()
        np.maximum.at(implied, codes, width if top_k else last)
        if implied.max() == 1:
            raise fields.misfit(0, "the item has a probability for one option only. Add the rest.")
    for item, width in zip(items, implied.tolist(), strict=True):
        widest[item[:2]] = max(widest[item[:2]], item.n_options or context.n_options or width)
    return [i if i.n_options else i._replace(n_options=widest[i[:2]]) for i in items]


def read_items(fields: Fields, context: Context) -> Items:
    present = [fields.columns[role] for role in _ITEM_ROLES if role in fields.columns]
    codes, first = combine([column.codes for column in (*present, *fields.options)])
    items, keys = _describe(fields, first, context)
    faults = {v: "no id" for v, item in enumerate(items) if not item.id}
    if len(faults) > _FEW * len(items) + 1 or len(faults) == len(items):
        raise fields.misfit(first[min(faults)], "the item has no id. Fill it in or remove the row.")
    items, by_benchmark, found = _sized(items, codes, fields, context), defaultdict(dict), {}
    for v in (v for v, key in enumerate(keys) if key):
        by_benchmark[items[v].benchmark][v] = keys[v]
    for own in by_benchmark.values():
        found |= _labels(items, own, fields)
    sizes = np.array([item.n_options or MAX_OPTIONS for item in items])
    lettered, written = np.array([found.get(v) or (1, i.key) for v, i in enumerate(items)]).T
    written[(lettered == 0) & (written > sizes)] = -1
    base = counted_from(fields, items, codes, written[codes], lettered[codes] == 1, context)
    places = written - (lettered == 0) * (base or 0)
    fits = (places >= 0) & (places < sizes)
    if (beyond := ~fits & (written >= 0)).sum() > max(_FEW * len(items), not beyond.all()):
        problem = f"the key {keys[beyond.argmax()]!r} is not one of the item's options. Correct it."
        raise fields.misfit(first[beyond.argmax()], problem)
    fits &= (sizes > 1) & (sizes <= MAX_OPTIONS)

    # An item's rows have one key, though some may leave it out.
    names, known = [(*i[:2], i.question, i.options, i.hash) for i in items], {}
    twice = [v for v in np.flatnonzero(fits) if places[known.setdefault(names[v], v)] != places[v]]
    if len({names[v] for v in twice}) > (_FEW if "item" in fields.columns else 0.5) * len(known):
        mine, theirs = keys[twice[0]], keys[known[names[twice[0]]]]
        problem = f"item {items[twice[0]].id!r} has key {mine!r} here and {theirs!r} above."
        problem += " If these are two items, give each its id."
        verdicts_only = [{"columns": {"key": "", "choice": ""}}] * ("correct" in fields.columns)
        raise fields.misfit(first[twice[0]], problem, *verdicts_only)
    clashes = {names[v] for v in twice}
    for v, item in enumerate(items):
        keyed = v if fits[v] else None if keys[v] or item.scored else known.get(names[v])
        if names[v] in clashes and "item" in fields.columns:
            faults[v] = "two keys for one id"
            context.account.warn("Items with two keys are left out", item.id)
        elif keyed is None:
            faults.setdefault(v, OPEN if keys[v] or item.scored else UNKEYED)
        if v in faults:
            items[v] = item._replace(key=NO_KEY, n_options=0, scored=False)
        else:  # one question may come with two pictures
            name = f"{item.id}-{places[keyed]}" if names[v] in clashes else item.id
            items[v] = Item(item.benchmark, name, int(places[keyed]), *item[3:])
    base = base if context.choices_from is None else context.choices_from
    return Items(items, codes, base, faults)
