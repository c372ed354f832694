"""Read logs or tables, and write them as one responses archive or one long table."""

import argparse
from pathlib import Path

from nrmjax.cli.console import note
from nrmjax.cli.inputs import add_input_arguments, read_inputs
from nrmjax.data.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="an archive (.npz) or a long table (.csv, .tsv, .jsonl, .parquet, .xlsx)",
    )


def run(args: argparse.Namespace) -> None:
    from nrmjax.readers.tables.write import suffix_of, write

    target = Path(args.output)
    sources = [Path(name) for name in (*args.inputs, args.read_key_file) if name]
    # An archive may grow in place; a user's table has columns that would be lost.
    if suffix_of(target) != ".npz" and target.resolve() in [path.resolve() for path in sources]:
        raise InputError(f"{target}: this is also an input. Write to another file.")
    write(read_inputs(args), target)
    note(f"Wrote {target}")
