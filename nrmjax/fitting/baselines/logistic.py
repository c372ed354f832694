"""The default fit of 1PL to 4PL: normal priors on the items, and Newton's method on θ.

P = c + (1 − c) σ(v) σ(a θ + b), with c = σ(u). Given θ the items are independent, so each is
solved alone and eliminated. It is all NumPy, so a new shape of data costs no compilation.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import logit

from nrmjax.data.progress import Tick, silent
from nrmjax.data.responses import Responses
from nrmjax.fitting.estimate import Estimate
from nrmjax.models.fleet.tally import Tally, shares
from nrmjax.models.observation import ObservationRule

MAX_STEPS = 200
_BLOCK_CELLS = 30_000
_PRIOR_ROUNDS = 30
_DOUBT = 10  # imagined items that steady the prior's estimate on a small bank
_SD_RANGE = np.array([[0.5, 4.0], [0.25, 2.0]])

Items = Float[np.ndarray, "items parts"]  # b, then a, u and v as far as the model has them


class _Profile(NamedTuple):
    """The objective at one θ, with every item at its best."""

    theta: Float[np.ndarray, " llms"]
    items: Items
    variance: Items
    loss: float
    gradient: Float[np.ndarray, " llms"]
    hessian: Float[np.ndarray, "llms llms"]
    scatter: Float[np.ndarray, "llms llms"]  # of the items' own gradients


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(x, -30, 30)))


def _cells(theta: np.ndarray, items: Items, right: np.ndarray, seen: np.ndarray) -> tuple:
    """The loss per item; per cell, residuals and the root of the information for z, u and v."""
    n = items.shape[1]
    p = s = _sigmoid((items[:, 1:2] if n > 1 else 1) * theta + items[:, :1])
    rises = [s * (1 - s)]
    if n > 2:
        c, top = _sigmoid(items[:, 2:3]), _sigmoid(items[:, 3:]) if n > 3 else 1.0
        gain = (1 - c) * top
        p = np.minimum(c + gain * s, 1 - 1e-13)
        rises = [gain * rises[0], c * (1 - p), gain * (1 - top) * s][: n - 1]
    error, scale = seen * p - right, seen / np.sqrt(p * (1 - p))
    return -np.log1p(-np.abs(error)).sum(1), error * scale, [rise * scale for rise in rises]


def _exact_curvature(theta: np.ndarray, items: Items, slopes: np.ndarray) -> tuple:
    """With a floor, the Hessian is not the information. From the cells' `slopes` for b, a, u and v:
    each item's Hessian, and the derivative of each slope by z."""
    n, c = items.shape[1], _sigmoid(items[:, 2:3])
    top = _sigmoid(items[:, 3:]) if n > 3 else np.ones_like(c)
    bend = slopes[:, 0] * (1 - 2 * _sigmoid(items[:, 1:2] * theta + items[:, :1]))
    by_z = np.stack([bend, bend * theta, -c * slopes[:, 0], (1 - top) * slopes[:, 0]][:n], 1)
    extra, totals = np.zeros((len(items), n, n)), slopes.sum(2)
    extra[:, 0], extra[:, 1] = by_z.sum(2), by_z @ theta
    extra[:, 2, 2:] = np.hstack([1 - 2 * c, -c])[:, : n - 2] * totals[:, 2:]
    extra[:, 3:, 3:] = ((1 - 2 * top) * totals[:, 3:])[..., None]
    extra = np.triu(extra) + np.triu(extra, 1).swapaxes(1, 2)
    return slopes @ slopes.swapaxes(1, 2) + extra, slopes * slopes[:, :1] + by_z


