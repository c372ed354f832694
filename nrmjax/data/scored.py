"""Which items have no options, and so no key to doubt and no chance level."""

import numpy as np
from jaxtyping import Bool

from nrmjax.data.responses import Responses

_KEYS_BY_CHANCE = 10  # so many real items in a row may all be keyed A


def optionless(data: Responses) -> Bool[np.ndarray, " items"]:
    """Scored items, and benchmarks stored as they are: choices of two, the key always first."""
    group = np.unique(data.benchmark, return_inverse=True)[1]
    other = (data.n_options != 2) | (data.key != 0) | data.has_probs.any(0)
    bare = (np.bincount(group, other) == 0) & (np.bincount(group) > _KEYS_BY_CHANCE)
    return data.scored | bare[group]
