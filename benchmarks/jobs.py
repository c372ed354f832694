"""The jobs that benchmarks.speed times, each in a fresh process. They answer in JSON."""

import dataclasses
import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import nrmjax
from benchmarks import common
from nrmjax.data.responses import load_archive
from nrmjax.files.writing import write_csv


def seconds(function, repeats=1):
    """The median over `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def paper_size():
    return nrmjax.simulate(**common.PAPER_SIZE, n_options=common.PAPER_OPTIONS)


def naive_loss(p, y, is_key, exists):
    """Eq. 15 on one padded (LLMs, items, options) array, as one would first write it."""
    a, c, theta = p["slopes"], p["intercepts"], p["theta"]
    others = jnp.where(exists & ~is_key, c, -1e9)
    rise = (a * is_key).sum(-1) - (jax.nn.softmax(others) * a).sum(-1)
    margin = (c * is_key).sum(-1) - jax.nn.logsumexp(others, -1)
    b = -margin * rise / (rise**2 + 0.25**2)
    gate = jax.nn.sigmoid(p["gate_intercept"] - p["gate_slope"] * (theta[:, None] - b))[..., None]
    u = p["sharpness"][:, None, None] * (a * theta[:, None, None] + c + p["position_bias"][:, None])
    z = jnp.where(exists, (1 - gate) * u + gate * p["fallback"][:, None], -1e9)
    return -(y * jax.nn.log_softmax(z)).sum()


def passes(path):
    """One naive gradient, and one naive step of the recipe. Also saves the responses."""
    simulation = paper_size()
    data, values = simulation.responses, simulation.truth.parameters()
    data.save(path)
    option = np.arange(data.probs.shape[2])
    given = values, data.probs, option == data.key[:, None], option < data.n_options[:, None]
    given, naive = jax.device_put(given), jax.jit(jax.value_and_grad(naive_loss))
    adam = optax.adam(0.05)

    @jax.jit
    def naive_step(state, p, *data):
        updates, state = adam.update(jax.grad(naive_loss)(p, *data), state)
        return optax.apply_updates(p, updates), state

    return {
        "naive": seconds(lambda: naive(*given), 3),
        "naive step": seconds(lambda: naive_step(adam.init(given[0]), *given), 3),
    }


def recipe_step(path, steps=100):
    """A step of the paper's recipe, with its share of the 2,500 steps' compiling and setting up."""
    data = load_archive(path)
    cold, few, many = (
        seconds(lambda n=n: nrmjax.fit(data, recipe="paper", max_steps=n))
        for n in (1, 1, 1 + steps)
    )
    return {"step": (many - few) / steps + cold / 2500}


def choices(n_llms, n_items, blocks="1"):
    """A cold and a warm default fit. With `blocks`, most LLMs take only one part of the bank."""
    simulation = nrmjax.simulate(
        int(n_llms), int(n_items), kind="choice", model="no-gate", n_benchmarks=int(blocks)
    )
    data = simulation.responses
    if blocks != "1":
        llm, item = np.arange(data.n_llms)[:, None], np.arange(data.n_items)
        data = data.subset(cells=(llm < 16) | (llm % int(blocks) == item % int(blocks)))
    fits = []
    times = [
        seconds(lambda: fits.append(nrmjax.fit(data))) for _ in range(1 + (data.choice.size < 1e8))
    ]
    assert fits[0].converged and np.isfinite(fits[0].theta_covariance).all()
    recovery = np.corrcoef(fits[0].theta, simulation.truth.theta)[0, 1]
    return {"cold": times[0], "warm": times[-1], "recovery": recovery}


def _fleet_and_steps(n_llms, n_items):
    """A fleet, four more LLMs that are named as checkpoints, and ratings."""
    made = nrmjax.simulate(int(n_llms) + 4, int(n_items), n_options=(3, 4, 6), seed=7)
    fleet, steps = (made.responses.subset(llms=x) for x in (slice(-4), slice(-4, None)))
    steps = dataclasses.replace(steps, models=np.array([f"step-{k}" for k in range(4)]))
    return fleet, steps, pd.Series(1200 + 50 * made.truth.theta[:-4], fleet.models, name="Rating")


def examples(folder, *size):
    *fleets, ratings = _fleet_and_steps(*size)
    for name, data in zip(("runs", "steps"), fleets, strict=True):
        for llm, model in enumerate(data.models):
            write_csv(data.subset(llms=[llm]).to_frame(), f"{folder}/{name}/{model}.csv")
    ratings.to_csv(f"{folder}/ratings.csv", index_label="Model")
    return {}


def functions(*size):
    """The public functions that no command times alone."""
    data, steps, _ = _fleet_and_steps(*size)
    fit, weights = nrmjax.fit(data), np.random.default_rng(0).exponential(size=data.n_items)
    calls = {
        "fit.items": fit.items,
        "fit.predict": fit.predict,
        "log_posterior": lambda: nrmjax.log_posterior(fit.model, data, fit.prior),
        "find_mode": lambda: nrmjax.find_mode(fit.model, data, fit.prior, weights),
        "fit(abilities=…)": lambda: nrmjax.fit(data, abilities="benchmark"),
        "fit(model='2pl')": lambda: nrmjax.fit(data, model="2pl"),
        "cross_validate": lambda: nrmjax.cross_validate(data, "llm-nrm"),
        "profiles": lambda: nrmjax.profiles(fit),
        "by_benchmark": lambda: nrmjax.by_benchmark(fit),
        "reliability": lambda: nrmjax.reliability(fit),
        "plot_leaderboard": lambda: nrmjax.plot_leaderboard(fit),
        "plot_information": lambda: nrmjax.plot_information(fit),
        "score": lambda: nrmjax.score(fit, steps),
    }
    return {name: [seconds(call), seconds(call)] for name, call in calls.items()}


def groups():
    """A fit with an ability per benchmark, the second time."""
    found = {}
    for count in (50, 500):
        data = nrmjax.simulate(
            12, 10_000, kind="choice", n_benchmarks=count, offset_sd=0.4
        ).responses
        for _ in range(2):
            found[count] = seconds(lambda data=data: nrmjax.fit(data, abilities="benchmark"))
    return found


def bock(n_llms, n_items, seed):
    """Choices for the peers. The key comes last, where mirt's manual wants the best option."""
    simulation = nrmjax.simulate(
        int(n_llms), int(n_items), kind="choice", model="bock", seed=int(seed)
    )
    data = simulation.responses
    drawn = {"choice": (data.choice - data.key - 1) % 4, "test": common.fixed_split(data)[1]}
    return {k: v.tolist() for k, v in (drawn | {"theta": simulation.truth.theta}).items()}


def one_more(path):
    """The last LLM joins a fit of the others. Both routes are compiled beforehand."""
    data = load_archive(path)
    old = nrmjax.fit(data.subset(llms=slice(-1)))
    nrmjax.fit(data, start=old)
    return {
        "again": seconds(lambda: nrmjax.fit(data)),
        "start": seconds(lambda: nrmjax.fit(data, start=old)),
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
