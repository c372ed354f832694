"""`verify`: is each candidate the same model as the baseline, a changed one, or not known?"""

import math
from collections.abc import Collection
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nrmjax.comparing import obstacles
from nrmjax.comparing.asking import Ask, interview, recorded_plan
from nrmjax.comparing.baseline import alone, beside, pairs
from nrmjax.comparing.noise import Evidence, Noise, SequentialVerify
from nrmjax.comparing.obstacles import Obstacle
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, warn
from nrmjax.files.writing import PathLike

if TYPE_CHECKING:
    import pandas as pd

KINDS = ("missing", "skipped", "reruns")  # of the obstacles, those that concern no score
# The default tolerance, by the spread of the baseline's logits. A little noise changes many answers
# of an LLM that is never sure, and rounding moves the large logits of a very sure one further.
_SPREADS, _TOLERANCES = (0.5, 1, 3, 5), (0.2, 0.35, 0.35, 0.5)
_SAMPLED = (
    "Its letters were sampled at a temperature, which cannot be told from noise. Ask at "
    "temperature 0, or for probabilities."
)


class Identity(NamedTuple):
    """What was found about one candidate. docs/verify.md describes the fields."""

    model: str
    verdict: str
    noise: float
    noise_low: float
    noise_high: float
    n_items: int
    n_changed: int
    scale: float
    obstacles: list[Obstacle]
    notes: list[str]
    plan: dict[str, Any] | None


def verify(
    data: Responses,
    baseline: "str | PathLike | Responses",
    tolerance: float | None = None,
    *,
    allow: str | Collection[str] = (),
    ask: Ask | None = None,
    seed: int = 0,
    max_items: int | None = None,
) -> "pd.DataFrame":
    """Is it the same model? A verdict on every other LLM against the baseline. See docs/verify.md.

    The noise is how far a candidate's logits lie from the baseline's: a standard deviation for each
    logit, in nats. A candidate is `same` if the noise is shown to be under the tolerance, `changed`
    if it is shown to be over it, and otherwise `undecided`. The keys play no part.

    Args:
        data: The answers. The baseline's need probabilities; a candidate's may be letters.
        baseline: An LLM's name, or the path or `Responses` of one LLM's run.
        tolerance: The most noise that the same model may show. By default it is 0.35; down to 0.2
            for a baseline that is never sure, and up to 0.5 for one that is very sure.
        allow: Which of "missing", "skipped" and "reruns" raise no objection.
        ask: As for `check`. An item may be asked twice, to see whether letters are sampled.
        seed: Decides the order of the questions.
        max_items: Ask no more than this many items; 400 by default.
    """
    import pandas as pd

    data, name = beside(data, baseline)
    tolerance = tolerance_for(base := alone(data, name), tolerance)
    if ask is not None:
        data = interview(SequentialVerify(base, tolerance, seed, max_items), ask)
        name = str(data.models[0])
    found = identify(data, name, tolerance, obstacles.allowed(allow))
    for one in found:
        for remark in (*one.obstacles, *one.notes):
            warn(f"{one.model!r}: {remark}")
    table = pd.DataFrame(found).drop(columns=["obstacles", "notes", "plan"])
    return table.assign(tolerance=tolerance)


def tolerance_for(base: Responses, given: Any) -> float:
    if given is None:
        return round(float(np.interp(Evidence(base).spread, _SPREADS, _TOLERANCES)), 2)
    if isinstance(given, bool) or not isinstance(given, Real) or not 0.01 <= float(given) <= 20:
        raise InputError(f"tolerance is {given!r}. Give a noise in nats, from 0.01 to 20.")
    return float(given)


def identify(
    data: Responses, baseline: str, tolerance: float, allow: Collection[str] = ()
) -> list[Identity]:
    """The verdict on every LLM that was found but the baseline."""
    identities = []
    for two in pairs(data, baseline, allow):
        evidence, new = Evidence(two.subset(llms=[0])), two.subset(llms=[1])
        evidence.add(np.arange(two.n_items), new)
        noise, plan = evidence.estimate(), recorded_plan(two, "verify")
        found = [o for o in obstacles.unread(data, two.models.tolist()) if o.kind in KINDS]
        if not plan:
            found += obstacles.unpaired(two.subset(items=evidence.usable))
        elif n_failed := plan.get("n_failed"):
            found.append(Obstacle("missing", f"{n_failed:,} questions got no answer.", two.scored))
        barring = [obstacle for obstacle in found if obstacle.kind not in allow]
        notes = [obstacle.text for obstacle in found if obstacle.kind in allow]
        if noise.verdict(tolerance) != "same":
            notes += [difference.text for difference in obstacles.protocols(two)[0]]
            if math.isnan(noise.scale) and _sampled(new, list(evidence.changed)):
                noise, barring = Noise(), [*barring, Obstacle("sampled", _SAMPLED, two.scored)]
        counts = (evidence.n_items, len(evidence.changed))
        name, verdict = str(two.models[1]), noise.verdict(tolerance)
        identities.append(
            Identity(name, verdict, *noise[:3], *counts, noise.scale, barring, notes, plan)
        )
    return identities


def _sampled(new: Responses, changed: list[int]) -> bool:
    """Whether its runs say so, or most of its changed answers came from samples that differ."""
    if any(run.get("sampled") or run.get("plan", {}).get("sampled") for run in new.runs):
        return True
    if new.n_samples is None or new.probs is None:
        return False
    times, agreement = new.n_samples[0, changed], new.probs[0, changed].max(1)
    return 2 * ((times == 1) | ((times > 1) & (agreement < 1))).sum() > len(changed)
