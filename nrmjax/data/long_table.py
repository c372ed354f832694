"""`Responses` as the long table, one row per LLM and item. See docs/formats/long-table.md."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any

import numpy as np

from nrmjax.data.checks import MISSING, UNPARSED, WRONG
from nrmjax.data.credit import marks

if TYPE_CHECKING:
    import pandas as pd

    from nrmjax.data.responses import Responses

WORDS = {MISSING: "missing", UNPARSED: "unparsed", WRONG: "wrong"}
TEXT_FIELDS = ("question", "options", "source_task", "source_id", "hash", "category", "cluster")


def _text(field: str, value: Any) -> str | None:
    if field == "options" and value:
        return json.dumps(list(value), ensure_ascii=False)
    if field == "source_id" and isinstance(value, str) and (value.isdecimal() or '"' in value):
        return f'"{value}"'
    return None if value is None else str(value)


def source_id(text: str) -> int | str:
    """The inverse of how `_text` writes one: a number stays a number, and in quotes it is text."""
    if text.startswith('"') and text.endswith('"') and len(text) > 1:
        return text[1:-1]
    return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,17}", text) else text


def _dealt(entries: Sequence[Mapping[str, Any]], n_rows: int) -> np.ndarray:
    """A column of JSON lists that share out the entries, since a spreadsheet's cells are small."""
    column, each = np.full(n_rows, None), max(1, -(-len(entries) // n_rows))
    for row, k in enumerate(range(0, len(entries), each)):
        column[row] = json.dumps([dict(entry) for entry in entries[k : k + each]])
    return column


def blocks(data: "Responses") -> Iterator[Mapping[str, np.ndarray]]:
    """The columns of one LLM at a time. The first has a row for every item, with the item's text.

    An empty cell is None among objects and NaN among float32s.
    """
    letters = np.array([*ascii_uppercase, *(WORDS[code] for code in sorted(WORDS))], object)
    keys = np.where(data.scored, np.array(None), letters[data.key])
    sizes = np.where(data.scored, np.array(None), data.n_options.astype(object))
    benchmarks, items = data.benchmark.astype(object), data.items.astype(object)
    credit = data.partial
    if data.scored.any():
        stated = data.answered & data.scored
        credit = np.where(stated, marks(data, "omit").credit, np.nan if credit is None else credit)
    for j, model in enumerate(data.models.tolist()):
        rows = np.flatnonzero((data.choice[j] != MISSING) | (j == 0))
        rows = rows if len(rows) else np.array([0])
        choice, empty = data.choice[j, rows], np.full(len(rows), None)
        block = {
            "model": np.full(len(rows), model, object),
            "benchmark": benchmarks[rows],
            "item": items[rows],
            "key": keys[rows],
            "n_options": sizes[rows],
            "choice": np.where(data.scored[rows] & (choice >= 0), empty, letters[choice]),
        }
        if credit is not None:
            block["correct"] = credit[j, rows]
        if data.probs is not None:
            hidden = np.arange(data.probs.shape[2]) >= data.n_options[rows, None]
            if data.unreported is not None and data.bound is not None:
                hidden |= data.unreported[j, rows]
            probs = np.where(hidden, np.float32("nan"), data.probs[j, rows])
            block |= {f"p_{letters[k]}": column for k, column in enumerate(probs.T)}
        for name in ("letter_mass", "bound", "n_samples"):
            if (values := getattr(data, name)) is not None:
                block[name] = values[j, rows]
        block["positional"] = data.positional[rows].astype(np.int16)
        for field in (field for field in TEXT_FIELDS if field in data.item_info):
            texts = (_text(field, value) for value in data.item_info[field])
            block[field] = empty if j else np.fromiter(texts, object, len(rows))
        block["runs"] = _dealt([run for run in data.runs if run.get("model") == model], len(rows))
        if data.gaps:
            block["gaps"] = _dealt(() if j else data.gaps, len(rows))
        yield block


def to_frame(data: "Responses") -> "pd.DataFrame":
    import pandas as pd

    parts = list(blocks(data))
    columns = {name: np.concatenate([block[name] for block in parts]) for name in parts[0]}
    return pd.DataFrame(columns).astype({"n_options": "Int16"})
