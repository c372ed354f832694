"""Read a table under each proposed reading, and keep the one that the data bears out.

If none is left, or several, the table is refused. Any flags that are printed were just tried.
"""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nrmjax.errors import InputError, some
from nrmjax.readers.context import ROLES, Context
from nrmjax.readers.record import UNKNOWN, Skip
from nrmjax.readers.sheet import Sheet
from nrmjax.readers.tables import names, proposals
from nrmjax.readers.tables.fields import arrange
from nrmjax.readers.tables.identities import identities
from nrmjax.readers.tables.shapes import Shapes, turned
from nrmjax.readers.tables.sheets import read_sheets
from nrmjax.readers.tables.survey import Reading, Survey
from nrmjax.readers.tables.table import Flags, MisfitError, Roles, Table
from nrmjax.readers.verdicts import DisagreementError

_WHO = ("model", "item", "question", "benchmark", "sample")
_WHAT = ("key", "choice", "correct", "option", "p", "logprob")
_MOST_TRIALS, _MOST_OFFERS = 60, 4
_COINCIDENCE = 20  # answers; an LLM may get fewer all right


class Trial(NamedTuple):
    """A reading of a table, with its sheets or why it has none. `context` holds its account."""

    reading: Reading
    table: Table
    context: Context
    sheets: Sequence[Sheet] = ()
    error: MisfitError | None = None
    disputed: bool = False  # by what is plainly the table's own verdict or total


def _given(table: Table, context: Context) -> Roles | str:
    """The roles that the user names, or that --records gives; or a name that no column has."""
    named = dict(context.columns)
    if "layout" in table.flags:  # its rows and columns have changed places
        named = {r: "{model}" if "{item}" in n else n for r, n in named.items() if r != "model"}
    given: Roles = {role: (f"{{{role}}}",) for role in _WHO if f"{{{role}}}" in table.cells}
    if isinstance(context.metric, str) and (found := table.find(context.metric)):
        given["correct"] = found
    for role, name in named.items():
        if (found := table.find(name)) is not None:
            given[role] = found
        elif not (context.keys and role in context.keys.roles):
            return name
    return given


def _readings(table: Table, given: Roles, context: Context) -> Iterator[Reading]:
    if {"positional", "model", "item", "key", "choice"} <= table.cells.keys():  # `convert` wrote it
        own = {role: (role,) for role in ROLES if role in table.cells}
        yield Reading(0, own | {"p": table.find("p_?") or ()} | given)
        return
    survey = Survey(table, given)
    answers = proposals.answers(survey, table.flags.get("layout", context.layout), context)
    for who in identities(survey, context.repeats == "pool") if answers else ():
        numbered = who.titles("item") == [names.ROW_NUMBER]
        for what in [Reading(0, {})] if who.titles("option") else answers:
            wide = len(what.titles("choice")) > 1 or len(what.titles("correct")) > 1
            wide = wide or not table.cells.keys() >= {*what.titles()}
            rival = wide and who.titles("model") and "model" not in given
            if not rival and not {*who.titles(*_WHO)} & {*what.titles()}:
                sure = who.sure or ("key" in what.roles and not numbered)
                yield Reading(who.cost + table.cost, who.roles, sure).plus(what)


def _proposed(shapes: Shapes, context: Context) -> list[tuple[Reading, Table]]:
    """Every reading of every shape, the cheapest first."""
    by_llm = context.layout == "llm-rows" or any("{item}" in p for p in context.columns.values())
    tables = []
    for table in shapes(context):
        other = turned(table, context) if by_llm or not context.layout else None
        if other:
            tables.append(other)
        plain = other and (other.cost < table.cost - 1 or len(table.cells) > 20 * len(other.cells))
        if not (by_llm or plain):
            tables.append(table)
    roles = [(table, _given(table, context)) for table in tables]
    if roles and all(isinstance(given, str) for _, given in roles):
        raise Skip(f"it has no column {roles[-1][1]!r}; it has {tables[-1].listing()}", loud=True)
    found = [(r, t) for t, own in roles if type(own) is dict for r in _readings(t, own, context)]
    return sorted(found, key=lambda pair: pair[0].cost)[:_MOST_TRIALS]


