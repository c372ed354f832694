"""Put multiple-choice questions to an LLM and save its answers as a responses archive.

The LLM is a local transformers model, or with --url any OpenAI-compatible endpoint. Running the
same command again resumes from the journal beside the output.
"""

import argparse

from nrmjax.cli.asking import add_asking_arguments, asking_options
from nrmjax.cli.console import say
from nrmjax.cli.runtime import start_jax
from nrmjax.cli.score import print_scores
from nrmjax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("questions", nargs="+", metavar="QUESTIONS", help="JSON Lines, CSV, Parquet or hf:NAME")
    add("-o", "--output", required=True, metavar="FILE.npz", help="the archive to write")
    add("--items", metavar="FILE.csv", help="ask only the items that `nrmjax select` chose")
    add = parser.add_argument_group("adaptive test").add_argument
    add("--adaptive", metavar="FIT", help="pick each question from this fit or bank, and score")
    add("--max-items", type=int, metavar="N", help="stop after this many (default: 100)")
    add("--precision", type=float, metavar="SE", help="stop once θ's standard error is this small")

    add_asking_arguments(parser, required=True)


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from nrmjax.collectors.collect import collect

    settings = asking_options(args)
    limits = {k: v for k in ("max_items", "precision") if (v := getattr(args, k)) is not None}
    if args.adaptive:
        start_jax()
        from nrmjax.scoring.adaptive import AdaptiveTest

        settings["adaptive"] = AdaptiveTest(args.adaptive, **limits)
    elif limits:
        raise InputError("--max-items and --precision end an adaptive test. Add --adaptive FIT.")
    data = collect(args.questions, output=args.output, items=args.items, **settings)
    answered = int(data.answered.sum())
    say(f"{data.models[0]}: {answered:,} of {data.n_items:,} questions answered")
    if answered:
        say(f"Accuracy: {data.accuracy[0]:.1%}")
    if data.letter_mass is not None:
        leakage = 1 - float(np.nanmean(data.letter_mass))
        say(f"Leakage: {leakage:.2%} of the first token lies outside the reported letters")
    if data.unreported is not None:
        say(f"Top-k left out options on {data.unreported.any(2).sum():,} questions")
    say(f"Wrote {args.output}")
    if args.adaptive:
        say()
        print_scores(settings["adaptive"].result())
