"""A check that asks: it aims at close calls, and may stop after any batch.

Let d be an item's change in credit, and g a forecast of it from the baseline and the answers so
far. If the next of N items is drawn with chance q from those that are left, then

    X = (Σ_asked d + Σ_left g + (d − g) / q) / N

has the whole bank's difference Δ for its mean, however poor the forecasts are. Good ones, and
chances that favour uncertain items, only lower its variance. A gambler who stakes λ on X > m
multiplies their wealth by 1 + λ (X − m). If Δ ≤ m, the wealth ever reaches 1 / α with a chance of
at most α (Ville's inequality), and the m that it has not ruled out are an interval that holds at
every look. This is Waudby-Smith and Ramdas's confidence sequence by betting (arXiv 2010.09686).

That interval closes on the bank's own difference, whereas `check` takes a bank for a sample of such
questions. So the error that a complete run would have is added to it, in quadrature.
"""

import math

import numpy as np
from jaxtyping import Bool, Float

from nrmjax.comparing.asking import Items, Plan
from nrmjax.comparing.intervals import Change
from nrmjax.comparing.probabilities import leads, typical_lead
from nrmjax.data.credit import marks
from nrmjax.data.responses import MISSING, Responses

# A false pass and a false failure may each have a chance of 5%. The bets take this much, less for
# the graver error, and leave the rest for the luck of the bank and a last look at all of it.
_ALPHA = {1: 0.03, -1: 0.04}
_Z = 2.33  # errors of a complete run; more than its own 1.96, since they are looked at many times
FIRST_ROUND = 128  # weights change only when the items asked have doubled, as a harness needs
_EVEN = 0.3  # the share of draws that ignore the forecasts, and so catch damage to sure answers
_FEWEST, _GROWTH = 8, 16  # a batch has at least so many items, or this part of those asked
_CLOSENESS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)  # quantiles that part the items by lead
_RIDGE = 2.0
_MOST_STAKE = 0.9  # of the wealth, on the worst answer that could come
# The wealth is split among gamblers who each expect Δ to lie this far from m. Most goes to those
# who expect one or two margins; a breakdown is soon shown even from a small share.
_DISTANCES = 2.0 ** np.arange(-9, -0.5, 0.5)
_LIKELY, _BREAKDOWN = 1.6, 0.04 * (_DISTANCES > 0.05)


