"""`select`: a short test from a bank."""

import math
import numbers
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd

from nrmjax.data.paired import Z95
from nrmjax.data.responses import LETTERS
from nrmjax.errors import InputError, position, some
from nrmjax.scoring.accuracy import Level, expected_accuracy
from nrmjax.scoring.bank import Bank, BankLike, as_bank
from nrmjax.scoring.sample import draw
from nrmjax.scoring.selection.rules import NESTED, Test, examinees

RULES = ("ranking", "accuracy", "paper", "sample")
_POWER = 0.8416  # the normal quantile of 80%


def select(
    fit: BankLike,
    n: int | None = None,
    *,
    rule: Literal["ranking", "accuracy", "paper", "sample"] = "ranking",
    precision: float | None = None,
    around: float | str | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Choose a short test. The same bank and settings always give the same items.

    The table has one row per item. Its `attrs` hold `se`, the standard error to expect of `score`,
    and `detectable`, the smallest gap between two LLMs that their scores show at 95% four times in
    five. Both are in θ, or for the rules "accuracy" and "sample" in accuracy.

    Args:
        fit: A fit, a `Bank`, the path of either, or "mmlu-pro" for the bank that ships with nrmjax.
        n: The number of items; 41 unless `precision` is given.
        rule: "sample" is a stratified random sample, with each item's `weight`: the test for an LLM
            that may be stronger than the fleet. For LLMs like the fleet's, "ranking" lowers the
            error of θ the most, and "accuracy" that of `expected_accuracy`; both list the most
            useful items first. "paper" takes the most informative items, averaged over the fleet.
        precision: In place of `n`, take as many items as this standard error needs.
        around: Aim at one level: a θ, or the name of a fleet's LLM. By default a sample aims at the
            fleet's best, and the other rules at the whole fleet.
        seed: Draws another sample; 0 by default.
    """
    if rule not in RULES:
        raise InputError(f"rule is {rule!r}. Use one of {some(RULES)}.")
    if n is not None and precision is not None:
        raise InputError("Give the number of items or a precision, not both.")
    if seed is not None and rule != "sample":
        raise InputError(f"The rule {rule!r} draws nothing at random. Drop the seed.")
    if seed is not None and not _whole(seed, 0, math.inf):
        raise InputError(f"seed is {seed!r}. Give a whole number from 0.")
    bank = as_bank(fit)
    bank.warn_if_unsure()
    level = _level(bank, around)
    information, answered = bank.information(level), bank.coverage > 0
    usable = bank.data.n_items if rule == "sample" else int(answered.sum())

    def choose(count: int) -> tuple[Test, Any, float]:
        """The items, their weights, and the error to expect."""
        if rule == "sample":
            return _sampled(bank, count, level, seed or 0)
        if rule == "paper":
            test = np.argsort(-np.where(answered, information["information"], -1), kind="stable")
        else:
            test = bank.choose(rule, count, level)
        return test[:count], None, _error(bank, test[:count], level, rule == "accuracy")

    if precision is None:
        n = min(41, usable) if n is None else n
        if not _whole(n, 1, usable):
            raise InputError(
                f"n is {n!r}. Give a whole number from 1 to the bank's {usable:,} items."
            )
    elif not (isinstance(precision, numbers.Real) and 0 < precision < math.inf):
        raise InputError(f"precision is {precision!r}. Give a standard error above 0.")
    else:
        most = usable if rule == "sample" else min(NESTED, usable)
        if not (least := choose(most)[2]) <= precision:
            raise InputError(
                f"An error of {precision:g} is out of reach: the best {most:,} items give "
                f"{least:.2g}. Ask for less, give the number of items, or use the rule 'sample'."
            )
        n = _bisect(lambda count: choose(count)[2], precision, most)
    test, weight, se = choose(int(n))
    table = _describe(bank, test, weight, information)
    table.attrs = {"rule": rule, "se": se, "detectable": (Z95 + _POWER) * math.sqrt(2) * se}
    return table


def _whole(value: Any, low: float, high: float) -> bool:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return whole and low <= int(value) <= high


def _level(bank: Bank, around: float | str | None) -> float | None:
    if isinstance(around, str):
        return float(np.asarray(bank.model.theta)[position(bank.fleet_names, around)])
    if around is not None and not (isinstance(around, numbers.Real) and abs(around) <= 10):
        raise InputError(f"around is {around!r}. Give a θ from -10 to 10, or an LLM's name.")
    return None if around is None else float(around)


def _sampled(bank: Bank, n: int, level: float | None, seed: int) -> tuple[Test, Any, float]:
    fleet = bank.scorer.fleet
    ability = fleet.ability.max() if level is None else fleet.logits(level)
    p = bank.curves(np.array([ability]))[0].astype(float)
    sample, error = draw(p, bank.scorer.group, n, seed)
    return sample.places, sample.weight, error


def _error(bank: Bank, test: Test, level: float | None, of_accuracy: bool) -> float:
    """The standard error that `score` would give, as a root mean square over the examinees."""
    whole, line = bank.scorer, bank.calibration()
    traits, part, fleet = examinees(whole, level, 12), whole.take(test), whole.fleet
    modes = part.at(traits, part.items.expected(len(traits), bank.view))
    modes = modes._replace(variance=modes.variance / bank.coverage[test].mean())
    parts = line.variance(modes), line.extrapolation(modes, traits[:, 0], fleet.traits[:, 0])
    variance = np.add(*parts)
    if of_accuracy:
        ability, unit = fleet.logits(traits[:, 0]), fleet.line[0]
        p, seen = whole.curves(ability), np.isin(np.arange(len(whole.group)), test)[None]
        levels = Level(ability, *(unit**2 * x for x in parts))
        variance = expected_accuracy(whole, levels, unit**2 * line.spread, p, seen).se ** 2
    return float(np.sqrt(variance.mean())) if bank.has_errors or of_accuracy else math.nan


def _bisect(error: Callable[[int], float], target: float, most: int) -> int:
    """About the fewest items that reach the target, which `most` do."""
    low, high = 0, most
    while high - low > max(1, low // 50):
        middle = min(max(int(math.sqrt(max(low, 1) * high)), low + 1), high - 1)
        low, high = (low, middle) if error(middle) <= target else (middle, high)
    return high


def _describe(bank: Bank, test: Test, weight: Any, information: pd.DataFrame) -> pd.DataFrame:
    data = bank.data
    columns: dict[str, Any] = {
        "item": data.items[test],
        "benchmark": data.benchmark[test],
        **({} if weight is None else {"weight": weight}),
        "key": np.where(data.scored, "", np.array(list(LETTERS))[data.key])[test],
        "n_options": data.n_options[test],
        "difficulty": bank.model.tabled_difficulty()[test],
        "discrimination": np.asarray(bank.model.discrimination(), float)[test],
        **{name: values.to_numpy()[test] for name, values in information.iloc[:, 2:].items()},
    }
    for name in ("hash", "source_task", "source_id"):
        if name in data.item_info:
            columns[name] = pd.array([data.item_info[name][i] for i in test], dtype=object)
    return pd.DataFrame(columns)
