"""The posterior mode of one LLM's traits, given a bank.

The fleet's LLMs each helped to fit the items, which a new LLM has not. Scored on frozen items it is
therefore not on their scale. So each item may give way to the new answer, as far as its own
uncertainty allows, and the new LLM feels the pressure that the gauge puts on every other. On the
whole bank this is the θ that it would get by joining the fit.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nrmjax.scoring.terms import Sheet, Terms

_MAX_STEPS = 100
_SOLVED = 2e-4  # the loss that one more step may still be expected to save


class TraitPrior(NamedTuple):
    """A normal prior on the trait vector. Below `floor`, that of log s stiffens with the data."""

    mean: Float[np.ndarray, " traits"]
    precision: Float[np.ndarray, "traits traits"]
    floor: float = -30.0

    def drawn_to(self, theta: float, precision: float) -> "TraitPrior":
        """Times one more normal density on θ."""
        first = np.eye(len(self.mean))[0]
        total = self.precision + precision * np.diag(first)
        mean = np.linalg.solve(total, self.precision @ self.mean + precision * theta * first)
        return TraitPrior(mean, total, self.floor)


class Slack(NamedTuple):
    """How items give way.

    Attributes:
        covariance: Of each item's slopes and intercepts.
        pressure: Each item's part of the gauge's Lagrange multipliers: on θ, θ²/2, s²/2, then δ.
    """

    covariance: Float[np.ndarray, "items parameters parameters"]
    pressure: Float[np.ndarray, "items multipliers"]

    def of(self, which: np.ndarray) -> "Slack":
        return Slack(self.covariance[which], self.pressure[which])


class Mode(NamedTuple):
    """The traits and their covariance. `influence` is how far each answer moves θ."""

    traits: Float[np.ndarray, " traits"]
    covariance: Float[np.ndarray, "traits traits"]
    influence: Float[np.ndarray, " items"]
    converged: bool = True


def pressed(
    sheet: Sheet, pressure: Float[np.ndarray, "items multipliers"], traits: np.ndarray
) -> tuple[float, Float[np.ndarray, "items traits"]]:
    """The gauge's term in the loss, and each item's part of its gradient."""
    sharpness, bias, _ = sheet.form.switches
    gradient, total = np.zeros((len(pressure), len(traits))), pressure.sum(0)
    gradient[:, 0] = pressure[:, 0] + pressure[:, 1] * traits[0]
    loss = total[0] * traits[0] + total[1] * traits[0] ** 2 / 2
    if sharpness:
        gradient[:, 1] = pressure[:, 2] * np.exp(2 * traits[1])
        loss += gradient[:, 1].sum() / 2
    if bias:
        span = slice(1 + sharpness, 1 + sharpness + sheet.form.width)
        gradient[:, span] = pressure[:, 3:]
        loss += total[3:] @ traits[span]
    return loss, gradient


class _Point(NamedTuple):
    """An item's shift is its covariance times its `strain`, so nothing needs the inverse."""

    loss: float
    mode: Mode
    strain: np.ndarray
    step: np.ndarray
    strain_step: np.ndarray
    gain: float


def _evaluate(
    sheet: Sheet, prior: TraitPrior, slack: Slack | None, traits: np.ndarray, strain: np.ndarray
) -> _Point:
    """The loss, and the Gauss–Newton step with each item's shift eliminated."""
    offset = traits - prior.mean
    gradient, curvature = prior.precision @ offset, prior.precision.copy()
    loss = offset @ gradient / 2
    if sheet.form.switches.sharpness and (depth := traits[1] - prior.floor) < 0:
        stiffness = sheet.amount.sum()
        loss += stiffness * depth**2 / 2
        gradient[1] += stiffness * depth
        curvature[1, 1] += stiffness

    def finish(terms: Terms, each: np.ndarray, root: np.ndarray) -> tuple[Mode, np.ndarray]:
        fisher = terms.root.reshape(-1, len(traits)).T @ root.reshape(-1, len(traits))
        covariance = np.linalg.inv(curvature + fisher)
        step = -covariance @ (gradient + each.sum(0, dtype=float))
        return Mode(traits, covariance, -each @ covariance[0]), step

    if slack is None:
        terms = sheet.terms(traits)
        mode, step = finish(terms, terms.gradient, terms.root)
        gain = -step @ (gradient + terms.gradient.sum(0, dtype=float)) / 2
        return _Point(loss + terms.loss.sum(dtype=float), mode, strain, step, strain, gain)

    shift = slack.covariance @ strain
    terms = sheet.moved(shift[..., 0]).terms(traits)
    held, force = pressed(sheet, slack.pressure, traits)
    loss += held + terms.loss.sum(dtype=float) + (shift * strain).sum(dtype=float) / 2
    unmet, across = terms.item_gradient[..., None] + strain, terms.item_root.swapaxes(1, 2)
    reach = terms.item_root @ slack.covariance
    damping = np.linalg.inv(np.eye(sheet.form.width, dtype=reach.dtype) + reach @ across)
    absorbed, root = damping @ (reach @ unmet), damping @ terms.root
    direct = terms.gradient + force
    mode, step = finish(terms, direct - (terms.root * absorbed).sum(1), root)
    strain_step = across @ (absorbed - root @ step[:, None].astype(root.dtype)) - unmet
    slope = step @ (gradient + direct.sum(0)) + (unmet * (slack.covariance @ strain_step)).sum()
    return _Point(loss, mode, strain, step, strain_step, -slope / 2)


def solve(
    sheet: Sheet, prior: TraitPrior, slack: Slack | None = None, start: np.ndarray | None = None
) -> Mode:
    """Find the mode. Without `slack` the items are frozen."""
    strain = np.zeros((len(sheet), 2 * sheet.form.width, 1), np.float32)
    here = _evaluate(sheet, prior, slack, prior.mean if start is None else start, strain)
    length, exact = 1.0, slack is None  # frozen items are cheap enough for one more pass
    for _ in range(_MAX_STEPS):
        size = float(length / max(1, np.abs(here.step[:2]).max()))
        traits = here.mode.traits + size * here.step
        # On a long test the loss is too large for float32 to show the last small gains.
        if length * here.gain < _SOLVED + 2e-7 * abs(here.loss):
            return (
                _evaluate(sheet, prior, slack, traits, here.strain).mode
                if exact
                else here.mode._replace(traits=traits)
            )
        trial = _evaluate(sheet, prior, slack, traits, here.strain + size * here.strain_step)
        if trial.loss < here.loss:
            overshot = here.loss - trial.loss < 0.5 * size * here.gain
            here, length = trial, 0.6 * length if overshot else min(1, 1.5 * length)
        else:
            length *= 0.3
    return here.mode._replace(converged=False)
