"""`profiles`: how each LLM answers, in numbers and in words."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from nrmjax.auditing import thresholds as limit
from nrmjax.auditing.breakdown import Breakdown, breakdown
from nrmjax.auditing.survey import Survey, check_fit, survey
from nrmjax.data.responses import LETTERS
from nrmjax.data.scored import optionless
from nrmjax.fitting.result import NOT_CONVERGED, Fit
from nrmjax.model.llm_nrm import LLMNRM

_LEVELS = 200
_NEIGHBOURS, _MIN_EACH = 10, 10


def profiles(fit: Fit) -> pd.DataFrame:
    """One row per LLM, best first. `summary` says the rest in words.

    `weight` is its share of a vote among its relatives, `family` names the strongest of its
    close relatives, and `relatives` lists the nearest, as in `Fit.relatives`.

    `sharpness` is s. `fallback_share` is the mean gate over the LLM's answers. `bias_A`, … are the
    log-odds that each position gains with this LLM, through δ and ρ; `favours` and `avoids` name
    the clearest, if any is clear. `person_fit` is the share of pairs of a right and a wrong answer
    in which the right one is to the harder item: 0 is orderly and 0.5 is random.
    `person_fit_peers` is its median among LLMs of like θ, and `aberrant` says that it is far above
    that. `better_on` and `worse_on` name the surprises of `by_benchmark`.
    """
    check_fit(fit)
    fit.warn_if_unconverged()
    found = survey(fit)
    table, words = profile_table(fit, found, breakdown(fit, found))
    general = [] if fit.converged else [f"The {NOT_CONVERGED}."]
    table["summary"] = [" ".join([*general, *said.values()]) for said in words]
    return table.sort_values("theta", ascending=False, kind="stable", ignore_index=True)


def profile_table(
    fit: Fit, found: Survey, results: Breakdown
) -> tuple[pd.DataFrame, list[dict[str, str]]]:
    """The numbers, and the sentences by topic, in the order of the responses."""
    data, nominal = fit.responses, isinstance(fit.model, LLMNRM)
    values = fit.model.parameters() if isinstance(fit.model, LLMNRM) else {}
    sharpness = values.get("sharpness", np.ones(data.n_llms)).astype(float)
    active = found.seen.sum(1) > 0
    typical = np.median(sharpness[active])
    lean, moved = _position_lean(fit, values, sharpness, found)
    disorder, peers, aberrant = person_fit(fit, found)

    kin = fit.relatives().set_index("model").loc[data.models]
    habits = {} if optionless(data).all() else values  # they are habits among options

    words: list[dict[str, str]] = []
    for j in range(data.n_llms):
        said = {
            "Relatives": _relatives(kin["relatives"].iloc[j], fit.weights[j]),
            "Sharpness": "sharpness" in habits and _sharpness(sharpness[j] / typical),
            "Position bias": habits and lean is not None and _position(lean[j], moved[j]),
            "Fallback": "fallback" in habits and _fallback(found.fallback_share[j]),
            "Person fit": _person(disorder[j], peers[j], aberrant[j]),
            "Benchmarks": np.count_nonzero(results.count[j]) > 1 and _surprises(results, j),
        }
        said = said if active[j] else {"Answers": "It gave no usable answer."}
        words.append({topic: text for topic, text in said.items() if text})
    columns = {
        "model": data.models,
        "theta": fit.theta,
        **{name: kin[name].to_numpy() for name in ("weight", "family", "relatives")},
        "sharpness": sharpness if nominal else np.nan,
        "fallback_share": found.fallback_share if nominal else np.nan,
        **({} if lean is None else {f"bias_{LETTERS[k]}": x for k, x in enumerate(lean.T)}),
        "favours": [LETTERS[row.argmax()] if row.max() > 0 else "" for row in moved],
        "avoids": [LETTERS[row.argmin()] if row.min() < 0 else "" for row in moved],
        "person_fit": disorder,
        "person_fit_peers": peers,
        "aberrant": aberrant,
        "better_on": ["; ".join(results.benchmarks[row > 0]) for row in results.surprise],
        "worse_on": ["; ".join(results.benchmarks[row < 0]) for row in results.surprise],
    }
    return pd.DataFrame(columns), words


def person_fit(fit: Fit, found: Survey) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Normed Guttman errors, their median among peers, and who stands out.

    The usual likelihood index cannot serve here: fitting an LLM's sharpness sets it to zero.
    """
    data, theta = fit.responses, fit.theta
    right, weight = data.correct, fit.weights
    total, size = (np.einsum("j,ji->i", weight, cells) for cells in (right, found.seen))
    count = found.seen.sum(0)
    disorder, error = np.full((2, data.n_llms), np.nan)
    for j in range(data.n_llms):
        items = np.flatnonzero(found.seen[j] & (count > 1))
        mine = right[j, items]
        ease = (total[items] - weight[j] * mine) / (size[items] - weight[j])
        ease = (ease * _LEVELS).round().astype(int)
        both = np.bincount(2 * ease + mine, minlength=2 * _LEVELS + 2).reshape(-1, 2)
        (misses, hits), sizes = both.T, both.sum(0)
        if sizes.min() >= _MIN_EACH:
            harder = (hits.cumsum() - hits / 2) / sizes[1]  # than each miss
            easier = 1 - (misses.cumsum() - misses / 2) / sizes[0]  # than each hit
            disorder[j] = share = misses @ harder / sizes[0]
            error[j] = np.sqrt(  # DeLong's
                misses @ (harder - share) ** 2 / sizes[0] ** 2
                + hits @ (easier - share) ** 2 / sizes[1] ** 2
            )
    peers, known = np.full(data.n_llms, np.nan), np.flatnonzero(~np.isnan(disorder))
    if len(known) < 5:
        return disorder, peers, np.zeros(data.n_llms, bool)
    # The weakest LLM has only stronger peers, so theirs are moved along the fleet's trend.
    some = known[:: 1 + len(known) // 500]
    run, rise = (np.subtract.outer(x[some], x[some]) for x in (theta, np.log(disorder + 0.01)))
    slope = np.median(rise[run > 0] / run[run > 0]) if (run > 0).any() else 0
    n_peers = min(max(_NEIGHBOURS, len(known) // 10), len(known) - 1)
    for j in known:
        others = known[known != j]
        near = others[np.argpartition(np.abs(theta[others] - theta[j]), n_peers - 1)[:n_peers]]
        peers[j] = min(np.median(disorder[near] * np.exp(slope * (theta[j] - theta[near]))), 0.5)
    excess = disorder - peers
    spread = 1.4826 * np.median(np.abs(excess[known]))
    least = np.maximum(limit.CLEAR_ERRORS * np.maximum(spread, error), limit.ABERRANT_EXCESS)
    return disorder, peers, excess > least


def _position_lean(
    fit: Fit, values: dict[str, np.ndarray], sharpness: np.ndarray, found: Survey
) -> tuple[Float[np.ndarray, "llms options"] | None, np.ndarray]:
    """The logits that each position adds, and the share of answers moved where that is clear."""
    information = found.position_information.T
    if not values.keys() & {"position_bias", "fallback"} or not information.any():
        return None, np.zeros_like(information)
    share = found.fallback_share[:, None]
    lean = (1 - share) * sharpness[:, None] * values.get("position_bias", 0)
    lean = lean + share * values.get("fallback", 0)
    # Centre on the positions in use, so that a rarely offered one does not move the rest.
    weight = information + 1e-9
    lean = lean - (weight * lean).sum(1, keepdims=True) / weight.sum(1, keepdims=True)
    vectors = fit.responses.has_probs.sum(1) / np.maximum(found.seen.sum(1), 1)
    worth = 1 + vectors * ((fit.prior.probability_weight if fit.prior else 1) - 1)
    certain = np.abs(lean) * np.sqrt(information * worth[:, None]) > limit.CLEAR_ERRORS
    moved = information * -np.expm1(-np.abs(lean)) / np.maximum(found.seen.sum(1), 1)[:, None]
    clear = certain & (np.abs(lean) > np.log(limit.LEAN_ODDS)) & (moved > limit.LEAN_SHARE)
    return np.where(information > 0, lean, np.nan), clear * np.sign(lean) * moved


def _relatives(names: str, weight: float) -> str:
    return names and (
        f"Its mistakes correlate with those of {names.replace('; ', ', ')}. Relatives share one "
        f"vote on the items, and its own counts {weight:.2f}."
    )


def _sharpness(ratio: float) -> str:
    size = f"Its sharpness is {ratio:.2f} times the median LLM's"
    if ratio > limit.SHARP_RATIO:
        return f"{size}: it commits harder to the option that it favours."
    if ratio < 1 / limit.SHARP_RATIO:
        return f"{size}: it hedges, or strays from the option that its ability points to."
    return f"{size}, which is usual."


def _position(lean: np.ndarray, marked: np.ndarray) -> str:
    odds = np.exp(np.minimum(lean, 20))
    parts = [
        f"{verb} position {LETTERS[k]} ({odds[k]:,.{1 + (odds[k] < 1)}f} times the odds)"
        for verb, k, sign in (("favours", marked.argmax(), 1), ("avoids", marked.argmin(), -1))
        if sign * marked[k] > 0
    ]
    if not parts:
        return "It shows no clear liking for a position, beyond what all the LLMs share."
    return f"Whatever the options say, it {' and '.join(parts)}."


def _fallback(share: float) -> str:
    return (
        f"On average {share:.0%} of an answer comes from habit and not from the question, more so "
        "on items that are too hard for it."
    )


def _person(disorder: float, peers: float, aberrant: bool) -> str:
    if np.isnan(disorder):
        return "It has too few right or wrong answers to judge their pattern."
    text = (
        "Take an item that it got right and one that it missed. The one that it got right is the "
        f"harder {disorder:.0%} of the time"
    )
    if np.isnan(peers):
        return f"{text}."
    if aberrant:
        return (
            f"{text}, against {peers:.0%} for LLMs of like ability. That is unusual: look for "
            "guessing, parsing faults, another protocol or memorised items."
        )
    return f"{text}, against {peers:.0%} for LLMs of like ability."


def _surprises(results: Breakdown, j: int) -> str:
    gap, sentences = results.accuracy[j] - results.predicted[j], []
    for word, sign in (("better", 1), ("worse", -1)):
        which = np.flatnonzero(results.surprise[j] == sign)
        named = [
            f"{results.benchmarks[b]} ({results.accuracy[j, b]:.0%} against "
            f"{results.predicted[j, b]:.0%})"
            for b in which[np.argsort(-sign * gap[which])][:3]
        ]
        if named:
            more = f" and {len(which) - 3} more" if len(which) > 3 else ""
            sentences.append(f"It does far {word} than θ predicts on {', '.join(named)}{more}.")
    return " ".join(sentences) or "On no benchmark is it clearly far from what θ predicts."
