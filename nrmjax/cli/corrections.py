"""`nrmjax fit --corrections`: fit before and after a reviewer's decisions, and show what moves."""

import argparse
import dataclasses
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from nrmjax.cli import console
from nrmjax.cli.outputs import publish
from nrmjax.errors import NrmjaxWarning

if TYPE_CHECKING:
    import pandas as pd

    from nrmjax.data.responses import Responses
    from nrmjax.fitting.result import Fit


def run_corrected(
    data: "Responses", fit_to: Callable[["Responses"], "Fit"], args: argparse.Namespace
) -> None:
    from nrmjax.readers.corrections.correct import apply, changes, describe
    from nrmjax.readers.corrections.decisions import resolve

    decided = resolve(data, args.read_corrections)
    summary = describe(data, decided)
    before = after = fit_to(apply(data, decided))
    if changes(data, decided):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NrmjaxWarning)  # they would repeat the first fit's
            before = fit_to(data)
    moves = _movements(before, after)
    after = dataclasses.replace(after, settings={**after.settings, "corrections": summary})
    publish(after, args.output, public=args.public, inputs=args.inputs, changes=moves)
    console.say(f"\nCorrections: {summary}.\n")
    if not before.converged:
        console.say("The fit before the corrections did NOT CONVERGE, so the changes may be off.\n")
    _print_moves(moves)


def _movements(before: "Fit", after: "Fit") -> "pd.DataFrame":
    """Each LLM's rank, θ and accuracy in two fits, in the order of the second leaderboard."""
    import pandas as pd

    names = ["rank", "theta", "accuracy"]
    old, new = (fit.standings.set_index("model") for fit in (before, after))
    old = old.loc[new.index]
    columns = {}
    for name in names:
        columns |= {f"{name}_before": old[name], f"{name}_after": new[name]}
    columns["theta_change"] = new["theta"] - old["theta"]
    columns["theta_se"] = new["theta_se"]
    if not (before.converged and after.converged):
        columns["flags"] = "fit did not converge"
    return pd.DataFrame(columns).reset_index()


def _print_moves(moves: "pd.DataFrame") -> None:
    rows = moves.to_dict("records")

    def both(row: dict, name: str, style: str) -> str:
        return " -> ".join(console.number(row[f"{name}_{t}"], style) for t in ("before", "after"))

    def places(row: dict) -> str:
        gain = row["rank_before"] - row["rank_after"]
        return f"up {gain}" if gain > 0 else f"down {-gain}" if gain else ""

    console.table(
        {
            "model": [row["model"] for row in rows],
            "rank": [both(row, "rank", "d") for row in rows],
            "move": [places(row) for row in rows],
            "theta": [both(row, "theta", "+.2f") for row in rows],
            "its error": [console.number(row["theta_se"], ".2f") for row in rows],
            "accuracy": [both(row, "accuracy", ".1%") for row in rows],
        },
        left=("model", "move"),
    )
    ending = f"{sum(bool(places(row)) for row in rows):,} of {len(rows):,} LLMs change rank."
    if sizes := [abs(row["theta_change"]) / row["theta_se"] for row in rows if row["theta_se"] > 0]:
        ending += f" The largest move in θ is {max(sizes):.2f} standard errors."
    console.say(f"\n{ending}")
