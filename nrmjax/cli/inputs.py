"""The arguments shared by every command that reads responses."""

import argparse
from typing import TYPE_CHECKING, Any

from nrmjax.errors import InputError

if TYPE_CHECKING:
    from nrmjax.data.responses import Responses


def _role(text: str) -> tuple[str, str]:
    role, equals, name = text.partition("=")
    if not role or not equals:
        raise argparse.ArgumentTypeError(f"write ROLE=NAME, not {text!r}")
    return role, name


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = text.rpartition("=")  # paths and logged names may hold "="
    if not old or not new:
        raise argparse.ArgumentTypeError(f"write OLD=NEW, not {text!r}")
    return old, new


# Each flag's settings. Its value goes to the keyword of `read` named by `dest`, or by the flag.
_FLAGS: dict[str, dict[str, Any]] = {
    "--key-file": {"metavar": "FILE", "help": "a table of item and key, for answers without keys"},
    "--column": {
        "dest": "columns",
        "type": _role,
        "metavar": "ROLE=NAME",
        "help": "a table's column for model, item, key, choice, correct, benchmark, options…; NAME "
        "may be meta.subject, a,b,c or {model}_answer; repeatable",
    },
    "--layout": {
        "choices": ("long", "llm-rows", "item-rows"),
        "help": "a table's layout, where its header does not tell",
    },
    "--records": {"metavar": "KEY", "help": "where a JSON file's records are, as in data.{model}"},
    "--path-pattern": {
        "metavar": "PATTERN",
        "help": "take names from the files' paths, as in {model}/{benchmark}.csv",
    },
    "--count-from": {
        "type": int,
        "choices": (0, 1),
        "help": "what numbered options count from, where the data cannot tell",
    },
    "--choices-from": {
        "type": int,
        "choices": (0, 1),
        "help": "what a table's numbered choices count from, if not as its keys do",
    },
    "--n-options": {"type": int, "metavar": "K", "help": "the option count, where none is given"},
    "--rename": {
        "action": "append",
        "type": _renaming,
        "metavar": "OLD=NEW",
        "help": "name an LLM; OLD is its logged name, or its runs' file or folder; repeatable",
    },
    "--reading": {
        "choices": ("auto", "raw", "normalized", "choice"),
        "help": "how scores of option text are read (default: as the task's headline metric)",
    },
    "--filter": {"metavar": "NAME", "help": "the lm-eval filter or Inspect scorer to follow"},
    "--tasks": {
        "choices": ("choice", "all"),
        "help": "multiple choice only, or all tasks scored right or wrong, or from 0 to 1",
    },
    "--metric": {"metavar": "NAME", "help": "what scores those tasks (default: their headline)"},
    "--trust": {
        "choices": ("answers", "verdicts"),
        "help": "which count, where a log's own verdicts differ from its answers as we read them",
    },
    "--repeats": {
        "choices": ("latest", "pool", "error"),
        "help": "if an LLM answers an item in several runs (default: latest)",
    },
    "--keep-shared": {"action": "store_true", "help": "keep questions that two benchmarks share"},
    "--for": {
        "dest": "per_input",
        "action": "append",
        "type": lambda path: (path, {}),
        "metavar": "PATH",
        "help": "the flags after it, from --key-file to --n-options, --filter, --metric and "
        "--trust, apply only to this file, folder or glob; repeatable",
    },
    "--corrections": {"metavar": "FILE", "help": "an audit file with its decisions filled in"},
    "--no-text": {"dest": "text", "action": "store_false", "help": "drop the questions' text"},
}
_SCOPED = (
    *list(_FLAGS)[: list(_FLAGS).index("--n-options") + 1],
    "--filter",
    "--metric",
    "--trust",
)


def _keyword(flag: str) -> str:
    return _FLAGS[flag].get("dest", flag[2:].replace("-", "_"))


class _PerInput(argparse.Action):
    """Stores a flag's value for the path of the last --for, or before any, for all inputs."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        scopes = namespace.read_per_input
        settings, name = (scopes[-1][1], self.dest[5:]) if scopes else (vars(namespace), self.dest)
        pair = isinstance(values, tuple)
        settings[name] = {**(settings.get(name) or {}), values[0]: values[1]} if pair else values


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="logs, tables or archives: files, folders, globs"
    )
    group = parser.add_argument_group("reading")
    for flag, settings in _FLAGS.items():
        settings = {**settings, "dest": f"read_{_keyword(flag)}", "default": None}
        if flag in _SCOPED:
            settings["action"] = _PerInput
        group.add_argument(flag, **settings)


def refuse_reading_flags(args: argparse.Namespace) -> None:
    """For an input that is a saved fit, whose responses are read already."""
    if given := [flag for flag in _FLAGS if getattr(args, f"read_{_keyword(flag)}") is not None]:
        raise InputError(
            f"{args.inputs[0]}: a saved fit fixes its responses, so {given[0]} cannot apply. Drop "
            "it, or give the responses in the fit's place."
        )


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `read` that the flags give."""
    given = {name: getattr(args, f"read_{name}") for name in map(_keyword, _FLAGS)}
    options: dict[str, Any] = {
        name: dict(value) if isinstance(value, list) else value
        for name, value in given.items()
        if value is not None
    }
    if len(options.get("per_input", ())) < len(args.read_per_input or ()):
        raise InputError("--for names one path twice. Give all its flags after one --for.")
    return options


def read_inputs(args: argparse.Namespace, tasks: str = "choice") -> "Responses":
    """Read the inputs, and print the account to standard error. `tasks` is --tasks' default."""
    from nrmjax.readers.read import read

    return read(args.inputs, **{"tasks": tasks, **reading_options(args)})
