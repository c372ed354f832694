"""An LLM's accuracy on the whole bank, from its right and wrong answers to some of the items.

The estimate is the level at which the test's curves expect as many right answers as there were.
That holds for an LLM like the fleet's. One that guesses is not like them: it misses easy items and
gets hard ones right, so a test of hard items flatters it. So several kinds of LLM are tried, each
of which answers a share of the items without regard to their curves. The pattern of the answers
weighs the kinds, and the interval holds whatever a kind that is not ruled out allows.

Arrays here are LLMs × kinds × levels.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit, logit, softmax

from nrmjax.data.paired import Z95
from nrmjax.scoring.curves import LEVELS, KeyCurves, PerCell, PerItem, PerLLM

LETTER_SPREAD = 0.3  # the variance of an LLM's level between the letters that it favours and shuns
SHORT_TETHER = 3.0  # how many times a short test's count outweighs what its options say
# Each kind's share of careless answers, which are guesses; or, in the last kinds, are right.
_SHARE = np.array([0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.99, 0.1, 0.2, 0.35, 0.5, 0.7])[:, None]
_GUESSES = np.arange(len(_SHARE))[:, None] < 9
_ODDS = np.r_[1, [0.006] * 7, 0.05]  # of the kinds that guess. The others only widen the interval.
# Deviance that is forgiven. The share of guesses is least sure where it is near a half. And a
# pure guesser has neither a share nor a level to fit, so its test has a second degree of freedom.
_FORGIVEN = (6 * np.exp(-(((_SHARE - 0.45) / 0.22) ** 2)) * _GUESSES + 2.15 * (_SHARE > 0.95)).T
_SLIPS = 0.12  # of a coin's variance: no answer is as sure as a curve near 0 or 1 says
_OVERRATED = 0.14  # of how much harder or easier than the bank the curves make a test
_FINE = np.linspace(LEVELS[0], LEVELS[-1], 4 * len(LEVELS) - 3)
_TO_FINE = np.array([np.interp(_FINE, LEVELS, row) for row in np.eye(len(LEVELS))])
_ANY_LEVEL = softmax(0.5 * np.log(expit(_FINE) * expit(-_FINE)) - _FINE**2 / 32)  # near Jeffreys's
_NEWCOMERS = (0.4, 0.4, 0.2)  # the shares that are like the fleet's LLMs, ahead, and anywhere
_SIDES = np.array([[-1], [1]])


class Count(NamedTuple):
    """What right and wrong say of some LLMs.

    Attributes:
        expected: Accuracy on the bank's own items, drawn towards the fleet's as far as the answers
            allow. `expected_se` is its posterior sd, and `expected_ends` its 95% interval.
        level: The log-odds of that accuracy, not drawn towards the fleet. `level_ends` and
            `level_se` are for items of the bank's kind, so they never shrink to nothing.
        guessed: The share of its answers that it seems to guess.
    """

    expected: PerLLM
    expected_se: PerLLM
    expected_ends: Float[np.ndarray, "2 llms"]
    level: PerLLM
    level_se: PerLLM
    level_ends: Float[np.ndarray, "2 llms"]
    guessed: PerLLM


@dataclasses.dataclass(frozen=True)
class Counter:
    """Some or all of a bank's items, and what counting on them needs of the whole.

    Attributes:
        chance: What a guess earns on each item.
        group: Each item's benchmark, as a number.
        key: Its right option.
        cluster: Its independent unit, as a number.
        sizes: The number of items of each benchmark in the whole bank.
        letters: The number that have each key.
        bank_chance: What guessing earns on the whole bank.
        fleet: The levels of the fleet's LLMs.
        votes: Their shares of a vote.
        spread: The variance of an LLM's level between benchmarks.
    """

    curves: KeyCurves
    chance: PerItem
    group: Int[np.ndarray, " items"]
    key: Int[np.ndarray, " items"]
    cluster: Int[np.ndarray, " items"]
    sizes: Int[np.ndarray, " benchmarks"]
    letters: Int[np.ndarray, " options"]
    bank_chance: float
    fleet: PerLLM
    votes: PerLLM
    spread: float = 0.0

    def take(self, items: Any) -> Self:
        parts = {name: getattr(self, name)[items] for name in ("chance", "group", "key", "cluster")}
        return dataclasses.replace(self, curves=self.curves.take(items), **parts)

    def by_benchmark(self, values: PerCell) -> Float[np.ndarray, "llms benchmarks"]:
        return np.array([np.bincount(self.group, row, len(self.sizes)) for row in values])

    def panel(self, size: int) -> Int[np.ndarray, " panel"]:
        """At most `size` of the fleet's LLMs, evenly spaced in rank."""
        order = np.argsort(self.fleet, kind="stable")
        return order[np.linspace(0, len(order) - 1, min(len(order), size)).round().astype(int)]

    @functools.cached_property
    def moments(self) -> tuple[float, float]:
        """The mean and the variance of the fleet's levels."""
        mean = np.average(self.fleet, weights=self.votes)
        return float(mean), float(np.average((self.fleet - mean) ** 2, weights=self.votes))

    def predict(self, level: PerLLM, guessed: PerLLM) -> PerCell:
        """The chance of each right answer, for LLMs of these levels that guess this share."""
        share = np.minimum(guessed, _SHARE.max())
        own = np.clip((expit(level) - share * self.bank_chance) / (1 - share), 1e-3, 1 - 1e-3)
        share = share[:, None].astype(np.float32)
        return (1 - share) * self.curves(logit(own)) + share * self.chance

    def spread_in(self, credit: PerCell, seen: np.ndarray) -> float:
        """`spread`, by a weighted analysis of variance of the fleet's answers."""
        residual = seen * (credit - self.curves(self.fleet))
        share = self.by_benchmark(seen * self.curves.rise(self.fleet))
        total = share.sum(1, keepdims=True) + 1e-9
        share, sums = share / total, self.by_benchmark(residual)
        between = ((sums - share * sums.sum(1, keepdims=True)) ** 2).sum(1)
        within = (self.by_benchmark(residual**2) * (1 - share)).sum(1)
        squares = share**2 * total**2 * (1 - 2 * share + (share**2).sum(1, keepdims=True))
        return max(float(self.votes @ (between - within) / (self.votes @ squares.sum(1) + 1e-6)), 0)

    def count(self, credit: PerCell, seen: Bool[np.ndarray, "llms items"]) -> Count:
        """Each LLM must have an answer."""
        size, weight = self.sizes.sum(), self._weights(seen)
        total, variance = self._totals(weight)
        excess = (weight * credit).sum(1, dtype=float)[:, None, None] - total
        best = _at_target(excess, 0, LEVELS)
        effect = self._design_effect(seen * (credit - self.curves(best[:, 0])))[:, None]
        deviance, on_easy = self._deviance(credit, seen, best) / effect
        deviance -= deviance.min(1, keepdims=True)
        accuracy = (1 - _SHARE) * expit(LEVELS) + _SHARE * np.where(_GUESSES, self.bank_chance, 1)
        rise = np.gradient(total, LEVELS, axis=-1)
        variance = effect[..., None] * variance + self._misfit(seen, total, rise, accuracy)

        # That is on items of the bank's kind. On its own items, the answers given are known.
        unseen = 1 - seen.sum(1) / size
        rest = accuracy - self._of_kinds(seen.astype(np.float32) @ self.curves.table.T, seen) / size
        own = credit.sum(1, dtype=float)[:, None, None] / size + rest * (unseen > 0)[:, None, None]

        # The interval is the profile likelihood's, from a score test of each kind that is left.
        z = excess / np.sqrt(variance)
        room = np.sqrt(np.maximum(Z95**2 + _FORGIVEN - deviance, 0))

        def ends(values: np.ndarray) -> np.ndarray:
            low, high = (
                np.where(room > 0, _at_target(z, x, values), np.nan) for x in (room, -room)
            )
            return np.stack([np.nanmin(low, 1), np.nanmax(high, 1)])

        # The estimate is a posterior mean under Wedderburn's quasi-likelihood, on finer levels.
        rise = _finer(rise) * (_FINE[1] - _FINE[0])
        score = _finer(excess) * rise / (_finer(variance) + 0.3 * rise**2)
        likelihood = softmax(np.cumsum(score, -1) - score / 2, -1)
        kinds = softmax(np.log(_ODDS) - on_easy[:, : len(_ODDS)] / 2, 1)

        def posterior(prior: np.ndarray, values: np.ndarray) -> tuple[PerLLM, PerLLM]:
            p = likelihood * prior * (kinds / (likelihood @ prior))[..., None]
            mean = (p * values).sum((1, 2))
            return mean, (p * (values - mean[:, None, None]) ** 2).sum((1, 2))

        # Guessing on easy items is no sign of doing worse than chance on the rest.
        floor = np.minimum(credit.sum(1) / seen.sum(1), self.bank_chance)[:, None, None]
        expected, doubt = posterior(self._prior(), fine := np.maximum(_finer(own), floor))
        expected = np.where(unseen > 0, expected, own[:, 0, 0])
        luck = 0.7 * unseen * expected * (1 - expected) / size  # of the items that were not asked
        reach = np.hypot(np.maximum(_SIDES * (ends(own) - expected), 0), Z95 * np.sqrt(luck))
        level = as_level(posterior(_ANY_LEVEL, fine)[0], size)
        return Count(
            expected,
            np.sqrt(doubt * (unseen > 0) + luck),
            np.clip(expected + _SIDES * reach, 0, 1),
            level,
            np.sqrt(posterior(_ANY_LEVEL, as_level(_finer(accuracy), size))[1]),
            level + _SIDES * np.maximum(_SIDES * (as_level(ends(accuracy), size) - level), 0),
            kinds @ _SHARE[: len(_ODDS), 0],
        )

    def _prior(self) -> np.ndarray:
        """Student's t about the fleet, mixed with broad priors that give way to any answers."""
        mean, variance = self.moments
        like_fleet = (1 + (_FINE - mean) ** 2 / (3 * variance + 0.01)) ** -2
        ahead = _ANY_LEVEL * expit((_FINE - mean - np.sqrt(variance)) / 0.2)
        return np.dot(_NEWCOMERS, [x / x.sum() for x in (like_fleet, ahead, _ANY_LEVEL)])

    def _weights(self, seen: np.ndarray) -> PerCell:
        """Steep items count for somewhat more, the less so the more of the bank was answered."""
        levels = self.fleet[self.panel(7)]
        p, rise = self.curves(levels), self.curves.rise(levels)
        steepness = np.clip(rise.mean(0) / ((p * (1 - p)).mean(0) + 0.02), 0.3, 5)
        n = seen.sum(1, keepdims=True, dtype=np.float32)
        weight = seen * steepness ** ((1 - n / int(self.sizes.sum())) / 2)
        return weight * (n / weight.sum(1, keepdims=True))

    def _of_kinds(self, total: Float[np.ndarray, "llms levels"], weight: np.ndarray) -> np.ndarray:
        """The right answers that each kind expects, from those that the curves expect."""
        guessed, right = (x[:, None, None] for x in (weight @ self.chance, weight.sum(1)))
        return (1 - _SHARE) * total[:, None] + _SHARE * np.where(_GUESSES, guessed, right)

    def _totals(self, weight: PerCell) -> tuple[np.ndarray, np.ndarray]:
        """The weighted right answers to expect, and their variance."""
        table, squares = self.curves.table.T, weight**2
        total, n = (weight @ table).astype(float), weight.sum(1, keepdims=True)
        # So that each count has one level, it rises at least a fifth as fast as on equal items.
        least = 0.2 * (total * (1 - total / n))[:, 1:] * np.diff(LEVELS)
        rising = np.pad(np.cumsum(np.maximum(np.diff(total), least), 1), ((0, 0), (1, 0)))
        rising += (total - rising)[:, [np.abs(LEVELS - self.moments[0]).argmin()]]
        # Σ w² p (1 − p) is a binomial's variance, less that of p among the items.
        n, linear = squares.sum(1)[:, None, None], squares @ table
        among = (squares @ table**2)[:, None] - linear[:, None] ** 2 / n
        mean = self._of_kinds(linear, squares)
        variance = mean * (1 - mean / n) - (1 - _SHARE) ** 2 * among
        return self._of_kinds(rising, weight), np.maximum(variance, 1e-3)

    def _misfit(
        self, seen: np.ndarray, total: np.ndarray, rise: np.ndarray, accuracy: np.ndarray
    ) -> np.ndarray:
        """The variance that is added for slips, for an uneven spread over the benchmarks or the
        keys' letters, and for items that were chosen by their luck in the fleet."""
        n = seen.sum(1)[:, None, None]
        letters = np.array([np.bincount(self.key, row, len(self.letters)) for row in seen])
        uneven = sum(
            spread * ((held / n[:, 0] - sizes / sizes.sum()) ** 2).sum(1)
            for spread, held, sizes in (
                (self.spread, self.by_benchmark(seen), self.sizes),
                (LETTER_SPREAD, letters, self.letters),
            )
        )
        slips = _SLIPS * np.maximum(total * (1 - total / n), 0) * (1 - n / self.sizes.sum())
        chosen = (_OVERRATED * (total - n * accuracy)) ** 2
        return slips + np.reshape(uneven, n.shape) * rise**2 + chosen

    def _design_effect(self, residual: PerCell) -> PerLLM:
        """Kish's: the factor by which luck that items share by the cluster raises the variance."""
        unit = np.unique(self.cluster, return_inverse=True)[1]
        shared = np.array([(np.bincount(unit, row) ** 2).sum() for row in residual])
        return np.maximum(shared / ((residual**2).sum(1) + 1e-9), 1)

    def _deviance(self, credit: PerCell, seen: np.ndarray, level: np.ndarray) -> np.ndarray:
        """How badly each kind explains which answers were right, against the first kind.

        It is given for all items, and for those that the kind finds harder than the first does.
        By those alone, a right answer is never a sign of guessing, so it never lowers a score.
        """
        found, plain = np.empty((2, *level.shape)), np.clip(self.curves(level[:, 0]), 0.005, 0.995)
        for k, share in enumerate(_SHARE.ravel().tolist()):
            p = (1 - share) * self.curves(level[:, k]) + share * (self.chance if _GUESSES[k] else 1)
            p = np.clip(p, 0.005, 0.995)
            each = credit * np.log(plain / p) + (seen - credit) * np.log((1 - plain) / (1 - p))
            found[:, :, k] = 2 * each.sum(1), 2 * (each * (p < plain)).sum(1)
        return found


def as_level(accuracy: Any, n_items: int) -> Any:
    """Half a right and half a wrong answer more keep it finite."""
    return logit((np.clip(accuracy, 0, 1) * n_items + 0.5) / (n_items + 1))


def _at_target(z: np.ndarray, target: Any, values: np.ndarray) -> Float[np.ndarray, "llms kinds"]:
    """`values` at the level where z, which falls with the level, passes the target."""
    target = np.broadcast_to(target, z.shape[:2])
    after = np.clip((z > target[..., None]).sum(-1), 1, len(LEVELS) - 1)
    pair = (*np.indices(z.shape[:2], sparse=True), np.stack([after - 1, after]))
    (z0, z1), (v0, v1) = z[pair], np.broadcast_to(values, z.shape)[pair]
    return v0 + (v1 - v0) * np.clip((z0 - target) / np.maximum(z0 - z1, 1e-9), 0, 1)


def _finer(values: np.ndarray) -> np.ndarray:
    """From `LEVELS` to `_FINE`, for the kinds that the estimate weighs."""
    return values[..., : len(_ODDS), :] @ _TO_FINE
