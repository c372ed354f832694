"""What was seen of an answer, and its log-likelihood.

An observation is weight on single options plus optional weight on one set of options. That covers
probabilities, choices, right/wrong results and top-k responses. Options are the first axis.
"""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int8, UInt8

from nrmjax.data.responses import UNPARSED, WRONG, Responses
from nrmjax.errors import InputError
from nrmjax.model.equations import ABSENT, log_sum_exp

UNLIMITED = 255


class Observation(NamedTuple):
    weights: Float[Array, "options *cells"]
    members: Bool[Array, "options *cells"] | None = None
    set_weight: Float[Array, "*cells"] | None = None

    def scaled(self, weight: Float[Array, "*#cells"]) -> "Observation":
        of_set = None if self.set_weight is None else self.set_weight * weight
        return Observation(self.weights * weight[None], self.members, of_set)


class Cells(NamedTuple):
    """Responses in compact form. `observe` expands them, one block at a time.

    Attributes:
        choice: The chosen option, where the answer is a single choice; otherwise negative.
        probs: Probabilities of reported options; 0 where the answer is not a vector.
        worth: The most choices that a vector can count as: its number of samples, if it has one.
        wrong: Answers known only to be wrong.
        unreported: Options outside a top-k list. They share what `probs` leaves of 1.
    """

    choice: Int8[Any, "*cells"]
    probs: Float[Any, "options *cells"] | None = None
    worth: UInt8[Any, "*cells"] | None = None
    wrong: Bool[Any, "*cells"] | None = None
    unreported: Bool[Any, "options *cells"] | None = None


class ObservationRule(NamedTuple):
    """How responses become observations.

    Attributes:
        unparsed: Whether an unparsed answer is left out or counted as wrong.
        censored: Whether unreported options share the remaining mass. If not they get none, as in
            the paper.
    """

    unparsed: Literal["omit", "wrong"] = "omit"
    censored: bool = True

    def check(self) -> "ObservationRule":
        if self.unparsed not in ("omit", "wrong"):
            raise InputError(f"unparsed must be 'omit' or 'wrong', not {self.unparsed!r}.")
        return self

    def wrong(self, choice: Int8[Any, "*cells"]) -> Bool[Any, "*cells"]:
        """The cells that say only that the answer was wrong."""
        wrong = choice == WRONG
        return wrong | (choice == UNPARSED) if self.unparsed == "wrong" else wrong

    def observed(self, choice: np.ndarray) -> np.ndarray:
        return (choice >= 0) | self.wrong(choice)


def gather_cells(
    data: Responses,
    rule: ObservationRule,
    items: Any = slice(None),
    width: int | None = None,
    *,
    with_wrong: bool | None = None,
    xp: Any = np,
) -> Cells:
    """Cells of shape ([options,] llms, items) for some items and their first options.

    A partial score is a vector of right and wrong that counts as one choice. `xp` may be JAX's.
    """
    choice = data.choice[:, items]
    wrong = rule.wrong(choice)
    if not (wrong.any() if with_wrong is None else with_wrong):
        wrong = None
    if data.probs is None and data.partial is None:
        return Cells(choice, wrong=wrong)
    if data.probs is None:
        probs = xp.full((width or int(data.n_options.max()), *choice.shape), np.nan, np.float32)
    else:
        probs = xp.moveaxis(data.probs[:, items, :width], -1, 0)
    is_vector = ~xp.isnan(probs[0])
    probs = xp.where(is_vector[None], probs, np.float32(0))
    worth = xp.where(is_vector, np.uint8(UNLIMITED), np.uint8(0))
    if data.n_samples is not None:
        samples = data.n_samples[:, items]
        worth = xp.where(samples > 0, xp.minimum(worth, samples), worth).astype(np.uint8)
    unreported = None
    if rule.censored and data.unreported is not None and data.letter_mass is not None:
        unreported = xp.moveaxis(data.unreported[:, items, :width], -1, 0) & is_vector[None]
        mass = xp.clip(xp.nan_to_num(data.letter_mass[:, items], nan=1), 1e-30, 1)
        bound = 1 if data.bound is None else xp.nan_to_num(data.bound[:, items], nan=1)
        rest = xp.minimum(1 - mass, unreported.sum(0) * xp.clip(bound, 0, 1))
        probs = probs * (mass / (mass + rest)).astype(np.float32)[None]
    if data.partial is not None:
        score = data.partial[:, items]
        between, option = ~xp.isnan(score) & ~is_vector, xp.arange(len(probs))[:, None, None]
        split = xp.where(option == 0, score[None], (option == 1) * (1 - score[None]))
        probs, worth = xp.where(between[None], split, probs), xp.where(between, np.uint8(1), worth)
    return Cells(xp.where(worth > 0, np.int8(-1), choice), probs, worth, wrong, unreported)


def observe(
    cells: Cells,
    is_key: Bool[Any, "options *#cells"],
    exists: Bool[Any, "options *#cells"],
    probability_weight: Float[Array, ""] | float = 1.0,
    xp: Any = jnp,
) -> Observation:
    """Expand cells. A vector counts as `probability_weight` choices. `xp` may be NumPy."""
    width, choice = is_key.shape[0], xp.asarray(cells.choice)
    option = xp.arange(width, dtype=xp.int8).reshape((width,) + (1,) * choice.ndim)
    weights = (option == choice[None]).astype(float)
    members, set_weight = None, None
    if cells.wrong is not None:
        wrong = xp.asarray(cells.wrong)
        members, set_weight = exists & ~is_key & wrong[None], wrong.astype(float)
    if cells.probs is not None:
        probs = xp.asarray(cells.probs)
        worth = xp.minimum(xp.asarray(cells.worth).astype(float), probability_weight)
        weights = weights + worth[None] * probs
        if cells.unreported is not None:
            unreported = exists & cells.unreported
            rest = worth * unreported.any(0) * xp.maximum(1 - probs.sum(0), 0)
            members = unreported if members is None else members | unreported
            set_weight = rest if set_weight is None else set_weight + rest
    return Observation(weights, members, set_weight)


def cell_log_likelihood(
    log_probs: Float[Array, "options *cells"], seen: Observation
) -> Float[Array, "*cells"]:
    """Eq. 15's first term, per cell: Σ_k w_k log p_k + w_set log Σ_{k in set} p_k."""
    total = (seen.weights * log_probs).sum(0)
    if seen.members is None or seen.set_weight is None:
        return total
    return total + seen.set_weight * log_sum_exp(jnp.where(seen.members, log_probs, ABSENT))
