"""What the report shows, as plain values and arrays. LLMs are in the leaderboard's order."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd

import nrmjax
from nrmjax.auditing import thresholds as limit
from nrmjax.auditing.breakdown import Breakdown, breakdown
from nrmjax.auditing.items import SUSPECT, Audit, examine
from nrmjax.auditing.letters import Pile, piles
from nrmjax.auditing.measurement import Reliability, assess, nominal_model
from nrmjax.auditing.profiling import profile_table
from nrmjax.auditing.survey import Survey, survey
from nrmjax.compute.devices import submit
from nrmjax.data.credit import marks
from nrmjax.data.responses import UNPARSED, WRONG
from nrmjax.fitting.errors.bootstrap import FIRM_TETHER
from nrmjax.fitting.result import NOT_CONVERGED, Fit
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.report.explorer import item_content
from nrmjax.report.overlap import overlap_content
from nrmjax.report.pairs import pair_content

MAX_BENCHMARKS = 200
_SETTINGS = ("model", "recipe", "tether", "unparsed", "tolerance", "steps", "loss", "corrections")
_BOARD = ("rank", "rank_low", "rank_high", "theta", "theta_low", "theta_high", "accuracy")
_BOARD += ("expected_accuracy", "n_items", "n_unparsed")
# What each of an LLM's flags says of it.
_MEANINGS = {
    "unusual pattern": "misses easy items and gets hard ones right more often than LLMs of like "
    "ability do. It may be guessing or remembering, or its replies may have been misread.",
    "at chance": "is right about as often as guessing would be, or less. Its prompt may be at "
    "fault, its replies may have been misread, or its items may be very hard.",
    "always right": "made no mistake, so the test cannot show how good it is. It may have seen the "
    "answers.",
    "few answers": "answered too few items to be placed with any precision.",
    "no responses": "gave no answer, so its place means nothing.",
    "items chosen by other answers": "seems to have been given only items that other LLMs failed, "
    "or only those that they passed. Such items cannot place it.",
    "θ and accuracy disagree": "is put above some LLM by θ and below it by accuracy, or the other "
    "way round. Take neither of the two as ahead.",
    "drifted": "has moved further than luck explains since the earlier fit whose scale is kept.",
}
_GATE = {
    True: "open: on items too hard for it, an LLM may fall back on favourite positions",
    False: "shut: the fit has no fallback on favourite positions",
}


def content(fit: Fit, *, public: bool) -> dict[str, Any]:
    data, examined = fit.responses, submit(examine, fit)
    order = pd.Index(data.models).get_indexer(fit.standings["model"].to_numpy())
    pairs, found = pair_content(fit, order, public=public), survey(fit)
    results, audit = breakdown(fit, found), examined.result()
    model = nominal_model(fit, audit.evidence.curves)
    bank = assess(fit, found, results, model)
    return {
        "converged": bool(fit.converged),
        "tethered": fit.settings.get("tether", 0) >= FIRM_TETHER,
        "refitted": model is not fit.model,
        "n_items": data.n_items,
        "n_answered": int(found.seen.any(0).sum()),
        "n_keyed": int(audit.evidence.keyed.sum()),
        "few_answers": limit.FEW_FOR_A_CELL,
        "few_to_doubt": limit.FEW_ANSWERS,
        "llms": _llms(fit, found, results, order, public),
        "meanings": _MEANINGS,
        "overlap": overlap_content(fit.marks(), order, results.group),
        "link": fit.link_summary,
        **_first_two(fit, order, audit),
        "pairs": pairs,
        "abilities": _abilities(fit, order),
        "bank": {
            "reliability": _finite(bank.reliability),
            "second_dimension": _finite(bank.second_dimension),
            "findings": bank.findings,
            **{name: values.to_numpy() for name, values in bank.information.items()},
        },
        "benchmarks": _benchmarks(results, bank, order, audit),
        "flags": [
            {"name": flag, "fault": fault, "count": len(reasons)}
            for flag, fault, reasons in audit.findings
        ],
        "weak_fleet": audit.caution,
        "items": None if public else item_content(audit, results.group),
        "notes": _notes(fit, public),
        "coverage": _coverage(fit, audit),
        "settings": _settings(fit),
        "version": nrmjax.__version__,
    }


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _llms(
    fit: Fit, found: Survey, results: Breakdown, order: np.ndarray, public: bool
) -> dict[str, Any]:
    board, (table, words) = fit.standings, profile_table(fit, found, results)
    bias = table.filter(regex="^bias_").to_numpy(float)[order]
    flags = [[flag for flag in text.split("; ") if flag] for text in board["flags"]]
    for names, aberrant in zip(flags, table["aberrant"].to_numpy()[order], strict=True):
        names[:] = [name for name in names if name != NOT_CONVERGED]  # the opening says that
        names += ["unusual pattern"] if aberrant else []
    for said, found_piles in zip(words, piles(fit.responses, results.group), strict=True):
        said |= {"Letters": _piled(found_piles, results, public)} if found_piles else {}
    return {
        "name": board["model"].tolist(),
        **{name: board[name].astype(float).to_numpy() for name in _BOARD},
        "flags": flags,
        "words": [words[j] for j in order],
        "bias": bias,
        "leans": ((table["favours"] != "") | (table["avoids"] != "")).to_numpy()[order],
        "weight": fit.weights[order],
        "family": fit.kinship.family[order],
    }


def _piled(found: list[Pile], results: Breakdown, public: bool) -> str:
    """A typical LLM's letters follow the keys, so the public form gives no figure for them."""
    (benchmark, letters, share, usual), more = found[0], len(found) - 1
    return (f"On {results.benchmarks[benchmark]}, " if len(results.benchmarks) > 1 else "") + (
        f"{share:.0%} of its answers are {' or '.join(letters)}, "
        + (
            "far more than a typical LLM's."
            if public
            else f"against {usual:.0%} for a typical LLM."
        )
        + f" Its answers pile up on {more:,} more benchmark{'s' * (more > 1)} too." * bool(more)
    )


