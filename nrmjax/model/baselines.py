"""The baselines' response curves.

1PL to 4PL, Deep-IRT, β³-IRT and PSN-IRT differ in how they are trained. Once fitted, each is a
four-parameter logistic curve with some parts switched off. SD-IR is a mixture of two choices.
"""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float
from scipy.special import gammaln

from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.model.base import Design, Model, runs_of_items
from nrmjax.model.equations import ABSENT

TINY = 1e-30  # the least probability whose logarithm is taken


def logistic_chances(
    theta: Any,
    slope: Any,
    intercept: Any,
    floor: Any = 0.0,
    ceiling: Any = 1.0,
    special: Any = scipy.special,
) -> tuple[Any, Any]:
    """`Logistic`'s P(right) and P(wrong), each without cancellation. `special` may be JAX's."""
    z = slope * theta + intercept
    up, down = special.expit(z), special.expit(-z)
    return floor * down + ceiling * up, (1 - floor) * down + (1 - ceiling) * up


def signal_probs(
    theta: Any, plausibility: Any, signal: Any, is_key: Any, exists: Any, special: Any
) -> Float[Any, "options *cells"]:
    """`SignalDetection`'s probabilities. `special` is SciPy's or JAX's."""
    logits = plausibility + ABSENT * ~exists
    known, unknown = (special.softmax(x, axis=0) for x in (logits + is_key * signal[None], logits))
    return special.expit(theta)[None] * known + special.expit(-theta)[None] * unknown


class Baseline(Model):
    """A model whose fields are `design` and arrays, so that it can be saved by their names."""

    theta: eqx.AbstractVar[Float[Array, " llms"]]
    design: eqx.AbstractVar[Design]

    @classmethod
    def array_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.name != "design"]

    @classmethod
    def from_parameters(cls, design: Design, values: Mapping[str, Any]) -> Self:
        dtype = jax.dtypes.canonicalize_dtype(float)
        given = {name: value for name, value in values.items() if value is not None}
        fields: dict[str, Any] = {k: jax.device_put(np.asarray(v, dtype)) for k, v in given.items()}
        fields["design"] = design
        return cls(**fields)

    def parameters(self) -> dict[str, np.ndarray]:
        """The arrays that are on, as NumPy arrays by name."""
        values = {name: getattr(self, name) for name in self.array_names()}
        return {name: np.asarray(value) for name, value in values.items() if value is not None}

    def ability(self) -> Float[Array, " llms"]:
        return self.theta

    def log_probs(self) -> Float[Array, "llms items options"]:
        return self.block_log_probs(slice(None))

    def block_log_probs(self, items: Any) -> Float[Array, "llms block options"]:
        probs = self._probs(lambda x: jnp.asarray(x)[items][None], jax.scipy.special)
        exists = jnp.asarray(_masks(self.design)[1])[items]
        return jnp.where(exists[None], jnp.log(jnp.maximum(probs, TINY)), ABSENT)

    def prediction_blocks(self) -> Iterator[tuple[slice, Float[np.ndarray, "llms block options"]]]:
        """In NumPy, so that predicting compiles nothing."""
        host, design = jax.tree.map(lambda x: np.asarray(x, float), self), self.design
        for items in runs_of_items(len(self.theta), len(design.key), int(design.n_options.max())):
            probs = host._probs(lambda x, items=items: x[items][None], scipy.special)
            yield items, probs.astype(np.float32)

    @abc.abstractmethod
    def _probs(self, take: Callable, special: Any) -> Float[Any, "llms block options"]:
        """`take` cuts an array of the items to the block, with a first axis for the LLMs."""

    def _check_shapes(self, per_option: str) -> None:
        bank = (len(self.design.key), int(self.design.n_options.max()))
        for name in self.array_names():
            value = getattr(self, name)
            shape = {"theta": (np.size(self.theta),), per_option: bank}.get(name, bank[:1])
            if value is not None and np.shape(value) != shape:
                raise InputError(f"{name} has shape {np.shape(value)}, but must have {shape}.")


