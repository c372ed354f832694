"""The default fit of 1PL to 4PL: normal priors on the items, and Newton's method on θ.

P = c + (1 − c) σ(v) σ(a θ + b), with c = σ(u). Given θ the items are independent, so each is
solved alone and eliminated. That is all NumPy, so a new shape of data costs no compilation.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special
from jaxtyping import Array, Bool, Float
from scipy.special import expit, logit

from nrmjax.compute.devices import device_float
from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.fitting.baselines.trainers import LogisticTrainer
from nrmjax.fitting.blocks.losses import Named, Tiling
from nrmjax.fitting.descent import Descent
from nrmjax.fitting.errors.clusters import clustered_covariance
from nrmjax.fitting.estimate import ADVICE, Estimate
from nrmjax.model.fleet.tally import Tally, shares
from nrmjax.model.observation import ObservationRule
from nrmjax.progress import Tick

MAX_STEPS = 200
_BLOCK_CELLS = 30_000
_PRIOR_ROUNDS = 30
_DOUBT = 10  # imagined items that steady the prior's estimate on a small bank
_SD_RANGE = np.array([[0.5, 4.0], [0.25, 2.0]])
_TRAINER = LogisticTrainer(4)

Items = Float[np.ndarray, "items parts"]  # b, then a, u and v as far as the model has them


class _Profile(NamedTuple):
    """The objective at one θ, with every item at its best."""

    theta: Float[np.ndarray, " llms"]
    items: Items
    variance: Items
    loss: float
    gradient: Float[np.ndarray, " llms"]
    hessian: Float[np.ndarray, "llms llms"]
    scores: Float[np.ndarray, "items llms"]  # the items' own gradients


def _curve(items: Any, special: Any = scipy.special) -> Named:
    """The items' parameters as `Logistic` names them. `special` may be JAX's."""
    intercept, *parts = items.T
    curve = {"intercept": intercept, "slope": parts[0] if parts else 1 + 0 * intercept}
    if len(parts) > 1:
        curve["floor"] = special.expit(parts[1])
    if len(parts) > 2:
        curve["ceiling"] = 1 - special.expit(-parts[1]) * special.expit(-parts[2])
    return curve


def _in_gauge(theta: Any, share: Any, scaled: bool) -> Any:
    theta = theta - (share * theta).sum()
    return theta / (share * theta**2).sum() ** 0.5 if scaled else theta


def _cells(theta: np.ndarray, items: Items, right: np.ndarray, seen: np.ndarray) -> tuple:
    """The loss per item. Per cell: Pearson's residual, the loss's curvature in P over its
    expectation, and the root of the information for z, u and v."""
    n = items.shape[1]
    p = s = expit((items[:, 1:2] if n > 1 else 1) * theta + items[:, :1])
    rises = [s * (1 - s)]
    if n > 2:
        c, top = expit(items[:, 2:3]), expit(items[:, 3:]) if n > 3 else 1.0
        gain = (1 - c) * top
        p = c + gain * s
        rises = [gain * rises[0], c * (1 - p), gain * (1 - top) * s][: n - 1]
    p, wrong = np.clip(p, 1e-13, 1 - 1e-13), seen - right
    loss, scale = -(right * np.log(p) + wrong * np.log(1 - p)).sum(1), seen / np.sqrt(p * (1 - p))
    residual = (p - right) * scale
    return loss, residual, residual**2 + right * wrong * scale**2, [x * scale for x in rises]


def _exact_curvature(
    theta: np.ndarray, items: Items, slopes: np.ndarray, roots: np.ndarray
) -> tuple:
    """With a floor, the Hessian is not the information. From the cells' `slopes` for b, a, u and v,
    and the `roots` of their curvature through P: each item's Hessian, and the slopes' rises."""
    n, c = items.shape[1], expit(items[:, 2:3])
    top = expit(items[:, 3:]) if n > 3 else np.ones_like(c)
    bend = slopes[:, 0] * (1 - 2 * expit(items[:, 1:2] * theta + items[:, :1]))
    by_z = np.stack([bend, bend * theta, -c * slopes[:, 0], (1 - top) * slopes[:, 0]][:n], 1)
    extra, totals = np.zeros((len(items), n, n)), slopes.sum(2)
    extra[:, 0], extra[:, 1] = by_z.sum(2), by_z @ theta
    extra[:, 2, 2:] = np.hstack([1 - 2 * c, -c])[:, : n - 2] * totals[:, 2:]
    extra[:, 3:, 3:] = ((1 - 2 * top) * totals[:, 3:])[..., None]
    extra = np.triu(extra) + np.triu(extra, 1).swapaxes(1, 2)
    return roots @ roots.swapaxes(1, 2) + extra, roots * roots[:, :1] + by_z


@dataclasses.dataclass
class _Problem:
    right: Float[np.ndarray, "items llms"]
    seen: Bool[np.ndarray, "items llms"]
    mean: Items
    sd: Float[np.ndarray, " parts"]

    def solve_items(self, theta: np.ndarray, items: Items, block: slice) -> tuple:
        """Fisher scoring, each item with its own step length."""
        right, seen, mean = 1.0 * self.right[block], 1.0 * self.seen[block], self.mean[block]

        def evaluate(x: Items, rows: np.ndarray | slice) -> list[np.ndarray]:
            loss, residual, bend, (first, *rest) = _cells(theta, x, right[rows], seen[rows])
            roots = np.stack([first, first * theta, *rest][: x.shape[1]], 1)
            offset = (x - mean[rows]) / self.sd
            gradient = (roots @ residual[..., None])[..., 0] + offset / self.sd
            inverse = np.linalg.inv(roots @ roots.swapaxes(1, 2) + np.diag(self.sd**-2.0))
            step = -(inverse @ gradient[..., None])[..., 0]
            loss = loss + 0.5 * (offset**2).sum(1)
            return [x, loss, step, -(step * gradient).sum(1), inverse, roots, residual, bend]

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
        loss, gradient = 0.5 * float(theta @ theta), theta
        hessian, scores = np.eye(n_llms), np.empty(self.seen.shape, np.float32)
        size = max(_BLOCK_CELLS // n_llms, 128)
        for block in (slice(i, i + size) for i in range(0, len(start), size)):
            items[block], part, *found = self.solve_items(theta, start, block)
            inverse, roots, residual, bend = found
            variance[block] = np.diagonal(inverse, axis1=1, axis2=2)
            a = items[block, 1:2] if start.shape[1] > 1 else np.ones((1, 1))
            slopes, by_z = roots * residual[:, None], roots * roots[:, :1]
            if start.shape[1] > 2:
                exact, by_z = _exact_curvature(
                    theta, items[block], slopes, roots * np.sqrt(bend)[:, None]
                )
                inverse = _positive_inverse(
                    exact + np.diag(self.sd**-2.0), 0.1 / self.sd.max() ** 2
                )
            across, scores[block] = by_z * a[:, None], slopes[:, 0] * a
            across[:, 1:2] += slopes[:, :1]
            hessian[np.diag_indices(n_llms)] += (by_z[:, 0] * a**2).sum(0)
            hessian -= across.reshape(-1, n_llms).T @ (inverse @ across).reshape(-1, n_llms)
            loss, gradient = loss + part, gradient + scores[block].sum(0, dtype=float)
        return _Profile(theta, items, variance, loss, gradient, hessian, scores)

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


class _JointLoss(NamedTuple):
    """`_Problem`'s objective for an optimiser, with the items not eliminated."""

    tiling: Tiling
    mean: Items
    sd: Float[np.ndarray, " parts"]
    share: Float[np.ndarray, " llms"]

    def __call__(self, raw: Named) -> Float[Array, ""]:
        theta, items = _in_gauge(raw["theta"], self.share, len(self.sd) > 1), raw["items"]
        prior = (theta**2).sum() + (((items - self.mean) / self.sd[None]) ** 2).sum()
        return _TRAINER.loss(self.tiling, theta, _curve(items, jax.scipy.special)) + prior / 2


