"""`sample`: responses or a fit in, posterior draws out."""

import functools
import numbers
from typing import Any

import jax
import numpy as np

from nrmjax.compute.devices import device_float
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, warn
from nrmjax.files.writing import PathLike
from nrmjax.fitting import run as fitting
from nrmjax.fitting.result import Fit
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.model.prior import Prior
from nrmjax.progress import progress_bar
from nrmjax.sampling.chains import Sampler
from nrmjax.sampling.checkpoint import Checkpoint
from nrmjax.sampling.coordinates.packing import Rows
from nrmjax.sampling.coordinates.target import Target
from nrmjax.sampling.diagnostics import Mixing
from nrmjax.sampling.posterior import file as posterior_file
from nrmjax.sampling.posterior.groups import Sampled, build_groups, reported_theta, with_posterior
from nrmjax.sampling.posterior.pointwise import pointwise_groups
from nrmjax.sampling.posterior.verdict import judge
from nrmjax.sampling.trace import Plan, Trace, in_use

_FIRST_DRAWS, _MOST_DRAWS = 500, 2000
_LEAST_KEPT = 100  # draws, over all chains, below which intervals and PSIS mean little


def sample(
    data: Responses | Fit,
    *,
    prior: Prior | None = None,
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
    """Draw from `log_posterior` with NUTS.

    The draws of θ in `posterior` are adjusted to the fit's scale and covariance, so that their
    intervals hold on other items. `raw_posterior` has them as drawn, and all other draws are raw.
    A run that has not mixed raises a warning. `posterior_summary` gives the verdict, a leaderboard
    and item intervals.

    Args:
        data: Responses, which are fitted first; or a `Fit`, whose model, gate, prior and rule for
            unparsed answers are kept.
        prior: Use this prior, and not the fit's.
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
    fit = _fitted(data, prior, progress)
    assert isinstance(fit.model, LLMNRM) and fit.prior is not None
    data, values = fit.responses, fit.model.parameters()
    rows = Rows(fit.model.switches, int(data.n_options.max()), fit.model.epsilon)
    target, llms = Target(data, fit.observation_rule, rows, fit.prior), rows.pack(values)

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

    first = draws or _FIRST_DRAWS
    warmup = warmup or (300 if rows.switches.gate else 150)
    target_accept = target_accept or (0.95 if rows.switches.gate else 0.8)
    least = min(first, -(-_LEAST_KEPT // chains))
    llm_draws = room(llms.size * device_float().itemsize, first, "the LLMs' parameters")
    item_draws = room(4 * data.n_items * (2 * rows.width + 2), least, "the items' parameters")
    n_answers = int(fit.observation_rule.observed(data.choice).sum())
    per_answer = 4 * bool(log_likelihood) + bool(predictive)
    pointwise_draws = room(n_answers * per_answer, least, "every answer's pointwise terms")
    most = min(draws or _MOST_DRAWS, llm_draws)
    plan = Plan(
        chains=int(chains),
        warmup=int(warmup),
        draws=int(first),
        most_draws=int(most),
        seed=int(seed),
        target_accept=float(target_accept),
        max_tree_depth=int(max_tree_depth),
        item_draws=int(min(item_draws, most)),
    )

    if vectorized is None:
        vectorized = jax.default_backend() != "cpu"
    sampler, mixed = Sampler(target, plan, vectorized=vectorized), functools.partial(_mixed, fit)
    saved = None if checkpoint is None else Checkpoint(checkpoint, sampler)
    with progress_bar(progress) as tick:
        tick("Preparing the sampler", None, None)
        if saved is None or not saved.resume():
            sampler.begin(llms, np.stack([values["slopes"].T, values["intercepts"].T]))
        sampler.finish(mixed, tick, saved.save_if_due if saved else lambda: None)
        if saved:
            saved.save()
        tick("Checking the chains", None, None)
        groups = build_groups(fit, Sampled.of(sampler))
        if per_answer:
            wanted = {"log_likelihood": log_likelihood, "predictive": predictive}
            groups |= pointwise_groups(groups, data, pointwise_draws, tick, **wanted)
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


def _mixed(fit: Fit, trace: Trace) -> bool:
    llms, r_hat = trace.named_llms(), trace.item_summary()[2][in_use(fit.responses.n_options)]
    raw = llms.pop("theta")
    return Mixing.of((raw, reported_theta(fit, raw)), llms.values(), r_hat).good


def _fitted(data: Responses | Fit, prior: Prior | None, progress: bool | None) -> Fit:
    """The mode to start from, whose errors the draws of θ are given."""
    if not isinstance(data, Fit):
        return fitting.fit(data, prior=prior, progress=progress)
    fit = with_posterior(data)
    assert isinstance(fit.model, LLMNRM)
    if prior is None or prior == fit.prior:
        return fit
    return fitting.fit(
        fit.responses,
        model=fit.settings.get("model", "llm-nrm"),
        prior=prior,
        gate=fit.model.switches.gate,
        unparsed=fit.observation_rule.unparsed,
        progress=progress,
    )
