"""What `check` and `verify` share: finding the baseline, asking an LLM, and giving the verdicts."""

import argparse
import dataclasses
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nrmjax.cli import console
from nrmjax.cli.asking import add_asking_arguments, asking_options
from nrmjax.cli.inputs import add_input_arguments, read_inputs
from nrmjax.comparing.asking import Plan, interview, names_of
from nrmjax.comparing.baseline import MARK, found_llms, renamed, unmark
from nrmjax.comparing.findings import Findings
from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError, NrmjaxWarning, some
from nrmjax.files.writing import atomic, ledger

_STATUS = {"pass": 0, "same": 0, "fail": 3, "changed": 3, "undecided": 4, "incomplete": 5}
_AS_THE_BASELINE = {"prompt": "prompt", "chat": "chat_template"}  # `collect`'s names, and the runs'
_BY_MODE = {"logprobs": "spelling", "choices": "max_tokens"}


def add_gate_arguments(parser: argparse.ArgumentParser, kinds: Sequence[str]) -> None:
    add = parser.add_argument
    add("--baseline", metavar="NAME", help="an LLM's name, or the path of its run or kept file")
    add("--allow", action="append", choices=kinds, default=[], help="judge without; repeatable")
    add("--json", metavar="FILE", help="write everything as JSON; - prints it")
    add("--markdown", metavar="FILE", help="write a comment for a pull request; - prints it")
    add = parser.add_argument_group("asking a candidate").add_argument
    add("--ask", nargs="+", metavar="QUESTIONS", help="put these to --model until it is judged")
    add("-o", "--output", metavar="FILE.npz", help="keep the answers, and resume if killed")
    add("--seed", type=int, metavar="N", help="decides the order of the questions (default: 0)")
    add("--max-items", type=int, metavar="N", help="ask no more than this many")
    add_asking_arguments(parser, required=False)
    add_input_arguments(parser)


def check_usage(args: argparse.Namespace, *more: str | None) -> None:
    """Refuse what cannot work, before anything is read or paid for. `more` are other outputs."""
    outputs = [path for path in (args.json, args.markdown, args.output, *more) if path]
    if len({Path(path).resolve() for path in outputs}) < len(outputs):
        raise InputError(f"Two outputs are the same, of {some(outputs)}. Give each its own file.")
    for path in outputs:
        ledger().check(path)
    given = asking_options(args)
    if args.ask and "model" not in given:
        raise InputError("--ask needs --model, and for an endpoint --url.")
    if not args.ask and (given or args.output or args.max_items is not None):
        name = next(iter(given), "output" if args.output else "max_items")
        raise InputError(f"--{name.replace('_', '-')} is for asking. Add --ask QUESTIONS.")


