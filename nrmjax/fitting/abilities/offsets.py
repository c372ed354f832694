"""Several abilities: θ plus an offset for each group of items, shrunk by a learned amount.

θ stays that of the one-ability fit, and given it the groups are separate problems. Sharpness and
position bias get offsets too: where they differ between groups, ability would otherwise stand in
for them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from nrmjax.data.progress import Tick, silent
from nrmjax.data.responses import Responses
from nrmjax.engine.packing import Rows
from nrmjax.fitting.abilities.group import Group, Whole
from nrmjax.fitting.estimate import Estimate
from nrmjax.models.fleet.tally import Tally
from nrmjax.models.llm_nrm import OFFSETS, Switches
from nrmjax.models.observation import ObservationRule

_FIRST_SPREAD = 0.3
_LARGEST_SPREAD = 2.0
_ROUNDS = 6
_EVIDENCE = 2.5  # standard errors by which offsets must exceed their noise
_FEWEST_LLMS = 3


class Offsets(NamedTuple):
    """`estimate` has the offsets among its parameters, and items refitted to go with them."""

    estimate: Estimate
    spread: dict[str, float]  # by trait
    variance: Float[np.ndarray, "2 llms groups"]  # of ability's offsets, then of θ + offset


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
    assert base.prior and base.theta_covariance is not None and base.item_variance is not None
    values, tally = dict(base.parameters), Tally.of(data, rule)
    rows = Rows(Switches.of(values), int(data.n_options.max()), base.epsilon)
    amount = tally.choices + base.prior.probability_weight * tally.vectors
    whole = Whole(data, rule, base.prior, rows, rows.pack(values), amount)
    items, seen = (
        np.stack([values["slopes"].T, values["intercepts"].T]),
        rule.observed(data.choice),
    )
    groups = {
        g: Group(whole, np.flatnonzero(group == g), items)
        for g in range(group.max() + 1)
        if seen[:, group == g].any(1).sum() >= _FEWEST_LLMS
    }
    spans = {name: span for name, span in rows.slices.items() if name in OFFSETS}
    kinds = np.zeros((len(spans), max(span.stop for span in spans.values())), bool)
    for kind, span in zip(kinds, spans.values(), strict=True):
        kind[span] = True
    spread = np.array([_FIRST_SPREAD * (name in traits and len(groups) > 1) for name in spans])

    def fit_all(label: str, tolerance: float) -> bool:
        converged = True
        for done, part in enumerate(groups.values()):
            tick(label, done, len(groups))
            converged &= part.fit(spread @ kinds, tolerance, max_steps)
        return converged

    for _ in range(_ROUNDS * bool(spread.any())):
        fit_all("Sizing the offsets", max(tolerance, 0.3))
        old, spread = spread, _spread(list(groups.values()), kinds, spread > 0)
        if not spread.any() or np.allclose(spread, old, rtol=0.1):
            break

    of_theta = np.diag(base.theta_covariance)
    offsets = np.zeros((kinds.shape[1], data.n_llms, group.max() + 1))
    variance = spread[0] ** 2 + np.stack([0 * offsets[0], offsets[0] + of_theta[:, None]])
    converged, item_variance = base.converged, base.item_variance.copy()
    if spread.any():
        converged &= fit_all("Fitting the offsets", tolerance)
        for g, part in groups.items():
            offsets[..., g], items[..., part.index] = part.offsets, part.items
            item_variance[:, part.index] = part.item_variance.swapaxes(1, 2)
            if spread[0] > 0:
                variance[..., g] = _variances(part, spread @ kinds, of_theta)
    values["slopes"], values["intercepts"] = items.swapaxes(1, 2)
    for name, span in spans.items():
        found = np.moveaxis(offsets[span], 0, -1)
        values[OFFSETS[name]] = found if name == "position_bias" else found[..., 0]
    estimate = base._replace(parameters=values, converged=converged, item_variance=item_variance)
    return Offsets(estimate, dict(zip(spans, spread.tolist(), strict=True)), variance)


def _spread(
    groups: list[Group], kinds: Bool[np.ndarray, "traits rows"], free: Bool[np.ndarray, " traits"]
) -> Float[np.ndarray, " traits"]:
    """By the method of moments; 0 for a trait whose offsets are not clearly more than noise."""
    (excess, doubt), signal = np.zeros((2, len(kinds))), np.zeros((len(kinds),) * 2)
    for part in groups:
        excess += kinds @ (part.apart() ** 2 - part.noise * part.room) @ part.took
        doubt += 2 * kinds @ (part.noise**2 @ (part.room * part.took) / part.freedom)
        signal += kinds * part.freedom @ np.tensordot(part.room, part.kept**2, 1) @ kinds.T
    free, variance = free.copy(), np.zeros(len(kinds))
    while free.any():
        solve = np.linalg.pinv(signal[np.ix_(free, free)])
        found = solve @ excess[free]
        evidence = found / np.sqrt(solve**2 @ doubt[free] + 1e-30)
        if evidence.min() > _EVIDENCE:
            variance[free] = found
            break
        free[np.flatnonzero(free)[evidence.argmin()]] = False
    return np.minimum(np.sqrt(variance), _LARGEST_SPREAD)


def _variances(
    part: Group, spread: Float[np.ndarray, " rows"], of_theta: Float[np.ndarray, " llms"]
) -> Float[np.ndarray, "2 llms"]:
    """The errors of ability's offset and of θ + offset: noise, plus what shrinkage took away."""
    lost = np.eye(len(spread))[0] - part.kept[:, 0]
    shrunk = lost**2 @ spread**2 * part.room
    inherited = (1 - np.clip(part.kept[:, 0, 0], 0, 1) ** 2) * of_theta
    return np.stack([part.noise[0] * part.room + shrunk, part.noise[0] + shrunk + inherited])
