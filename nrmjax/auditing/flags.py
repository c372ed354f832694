"""What can be wrong with an item. Each check gives the flagged items' reasons, by position."""

import numpy as np
from scipy.special import chdtrc, chdtri, ndtri

from nrmjax.auditing import thresholds as limit
from nrmjax.auditing.duplicates import item_text
from nrmjax.auditing.evidence import Evidence
from nrmjax.auditing.votes import Votes
from nrmjax.data.content import plain
from nrmjax.data.credit import vectors
from nrmjax.data.responses import LETTERS

Reasons = dict[int, str]


def suspect_key(seen: Evidence) -> Reasons:
    """Hard items far outnumber wrong keys, so a preference for a rival is not enough.

    Strong LLMs must agree on the rival. A small fleet, or one that hedges, never shows that much
    agreement, so the bank's highest scores are flagged too.
    """
    key, (rival, score), p = seen.data.key, seen.rivals, seen.strong
    if not (judged := seen.keyed & (seen.count >= limit.FEW_ANSWERS)).any():
        return {}
    rows, slopes = np.arange(len(key)), seen.curves.slopes
    top = score >= np.quantile(score[judged], 1 - limit.SUSPECT_TOP) - 1e-4
    suspect = (score > np.log(limit.SUSPECT_ODDS)) & (top | (p[rows, rival] > limit.SUSPECT_SHARE))
    gaining = slopes[rows, key] > slopes[rows, rival] + limit.GAINING_SLOPE
    doubt = np.where(gaining, " But the key gains as ability rises, as on a hard item.", "")
    return {
        i: f"A strong LLM picks {LETTERS[rival[i]]} {p[i, rival[i]]:.0%} of the time, and the key, "
        f"{LETTERS[key[i]]}, {p[i, key[i]]:.0%}.{doubt[i]}"
        if seen.rival_known[i]
        else f"A strong LLM is right {p[i, key[i]]:.0%} of the time, which is below chance."
        for i in _where(judged & suspect)
    }


def repeated_key(seen: Evidence) -> Reasons:
    """Another option has the key's text."""
    data, reasons = seen.data, {}
    for i in _where(seen.keyed) if "options" in data.item_info else ():
        texts = [plain(text) for text in item_text(data, i)[1]]
        same = [LETTERS[k] for k, text in enumerate(texts) if text and text == texts[data.key[i]]]
        if len(same) > 1:
            reasons[i] = f"Options {_listed(same)} have the same text, and one of them is the key."
    return reasons


def split_answers(seen: Evidence) -> Reasons:
    """Strong LLMs split between two options, and both gain on the rest as ability rises."""
    data, slopes, (rival, score), p = seen.data, seen.curves.slopes, seen.rivals, seen.strong
    rows, key = np.arange(data.n_items), data.key
    rest = seen.votes + 0.1 * (np.arange(p.shape[1]) < data.n_options[:, None])
    rest[rows, key] = rest[rows, rival] = 0
    rest_slope = (rest * slopes).sum(1) / np.maximum(rest.sum(1), 1e-9)
    mine, theirs = slopes[rows, key] - rest_slope, slopes[rows, rival] - rest_slope
    both_rise = np.minimum(mine, theirs) > limit.SPLIT_GAIN * np.maximum(mine, theirs)
    close = np.abs(score) <= np.log(limit.SPLIT_ODDS)
    split = close & (p[rows, key] + p[rows, rival] > limit.SPLIT_SHARE)
    possible = (data.n_options > 2) & (seen.count >= limit.TREND_ANSWERS) & seen.rival_known
    return {
        i: f"Strong LLMs split between the key, {LETTERS[key[i]]} ({p[i, key[i]]:.0%}), and "
        f"{LETTERS[rival[i]]} ({p[i, rival[i]]:.0%}), and both gain on the rest as ability rises."
        for i in _where(split & both_rise & possible)
    }


