"""Did a quantisation, fine-tune or serving change hurt? A verdict on each candidate.

The exit status is 0 if every candidate passes, 3 if any fails, and otherwise 4: undecided.
"""

import argparse
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from nrmjax.cli import console
from nrmjax.cli.groups import add_group_argument, groups_of
from nrmjax.cli.inputs import add_input_arguments, read_inputs
from nrmjax.errors import InputError, NrmjaxWarning, some
from nrmjax.files.writing import atomic, ledger

if TYPE_CHECKING:
    from nrmjax.data.responses import Responses

_STATUS = {"pass": 0, "fail": 3, "undecided": 4}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--baseline", metavar="NAME", help="an LLM's name, or the path of its run or kept file")
    add(
        "--margin",
        type=float,
        default=1.0,
        metavar="POINTS",
        help="the loss that is accepted, in points of accuracy (default 1)",
    )
    add(
        "--measure",
        choices=["accuracy", "soft"],
        default="accuracy",
        help="soft uses the options' probabilities, and decides with fewer items",
    )
    add(
        "--unparsed",
        choices=["wrong", "omit"],
        default="wrong",
        help="how to count such answers (default: wrong)",
    )
    add(
        "--allow",
        action="append",
        choices=["missing", "protocol"],
        default=[],
        help="let a candidate pass that lacks items, or was run in another way; repeatable",
    )
    add_group_argument(parser)
    add("--top", type=int, default=10, metavar="N", help="rows in each list shown (default 10)")
    add("--json", metavar="FILE", help="write everything as JSON; - prints it")
    add("--markdown", metavar="FILE", help="write a comment for a pull request; - prints it")
    add("--save-baseline", metavar="FILE.npz", help="keep the baseline, with no question text")
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from nrmjax.comparing.baseline import keep
    from nrmjax.comparing.findings import Findings
    from nrmjax.comparing.verdicts import Rules, judge

    rules = Rules(args.margin, args.measure, args.unparsed, groups_of(args), args.allow)
    _check_outputs(args)
    with warnings.catch_warnings(record=True) as caught:
        data, baseline = _read(args)
    for warning in caught:
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
    only_keep = args.save_baseline and data.n_llms == 1 and not (args.json or args.markdown)
    outcomes = [] if only_keep else judge(data, baseline, rules)
    if args.save_baseline:
        keep(data, baseline, args.save_baseline)
        console.note(f"Kept the baseline in {args.save_baseline}")
    if not outcomes:
        return 0
    said = [str(warning.message) for warning in caught if warning.category is NrmjaxWarning]
    findings = Findings(baseline, rules, outcomes, said)
    forms = [(args.json, findings.json), (args.markdown, lambda: findings.markdown(args.top))]
    for path, form in forms:
        if path == "-":
            console.say(form())
        elif path:
            with atomic(path) as temporary:
                temporary.write_text(form() + "\n", "utf-8", "replace")
    if "-" not in (args.json, args.markdown):
        for block in findings.blocks(args.top):
            if block.columns:
                console.table(block.columns, block.left)
                console.say()
            else:
                console.say("\n".join(block.lines) + "\n")
    return _STATUS[findings.verdict]


def _check_outputs(args: argparse.Namespace) -> None:
    if args.top < 0:
        raise InputError(f"--top is {args.top}. Give a number of rows, from 0.")
    if args.save_baseline and not args.save_baseline.endswith(".npz"):
        raise InputError(f"{args.save_baseline}: a kept baseline is an .npz file. Name it so.")
    outputs = [path for path in (args.json, args.markdown, args.save_baseline) if path]
    if len({Path(path).resolve() for path in outputs}) < len(outputs):
        raise InputError(f"Two outputs are the same, of {some(outputs)}. Give each its own file.")
    for path in outputs:
        ledger().check(path)


def _read(args: argparse.Namespace) -> "tuple[Responses, str]":
    """The baseline and the candidates in one read, and the baseline's name there."""
    from nrmjax.comparing.baseline import MARK, unmark

    name, failure = args.baseline, None
    if name and Path(name).expanduser().exists():
        path = str(Path(name).expanduser().absolute())
        rename = [*(args.read_rename or ()), (path, "{}" + MARK)]
        both = vars(args) | {"inputs": [name, *args.inputs], "read_rename": rename}
        try:
            return unmark(read_inputs(argparse.Namespace(**both), tasks="all"), name)
        except InputError as error:
            failure = error  # an LLM may be named after the folder of its weights
    try:
        data = read_inputs(args, tasks="all")
    except InputError as error:
        raise failure or error from None
    names = data.models.tolist()
    if name is None and args.save_baseline and len(names) == 1:
        return data, names[0]
    if name is None or name not in names:
        given = f"There is no LLM or file named {name!r}. " if name else ""
        raise failure or InputError(
            f"{given}Give --baseline one of the names {some(names, 10)}, or the path of a run."
        )
    return data, name
