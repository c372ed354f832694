"""What the report shows, as plain values and arrays. LLMs are in the leaderboard's order."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd

import nrmjax
from nrmjax.analysis.auditing.duplicates import item_text
from nrmjax.analysis.auditing.items import FLAGS, audit_table, shortened
from nrmjax.analysis.auditing.miskeys import blind_curves
from nrmjax.analysis.breakdown import Breakdown, breakdown
from nrmjax.analysis.measurement import Reliability, assess, dimension_grade, nominal_model
from nrmjax.analysis.profiling import profile_table
from nrmjax.analysis.survey import Survey, survey
from nrmjax.data.responses import LETTERS, UNPARSED, WRONG
from nrmjax.models.llm_nrm import LLMNRM
from nrmjax.results.fit import NOT_CONVERGED, Fit
from nrmjax.results.ranks import Z95

MAX_ITEMS, MAX_BENCHMARKS = 100_000, 200
_SETTINGS = ("model", "recipe", "unparsed", "tolerance", "steps", "loss", "corrections", "version")
_BOARD = ("rank", "rank_low", "rank_high", "theta", "theta_low", "theta_high", "accuracy")
_BOARD += ("expected_accuracy", "n_items", "n_unparsed")


def content(fit: Fit, *, public: bool) -> dict[str, Any]:
    data, found = fit.responses, survey(fit)
    order = pd.Index(data.models).get_indexer(fit.standings["model"].to_numpy())
    results, curves = breakdown(fit, found), blind_curves(data, fit.theta)
    model = nominal_model(fit, curves)
    bank = assess(fit, found, results, model)
    table = audit_table(fit, data, fit.theta, curves, found)
    flagged = {name: table["flags"].str.contains(name, regex=False).to_numpy() for name in FLAGS}
    return {
        "headline": fit.headline(),
        "converged": bool(fit.converged),
        "refitted": model is not fit.model,
        "n_items": data.n_items,
        "llms": _llms(fit, found, results, order),
        "abilities": _abilities(fit, order),
        "bank": {
            "reliability": _finite(bank.reliability),
            "second_dimension": _finite(bank.second_dimension),
            "verdict": ("Yes", "Mostly", "No")[dimension_grade(bank.second_dimension)],
            "range": bank.measured_range,
            "findings": bank.findings,
            **{name: values.to_numpy() for name, values in bank.information.items()},
        },
        "benchmarks": _benchmarks(results, bank, order, table.index.to_numpy(), flagged),
        "flags": {name: int(which.sum()) for name, which in flagged.items()},
        "items": None if public else _items(fit, found, results, model, table, flagged),
        "notes": _notes(fit, public),
        "coverage": _coverage(fit),
        "settings": _settings(fit),
        "version": nrmjax.__version__,
    }


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _llms(fit: Fit, found: Survey, results: Breakdown, order: np.ndarray) -> dict[str, Any]:
    board, (table, words) = fit.standings, profile_table(fit, found, results)
    bias = table.filter(regex="^bias_").to_numpy(float)[order]
    flags = [[flag for flag in text.split("; ") if flag] for text in board["flags"]]
    for names, aberrant in zip(flags, table["aberrant"].to_numpy()[order], strict=True):
        names[:] = [name for name in names if name != NOT_CONVERGED]  # the banner says that
        names += ["unusual pattern"] if aberrant else []
    return {
        "name": board["model"].tolist(),
        **{name: board[name].astype(float).to_numpy() for name in _BOARD},
        "flags": flags,
        "words": [words[j] for j in order],
        "bias": bias,
        "leans": ((table["favours"] != "") | (table["avoids"] != "")).to_numpy()[order],
        "tied": _ties(fit, order),
    }


def _ties(fit: Fit, order: np.ndarray) -> np.ndarray | None:
    """One row of bits per LLM: the others that a paired test cannot tell from it."""
    if (covariance := fit.theta_covariance) is None:
        return None
    theta, variance = fit.theta[order], np.diag(covariance)[order]
    rows = []
    for at, j in enumerate(order):
        error = np.sqrt(np.maximum(variance + variance[at] - 2 * covariance[j, order], 0))
        rows.append(np.packbits(np.abs(theta - theta[at]) <= Z95 * error + 1e-4))
    return np.stack(rows)


def _abilities(fit: Any, order: np.ndarray) -> dict[str, Any] | None:
    if getattr(fit.model, "offsets", None) is None:
        return None
    table = fit.abilities()
    groups = table.groupby("group")["n_items"].sum().nlargest(MAX_BENCHMARKS).index.sort_values()
    wide = table.set_index(["model", "group"]).reindex(
        pd.MultiIndex.from_product([fit.responses.models[order], groups])
    )
    names = ("ability", "ability_low", "ability_high")
    return {
        "groups": [str(group) for group in groups],
        "verdict": fit.settings.get("abilities", {}).get("verdict", ""),
        **{name: wide[name].to_numpy(float) for name in names},
    }


def _benchmarks(
    results: Breakdown,
    bank: Reliability,
    order: np.ndarray,
    items: np.ndarray,
    flagged: dict[str, np.ndarray],
) -> dict[str, Any]:
    table, size = bank.benchmarks, len(results.benchmarks)
    shown = np.sort(np.argsort(-table["n_items"].to_numpy(), kind="stable")[:MAX_BENCHMARKS])
    cells = ("count", "accuracy", "predicted", "z", "surprise")
    return {
        "name": results.benchmarks.tolist(),
        **{name: table[name].to_numpy() for name in ("n_items", "accuracy", "reliability")},
        "suspect": np.bincount(results.group[items], flagged["suspect key"], size),
        "saturated": np.bincount(results.group[items], flagged["saturated"], size),
        "shown": shown,
        "cells": {name: getattr(results, name)[np.ix_(order, shown)] for name in cells},
    }


def _items(
    fit: Fit,
    found: Survey,
    results: Breakdown,
    model: LLMNRM,
    table: pd.DataFrame,
    flagged: dict[str, np.ndarray],
) -> dict[str, Any]:
    """The explorer's items, most suspect first. Values per option are laid end to end."""
    data, table = fit.responses, table.iloc[:MAX_ITEMS]
    items = table.index.to_numpy()
    exists = np.arange(data.n_options.max()) < data.n_options[items, None]
    shares = found.shares(data.key)[:, :, items].transpose(2, 0, 1)[exists]
    codes, reasons = pd.factorize(table["reason"])
    texts = [item_text(data, i) for i in items] if data.item_info else []
    own = model is fit.model
    return {
        "name": table["item"].tolist(),
        "benchmark": results.group[items],
        "n_options": data.n_options[items].astype(np.uint8),
        "key": data.key[items].astype(np.uint8),
        "suggested": pd.Index(list(LETTERS)).get_indexer(table["suggested_key"].to_numpy()),
        "score": table["miskey_score"].to_numpy(),
        "accuracy": table["accuracy"].to_numpy(),
        "n_llms": table["n_llms"].to_numpy(),
        "difficulty": np.asarray(model.difficulty())[items] if own else None,
        "discrimination": np.asarray(model.discrimination())[items] if own else None,
        "flags": np.packbits(np.stack(list(flagged.values()), 1)[:MAX_ITEMS], 1, "little"),
        "reason": codes,
        "reasons": reasons.tolist(),
        "slopes": np.asarray(model.slopes)[items][exists],
        "intercepts": np.asarray(model.intercepts)[items][exists],
        "group_theta": found.group_theta,
        "observed": np.nan_to_num(250 * shares, nan=255).round().astype(np.uint8),
        "question": [shortened(question) for question, _ in texts],
        "options": [[shortened(text) for text in options] for _, options in texts],
    }


