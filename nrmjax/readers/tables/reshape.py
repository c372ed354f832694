"""Bring a table into long form: join and pick out the columns that the user names, give each LLM's
columns rows of their own, and put the rows of an item's options side by side."""

import dataclasses
import fnmatch
import re
from collections.abc import Callable, Mapping

import numpy as np

from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.data.responses import LETTERS
from nrmjax.errors import some
from nrmjax.files.fields import parse_list
from nrmjax.files.rows import cell_text
from nrmjax.readers import columns, patterns
from nrmjax.readers.context import Context
from nrmjax.readers.tables import cells, nested
from nrmjax.readers.tables.table import Column, Table, combine, joined
from nrmjax.replies import labels

# For each group of columns, what names it, such as (("model", "gpt"),), and its column by role.
Groups = dict[tuple[tuple[str, str], ...], dict[str, int]]

ROW_NUMBER = "#"
_FEW_ROWS = 20
_SERIES = {"options": "option", "p": "p", "logprob": "logprob"}
_ABOUT_ITEMS = ("item", "benchmark", "key", "n_options", "question", "options", "cluster")
# What an LLM's columns are called after or before its name, the best of each role first.
_FIELDS = {
    "choice": [
        *columns.NAMES["choice"][: -len(columns.REPLIES)],
        *("final_answer", "letter", "answer", "ans", "option", "label"),
        *(*columns.REPLIES, "raw_answer", "raw", "text"),
    ],
    "correct": [*columns.NAMES["correct"], "ok"],
}
_FIELD = "|".join(sorted({*_FIELDS["choice"], *_FIELDS["correct"]}, key=len, reverse=True))
_FIELD = _FIELD.replace("_", "[_ .-]") + "|(?:p|prob|logprob)_[a-z]"
_AFTER = re.compile(rf"(?P<llm>.+?)[_ .:/(-]+(?P<field>{_FIELD})\)?", re.IGNORECASE)
_BEFORE = re.compile(rf"(?P<field>{_FIELD})[_ .:/(-]+(?P<llm>.+?)\)?", re.IGNORECASE)


def _place(table: Table, name: str) -> int | None:
    """The column of this name, which is added if it lies within another."""
    if name in table.header:
        return table.header.index(name)
    if (column := nested.field(table, name)) is not None:
        return table.add(name, column)
    inner = name.removeprefix("responses.")  # whose members are columns already
    return None if inner == name else _place(table, inner)


def _places(table: Table, name: str) -> list[int]:
    """The columns that a name, a list of names or a glob stands for; none if one is absent."""
    if (only := _place(table, name)) is not None:
        return [only]
    places = []
    for part in (part.strip() for part in name.split(",")):
        known = [*table.header, *nested.inner_names(table)] if "*" in part else []
        titles = [title for title in known if fnmatch.fnmatchcase(title, part)] or [part]
        if all(re.search(r"\d$", title) for title in titles):  # 2 before 10
            titles.sort(key=lambda title: (len(title), title))
        elif all(re.search(r"(?<![a-z])[a-z]$|[A-Z]$", title) for title in titles):
            titles.sort()
        places += [_place(table, title) for title in titles]
    return [] if None in places else places


def _of_items(table: Table, given: Mapping[str, str]) -> set[int]:
    """The columns that describe items, and so belong to no LLM."""
    found = columns.candidates(table.header, given)
    places = {j for role in _ABOUT_ITEMS for j in found[role]}
    places |= {j for j, title in enumerate(table.header) if title in ("", *given.values())}
    texts = option_texts(table)[0]
    return places | {j for j in texts if found["question"] or len(table.header[j]) > 1}


def option_texts(table: Table) -> columns.Series:
    """The columns that hold the options' text. Labels that agree in a row are LLMs' answers."""
    header = ["" if title in table.named else title for title in table.header]
    for places, base in columns.option_series(header):
        rows = zip(*(table.sample(j)[:_FEW_ROWS] for j in places), strict=True)
        rows = [[text for text in row if text] for row in rows]
        texts = [text for row in rows for text in row]
        distinct = np.mean([len(set(row)) == len(row) for row in rows]) > 0.9
        if cells.share(texts, cells.is_option) < 0.8 or (
            distinct and (len(places) > 2 or cells.share(texts, cells.is_letter) < 0.8)
        ):
            return places, base
    return [], None


