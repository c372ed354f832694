"""What a reader of scores should know about the answers behind them."""

import numpy as np

from nrmjax.data.matching.find import Matched
from nrmjax.data.paired import Z95
from nrmjax.data.responses import UNPARSED
from nrmjax.fitting.cautions import Cautions
from nrmjax.fitting.result import NOT_CONVERGED
from nrmjax.scoring.bank import Bank
from nrmjax.scoring.calibration import MIN_LLMS
from nrmjax.scoring.likelihood import Seen
from nrmjax.scoring.placing import Placement
from nrmjax.scoring.sample import Sample

_FEW_ANSWERS = 20


def find_cautions(
    bank: Bank,
    matched: Matched,
    placed: Placement,
    observation: Seen,
    gaps: dict[str, dict[str, str]],
    sample: Sample | None,
) -> Cautions:
    """`gaps` says how each LLM's protocol differs from the fleet's."""
    data, whole, theta = matched.data, bank.scorer, placed.theta
    found, seen = Cautions(data.models), bank.rule.observed(data.choice)
    count, right = seen.sum(1), data.credit.sum(1)
    fleet = whole.fleet.traits[:, 0] if bank.fleet_names else np.array([-np.inf, np.inf])
    if bank.fleet_names and len(fleet) < MIN_LLMS:
        found.notes.append("The fleet is too small to check intervals on, so they are a guess.")
    if bank.model.offsets is not None:
        found.notes.append("The fit has an ability per group, but new LLMs get θ alone.")
    if not bank.converged:
        found.flags.update({name: [NOT_CONVERGED] for name in data.models.tolist()})
    found.flag(np.isnan(theta), "no responses", "Nothing that it answered can be used.")
    remedy = "estimated_accuracy does not rest on the fleet"
    if sample is None:
        remedy += ": to get it, run the items of `select --rule sample` and give `score --items`"
    short = count < 0.5 * bank.data.n_items
    beyond = (right == 0) | (right == count) | (theta < fleet.min()) | (theta > fleet.max())
    found.flag(
        (count > 0) & beyond,
        "beyond the bank's range",
        "No LLM of the fleet marks such a level, so θ is an extrapolation. After a perfect or "
        "all-wrong run, read it as a bound." + f" {remedy}." * bool((short & beyond).any()),
    )
    found.flag(
        short & ~beyond & (theta + Z95 * np.sqrt(placed.variance) > fleet.max()),
        "may be above the fleet",
        f"If so, expected_accuracy tends to be too low. {remedy}.",
    )
    found.flag(~placed.converged, "score did not converge", "The model fits these answers poorly.")
    found.flag((count > 0) & (count < _FEW_ANSWERS), "few answers", "The interval is approximate.")
    for name, differences in gaps.items():
        advice = (
            f"It differs from the fleet in {'; '.join(differences.values())}. That moves θ by an "
            "amount that the interval does not cover."
        )
        found.flag(data.models == name, "another protocol", advice)
    if "correctness" not in (observation, bank.view.observation):
        binary = np.array([view.observation == "correctness" for view in placed.views])
        vectors = np.array([view.vectors for view in placed.views])
        found.flag(
            binary & (count > 0),
            "right or wrong only",
            "Its answers name no distractor, so it is scored on correctness.",
        )
        found.flag(
            bank.view.vectors & ~vectors & ~binary & (count > 0),
            "choices against probabilities",
            "The scale comes from the fleet's top options, and the interval is wider.",
        )
    if observation != "correctness" and not bank.view.vectors and data.has_probs.any():
        found.notes.append(
            "The bank is one of choices, so probabilities count as their top option."
        )
    unparsed = (data.choice == UNPARSED).sum(1)
    found.flag(
        (unparsed > 0.1 * (data.answered.sum(1) + unparsed)) & (bank.rule.unparsed == "omit"),
        "many unparsed",
        "Over a tenth of its answers are left out, which flatters an LLM that skips hard ones.",
    )
    if sample is not None:
        asked = (seen | (data.choice == UNPARSED))[:, np.isin(matched.index, sample.places)]
        found.flag(
            (count > 0) & (asked.sum(1) < len(sample.places)),
            "sample incomplete",
            f"Some of the sample's {len(sample.places):,} items have no answer. estimated_accuracy "
            "leaves out the parts of the bank that they stand for.",
        )
    shares = whole.sizes / whole.sizes.sum()
    reached = (whole.take(matched.index).by_benchmark(seen) > 0) @ shares
    by_luck = (1 - (1 - shares) ** count[:, None]) @ shares
    found.flag(
        (count > 0) & (reached < 0.55 * by_luck),
        "few benchmarks",
        "The rest of the bank is inferred from them, and the interval allows for that.",
    )
    found.flag(
        np.isin(data.models, bank.fleet_names),
        "in the fleet",
        "If these answers helped to fit the bank, they count twice.",
    )
    return found
