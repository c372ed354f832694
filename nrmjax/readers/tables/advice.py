"""The flags that would read a table, for the messages of one that is refused or in doubt."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from nrmjax.readers import columns
from nrmjax.readers.context import Context
from nrmjax.readers.tables import cells, nested
from nrmjax.readers.tables.reshape import ROW_NUMBER, option_texts
from nrmjax.readers.tables.roles import Contents
from nrmjax.readers.tables.table import Table, combine, flags
from nrmjax.text.replies import in_reply
from nrmjax.text.rows import number

_MOST_COLUMNS = 120
_HINTS = {
    "item": re.compile(r"(^|_)(u?u?id|idx|index|no|nr|num|number|q|item|example|doc)(_|$)"),
    "model": re.compile(r"model|llm|system|engine|provider|agent|who"),
    "key": re.compile(r"gold|tru|correct|right|ref|(^|_)gt|target|expect|solution|key|actual"),
    "choice": re.compile(r"pred|guess|pick|out|resp|cho[si]|select|model|llm|given|repl|gen"),
    "correct": re.compile(r"correct|right|ok|pass|succe|hit|score|acc|match|judg|verdict|grade"),
}


def _groups(table: Table, places: list[int]) -> tuple[np.ndarray, np.ndarray]:
    return combine([np.zeros(len(table.lines), int), *(table.column(j).codes for j in places)])


def _distinct(table: Table, places: list[int]) -> int:
    return len(_groups(table, places)[1])


def _numeric_role(table: Table, places: list[int]) -> str:
    values = [number(text.strip("[]")) or 0 for j in places for text in table.sample(j)]
    return "logprob" if np.nanmin(values) < 0 else "p"


def _option_rows(table: Table, within: list[int], marks: list[int]) -> dict[str, str] | None:
    """The columns of the option and its score, if the rows of each group are an item's options."""
    group, first = _groups(table, within)
    if np.median(sizes := np.bincount(group)) < 2 or sizes.max() > 26:
        return None
    marks = [j for j in marks if cells.share(table.sample(j), cells.is_verdict) == 1]
    one_right = [
        j
        for j in marks
        if (np.bincount(group, table.column(j).map(cells.credit, float) == 1) == 1).mean() > 0.9
    ]
    others = [j for j in range(len(table.header))[:_MOST_COLUMNS] if j not in (*within, *one_right)]
    scores = [j for j in others if cells.share(table.sample(j), cells.is_float) > 0.5]
    scores.sort(key=lambda j: not re.search("prob|lik|logit|ll|lp|score", table.header[j].lower()))
    options = [
        j for j in others if j not in scores and _distinct(table, [*within, j]) == len(group)
    ]
    options.sort(
        key=lambda j: (
            -cells.share(table.sample(j), cells.is_letter),
            not re.search("option|choice|answer|contin", table.header[j].lower()),
        )
    )
    if not scores or not options:
        return None
    letters = cells.share(table.sample(options[0]), cells.is_letter) == 1
    named = re.search("option|choice", table.header[options[0]].lower())
    if not (one_right and len(first) > 1) and not ((letters or named) and len(first) > 3):
        return None
    found = {"option": options[0], _numeric_role(table, scores[:1]): scores[0]}
    found |= {"correct": one_right[0]} if one_right else {}
    return {role: table.header[j] for role, j in found.items()}


def _unit(roles: dict[str, int]) -> list[int]:
    """The columns that together name one answer."""
    item = "item" if "item" in roles else "question"
    return [roles[r] for r in ("model", "revision", "shots", "benchmark", item) if r in roles]


def refuse_option_rows(table: Table, roles: dict[str, int], context: Context) -> None:
    """A row per option would pass for an LLM's repeated answers."""
    head = (
        table.take(np.arange(min(len(table.lines), 2000))) if len(table.lines) > 20_000 else table
    )
    if not any(
        cells.share(table.sample(j), cells.is_float) > 0.5
        for j in range(len(table.header))[:_MOST_COLUMNS]
    ):
        return
    marks = [roles[role] for role in ("correct", "key") if role in roles]
    if context.repeats != "pool" and (found := _option_rows(head, _unit(roles), marks)):
        raise table.ambiguous("it seems to have a row for each option of an item", found)


def _names_llms(title: str) -> bool:
    return bool(_HINTS["model"].search(title.lower()))


