"""Several abilities: θ plus an offset for each group of items, shrunk by a learned amount.

θ and the items stay those of the one-ability fit, so each LLM on each group is a small problem of
its own, and all are solved together. Sharpness and position bias get offsets too: where they differ
between groups, ability would otherwise stand in for them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from nrmjax.data.responses import Responses
from nrmjax.fitting.abilities.equations import Equations, PerOffset, Terms
from nrmjax.fitting.estimate import Estimate
from nrmjax.model.llm_nrm import OFFSETS
from nrmjax.model.observation import ObservationRule
from nrmjax.progress import Tick, silent

PerGroup = Float[np.ndarray, "groups llms"]

_FIRST_SPREAD = 0.3
_LARGEST_SPREAD = 2.0
_SIZING_STEPS = range(2, 8)  # those after which the spreads are learned again
_EVIDENCE = 2.5  # standard errors by which offsets must exceed their noise
_FEWEST_LLMS = 3
_POOLED_ITEMS = 20  # a group's dispersion borrows this many items' worth from the whole bank
_LONGEST_STEP = 0.7


class Offsets(NamedTuple):
    """`estimate` has the offsets among its parameters."""

    estimate: Estimate
    spread: dict[str, float]  # by trait
    variance: Float[np.ndarray, "2 llms groups"]  # of ability's offsets, then of θ + offset


class _Shrunk(NamedTuple):
    """Offsets as `kept` · the true ones, plus noise whose variance is `noise`."""

    offsets: PerOffset
    kept: Float[np.ndarray, "groups llms traits traits"]
    noise: PerOffset


def fit_offsets(
    data: Responses,
    rule: ObservationRule,
    base: Estimate,
    group: Int[np.ndarray, " items"],
    *,
    tolerance: float,
    max_steps: int,
    traits: tuple[str, ...] = tuple(OFFSETS),
    tick: Tick = silent,
) -> Offsets:
    """Add offsets to the one-ability fit `base`. `group` numbers each item's group from 0."""
    assert base.prior and base.theta_covariance is not None
    values, weight = dict(base.parameters), base.prior.measured.weight
    equations = Equations(data, rule, base, group)
    spans = equations.spans
    kinds = np.zeros((len(spans), equations.n_traits), bool)
    for kind, span in zip(kinds, spans.values(), strict=True):
        kind[span] = True

    count = equations.in_group @ equations.seen.T.astype(np.float32)
    took = (count > 0) & ((count > 0).sum(1, keepdims=True) >= _FEWEST_LLMS)
    # θ already follows a group in proportion to its share of the LLM's answers.
    room = np.maximum(1 - count / np.maximum(count.sum(0), 1), 1e-3)
    spread = np.array(
        [_FIRST_SPREAD * (name in traits and took.any(1).sum() > 1) for name in spans]
    )
    offsets, converged = np.zeros((*took.shape, equations.n_traits)), False
    terms, move, length = equations.at(offsets), offsets, np.ones((*took.shape, 1))
    dispersion, (pull, shift) = _dispersion(terms, count, kinds), _common_parts(terms, weight)
    for step in range(max(max_steps, 1)):
        tick("Fitting the offsets", None, None)
        terms = equations.at(offsets) if offsets.any() else terms
        own = terms._replace(gradient=terms.gradient - pull - (terms.information @ shift)[..., 0])
        variance = (spread @ kinds) ** 2 * (room * took)[..., None]
        found = _shrunk(own, dispersion, offsets, variance)
        if step in _SIZING_STEPS and spread.any():
            spread = _spread(found, kinds, spread > 0, weight * took, room, values["theta"])
            variance = (spread @ kinds) ** 2 * (room * took)[..., None]
            found = _shrunk(own, dispersion, offsets, variance)
        # Fisher scoring overshoots where the model misfits, so a move that turns back is shortened.
        last, move = move, found.offsets - offsets
        length = np.where(
            (move * last).sum(2, keepdims=True) < 0, length / 2, np.minimum(1.2 * length, 1)
        )
        offsets = offsets + length * move / np.maximum(
            1, np.abs(move).max(2, keepdims=True) / _LONGEST_STEP
        )
        left = np.sqrt((move**2).sum() / (found.noise.sum() + 1e-12))
        if converged := bool(step >= _SIZING_STEPS.start and left < tolerance):
            break

    offsets *= spread @ kinds > 0
    offsets[..., 0] -= took * _mean(offsets[..., 0], weight * took)
    for name, span in spans.items():
        part = offsets[..., span].swapaxes(0, 1)
        values[OFFSETS[name]] = part if name == "position_bias" else part[..., 0]
    estimate = base._replace(parameters=values, converged=base.converged and converged)
    errors = _variances(found, spread @ kinds, room, np.diag(base.theta_covariance))  # pyright: ignore
    return Offsets(estimate, dict(zip(spans, spread.tolist(), strict=True)), errors)


