"""What is compared with the ratings: one value for each LLM, or many replicates of it."""

import functools
import re
from typing import Any

import jax
import numpy as np
import pandas as pd

from nrmjax.data import checks
from nrmjax.errors import InputError, warn
from nrmjax.fitting.mode import find_mode
from nrmjax.fitting.result import Fit
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.progress import progress_bar

# The columns of a leaderboard that are not `theta`, `accuracy` or the user's own.
_BESIDE = re.compile(
    r"rank|(rank|theta|n)_.*|(expected|estimated)_accuracy.*|sharpness|r_hat|ess|flags|new"
)
_REFITTED_ANSWERS, _MOST_REFITS = 1_000_000, 8  # in one call to the device


def measurements(scores: Any) -> dict[str, pd.DataFrame]:
    """Each measurement, with a row per replicate and a column per LLM."""
    if isinstance(scores, Fit):
        scores = scores.leaderboard()
    if isinstance(scores, dict):
        if not all(map(np.isscalar, scores.values())):
            return {str(label): _replicates(str(label), x) for label, x in scores.items()}
        scores = pd.Series(scores)
    if isinstance(scores, pd.Series):
        scores = scores.to_frame("score" if scores.name is None else scores.name)
    if isinstance(scores, pd.DataFrame) and not scores.empty:
        scores = scores.set_index("model") if "model" in scores else scores
        if "rank" in scores and "theta" in scores:
            numeric = scores.select_dtypes("number")
            scores = numeric[[name for name in numeric if not _BESIDE.fullmatch(str(name))]]
        checks.distinct("measurements", [str(column) for column in scores])
        return {str(label): _replicates(str(label), x) for label, x in scores.items()}
    found = {"theta": _replicates("theta", scores)}
    if "accuracy" in (facts := getattr(scores, "constant_data", ())):
        found["accuracy"] = _replicates("accuracy", facts["accuracy"].to_series())  # pyright: ignore
    return found


def _replicates(label: str, given: Any) -> pd.DataFrame:
    if isinstance(given, pd.Series):
        given = given.to_frame().T
    elif not isinstance(given, pd.DataFrame):
        given = _draws(getattr(given, "posterior", given))
    checks.distinct("LLMs", names := [str(name) for name in given])
    return pd.DataFrame(numbers(f"scores[{label!r}]", given), columns=pd.Index(names))


def numbers(what: str, table: Any) -> np.ndarray:
    try:
        return table.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise InputError(f"{what} must hold numbers, labelled with the LLMs' names.") from None


def _draws(posterior: Any) -> pd.DataFrame:
    from numpyro.diagnostics import split_gelman_rubin

    if not hasattr(posterior, "dims"):
        raise InputError(
            "scores must be a fit, a Series or DataFrame indexed by name, or posterior draws of θ."
        )
    theta = getattr(posterior, "data_vars", {}).get("theta", posterior)
    if not hasattr(theta, "dtype") or set(theta.dims) != {"chain", "draw", "llm"}:
        raise InputError("The posterior needs a variable `theta` with dims chain, draw and llm.")
    draws = np.asarray(theta.transpose("chain", "draw", "llm"), float)
    if draws.size == 0:
        raise InputError("The posterior has no draws. Sample again.")
    if draws.shape[1] >= 4:
        with np.errstate(all="ignore"):
            r_hat = np.fmax.reduce(split_gelman_rubin(draws))
        if r_hat > 1.1:
            warn(f"The chains have not mixed (R-hat of θ up to {r_hat:.2f}): do not rely on this.")
    return pd.DataFrame(draws.reshape(-1, draws.shape[2]), columns=theta["llm"].values)


def over_items(fit: Any, count: int, seed: int) -> dict[str, pd.DataFrame]:
    """θ and accuracy under the same random weights on the items: Rubin's Bayesian bootstrap.

    The items of a cluster share a weight. No weight is 0, so no LLM loses all its answers.
    """
    if not (isinstance(fit, Fit) and isinstance(fit.model, LLMNRM) and fit.prior):
        raise InputError("Resampling the items needs a default fit of the LLM-NRM. Give fit.npz.")
    if not 10 <= count <= 10_000:
        raise InputError(f"{count:,} resamples of the items is out of range. Use 10 to 10,000.")
    data, (credit, counts), rng = fit.responses, fit.marks(), np.random.default_rng([seed, 1])
    size = int(np.clip(_REFITTED_ANSWERS // data.choice.size, 1, _MOST_REFITS))
    refit, clusters = (
        jax.vmap(functools.partial(find_mode, fit.model, data, fit.prior)),
        data.clusters,
    )
    batches = []
    with progress_bar(None) as tick:
        for done in range(0, count, size):
            tick("Refitting", done, count)
            weights = rng.exponential(size=(size, clusters.max() + 1)).astype("f4")[:, clusters]
            weights /= weights.mean(1, keepdims=True)
            models, converged = refit(weights)
            answers = np.where(counts.any(1), weights @ counts.T, np.nan)
            batches.append((models.theta, weights @ credit.T / answers, converged))
    theta, accuracy, converged = (np.concatenate(x)[:count] for x in zip(*batches, strict=True))
    if failed := np.count_nonzero(~converged):
        warn(f"{failed} of {count} refits did not converge, so the intervals may be too narrow.")
    tables = {"theta": theta, "accuracy": accuracy}
    return {name: pd.DataFrame(x, columns=data.models) for name, x in tables.items()}
