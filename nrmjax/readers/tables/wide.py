"""The wide table: LLMs by items with a key row, or its transpose with a key column."""

from typing import Any

import numpy as np

from nrmjax.data.checks import MISSING
from nrmjax.data.errors import InputError, some
from nrmjax.data.files import unguard
from nrmjax.readers.context import Context
from nrmjax.readers.record import UNKNOWN, Skip
from nrmjax.readers.sheet import Answers, Sheet
from nrmjax.readers.tables import answers as table_answers
from nrmjax.readers.tables import columns
from nrmjax.readers.tables.items import Fields, read_items, truth
from nrmjax.readers.tables.long import split
from nrmjax.readers.tables.table import Column, Table
from nrmjax.text import labels
from nrmjax.text.rows import number

_ABOUT_ITEMS = ("key", "benchmark", "n_options", "question", "options")
_SUMMARIES = {
    "total",
    "sum",
    "mean",
    "average",
    "avg",
    "accuracy",
    "acc",
    "score",
    "overall",
    "rank",
}


def _is_answer(text: str) -> bool:
    return truth(text) in (0, 1) or labels.label(text) is not None


def _row_role(name: str, context: Context) -> str | None:
    """A row named "correct" can only be the key: right and wrong need a row per LLM."""
    return "key" if columns.simple(name) == "correct" else columns.role_of(name, context.columns)


def _layout(table: Table, side: Column, roles: dict[str, int], context: Context) -> str | None:
    if context.layout in ("llm-rows", "item-rows"):
        return context.layout
    if any(_row_role(name, context) == "key" for name in side.values):
        return "llm-rows"
    if "key" in roles or ("item" in roles and "model" not in roles):
        # "id" alone may as well number the LLMs.
        plain_id = "key" not in roles and table.header[roles["item"]].lower() in ("id", "index")
        return None if plain_id and "item" not in context.columns else "item-rows"
    return "llm-rows" if "model" in roles and "item" not in roles else None


