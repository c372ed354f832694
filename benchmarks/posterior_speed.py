"""Effective draws of θ per second: `sample` against plain NumPyro, on 500 mmlu-pro items.

python -m benchmarks.posterior_speed [WARMUP DRAWS]

Both run on one core, and both times include compilation and warm-up; that of `sample` includes its
fit. The baseline is `numpyro_model`, which is whole-array code differentiated by JAX, under default
NUTS. It is given the fit's prior, and the mode to start from, for free. To bound its time it runs
one chain; further chains would add time and draws alike.
"""

import os
import sys
import time

if hasattr(os, "sched_setaffinity"):  # before JAX counts the cores
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS, init_to_value

import nrmjax
from benchmarks.common import header, row
from benchmarks.posterior import some_items, timed
from nrmjax.sampling.diagnostics import bulk_ess


def plain(fit, warmup, draws):
    mode = {f"{name}_raw": value for name, value in fit.model.parameters().items()}
    mode["log_sharpness_raw"] = np.log(mode.pop("sharpness_raw"))
    kernel = NUTS(nrmjax.numpyro_model, init_strategy=init_to_value(values=mode))
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
    settings = {"prior": fit.prior, "extra_fields": ["num_steps"]}
    mcmc.warmup(jax.random.key(0), fit.responses, **settings)
    began = jax.block_until_ready(mcmc.post_warmup_state), time.process_time()
    mcmc.run(began[0].rng_key, fit.responses, **settings)
    theta = np.asarray(mcmc.get_samples(group_by_chain=True)["theta"])
    print(f"(The baseline's draws alone took {time.process_time() - began[1]:.0f} s of CPU.)")
    return theta, float(np.mean(mcmc.get_extra_fields()["num_steps"]))


def ours(data):
    posterior = nrmjax.sample(data)
    return posterior.posterior["theta"].values, float(posterior.sample_stats["n_steps"].mean())


def main(warmup=300, draws=500):
    jax.config.update("jax_enable_compilation_cache", False)
    data, rates, thetas = some_items("mmlu-pro"), [], []
    header("Sampler", "Draws", "Steps", "Least ESS", "Median ESS", "Wall", "CPU", "Least ESS / s")
    for name, prepare in (
        ("`sample`", lambda: (ours, data)),
        ("Plain NumPyro", lambda: (plain, nrmjax.fit(data), warmup, draws)),
    ):
        (theta, steps), wall, cpu = timed(*prepare())
        ess = bulk_ess(theta)
        figures = (f"{x:,.0f}" for x in (steps, ess.min(), np.median(ess), wall, cpu))
        row(name, "{} × {:,}".format(*theta.shape), *figures, f"{ess.min() / cpu:.1f}")
        rates.append(np.array([ess.min(), np.median(ess)]) / cpu)
        thetas.append((theta.mean((0, 1)), theta.std((0, 1))))
    print("\nPer CPU second: {:.1f}× by least ESS, {:.1f}× by median".format(*rates[0] / rates[1]))
    (mean, sd), (other_mean, other_sd) = thetas
    print(f"The means of θ differ by at most {np.abs((mean - other_mean) / sd).max():.2f} sd.")
    print(f"The ratio of the sds is {np.mean(sd / other_sd):.3f} on average.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