def _series(table: Table, role: str, places: list[int]) -> Table:
    """Rename the columns of the options' text or probabilities, or spread one that holds lists."""
    chosen = [table.cells[j] for j in places]
    if len(places) == 1:
        column = table.column(places[0])
        lists = [parse_list(text) or [] for text in column.values]
        lists = [[v.get(k) for k in LETTERS[: len(v)]] if isinstance(v, dict) else v for v in lists]
        if not all(isinstance(values, list) for values in lists) or max(map(len, lists)) < 2:
            raise table.error(
                None,
                f"column {table.header[places[0]]!r} holds one number a row. Give one for each "
                f"option, as in {role}=A,B,C,D, or name the column of options with option=NAME.",
            )
        padded = [[*map(cell_text, v), *[""] * MAX_OPTIONS] for v in lists]
        width = min(max(map(len, lists)), MAX_OPTIONS + 1)
        chosen = [Column(column.codes, [texts[k] for texts in padded]) for k in range(width)]
    if len(chosen) > MAX_OPTIONS:
        raise table.error(None, f"{role} gives {len(chosen)} options. The most is {MAX_OPTIONS}.")
    rivals = [option_texts(table)] if role == "options" else []
    rivals += [columns.per_option(table.header, k, {}) for k in ("p", "logprob") if not rivals]
    table = table.without({*places, *(j for found in rivals if found for j in found[0])})
    for letter, column in zip(LETTERS, chosen, strict=False):
        table.add(f"{_SERIES[role]}_{letter}", column)
    return table


def _matching(table: Table, given: Mapping[str, str], role: str, groups: Groups) -> bool:
    """Add the columns that fit a role's pattern to their groups."""
    claimed, any_found = _of_items(table, given), False
    pattern = given[role].removeprefix("responses." * ("responses" not in table.header))
    titles = [title for j, title in enumerate(table.header) if j not in claimed]
    for title in titles + (nested.inner_names(table) if "." in pattern else []):
        names = patterns.match(pattern, title)
        if names is None or (j := _place(table, title)) is None:
            continue
        if pattern == "{item}" and columns.role_of(title, given) == "model":
            continue
        group, any_found = groups.setdefault(tuple(names.items()), {}), True
        name = (
            f"{role}_{LETTERS[sum(r.startswith(role) for r in group)]}" if role in _SERIES else role
        )
        if group.setdefault(name, j) != j:
            raise table.error(
                None,
                f"{table.header[group[name]]!r} and {title!r} both fit {given[role]!r}. Narrow it.",
            )
    return any_found


def _per_llm(table: Table, context: Context) -> Groups:
    """The groups of a table that has several columns for each LLM, such as its answer, its whole
    reply and its verdict. There are none if each LLM has one column."""
    found, given = columns.candidates(table.header, context.columns), context.columns
    if found["model"] or found["choice"] or "correct" in given or context.layout == "llm-rows":
        return {}
    claimed = _of_items(table, given) | {*found["correct"]}
    free = {title: j for j, title in enumerate(table.header) if j not in claimed}
    for form in (_AFTER, _BEFORE) if found["item"] or found["question"] or found["key"] else ():
        fields: dict[str, dict[str, int]] = {}
        for title, j in free.items():
            if match := form.fullmatch(title):
                fields.setdefault(match["llm"], {})[columns.simple(match["field"])] = j
        for llm in fields.keys() & free.keys():
            fields[llm].setdefault("answer", free[llm])
        if not any(len(own) > 1 for own in fields.values()):
            continue
        taken = {j for own in fields.values() for j in own.values()}
        for title, j in free.items():  # an LLM with one column, beside them
            if j not in taken and not title.startswith(tuple(fields)):
                fields |= {title: {"answer": j}} if _holds(table, j, cells.is_letter) else {}
        groups = {(("model", llm),): _best(table, own) for llm, own in fields.items()}
        return {name: group for name, group in groups.items() if group}
    return {}


