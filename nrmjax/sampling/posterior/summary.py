"""`posterior_summary`: the verdict on a run, and tables from its draws."""

from typing import Any

import numpy as np
import pandas as pd
from numpyro.infer import MCMC

from nrmjax.data.responses import LETTERS, Responses
from nrmjax.errors import InputError, warn
from nrmjax.fitting.leaderboard import leaderboard
from nrmjax.fitting.ranks import rank_intervals, ranks
from nrmjax.fitting.result import Fit
from nrmjax.sampling.diagnostics import bulk_ess, r_hat
from nrmjax.sampling.posterior import file as posterior_file
from nrmjax.sampling.posterior.check import predictive_check
from nrmjax.sampling.posterior.groups import (
    Datasets,
    item_draws,
    joint_draws,
    raw_theta,
    settings_of,
)
from nrmjax.sampling.posterior.mcmc import mcmc_groups
from nrmjax.sampling.posterior.verdict import item_r_hats, judge

NOT_CONVERGED = "chains did not converge"
NOT_ADJUSTED = "interval not adjusted"
NOT_FOR_RANKING = "plain model: rank by the default"
_ENDS = [0.025, 0.975]


class PosteriorSummary:
    """The result of `posterior_summary`. Its intervals hold the central 95% of the draws.

    Attributes:
        converged: Whether the run passed every check.
        verdict: The checks in plain words, with what to do next, and what this θ means.
        recipe: "default", or "paper" for the plain model.
        probability_weight: ω, the number of choices that a probability vector counted as.
    """

    def __init__(self, groups: Datasets) -> None:
        self.datasets = groups
        self.converged, self.verdict, _ = judge(groups)
        self.recipe, self.probability_weight = map(
            settings_of(groups).get, ("recipe", "probability_weight")
        )

    @property
    def draws(self) -> Any:
        """The named draws, as ArviZ's functions take them, without any pointwise terms."""
        return posterior_file.for_arviz(self.datasets)

    def get_samples(self, most: int | None = None) -> dict[str, np.ndarray]:
        """At most so many draws by name, with the chains joined, as NumPyro's `Predictive` takes.

        They go together: θ is as it was drawn, and a draw whose items were not kept is left out.
        """
        draws = joint_draws(self.datasets, most)
        return {str(name): x.to_numpy().reshape(-1, *x.shape[2:]) for name, x in draws.items()}

    def leaderboard(self) -> pd.DataFrame:
        """One row per LLM, best first, with the columns of `Fit.leaderboard` and two more.

        `theta` and `theta_se` are the mean and standard deviation of the draws, which the default
        posterior adjusts.
        `rank_low` to `rank_high` hold the LLM's rank with 95% confidence, as the fit's do. `r_hat`
        and `ess` are those of θ: the worse of the raw draws' and the adjusted ones'.
        """
        self._remind()
        posterior, facts = self.datasets["posterior"], self.datasets["constant_data"]
        chains = posterior["theta"].to_numpy().astype(float)
        theta = chains.reshape(-1, chains.shape[2])
        raw, disputed = raw_theta(self.datasets), facts["disputed"].to_numpy()
        best, worst = rank_intervals(theta.mean(0), np.cov(theta.T), disputed)
        low, high = np.quantile(theta, _ENDS, axis=0)
        sharpness = 1.0
        if "sharpness" in posterior:
            sharpness = posterior["sharpness"].to_numpy().mean((0, 1), dtype=float)
        general = [] if self.converged else [NOT_CONVERGED]
        if "raw_posterior" not in self.datasets:
            general.append(NOT_FOR_RANKING if self.recipe == "paper" else NOT_ADJUSTED)
        return leaderboard(
            facts["llm"].to_numpy(),
            (ranks(theta.mean(0)), best, worst),
            theta.mean(0),
            theta.std(0, ddof=1),
            theta_low=low,
            theta_high=high,
            **{name: facts[name].to_numpy() for name in ("accuracy", "expected_accuracy")},
            sharpness=sharpness,
            **{name: facts[name].to_numpy() for name in ("n_items", "n_unparsed")},
            r_hat=np.maximum(r_hat(chains), r_hat(raw)),
            ess=np.minimum(bulk_ess(chains), bulk_ess(raw)),
            flags=["; ".join(filter(None, [*general, own])) for own in facts["flags"].values],
        )

    def beats(self) -> pd.DataFrame:
        """The probability that the row's LLM has a higher θ than the column's: `.loc[a, b]`."""
        self._remind()
        draws = self.datasets["posterior"]["theta"]
        theta = draws.to_numpy().reshape(-1, draws.sizes["llm"])
        order = np.argsort(-theta.mean(0, dtype=float), kind="stable")
        theta, names = theta[:, order], draws["llm"].to_numpy()[order]
        ahead = np.array([(column[:, None] > theta).mean(0) for column in theta.T])
        return pd.DataFrame((1 + ahead - ahead.T) / 2, pd.Index(names, name="model"), names)

    def items(self) -> pd.DataFrame:
        """One row per item, in the order of the responses.

        `difficulty`, `discrimination`, `a_A`, `c_A`, … are the posterior means of the columns of
        `Fit.items`; each has an interval in `…_low` and `…_high`. `r_hat` is the item's worst.
        """
        self._remind()
        facts, draws = self.datasets["constant_data"], item_draws(self.datasets)
        means, n_options = self.datasets["item_summary"].sel(statistic="mean"), facts["n_options"]
        columns: dict[str, Any] = {
            "item": facts["item_id"].to_numpy(),
            "benchmark": facts["benchmark"].to_numpy(),
            "key": np.where(facts["scored"], "", np.array(list(LETTERS))[facts["key"].to_numpy()]),
            "n_options": n_options.to_numpy(),
        }

        def add(column: str, name: str, exists: Any = True, **where: int) -> None:
            ends = np.quantile(draws[name].isel(where).to_numpy(), _ENDS, axis=(0, 1))
            for suffix, x in zip(("", "_low", "_high"), (means[name][where], *ends), strict=True):
                columns[column + suffix] = np.where(exists, x, np.nan)

        add("difficulty", "difficulty", means["discrimination"] > 0)
        add("discrimination", "discrimination")
        for prefix, name in (("a", "slopes"), ("c", "intercepts")):
            for k in range(draws.sizes["option"]):
                add(f"{prefix}_{LETTERS[k]}", name, k < n_options, option=k)
        columns["r_hat"] = item_r_hats(self.datasets).max((0, 2))
        if not self.converged:
            columns["flags"] = NOT_CONVERGED
        return pd.DataFrame(columns)

    def predictive_check(self, data: Responses, *, seed: int = 0) -> pd.DataFrame:
        """Set each LLM's answers beside about 200 replicates. `data` is what was sampled.

        There is a row per LLM and `statistic`: `key_share`, the mass that it puts on keys;
        `distractor_fit`, how likely the model finds its distractors; `benchmark_spread`, how far it
        strays from one ability across benchmarks; and `closest_llm`, the highest correlation of its
        residuals with another LLM's. `p_value` is the share of replicates above the `observed`
        value, so values near 0 or 1 show misfit. Past 100,000 cells it uses a sample of the items.
        """
        if not isinstance(data, Responses):
            raise InputError(
                f"Expected the Responses that were sampled, not {type(data).__name__}."
            )
        self._remind()
        return predictive_check(self.datasets, data, seed)

    def _remind(self) -> None:
        if not self.converged:
            warn("These chains did not converge, so their numbers may be off. See the verdict.")

    def __repr__(self) -> str:
        return self.verdict


def posterior_summary(posterior: Any, fit: Fit | Responses | None = None) -> PosteriorSummary:
    """Judge a run, and get its leaderboard, P(A beats B), item intervals and predictive check.

    Args:
        posterior: The result of `sample`; its NetCDF file, or the folder of `posterior.nc`; or,
            with `fit`, a NumPyro `MCMC` that has run a model which calls `numpyro_model`.
        fit: For an `MCMC`: the fit of the same responses, which gives the names, and the scale and
            errors to which θ's draws are adjusted. For the plain model the responses will do.
    """
    if isinstance(posterior, MCMC) or fit is not None:
        return PosteriorSummary(mcmc_groups(posterior, fit))
    return PosteriorSummary(posterior_file.read(posterior))
