"""An answer's credit. Every accuracy, tether and verdict takes it from here.

An answer earns 1 if right and 0 if wrong, or its score where it has one. Repeats earn their mean.
An answer that was given but is unusable is wrong, unless the rule omits it. A request that failed,
or was never made, is missing and does not count.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.errors import InputError

Unparsed = Literal["wrong", "omit"]
Answers = Any  # `Responses`, which import this file; their arrays may be NumPy's or JAX's


class Marks(NamedTuple):
    """Each answer's credit, which is 0 where it does not count, and whether it counts."""

    credit: Float[Any, "llms items"]
    counts: Bool[Any, "llms items"]

    def accuracy(self, axis: int = 1) -> Float[np.ndarray, " n"]:
        """The mean credit of each LLM, or with `axis` 0 of each item; NaN without an answer."""
        count = self.counts.sum(axis)
        return self.credit.sum(axis, dtype=float) / np.where(count > 0, count, np.nan)


def marks(data: Answers, unparsed: str = "wrong", xp: Any = np, items: Any = slice(None)) -> Marks:
    """Mark the answers to some or all items. `xp` may be `jax.numpy`."""
    choice, key = data.choice[:, items], data.key[items][None]
    credit = (choice == key.astype(np.int8)).astype(np.float32)
    if data.n_samples is not None and data.probs is not None:
        share = xp.take_along_axis(data.probs[:, items], key.astype(int)[..., None], 2)[..., 0]
        credit = xp.where((data.n_samples[:, items] > 0) & ~xp.isnan(share), share, credit)
    if data.partial is not None:
        credit = xp.where(xp.isnan(data.partial[:, items]), credit, data.partial[:, items])
    if unparsed == "wrong" and data.letter_mass is not None:
        credit = credit * usable_share(data, xp, items)
    return Marks(credit, counts(choice, unparsed))


def counts(choice: Any, unparsed: str) -> Bool[Any, "*cells"]:
    """Which cells of `Responses.choice` hold an answer that counts."""
    if unparsed not in ("omit", "wrong"):
        raise InputError(f"unparsed must be 'omit' or 'wrong', not {unparsed!r}.")
    return (choice != MISSING) & (choice != UNPARSED) if unparsed == "omit" else choice != MISSING


def repeated(data: Answers, items: Any = slice(None)) -> Bool[Any, "#llms items"]:
    """Cells that may be a mean of several answers. Their `letter_mass` is the usable share."""
    scored = data.scored[items][None]
    return scored if data.n_samples is None else scored | (data.n_samples[:, items] > 0)


def usable_share(data: Answers, xp: Any = np, items: Any = slice(None)) -> Float[Any, "llms items"]:
    """The share of each cell's repeats from which an answer could be read."""
    mass = xp.nan_to_num(data.letter_mass[:, items], nan=1)
    return xp.where(repeated(data, items), mass, np.float32(1))


def vectors(data: Answers) -> Bool[np.ndarray, "llms items"]:
    """Cells that hold an LLM's own probabilities, and not the frequencies of its repeats."""
    return data.has_probs & ~repeated(data)


def mostly_vectors(data: Answers) -> bool:
    return bool(2 * vectors(data).sum() > data.answered.sum())
