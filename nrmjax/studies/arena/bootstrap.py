"""Spearman's correlation on many resamples at once: a jitted `vmap`, in blocks of bounded size."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.stats import rankdata

# Resamples × measurements × LLMs per call. The working arrays then take a few tens of megabytes.
BLOCK_CELLS = 500_000
_RUN = 16


def _centred_ranks(levels: Int[Array, " llms"]) -> Float[Array, " llms"]:
    """Twice each value's mid-rank, less the mean: how many lie below it minus how many above."""
    n = levels.size
    tied = jnp.zeros(n, jnp.int32).at[levels].add(1)
    return (2 * jnp.cumsum(tied) - tied - n)[levels].astype(float)


def _moments(
    levels: Int[Array, "rows llms"], rows: Int[Array, " columns"], picked: Int[Array, " llms"]
) -> tuple[Float[Array, "columns runs"], Float[Array, "columns runs"]]:
    """One resample's sums of rank products: each column with the first, and with itself.

    Short runs of LLMs are summed here in float32, and the runs on the host in float64.
    """
    ranks = jax.vmap(_centred_ranks)(levels[rows[:, None], picked[None, :]])
    ranks = jnp.pad(ranks, ((0, 0), (0, -picked.size % _RUN))).reshape(len(rows), -1, _RUN)
    return (ranks * ranks[:1]).sum(2), (ranks * ranks).sum(2)


_block_moments = jax.jit(jax.vmap(_moments, in_axes=(None, 0, 0)))


def _block_size(n_resamples: int, n_measurements: int, n_llms: int) -> int:
    """Blocks of one size, so that one compilation serves them all."""
    largest = max(BLOCK_CELLS // ((n_measurements + 1) * n_llms), 1)
    return -(-n_resamples // -(-n_resamples // largest))


def resamples(n_llms: int, n_resamples: int, seed: int, block: int) -> Iterator[np.ndarray]:
    """Blocks of `default_rng(seed).integers(n_llms, size=(n_resamples, n_llms))`."""
    rng = np.random.default_rng(seed)
    for _ in range(0, n_resamples, block):
        yield rng.integers(n_llms, size=(block, n_llms))


def bootstrap_spearman(
    measurements: Sequence[Float[np.ndarray, "_draws llms"]],
    ratings: Float[np.ndarray, " llms"],
    n_resamples: int,
    seed: int,
) -> Float[np.ndarray, "resamples measurements"]:
    """Each measurement's correlation with the ratings, on the same resamples of LLMs.

    A measurement is one row of values, or many posterior draws, which are spread evenly over the
    resamples. The result is NaN where a resample leaves either side constant.
    """
    tables = [ratings[None], *measurements]
    # Ties are settled here, in float64; only whole numbers go to the device.
    levels = jax.device_put(rankdata(np.concatenate(tables), "dense", axis=1).astype(np.int32) - 1)
    n_draws = np.array([len(table) for table in tables])
    first_row = np.cumsum(n_draws) - n_draws
    block = _block_size(n_resamples, len(measurements), ratings.size)
    result = np.empty((n_resamples, len(measurements)))
    for number, picked in enumerate(resamples(ratings.size, n_resamples, seed, block)):
        start = number * block
        position = np.minimum(np.arange(start, start + block), n_resamples - 1)
        rows = first_row + position[:, None] * n_draws // n_resamples
        moments = _block_moments(levels, rows.astype(np.int32), picked.astype(np.int32))
        cross, square = (np.asarray(m, float).sum(2)[: n_resamples - start] for m in moments)
        scale = np.sqrt(square[:, 1:] * square[:, :1])
        result[start : start + block] = cross[:, 1:] / np.where(scale > 0, scale, np.nan)
    return result.clip(-1, 1)


def spearman(
    values: Float[np.ndarray, "draws llms"], ratings: Float[np.ndarray, " llms"]
) -> Float[np.ndarray, " draws"]:
    """Each row's correlation with the ratings, on the whole sample. No row may be constant."""
    x, y = (rankdata(v, axis=-1) - (ratings.size + 1) / 2 for v in (values, ratings))
    return np.clip(x @ y / np.sqrt((x * x).sum(1) * (y @ y)), -1, 1)
