"""Signs that a long table's rows are not what they seem, with the flags that settle each."""

import re

import numpy as np

from nrmjax.data.checks import UNPARSED
from nrmjax.readers import columns
from nrmjax.readers.context import Context
from nrmjax.readers.tables import guess, nested
from nrmjax.readers.tables.roles import Contents, other_answers
from nrmjax.readers.tables.table import Table, flags
from nrmjax.replies import labels

_READING = re.compile(r"(?i)pred|ans|letter|extract|pars|final|cho[is]|option|pick|select|guess")
_ENOUGH_ITEMS = 8  # for the same keys in two subjects to be no accident


def _with(table: Table, roles: dict[str, int], role: str, name: str) -> dict[str, str]:
    return {role: f"{table.header[roles[role]]},{name}" if role in roles else name}


def repeats(table: Table, roles: dict[str, int], context: Context) -> None:
    """Rows that answer an item again may be its options, or be of another LLM or item."""
    marks = [roles[role] for role in ("correct", "key") if role in roles]
    if found := guess.option_rows(table, guess.unit(roles), marks):
        raise table.ambiguous("it seems to have a row for each option of an item", found)
    if not (name := guess.separating(table, guess.unit(roles))):
        return
    llms, items = (_with(table, roles, role, name) for role in ("model", "benchmark"))
    if "model" not in roles and guess.hints_at("model", name):
        inner = set(nested.inner_names(table)) - {name}
        found = {r: n for r, n in guess.suggest(table, context).items() if n in inner}
        doubt = f"items are answered more than once, and {name!r} could name the LLMs or samples"
        raise table.ambiguous(doubt, found | llms, {"sample": name})
    context.account.warn(
        f"Column {name!r} tells apart the rows that answer an item more than once. Give "
        f"{flags(llms)} if it tells LLMs apart, {flags(items)} if items, or "
        f"{flags({'sample': name})} if samples. In",
        table.name,
    )


def two_keys(table: Table, roles: dict[str, int]) -> str:
    """What to do about ids that each have several keys."""
    within = [roles[role] for role in ("benchmark", "item") if role in roles]
    marks = [roles["key"]] if "key" in roles else []
    if found := guess.option_rows(table, guess.unit(roles), marks):
        return f"It seems to have a row for each option of an item. Give {flags(found)}."
    n_items = guess.distinct(table, within)
    if marks and "choice" in roles and guess.distinct(table, [*within, roles["choice"]]) == n_items:
        swap = {"key": table.header[roles["choice"]], "choice": table.header[roles["key"]]}
        return f"If the key and the choice have changed places, give {flags(swap)}."
    if marks and (name := guess.separating(table, within, marks[0])):
        return f"If these are two items, give {flags(_with(table, roles, 'benchmark', name))}."
    return (
        "If these are two items, give each its own id, or name what tells them apart with "
        f"--column benchmark=NAME. The columns are {table.listing()}."
    )


def other_columns(
    table: Table, roles: dict[str, int], used: set[int], choice: np.ndarray, context: Context
) -> None:
    """A column of options that is not read may be the script's own reading of the replies."""
    if {"choice", "correct", "key"} & context.columns.keys() or "positional" in roles:
        return
    table = nested.expanded(table) if (choice == UNPARSED).mean() > 0.5 else table
    contents = Contents(table, [roles["options"]] if "options" in roles else [])
    own = table.header[roles["choice"]] if "choice" in roles else ""
    for j in other_answers(contents, used):
        title, read = table.header[j], [roles[role] for role in ("key", "choice") if role in roles]
        if any(contents.names_options(k) and contents.agree(j, k) for k in read):
            continue
        letters = table.column(j).map(lambda t: -9 if (k := labels.letter(t)) is None else k, int)
        differ = int(((letters != choice) & (letters >= 0)).sum())
        sure = columns.simple(own) in columns.EXTRACTED and columns.role_of(title, {}) == "choice"
        if sure or ((letters >= 0).any() and not differ):
            continue
        if own and not contents.names_options(roles["choice"]) and _READING.search(title):
            doubt = f"{title!r} may be the reading of the replies in {own!r}, and differs from ours"
            raise table.ambiguous(doubt, {"choice": title}, {"choice": own})
        ways = " or ".join(flags({role: title}) for role in ("choice", "key"))
        text = f"Column {title!r} names options too, and is not read. If it holds the choices or"
        context.account.warn(f"{text} the keys, give {ways}. In", table.name)


def subjects(table: Table, roles: dict[str, int], context: Context) -> None:
    """A subject is a field of study to some, and to others whoever takes the test."""
    if (
        "model" in roles
        or "benchmark" in context.columns
        or not {"benchmark", "item"} <= roles.keys()
    ):
        return
    if columns.simple(title := table.header[roles["benchmark"]]) != "subject":
        return
    n_subjects, n_ids = (len(table.column(roles[role]).values) for role in ("benchmark", "item"))
    facts = [roles[role] for role in ("item", "key", "question") if role in roles]
    crossed = n_subjects > 1 and n_subjects * n_ids == len(table.lines) and n_ids >= _ENOUGH_ITEMS
    if not crossed or guess.distinct(table, facts) > n_ids:
        return
    doubt = f"{title!r} has the same items, so could be an LLM or a benchmark"
    if len(facts) > 1:
        raise table.ambiguous(f"every {doubt}", {"model": title}, {"benchmark": title})
    context.account.warn(f"Every {doubt}. For LLMs, give {flags({'model': title})}", table.name)
