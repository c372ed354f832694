"""The bootstrap against SciPy loops on the same resamples.

Run `python benchmarks/arena.py`. It takes about a minute, nearly all of it in SciPy.
"""

import time

import jax.numpy as jnp
import numpy as np
from scipy import stats

from nrmjax.studies.arena.bootstrap import bootstrap_spearman

N_LLMS, N_MEASUREMENTS, N_RESAMPLES = 48, 12, 10_000


def timed(function):
    start = time.perf_counter()
    result = np.array(function())
    return time.perf_counter() - start, result


def main():
    rng = np.random.default_rng(1)
    ability = rng.normal(size=N_LLMS)
    ratings = np.round(1300 + 20 * ability + 5 * rng.normal(size=N_LLMS))
    scores = np.round(ability + 0.5 * rng.normal(size=(N_MEASUREMENTS, N_LLMS)), 1)
    picks = np.random.default_rng(0).integers(N_LLMS, size=(N_RESAMPLES, N_LLMS))
    jnp.zeros(1).block_until_ready()  # starts JAX's runtime, but compiles nothing of ours

    def ours():
        return bootstrap_spearman(list(scores[:, None]), ratings, N_RESAMPLES, seed=0)

    def per_measurement():
        return [[stats.spearmanr(row[p], ratings[p]).statistic for row in scores] for p in picks]

    def per_resample():
        return [stats.spearmanr(ratings[p], scores[:, p].T).statistic[0, 1:] for p in picks]

    cold, result = timed(ours)
    warm = np.median([timed(ours)[0] for _ in range(5)])
    print(f"{N_RESAMPLES:,} resamples of {N_LLMS} LLMs × {N_MEASUREMENTS} measurements, with ties")
    print(f"nrmjax: {cold:.3f} s with compilation, {warm:.3f} s after")
    for label, loop in (("resample and measurement", per_measurement), ("resample", per_resample)):
        seconds, expected = timed(loop)
        print(
            f"one spearmanr call per {label}: {seconds:.1f} s; {seconds / cold:.0f}× with "
            f"compilation, {seconds / warm:.0f}× after; gap {np.abs(result - expected).max():.0e}"
        )


if __name__ == "__main__":
    main()
