"""How often do 95% intervals hold a simulation's truth?

python -m benchmarks.posterior.coverage paper|default [SEEDS]

Each seed simulates choices and probabilities: 30 LLMs × 200 items without a gate, and 20 × 100 with
one. The model that is sampled has the simulation's gate, and gets one chain of 400 draws.
"""

import itertools
import sys

import numpy as np

import nrmjax
from benchmarks.common import header, row

NAMES = ("theta", "sharpness", "position_bias", "slopes", "intercepts")


def covered(recipe, kind, gate, seed):
    """The share of each kind of parameter that is covered, and then that of divergent draws."""
    size, model = ((20, 100), "llm-nrm") if gate else ((30, 200), "no-gate")
    simulation = nrmjax.simulate(*size, kind=kind, model=model, seed=seed)
    found = nrmjax.sample(
        simulation.responses, recipe=recipe, gate=gate, chains=1, draws=400, seed=seed
    )
    truth, shares = simulation.truth.parameters(), []
    for name in NAMES:
        low, high = np.quantile(found.posterior[name], [0.025, 0.975], (0, 1), method="weibull")
        shares.append(np.mean((low <= truth[name]) & (truth[name] <= high)))
    return [*shares, float(found.sample_stats["diverging"].mean())]


def main(recipe, seeds=10, gates=(False, True)):
    header("Answers", "Gate", "θ", "s", "δ", "a", "c", "Divergent")
    for gate, kind in itertools.product(gates, ("choice", "probs")):
        shares = np.mean([covered(recipe, kind, gate, seed) for seed in range(seeds)], 0)
        row(kind, "open" if gate else "none", *(f"{x:.1%}" for x in shares))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
