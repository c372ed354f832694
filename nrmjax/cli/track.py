"""Follow a training run: which checkpoint is the best, where the gains stopped, and what fell back.

Checkpoints are ordered by the step in their names. Where their logs do not name them apart, the
names of their folders or files do.
"""

import argparse
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nrmjax.cli import console
from nrmjax.cli.gate import without_chosen_gaps
from nrmjax.cli.groups import add_group_argument, groups_of
from nrmjax.cli.inputs import add_input_arguments, reading_options
from nrmjax.cli.outputs import check_folder
from nrmjax.cli.score import BANK_HELP, open_bank
from nrmjax.comparing.obstacles import KINDS
from nrmjax.files.writing import atomic, write_csv

if TYPE_CHECKING:
    import pandas as pd

    from nrmjax.data.responses import Responses


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", help="the folder for track.csv and track.html")
    add("--bank", metavar="FIT", help=f"also score them against {BANK_HELP}")
    add("--items", metavar="FILE", help="what `select --rule sample` wrote; needs --bank")
    add("--unparsed", choices=["wrong", "omit"], default="wrong", help="how to count such answers")
    add("--allow", action="append", choices=KINDS, default=[], help="judge without; repeatable")
    add_group_argument(parser)
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from nrmjax.tracking.findings import findings
    from nrmjax.tracking.page import page
    from nrmjax.tracking.series import track

    if args.output:
        check_folder(args.output)
    bank = open_bank(args.bank) if args.bank else None
    how = {"items": args.items, "unparsed": args.unparsed, "groups": groups_of(args)}
    data = _checkpoints(args, bank)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Incomplete: ")  # the findings say it
        table = track(data, bank=bank, allow=args.allow, **how)
    if args.output:
        with atomic(Path(args.output) / "track.html") as temporary:
            temporary.write_bytes(page(table).encode("utf-8", "replace"))
            write_csv(table, Path(args.output) / "track.csv")
    _print(table)
    for question, sentences in findings(table).items():
        console.say("\n".join(["", question, *sentences]))
    if args.output:
        console.note(f"Wrote track.csv and track.html to {args.output}")


def _checkpoints(args: argparse.Namespace, bank: Any) -> "Responses":
    """Under their logged names if those give an order, and otherwise under their paths'."""
    from nrmjax.tracking.order import has_order

    paths = [Path(given).expanduser().absolute() for given in args.inputs]
    if len(paths) == 1 and paths[0].is_dir():
        paths = [
            path
            for path in sorted(paths[0].iterdir())
            if any(map(str.isdigit, path.stem)) or path.is_dir()
        ]
    paths = [path for path in paths if not (args.output and path == Path(args.output).absolute())]
    names = {str(path): path.name if path.is_dir() else path.stem for path in paths}
    options = reading_options(args)
    with warnings.catch_warnings(record=True) as caught:
        data = _read(args, bank, options)
        named = data.n_llms > 1 and has_order(data.models.tolist())
        if (
            not named
            and len(names) > 1
            and "rename" not in options
            and has_order([*names.values()])
        ):
            console.note("The logs do not name the checkpoints by their steps, so their paths do.")
            caught.clear()
            data = _read(args, bank, options | {"rename": names})
    for warning in caught:
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
    return without_chosen_gaps(data, args.read_repeats)


def _read(args: argparse.Namespace, bank: Any, options: dict[str, Any]) -> "Responses":
    if bank is None:
        from nrmjax.readers.read import read

        return read(args.inputs, **{"tasks": "all", **options})
    from nrmjax.scoring.answers import read_answers

    return read_answers(bank.data, args.inputs, quiet=False, **options)


def _print(table: "pd.DataFrame") -> None:
    rows = table.to_dict("records")

    def shares(name: str) -> list[str]:
        return [console.number(row[name], ".1%") for row in rows]

    columns = {
        "checkpoint": [row["model"] for row in rows],
        "items": [f"{row['n_items']:,}" for row in rows],
        "accuracy": shares("accuracy"),
        "95% interval": [console.interval(row["low"], row["high"], ".1%") for row in rows],
        **{
            name: shares(f"{name}_accuracy")
            for name in ("estimated", "expected")
            if f"{name}_accuracy" in table
        },
        "change": [console.number(100 * row["difference"], "+.1f") for row in rows],
        "verdict": ["-", *(row["verdict"] for row in rows[1:])],
        "best": ["leads" if row["best"] else "could be" * row["could_be_best"] for row in rows],
    }
    console.table(columns, left=("checkpoint", "verdict", "best"))
