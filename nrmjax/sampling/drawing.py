"""Running the chains until they have mixed, and naming their draws."""

from typing import Any, NamedTuple

import numpy as np

from nrmjax.fitting.result import Fit
from nrmjax.model.equations import PER_OPTION, POSITIVE, Traits
from nrmjax.model.llm_nrm import LLMNRM, unconstrained
from nrmjax.progress import Tick
from nrmjax.sampling.adjustment import Adjustment, Theta
from nrmjax.sampling.diagnostics import Mixing
from nrmjax.sampling.models.spec import HYPERPARAMETERS, Spec
from nrmjax.sampling.modes import Rivals, best_mode, unvisited
from nrmjax.sampling.nuts.chains import Sampler
from nrmjax.sampling.nuts.checkpoint import Checkpoint
from nrmjax.sampling.nuts.metric import Target
from nrmjax.sampling.nuts.trace import STATISTICS, Plan, Trace

Named = dict[str, np.ndarray]


class Sampled(NamedTuple):
    """Raw draws by name, with chains and then draws first.

    Attributes:
        values: Every draw of all but the items.
        items: Every `stride`-th draw of the slopes and the intercepts.
        moments: Their mean, sd and R-hat over all draws, if `items` does not tell them.
        adjusted: For the default posterior, θ with the fit's scale and errors.
    """

    values: Named
    items: Named
    stride: int
    moments: Named
    statistics: Named
    settings: dict[str, Any]
    adjusted: Theta | None


def target_of(spec: Spec, fit: Fit | None, seed: int, tick: Tick) -> tuple[Target, Rivals]:
    """What NUTS samples and where it starts; and any other modes that may matter."""
    if fit is None:
        return best_mode(spec, seed, tick)
    assert isinstance(fit.model, LLMNRM)
    values = fit.model.parameters()
    items = np.stack([values["slopes"].T, values["intercepts"].T])
    return Target(spec, unconstrained(values), items), []


def draw(
    spec: Spec, fit: Fit | None, plan: Plan, vectorized: bool, checkpoint: Any, tick: Tick
) -> Sampled:
    target, modes = target_of(spec, fit, plan.seed, tick)
    adjust = Adjustment(spec, fit) if fit and fit.theta_covariance is not None else None

    def mixed(trace: Trace) -> bool:
        values = _named(target, trace)
        thetas = [raw := values.pop("theta"), *([adjust(raw)] if adjust else [])]
        r_hat = trace.item_summary()[2][:, target.density.exists]
        return Mixing.of(thetas, values.values(), r_hat).good

    sampler = Sampler(target, plan, vectorized=vectorized)
    saved = None if checkpoint is None else Checkpoint(checkpoint, sampler)
    tick("Preparing the sampler", None, None)
    if saved is None or not saved.resume():
        sampler.begin()
    sampler.finish(mixed, tick, saved.save_if_due if saved else lambda: None)
    if saved:
        saved.save()

    tick("Checking the chains", None, None)
    trace = sampler.trace
    statistics = dict(zip(STATISTICS, np.moveaxis(trace.draws.statistics, 2, 0), strict=True))
    values, steps = _named(target, trace), statistics["n_steps"].astype(int)
    baseline = sampler.chart.baseline.sum(dtype=float)
    statistics |= {  # by ArviZ's names, with the constants that the device leaves out
        "lp": statistics["lp"] - baseline,
        "energy": statistics["energy"] + baseline + target.size / 2,
        "n_steps": steps,
        "tree_depth": np.frexp(steps)[1].astype(int),
        "diverging": statistics["diverging"] > 0,
    }
    settings = {k: getattr(plan, k) for k in ("warmup", "seed", "target_accept", "max_tree_depth")}
    settings["other_modes"] = unvisited(modes, values["theta"], spec.data.models)
    items, moments = _named_items(trace.draws.items), _named_items(trace.item_summary())
    adjusted = adjust(values["theta"]) if adjust else None
    return Sampled(values, items, trace.stride, moments, statistics, settings, adjusted)


def _named_items(items: np.ndarray) -> Named:
    return dict(zip(("slopes", "intercepts"), np.moveaxis(items, -3, 0).mT, strict=True))


def _named(target: Target, trace: Trace) -> Named:
    """The draws of all but the items, as the NumPyro models name them."""
    values = {}
    for name, x in target.packing.named(trace.draws.values).items():
        if name in PER_OPTION:
            values[name] = (x - x.mean(2, keepdims=True)).swapaxes(2, 3)
        elif name in (*Traits._fields, *HYPERPARAMETERS):
            values[name] = np.exp(x) if name in POSITIVE or HYPERPARAMETERS.get(name) else x.copy()
    return values
