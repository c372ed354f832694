"""The report's plots of LLMs. Each draws on Matplotlib's `ax`, or new axes, and returns it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nrmjax.auditing.breakdown import breakdown
from nrmjax.auditing.survey import check_fit, survey
from nrmjax.data.paired import Z95
from nrmjax.errors import position
from nrmjax.fitting.result import Fit
from nrmjax.report import axes as common
from nrmjax.report.axes import BLUE, GREY, LITERAL, WARM

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_leaderboard(fit: Fit, *, posterior: Any = None, ax: "Axes | None" = None) -> "Axes":
    """θ with its 95% interval, best first. Given a posterior, its means and credible intervals."""
    check_fit(fit)
    posterior = None if posterior is None else common.summary(posterior)
    board = common.leaderboard(fit, posterior)
    ax, place = common.axes(ax, 7, common.rows_height(len(board))), np.arange(1, len(board) + 1)
    ax.hlines(place, board["theta_low"], board["theta_high"], color=BLUE, alpha=0.45, linewidth=4)
    ax.plot(board["theta"], place, "|", color=BLUE, markersize=9, markeredgewidth=2)
    ax.set_xlabel("ability θ")
    ax.grid(axis="y", alpha=0.2)
    common.name_rows(ax, board["model"])
    return common.finish(ax, "Leaderboard", fit, posterior)


def plot_accuracy(fit: Fit, *, posterior: Any = None, ax: "Axes | None" = None) -> "Axes":
    """θ against accuracy, with 95% intervals. The LLMs furthest from the trend are named."""
    check_fit(fit)
    posterior = None if posterior is None else common.summary(posterior)
    board, ax = common.leaderboard(fit, posterior).dropna(subset="accuracy"), common.axes(ax)
    accuracy, theta = 100 * board["accuracy"].to_numpy(), board["theta"].to_numpy()
    ax.vlines(accuracy, board["theta_low"], board["theta_high"], color=BLUE, alpha=0.45)
    ax.plot(accuracy, theta, "o", color=BLUE, markersize=4)
    trend = np.vander(accuracy - accuracy.mean(), 3)
    gap = theta - trend @ np.linalg.lstsq(trend, theta)[0]
    for j in {gap.argmax(), gap.argmin()}:
        right = accuracy[j] > np.mean([accuracy.min(), accuracy.max()])
        style = {"textcoords": "offset points", "ha": "right" if right else "left", "size": 8}
        place, shift = (accuracy[j], theta[j]), (-5 if right else 5, 4 if gap[j] > 0 else -10)
        ax.annotate(board["model"].iloc[j], place, shift, color=WARM, **style, **LITERAL)
    ax.set(xlabel="accuracy (%)", ylabel="ability θ")
    return common.finish(ax, "θ against accuracy", fit, posterior)


def plot_benchmarks(fit: Fit, *, ax: "Axes | None" = None) -> "Axes":
    """Each LLM's accuracy on each benchmark, less what its θ predicts. Triangles are surprises."""
    from matplotlib.colors import CenteredNorm, LinearSegmentedColormap

    check_fit(fit)
    found, order = breakdown(fit, survey(fit)), np.argsort(-fit.theta, kind="stable")
    gap, n = 100 * (found.accuracy - found.predicted)[order], len(found.benchmarks)
    ax = common.axes(ax, min(5 + 0.25 * n, 20), common.rows_height(len(order)) + 1)
    colours = LinearSegmentedColormap.from_list("gap", [WARM, "white", BLUE])
    norm = CenteredNorm(halfrange=max(float(np.nanmax(np.abs(gap))), 5))
    mesh = ax.pcolormesh(range(n), range(1, len(gap) + 1), gap, cmap=colours, norm=norm)
    for sign, marker in ((1, "^"), (-1, "v")):
        rows, columns = np.nonzero(found.surprise[order] == sign)
        ax.plot(columns, rows + 1, marker, color="black", markersize=4)
    ax.set_xticks(range(n), found.benchmarks.tolist(), rotation=90 * (n > 2), **LITERAL)
    common.name_rows(ax, fit.responses.models[order])
    ax.figure.colorbar(mesh, ax=ax, label="points of accuracy above θ's prediction")
    return common.finish(ax, "Results by benchmark", fit)


def plot_profile(fit: Fit, model: str, *, ax: "Axes | None" = None) -> "Axes":
    """One LLM's strengths, with 95% intervals.

    With several abilities it shows each against θ; otherwise its accuracy on each benchmark
    against what θ predicts.
    """
    check_fit(fit)
    j = position(fit.responses.models.tolist(), model)
    if getattr(fit.model, "offsets", None) is not None:
        table = fit.abilities()
        table = table.loc[table["model"] == model]
        names, value, low, high = (
            table[name].to_numpy() for name in ("group", "ability", "ability_low", "ability_high")
        )
        expected, labels = np.full(len(names), fit.theta[j]), ("ability", "θ")
    else:
        found = breakdown(fit, survey(fit))
        seen = found.count[j] > 0
        names, n, share = found.benchmarks[seen], found.count[j, seen], found.accuracy[j, seen]
        centre = n * share + Z95**2 / 2  # Wilson's interval
        margin = Z95 * np.sqrt(n * share * (1 - share) + Z95**2 / 4)
        low, high = (100 * (centre + side * margin) / (n + Z95**2) for side in (-1, 1))
        value, expected = 100 * share, 100 * found.predicted[j, seen]
        labels = ("accuracy (%)", "predicted by θ")
    order, place = np.argsort(expected - value), np.arange(1, len(names) + 1)
    ax = common.axes(ax, 7, common.rows_height(len(names)) + 0.5)
    ax.hlines(place, low[order], high[order], color=BLUE, alpha=0.45, linewidth=4)
    ax.plot(value[order], place, "o", color=BLUE, label=labels[0])
    ax.plot(expected[order], place, "x", color=WARM, label=labels[1])
    ax.set_xlabel(labels[0])
    ax.grid(axis="y", color=GREY, alpha=0.15)
    ax.legend()
    common.name_rows(ax, names[order], most=200)
    return common.finish(ax, model, fit)
