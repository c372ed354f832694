"""What a table of `track` says, in sentences."""

from collections import defaultdict

import numpy as np
import pandas as pd

_NAMED = 6


def findings(table: pd.DataFrame) -> dict[str, list[str]]:
    """Sentences under each question that a reader has."""
    rows = table.to_dict("records")
    found = {
        "Which checkpoint is the best?": _best(rows),
        "Where did the gains stop?": _plateau(rows),
        "Did any benchmark fall back?": _falls(rows),
    }
    gaps = [f"{row['model']}: {row['incomplete']}" for row in rows if row["incomplete"]]
    return found | ({"What could not be judged?": gaps} if gaps else {})


def listed(names: list[str]) -> str:
    if len(names) > _NAMED:
        names = [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _best(rows: list[dict]) -> list[str]:
    best = next(row for row in rows if row["best"])
    rivals = [row["model"] for row in rows if row["could_be_best"] and row is not best]
    said = f"{best['model']} leads, with an accuracy of {best['accuracy']:.1%}."
    if any(
        row["accuracy"] > best["accuracy"] and row["n_items"] == best["n_items"] for row in rows
    ):
        said += (
            " That is not the highest, but its probabilities count too, and they are less noisy."
        )
    if not rivals:
        return [said, "Every other checkpoint is shown to be worse."]
    which = "Any other" if len(rivals) == len(rows) - 1 > 1 else listed(rivals)
    return [said, f"{which} could be the best too."]


def _plateau(rows: list[dict]) -> list[str]:
    first = next(row for row in rows if row["could_be_best"])
    if first is rows[-1]:
        return ["They have not stopped: the last checkpoint is better than every one before it."]
    where = "at all since the first checkpoint," if first is rows[0] else "after"
    said = [f"No gain is shown {where} {first['model']}."]
    if first["behind_at_most"] > 0:
        said.append(
            f"A gain of up to {100 * first['behind_at_most']:.1f} points could be hidden by the "
            "luck of these items, and more items would narrow that."
        )
    if not rows[-1]["could_be_best"] and rows[-1]["n_items"]:
        said.append(
            f"The last checkpoint, {rows[-1]['model']}, is shown to be worse than the best."
        )
    return said


def _falls(rows: list[dict]) -> list[str]:
    fallen = defaultdict(list)
    for row in rows:
        for name in filter(None, row["fell_back"].split("; ")):
            fallen[name].append(row["model"])
    return [
        f"{name} is below an earlier checkpoint's score at {listed(models)}."
        for name, models in fallen.items()
    ] or ["No checkpoint is shown to be worse than an earlier one on any one benchmark."]


def positions(table: pd.DataFrame) -> list[float]:
    """Where to draw each checkpoint: at its step, or evenly spaced if the steps would crowd."""
    steps = table["step"].astype(float).reset_index(drop=True)
    if (known := steps.dropna()).size > 1:
        gap = known.diff().median()
        steps = steps.fillna({0: known.min() - gap, len(steps) - 1: known.max() + gap})
        x = steps.to_numpy(float)
        if np.diff(x).min() * 8 * len(x) > np.ptp(x):  # false if any is NaN
            return x.tolist()
    return [float(k) for k in range(len(table))]


def labels(table: pd.DataFrame) -> list[str]:
    """Short names for an axis: the step where there is one."""
    return [
        str(name)[-12:] if pd.isna(step) else _short(step)
        for name, step in zip(table["model"], table["step"], strict=True)
    ]


def _short(step: float) -> str:
    for size, unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if step >= size and step % (size / 10) == 0:
            return f"{step / size:g}{unit}"
    return f"{step:,.10g}"
