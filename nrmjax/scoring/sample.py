"""A stratified random sample of a bank, and the accuracy that it shows of any LLM.

The estimate is the model's mean prediction over the bank, corrected by the sample's residuals. The
model only lowers its variance: its lack of bias, and its error, come from the sampling alone.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, some
from nrmjax.files.records import read_records
from nrmjax.files.rows import cell_text, number
from nrmjax.scoring.curves import PerCell, PerItem, PerLLM

_LEAST_NOISE = 0.05  # no item's answer is taken as surer than this variance
_BANDS = 5
_ADDED_MISS = 0.25  # to the squared residuals, so that a sample with no surprise has an error


class Sample(NamedTuple):
    """Places in the bank, and the number of items that each stands for."""

    places: Int[np.ndarray, " sample"]
    weight: Float[np.ndarray, " sample"]


def draw(
    p: PerItem, group: Int[np.ndarray, " items"], n: int, seed: int
) -> tuple[Sample, np.ndarray]:
    """One item from each of `n` strata of benchmark and of `p`, the chance of a right answer.

    Strata are narrower where answers are less sure, as in Neyman's allocation. Also gives the
    bank's items in the order of the strata.
    """
    if 4 * (group.max() + 1) < n:
        order = np.lexsort((p * (-1) ** group, group))
    else:  # too many benchmarks for each to have easy and hard items
        order = np.lexsort((p, group, np.minimum(_BANDS * p, _BANDS - 1).astype(int)))
    steps, total = np.arange(n), np.cumsum(np.sqrt(p * (1 - p) + _LEAST_NOISE)[order])
    starts = np.searchsorted(total, steps * total[-1] / n)
    starts = steps + np.minimum(np.maximum.accumulate(starts - steps), len(p) - n)
    sizes = np.diff(starts, append=len(p))
    return Sample(order[starts + np.random.default_rng(seed).integers(sizes)], sizes), order


def expected_error(sample: Sample, order: Int[np.ndarray, " items"], p: PerCell) -> float:
    """The root mean square of the errors that `estimate` gives LLMs with these chances."""
    squares = (sample.weight / p.shape[1]) ** 2 * (1 - 1 / sample.weight)
    starts = np.cumsum(sample.weight) - sample.weight
    noise = np.add.reduceat((p * (1 - p)).mean(0)[order], starts) / sample.weight
    return float(np.sqrt(noise @ squares + _ADDED_MISS * squares.mean()) * _student(len(starts)))


def _student(count: Any) -> Any:
    """The factor on an error from so few answers that makes a normal interval Student's."""
    freedom = np.maximum(count - 1, 1)
    return np.sqrt(count / freedom) * (1 + 1.2 / freedom + 4.3 / freedom**3)


def estimate(
    sample: Sample, p: PerCell, credit: PerCell, seen: np.ndarray, among: Any = True
) -> tuple[PerLLM, PerLLM]:
    """Accuracy on the items `among`, and its standard error. The arrays are of the whole bank.

    Like `accuracy`, it is a share of the items that the LLM answers. It is NaN where the sample
    has fewer than two of those.
    """
    among = np.broadcast_to(among, p.shape[1])
    index, weight = sample.places[among[sample.places]], sample.weight[among[sample.places]]
    if not index.size:
        return np.full(len(p), np.nan), np.full(len(p), np.nan)
    predicted, p = p[:, among].mean(1, dtype=float), p[:, index]
    credit, seen, share = credit[:, index], seen[:, index], weight / weight.sum()
    count = np.where((seen.sum(1) > 1) | (among.sum() == seen.sum(1)), seen.sum(1), np.nan)
    answered = np.maximum(seen @ share, 1e-9)[:, None]
    counted = ((seen * credit) @ share)[:, None] / answered
    residual = seen * (credit - counted) / answered - (p - (p @ share)[:, None])
    squares = share**2 * (1 - 1 / weight)
    variance = residual**2 @ squares + _ADDED_MISS * squares.mean() / answered[:, 0] ** 2
    error = np.sqrt(variance) * _student(count)
    return np.clip(counted[:, 0] + predicted - p @ share, 0, 1) + 0 * count, np.minimum(error, 0.5)


def read_sample(selection: Any, bank: Responses) -> Sample:
    """What `select` gave under the rule "sample": its table, or the file."""
    records = read_records(selection, ("item", "weight"), "the selection")
    places = {name: i for i, name in enumerate(zip(bank.benchmark, bank.items, strict=True))}
    found: dict[int, float] = {}
    for place, row in records.rows:
        if "weight" not in row:
            raise InputError(
                f"{records.source}: it has no `weight` column, so it is not a random sample. "
                "Choose the items with `select --rule sample`, or score without them."
            )
        benchmark, item = (cell_text(row.get(name)) for name in ("benchmark", "item"))
        weight = number(cell_text(row["weight"])) or 0
        if (benchmark, item) not in places:
            raise InputError(
                f"{place}: the bank has no item {some([f'{benchmark} › {item}'])}. Give the "
                "sample that `select` drew from this bank."
            )
        if not weight >= 1:
            raise InputError(f"{place}: the weight must be 1 or more. Give what `select` wrote.")
        found[places[benchmark, item]] = weight
    if abs((total := sum(found.values())) - bank.n_items) > 0.5:
        raise InputError(
            f"{records.source}: its weights stand for {total:,.0f} items, and the bank has "
            f"{bank.n_items:,}. Give the whole sample that `select` drew from this bank."
        )
    return Sample(np.array(list(found)), np.array(list(found.values())))
