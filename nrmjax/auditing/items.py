"""`audit`: which items of a benchmark are broken."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nrmjax.auditing import flags
from nrmjax.auditing import thresholds as limit
from nrmjax.auditing.duplicates import duplicates, item_text
from nrmjax.auditing.evidence import Evidence
from nrmjax.auditing.survey import check_fit
from nrmjax.data.responses import LETTERS, Responses
from nrmjax.errors import InputError, some, warn
from nrmjax.fitting.result import NOT_CONVERGED, Fit

SUSPECT = "suspect key"
# A flag, its check, and whether that points to a fault: by MMLU-Redux's labels, or as a plain fact.
# The other checks only describe an item, and the summary and the report keep them apart.
_CHECKS = (
    (SUSPECT, flags.suspect_key, True),
    ("two defensible answers", flags.repeated_key, True),
    ("two defensible answers", flags.split_answers, False),
    ("duplicate", duplicates, True),
    ("misfit", flags.misfit, False),
    ("no discrimination", flags.no_discrimination, False),
    ("dead distractors", flags.dead_distractors, False),
    ("saturated", flags.saturated, False),
    ("no answers", flags.no_answers, True),
)
_MAX_TEXT = 4000


class Finding(NamedTuple):
    """The items that one check flags, with its reasons."""

    flag: str
    fault: bool
    reasons: flags.Reasons


class Audit(NamedTuple):
    """`table` is what `audit` returns, less the items' text. `caution` may be empty."""

    evidence: Evidence
    findings: list[Finding]
    table: pd.DataFrame
    caution: str

    def with_text(self) -> pd.DataFrame:
        data = self.evidence.data
        if not data.item_info.keys() & {"question", "options"}:
            return self.table
        texts = [item_text(data, i) for i in self.table.index]
        lists = ("\n".join(map("{}. {}".format, LETTERS, options)) for _, options in texts)
        return self.table.assign(
            question=[shortened(question) for question, _ in texts],
            options=[shortened(text) for text in lists],
        )


def audit(fit: Fit, data: Responses | None = None) -> pd.DataFrame:
    """One row per item, most suspect first. The index is the item's position in the responses.

    `miskey_score` is the log-odds that a strong LLM picks its favourite among the other options
    over the key, from a refit that ignores the key. Above 0, it prefers that option, which is then
    the `suggested_key`. Otherwise nothing is suggested. `flags` names what looks wrong and `reason`
    says why. `decision` is empty, for you to fill in and give to `correct`. Scored items have no
    key, suggestion or score. A warning says if the fleet is too weak for the bank. See
    docs/evidence/audit.md for what a flag is worth.

    Args:
        fit: Supplies the LLMs' abilities.
        data: The responses to audit; by default the fit's own. They may hold other items or keys,
            answered by the fit's LLMs.
    """
    check_fit(fit)
    fit.warn_if_unconverged()
    found = examine(fit, data)
    if found.caution:
        warn(found.caution)
    return found.with_text()


def examine(fit: Fit, data: Responses | None = None) -> Audit:
    data, rows = _aligned(fit, fit.responses if data is None else data)
    seen = Evidence.of(data, fit.theta[rows], fit.weights[rows])
    findings = [Finding(flag, fault, check(seen)) for flag, check, fault in _CHECKS]
    said: list[dict[str, str]] = [{} for _ in range(data.n_items)]
    for finding in findings:
        for i, reason in finding.reasons.items():
            said[i].setdefault(finding.flag, reason)
    general = [] if fit.converged else [NOT_CONVERGED]
    letters, (rival, score) = np.array(list(LETTERS)), seen.rivals
    table = pd.DataFrame(
        {
            "item": data.items,
            "benchmark": data.benchmark,
            "key": np.where(seen.keyed, letters[data.key], ""),
            "suggested_key": np.where(seen.rival_known & (score.round(4) > 0), letters[rival], ""),
            "miskey_score": score.round(4),
            "flags": ["; ".join([*reasons, *general]) for reasons in said],
            "decision": "",
            "reason": [" ".join(reasons.values()) for reasons in said],
            "n_llms": seen.count,
            "accuracy": (seen.right / np.where(seen.count > 0, seen.count, np.nan)).round(4),
        }
    )
    table = table.sort_values("miskey_score", ascending=False, kind="stable")
    return Audit(seen, findings, table, _caution(seen))


def _caution(seen: Evidence) -> str:
    """A wrong key stands out only where strong LLMs nearly always find the right one."""
    score = seen.rivals[1][seen.rival_known]
    if not score.size or (missed := np.mean(score > 0)) < limit.WEAK_FLEET:
        return ""
    return (
        "These LLMs are too weak for the test: a strong one prefers another option to the key on "
        f"{missed:.0%} of the items, so most suspect keys will be hard items. Add stronger LLMs."
    )


def shortened(text: str) -> str:
    """Text that a spreadsheet's cell can hold. A long prompt ends with its question."""
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 4]} […] {text[-3 * _MAX_TEXT // 4 :]}"
    return text.encode("utf-8", "replace").decode().replace("\0", "")


def _aligned(fit: Fit, data: Responses) -> tuple[Responses, np.ndarray]:
    """The responses of the fit's LLMs, and their positions in the fit."""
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
    return data, rows[rows >= 0]
