"""The Rasch ability t, to which θ is tethered.

P(right) = σ(c t + b). The items have no prior, so an item only compares the LLMs that answered it,
and which items an LLM happened to take does not move its t. For an item with m answers,
c = m / (m − 1) removes the bias of the joint mode (Wright and Douglas, 1977).

Each b is solved given t, and t takes Newton steps. Its Hessian is a graph's Laplacian: nearly
diagonal, but for a few soft modes, in which weakly linked groups of LLMs move against one another.
Subspace iteration finds those as the fit goes, so the cost is linear in the number of LLMs.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Float16

from nrmjax.compute.compiling import Kernel, einsum
from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses

PerLLM = Float[Any, " llms"]
PerCell = Float[Array, "llms block"]

MODES = 48  # that are sought at first. A fleet of no more LLMs has its exact Hessian.
_MAX_STEPS = 60
_SEARCH_STEPS = 4  # that the soft modes need to stand out
_TOLERANCE = 1e-4  # of the last step's squared length, in standard errors
_BLOCK_CELLS = 2**17
_RUN = 16  # blocks; more than this are padded to a multiple of it


class Sheet(NamedTuple):
    """Right and wrong, in blocks of items.

    Attributes:
        credit: Each answer's credit; negative where there is none.
        votes: Each LLM's share of a vote.
        regression: How far its answers are drawn to its accuracy, if they decided who took what.
        weights: Multiplies each answer's terms.
    """

    credit: Float16[Any, "blocks llms block"]
    votes: PerLLM
    regression: PerLLM
    weights: Float[Any, "blocks #llms block"] | None = None

    @classmethod
    def of(
        cls, data: Responses, unparsed: str, votes: Any, regression: Any, weights: Any = None
    ) -> Self:
        """With `weights`, the arrays may be traced."""

        def marked(items: slice, xp: Any) -> Any:
            credit, counts = marks(data, unparsed, xp, items)
            return xp.where(counts, credit, np.float32(-1)).astype(np.float16)

        n_blocks, size = block_shape(data.n_llms, data.n_items)
        if weights is not None:
            weights = jnp.broadcast_to(weights, (len(weights), data.n_items))
            credit = jnp.where(weights > 0, marked(slice(None), jnp), -1)
            stacks = (in_blocks(x, n_blocks, size, -1, jnp) for x in (credit, weights))
            return cls(next(stacks), votes, regression, next(stacks))
        credit = np.full((n_blocks, data.n_llms, size), -1, np.float16)
        for block, start in zip(credit, range(0, data.n_items, size), strict=False):
            block[:, : data.n_items - start] = marked(slice(start, start + size), np)
        return cls(credit, votes, regression)


def block_shape(n_llms: int, n_items: int) -> tuple[int, int]:
    """The number of blocks and their items, rounded up so that banks share compiled code."""
    size = int(np.clip(2 ** np.floor(np.log2(_BLOCK_CELLS / n_llms)), 128, 1024))
    count = -(-n_items // size)
    return (1 << (count - 1).bit_length() if count < _RUN else count + -count % _RUN), size


def in_blocks(x: Any, n_blocks: int, size: int, fill: float, xp: Any = np) -> Any:
    """(rows, items) to (blocks, rows, items of a block)."""
    x = xp.pad(x, ((0, 0), (0, n_blocks * size - x.shape[1])), constant_values=fill)
    return x.reshape(len(x), n_blocks, size).swapaxes(0, 1)


class Rasch(NamedTuple):
    """A Rasch fit. The inverse Hessian is diag(1 / `diagonal`) + Σ (1 / stiffness − 1) mode modeᵀ.

    Attributes:
        ability: t, in logits, with a weighted mean of 0.
        level: Each item's log-odds at the mean ability of the LLMs that answered it.
        information: Σ p (1 − p) over each LLM's answers.
        smoothing: The shift and the factor that keep each LLM's credit off 0 and 1.
    """

    ability: PerLLM
    level: Float[Any, "blocks block"]
    information: PerLLM
    diagonal: PerLLM
    modes: Float[Any, "llms modes"]
    stiffness: Float[Any, " modes"]
    smoothing: Float[Any, "2 llms"]
    converged: Bool[Any, ""]

    def solve(self, x: Float[Array, "llms n"]) -> Float[Array, "llms n"]:
        """The inverse Hessian times x."""
        along = (1 / self.stiffness - 1)[:, None] * einsum("jf,jn->fn", self.modes, x)
        return x / self.diagonal[:, None] + einsum("jf,fn->jn", self.modes, along)


class Cells(NamedTuple):
    """One block at some abilities. `residual` and `variance` are weighted, and 0 if unanswered."""

    level: Float[Array, " block"]
    slope: Float[Array, " block"]
    weight: PerCell
    chance: PerCell
    residual: PerCell
    variance: PerCell


def cells(block: Sheet, fit: Rasch, level: Float[Array, " block"]) -> Cells:
    """Solve one block's items, starting from `level`."""
    seen = (block.credit >= 0).astype(float)
    # Relatives share a vote only as far as they all answered the item.
    present = jnp.maximum(seen.sum(0) - 1, 0) / max(len(seen) - 1, 1)
    weight = seen / (1 + (1 / block.votes - 1)[:, None] * present[None])
    slope = 1 + 1 / jnp.maximum(weight.sum(0) - 1, 1)
    weight = weight if block.weights is None else weight * block.weights
    credit = fit.smoothing[0][:, None] + fit.smoothing[1][:, None] * block.credit.astype(float)
    total = weight.sum(0) + 1e-12
    middle = einsum("j,ji->i", fit.ability, weight) / total
    lead, right = slope[None] * (fit.ability[:, None] - middle[None]), (weight * credit).sum(0)
    share = jnp.clip(right / total, 1e-6, 1 - 1e-6)

    def newton(state: tuple) -> tuple:
        level, _, limit = state
        p = jax.nn.sigmoid(lead + level[None])
        step = (right - (weight * p).sum(0)) / ((weight * p * (1 - p)).sum(0) + 1e-6 * total)
        step = jnp.clip(step, -limit, limit)
        return level + step, jnp.abs(step).max(), 0.9 * limit  # so that none swings for ever

    start = jnp.where(jnp.isnan(level), jnp.log(share / (1 - share)), level), jnp.inf, 1.5
    level = jax.lax.while_loop(lambda state: state[1] > 0.03, newton, start)[0]
    p = jax.nn.sigmoid(lead + level[None])
    residual, variance = weight * (credit - p), weight * p * (1 - p)
    last = residual.sum(0) / (variance.sum(0) + 1e-6 * total)
    return Cells(level + last, slope, weight, p, residual - variance * last[None], variance)


