"""`audit`: which items of a benchmark are broken."""

import numpy as np
import pandas as pd

from nrmjax.analysis.auditing import flags as item_flags
from nrmjax.analysis.auditing.duplicates import duplicates, item_text
from nrmjax.analysis.auditing.miskeys import BlindCurves, blind_curves
from nrmjax.analysis.survey import Survey, check_fit, survey
from nrmjax.data.errors import InputError, some, warn
from nrmjax.data.responses import LETTERS, Responses
from nrmjax.results.fit import NOT_CONVERGED, Fit

FLAGS = (
    "suspect key",
    "two defensible answers",
    "duplicate",
    "misfit",
    "no discrimination",
    "dead distractors",
    "saturated",
    "no answers",
)
_MAX_TEXT = 4000


def audit(fit: Fit, data: Responses | None = None) -> pd.DataFrame:
    """One row per item, most suspect first. The index is the item's position in the responses.

    `suggested_key` is the option, other than the key, that a strong LLM likes best, and
    `miskey_score` is its log-odds against the key, from a refit that ignores the key. Above 0,
    a strong LLM prefers the suggestion; below, the suggestion means little. `flags` names what
    looks wrong and `reason` says why. `decision` is empty, for you to fill in and give to
    `correct`. See docs/audit.md for what a flag is worth.

    Args:
        fit: Supplies the LLMs' abilities.
        data: The responses to audit; by default the fit's own. They may hold other items or keys,
            answered by the fit's LLMs. Misfit is judged on the fit's own items alone.
    """
    check_fit(fit)
    fit.warn_if_unconverged()
    data, theta = _aligned(fit, fit.responses if data is None else data)
    table = audit_table(fit, data, theta, blind_curves(data, theta), survey(fit))
    if data.item_info.keys() & {"question", "options"}:
        texts = [item_text(data, i) for i in table.index]
        table["question"] = [shortened(question) for question, _ in texts]
        table["options"] = [
            shortened("\n".join(f"{LETTERS[k]}. {text}" for k, text in enumerate(options)))
            for _, options in texts
        ]
    return table


def audit_table(
    fit: Fit, data: Responses, theta: np.ndarray, curves: BlindCurves, found: Survey
) -> pd.DataFrame:
    seen = item_flags.Evidence.of(data, theta, curves)
    checks = (
        item_flags.suspect_key(seen),
        item_flags.two_answers(seen),
        duplicates(data, theta, curves),
        _moved(item_flags.misfit(fit.responses, found), fit.responses, data),
        item_flags.no_discrimination(seen),
        item_flags.dead_distractors(seen),
        item_flags.saturated(seen),
        dict.fromkeys(np.flatnonzero(seen.count == 0).tolist(), "No LLM answered it."),
    )
    flags: list[list[str]] = [[] for _ in range(data.n_items)]
    reasons: list[list[str]] = [[] for _ in range(data.n_items)]
    for name, check in zip(FLAGS, checks, strict=True):
        for i, reason in check.items():
            flags[i].append(name)
            reasons[i].append(reason)
    general = [] if fit.converged else [NOT_CONVERGED]
    letters, (rival, score) = np.array(list(LETTERS)), curves.rivals(data.key)
    table = pd.DataFrame(
        {
            "item": data.items,
            "benchmark": data.benchmark,
            "key": letters[data.key],
            "suggested_key": np.where(seen.rival_known, letters[rival], ""),
            "miskey_score": np.where(seen.count > 0, score.round(4), np.nan),
            "flags": ["; ".join(names + general) for names in flags],
            "decision": "",
            "reason": [" ".join(sentences) for sentences in reasons],
            "n_llms": seen.count,
            "accuracy": (seen.right / np.where(seen.count > 0, seen.count, np.nan)).round(4),
        }
    )
    return table.sort_values("miskey_score", ascending=False, kind="stable")


def shortened(text: str) -> str:
    """Text that a spreadsheet's cell can hold. A long prompt ends with its question."""
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 4]} […] {text[-3 * _MAX_TEXT // 4 :]}"
    return text.encode("utf-8", "replace").decode().replace("\0", "")


def _aligned(fit: Fit, data: Responses) -> tuple[Responses, np.ndarray]:
    """The responses of the fit's LLMs, and their abilities."""
    if not isinstance(data, Responses):
        raise InputError(f"Expected Responses, not {type(data).__name__}. Use nrmjax.read.")
    rows = pd.Index(fit.responses.models).get_indexer(data.models)
    if (rows < 0).all():
        raise InputError(
            f"None of these LLMs is in the fit: {some(data.models)}. Fit these responses first."
        )
    if (rows < 0).any():
        warn(f"Left out of the audit, as the fit lacks them: {some(data.models[rows < 0])}.")
        data = data.subset(llms=rows >= 0)
    return data, fit.theta[rows[rows >= 0]]


def _moved(reasons: item_flags.Reasons, source: Responses, target: Responses) -> item_flags.Reasons:
    """Reasons about the source's items, at the positions of the same items in the target."""
    if source is target:
        return reasons

    def identity(data: Responses, i: int) -> tuple:
        return data.benchmark[i], data.items[i], data.key[i], data.n_options[i]

    known = {identity(source, i): reason for i, reason in reasons.items()}
    places = ((i, identity(target, i)) for i in range(target.n_items))
    return {i: known[name] for i, name in places if name in known}