def no_discrimination(seen: Evidence) -> Reasons:
    """The stronger half does no better, and falls clearly short of a usual item's gain."""
    groups = seen.groups
    n = np.maximum(groups.half_count, 1e-9)
    (weak, strong), mean = groups.half_key / n, groups.half_key.sum(0) / n.sum(0)
    judged = (seen.count >= limit.TREND_ANSWERS) & (n.min(0) > limit.FEW_ANSWERS - 0.5)
    judged &= ~_saturated(seen)
    if not judged.any():
        return {}
    spread = np.maximum(mean * (1 - mean), 1e-9)
    usual = np.median(((strong - weak) / spread)[judged]) * spread
    error = np.sqrt(np.maximum(groups.key_squares / n.sum(0) - mean**2, 0) * (1 / n).sum(0))
    flat = (strong <= weak + 1e-6) & (strong - weak - ndtri(limit.FLAT_LEVEL) * error < usual)
    return {
        i: f"The stronger half of the LLMs scores {strong[i]:.0%}, and the weaker {weak[i]:.0%}."
        if weak[i] >= 0.005
        else "No LLM is right, strong or weak."
        for i in _where(judged & flat)
    }


def saturated(seen: Evidence) -> Reasons:
    return {
        i: f"{seen.count[i]:,} LLMs score {seen.right[i] / seen.count[i]:.0%}, so it hardly tells "
        "them apart."
        for i in _where(_saturated(seen))
    }


def dead_distractors(seen: Evidence) -> Reasons:
    """Unused options, among enough wrong answers that an even spread would have reached them."""
    data, option = seen.data, np.arange(seen.votes.shape[1])
    distractor = (option < data.n_options[:, None]) & (option != data.key[:, None])
    wrong, even = (seen.votes * distractor).sum(1), 1 / (data.n_options - 1)
    enough = ((1 - even) ** wrong < limit.DEAD_LEVEL) & (data.n_options > 2) & ~_saturated(seen)
    total = seen.groups.half_count.sum(0)
    least = np.minimum(limit.DEAD_SHARE * total, limit.DEAD_OF_EVEN * even * wrong)
    dead = distractor & (seen.votes < least[:, None])
    return {
        i: f"Under {limit.DEAD_SHARE:.0%} of the answers go to "
        f"{_listed([LETTERS[k] for k in _where(dead[i])], 'or')}."
        for i in _where(enough & dead.any(1))
    }


def misfit(seen: Evidence) -> Reasons:
    """Pearson's statistic over groups of ability, against the bank's own dispersion."""
    data, groups = seen.data, seen.groups
    size, p = groups.size, seen.curves.at(groups.theta)
    is_key = np.arange(len(p))[:, None, None] == data.key
    observed, expected = Votes(groups.placed, groups.unplaced, is_key).spread(p), p * size
    statistic = (np.square(observed - expected) / (expected + 0.25)).sum((0, 1))
    # An option that is hardly expected adds hardly any degrees of freedom, and the fit takes some.
    terms = expected * (1 - p) / (expected + 0.25)
    freedom = np.maximum(terms.sum((0, 1)) * (1 - 1 / np.maximum((size > 0.5).sum(0), 1)), 2)
    judged = seen.count >= limit.TREND_ANSWERS
    if not judged.any():
        return {}
    # Probabilities vary less than choices do, and by how much depends on the LLMs.
    choices = 1 - vectors(data).sum(0) / np.maximum(seen.count, 1)
    dispersion = np.maximum(np.median((statistic / chdtri(freedom, 0.5))[judged]), choices)
    reasons = {}
    for i in _where(judged & (chdtrc(freedom, statistic / dispersion) < limit.MISFIT_LEVEL)):
        gap, n = observed[..., i] - expected[..., i], size[:, i]
        k, g = divmod(int((gap / np.sqrt(expected[..., i] + 0.25)).argmax()), len(n))
        if n[g] > 0.5 and gap[k, g] >= limit.MISFIT_GAP * n[g]:
            named = seen.keyed[i] and not groups.unplaced[g, i]
            k = k if named else int(data.key[i])
            reasons[i] = (
                f"LLMs of ability about {groups.theta[g]:+.1f} "
                f"{f'pick {LETTERS[k]}' if named else 'are right'} {observed[k, g, i] / n[g]:.0%} "
                f"of the time, where the curve gives {p[k, g, i]:.0%}."
            )
    return reasons


def no_answers(seen: Evidence) -> Reasons:
    return dict.fromkeys(_where(seen.count == 0), "No LLM answered it.")


def _saturated(seen: Evidence) -> np.ndarray:
    return (seen.count >= limit.FEW_ANSWERS) & (seen.right >= limit.SATURATED * seen.count)


def _where(mask: np.ndarray) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _listed(names: list[str], word: str = "and") -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]
