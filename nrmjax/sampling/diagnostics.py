"""R-hat and effective sample sizes after Vehtari et al. (2021), for many variables at once.

They are NumPyro's, taken of normal scores, and so agree with ArviZ's, which a run does not need to
have installed. A variable that never moved gets NaN.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy import special, stats

ByChain = Float[np.ndarray, "chains draws variables"]
PerVariable = Float[np.ndarray, "*variables"]

MAX_THETA_R_HAT = 1.01
MIN_ESS = 400
MAX_R_HAT = 1.05
MIN_SHARE_OF_ITEMS = 0.99
_VALUES_AT_ONCE = 2_000_000


class Mixing(NamedTuple):
    """The worst figures of a run. Each test is written so that NaN fails it."""

    theta_r_hat: float
    bulk_ess: float
    tail_ess: float
    llm_r_hat: float  # of the LLMs' other parameters
    share_of_items: float  # of item parameters, with R-hat up to MAX_R_HAT

    @classmethod
    def of(
        cls, thetas: Iterable[ByChain], others: Iterable[np.ndarray], item_r_hat: PerVariable
    ) -> "Mixing":
        """`thetas` are the raw and the adjusted draws, since either can hide the other's fault."""
        theta = np.concatenate(list(thetas), 2)
        return cls(
            float(r_hat(theta).max()),
            float(bulk_ess(theta).min()),
            float(tail_ess(theta).min()),
            float(np.max([1, *(r_hat(x.reshape(*x.shape[:2], -1)).max() for x in others)])),
            float((item_r_hat <= MAX_R_HAT).mean()),
        )

    @property
    def good(self) -> bool:
        return (
            self.theta_r_hat <= MAX_THETA_R_HAT
            and self.bulk_ess >= MIN_ESS
            and self.tail_ess >= MIN_ESS
            and self.llm_r_hat <= MAX_R_HAT
            and self.share_of_items >= MIN_SHARE_OF_ITEMS
        )


def r_hat(draws: ByChain) -> PerVariable:
    """The larger of the split R-hats of the ranks, and of the ranks of distances to the median."""
    found = []
    for part in np.array_split(draws, 1 + draws.size // _VALUES_AT_ONCE, axis=2):
        halves = _split(part)
        folded = np.abs(halves - np.median(halves, (0, 1)))
        found.append(np.maximum(*(gelman_rubin(_normal_scores(x)) for x in (halves, folded))))
    return np.concatenate(found)


def bulk_ess(draws: ByChain) -> PerVariable:
    return _ess(_normal_scores(_split(draws)))


def tail_ess(draws: ByChain) -> PerVariable:
    low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
    return np.minimum(_ess(_split(draws <= low)), _ess(_split(draws <= high)))


def _ess(draws: ByChain) -> PerVariable:
    size = draws.shape[0] * draws.shape[1]
    with np.errstate(all="ignore"):
        time = size / effective_sample_size(draws)
    # Chains that alternate about the mean can give an autocorrelation time of 0 or less.
    return size / np.maximum(time, 1 / np.log10(size))


def _split(draws: np.ndarray) -> ByChain:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]], dtype=float)


def _normal_scores(draws: ByChain) -> ByChain:
    size = draws.shape[0] * draws.shape[1]
    ranks = stats.rankdata(draws.reshape(size, -1), axis=0).reshape(draws.shape)
    return special.ndtri((ranks - 3 / 8) / (size + 1 / 4))
