"""The log-likelihood of any model, as a pure function of its parameters and of the answers."""

from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from nrmjax.compute.compiling import traced
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.model.base import Model, gives_blocks, runs_of_items
from nrmjax.model.equations import option_masks
from nrmjax.model.observation import ObservationRule, cell_log_likelihood, gather_cells, observe


def log_likelihood(
    model: Model,
    data: Responses,
    *,
    probability_weight: Float[ArrayLike, ""] = 1.0,
    unparsed: Literal["wrong", "omit"] = "wrong",
    weights: Float[ArrayLike, "..."] | None = None,
) -> Float[Array, ""]:
    """The log-likelihood of the responses: minus the first term of Eq. 15.

    It is pure, for `jax.jit`, `vmap`, `grad` and `hessian`. The answers are array leaves, so other
    answers of the same shape compile nothing. A large bank is taken a block of items at a time.

    Args:
        model: Any `Model`.
        data: The responses that it was made for, or others of that shape.
        probability_weight: The number of choices that one probability vector counts as.
        unparsed: Count unparsed answers as wrong, or leave them out.
        weights: Multiplies each answer's term: one per item, as bootstrap counts; or LLMs × items,
            as a fold's mask.
    """
    rule, width = ObservationRule(unparsed).check(), check_shape(model, data)
    given = data, rule, jnp.asarray(probability_weight), check_weights(weights, data)
    runs = runs_of_items(data.n_llms, data.n_items, width)
    if len(runs) == 1 or not gives_blocks(model):
        return _by_item(model.log_probs(), slice(None), *given).sum()
    total = _in_blocks if traced(data) else eqx.filter_jit(_in_blocks)
    return total(model, len(runs), runs[0].stop, *given)


def _by_item(
    log_probs: Float[Array, "llms block options"],
    items: Int[Array, " block"] | slice,
    data: Responses,
    rule: ObservationRule,
    probability_weight: Array,
    weights: Float[Array, "#llms #items"],
) -> Float[Array, " block"]:
    leaves, width = jax.tree.map(jnp.asarray, data), log_probs.shape[-1]
    masks = option_masks(leaves.key[items][None], leaves.n_options[items][None], width)
    cells = gather_cells(leaves, rule, items, width, xp=jnp)
    seen = observe(cells, *masks, probability_weight)
    each = cell_log_likelihood(jnp.moveaxis(log_probs, -1, 0), seen)
    return (each * (weights[:, items] if weights.shape[1] > 1 else weights)).sum(0)


def _in_blocks(model: Model, n_blocks: int, size: int, data: Responses, *rest: Any) -> Array:
    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def block(items: Int[Array, " block"]) -> Array:
        return _by_item(model.block_log_probs(items), items, data, *rest)

    places = jnp.minimum(jnp.arange(n_blocks * size), data.n_items - 1).reshape(n_blocks, size)
    return jax.lax.map(block, places).ravel()[: data.n_items].sum()


def check_weights(weights: Any, data: Responses) -> Float[Array, "#llms #items"]:
    weights = jnp.asarray(1 if weights is None else weights, float)
    shape = data.n_llms, data.n_items
    if weights.shape not in ((), shape[1:], shape, (1, shape[1]), (shape[0], 1)):
        raise InputError(f"weights has shape {weights.shape}. Give {shape[1:]} or {shape}.")
    return jnp.atleast_2d(weights)


def check_shape(model: Model, data: Responses) -> int:
    """The model's number of options, once its shape is known to be the responses'."""
    if not isinstance(data, Responses):
        raise InputError(f"Expected Responses, not {type(data).__name__}.")
    found = jax.eval_shape(lambda: model.log_probs()).shape
    width = found[-1] if data.probs is None else data.probs.shape[-1]
    if not traced(data.n_options):
        width = int(np.asarray(data.n_options).max())
    if found != (data.n_llms, data.n_items, width):
        raise InputError(
            f"The model covers {found[0]} LLMs, {found[1]} items and {found[-1]} options; the "
            f"responses have {data.n_llms}, {data.n_items} and {width}. Give the responses that it "
            "was made for."
        )
    return width
