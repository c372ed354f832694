"""Simulation-based calibration of the plain posterior (Talts et al. 2018).

python -m benchmarks.posterior.calibration [REPLICATIONS [LLMS [ITEMS]]]

Parameters are drawn from the plain model's prior in NumPy, with the gate shut. The LLMs answer,
`sample` sees only those choices, and each true value is ranked among its posterior draws. The ranks
should be uniform.
"""

import sys

import numpy as np
from scipy import stats

import nrmjax
from benchmarks.common import header, row

BINS = 10
WIDTH = 4


def draw_from_prior(rng, n_llms, n_items):
    """Responses and their truth. Every third item lacks its last option."""
    theta, sharpness = stats.zscore(rng.normal(size=n_llms)), rng.weibull(4, n_llms)
    sharpness /= np.sqrt(np.mean(sharpness**2))
    bias = rng.normal(size=(n_llms, WIDTH))
    bias -= bias.mean(0)
    bias -= bias.mean(1, keepdims=True)
    bank = {"slope_mean": rng.lognormal(0, 0.5), "slope_sd": rng.lognormal(-0.5, 0.5)}
    bank |= {"intercept_mean": rng.normal(1.5, 1.5), "intercept_sd": rng.lognormal(0, 0.5)}
    bank["position_mean"] = rng.normal(size=WIDTH)

    n_options = WIDTH - (np.arange(n_items) % 3 == 2)
    key = rng.integers(n_options)
    is_key, exists = np.arange(WIDTH) == key[:, None], np.arange(WIDTH) < n_options[:, None]

    def item_term(mean, sd):
        values = exists * rng.normal(mean, sd)
        return exists * (values - values.sum(1, keepdims=True) / n_options[:, None])

    a = item_term(bank["slope_mean"] * is_key, bank["slope_sd"])
    c = item_term(bank["intercept_mean"] * is_key + bank["position_mean"], bank["intercept_sd"])
    logits = sharpness[:, None, None] * (theta[:, None, None] * a + c + bias[:, None])
    choice = np.where(exists, logits + rng.gumbel(size=logits.shape), -np.inf).argmax(2)
    data = nrmjax.Responses.from_arrays(choice=choice, key=key, n_options=n_options)
    llms = {"theta": theta, "sharpness": sharpness, "position_bias": bias}
    return data, llms | {"slopes": a, "intercepts": c} | bank


def replicate(seed, n_llms, n_items):
    """By name: the share of true values in each bin of rank, and inside their 90% intervals."""
    data, truth = draw_from_prior(np.random.default_rng(seed), n_llms, n_items)
    draws = nrmjax.sample(
        data, recipe="paper", chains=1, warmup=100, draws=297, seed=seed
    ).posterior
    found = {}
    for name, true in truth.items():
        values, true = draws[name].values.reshape(297, -1), np.ravel(true)
        values, true = values[:, true != 0], true[true != 0]  # not the padding
        histogram = np.bincount((values[::3] < true).sum(0) // 10, minlength=BINS) / len(true)
        low, high = np.quantile(values, [0.05, 0.95], axis=0, method="weibull")
        found[name] = histogram, np.mean((low <= true) & (true <= high))
    return found


def uniformity(histograms):
    """Hotelling's test across replications, since the ranks within one are not independent."""
    excess = np.array(histograms)[:, 1:] - 1 / BINS
    n, k = excess.shape
    t_squared = n * excess.mean(0) @ np.linalg.solve(np.cov(excess.T), excess.mean(0))
    return float(stats.f.sf((n - k) / (k * (n - 1)) * t_squared, k, n - k))


def main(replications=200, n_llms=15, n_items=60):
    results = [replicate(seed, n_llms, n_items) for seed in range(replications)]
    print(f"{replications} replications of {n_llms} LLMs × {n_items} items")
    header("Parameter", "90% intervals cover", "Least and most in a bin", "p")
    for name in results[0]:
        each, covered = zip(*(result[name] for result in results), strict=True)
        shares, cover = np.mean(each, 0), f"{np.mean(covered):.1%} ± {100 * stats.sem(covered):.1f}"
        row(name, cover, f"{shares.min():.1%}, {shares.max():.1%}", f"{uniformity(each):.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
