"""The covariance of the Rasch ability, in logits. A firmly tethered θ has the same.

It has four parts.

1. The sandwich over items: item i moves t by H⁻¹ r_i, where r_i holds its residuals.
2. Leverage. An item that is the only link between two groups has no residual along that link, so
   the sandwich cannot see its luck. The same holds for an LLM with few answers, or none wrong.
3. LLMs differ by subject, which matters where they took different ones (`subjects.py`).
4. Items that were chosen by other LLMs' answers hardly link their takers to anyone.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nrmjax.compute.compiling import Kernel, einsum
from nrmjax.data.responses import Responses
from nrmjax.fitting.errors import subjects
from nrmjax.fitting.errors.clusters import Influences, clustered_covariance
from nrmjax.model.fleet.facts import Measured
from nrmjax.model.fleet.linking import MAX_BLOCKS
from nrmjax.model.fleet.rasch import PerLLM, Rasch, Sheet, cells, in_blocks
from nrmjax.model.prior import Prior

Covariance = Float[np.ndarray, "llms llms"]

_LEVERAGE = 2.0  # a link's residual shows half of its luck, and the fit that it pulls hides more
_SOFT = 0.5  # a mode that is less stiff than this moves groups of LLMs
_ADDED_ANSWER = 0.5  # the most variance that the fit's two half answers can have
_CHOSEN_SD = 1.0  # in logits, of each LLM that took chosen items, and as much again of them all
_RUN = 2048  # items, as a product with every pair of LLMs needs many


class _Sums(NamedTuple):
    scatter: PerLLM  # of the residuals
    leverage: PerLLM
    of_modes: Float[Any, " modes"]
    by_subject: Float[Any, "4 llms subjects"]


@Kernel.unoptimised_below(100_000)
def _influence(
    n_subjects: int, run: Sheet, level: Array, subject: Int[Array, "blocks 2 block"], fit: Rasch
) -> tuple[Float[Array, "items llms"], _Sums]:
    credit, subject = (x.swapaxes(0, 1).reshape(x.shape[1], -1) for x in (run.credit, subject))
    found = cells(run._replace(credit=credit), fit, level.ravel())
    r, v, total = found.residual, found.variance, found.variance.sum(0) + 1e-12
    influence = fit.solve(r)
    influence -= einsum("j,ji->i", run.votes / run.votes.sum(), influence)[None]
    # Each item's part of the curvature: along each LLM's own t, and along each mode.
    own, modes = (
        found.slope[None] * v * (1 - v / total[None]),
        fit.modes * fit.stiffness[None] ** -0.5,
    )
    mean, square = (einsum("ji,jf->if", v, x) for x in (modes, modes**2))
    part = (
        found.slope[:, None] * (square - mean**2 / total[:, None]) * (fit.stiffness < _SOFT)[None]
    )
    of_modes = einsum("i,if->f", jnp.minimum(part.sum(1), 1), jnp.maximum(part, 0))
    member = (subject[..., None] == jnp.arange(n_subjects)[None, None]).sum(0, dtype=float)
    whole = found.chance * (1 - found.chance) * (found.weight.sum(0) > 0)[None]
    by_subject = jnp.stack([einsum("ji,ig->jg", x, member) for x in (v, whole, r, r**2)])
    return influence.T, _Sums((r**2).sum(1), (own**2).sum(1) / fit.diagonal, of_modes, by_subject)


@dataclasses.dataclass
class RaschErrors:
    """`covariance` is the sandwich plus `link`, which holds the other parts."""

    data: Responses
    measured: Measured

    def __post_init__(self) -> None:
        data, (fleet, _, fit, blocks, selection) = self.data, self.measured
        named = np.unique(data.benchmark, return_inverse=True)[1]
        named = named * min(named.max() + 1, MAX_BLOCKS) // (named.max() + 1)
        self._subject, self._sums = np.stack([named, MAX_BLOCKS + blocks.of_item]), []
        self.covariance = clustered_covariance(self.influences(), data)
        sums = jax.tree.map(lambda *x: np.sum(x, 0, dtype=float), *jax.device_get(self._sums))
        votes = fleet.weight
        ridge, floor = votes / votes.sum(), _ADDED_ANSWER * votes**2
        own = (_LEVERAGE * sums.leverage + np.maximum(floor - sums.scatter, 0)) / np.maximum(
            fit.diagonal, _ADDED_ANSWER * votes
        ) ** 2
        # Along a soft mode that no answer tells of, the fit's wide prior is all there is.
        of_prior = (fit.stiffness < _SOFT) * (ridge @ fit.modes**2) / fit.stiffness
        factors = [fit.modes * np.sqrt((_LEVERAGE * sums.of_modes + of_prior) / fit.stiffness)]
        if (newcomers := selection.newcomers).any():
            own += newcomers * _CHOSEN_SD**2
            factors.append(newcomers[:, None] * _CHOSEN_SD)
        factors = np.hstack(factors)
        factors -= ridge @ factors
        self.link: Covariance = (factors @ factors.T).astype(self.covariance.dtype)
        if (blocks.answers < blocks.answers.max(0)).any():
            tables = sums.by_subject[..., :MAX_BLOCKS], sums.by_subject[..., MAX_BLOCKS:]
            self.link += subjects.covariance(*tables, fleet.rasch, votes)
        subjects.add_diagonal(self.link, own * (fleet.amount(1) > 0), votes)
        self.covariance += self.link

    def in_units_of(self, theta: PerLLM, prior: Prior) -> Covariance:
        """For a θ that follows t. The options stretch it a little, and so its errors too."""
        terms, scale = prior.for_llms(), prior.measured.scale
        stretch = (terms.share @ theta**2 + 1e-6) / (terms.share @ terms.centre**2 + 1e-6)
        return self.covariance * float(np.clip(stretch, 0.5, 2) / scale**2)

    def influences(self) -> Iterator[Influences]:
        """What each item adds to t, a run of items at a time."""
        sheet, fit, n_items = self.measured.sheet, self.measured.rasch, self.data.n_items
        n_blocks, _, size = sheet.credit.shape
        subject, count = in_blocks(self._subject, n_blocks, size, -1), min(_RUN // size, n_blocks)
        for start in range(0, -(-n_items // size), count):
            run = slice(start, start + count)
            arguments = sheet._replace(credit=sheet.credit[run]), fit.level[run], subject[run]
            influence, sums = _influence(2 * MAX_BLOCKS, *arguments, fit._replace(level=None))
            self._sums.append(sums)
            yield np.arange(start * size, min(run.stop * size, n_items)), influence
