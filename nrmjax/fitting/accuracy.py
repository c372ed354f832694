"""Expected accuracy: answers where there are some, predictions for the rest.

Predictions are calibrated on the answers, by a shift for each LLM and for each block of items. An
LLM that gives probabilities is right whenever the key leads, which is more often than the key's
probability says, so its predicted lead gets a slope as well.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from nrmjax.data.credit import marks, vectors
from nrmjax.data.responses import Responses
from nrmjax.model.base import Model
from nrmjax.model.fleet.linking import Blocks
from nrmjax.model.observation import ObservationRule
from nrmjax.model.regression import logistic_regression

_CALIBRATION_ITEMS = 3000


def expected_correct(
    model: Model, data: Responses, rule: ObservationRule
) -> Float[np.ndarray, "llms benchmarks"]:
    """Right answers to expect on each benchmark, in the order of `np.unique(data.benchmark)`."""
    right, seen = marked = marks(data, rule.unparsed)
    group = np.unique(data.benchmark, return_inverse=True)[1]
    if seen.all():
        return np.stack([np.bincount(group, row) for row in right])
    greedy = 2 * vectors(data).sum(1) > seen.sum(1)
    lead = np.empty(seen.shape, np.float16)
    for items, block in _leads(model, data, greedy):
        lead[:, items] = block
    block = Blocks.of(marked).of_item
    misses = np.zeros((2, block.max() + 1))
    for j in range(data.n_llms):
        x, known = lead[j].astype(float), np.flatnonzero(seen[j])
        known = known[:: 1 + len(known) // _CALIBRATION_ITEMS]
        prior = (2.5, 1.25) if greedy[j] else (1.0, 1e-3)
        slope, shift = calibrate(x[known], right[j, known], *prior)
        lead[j] = slope * x + shift
        p = expit(slope * x + shift)
        misses += np.stack([np.bincount(block, seen[j] * y) for y in (right[j] - p, p * (1 - p))])
    shift = (misses[0] / (misses[1] + 1))[block]
    totals, answered = [], seen.any(0)
    for known, credit, x in zip(seen, right, lead, strict=True):
        p = np.where(known, credit, expit(x + shift))
        totals.append(np.bincount(group, np.where(answered, p, p[answered].mean())))
    return np.stack(totals)


def _leads(model: Model, data: Responses, greedy: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """The key's log-odds: against the best distractor if `greedy`, otherwise against them all."""
    for items, probs in model.prediction_blocks():
        probs = np.moveaxis(probs, -1, 0).copy()
        at_key = data.key[items], slice(None), np.arange(probs.shape[2])
        key = probs[at_key].T
        probs[at_key] = 0
        rivals = np.where(greedy[:, None], probs.max(0), probs.sum(0))
        yield items, np.log(key + 1e-9) - np.log(rivals + 1e-9)


def calibrate(x: np.ndarray, right: np.ndarray, slope: float, slope_sd: float) -> np.ndarray:
    """Logistic regression, with normal priors centred on (`slope`, 0)."""
    design = np.column_stack([x, np.ones_like(x)])
    return logistic_regression(design, right, [slope, 0.0], [slope_sd, slope / 2])[0]
