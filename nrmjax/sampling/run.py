"""`sample`: responses or a fit in, posterior draws out."""

import functools
import numbers
from typing import Any, Literal

import jax
from numpyro.distributions import Distribution, constraints

from nrmjax.compute.devices import device_float
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, warn
from nrmjax.files.writing import PathLike
from nrmjax.fitting import run as fitting
from nrmjax.fitting.cautions import check_calibratable
from nrmjax.fitting.result import Fit
from nrmjax.model.prior import Prior
from nrmjax.progress import progress_bar
from nrmjax.sampling.choice import Choice
from nrmjax.sampling.drawing import draw
from nrmjax.sampling.nuts.trace import Plan
from nrmjax.sampling.posterior import file as posterior_file
from nrmjax.sampling.posterior.groups import build_groups, joint_draws
from nrmjax.sampling.posterior.pointwise import pointwise_groups
from nrmjax.sampling.posterior.prior import prior_groups
from nrmjax.sampling.posterior.verdict import judge

_FIRST_DRAWS, _MOST_DRAWS = 500, 2000
_LEAST_KEPT = 100  # draws, over all chains, below which intervals and PSIS mean little


def sample(
    data: Responses | Fit,
    *,
    recipe: Literal["default", "paper"] | None = None,
    prior: Prior | None = None,
    model: str = "llm-nrm",
    gate: bool | None = None,
    unparsed: Literal["omit", "wrong"] | None = None,
    theta_prior: Distribution | None = None,
    probability_weight: float | None = None,
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    seed: int = 0,
    target_accept: float | None = None,
    max_tree_depth: int = 8,
    log_likelihood: bool = False,
    predictive: bool = False,
    memory_mb: float = 500,
    checkpoint: PathLike | None = None,
    vectorized: bool | None = None,
    progress: bool | None = None,
) -> Any:
    """Draw from a posterior of the LLM-NRM with NUTS.

    The default posterior is `log_posterior`, and is the one to rank by. Its draws of θ are adjusted
    to the fit's scale and covariance, so that their intervals hold on other items. `raw_posterior`
    has them as drawn.

    `recipe="paper"` is the paper's model as a plain Bayesian one, with no tether and no adjustment.
    Use it to study the items, sharpness and position bias. It adds draws from its prior.

    A run that has not mixed raises a warning. `posterior_summary` gives the verdict, a leaderboard
    and item intervals.

    Args:
        data: Responses; or a `Fit`, whose recipe, model, gate, prior and rule for unparsed answers
            are kept.
        recipe: "default" or "paper".
        prior: For the default posterior, use this prior and not the fit's.
        model: "llm-nrm", "no-gate", "no-sharpness", "no-bias" or "bock".
        gate: Force the fallback gate open or shut. By default it is shut on choices, where it has
            several modes. On probabilities the plain model opens it, and the default does so if
            that improves the fit.
        unparsed: Count unparsed answers as wrong, which is the default, or leave them out.
        theta_prior: For the plain model, a NumPyro distribution for each LLM in place of N(0, 1).
            θ is a draw from it, standardised over the fleet.
        probability_weight: For the plain model, ω: the number of choices that one probability
            vector counts as. By default it is estimated from how far the vectors scatter.
        chains: The number of chains. They share the devices, or on a CPU the cores.
        draws: Draws per chain. By default 500, doubled up to 2,000 until the chains have mixed.
        warmup: Iterations per chain that tune the sampler and are then dropped. By default 150, or
            300 with the gate open.
        seed: The random seed.
        target_accept: The acceptance rate to tune for. Higher gives shorter, safer steps. By
            default 0.8, or 0.95 with the gate open.
        max_tree_depth: A draw takes fewer than 2 to this power leapfrog steps.
        log_likelihood: Add each answer's log-likelihood, for `az.loo`.
        predictive: Add a predictive draw of each answer.
        memory_mb: The most megabytes for the item draws, and as many again for those two additions
            together. Beyond it, only every n-th draw of them is kept.
        checkpoint: A file to save the run in as it goes. If it exists, the run goes on from it.
        vectorized: Run the chains of each device together under `vmap`, as is the default on an
            accelerator. On a CPU it is slower.
        progress: Show a progress bar. By default it shows in terminals and notebooks.

    Returns:
        An `InferenceData` with ArviZ 0.x; otherwise an `xarray.DataTree`.
    """
    check_settings(chains, draws, warmup, seed, target_accept, max_tree_depth, memory_mb)
    if vectorized not in (None, True, False):
        raise InputError(f"vectorized is {vectorized!r}. Give True, False or None.")
    choice = Choice(data, recipe, prior, model, gate, unparsed, theta_prior, probability_weight)
    support = getattr(theta_prior, "support", constraints.real)
    real = getattr(support, "base_constraint", support) is constraints.real
    if theta_prior is not None and not (choice.plain and real):
        raise InputError(
            "`sample` takes a theta_prior only with recipe='paper', and only one that allows any "
            "real number. For others, run your own MCMC on nrmjax.numpyro_model."
        )
    fit = None if choice.plain else _fitted(choice, progress)
    spec = (Choice(fit) if fit else choice).spec()
    check_calibratable(spec.data, spec.rule)
    gated, first = spec.switches.gate, draws or _FIRST_DRAWS

    def room(bytes_per_draw: int, least: int, what: str) -> int:
        """How many draws of each chain fit in memory."""
        count = int(memory_mb * 1e6 / (chains * max(bytes_per_draw, 1)))
        if count < least:
            raise InputError(
                f"{chains * least:,} draws of {what} need "
                f"{-(-chains * least * bytes_per_draw // 10**6):,} MB, past the limit of "
                f"{memory_mb:,g}. Raise memory_mb (--memory-mb), or sample a part of the data."
            )
        return count

    least, (n_llms, n_items) = min(first, -(-_LEAST_KEPT // chains)), spec.data.choice.shape
    per_llm = device_float().itemsize * (2 + spec.width * (1 + gated))
    most = min(draws or _MOST_DRAWS, room(n_llms * per_llm, first, "the LLMs' parameters"))
    item_draws = room(4 * n_items * (2 * spec.width + 2), least, "the items' parameters")
    n_answers = int(spec.rule.observed(spec.data.choice).sum())
    per_answer = 4 * bool(log_likelihood) + bool(predictive)
    pointwise_draws = room(n_answers * per_answer, least, "every answer's pointwise terms")
    plan = Plan(
        chains=int(chains),
        warmup=int(warmup or (300 if gated else 150)),
        draws=int(first),
        most_draws=int(most),
        seed=int(seed),
        target_accept=float(target_accept or (0.95 if gated else 0.8)),
        max_tree_depth=int(max_tree_depth),
        item_draws=int(min(item_draws, most)),
    )
    if vectorized is None:
        vectorized = jax.default_backend() != "cpu"

    with progress_bar(progress) as tick:
        groups = build_groups(spec, draw(spec, fit, plan, vectorized, checkpoint, tick), fit)
        wanted = {"log_likelihood": log_likelihood, "posterior_predictive": predictive}
        if names := [name for name, asked in wanted.items() if asked]:
            kept = joint_draws(groups, chains * pointwise_draws)
            groups |= pointwise_groups(spec, kept, names, plan.seed, tick)
        if spec.plain:
            groups |= prior_groups(spec, plan.seed, tick)
        verdict = judge(groups)
    groups["posterior"].attrs["verdict"] = verdict.text
    if not verdict.converged:
        warn(verdict.text)
    elif verdict.caution:
        warn(verdict.caution)
    return posterior_file.for_arviz(groups)


def check_settings(
    chains: Any, draws: Any, warmup: Any, seed: Any, accept: Any, depth: Any, memory_mb: Any
) -> None:
    for name, value, low, high in (
        ("chains", chains, 1, 64),
        ("draws", _FIRST_DRAWS if draws is None else draws, 10, 1_000_000),
        ("warmup", 10 if warmup is None else warmup, 10, 1_000_000),
        ("seed", seed, 0, 2**63 - 1),
        ("max_tree_depth", depth, 1, 15),
    ):
        if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
            raise InputError(f"{name} is {value!r}. Give a whole number from {low} to {high:,}.")
    if not (accept is None or (isinstance(accept, numbers.Real) and 0.5 <= float(accept) <= 0.999)):
        raise InputError(f"target_accept is {accept!r}. Give a number from 0.5 to 0.999.")
    if not isinstance(memory_mb, numbers.Real) or not 0 < float(memory_mb) <= 4000:
        raise InputError(f"memory_mb is {memory_mb!r}. Give a number above 0, up to 4,000.")


def _fitted(choice: Choice, progress: bool | None) -> Fit:
    """The mode to start from, whose errors the draws of θ are given."""
    source, prior = choice.source, choice.prior
    refit = functools.partial(fitting.fit, prior=prior, gate=choice.gate, progress=progress)
    if not isinstance(source, Fit):
        return refit(source, model=choice.model, unparsed=choice.unparsed or "wrong")
    if prior is None or prior == source.prior:
        return source
    return refit(source.responses, model=source.model, unparsed=source.observation_rule.unparsed)