def _notes(fit: Fit, public: bool) -> list[str]:
    """An item's id may be its question, so the public form drops the notes that quote one."""
    notes = [note for note in fit.notes if note != fit.settings.get("anchor", {}).get("summary")]
    if not public:
        return notes
    ids = [repr(name) for name in set(fit.responses.items.tolist()) - set(fit.responses.models)]
    return [
        "A note that names items is left out of the public form."
        if any(name in note for name in ids)
        else note
        for note in notes
    ]


def _coverage(fit: Fit) -> dict[str, str]:
    data = fit.responses
    answered, vectors = int(data.answered.sum()), int(data.has_probs.sum())
    graded, unparsed = (int((data.choice == code).sum()) for code in (WRONG, UNPARSED))
    counts = {
        "Answered": answered,
        "As probabilities": vectors,
        "Known only as wrong": graded,
        "Unparsed": unparsed,
        "Never asked": data.choice.size - answered - unparsed,
    }
    low, high = data.n_options.min(), data.n_options.max()
    return {
        "Cells": f"{data.n_llms:,} LLMs × {data.n_items:,} items",
        **{name: f"{n:,} ({n / data.choice.size:.1%})" for name, n in counts.items() if n},
        "Options": f"{low}" if low == high else f"{low} to {high}",
    }


def _settings(fit: Fit) -> dict[str, str]:
    values = {"converged": "yes" if fit.converged else "NO"}
    values |= {name: fit.settings[name] for name in _SETTINGS if name in fit.settings}
    if isinstance(fit.model, LLMNRM):
        values["gate"] = "open" if fit.model.switches.gate else "shut"
    if anchor := fit.settings.get("anchor"):
        values["scale"] = anchor["summary"]
    if dataclasses.is_dataclass(fit.prior):
        prior = {k: v for k, v in vars(fit.prior).items() if isinstance(v, float)}
        values["prior"] = ", ".join(f"{name} {value:.3g}" for name, value in prior.items())
    return {k: f"{v:.6g}" if isinstance(v, float) else str(v) for k, v in values.items()}
