"""The `decision` column of an audit file, as spreadsheets save it, and the items that it names."""

import re
import unicodedata
from collections import Counter
from typing import Any, NamedTuple

from nrmjax.data.content import plain
from nrmjax.data.matching.regrading import Accepted
from nrmjax.data.responses import LETTERS, Responses
from nrmjax.errors import InputError, some, warn
from nrmjax.files.records import NoHeaderError, read_records
from nrmjax.files.rows import BLANKS, cell_text, number
from nrmjax.files.writing import unguard
from nrmjax.replies.labels import label, letter

_BETWEEN = re.compile(r"\s*(?:[,;/+&|]|\s(?:or|and)\s|\s)\s*(?:(?:or|and)\s+)?", re.IGNORECASE)
_CUT = " […] "  # marks where a long text was shortened
_NEEDS = "it needs the columns item and decision. Start from the file that `nrmjax audit` writes"


class Decision(NamedTuple):
    """One row as written. A column that the file lacks is empty. `cells` holds them all."""

    place: str
    item: str
    benchmark: str
    key: str
    decision: str
    options: str
    cells: dict[str, Any]

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")


def read_rows(source: Any) -> list[Decision]:
    """The rows of a file or of a DataFrame."""
    try:
        records = read_records(source, ("decision", "item"), "the decisions")
    except NoHeaderError:
        raise InputError(f"{source}: {_NEEDS}.") from None
    if not {"item", "decision"} <= (names := records.rows[0][1].keys()):
        raise InputError(f"{records.source}: {_NEEDS}; this one has {some(names, 12)}.")
    decisions = []
    for place, row in records.rows:
        item, benchmark, *given = (
            cell_text(row.get(name)).strip() for name in Decision._fields[1:-1]
        )
        given = ["" if text.lower() in BLANKS else text for text in given]
        decisions.append(Decision(place, unguard(item), unguard(benchmark), *given, row))
    return decisions


def resolve(data: Responses, decisions: Any) -> dict[int, Accepted]:
    """The options that each decided item accepts, by position."""
    rows, index = read_rows(decisions), ItemIndex(data)
    decided: dict[int, tuple[Accepted, Decision]] = {}
    elsewhere = []
    for row in rows:
        i = index.find(row)
        if i is None:
            if row.decision and row.benchmark and not index.benchmark(row.benchmark):
                elsewhere.append(row)
            elif row.decision:
                raise _unknown(row)
            continue
        verdict = read_verdict(row, data, i)
        if verdict is not None and decided.setdefault(i, (verdict, row))[0] != verdict:
            raise row.error(
                f"item {row.item!r} has another decision at {decided[i][1].place}. Keep one."
            )
    if elsewhere and not decided:
        raise _unknown(elsewhere[0])
    if elsewhere:
        names = dict.fromkeys(row.benchmark for row in elsewhere)
        warn(f"Decisions on benchmarks that the responses lack are not applied: {some(names)}.")
    if not decided:
        where = "The table" if hasattr(decisions, "columns") else f"{decisions}: it"
        raise InputError(
            f"{where} holds no decision. Write keep, drop or an option's letter in the decision "
            "column, and save it."
        )
    return {i: verdict for i, (verdict, _) in decided.items()}


class ItemIndex:
    """Finds a row's item, even if a spreadsheet has turned an id such as 007 into a number."""

    def __init__(self, data: Responses) -> None:
        self._places: dict[tuple[Any, ...], list[int]] = {}
        known = {plain(name) for name in set(data.benchmark.tolist())}
        loose = Counter(map(_loose, known))
        self._benchmarks = {_loose(name): name for name in known if loose[_loose(name)] == 1}
        self._benchmarks |= {name: name for name in known}
        names = zip(data.benchmark.tolist(), data.items.tolist(), strict=True)
        for i, (benchmark, item) in enumerate(names):
            for scope in {plain(benchmark), ""}:
                for form in self._forms(item):
                    self._places.setdefault((scope, form), []).append(i)

    @staticmethod
    def _forms(item: str) -> list[Any]:
        value = number(item) if item[:1].isdigit() else None
        return [plain(item)] if value is None or value > 1e14 else [plain(item), value]

    def benchmark(self, name: str) -> str | None:
        """The benchmark of this name, or the only one that differs just in case and the like."""
        return self._benchmarks.get(plain(name)) or self._benchmarks.get(_loose(name))

    def find(self, row: Decision) -> int | None:
        scope = self.benchmark(row.benchmark) or row.benchmark
        matches = [self._places.get((scope, form), []) for form in self._forms(row.item)]
        found = next(filter(None, matches), [])
        if len(found) > 1 and row.decision:
            fix = "Format the item column as text" if scope else "Give its benchmark"
            raise row.error(f"{row.item!r} could be any of {len(found)} items. {fix}.")
        return found[0] if len(found) == 1 else None


