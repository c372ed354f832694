"""What two runs' probabilities say beyond right and wrong."""

import numpy as np
from jaxtyping import Bool, Float

from nrmjax.data.responses import Responses

SOFTNESS = 0.25  # h below. More saves few further items, and understates large losses.
_OWN_SCALE = 2  # no benchmark is scored on more than this many times its own M…
_OWN_ITEMS = 30  # …if it has the items to show one


def exact(two: Responses) -> Bool[np.ndarray, " items"]:
    """Items on which all runs gave probabilities, and not frequencies of sampled answers."""
    cells = two.has_probs if two.n_samples is None else two.has_probs & (two.n_samples == 0)
    return cells.all(0) & ~two.scored


def leads(data: Responses) -> Float[np.ndarray, "llms items"]:
    """The key's log-probability less the best distractor's; NaN unless the item is `exact`."""
    if data.probs is None:
        return np.full(data.choice.shape, np.nan)
    is_key, probs = np.arange(data.probs.shape[2]) == data.key[:, None], data.probs.astype(float)
    with np.errstate(divide="ignore"):
        lead = np.log(probs[:, is_key]) - np.log(np.where(is_key, 0, probs).max(2))
    return np.where(exact(data), lead, np.nan)


def soft_credit(
    two: Responses, credit: Float[np.ndarray, "2 items"], softness: float = SOFTNESS
) -> Float[np.ndarray, "2 items"]:
    """Soft accuracy's score of each answer, which stays `credit` where probabilities are lacking.

    With m the key's log-probability less the best distractor's, it is σ(m / (h · M)), where M is
    the run's own typical |m|: so a change of temperature changes nothing. A benchmark whose m are
    far smaller than the rest, as scores per character are, would have every answer near ½ and its
    losses hidden, so there M is capped. A key among k tied options scores 1/k.
    """
    assert two.probs is not None
    items, soft = np.flatnonzero(exact(two)), credit.astype(float)
    _, benchmark, sizes = np.unique(two.benchmark[items], return_inverse=True, return_counts=True)
    for run, probs, lead in zip(soft, two.probs[:, items], leads(two)[:, items], strict=True):
        scale = np.full(len(items), typical_lead(lead))
        for b in np.flatnonzero(sizes >= _OWN_ITEMS):
            own = benchmark == b
            scale[own] = np.minimum(scale[own], _OWN_SCALE * typical_lead(lead[own]))
        tied = (probs == probs.max(1, keepdims=True)).sum(1)
        run[items] = np.where(lead == 0, 1 / tied, (1 + np.tanh(lead / (2 * softness * scale))) / 2)
    return soft


def divergence(two: Responses) -> Float[np.ndarray, " items"]:
    """KL(first ‖ second) in nats, over the options that both reported; NaN without two such."""
    found = np.full(two.n_items, np.nan)
    if two.probs is None:
        return found
    shown = np.arange(two.probs.shape[2]) < two.n_options[:, None]
    if two.unreported is not None:
        shown &= ~two.unreported.any(0)
    items = exact(two) & (shown.sum(1) > 1)
    probs = np.maximum(two.probs[:, items].astype(float), np.finfo(np.float32).tiny)
    p, q = probs / (probs * shown[items]).sum(2, keepdims=True)
    found[items] = np.maximum((shown[items] * p * np.log(p / q)).sum(1), 0)
    return found


def typical_lead(lead: Float[np.ndarray, " items"]) -> float:
    """The interquartile mean of the finite leads' sizes, kept above 0.

    Half-precision logits lie on a coarse grid. A median would jump along it from sample to sample,
    by more than the interval allows for.
    """
    sizes = np.sort(np.abs(lead[np.isfinite(lead)]))
    middle = sizes[len(sizes) // 4 : len(sizes) - len(sizes) // 4]
    return max(float(middle.mean()) if middle.size else 0, 1e-9)
