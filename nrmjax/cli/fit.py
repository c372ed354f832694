"""Rank LLMs and calibrate items. Writes fit.npz, leaderboard.csv, items.csv and report.html."""

import argparse
import fnmatch
import functools

from nrmjax.cli.groups import add_group_argument, groups_of
from nrmjax.cli.inputs import add_input_arguments, read_inputs
from nrmjax.cli.outputs import check_folder, publish
from nrmjax.cli.runtime import start_jax
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, some


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="folder to write")
    parser.add_argument(
        "--public", action="store_true", help="leave questions, keys and curves out of the report"
    )
    add = parser.add_argument_group("fitting").add_argument
    add(
        "--model",
        default="llm-nrm",
        help="llm-nrm; no-gate, no-sharpness, no-bias; bock, bock-hard; 1pl, 2pl, 3pl, 4pl, "
        "deep-irt, deep-irt-bounded, beta3-irt, psn-irt, sd-ir",
    )
    add(
        "--recipe",
        choices=["default", "paper"],
        default="default",
        help="paper: Eq. 15 by Adam for 2,500 steps, without standard errors",
    )
    add(
        "--tether",
        type=float,
        metavar="X",
        help="how firmly θ is held to right and wrong (default: 10 or more); 0 frees it",
    )
    add("--gate", choices=["auto", "open", "shut"], default="auto", help="the fallback gate")
    add(
        "--unparsed",
        choices=["wrong", "omit"],
        default="wrong",
        help="how to count answers that name no option (default: wrong)",
    )
    add("--choices-only", action="store_true", help="reduce probabilities to their top option")
    add("--abilities", choices=["benchmark"], help="add one ability per benchmark")
    add_group_argument(parser, "let these benchmarks share one ability")
    add("--start", metavar="OLD", help="start from this earlier fit, which is quicker")
    add("--anchor", metavar="OLD", help="keep the scale of this earlier fit, and report drift")
    add("--tolerance", type=float, help="in standard errors of θ (default 0.05)")
    add("--max-steps", type=int, metavar="N", help="stop here, converged or not")
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> None:
    check_folder(args.output)
    # The fit is made with and without the corrections, so they are applied later.
    data = read_inputs(argparse.Namespace(**{**vars(args), "read_corrections": None}))
    start_jax()
    from nrmjax.fitting.result import load
    from nrmjax.fitting.run import fit

    data = data.as_choices() if args.choices_only else data
    fit_to = functools.partial(
        fit,
        model=args.model,
        recipe=args.recipe,
        gate={"auto": None, "open": True, "shut": False}[args.gate],
        tether=args.tether,
        unparsed=args.unparsed,
        abilities=_abilities(groups_of(args), data) if args.group else args.abilities,
        start=args.start and load(args.start),
        anchor=args.anchor and load(args.anchor),
        tolerance=args.tolerance,
        max_steps=args.max_steps,
    )
    if args.read_corrections:
        from nrmjax.cli.corrections import run_corrected

        run_corrected(data, fit_to, args)
    else:
        publish(fit_to(data), args.output, public=args.public, inputs=args.inputs)


def _abilities(given: dict[str, list[str]], data: Responses) -> dict[str, str]:
    benchmarks, groups = sorted(set(data.benchmark.tolist())), {}
    for name, pattern in ((name, x) for name, patterns in given.items() for x in patterns):
        found = [pattern] if pattern in benchmarks else fnmatch.filter(benchmarks, pattern)
        if not found:
            raise InputError(
                f"--group {name}: no benchmark matches {pattern!r}. There are: {some(benchmarks)}."
            )
        for benchmark in found:
            if groups.setdefault(benchmark, name) != name:
                raise InputError(
                    f"--group {name}: {benchmark!r} is in {groups[benchmark]!r} already. "
                    "Put it in one group."
                )
    return groups
