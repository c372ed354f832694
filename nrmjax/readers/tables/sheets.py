"""Read a table under one reading, to a sheet per LLM, and hold it to what the table itself says."""

from collections import Counter

import numpy as np

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.files import jsonio
from nrmjax.files.rows import BLANKS, number
from nrmjax.readers import verdicts
from nrmjax.readers.context import Context
from nrmjax.readers.record import FAILED, NO_KEY, Run
from nrmjax.readers.sheet import Sheet
from nrmjax.readers.tables import names
from nrmjax.readers.tables.answers import credits, failures, read_answers
from nrmjax.readers.tables.fields import Fields
from nrmjax.readers.tables.items import OPEN, UNKEYED, Items, read_items

_SCORED = "scored, not multiple choice; see --tasks all"
_OF_LLMS = ("model", "revision", "shots")
_MOST_LEFT_OUT = 0.2  # of the answers, without a warning


def _reasons(
    fields: Fields, found: Items, credit: np.ndarray, asked: np.ndarray, context: Context
) -> np.ndarray:
    """Why each row's item cannot be used, or else nothing. If most cannot, something is wrong."""
    reasons, codes = np.full(len(found.items), "", object), found.codes
    wanted = context.tasks == "all" or isinstance(context.metric, str)
    plain = not ((credit > 0) & (credit < 1)).any()  # right or wrong, and no more
    marked = np.bincount(codes, ~np.isnan(credit)) > 0
    for v, fault in found.faults.items():
        scored = marked[v] and fault in (OPEN, UNKEYED)
        reasons[v] = fault if not scored else "" if wanted or (plain and fault != OPEN) else _SCORED
    lost = (reasons != "")[codes] & asked
    for reason, times in Counter(reasons[codes[lost]]).most_common(1):
        row, whole = int(np.argmax(lost & (reasons[codes] == reason))), lost.sum() == asked.sum()
        if whole and reason == _SCORED:
            raise fields.misfit(row, f"its answers are {_SCORED}.", {"tasks": "all"}, doubt=True)
        if whole or (reason == UNKEYED and 2 * times > asked.sum()):
            fix = "Give the keys with --key-file or --column key=NAME, or verdicts as correct=NAME"
            raise fields.misfit(row, f"item {found.items[codes[row]].id!r} has {reason}. {fix}.")
        if lost.sum() > _MOST_LEFT_OUT * asked.sum():
            context.account.warn(f"Many items are left out ({reason})", fields.table.name)
    return reasons[codes]


def _run(fields: Fields, rows: np.ndarray, context: Context) -> Run:
    table, columns = fields.table, fields.columns
    own = {role: columns[role].at(rows[0]) for role in _OF_LLMS if role in columns}
    if not (model := own.get("model", table.label)):
        raise fields.misfit(rows[0], "the LLM has no name. Fill it in on every row.")
    if own.get("revision", "").lower() not in (*BLANKS, "main"):
        model += f"@{own['revision']}"
    run = Run(model, None, "table", table.name, table.path, "model" not in own)
    run.sampled = "sample" in columns
    if (shots := own.get("shots", "")).lower() not in BLANKS:
        run.protocol["shots"] = int(shots) if shots.isdecimal() else shots
    carried = {}
    for role in columns.keys() & {"runs", "gaps"}:
        column = columns[role].take(rows)
        lists = [jsonio.value(column.at(row)) for row in np.flatnonzero(~column.blank())]
        carried[role] = [e for each in lists for e in (each if isinstance(each, list) else [None])]
        if not all(isinstance(entry, dict) for entry in carried[role]):
            raise fields.misfit(rows[0], f"{role} is not a JSON list of objects. Empty its cells.")
    run.carried = carried.get("runs")
    context.account.carry(carried.get("gaps", ()), table.path)
    return run


def read_sheets(fields: Fields, context: Context) -> list[Sheet]:
    """One sheet per LLM, in order of appearance."""
    columns, found, credit = fields.columns, read_items(fields, context), credits(fields)
    named, between = "choice" in columns or fields.scores is not None, (credit > 0) & (credit < 1)
    if between.any() and not named:  # such scores do not say which option was chosen
        found.items[:] = [item._replace(key=NO_KEY, n_options=0) for item in found.items]
        found.faults.update(dict.fromkeys(range(len(found.items)), OPEN) | found.faults)
    items, codes, answers = found.items, found.codes, read_answers(fields, found, context)
    key, choice = np.array([item.key for item in items], np.int8)[codes], answers.choice
    asked = (choice != MISSING) | ~np.isnan(credit)
    choice[asked & ((choice == MISSING) | (key < 0))] = UNPARSED
    # The verdict is the answer where there is no key, or no option is on record.
    ours = "positional" in columns  # `convert` wrote it, and each item is there to stay
    silent = (credit == 0) & (not ours and "choice" in columns and columns["choice"].blank())
    stands = (credit >= 0) & ((key < 0) | (not named)) & ~silent
    verdicts.follow(answers, stands, credit, pooled=ours)
    if ours and between.any():
        answers.partial = np.where(between, credit, np.nan).astype(np.float32)
    if not named and 3 < asked.sum() < len(asked) and (credit[asked] == 1).all():
        text = "Every verdict is right, and empty cells count as never asked. Put 0 where wrong"
        context.account.warn(text, fields.table.name)
    reasons = np.full(len(key), "", object)
    if not ours:
        failed = failures(fields, choice, credit)
        reasons = _reasons(fields, found, credit, asked & ~failed, context)
        reasons[failed] = FAILED
    lost, sheets = reasons != "", []
    checked = np.where((key >= 0) & ~stands & ~(between & (key >= 0)).any(), credit, np.nan)
    numbers, used = np.full(len(items), -1, np.int32), np.unique(codes[~lost])
    numbers[used] = context.numbers(items[v] for v in used.tolist())
    llms = fields.groups(*_OF_LLMS)[0]
    for rows in np.split(np.argsort(llms, kind="stable"), np.cumsum(np.bincount(llms))[:-1]):
        run = _run(fields, rows, context)
        for reason, times in Counter(reasons[rows[(lost & asked)[rows]]]).items():
            context.account.leave_out(run, reason, times)
        if not len(rows := rows[~lost[rows]]):
            continue
        sheets.append(sheet := Sheet(run, numbers[codes[rows]], answers.take(rows)))
        verdicts.check_verdicts(sheet, key[rows], checked[rows], context)
        if fields.roles.get("correct") == (context.metric,) and (key[rows] < 0).all():
            sheet.item, sheet.answers = sheet.item[given := asked[rows]], sheet.answers.take(given)
            run.protocol["metric"], sheet.scores = context.metric, credit[rows[given]].clip(0)
        elif (key[rows] < 0).any() and not ours:
            run.protocol |= {"metric": "correct", "higher_is_better": True, "range": [0, 1]}
    if not sheets:
        raise fields.misfit(0, "it holds no answers.")
    if names.STATED in fields.table.cells:  # the accuracy that a JSON file gives beside its records
        right = np.where(lost, np.nan, np.where(credit >= 0, credit, choice == key))
        stated, run = fields.table.column(names.STATED).take(fields.rows), sheets[0].run
        for k, total in enumerate(map(number, stated.values)):
            if total is not None and (size := int((stated.codes == k).sum())):
                run.size, share = size, total / (100 if total > 1 else 1)
                verdicts.check_total(run, right[stated.codes == k], share, context)
    return sheets
