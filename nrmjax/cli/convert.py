"""Read logs or tables, and write them as one responses archive or one long table."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from nrmjax.cli.console import note
from nrmjax.cli.inputs import add_input_arguments, read_inputs
from nrmjax.errors import InputError
from nrmjax.files.writing import ledger

if TYPE_CHECKING:
    from nrmjax.data.responses import Responses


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
    if suffix_of(target) != ".npz":
        ledger().check(target)
    data = read_inputs(args)
    if suffix_of(target) == ".npz" and _only_grows(target, data):
        ledger().release(target)
    write(data, target)
    note(f"Wrote {target}")


def _only_grows(archive: Path, new: "Responses") -> bool:
    """Whether every answer, key and text of this archive is in `new` as it was."""
    import numpy as np

    from nrmjax.data.responses import MISSING, load_archive

    try:
        old = load_archive(archive)
        llms = {name: j for j, name in enumerate(new.models)}
        items = {name: i for i, name in enumerate(zip(new.benchmark, new.items, strict=True))}
        rows = [llms[name] for name in old.models]
        columns = [items[name] for name in zip(old.benchmark, old.items, strict=True)]
    except (InputError, KeyError):
        return False
    cells, had = np.ix_(rows, columns), old.has_probs
    if old.probs is not None and had.any():
        width = old.probs.shape[2]
        if new.probs is None or not np.allclose(
            new.probs[cells][had][:, :width], old.probs[had], atol=1e-6
        ):
            return False
    return (
        bool(((new.choice[cells] == old.choice) | (old.choice == MISSING)).all())
        and np.array_equal(new.key[columns], old.key)
        and {name for name, texts in old.item_info.items() if any(texts)} <= new.item_info.keys()
    )