def _first_two(fit: Fit, order: np.ndarray, audit: Audit) -> dict[str, Any]:
    """Where the first two LLMs meet, and the lead in accuracy without the suspect keys."""
    credit, seen = marks(fit.responses.subset(llms=order[:2]), fit.observation_rule.unparsed)
    both = seen.all(0)
    met = np.unique(fit.responses.benchmark[both]).tolist()
    both[list(audit.findings[0].reasons)] = False
    lead = float((credit[0] - credit[1])[both].sum() / max(both.sum(), 1))
    return {"met_on": met, "lead_unsuspected": lead}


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
    results: Breakdown, bank: Reliability, order: np.ndarray, audit: Audit
) -> dict[str, Any]:
    table, size = bank.benchmarks, len(results.benchmarks)
    shown = np.sort(np.argsort(-table["n_items"].to_numpy(), kind="stable")[:MAX_BENCHMARKS])
    cells = ("count", "accuracy", "predicted", "z", "surprise")
    flagged = {finding.flag: results.group[list(finding.reasons)] for finding in audit.findings}
    return {
        "name": results.benchmarks.tolist(),
        **{name: table[name].to_numpy() for name in ("n_items", "accuracy", "reliability")},
        "n_answered": np.bincount(results.group, audit.evidence.count > 0),
        "keyed": np.bincount(results.group, audit.evidence.keyed),
        "suspect": np.bincount(flagged[SUSPECT], minlength=size),
        "saturated": np.bincount(flagged["saturated"], minlength=size),
        "shown": shown,
        "cells": {name: getattr(results, name)[np.ix_(order, shown)] for name in cells},
    }


def _notes(fit: Fit, public: bool) -> list[str]:
    """An item's id may be its question, so the public form drops the notes that quote one."""
    notes = [note for note in fit.notes if note != fit.settings.get("anchor", {}).get("summary")]
    if not public:
        return notes
    ids = [repr(name) for name in set(fit.responses.items.tolist()) - set(fit.responses.models)]
    return [note for note in notes if not any(name in note for name in ids)]


def _coverage(fit: Fit, audit: Audit) -> dict[str, str]:
    data = fit.responses
    answered, vectors = int(data.answered.sum()), int(data.has_probs.sum())
    graded, unparsed = (int((data.choice == code).sum()) for code in (WRONG, UNPARSED))
    counts = {
        "Answered": answered,
        "As probabilities": vectors,
        "Known only as wrong": graded,
        "Unparsed: no answer could be read from the reply": unparsed,
        "Missing: not asked, failed, or not in the logs": data.choice.size - answered - unparsed,
    }
    widths = np.unique(data.n_options[keyed := audit.evidence.keyed]).tolist()
    kinds = {
        "Options": " to ".join(map(str, sorted({*widths[:1], *widths[-1:]}))),
        "Scored, without options": "" if keyed.all() else f"{(~keyed).sum():,} items",
    }
    return {
        "Possible answers": f"{data.n_llms:,} LLMs × {data.n_items:,} items",
        **{name: f"{n:,} ({n / data.choice.size:.1%})" for name, n in counts.items() if n},
        **{name: text for name, text in kinds.items() if text},
    }


def _settings(fit: Fit) -> dict[str, str]:
    values = {"converged": "yes" if fit.converged else "NO"}
    values |= {name: fit.settings[name] for name in (*_SETTINGS, "version") if name in fit.settings}
    if isinstance(fit.model, LLMNRM):
        values["gate"] = _GATE[fit.model.switches.gate]
    if anchor := fit.settings.get("anchor"):
        values["scale"] = anchor["summary"]
    if dataclasses.is_dataclass(fit.prior):
        prior = {k: v for k, v in vars(fit.prior).items() if isinstance(v, float)}
        values["prior"] = ", ".join(f"{name} {value:.3g}" for name, value in prior.items())
    return {k: f"{v:.6g}" if isinstance(v, float) else str(v) for k, v in values.items()}
