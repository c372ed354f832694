"""Cross-fitting: score the fleet's own LLMs as if they were new, and learn from the errors.

Each fifth of the fleet is taken out of the items by one Newton step, so nothing is refitted. Tests
are then chosen without that fifth, because items picked for a fleet flatter that fleet.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri, stdtrit

from nrmjax.models.base import Design
from nrmjax.models.llm_nrm import LLMNRM
from nrmjax.scoring.accuracy import features, learn_weights, plain_weights
from nrmjax.scoring.mode import pressed
from nrmjax.scoring.reference import Raw, Reference, ease_and_rise, theta_grid
from nrmjax.scoring.selection.greedy import Greedy, candidates
from nrmjax.scoring.terms import Sheet, View

MIN_LLMS = 6
_FOLDS = 5
_SHORT, _LONG, _SAMPLE = 50, 320, 2048
_TILT = 0.15  # how far the slope on a selected test varies from one set of new LLMs to another

# Gives some items of the bank, and the answers of each LLM of the fleet to them.
Answers = Callable[[np.ndarray], tuple[Reference, Sequence[Sheet]]]


class Line(NamedTuple):
    """A raw score is `shift` + `slope` θ.

    θ's variance is `scale` times the raw one, plus `excess`, plus `tilt` θ².
    """

    shift: float = 0.0
    slope: float = 1.0
    scale: float = 1.0
    excess: float = 0.0
    tilt: float = 0.0

    def towards(self, other: "Line", share: float) -> "Line":
        """`share` may pass 1, which extends only what adds to the error."""
        near = Line(*(a + min(share, 1) * (b - a) for a, b in zip(self, other, strict=True)))
        far = Line(*(a + share * (b - a) for a, b in zip(self, other, strict=True)))
        slope = max(min(near.slope, far.slope), 0.7 * near.slope)
        return far._replace(slope=slope, scale=near.scale)

    def apply(self, raw: Raw, spread: float) -> tuple[float, float]:
        theta = (raw.theta - self.shift) / self.slope
        variance = self.scale * raw.variance + spread * raw.imbalance + self.excess
        return theta, variance + self.tilt * theta**2


# For a fleet too small to learn from: wider than what any real fleet has needed.
UNCHECKED = Line(scale=2.0, excess=0.4**2)


def sample_items(reference: Reference, size: int) -> np.ndarray:
    """Answered items, evenly over benchmarks and difficulties."""
    facts = reference.facts
    order = np.lexsort((facts.ease, facts.group))
    order = order[facts.coverage[order] > 0]
    return order[np.linspace(0, len(order) - 1, min(size, len(order))).astype(int)]


def benchmark_spread(bank: Reference, answers: Answers) -> float:
    """The variance of an LLM's θ from one benchmark to another, beyond that of sampling items."""
    if len(bank.shares) < 2:
        return 0.0
    part, sheets = answers(sample_items(bank, _SAMPLE))
    excess = total = 0.0
    for j in part.panel:
        seen, z = sheets[j].amount > 0, part.traits[j]
        terms, group = sheets[j].terms(z), part.facts.group
        root = terms.root.reshape(-1, len(z))
        row = np.linalg.inv(root.T @ root + part.fleet_prior.precision)[0]
        share = ((terms.root @ row) ** 2).sum(1) / row[0]
        moved = (terms.gradient + pressed(part.sheet, part.facts.pressure, z)[1]) @ row * seen
        moved -= share * moved.sum()
        shares = np.bincount(group, share)
        excess += (np.bincount(group, moved) ** 2).sum() - (moved**2 * (1 - shares[group])).sum()
        total += (shares**2 * (1 - 2 * shares + shares @ shares)).sum()
    return max(excess / (total + 1e-9), 0.05**2)


def _folds(
    part: Reference, sheets: Sequence[Sheet]
) -> Iterator[tuple[Reference, list[Sheet], list[Sheet], np.ndarray]]:
    """The items without some LLMs; the others' answers; and their own answers and θ."""
    theta, panel = part.traits[:, 0], part.panel
    seen, right = np.array([s.amount > 0 for s in sheets]), np.array([s.right for s in sheets])
    for fold in range(_FOLDS):
        out = np.array([j for j in panel[fold::_FOLDS] if seen[j].any()], int)
        if out.size == 0:
            continue
        rest = np.setdiff1d(np.arange(len(theta)), out)
        ease, rise = ease_and_rise(theta[rest], seen[rest], right[rest])
        # What the data decide of an item grows about as the square root of the fleet's size.
        pressure = part.facts.pressure * np.sqrt(len(theta) / len(rest))
        facts = part.facts._replace(ease=ease, rise=rise, pressure=pressure)
        inner = dataclasses.replace(
            part, facts=facts, traits=part.traits[rest], worth=part.worth[rest]
        )
        gradient = sum(sheets[j].terms(part.traits[j]).item_gradient for j in out)
        shift = (inner.slack.covariance @ np.asarray(gradient)[..., None])[..., 0]
        inner = dataclasses.replace(inner, sheet=inner.sheet.moved(shift))
        others = [sheets[j].moved(shift) for j in rest[inner.panel]]
        yield inner, others, [sheets[j].moved(shift) for j in out], theta[out]


