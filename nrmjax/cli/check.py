"""Did a quantisation, fine-tune or serving change hurt? A verdict on each candidate.

The exit status is 3 if any fails, else 5 if any could not be judged whole, else 4 if any is
undecided, else 0.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from nrmjax.cli import console, gate
from nrmjax.cli.groups import add_group_argument, groups_of
from nrmjax.comparing import obstacles
from nrmjax.comparing.asking import names_of
from nrmjax.comparing.baseline import alone, found_llms, keep
from nrmjax.comparing.findings import of_check
from nrmjax.comparing.verdicts import MEASURES, Rules, judge
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, some


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--margin",
        type=float,
        default=1.0,
        metavar="POINTS",
        help="the loss that is accepted, in points of accuracy (default 1)",
    )
    add(
        "--measure",
        choices=MEASURES,
        default="accuracy",
        help="soft uses the options' probabilities, and fails a run on fewer items",
    )
    add(
        "--unparsed",
        choices=["wrong", "omit"],
        default="wrong",
        help="how to count such answers (default: wrong)",
    )
    add_group_argument(parser)
    add("--top", type=int, default=10, metavar="N", help="rows in each list shown (default 10)")
    add("--save-baseline", metavar="FILE.npz", help="keep the baseline, with no question text")
    add("--next", metavar="FILE.json", help="write the next round of lm-eval's --samples")
    gate.add_gate_arguments(parser, obstacles.KINDS)


def run(args: argparse.Namespace) -> int:
    rules = Rules(args.margin, args.measure, args.unparsed, groups_of(args), args.allow)
    if args.top < 0:
        raise InputError(f"--top is {args.top}. Give a number of rows, from 0.")
    if args.save_baseline and not args.save_baseline.endswith(".npz"):
        raise InputError(f"{args.save_baseline}: a kept baseline is an .npz file. Name it so.")
    gate.check_usage(args, args.save_baseline, args.next)
    if args.next and args.baseline:  # before the first round, the candidate's folder is empty
        args.inputs = [p for p in args.inputs if not Path(p).is_dir() or any(Path(p).iterdir())]
    data, baseline, warnings = gate.read_runs(args)
    base, names = alone(data, baseline), found_llms(data)
    if args.next and (len(names) > 2 or args.ask):
        raise InputError(f"--next serves one candidate, without --ask. There are {some(names)}.")
    seed = 0 if args.next and args.seed is None else args.seed
    if args.save_baseline:
        _keep(base, rules, args.save_baseline)
    if args.ask:
        data, baseline = gate.ask(args, rules.plan(base, seed or 0, args.max_items), data)
    elif len(names) == 1 and args.next:
        _write_round(base, names_of(base, rules.plan(base, seed or 0).upcoming), args.next)
        return 5
    elif len(names) == 1 and args.save_baseline and not (args.json or args.markdown):
        return 0
    outcomes = judge(data, baseline, rules, seed)
    if args.next:
        _write_round(base, outcomes[0].upcoming, args.next)
    return gate.deliver(args, of_check(baseline, rules, outcomes, warnings, args.top))


def _keep(base: Responses, rules: Rules, path: str) -> None:
    """A kept file holds no gaps and no failed requests, so they are settled first."""
    found = (
        *obstacles.unread(base, base.models.tolist()),
        *obstacles.unpaired(base.subset(llms=[0, 0])),
    )
    if barring := [str(obstacle) for obstacle in found if obstacle.kind not in rules.allow]:
        raise InputError(f"The baseline is not whole, so it is not kept. {' '.join(barring)}")
    keep(base, path)
    console.note(f"Kept the baseline in {path}")


def _write_round(base: Responses, items: Sequence[tuple[str, str]], path: str) -> None:
    """The file holds {} once there is nothing more to ask."""
    import pandas as pd

    from nrmjax.scoring.selection.export import lm_eval_samples

    by_task = lm_eval_samples(
        base, pd.DataFrame(items, columns=["benchmark", "item"]), Path(path)
    ).by_task
    gate.write_text(path, json.dumps(by_task))
    if items:
        console.note(
            f"Next, ask {len(items):,} items: --samples {path} --tasks {','.join(by_task)}"
        )
