"""`select`: a short test from a bank."""

import itertools
import math
import numbers
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.special import expit

from nrmjax.data.paired import Z95
from nrmjax.data.responses import LETTERS
from nrmjax.errors import InputError, position, some
from nrmjax.model.information import item_information
from nrmjax.model.llm_nrm import tabled
from nrmjax.scoring.bank import NESTED, Bank, BankLike, as_bank
from nrmjax.scoring.curves import PerLLM
from nrmjax.scoring.sample import draw, expected_error
from nrmjax.scoring.selection.easy import EasyItems
from nrmjax.scoring.selection.greedy import around_level, outline_of

RULES = ("ranking", "accuracy", "paper", "sample")
_POWER = 0.8416  # the normal quantile of 80%
_STRAY = 1.1  # real answers stray from the curves, and so leave more doubt about guessing
_PANEL = (np.arange(12) + 0.5) / 12  # the quantiles of the fleet for which errors are foretold


class _Test(NamedTuple):
    """Places in the bank; a sample's weights; the error of one score, and of one in a pair."""

    places: Int[np.ndarray, " test"]
    weight: Any
    se: float
    pair_se: float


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

    The table has one row per item. Its `attrs` hold `se`, the standard error to expect of `score`
    for an LLM like the fleet's, and `detectable`, the smallest gap between two unrelated LLMs that
    `compare` shows four times in five. Both are in θ, or for the rules "accuracy" and "sample" in
    accuracy. If the fleet's weakest LLM is clearly above chance, every test has some easy items,
    which tell guessing from it.

    Args:
        fit: A fit, a `Bank`, the path of either, or "mmlu-pro" for the bank that ships with nrmjax.
        n: The number of items; 41 unless `precision` is given.
        rule: "sample" is a stratified random sample, with each item's `weight`: the test for an LLM
            that may be stronger than the fleet. For LLMs like the fleet's, "ranking" lowers the
            error of θ the most, and "accuracy" that of `expected_accuracy`; both list the most
            useful items first. "paper" takes the most informative items, averaged over the fleet.
        precision: In place of `n`, take as many items as this standard error needs.
        around: Aim at one level: a θ, or the name of a fleet's LLM. By default a test is for the
            whole fleet.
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
    theta, whole = _theta(bank, around), bank.counter
    answered = bank.coverage > 0
    merit = bank.information(theta)["information"] if rule == "paper" else 0
    usable = bank.data.n_items if rule == "sample" else int(answered.sum())
    level = None if theta is None else float(bank.level_of(theta))
    levels = np.quantile(whole.fleet, _PANEL) if level is None else np.array([level])
    easy = EasyItems(whole, answered)

    def choose(count: int) -> _Test:
        if rule == "sample":
            return _sampled(bank, count, levels, seed or 0)
        if rule == "paper":
            order = np.argsort(-np.where(answered, merit, -1), kind="stable")
        elif level is None:
            order = bank.choose(rule, count)
        else:
            outline = bank.outline
            if outline is None:
                outline = outline_of(whole, whole.curves(whole.fleet))
            order = around_level(whole, level, count, answered, outline)
        test = np.array(list(itertools.islice(easy.mixed_into(order.tolist()), count)))
        return _Test(test, None, *_errors(bank, test, levels, rule == "accuracy"))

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
        if not (least := choose(most).se) <= precision:
            raise InputError(
                f"An error of {precision:g} is out of reach: the best {most:,} items give "
                f"{least:.3g}. Ask for less, give the number of items, or use the rule 'sample'."
            )
        n = _bisect(lambda count: choose(count).se, precision, most)
    test = choose(int(n))
    table = _describe(bank, test.places, test.weight, theta)
    detectable = (Z95 + _POWER) * math.sqrt(2) * test.pair_se
    table.attrs = {"rule": rule, "se": test.se, "detectable": detectable}
    return table


def _whole(value: Any, low: float, high: float) -> bool:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return whole and low <= int(value) <= high


def _theta(bank: Bank, around: float | str | None) -> float | None:
    if isinstance(around, str):
        return float(np.asarray(bank.model.theta)[position(bank.fleet_names, around)])
    if around is not None and not (isinstance(around, numbers.Real) and abs(around) <= 10):
        raise InputError(f"around is {around!r}. Give a θ from -10 to 10, or an LLM's name.")
    return None if around is None else float(around)


def _sampled(bank: Bank, n: int, levels: PerLLM, seed: int) -> _Test:
    """Its strata are made for the better half of the LLMs, where the next one is likely to be."""
    whole = bank.counter
    p = whole.curves(levels).astype(float)
    sample, strata = draw(p[len(p) // 2 :].mean(0), whole.group, n, seed)
    se = expected_error(sample, strata, p)
    return _Test(*sample, se, math.sqrt(se**2 + (p * (1 - p)).mean() / p.shape[1]))


def _errors(bank: Bank, test: np.ndarray, levels: PerLLM, of_accuracy: bool) -> tuple[float, float]:
    """What `score` would give, as root mean squares over LLMs that answer as their curves say."""
    part = bank.counter.take(test)
    count = part.count(p := part.curves(levels), np.ones(p.shape, bool))
    scale = (_STRAY if bank.prior else 1) * bank.coverage[test].mean() ** -0.5  # some go missing
    if of_accuracy:
        errors = count.expected_se, count.level_se * expit(levels) * expit(-levels)
    elif bank.prior is None:
        information = np.add(*item_information(bank.model, bank.theta_of(levels)))[:, test].sum(1)
        errors = ((1 + information) ** -0.5 * (1 if bank.has_errors else math.nan),) * 2
    else:
        errors = (bank.theta_error(count),) * 2
    alone, paired = (float(scale * np.sqrt(np.mean(x**2))) for x in errors)
    return alone, paired


def _bisect(error: Callable[[int], float], target: float, most: int) -> int:
    """About the fewest items that reach the target, which `most` do."""
    low, high = 0, most
    while high - low > max(1, low // 50):
        middle = min(max(int(math.sqrt(max(low, 1) * high)), low + 1), high - 1)
        low, high = (low, middle) if error(middle) <= target else (middle, high)
    return high


def _describe(bank: Bank, test: np.ndarray, weight: Any, theta: float | None) -> pd.DataFrame:
    data, information = bank.data, bank.information_of(test, theta)
    columns: dict[str, Any] = {
        "item": data.items[test],
        "benchmark": data.benchmark[test],
        **({} if weight is None else {"weight": weight}),
        "key": np.where(data.scored, "", np.array(list(LETTERS))[data.key])[test],
        "n_options": data.n_options[test],
        **tabled(bank.items.take(test).curve_summary(bank.fleet_traits, bank.model.epsilon)),
        **{name: values.to_numpy() for name, values in information.iloc[:, 2:].items()},
    }
    for name in ("hash", "source_task", "source_id"):
        if name in data.item_info:
            columns[name] = pd.array([data.item_info[name][i] for i in test], dtype=object)
    return pd.DataFrame(columns)
