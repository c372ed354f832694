"""Named parameters as one vector, for the linear algebra of whitening."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from nrmjax.model.equations import Traits
from nrmjax.model.gauge import Unconstrained

_OF_EACH_LLM = Traits._fields[:4]


class Packing(NamedTuple):
    """First come the LLMs' own parameters, as rows of LLMs; then the gate's; then any others."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    @classmethod
    def of(cls, values: Unconstrained) -> Self:
        names = dict.fromkeys([*Traits._fields, *sorted(values)])
        return cls(tuple((name, np.shape(values[name])) for name in names if name in values))

    def size(self, names: Any = None) -> int:
        return sum(math.prod(shape) for name, shape in self.shapes if not names or name in names)

    @property
    def n_llms(self) -> int:
        return self.size(["theta"])

    @property
    def n_own(self) -> int:
        """How many of the parameters belong to one LLM or another."""
        return self.size(_OF_EACH_LLM)

    def flat(self, values: Unconstrained, xp: Any = np) -> Float[Any, " parameters"]:
        return xp.concatenate([xp.ravel(values[name]) for name, _ in self.shapes])

    def named(self, flat: Float[Any, "*draws parameters"]) -> dict[str, Any]:
        values, end = {}, 0
        for name, shape in self.shapes:
            start, end = end, end + math.prod(shape)
            values[name] = flat[..., start:end].reshape((*flat.shape[:-1], *shape))
        return values
