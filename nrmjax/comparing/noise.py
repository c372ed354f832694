"""How much noise lies between a baseline's logits z and a candidate's, and which items show it.

The candidate's logits are taken to be s (z + noise). The noise has a standard deviation of σ nats
on each logit, and s is a change of temperature, which alters no choice. A letter is then option k
with a chance close to softmax(1.2 z / σ)_k. Probabilities show the noise directly, as what is left
after a regression on z.

A value of σ is ruled out from below once the mean likelihood of the larger ones is 1 / `TAIL` times
its own, and likewise from above. By Ville's inequality, this errs with a chance of at most `TAIL`
on each side, however the items were chosen and however often it is looked at.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nrmjax.comparing.asking import Items, Plan
from nrmjax.comparing.parts import TAIL
from nrmjax.comparing.probabilities import exact
from nrmjax.data.responses import MISSING, WRONG, Responses
from nrmjax.errors import InputError

LEVELS = np.geomspace(0.002, 50, 400)  # the values of σ that are tried
_LOGISTIC = 1.7 / math.sqrt(2)  # makes a logistic curve match the normal one of two logits' gap
_LEAST = 1e-4  # smaller probabilities are too often rounded, or cut from a top-k list
_WORTH = 0.5  # of a squared residual; real noise varies from item to item, doubling their variance
_EVEN, _SHARPNESS = 0.1, 16  # a tenth of the draws are even; the rest keep to the most telling
_FEWEST_FOR_SAME = 32  # so that a fault in a tenth of the answers is likely to have been met
_MOST = 400  # a noise that this many cannot place lies close to the tolerance


class Noise(NamedTuple):
    """σ with its 95% interval, and the scale s if there were probabilities. NaN without answers."""

    noise: float = math.nan
    low: float = math.nan
    high: float = math.nan
    scale: float = math.nan

    def verdict(self, tolerance: float) -> str:
        return (
            "same" if self.high < tolerance else "changed" if self.low > tolerance else "undecided"
        )


class Evidence:
    """What a candidate's answers say of σ. It can be given them a few at a time.

    Attributes:
        usable: The items for which the baseline has probabilities.
        logits: The baseline's, less its top option's.
        freedom: The degrees of freedom in the probabilities that the candidate gave.
        changed: For each answer that is not the baseline's top option, by how much that led it.
    """

    def __init__(self, base: Responses) -> None:
        self.usable = exact(base) & base.answered[0]
        if base.probs is None or not self.usable.any():
            raise InputError(
                f"The baseline {str(base.models[0])!r} has no probabilities, which verify needs. "
                "Make it with `nrmjax collect` or a log-likelihood task, or use `nrmjax check`."
            )
        self._probs = np.nan_to_num(base.probs[0].astype(float))
        self._key = base.key
        with np.errstate(divide="ignore", invalid="ignore"):
            logits = np.log(np.maximum(self._probs, 1e-9) / self._probs.max(1, keepdims=True))
        self.logits = np.where(np.arange(logits.shape[1]) < base.n_options[:, None], logits, -1e9)
        self._letters, self._products = np.zeros(len(LEVELS)), np.zeros((2, 2))
        self.n_items = self.freedom = 0
        self.changed: dict[int, float] = {}

    def add(self, items: Items, answers: Responses) -> None:
        """`answers` holds one LLM on these items."""
        counted = self.usable[items] & (answers.choice[0] != MISSING)
        if not counted.any():
            return
        items, answers = items[counted], answers.subset(items=counted)
        logits, choice = self.logits[items], answers.choice[0][:, None]
        options = np.arange(logits.shape[1])
        # An unusable answer is some option other than the baseline's.
        known = np.where(choice[:, 0] == WRONG, self._key[items], logits.argmax(1))[:, None]
        picked = np.where(choice >= 0, options == choice, options != known)
        behind = -np.where(picked, logits, -np.inf).max(1)
        self.changed |= {i: gap for i, gap in zip(items.tolist(), behind, strict=True) if gap > 0}
        self.n_items += len(items)
        direct = np.zeros(len(items), bool)
        if answers.probs is not None:
            probs = np.pad(answers.probs[0], [(0, 0), (0, len(options) - answers.probs.shape[2])])
            shown = (self._probs[items] >= _LEAST) & (probs > 0)
            tops = picked | (options == known)
            direct = exact(answers) & (shown.sum(1) > 1) & (shown >= tops).all(1)
            shown = shown[direct]
            both = np.where(shown, [logits[direct], np.log(np.where(shown, probs[direct], 1))], 0)
            both -= shown * both.sum(2, keepdims=True) / shown.sum(1, keepdims=True)
            self._products += np.einsum("aik,bik->ab", both, both)
            self.freedom += int(shown.sum() - len(shown))
        rest = np.flatnonzero(~direct)
        for some in np.array_split(rest, len(rest) // 256 + 1):
            scaled = logits[some].T[..., None] * (_LOGISTIC / LEVELS)
            chosen = np.logaddexp.reduce(np.where(picked[some].T[..., None], scaled, -np.inf))
            self._letters += (chosen - np.log(np.exp(scaled).sum(0))).sum(0)

    @property
    def spread(self) -> float:
        """The median, over the items, of the standard deviation of the baseline's logits."""
        logits = np.ma.masked_array(self.logits, self._probs == 0)[self.usable]
        return float(np.median(logits.std(1, ddof=1).filled(0)))

    @property
    def scale(self) -> float:
        (zz, zy), _ = self._products
        return max(zy / zz, 1e-3) if zz > 0 and self.freedom > 1 else math.nan

    def log_likelihood(self) -> Float[np.ndarray, " levels"]:
        if math.isnan(scale := self.scale):
            return self._letters
        squares = np.array([-1, 1 / scale]) @ self._products @ np.array([-1, 1 / scale])
        normal = (self.freedom - 1) * np.log(LEVELS) + squares / (2 * LEVELS**2)
        return self._letters - _WORTH * normal

    def estimate(self) -> Noise:
        if not self.n_items:
            return Noise()
        own, counts = self.log_likelihood(), np.arange(1, len(LEVELS) + 1)

        def ruled_out(values: np.ndarray) -> np.ndarray:
            return np.logaddexp.accumulate(values) - np.log(counts) - values >= -math.log(TAIL)

        best = int(own.argmax())
        low = LEVELS[:best][ruled_out(own[::-1])[::-1][:best]].max(initial=0)
        high = LEVELS[best:][ruled_out(own)[best:]].min(initial=math.inf)
        return Noise(float(LEVELS[best]) if best else 0.0, float(low), float(high), self.scale)


