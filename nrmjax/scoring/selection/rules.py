"""The rules that choose a test for measuring. The fleet's answers help where they are known."""

import itertools
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.scoring.likelihood import AnswerSheet, TraitVectors
from nrmjax.scoring.scorer import Scorer
from nrmjax.scoring.selection.greedy import POOL, greedy, shortlist

Test = Int[np.ndarray, " test"]
NESTED = POOL // 2  # up to this length, a shorter test is the start of a longer one
_PANEL = 160  # LLMs that stand for a larger fleet
_AROUND = np.array([-0.3, 0.0, 0.3])


def panel(bank: Scorer, size: int = _PANEL) -> Int[np.ndarray, " panel"]:
    """At most `size` of the fleet's LLMs, evenly spaced in rank."""
    order = np.argsort(bank.fleet.traits[:, 0], kind="stable")
    return order[np.linspace(0, len(order) - 1, min(len(order), size)).round().astype(int)]


def examinees(bank: Scorer, around: float | None, size: int = _PANEL) -> TraitVectors:
    """The traits that a test is for: the fleet's, or those typical of a level."""
    return (
        bank.fleet.traits[panel(bank, size)] if around is None else bank.typical(around + _AROUND)
    )


def measuring(
    bank: Scorer,
    rule: str,
    n: int,
    around: float | None,
    among: Bool[np.ndarray, " items"],
    spread: float,
    answers: Callable[[Test], AnswerSheet] | None,
) -> Test:
    """The greedy test. For "accuracy", an error in θ counts by what it does to accuracy."""
    traits = examinees(bank, around)
    ability = bank.fleet.logits(traits[:, 0])
    pool = shortlist(
        bank, np.quantile(ability, np.linspace(0.05, 0.95, 6)), max(POOL, 2 * n), among
    )
    votes = bank.fleet.weight[panel(bank)] if around is None else np.ones(len(traits))
    weights = bank.curves.rise(ability).mean(1) ** 2 + 1e-9 if rule == "accuracy" else 1
    sheet = answers(pool).take(panel(bank)) if answers and around is None else None
    order = greedy(bank.take(pool), traits, votes * weights, spread, sheet, votes)
    return pool[list(itertools.islice(order, n))]
