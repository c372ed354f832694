"""Choose a short test from a fit or a bank, and print the commands that give and score it."""

import argparse
import json
import shlex
from pathlib import Path

from nrmjax.cli import console
from nrmjax.cli.runtime import start_jax
from nrmjax.cli.score import BANK_HELP, check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("fit", metavar="FIT", help=BANK_HELP)
    add(
        "-o", "--output", required=True, metavar="FILE.csv", help="the items, for `collect --items`"
    )
    size = parser.add_mutually_exclusive_group().add_argument
    size("-n", type=int, metavar="N", help="the number of items (default: 41)")
    size("--precision", type=float, metavar="SE", help="as many items as this standard error needs")
    add(
        "--rule",
        choices=["ranking", "accuracy", "paper", "sample"],
        default="ranking",
        help="for θ, for accuracy, the paper's most informative items, or a random sample, which "
        "holds for an LLM stronger than the fleet",
    )
    add("--seed", type=int, metavar="N", help="draw another sample (default: 0)")
    add("--around", metavar="LEVEL", help="aim at this θ, or at this LLM of the fleet")
    add("--lm-eval", metavar="FILE.json", help="also write the items for lm-eval's --samples")
    add("--save-bank", metavar="FILE.npz", help="also save the calibrated bank, without responses")


def run(args: argparse.Namespace) -> None:
    for output, suffix in (
        (args.output, ".csv"),
        (args.lm_eval, ".json"),
        (args.save_bank, ".npz"),
    ):
        check_output(output, suffix, [args.fit, str(Path(args.fit) / "fit.npz")])
    start_jax()
    from nrmjax.files.writing import atomic, write_csv
    from nrmjax.scoring.bank import Bank
    from nrmjax.scoring.choosing import select
    from nrmjax.scoring.selection.export import RUNS_FOLDER, lm_eval_samples

    bank, around = Bank.load(args.fit), args.around
    if around is not None and around not in bank.fleet_names:
        try:
            around = float(around)
        except ValueError:
            around = args.around  # `select` suggests the nearest name
    table = select(
        bank, args.n, rule=args.rule, precision=args.precision, around=around, seed=args.seed
    )
    samples = None
    if args.lm_eval:
        samples = lm_eval_samples(bank.data, table, Path(args.lm_eval).absolute())
    write_csv(table, args.output)
    if samples is not None:
        with atomic(args.lm_eval) as path:
            path.write_text(json.dumps(samples.by_task) + "\n", encoding="utf-8")
    if args.save_bank:
        bank.save(args.save_bank)

    what, style = ("accuracy", ".1%") if args.rule in ("accuracy", "sample") else ("theta", ".2f")
    se, gap = (console.number(table.attrs[name], style) for name in ("se", "detectable"))
    console.say(bank.headline())
    console.say(
        f"Chose {len(table):,} items from {table['benchmark'].nunique():,} of its benchmarks."
    )
    wrong, total = table[["information_wrong", "information"]].to_numpy().sum(0)
    if (share := wrong / total) > 0.005:
        console.say(f"The choice among wrong options holds {share:.0%} of their information.")
    console.say(f"Standard error of {what}: about {se}")
    console.say(f"Smallest difference that it detects (at 95%, four times in five): {gap}\n")
    fit, scored = shlex.quote(args.save_bank or args.fit), "new.npz"
    items = f"--items {shlex.quote(args.output)}"
    if samples is None and bank.data.scored.any():
        console.say("Run these items, and write a table of item and correct to answers.csv. Then:")
        scored = "answers.csv"
    elif samples is None:
        console.say(f"nrmjax collect QUESTIONS {items} --model YOUR_MODEL -o new.npz")
    else:
        console.say("\n".join(samples.commands))
        scored = RUNS_FOLDER
    scored += f" {items}" if args.rule == "sample" else ""
    console.say(f"nrmjax score {fit} {scored} -o scores.csv")
    for note in samples.notes if samples else ():
        console.note(f"note: {note}")
    console.note(f"Wrote {', '.join(filter(None, (args.output, args.lm_eval, args.save_bank)))}")
