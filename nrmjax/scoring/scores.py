"""`score`: new LLMs on the scale of a bank."""

from typing import Any

import numpy as np
import pandas as pd

from nrmjax.data.credit import marks
from nrmjax.data.matching.find import Matched, match
from nrmjax.data.matching.protocol import protocol_gaps
from nrmjax.data.responses import UNPARSED, Responses
from nrmjax.errors import InputError, warn
from nrmjax.fitting.cautions import Cautions
from nrmjax.fitting.leaderboard import leaderboard
from nrmjax.fitting.ranks import rank_intervals, ranks, ranks_among
from nrmjax.scoring.accuracy import Level, expected_accuracy
from nrmjax.scoring.answers import read_answers
from nrmjax.scoring.bank import Bank, BankLike, as_bank
from nrmjax.scoring.cautions import find_cautions
from nrmjax.scoring.likelihood import Seen
from nrmjax.scoring.placing import Placement
from nrmjax.scoring.sample import Sample, estimate, read_sample

_RANKS = ["rank", "rank_low", "rank_high"]
_BATCH_CELLS = 2**22


def score(
    fit: BankLike, new: Any, *, observation: Seen = "full", fleet: bool = False, items: Any = None
) -> pd.DataFrame:
    """Leaderboard rows for new LLMs, from their answers to any of a bank's items.

    `theta` estimates the θ that the LLM would get in the fit, had it answered the whole bank, and
    the interval is for that. Each LLM is scored alone, and `rank` is its place in the fleet.
    `expected_accuracy` is for the whole bank, and `expected_accuracy:NAME` for one benchmark.

    Args:
        fit: A fit, a `Bank`, the path of either, or "mmlu-pro" for the bank that ships with nrmjax.
        new: The answers: `Responses`, or what `read` takes, such as a table of `item` and `correct`
            or `choice`. Items are found by their text, or else by name.
        observation: "full"; "correctness", for right or wrong alone; or "wrong", for which
            distractors were chosen, given that the answer was wrong.
        fleet: Add the fleet's rows, and rank all together. The column `new` tells them apart.
        items: What `select` gave under the rule "sample", or its file. It adds
            `estimated_accuracy`, which is unbiased for any LLM, overall and per benchmark.
    """
    bank = as_bank(fit)
    sample = None if items is None else read_sample(items, bank.data)
    matched, placed, cautions = place(bank, read_answers(bank.data, new), observation, sample)
    data, whole = matched.data, bank.scorer
    count = bank.rule.observed(data.choice).sum(1)
    batches = np.array_split(
        np.arange(data.n_llms), 1 + data.n_llms * len(whole.group) // _BATCH_CELLS
    )
    shares = pd.concat([_accuracies(bank, matched, placed, sample, llms) for llms in batches])
    shares = {name: values.to_numpy() for name, values in shares.items()}
    sharpness = np.exp(placed.traits[:, 1]) if whole.items.switches.sharpness else 1.0
    comparable = np.array([view == bank.view for view in placed.views]) & ~np.isnan(placed.theta)
    rows = leaderboard(
        data.models,
        (0, 0, 0),
        placed.theta,
        np.sqrt(placed.variance),
        accuracy=marks(data, bank.rule.unparsed).accuracy(),
        **{str(name): x for name, x in shares.items() if ":" not in str(name)},
        sharpness=np.where(comparable, sharpness, np.nan),
        n_items=count,
        n_unparsed=(data.choice == UNPARSED).sum(1),
        n_bank_items=bank.data.n_items,
        flags=["; ".join(cautions.flags.get(name, [])) for name in data.models],
        **{str(name): x for name, x in shares.items() if ":" in str(name)},
    )
    return _ranked(bank, rows, fleet)


def place(
    bank: Bank, new: Responses, observation: Seen = "full", sample: Sample | None = None
) -> tuple[Matched, Placement, Cautions]:
    """Find the items in the bank, place the LLMs, and warn of what a reader should know."""
    bank.warn_if_unsure()
    matched = match(bank.data, new)
    placed = Placement.of(bank, matched.data, matched.index, observation)
    if np.isnan(placed.theta).all():
        what = "usable answer"
        if observation == "wrong":
            what = "wrong answer that names one of several distractors"
        raise InputError(f"There is no {what} on the bank's items, so nothing can be scored.")
    gaps = protocol_gaps(bank.data, new, matched)
    cautions = find_cautions(bank, matched, placed, observation, gaps, sample)
    for note in cautions.notes:
        warn(note)
    return matched, placed, cautions


def _accuracies(
    bank: Bank, matched: Matched, placed: Placement, sample: Sample | None, llms: np.ndarray
) -> pd.DataFrame:
    whole, data, names = bank.scorer, matched.data.subset(llms=llms), np.unique(bank.data.benchmark)
    credit, seen = (np.zeros((len(llms), bank.data.n_items), kind) for kind in (np.float32, bool))
    credit[:, matched.index], seen[:, matched.index] = marks(data, bank.rule.unparsed)
    level = Level(*(x[llms] for x in placed.level))
    spread = bank.calibration().spread * whole.fleet.line[0] ** 2
    overall, error, each = expected_accuracy(whole, level, spread, credit, seen)
    columns = {"expected_accuracy": overall, "expected_accuracy_se": error}
    if len(names) > 1:
        columns |= {f"expected_accuracy:{name}": x for name, x in zip(names, each.T, strict=True)}
    if sample is not None:
        p = whole.curves(level.ability)
        parts = {f":{name}": whole.group == g for g, name in enumerate(names) if len(names) > 1}
        for suffix, among in ({"": True} | parts).items():
            found = estimate(sample, p, credit, seen, among)
            columns[f"estimated_accuracy{suffix}"], columns[f"estimated_accuracy_se{suffix}"] = (
                found
            )
    return pd.DataFrame(columns)


def _ranked(bank: Bank, rows: pd.DataFrame, together: bool) -> pd.DataFrame:
    """Rank each new LLM in the fleet; or all in one field, as also where there is no fleet."""
    fleet, n_fleet = np.asarray(bank.model.theta, float), len(bank.fleet_names)
    placed, table = rows["theta"].notna().to_numpy(), np.full((len(rows), 3), np.nan)
    theta, variance = rows["theta"].to_numpy()[placed], rows["theta_se"].to_numpy()[placed] ** 2
    known = np.zeros((n_fleet, n_fleet)) if bank.covariance is None else bank.covariance
    variance = np.nan_to_num(variance)
    if together or not n_fleet:
        field, covariance = np.r_[fleet, theta], np.diag(np.r_[0 * fleet, variance])
        covariance[:n_fleet, :n_fleet] = known
        everyone = np.column_stack([ranks(field), *rank_intervals(field, covariance)])
        table[placed] = everyone[n_fleet:]
        rows[_RANKS] = table
        if together:
            rows = rows.assign(new=True)
        if together and n_fleet:
            old = bank.leaderboard().set_index("model").loc[bank.fleet_names].reset_index()
            old[_RANKS] = everyone[:n_fleet]
            rows = pd.concat([rows, old.assign(new=False, n_bank_items=bank.data.n_items)])
    else:
        table[placed] = np.column_stack(ranks_among(theta, variance, fleet, known))
        rows[_RANKS] = table
    if not bank.has_errors:
        rows[_RANKS[1:]] = np.nan
    kinds = {name: "Int64" if rows[name].isna().to_numpy().any() else int for name in _RANKS}
    return rows.astype(kinds).sort_values(
        "theta", ascending=False, kind="stable", ignore_index=True
    )
