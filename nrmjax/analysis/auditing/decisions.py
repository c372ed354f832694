"""Reading the `decision` column of an audit file, as spreadsheets save it."""

from typing import Any, NamedTuple

from nrmjax.data.errors import InputError, some
from nrmjax.data.files import unguard
from nrmjax.text.records import NoHeaderError, read_records
from nrmjax.text.rows import BLANKS, cell_text

_NEEDS = "it needs the columns item and decision. Start from the file that `nrmjax audit` writes"


class Decision(NamedTuple):
    """One row as written. `benchmark` and `key` are empty where the file lacks them."""

    place: str
    item: str
    benchmark: str
    key: str
    decision: str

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
            cell_text(row.get(name)).strip() for name in Decision._fields[1:]
        )
        given = ["" if text.lower() in BLANKS else text for text in given]
        decisions.append(Decision(place, unguard(item), unguard(benchmark), *given))
    return decisions
