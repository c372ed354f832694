"""Run the paper's studies on your responses. Writes results.md, CSV tables and figures.

Finished fits are kept in DIR/parts, so the same command resumes a run that was stopped.
"""

import argparse
import textwrap
from pathlib import Path

from nrmjax.cli import console
from nrmjax.cli.inputs import add_input_arguments, read_inputs
from nrmjax.cli.outputs import check_folder
from nrmjax.cli.runtime import start_jax
from nrmjax.errors import InputError
from nrmjax.studies import STUDIES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="folder to write")
    add = parser.add_argument_group("studies").add_argument
    add(
        "--only",
        action="append",
        choices=STUDIES,
        metavar="STUDY",
        help=f"{', '.join(STUDIES)}; repeatable",
    )
    add("--quick", action="store_true", help="a sample of the items and 3 folds: a few minutes")
    add("--arena", metavar="RATINGS", help="an Arena table, for Table 2")
    add("--names", metavar="MAP", help="a table with columns model and arena_model")
    add("--dates", metavar="FILE", help="a table with columns benchmark and date, for Figure 2b")
    add("--item", action="append", metavar="[BENCHMARK/]ID", help="for Figure 1; repeatable")
    add("--max-folds", type=int, metavar="N", help="run only the first N folds")
    add("--seed", type=int, default=0, help="fixes folds, samples and resamples (default: 0)")
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> None:
    for fine, problem in (
        (args.seed >= 0, "--seed must be 0 or more"),
        (args.max_folds is None or args.max_folds >= 1, "--max-folds must be 1 or more"),
        (args.arena or not args.names, "--names maps LLMs to ratings, so give --arena too"),
    ):
        if not fine:
            raise InputError(f"{problem}.")
    check_folder(args.output)
    data = read_inputs(args)
    start_jax()
    from nrmjax.readers.ratings import read_name_map, read_ratings
    from nrmjax.studies.inputs import find_item, read_dates
    from nrmjax.studies.run import QUICK_FOLDS, quick_items, run_studies
    from nrmjax.studies.study import Study

    items = [find_item(data, name) for name in args.item or ()]
    dates = read_dates(args.dates, data) if args.dates else None
    if args.quick:
        kept = quick_items(data, args.seed, items)
        console.note(f"Quick: {len(kept):,} of {data.n_items:,} items, and {QUICK_FOLDS} folds")
        data, items = data.subset(items=kept), kept.searchsorted(items).tolist()
    study = Study(
        data,
        Path(args.output),
        seed=args.seed,
        folds=QUICK_FOLDS if args.quick else Study.folds,
        max_folds=args.max_folds,
        ratings=read_ratings(args.arena) if args.arena else None,
        names=read_name_map(args.names) if args.names else None,
        dates=dates,
        items=tuple(items),
        log=lambda part: console.note(f"Fitting {part}"),
    )
    for heading, result in run_studies(study, args.only or list(STUDIES)):
        text = result if isinstance(result, str) else result.caption
        console.say(f"{heading}\n{textwrap.fill(text, 100)}\n")
        if not isinstance(result, str):
            columns = {str(name): result.shown[name].tolist() for name in result.shown}
            console.table(columns, left=list(columns)[:1])
            console.say()
    console.note(f"Wrote results.md, with its tables and figures, to {args.output}")