@dataclasses.dataclass
class _Problem:
    right: Bool[np.ndarray, "items llms"]
    seen: Bool[np.ndarray, "items llms"]
    mean: Items
    sd: Float[np.ndarray, " parts"]

    def solve_items(self, theta: np.ndarray, items: Items, block: slice) -> tuple:
        """Fisher scoring, each item with its own step length."""
        right, seen, mean = 1.0 * self.right[block], 1.0 * self.seen[block], self.mean[block]

        def evaluate(x: Items, rows: np.ndarray | slice) -> list[np.ndarray]:
            loss, residual, (first, *rest) = _cells(theta, x, right[rows], seen[rows])
            roots = np.stack([first, first * theta, *rest][: x.shape[1]], 1)
            offset = (x - mean[rows]) / self.sd
            gradient = (roots @ residual[..., None])[..., 0] + offset / self.sd
            inverse = np.linalg.inv(roots @ roots.swapaxes(1, 2) + np.diag(self.sd**-2.0))
            step = -(inverse @ gradient[..., None])[..., 0]
            loss = loss + 0.5 * (offset**2).sum(1)
            return [x, loss, step, -(step * gradient).sum(1), inverse, roots, residual]

        state, length = evaluate(items[block].copy(), slice(None)), np.ones(len(mean))
        x, loss, step, gain = state[:4]
        for _ in range(100):
            if not (rows := np.flatnonzero(gain * length > 1e-7)).size:
                break
            trial = evaluate(x[rows] + length[rows, None] * step[rows], rows)
            better = trial[1] < loss[rows] - 0.1 * length[rows] * gain[rows]
            for old, new in zip(state, trial, strict=True):
                old[rows[better]] = new[better]
            length[rows] = np.where(better, np.minimum(1, 1.5 * length[rows]), length[rows] / 2)
        return x + length[:, None] * step, (loss - 0.5 * length * gain).sum(), *state[4:]

    def at(self, theta: np.ndarray, start: Items) -> _Profile:
        n_llms = len(theta)
        items, variance = np.empty(start.shape), np.empty(start.shape)
        loss, gradient = 0.5 * float(theta @ theta), np.zeros(n_llms)
        hessian, scatter = np.eye(n_llms), np.zeros((n_llms, n_llms))
        size = max(_BLOCK_CELLS // n_llms, 128)
        for block in (slice(i, i + size) for i in range(0, len(start), size)):
            items[block], part, inverse, roots, residual = self.solve_items(theta, start, block)
            variance[block] = np.diagonal(inverse, axis1=1, axis2=2)
            a = items[block, 1:2] if start.shape[1] > 1 else np.ones((1, 1))
            slopes, by_z = roots * residual[:, None], roots * roots[:, :1]
            if start.shape[1] > 2:
                exact, by_z = _exact_curvature(theta, items[block], slopes)
                inverse = _positive_inverse(
                    exact + np.diag(self.sd**-2.0), 0.1 / self.sd.max() ** 2
                )
            across, scores = by_z * a[:, None], slopes[:, 0] * a
            across[:, 1:2] += slopes[:, :1]
            hessian[np.diag_indices(n_llms)] += (by_z[:, 0] * a**2).sum(0)
            hessian -= across.reshape(-1, n_llms).T @ (inverse @ across).reshape(-1, n_llms)
            loss, gradient = loss + part, gradient + scores.sum(0)
            scatter += scores.T @ scores
        scatter -= np.outer(gradient, gradient) / len(start)
        return _Profile(theta, items, variance, loss, gradient + theta, hessian, scatter)

    def refine_prior(self, point: _Profile) -> bool:
        """One round of empirical Bayes for b and a. False once that changes nothing."""
        n = min(2, len(self.sd))
        sd, offset = self.sd[:n], (point.items - self.mean)[:, :n]
        decided = (1 - point.variance[:, :n] / sd**2).sum(0) + _DOUBT
        shift = offset.sum(0) / decided
        new = np.sqrt(((offset**2).sum(0) + _DOUBT * sd**2) / decided).clip(*_SD_RANGE[:n].T)
        if max(np.abs(shift / sd).max(), np.abs(new / sd - 1).max()) < 0.01:
            return False
        self.mean[:, :n] += shift
        self.sd[:n] = new
        return True


def _inverse_in_gauge(point: _Profile, share: np.ndarray, scaled: bool) -> np.ndarray:
    """The inverse Hessian along the θ of mean 0 and, if `scaled`, variance 1."""
    hessian, normals = point.hessian, [share]
    if scaled:
        pressure = (point.gradient - share * point.gradient.sum()) @ point.theta
        hessian, normals = hessian - np.diag(pressure * share), [share, share * point.theta]
    normal = np.linalg.qr(np.array(normals).T)[0]
    hessian = hessian - normal @ (normal.T @ hessian)
    hessian = hessian - (hessian @ normal) @ normal.T + normal @ normal.T
    try:
        np.linalg.cholesky(hessian - 0.5 * np.eye(len(share)))
    except np.linalg.LinAlgError:
        return _positive_inverse(hessian, 0.5) - normal @ normal.T
    return np.linalg.inv(hessian) - normal @ normal.T


def _positive_inverse(matrices: np.ndarray, least: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrices)
    return vectors / np.maximum(np.abs(values), least)[..., None, :] @ vectors.swapaxes(-1, -2)


def fit_logistic(
    data: Responses,
    rule: ObservationRule,
    n_parts: int,
    max_steps: int = MAX_STEPS,
    tolerance: float = 0.02,
    tick: Tick = silent,
) -> Estimate:
    """The posterior mode with `n_parts` parameters per item, and the sandwich covariance of θ."""
    tally, seen, scaled = Tally.of(data, rule), rule.observed(data.choice), n_parts > 1
    share, ease = shares(tally.count), logit((data.correct.sum() + 1) / (seen.sum() + 2))
    mean = np.stack(np.broadcast_arrays(ease, 1.0, logit(0.7 / data.n_options), 2.5)[:n_parts], 1)
    problem = _Problem(data.correct.T.copy(), seen.T.copy(), mean, np.array([1.5, 0.6, 0.7, 1.0]))
    problem.sd = problem.sd[:n_parts]

    def in_gauge(theta: np.ndarray) -> np.ndarray:
        theta = theta - share @ theta
        return theta / np.sqrt(share @ theta**2) if scaled else theta

    point, steps, settled = problem.at(in_gauge(tally.starting_theta), mean), 0, False
    while True:
        inverse = _inverse_in_gauge(point, share, scaled)
        move = -inverse @ point.gradient
        distance = np.abs(move / np.sqrt(np.diag(inverse) + 1e-12)).max()
        if (converged := settled and distance < tolerance / 2) or steps >= max_steps:
            break
        steps += 1
        tick(f"Fitting, step {steps}", None, None)
        move /= max(1, np.abs(move).max())
        settled = settled or steps > _PRIOR_ROUNDS or not problem.refine_prior(point)
        for halvings in range(8):
            trial = problem.at(in_gauge(point.theta + move / 2**halvings), point.items)
            if not settled or trial.loss <= point.loss + 1e-9 * abs(point.loss):
                point = trial
                break
        else:
            break

    theta, (intercept, *parts) = point.theta, point.items.T
    covariance = inverse @ (point.scatter + np.eye(len(theta))) @ inverse
    if not scaled:  # the 1PL's scale becomes its one slope
        spread = max(np.sqrt(share @ theta**2), 1e-6)
        theta, parts = theta / spread, [np.full(data.n_items, spread)]
        jacobian = (np.eye(len(theta)) - np.outer(theta, share * theta)) / spread
        covariance = jacobian @ covariance @ jacobian.T
    values = {"theta": theta, "slope": parts[0], "intercept": intercept}
    if n_parts > 2:
        values["floor"] = floor = _sigmoid(parts[1])
        if n_parts > 3:
            values["ceiling"] = floor + (1 - floor) * _sigmoid(parts[2])
    return Estimate(values, 0.0, point.loss, steps, bool(converged), theta_covariance=covariance)
