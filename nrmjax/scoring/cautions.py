"""What a reader of scores should know about the answers behind them."""

import numpy as np
import pandas as pd

from nrmjax.data.credit import marks
from nrmjax.data.matching.find import Matched
from nrmjax.data.matching.members import find_members
from nrmjax.data.responses import LETTERS, UNPARSED
from nrmjax.data.scored import optionless
from nrmjax.errors import some
from nrmjax.fitting.cautions import Cautions
from nrmjax.fitting.placing import Seen
from nrmjax.fitting.result import NOT_CONVERGED
from nrmjax.scoring.bank import Bank
from nrmjax.scoring.file import View
from nrmjax.scoring.sample import Sample

_FEW_LLMS, _FEW_ANSWERS = 6, 20
_NEAR_CHANCE = 0.01


def add_cautions(
    found: Cautions,
    bank: Bank,
    matched: Matched,
    table: pd.DataFrame,
    observation: Seen,
    gaps: dict[str, dict[str, str]],
    sample: Sample | None,
) -> None:
    """`table` has each LLM's figures, and `gaps` how its protocol differs from the fleet's."""
    data, whole, theta = matched.data, bank.counter, table["theta"].to_numpy()
    credit, seen = marks(data, bank.rule.unparsed)
    count, right, letter = seen.sum(1), credit.sum(1), table["_letter"].to_numpy()
    fleet = bank.fleet_theta if bank.fleet_names else np.array([-np.inf, np.inf])
    if bank.fleet_names and len(fleet) < _FEW_LLMS:
        found.notes.append("The fleet is very small, so the items' curves and the scale are rough.")
    if bank.model.offsets is not None:
        found.notes.append("The fit has an ability per group, but new LLMs get θ alone.")
    if not bank.converged:
        found.flags.update({name: [NOT_CONVERGED] for name in data.models.tolist()})
    found.flag(np.isnan(theta), "no responses", "Nothing that it answered can be used.")
    for k in np.unique(letter[letter >= 0]).astype(int):
        advice = (
            "It gave that letter to every item. Check its prompt, and how its answers are read."
        )
        found.flag(letter == k, f"at chance: always answers {LETTERS[k]}", advice)
    if not optionless(data).all():
        guessing = table["expected_accuracy_low"].to_numpy() < whole.bank_chance + _NEAR_CHANCE
        found.flag(
            guessing & (letter < 0),
            "may be at chance",
            f"Its answers do not rule out guessing, which earns {whole.bank_chance:.0%}.",
        )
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
        short & ~beyond & (table["theta_high"].to_numpy() > fleet.max()),
        "may be above the fleet",
        f"If so, expected_accuracy tends to be too low. {remedy}.",
    )
    stuck = table["_converged"].eq(False).to_numpy()
    found.flag(stuck, "score did not converge", "The model fits these answers poorly.")
    found.flag((count > 0) & (count < _FEW_ANSWERS), "few answers", "The interval is approximate.")
    for name, differences in gaps.items():
        advice = (
            f"It differs from the fleet in {'; '.join(differences.values())}. That moves θ by an "
            "amount that the interval does not cover."
        )
        found.flag(data.models == name, "another protocol", advice)
    if "correctness" not in (observation, bank.view.observation):
        views = table["_view"].to_numpy()
        binary = np.array([view == View("correctness", False) for view in views])
        found.flag(
            binary,
            "right or wrong only",
            "Its answers name no distractor, so it is scored on correctness.",
        )
        found.flag(
            np.array([bank.view.vectors and view == View(observation, False) for view in views]),
            "choices against probabilities",
            "The fleet gave probabilities, so it is scored on right and wrong alone.",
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
    members = find_members(bank.data, bank.fingerprints, data, matched.index)
    names = some(bank.data.models[members[members >= 0]])
    advice = f"The answers are those of {names}. They helped to fit the bank, so they count twice."
    found.flag(members >= 0, "in the fleet", advice)
