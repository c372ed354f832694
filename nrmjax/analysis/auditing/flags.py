"""What can be wrong with an item. Each check gives the flagged items' reasons, by position."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int
from scipy.special import chdtri, softmax

from nrmjax.analysis.auditing.duplicates import item_text
from nrmjax.analysis.auditing.miskeys import BlindCurves
from nrmjax.analysis.survey import Survey
from nrmjax.analysis.votes import ability_groups, cast_votes, item_blocks
from nrmjax.data.content import plain
from nrmjax.data.responses import LETTERS, Responses
from nrmjax.models.observation import ObservationRule

Reasons = dict[int, str]

SUSPECT_ODDS = 3.0
_SATURATED = 0.95
_FEW, _ENOUGH = 3, 10  # LLMs needed to doubt a key, and to judge a trend
_MISFIT_LEVEL, _MISFIT_GAP = 0.001, 0.2


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Counts per item. Halves are the weaker and the stronger LLMs."""

    data: Responses
    curves: BlindCurves
    count: Int[np.ndarray, " items"]
    right: Int[np.ndarray, " items"]
    votes: Float[np.ndarray, "items options"]
    half_count: Float[np.ndarray, "2 items"]
    half_key: Float[np.ndarray, "2 items"]
    key_squares: Float[np.ndarray, " items"]

    @classmethod
    def of(cls, data: Responses, theta: np.ndarray, curves: BlindCurves) -> "Evidence":
        answered = data.answered
        halves = ability_groups(theta, answered.sum(1) > 0, 2)
        votes, squares = np.zeros(curves.slopes.shape), np.zeros(data.n_items)
        half_count, half_key = np.zeros((2, 2, data.n_items))
        for items, width in item_blocks(data, depth=data.n_llms):
            cast = cast_votes(data, ObservationRule(), items)
            totals = cast.totals(halves)
            votes[items, :width] = totals.placed.sum(1).T
            half_count[:, items] = totals.placed.sum(0) + totals.unplaced
            half_key[:, items], squares[items] = totals.on_key, np.square(cast.on_key).sum(0)
        right = data.correct.sum(0)
        return cls(data, curves, answered.sum(0), right, votes, half_count, half_key, squares)

    @property
    def saturated(self) -> np.ndarray:
        return (self.count >= _FEW) & (self.right >= _SATURATED * self.count)

    @property
    def rival_known(self) -> np.ndarray:
        """False where the results say only right or wrong."""
        placed = self.votes.sum(1)
        elsewhere = placed - self.half_key.sum(0)
        hidden = (self.count - placed > 0.5) & (elsewhere < 0.01) & (self.data.n_options > 2)
        return (self.count > 0) & ~hidden


def _where(mask: np.ndarray) -> list[int]:
    return np.flatnonzero(mask).tolist()


def suspect_key(seen: Evidence) -> Reasons:
    key = seen.data.key
    (rival, score), p = seen.curves.rivals(key), softmax(seen.curves.logits(), axis=1)
    known, rows, slopes = seen.rival_known, np.arange(len(key)), seen.curves.slopes
    gaining = slopes[rows, key] > slopes[rows, rival] + 0.3
    doubt = np.where(gaining, " But the key gains as ability rises, as on a hard item.", "")
    return {
        i: f"A strong LLM picks {LETTERS[rival[i]]} {p[i, rival[i]]:.0%} of the time, and the key, "
        f"{LETTERS[key[i]]}, {p[i, key[i]]:.0%}.{doubt[i]}"
        if known[i]
        else f"A strong LLM is right {p[i, key[i]]:.0%} of the time, which is below chance."
        for i in _where((score > np.log(SUSPECT_ODDS)) & (seen.count >= _FEW))
    }


def two_answers(seen: Evidence) -> Reasons:
    """Strong LLMs split between two options, and both gain on the rest as ability rises."""
    data, slopes = seen.data, seen.curves.slopes
    rows, key = np.arange(data.n_items), data.key
    (rival, score), p = seen.curves.rivals(key), softmax(seen.curves.logits(), axis=1)
    rest = seen.votes + 0.1 * (np.arange(p.shape[1]) < data.n_options[:, None])
    rest[rows, key] = rest[rows, rival] = 0
    rest_slope = (rest * slopes).sum(1) / np.maximum(rest.sum(1), 1e-9)
    mine, theirs = slopes[rows, key] - rest_slope, slopes[rows, rival] - rest_slope
    both_rise = np.minimum(mine, theirs) > 0.6 * np.maximum(mine, theirs)
    split = (np.abs(score) <= np.log(SUSPECT_ODDS)) & (p[rows, key] + p[rows, rival] > 0.85)
    possible = (data.n_options > 2) & (seen.count >= _ENOUGH) & seen.rival_known
    reasons = {
        i: f"Strong LLMs split between the key, {LETTERS[key[i]]} ({p[i, key[i]]:.0%}), and "
        f"{LETTERS[rival[i]]} ({p[i, rival[i]]:.0%}), and both gain on the rest as ability rises."
        for i in _where(split & both_rise & possible)
    }
    for i in range(data.n_items if "options" in data.item_info else 0):
        texts = [plain(text) for text in item_text(data, i)[1]]
        same = [LETTERS[k] for k, text in enumerate(texts) if text and text == texts[key[i]]]
        if len(same) > 1:
            reasons[i] = f"Options {_listed(same)} have the same text, and one of them is the key."
    return reasons