class SequentialCheck(Plan):
    """`margin` is in points. `upcoming` holds the rest of the present round."""

    def __init__(
        self, base: Responses, margin: float, seed: int = 0, max_items: int | None = None
    ) -> None:
        super().__init__("check", base, seed, max_items)
        self._edge, self._before = -margin / 100, marks(base).credit[0].astype(float)
        self._bank, self._change = self.left.copy(), np.zeros(base.n_items)
        self._features, self._stratum = _describe(base, self._before)
        sizes = np.bincount(base.clusters[self._bank])
        self._units = self.size**2 / (sizes @ sizes)  # as if a cluster's items changed together
        ratio = _DISTANCES / (_LIKELY * max(margin, 0.25) / 100)
        shares = 1 / (ratio**2 + ratio**-2) + _BREAKDOWN
        self._start = np.log(shares / shares.sum())
        self._weights = np.ones(base.n_items)
        self._draws = np.empty((4, 0))  # X, its forecast variance, its least and its greatest
        self.upcoming = self.draw(self._weights, FIRST_ROUND)

    @property
    def batch(self) -> Items:
        return self.upcoming[: max(_FEWEST, self.n_asked // _GROWTH)]

    def next_items(self) -> Items:
        if self.n_asked:
            mean, whole = self._centre()
            room, side = (mean - self._edge) ** 2 - whole**2, 1 if mean > self._edge else -1
            # Just past the mean that must be ruled out for the interval to clear the margin.
            if room > 0 and self._rules_out(mean - side * (math.sqrt(room) - 1e-5), side):
                return self.batch[:0]
        return self.batch

    def tell(self, answers: Responses) -> None:
        self.record_credit(marks(answers).credit[0], answers.choice[0] != MISSING)

    def record_credit(
        self, credit: Float[np.ndarray, " batch"], given: Bool[np.ndarray, " batch"]
    ) -> None:
        """A missing answer counts as a loss of just the margin, which favours neither verdict."""
        items, left, weights = self.batch, self.left, self._weights
        forecast, variance = self._forecast()
        change = np.where(given, credit - self._before[items], self._edge)
        surprise, weight = change - forecast[items], weights[items]
        centre = self._change.sum() + forecast[left].sum() + np.cumsum(surprise) - surprise
        total = weights[left].sum() - np.cumsum(weight) + weight
        least = ((np.minimum(-self._before, self._edge) - forecast) / weights)[left].min()
        most = ((1 - self._before - forecast) / weights)[left].max()
        draws = [centre + total * x for x in (surprise / weight, least, most)]
        draws.insert(1, total * (variance / weights)[left].sum() / self.size)
        self._draws = np.hstack([self._draws, np.array(draws) / self.size])
        self._change[items], left[items] = change, False
        self.upcoming = self.upcoming[len(items) :]
        if not self.upcoming.size and left.any():
            spread = np.sqrt(self._forecast()[1])
            self._weights = _EVEN + (1 - _EVEN) * spread / spread[left].mean()
            self.upcoming = self.draw(self._weights, self.n_asked)

    def replay(self, two: Responses) -> None:
        """Follow the plan through the second LLM's answers, as far as they go."""
        credit, given = marks(two).credit[1], two.choice[1] != MISSING
        while self.batch.size and given[self.left].any():
            self.record_credit(credit[self.batch], given[self.batch])

    def estimate(self) -> Change:
        """The whole bank's difference. Each end of its interval errs at most 5% of the time."""
        if not self.n_asked:
            return Change()
        mean, whole = self._centre()
        low, high = (mean - s * math.hypot(self._reach(mean, s), whole) for s in (1, -1))
        before = float(self._before[self._bank].mean())
        low, mean, high = np.clip([low, mean, high], -before, 1 - before).tolist()
        return Change(before, before + mean, mean, low, high, float(self.n_asked))

    def _centre(self) -> tuple[float, float]:
        """The estimate of Δ, and the allowance for the error that a complete run would have."""
        mean = float(np.average(self._draws[0], weights=1 / self._draws[1]))
        flips = self._by_stratum(self._change**2, 0)[self._bank].mean()
        # If Δ is at the margin, changes that the answers happen not to show make up the way to it.
        unseen = max(abs(mean - self._edge), _Z**2 / self._units)
        return mean, _Z * math.sqrt((max(flips - mean**2, 0) + unseen) / self._units)

    def _reach(self, mean: float, side: int) -> float:
        """How far from `mean` the nearest Δ lies that is ruled out: below it if `side` is 1."""
        near, far = 0.0, 2.0
        while far - near > 4e-6:
            middle = (near + far) / 2
            ruled_out = self._rules_out(mean - side * middle, side)
            near, far = (near, middle) if ruled_out else (middle, far)
        return far

    def _rules_out(self, m: float, side: int) -> bool:
        """Whether the bets that Δ is above `m`, or with `side` -1 below it, have won enough."""
        x, variance, least, most = self._draws
        risk = np.maximum(m - least if side > 0 else most - m, 1e-9)
        distance = _DISTANCES[:, None]
        stake = np.minimum(distance / (variance + distance**2), _MOST_STAKE / risk)  # Kelly's
        wealth = np.log1p(stake * side * (x - m)).sum(1) + self._start
        return bool(np.logaddexp.reduce(wealth) >= -math.log(_ALPHA[side]))

    def _forecast(self) -> tuple[Float[np.ndarray, " items"], Float[np.ndarray, " items"]]:
        """Each item's expected change, by ridge regression, and its stratum's variance about it."""
        asked = self._bank & ~self.left
        x = self._features[asked]
        slopes = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ self._change[asked])
        forecast = np.clip(self._features @ slopes, -self._before, 1 - self._before)
        return forecast, self._by_stratum((self._change - forecast) ** 2, 0.5)

    def _by_stratum(self, values: Float[np.ndarray, " items"], start: float) -> np.ndarray:
        """The mean over the items asked in each item's stratum, drawn towards that over all."""
        asked = self._bank & ~self.left
        pooled = (values[asked].sum() + start) / (asked.sum() + 1)
        sums, counts = (np.bincount(self._stratum, asked * x) for x in (values, 1))
        return ((sums + 2 * pooled) / (counts + 2))[self._stratum]


def _describe(
    base: Responses, credit: Float[np.ndarray, " items"]
) -> tuple[Float[np.ndarray, "items features"], Items]:
    """What forecasts each item's change, and its stratum. Items without probabilities share one.

    Damage pulls narrow wins and narrow losses towards a half, and often favours some position.
    """
    lead, columns = leads(base)[0], [np.ones(base.n_items), 2 * credit - 1]
    if base.probs is None or not (known := ~np.isnan(lead)).any():
        return np.column_stack(columns), np.zeros(base.n_items, int)
    lead = np.where(known, lead, np.copysign(np.inf, credit - 0.5)) / typical_lead(lead)
    columns += [np.tanh(lead * steepness) for steepness in (1, 4, 16)]
    options = np.arange(base.probs.shape[2])
    is_key = options == base.key[:, None]
    is_rival = options == np.where(is_key, -1, base.probs[0]).argmax(1)[:, None]
    positions = (1.0 * is_key - is_rival) * (1 - np.tanh(2 * lead[:, None]) ** 2)
    edges = np.quantile(np.abs(lead[known]), _CLOSENESS, method="lower")
    stratum = np.where(known, 1 + np.searchsorted(edges, np.abs(lead)), 0)
    return np.column_stack([*columns, positions]), stratum
