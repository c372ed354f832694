"""Does `sample` pass its verdict at default settings? R-hat and ESS are ArviZ's.

python -m benchmarks.posterior.mixing [default] [plain] [gate] [modes]

The first two take 500 items of each real set, with the gate shut in the plain model. `gate` opens
it on 100 items. `modes` samples three draws of 200 items from mlx-quant, with two seeds each.
"""

import json
import time

import arviz as az
import numpy as np

import nrmjax
from benchmarks.common import header, load, row, run_parts
from benchmarks.ranking import FIVE, sample


def report(sets, **how):
    header(
        "Set", "Draws", "Steps", "R-hat of θ", "ESS of θ", "Items", "Divergent", "Verdict", "CPU"
    )
    for name, data in sets.items():
        began = time.process_time()
        posterior = nrmjax.sample(data, **how)
        cpu, summary = time.process_time() - began, nrmjax.posterior_summary(posterior)
        theta = getattr(posterior, "raw_posterior", posterior.posterior)[["theta"]]
        row(
            f"{name}, {data.n_llms} × {data.n_items:,}",
            f"4 × {theta.sizes['draw']:,}",
            f"{float(posterior.sample_stats['n_steps'].mean()):.0f}",
            float(az.rhat(theta)["theta"].max()),
            f"{float(az.ess(theta)['theta'].min()):,.0f}",
            f"{(summary.items()['r_hat'] <= 1.05).mean():.0%}",
            f"{float(posterior.sample_stats['diverging'].mean()):.1%}",
            "passed" if summary.converged else "FAILED",
            f"{cpu:.0f} s",
        )
        if not summary.converged:
            print(summary.verdict)


def default():
    report({name: sample(name, 500) for name in FIVE})


def plain():
    report({name: sample(name, 500) for name in FIVE}, recipe="paper", gate=False)


def gate():
    sets = {"simulated": nrmjax.simulate(20, 100).responses}
    sets["uncertainty-bench"] = sample("uncertainty-bench", 100)
    report(sets, recipe="paper", gate=True, draws=500)


def modes():
    whole = load("mlx-quant")
    header("Items", "Verdicts", "Other modes named", "Largest gap between the seeds' θ, in sds")
    for n in range(3):
        data = whole.subset(items=np.sort(np.random.default_rng(n).permutation(2000)[:200]))
        runs = [nrmjax.sample(data, recipe="paper", gate=False, seed=seed) for seed in (0, 1)]
        one, other = (run.posterior["theta"] for run in runs)
        over = "chain", "draw"
        gap = np.abs(one.mean(over) - other.mean(over)) / one.std(over)
        passed = ["passed" if nrmjax.posterior_summary(x).converged else "FAILED" for x in runs]
        named = [len(json.loads(x.posterior.attrs["settings"])["other_modes"]) for x in runs]
        row(f"draw {n}", ", ".join(passed), ", ".join(map(str, named)), f"{float(gap.max()):.2f}")


if __name__ == "__main__":
    run_parts(default, plain, gate, modes)
