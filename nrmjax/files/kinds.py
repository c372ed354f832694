"""Which of our results a file holds, so that none is replaced by a result of another kind."""

import re
import zipfile
from pathlib import Path

ARCHIVE = "an archive of responses"
# The first of these names that a file has as a column, array, key or opening word tells its kind.
_MARKS = {
    "fit.npy": "a fit",
    "bank.npy": "a bank",
    "key.npy": ARCHIVE,
    "HDF": "a posterior",
    "doctype": "a report",
    "nrmjax": "the findings of a check",
    "positional": "a long table of responses",
    "miskey_score": "an audit",
    "n_bank_items": "a table of scores",
    "could_be_best": "a table of checkpoints",
    "theta": "a leaderboard",
    "information": "a short test",
    "discrimination": "a table of items",
    "n_llms": "a table of items",
}


def kind_of(path: Path) -> str | None:
    """None for any other file, and for one that is absent or damaged."""
    try:
        with path.open("rb") as file:
            head = file.read(4096).decode(errors="replace")
        if head.startswith("PK"):
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
        else:
            names = re.findall(r"\w+", re.match(r"\W*.*", head)[0])  # type: ignore[index]
    except (OSError, zipfile.BadZipFile):
        return None
    return next((kind for name, kind in _MARKS.items() if name in names), None)
