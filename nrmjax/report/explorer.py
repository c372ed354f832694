"""The items of the report, flagged ones first. None of this is in the public form."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from nrmjax.auditing.duplicates import item_text
from nrmjax.auditing.items import SUSPECT, Audit, Finding, shortened

MAX_ITEMS = 100_000
_UNSEEN, _STEPS = 255, 250  # shares are kept in a byte


def item_content(audit: Audit, benchmark: Int[np.ndarray, " items"]) -> dict[str, Any]:
    """Values per option are laid end to end. The curves are those behind the score and reasons."""
    seen, urgency = audit.evidence, np.zeros(len(audit.table), int)
    for finding in (finding for finding in audit.findings if finding.fault):
        urgency[list(finding.reasons)] |= 2 if finding.flag == SUSPECT else 1
    places = np.argsort(-np.minimum(urgency, 2)[audit.table.index], kind="stable")
    table = audit.table.iloc[places[:MAX_ITEMS]]
    data, items = seen.data, table.index.to_numpy()
    exists = np.arange(data.n_options.max()) < data.n_options[items, None]
    shares = seen.groups.shares(data.key)[:, :, items].transpose(2, 0, 1)[exists]
    chosen = np.array([np.count_nonzero(data.choice == k, 0) for k in range(exists.shape[1])])
    texts = [item_text(data, i) for i in items] if data.item_info else []
    return {
        "name": table["item"].tolist(),
        "benchmark": benchmark[items],
        "n_options": data.n_options[items],
        "key": data.key[items],
        "keyed": seen.keyed[items],
        "rival": np.where(seen.rival_known, seen.rivals[0], -1)[items],
        "score": table["miskey_score"].to_numpy(),
        "accuracy": table["accuracy"].to_numpy(),
        "n_llms": table["n_llms"].to_numpy(),
        "findings": [_finding(finding, table.index) for finding in audit.findings],
        "chosen": chosen.T[items][exists],
        "slopes": seen.curves.slopes[items][exists],
        "intercepts": seen.curves.intercepts[items][exists],
        "strong": seen.curves.strong - seen.curves.beyond[items],
        "group_theta": seen.groups.theta,
        "observed": np.nan_to_num(_STEPS * shares, nan=_UNSEEN).round(),
        "question": [shortened(question) for question, _ in texts],
        "options": [[shortened(text) for text in options] for _, options in texts],
    }


def _finding(finding: Finding, listed: pd.Index) -> dict[str, Any]:
    """The places of its items in the list, and their reasons, each distinct sentence once."""
    places = listed.get_indexer(np.array(list(finding.reasons), int))
    codes, reasons = pd.factorize(np.array(list(finding.reasons.values()), object)[places >= 0])
    return {"items": places[places >= 0], "reason": codes, "reasons": reasons.tolist()}