def _masks(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Which option is the key and which exist, as (items, options)."""
    option = np.arange(design.n_options.max())
    return option == design.key[:, None], option < design.n_options[:, None]


class Logistic(Baseline):
    """P(right) = floor + (ceiling − floor) σ(slope θ + intercept).

    Attributes:
        theta: Ability, θ.
        slope: The discrimination a.
        intercept: −a b, for the difficulty b. Unlike b, it stays finite where a is 0.
        distractors: How each item's wrong answers are shared: 0 at the key and in padding. These
            are counted, not fitted, and take no gradient.
        design: The items' keys and option counts.
        floor: c; None means 0.
        ceiling: d; None means 1.
    """

    theta: Float[Array, " llms"]
    slope: Float[Array, " items"]
    intercept: Float[Array, " items"]
    distractors: Float[Array, "items options"]
    design: Design = eqx.field(static=True)
    floor: Float[Array, " items"] | None = None
    ceiling: Float[Array, " items"] | None = None

    def __check_init__(self) -> None:
        self._check_shapes("distractors")

    def discrimination(self) -> Float[Array, " items"]:
        return self.slope

    def difficulty(self) -> Float[Array, " items"]:
        """b: the θ at which the curve is halfway from floor to ceiling."""
        return -self.intercept * self.slope / jnp.maximum(self.slope**2, 1e-12)

    def right_and_wrong(self, theta: Any, items: Any = slice(None)) -> tuple[np.ndarray, ...]:
        """P, 1 − P and dP/dθ at these abilities, in NumPy, each of shape (abilities, items)."""
        item = self._curve(lambda x: np.asarray(x)[items].astype(float))
        theta = np.asarray(theta, float).reshape(-1, 1)
        up, down = logistic_chances(theta, item["slope"], item["intercept"])
        gain = item["slope"] * (item.get("ceiling", 1) - item.get("floor", 0))
        return *logistic_chances(theta, **item), gain * up * down

    def information(self, theta: Any) -> Float[np.ndarray, "abilities items"]:
        """The Fisher information about θ in right or wrong."""
        right, wrong, rise = self.right_and_wrong(theta)
        return rise**2 / np.maximum(right * wrong, TINY)

    def _curve(self, take: Callable) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in ("slope", "intercept", "floor", "ceiling")}
        return {name: take(x) for name, x in values.items() if x is not None}

    def _probs(self, take: Callable, special: Any) -> Float[Any, "llms block options"]:
        right, wrong = logistic_chances(self.theta[:, None], **self._curve(take), special=special)
        shares = take(jax.lax.stop_gradient(self.distractors))
        return right[..., None] * take(_masks(self.design)[0]) + wrong[..., None] * shares


class SignalDetection(Baseline):
    """SD-IR, reconstructed in the form of DeCarlo (2021).

    With chance σ(θ) an LLM knows an item and picks from softmax(plausibility + signal at the key);
    otherwise it picks from softmax(plausibility).
    """

    theta: Float[Array, " llms"]
    plausibility: Float[Array, "items options"]
    signal: Float[Array, " items"]
    design: Design = eqx.field(static=True)

    def __check_init__(self) -> None:
        self._check_shapes("plausibility")

    def _probs(self, take: Callable, special: Any) -> Float[Any, "llms block options"]:
        item = (take(x).T for x in (self.plausibility, self.signal, *_masks(self.design)))
        return signal_probs(self.theta[None], *item, special=special).T


CLASSES: dict[str, type[Baseline]] = {"logistic": Logistic, "signal-detection": SignalDetection}


def distractor_shares(data: Responses) -> Float[np.ndarray, "items options"]:
    """Each item's wrong top options as shares, smoothed towards the bank's favourite positions.

    The smoothing is a Dirichlet prior whose weight best explains the counts.
    """
    is_key, exists = _masks(Design.of(data))
    wrong = exists & ~is_key
    counts = np.stack([(data.choice == k).sum(0) for k in range(wrong.shape[1])], 1) * wrong
    placed = data.positional[:, None]
    even = wrong * (counts.sum(1) / wrong.sum(1))[:, None]
    appeal = ((counts * placed).sum(0) + 1) / ((even * placed).sum(0) + 1)
    base = wrong * np.where(placed, appeal, 1)
    base /= base.sum(1, keepdims=True)
    picked, total = counts > 0, counts.sum(1)
    n, expected = counts[picked], base[picked]

    def evidence(weight: float) -> float:
        within = gammaln(n + weight * expected) - gammaln(weight * expected)
        return within.sum() - (gammaln(total + weight) - gammaln(weight)).sum()

    weight = max(2 ** np.arange(6, -2.1, -0.5), key=evidence)
    return (counts + weight * base) / (total[:, None] + weight)
