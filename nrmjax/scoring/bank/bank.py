"""A bank: calibrated items and their fleet's summary, which is all that scoring needs."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from nrmjax.data import checks
from nrmjax.data.errors import InputError, warn
from nrmjax.data.files import PathLike
from nrmjax.data.responses import MISSING, WRONG, Responses
from nrmjax.models.fleet.tally import shares
from nrmjax.models.information import item_information
from nrmjax.models.llm_nrm import LLMNRM
from nrmjax.models.observation import ObservationRule
from nrmjax.models.prior import Prior
from nrmjax.results.fit import Fit
from nrmjax.scoring import calibration as calibration
from nrmjax.scoring.accuracy import features, plain_weights
from nrmjax.scoring.bank.information import information_table
from nrmjax.scoring.calibration import Line
from nrmjax.scoring.reference import (
    STANDARD,
    ItemFacts,
    Reference,
    ease_and_rise,
    gauge_pressure,
    theta_grid,
)
from nrmjax.scoring.selection.greedy import POOL, candidates
from nrmjax.scoring.terms import Sheet, View, trait_vectors

_MOST_SELECTED = 1.5  # as a multiple of the selection that cross-fitting has seen


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bank:
    """Items to score new LLMs on. `score` and `select` take one wherever they take a fit.

    Make one with `from_fit`, `from_parameters` or `load`. Saved, it holds no response and no
    question, so it is small and can be shared.

    Attributes:
        model: The items' parameters, and the fleet's traits.
        about: Where it comes from: credit, licence and protocol.
    """

    model: LLMNRM
    about: str = ""
    _data: Responses  # the items, with the fleet's answers if `_has_answers`
    _reference: Reference
    _active: Int[np.ndarray, " active"]  # the LLMs that gave answers
    _reading: ObservationRule = dataclasses.field(default_factory=ObservationRule)
    _board: Callable[[], pd.DataFrame] | None = None
    _covariance: Float[np.ndarray, "llms llms"] | None = None
    _converged: bool = True
    _has_answers: bool = False
    _learned: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_fit(cls, fit: Fit, *, about: str = "") -> Self:
        """The bank of a fit of the LLM-NRM or one of its variants."""
        model, data, rule = fit.model, fit.responses, fit.observation_rule
        if not isinstance(model, LLMNRM):
            raise InputError(
                f"This is a fit of {fit.settings.get('model', type(model).__name__)!r}, which "
                "cannot serve as a bank. Fit the default model."
            )
        seen, right, vectors = rule.observed(data.choice), data.correct, data.has_probs.sum(1)
        count, unnamed = seen.sum(1), (data.choice == WRONG).sum()
        binary = 2 * unnamed > (data.answered & ~right).sum()
        view = View("correctness" if binary else "full", bool(2 * vectors.sum() > count.sum()))
        weight = fit.prior.probability_weight if fit.prior else 1.0
        if data.n_samples is not None and (samples := data.n_samples[data.n_samples > 0]).size:
            weight_of_fleet = (
                min(weight, samples.mean()) if 2 * samples.size > vectors.sum() else weight
            )
        else:
            weight_of_fleet = weight
        amount, active = count + (weight_of_fleet - 1) * vectors, count > 0
        anchor = fit.settings.get("anchor", {})
        link = anchor.get("scale", 1.0), anchor.get("shift", 0.0)
        pressure = np.zeros((data.n_items, 3 + model.slopes.shape[1]))
        if fit.prior is not None and fit.item_variance is not None:
            share = shares(amount)
            n_llms = (share @ count) / data.n_items / share.max()
            pressure = gauge_pressure(
                Sheet.blank(model), fit.prior, fit.item_variance, n_llms, link
            )
        summary = (
            seen[active].mean(0),
            *ease_and_rise(fit.theta[active], seen[active], right[active]),
        )
        worth = amount / np.maximum(count, 1)
        return cls(
            model=model,
            about=about,
            _data=data,
            _reference=build_reference(
                model, data, fit.prior, view, worth, *summary, pressure, link=link
            ),
            _active=np.flatnonzero(active),
            _reading=rule,
            _board=lambda: fit.standings,
            _covariance=fit.theta_covariance,
            _converged=fit.converged,
            _has_answers=True,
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
        logits = np.where(exists, a * STANDARD[:, None, None] + c, -np.inf)
        p = np.exp(logits - logits.max(2, keepdims=True))
        p = p[:, np.arange(len(a)), data.key] / p.sum(2)
        summary = np.ones(len(a)), p.mean(0), STANDARD @ p / (STANDARD @ STANDARD)
        view, pressure = View("full", False), np.zeros((len(a), 3 + width))
        reference = build_reference(model, data, None, view, np.zeros(0), *summary, pressure)
        return cls(model=model, about=about, _data=data, _reference=reference, _active=np.arange(0))

    @classmethod
    def load(cls, source: PathLike) -> "Bank":
        """Open a saved bank, a saved fit, or a bank that ships with nrmjax: "mmlu-pro"."""
        from nrmjax.scoring.bank.file import load_bank

        return load_bank(source)

    def save(self, path: PathLike) -> None:
        """Calibrate every way of scoring, and write one `.npz` file, atomically."""
        from nrmjax.scoring.bank.file import save_bank

        save_bank(self, path)

    def leaderboard(self) -> pd.DataFrame:
        """The fleet's leaderboard; empty for a bank of given parameters."""
        return pd.DataFrame() if self._board is None else self._board().copy()

    def information(self, theta: Any = None, *, by: str = "item") -> pd.DataFrame:
        """Eq. 16's split, and the distractors that lead somewhere in the fleet's range of θ.

        Args:
            theta: One θ, or several to average over; by default the fleet's.
            by: "item", or "benchmark" for the means over each benchmark's items.
        """
        return information_table(self, theta, by)

    def __repr__(self) -> str:
        return f"Bank({self._data.n_items:,} items, a fleet of {len(self.model.theta):,} LLMs)"

    def _headline(self) -> str:
        fleet = f", a fleet of {len(self.model.theta):,} LLMs" if self._board else ""
        state = "" if self._converged else "; its fit has NOT CONVERGED"
        return f"A bank of {self._data.n_items:,} items{fleet}{state}. {self.about}".strip()

    def _remind(self) -> None:
        if self._board is not None and self._reference.prior is None:
            warn("A fit by the paper's recipe has no errors, so its scores have no intervals.")
        elif not self._converged:
            warn("This bank's fit did not converge, so its numbers may be off.")

    def _answers(self, items: np.ndarray) -> tuple[Reference, Sequence[Sheet]]:
        part, data = self._reference.of(items), self._data.subset(items=items)
        return part, [part.sheet.answered(data, j, self._reading) for j in self._active]

    def _learn(self, name: str, fallback: Any, how: Callable[[], Any]) -> Any:
        """What cross-fitting says, worked out on first use. A saved bank has it already."""
        if name not in self._learned:
            enough = len(self._reference.traits) >= calibration.MIN_LLMS
            able = self._has_answers and self._reference.prior is not None and enough
            self._learned[name] = how() if able else fallback
        return self._learned[name]

    @property
    def _spread(self) -> float:
        how = functools.partial(calibration.benchmark_spread, self._reference, self._answers)
        return self._learn("spread", 0.0 if self._board is None else 0.3**2, how)

    def _pool(self, size: int = POOL, theta: Any = None, among: Any = True) -> np.ndarray:
        grid = theta_grid(self._reference.traits) if theta is None else theta
        return candidates(self.model, self._reference.facts, grid, size, among)

    def _shortlist(self, size: int, theta: Any, among: np.ndarray) -> tuple[np.ndarray, Reference]:
        """`_pool`, and its items. The last one is kept, for the next LLM's adaptive test."""
        key, last = (size, among.tobytes()), vars(self).get("_last_shortlist")
        if last is None or last[0] != key:
            part = self._reference.of(pool := self._pool(size, theta, among))
            if part.prior is not None:
                part.slack  # noqa: B018 - worked out once, for every subset to share
            last = vars(self)["_last_shortlist"] = key, pool, part
        return last[1:]

    def _calibration(self, view: View) -> tuple[Any, Any]:
        def how() -> tuple[Line, list[float]]:
            return calibration.calibrate_broad(self._reference, self._answers, view, self._spread)

        line = Line() if self._board is None else calibration.UNCHECKED
        fallback = line, plain_weights(view).tolist()
        return self._learn(f"broad {view.observation} {view.vectors}", fallback, how)

    def _broad(self, view: View) -> Line:
        return Line(*self._calibration(view)[0])

    def _leads(self, part: Reference, traits: np.ndarray, view: View) -> np.ndarray:
        """The log-odds that an LLM of these traits is right on each item."""
        return features(part, traits, view) @ np.array(self._calibration(view)[1])

    def _selected(self, view: View) -> tuple[Line, float]:
        def how() -> tuple[Line, float]:
            given = self._reference, self._answers, view, self._spread, self._broad(view)
            return calibration.calibrate_selected(*given)

        name = f"selected {view.observation} {view.vectors}"
        line, level = self._learn(name, (self._broad(view), 0.0), how)
        return Line(*line), level

    def _line(self, view: View, items: np.ndarray) -> Line:
        """The calibration for a test: selection shows as discrimination above the bank's mean."""
        every, broad = self._reference.facts.discrimination, self._broad(view)
        lead = every[items].mean() - every.mean()
        if lead < 2 * every.std() / np.sqrt(len(items)):
            return broad
        selected, level = self._selected(view)
        return broad.towards(selected, min(lead / max(level - every.mean(), 1e-9), _MOST_SELECTED))


