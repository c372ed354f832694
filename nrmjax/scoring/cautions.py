"""What a reader of scores should know about the answers behind them."""

from typing import TYPE_CHECKING

import numpy as np

from nrmjax.data.responses import UNPARSED
from nrmjax.results.fit import NOT_CONVERGED
from nrmjax.scoring.calibration import MIN_LLMS
from nrmjax.scoring.terms import Seen, View

if TYPE_CHECKING:
    from nrmjax.scoring.scores import Scored

BEYOND = "beyond the bank's range"
_FEW_ANSWERS = 20


def find_cautions(
    scored: "Scored", views: list[View], observation: Seen, gaps: dict[str, list[str]]
) -> None:
    """Fill in `scored.cautions`. `gaps` says how each LLM's protocol differs from the fleet's."""
    bank, data, found, whole = (
        scored.bank,
        scored.matched.data,
        scored.cautions,
        scored.bank._reference,
    )
    seen = np.array([sheet.amount > 0 for sheet in scored.sheets])
    count, right = seen.sum(1), (data.correct & seen).sum(1)
    theta = np.array([np.nan if p is None else p.theta for p in scored.placed])
    low, high = whole.span
    if 0 < len(whole.traits) < MIN_LLMS:
        found.notes.append("The fleet is too small to check intervals on, so they are a guess.")
    if bank.model.offsets is not None:
        found.notes.append("The fit has an ability per group, but new LLMs get θ alone.")
    if not bank._converged:
        found.flags.update({name: [NOT_CONVERGED] for name in data.models.tolist()})
    found.flag(np.isnan(theta), "no responses", "Nothing that it answered can be used.")
    found.flag(
        (count > 0) & ((right == 0) | (right == count) | (theta < low) | (theta > high)),
        BEYOND,
        "No item or LLM of the bank marks such a level, so θ is an extrapolation. After a "
        "perfect or all-wrong run, read it as a bound.",
    )
    found.flag(
        np.array([p is not None and not p.raw.converged for p in scored.placed]),
        "score did not converge",
        "The model describes these answers poorly.",
    )
    found.flag((count > 0) & (count < _FEW_ANSWERS), "few answers", "The interval is approximate.")
    for name, differences in gaps.items():
        advice = (
            f"It differs from the fleet in {'; '.join(differences)}. That moves θ by an amount "
            "that the interval does not cover."
        )
        found.flag(data.models == name, "another protocol", advice)
    vectors, has_probs = np.array([view.vectors for view in views]), data.has_probs.any(1)
    if observation != "correctness":
        binary = np.array([view.observation == "correctness" for view in views])
        found.flag(
            binary & (count > 0) & (whole.view.observation != "correctness"),
            "right or wrong only",
            "Its answers name no distractor, so it is scored on correctness.",
        )
        found.flag(
            whole.view.vectors & ~vectors & ~binary & (count > 0),
            "choices against probabilities",
            "The scale comes from the fleet's top options, and the interval is wider.",
        )
        if not whole.view.vectors and has_probs.any():
            found.notes.append(
                "The bank is one of choices, so probabilities count as their top option."
            )
    unparsed = (data.choice == UNPARSED).sum(1)
    found.flag(
        (unparsed > 0.1 * (data.answered.sum(1) + unparsed)) & (bank._reading.unparsed == "omit"),
        "many unparsed",
        "Over a tenth of its answers are left out, which flatters an LLM that skips hard ones.",
    )
    group, shares = whole.facts.group[scored.matched.index], whole.shares
    reached = np.array([shares[np.unique(group[row])].sum() for row in seen])
    by_luck = np.array([shares @ (1 - (1 - shares) ** n) for n in count])
    found.flag(
        (count > 0) & (reached < 0.55 * by_luck),
        "few benchmarks",
        "The rest of the bank is inferred from them, and the interval allows for that.",
    )
    if bank._board is not None and (known := np.isin(data.models, bank._data.models)).any():
        found.flag(
            known, "in the fleet", "If these answers helped to fit the bank, they count twice."
        )
