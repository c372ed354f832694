"""Place new LLMs on the scale of a fit or a bank, from their answers to any of its items."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from nrmjax.cli import console
from nrmjax.cli.inputs import add_input_arguments, reading_options
from nrmjax.cli.runtime import start_jax
from nrmjax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from nrmjax.scoring.bank import Bank

BANK_HELP = "what `nrmjax fit` wrote, a saved bank, or mmlu-pro for the bank that ships"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help=BANK_HELP)
    parser.add_argument("-o", "--output", metavar="FILE.csv", help="the table to write")
    parser.add_argument(
        "--observation",
        choices=["full", "correctness", "wrong"],
        default="full",
        help="use whole answers, right or wrong alone, or only which distractors were chosen",
    )
    parser.add_argument("--fleet", action="store_true", help="rank together with the fleet's rows")
    parser.add_argument(
        "--items", metavar="FILE", help="what `select --rule sample` wrote; adds estimated_accuracy"
    )
    add_input_arguments(parser)


def open_bank(source: str) -> "Bank":
    start_jax()
    from nrmjax.scoring.bank import Bank

    return Bank.load(source)


def check_output(output: str | None, suffix: str, inputs: list[str]) -> None:
    """Refuse, before any work, to write another kind of file or over an input."""
    if output is None:
        return
    if Path(output).suffix.lower() != suffix or Path(output).is_dir():
        raise InputError(f"{output}: name a file FILE{suffix} to write.")
    if Path(output).resolve() in {Path(given).resolve() for given in inputs}:
        raise InputError(f"{output}: this is also an input. Choose another name for the output.")


def print_scores(rows: "pd.DataFrame") -> None:
    records = rows.astype(dict.fromkeys(("rank", "rank_low", "rank_high"), float)).to_dict(
        "records"
    )

    def each(name: str, style: str) -> list[str]:
        return [console.number(row.get(name, float("nan")), style) for row in records]

    ranges = zip(each("rank_low", ".0f"), each("rank_high", ".0f"), strict=True)
    columns = {
        "rank": each("rank", ".0f"),
        "range": [low if low == high else f"{low}-{high}" for low, high in ranges],
        "model": [("* " if row.get("new") else "") + row["model"] for row in records],
        "theta": each("theta", "+.2f"),
        "95% interval": [
            console.interval(r["theta_low"], r["theta_high"], "+.2f") for r in records
        ],
        "items": each("n_items", ",.0f"),
        "right": each("accuracy", ".1%"),
    }
    if "estimated_accuracy" in rows:
        pairs = zip(*(each(f"estimated_accuracy{x}", ".1%") for x in ("", "_se")), strict=True)
        columns["estimated (se)"] = [f"{share} ({se})" for share, se in pairs]
    ends = zip(*(each(f"expected_accuracy{x}", ".1%") for x in ("", "_low", "_high")), strict=True)
    columns["expected [95%]"] = [
        x if low == "-" else f"{x} [{low}, {high}]" for x, low, high in ends
    ]
    if any(row["flags"] for row in records):
        columns["flags"] = [row["flags"] for row in records]
    console.table(columns, left=("model", "flags"))
    legend = "expected: accuracy on the whole bank, as the items' curves predict it."
    if "estimated_accuracy" in rows:
        legend += "\nestimated: the same from the random sample, unbiased for any LLM."
    console.say(f"\n{legend}")


def run(args: argparse.Namespace) -> None:
    check_output(args.output, ".csv", [*args.inputs, *filter(None, [args.items])])
    bank = open_bank(args.fit)
    from nrmjax.files.writing import write_csv
    from nrmjax.scoring.answers import read_answers
    from nrmjax.scoring.scores import score

    new = read_answers(bank.data, args.inputs, quiet=False, **reading_options(args))
    rows = score(bank, new, observation=args.observation, fleet=args.fleet, items=args.items)
    if args.output:
        write_csv(rows, args.output)
    console.say(f"{bank.headline()}\n")
    print_scores(rows)
    if args.output:
        console.note(f"Wrote {args.output}")
