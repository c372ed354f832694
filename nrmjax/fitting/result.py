"""A fitted model, with names, and its file. docs/formats/fit.md has the file's layout."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Float32

from nrmjax.data import archive, checks
from nrmjax.data.credit import Marks, marks
from nrmjax.data.paired import Z95
from nrmjax.data.responses import LETTERS, UNPARSED, Responses
from nrmjax.data.scored import optionless
from nrmjax.errors import InputError, warn
from nrmjax.files.npz import Arrays, as_json, open_npz, write_npz
from nrmjax.files.writing import PathLike
from nrmjax.fitting.accuracy import expected_correct
from nrmjax.fitting.display import fit_html
from nrmjax.fitting.errors.clusters import effective_clusters
from nrmjax.fitting.leaderboard import leaderboard
from nrmjax.fitting.ranks import disputed_pairs, rank_intervals, ranks
from nrmjax.fitting.stored import restore_model, store_model
from nrmjax.model.base import Model
from nrmjax.model.equations import PER_OPTION
from nrmjax.model.fleet.relatives import Kinship
from nrmjax.model.llm_nrm import LLMNRM, tabled
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior

NOT_CONVERGED = "fit did not converge"
FORMAT_VERSION = 3
_UNCERTAINTY = ("theta_covariance", "item_variance", "offset_variance")


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """The result of `fit` or `load`.

    Attributes:
        model: The Equinox module, for `jit`, `vmap` and `grad`.
        responses: What was fitted. A loaded fit holds its probabilities at half precision.
        converged: Whether the fit stopped because it had reached a minimum.
        prior: The prior; None for the paper's recipe.
        theta_covariance: How θ would vary over other items of the same kind; None for the paper's
            recipe, which stops short of a minimum.
        item_variance: The variances of the slopes and the intercepts, given the LLMs.
        offset_variance: With several abilities, the variances of the offsets and of θ + offset.
        settings: How it was made: `model`, `recipe`, `unparsed`, `steps`, `loss`, `version`, …
            `settings["link"]` says how the LLMs are linked, unless they answered the same items.
        notes: The warnings raised while fitting.
        flags: Short cautions for single LLMs, by name.
    """

    model: Model
    responses: Responses
    converged: bool
    prior: Prior | None = None
    theta_covariance: Float[np.ndarray, "llms llms"] | None = None
    item_variance: Float[np.ndarray, "2 items options"] | None = None
    offset_variance: Float[np.ndarray, "2 llms groups"] | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    flags: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)

    @property
    def theta(self) -> Float[np.ndarray, " llms"]:
        """Abilities, in the order of the responses."""
        return np.asarray(self.model.ability(), float)

    def leaderboard(self) -> pd.DataFrame:
        """One row per LLM, best first.

        `theta_low` and `theta_high` bound a 95% interval. `rank_low` to `rank_high` hold the LLM's
        rank with 95% confidence, over all its rivals at once.
        `accuracy` is the mean credit of its answers. `expected_accuracy` is over the whole bank,
        with the model's predictions for the rest.
        """
        self.warn_if_unconverged()
        return self.standings.copy()

    def relatives(self) -> pd.DataFrame:
        """One row per LLM, in the order of the responses.

        `weight` is its share of a vote: about 1 if it has no relative, and 1/n for n copies.
        `family` names the strongest of its close relatives, or itself. `relatives` lists the LLMs
        that share most of its mistakes, each with the correlation of their residuals.
        """
        names, kinship = self.responses.models, self.kinship
        heads = pd.Series(self.theta).groupby(kinship.family).transform("idxmax").to_numpy()
        nearest = (
            "; ".join(f"{names[k]} ({r:.2f})" for k, r in zip(*near, strict=True) if r > 0)
            for near in zip(kinship.nearest, kinship.resemblance, strict=True)
        )
        columns = {"weight": kinship.weight, "family": names[heads], "relatives": list(nearest)}
        return pd.DataFrame({"model": names} | columns)

    def llms(self) -> pd.DataFrame:
        """Each LLM's parameters, in the order of the responses.

        `theta` is followed by the parts of the model that are on: `sharpness` (s),
        `position_bias_A`, … (δ) and `fallback_A`, … (ρ).
        """
        self.warn_if_unconverged()
        columns: dict[str, Any] = {"model": self.responses.models, "theta": self.theta}
        values = self.model.parameters() if isinstance(self.model, LLMNRM) else {}
        if "sharpness" in values:
            columns["sharpness"] = values["sharpness"]
        for name in PER_OPTION:
            for k, column in enumerate(np.transpose(values.get(name, ()))):
                columns[f"{name}_{LETTERS[k]}"] = column
        if not self.converged:
            columns["flags"] = NOT_CONVERGED
        return pd.DataFrame(columns)

    def items(self) -> pd.DataFrame:
        """One row per item, in the order of the responses.

        Two columns describe the key's curve, which is the fleet's mean prediction at each θ.
        `discrimination` is how fast its log-odds rise, at the fleet's mean θ. `difficulty` is
        about the θ at which it reaches one half (Eq. 10), and is blank where it does not rise.
        `a_A`, `c_A`, … are the slopes and intercepts of the options.
        """
        self.warn_if_unconverged()
        data = self.responses
        marked = self.marks()
        columns: dict[str, Any] = {
            "item": data.items,
            "benchmark": data.benchmark,
            "key": np.where(optionless(data), "", np.array(list(LETTERS))[data.key]),
            "n_options": data.n_options,
            "n_llms": marked.counts.sum(0),
            "accuracy": marked.accuracy(0),
        }
        if isinstance(self.model, LLMNRM):
            columns |= tabled(self.model.curve_summary())
            for prefix, values in (("a", self.model.slopes), ("c", self.model.intercepts)):
                for k, column in enumerate(np.asarray(values).T):
                    columns[f"{prefix}_{LETTERS[k]}"] = np.where(k < data.n_options, column, np.nan)
        if not self.converged:
            columns["flags"] = NOT_CONVERGED
        return pd.DataFrame(columns)

    def abilities(self) -> pd.DataFrame:
        """One row per LLM and group of items, for a fit with several abilities.

        `ability` is θ plus `offset`, with a 95% interval. `n_items` counts the LLM's answers in the
        group. `settings["abilities"]["verdict"]` says whether the offsets are worth having.
        """
        model, data = self.model, self.responses
        if not isinstance(model, LLMNRM) or model.offsets is None or self.offset_variance is None:
            raise InputError("This fit has one ability. Fit again with abilities='benchmark'.")
        assert model.design.group is not None
        self.warn_if_unconverged()
        names, offset = self.settings["abilities"]["groups"], np.asarray(model.offsets, float)
        ability, (offset_error, error) = self.theta[:, None] + offset, np.sqrt(self.offset_variance)
        seen = self.observation_rule.observed(data.choice)
        columns = {
            "model": np.repeat(data.models, len(names)),
            "group": np.tile(names, data.n_llms),
            "ability": ability,
            "ability_se": error,
            "ability_low": ability - Z95 * error,
            "ability_high": ability + Z95 * error,
            "offset": offset,
            "offset_se": offset_error,
            "n_items": np.array([np.bincount(model.design.group, row) for row in seen], int),
        }
        table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
        return table if self.converged else table.assign(flags=NOT_CONVERGED)

    def predict(self) -> Float32[np.ndarray, "llms items options"]:
        """Option probabilities for every cell, asked or not, in the order of the responses."""
        data = self.responses
        probs = np.empty((data.n_llms, data.n_items, data.n_options.max()), np.float32)
        for items, block in self.model.prediction_blocks():
            probs[:, items] = block
        return probs

    def save(self, path: PathLike) -> None:
        """Write the fit to one `.npz` file, atomically. `nrmjax.load` opens it."""
        about, parameters = store_model(self.model, self.prior)
        about |= {"converged": self.converged, "notes": self.notes}
        about |= {"settings": dict(self.settings), "flags": dict(self.flags)}
        arrays = archive.to_arrays(vars(self.responses)) | parameters | {"fit": as_json(about)}
        if self.responses.probs is not None:
            arrays["top_option"] = self.responses.choice  # rounding can make ties
        arrays["format_version"] = np.array(FORMAT_VERSION)
        arrays |= {name: getattr(self, name) for name in _UNCERTAINTY}
        write_npz(path, arrays, halved="probs")

    @property
    def effective_size(self) -> float:
        """The number of unrelated LLMs that the fleet counts as."""
        return float(self.weights @ self.observation_rule.observed(self.responses.choice).any(1))

    @functools.cached_property
    def disputed(self) -> Bool[np.ndarray, "llms llms"]:
        """Pairs about which θ and paired accuracy significantly disagree. Neither is ahead."""
        if (covariance := self.theta_covariance) is None:
            return np.zeros((self.responses.n_llms,) * 2, bool)
        return disputed_pairs(self.theta, covariance, self.marks(), self.responses.clusters)

    # What follows serves the rest of the package, and is not public.

    @property
    def observation_rule(self) -> ObservationRule:
        return ObservationRule(
            self.settings.get("unparsed", "omit"), self.settings.get("censored", True)
        )

    def marks(self) -> Marks:
        return marks(self.responses, self.observation_rule.unparsed)

    @property
    def link_summary(self) -> str | None:
        """How the fleet is linked, unless all its LLMs answered the same items."""
        return (self.settings.get("link") or {}).get("summary")

    @property
    def kinship(self) -> Kinship:
        """That of the objective. Where the fit had none, every LLM has one vote."""
        return (
            self.prior.measured.kinship if self.prior else Kinship.unrelated(self.responses.n_llms)
        )

    @property
    def weights(self) -> Float[np.ndarray, " llms"]:
        return self.kinship.weight

    @functools.cached_property
    def rank_range(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.theta_covariance is not None
        units = effective_clusters(self.responses)
        return rank_intervals(self.theta, self.theta_covariance, self.disputed, units)

    @functools.cached_property
    def standings(self) -> pd.DataFrame:
        data, theta, covariance = self.responses, self.theta, self.theta_covariance
        accuracy, count = (
            self.marks().accuracy(),
            self.observation_rule.observed(data.choice).sum(1),
        )
        if covariance is None:
            error = np.full(data.n_llms, np.nan)
            low = high = pd.array(error, dtype="Int64")
        else:
            error, (low, high) = np.sqrt(np.diag(covariance)), self.rank_range
        sharpness = getattr(self.model, "sharpness", None)
        general = [] if self.converged else [NOT_CONVERGED]
        return leaderboard(
            data.models,
            (ranks(theta), low, high),
            theta,
            error,
            accuracy=accuracy,
            expected_accuracy=self.expected_correct.sum(1) / data.n_items,
            sharpness=1.0 if sharpness is None else np.asarray(sharpness, float),
            n_items=count,
            n_unparsed=(data.choice == UNPARSED).sum(1),
            flags=["; ".join(general + self.flags.get(name, [])) for name in data.models],
        )

    @functools.cached_property
    def expected_correct(self) -> Float[np.ndarray, "llms benchmarks"]:
        """Right answers to expect on each benchmark, in the order of `np.unique`."""
        return expected_correct(self.model, self.responses, self.observation_rule)

    def warn_if_unconverged(self) -> None:
        if not self.converged and self.settings.get("recipe") != "paper":
            warn("This fit did not converge, so its numbers may be off. Raise max_steps and refit.")

    def headline(self) -> str:
        data, steps = self.responses, self.settings.get("steps", 0)
        name = self.settings.get("model", type(self.model).__name__)
        if name == "llm-nrm" and isinstance(self.model, LLMNRM):
            name += ", gate open" if self.model.switches.gate else ", gate shut"
        state = f"converged in {steps} steps"
        if self.settings.get("recipe") == "paper":
            whose = "optimiser" if self.settings.get("optimizer") else "Adam"
            state = f"the paper's recipe, {steps:,} {whose} steps, NOT CONVERGED and without errors"
        elif not self.converged:
            state = f"NOT CONVERGED after {steps} steps"
        llms = f"{data.n_llms:,} LLMs"
        if self.weights.sum() < 0.95 * data.n_llms:
            llms += f" (as {self.effective_size:.1f} unrelated ones)"
        return f"{llms} × {data.n_items:,} items; {name}; {state}"

    def _repr_html_(self) -> str:
        return fit_html(
            self.headline(), self.standings, [*filter(None, [self.link_summary]), *self.notes]
        )

    def __repr__(self) -> str:
        return f"Fit({self.headline()})"


def load(path: PathLike) -> Fit:
    """Open a saved fit: a file, or the folder that `nrmjax fit` wrote."""
    path = Path(path) / "fit.npz" if Path(path).is_dir() else path
    with open_npz(path) as arrays:
        if "fit" not in arrays:
            raise InputError("this is not a saved fit. Make one with `nrmjax fit`.")
        arrays.check_version(FORMAT_VERSION)
        try:
            return _read(arrays)
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"its description is malformed ({error}). Fit again.") from None


def _read(arrays: Arrays) -> Fit:
    about = arrays.json("fit")
    data = Responses.from_arrays(**archive.to_fields(arrays), copy=False)
    if "top_option" in arrays:
        top = checks.array("top_option", arrays["top_option"], data.choice.shape)
        data = dataclasses.replace(data, choice=top)
    model, prior = restore_model(about, arrays, data)
    checks.same_shape("theta", model.theta.shape, (data.n_llms,))
    uncertainty: dict[str, Any] = {name: arrays.get(name) for name in _UNCERTAINTY}
    if (covariance := uncertainty["theta_covariance"]) is not None:
        checks.same_shape("theta_covariance", covariance.shape, (data.n_llms,) * 2)
    return Fit(
        model=model,
        responses=data,
        converged=about["converged"],
        prior=prior,
        settings=about["settings"],
        notes=tuple(about["notes"]),
        flags=about["flags"],
        **uncertainty,
    )
