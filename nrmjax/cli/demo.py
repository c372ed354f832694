"""Fit a simulated fleet, and write what `nrmjax fit` writes."""

import argparse

from nrmjax.cli.console import say
from nrmjax.cli.outputs import check_folder, publish
from nrmjax.cli.runtime import start_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", default="nrmjax-demo", metavar="DIR", help="default: nrmjax-demo"
    )


def run(args: argparse.Namespace) -> None:
    check_folder(args.output)
    start_jax()
    import numpy as np

    from nrmjax.fitting.run import fit
    from nrmjax.model.simulation import simulate

    simulation = simulate(n_llms=16, n_items=1000, model="no-gate")
    result = fit(simulation.responses, gate=False)
    publish(result, args.output)
    for name, values in (("θ", result.theta), ("Accuracy", simulation.responses.accuracy)):
        correlation = np.corrcoef(values, simulation.truth.theta)[0, 1]
        say(f"{name} correlates {correlation:.3f} with the true ability of these simulated LLMs.")
