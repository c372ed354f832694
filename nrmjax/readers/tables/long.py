"""The long table: one row per LLM and item."""

import numpy as np

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.errors import InputError, some
from nrmjax.files.rows import number
from nrmjax.readers import columns
from nrmjax.readers.context import Context
from nrmjax.readers.sheet import Answers, Sheet
from nrmjax.readers.tables import answers, cells, doubts
from nrmjax.readers.tables.fields import Fields
from nrmjax.readers.tables.items import TwoKeysError, read_items
from nrmjax.readers.tables.reshape import option_texts
from nrmjax.readers.tables.sheets import split
from nrmjax.readers.tables.table import Table

Scores = tuple[str, list[int], int | None]  # "p" or "logprob", its columns, and their numbering


def score_columns(table: Table, roles: dict[str, int], context: Context) -> Scores | None:
    """The columns that hold a number per option."""
    for kind in ("logprob", "p"):
        if found := columns.per_option(table.header, kind, context.columns):
            if not found[0]:
                raise table.error(
                    None,
                    f"the {kind}_ columns skip or repeat an option. Give each option one, or list "
                    f"them in order with --column {kind}=NAME,NAME… It has {table.listing()}.",
                )
            return kind, *found
    return _bare_scores(table, roles)


def _bare_scores(table: Table, roles: dict[str, int]) -> Scores | None:
    """Columns named just A, B, C… hold probabilities, or their logs, if every row's could be."""
    series = [s for s, _ in columns.option_series(table.header) if len(table.header[s[0]]) == 1]
    if not series:
        return None
    places = series[0]
    if "options" in roles:  # the rest are other tokens
        listed = (len(cells.option_list(text) or ()) for text in table.sample(roles["options"]))
        places = places[: max(listed) or None]
    if any(number(text) is None for j in places for text in table.sample(j)):
        return None
    found = [[number(text) for text in table.sample(j)] for j in places]
    values = np.array(found, float)
    if not (values[~np.isnan(values)] % 1).any():
        return None
    kind = "logprob" if np.nanmax(values) <= 0 else "p"
    totals = np.nansum(np.exp(values) if kind == "logprob" else values, 0)
    if (kind == "p" and np.nanmin(values) < 0) or totals.max() > 1.05:
        return None
    if not roles.keys() & {"key", "model"} and not (abs(totals - 1) < 0.05).all():
        return None  # two LLMs called a and b, and their scores
    names = [table.header[j] for j in places]
    if {name.swapcase() for name in names} <= {*table.header}:
        ways = ({kind: ",".join(map(case, names))} for case in (str.upper, str.lower))
        raise table.ambiguous("each letter has two columns of probabilities", *ways)
    return kind, places, None


def fields_of(table: Table, roles: dict[str, int]) -> Fields:
    found = {role: table.column(j) for role, j in roles.items()}
    texts = [table.column(j) for j in option_texts(table)[0]]
    return Fields(found, table.error, texts).named(table.benchmark)


def _account(table: Table, roles: dict[str, int], used: set[int], context: Context) -> None:
    titles = {
        j: title for j, title in enumerate(table.header) if title not in ("", *table.unlisted)
    }
    if renamed := [f"{titles[j]!r} as {r}" for r, j in roles.items() if titles.get(j, r) != r]:
        context.account.note("Columns read", *renamed)
    if unused := [repr(title) for j, title in titles.items() if j not in used]:
        context.account.note("Columns not used", *unused)


def read_long(
    table: Table, roles: dict[str, int], scores: Scores | None, context: Context
) -> list[Sheet]:
    fields, texts = fields_of(table, roles), option_texts(table)[0]
    used = {*roles.values(), *(scores[1] if scores else ()), *texts}
    values = np.empty((0, 0))
    if scores:
        values = np.column_stack([table.numbers(j) for j in scores[1]])
        fields.widths, fields.base = answers.widths(values, scores[0]), scores[2]
        fields.option_texts = () if {*texts} & {*scores[1]} else fields.option_texts
    keyless = "key" not in roles and context.keys is None and "positional" not in roles
    if keyless and "correct" in roles and (scores or "choice" in roles):
        context.account.warn("With no key column, only right or wrong is read", table.name)
        fields.columns.pop("choice", None)
        scores, fields.widths = None, None
    doubts.subjects(table, roles, context)
    try:
        found = read_items(fields, context)
    except TwoKeysError as error:
        raise InputError(f"{error} {doubts.two_keys(table, roles)}") from None
    choice = np.full(len(found.codes), MISSING, np.int8)
    if column := fields.columns.get("choice"):
        choice = answers.choices(column, found, worded="positional" not in roles)
        keyed = np.array([item.key >= 0 for item in found.items])[found.codes]
        odd = np.unique(column.codes[(choice == UNPARSED) & keyed])
        if unread := [v[:30] for v in map(column.values.__getitem__, odd) if v != "unparsed"]:
            context.account.note("Choices read as unparsed", some(unread))
        if scores:
            choice[column.blank() & ~np.isnan(values).all(1)] = MISSING
    given = Answers(choice)
    if scores:
        sizes = np.array([item.n_options for item in found.items])[found.codes]
        choice[(sizes == 0) & (choice == MISSING) & ~np.isnan(values).all(1)] = UNPARSED
        values[sizes == 0] = np.nan
        if len(table.header[scores[1][0]]) == 1:  # past the options are other tokens
            values[np.arange(values.shape[1]) >= sizes[:, None]] = np.nan
        given = answers.vectors(table, scores[1], scores[0], values, sizes, choice, fields, context)
    if scores or "positional" in roles:
        mass = answers.optional_number(fields, "letter_mass", 1.05)
        samples = answers.optional_number(fields, "n_samples", 32767)
        given.letter_mass = given.letter_mass if mass is None else mass
        given.n_samples = None if samples is None else np.nan_to_num(samples).astype(np.int16)
    credit = None
    if "correct" in roles:
        alone = "choice" not in fields.columns and not scores
        firm = columns.simple(table.header[roles["correct"]]) in columns.VERDICTS
        credit = answers.credits(fields, strict=alone or firm)
    sheets = split(table, fields, found, given, credit, context)
    if isinstance(context.metric, str) and "correct" in roles and "positional" not in roles:
        if (title := table.header[roles["correct"]]) == context.metric:
            for sheet in sheets:
                sheet.run.protocol["metric"] = title
        elif "key" not in roles and "correct" not in context.columns:
            text = f"There is no column for the metric {context.metric!r}, so {title!r} counts in"
            context.account.warn(text, table.name)
    _account(table, roles, used, context)
    doubts.other_columns(table, roles, used, choice, context)
    repeated = (np.bincount(sheet.item - sheet.item.min()).max() > 1 for sheet in sheets)
    if "sample" not in roles and context.repeats != "pool" and any(repeated):
        doubts.repeats(table, roles, context)
    return sheets
