"""What was seen of an answer, and its log-likelihood.

An observation is weight on single options plus optional weight on one set of options. That covers
probabilities, choices, right/wrong results and top-k responses. Options are the first axis.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int8

from nrmjax.data import credit
from nrmjax.data.responses import UNPARSED, WRONG, Responses
from nrmjax.model.equations import ABSENT, log_sum_exp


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
        choice: The chosen option, or a negative code. It is read only if `probs` is None.
        probs: Probabilities of reported options, or the shares of repeats; otherwise 0.
        vector: Answers that are the LLM's own probabilities. Any other counts as one choice.
        wrong: Answers of which all that `probs` leaves of 1 is known only to be wrong.
        unreported: Options outside a top-k list. They share what `probs` leaves of 1.
    """

    choice: Int8[Any, "*cells"]
    probs: Float[Any, "options *cells"] | None = None
    vector: Bool[Any, "*cells"] | None = None
    wrong: Bool[Any, "*cells"] | None = None
    unreported: Bool[Any, "options *cells"] | None = None


class ObservationRule(NamedTuple):
    """How responses become observations.

    Attributes:
        unparsed: Whether an unparsed answer is left out or counted as wrong.
        censored: Whether unreported options share the remaining mass. If not they get none, as in
            the paper.
    """

    unparsed: credit.Unparsed = "wrong"
    censored: bool = True

    def check(self) -> "ObservationRule":
        credit.counts(np.zeros(0), self.unparsed)
        return self

    def wrong(self, choice: Int8[Any, "*cells"]) -> Bool[Any, "*cells"]:
        """The cells that say only that the answer was wrong."""
        wrong = choice == WRONG
        return wrong | (choice == UNPARSED) if self.unparsed == "wrong" else wrong

    def observed(self, choice: np.ndarray) -> np.ndarray:
        return credit.counts(choice, self.unparsed)

    def has_wrong(self, data: Responses) -> bool:
        """Whether any answer, or any part of one, is known only to be wrong."""
        some = self.wrong(data.choice)
        if data.partial is not None:
            some |= ~np.isnan(data.partial)
        if self.unparsed == "wrong" and data.letter_mass is not None:
            some |= credit.usable_share(data) < 1
        return bool((some.any(0) & (data.n_options > 2)).any())


def gather_cells(
    data: Responses,
    rule: ObservationRule,
    items: Any = slice(None),
    width: int | None = None,
    *,
    with_wrong: bool = True,
    xp: Any = np,
) -> Cells:
    """Cells of shape ([options,] llms, items) for some items and their first options.

    `with_wrong` may be False if `rule.has_wrong` is. `xp` may be JAX's.
    """
    choice, key, pair = data.choice[:, items], data.key[items][None], data.n_options[items] == 2
    wrong, other = rule.wrong(choice), (1 - key).astype(np.int8)
    lost = rule.unparsed == "wrong" and data.letter_mass is not None
    if data.probs is None and data.partial is None and not lost:
        choice = xp.where(wrong & pair[None], other, choice)
        return Cells(choice, wrong=wrong & ~pair[None] if with_wrong else None)
    option = xp.arange(width or int(data.n_options.max()), dtype=np.int8)[:, None, None]
    if data.probs is None:
        probs, vector = (option == choice[None]).astype(np.float32), xp.zeros_like(wrong)
    else:
        probs = xp.moveaxis(data.probs[:, items, : len(option)], -1, 0)
        known = ~xp.isnan(probs[0])
        vector = known & ~credit.repeated(data, items)
        if xp is not np or not known.all():
            probs = xp.where(known[None], probs, option == choice[None])
    unreported = None
    if rule.censored and data.unreported is not None and data.letter_mass is not None:
        unreported = xp.moveaxis(data.unreported[:, items, : len(option)], -1, 0) & vector[None]
        mass = xp.clip(xp.nan_to_num(data.letter_mass[:, items], nan=1), 1e-30, 1)
        bound = 1 if data.bound is None else xp.nan_to_num(data.bound[:, items], nan=1)
        rest = xp.minimum(1 - mass, unreported.sum(0) * xp.clip(bound, 0, 1))
        probs = probs * (mass / (mass + rest)).astype(np.float32)[None]
    if data.partial is not None:
        score = data.partial[:, items]
        between = ~xp.isnan(score) & ~vector
        probs = xp.where(between[None], (option == key[None]) * score[None], probs)
        wrong |= between
    if lost:
        usable = credit.usable_share(data, xp, items)
        probs, wrong = probs * usable[None], wrong | (usable < 1)
    if xp is not np or (wrong & pair[None]).any():  # of two options, the wrong one is known
        probs = probs + (option == other[None]) * ((wrong & pair[None]) * (1 - probs.sum(0)))[None]
    wrong = wrong & ~pair[None] if with_wrong else None
    return Cells(choice, probs, vector, wrong, unreported)


def observe(
    cells: Cells,
    is_key: Bool[Any, "options *#cells"],
    exists: Bool[Any, "options *#cells"],
    probability_weight: Float[Array, ""] | float = 1.0,
    xp: Any = jnp,
) -> Observation:
    """Expand cells. A vector counts as `probability_weight` choices. `xp` may be NumPy."""
    if cells.probs is None:
        option = xp.arange(len(is_key), dtype=xp.int8).reshape((-1,) + (1,) * cells.choice.ndim)
        weights, rest = (option == cells.choice[None]).astype(float), 1.0
    else:
        worth = xp.where(cells.vector, probability_weight, 1.0)
        weights, rest = worth[None] * cells.probs, worth * xp.maximum(1 - cells.probs.sum(0), 0)
    members = None if cells.wrong is None else exists & ~is_key & cells.wrong[None]
    if cells.unreported is not None:
        members = exists & cells.unreported | (False if members is None else members)
    return Observation(weights, members, None if members is None else rest * members.any(0))


def cell_log_likelihood(
    log_probs: Float[Any, "options *cells"], seen: Observation, xp: Any = jnp
) -> Float[Any, "*cells"]:
    """Eq. 15's first term, per cell: Σ_k w_k log p_k + w_set log Σ_{k in set} p_k."""
    total = (seen.weights * log_probs).sum(0)
    if seen.members is None or seen.set_weight is None:
        return total
    return total + seen.set_weight * log_sum_exp(xp.where(seen.members, log_probs, ABSENT), xp)