def _separating(table: Table, within: list[int], goal: list[int] | None) -> str | None:
    """The unused column with fewest values that, with `within`, fixes `goal`, or else the row."""
    whole, found = nested.expanded(table), {}
    for j in range(len(whole.header))[:_MOST_COLUMNS]:
        role = columns.role_of(whole.header[j], {})
        if (
            j in within
            or role in ("key", "choice", "correct")
            or max(map(len, whole.sample(j))) > 200
        ):
            continue
        wanted = len(whole.lines) if goal is None else _distinct(whole, [*within, j, *goal])
        n_values = len(whole.column(j).values)
        if 1 < n_values <= len(whole.lines) / 2 and _distinct(whole, [*within, j]) >= 0.98 * wanted:
            title = whole.header[j]
            found[title] = (goal is None and not _names_llms(title), n_values, -len(title))
    return min(found, key=found.__getitem__, default=None)


def _with(table: Table, roles: dict[str, int], role: str, name: str) -> dict[str, str]:
    return {role: f"{table.header[roles[role]]},{name}" if role in roles else name}


def explain_repeats(table: Table, roles: dict[str, int], context: Context) -> None:
    """Rows that answer an item again may be of another LLM or item, which some column shows."""
    if not (name := _separating(table, _unit(roles), None)):
        return
    llms, items = (_with(table, roles, role, name) for role in ("model", "benchmark"))
    if "model" not in roles and _names_llms(name):
        inner = nested.inner_names(table)
        found = {r: n for r, n in suggest(table, context).items() if n in inner and r != "item"}
        doubt = f"items are answered more than once, and {name!r} could name the LLMs or samples"
        raise table.ambiguous(doubt, found | llms, {"sample": name})
    context.account.warn(
        f"Column {name!r} tells apart the rows that answer an item more than once. Give "
        f"{flags(llms)} if it tells LLMs apart, {flags(items)} if items, or "
        f"{flags({'sample': name})} if samples. In",
        table.name,
    )


def finer_benchmark(table: Table, roles: dict[str, int]) -> str:
    """How to tell apart items that have one id and two keys."""
    within = [roles[role] for role in ("benchmark", "item") if role in roles]
    if name := "key" in roles and _separating(table, within, [roles["key"]]):
        return f" That is {flags(_with(table, roles, 'benchmark', name))}."
    return f" The columns are {table.listing()}."


def _series(table: Table, places: list[int]) -> Iterator[list[int]]:
    """The sets of these columns whose names differ only in a letter or number, A, B… or 0, 1…"""
    families: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for j in places:
        title = table.header[j]
        for match in re.finditer(
            r"(?<![^\W_])[A-Za-z](?![^\W_])|(?<=[a-z])[A-Z](?![A-Za-z])|\d+", title
        ):
            families[title[: match.start()], title[match.end() :]][match[0].lower()] = j
    for family in families.values():
        if (
            {"a", "b"} <= family.keys()
            or {"1", "2"} <= family.keys()
            or {"0", "1"} <= family.keys()
        ):
            yield [family[name] for name in sorted(family, key=lambda name: (len(name), name))]


