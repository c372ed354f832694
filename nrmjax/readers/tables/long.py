"""The long table: one row per LLM and item."""

import json
from collections.abc import Sequence

import numpy as np

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.data.errors import some
from nrmjax.readers.context import Context
from nrmjax.readers.record import NO_KEY, RIGHT, Item, Run
from nrmjax.readers.sheet import Answers, Sheet
from nrmjax.readers.tables import answers as table_answers
from nrmjax.readers.tables import columns
from nrmjax.readers.tables.items import Fields, combine, read_items, truth
from nrmjax.readers.tables.table import Column, Table
from nrmjax.text import labels
from nrmjax.text.rows import BLANKS, number


def score_columns(table: Table, context: Context) -> tuple[str, list[int], int | None] | None:
    """The kind, places and numbering of the columns that hold a number per option."""
    for kind in ("logprob", "p"):
        if found := columns.per_option(table.header, kind, context.columns):
            if not found[0]:
                raise table.error(
                    None, f"the {kind}_ columns skip or repeat an option. Give each option one."
                )
            return kind, *found
    return None


def find_columns(table: Table, context: Context) -> dict[str, int]:
    """Each role's column, with "answer" and "correct", which have two meanings, settled."""
    roles = {}
    for role, places in columns.find_roles(table.header, context.columns).items():
        if len(places) > 1:
            name = table.header[places[0]]
            raise table.error(None, f"two columns are named {name!r}. Rename or remove one.")
        roles[role] = places[0]
    if "revision" in roles and "model" not in roles and "revision" not in context.columns:
        roles["model"] = roles.pop("revision")
    if "correct" in roles and "key" not in roles and "correct" not in context.columns:
        values = table.column(roles["correct"]).values
        named = columns.simple(table.header[roles["correct"]]) in ("correct", "right")
        labelled = all(labels.label(v) or v.lower() in BLANKS for v in values)
        if named and labelled and any(truth(value) < 0 for value in values):
            roles["key"] = roles.pop("correct")
    if "correct" in roles and "correct" not in context.columns:
        vague = columns.simple(table.header[roles["correct"]]) == "score"
        if vague and any(truth(value) < 0 for value in table.column(roles["correct"]).values):
            del roles["correct"]  # a confidence, a total or the like
    if "question" in roles and "item" not in roles:
        values = table.column(roles["question"]).values
        if all(len(value) <= 64 and " " not in value and value.isascii() for value in values):
            roles["item"] = roles.pop("question")
    if (answer := roles.pop("answer", None)) is not None:
        if "key" in roles and "choice" in roles and "choice" not in context.columns:
            # Beside a key, "answer" is the extracted label and "response" the whole reply.
            whole = columns.simple(table.header[roles["choice"]]).endswith(("response", "output"))
            if whole and not columns.simple(table.header[roles["key"]]).endswith("_index"):
                roles["choice"] = answer
        elif "key" in roles or (context.keys and "choice" not in roles):
            roles.setdefault("choice", answer)
        elif "correct" in roles and "choice" not in roles:
            raise table.error(
                None,
                "column 'answer' could be the key or the LLM's choice. Give --column key=answer "
                "or --column choice=answer (columns= in Python).",
            )
        else:
            roles["key"] = answer
    # `convert` writes these beside `positional`. In other tables the names may mean anything.
    for role in {"runs", "hash"} - context.columns.keys():
        if "positional" not in roles:
            roles.pop(role, None)
    return roles


def fields_of(table: Table, roles: dict[str, int], context: Context) -> Fields:
    texts = columns.per_option(table.header, "text", context.columns)
    found = {role: table.column(j) for role, j in roles.items()}
    return Fields(found, table.error, [table.column(j) for j in (texts[0] if texts else ())])


def bare_probabilities(table: Table, context: Context) -> tuple[str, list[int], int | None] | None:
    """Columns named just A, B, C… hold probabilities if they are fractions that sum to 1."""
    found = columns.per_option(table.header, "text", context.columns)
    if not found or len(table.header[found[0][0]]) > 1:
        return None
    first = [number(table.column(j).at(0)) for j in found[0]]
    if None in first or not any(0 < value < 1 for value in first):  # type: ignore[operator]
        return None
    return ("p", *found) if abs(np.nansum(np.array(first, float)) - 1) < 0.05 else None