class _Scores(list[tuple[float, float, float, float]]):
    def add(
        self, test: Reference, sheets: Sequence[Sheet], theta: np.ndarray, view: View
    ) -> list[tuple[Sheet, Raw]]:
        scored = []
        for sheet, fitted in zip(sheets, theta, strict=True):
            if (raw := test.place(sheet, view)) is not None:
                self.append((fitted, raw.theta, raw.variance, raw.imbalance))
                scored.append((sheet, raw))
        return scored

    def line(self, *, doubt: float) -> Line:
        """Least squares, with a prior of this standard deviation around no correction."""
        fitted, raw = np.array(self).T[:2]
        design = np.column_stack([np.ones_like(fitted), fitted])
        noise = np.var(raw - design @ np.linalg.lstsq(design, raw)[0])
        ridge = np.eye(2) * (noise / doubt**2 + 1e-9)
        shift, gap = np.linalg.solve(design.T @ design + ridge, design.T @ (raw - fitted))
        return Line(shift, max(1 + gap, 0.1))

    def errors(
        self, line: Line, spread: float, n_llms: int
    ) -> tuple[Float[np.ndarray, " scores"], ...]:
        """Squared errors, less the part due to imbalance; and the raw variances."""
        fitted, raw, variance, imbalance = np.array(self).T
        # The errors are those of a few LLMs, and have fitted a line.
        caution = (stdtrit(n_llms - 2, 0.975) / ndtri(0.975)) ** 2 * n_llms / (n_llms - 1)
        square = caution * ((raw - line.shift) / line.slope - fitted) ** 2
        return square - spread * imbalance, variance


def calibrate_broad(
    bank: Reference, answers: Answers, view: View, spread: float
) -> tuple[Line, list[float]]:
    """For items that are like the bank's as a whole. Also the weights that predict accuracy."""
    part, sheets = answers(sample_items(bank, _LONG))
    long, short, n_items = _Scores(), _Scores(), len(part.sheet)
    rows, right = [], []
    order = np.random.default_rng(0).permutation(n_items)
    tests = itertools.cycle(np.array_split(order, max(n_items // _SHORT, 2)))
    for inner, _, own, theta in _folds(part, sheets):
        for sheet, raw in long.add(inner, own, theta, view):
            rows.append(features(inner, raw.traits, view)[sheet.amount > 0])
            right.append(sheet.right[sheet.amount > 0])
        for test in itertools.islice(tests, 2):
            short.add(inner.of(test), [sheet[test] for sheet in own], theta, view)
    if min(len(long), len(short)) < MIN_LLMS:
        return UNCHECKED, plain_weights(view).tolist()
    line = Line() if view == bank.view else long.line(doubt=1.0)
    (few, noisy), (many, steady) = (x.errors(line, spread, len(long)) for x in (short, long))
    # Two lengths of test separate the error that fades with more items from that which stays.
    scale = (few.mean() - many.mean()) / max(noisy.mean() - steady.mean(), 1e-9)
    scale = float(np.clip(scale, 0.5 / line.slope**2, 4 / line.slope**2))
    line = line._replace(scale=scale, excess=max(many.mean() - scale * steady.mean(), 0.05**2))
    return line, learn_weights(np.vstack(rows), np.hstack(right), view).tolist()


def calibrate_selected(
    bank: Reference, answers: Answers, view: View, spread: float, broad: Line
) -> tuple[Line, float]:
    """For a test chosen for ranking. Also the mean discrimination that such a test has.

    It is chosen from a blind sample of the bank: a shortlist by the whole fleet would already
    favour the LLMs that are left out.
    """
    scores, chosen = _Scores(), []
    for inner, others, own, theta in _folds(*answers(sample_items(bank, _SAMPLE))):
        a, c, *design = inner.sheet.items
        model = LLMNRM(inner.traits[:, 0], a.T, c.T, Design(*design))  # type: ignore[arg-type]
        pool = candidates(model, inner.facts, theta_grid(inner.traits), _SAMPLE // 4)
        sheets = [sheet[pool] for sheet in others]
        greedy = Greedy(inner.of(pool), inner.traits[inner.panel], spread, sheets)
        test = pool[list(itertools.islice(greedy, min(_SHORT, len(pool) // 3 + 1)))]
        scores.add(inner.of(test), [sheet[test] for sheet in own], theta, view)
        chosen.append(np.asarray(model.discrimination())[test].mean())
    if len(scores) < MIN_LLMS:
        return broad, float(np.mean(chosen))
    line = scores.line(doubt=0.15 if view == bank.view else 1.0)
    square, variance = (x.mean() for x in scores.errors(line, spread, len(scores)))
    # Much of the error is in how the LLM differs from the fleet, whatever its own answers say.
    scale = 0.6 / line.slope**2
    excess = max(square - scale * variance, broad.excess)
    return line._replace(scale=scale, excess=excess, tilt=_TILT**2), float(np.mean(chosen))
