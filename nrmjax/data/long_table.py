"""`Responses` as the long table, one row per LLM and item. See docs/formats/long-table.md."""

import json
from collections.abc import Iterator, Mapping
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any

import numpy as np

from nrmjax.data.checks import MISSING, UNPARSED, WRONG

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


def blocks(data: "Responses") -> Iterator[Mapping[str, np.ndarray]]:
    """The columns of one LLM at a time. The first has a row for every item, with the item's text.

    An empty cell is None among objects and NaN among float32s.
    """
    letters = np.array([*ascii_uppercase, *(WORDS[code] for code in sorted(WORDS))], object)
    keys = np.where(data.scored, np.array(None), letters[data.key])
    sizes = np.where(data.scored, np.array(None), data.n_options.astype(object))
    benchmarks, items = data.benchmark.astype(object), data.items.astype(object)
    credit = np.where(data.answered, data.credit, np.float32("nan")) if data.scored.any() else None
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
        runs = [dict(run) for run in data.runs if run.get("model") == model]
        each = max(1, -(-len(runs) // len(rows)))
        block["runs"] = empty.copy()
        for row, k in enumerate(range(0, len(runs), each)):
            block["runs"][row] = json.dumps(runs[k : k + each])
        yield block


def to_frame(data: "Responses") -> "pd.DataFrame":
    import pandas as pd

    parts = list(blocks(data))
    columns = {name: np.concatenate([block[name] for block in parts]) for name in parts[0]}
    return pd.DataFrame(columns).astype({"n_options": "Int16"})
