"""The LLM Nominal Response Model, with Bock's model and the ablations as switches."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nrmjax.compute.compiling import Kernel, traced
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.model import equations
from nrmjax.model.base import Design, Model, runs_of_items
from nrmjax.model.equations import PER_OPTION, POSITIVE, Traits

EPSILON = 0.25


class Switches(NamedTuple):
    """Which of the paper's three additions to Bock's model are on."""

    sharpness: bool = True
    position_bias: bool = True
    gate: bool = True

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> "Switches":
        return cls(*(name in parameters for name in ("sharpness", "position_bias", "fallback")))


VARIANTS = {
    "llm-nrm": Switches(),
    "no-gate": Switches(gate=False),
    "no-sharpness": Switches(sharpness=False),
    "no-bias": Switches(position_bias=False),
    "bock": Switches(False, False, False),
}


class LLMNRM(Model):
    """The LLM-NRM (Eqs. 2–14). Its leaves are its parameters; a part that is None is off.

    Attributes:
        theta: Ability, θ.
        slopes: a: how each option's appeal changes with ability. 0 in padding.
        intercepts: c: each option's appeal at θ = 0. 0 in padding.
        design: The items' keys and option counts.
        sharpness: s, the inverse temperature.
        position_bias: δ.
        fallback: ρ. The gate is on when this, `gate_intercept` and `gate_slope` are given.
        gate_intercept: w0.
        gate_slope: κ.
        offsets: What is added to θ on the items of each group; `design.group` says which those are.
        sharpness_offsets: The same for log s.
        bias_offsets: The same for δ.
        epsilon: Smooths the pole of Eq. 10's difficulty; 0 is the published form.
    """

    theta: Float[Array, " llms"]
    slopes: Float[Array, "items options"]
    intercepts: Float[Array, "items options"]
    design: Design = eqx.field(static=True)
    sharpness: Float[Array, " llms"] | None = None
    position_bias: Float[Array, "llms options"] | None = None
    fallback: Float[Array, "llms options"] | None = None
    gate_intercept: Float[Array, ""] | None = None
    gate_slope: Float[Array, ""] | None = None
    offsets: Float[Array, "llms groups"] | None = None
    sharpness_offsets: Float[Array, "llms groups"] | None = None
    bias_offsets: Float[Array, "llms groups options"] | None = None
    epsilon: float = eqx.field(static=True, default=EPSILON)

    def __check_init__(self) -> None:
        if len({x is None for x in (self.fallback, self.gate_intercept, self.gate_slope)}) > 1:
            raise InputError("Give fallback, gate_intercept and gate_slope together, or none.")
        n_llms, counts = np.size(self.theta), self.design.n_options
        width = np.shape(self.slopes)[-1] if traced(counts) else int(counts.max())
        bank, fleet = (len(self.design.key), width), (n_llms, width)
        if (self.offsets is None) != (self.design.group is None):
            raise InputError("Give offsets and each item's group together, or neither.")
        n_groups = 0 if self.design.group is None else int(self.design.group.max()) + 1
        if self.offsets is not None and np.ndim(self.offsets):
            n_groups = max(n_groups, np.shape(self.offsets)[-1])
        offsets = ((n_llms, n_groups), (n_llms, n_groups), (n_llms, n_groups, width))
        shapes = ((n_llms,), bank, bank, (n_llms,), fleet, fleet, (), (), *offsets)
        for name, shape in zip(PARAMETERS, shapes, strict=True):
            value = getattr(self, name)
            if value is not None and np.shape(value) != shape:
                raise InputError(f"{name} has shape {np.shape(value)}, but must have {shape}.")

    @classmethod
    def for_data(cls, data: Responses, *, epsilon: float = EPSILON, **parameters: Any) -> Self:
        """A model of these responses' items, with parameters given by attribute name."""
        return cls.from_parameters(Design.of(data), parameters, epsilon)

    @classmethod
    def from_parameters(cls, design: Design, values: Mapping[str, Any], epsilon: float) -> Self:
        arrays: dict[str, Any] = {k: _floats(v) for k, v in values.items() if v is not None}
        return cls(design=design, epsilon=epsilon, **arrays)

    def parameters(self) -> dict[str, np.ndarray]:
        """The parameters that are on, as NumPy arrays by name."""
        values = {name: getattr(self, name) for name in PARAMETERS}
        return {name: np.asarray(value) for name, value in values.items() if value is not None}

    @property
    def switches(self) -> Switches:
        parts = (self.sharpness, self.position_bias, self.fallback)
        return Switches(*(part is not None for part in parts))

    def ability(self) -> Float[Array, " llms"]:
        return self.theta

    def difficulty(self) -> Float[Array, " items"]:
        """Eq. 10, of a and c alone, as the gate reads it. `curve_summary` describes the fleet."""
        return self._item_summary()[0]

    def discrimination(self) -> Float[Array, " items"]:
        """Eq. 9's f′(0): how fast the key's log-odds rise with θ, at θ = 0."""
        return self._item_summary()[1]

    def _item_summary(self) -> tuple[Array, Array]:
        facts = self.design.key, self.design.n_options
        return _item_summary(self.slopes, self.intercepts, *facts, epsilon=self.epsilon)

    def curves(self, theta: Any, items: Any = slice(None)) -> Float[Array, "thetas block options"]:
        """The items' option curves: the fleet's mean prediction, with every θ set to each value.

        Each LLM keeps its own sharpness, position bias and fallback.
        """
        return _curves(_floats(theta).ravel(), *self._bank(items), epsilon=self.epsilon)

    def curve_summary(self) -> dict[str, Float[Array, " items"]]:
        """The `difficulty` and `discrimination` of the key's curve in `curves`.

        They are Eqs. 10 and 9, expanded about the fleet's mean θ.
        """
        return _curve_summary(self.epsilon, *self._bank(slice(None)))

    def tabled_difficulty(self) -> Float[np.ndarray, " items"]:
        return tabled(self.curve_summary())["difficulty"]

    def _bank(self, items: Any) -> tuple[Traits, tuple[Any, ...]]:
        design, traits = self.design, Traits(*(getattr(self, name) for name in Traits._fields))
        terms = self.slopes, self.intercepts, design.key, design.n_options, design.positional
        return traits, tuple(_take(x, items) for x in terms)

    def gate(self) -> Float[Array, "llms items"]:
        """Eq. 7: the weight of the fallback in each answer."""
        if self.fallback is None:
            return jnp.zeros((len(self.theta), len(self.slopes)))
        return equations.gate(self._traits_on(slice(None)), self.difficulty()[None])

    def log_probs(self) -> Float[Array, "llms items options"]:
        """Eq. 13."""
        return self.block_log_probs(slice(None))

    def block_log_probs(self, items: Any) -> Float[Array, "llms block options"]:
        design = self.design
        facts = (_take(x, items) for x in (design.key, design.n_options, design.positional))
        terms = _take(self.slopes, items), _take(self.intercepts, items)
        return _log_probs(self._traits_on(items), *terms, *facts, epsilon=self.epsilon)

    def unconstrained(self) -> dict[str, Array]:
        """The LLMs' parameters with the LLMs on the last axis, and the logs of s and κ."""
        return unconstrained({name: getattr(self, name) for name in Traits._fields}, jnp)

    def with_unconstrained(self, values: Mapping[str, Array]) -> Self:
        """The inverse of `unconstrained`."""
        return dataclasses.replace(self, **constrained(values, jnp))

    def of_items(self, items: Any) -> Self:
        design, values = self.design[items], self.parameters()
        values |= {name: values[name][items] for name in ("slopes", "intercepts")}
        for name in values.keys() & {"slopes", "intercepts", *PER_OPTION, "bias_offsets"}:
            values[name] = values[name][..., : design.n_options.max()]
        return self.from_parameters(design, values, self.epsilon)

    def rescaled(self, scale: float, shift: float) -> Self:
        """The same model with `scale` θ + `shift` for θ.

        With the gate shut its probabilities are unchanged. Eq. 10 is expanded about θ = 0, so with
        the gate open a shift moves them slightly.
        """
        slopes = self.slopes / scale
        return dataclasses.replace(
            self,
            theta=scale * self.theta + shift,
            slopes=slopes,
            intercepts=self.intercepts - shift * slopes,
            gate_slope=None if self.gate_slope is None else self.gate_slope / scale,
            epsilon=self.epsilon / scale,
        )

    def _traits_on(self, items: Any) -> Traits:
        traits = self.traits()
        if self.offsets is None or self.design.group is None:
            return traits
        group = _take(self.design.group, items)
        sharpness, bias = traits.sharpness, traits.position_bias
        if sharpness is not None and self.sharpness_offsets is not None:
            sharpness = sharpness * jnp.exp(self.sharpness_offsets)[:, group]
        if bias is not None and self.bias_offsets is not None:
            bias = bias + self.bias_offsets.transpose(2, 0, 1)[..., group]
        theta = traits.theta + self.offsets[:, group]
        return traits._replace(theta=theta, sharpness=sharpness, position_bias=bias)

    def traits(self) -> Traits:
        """The LLMs' parameters, shaped ([options,] llms, 1) for the equations."""
        values = [getattr(self, name) for name in Traits._fields]
        return jax.tree.map(lambda x: x.T[..., None] if x.ndim else x, Traits(*values))

    def prediction_blocks(self) -> Iterator[tuple[slice, Float[np.ndarray, "llms block options"]]]:
        """Probabilities for one run of items at a time, so that memory stays small."""
        host, n_items = jax.tree.map(np.asarray, self), len(self.slopes)
        for run in runs_of_items(len(self.theta), *self.slopes.shape):
            log_probs = host.block_log_probs(np.minimum(np.r_[run], n_items - 1))
            yield run, np.exp(np.asarray(log_probs)[:, : n_items - run.start])


