"""How likely a new LLM is to be right on each item, given its level.

An LLM's level is the log-odds of its accuracy on the whole bank. Each item's curve is a posterior
mean over a lattice of four-parameter logistic curves, whose prior is learnt from the bank. Unlike a
best fit, that does not flatter the items that were lucky in the fleet, which are the ones that get
selected.
"""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit, logit, ndtri

from nrmjax.model.equations import option_curves
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.model.regression import logistic_regression

PerLLM = Float[np.ndarray, " llms"]
PerItem = Float[np.ndarray, " items"]
PerCell = Float[np.ndarray, "llms items"]
LogOdds = Float[np.ndarray, "knots items"]  # from the fleet's lowest level to its highest

LEVELS = np.linspace(-7, 7, 113)
STANDARD = ndtri((np.arange(20) + 0.5) / 20)  # quantiles of N(0, 1)
KNOTS = 16
_BEYOND = np.arange(0.25, 11, 0.25, dtype=np.float32)[:, None]
_BLOCK = 2000  # items; the prior is learnt from as many
_EM_STEPS = 15
_GAPPY = 0.3  # of the fleet
_EASINESS_SDS = (4.0, 2.0, 1.5, 1.5)  # about the mean of its group, as that settles
_STEADY = 2.0  # the precision that keeps a small group from moving far in one step
# Slope on the fleet's standardised level, intercept, floor and ceiling.
_LATTICE = np.array(
    [
        (slope, place * (3.5 + 1.3 * abs(slope)), floor, ceiling)
        for slope in (-2, -1, -0.4, 0.05, 0.4, 0.8, 1.3, 2, 3, 4.5)
        for place in np.linspace(-1, 1, 15)
        for floor in (0.003, 0.12, 0.3)
        for ceiling in (0.997, 0.9)
    ],
    np.float32,
).T


@dataclasses.dataclass(frozen=True)
class KeyCurves:
    """Each item's curve at `LEVELS`. At every level, the bank's curves average to its accuracy."""

    table: Float[np.ndarray, "levels items"]

    @classmethod
    def of(cls, log_odds: LogOdds) -> Self:
        """Beyond the fleet, all log-odds move alike, as in the Rasch model."""
        inside = log_odds.astype(np.float32)
        rows = expit(np.vstack([inside[0] - _BEYOND[::-1], inside, inside[-1] + _BEYOND]))
        accuracy = np.maximum.accumulate(rows.mean(1, dtype=float))
        return cls(_interpolated(rows, accuracy, expit(LEVELS)))

    def take(self, items: Any) -> Self:
        return type(self)(self.table[:, items])

    def __call__(self, level: Any) -> Float[np.ndarray, "*llms items"]:
        return _interpolated(self.table, LEVELS, np.asarray(level))

    def rise(self, level: PerLLM) -> PerCell:
        """The curves' derivatives by the level, smoothed over their corners."""
        return (self(level + 0.1) - self(level - 0.1)) / np.float32(0.2)


