"""`cross_validate`: how well a model predicts answers that it has not seen."""

import warnings
from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, NrmjaxWarning, warn
from nrmjax.fitting.cautions import check_calibratable
from nrmjax.fitting.result import Fit
from nrmjax.fitting.run import fit
from nrmjax.fitting.settings import check_model
from nrmjax.model.base import Model
from nrmjax.model.observation import ObservationRule
from nrmjax.progress import progress_bar

METRICS = ("binary_accuracy", "binary_log_loss", "brier", "option_accuracy", "option_log_loss")
FLOOR = 1e-9  # the least probability that is scored, so that no answer costs more than 20.7


def cross_validate(
    data: Responses,
    model: str | Model | Callable[[Responses], Model | Fit] = "llm-nrm",
    *,
    recipe: Literal["default", "paper"] = "default",
    folds: int = 5,
    seed: int = 0,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The paper's Table 1 for one model: deal the answered cells into folds, and predict each.

    The folds depend only on the responses and the seed, so two models' results are paired.

    Args:
        data: The responses.
        model: A name that `fit` takes; a `Model` of your own, with its starting values; or a
            function of the training responses. The function returns either such a `Model`, which
            is then fitted, or a finished `Fit`. Use it whenever a starting value or a setting
            depends on the answers, so that no test cell informs it.
        recipe: As for `fit`.
        folds: The number of folds.
        seed: Fixes the folds.
        progress: Show a progress bar. By default it shows in terminals and notebooks.

    Returns:
        One row per fold. `binary_accuracy`, `binary_log_loss` and `brier` score the key's
        probability against the answer's credit: a score of 0.7 counts as right 7 times in 10, and
        an unparsed answer as wrong. `option_accuracy` and `option_log_loss` score all options
        against the top one. Where there are probabilities, `cross_entropy` scores them against
        the whole vector. `n_cells` counts the test cells; `converged` is the fit's.
    """
    if isinstance(model, type) or not callable(model):
        check_model(model)
    check_calibratable(data, ObservationRule())
    fold_of, rows = cell_folds(data, folds, seed), []
    with progress_bar(progress) as tick, warnings.catch_warnings():
        warnings.simplefilter("ignore", NrmjaxWarning)
        for fold in range(folds):
            tick("Folds", fold, folds)
            test = fold_of == fold
            train = data.subset(cells=~test)
            made = model if isinstance(model, str | Model) else model(train)
            if not isinstance(made, Fit):
                made = fit(train, model=made, recipe=recipe, progress=False)
            if not _same_matrix(made.responses, data) or marks(made.responses).counts[test].any():
                raise InputError(
                    "The function returned a fit of other responses than those it was given. "
                    "Fit its argument, which has the test cells hidden."
                )
            rows.append(held_out_metrics(made.model, data, test) | {"converged": made.converged})
            recipe = made.settings.get("recipe", recipe)
    table = pd.DataFrame(rows).rename_axis("fold")
    if recipe != "paper" and (failed := sum(not row["converged"] for row in rows)):
        warn(f"{failed} of {folds} fits did not converge: see `converged`.")
    return table


def _same_matrix(a: Responses, b: Responses) -> bool:
    return np.array_equal(a.models, b.models) and np.array_equal(a.items, b.items)


def cell_folds(data: Responses, folds: int, seed: int) -> Int[np.ndarray, "llms items"]:
    """Each answered cell's fold, at random and in equal numbers; -1 elsewhere."""
    answered = marks(data).counts
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= min(answered.sum(), 100):
        raise InputError(f"folds is {folds!r}. Use a whole number from 2 to 100; the paper has 5.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed is {seed!r}. It must be a whole number from 0.")
    fold_of = np.full(answered.shape, -1, np.int8)
    fold_of[answered] = np.random.default_rng(seed).permutation(answered.sum()) % folds
    return fold_of


def binary_log_loss(
    credit: Float[np.ndarray, "*cells"], right: np.ndarray, wrong: np.ndarray
) -> Float[np.ndarray, "*cells"]:
    """Of the probabilities of being right and wrong. Partial credit is partly each."""
    log_right, log_wrong = np.log(np.maximum([right, wrong], FLOOR))
    return -credit * log_right - (1 - credit) * log_wrong


def held_out_metrics(
    model: Model, data: Responses, test: Bool[np.ndarray, "llms items"]
) -> dict[str, float]:
    """Each metric's mean over the test cells that have what it needs; NaN if none does."""
    names = (*METRICS, "cross_entropy") if data.probs is not None else METRICS
    totals = {name: np.zeros(2) for name in names}
    for items, block in model.prediction_blocks():
        llm, item = np.nonzero(test[:, items])
        p = block[llm, item].astype(float)
        y = marks(data, items=items).credit[llm, item].astype(float)
        item = np.arange(data.n_items)[items][item]
        cell, key, choice = np.arange(len(p)), data.key[item], data.choice[llm, item]
        is_key = np.arange(p.shape[1]) == key[:, None]
        right, wrong = p[cell, key], (p * ~is_key).sum(1)
        log_p, chosen = np.log(np.maximum(p, FLOOR)), choice >= 0
        if data.partial is not None:  # a score between 0 and 1 names no option
            chosen &= np.isnan(data.partial[llm, item])
        scores = {
            "binary_accuracy": np.where(right > wrong, y, 1 - y),
            "binary_log_loss": binary_log_loss(y, right, wrong),
            "brier": y * wrong**2 + (1 - y) * right**2,
            "option_accuracy": (p.argmax(1) == choice)[chosen],
            "option_log_loss": -log_p[cell[chosen], choice[chosen]],
        }
        if data.probs is not None:
            entropy = -(data.probs[llm, item] * log_p).sum(1)
            scores["cross_entropy"] = entropy[~np.isnan(entropy)]
        for name, values in scores.items():
            totals[name] += values.sum(), values.size
    means = {name: float(total / n) if n else np.nan for name, (total, n) in totals.items()}
    return means | {"n_cells": int(test.sum())}