OFFSETS = {"theta": "offsets", "sharpness": "sharpness_offsets", "position_bias": "bias_offsets"}
PARAMETERS = ("theta", "slopes", "intercepts", *Traits._fields[1:], *OFFSETS.values())


def unconstrained(parameters: Mapping[str, Any], xp: Any = np) -> dict[str, Any]:
    """The LLMs' parameters among these, with the LLMs on the last axis, and log s and log κ."""
    return {
        name: xp.log(xp.abs(x)) if name in POSITIVE else xp.asarray(x).T
        for name in Traits._fields
        if (x := parameters.get(name)) is not None
    }


def constrained(values: Mapping[str, Any], xp: Any = np) -> dict[str, Any]:
    """The inverse of `unconstrained`."""
    return {name: xp.exp(x) if name in POSITIVE else x.T for name, x in values.items()}


def tabled(summary: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A `curve_summary` for tables. Eq. 10 changes sign with the slope, so there it is blank."""
    difficulty, rise = (np.asarray(summary[name]) for name in ("difficulty", "discrimination"))
    return {"difficulty": np.where(rise > 0, difficulty, np.nan), "discrimination": rise}


def _take(values: Any, items: Any) -> Any:
    """NumPy arrays stay on the host, where indexing compiles nothing, unless `items` is JAX's."""
    return jnp.asarray(values)[items] if isinstance(items, jax.Array) else values[items]


def _floats(value: Any) -> Array:
    if isinstance(value, jax.Array):
        return value.astype(float)
    return jax.device_put(np.asarray(value, jax.dtypes.canonicalize_dtype(float)))


@functools.partial(jax.jit, static_argnames="epsilon")
def _item_summary(
    slopes: Array, intercepts: Array, key: Any, n_options: Any, *, epsilon: float
) -> tuple[Float[Array, " items"], Float[Array, " items"]]:
    item = slopes.T, intercepts.T, *equations.option_masks(key, n_options, slopes.shape[1])
    return equations.difficulty(*item, epsilon), equations.key_margin(*item)[1]


@functools.partial(jax.jit, static_argnames="epsilon")
def _curves(
    theta: Float[Array, " thetas"], llms: Traits, bank: tuple[Any, ...], *, epsilon: float
) -> Float[Array, "thetas items options"]:
    llm = jax.tree.map(lambda x: x.T[..., None, :] if x.ndim else x, llms)
    llm = llm._replace(theta=theta[:, None])

    def mean_prediction(item: tuple[Array, ...]) -> Float[Array, "thetas options"]:
        a, c, key, n_options, positional = (x[..., None, None] for x in item)
        is_key, exists = equations.option_masks(key, n_options, len(a))
        b = equations.difficulty(a, c, is_key, exists, epsilon)
        logits = equations.logits(llm, a, c, b, positional.astype(a.dtype))
        return jnp.exp(equations.log_softmax(logits, exists)).mean(-1).T

    size = runs_of_items(len(theta) * max(len(llms.theta), 1), *bank[0].shape)[0].stop
    return jax.lax.map(mean_prediction, bank, batch_size=size).swapaxes(0, 1)


@Kernel.unoptimised_below(20_000)
def _curve_summary(epsilon: float, llms: Traits, bank: tuple[Any, ...]) -> dict[str, Array]:
    is_key = jnp.arange(bank[0].shape[1])[None] == bank[2][:, None]

    def log_odds(theta: Array) -> Float[Array, " items"]:
        p = _curves(theta, llms, bank, epsilon=epsilon)[0] + 1e-18
        return jnp.log((p * is_key).sum(1)) - jnp.log((p * ~is_key).sum(1))

    mean = llms.theta.sum(keepdims=True) / max(len(llms.theta), 1)  # a bank may have no fleet
    margin, rise = jax.jvp(log_odds, (mean,), (jnp.ones(1),))  # pyright: ignore
    return {"difficulty": mean + equations.crossing(margin, rise, epsilon), "discrimination": rise}


@functools.partial(jax.jit, static_argnames="epsilon")
def _log_probs(
    traits: Traits,
    slopes: Float[Array, "items options"],
    intercepts: Float[Array, "items options"],
    key: Array,
    n_options: Array,
    positional: Array,
    *,
    epsilon: float,
) -> Float[Array, "llms items options"]:
    a, c = slopes.T[:, None], intercepts.T[:, None]
    is_key, exists = equations.option_masks(key[None], n_options[None], len(a))
    b = equations.difficulty(a, c, is_key, exists, epsilon)
    logits = equations.logits(traits, a, c, b, positional[None].astype(a.dtype))
    return jnp.moveaxis(equations.log_softmax(logits, exists), 0, -1)
