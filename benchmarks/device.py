"""Time a fit, the paper's recipe, NUTS and the bootstrap on JAX's device, and check each on a CPU.

python -m benchmarks.device; it exits with 1 if a result differs. See docs/evidence/devices.md.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import nrmjax
from benchmarks.common import PAPER_OPTIONS, PAPER_SIZE, header, row
from nrmjax.progress import silent
from nrmjax.sampling.choice import Choice
from nrmjax.sampling.drawing import target_of
from nrmjax.sampling.nuts.chains import Sampler
from nrmjax.sampling.nuts.trace import Plan
from nrmjax.studies.arena.bootstrap import bootstrap_spearman

CHAINS = 4
NUTS_ITEMS = 1000
CHECKED_STEPS = 10  # near Eq. 10's pole the paper's recipe is chaotic, so only its start can agree


def fit(data, args):
    """Gives the job; and the job gives values, with the error that each may have."""

    def job():
        found = nrmjax.fit(data, progress=False)
        assert found.converged
        error = np.sqrt(np.diag(found.theta_covariance))
        return [found.theta, error], [0.1 * error, 0.05 * error]

    return job


def paper(data, args):
    def job():
        first, _ = (
            nrmjax.fit(data, recipe="paper", max_steps=steps, progress=False)
            for steps in (CHECKED_STEPS, args.steps)
        )
        return first.theta, np.full(data.n_llms, 0.01)

    return job


def nuts(data, args):
    """The sampler alone, without ArviZ's objects. Draws count as a third as many."""
    data = data.subset(items=slice(NUTS_ITEMS)).as_choices()
    mode, draws = nrmjax.fit(data, progress=False), args.draws
    target = target_of(Choice(mode).spec(), mode, 0, silent)[0]
    plan = Plan(
        chains=CHAINS,
        warmup=min(draws, 150),
        draws=draws,
        most_draws=draws,
        seed=0,
        target_accept=0.8,
        max_tree_depth=8,
        item_draws=2,
    )

    def job():
        sampler = Sampler(target, plan, vectorized=jax.default_backend() != "cpu")
        sampler.begin()
        sampler.finish(lambda trace: True, silent, lambda: None)
        theta = target.packing.named(sampler.trace.draws.values)["theta"]
        error = theta.std((0, 1)) * np.sqrt(2 * 3 / (CHAINS * draws))
        return [theta.mean((0, 1)), theta.std((0, 1))], [4 * error, 4 * error]

    return job


def bootstrap(data, args):
    accuracy, halves = data.correct.mean(1), [data.correct[:, n::2].mean(1)[None] for n in (0, 1)]

    def job():
        found = bootstrap_spearman(halves, accuracy, 100 * args.draws, 0)
        return np.nan_to_num(found), np.full(found.shape, 1e-5)

    return job


def measure(data, args):
    """For each job: seconds cold and warm, its values and their allowed errors."""
    results = {}
    for prepare in (fit, paper, nuts, bootstrap):
        job, name, marks = prepare(data, args), prepare.__name__, [time.perf_counter()]
        for _ in range(2):
            results[name], results[f"{name} allowed"] = map(np.array, job())
            marks.append(time.perf_counter())
        results[f"{name} seconds"] = np.diff(marks)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llms", type=int, default=PAPER_SIZE["n_llms"])
    parser.add_argument("--items", type=int, default=PAPER_SIZE["n_items"])
    parser.add_argument("--steps", type=int, default=250, help="of the paper's recipe")
    parser.add_argument("--draws", type=int, default=200, help="of NUTS, per chain")
    parser.add_argument("--choices", action="store_true", help="four options, no probabilities")
    parser.add_argument(
        "--as-accelerator", action="store_true", help="take an accelerator's code path on the CPU"
    )
    parser.add_argument("--reference", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.reference:
        with np.load(args.reference / "data.npz") as arrays:
            found = measure(nrmjax.Responses.from_arrays(**arrays), args)
        return np.savez(args.reference / "cpu.npz", **found)

    how = {"kind": "choice"} if args.choices else {"n_options": PAPER_OPTIONS}
    data = nrmjax.simulate(args.llms, args.items, **how).responses
    if args.as_accelerator:
        jax.default_backend = lambda: "gpu"
    path = ", on an accelerator's code path" * args.as_accelerator
    print(f"{data} on {jax.device_count()} × {jax.devices()[0].device_kind}{path}")
    print(f"JAX {jax.__version__}; {args.steps} steps; {CHAINS} chains of {args.draws} draws")
    ours = measure(data, args)
    with tempfile.TemporaryDirectory() as folder:
        names = "key", "n_options", "choice" if args.choices else "probs"
        np.savez(Path(folder, "data.npz"), **{name: getattr(data, name) for name in names})
        command = [sys.executable, "-m", "benchmarks.device", *sys.argv[1:], "--reference", folder]
        subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
        with np.load(Path(folder, "cpu.npz")) as saved:
            cpu = dict(saved)

    header("Job", "Cold, s", "Warm, s", "CPU warm, s", "Difference ÷ allowed", "Result")
    failed = False
    for name in ("fit", "paper", "nuts", "bootstrap"):
        worst = float(np.max(np.abs(ours[name] - cpu[name]) / cpu[f"{name} allowed"]))
        seconds = *ours[f"{name} seconds"].tolist(), float(cpu[f"{name} seconds"][1])
        row(name, *seconds, worst, "agrees" if worst <= 1 else "DIFFERS")
        failed |= not worst <= 1
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