def read_wide(table: Table, roles: dict[str, int], context: Context) -> list[Sheet]:
    unnamed = [j for j, title in enumerate(table.header) if not title or title == "Unnamed: 0"]
    label = roles.get("model", roles.get("item", roles.get("question", next(iter(unnamed), 0))))
    side = table.column(label)
    layout = _layout(table, side, roles, context)
    if layout == "item-rows" and label == roles.get("key"):
        raise table.error(None, "the items have no ids. Add a column named item.")
    texts = columns.per_option(table.header, "text", {}) if "question" in roles else None
    aside = {label, *unnamed, *(texts[0] if texts else ())}
    aside |= {j for role, j in roles.items() if role in (*_ABOUT_ITEMS, "item")}
    others = [j for j in range(len(table.header)) if j not in aside]
    if not others:
        raise Skip(UNKNOWN)
    block = table.column(*others)
    grid = block.codes.reshape(len(others), -1)
    top = [unguard(table.header[j]) if table.guarded else table.header[j] for j in others]
    left = [side.values[code] for code in side.codes]
    by_item = layout == "item-rows"
    grid, llms, ids = (grid, top, left) if by_item else (grid.T, left, top)

    # From here on the grid is LLMs by items, and `about` describes the items.
    about = {"item": Column(np.arange(len(ids)), ids)}
    kinds = [None if by_item else _row_role(name, context) for name in llms]
    for role in _ABOUT_ITEMS:
        if by_item and role in roles:
            about[role] = table.column(roles[role])
        elif kinds.count(role) > 1:
            raise table.error(None, f"two rows could be the {role}. Rename or remove one.")
        elif role in kinds:
            about[role] = Column(grid[kinds.index(role)], block.values)
    rows = [j for j, name in enumerate(llms) if kinds[j] not in _ABOUT_ITEMS]
    rows = np.array([j for j in rows if columns.simple(llms[j]) not in _SUMMARIES], int)
    summary = np.array([columns.simple(name) in _SUMMARIES for name in ids])
    if "key" in about:
        unkeyed = about["key"].map(lambda text: labels.label(text) is None, bool)
        summary &= unkeyed
        if not by_item and len(rows):  # a column about the LLMs: size, family, remarks
            labelled = Column(grid[rows], block.values).map(_is_answer, bool)
            summary |= unkeyed & ~labelled.any(0)
    if summary.any():
        context.account.note("Not items, so left out", *(ids[i] for i in np.flatnonzero(summary)))
    kept = np.flatnonzero(~summary)
    if not len(rows) or not len(kept):
        raise Skip(UNKNOWN)
    cells = Column(grid[np.ix_(rows, kept)], block.values)
    filled, binary = ~cells.blank(), cells.map(lambda text: truth(text) in (0, 1), bool)
    answer = cells.map(_is_answer, bool)
    fraction = ~answer & filled & cells.map(lambda text: number(text) is not None, bool)
    fraction &= cells.map(lambda text: text not in ("-1", "-2"), bool)
    if "key" not in about and context.keys is None and (filled & ~binary).any():
        if layout and answer.sum() > 0.8 * filled.sum() and len(kept) > 2:
            raise Skip("a wide table of choices needs a row or column named key", loud=True)
        raise Skip(UNKNOWN)
    if not answer.any() or 2 * fraction.any(1).sum() > len(rows):
        raise Skip(UNKNOWN)
    if layout is None:
        raise Skip(
            "its rows could be LLMs or items; name the first column model or item, or give "
            "--layout llm-rows or item-rows",
            loud=True,
        )
    lettered = cells.map(lambda text: labels.letter(text) is not None, bool)
    if by_item and fraction.any() and not lettered.any():  # statistics of items, not answers
        raise Skip(UNKNOWN)
    odd = 2 * fraction.sum(1) > filled.sum(1)
    # Beside letters, numbers are marks or counts, unless the user says that they are options.
    if context.count_from is None and (2 * lettered.sum(1) > filled.sum(1)).any():
        odd |= 2 * (fraction | answer & ~lettered).sum(1) > filled.sum(1)
    if by_item:
        odd |= 5 * answer.sum(1) < filled.sum(1)
    if odd.all():
        raise Skip(UNKNOWN)
    if odd.any():
        lines = "columns" if by_item else "rows"
        text = f"{table.name}: these {lines} hold no answers and are left out"
        context.account.warn(text, some(llms[j] for j in rows[odd]))
        rows, filled, binary, cells = rows[~odd], filled[~odd], binary[~odd], cells.take(~odd)

    def error(cell: Any, message: str) -> InputError:
        j, i = rows[cell // len(kept)], kept[cell % len(kept)]
        row, title = (i, llms[j]) if by_item else (j, ids[i])
        return table.error(int(row), f"column {title!r}: {message}")

    item_of = np.tile(kept, len(rows))
    fields = Fields({role: column.take(item_of) for role, column in about.items()}, error)
    fields.option_texts = [table.column(j).take(item_of) for j in (texts[0] if texts else ())]
    for role, names, places in (("model", llms, rows), ("item", ids, kept)):
        if role == "model" or "benchmark" not in about:
            _check_distinct(table, [names[k] for k in places], role)
    fields.columns["model"] = Column(np.repeat(rows, len(kept)), llms)
    flat = Column(cells.codes.ravel(), cells.values)
    scored = not (filled & ~binary).any() and not _could_be_choices(table, about, flat, context)
    fields.columns["correct" if scored else "choice"] = flat
    items, codes, base = read_items(fields, context)
    if scored:
        choice = table_answers.right_or_wrong(table_answers.verdicts(fields))
    else:
        choice = table_answers.choices(flat, items, codes, base)
        choice[~filled.ravel()] = MISSING
    return split(table, fields, items, codes, Answers(choice), None, context)


def _check_distinct(table: Table, names: list[str], role: str) -> None:
    if len(set(names)) < len(names):
        seen: set[str] = set()
        twice = next(name for name in names if name in seen or seen.add(name))
        raise table.error(None, f"the {role} {twice!r} appears twice. Give each its own name.")


def _could_be_choices(
    table: Table, about: dict[str, Column], cells: Column, context: Context
) -> bool:
    """Cells of 0 and 1 are options, not verdicts, if the keys are 0 and 1 as well."""
    if "key" not in about:
        return False
    keys = {labels.label(about["key"].values[code]) for code in np.unique(about["key"].codes)}
    used = [cells.values[code] for code in np.unique(cells.codes)]
    if any(labels.letter(text) is not None for text in used):  # F, N, T and Y are letters too
        return all(key and key[0] for key in keys) and not {"T", "t", "Y", "y"} & set(used)
    if not keys <= {(False, 0), (False, 1), None} or not any(map(labels.label, used)):
        return False
    if context.count_from is None:
        raise table.error(
            None,
            "its cells and keys are all 0 or 1, so the cells could be options or right and wrong. "
            "Give --count-from 0 if they are options; otherwise remove the keys.",
        )
    return True
