"""Writing and printing a fit."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from nrmjax.cli import console
from nrmjax.cli.runtime import release_memory
from nrmjax.errors import InputError, NrmjaxWarning
from nrmjax.files.writing import atomic, naming, write_csv

if TYPE_CHECKING:
    import pandas as pd

    from nrmjax.fitting.result import Fit

# The tables that only some fits write, and how each begins.
_OCCASIONAL = {"abilities.csv": b"model,group,ability,", "changes.csv": b"model,rank_before,"}


def check_folder(folder: str) -> None:
    """Refuse a folder that cannot be written, before any work is done."""
    path = Path(folder).absolute()
    existing = next(place for place in (path, *path.parents) if place.exists())
    if not existing.is_dir():
        raise InputError(f"{existing}: this is a file. Give a folder after -o.")
    if not os.access(existing, os.W_OK):
        raise InputError(f"{existing}: cannot write here. Choose another folder after -o.")


def publish(
    fit: "Fit",
    folder: str,
    *,
    public: bool = False,
    inputs: Sequence[str] = (),
    changes: "pd.DataFrame | None" = None,
) -> None:
    """Write every file before replacing any, then print the leaderboard."""
    from nrmjax.report.page import write_report

    release_memory()
    if len(inputs) == 1 and Path(inputs[0]).exists():
        name = Path(inputs[0]).resolve().name
        fit = dataclasses.replace(fit, settings={**fit.settings, "source": name})
    several = getattr(fit.model, "offsets", None) is not None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NrmjaxWarning)  # `fit` has said it already
        board = fit.leaderboard()
        tables = {
            "leaderboard.csv": board,
            "items.csv": fit.items(),
            "abilities.csv": fit.abilities() if several else None,
            "changes.csv": changes,
        }
        writers = {
            "fit.npz": fit.save,
            **{k: functools.partial(write_csv, v) for k, v in tables.items() if v is not None},
            "report.html": functools.partial(write_report, fit, public=public),
        }
        _write_together({Path(folder) / name: write for name, write in writers.items()})
    for name in _OCCASIONAL.keys() - writers.keys():
        _remove_stale(Path(folder) / name)
    console.say(fit.headline() + "\n")
    print_leaderboard(board)
    for topic, name in (("link", "summary"), ("abilities", "verdict"), ("anchor", "summary")):
        if sentence := (fit.settings.get(topic) or {}).get(name):
            console.say(f"\n{sentence}")
    console.note(f"Wrote {', '.join(writers)} to {folder}")
    if public:
        console.note("Only report.html is public: fit.npz and items.csv hold the keys.")


def _write_together(writers: dict[Path, Callable[[Path], None]]) -> None:
    """The last is the slowest, and is written here while a second thread writes the others."""

    def write(path: Path) -> None:
        with naming(path):
            writers[path](partial[path])

    with contextlib.ExitStack() as stack:
        partial = {path: stack.enter_context(atomic(path)) for path in writers}
        *quick, slowest = writers
        others = stack.enter_context(ThreadPoolExecutor(1)).map(write, quick)
        write(slowest)
        list(others)


def _remove_stale(path: Path) -> None:
    """A table left by an earlier fit would pass for part of this one."""
    with contextlib.suppress(OSError):
        with path.open("rb") as stream:
            ours = stream.read(100).startswith(_OCCASIONAL[path.name])
        if ours:
            path.unlink()


def print_leaderboard(board: "pd.DataFrame") -> None:
    from nrmjax.fitting.display import TEXT, shown_columns

    console.table(shown_columns(board), left=TEXT)