def _try(reading: Reading, table: Table, context: Context) -> Trial:
    roles = {role: parts for role, parts in reading.roles.items() if parts}
    trial = Trial(reading._replace(roles=roles), table, context.scratch())
    try:
        return _weigh(trial._replace(sheets=read_sheets(arrange(table, roles), trial.context)))
    except DisagreementError as error:
        fixes = [{"trust": way} for way in ("verdicts", "answers")]
        misfit = MisfitError(str(error).partition(" Give `")[0], fixes)
        return trial._replace(error=misfit, disputed=error.related and reading.sure)
    except MisfitError as error:
        return trial._replace(error=error)


def _weigh(trial: Trial) -> Trial:
    """What else speaks for a reading that fits the cells, or against it."""
    (cost, roles, sure), items = trial.reading, list(trial.context.items)
    key = np.array([item.key for item in items])[np.concatenate([s.item for s in trial.sheets])]
    choice = np.concatenate([sheet.answers.choice for sheet in trial.sheets])
    both, agreed = (key >= 0) & (choice >= 0), trial.context.account.checked["agreed"]
    n, right = int(both.sum()), int((both & (choice == key)).sum())
    if 1 < right == len(key) and roles.keys() >= {"key", "choice"} and not agreed:
        name, title = trial.table.name, roles["key"][0]
        problem = f"{name}: {title!r} equals the answers, so it is no key. Give --key-file."
        rank = names.FIRM if "key" in trial.context.columns else names.rank("key", title)
        if rank >= names.HINT or not sure or names.role_of(roles["choice"][0]) == "key":
            raise MisfitError(problem)
        if n >= _COINCIDENCE and rank >= names.USUAL:
            raise MisfitError(problem, [{"columns": {"key": title}}], doubt=True)
    if n and roles.get("item") != (names.ROW_NUMBER,):
        # An LLM's answers agree with the keys as the verdicts say, or more often than by chance.
        chance = np.bincount(key[both], minlength=26) @ np.bincount(choice[both], minlength=26) / n
        lucky = right - chance < 2.5 * np.sqrt(chance * max(1 - chance / n, 0.1))
        lucky |= "layout" in trial.table.flags  # an unnamed row of keys may be one more LLM
        sure = sure or not lucky or (agreed > 7 and 0 < right < n)
    # Benchmarks do not have the same ids with the same keys or questions; LLMs do share items.
    facts = {(item.id, item.key, item.question) for item in items if item.key >= 0 or item.question}
    copied = 3 < len(facts) == len({i.id for i in items}) <= len({i[:2] for i in items}) / 1.5
    apart = "{model}" in trial.table.flags.get("records", "") and len(items) == len(choice)
    return trial._replace(reading=Reading(round(cost + 3 * (copied or apart), 6), roles, sure))


def _outcome(trial: Trial) -> Any:
    """The same for readings that differ only in the names that they give."""
    if trial.error:
        return repr([trial.table.flags, trial.reading.titles(*_WHAT)])
    arrays = (a for sheet in trial.sheets for a in (sheet.item, *sheet.answers.arrays().values()))
    return (*(item.key for item in trial.context.items), *(values.tobytes() for values in arrays))


def _best(shapes: Shapes, context: Context) -> list[Trial]:
    """The cheapest readings that fit, one for each outcome; or else the first that does not."""
    fitting, failed = [], []
    for reading, table in _proposed(shapes, context):
        if any(
            trial.reading.sure and trial.reading.cost < reading.cost - 1e-6 for trial in fitting
        ):
            break
        # A reading that the verdicts dispute does not give way to one that they cannot test.
        testable = len(reading.titles(*_WHAT)) > 2 - (names.STATED in table.cells)
        if any(trial.disputed for trial in failed) and not testable:
            continue
        trial = _try(reading, table, context)
        (failed if trial.error and not trial.error.doubt else fitting).append(trial)
    sure, refused = ([t for t in trials if t.reading.sure] for trials in (fitting, failed))
    fitting = sure or ([] if any(trial.error.fixes for trial in refused) else fitting)
    least = min((trial.reading.cost for trial in fitting), default=0)
    outcomes = {_outcome(trial): trial for trial in fitting[::-1] if trial.reading.cost == least}
    return list(outcomes.values())[::-1] or (refused or failed)[:1]


