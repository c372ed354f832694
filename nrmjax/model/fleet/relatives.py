"""Relatives share one vote.

Checkpoints, quantisations and fine-tunes of one LLM share its mistakes. With ability held at a
rough value, the items get nominal curves, and r is the correlation of two LLMs' residuals over all
items and options. With r₀ the most that unrelated LLMs reach, LLM j's weight is

    w_j = 1 / Σ_k max(r_jk − r₀, 0) / (1 − r₀)

The sum includes j, so an unrelated LLM gets about 1, and n copies get 1 / n each. Only top options
are used, so that an LLM has the same relatives whether it gives probabilities or choices.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Int8
from scipy.sparse.csgraph import connected_components
from scipy.special import logit

from nrmjax.compute.compiling import Kernel, einsum, stored
from nrmjax.data.credit import marks
from nrmjax.data.responses import MISSING, WRONG, Responses
from nrmjax.model import equations
from nrmjax.model.fleet.linking import rough_ability
from nrmjax.model.fleet.rasch import PerLLM
from nrmjax.model.observation import ObservationRule

SLOPE_SD = 0.5  # of an option's slope on ability in logits, about 1 for the key and 0 for the rest
_INTERCEPT_SD = 2.0
_UNRELATED = 0.05  # r₀ on a large bank; on a small one it rises with the noise of r
_SHOWN, _SAME_FAMILY = 0.2, 0.5  # r from which two LLMs are shown as relatives, and as one family
_SHARED_MISTAKES = 10  # being nearly always right is no kinship
_NEAREST = 3
_ROUNDS = 4  # each fits the items with the last one's weights, as a large family bends them
_STEPS = 4
_PADDING = 512  # items, so that samples of about one size share compiled code


class Kinship(NamedTuple):
    """Who is related to whom.

    Attributes:
        weight: Each LLM's share of a vote.
        family: A number that relatives have in common.
        nearest: The positions of the LLMs that each resembles most.
        resemblance: The correlation with those; 0 where it is too weak to mean kinship.
    """

    weight: PerLLM
    family: Int[np.ndarray, " llms"]
    nearest: Int[np.ndarray, "llms nearest"]
    resemblance: Float[np.ndarray, "llms nearest"]

    @classmethod
    def unrelated(cls, n_llms: int) -> "Kinship":
        return cls(
            np.ones(n_llms), np.arange(n_llms), np.zeros((n_llms, 0), int), np.zeros((n_llms, 0))
        )


def find_relatives(data: Responses, rule: ObservationRule) -> Kinship:
    credit, seen = marked = marks(data, rule.unparsed)
    ability = rough_ability(marked)
    ease = logit((credit.sum() + 0.5) / (seen.sum() + 1)) + np.log(data.n_options - 1.0)
    choice = np.where(rule.wrong(data.choice), WRONG, np.where(seen, data.choice, MISSING))
    spare = 0, -data.n_items % _PADDING
    choice = np.pad(choice.astype(np.int8), ((0, 0), spare), constant_values=MISSING)
    facts = (np.pad(x, spare, "edge") for x in (data.key, data.n_options, ease))
    found = _kinship(int(data.n_options.max()), choice, *facts, ability - ability.mean())
    weight, close, resemblance, nearest = jax.device_get(found)
    family = connected_components(close, directed=False)[1]
    return Kinship(weight.astype(float), family, nearest, resemblance.astype(float))


@Kernel.unoptimised_below(50_000)
def _kinship(
    width: int, choice: Int8[Array, "llms items"], key: Any, n_options: Any, ease: Any, ability: Any
) -> tuple[PerLLM, Bool[Array, "llms llms"], Array, Array]:
    is_key, exists = equations.option_masks(key[None], n_options[None], width)
    picked = (jnp.arange(width, dtype=np.int8)[:, None, None] == choice[None]).astype(float)
    seen, unnamed = choice != MISSING, ~is_key & (choice == WRONG)[None]
    design = jnp.stack([ability, jnp.ones_like(ability)])
    mean = jnp.stack([1.0 * is_key, is_key * ease[None, None]])[:, :, 0]
    precision = jnp.array([SLOPE_SD, _INTERCEPT_SD])[:, None, None] ** -2
    mistakes = (seen & (choice != key[None])).astype(float)
    possible = (einsum("ji,ki->jk", mistakes, mistakes) >= _SHARED_MISTAKES) & ~jnp.eye(
        len(choice), dtype=bool
    )

    def curves(terms: Array) -> tuple[Array, Array]:
        """Probabilities and residuals. A wrong answer without an option is shared as expected."""
        logits = terms[0][:, None] * ability[None, :, None] + terms[1][:, None]
        odds = stored(jnp.exp(jnp.minimum(logits, 60)) * exists)
        p, within = odds * (seen / odds.sum(0))[None], odds * unnamed
        return stored((p, picked - p + within / (within.sum(0) + 1e-30)[None]))

    def improve(terms: Array, weight: PerLLM) -> Array:
        """Half a Newton step for each option alone, which cannot overshoot as the others move."""
        p, residuals = curves(terms)
        weighted = design * weight[None]
        on_a, on_c = einsum("dj,kji->dki", weighted, residuals) - precision * (terms - mean)
        moments = jnp.concatenate([weighted * ability[None], weighted[1:]])
        aa, ac, cc = 2 * einsum("dj,kji->dki", moments, p * (1 - p))
        aa, cc = aa + precision[0], cc + precision[1]
        step = jnp.stack([cc * on_a - ac * on_c, aa * on_c - ac * on_a]) / (aa * cc - ac**2)[None]
        return terms + jnp.clip(step, -1, 1)

    def one_round(_: Any, state: tuple[Array, PerLLM, Array]) -> tuple[Array, PerLLM, Array]:
        terms = jax.lax.fori_loop(0, _STEPS, lambda _, x: improve(x, state[1]), state[0])
        return terms, *_likeness(curves(terms)[1], possible)

    counts = jnp.log(picked.sum(1) + 0.5) * exists[:, 0]
    level = (counts.sum(0) - ease) / n_options
    start = mean.at[1].set(counts - level[None]), jnp.ones_like(ability), jnp.zeros(possible.shape)
    _, weight, correlation = jax.lax.fori_loop(0, _ROUNDS, one_round, start)
    shown = jnp.where(correlation > _SHOWN, correlation, 0)
    return weight, shown > _SAME_FAMILY, *jax.lax.top_k(shown, min(_NEAREST, len(shown)))


def _likeness(
    residuals: Float[Array, "options llms items"], possible: Bool[Array, "llms llms"]
) -> tuple[PerLLM, Float[Array, "llms llms"]]:
    """The weights; and r for each pair that shares some of a vote, or else 0."""
    size = (residuals**2).sum(0)
    total = size.sum(1, keepdims=True) + 1e-12
    unit, size = (residuals.swapaxes(0, 1).reshape(len(size), -1) / jnp.sqrt(total)), size / total
    correlation, noise = einsum("ji,ki->jk", unit, unit), jnp.sqrt(einsum("ji,ki->jk", size, size))
    # The more LLMs there are, the more of them look related by chance.
    errors = max(1.5, float(np.sqrt(2 * np.log(len(size)))) - 1)
    unrelated = jnp.clip(errors * noise, _UNRELATED, _SAME_FAMILY)
    share = possible * jnp.clip((correlation - unrelated) / (1 - unrelated), 0, 1)
    return 1 / (1 + share.sum(1)), correlation * (share > 0)
