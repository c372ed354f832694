"""Effective draws of θ per CPU second: `sample` against stock NUTS on the same plain model.

python -m benchmarks.posterior.speed [small] [large]

Each runs one chain on simulated choices, and is timed on draws alone, after compiling and warm-up.
Stock NUTS is spared its long warm-up: it starts at one of our draws, with the posterior's own
variances for its diagonal mass, and tunes only its step size.
"""

import functools
import time

import jax
import numpy as np
from numpyro.infer import NUTS

import nrmjax
from benchmarks.common import header, row, run_parts
from nrmjax.progress import silent
from nrmjax.sampling.choice import Choice
from nrmjax.sampling.diagnostics import bulk_ess
from nrmjax.sampling.drawing import target_of
from nrmjax.sampling.nuts.chains import Sampler
from nrmjax.sampling.nuts.trace import STATISTICS, Plan


def ours(data, draws):
    target = target_of(Choice(data, "paper").spec(), None, 0, silent)[0]
    sampler = Sampler(target, Plan(1, 150, draws, draws, 0, 0.8, 8, draws), vectorized=False)
    marks = {}
    sampler.begin()
    sampler.finish(
        lambda _: True, silent, lambda: marks.update({sampler.done: time.process_time()})
    )
    statistics, values, items = (x[0] for x in sampler.trace.draws)
    steps, seconds = statistics[:, STATISTICS.index("n_steps")], marks[150 + draws] - marks[150]
    values = target.packing.named(values)
    return (values["theta"], steps, seconds), sites_of(target, values, items)


def sites_of(target, values, items):
    """Our draws as the model's unconstrained sites, with what the gauge removed drawn afresh."""
    rng, (draws, n_llms) = np.random.default_rng(0), values["theta"].shape
    sites = {name: x for name, x in values.items() if name.startswith(("slope", "intercept"))}
    sites["position_mean"] = values["position_mean"]
    sites["theta_raw"] = (
        values["theta_mean"] + np.exp(values["theta_log_sd"]) * values["theta"].T
    ).T
    sites["sharpness_raw"] = values["sharpness"] + values["sharpness_shift"][:, None]
    shared = rng.normal(0, n_llms**-0.5, (draws, 1, items.shape[2]))
    sites["position_bias_raw"] = values["position_bias"].swapaxes(1, 2) + shared
    for n in range(draws):
        prior, mean = target.density.item_prior({k: x[n] for k, x in values.items()}, np)
        items[n] = (items[n] - mean) / prior.sd[:, None, None]
    items += rng.normal(0, items.shape[2] ** -0.5, items[:, :, :1].shape)
    sites["slopes_raw_decentered"], sites["intercepts_raw_decentered"] = items.transpose(1, 0, 3, 2)
    return {name: sites[name].astype("f") for name in sorted(sites)}


def stock(data, sites, draws):
    variances = np.concatenate([x.var(0).ravel() for x in sites.values()])
    model = functools.partial(nrmjax.numpyro_model, data, recipe="paper")
    nuts = NUTS(model, step_size=0.05, inverse_mass_matrix=variances, adapt_mass_matrix=False)
    state = nuts.init(jax.random.key(0), 30, {name: x[-1] for name, x in sites.items()})
    step, theta, steps = jax.jit(lambda state: nuts.sample(state, (), {})), [], []
    for _ in range(30):
        state = jax.block_until_ready(step(state))
    began = time.process_time()
    for _ in range(draws):
        state = step(state)
        raw = np.asarray(state.z["theta_raw"])
        theta.append((raw - raw.mean()) / raw.std()), steps.append(int(state.num_steps))
    return np.array(theta), np.array(steps), time.process_time() - began


def race(n_llms, n_items, draws):
    data = nrmjax.simulate(n_llms, n_items, kind="choice", model="no-gate").responses
    run, sites = ours(data, draws)
    header(f"{n_llms} × {n_items:,}", "Steps", "ms a step", "Least ESS/s", "Median ESS/s")
    rates = []
    for name, (theta, steps, seconds) in {
        "sample": run,
        "stock": stock(data, sites, draws),
    }.items():
        rates.append(np.quantile(bulk_ess(theta[None]), [0, 0.5]) / seconds)
        row(name, f"{steps.mean():.0f}", 1000 * seconds / steps.sum(), *rates[-1].tolist())
    row("ratio", "", "", *(f"{x:.1f}×" for x in rates[0] / rates[1]))


def small():
    race(30, 500, 1000)


def large():
    race(189, 3000, 60)


if __name__ == "__main__":
    run_parts(small, large)