def _is_settled(best: Sequence[Trial]) -> bool:
    return len(best) == 1 and best[0].reading.sure and not best[0].error


def _offers(shapes: Shapes, context: Context, best: Sequence[Trial], depth: int) -> Iterator[Flags]:
    """Flags under which the table was read."""
    for (_, roles, sure), table, _, _, error, _ in best[:_MOST_OFFERS]:
        own, named = {}, {}
        if len(best) > 1 or not sure:
            own = {"layout": "item-rows"} if any("layout" in t.table.flags for t in best) else {}
            own |= table.flags
            shown = (*_WHO, *_WHAT) if "layout" not in table.flags or len(best) > 1 else ()
            named = {role: ",".join(roles[role]) for role in shown if role in roles}
            named = {role: name for role, name in named.items() if name.strip("{}") != role}
        for fix in error.fixes if error else [{}]:
            flags = {**own, **fix, "columns": named | fix.get("columns", {})}
            with contextlib.suppress(Skip):
                changed = context.changed(flags)
                then = _best(shapes, changed) if depth and changed != context else []
                rest = [{}] if _is_settled(then) else _offers(shapes, changed, then, depth - 1)
                for more in rest:
                    yield {**flags, **more, "columns": flags["columns"] | more.get("columns", {})}


def _shell(flags: Flags) -> str:
    pairs = [(name.replace("_", "-"), value) for name, value in flags.items() if name != "columns"]
    pairs += [("column", f"{role}={name}") for role, name in flags["columns"].items()]
    return "`" + " ".join(f"--{name} {shlex.quote(str(value))}" for name, value in pairs) + "`"


def read_table(shapes: Shapes, context: Context) -> list[Sheet]:
    """A table that surely holds answers is refused; any other is skipped."""
    if _is_settled(best := _best(shapes, context)):
        return _adopt(best[0], context)
    table = max(shapes(context), key=lambda table: len(table.lines))
    advice = f"The columns are {table.listing()}"
    roles = {names.role_of(title) for title in table.cells if title != names.RECORD_KEY}
    if not best:
        advice += "; name them with --column ROLE=NAME, and give any missing keys with --key-file"
        raise Skip(f"{UNKNOWN}. {advice}", loud={"model", "item"} <= roles)
    offers = [*dict.fromkeys(map(_shell, _offers(shapes, context, best, 3)))][:_MOST_OFFERS]
    advice += f". Give {' or '.join(offers)}" if offers else ""
    advice += ", if that is what they hold" if offers and not best[0].reading.sure else ""
    problem = f"{table.name}: its names and cells leave open how to read it."
    problem = str(best[0].error) if best[0].error and len(best) == 1 else problem
    if best[0].reading.sure and offers != ["`--tasks all`"] and "no single key" not in problem:
        raise InputError(f"{problem} {advice}.")
    loud = best[0].reading.sure or bool(offers and roles & {"item", "question", "key"})
    raise Skip(f"{problem.removeprefix(table.name).lstrip(':, ')} {advice}", loud=loud)


def _adopt(trial: Trial, context: Context) -> list[Sheet]:
    """Let the reading that was kept count in the account, and among the items."""
    account, roles, table = context.account, trial.reading.roles, trial.table
    account.absorb(trial.context.account)
    for name, value in table.flags.items():
        account.note(f"Read as with --{name}", repr(value))
    if odd := [f"{some(parts, 4)} as {role}" for role, parts in roles.items() if parts != (role,)]:
        account.note("Columns read", *odd)
    used = table.matching(*trial.reading.titles(), names.STATED)
    if unused := [title for title in (*table.cells, *table.dropped) if title not in used]:
        account.note("Columns not used", *map(repr, unused))
    llms = max((roles.get(r, ()) * (r not in context.columns) for r in _WHAT[1:3]), key=len)
    seen = {cell for title in llms[:9] if len(llms) > 1 for cell in table.sample(title)} - {""}
    for title in (title for title in unused if seen and names.rank("correct", title) == names.BARE):
        if 2 * sum(cell in seen for cell in table.sample(title)) > len(table.sample(title)):
            account.warn("These columns may be LLMs' too, but are not read (see --column)", title)
    numbers = context.numbers(trial.context.items)
    for sheet in trial.sheets:
        sheet.item = numbers[sheet.item]
    return list(trial.sheets)
