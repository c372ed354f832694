"""Do the intervals of θ hold on other items?

python -m benchmarks.posterior.halves [SET…]

θ from two disjoint samples of the items should differ by its errors: an RMS z of 1. As for the fit,
a line first links the two scales. "Relatives" are the LLMs whose weight is under two thirds.
"""

import sys

import numpy as np

import nrmjax
from benchmarks.common import header, load, rms, row
from benchmarks.ranking import FIVE, split_z

N_ITEMS = 400
SPLITS = 5


def estimates(data):
    """Means and variances: the adjusted draws', the raw ones' and the fit's. And the weights."""
    fit = nrmjax.fit(data)
    posterior = nrmjax.sample(fit, chains=1, warmup=30, draws=100)
    draws = (group["theta"].values[0] for group in (posterior.posterior, posterior.raw_posterior))
    found = [(x.mean(0), x.var(0, ddof=1)) for x in draws]
    return [*found, (fit.theta, np.diag(fit.theta_covariance))], fit.weights


def report(name):
    data, rng, z, unlinked, related = load(name), np.random.default_rng(0), [], [], []
    size = min(N_ITEMS, data.n_items // 2)
    for _ in range(SPLITS):
        halves = rng.permutation(data.n_items)[: 2 * size].reshape(2, size)
        (one, weights), (other, _) = (estimates(data.subset(items=np.sort(x))) for x in halves)
        z.append([split_z(*a, *b) for a, b in zip(one, other, strict=True)])
        unlinked.append((one[0][0] - other[0][0]) / np.sqrt(one[0][1] + other[0][1]))
        related.append(weights < 2 / 3)
    adjusted, raw, fitted = np.swapaxes(z, 0, 1)
    of_relatives = adjusted[np.array(related)]
    relatives = f"{rms(of_relatives):.2f}" if of_relatives.size else "none"
    figures = [f"{rms(x):.2f}" for x in (adjusted, unlinked, raw, fitted)]
    row(name, *figures, f"{relatives} ({np.mean(related):.0%} of the LLMs)")


if __name__ == "__main__":
    header("Set", "Posterior", "Not linked", "Raw draws", "Fit", "Posterior, relatives")
    for name in sys.argv[1:] or FIVE:
        report(name)
