"""One group of items, with the LLMs' traits free to stray from those of the whole bank."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nrmjax.data.responses import Responses
from nrmjax.engine.devices import all_devices
from nrmjax.engine.layout import Layout
from nrmjax.engine.packing import Rows
from nrmjax.fitting.basis import shared_patterns
from nrmjax.fitting.penalty import Matrix
from nrmjax.fitting.penalty import Penalty as Fleet
from nrmjax.fitting.problem import Problem
from nrmjax.fitting.sandwich import theta_covariance
from nrmjax.models.fleet.tally import Tally
from nrmjax.models.observation import ObservationRule
from nrmjax.models.prior import Prior

_PINNED = 1e-3  # the spread that stands in for none


class Whole(NamedTuple):
    """The one-ability fit. `amount` is each LLM's number of answers, counted in choices."""

    data: Responses
    rule: ObservationRule
    prior: Prior
    rows: Rows
    llms: Matrix
    amount: Float[np.ndarray, " llms"]


class Group:
    """A problem of the default fit's form, whose prior is centred on the whole bank's traits.

    Attributes:
        offsets: How far θ, log s and δ lie from the whole bank's. The gate is left as it is.
        room: Scales the prior's variance. The whole bank's traits already follow a group in
            proportion to its share of an LLM's answers.
        noise: The sampling variance of the group's traits.
        kept: For each LLM, the matrix that takes true offsets to their shrunken estimates.
    """

    def __init__(self, whole: Whole, index: Int[np.ndarray, " items"], items: np.ndarray) -> None:
        part = whole.data.subset(items=index)
        self.whole, self.index, self.items = whole, index, items[..., index]
        self.rows = whole.rows._replace(switches=whole.rows.switches._replace(gate=False))
        self.alone = Fleet.of(self.rows, whole.prior, Tally.of(part, whole.rule))
        self.patterns = shared_patterns(part, whole.rule)
        self.took = self.alone.stiffness > 0
        self.room = np.maximum(1 - self.alone.stiffness / np.maximum(whole.amount, 1), 1e-3)
        self.offsets, self.noise = np.zeros((2, self.rows.n_rows, part.n_llms))
        self.kept = np.zeros((part.n_llms, self.rows.n_rows, self.rows.n_rows))
        self.item_variance = np.zeros_like(self.items)

    @property
    def freedom(self) -> Float[np.ndarray, " rows"]:
        """The share of an offset's variance that the gauge leaves."""
        return 1 - (1 + (np.arange(self.rows.n_rows) == 0)) / self.took.sum()

    def apart(self) -> Matrix:
        """The offsets, less the trend in θ of ability's, which the items' slopes could take up."""
        share, offsets = self.alone.share, self.offsets.copy()
        theta = self.whole.llms[0] - share @ self.whole.llms[0]
        offsets[0] -= theta * (share @ (theta * offsets[0])) / (share @ theta**2 + 1e-12)
        return offsets

    def fit(self, spread: Float[np.ndarray, " rows"], tolerance: float, max_steps: int) -> bool:
        whole, n = self.whole, self.rows.n_rows
        precision = 1 / (np.maximum(spread, _PINNED)[:, None] ** 2 * self.room)
        layout = Layout(whole.data, whole.rule, self.index, mesh=all_devices())
        fleet, held = self._fleet(precision), whole.llms[n:]
        problem = Problem(layout, fleet, whole.prior, whole.rows, self.patterns, held)
        items = np.zeros((*self.items.shape[:2], whole.data.n_items))
        items[..., self.index] = self.items
        start = problem.at(whole.llms[:n] + self.offsets, layout.scatter(items))
        found = minimise(problem, start, tolerance=tolerance, max_steps=max_steps, confirm=True)

        self.offsets = (found.point.llms - whole.llms[:n]) * self.took * (spread > 0)[:, None]
        self.items = layout.gather(found.point.items)[..., self.index]
        self.item_variance = found.curvature.item_variance[..., self.index]
        inverse = problem.inverse(found.point, found.curvature)
        factors, root = inverse.factors[:-1], np.sqrt(self.freedom)
        posterior = inverse.blocks[:-1] + factors * inverse.weights @ factors.swapaxes(1, 2)
        lost = posterior / np.outer(root, root) * precision.T[:, None]
        self.kept = (np.eye(n) - np.clip(lost, -1, 1)) * self.took[:, None, None]
        noise = np.einsum("jab,jab->aj", self.kept, posterior)
        noise[0] = np.diag(theta_covariance(problem, found.point, inverse))
        # A few saturated items can leave the Hessian nearly singular, but the prior still holds.
        self.noise = np.clip(noise, 0, 1 / precision)
        return found.converged

    def _fleet(self, precision: Matrix) -> Fleet:
        """The gauge is the whole bank's, with ability stretched to a slope of about 1 on θ."""
        alone, llms = self.alone, self.whole.llms[: self.rows.n_rows]
        origin = llms @ alone.share
        if self.rows.switches.sharpness:
            origin[1] = 0.5 * np.log(alone.share @ np.exp(2 * llms[1]))
        extra = min(alone.share @ self.apart()[0] ** 2, alone.share @ (1 / precision[0]))
        radius = np.sqrt(alone.share @ (llms[0] - origin[0]) ** 2 + extra + 1e-12)

        # An LLM at chance on this group is drawn to its accuracy there, as in a fit of it alone.
        pull, noise = np.zeros(llms.shape), np.zeros(llms.shape)
        pull[0], noise[0] = alone.precision[0] - 1, (alone.noise[0] - 1) * radius**2
        drawn = llms * precision
        drawn[0] += pull[0] * origin[0] + radius * alone.mean[0] * alone.precision[0]
        total = precision + pull
        floor = np.minimum(alone.floor, llms[self.rows.n_major - 1])
        parts = drawn / total, total, noise, floor, alone.stiffness
        return Fleet(self.rows, alone.share, *parts, origin[:, None], radius)
