"""The whole study on the four sets, for docs/evidence/claims.md.

python -m benchmarks.reproduce.study DIR [run] [tables]

`run` is `nrmjax reproduce`, and resumes as it does. `tables` reads its files. The two large sets
are run with --quick, unless NRMJAX_WHOLE is set.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import DATA, SETS, header, row
from benchmarks.reproduce.claims import judge
from nrmjax.cli.main import main
from nrmjax.studies import rows
from nrmjax.studies.output import plus_minus

LARGE = ("mmlu-pro", "uncertainty-bench")


def reproduce(*arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    if main(["reproduce", *map(str, arguments)]):
        sys.exit(1)
    print(f"Wall {time.perf_counter() - wall:.0f} s, CPU {time.process_time() - cpu:.0f} s")


def run(folder):
    for name in SETS:
        arena = (
            "--arena",
            DATA / "arena/2025-08-04.csv",
            "--names",
            DATA / f"arena/names-{name}.csv",
        )
        quick = ["--quick"] * (name in LARGE and not os.environ.get("NRMJAX_WHOLE"))
        reproduce(DATA / f"{name}.npz", "-o", folder / name, *arena, *quick)


def across(folder, title, file, index, cell, *, where=None):
    """One column per set, from the rows of one of its CSV files."""
    columns = {}
    for name in SETS:
        if (path := folder / name / f"{file}.csv").exists():
            table = pd.read_csv(path)
            table = table if where is None else table[where(table)]
            columns[name] = table.set_index(index).apply(cell, axis=1)
    header(title, *columns)
    for label, cells in pd.concat(columns, axis=1, sort=False).fillna("–").iterrows():
        row(", ".join(map(str, label)) if isinstance(label, tuple) else label, *cells)


def tables(folder):
    def show(title, file, index, cell, where=None):
        cell = cell.format_map if isinstance(cell, str) else cell
        across(folder, title, file, index, cell, where=where)

    def log_loss(r):
        name = "cross_entropy" if "cross_entropy" in r else "option_log_loss"
        return plus_minus(r[name], r[f"{name}_sd"])

    def arena(r):
        gap = f" ({round(r['difference'], 2) + 0:+.2f} ± {r['difference_sd']:.2f})"
        return f"{r['spearman']:.3f}" + ("" if np.isnan(r["difference"]) else gap)

    def all_items(table):
        return table["benchmark"] == "All items"

    def competitors(table):
        return table["model"].isin([competitor.label for competitor in rows.COMPETITORS])

    for recipe in (method.variant for method in rows.RECIPES):
        header(f"Claim, by the {recipe} recipe", *SETS)
        verdicts = pd.DataFrame({name: judge(folder / name, recipe) for name in SETS})
        for claim, cells in verdicts.iterrows():
            row(claim, *cells)
    show("Log-loss", "table1", "model", log_loss)
    cell = "{binary_accuracy:.3f} / {binary_log_loss:.3f} / {option_accuracy:.3f}"
    show("Binary Acc / binary LL / option Acc", "table1", "model", cell, competitors)
    show("Spearman (less accuracy's ± sd)", "table2", "measurement", arena)
    show("Gain in information", "figure2a", "recipe", "{gain:+.0%}", all_items)
    show(
        "Informative distractors", "figure2b", "recipe", "{informative_distractors:.2f}", all_items
    )
    show("Spearman, folds pooled", "table3", ["recipe", "scenario"], "{spearman_pooled:.2f}")
    cell = "{tau:.2f} ± {tau_se:.2f} / {tau_accuracy:.2f}"
    show("τ at 41 items: θ / accuracy", "figure3a", "model", cell, lambda t: t["n_items"] == 41)
    show("Log-loss from 5 LLMs", "figure3b", "model", "{log_loss:.3f}", lambda t: t["n_llms"] == 5)


if __name__ == "__main__":
    parts = {f.__name__: f for f in (run, tables)}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
