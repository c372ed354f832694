"""Expected accuracy: answers where there are some, predictions for the rest.

An LLM that gives probabilities is right whenever the key leads, which is more often than the key's
probability says. So each LLM's predicted lead is calibrated on the items that it did answer.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from nrmjax.data.responses import Responses
from nrmjax.model.base import Model
from nrmjax.model.observation import ObservationRule
from nrmjax.model.regression import logistic_regression

_CALIBRATION_ITEMS = 3000


def expected_correct(
    model: Model, data: Responses, rule: ObservationRule
) -> Float[np.ndarray, "llms benchmarks"]:
    """Right answers to expect on each benchmark, in the order of `np.unique(data.benchmark)`."""
    seen, right = rule.observed(data.choice), data.credit
    group = np.unique(data.benchmark, return_inverse=True)[1]
    if seen.all():
        return np.stack([np.bincount(group, row) for row in right])
    greedy = 2 * data.has_probs.sum(1) > seen.sum(1)
    lead = np.empty(seen.shape, np.float16)
    for items, block in _leads(model, data, greedy):
        lead[:, items] = block
    totals = []
    for j in range(data.n_llms):
        x, known = lead[j].astype(float), np.flatnonzero(seen[j])
        known = known[:: 1 + len(known) // _CALIBRATION_ITEMS]
        slope, shift = calibrate(x[known], right[j, known], 2.5 if greedy[j] else 1.0)
        totals.append(np.bincount(group, np.where(seen[j], right[j], expit(slope * x + shift))))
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


def calibrate(x: np.ndarray, right: np.ndarray, slope: float) -> np.ndarray:
    """Logistic regression, with normal priors centred on (`slope`, 0)."""
    design = np.column_stack([x, np.ones_like(x)])
    return logistic_regression(design, right, [slope, 0.0], slope / 2)[0]