def over_sheet(function: Any, sheet: Sheet, *per_block: Any) -> tuple[Any, Any]:
    """`function(block, …)` gives what to sum over the blocks, and what to stack."""

    def one(x: tuple) -> Any:
        return function(sheet._replace(credit=x[0], weights=x[1]), *x[2:])

    summed, each = jax.lax.map(one, (sheet.credit, sheet.weights, *per_block))
    return jax.tree.map(lambda x: x.sum(0), summed), each


@Kernel.unoptimised_below(150_000)
def fit_rasch(n_modes: int, sheet: Sheet) -> Rasch:
    """Pure. It may not converge if the fleet has more soft modes than are sought."""
    n_llms, votes = len(sheet.votes), sheet.votes

    def totals(block: Sheet) -> tuple[Any, None]:
        seen = (block.credit >= 0).astype(float)
        shared = seen * (seen.sum(0) > 1)[None] * (1 if block.weights is None else block.weights)
        return (shared.sum(1), (shared * block.credit).sum(1)), None

    # Half a right and half a wrong answer more give a perfect score a finite t.
    count, right = over_sheet(totals, sheet)[0]
    accuracy, kept = (right + 0.5) / (count + 1), (1 - sheet.regression) * count / (count + 1)
    smoothing = jnp.stack([accuracy - kept * right / jnp.maximum(count, 1e-6), kept])
    ridge = votes / votes.sum()  # a prior so wide that it holds only groups with no telling link

    def centred(t: PerLLM) -> PerLLM:
        return t - (ridge * t).sum()

    def step(state: tuple[Rasch, Array, Any]) -> tuple[Rasch, Array, Any]:
        fit, directions, steps = state
        root = jnp.sqrt(fit.diagonal)[:, None]
        basis = jnp.eye(n_llms) if n_llms <= n_modes else jnp.linalg.qr(root * directions)[0]
        basis /= root

        def one(block: Sheet, level: Array) -> tuple[Any, Array]:
            found = cells(block, fit, level)
            v, total = found.variance, found.variance.sum(0) + 1e-12
            mean = einsum("ji,jf->if", v, basis) * (found.slope / total)[:, None]
            pull = einsum("ji,i->j", v, found.slope)[:, None] * basis
            own = einsum("ji,i->j", v * (1 - v / total[None]), found.slope)
            # An item with few answers follows them, and hides this much of their variance.
            hidden = (found.weight**2 / (found.weight.sum(0) + 1e-12)[None]).sum(1)
            sums = found.residual.sum(1), v.sum(1) + accuracy * (1 - accuracy) * hidden, own
            return (*sums, pull - einsum("ji,if->jf", v, mean)), found.level

        (gradient, information, diagonal, product), level = over_sheet(one, sheet, fit.level)
        gradient, diagonal = gradient - ridge * fit.ability, diagonal + ridge
        # The items follow a shift of all LLMs for free. This term pins it.
        pin = (
            fit.diagonal[:, None] * (einsum("j,jf->f", fit.diagonal, basis) / (root**2).sum())[None]
        )
        product += ridge[:, None] * basis + pin
        stiffness, turn = jnp.linalg.eigh(einsum("jf,jg->fg", basis, product))
        stiffness = jnp.maximum(stiffness, (ridge / fit.diagonal).min())
        fit = fit._replace(modes=einsum("jf,fg->jg", basis, turn), stiffness=stiffness)
        move = fit.solve(gradient[:, None])[:, 0]
        searched = steps >= (0 if n_llms <= n_modes else _SEARCH_STEPS - 1)
        converged = searched & ((move * gradient).sum() < _TOLERANCE)
        fit = fit._replace(
            ability=centred(fit.ability + move / jnp.maximum(1, jnp.abs(move).max())),
            level=level,
            information=information / votes + 0.25 / (count + 1),
            diagonal=jnp.where(converged, fit.diagonal, diagonal),
            converged=converged,
        )
        return fit, basis - product / diagonal[:, None], steps + 1

    shape, guess = (n_llms, min(n_llms, n_modes)), votes * count * accuracy * (1 - accuracy) + ridge
    unknown = jnp.full(sheet.credit.shape[::2], jnp.nan, float)
    start = centred(jnp.log(accuracy / (1 - accuracy))), unknown, guess, guess
    start = Rasch(*start, jnp.zeros(shape), jnp.ones(shape[1]), smoothing, jnp.array(False))
    directions = jnp.asarray(np.random.default_rng(0).standard_normal(shape), float)
    return jax.lax.while_loop(
        lambda state: ~state[0].converged & (state[2] < _MAX_STEPS), step, (start, directions, 0)
    )[0]
