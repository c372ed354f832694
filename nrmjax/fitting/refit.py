"""The default fit again, from an earlier one's parameters, prior and gate."""

import numpy as np
from jaxtyping import Bool, Float

from nrmjax.data.responses import Responses
from nrmjax.fitting.descent import Descent
from nrmjax.fitting.engine.gradient import gradient_pass
from nrmjax.fitting.engine.layout import Layout
from nrmjax.fitting.engine.packing import Rows
from nrmjax.fitting.estimate import Estimate
from nrmjax.fitting.penalty import Matrix, Penalty
from nrmjax.fitting.pilot import pilot_items, prior_mean
from nrmjax.fitting.stages import Fitter, Stage
from nrmjax.model.fleet.facts import measure_fleet
from nrmjax.model.llm_nrm import EPSILON, Switches
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior
from nrmjax.progress import Tick, silent

_PLACING_STEPS = 30
_PLACING_ITEMS = 6000
_WORTH_PLACING = 10_000_000  # entries; on fewer, compiling for it costs more than it saves


def refit(
    data: Responses,
    rule: ObservationRule,
    switches: Switches,
    prior: Prior,
    start: dict[str, np.ndarray],
    *,
    own_prior: bool = True,
    same_fleet: bool = False,
    tolerance: float,
    max_steps: int,
    descent: Descent | None = None,
    tick: Tick = silent,
) -> Estimate:
    """`start` holds every parameter by name, with NaN for new LLMs and new items.

    `own_prior` is as for `Fitter`. With `same_fleet`, the LLMs keep the weights that `prior` has.
    """
    fleet, rasch = measure_fleet(data, rule, prior.measured.kinship if same_fleet else None)
    prior, rows = prior.about(fleet), Rows(switches, int(data.n_options.max()), EPSILON)
    fitter = Fitter(data, rule, fleet, rasch, rows, own_prior, tick)
    llms, new = np.nan_to_num(rows.pack(start)), np.isnan(start["theta"])
    llms[0, new] = prior.measured.starting_theta[new]
    items = np.stack([start["slopes"].T, start["intercepts"].T])
    items = np.where(np.isnan(items), prior_mean(prior, data), items)

    layout = fitter.layout()
    stage = Stage(prior, llms, layout.scatter(items))
    fitter.compile_ahead(layout, rows, stage)
    if new.any() and data.n_llms * data.n_options.sum(dtype=int) > _WORTH_PLACING:
        tick("Placing new LLMs", None, None)
        llms[: rows.n_own, new] = _place(fitter, prior, new, llms, items)
    if (index := pilot_items(data, rule)).size < data.n_items:
        # A sample's curvature steers the first steps, so that the whole bank's is measured once.
        sample = fitter.layout(index)
        problem = fitter.problem(sample, rows, prior)
        curvature = problem.curvature(problem.at(llms, sample.scatter(items)))
        stage = stage._replace(curvature=curvature.scaled(data.n_items / index.size))
    return fitter.finish(
        layout, rows, stage, tolerance=tolerance, max_steps=max_steps, descent=descent
    )


def _place(
    fitter: Fitter,
    prior: Prior,
    new: Bool[np.ndarray, " llms"],
    llms: Matrix,
    items: Float[np.ndarray, "2 options items"],
) -> Float[np.ndarray, "own_rows new"]:
    """Roughly fit the new LLMs alone, on frozen items, which costs a small part of a full pass."""
    from scipy.optimize import minimize

    data = fitter.data.subset(llms=new)
    index = np.flatnonzero(data.answered.any(0) | ~data.answered.any())
    stride = -(-index.size // _PLACING_ITEMS)
    index = np.sort(np.random.default_rng(0).permutation(index)[::stride])
    rows, layout = fitter.compiled_rows, Layout(data, fitter.rule, index)
    penalty, pieces = Penalty.of(rows, prior, 1 / stride), layout.scatter(items)
    mean, precision = penalty.mean[:, new], (penalty.precision / penalty.weight)[:, new]
    amount, matrix = fitter.fleet.amount(prior.probability_weight)[new], llms[:, new]
    own, unit = slice(rows.n_own), (1 + amount / stride / 20) ** -0.5

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        matrix[own] = x.reshape(rows.n_own, -1) * unit
        loss, gradient, _ = gradient_pass(layout, rows, matrix, pieces, prior.probability_weight)
        pull = precision * (matrix - mean)
        return loss + 0.5 * (pull * (matrix - mean)).sum(), ((gradient + pull)[own] * unit).ravel()

    options = {"maxfun": _PLACING_STEPS, "gtol": 0.1}
    found = minimize(
        objective, (matrix[own] / unit).ravel(), method="L-BFGS-B", jac=True, options=options
    )
    return found.x.reshape(rows.n_own, -1) * unit
