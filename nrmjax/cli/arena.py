"""Spearman's correlation of θ and of accuracy with Arena ratings, and their paired difference."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nrmjax.cli.console import say, table
from nrmjax.errors import InputError, warn
from nrmjax.files.writing import write_csv

if TYPE_CHECKING:
    from nrmjax.studies.arena.agreement import Agreement

_IN_A_FOLDER = ("fit.npz", "posterior.nc", "leaderboard.csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("fit", metavar="FIT", help="fit.npz, leaderboard.csv, posterior.nc, or their folder")
    add("ratings", metavar="RATINGS", help="an Arena table, exported or pasted")
    add("--names", metavar="MAP", help="a table with columns model and arena_model")
    add("--resamples", type=int, default=10_000, metavar="N", help="default: 10000")
    add(
        "--item-resamples",
        type=int,
        default=0,
        metavar="N",
        help="also refit on N resamples of the items",
    )
    add("-o", "--output", metavar="FILE", help="write each resample's correlations as CSV")
    add("--seed", type=int, default=0, help="fixes the resamples (default: 0)")


def _posterior(path: Path) -> Any:
    from nrmjax.sampling.posterior.file import opened

    try:
        with opened(path) as tree:
            attrs, theta = tree["posterior"].attrs, tree["posterior"].to_dataset()["theta"].load()
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{path}: no posterior of theta can be read ({error}). Give the file that "
            "`nrmjax sample` wrote."
        ) from None
    if "format_version" in attrs:
        from nrmjax.sampling.posterior.summary import posterior_summary

        if not (summary := posterior_summary(path)).converged:
            warn(f"{path}: these chains did not converge, so their θ may be wrong. Sample again.")
        return summary.draws
    return theta


def _scores(path: Path) -> Any:
    if path.is_dir():
        found = [path / name for name in _IN_A_FOLDER if (path / name).exists()]
        if not found:
            raise InputError(f"{path}: it holds no fit.npz. Give the folder that `fit` wrote.")
        path = found[0]
    if path.suffix.lower() == ".nc":
        return _posterior(path)
    if path.suffix.lower() != ".npz":
        from nrmjax.readers.ratings import read_leaderboard

        return read_leaderboard(path)
    from nrmjax.fitting.result import load

    return load(path)


def _show(result: "Agreement") -> None:
    pairs = result.differences
    say(f"Spearman's correlation with the ratings, on {result.n} LLMs\n")
    rows = [
        *result.table.itertuples(),
        *((f"{a} - {b}", *figures) for a, b, *figures in pairs.itertuples(index=False)),
    ]
    table(
        {
            "measurement": [row[0] for row in rows],
            "spearman": [f"{row[1]:.3f}" for row in rows],
            "sd": [f"{row[2]:.3f}" for row in rows],
            "95% interval": [f"{row[3]:.3f} to {row[4]:.3f}" for row in rows],
        },
        left=["measurement"],
    )
    for a, b, _, _, low, high in pairs.itertuples(index=False):
        if low <= 0 <= high:
            say(f"\nThe difference between {a} and {b} is within the bootstrap's noise.")
        else:
            say(f"\nOn these LLMs, {a if low > 0 else b} agrees better with the ratings.")
    counts = result.matches["match"].value_counts()
    say("Names matched: " + ", ".join(f"{count} {how}" for how, count in counts.items()))
    if result.unmatched:
        say(f"\n{len(result.unmatched)} unmatched. To use a similar name, put it in --names.\n")
        columns = {
            "model": list(result.unmatched),
            "similar names": ["; ".join(near) for near in result.unmatched.values()],
        }
        table(columns, left=list(columns))


def run(args: argparse.Namespace) -> None:
    from nrmjax.studies.arena.agreement import rank_agreement

    how = {"names": args.names, "n_resamples": args.resamples, "seed": args.seed}
    scores = _scores(Path(args.fit))
    result = rank_agreement(scores, args.ratings, item_resamples=args.item_resamples, **how)
    _show(result)
    if args.output:
        write_csv(result.replicates, args.output)