def _dispersion(
    terms: Terms, count: PerGroup, kinds: Bool[np.ndarray, "kinds traits"]
) -> PerOffset:
    """The variance of each gradient over its information, which is 1 for an exact likelihood."""
    information = np.einsum("gjrr->gjr", terms.information)
    borrowed = (_POOLED_ITEMS / np.maximum(count.sum(0), 1))[:, None]
    scatter, information = (x + borrowed * x.sum(0) + 1e-6 for x in (terms.scatter, information))
    return (scatter @ kinds.T) / (information @ kinds.T) @ kinds


def _common_parts(
    terms: Terms, weight: Float[np.ndarray, " llms"]
) -> tuple[PerOffset, Float[np.ndarray, "groups 1 traits 1"]]:
    """The priors' doing: a gradient that an LLM has on all groups, and a step of a group's LLMs.

    The second stays a step, so that it fades for an LLM whose answers cease to inform its offsets.
    As a constant gradient it would drive those far away.
    """
    gradient, information = terms.gradient[..., None], terms.information

    def step(other: np.ndarray, axis: int, w: np.ndarray) -> np.ndarray:
        total = (w * information).sum(axis, keepdims=True)
        # A shift of all position biases has no information but rounding, which grows with the bank.
        total += (1e-3 + 1e-6 * total.max((2, 3), keepdims=True)) * np.eye(total.shape[2])
        rest = w * (gradient - information @ other)
        return np.linalg.solve(total, rest.sum(axis, keepdims=True))

    of_llm = of_group = np.zeros_like(gradient)
    for _ in range(3):
        of_llm = step(of_group, 0, np.ones(1))
        of_group = step(of_llm, 1, weight[:, None, None])
    return (information @ of_llm)[..., 0], of_group


def _shrunk(terms: Terms, dispersion: PerOffset, offsets: PerOffset, prior: PerOffset) -> _Shrunk:
    """Newton's step on prior · gradient ÷ dispersion + offsets = 0. `prior` is a variance."""
    gain = prior / dispersion
    pull = gain[..., None] * terms.information
    inverse = np.linalg.inv(np.eye(offsets.shape[2]) + pull)
    step = inverse @ (gain * terms.gradient + offsets)[..., None]
    carried = inverse * (gain * np.sqrt(dispersion))[..., None, :]
    noise = (carried @ terms.information * carried).sum(3)
    return _Shrunk(offsets - step[..., 0], inverse @ pull, np.maximum(noise, 0))


def _mean(x: PerGroup, weight: PerGroup) -> Float[np.ndarray, "groups 1"]:
    return (x * weight).sum(1, keepdims=True) / (weight.sum(1, keepdims=True) + 1e-12)


def _spread(
    found: _Shrunk,
    kinds: Bool[np.ndarray, "kinds traits"],
    free: Bool[np.ndarray, " kinds"],
    weight: PerGroup,
    room: PerGroup,
    theta: Float[np.ndarray, " llms"],
) -> Float[np.ndarray, " kinds"]:
    """By the method of moments; 0 for a trait whose offsets are not clearly more than noise.

    What a group's LLMs have in common, and ability's trend in θ, belong to the items.
    """
    apart = np.stack([x - _mean(x, weight) for x in np.moveaxis(found.offsets, 2, 0)], 2)
    trend = theta - _mean(theta + 0 * weight, weight)
    apart[..., 0] -= (
        trend * _mean(trend * apart[..., 0], weight) / (_mean(trend**2, weight) + 1e-12)
    )
    used = 1 + (np.arange(kinds.shape[1]) == 0)
    freedom = np.maximum(1 - used / np.maximum(weight.sum(1), 1)[:, None, None], 0.1)
    weight, noise = weight[..., None], found.noise * room[..., None]
    excess = kinds @ (weight * (apart**2 - noise)).sum((0, 1))
    doubt = 2 * kinds @ (weight * noise * found.noise / freedom).sum((0, 1))
    signal = np.einsum("gjr,gjrs->rs", weight * freedom * room[..., None], found.kept**2)
    signal, free, variance = kinds @ signal @ kinds.T, free.copy(), np.zeros(len(kinds))
    while free.any():
        solve = np.linalg.pinv(signal[np.ix_(free, free)])
        estimate = solve @ excess[free]
        evidence = estimate / np.sqrt(solve**2 @ doubt[free] + 1e-30)
        if evidence.min() > _EVIDENCE:
            variance[free] = estimate
            break
        free[np.flatnonzero(free)[evidence.argmin()]] = False
    return np.minimum(np.sqrt(variance), _LARGEST_SPREAD)


def _variances(
    found: _Shrunk,
    spread: Float[np.ndarray, " traits"],
    room: PerGroup,
    of_theta: Float[np.ndarray, " llms"],
) -> Float[np.ndarray, "2 llms groups"]:
    """The errors of ability's offset and of θ + offset: noise, plus what shrinkage took away."""
    kept, noise = found.kept[:, :, 0], found.noise[..., 0]
    lost = (np.eye(len(spread))[0] - kept) ** 2 @ spread**2 * room
    inherited = (1 - np.clip(kept[..., 0], 0, 1) ** 2) * of_theta
    return np.stack([noise * room + lost, noise + lost + inherited]).swapaxes(1, 2)
