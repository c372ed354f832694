"""Cross-fitting: score the fleet's own LLMs as if they were new, and learn from the errors.

Each fifth of the fleet, relatives together, is taken out of the items by one Newton step.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.optimize import minimize

from nrmjax.scoring.curves import KeyCurves, PerLLM
from nrmjax.scoring.likelihood import AnswerSheet
from nrmjax.scoring.scorer import Modes, Scorer

MIN_LLMS = 6
SAMPLE = 600  # items to cross-fit on
_FOLDS = 5
_SELECTION = 0.4  # in the fleet's standard deviations
_SHORT, _SHORT_TESTS = 50, 4
_MOST_SCORED = 16  # LLMs of each fold


class Calibration(NamedTuple):
    """What turns a mode into a score. The mode's θ is `shift` + `slope` θ.

    Attributes:
        scale: Multiplies the model's variance.
        excess: The variance that no number of items removes.
        spread: The variance of an LLM's θ between benchmarks.
        reach: The error that each unit of θ beyond the fleet adds.
        selection: The error that a test of far steeper items than the bank's adds, as they may
            measure something of their own.
    """

    shift: float = 0.0
    slope: float = 1.0
    scale: float = 1.0
    excess: float = 0.0
    spread: float = 0.0
    reach: float = 0.4
    selection: float = _SELECTION

    def theta(self, modes: Modes) -> PerLLM:
        return (modes.traits[:, 0] - self.shift) / self.slope

    def variance(self, modes: Modes) -> PerLLM:
        """θ's, for an LLM like the fleet's."""
        unlike = self.spread * modes.imbalance + (self.selection * modes.selectivity) ** 2
        return self.scale * modes.variance + unlike + self.excess

    def extrapolation(self, modes: Modes, theta: PerLLM, fleet: PerLLM) -> PerLLM:
        """The variance added beyond the fleet's θ, where an LLM within an error of it may be."""
        beyond = np.maximum(theta - fleet.max(), fleet.min() - theta)
        beyond = np.maximum(beyond + np.sqrt(self.variance(modes)), 0)
        return modes.unseen * (self.reach * beyond) ** 2


EXACT = Calibration(reach=0.0, selection=0.0)  # for given parameters
UNCHECKED = Calibration(scale=2.0, excess=0.3**2, spread=0.3**2)  # for too small a fleet


def benchmark_spread(scorer: Scorer, sheet: AnswerSheet) -> float:
    """The variance of an LLM's θ between benchmarks, by a weighted analysis of variance."""
    fleet, seen = scorer.fleet, sheet.amount > 0
    residual = seen * (sheet.credit - scorer.curves(fleet.ability))
    share = scorer.by_benchmark(seen * scorer.curves.rise(fleet.ability))
    total = share.sum(1, keepdims=True) + 1e-9
    share, sums = share / total, scorer.by_benchmark(residual)
    between = ((sums - share * sums.sum(1, keepdims=True)) ** 2).sum(1)
    within = (scorer.by_benchmark(residual**2) * (1 - share)).sum(1)
    squares = share**2 * total**2 * (1 - 2 * share + (share**2).sum(1, keepdims=True))
    spread = fleet.weight @ (between - within) / (fleet.weight @ squares.sum(1) + 1e-6)
    return max(float(spread), 0.0) / fleet.line[0] ** 2 if len(scorer.sizes) > 1 else 0.0


def held_out(
    scorer: Scorer,
    sheet: AnswerSheet,
    family: Int[np.ndarray, " llms"],
) -> Iterator[tuple[Scorer, Int[np.ndarray, " held"]]]:
    """The items without each fold, and some of that fold's LLMs."""
    fleet, items = scorer.fleet, scorer.items
    level = np.bincount(family, fleet.ability) / np.maximum(np.bincount(family), 1)
    fold = np.argsort(np.argsort(level))[family] % _FOLDS
    folds = [np.flatnonzero(fold == k) for k in np.unique(fold)]
    own = [(fleet.traits[out], sheet.take(out), fleet.weight[out]) for out in folds]
    fishers = [items.item_fisher(*given) for given in own]
    for out, given, fisher in zip(folds, own, fishers, strict=True):
        if len(rest := np.setdiff1d(np.arange(len(fold)), out)) < 3:
            continue
        hessian = sum(fishers) - fisher + items.prior_precision
        moved = items.moved(
            -np.linalg.solve(hessian, items.item_gradient(*given)[..., None])[..., 0]
        )
        others, votes = fleet.take(rest), (sheet.amount[rest] > 0) * fleet.weight[rest, None]
        curves = KeyCurves.fit(others.ability, sheet.credit[rest], votes)
        out = out[np.argsort(fleet.ability[out])][:: -(-len(out) // _MOST_SCORED)]
        yield dataclasses.replace(scorer, items=moved, curves=curves, fleet=others), out


def calibrate(
    folds: list[tuple[Scorer, Int[np.ndarray, " held"]]],
    sheet: AnswerSheet,
    theta: PerLLM,
    spread: float,
) -> Calibration:
    """Maximum likelihood, on the whole sample of items and on short tests drawn from it."""
    order = np.random.default_rng(0).permutation(sheet.amount.shape[1])
    tests = [order, *np.array_split(order, max(len(order) // _SHORT, 2))[:_SHORT_TESTS]]
    rows = []
    for scorer, llms in folds:
        for test in filter(len, tests):
            modes = scorer.take(test).solve(part := sheet.take(llms, test))
            columns = modes.traits[:, 0], modes.variance * modes.unseen, modes.imbalance
            weight = scorer.fleet.weight.mean() * (1 if test is order else 1 / _SHORT_TESTS)
            rows.append(np.array([theta[llms], *columns, weight * part.amount.any(1)]))
    if sum(len(llms) for _, llms in folds) < MIN_LLMS:
        return UNCHECKED
    fitted, raw, variance, imbalance, weight = np.hstack(rows)
    centre, sd = theta.mean(), theta.std()

    def unpacked(x: np.ndarray) -> Calibration:
        slope, scale, excess = np.exp(x[1:])
        shift = x[0] * sd + centre * (1 - slope)
        return Calibration(
            shift, slope, scale, excess * (0.1 * sd) ** 2, spread, selection=_SELECTION * sd
        )

    def loss(x: np.ndarray) -> float:
        """With priors about no correction, as a few LLMs say little."""
        shift, slope, scale, excess, *_ = unpacked(x)
        total = slope**2 * (scale * variance + spread * imbalance + excess)
        misfit = (raw - shift - slope * fitted) ** 2 / total + np.log(total)
        return weight @ misfit + ((x / [0.3, 0.3, 0.5, 1.0]) ** 2).sum()

    return Calibration(*map(float, unpacked(minimize(loss, np.zeros(4)).x)))
