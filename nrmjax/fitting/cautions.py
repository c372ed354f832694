"""What makes responses unfit to calibrate on, and what a reader of the result should know."""

import dataclasses

import numpy as np

from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, some
from nrmjax.fitting.errors.clusters import FEW_CLUSTERS, effective_clusters
from nrmjax.fitting.result import Fit
from nrmjax.model.fleet.tally import Tally
from nrmjax.model.observation import ObservationRule

MIN_LLMS = 3
_FEW_LLMS = 10
_FEW_ANSWERS = 30


@dataclasses.dataclass
class Cautions:
    """Notes on the whole fit, and flags on single LLMs."""

    models: np.ndarray
    notes: list[str] = dataclasses.field(default_factory=list)
    flags: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def flag(self, which: np.ndarray, flag: str, advice: str) -> None:
        title = flag.capitalize() if flag.isascii() else flag
        if which.any():
            self.notes.append(f"{title}: {some(self.models[which])}. {advice}")
        for name in self.models[which].tolist():
            self.flags.setdefault(name, []).append(flag)


def check_calibratable(data: Responses, rule: ObservationRule) -> None:
    if not isinstance(data, Responses):
        raise InputError(
            f"Expected Responses, not {type(data).__name__}. Make them with nrmjax.read or "
            "Responses.from_arrays."
        )
    seen = rule.observed(data.choice)
    active = seen.any(1)
    if active.sum() < MIN_LLMS:
        raise InputError(
            f"Too few LLMs to calibrate items: {active.sum()} gave answers, and at least "
            f"{MIN_LLMS} are needed. Add LLMs, use `compare` for two, or `score` them against a "
            "saved fit."
        )
    reached = np.arange(data.n_llms) == seen.sum(1).argmax()
    while not np.array_equal(reached, wider := (seen & seen[reached].any(0)).any(1)):
        reached = wider
    if (active & ~reached).any():
        raise InputError(
            f"These groups of LLMs share no item, so nothing puts them on one scale: "
            f"{some(data.models[reached])}; and {some(data.models[active & ~reached])}. Fit each "
            "group alone, or run some LLMs on both groups' items."
        )
    choice = data.choice[active]
    if data.probs is data.partial is None and ((choice == choice.max(0)) | ~seen[active]).all():
        raise InputError(
            "All LLMs gave the same answers, so there is nothing to rank. Check that the files "
            "are different runs, or add harder items."
        )


def before_fitting(data: Responses, rule: ObservationRule) -> Cautions:
    credit, seen = marked = marks(data, rule.unparsed)
    found, tally = Cautions(data.models), Tally.of(data, marked)
    count, per_item, right = tally.count, seen.sum(0), credit.sum(1, dtype=float)
    if (count > 0).sum() < _FEW_LLMS:
        found.notes.append(
            f"With only {(count > 0).sum()} LLMs the items are loosely calibrated, and θ says "
            "little more than accuracy. `compare` gives paired differences without a model."
        )
    if (per_item == 0).any():
        found.notes.append(
            f"No LLM answered {some(data.items[per_item == 0])}. Such items keep their prior."
        )
    found.flag(count == 0, "no responses", "θ is the prior's: 0 ± 1.")
    found.flag(
        (count > 0) & (count < _FEW_ANSWERS),
        "few answers",
        f"With under {_FEW_ANSWERS}, the interval is approximate.",
    )
    enough = count >= _FEW_ANSWERS
    found.flag(
        enough & (right == count),
        "always right",
        "The items set no upper limit on such an LLM; check for a leaked key.",
    )
    found.flag(
        enough & (tally.skill < 0.05),
        "at chance",
        "Check the prompt and the parsing of answers.",
    )
    return found


def after_fitting(found: Cautions, fit: Fit) -> None:
    data, disputed = fit.responses, fit.disputed
    if fit.settings["recipe"] == "default" and not fit.settings["tether"]:
        lacks = "θ has no tether" if fit.prior else "This model has no tether and no weights"
        found.notes.append(
            f"{lacks}, so it can say whom an LLM resembles more than how often it is right, and "
            "its errors can be too narrow. To rank LLMs, use the default fit."
        )
    if fit.theta_covariance is None:
        return
    found.flag(
        np.isin(data.models, (fit.settings.get("link") or {}).get("chosen", [])),
        "items chosen by other answers",
        "It seems to have taken only items that other LLMs failed, or only those that they passed. "
        "Such items cannot place an LLM, so its range is wide. Run it on some random items too.",
    )
    low, high = fit.rank_range
    if (high - low == data.n_llms - 1).all():
        found.notes.append(
            "These LLMs cannot be told apart: no difference in θ is more than chance would give "
            "among so many pairs. Their order means nothing. More items would help."
        )
    if (units := effective_clusters(data)) < min(FEW_CLUSTERS, data.n_items):
        found.notes.append(
            f"The items fall in clusters that count as only {units:.1f} independent units, so the "
            "errors are wide and rough. A cluster should be as small as a shared passage."
        )
    pairs = np.argwhere(disputed & (fit.theta[:, None] > fit.theta))
    found.flag(
        np.asarray(disputed.any(1)),
        "θ and accuracy disagree",
        f"θ has {some([' above '.join(data.models[pair]) for pair in pairs])}, but on the items "
        "that both answered the second is significantly more often right. The rank ranges put "
        "neither ahead.",
    )
