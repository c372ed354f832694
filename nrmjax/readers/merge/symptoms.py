"""Signs that answers were misread or mixed up, whatever their format."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from nrmjax.data.responses import LETTERS, MISSING, UNPARSED, Responses
from nrmjax.data.scored import optionless
from nrmjax.errors import some
from nrmjax.readers.account import Account, listing
from nrmjax.readers.record import Run

_MANY_UNPARSED = 0.2  # of an LLM's answers on one benchmark, if they are also at least
_SEVERAL = 3
_LOW_MASS = 0.5
_FALSE_ALARMS = 0.01  # the most often that a fleet which guesses is called worse than chance
_COINCIDENCE = 1e-4  # small, since the estimate ignores that LLMs find the same items hard


def report(data: Responses, runs: Sequence[Run], account: Account) -> None:
    names, benchmark = np.unique(data.benchmark, return_inverse=True)
    replies = {(run.model, run.benchmark): run.unparsed for run in runs if run.unparsed}
    for model, choice in zip(data.models.tolist(), data.choice, strict=True):
        lost = np.bincount(benchmark[choice == UNPARSED], minlength=len(names))
        asked = np.bincount(benchmark[choice != MISSING], minlength=len(names))
        if (many := (lost >= _SEVERAL) & (lost > _MANY_UNPARSED * asked)).any():
            worst = int((lost * many).argmax())
            items = data.items[(choice == UNPARSED) & (benchmark == worst)][:2].tolist()
            said = replies.get((model, str(names[worst])))
            account.warn(
                "Many answers are unparsed. Check the prompt, the token limit and the extraction",
                f"{model} ({lost[many].sum():,} of {asked[many].sum():,} on "
                f"{listing(names[many].tolist(), 2)}, such as "
                f"{'replies ending ' + some(said) if said else 'items ' + some(items)})",
            )
    _below_chance(data, account, singly=len({run.path for run in runs}) > 1)
    _leaky(data, account)
    _identical(data, account)
    _apart(data, account)


def _surprise(right: Any, chance: Any, n: Any) -> Any:
    """Minus the log of Chernoff's bound on the probability that `n` guesses get so few right."""
    terms = ((right, chance), (n - right, n - chance))
    return (right < chance) * sum(k * np.log((k + 1e-9) / (mean + 1e-9)) for k, mean in terms)


def _below_chance(data: Responses, account: Account, *, singly: bool) -> None:
    """Each LLM is judged overall and, if it could be one file that was misread, by benchmark.

    Within one file, a benchmark is judged by the whole fleet: weak LLMs do fall for traps.
    """
    names, benchmark = np.unique(data.benchmark, return_inverse=True)
    guess, bar = 1 / data.n_options, math.log(data.n_llms * (len(names) + 1) / _FALSE_ALARMS)
    judged = data.answered & ~optionless(data)
    fleet = np.bincount(benchmark, (judged & data.correct).sum(0) - judged.sum(0) * guess) < 0
    for model, choice, used in zip(data.models.tolist(), data.choice, judged, strict=True):
        weights = (used & (choice == data.key), used * guess, used)
        counts = np.array([np.bincount(benchmark, w, len(names)) for w in weights])
        low = (_surprise(*counts) > bar) & (fleet | singly)
        if low.any() or (low := (counts[2] > 0) & (_surprise(*counts.sum(1)) > bar)).any():
            right, chance, n = counts[:, low].sum(1)
            i = np.argmax(used & low[benchmark] & (choice != data.key) & (choice >= 0))
            said, key = LETTERS[choice[i]], LETTERS[data.key[i]]
            example = f"; on item {data.items[i]} it chose {said}, and the key is {key}"
            account.warn(
                "Accuracy is below chance. Unless the items mislead these LLMs, keys and answers "
                "count from different numbers or belong to different items",
                f"{model} ({right / n:.0%} against {chance / n:.0%} on "
                f"{listing(names[low].tolist(), 2)}{example if choice[i] >= 0 else ''})",
            )


def _leaky(data: Responses, account: Account) -> None:
    for j, row in enumerate(() if data.letter_mass is None else data.letter_mass):
        if len(known := row[~np.isnan(row)]) and known.mean() < _LOW_MASS:
            text = "The option letters hold under half of the probability, so the prompt may not"
            account.warn(f"{text} suit these LLMs", f"{data.models[j]} {known.mean():.3g}")


def _identical(data: Responses, account: Account) -> None:
    alike, step = defaultdict(list), max(1, data.n_items // 1000)
    for j, choice in enumerate(data.choice):
        # Runs with the same choices are told apart by a sample of their probabilities or scores.
        extra = (values[j, ::step] for values in (data.probs, data.partial) if values is not None)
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
    reached = np.arange(data.n_llms) == asked.sum(1).argmax()
    while not np.array_equal(reached, wider := (asked & asked[reached].any(0)).any(1)):
        reached = wider
    if (rest := asked.any(1) & ~reached).any():
        text = "These groups of LLMs share no item. If they should, check benchmarks' names and ids"
        account.warn(text, f"{some(data.models[reached], 3)}; and {some(data.models[rest], 3)}")
