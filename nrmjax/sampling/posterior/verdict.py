"""Whether a run can be trusted, in plain words."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from nrmjax.errors import some
from nrmjax.sampling import diagnostics as limits
from nrmjax.sampling.diagnostics import Mixing
from nrmjax.sampling.posterior.groups import ITEM_DIMS, Datasets, settings_of

_MAX_DIVERGENT = 0.005
_MANY_DEEP = 0.1
_FAR_APART = 1.1
_UNADJUSTED = (
    "These draws of θ have not been adjusted to the fit's errors, so on probabilities their "
    "intervals and rank ranges can be far too narrow. Fit and sample again with this release."
)
_MEANINGS = {
    "default": "This is the default posterior, which is the one to rank by. Its θ is tethered to "
    "how often an LLM is right.",
    "paper": "This is the posterior of the paper's plain model, for studying the model and the "
    "items. Its θ comes from the whole pattern of answers, and can say whom an LLM resembles more "
    "than how often it is right, so rank by the default. Its intervals trust the model.",
}
_ADJUSTED = (
    " θ's draws are adjusted to the fit's scale and errors. All other draws are raw and depend on "
    "the tether, so study s, δ and the items with the paper's recipe."
)
# How to ask `sample`, and NumPyro's `MCMC`, for each remedy.
_ASK = {
    "chains": ("chains={} (--chains)", "num_chains={}"),
    "warmup": ("warmup={} (--warmup)", "num_warmup={}"),
    "draws": ("draws={} (--draws)", "num_samples={}"),
    "accept": ("target_accept={} (--target-accept)", "target_accept_prob={}"),
    "gate": ("gate=False, or --gate shut", "gate=False"),
}


class Convergence(NamedTuple):
    converged: bool
    text: str
    caution: str  # the part of the text that holds even if the chains converged; or empty


def item_r_hats(groups: Datasets) -> Float[np.ndarray, "2 items options"]:
    """The split R-hats of the slopes and the intercepts; 0 in padding."""
    summary = groups["item_summary"].sel(statistic="r_hat")
    return np.where(_exists(groups), [summary["slopes"], summary["intercepts"]], 0)


def _exists(groups: Datasets) -> Bool[np.ndarray, "items options"]:
    counts = groups["constant_data"]["n_options"].to_numpy()
    return np.arange(counts.max()) < counts[:, None]


def judge(groups: Datasets) -> Convergence:
    posterior, stats, settings = groups["posterior"], groups["sample_stats"], settings_of(groups)
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    others = [x.to_numpy() for name, x in posterior.items() if name not in ("theta", *ITEM_DIMS)]
    thetas = [
        groups[name]["theta"].to_numpy() for name in groups.keys() & {"posterior", "raw_posterior"}
    ]
    mixing = Mixing.of(thetas, others, item_r_hats(groups)[:, _exists(groups)])
    divergent, limit = int(stats["diverging"].sum()), settings["max_tree_depth"]
    ask = {name: ways[0 if limit else 1] for name, ways in _ASK.items()}

    problems = []
    if chains < 2:
        problems.append(f"One chain cannot show that it has mixed. Run {ask['chains'].format(4)}.")
    if not (mixing.theta_r_hat <= _FAR_APART and mixing.llm_r_hat <= _FAR_APART) and draws >= 250:
        fix = "Add items" if settings["recipe"] == "paper" else "Firm up the prior"
        fix = f"Shut the gate ({ask['gate']})" if "fallback" in posterior else fix
        problems.append(
            f"The chains disagree or are stuck, so the posterior may have several modes. {fix}, "
            f"or try {ask['warmup'].format(4 * settings['warmup'])}."
        )
    elif not mixing.good and "fallback" in posterior and mixing._replace(share_of_items=1).good:
        problems.append(
            "Only the items fail: the LLMs' draws have mixed. With the gate open an item can have "
            f"several modes, which more draws may not cure. Shut the gate ({ask['gate']}), or "
            "distrust the items with a high r_hat."
        )
    elif not mixing.good:
        gate = f", or shut the gate ({ask['gate']})" if "fallback" in posterior else ""
        more = ask["draws"].format(max(2 * draws, 1000))
        problems.append(f"The chains are too short. Run {more}{gate}.")
    for mode in settings["other_modes"][:1]:
        problems.append(
            f"Another mode could hold real mass, and the chains did not all visit it. Its log mass "
            f"is about {mode['gap']:.0f} lower, and θ differs there by up to {mode['shift']:.1f}, "
            f"for {mode['llm']!r}. Add items, or use the default posterior."
        )
    if divergent >= _MAX_DIVERGENT * chains * draws:
        accept = max(0.95, round((1 + (settings["target_accept"] or 0.9)) / 2, 3))
        problems.append(
            "Divergences mean that part of the posterior was not explored. Run "
            f"{ask['accept'].format(min(accept, 0.999))}."
        )
    lines = [
        "The chains have NOT CONVERGED. Do not rely on these draws."
        if problems
        else "The chains have converged.",
        f"  {chains} × {draws:,} draws, gate {'open' if 'fallback' in posterior else 'shut'}",
        f"  R-hat of θ: {_worst(mixing.theta_r_hat, '.3f')} (want ≤ {limits.MAX_THETA_R_HAT})",
        f"  Effective draws of θ: {_worst(mixing.bulk_ess, ',.0f')} in the bulk, "
        f"{_worst(mixing.tail_ess, ',.0f')} in the tails (want ≥ {limits.MIN_ESS})",
        f"  R-hat of other parameters, bar the items': {_worst(mixing.llm_r_hat, '.3f')} "
        f"(want ≤ {limits.MAX_R_HAT})",
        f"  Item parameters with R-hat ≤ {limits.MAX_R_HAT}: {mixing.share_of_items:.1%} "
        f"(want ≥ {limits.MIN_SHARE_OF_ITEMS:.0%})",
        f"  Divergences: {divergent:,}, or {divergent / (chains * draws):.2%} "
        f"(want < {_MAX_DIVERGENT:.1%})",
    ]
    if limit:
        deep = float((stats["tree_depth"] >= limit).mean())
        lines.append(f"  Draws at the tree depth limit of {limit}: {deep:.1%}")
        if deep > _MANY_DEEP:
            lines.append(
                "Many paths were cut short, which slows mixing but adds no bias. Try "
                f"max_tree_depth={min(limit + 2, 15)} (--max-tree-depth)."
            )
    caution = _caution(groups)
    meaning = _MEANINGS[settings["recipe"]]
    if "raw_posterior" in groups:
        meaning += _ADJUSTED
    if weight := settings["probability_weight"] if settings["recipe"] == "paper" else None:
        meaning += f" A probability vector counts as ω = {weight:.3g} choices."
    lines += filter(None, [*problems, meaning, settings["link"], caution])
    return Convergence(not problems, "\n".join(lines), caution)


def _caution(groups: Datasets) -> str:
    if "raw_posterior" not in groups and settings_of(groups)["recipe"] == "default":
        return _UNADJUSTED
    facts = groups["constant_data"]
    if not (disputed := facts["disputed"].to_numpy().any(1)).any():
        return ""
    return (
        f"θ and paired accuracy disagree about pairs among {some(facts['llm'].values[disputed], 3)}"
        ". The rank ranges put neither of such a pair ahead; P(A beats B) is about θ alone."
    )


def _worst(value: float, style: str) -> str:
    return "undefined" if np.isnan(value) else f"at worst {value:{style}}"
