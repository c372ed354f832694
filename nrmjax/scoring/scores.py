"""`score`: new LLMs on the scale of a bank."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from nrmjax.data.credit import marks
from nrmjax.data.matching.find import match
from nrmjax.data.matching.protocol import MARKING, protocol_gaps
from nrmjax.data.paired import Z95
from nrmjax.data.pairing import Pairing
from nrmjax.data.responses import UNPARSED, Responses
from nrmjax.errors import InputError, warn
from nrmjax.fitting.cautions import Cautions
from nrmjax.fitting.leaderboard import leaderboard
from nrmjax.fitting.placing import Seen
from nrmjax.fitting.ranks import rank_intervals, ranks, ranks_among
from nrmjax.scoring.answers import read_answers
from nrmjax.scoring.bank import Bank, BankLike, as_bank
from nrmjax.scoring.cautions import add_cautions
from nrmjax.scoring.counting import Count, Counter
from nrmjax.scoring.curves import PerCell
from nrmjax.scoring.placement import Placement
from nrmjax.scoring.sample import Sample, estimate, read_sample

_RANKS = ["rank", "rank_low", "rank_high"]
_BATCH_CELLS, _BATCH_LLMS = 2**20, 64


def score(
    fit: BankLike, new: Any, *, observation: Seen = "full", fleet: bool = False, items: Any = None
) -> pd.DataFrame:
    """Leaderboard rows for new LLMs, from their answers to any of a bank's items.

    `theta` estimates the θ that the LLM would get in the fit, had it answered the whole bank. Each
    LLM is scored alone, and `rank` is its place in the fleet. `expected_accuracy` is for the whole
    bank, and `expected_accuracy:NAME` for one benchmark. The 95% intervals, from `…_low` to
    `…_high`, hold from guessing up to a perfect score, and are not symmetric. `pairing` is a digest
    of the answers, with which `compare` pairs two rows by item.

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
    new = read_answers(bank.data, new)
    bank.warn_if_unsure()
    matched = match(bank.data, new)
    data, gaps = matched.data, protocol_gaps(bank.data, new, matched)
    for name, found in gaps.items():
        if marking := [found[field] for field in MARKING if field in found]:
            raise InputError(
                f"{name!r} was marked by another rule than the bank's LLMs: {'; '.join(marking)}. "
                "Give its logs without a filter or metric, and they are read by the bank's."
            )
    active = np.flatnonzero(marks(data, bank.rule.unparsed).counts.any(1))
    size = int(np.clip(_BATCH_CELLS // bank.data.n_items, 1, _BATCH_LLMS))
    batches = (data.subset(llms=active[k : k + size]) for k in range(0, len(active), size))
    tables = [_figures(bank, part, matched.index, observation, sample) for part in batches]
    if all(table["theta"].isna().all() for table in tables):
        what = "usable answer"
        if observation == "wrong":
            what = "wrong answer that names one of several distractors"
        raise InputError(f"There is no {what} on the bank's items, so nothing can be scored.")
    table = pd.concat(tables).reindex(data.models)
    cautions = Cautions(data.models)
    add_cautions(cautions, bank, matched, table, observation, gaps, sample)
    for note in cautions.notes:
        warn(note)
    return _ranked(bank, data.models, _rows(bank, data, table, cautions), fleet)


def _figures(
    bank: Bank, data: Responses, index: np.ndarray, observation: Seen, sample: Sample | None
) -> pd.DataFrame:
    """A row for each of these LLMs. Columns that start with _ are only for the cautions."""
    placed, whole, names = (
        Placement.of(bank, data, index, observation),
        bank.counter,
        bank.benchmarks,
    )
    count, comparable = placed.count, [view == bank.view for view in placed.views]
    credit, seen = (np.zeros((data.n_llms, bank.data.n_items), kind) for kind in (np.float32, bool))
    credit[:, index], seen[:, index] = marks(data, bank.rule.unparsed)
    sharpness = np.exp(placed.traits[1]) if "sharpness" in bank.items.sizes else 1.0
    columns: dict[str, Any] = {
        "theta": placed.theta,
        "theta_se": placed.theta_se,
        **dict(zip(("theta_low", "theta_high"), placed.theta_ends, strict=True)),
        "expected_accuracy": count.expected,
        "expected_accuracy_se": count.expected_se,
        "expected_accuracy_low": count.expected_ends[0],
        "expected_accuracy_high": count.expected_ends[1],
        "sharpness": np.where(comparable & ~np.isnan(placed.theta), sharpness, np.nan),
        "_letter": placed.letter,
        "_converged": placed.converged,
        "_view": placed.views,
    }
    p, weight = whole.predict(count.level, count.guessed), np.ones(bank.data.n_items)
    p[placed.letter >= 0] = bank.data.key == placed.letter[placed.letter >= 0, None]
    parts = {f":{name}": whole.group == g for g, name in enumerate(names) if len(names) > 1}
    for suffix, share in zip(parts, _by_benchmark(whole, count, p, credit, seen).T, strict=False):
        columns[f"expected_accuracy{suffix}"] = share
    if sample is not None:
        weight[sample.places] = sample.weight
        for suffix, among in ({"": True} | parts).items():
            found, error = estimate(sample, p, credit, seen, among)
            columns |= {
                f"estimated_accuracy{suffix}": found,
                f"estimated_accuracy_se{suffix}": error,
            }
    columns["pairing"] = [
        Pairing.of(residual[own], weight[own], whole.cluster[own]).text()
        for residual, own in zip(credit - p, seen, strict=True)
    ]
    return pd.DataFrame(columns, data.models)


def _by_benchmark(
    bank: Counter, count: Count, p: PerCell, credit: PerCell, seen: np.ndarray
) -> np.ndarray:
    """Answers where they are known. For the rest, the curves, moved by one Newton step for a
    random effect of each benchmark, and then all alike so as to add up to the expected accuracy."""
    p = np.clip(p, 1e-4, 1 - 1e-4)
    residual, information = (bank.by_benchmark(seen * x) for x in (credit - p, p * (1 - p)))
    shift = bank.spread * residual / (1 + bank.spread * information)
    rest, room = map(bank.by_benchmark, (~seen * expit(logit(p) + shift[:, bank.group]), ~seen))
    known = bank.by_benchmark(credit)
    lacking = (count.expected * bank.sizes.sum() - (known + rest).sum(1))[:, None]
    room = np.where(lacking > 0, room - rest, rest)
    return (known + rest + lacking * room / (room.sum(1, keepdims=True) + 1e-12)) / bank.sizes


def _rows(bank: Bank, data: Responses, table: pd.DataFrame, cautions: Cautions) -> dict[str, Any]:
    """The leaderboard's columns after the ranks, and those of `score` alone."""
    figures = {str(name): x.to_numpy() for name, x in table.items() if str(name)[0] != "_"}
    last = {name: figures.pop(name) for name in [*filter(lambda x: ":" in x, figures), "pairing"]}
    marked = marks(data, bank.rule.unparsed)
    return {
        "accuracy": marked.accuracy(),
        **figures,
        "n_items": marked.counts.sum(1),
        "n_unparsed": (data.choice == UNPARSED).sum(1),
        "n_bank_items": bank.data.n_items,
        "flags": ["; ".join(cautions.flags.get(name, [])) for name in data.models],
        **last,
    }


def _ranked(bank: Bank, names: np.ndarray, columns: dict[str, Any], together: bool) -> pd.DataFrame:
    """Rank each new LLM in the fleet; or all in one field, as also where there is no fleet."""
    fleet, n_fleet = np.asarray(bank.model.theta, float), len(bank.fleet_names)
    placed, places = ~np.isnan(columns["theta"]), np.full((3, len(names)), np.nan)
    theta, low, high = (columns[name][placed] for name in ("theta", "theta_low", "theta_high"))
    known = np.zeros((n_fleet, n_fleet)) if bank.covariance is None else bank.covariance
    if together or not n_fleet:
        variance = np.nan_to_num(np.maximum(high - theta, theta - low) / Z95) ** 2
        field, covariance = np.r_[fleet, theta], np.diag(np.r_[0 * fleet, variance])
        covariance[:n_fleet, :n_fleet] = known
        everyone = np.stack([ranks(field), *rank_intervals(field, covariance)])
    else:
        everyone = np.stack(ranks_among(theta, low, high, fleet, np.diag(known)))
    everyone = everyone * [[1], *[[1 if bank.has_errors else np.nan]] * 2]
    places[:, placed] = everyone[:, -len(theta) :]
    rows = leaderboard(
        names, _whole(places), columns.pop("theta"), columns.pop("theta_se"), **columns
    )
    if together:
        rows.insert(rows.shape[1] - 1, "new", True)
    if together and n_fleet:
        old = bank.leaderboard().set_index("model").loc[bank.fleet_names].reset_index()
        old = old.assign(**dict(zip(_RANKS, _whole(everyone[:, :n_fleet]), strict=True)))
        rows = pd.concat([rows, old.assign(new=False, n_bank_items=bank.data.n_items)])
    return rows.sort_values("theta", ascending=False, kind="stable", ignore_index=True)


def _whole(places: np.ndarray) -> Any:
    return tuple(pd.array(x, "Int64") if np.isnan(x).any() else x.astype(int) for x in places)
