"""Option curves fitted without the key, from which wrong keys show.

The fit's priors and its gate both favour the stated key. So each item is fitted again as Bock's
model, with the LLMs' abilities frozen and a prior that treats all options alike. The answers enter
only as totals at a few abilities, so the fit costs the same however many LLMs there are.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from nrmjax.auditing.votes import GroupVotes, item_blocks, spread_of
from nrmjax.data.responses import Responses
from nrmjax.model import equations
from nrmjax.model.equations import Traits

_STRONGEST = 2.0  # in standard deviations of the fleet; further out, a few LLMs would decide
_SLOPE_SD, _INTERCEPT_SD = 0.5, 2.0
_PSEUDO_ANSWERS = 1.0
_TOLERANCE, _MAX_STEPS = 1e-2, 50


class BlindCurves(NamedTuple):
    """Option curves that owe nothing to the key, on the scale of the abilities given.

    Attributes:
        slopes: 0 in padding.
        intercepts: -inf in padding.
        strong: The ability at which options are compared: that of the best LLM.
        beyond: How far that is above the best LLM that answered each item.
    """

    slopes: Float[np.ndarray, "items options"]
    intercepts: Float[np.ndarray, "items options"]
    strong: float
    beyond: Float[np.ndarray, " items"]

    def at(self, theta: Float[np.ndarray, " thetas"]) -> Float[np.ndarray, "options thetas items"]:
        return _chances(self.slopes.T.copy(), self.intercepts.T.copy(), theta)

    def logits(self) -> Float[np.ndarray, "items options"]:
        """Those of a strong LLM, or of the item's best answerer if that is weaker."""
        return self.slopes * (self.strong - self.beyond)[:, None] + self.intercepts

    def rivals(
        self, key: Int[np.ndarray, " items"]
    ) -> tuple[Int[np.ndarray, " items"], Float[np.ndarray, " items"]]:
        """The distractor that a strong LLM likes best, and its log-odds against the key."""
        logits, rows = self.logits(), np.arange(len(key))
        stated = logits[rows, key]
        logits[rows, key] = -np.inf
        return logits.argmax(1), (logits.max(1) - stated).astype(float)


def blind_curves(
    data: Responses,
    theta: Float[np.ndarray, " llms"],
    weight: Float[np.ndarray, " llms"],
    totals: GroupVotes | None = None,
) -> BlindCurves:
    """Refit every item. A probability vector counts as one answer, shared among the options."""
    weight = weight * data.answered.any(1) if data.answered.any() else weight
    totals = totals or GroupVotes.of(data, theta, weight)
    mean, sd = spread_of(theta, weight)
    sd = sd if sd > 1e-9 else 1.0
    nodes = ((totals.nodes - mean) / sd).astype(np.float32)
    imagined = _PSEUDO_ANSWERS * totals.node_weight[:, None] / totals.node_weight.sum()
    curves = np.zeros((2, data.n_items, data.n_options.max()), np.float32)
    curves[1] = -np.inf
    for items, width in item_blocks(data.n_options, depth=128):
        votes = totals.at_nodes[:width].take(items, 2) + imagined / width
        curves[:, items, :width] = _newton(votes, nodes).transpose(0, 2, 1)
    slopes = curves[0] / sd
    strong = min(float(theta[weight > 0].max()), mean + _STRONGEST * sd)
    order = np.argsort(-theta)
    beyond = np.maximum(strong - theta[order[data.answered[order].argmax(0)]], 0)
    return BlindCurves(slopes, curves[1] - mean * slopes, strong, beyond)


def _chances(
    slopes: Float[Any, "options items"],
    intercepts: Float[Any, "options items"],
    theta: Float[Any, " thetas"],
) -> Float[np.ndarray, "options thetas items"]:
    llm = Traits(theta[:, None].astype(np.float32))
    logits = equations.logits(llm, slopes[:, None], intercepts[:, None], None, cast(Any, 0))
    return softmax(logits, 0)


def _newton(
    votes: Float[np.ndarray, "options nodes items"], nodes: Float[np.ndarray, " nodes"]
) -> Float[np.ndarray, "2 options items"]:
    """Each item's posterior mode. The objective is convex, so short Newton steps reach it."""
    width, _, n_items = votes.shape
    basis = np.stack([nodes, np.ones_like(nodes)])
    products = (basis[:, None] * basis).reshape(4, -1)
    precision = np.array([_SLOPE_SD, _INTERCEPT_SD], np.float32)[:, None, None] ** -2
    x = np.zeros((2, width, n_items), np.float32)
    start = np.log(votes.sum(1))
    x[1] = 0.8 * (start - start.mean(0))
    active, k, d = np.arange(n_items), np.arange(width), np.arange(2 * width)
    for _ in range(_MAX_STEPS):
        now, seen = x.take(active, 2), votes.take(active, 2)
        p, total = _chances(now[0], now[1], nodes), seen.sum(0)
        gradient = (basis @ (seen - total * p)).transpose(1, 0, 2) - precision * now
        # The Hessian is diagonal blocks less one outer product per node.
        factor = (basis[:, None, :, None] * (np.sqrt(total) * p)).reshape(2 * width, len(nodes), -1)
        factor = np.ascontiguousarray(factor.transpose(2, 0, 1))
        hessian = -factor @ np.ascontiguousarray(factor.transpose(0, 2, 1))
        blocks = (products @ (total * p)).T.reshape(-1, 2, 2, width)
        for row, column in np.ndindex(2, 2):
            hessian[:, row * width + k, column * width + k] += blocks[:, row, column]
        hessian[:, d, d] += np.repeat(precision.ravel(), width)
        step = np.linalg.solve(hessian, gradient.reshape(2 * width, -1).T[..., None])[..., 0]
        size = np.abs(step).max(1)
        x[:, :, active] += (step.T / np.maximum(size, 1)).reshape(2, width, -1)
        active = active[size > _TOLERANCE]
        if not active.size:
            break
    return x
