"""Whether a run can be trusted, in plain words."""

from typing import NamedTuple

import numpy as np

from nrmjax.data.errors import some
from nrmjax.results.posterior.groups import ITEM_DIMS, LLM_DIMS, Groups, settings_of
from nrmjax.sampling import diagnostics as limits
from nrmjax.sampling.diagnostics import Mixing
from nrmjax.sampling.trace import in_use

_MAX_DIVERGENT = 0.005
_MANY_DEEP = 0.1
_FAR_APART = 1.1
_NARROW = 1.5


class Verdict(NamedTuple):
    converged: bool
    text: str
    caution: str  # the part of the text that holds even if the chains converged; or empty


def too_narrow(groups: Groups) -> np.ndarray:
    """LLMs whose θ is much surer than the fit's error, which does not trust the model, allows."""
    sd = groups["posterior"]["theta"].to_numpy().std((0, 1), dtype=float)
    return groups["constant_data"]["fit_theta_se"].to_numpy() > _NARROW * sd


def item_r_hats(groups: Groups) -> np.ndarray:
    """Split R-hat as an item table."""
    summary = groups["item_summary"].sel(statistic="r_hat")
    return np.column_stack([summary[name] for name in ITEM_DIMS])


def judge(groups: Groups) -> Verdict:
    posterior, stats, settings = groups["posterior"], groups["sample_stats"], settings_of(groups)
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    llms = {name: posterior[name].to_numpy() for name in LLM_DIMS if name in posterior}
    used = in_use(groups["constant_data"]["n_options"].to_numpy())
    mixing = Mixing.of(llms, item_r_hats(groups)[used])
    divergent, limit = int(stats["diverging"].sum()), settings["max_tree_depth"]
    deep = float((stats["tree_depth"] >= limit).mean())

    problems = []
    if chains < 2:
        problems.append("One chain cannot show that it has mixed. Run chains=4 (--chains 4).")
    if not (mixing.theta_r_hat <= _FAR_APART and mixing.llm_r_hat <= _FAR_APART) and draws >= 250:
        fix = "Shut the gate (--gate shut)" if "fallback" in posterior else "Firm up the prior"
        problems.append(
            f"The chains disagree or are stuck, so the posterior may have several modes. {fix}, "
            f"or try warmup={4 * settings['warmup']} (--warmup)."
        )
    elif not mixing.good:
        gate = ", or shut the gate (--gate shut)" if "fallback" in posterior else ""
        more = f"draws={max(2 * draws, 1000)} (--draws){gate}"
        problems.append(f"The chains are too short. Run {more}.")
    if divergent >= _MAX_DIVERGENT * chains * draws:
        accept = max(0.95, round((1 + settings["target_accept"]) / 2, 3))
        problems.append(
            "Divergences mean that part of the posterior was not explored. Run "
            f"target_accept={min(accept, 0.999)} (--target-accept)."
        )
    lines = [
        "The chains have NOT CONVERGED. Do not rely on these draws."
        if problems
        else "The chains have converged.",
        f"  {chains} × {draws:,} draws",
        f"  R-hat of θ: {_worst(mixing.theta_r_hat, '.3f')} (want ≤ {limits.MAX_THETA_R_HAT})",
        f"  Effective draws of θ: {_worst(mixing.bulk_ess, ',.0f')} in the bulk, "
        f"{_worst(mixing.tail_ess, ',.0f')} in the tails (want ≥ {limits.MIN_ESS})",
        f"  R-hat of the LLMs' other parameters: {_worst(mixing.llm_r_hat, '.3f')} "
        f"(want ≤ {limits.MAX_R_HAT})",
        f"  Item parameters with R-hat ≤ {limits.MAX_R_HAT}: {mixing.share_of_items:.1%} "
        f"(want ≥ {limits.MIN_SHARE_OF_ITEMS:.0%})",
        f"  Divergences: {divergent:,}, or {divergent / (chains * draws):.2%} "
        f"(want < {_MAX_DIVERGENT:.1%})",
        f"  Draws at the tree depth limit of {limit}: {deep:.1%}",
        *problems,
    ]
    if deep > _MANY_DEEP:
        lines.append(
            "Many paths were cut short, which slows mixing but adds no bias. Try "
            f"max_tree_depth={min(limit + 2, 15)} (--max-tree-depth)."
        )
    caution = ""
    if (narrow := too_narrow(groups)).any():
        caution = (
            f"The intervals of {some(posterior['llm'].to_numpy()[narrow], 3)} are much narrower "
            "than the fit's, and too narrow to hold on other items. Use the fit's intervals for "
            "them, and distrust P(A beats B) where they take part."
        )
        lines.append(caution)
    return Verdict(not problems, "\n".join(lines), caution)


def _worst(value: float, style: str) -> str:
    return "undefined" if np.isnan(value) else f"at worst {value:{style}}"
