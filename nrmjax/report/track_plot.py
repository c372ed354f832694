"""The plot of a training run."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nrmjax.errors import InputError
from nrmjax.report.axes import BLUE, GREY, LITERAL, WARM, axes
from nrmjax.tracking.findings import labels, positions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TICKS = 8


def plot_track(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Accuracy along a training run with its 95% interval, from the table that `track` gave."""
    if not isinstance(table, pd.DataFrame) or "could_be_best" not in table:
        raise InputError("plot_track takes the table that nrmjax.track returned.")
    ax, x = axes(ax, 7), np.array(positions(table))
    accuracy, low, high = (
        100 * table[name].to_numpy(float) for name in ("accuracy", "low", "high")
    )
    ax.vlines(x, low, high, color=GREY, alpha=0.3, linewidth=4)
    ax.plot(x, accuracy, "o-", color=GREY, markersize=4, linewidth=1.5)
    for which, marker, colour, face, label in (
        (table["could_be_best"], "D", BLUE, BLUE, "could be the best"),
        (table["verdict"] == "worse", "v", WARM, WARM, "worse than the one before"),
        (
            table["incomplete"].notna() & table["incomplete"].ne(""),
            "o",
            WARM,
            "white",
            "could not be judged whole",
        ),
    ):
        if (chosen := which.to_numpy(bool)).any():
            ax.plot(x[chosen], accuracy[chosen], marker, color=colour, mfc=face, ms=7, label=label)
    shown = np.unique(np.abs(x - np.linspace(x[0], x[-1], _TICKS)[:, None]).argmin(1))
    ax.set_xticks(x[shown], np.array(labels(table))[shown].tolist(), **LITERAL)
    ax.set(xlabel="checkpoint", ylabel="accuracy (%)", title="Training run")
    ax.legend(frameon=False)
    return ax
