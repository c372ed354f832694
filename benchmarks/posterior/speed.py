"""Effective draws of θ per second, in this checkout and in another.

python -m benchmarks.posterior.speed OTHER_CHECKOUT [SET…]

Each runs `nrmjax.sample(data)` on 500 items in a process of its own, with no compilation cache, so
the fit, compiling and warm-up are all timed. ESS is ArviZ's bulk ESS of the raw draws.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import header, row
from benchmarks.ranking import sample

RUN = """
import json, sys, time, warnings
warnings.simplefilter("ignore")
import arviz, jax, numpy, nrmjax
jax.config.update("jax_enable_compilation_cache", False)
data, run = nrmjax.read(sys.argv[1], quiet=True), nrmjax.sample
wall, cpu = time.perf_counter(), time.process_time()
found = run(data)
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
theta = getattr(found, "raw_posterior", found.posterior)[["theta"]]
ess, steps = arviz.ess(theta)["theta"].values, int(found.sample_stats["n_steps"].sum())
figures = ess.min(), numpy.median(ess), steps, wall, cpu
print(json.dumps([nrmjax.__file__, theta.sizes["draw"], *figures]))
"""


def measure(name, label, checkout, archive):
    """The least ESS per gradient, per CPU second and per second."""
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, "-c", RUN, archive]
    output = subprocess.check_output(command, cwd=checkout, env=environment)
    source, draws, least, median, steps, wall, cpu = json.loads(output.splitlines()[-1])
    if Path(source).resolve().parents[1] != checkout:
        sys.exit(f"{checkout} is not a checkout of nrmjax.")
    rates = least / steps * 1000, least / cpu, least / wall
    figures = (f"{x:,.0f}" for x in (least, median, cpu, wall, *rates))
    row(name, label, f"4 × {draws:,}", *figures)
    return rates


def main(other, *names):
    checkouts = {"this": Path(__file__).resolve().parents[2], "other": Path(other).resolve()}
    header(
        *("Set", "Checkout", "Draws", "Least ESS", "Median", "CPU, s", "Wall, s"),
        *("Least ESS per 1,000 gradients", "Per CPU second", "Per second"),
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in names or ["mmlu-redux", "uncertainty-bench"]:
            sample(name, 500).save(archive := Path(folder) / f"{name}.npz")
            ours, theirs = (measure(name, *each, archive) for each in checkouts.items())
            ratios = (f"{x / y:.2f}×" for x, y in zip(ours, theirs, strict=True))
            row(name, "ratio", *[""] * 5, *ratios)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