def fit_logistic(
    data: Responses,
    rule: ObservationRule,
    n_parts: int,
    max_steps: int,
    tolerance: float,
    tick: Tick,
    descent: Descent | None = None,
) -> Estimate:
    """The posterior mode with `n_parts` parameters per item, and the sandwich covariance of θ.

    With a `descent`, Newton's method chooses the prior, and the optimiser then starts afresh.
    """
    credit, seen = marked = marks(data, rule.unparsed)
    tally, scaled = Tally.of(data, marked), n_parts > 1
    right, share = credit.T.copy(), shares(tally.count)
    ease = logit((right.sum(dtype=float) + 1) / (seen.sum() + 2))
    mean = np.stack(np.broadcast_arrays(ease, 1.0, logit(0.7 / data.n_options), 2.5)[:n_parts], 1)
    problem = _Problem(right, seen.T.copy(), mean, np.array([1.5, 0.6, 0.7, 1.0])[:n_parts])

    def at(theta: np.ndarray, items: Items) -> _Profile:
        return problem.at(_in_gauge(theta, share, scaled), items)

    def newton(point: _Profile) -> tuple[np.ndarray, np.ndarray, bool]:
        """The inverse Hessian, the step, and whether that is within the tolerance."""
        inverse = _inverse_in_gauge(point, share, scaled)
        move = -inverse @ point.gradient
        return inverse, move, np.abs(move / np.sqrt(np.diag(inverse) + 1e-12)).max() < tolerance / 2

    point, steps, settled = at(tally.starting_theta, mean), 0, False
    while True:
        inverse, move, near = newton(point)
        if (converged := settled and near) or steps >= max_steps:
            break
        steps += 1
        tick(f"Fitting, step {steps}", None, None)
        move /= max(1, np.abs(move).max())
        settled = settled or steps > _PRIOR_ROUNDS or not problem.refine_prior(point)
        for halvings in range(8):
            trial = at(point.theta + move / 2**halvings, point.items)
            if not settled or trial.loss <= point.loss + 1e-9 * abs(point.loss):
                point = trial
                break
        else:
            break
    if descent:
        loss = _JointLoss(Tiling.of(_TRAINER.targets(data, rule), rule), mean, problem.sd, share)
        start = {"theta": tally.starting_theta, "items": mean}
        start = {name: x.astype(device_float()) for name, x in start.items()}
        for raw, steps, _ in descent.rounds(loss, start):  # noqa: B007
            point = at(*(np.asarray(raw[name], float) for name in start))
            inverse, _, converged = newton(point)
            if converged:
                break

    values = _curve(point.items) | {"theta": point.theta}
    scatter = clustered_covariance([(np.arange(data.n_items), point.scores)], data)
    covariance = inverse @ (scatter + np.eye(data.n_llms)) @ inverse
    if not scaled:  # the 1PL's scale becomes its one slope
        spread = max(np.sqrt(share @ point.theta**2), 1e-6)
        values |= {"theta": (theta := point.theta / spread), "slope": spread * values["slope"]}
        jacobian = (np.eye(len(theta)) - np.outer(theta, share * theta)) / spread
        covariance = jacobian @ covariance @ jacobian.T
    found = Estimate(values, 0.0, point.loss, steps, bool(converged), theta_covariance=covariance)
    return found._replace(advice=ADVICE["optimizer"]) if descent else found
