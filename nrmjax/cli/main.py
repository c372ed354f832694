"""The entry point: finds the command, runs it, and turns failures into messages."""

import argparse
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import nrmjax
from nrmjax.cli.console import note
from nrmjax.data.errors import InputError, NrmjaxWarning

# Each is a module of this package with `add_arguments(parser)` and `run(args)`. Only the chosen
# one is imported, and it imports JAX inside `run`.
COMMANDS = {
    "demo": "fit a simulated fleet, to see what nrmjax does",
    "convert": "read logs or tables into one responses file",
    "fit": "rank LLMs and calibrate items",
    "compare": "paired differences between two LLMs",
    "check": "did a change hurt? A verdict on each candidate against a baseline",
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


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {message}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 when done, 2 for bad input or usage, 1 otherwise."""
    args = _parse(sys.argv[1:] if argv is None else list(argv))
    if argv is None:
        # Unwind on `kill` as on Ctrl-C, so that temporary files are removed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with warnings.catch_warnings():
        warnings.simplefilter("default", NrmjaxWarning)
        warnings.showwarning = _show_warning
        try:
            return args.run(args) or 0
        except InputError as error:
            note(f"error: {error}")
            return 2
        except KeyboardInterrupt:
            note("interrupted; earlier results are untouched")
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except MemoryError:
            note("error: out of memory. Use fewer items, or choices in place of probabilities.")
        except Exception as error:
            if os.environ.get("NRMJAX_TRACEBACK"):
                raise
            note(f"error: {type(error).__name__}: {error} (NRMJAX_TRACEBACK=1 shows where)")
    return 1
