"""How a fit shows in a notebook."""

import html
import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

_MAX_ROWS = 30
_HEADER = ("rank", "range", "model", "θ", "95% interval", "accuracy", "items", "flags")


def fit_html(headline: str, board: pd.DataFrame, notes: Sequence[str]) -> str:
    """The headline, the top of the leaderboard and the notes."""
    if len(board) > _MAX_ROWS:
        notes = [f"{len(board) - _MAX_ROWS:,} more LLMs are in .leaderboard().", *notes]
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{_text(headline)}</b></p>'
        f"{leaderboard_html(board.head(_MAX_ROWS))}"
        f"{''.join(f'<p>{_text(note)}</p>' for note in notes)}</div>"
    )


def leaderboard_html(board: pd.DataFrame) -> str:
    records = board.astype({"rank_low": float, "rank_high": float}).to_dict("records")
    rows = "".join(_row("td", _cells(row)) for row in records)
    return f"<table><thead>{_row('th', _HEADER)}</thead><tbody>{rows}</tbody></table>"


def _text(value: object) -> str:
    """Notebooks typeset what lies between dollar signs, unless those are in different elements."""
    return html.escape(str(value)).replace("$", "<span>$</span>")


def _cells(row: dict[Any, Any]) -> list[object]:
    known = not math.isnan(row["theta_low"])
    low, high = row["rank_low"], row["rank_high"]
    return [
        row["rank"],
        "" if math.isnan(low) else f"{low:.0f}" if low == high else f"{low:.0f}–{high:.0f}",
        row["model"],
        f"{row['theta']:+.2f}",
        f"[{row['theta_low']:+.2f}, {row['theta_high']:+.2f}]" if known else "",
        "" if math.isnan(row["accuracy"]) else f"{row['accuracy']:.1%}",
        f"{row['n_items']:,}",
        row["flags"],
    ]


def _row(tag: str, cells: Any) -> str:
    sides = ("left" if name in ("model", "flags") else "right" for name in _HEADER)
    pairs = zip(cells, sides, strict=True)
    inner = "".join(f'<{tag} style="text-align:{side}">{_text(c)}</{tag}>' for c, side in pairs)
    return f"<tr>{inner}</tr>"
