"""The figures. They use Matplotlib's objects alone, so they change no global state."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nrmjax.fitting.result import Fit
from nrmjax.report.item_plots import plot_information, plot_item
from nrmjax.studies import rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PINK, GREY = "#56B4E9", "#CC79A7", "#777777"
_STYLES = {
    rows.TWO_PL.label: (ORANGE, "--", "v"),
    rows.FOUR_PL.label: (PINK, "--", "^"),
    rows.PSN.label: (GREEN, "--", "s"),
    rows.SOFT.label: (SKY, "--", "D"),
    rows.PAPER.label: (BLUE, "--", "P"),
    rows.PRIOR_TWO_PL.label: (RED, "-", "v"),
    rows.UNTETHERED.label: (BLUE, ":", "X"),
    rows.DEFAULT.label: (BLUE, "-", "o"),
    rows.GREEDY: ("black", "-", "*"),
    rows.RANDOM: (GREY, ":", "."),
}
_RECIPES = {"default": "nrmjax default", "untethered": "No tether", "paper": "Paper's recipe"}


def _plain(text: object, limit: int = 32) -> str:
    """A user's text, short, and safe from being read as mathematics."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text))
    if len(text) > limit:  # names that start alike differ at the end
        text = text[: limit // 2] + "…" + text[1 - limit // 2 :]
    return text.replace("$", r"\$")


def _grid(n_rows: int, n_columns: int, size: tuple[float, float], **how: Any) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False, **how)
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def item_curves(panels: Sequence[tuple[rows.Method, Fit, int]]) -> "Figure":
    """A row of two plots for each fit and item."""
    figure, axes = _grid(len(panels), 2, (10, 3.3 * len(panels)))
    for (row, fit, i), pair in zip(panels, axes, strict=True):
        item, benchmark = fit.responses.items[i], fit.responses.benchmark[i]
        for plot, axis in zip((plot_item, plot_information), pair, strict=True):
            plot(fit, item, benchmark=benchmark, ax=axis)
            axis.set_title(f"{_plain(item, 40)}: {_RECIPES[row.variant]}", parse_math=True)
    return figure


def _bars(table: pd.DataFrame, label: str, **how: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """A panel per recipe, with a row per benchmark."""
    names = table.loc[table["recipe"] == "default", "benchmark"]
    figure, axes = _grid(1, 3, (12, 1.5 + 0.27 * len(names)), sharey=True, **how)
    axes[0, 0].set_yticks(range(len(names)), [_plain(name) for name in names])
    axes[0, 0].set_ylim(len(names) - 0.4, -0.6)
    panels = []
    for axis, (recipe, title) in zip(axes[0], _RECIPES.items(), strict=True):
        axis.set(title=title, xlabel=label)
        axis.margins(x=0.15)
        panels.append((axis, table[table["recipe"] == recipe]))
    return figure, panels


def information_bars(table: pd.DataFrame) -> "Figure":
    figure, panels = _bars(table, "Mean Fisher information per item")
    for axis, part in panels:
        at = np.arange(len(part))
        axis.barh(at, part["binary"], color=BLUE, label="right or wrong")
        bars = axis.barh(at, part["wrong"], left=part["binary"], color=ORANGE, label="distractor")
        axis.bar_label(bars, [f"{gain:+.0%}" for gain in part["gain"]], padding=3, fontsize="small")
        axis.set_xlim(0, 1.15 * (part["binary"] + part["wrong"]).max() + 1e-9)
    entries = panels[0][0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=2, frameon=False)
    return figure


def distractor_bars(table: pd.DataFrame) -> "Figure":
    figure, panels = _bars(table, "Informative distractors per item", sharex=True)
    for axis, part in panels:
        bars = axis.barh(np.arange(len(part)), part["informative_distractors"], color=ORANGE)
        axis.bar_label(bars, fmt="%.2f", padding=3, fontsize="small")
    return figure


def distractors_by_date(table: pd.DataFrame) -> "Figure":
    figure, axes = _grid(1, 3, (12, 4), sharey=True)
    for axis, (recipe, title) in zip(axes[0], _RECIPES.items(), strict=True):
        part = table.loc[table["recipe"] == recipe]
        year = part["date"].dt.year + (part["date"].dt.dayofyear - 1) / 366
        axis.scatter(year, part["informative_distractors"], color=ORANGE)
        points = zip(part["benchmark"], year, part["informative_distractors"], strict=True)
        for name, *point in points if len(part) <= 20 else ():
            how = {"textcoords": "offset points", "fontsize": "small", "ha": "center"}
            axis.annotate(_plain(name, 20), point, (0, 5), **how)
        axis.set(title=title, xlabel="Year of publication")
        axis.set_xlim(np.floor(year.min()) - 0.5, np.ceil(year.max()) + 0.5)
        axis.locator_params("x", integer=True)
        axis.ticklabel_format(axis="x", useOffset=False)
    top = 1.15 * table["informative_distractors"].max() + 0.01
    axes[0, 0].set(ylabel="Informative distractors per item", ylim=(0, top))
    return figure


def curves(
    table: pd.DataFrame, x: str, y: str, band: str, labels: tuple[str, str], *, log: bool = False
) -> "Figure":
    """A line per model, against a size on a logarithmic axis."""
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    figure, ((axis,),) = _grid(1, 1, (8.5, 4.2))
    for label, part in table.groupby("model", sort=False):
        colour, dashes, marker = _STYLES[str(label)]
        axis.plot(part[x], part[y], color=colour, ls=dashes, marker=marker, ms=5, label=label)
        low, high = part[y] - part[band], part[y] + part[band]
        axis.fill_between(part[x], low, high, color=colour, alpha=0.08, lw=0)
    axis.set(xscale="log", xlabel=labels[0], ylabel=labels[1])
    sizes = sorted(set(table[x]))
    axis.set_xticks(sizes, [f"{size:,}" for size in sizes])
    if log:
        axis.set(yscale="log", ylim=(0.9 * table[y].min(), 1.15 * table[y].max()))
        axis.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 5, 7)))
        axis.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.yaxis.set_minor_formatter(NullFormatter())
    axis.minorticks_off()
    axis.grid(axis="y", alpha=0.25)
    figure.legend(loc="outside right center", frameon=False, fontsize="small")
    return figure
