"""Fit a simulated fleet, and write what `nrmjax fit` writes."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from nrmjax.cli.console import note, say
from nrmjax.cli.outputs import check_folder, publish
from nrmjax.cli.runtime import start_jax
from nrmjax.errors import InputError
from nrmjax.files.writing import write_csv

if TYPE_CHECKING:
    from nrmjax.data.responses import Responses
    from nrmjax.model.simulation import Simulation

_EXAMPLES = ("runs", "checkpoints")
_TRAINING = {1000: -2.0, 2000: -0.5, 3000: 0.5, 4000: 1.0, 5000: 1.0}  # θ at each step


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", default="nrmjax-demo", metavar="DIR", help="default: nrmjax-demo"
    )
    parser.add_argument(
        "--examples",
        action="store_true",
        help="also write simulated runs/ and checkpoints/ here, to try the other commands on",
    )


def run(args: argparse.Namespace) -> None:
    check_folder(args.output)
    if args.examples and (taken := [name for name in _EXAMPLES if Path(name).exists()]):
        raise InputError(f"{taken[0]}: this exists already. Write the examples in an empty folder.")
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
    if args.examples:
        fleets = simulation.responses, _checkpoints(simulation)
        for folder, data in zip(_EXAMPLES, fleets, strict=True):
            for llm, name in enumerate(data.models):
                write_csv(data.subset(llms=[llm]).to_frame(), Path(folder, f"{name}.csv"))
        note("Wrote a table for each simulated LLM to runs/ and checkpoints/")


def _checkpoints(simulation: "Simulation") -> "Responses":
    """One LLM in training. It keeps its own leanings, and each step adds a little noise."""
    import numpy as np

    from nrmjax.data.responses import Responses

    data, truth, rng = simulation.responses, simulation.truth.parameters(), np.random.default_rng(0)
    logits = np.multiply.outer([*_TRAINING.values()], truth["slopes"]) + truth["intercepts"]
    logits += rng.normal(0, 0.5, logits.shape[1:]) + rng.normal(0, 0.1, logits.shape)
    names = [f"step-{step}" for step in _TRAINING]
    return Responses.from_arrays(
        probs=np.exp(logits), key=data.key, benchmark=data.benchmark, items=data.items, models=names
    )
