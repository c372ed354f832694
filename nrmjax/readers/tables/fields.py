"""A table under one reading: its columns by role, a row to an answer. Nothing here is guessed."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from nrmjax.data.content import plain
from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.data.responses import LETTERS
from nrmjax.files.rows import number
from nrmjax.readers import patterns
from nrmjax.readers.tables import cells
from nrmjax.readers.tables.names import ROW_NUMBER
from nrmjax.readers.tables.table import Column, Flags, MisfitError, Roles, Table, combine
from nrmjax.replies import labels

_WHOLE = re.compile(r"\d+\.0")  # as pandas writes the integers of a column with a gap


@dataclasses.dataclass
class Fields:
    """`columns` holds each role that has one cell to an answer.

    Attributes:
        rows: Each answer's row of the table.
        options: A column of text for each option.
        scores: A probability or its log for each option.
        wide: The table has columns for each LLM, so an empty cell was never asked.
    """

    table: Table
    roles: Roles
    columns: dict[str, Column]
    rows: Int[np.ndarray, " answers"]
    wide: bool
    options: Sequence[Column] = ()
    scores: Float[np.ndarray, "answers options"] | None = None

    def misfit(self, answer: Any, problem: str, *fixes: Flags, doubt: bool = False) -> MisfitError:
        return MisfitError(f"{self.table.where(self.rows[answer])}: {problem}", fixes, doubt)

    def groups(self, *roles: str) -> tuple[np.ndarray, np.ndarray]:
        """As `combine`, for those of the roles that the table has."""
        present = (self.columns[role].codes for role in roles if role in self.columns)
        return combine([np.zeros(len(self.rows), int), *present])


def _joined(*columns: Column) -> Column:
    """Several columns as one, with slashes between those of a row's cells that hold anything."""
    codes, first = combine([column.codes for column in columns])
    texts = ["/".join(filter(None, (column.at(row) for column in columns))) for row in first]
    return Column(codes, texts).recode(str)


def _ranks(group: np.ndarray) -> np.ndarray:
    """Each row's place among the rows of its group."""
    order = np.argsort(group, kind="stable")
    return (np.arange(len(group)) - np.searchsorted(group[order], group[order]))[np.argsort(order)]


def _groups(table: Table, roles: Roles) -> dict[tuple[tuple[str, str], ...], dict[str, list[str]]]:
    """A wide table's columns by role, for each name such as (("model", "gpt"),)."""
    claimed, groups = {title for parts in roles.values() for title in parts}, {}
    for role, parts in roles.items():
        for part in parts:
            found = [({"model": part}, part)] * (role in ("choice", "correct") and len(parts) > 1)
            if part not in table.cells and patterns.placeholders(part):
                found = [(patterns.match(part, t), t) for t in table.cells if t not in claimed]
            for name, title in found:
                if name:
                    groups.setdefault((*name.items(),), defaultdict(list))[role].append(title)
    twice = any(len(own[role]) > 1 for own in groups.values() for role in ("choice", "correct"))
    if twice or len({tuple(dict(name)) for name in groups}) > 1:
        raise MisfitError(f"{table.name}: the patterns must fit one column for each name, alike.")
    return groups


def _scores(table: Table, series: Sequence[Sequence[str | None]]) -> np.ndarray:
    """A number for each option: from the columns for each, or from one of lists."""
    sampled = "".join(text for option in series for text in table.sample(option[0] or ""))
    if len(series) == 1 and "," in sampled and sampled.startswith(("[", "(")):
        column = table.column(*series[0])
        lists = [[*map(number, cells.option_list(text) or ())] for text in column.values]
        if (width := max(map(len, lists))) > MAX_OPTIONS:
            problem = f"{series[0][0]!r} lists {width} numbers, which is not one for each option"
            raise MisfitError(f"{table.name}: {problem}. Give one number for each.")
        return np.array([(own + [None] * width)[:width] for own in lists], float)[column.codes]
    if "," in sampled and "." in sampled:
        raise MisfitError(f"{table.name}: numbers use both commas and points. Use one of them.")
    return np.column_stack([table.numbers(*option) for option in series])


