"""The rules that choose a short test, and the precision to expect of one."""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit

from nrmjax.models.information import item_information
from nrmjax.scoring.accuracy import expected_accuracy
from nrmjax.scoring.bank.bank import Bank
from nrmjax.scoring.calibration import sample_items
from nrmjax.scoring.reference import Raw, Reference, theta_grid
from nrmjax.scoring.selection.greedy import POOL, Greedy

Test = Int[np.ndarray, " test"]
_FRAME = 3000  # items that a test for accuracy is drawn from
_CLOSE = 0.6  # scatter about θ, as a share of the error that a random sample has at most
_AROUND = np.array([-0.3, 0.0, 0.3])


def examinees(bank: Reference, around: float | None) -> Float[np.ndarray, "llms traits"]:
    """The traits that a test is for: the fleet's, or those typical of some levels of θ."""
    if around is None and len(bank.traits):
        return bank.traits[bank.panel]
    theta = theta_grid(bank.traits) if around is None else around + _AROUND
    mean, precision, _ = bank.fleet_prior
    covariance = np.linalg.inv(precision)[0]
    within = np.clip(theta, *bank.span)  # the other traits are not extrapolated
    traits = mean + np.outer(within - mean[0], covariance / covariance[0])
    traits[:, 0] = theta
    return traits


def for_ranking(bank: Bank, n: int, around: float | None, among: Any = True) -> Test:
    """Greedy, so a shorter test is the start of a longer one, up to half of `POOL` items."""
    usual = around is None and among is True and 2 * n <= POOL
    if usual and len(known := bank._learned.get("order", ())) >= n:
        return np.array(known[:n])
    traits = examinees(bank._reference, around)
    pool = bank._pool(max(POOL, 2 * n), None if around is None else traits[:, 0], among)
    part, answers = bank._reference.of(pool), None
    if bank._has_answers and around is None and part.prior is not None:
        sheets = bank._answers(pool)[1]
        answers = [sheets[j] for j in part.panel]
    chosen = pool[list(itertools.islice(Greedy(part, traits, bank._spread, answers), n))]
    if usual:
        bank._learned["order"] = chosen.tolist()
    return chosen


def most_informative(bank: Bank, n: int, around: float | None, among: Any = True) -> Test:
    """The paper's rule: Eq. 16's information, averaged over the fleet's θ."""
    theta = examinees(bank._reference, None)[:, 0] if around is None else around
    information = np.add(*item_information(bank.model, theta)).mean(0)
    return np.argsort(-np.where(among, information, -1), kind="stable")[:n]


def for_accuracy(bank: Bank, n: int, around: float | None, among: Any = True) -> Test:
    """A stratified sample; but where accuracy follows θ closely, half the items measure θ."""
    short = 2 <= n <= min(POOL, bank._data.n_items // 4)
    if not short or _scatter(bank) > _CLOSE * 0.5 / np.sqrt(n):
        return _stratified(bank, n, around, np.arange(0))
    first = for_ranking(bank, n // 2, around, among)
    return np.r_[first, _stratified(bank, n - len(first), around, first)]


def _scatter(bank: Bank) -> float:
    """The standard deviation of the fleet's accuracies about a parabola in θ."""
    if len(bank._active) < 10:
        return np.inf
    theta, accuracy = bank.leaderboard()[["theta", "accuracy"]].dropna().to_numpy(float).T
    design = np.vander(theta, 3)
    return float(np.std(accuracy - design @ np.linalg.lstsq(design, accuracy)[0], ddof=3))


def _stratified(bank: Bank, n: int, around: float | None, taken: Test) -> Test:
    """One item from each of `n` strata of benchmark and difficulty.

    Strata are narrower where answers are less sure. Within them, items are chosen so that what the
    model gets wrong about each LLM of the fleet cancels out.
    """
    frame = sample_items(bank._reference, max(_FRAME, 4 * n))
    frame = frame[~np.isin(frame, taken)]
    part, balance = bank._reference.of(frame), bank._has_answers and around is None
    p = expit([bank._leads(part, z, part.view) for z in examinees(part, around)])
    facts, noise, residual = part.facts, p * (1 - p), None
    if balance:
        sheets = bank._answers(frame)[1]
        seen = np.array([sheets[j].amount > 0 for j in part.panel])
        residual, sure = seen * (np.array([sheets[j].right for j in part.panel]) - p), seen * noise
        residual -= sure * (residual.sum(1) / (sure.sum(1) + 1e-9))[:, None]
    telling = np.clip(facts.rise / max(facts.rise.mean(), 1e-9), 0.1, 3)
    weight = (facts.coverage * noise.mean(0)) ** 0.75 * np.sqrt(telling) + 1e-9
    if 4 * len(part.shares) < n:
        order = np.lexsort((facts.ease * (-1) ** facts.group, facts.group))
    else:  # too many benchmarks for each to have easy and hard items
        order = np.lexsort((facts.group, (5 * facts.ease).astype(int)))
    steps, total = np.arange(n), np.cumsum(weight[order])
    picks = np.searchsorted(total, (steps + 0.5) * total[-1] / n)
    picks = steps + np.minimum(np.maximum.accumulate(picks - steps), len(order) - n)
    test = order[picks]
    if residual is not None:
        strata = np.split(order, (picks[1:] + picks[:-1] + 1) // 2)
        error = residual[:, test].sum(1)
        for k, stratum in list(enumerate(strata)) * 3:
            error -= residual[:, test[k]]
            test[k] = stratum[(error @ residual[:, stratum]).argmin()]
            error += residual[:, test[k]]
    return frame[test]


def theta_errors(bank: Bank, test: Test, around: float | None) -> Float[np.ndarray, " test"]:
    """The standard error that `score` would give after each item, as a root mean square."""
    part = bank._reference.of(test)
    if bank._board is not None and part.prior is None:
        return np.full(len(test), np.nan)
    traits, sheet = examinees(bank._reference, around), part.sheet.seen_as(part.view)
    traits = traits[np.unique(np.linspace(0, len(traits) - 1, 12).astype(int))]
    worth = np.sqrt(part.facts.coverage * (sheet.weight if part.view.vectors else 1))[:, None, None]
    variance = np.zeros(len(test))
    for z in traits:
        terms = sheet.terms(z)
        root = damped = worth * terms.root
        if part.prior is not None:
            loose = (
                worth**2 * terms.item_root @ part.slack.covariance @ terms.item_root.swapaxes(1, 2)
            )
            damped = np.linalg.solve(np.eye(sheet.form.width) + loose, root)
        precision = part.fleet_prior.precision + np.cumsum(root.swapaxes(1, 2) @ damped, 0)
        variance += np.linalg.inv(precision)[:, 0, 0] / len(traits)
    nothing, errors = np.empty(0), np.empty(len(test))
    for k in range(len(test)):
        raw = Raw(0.0, variance[k], part.imbalance(np.arange(k + 1)), nothing, nothing, nothing)
        errors[k] = np.sqrt(bank._line(part.view, test[: k + 1]).apply(raw, bank._spread)[1])
    return errors


def accuracy_error(bank: Bank, test: Test, around: float | None) -> float:
    """The standard error that `score` would give for expected accuracy, as a root mean square."""
    whole = bank._reference
    traits, errors = examinees(whole, around), []
    for z in traits[np.unique(np.linspace(0, len(traits) - 1, 5).astype(int))]:
        lead = bank._leads(whole, z, whole.view)
        typical = expit(lead[test])
        errors.append(expected_accuracy(whole, lead, test, typical, bank._spread, whole.view).se)
    return float(np.sqrt(np.mean(np.square(errors))))