def read_long(table: Table, roles: dict[str, int], context: Context) -> list[Sheet]:
    fields, scores = fields_of(table, roles, context), score_columns(table, context)
    if not scores and not roles.keys() & {"choice", "correct"}:
        scores, fields.option_texts = bare_probabilities(table, context), ()
    renamed = [f"{table.header[j]!r} as {r}" for r, j in roles.items() if table.header[j] != r]
    if renamed:
        context.account.note("Columns read", *renamed)
    texts = columns.per_option(table.header, "text", context.columns)
    used = {*roles.values(), *(scores[1] if scores else ()), *(texts[0] if texts else ())}
    if unused := [repr(title) for j, title in enumerate(table.header) if title and j not in used]:
        context.account.note("Columns not used", *unused)
    values = np.empty((0, 0))
    if scores:
        values = np.column_stack([table.numbers(j) for j in scores[1]])
        fields.widths, fields.base = table_answers.widths(values, scores[0]), scores[2]
    keyless = "key" not in roles and context.keys is None
    if keyless and "correct" in roles and (scores or "choice" in roles):
        context.account.warn("With no key column, only right or wrong is read", table.name)
        fields.columns.pop("choice", None)
        scores, fields.widths = None, None
    items, codes, base = read_items(fields, context)
    stated = table_answers.verdicts(fields) if "correct" in roles else None
    if column := fields.columns.get("choice"):
        choice = table_answers.choices(column, items, codes, base)
        odd = np.unique(column.codes[choice == UNPARSED])
        if unread := [v[:30] for v in map(column.values.__getitem__, odd) if v != "unparsed"]:
            context.account.note("Choices read as unparsed", some(unread))
        if scores:
            choice[column.blank() & ~np.isnan(values).all(1)] = MISSING
    elif scores or stated is None:
        choice = np.full(len(codes), MISSING, np.int8)
    else:
        choice, stated = table_answers.right_or_wrong(stated), None
    answers = Answers(choice)
    if scores:
        sizes = np.array([item.n_options for item in items])[codes]
        answers = table_answers.vectors(
            table, scores[1], scores[0], values, sizes, choice, fields, context
        )
        if stated is not None:
            bare = answers.choice == MISSING
            answers.choice[bare] = table_answers.right_or_wrong(stated)[bare]
    return split(table, fields, items, codes, answers, stated, context)


def split(
    table: Table,
    fields: Fields,
    items: Sequence[Item],
    codes: np.ndarray,
    answers: Answers,
    stated: np.ndarray | None,
    context: Context,
) -> list[Sheet]:
    """One sheet per LLM, in order of appearance."""
    keys = np.array([item.key for item in items], np.int8)[codes]
    if (lacking := (keys == NO_KEY) & (answers.choice >= 0)).any():
        row = int(lacking.argmax())
        raise fields.error(
            row,
            f"item {items[codes[row]].id!r} has no key. Add a key column or give --key-file; if "
            "the answers are 1 for right and 0 for wrong, name their column 'correct'.",
        )
    models = fields.columns.get("model") or Column(np.zeros(len(codes), int), [table.label])
    if (unnamed := models.map(lambda name: not name, bool)).any():
        raise fields.error(unnamed.argmax(), "the LLM has no name. Fill it in on every row.")
    numbers = np.array([context.number(item) for item in items], np.int32)[codes]
    right = (answers.choice == RIGHT) | ((answers.choice == keys) & (keys >= 0))
    marks = [fields.columns.get(role) for role in ("revision", "shots")]
    llms, first = combine([column.codes for column in (models, *marks) if column])
    order = np.argsort(llms, kind="stable")
    sheets = []
    for start, rows in zip(first, np.split(order, np.cumsum(np.bincount(llms))[:-1]), strict=True):
        revision, shots = (column.at(start) if column else "" for column in marks)
        suffix = "" if revision.lower() in (*BLANKS, "main") else f"@{revision}"
        run = Run(models.at(start) + suffix, None, "table", table.name, table.path)
        if shots.lower() not in BLANKS:
            run.protocol["shots"] = int(shots) if shots.isdecimal() else shots
        run.guessed, run.sampled = "model" not in fields.columns, "sample" in fields.columns
        if "runs" in fields.columns:
            run.carried = _runs(fields, rows)
        verdicts = None if stated is None else stated[rows]
        sheets.append(Sheet(run, numbers[rows], answers.take(rows), right[rows], verdicts))
    return sheets


def _runs(fields: Fields, rows: np.ndarray) -> list[dict]:
    column, runs = fields.columns["runs"].take(rows), []
    for row in np.flatnonzero(~column.blank()):
        try:
            found = json.loads(column.at(row))
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, list) or not all(isinstance(run, dict) for run in found):
            raise fields.error(rows[row], "runs is not a JSON list of objects. Empty the cell.")
        runs += found
    return runs
