"""Simulation-based calibration of the raw draws (Talts et al. 2018).

python -m benchmarks.posterior.calibration [REPLICATIONS [LLMS [ITEMS]]]

The prior is the one that the default fit chooses for a simulated fleet, tether included, and is
then held fixed. Parameters are drawn from it in NumPy; the LLMs answer; and each true value is
ranked among its posterior draws. The ranks should be uniform.
"""

import dataclasses
import sys

import numpy as np
from scipy import stats

import nrmjax
from benchmarks.common import header, row
from nrmjax.model.fleet.relatives import Kinship

NAMES = ("theta", "sharpness", "position_bias", "slopes", "intercepts")
BINS = 10
WIDTH = 4


def shipped_prior(n_llms, n_items):
    """With every weight 1, since answers are drawn independently."""
    prior = nrmjax.fit(nrmjax.simulate(n_llms, n_items, kind="choice").responses).prior
    fleet = dataclasses.replace(prior.fleet, kinship=Kinship.unrelated(n_llms))
    return dataclasses.replace(prior, fleet=fleet)


def draw_from(prior, rng, n_items):
    """Responses and their truth. Every third item lacks its last option."""
    mean, precision = prior.for_llms().normals["theta"]
    theta, n_llms = rng.normal(mean, precision**-0.5), len(mean)
    theta -= theta.sum() / precision / (1 / precision).sum()  # given that its mean is 0
    while True:  # the prior of log s, given that s has mean square 1
        log_s = rng.normal(0, prior.sharpness_sd, n_llms)
        log_s -= log_s.mean()
        shift = 0.5 * np.log(np.exp(2 * log_s).mean())
        if rng.random() < np.exp(-0.5 * n_llms * (shift / prior.sharpness_sd) ** 2):
            break
    sharpness = np.exp(log_s - shift)
    bias = rng.normal(0, prior.position_bias_sd, (n_llms, WIDTH))
    bias -= bias.mean(0)
    bias -= bias.mean(1, keepdims=True)

    n_options = WIDTH - (np.arange(n_items) % 3 == 2)
    key = rng.integers(n_options)
    is_key, exists = np.arange(WIDTH) == key[:, None], np.arange(WIDTH) < n_options[:, None]

    def item_term(mean, sd):
        values = exists * rng.normal(mean, sd)
        return exists * (values - values.sum(1, keepdims=True) / n_options[:, None])

    a = item_term(prior.slope_mean * is_key, prior.slope_sd)
    c = item_term(prior.intercept_mean * is_key + prior.position_mean, prior.intercept_sd)
    logits = sharpness[:, None, None] * (theta[:, None, None] * a + c + bias[:, None])
    choice = np.where(exists, logits + rng.gumbel(size=logits.shape), -np.inf).argmax(2)
    data = nrmjax.Responses.from_arrays(choice=choice, key=key, n_options=n_options)
    return data, dict(zip(NAMES, (theta, sharpness, bias, a, c), strict=True))


def replicate(prior, seed, n_items):
    """By name: the share of true values in each bin of rank, and inside their 90% intervals."""
    data, truth = draw_from(prior, np.random.default_rng(seed), n_items)
    # `fit` would take a new tether from these answers, so the chain starts about the truth.
    start = nrmjax.LLMNRM.for_data(data, **truth)
    fit = nrmjax.Fit(model=start, responses=data, converged=True, prior=prior)
    posterior = nrmjax.sample(fit, chains=1, warmup=60, draws=198, seed=seed).posterior
    histograms, coverage = {}, {}
    for name, true in truth.items():
        values = posterior[name].values[0][:, true != 0]
        true = true[true != 0]  # not the padding
        histograms[name] = np.bincount((values[::2] < true).sum(0) // 10, minlength=BINS)
        low, high = np.quantile(values, [0.05, 0.95], axis=0, method="weibull")
        coverage[name] = np.mean((low <= true) & (true <= high))
    return {name: x / x.sum() for name, x in histograms.items()}, coverage


def uniformity(histograms):
    """Hotelling's test across replications, since the ranks within one are not independent."""
    excess = np.array(histograms)[:, 1:] - 1 / BINS
    n, k = excess.shape
    t_squared = n * excess.mean(0) @ np.linalg.solve(np.cov(excess.T), excess.mean(0))
    return float(stats.f.sf((n - k) / (k * (n - 1)) * t_squared, k, n - k))


def main(replications=200, n_llms=15, n_items=100):
    prior = shipped_prior(n_llms, n_items)
    results = [replicate(prior, seed, n_items) for seed in range(replications)]
    histograms, coverages = zip(*results, strict=True)
    print(f"{replications} replications of {n_llms} LLMs × {n_items} items")
    header("Parameter", "90% intervals cover", "Least and most in a bin", "p")
    for name in NAMES:
        each, covered = [h[name] for h in histograms], [c[name] for c in coverages]
        shares, cover = np.mean(each, 0), f"{np.mean(covered):.1%} ± {100 * stats.sem(covered):.1f}"
        row(name, cover, f"{shares.min():.1%}, {shares.max():.1%}", f"{uniformity(each):.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
