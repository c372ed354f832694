"""Accuracy on the whole bank, from answers to a part of it.

Every item is predicted from the LLM's traits, by a rule that cross-fitting has tuned on the fleet.
A logistic regression on the answered items then corrects that prediction, overall and per
benchmark, as far as their number allows.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit, logit, logsumexp

from nrmjax.scoring.reference import Reference
from nrmjax.scoring.terms import View

_SHIFT_SD, _SLOPE_SD, _BENCHMARK_SD = 0.3, 0.2, 0.15


class Accuracy(NamedTuple):
    overall: float
    se: float
    by_benchmark: Float[np.ndarray, " benchmarks"]


def features(
    bank: Reference, traits: np.ndarray, view: View
) -> Float[np.ndarray, "items features"]:
    """What foretells that an LLM's top option is the key. The first is the key's log-odds."""
    log_probs = bank.sheet.log_probs(traits).astype(float)
    at_key = np.arange(len(log_probs)), bank.sheet.items.key
    key, log_probs[at_key] = log_probs[at_key], -np.inf
    lead = np.clip(key - (log_probs.max(1) if view.vectors else logsumexp(log_probs, 1)), -12, 12)
    theta = traits[0] - (bank.traits[:, 0].mean() if len(bank.traits) else 0)
    log_s, ones = traits[1] if bank.sheet.form.switches.sharpness else 0.0, np.ones(len(lead))
    counted = logit(np.clip(bank.facts.ease + bank.facts.rise * theta, 0.03, 0.97))
    return np.column_stack([lead, lead / np.exp(log_s), counted, ones, theta * ones, log_s * ones])


def plain_weights(view: View) -> Float[np.ndarray, " features"]:
    """Where answers are probabilities, the key leads more often than its probability says."""
    return np.array([1.5 if view.vectors else 1.0, 0, 0, 0, 0, 0])


def learn_weights(
    rows: Float[np.ndarray, "answers features"], right: Bool[np.ndarray, " answers"], view: View
) -> Float[np.ndarray, " features"]:
    """Logistic regression, drawn towards `plain_weights`."""
    weights, precision = plain_weights(view), 10.0
    for _ in range(50):
        p = expit(rows @ weights)
        curvature = (rows.T * p * (1 - p)) @ rows + precision * np.eye(len(weights))
        gradient = rows.T @ (p - right) + precision * (weights - plain_weights(view))
        step = np.linalg.solve(curvature, gradient)
        weights = weights - step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    return weights


def expected_accuracy(
    bank: Reference,
    lead: Float[np.ndarray, " items"],
    answered: Int[np.ndarray, " answers"],
    right: Bool[np.ndarray, " answers"],
    spread: float,
    view: View,
) -> Accuracy:
    """`lead` is the predicted log-odds of a right answer; `spread` is θ's variance by benchmark."""
    group, n_groups = bank.facts.group, len(bank.shares)
    apart = max(spread * bank.facts.discrimination.mean() ** 2, _BENCHMARK_SD**2)
    shift = 1.0 if view.observation == "wrong" else _SHIFT_SD  # wrong answers say little of it
    prior = 1 / np.array([shift**2, _SLOPE_SD**2, *[apart if n_groups > 1 else 1e-6] * n_groups])

    def predict(weights: np.ndarray, items: np.ndarray | slice) -> np.ndarray:
        return expit(weights[0] + (1 + weights[1]) * lead[items] + weights[2:][group[items]])

    def project(values: np.ndarray, items: np.ndarray | slice) -> np.ndarray:
        """The design matrix's transpose, times `values`."""
        return np.r_[
            values.sum(), values @ lead[items], np.bincount(group[items], values, n_groups)
        ]

    weights, curvature = np.zeros(2 + n_groups), np.diag(prior)
    for _ in range(50):
        p = predict(weights, answered)
        noise = p * (1 - p)
        rows = np.stack([project(noise, answered), project(noise * lead[answered], answered)])
        curvature = np.diag(prior + rows[0] * (np.arange(len(prior)) > 1))
        curvature[:2] += rows
        curvature[2:, :2] += rows[:, 2:].T
        step = np.linalg.solve(curvature, project(p - right, answered) + prior * weights)
        weights -= step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    p = predict(weights, slice(None))
    p[answered] = right
    noise = p * (1 - p)
    change = project(noise, slice(None))
    # The traits came from these same answers, so the prior says nothing of the overall level.
    curvature[0, 0] -= 0.8 * prior[0]
    variance = change @ np.linalg.solve(curvature, change) + noise.sum()
    return Accuracy(
        p.mean(), np.sqrt(variance) / len(p), np.bincount(group, p) / np.bincount(group)
    )
