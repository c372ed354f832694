"""`select`: a short test from a bank."""

import math
import numbers
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd

from nrmjax.data.errors import InputError, position, some
from nrmjax.data.responses import LETTERS
from nrmjax.results.ranks import Z95
from nrmjax.scoring.bank.bank import Bank, BankLike, as_bank
from nrmjax.scoring.selection import rules as rules

RULES = {
    "ranking": rules.for_ranking,
    "paper": rules.most_informative,
    "accuracy": rules.for_accuracy,
}
MOST_BY_PRECISION = 750
_POWER = 0.8416  # the normal quantile of 80%


def select(
    fit: BankLike,
    n: int | None = None,
    *,
    rule: Literal["ranking", "accuracy", "paper"] = "ranking",
    precision: float | None = None,
    around: float | str | None = None,
) -> pd.DataFrame:
    """Choose a short test. The same bank and settings always give the same items.

    The table has one row per item. Its `attrs` hold `se`, the standard error to expect of `score`,
    and `detectable`, the smallest gap between two LLMs that their scores show at 95% four times in
    five. Both are in θ, or for the rule "accuracy" in accuracy.

    Args:
        fit: A fit, a `Bank`, the path of either, or "mmlu-pro" for the bank that ships with nrmjax.
        n: The number of items; 41 unless `precision` is given.
        rule: "ranking" lowers the error of θ the most, and lists the most useful items first.
            "accuracy" is a sample for estimating accuracy on the whole bank. "paper" takes the
            items with the most information, averaged over the fleet.
        precision: In place of `n`, take as many items as this standard error needs.
        around: Aim at one level and not at the whole fleet: a θ, or the name of a fleet's LLM.
    """
    if rule not in RULES:
        raise InputError(f"rule is {rule!r}. Use one of {some(RULES)}.")
    if n is not None and precision is not None:
        raise InputError("Give the number of items or a precision, not both.")
    bank = as_bank(fit)
    bank._remind()
    level, among = _level(bank, around), bank._reference.facts.coverage > 0
    usable, among = int(among.sum()), True if among.all() else among

    def choose(count: int) -> np.ndarray:
        return RULES[rule](bank, count, level, among)

    def error(test: np.ndarray) -> float:
        if rule == "accuracy":
            return rules.accuracy_error(bank, test, level)
        return float(rules.theta_errors(bank, test, level)[-1])

    if precision is None:
        n = min(41, usable) if n is None else n
        if isinstance(n, bool) or not isinstance(n, numbers.Integral) or not 1 <= n <= usable:
            raise InputError(
                f"n is {n!r}. Give a whole number from 1 to the bank's {usable:,} items."
            )
    elif not (isinstance(precision, numbers.Real) and 0 < precision < math.inf):
        raise InputError(f"precision is {precision!r}. Give a standard error above 0.")
    elif rule == "accuracy":
        n = _bisect(lambda count: error(choose(count)), precision, usable)
    else:
        errors = rules.theta_errors(bank, choose(min(MOST_BY_PRECISION, usable)), level)
        if not (errors <= precision).any():
            raise InputError(
                f"An error of {precision:g} is out of reach: the best {len(errors):,} items "
                f"give {errors[-1]:.2f}. Ask for less, or give the number of items."
            )
        n = int((errors <= precision).argmax()) + 1
    test = choose(int(n))
    table, se = _describe(bank, test, level), error(test)
    table.attrs = {"rule": rule, "se": se, "detectable": (Z95 + _POWER) * math.sqrt(2) * se}
    return table


def _level(bank: Bank, around: float | str | None) -> float | None:
    if isinstance(around, str):
        names = bank._data.models.tolist() if len(bank.model.theta) else []
        return float(np.asarray(bank.model.theta)[position(names, around)])
    if around is not None and not (isinstance(around, numbers.Real) and abs(around) <= 10):
        raise InputError(f"around is {around!r}. Give a θ from -10 to 10, or an LLM's name.")
    return None if around is None else float(around)


def _bisect(error: Callable[[int], float], target: float, most: int) -> int:
    """About the fewest items that reach the target. The whole bank has no error."""
    low, high = 0, most
    while high - low > max(1, low // 50):
        middle = min(max(int(math.sqrt(max(low, 1) * high)), low + 1), high - 1)
        low, high = (low, middle) if error(middle) <= target else (middle, high)
    return high


def _describe(bank: Bank, test: np.ndarray, level: float | None) -> pd.DataFrame:
    data, whole = bank._data, bank._reference
    columns: dict[str, Any] = {
        "item": data.items[test],
        "benchmark": data.benchmark[test],
        "key": np.array(list(LETTERS))[data.key[test]],
        "n_options": data.n_options[test],
        "difficulty": np.asarray(bank.model.difficulty())[test],
        "discrimination": whole.facts.discrimination[test],
        **{
            name: values.to_numpy()[test]
            for name, values in bank.information(level).iloc[:, 2:].items()
        },
    }
    for name in ("hash", "source_task", "source_id"):
        if name in data.item_info:
            columns[name] = pd.array([data.item_info[name][i] for i in test], dtype=object)
    return pd.DataFrame(columns)
