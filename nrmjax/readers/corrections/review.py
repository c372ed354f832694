"""What a reviewer wrote in an audit file, so that auditing into it again loses nothing."""

from collections.abc import Sequence
from pathlib import Path

from nrmjax.data.responses import LETTERS, Responses
from nrmjax.errors import InputError
from nrmjax.files.fields import field_name
from nrmjax.files.records import open_file, tables
from nrmjax.readers.corrections.decisions import Decision, ItemIndex, read_rows, read_verdict

_WRITTEN_BY_AUDIT = {
    *("item", "benchmark", "key", "suggested_key", "miskey_score", "flags", "reason"),
    *("n_llms", "accuracy", "question", "options"),
}


def earlier_review(path: Path, data: Responses) -> dict[str, dict[int, str]]:
    """The decisions and the reviewer's own columns: by title, then by the item's position."""
    if not path.exists() or not path.stat().st_size:
        return {}
    try:
        rows, index, titles = read_rows(path), ItemIndex(data), _own_titles(path)
        found: dict[str, dict[int, str]] = {title: {} for title in titles.values()}
        for row in rows:
            i = index.find(row)
            cells = {title: row.cells[name] for name, title in titles.items()}
            if i is not None and row.decision:
                cells["decision"] = _for_these_options(row, data, i)
            for title, text in cells.items():
                if text and (i is None or found[title].setdefault(i, text) != text):
                    raise row.error(f"the {title} on item {row.item!r} would be lost.")
    except InputError as error:
        raise InputError(
            f"{path} exists, and is not replaced. Remove it, or give another name after -o. "
            f"({error})"
        ) from None
    return found


def _own_titles(path: Path) -> dict[str, str]:
    """The titles, as they were typed, of the columns that are the reviewer's."""

    def is_header(cells: Sequence[str]) -> bool:
        return {"item", "decision"} <= set(map(field_name, cells))

    lines = [cells for _, table in tables(open_file(path), is_header) for _, cells in table]
    start = next((k for k, cells in enumerate(lines) if is_header(cells)), None)
    if start is None:
        raise InputError("it is no table of text.")
    names = [field_name(title) for title in lines[start]]
    if any(x and not name for row in lines[start:] for name, x in zip(names, row, strict=False)):
        raise InputError("one of its columns has no title in words, and would be lost.")
    own = zip(names, lines[start], strict=True)
    return {k: v for k, v in own if k and k not in _WRITTEN_BY_AUDIT} | {"decision": "decision"}


def _for_these_options(row: Decision, data: Responses, i: int) -> str:
    """The decision as it was typed, unless its options now stand under other letters."""
    try:
        as_typed = read_verdict(row._replace(options="", key=""), data, i)
    except InputError:
        return row.decision  # such as "check later", which only `correct` has to refuse
    accepted = read_verdict(row, data, i) or ()
    return row.decision if accepted == as_typed else " or ".join(LETTERS[k] for k in accepted)
