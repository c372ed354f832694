"""A bank: calibrated items and their fleet's summary, which is all that scoring needs."""

import dataclasses
import functools
import os
from typing import Any, Self

import numpy as np
import pandas as pd

from nrmjax.data import checks
from nrmjax.data.credit import mostly_vectors
from nrmjax.data.responses import MISSING, WRONG, Responses
from nrmjax.errors import InputError, warn
from nrmjax.files.writing import PathLike
from nrmjax.fitting.result import Fit, load
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.information import informative_distractors, item_information
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.scoring import calibration as crossfit
from nrmjax.scoring.calibration import EXACT, MIN_LLMS, UNCHECKED, Calibration
from nrmjax.scoring.curves import STANDARD, KeyCurves
from nrmjax.scoring.file import BankContents, locate, prior_terms, read_bank, write_bank
from nrmjax.scoring.likelihood import OBSERVATIONS, AnswerSheet, FrozenItems, View, trait_vectors
from nrmjax.scoring.scorer import Population, Scorer
from nrmjax.scoring.selection import rules
from nrmjax.scoring.untethered import joining

_SPREAD_SAMPLE = 4000  # items on which the variance between benchmarks is measured


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bank(BankContents):
    """Items to score new LLMs on. `score` and `select` take one wherever they take a fit.

    Make one with `from_fit`, `from_parameters` or `load`. Saved, it holds no response and no
    question, so it is small and can be shared.

    Attributes:
        model: The items' parameters, and the fleet's traits.
        about: Where it comes from: credit, licence and protocol.
    """

    fit: Fit | None = None  # with the fleet's answers, from which the rest is learnt on first use

    @classmethod
    def from_fit(cls, fit: Fit, *, about: str = "") -> Self:
        """The bank of a fit of the LLM-NRM or one of its variants."""
        model, data, rule, prior = fit.model, fit.responses, fit.observation_rule, fit.prior
        if not isinstance(model, LLMNRM):
            raise InputError(
                f"This is a fit of {fit.settings.get('model', type(model).__name__)!r}, which "
                "cannot serve as a bank. Fit the default model."
            )
        seen = rule.observed(data.choice)
        binary = 2 * (data.choice == WRONG).sum() > (data.answered & ~data.correct).sum()
        vectors = mostly_vectors(data)
        votes = fit.weights * (active := seen.any(1))
        ability = (prior.measured if prior else measure_fleet(data, rule, fit.kinship).fleet).rasch
        anchor = fit.settings.get("anchor", {})
        terms = prior_terms(prior, anchor.get("scale", 1), anchor.get("shift", 0)) if prior else {}
        if prior and not prior.tether and fit.item_variance is not None:
            terms["joining"] = joining(fit, FrozenItems.of(model, 1))
        answers = fit.marks().credit[active], (seen * votes[:, None])[active]
        return cls(
            model=model,
            about=about,
            data=data,
            curves=KeyCurves.fit(ability[active], *answers),
            coverage=votes @ seen / votes.sum(),
            ability=ability,
            votes=votes,
            view=View("correctness" if binary else "full", vectors and not binary),
            rule=rule,
            has_errors=prior is not None,
            converged=fit.converged,
            board=fit.standings,
            covariance=fit.theta_covariance,
            fit=fit,
            **terms,
        )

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
            curves=KeyCurves.of_model(model),
            coverage=np.ones(len(a)),
            ability=np.zeros(0),
            votes=np.zeros(0),
            view=View("full", False),
        )

    @classmethod
    def load(cls, source: PathLike) -> "Bank":
        """Open a saved bank, a saved fit, or a bank that ships with nrmjax: "mmlu-pro"."""
        fields = read_bank(path := locate(source))
        return cls.from_fit(load(path)) if fields is None else cls(**fields)

    def save(self, path: PathLike) -> None:
        """Calibrate every way of scoring, and write one `.npz` file, atomically."""
        views = [View(seen, False) for seen in OBSERVATIONS]
        views += [View(seen, True) for seen in ("full", "wrong") if self.view.vectors]
        for view in [self.view] if self.view.observation == "correctness" else views:
            self.calibration(view)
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
        llms = rules.panel(self.scorer, 40)
        fleet, votes = self.scorer.fleet.traits[llms, 0], self.scorer.fleet.weight[llms]
        levels, votes = (fleet, votes) if theta is None else (theta, None)
        binary, wrong = np.average(item_information(self.model, levels), 1, votes)
        leading = informative_distractors(self.model, (fleet.min(), fleet.max()))
        table = pd.DataFrame(
            {
                "item": self.data.items,
                "benchmark": self.data.benchmark,
                "information": binary + wrong,
                "information_binary": binary,
                "information_wrong": wrong,
                "informative_distractors": (leading & ~self.data.scored[:, None]).sum(1),
            }
        )
        if by == "item":
            return table
        means = table.drop(columns="item").groupby("benchmark", as_index=False).mean()
        return pd.DataFrame(means).assign(n_items=self.scorer.sizes)

    # What follows serves the rest of the package, and is not public.

    @property
    def fleet_names(self) -> list[str]:
        return [] if self.board is None else self.data.models.tolist()

    @functools.cached_property
    def scorer(self) -> Scorer:
        if given := self.board is None:
            fleet = Population(STANDARD[:, None], STANDARD, np.ones(len(STANDARD)), self.view)
        else:
            fleet = Population(trait_vectors(self.model), self.ability, self.votes, self.view)
            fleet = fleet.take(self.votes > 0)
        _, group, sizes = np.unique(self.data.benchmark, return_inverse=True, return_counts=True)
        items = FrozenItems.of(self.model, self.weight, self.precision)
        return Scorer(items, self.curves, group, sizes, fleet, self.tether, given)

    def calibration(self, view: View | None = None) -> Calibration:
        """For answers of this kind; by default, of the fleet's."""
        view = view or self.view
        if self.fit is None or not self.has_errors or (self.votes > 0).sum() < MIN_LLMS:
            return self.calibrations.get(view, EXACT if self.board is None else UNCHECKED)
        if view not in self.calibrations:
            items, folds, spread = self._folds
            theta = self.scorer.fleet.traits[:, 0]
            sheet = self._answers(items, view)
            found = crossfit.calibrate(folds, sheet, theta, spread)
            joins = self.joining and view == self.view  # and so is on the fleet's scale already
            self.calibrations[view] = found._replace(shift=0.0, slope=1.0) if joins else found
        return self.calibrations[view]

    def choose(self, rule: str, n: int, around: float | None = None) -> rules.Test:
        """The first `n` items of a greedy rule. A saved bank keeps the start of each order."""
        usual = around is None and n <= rules.NESTED
        if usual and len(self.orders.get(rule, ())) >= n:
            return np.array(self.orders[rule][:n])
        given = self.coverage > 0, self.calibration().spread, self.fit and self._answers
        test = rules.measuring(self.scorer, rule, rules.NESTED if usual else n, around, *given)
        if usual:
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

    def _answers(self, items: np.ndarray, view: View | None = None) -> AnswerSheet:
        data = self.data.subset(llms=self.votes > 0, items=items)
        return AnswerSheet.of(data, self.rule, view or self.view, self.weight)

    def _sample(self, size: int) -> np.ndarray:
        """Answered items, evenly over benchmarks and difficulties."""
        order = np.lexsort((self.curves.easiness, self.scorer.group))
        order = order[self.coverage[order] > 0]
        return order[np.linspace(0, len(order) - 1, min(size, len(order))).astype(int)]

    @functools.cached_property
    def _folds(self) -> tuple[np.ndarray, list[tuple[Scorer, np.ndarray]], float]:
        assert self.fit is not None
        many, items = self._sample(_SPREAD_SAMPLE), self._sample(crossfit.SAMPLE)
        spread = crossfit.benchmark_spread(self.scorer.take(many), self._answers(many))
        given = self._answers(items), self.fit.kinship.family[self.votes > 0]
        return items, list(crossfit.held_out(self.scorer.take(items), *given)), spread


BankLike = Bank | Fit | PathLike
_of_fit = functools.lru_cache(maxsize=2)(Bank.from_fit)  # so that a fit is calibrated once


def as_bank(source: BankLike) -> Bank:
    if isinstance(source, Bank):
        return source
    if isinstance(source, Fit):
        return _of_fit(source)
    if isinstance(source, str | os.PathLike):
        return Bank.load(source)
    raise InputError(f"Expected a Fit, a Bank or its name, not {type(source).__name__}.")