def _holds(table: Table, j: int, test: Callable[[str], object]) -> bool:
    return cells.share(table.sample(j), test) >= 0.5


def _best(table: Table, fields: Mapping[str, int]) -> dict[str, int]:
    """Of one LLM's columns, the one for each role."""
    choices, marks = ([fields[n] for n in names if n in fields] for names in _FIELDS.values())
    choices = [j for j in choices if _holds(table, j, cells.is_option)] or choices
    marks.sort(key=lambda j: not _holds(table, j, cells.is_verdict))
    marks = [j for j in marks if _holds(table, j, lambda text: cells.credit(text) >= 0)]
    group = {role: found[0] for role, found in (("choice", choices), ("correct", marks)) if found}
    for name, j in fields.items():
        if match := re.fullmatch(r"(p|prob|logprob)_([a-z])", name):
            group[f"{'logprob' if match[1] == 'logprob' else 'p'}_{match[2].upper()}"] = j
    return group


def _melt(table: Table, groups: Groups, given: dict[str, str]) -> Table:
    """Give each group of columns rows of its own. Where all its cells are empty, it has no row."""
    roles = list(dict.fromkeys(role for group in groups.values() for role in group))
    n_rows, used = len(table.lines), {j for group in groups.values() for j in group.values()}
    long = table.without(used).take(np.tile(np.arange(n_rows), len(groups)))
    for k, (role, _) in enumerate(next(iter(groups))):
        names = Column(np.repeat(np.arange(len(groups)), n_rows), [name[k][1] for name in groups])
        given[role] = f"{{{role}}}"
        long.add(given[role], names.recode(str))
    asked = np.zeros(len(long.lines), bool)
    for role in roles:
        given[role] = f"each {role}"
        j = long.add(given[role], table.stacked([group.get(role) for group in groups.values()]))
        asked |= role != "key" and ~long.column(j).blank()
    long.unlisted |= {*long.header[len(table.header) - len(used) :]}
    models = columns.candidates(long.header, given)["model"]
    if "item" in dict(next(iter(groups))) and "choice" in roles and "key" not in roles and models:
        is_key = long.column(models[0]).map(lambda name: columns.role_of(name, {}) == "key", bool)
        if is_key.sum() == len(groups):
            choices = long.column(long.header.index(given["choice"]))
            long.add("key", choices.take(np.repeat(np.flatnonzero(is_key), n_rows)))
            asked &= ~is_key
    return long if asked.all() else long.take(np.flatnonzero(asked))


def _pivot(table: Table, given: dict[str, str]) -> Table:
    """From a row per option to a row per answer. The row marked correct gives the key."""
    found = columns.candidates(table.header, given)
    kind = next((kind for kind in ("logprob", "p") if given.get(kind) in table.header), None)
    if kind is None or not (found["item"] or found["question"]):
        raise table.error(
            None,
            "a row per option needs --column item=NAME, and logprob=NAME or p=NAME. Give them.",
        )
    names = ("model", "benchmark", "item" if found["item"] else "question", "sample", "revision")
    places = [j for role in names for j in found[role][: None if role == "benchmark" else 1]]
    group, first = combine([table.column(j).codes for j in places])
    option_at, value_at = (table.header.index(given.pop(role)) for role in ("option", kind))
    option, value = table.column(option_at), table.column(value_at)
    rank = _ranks(group)
    lettered = all(map(cells.is_letter, option.values))
    numbers = option.map(cells.option_number, int)
    start = int(numbers.min())
    numbered = start in (0, 1) and numbers.max() - start == rank.max()
    rank = option.map(labels.letter, int) if lettered else numbers - start if numbered else rank
    if (twice := _ranks(combine([group, option.codes])[0]) > 0).any() and (lettered or numbered):
        raise table.error(
            twice.argmax(),
            f"option {option.at(twice.argmax())!r} comes twice for one LLM and item. Name the "
            "columns that tell the rows apart, with --column model=NAME or item=NAME.",
        )
    if rank.max() >= MAX_OPTIONS:
        raise table.error(
            rank.argmax(), f"an item has over {MAX_OPTIONS} rows. Name its id's column."
        )
    grid = np.full((rank.max() + 1, len(first)), -1)
    grid[rank, group] = np.arange(len(group))
    marks = [j for j in found["correct"] if _holds(table, j, cells.is_verdict)][:1]
    marks = marks or [
        j for j in found["key"][:1] if len(set(table.sample(j))) == 2 and _marks(table, j, group)
    ]
    wide = table.without({option_at, value_at, *marks, *found["correct"]}).take(first)
    for k, rows in enumerate(grid):
        name = start + k if numbered else LETTERS[k]
        for title, column in [(kind, value)] + [("option", option)] * (
            not lettered and not numbered
        ):
            codes = np.where(rows < 0, len(column.values), column.codes[rows])
            wide.add(f"{title}_{name}", Column(codes, [*column.values, ""]).recode(str))
    if marks:
        right = table.column(marks[0]).map(cells.credit, float) == 1
        key = np.bincount(group, right * rank).astype(int)
        key[np.bincount(group, right) != 1] = len(LETTERS)
        given["key"] = "marked option"
        wide.add(given["key"], Column(key, [*LETTERS, "none or several"]))
    given.pop("correct", None)
    return wide