def read_runs(args: argparse.Namespace) -> "tuple[Responses, str, list[str]]":
    """The baseline and the candidates in one read, the baseline's name there, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        data, baseline = _read(args, apart=False)
        again = any(gap["kind"] in ("superseded", "merged") for gap in data.gaps)
        if again and len(args.inputs) > 1 and not args.read_repeats:
            console.note("An LLM answers the same items twice, so each input is read as its own.")
            caught.clear()
            data, baseline = _read(args, apart=True)
    for warning in caught:
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
    data = without_chosen_gaps(data, args.read_repeats)
    return data, baseline, [str(w.message) for w in caught if w.category is NrmjaxWarning]


def without_chosen_gaps(data: "Responses", repeats: str | None) -> "Responses":
    """Reruns that --repeats has settled leave nothing unjudged."""
    from nrmjax.comparing.obstacles import was_read

    def asked_for(gap: Any) -> bool:
        dropped = gap["kind"] == "superseded" and not was_read(gap, data)
        return {"pool": gap["kind"] == "merged", "latest": dropped}.get(repeats or "", False)

    return dataclasses.replace(data, gaps=tuple(gap for gap in data.gaps if not asked_for(gap)))


def _read(args: argparse.Namespace, *, apart: bool) -> "tuple[Responses, str]":
    """With `apart`, LLMs of one name in several inputs are named after those."""

    def read(inputs: list[str], marks: dict[str, str]) -> Responses:
        chosen = [old for old, _ in args.read_rename or ()]
        tags = {path: f" ({path})" for path in args.inputs if apart and path not in chosen}
        rename = [
            (str(Path(k).expanduser().absolute()), "{}" + v) for k, v in (tags | marks).items()
        ]
        flags = {"inputs": inputs, "read_rename": [*(args.read_rename or ()), *rename] or None}
        data = read_inputs(argparse.Namespace(**vars(args) | flags), tasks="all")
        names = found_llms(data)
        plain = {n: n.removesuffix(tag) for n in names for tag in tags.values() if n.endswith(tag)}
        times = Counter(plain.get(name, name) for name in names)
        return renamed(data, {old: new for old, new in plain.items() if times[new] == 1})

    name, failure = args.baseline, None
    if name and Path(name).expanduser().exists():
        try:
            return unmark(read([name, *args.inputs], {name: MARK}), name)
        except InputError as error:
            failure = error  # an LLM may be named after the folder of its weights
    try:
        data = read(args.inputs, {})
    except InputError as error:
        raise failure or error from None
    names = data.models.tolist()
    if name is None and len(names) == 1:
        return data, names[0]
    if name is None or name not in names:
        given = f"There is no LLM or file named {name!r}. " if name else ""
        raise failure or InputError(
            f"{given}Give --baseline one of the names {some(names, 10)}, or the path of a run."
        )
    return data, name


def ask(args: argparse.Namespace, plan: Plan, data: Responses) -> tuple[Responses, str]:
    """Put the plan's questions to --model. Gives the baseline with it, and the baseline's name."""
    from nrmjax.collectors.collect import collect
    from nrmjax.collectors.session import Interview
    from nrmjax.data.matching.find import find

    if len(names := found_llms(data)) > 1:
        raise InputError(f"With --ask, give the baseline alone. The inputs hold {some(names)}.")
    base, options, both = plan.base, asking_options(args), []
    if made := next((run for run in base.runs if run.get("tool") == "nrmjax"), None):
        mode = options.setdefault("mode", "choices" if "max_tokens" in made else "logprobs")
        same = _AS_THE_BASELINE | {_BY_MODE[mode]: _BY_MODE[mode]}
        options = {ours: made[field] for ours, field in same.items() if field in made} | options

    def conduct(available: Responses, put: Any) -> None:
        found, theirs = find(available, base), names_of(available, slice(None))
        places = zip(names_of(base, slice(None)), found.index.tolist(), plan.left, strict=True)
        wanted = {
            name: -1 if i in found.moves else k for i, (name, k, left) in enumerate(places) if left
        }
        absent = [" › ".join(name) for name, k in wanted.items() if k < 0]
        if len(absent) == len(wanted) or (absent and "missing" not in args.allow):
            raise InputError(
                f"{len(absent):,} of the baseline's {len(wanted):,} items are not among the "
                f"questions, with the same text, options and key: {some(absent, 3)}. Give the "
                "questions that it was made from, or judge without these with --allow missing."
            )

        def answer(items: list[tuple[str, str]]) -> list[Any]:
            given = iter(put([theirs[wanted[item]] for item in items if wanted[item] >= 0]))
            return [next(given) if wanted[item] >= 0 else MISSING for item in items]

        both.append(interview(plan, answer, str(available.models[0])))

    collect(args.ask, output=args.output, adaptive=Interview(conduct, plan.record), **options)
    return both[0], str(both[0].models[0])


def deliver(args: argparse.Namespace, findings: Findings) -> int:
    """Write and print the findings, and give the exit status."""
    for path, form in ((args.json, findings.json), (args.markdown, findings.markdown)):
        if path == "-":
            console.say(form())
        elif path:
            write_text(path, form())
    if "-" not in (args.json, args.markdown):
        for block in findings.blocks:
            if block.columns:
                console.table(block.columns, block.left)
                console.say()
            else:
                console.say("\n".join(block.lines) + "\n")
    return _STATUS[findings.verdict]


def write_text(path: str, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text + "\n", "utf-8", "replace")