def fit_curves(
    level: PerLLM, credit: PerCell, weight: PerCell, group: Int[np.ndarray, " items"]
) -> LogOdds:
    """From the fleet's answers. `weight` is 0 where an LLM gave none.

    The prior draws every item towards the bank's mean. Each `group` is moved and tilted back until
    its takers expect what they got, so that no benchmark is charged to the LLMs that take it.
    """
    centre = np.average(level, weights=weight.sum(1))
    sd = np.sqrt(np.average((level - centre) ** 2, weights=weight.sum(1)) + 0.1**2)
    slope, intercept, floor, ceiling = _LATTICE
    known, wanted = (
        floor + (ceiling - floor) * expit(np.outer((x - centre) / sd, slope) + intercept)
        for x in (level, _knots(level))
    )
    logs = np.log(np.vstack([known, 1 - known]), dtype=np.float32)
    counts = np.vstack([weight * credit, weight * (1 - credit)], dtype=np.float32).T

    def likelihood(items: slice) -> np.ndarray:
        total = counts[items] @ logs
        return np.exp(np.maximum(total - total.max(1, keepdims=True), -40))

    # EM, with ten items' worth of a prior on which most curves rise.
    sample = likelihood(slice(0, None, 1 + len(counts) // _BLOCK))
    base = np.exp(-((slope - 1) ** 2) / 4)
    prior = base = base / base.sum()
    for _ in range(_EM_STEPS):
        prior = (prior * (1 / (sample @ prior) @ sample) + 10 * base) / (len(sample) + 10)
    sums = (np.vstack([wanted, np.ones(len(prior))]) * prior).T.astype(np.float32)
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(counts), _BLOCK))
    *p, total = np.vstack([likelihood(items) @ sums for items in blocks]).T
    log_odds, knots = logit(p / total), _knots(level)
    near = _interpolated(np.eye(KNOTS, dtype=np.float32), knots, level).T
    answers, right = near @ weight, near @ (weight * credit)
    line = np.stack([np.ones(KNOTS), (knots - centre) / sd])
    for _ in range(4):
        p = expit(log_odds)
        miss, variance = (
            np.stack([np.bincount(group, row) for row in x])
            for x in (right - answers * p, answers * p * (1 - p))
        )
        normal = np.einsum("ak,bk,kg->gab", line, line, variance) + _STEADY * np.eye(2)
        log_odds += (np.linalg.solve(normal, (line @ miss).T[..., None])[..., 0] @ line).T[:, group]
    return log_odds.astype(np.float16)


def filled(
    ability: PerLLM, credit: PerCell, weight: PerCell, group: Int[np.ndarray, " items"]
) -> tuple[PerCell, PerCell]:
    """With the Rasch model's answers, at a part of the weight, in the gaps of items that many LLMs
    lack. Nothing else says how an item that only weak LLMs took goes on for strong ones."""
    seen = weight > 0
    lacking = 1 - seen.mean(0)
    if not (gappy := lacking > _GAPPY).any():
        return credit, weight
    design = np.column_stack([ability, np.ones(len(ability))])
    mean, group = (
        np.tile([1.0, 0.0], (gappy.sum(), 1)),
        np.unique(group[gappy], return_inverse=True)[1],
    )
    found = mean
    for sd in _EASINESS_SDS:
        found = logistic_regression(
            design, credit[:, gappy].T, mean, [1e-4, sd], weight[:, gappy].T
        )[0]
        mean[:, 1] = (np.bincount(group, found[:, 1]) / np.bincount(group))[group]
    rasch = np.zeros_like(credit)
    rasch[:, gappy] = expit(design @ found.T)
    imagined = np.outer(weight.max(1), gappy * lacking)
    return np.where(seen, credit, rasch), np.where(seen, weight, imagined)


def curves_of_model(model: LLMNRM) -> LogOdds:
    """For given parameters, with `STANDARD` for a fleet."""
    return logit(np.clip(key_probability(model, _knots(STANDARD)), 1e-4, 1 - 1e-4))


def key_probability(model: LLMNRM, theta: PerLLM) -> PerCell:
    design = model.design
    p = option_curves(model.slopes, model.intercepts, design.n_options, theta)
    return p[:, np.arange(len(design.key)), design.key]


def _knots(level: PerLLM) -> Float[np.ndarray, " knots"]:
    return np.linspace(level.min() - 1e-3, level.max() + 1e-3, KNOTS)


def _interpolated(rows: np.ndarray, places: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Linear between the rows, and NaN at NaN."""
    position = np.interp(at, places, np.arange(len(places)))
    low = np.minimum(np.nan_to_num(position), len(places) - 2).astype(int)
    share = (position - low)[..., None].astype(np.float32)
    return rows[low] * (1 - share) + rows[low + 1] * share
