"""Find wrong keys and other broken items, in responses or a saved fit. Writes the items, most
suspect first. Fill in the decision column and give the file back with --corrections."""

import argparse
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from nrmjax.cli import console
from nrmjax.cli.inputs import add_input_arguments, read_inputs, refuse_reading_flags
from nrmjax.cli.outputs import check_folder
from nrmjax.cli.runtime import start_jax
from nrmjax.cli.saved import is_fit
from nrmjax.errors import InputError, NrmjaxWarning
from nrmjax.files.writing import write_csv

if TYPE_CHECKING:
    from nrmjax.auditing.items import Audit

_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE.csv",
        help="the table to write; decisions and columns that you added to it are kept",
    )
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> None:
    output = Path(args.output)
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise InputError(f"{output}: the audit is a CSV file. Give a name that ends in .csv.")
    check_folder(str(output.parent))
    saved = len(args.inputs) == 1 and is_fit(args.inputs[0])
    if saved:
        refuse_reading_flags(args)
    data = None if saved else read_inputs(args)
    start_jax()
    from nrmjax.auditing.items import examine
    from nrmjax.auditing.measurement import reliability
    from nrmjax.fitting.result import load
    from nrmjax.fitting.run import fit
    from nrmjax.readers.corrections.review import earlier_review

    if data is None:
        result = load(args.inputs[0])
        earlier = earlier_review(output, result.responses)
    else:
        earlier = earlier_review(output, data)
        result = fit(data)
    result.warn_if_unconverged()
    found = examine(result)
    table = found.with_text()
    for title, cells in earlier.items():
        table[title] = [cells.get(i, "") for i in table.index]
    write_csv(table, output)
    console.say(result.headline() + "\n")
    _print_summary(found)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NrmjaxWarning)  # said above
        console.say(f"\n{reliability(result)}")
    count = len(earlier.get("decision", ()))
    kept = f", with the {count:,} decisions that it held" if count else ""
    console.note(
        f"Wrote {output}{kept}. Mark its decision column (keep, drop, a letter, or 'A or C'), then "
        "give it to any command as --corrections."
    )


def _print_summary(found: "Audit") -> None:
    table = found.table
    faults = {flag: len(reasons) for flag, fault, reasons in found.findings if fault and reasons}
    if faults:
        console.table(
            {
                "flag": list(faults),
                "items": [f"{n:,}" for n in faults.values()],
                "share": [f"{n / len(table):.1%}" for n in faults.values()],
            },
            left=("flag",),
        )
    else:
        console.say("No item is flagged as faulty.")
    if lesser := sum(len(reasons) for _, fault, reasons in found.findings if not fault):
        console.say(f"\nThe file also has {lesser:,} lesser flags: at most weak signs of a fault.")
    if found.caution:
        console.say(f"\n{found.caution}")
    if not (keyed := found.evidence.keyed).all():
        console.say(f"\n{(~keyed).sum():,} items are only scored, and have no key to doubt.")
    rows = table.loc[table["miskey_score"] > 0].head(_SHOWN).to_dict("records")
    if not rows:
        return
    console.say("\nMost suspect. Read them before changing a key: a hard item can look the same.\n")
    console.table(
        {
            "item": [row["item"] for row in rows],
            "benchmark": [row["benchmark"] for row in rows],
            "key": [row["key"] for row in rows],
            "suggested": [row["suggested_key"] for row in rows],
            "score": [f"{row['miskey_score']:+.2f}" for row in rows],
            "right": [f"{row['accuracy']:.0%}" for row in rows],
        },
        left=("item", "benchmark"),
    )
