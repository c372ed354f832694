"""Paired differences between two LLMs, with 95% intervals.

Given a saved fit, the table that `nrmjax score` wrote, or logs and --bank, it also compares θ.
"""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nrmjax.cli import console
from nrmjax.cli.groups import add_group_argument, groups_of
from nrmjax.cli.inputs import (
    add_input_arguments,
    read_inputs,
    reading_options,
    refuse_reading_flags,
)
from nrmjax.cli.saved import is_fit
from nrmjax.cli.score import open_bank
from nrmjax.errors import InputError, some

if TYPE_CHECKING:
    import pandas as pd

_MEASURES = ("theta", "expected_accuracy", "estimated_accuracy")
_NUMBERS = {name + suffix for name in _MEASURES for suffix in ("", "_se")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--models",
        nargs=2,
        metavar=("A", "B"),
        help="their names; not needed if there are only two",
    )
    parser.add_argument("--unparsed", choices=["omit", "wrong"], help="how to count such answers")
    parser.add_argument("--bank", metavar="FIT", help="score the inputs against this fit or bank")
    add_group_argument(parser)
    add_input_arguments(parser)


def _read_scores(path: Path) -> "pd.DataFrame | None":
    """The table that `score` wrote, perhaps saved again by a spreadsheet; None for other files."""
    import pandas as pd

    from nrmjax.files.records import read_records
    from nrmjax.files.rows import number

    if not path.is_file() or path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return None
    with path.open("rb") as file:
        if not re.search(rb"(?i)theta.?se", file.read(4096).replace(b"\0", b"")):
            return None
    rows = []
    for place, given in read_records(path, ("theta_se",)).rows:
        text = {name: str(value or "").strip() for name, value in given.items()}
        row: dict[str, Any] = {k: text[k] for k in ("model", "flags", "pairing") if k in text}
        row["new"] = text.get("new", "").lower() not in ("false", "0")
        for name in text.keys() & _NUMBERS:
            if (value := number(text[name])) is None:
                raise InputError(f"{place}: {name} is {text[name]!r}, not a plain number.")
            row[name] = value
        for name in ("n_items", "n_bank_items"):
            row[name] = int(re.sub(r"[.,]0{1,2}$|\D", "", text.get(name, "")) or 0)
        rows.append(row)
    return pd.DataFrame(rows)


def run(args: argparse.Namespace) -> None:
    from nrmjax.tracking.pairs import compare

    only = Path(args.inputs[0]) if len(args.inputs) == 1 else None
    bank = open_bank(args.bank) if args.bank else None
    if only and (scores := _read_scores(only)) is not None:
        if "model" not in scores:
            raise InputError(
                f"{only}: there is no column 'model'. Give the table as `score` wrote it."
            )
        refuse_reading_flags(args)
        source, names = scores, scores["model"].tolist()
    elif only and is_fit(only):
        from nrmjax.fitting.result import load

        refuse_reading_flags(args)
        source = load(args.inputs[0])
        names = source.responses.models.tolist()
    elif bank is not None:
        from nrmjax.scoring.answers import read_answers

        source = read_answers(bank.data, args.inputs, quiet=False, **reading_options(args))
        names = source.models.tolist()
    else:
        source = read_inputs(args)
        names = source.models.tolist()
    if args.models is None and len(names) != 2:
        raise InputError(
            f"Name two LLMs with --models A B. There are {some(names, 10)}. If two runs bear one "
            "name, give --rename PATH=NAME."
        )
    a, b = args.models or names
    table = compare(source, a, b, unparsed=args.unparsed, bank=bank, groups=groups_of(args))
    rows = table.to_dict("records")
    console.say(f"A = {a}\nB = {b}\n")
    console.table(
        {
            "benchmark": [row["benchmark"] for row in rows],
            "measure": [row["measure"] for row in rows],
            "A": [console.number(row["a"], ".3f") for row in rows],
            "B": [console.number(row["b"], ".3f") for row in rows],
            "A - B": [console.number(row["difference"], "+.3f") for row in rows],
            "95% interval": [console.interval(row["low"], row["high"], "+.3f") for row in rows],
            "items": [f"{row['n_items']:,}" for row in rows],
            "difference": [row["verdict"] for row in rows],
        },
        left=("benchmark", "measure", "difference"),
    )
    if parts := len({row["benchmark"] for row in rows if row["kind"] != "overall"}):
        console.say(
            f"\nThe {parts:,} parts are listed where A does worst first. Their verdicts are "
            "corrected for their number, and their intervals are not."
        )