BankLike = Bank | Fit | PathLike


def as_bank(source: BankLike) -> Bank:
    """A fit keeps its bank, so that it is calibrated once."""
    if isinstance(source, Bank):
        return source
    if isinstance(source, Fit):
        if "_bank" not in vars(source):
            vars(source)["_bank"] = Bank.from_fit(source)
        return vars(source)["_bank"]
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        return Bank.load(source)
    raise InputError(f"Expected a Fit, a Bank or its name, not {type(source).__name__}.")


def build_reference(
    model: LLMNRM,
    data: Responses,
    prior: Prior | None,
    view: View,
    worth: Float[np.ndarray, " llms"],
    coverage: Float[np.ndarray, " items"],
    ease: Float[np.ndarray, " items"],
    rise: Float[np.ndarray, " items"],
    pressure: Float[np.ndarray, "items multipliers"],
    *,
    link: tuple[float, float] = (1.0, 0.0),
) -> Reference:
    """LLMs without answers, whose `worth` is 0, are left out."""
    traits, group = (
        trait_vectors(model)[worth > 0],
        np.unique(data.benchmark, return_inverse=True)[1],
    )
    information = np.add(*item_information(model, theta_grid(traits))).mean(0) * (coverage > 0)
    discrimination = np.asarray(model.discrimination(), float)
    by_group = np.bincount(group, information + 1e-9)
    means = (np.average(x, weights=coverage) for x in (ease, rise, 1 / data.n_options))
    return Reference(
        Sheet.blank(model, prior.probability_weight if prior else 1.0),
        ItemFacts(group, coverage, ease, rise, information, discrimination, pressure),
        traits,
        worth[worth > 0],
        prior,
        view,
        by_group / by_group.sum(),
        (data.n_items, *means),  # type: ignore[arg-type]
        link,
    )
