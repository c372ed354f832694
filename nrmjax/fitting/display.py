"""How a leaderboard is shown, in a terminal and as HTML."""

import html
import re
from collections.abc import Iterable, Sequence

import pandas as pd

_MAX_ROWS = 30
TEXT = ("model", "flags")  # the columns that are aligned to the left


def shown_columns(board: pd.DataFrame) -> dict[str, list[str]]:
    """The main columns as text, with a dash for what is not known."""

    def cells(template: str, *names: str) -> list[str]:
        rows = board[[*names]].itertuples(index=False)
        return ["-" if pd.isna(row[0]) else template.format(*row) for row in rows]

    spans = cells("{:.0f}-{:.0f}", "rank_low", "rank_high")
    columns = {
        "rank": cells("{}", "rank"),
        "range": [re.sub(r"^(\d+)-\1$", r"\1", span) for span in spans],
        "model": cells("{}", "model"),
        "theta": cells("{:+.2f}", "theta"),
        "95% interval": cells("[{:+.2f}, {:+.2f}]", "theta_low", "theta_high"),
        "accuracy": cells("{:.1%}", "accuracy"),
        "items": cells("{:,}", "n_items"),
    }
    if "expected_accuracy" in board and any(abs(board.expected_accuracy - board.accuracy) > 0.005):
        columns["on all items"] = cells("~{:.0%}", "expected_accuracy")
    if "flags" in board and any(board["flags"]):
        columns["flags"] = cells("{}", "flags")
    return columns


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
    columns = shown_columns(board)

    def row(tag: str, cells: Iterable[str]) -> str:
        pairs = zip(cells, ("left" if x in TEXT else "right" for x in columns), strict=True)
        inner = (f'<{tag} style="text-align:{side}">{_text(x)}</{tag}>' for x, side in pairs)
        return f"<tr>{''.join(inner)}</tr>"

    rows = "".join(row("td", cells) for cells in zip(*columns.values(), strict=True))
    return f"<table><thead>{row('th', columns)}</thead><tbody>{rows}</tbody></table>"


def _text(value: object) -> str:
    """Notebooks typeset what lies between dollar signs, unless those are in different elements."""
    return html.escape(str(value)).replace("$", "<span>$</span>")
