"""`rank_agreement`: how well measurements of LLMs agree with outside ratings."""

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nrmjax.errors import InputError, some, warn
from nrmjax.fitting.result import Fit
from nrmjax.readers.ratings import read_name_map, read_ratings
from nrmjax.studies.arena.bootstrap import bootstrap_spearman, spearman
from nrmjax.studies.arena.measurements import measurements, numbers, over_items
from nrmjax.studies.arena.names import Matching, match_names

MIN_MATCHES = 8
MAX_RESAMPLES = 1_000_000
_SUMMARY = ["sd", "low", "high"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Agreement:
    """The result of `rank_agreement`.

    Attributes:
        spearman: The correlation; a Series if the scores were a table, a fit or a dictionary of
            several measurements.
        sd: Its bootstrap standard deviation, likewise.
        n: The number of matched LLMs.
        table: By measurement: `spearman`, `sd`, and the 95% percentile interval `low`, `high`.
        differences: For each pair of measurements `a` and `b`: the `difference` a − b of their
            correlations, with its paired `sd`, `low` and `high`.
        matches: One row per matched LLM: `model`, `arena_model`, `match` (how) and `rating`.
        unmatched: The other LLMs, each with up to three similar names, which were not used.
        replicates: The correlations on each resample, with a column per measurement.
    """

    spearman: Any
    sd: Any
    n: int
    table: pd.DataFrame
    differences: pd.DataFrame
    matches: pd.DataFrame
    unmatched: dict[str, list[str]]
    replicates: pd.DataFrame

    def __repr__(self) -> str:
        heading = f"Rank agreement on {self.n} LLMs ({len(self.unmatched)} unmatched)"
        return f"{heading}\n{self.table.round(3)}"


def rank_agreement(
    scores: Any,
    ratings: Any,
    *,
    names: Any = None,
    n_resamples: int = 10_000,
    item_resamples: int = 0,
    seed: int = 0,
) -> Agreement:
    """Spearman's correlation between scores and ratings, with a bootstrap over the matched LLMs.

    Args:
        scores: Higher is better. A Series indexed by name; a DataFrame with one column per
            measurement; a fit or a leaderboard, for its `theta`, `accuracy` and any column that you
            added; or posterior draws of θ, as an ArviZ object or a DataArray with dims chain, draw
            and llm. The result of `sample` brings its accuracy too. Or a dictionary of
            measurements: each a Series, draws, or a DataFrame with a row per replicate and a column
            per LLM. With draws or replicates, the correlation is its mean over them, and each
            resample takes one of them. Replicates of equal number are taken from the same row.
        ratings: A Series indexed by name, or the path of an Arena table.
        names: The rated name of LLMs that are called otherwise: a mapping, or the path of a
            table with columns `model` and `arena_model`. An empty name leaves the LLM out.
        n_resamples: The number of bootstrap resamples of the LLMs.
        item_resamples: For a default fit: also resample the items this many times, refitting θ by
            `find_mode` under `vmap`, so that the intervals hold θ's and accuracy's own errors.
        seed: Fixes the resamples.
    """
    if not 100 <= n_resamples <= MAX_RESAMPLES:
        raise InputError(f"{n_resamples:,} resamples is out of range. Use 100 to 1,000,000.")
    if seed < 0:
        raise InputError(f"seed is {seed}. It must be a whole number from 0.")
    tables = measurements(over_items(scores, item_resamples, seed) if item_resamples else scores)
    rated = _ratings(ratings)
    joined = pd.concat(tables)
    usable = np.asarray(np.isfinite(joined).all())
    if not usable.all():
        warn(f"These LLMs lack a finite score and are left out: {some(joined.columns[~usable])}.")
    candidates = sorted(joined.columns[usable])  # so that row order changes nothing
    matching = match_names(candidates, list(map(str, rated.index)), _name_map(names))
    matches = _matches(matching, rated)
    values = {label: table[matches["model"]].to_numpy() for label, table in tables.items()}
    target = matches["rating"].to_numpy(float)
    for label, draws in [*values.items(), ("rating", target[None])]:
        if (np.ptp(draws, axis=1) == 0).any():
            raise InputError(
                f"Every matched LLM has the same {label}, so there is no ranking. Leave it out."
            )

    point = np.array([spearman(draws, target).mean() for draws in values.values()])
    resampled = bootstrap_spearman(list(values.values()), target, int(n_resamples), seed)
    defined = resampled[~np.isnan(resampled).any(1)]
    if len(defined) < 2:
        raise InputError("Nearly all matched LLMs are tied, so there is no ranking to compare.")
    if len(defined) < 0.99 * n_resamples:
        warn(
            f"Most matched LLMs are tied: {1 - len(defined) / n_resamples:.0%} of the resamples "
            "have no ranking and are left out, so the intervals are rough."
        )
    labels = list(values)
    table = pd.DataFrame(
        [(rho, *_summary(column)) for rho, column in zip(point, defined.T, strict=True)],
        index=pd.Index(labels, name="measurement"),
        columns=["spearman", *_SUMMARY],
    )
    differences = pd.DataFrame(
        [
            (labels[a], labels[b], point[a] - point[b], *_summary(defined[:, a] - defined[:, b]))
            for a, b in itertools.combinations(range(len(labels)), 2)
        ],
        columns=["a", "b", "difference", *_SUMMARY],
    )
    several = isinstance(scores, pd.DataFrame | Fit) or (
        isinstance(scores, dict) and len(labels) > 1
    )
    rho, sd = (table[c] if several else float(table[c].iloc[0]) for c in ("spearman", "sd"))
    replicates = pd.DataFrame(defined, columns=table.index)
    return Agreement(
        rho, sd, len(matches), table, differences, matches, matching.unmatched, replicates
    )


def _summary(resampled: np.ndarray) -> tuple[float, ...]:
    return resampled.std(ddof=1), *np.quantile(resampled, [0.025, 0.975])


def _ratings(ratings: Any) -> pd.Series:
    if isinstance(ratings, str | os.PathLike):
        return read_ratings(ratings)
    if not isinstance(ratings, pd.Series | Mapping):
        raise InputError("ratings must be a Series indexed by name, or the path of an Arena table.")
    series = pd.Series(ratings)
    values = numbers("ratings", series)
    return pd.Series(values, index=series.index.map(str)).loc[np.isfinite(values)]


def _name_map(names: Any) -> dict[str, str]:
    if isinstance(names, str | os.PathLike):
        return read_name_map(names)
    if not isinstance(names, pd.Series | Mapping | None):
        raise InputError("names must map each LLM to its rated name, or be the path of a table.")
    pairs = () if names is None else names.items()
    return {str(llm): "" if pd.isna(rated) else str(rated) for llm, rated in pairs}


def _matches(matching: Matching, rated: pd.Series) -> pd.DataFrame:
    if (n := len(matching.pairs)) < MIN_MATCHES:
        near = [f"{llm} → {names[0]}" for llm, names in matching.unmatched.items() if names]
        raise InputError(
            f"Only {n} of {n + len(matching.unmatched)} LLMs match a rated name, and a rank "
            f"correlation needs at least {MIN_MATCHES}. Give a map with --names (names= in "
            "Python): a table with columns model and arena_model."
            + (f" Unmatched: {some(matching.unmatched, 20)}." if matching.unmatched else "")
            + (f" Similar names, not used: {some(near, 10)}." if near else "")
        )
    used = Counter(name for _, name, _ in matching.pairs)
    ratings = {name: set(rated.loc[[name]]) for name in used}
    if repeated := [name for name in used if len(ratings[name]) > 1]:
        raise InputError(
            f"The ratings list {some(repeated)} more than once, with different values. Keep one "
            "date and one category."
        )
    if shared := [name for name, count in used.items() if count > 1]:
        warn(
            f"Several LLMs are matched to {some(shared)}. The bootstrap takes them as "
            "independent, so its intervals are too narrow. Keep one of each."
        )
    return pd.DataFrame(
        [(*pair, min(ratings[pair[1]])) for pair in matching.pairs],
        columns=["model", "arena_model", "match", "rating"],
    )
