"""A bank: calibrated items and their fleet's summary, which is all that scoring needs."""

import dataclasses
import functools
import itertools
import os
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

from nrmjax.data import checks
from nrmjax.data.credit import Marks, marks, mostly_vectors
from nrmjax.data.matching.members import fingerprints
from nrmjax.data.responses import MISSING, WRONG, Responses
from nrmjax.data.scored import optionless
from nrmjax.errors import InputError, warn
from nrmjax.files import migrations
from nrmjax.files.writing import PathLike
from nrmjax.fitting.joining import pressure_of
from nrmjax.fitting.placing import FrozenItems, Packed
from nrmjax.fitting.result import Fit, load
from nrmjax.model.fleet.linking import Blocks
from nrmjax.model.information import informative_distractors, item_information
from nrmjax.model.llm_nrm import LLMNRM, unconstrained
from nrmjax.scoring.counting import Count, Counter, as_level
from nrmjax.scoring.curves import (
    STANDARD,
    KeyCurves,
    curves_of_model,
    filled,
    fit_curves,
    key_probability,
)
from nrmjax.scoring.file import BankContents, View, fleet_levels, locate, read_bank, write_bank
from nrmjax.scoring.selection.greedy import POOL, greedy, outline_of, shortlist

NESTED = POOL // 2  # up to this length, a shorter test is the start of a longer one
_SPREAD_SAMPLE = 4000  # items on which the variance between benchmarks is measured
_PANEL = 160  # LLMs that stand for a larger fleet
_AHEAD, _AHEAD_SHARE = 0.5, 0.05  # the lead of the next LLM over the fleet, and its vote
_OPEN_CHANCE = 0.25  # the most that a guess is taken to earn on an item without options
_SCALE = np.linspace(-12, 12, 2401)  # the levels at which θ is tabled


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bank(BankContents):
    """Items to score new LLMs on. `score` and `select` take one wherever they take a fit.

    Make one with `from_fit`, `from_parameters` or `load`. Saved, it holds no response and no
    question, so it is small and can be shared.

    Attributes:
        model: The items' parameters, and the fleet's traits.
        about: Where it comes from: credit, licence and protocol.
    """

    fit: Fit | None = None  # with the fleet's answers, which help to choose a test

    @classmethod
    def from_fit(cls, fit: Fit, *, about: str = "") -> Self:
        """The bank of a fit of the LLM-NRM or one of its variants."""
        model, data, rule, prior = fit.model, fit.responses, fit.observation_rule, fit.prior
        if not isinstance(model, LLMNRM):
            raise InputError(
                f"This is a fit of {fit.settings.get('model', type(model).__name__)!r}, which "
                "cannot serve as a bank. Fit the default model."
            )
        credit, seen = marked = fit.marks()
        binary = 2 * (data.choice == WRONG).sum() > (data.answered & ~data.correct).sum()
        votes = fit.weights * (active := seen.any(1))
        levels = fleet_levels(fit.standings, data)[active]
        part = np.unique(data.benchmark, return_inverse=True)[1] * seen.shape[1]
        part = np.unique(part + Blocks.of(marked).of_item, return_inverse=True)[1]
        ability = prior.measured.rasch[active] if prior else levels
        answers = filled(ability, credit[active], (seen * votes[:, None])[active], part)
        untethered = prior and not prior.tether and fit.item_variance is not None
        bank = cls(
            model=model,
            about=about,
            data=data,
            log_odds=fit_curves(levels, *answers, part),
            coverage=votes @ seen / votes.sum(),
            votes=votes,
            view=View("correctness" if binary else "full", mostly_vectors(data) and not binary),
            rule=rule._replace(unparsed=migrations.unparsed_in_scores(fit.settings)),
            prior=prior,
            link=prior.measured.anchor if prior else (1.0, 0.0),
            pressure=pressure_of(fit, FrozenItems.of(model, prior)) if untethered else None,
            converged=fit.converged,
            board=fit.standings,
            covariance=fit.theta_covariance,
            fingerprints=fingerprints(marks(data)),
            fit=fit,
        )
        some = slice(None, None, 1 + data.n_items // _SPREAD_SAMPLE)
        spread = bank.counter.take(some).spread_in(credit[active, some], seen[active, some])
        credit = np.where(seen[active], credit[active], bank.counter.curves(levels))
        outline = outline_of(bank.counter, credit)
        return dataclasses.replace(bank, spread=spread * bank.unit**2, outline=outline)

    @classmethod
    def from_parameters(
        cls,
        *,
        slopes: Any,
        intercepts: Any,
        key: Any,
        items: Any = None,
        benchmark: Any = None,
        n_options: Any = None,
        about: str = "",
    ) -> Self:
        """A bank of Bock's model from another program's estimates, which are taken as exact.

        `slopes` and `intercepts` are items × options, with NaN or anything else past an item's
        last option. `key` counts from 0. Scores are posterior modes under θ ~ N(0, 1).
        """
        a = checks.array("slopes", slopes).astype(float)
        if a.ndim != 2 or a.size == 0:
            raise InputError(f"slopes has shape {a.shape}. Its axes must be (items, options).")
        c = checks.array("intercepts", intercepts, a.shape).astype(float)
        n_options = (~np.isnan(a)).sum(1) if n_options is None else n_options
        labels = {"items": items, "benchmark": benchmark, "n_options": n_options, "key": key}
        data = Responses.from_arrays(choice=np.full((1, len(a)), MISSING), **labels)
        if (width := int(data.n_options.max())) > a.shape[1]:
            raise InputError(f"An item has {width} options, but slopes has {a.shape[1]} columns.")
        exists = np.arange(width) < data.n_options[:, None]
        a, c = (np.where(exists, x[:, :width], 0) for x in (a, c))
        if (bad := np.flatnonzero(~np.isfinite(a + c).all(1))).size:
            raise InputError(f"Item {str(data.items[bad[0]])!r} lacks a finite slope or intercept.")
        model = LLMNRM.for_data(data, theta=np.zeros(0), slopes=a, intercepts=c)
        return cls(
            model=model,
            about=about,
            data=data,
            log_odds=curves_of_model(model),
            coverage=np.ones(len(a)),
            votes=np.zeros(0),
            view=View("full", False),
        )

    @classmethod
    def load(cls, source: PathLike) -> "Bank":
        """Open a saved bank, a saved fit, or a bank that ships with nrmjax: "mmlu-pro"."""
        fields = read_bank(path := locate(source))
        return cls.from_fit(load(path)) if fields is None else cls(**fields)

    def save(self, path: PathLike) -> None:
        """Write one `.npz` file, atomically."""
        for rule in ("ranking", "accuracy"):
            self.choose(rule, 1)
        write_bank(self, path)

    def leaderboard(self) -> pd.DataFrame:
        """The fleet's leaderboard; empty for a bank of given parameters."""
        return pd.DataFrame() if self.board is None else self.board.copy()

    def information(self, theta: Any = None, *, by: str = "item") -> pd.DataFrame:
        """Eq. 16's split, and the distractors that lead somewhere in the fleet's range of θ.

        Args:
            theta: One θ, or several to average over; by default the fleet's.
            by: "item", or "benchmark" for the means over each benchmark's items.
        """
        if by not in ("item", "benchmark"):
            raise InputError(f"by is {by!r}. Use 'item' or 'benchmark'.")
        table = self.information_of(slice(None), theta)
        if by == "item":
            return table
        means = table.drop(columns="item").groupby("benchmark", as_index=False).mean()
        return pd.DataFrame(means).assign(n_items=self.counter.sizes)

    # What follows serves the rest of the package, and is not public.

    @property
    def fleet_names(self) -> list[str]:
        return [] if self.board is None else self.data.models.tolist()

    @property
    def has_errors(self) -> bool:
        """False for a fit by the paper's recipe."""
        return self.prior is not None or self.board is None

    @functools.cached_property
    def benchmarks(self) -> list[str]:
        return np.unique(self.data.benchmark).tolist()

    @functools.cached_property
    def items(self) -> FrozenItems:
        return FrozenItems.of(self.model, self.prior)

    @functools.cached_property
    def fleet_theta(self) -> np.ndarray:
        """Of the LLMs that gave answers; for given parameters, of an imagined fleet."""
        return (
            STANDARD if self.board is None else np.asarray(self.model.theta, float)[self.votes > 0]
        )

    @functools.cached_property
    def fleet_traits(self) -> Packed:
        values = unconstrained(self.model.parameters())
        return np.vstack([values[name] for name in self.items.sizes]).astype(float)

    @functools.cached_property
    def fleet_levels(self) -> np.ndarray:
        if self.board is None:
            return as_level(key_probability(self.model, STANDARD).mean(1), self.data.n_items)
        return fleet_levels(self.board, self.data)[self.votes > 0]

    @functools.cached_property
    def unit(self) -> float:
        """The θ in one unit of level, across the fleet."""
        return float(np.sqrt((self.fleet_theta.var() + 1e-4) / (self.fleet_levels.var() + 1e-4)))

    @functools.cached_property
    def counter(self) -> Counter:
        data, levels = self.data, self.fleet_levels
        _, group, sizes = np.unique(data.benchmark, return_inverse=True, return_counts=True)
        open_chance = min(expit(levels.min()), _OPEN_CHANCE)
        chance = np.where(optionless(data), open_chance, 1 / data.n_options).astype(np.float32)
        return Counter(
            curves=KeyCurves.of(self.log_odds),
            chance=chance,
            group=group,
            key=data.key,
            cluster=data.clusters,
            sizes=sizes,
            letters=np.bincount(data.key),
            bank_chance=float(chance.mean()),
            fleet=levels,
            votes=np.ones(len(levels)) if self.board is None else self.votes[self.votes > 0],
            spread=self.spread / self.unit**2,
        )

    def theta_of(self, level: Any) -> Any:
        return np.interp(level, _SCALE, self._thetas)

    def level_of(self, theta: Any) -> Any:
        return np.interp(theta, self._thetas, _SCALE)

    def theta_error(self, count: Count) -> Any:
        above, below = (self.theta_of(count.level + side * count.level_se) for side in (1, -1))
        return (above - below) / 2

    @functools.cached_property
    def _thetas(self) -> np.ndarray:
        """Smoothed equipercentile equating: a level has the θ of the same rank in the fleet."""
        levels, thetas = np.sort(self.fleet_levels), np.sort(self.fleet_theta)
        beyond = _SCALE - np.clip(_SCALE, levels[0], levels[-1])
        width = (0.2 * levels.std() + 0.02) / (_SCALE[1] - _SCALE[0])
        table = gaussian_filter1d(
            np.interp(_SCALE, levels, thetas) + self.unit * beyond, width, mode="nearest"
        )
        return table + 1e-6 * _SCALE  # so that it rises everywhere

    def information_of(self, items: Any, theta: Any) -> pd.DataFrame:
        llms, model = self.counter.panel(40), self.model.of_items(items)
        fleet, votes = self.fleet_theta[llms], self.counter.votes[llms]
        levels, votes = (fleet, votes) if theta is None else (theta, None)
        binary, wrong = np.average(item_information(model, levels), 1, votes)
        leading = informative_distractors(model, (fleet.min(), fleet.max()))
        return pd.DataFrame(
            {
                "item": self.data.items[items],
                "benchmark": self.data.benchmark[items],
                "information": binary + wrong,
                "information_binary": binary,
                "information_wrong": wrong,
                "informative_distractors": (leading & ~self.data.scored[items, None]).sum(1),
            }
        )

    def told(self, items: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Eq. 16's two parts of the information about the level, in each of these items."""
        binary, wrong = item_information(self.model.of_items(items), self.theta_of(levels))
        # Among probabilities, the key's can still rise where it is always the top option.
        parts = np.array([binary * (not self.view.vectors), wrong])
        return (parts * self.unit**2).astype(np.float32)

    def choose(self, rule: str, n: int) -> Int[np.ndarray, " test"]:
        """The first `n` items of a greedy rule for the whole fleet.

        For "accuracy", an error counts by what it does to accuracy, and an LLM above the fleet has
        a say. A saved bank keeps the start of each order, as it lacks the answers that chose it.
        """
        if len(self.orders.get(rule, ())) >= n:
            return np.array(self.orders[rule][:n])
        whole, answers = self.counter, None
        llms = whole.panel(_PANEL)
        levels, votes = whole.fleet[llms], whole.votes[llms]
        ahead = levels.max() + np.array([_AHEAD] * (rule == "accuracy"))
        aims = np.r_[np.quantile(levels, np.linspace(0.05, 0.95, 6)), ahead]
        pool = shortlist(whole, aims, max(POOL, 2 * n), self.coverage > 0)
        levels, votes = np.r_[levels, ahead], np.r_[votes, 0 * ahead + _AHEAD_SHARE * votes.sum()]
        if self.fit:
            marked = marks(self.data, self.fit.observation_rule.unparsed, items=pool)
            imagined = (p := whole.take(pool).curves(ahead)), p > -1
            pairs = zip(marked, imagined, strict=True)
            answers = Marks(*(np.vstack([x[self.votes > 0][llms], y]) for x, y in pairs))
        weights = votes * ((expit(levels) * expit(-levels)) ** 2 if rule == "accuracy" else 1)
        order = greedy(whole.take(pool), levels, self.told(pool, levels), weights, answers, votes)
        test = pool[list(itertools.islice(order, max(n, NESTED)))]
        if n <= NESTED:
            self.orders[rule] = test.tolist()
        return test[:n]

    def headline(self) -> str:
        fleet = f", a fleet of {len(self.fleet_names):,} LLMs" if self.fleet_names else ""
        state = "" if self.converged else "; its fit has NOT CONVERGED"
        return f"A bank of {self.data.n_items:,} items{fleet}{state}. {self.about}".strip()

    def warn_if_unsure(self) -> None:
        if not self.has_errors:
            warn("A fit by the paper's recipe has no errors, so its scores have no intervals.")
        elif not self.converged:
            warn("This bank's fit did not converge, so its numbers may be off.")

    def __repr__(self) -> str:
        return f"Bank({self.data.n_items:,} items, a fleet of {len(self.fleet_names):,} LLMs)"


BankLike = Bank | Fit | PathLike
_of_fit = functools.lru_cache(maxsize=2)(Bank.from_fit)  # so that its curves are fitted once


def as_bank(source: BankLike) -> Bank:
    if isinstance(source, Bank):
        return source
    if isinstance(source, Fit):
        return _of_fit(source)
    if isinstance(source, str | os.PathLike):
        return Bank.load(source)
    raise InputError(f"Expected a Fit, a Bank or its name, not {type(source).__name__}.")