def suggest(table: Table, context: Context, *, keys_only: bool = False) -> dict[str, str]:
    """A guess, from the cells, at the columns that the names do not give. It is only shown."""
    table = nested.expanded(table)
    if len(table.header) > _MOST_COLUMNS:
        return {}
    n_rows, title = len(table.lines), table.header
    found = columns.candidates(title, context.columns)
    leaves = columns.candidates([name.rpartition(".")[2] for name in title], {})
    known = {role: places[0] for role, places in found.items() if places}
    roles: dict[str, list[int]] = {}
    whole = {j for j in range(len(title)) if any(t.startswith(f"{title[j]}.") for t in title)}
    free = [j for j in range(len(title)) if title[j] and j not in (*whole, *option_texts(table)[0])]
    known = {role: j for role, j in known.items() if j not in whole or role == "options"}
    free = [j for j in free if j not in known.values()]

    def share(j: int, test: Callable[[str], object]) -> float:
        return cells.share(table.sample(j), test)

    def take(role: str, *places: int) -> None:
        if places and role not in known and role not in context.columns:
            roles[role], known[role] = list(places), places[0]
            free[:] = [j for j in free if j not in places]

    def hinted(role: str, places: list[int]) -> list[int]:
        return [j for j in places if _HINTS[role].search(columns.simple(title[j]))]

    for role in ("model", "item", "benchmark", "question", "options", "n_options", "choice", "key"):
        take(role, *[j for j in leaves[role] if j in free][:1])
    for places in _series(table, [j for j in free if share(j, cells.is_float) > 0.3]):
        take(_numeric_role(table, places), *places)
    lists = {j: cells.option_list(table.sample(j)[0]) or () for j in free}
    for j in [j for j, values in lists.items() if values and all(map(cells.is_float, values))][:1]:
        take("logprob" if any(value[0] == "-" for value in lists[j]) else "p", j)
    if not option_texts(table)[0]:
        take("options", *[j for j in free if share(j, cells.option_list) > 0.5][:1])
        texts = [j for j in free if share(j, cells.is_option) < 0.5]
        take("options", *next((s for s in _series(table, texts) if not hinted("model", s)), ()))
    contents = Contents(table, roles.get("options") or found["options"][:1])
    counts = {j: len(table.column(j).values) for j in free}
    take(
        "model",
        *[
            j
            for j in hinted("model", free)
            if not contents.names_options(j)
            and contents.length(j) < 80
            and (counts[j] == 1 or counts[j] <= n_rows / 2)
        ][:1],
    )
    if "question" not in known:
        ids = [j for j in hinted("item", free) if share(j, cells.is_letter) < 0.5]
        take("item", *sorted(ids, key=lambda j: -counts[j])[:1])
    if not known.keys() & {"item", "question"}:
        texts = [
            j for j in free if not contents.names_options(j) and share(j, cells.is_float) < 0.5
        ]
        texts = [j for j in texts if counts[j] > 1 and j not in hinted("choice", texts)]
        for j in sorted(texts, key=lambda j: -counts[j])[:1]:
            take("question" if share(j, lambda text: " " in text) > 0.5 else "item", j)
    named = {role: ",".join(title[j] for j in places) for role, places in roles.items()}
    if not known.keys() & {"item", "question"}:
        named["item"] = ROW_NUMBER
    elif rows := _option_rows(table, _unit(known), [*free, *found["correct"], *found["key"]]):
        return named | rows
    elif "model" not in known and _distinct(table, _unit(known)) < n_rows:
        name = _separating(table, _unit(known), None)
        take("model", *[j for j in free if title[j] == name])

    picks = [j for j in free if contents.names_options(j) and not contents.binary(j)]
    numbered = [j for j in picks if share(j, str.isdecimal) > 0.5]
    lettered = any(share(known[r], cells.is_letter) > 0.5 for r in ("key", "choice") if r in known)
    if lettered or len(picks) - len(numbered) > 1:  # then numbers need a name that suits them
        odd = {*numbered} - {*hinted("key", numbered), *hinted("choice", numbered)}
        picks = [j for j in picks if j not in odd]
    picks = [j for j in picks if j not in numbered or 1 < counts[j] <= 11]
    picks.sort(key=lambda j: share(j, str.isdecimal) > 0.5)
    scored = known.keys() & {"p", "logprob"} or any(
        columns.per_option(title, k, {}) for k in ("p", "logprob")
    )
    replies = [
        j for j in free if j not in picks and share(j, lambda t: in_reply(t, numbers=False)) > 0.5
    ]
    if context.keys is None:
        spare = len(picks) + len(replies) + bool(scored) + ("choice" in known) + keys_only > 1
        rest = [j for j in picks if j not in hinted("choice", picks)]
        if "model" in known and "item" in known:  # a key is the same for every LLM
            item = [known[role] for role in ("benchmark", "item") if role in known]
            rest = [j for j in rest if _distinct(table, [*item, j]) == _distinct(table, item)]
        take("key", *(hinted("key", picks) or rest * (spare and len(rest) == 1))[:1])
    picks = [j for j in picks if j in free]
    scored = scored or keys_only
    if not scored:
        alike = [
            j
            for j in picks
            if (share(j, str.isdecimal) > 0.5) == (share(picks[0], str.isdecimal) > 0.5)
        ]
        several = alike if "model" not in known and not hinted("choice", picks) else []
        take("choice", *(several or (hinted("choice", picks) or picks or replies)[:1]))
    if not scored and not {"key", "choice"} <= known.keys():
        marks = [j for j in free if share(j, lambda text: cells.credit(text) >= 0) == 1]
        take("correct", *(hinted("correct", marks) or [j for j in marks if contents.binary(j)])[:1])
    return named | {role: ",".join(title[j] for j in places) for role, places in roles.items()}
