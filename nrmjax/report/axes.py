"""What the plots share: colours, axes, literal text, and draws from a posterior."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nrmjax.errors import InputError, some
from nrmjax.fitting.result import Fit
from nrmjax.model.llm_nrm import LLMNRM

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, WARM, GREY = "#0072B2", "#D55E00", "#737E8C"  # the first two are Okabe and Ito's
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # so that "$x$" stays text
ENDS = (0.025, 0.975)


def axes(ax: "Axes | None", width: float = 6.0, height: float = 4.0) -> "Axes":
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def rows_height(n_rows: int) -> float:
    return min(1.3 + 0.22 * n_rows, 16)


def name_rows(ax: "Axes", names: Any, most: int = 70) -> None:
    """Label rows 1, 2, … from the top, by name if there is room."""
    if len(names) <= most:
        ax.set_yticks(np.arange(1, len(names) + 1), [str(name) for name in names], **LITERAL)
    else:
        ax.set_ylabel("place")
    ax.set_ylim(len(names) + 0.5, 0.5)


def finish(ax: "Axes", title: str, fit: Fit, posterior: Any = None) -> "Axes":
    if posterior is not None:
        title += "" if posterior.converged else " (chains NOT CONVERGED)"
    elif fit.settings.get("recipe") == "paper":
        title += " (paper's recipe)"
    elif not fit.converged:
        title += " (fit NOT CONVERGED)"
    ax.set_title(title, **LITERAL)
    return ax


def summary(posterior: Any) -> Any:
    from nrmjax.sampling.posterior.summary import PosteriorSummary, posterior_summary

    return posterior if isinstance(posterior, PosteriorSummary) else posterior_summary(posterior)


def leaderboard(fit: Fit, posterior: Any) -> pd.DataFrame:
    """The fit's leaderboard, or the posterior's, which must be of the same LLMs."""
    if posterior is None:
        return fit.standings
    board = posterior.leaderboard()
    if odd := set(board["model"]) ^ set(fit.responses.models.tolist()):
        raise InputError(
            f"The posterior and the fit are of different LLMs: {some(sorted(odd))} are in one "
            "only. Give the result of nrmjax.sample(fit)."
        )
    return board


def drawn_models(fit: Fit, posterior: Any, most: int, items: Any = slice(None)) -> list[LLMNRM]:
    """The model of some or all items, at evenly spaced draws."""
    from nrmjax.sampling.posterior.groups import drawn_models, item_labels, joint_draws

    data, facts = fit.responses, posterior.datasets["constant_data"]
    ours = {"llm": data.models, "item": item_labels(data), "key": data.key}
    if not all(np.array_equal(facts[name], values) for name, values in ours.items()):
        raise InputError(
            "The posterior and the fit are of different LLMs, items or keys. Give the result of "
            "nrmjax.sample(fit)."
        )
    return [x.of_items(items) for x in drawn_models(joint_draws(posterior.datasets, most), data)]