class SequentialVerify(Plan):
    """Asks where the baseline's lead best tells the tolerance from the noise that seems likely.

    A letter that was sampled looks like noise. So before letters alone show a change, the most
    telling ones are asked again, until the repeats that agree, or those that do not, lead by two.
    """

    def __init__(
        self, base: Responses, tolerance: float, seed: int = 0, max_items: int | None = None
    ) -> None:
        self._evidence, self._tolerance = Evidence(base), tolerance
        super().__init__("verify", base, seed, max_items, among=self._evidence.usable)
        self.limit = min(max_items or _MOST, self.size)
        gap = -np.sort(self._evidence.logits, 1)[:, -2, None]
        flips = (1 - np.tanh(gap * _LOGISTIC / (2 * np.append(LEVELS[::20], tolerance)))) / 2
        overlap = sum(np.sqrt(p[:, :-1] * p[:, -1:]) for p in (flips, 1 - flips))
        self._distance = np.nan_to_num(1 - overlap)  # Hellinger's, from each level to the tolerance
        self._batch, self._first = np.empty(0, int), np.full(base.n_items, MISSING)
        self._agreed = self._n_repeated = 0

    def next_items(self) -> Items:
        evidence = self._evidence
        verdict = evidence.estimate().verdict(self._tolerance)
        if verdict == "changed":
            telling = sorted(evidence.changed, key=evidence.changed.__getitem__, reverse=True)
            repeat = not evidence.freedom and abs(self._agreed) < 2 and self._n_repeated < 8
            self._batch = np.array(telling[: (2 - abs(self._agreed)) * repeat], int)
        elif verdict == "same" and self.n_asked >= _FEWEST_FOR_SAME:
            self._batch = self._batch[:0]
        elif evidence.freedom:  # probabilities tell on any item
            self._batch = self.draw(np.ones(self.base.n_items), max(4, self.n_asked // 8))
        else:
            belief = evidence.log_likelihood()[::20]
            if early := self.n_asked < _FEWEST_FOR_SAME // 3:  # only a change could end it soon
                belief = np.where(LEVELS[::20] > self._tolerance, belief, -1e9)
            aim = (self._distance @ np.exp(belief - belief.max())) * self.left
            aim = (aim / max(aim.max(), 1e-12)) ** _SHARPNESS
            weights = _EVEN / self.size + (1 - _EVEN) * aim / max(aim.sum(), 1)
            self._batch = self.draw(
                weights, max(4 - self.n_asked, 1 if early else self.n_asked // 8)
            )
        return self._batch

    def tell(self, answers: Responses) -> None:
        items, choice = self._batch, answers.choice[0]
        if self.left[items].any():
            self.left[items], self._first[items] = False, choice
            self._evidence.add(items, answers)
            self.record["n_failed"] = self.n_asked - self._evidence.n_items
            return
        self._n_repeated += len(items)
        self._agreed += int(np.where(choice == self._first[items], 1, -1)[choice != MISSING].sum())
        self.record["sampled"] = self._agreed < 0