def arrange(table: Table, roles: Roles) -> Fields:
    groups, n_rows = _groups(table, roles), len(table.lines)
    rows = np.tile(np.arange(n_rows), len(groups) or 1)
    fields = Fields(table, roles, columns := {}, rows, bool(groups))
    for role, parts in roles.items():
        width = max((len(own[role]) for own in groups.values()), default=0)
        series = [[(*own[role][k:], None)[0] for own in groups.values()] for k in range(width)]
        series = series or [[title] for title in parts if title in table.cells]
        taken = rows if groups and not width else slice(None)
        if role in ("p", "logprob"):
            fields.scores = _scores(table, series)[taken]
        elif role == "options" and len(series) > 1:
            fields.options = [table.column(*titles).take(taken) for titles in series]
        elif found := [table.column(*titles) for titles in series]:
            columns[role] = (_joined(*found) if len(found) > 1 else found[0]).take(taken)
    for k, (role, _) in enumerate(next(iter(groups), ())):
        own = Column(np.repeat(np.arange(len(groups)), n_rows), [name[k][1] for name in groups])
        columns[role] = _joined(columns[role], own) if role in columns else own.recode(str)
    if "option" in columns:
        _pivot(fields)
    if roles.get("item") == (ROW_NUMBER,) and "item" not in fields.columns:
        ranks = _ranks(fields.groups("model", "benchmark")[0])
        fields.columns["item"] = Column(ranks, [str(k) for k in range(ranks.max() + 1)])
    if "positional" not in columns:
        _tidy(fields.columns)
    if outer := table.benchmark:  # the file's path gives it
        own = fields.columns.get("benchmark") or Column(np.zeros(len(fields.rows), int), [""])
        fields.columns["benchmark"] = own.recode(lambda t: "/".join(filter(None, {outer: 0, t: 0})))
    return fields


def _pivot(fields: Fields) -> None:
    """From a row per option to a row per answer. The row marked correct gives the key."""
    option, mark = fields.columns.pop("option"), fields.columns.pop("correct", None)
    item = "item" if "item" in fields.columns else "question"
    group, first = fields.groups("model", "revision", "benchmark", "sample", item)
    if (scores := fields.scores) is None or scores.shape[1] != 1:
        raise fields.misfit(0, "a row per option needs one number, as logprob=NAME or p=NAME.")
    places, rank = option.map(lambda t: (labels.label(t) or (0, -1))[1], int), _ranks(group)
    labelled = places.min() in (0, 1) and np.ptp(places) == rank.max()
    rank = places - places.min() if labelled else rank
    if rank.max() >= MAX_OPTIONS or len(combine([group, rank])[1]) < len(rank):
        raise fields.misfit(rank.argmax(), "an item has an option twice, or has too many.")
    grid = np.full((len(first), rank.max() + 1), -1)
    grid[group, rank] = np.arange(len(group))
    fields.columns = {role: column.take(first) for role, column in fields.columns.items()}
    fields.rows, fields.options = fields.rows[first], [each.take(first) for each in fields.options]
    fields.scores = np.where(grid < 0, np.nan, scores[grid, 0])
    if not labelled:
        codes = np.where(grid < 0, len(option.values), option.codes[grid])
        fields.options = [Column(own, [*option.values, ""]) for own in codes.T]
    if mark:
        right = mark.map(cells.credit, float) == 1
        key = np.where(np.bincount(group, right) == 1, np.bincount(group, right * rank), -1)
        fields.columns["key"] = Column(key.astype(int) + 1, ["none or several", *LETTERS])


def _tidy(columns: dict[str, Column]) -> None:
    """Two spellings that look the same are one name."""
    for role in columns.keys() & {"model", "benchmark", "item", "cluster"}:
        column = columns[role]
        if role == "item" and all(map(_WHOLE.fullmatch, filter(None, column.values))):
            columns[role] = column.recode(lambda name: name.removesuffix(".0"))
        elif not all(map(str.isascii, column.values)):
            times = Counter(map(plain, column.values))
            columns[role] = column.recode(lambda t, n=times: plain(t) if n[plain(t)] > 1 else t)
