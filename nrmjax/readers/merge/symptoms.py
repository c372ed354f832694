"""Signs that answers were misread or mixed up, whatever their format."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from nrmjax.data.responses import LETTERS, MISSING, UNPARSED, Responses
from nrmjax.data.scored import optionless
from nrmjax.errors import some
from nrmjax.readers.account import Account, listing
from nrmjax.readers.record import Run

_MANY_UNPARSED = 0.2  # of an LLM's answers on one benchmark, if they are also at least
_SEVERAL = 3
_FALSE_ALARMS = 0.01  # the most often that a fleet which guesses is called worse than chance
_COINCIDENCE = 1e-4  # small, since the estimate ignores that LLMs find the same items hard


def report(data: Responses, runs: Sequence[Run], account: Account) -> None:
    names, benchmark = np.unique(data.benchmark, return_inverse=True)
    _unparsed(data, names, benchmark, runs, account)
    _below_chance(data, names, benchmark, account, singly=len({run.path for run in runs}) > 1)
    _identical(data, account)
    _apart(data, account)


def _unparsed(
    data: Responses,
    names: np.ndarray,
    benchmark: Int[np.ndarray, " items"],
    runs: Sequence[Run],
    account: Account,
) -> None:
    replies = {(run.model, run.benchmark): run.unparsed for run in runs if run.unparsed}
    for model, choice in zip(data.models.tolist(), data.choice, strict=True):
        lost = np.bincount(benchmark[choice == UNPARSED], minlength=len(names))
        asked = np.bincount(benchmark[choice != MISSING], minlength=len(names))
        if not (many := (lost >= _SEVERAL) & (lost > _MANY_UNPARSED * asked)).any():
            continue
        worst = int((lost * many).argmax())
        items = data.items[(choice == UNPARSED) & (benchmark == worst)][:2].tolist()
        said = replies.get((model, str(names[worst])))
        account.warn(
            "Many answers are unparsed. Check the prompt, the token limit and the extraction",
            f"{model} ({lost[many].sum():,} of {asked[many].sum():,} on "
            f"{listing(names[many].tolist(), 2)}, such as "
            f"{'replies ending ' + some(said) if said else 'items ' + some(items)})",
        )


def _surprise(right: float, n: float, chance: float) -> float:
    """Minus the log of Chernoff's bound on the probability that guesses get so few right."""
    share = right / n
    terms = ((share, chance), (1 - share, 1 - chance))
    return n * sum(p * math.log(p / q) for p, q in terms if p) if share < chance else 0.0


def _below_chance(
    data: Responses,
    names: np.ndarray,
    benchmark: Int[np.ndarray, " items"],
    account: Account,
    *,
    singly: bool,
) -> None:
    """Each LLM is judged overall and, if it could be one file that was misread, by benchmark.

    Within one file, a benchmark is judged by the whole fleet: weak LLMs do fall for traps.
    """
    guess, bar = 1 / data.n_options, math.log(data.n_llms * (len(names) + 1) / _FALSE_ALARMS)
    judged = data.answered & ~optionless(data)
    fleet = np.bincount(benchmark, (judged & data.correct).sum(0) - judged.sum(0) * guess) < 0
    for model, choice, used in zip(data.models.tolist(), data.choice, judged, strict=True):
        weights = (used & (choice == data.key), used, used * guess)
        right, n, chance = (np.bincount(benchmark, w, len(names)) for w in weights)
        low = [
            b
            for b in np.flatnonzero((right < chance) & (fleet | singly))
            if _surprise(right[b], n[b], chance[b] / n[b]) > bar
        ]
        if not low and n.any() and _surprise(right.sum(), n.sum(), chance.sum() / n.sum()) > bar:
            low = np.flatnonzero(n).tolist()
        if not low:
            continue
        wrong = np.flatnonzero(
            used & np.isin(benchmark, low) & (choice != data.key) & (choice >= 0)
        )
        example = "".join(
            f"; on item {data.items[i]} it chose {LETTERS[choice[i]]}, and the key is "
            f"{LETTERS[data.key[i]]}"
            for i in wrong[:1]
        )
        total = n[low].sum()
        account.warn(
            "Accuracy is below chance. Unless the items mislead these LLMs, keys and answers "
            "count from different numbers or belong to different items",
            f"{model} ({right[low].sum() / total:.0%} against {chance[low].sum() / total:.0%} on "
            f"{listing(names[low].tolist(), 2)}{example})",
        )


def _identical(data: Responses, account: Account) -> None:
    alike = defaultdict(list)
    for j, choice in enumerate(data.choice):
        # Runs with the same choices are told apart by a sample of their probabilities or scores.
        extra = (
            a[j, :: max(1, data.n_items // 1000)]
            for a in (data.probs, data.partial)
            if a is not None
        )
        alike[choice.tobytes(), *(values.tobytes() for values in extra)].append(j)
    for group in (group for group in alike.values() if len(group) > 1):
        used, right = data.answered[group[0]], data.correct[group[0]]
        share = right.sum() / max(used.sum(), 1)
        others = np.where(data.choice[group[0]] < 0, 1, data.n_options - 1)
        # How likely an LLM of that accuracy is to give those very answers.
        likelihood = np.where(right, share, (1 - share) / others)[used].prod()
        measured = data.has_probs[group[0]].sum() >= 10 and data.n_samples is None
        if measured or likelihood * math.comb(data.n_llms, 2) < _COINCIDENCE:
            text = "These LLMs give identical answers, so they may be one run read twice"
            account.warn(text, f"{' = '.join(data.models[group[:5]])} ({used.sum():,} items)")


def _apart(data: Responses, account: Account) -> None:
    asked = data.choice != MISSING
    left, groups = asked.any(1), []
    while left.any():
        reached = np.arange(data.n_llms) == left.argmax()
        while not np.array_equal(reached, wider := (asked & asked[reached].any(0)).any(1)):
            reached = wider
        left &= ~reached
        i = asked[reached].any(0).argmax()
        members = listing(data.models[reached].tolist(), 3)
        groups.append(f"{members} (with {data.benchmark[i]} › {data.items[i]})")
    if len(groups) > 1:
        text = "These groups of LLMs share no item. If they should, check benchmarks' names and ids"
        account.warn(text, *groups)
