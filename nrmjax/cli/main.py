"""The entry point: finds the command, runs it, and turns failures into messages."""

import argparse
import contextlib
import errno
import importlib
import os
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nrmjax
from nrmjax.cli import runtime
from nrmjax.cli.console import allow_any_text, note
from nrmjax.errors import InputError, NrmjaxWarning
from nrmjax.files.writing import Ledger, file_identity, keeping

# Each is a module of this package with `add_arguments(parser)` and `run(args)`. Only the chosen
# one is imported, and it imports JAX inside `run`, which may return an exit status.
COMMANDS = {
    "demo": "fit a simulated fleet, to see what nrmjax does",
    "convert": "read logs or tables into one responses file",
    "fit": "rank LLMs and calibrate items",
    "compare": "paired differences between two LLMs",
    "check": "did a change hurt? A verdict on each candidate against a baseline",
    "verify": "is it the same model? A verdict on each candidate against a baseline",
    "track": "follow a training run, and say which checkpoint is the best",
    "report": "write the HTML report of a saved fit",
    "sample": "draw from the posterior with NUTS",
    "score": "place new LLMs on the scale of a saved fit",
    "select": "choose a short test from a saved fit",
    "collect": "ask an LLM for its answers",
    "audit": "find wrong keys and other broken items",
    "reproduce": "the paper's tables and figures, on your data",
    "arena": "rank agreement with Arena ratings",
}


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nrmjax", description="Measure LLMs by which answers they choose."
    )
    parser.add_argument("--version", action="version", version=f"nrmjax {nrmjax.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, allow_abbrev=False)
        if name in argv[:1]:
            module = importlib.import_module(f"nrmjax.cli.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(argv or ["--help"])


def _protect_named_files(args: argparse.Namespace, book: Ledger) -> None:
    """Protect the inputs that arguments name. The readers add those that they find in folders.

    No list says which flags name inputs. One argument must name each output, or else `-o` its
    folder; so a file is an input as well if another argument names it too.
    """
    # --start only saves time, so the fit that it names may be brought up to date.
    given = {name: value for name, value in vars(args).items() if name not in ("output", "start")}
    named = [
        (name, Path(os.path.expanduser(word)))  # noqa: PTH111  (this form never raises)
        for name, value in given.items()
        for word in (value if isinstance(value, list) else [value])
        if isinstance(word, str | Path)
    ]
    output = Path(args.output) if getattr(args, "output", None) else None
    mentions = Counter(file_identity(path) for _, path in named)
    mentions.update(set(map(file_identity, [output, *output.glob("*")] if output else [])))
    for name, path in named:
        if mentions[file_identity(path)] > 1:
            book.protect(path)
        # A folder stands for its fit, unless it holds responses that are fitted in place.
        if not (name == "inputs" and output and file_identity(output) == file_identity(path)):
            book.protect(path / "fit.npz")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if not runtime.heal_cache(str(message)):
        note(f"warning: {message}")


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory. Use fewer items, or choices in place of probabilities."
    if isinstance(error, OSError) and error.filename:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "Free some space, or write somewhere else." if full else "Check the path."
        return f"{error.filename}: {error.strerror}. {fix}"
    if isinstance(error, ConnectionError):
        return str(error)
    return f"{type(error).__name__}: {error} (NRMJAX_TRACEBACK=1 shows where)"


def _run(argv: Sequence[str] | None, book: Ledger) -> int:
    try:
        args = _parse(sys.argv[1:] if argv is None else list(argv))
        _protect_named_files(args, book)
        return args.run(args) or 0
    except InputError as error:
        note(f"error: {error}")
        return 2
    except BrokenPipeError:
        pass
    except Exception as error:
        if os.environ.get("NRMJAX_TRACEBACK"):
            raise
        note(f"error: {_describe(error)}")
        if argv is None and isinstance(error, OSError) and error.filename:
            os._exit(1)  # a writer that has failed would fail again, or crash, as it is freed
    return 1


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    Without `argv` this is the process's own command line, and a signal ends the process.
    """
    book = Ledger()
    signals = runtime.stopping_on_signals(book) if argv is None else contextlib.nullcontext()
    try:
        with signals, keeping(book), warnings.catch_warnings():
            allow_any_text()
            warnings.simplefilter("default", NrmjaxWarning)
            warnings.filterwarnings("always", runtime.CACHE_FAULT)
            warnings.showwarning = _show_warning
            return _run(argv, book)
    except KeyboardInterrupt:
        note(runtime.interrupted(book))
        return 1
