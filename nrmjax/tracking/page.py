"""The page of a training run: one HTML file with no script, which holds its own charts."""

import itertools
import math
import string
from html import escape
from importlib import resources

import numpy as np
import pandas as pd

from nrmjax.tracking.findings import findings, labels, listed, positions

_MOST_PANELS = 60
_TICKS = 5  # along the steps, which fit a phone


def page(table: pd.DataFrame) -> str:
    rows = table.to_dict("records")
    answers = (
        f"<h2>{escape(question)}</h2>" + "".join(f"<p>{escape(x)}</p>" for x in sentences)
        for question, sentences in findings(table).items()
    )
    marks = [
        "unsure"
        if row["incomplete"]
        else "worse"
        if row["verdict"] == "worse"
        else "top"
        if row["could_be_best"]
        else ""
        for row in rows
    ]
    charts = [
        _figure("Accuracy on the items that were asked", table, "accuracy", "low", "high", marks)
    ]
    if (name := "expected_accuracy") in table:
        title = "Expected accuracy on the whole bank"
        charts.append(_figure(title, table, name, f"{name}_low", f"{name}_high", marks))
    template = (resources.files("nrmjax.tracking") / "page.html").read_text("utf-8")
    return string.Template(template).substitute(
        title=escape(f"{len(rows):,} checkpoints, from {rows[0]['model']} to {rows[-1]['model']}"),
        findings="".join(f"<div>{block}</div>" for block in answers),
        charts="".join(charts),
        rows="".join(map(_row, rows)),
        parts=_parts(table),
    )


def _row(row: dict) -> str:
    def span(prefix: str, value: str, style: str) -> str:
        if math.isnan(row.get(value, math.nan)):
            return "<td>–</td>"
        middle, low, high = (100 * row[name] for name in (value, f"{prefix}low", f"{prefix}high"))
        text = f"{middle:{style}} <small>{low:{style}} to {high:{style}}</small>"
        return f"<td>{text.replace('-', '−')}</td>"

    notes = ["leads"] if row["best"] else ["could be the best"] * bool(row["could_be_best"])
    notes += [f"fell back on {listed(row['fell_back'].split('; '))}"] * bool(row["fell_back"])
    notes += ["could not be judged whole"] * bool(row["incomplete"])
    verdict = "" if math.isnan(row["difference"]) else row["verdict"]
    return (
        f"<tr><th>{escape(row['model'])}<small>{escape('; '.join(notes))}</small></th>"
        f"{span('', 'accuracy', '.1f')}{span('difference_', 'difference', '+.1f')}"
        f"<td class='{verdict}'>{verdict or '–'}</td></tr>"
    )


def _parts(table: pd.DataFrame) -> str:
    """A small chart of each benchmark, those that fell back first."""
    names = [str(x).removeprefix("accuracy:") for x in table if str(x).startswith("accuracy:")]
    marks = {
        name: ["worse" * (f"; {name}; " in f"; {fallen}; ") for fallen in table["fell_back"]]
        for name in names
    }
    names.sort(key=lambda name: not any(marks[name]))
    panels = (
        _figure(x, table, f"accuracy:{x}", None, None, marks[x]) for x in names[:_MOST_PANELS]
    )
    more = f" The other {len(names) - _MOST_PANELS:,} are in track.csv." * (
        len(names) > _MOST_PANELS
    )
    return bool(names) * (
        "<section><h2>Accuracy on each benchmark</h2><p class=soft>A triangle marks a checkpoint "
        f"that is shown to be worse than an earlier one. Each chart has its own scale.{more}</p>"
        f"<div class=panels>{''.join(panels)}</div></section>"
    )


def _figure(
    title: str, table: pd.DataFrame, value: str, low: str | None, high: str | None, marks: list[str]
) -> str:
    """Places are in percent of the chart, so it fits any width while its text keeps its size."""
    middle, lows, highs = (
        100 * table[name or value].to_numpy(float) for name in (value, low, high)
    )
    known, x = np.flatnonzero(~np.isnan(middle)), np.array(positions(table))
    bottom, top = np.nanmin(lows, initial=100), np.nanmax(highs, initial=0)
    step = next(
        s for s in (0.5, 1, 2, 5, 10, 20, 25, 50) if (top - bottom) / s <= (5 if low else 3)
    )
    ticks = step * np.arange(bottom // step, max(-(-top // step), bottom // step + 1) + 1)
    x = 4 + 92 * (x - x[0]) / (x[-1] - x[0])
    y, y_low, y_high, y_tick = (
        100 * (ticks[-1] - v) / np.ptp(ticks) for v in (middle, lows, highs, ticks)
    )

    def line(kind: str, x1: float, y1: float, x2: float, y2: float) -> str:
        return f'<line class="{kind}" x1="{x1:.2f}%" y1="{y1:.2f}%" x2="{x2:.2f}%" y2="{y2:.2f}%"/>'

    shapes = [
        line("grid", 0, at, 100, at) + f'<text class="y" x="-6" y="{at:.2f}%">{tick:g}%</text>'
        for tick, at in zip(ticks, y_tick, strict=True)
    ]
    room, last = 100 / (_TICKS if low else 2.5), -math.inf
    for j, label in enumerate(labels(table)):
        if j in (0, len(x) - 1) or min(x[j] - last, x[-1] - x[j]) >= 0.7 * room:
            shapes.append(
                f'<text class="x" x="{x[j]:.2f}%" y="100%" dy="20">{escape(label)}</text>'
            )
            last = x[j]
    shapes += [line("range", x[j], y_low[j], x[j], y_high[j]) for j in known if low]
    shapes += [line("curve", x[j], y[j], x[k], y[k]) for j, k in itertools.pairwise(known)]
    for j in known:
        hint = f"<title>{escape(str(table['model'].iloc[j]))}: {middle[j]:.1f}%</title>"
        shape = f'<use href="#{marks[j] or "plain"}" x="{x[j]:.2f}%" y="{y[j]:.2f}%">{hint}</use>'
        shapes.append(shape)
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><svg role="img" '
        f'aria-label="{escape(title)}">{"".join(shapes)}</svg></figure>'
    )
