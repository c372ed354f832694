"""Does `sample` pass its verdict at default settings? R-hat and ESS are ArviZ's.

python -m benchmarks.posterior.mixing [SET…]   500 items of each real set
python -m benchmarks.posterior.mixing large    189 simulated LLMs × 3,000 items, on choices
python -m benchmarks.posterior.mixing gate     14 simulated LLMs × 300 items, with the gate open
"""

import resource
import sys
import time

import arviz as az
import numpy as np

import nrmjax
from benchmarks.common import header, rms, row
from benchmarks.ranking import FIVE, sample

N_ITEMS = 500
SIMULATED = {
    "large": {"n_llms": 189, "n_items": 3000, "kind": "choice"},
    "gate": {"n_llms": 14, "n_items": 300, "kind": "probs"},
}


def report(name):
    simulated = name in SIMULATED
    data = nrmjax.simulate(**SIMULATED[name]).responses if simulated else sample(name, N_ITEMS)
    began = time.process_time()
    fit = nrmjax.fit(data, gate=True if name == "gate" else None)
    posterior = nrmjax.sample(fit)
    cpu, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    both = [group[["theta"]] for group in (posterior.posterior, posterior.raw_posterior)]
    theta, raw = (group["theta"].values.reshape(-1, data.n_llms) for group in both)
    summary = nrmjax.posterior_summary(posterior)
    row(
        f"{name}, {data.n_llms} × {data.n_items:,}" + ", gate open" * fit.model.switches.gate,
        f"4 × {len(theta) // 4:,}",
        max(float(az.rhat(group)["theta"].max()) for group in both),
        f"{min(float(az.ess(group)['theta'].min()) for group in both):,.0f}",
        float(summary.items()["r_hat"].max()),
        int(posterior.sample_stats["diverging"].sum()),
        f"{float(posterior.sample_stats['n_steps'].mean()):.0f}",
        "passed" if summary.converged else "FAILED",
        f"{cpu:.0f} s",
        f"{peak / 1e6:.1f} GB",
        f"{raw.mean(0).std() / fit.theta.std():.2f}",
        f"{np.median(raw.std(0) / theta.std(0)):.2f}",
        f"{rms((theta.mean(0) - fit.theta) / theta.std(0)):.2f}",
    )
    if not summary.converged:
        print(summary.verdict)


if __name__ == "__main__":
    header(
        *("Set", "Draws", "R-hat of θ", "Bulk ESS", "Worst item R-hat", "Divergences", "Steps"),
        *("Verdict", "CPU", "Peak so far", "Raw spread / fit's", "Raw sd / error"),
        "Mean less mode, rms in errors",
    )
    for name in sys.argv[1:] or FIVE:
        report(name)
