"""The report's plots of items. Each draws on Matplotlib's `ax`, or new axes, and returns it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nrmjax.auditing.measurement import ability_grid, information_curve, nominal_model
from nrmjax.auditing.survey import check_fit
from nrmjax.auditing.votes import GroupVotes
from nrmjax.data.responses import LETTERS, Responses
from nrmjax.data.scored import optionless
from nrmjax.errors import InputError, some
from nrmjax.fitting.result import Fit
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.report import axes as common
from nrmjax.report.axes import BLUE, ENDS, GREY, WARM

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DISTRACTORS = (WARM, "#009E73", "#CC79A7", "#E69F00", GREY)
_DASHES, _MARKERS = ("--", "-.", ":"), "Ds^vPX*"


def plot_information(
    fit: Fit,
    item: str | None = None,
    *,
    benchmark: str | None = None,
    posterior: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Eq. 16's information, with and without the choice of wrong option. Ticks are the LLMs.

    It is that of the whole test, or of one `item` as in the paper's Figure 1c. Give `benchmark` if
    ids repeat. Given a posterior, it draws the median and a 95% band.
    """
    check_fit(fit)
    posterior = None if posterior is None else common.summary(posterior)
    items = slice(None) if item is None else [_position(fit.responses, str(item), benchmark)]
    models, theta = _models(fit, posterior, 60 if item is None else 400, items)
    curves, ax = [information_curve(model, theta) for model in models], common.axes(ax)
    for name, colour, dash, label in (
        ("total", WARM, "--", "with the choice of wrong option"),
        ("binary", BLUE, "-", "right or wrong alone"),
    ):
        values = np.stack([curve[name] for curve in curves])
        ax.plot(curves[0]["theta"], np.median(values, 0), dash, color=colour, label=label)
        if posterior is not None:
            band = np.quantile(values, ENDS, 0)
            ax.fill_between(curves[0]["theta"], *band, color=colour, alpha=0.2, linewidth=0)
    ax.plot(theta, np.zeros_like(theta), marker=2, linestyle="", color=GREY, markersize=8)
    ax.set(xlabel="ability θ", ylabel="information", ylim=(0, None))
    ax.legend(frameon=False)
    return common.finish(ax, "Test information" if item is None else str(item), fit, posterior)


def plot_item(
    fit: Fit,
    item: str,
    *,
    benchmark: str | None = None,
    posterior: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """An item's option curves, and what groups of LLMs picked. A posterior adds 95% bands.

    A curve is the fleet's mean prediction, with every θ set to that value, as in the paper's
    Figure 1b. Give `benchmark` if ids repeat.
    """
    check_fit(fit)
    data, posterior = fit.responses, None if posterior is None else common.summary(posterior)
    i = _position(data, str(item), benchmark)
    models, theta = _models(fit, posterior, 400, [i])
    width, key, grid = int(data.n_options[i]), int(data.key[i]), ability_grid(theta)
    probs = np.array([model.curves(grid) for model in models])[:, :, 0].swapaxes(1, 2)
    found = GroupVotes.of(data.subset(items=[i]), theta, fit.weights * data.answered.any(1))
    observed, ax = found.shares(data.key[[i]])[..., 0], common.axes(ax)
    scored = optionless(data)[i]
    for k in [key] if scored else range(width):
        colour, dash, marker, label = BLUE, "-", "o", "right" if scored else f"{LETTERS[k]} (key)"
        if k != key:
            styles, n = (_DISTRACTORS, _DASHES, _MARKERS), k - (k > key)
            colour, dash, marker = (cycle[n % len(cycle)] for cycle in styles)
            label = LETTERS[k]
        size = 2.5 if k == key else 1.5
        style: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 5}
        ax.plot(grid, probs[:, k].mean(0), dash, linewidth=size, markevery=[], label=label, **style)
        apart = 0.03 * np.ptp(grid) * ((k + 0.5) / width - 0.5)  # so that equal shares both show
        ax.plot(found.theta + apart, observed[k], linestyle="", clip_on=False, **style)
        if posterior is not None:
            band = np.quantile(probs[:, k], ENDS, 0)
            ax.fill_between(grid, *band, color=colour, alpha=0.15, linewidth=0)
    ax.set(xlabel="ability θ", ylabel="chance of the option", ylim=(0, 1))
    ax.legend(frameon=False, ncols=1 + width // 6)
    return common.finish(ax, str(item), fit, posterior)


def _models(fit: Fit, posterior: Any, most: int, items: Any) -> tuple[list[LLMNRM], np.ndarray]:
    """The fit's model of these items, or those of some draws; and the LLMs' θ on that scale."""
    if posterior is None:
        return [nominal_model(fit).of_items(items)], fit.theta
    models = common.drawn_models(fit, posterior, most, items)
    return models, np.mean([model.theta for model in models], 0, dtype=float)


def _position(data: Responses, item: str, benchmark: str | None) -> int:
    found = np.flatnonzero(
        (data.items == item) & (benchmark is None or data.benchmark == benchmark)
    )
    if len(found) > 1:
        raise InputError(f"Item {item!r} is in {some(data.benchmark[found])}. Give its benchmark.")
    if not len(found):
        where = "" if benchmark is None else f" in {benchmark!r}"
        raise InputError(
            f"There is no item {item!r}{where}. The ids are like {some(data.items, 3)}."
        )
    return int(found[0])