def _marks(table: Table, j: int, group: np.ndarray) -> bool:
    """Whether a column of 1 and 0 varies within the groups, and so is no key."""
    return len(combine([group, table.column(j).codes])[1]) > group.max() + 1


def _ranks(group: np.ndarray) -> np.ndarray:
    """Each row's place among the rows of its group."""
    order = np.argsort(group, kind="stable")
    ranks = np.empty(len(group), int)
    ranks[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return ranks


def arrange(table: Table, context: Context) -> tuple[Table, Context, dict[str, str]]:
    """The table with one column for each role that the user names; the context, whose `columns`
    are now plain names; and the roles whose columns are absent."""
    given, absent = dict(context.columns), {}
    groups: Groups = {}
    table.named = {name for role, name in given.items() if role not in _SERIES}
    metric = context.metric if isinstance(context.metric, str) else None
    if metric and "correct" not in given and _place(table, metric) is not None:
        given["correct"] = metric
    for role, name in [pair for pair in given.items() if pair[1]]:
        if name not in table.header and patterns.placeholders(name):
            absent |= {} if _matching(table, given, role, groups) else {role: name}
            del given[role]
        elif not (places := _places(table, name)):
            spread = role in ("p", "logprob") and columns.per_option(table.header, role, {})
            absent |= {} if spread or (role, name) == ("item", ROW_NUMBER) else {role: name}
        elif role in _SERIES and (len(places) > 1 or (role != "options" and "option" not in given)):
            table, given[role] = _series(table, role, places), ""
        elif len(places) == 1:
            given[role] = table.header[places[0]]
        elif role in ("choice", "correct"):
            for j in places:
                groups.setdefault((("model", table.header[j]),), {})[role] = j
        else:
            table.add(name, joined([table.column(j) for j in places]))
            table.unlisted |= {table.header[j] for j in places}
    if given.get("item") == ROW_NUMBER and ROW_NUMBER not in table.header:
        found = columns.candidates(table.header, given)
        within = [table.column(j).codes for role in ("model", "benchmark") for j in found[role][:1]]
        ranks = _ranks(combine([np.zeros(len(table.lines), int), *within])[0])
        table.add(ROW_NUMBER, Column(ranks, [str(k) for k in range(ranks.max() + 1)]))
    if not groups and not absent:
        groups = _per_llm(table, dataclasses.replace(context, columns=given))
    if len({tuple(role for role, _ in name) for name in groups}) > 1:
        raise table.error(
            None, "the columns' patterns hold different placeholders. Make them alike."
        )
    if groups and not absent:
        read = [table.header[j] for group in groups.values() for j in group.values()]
        context.account.note("Columns of answers", some(read, 8))
        table = _melt(table, groups, given)
        context = dataclasses.replace(context, layout="long")
    if given.get("option") and not absent:
        table = _pivot(table, given)
    return table, dataclasses.replace(context, columns=given), absent
