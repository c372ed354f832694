"""Tables of answers, and tables of keys, from a file or a DataFrame."""

from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.keys import Keys
from nrmjax.readers.record import NO_KEY, UNKNOWN, Skip
from nrmjax.readers.sheet import Sheet
from nrmjax.readers.tables import grids, paths, shapes
from nrmjax.readers.tables.fields import arrange
from nrmjax.readers.tables.items import read_items
from nrmjax.readers.tables.names import BARE, known_names
from nrmjax.readers.tables.survey import Survey
from nrmjax.readers.tables.trials import read_table

_OF_ITEMS = ("item", "key", "benchmark", "n_options", "question", "options", "cluster")


def read_file(source: Source, kind: str, context: Context) -> list[Sheet]:
    """Every table of a file. It is skipped as a whole if none of them holds responses."""
    sheets, skipped = [], []
    for own in shapes.of_file(source, kind, context):
        try:
            source.place, first = None, own(context)[0]
            named = paths.names_in(first.path, first.label, first.name, context)
            for table in own(context):
                table.benchmark = named.get("benchmark")
            sheets += paths.named(read_table(own, context), named)
        except Skip as skip:
            skipped.append(skip)
    if not sheets:
        raise max(skipped, key=lambda skip: skip.loud, default=Skip(UNKNOWN))
    for skip in skipped:
        context.account.skip(f"a worksheet of {source.name}", str(skip), loud=skip.loud)
    return sheets


def read_frame(frame: Any, name: str, context: Context) -> list[Sheet]:
    return read_table(shapes.of_table(grids.from_frame(frame, name)), context)


def read_keys(source: Any, kind: str, context: Context) -> Keys:
    """The keys in a `Source`, or if the `kind` is "frame" in a DataFrame."""
    found, named, context = [], set(), context.changed({"keys": None})
    whole = jsonio.load(source) if kind == "json" else None
    by_id = isinstance(whole, dict) and {*map(type, whole.values())} <= {str, int}
    if by_id and not known_names(list(whole or ())):
        context = context.changed({"records": "{item}", "columns": {"item": "{item}"}})
    frame = [shapes.of_table(grids.from_frame(source, "key_file"))] if kind == "frame" else None
    for own in frame or shapes.of_file(source, kind, context):
        table = max(own(context), key=lambda table: len(table.lines))
        given = {role: table.find(context.columns.get(role, "\0")) for role in _OF_ITEMS}
        survey = Survey(table, {role: v for role, v in given.items() if v is not None})
        keys = sorted(survey.named("key", BARE), key=lambda title: survey.kind(title) == "text")
        ids = sorted(survey.named("item", BARE), key=lambda title: title == "custom_id")
        guessed = {"item": ids, "key": keys, "cluster": survey.named("cluster")}
        roles = {role: tuple(own[:1]) for role, own in guessed.items()} | survey.about
        if not (roles["item"] and roles["key"]):
            raise Skip(f"it has {table.listing()}; name two with --column item=NAME and key=NAME")
        read = read_items(arrange(table, {r: roles[r] for r in _OF_ITEMS if roles.get(r)}), context)
        if len(read.faults) == len(read.items) and context.tasks != "all":
            raise Skip(f"item {read.items[0].id!r} has no key among its options")
        items = [i._replace(n_options=2, scored=True) if i.key == NO_KEY else i for i in read.items]
        found += [(item.id, item) for item in items]
        for row, v in enumerate(read.codes if "custom_id" in table.cells else ()):
            found.append((table.column("custom_id").at(row), items[v]))
        named |= survey.given.keys()
    return Keys("key_file" if frame else source.name, found, named)