def _loose(name: str) -> str:
    return unicodedata.normalize("NFKC", plain(name)).casefold().rstrip(".")


def _unknown(row: Decision) -> InputError:
    where = f" in benchmark {row.benchmark!r}" if row.benchmark else ""
    return row.error(
        f"the responses have no item {row.item!r}{where}. If a spreadsheet has changed the id, "
        "open the file with that column as text; otherwise clear this decision."
    )


def read_verdict(row: Decision, data: Responses, i: int) -> Accepted | None:
    """What a row decides of the item at `i`, if anything. Its key must be that item's."""
    verdict, stated = _verdict(row, data, i) if row.decision else None, letter(row.key)
    if stated is None or data.key[i] in (verdict or ()):
        return verdict
    if stated != data.key[i] and _place_now(row, data, i, stated) != data.key[i]:
        raise row.error(
            f"item {row.item!r} has key {LETTERS[stated]} here and {LETTERS[data.key[i]]} in the "
            "responses. Put a new key in the decision column and leave the key column as it was; "
            "if the responses have changed, audit them again into a new file."
        )
    return verdict


def _place_now(row: Decision, data: Responses, i: int, option: int) -> int | None:
    """Where an option that the row lists stands in the responses, which may be shuffled.

    Without its text on both sides, it is taken to stand where it did.
    """
    options = data.item_info["options"][i] if "options" in data.item_info else None
    if not (options and row.options):
        return option
    pieces = plain(row.options).split(_CUT)
    listing = plain(" ".join(map("{}. {}".format, LETTERS, options)))
    if re.fullmatch(".*".join(map(re.escape, pieces)), listing):
        return option
    rest, texts = f" {plain(row.options)}".removeprefix(" A. "), []
    for following in LETTERS[1 : len(options)]:
        text, _, rest = rest.partition(f" {following}. ")
        texts.append(text)
    text, now = [*texts, rest, *[None] * option][option], list(map(plain, options))
    return now.index(text) if text in now else None


def _verdict(row: Decision, data: Responses, i: int) -> Accepted:
    word, width = row.decision.casefold().strip(" .!'\""), int(data.n_options[i])
    if word == "keep":
        return (int(data.key[i]),)
    if word in ("drop", "remove", "delete", "exclude"):
        return ()
    problem = f"{row.decision[:40]!r} is no decision for item {row.item!r}"
    if data.scored[i]:
        raise row.error(f"{problem}, which is scored and has no options. Write keep or drop.")
    whole = label(row.decision)
    labels = [whole] if whole else [label(part) for part in _BETWEEN.split(row.decision)]
    accepted = [found[1] for found in labels if found and found[0] and found[1] < width]
    if len(accepted) < len(labels):
        numbered = any(found and not found[0] for found in labels)
        why = " (numbers could count from 0 or from 1)" if numbered else ""
        raise row.error(
            f"{problem}{why}. Write keep, drop, a letter from A to {LETTERS[width - 1]}, or two "
            "of them as 'A or B'."
        )
    if len(set(accepted)) == width:
        raise row.error(f"{problem}: it accepts every option. Write drop.")
    places = {_place_now(row, data, i, option) for option in accepted}
    if None in places:
        raise row.error(
            f"item {row.item!r} no longer has the option {row.decision!r} that is listed here. "
            "Clear this decision, and make it again on an audit of these responses."
        )
    return tuple(sorted(place for place in places if place is not None))