def no_discrimination(seen: Evidence) -> Reasons:
    """The stronger half does no better, and falls clearly short of a usual item's gain."""
    n, count = np.maximum(seen.half_count, 1e-9), np.maximum(seen.count, 1)
    weak, strong = seen.half_key / n
    mean = seen.half_key.sum(0) / count
    judged = (seen.count >= _ENOUGH) & (n.min(0) > _FEW - 0.5) & ~seen.saturated
    if not judged.any():
        return {}
    spread = np.maximum(mean * (1 - mean), 1e-9)
    usual = np.median(((strong - weak) / spread)[judged]) * spread
    error = np.sqrt(np.maximum(seen.key_squares / count - mean**2, 0) * (1 / n).sum(0))
    flat = (strong <= weak + 1e-6) & (strong - weak + 1.645 * error < usual)
    return {
        i: f"The key draws {strong[i]:.0%} of the stronger half's answers and {weak[i]:.0%} of "
        "the weaker half's."
        if weak[i] >= 0.005
        else "The key draws no answers, from strong LLMs or weak ones."
        for i in _where(judged & flat)
    }


def saturated(seen: Evidence) -> Reasons:
    return {
        i: f"{seen.right[i]:,} of {seen.count[i]:,} LLMs are right, so it hardly tells them apart."
        for i in _where(seen.saturated)
    }


def dead_distractors(seen: Evidence) -> Reasons:
    """Unused options, among enough wrong answers that an even spread would have reached them."""
    data, option = seen.data, np.arange(seen.votes.shape[1])
    distractor = (option < data.n_options[:, None]) & (option != data.key[:, None])
    wrong, even = (seen.votes * distractor).sum(1), 1 / (data.n_options - 1)
    enough = ((1 - even) ** wrong < 0.05) & (data.n_options > 2) & ~seen.saturated
    dead = distractor & (seen.votes < np.minimum(0.01 * seen.count, 0.1 * even * wrong)[:, None])
    return {
        i: f"Under 1% of the answers go to {_listed([LETTERS[k] for k in _where(dead[i])], 'or')}."
        for i in _where(enough & dead.any(1))
    }


def misfit(data: Responses, found: Survey) -> Reasons:
    """Pearson's statistic over groups of ability, against the bank's own dispersion."""
    observed, expected = found.observed, found.expected
    size = expected.sum(0)
    statistic = (np.square(observed - expected) / (expected + 0.25)).sum((0, 1))
    # An option that is hardly expected adds hardly any degrees of freedom, and the fit takes some.
    terms = expected * (1 - expected / np.maximum(size, 1e-9)) / (expected + 0.25)
    freedom = np.maximum(terms.sum((0, 1)) * (1 - 1 / np.maximum((size > 0.5).sum(0), 1)), 2)
    judged = size.sum(0) > _ENOUGH - 0.5
    if not judged.any():
        return {}
    # Probabilities vary less than choices do, and by how much depends on the LLMs.
    choices = 1 - data.has_probs.sum(0) / np.maximum(found.seen.sum(0), 1)
    dispersion = np.maximum(np.median((statistic / chdtri(freedom, 0.5))[judged]), choices)
    reasons = {}
    n_groups = len(found.group_theta)
    for i in _where(judged & (statistic > dispersion * chdtri(freedom, _MISFIT_LEVEL))):
        gap, n = observed[..., i] - expected[..., i], np.maximum(size[:, i], 1)
        k, g = divmod(int((gap / np.sqrt(expected[..., i] + 0.25)).argmax()), n_groups)
        if gap[k, g] >= _MISFIT_GAP * n[g]:
            hidden = k != data.key[i] and found.unplaced[g, i] > 0
            k = int(data.key[i]) if hidden else k
            reasons[i] = (
                f"LLMs of ability about {found.group_theta[g]:+.1f} pick {LETTERS[k]} "
                f"{observed[k, g, i] / n[g]:.0%} of the time, where the model expects "
                f"{expected[k, g, i] / n[g]:.0%}."
            )
    return reasons


def _listed(names: list[str], word: str = "and") -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]
