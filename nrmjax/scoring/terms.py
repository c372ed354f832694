"""One LLM's likelihood on frozen items, with its derivatives, item by item.

Items go through the model's equations in chunks of one fixed size, so that a test of any length
needs the same single compilation. Everything after that is NumPy.
"""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nrmjax.data.responses import CELL_ARRAYS, Responses
from nrmjax.models import equations
from nrmjax.models.equations import ABSENT, Traits
from nrmjax.models.llm_nrm import LLMNRM, Switches
from nrmjax.models.observation import (
    Cells,
    Observation,
    ObservationRule,
    cell_log_likelihood,
    gather_cells,
    observe,
)

Seen = Literal["full", "correctness", "wrong"]
OBSERVATIONS: tuple[Seen, ...] = ("full", "correctness", "wrong")
_CHUNK = 128
_RUN = 2048  # items whose derivatives are held at once, where only probabilities are wanted


class View(NamedTuple):
    """What is used of an answer: the observation, and whether probability vectors are kept."""

    observation: Seen
    vectors: bool


class Form(NamedTuple):
    """The layout of an LLM's traits as one vector: θ, log s, δ and ρ, less those that are off."""

    switches: Switches
    width: int
    epsilon: float

    @property
    def size(self) -> int:
        sharpness, bias, gate = self.switches
        return 1 + sharpness + self.width * (bias + gate)

    def traits(self, vector: Array, gate: Array) -> Traits:
        sharpness, bias, is_open = self.switches
        rest = vector[1 + sharpness :, None]
        return Traits(
            vector[:1],
            jnp.exp(vector[1:2]) if sharpness else None,
            rest[: self.width] if bias else None,
            *((rest[-self.width :], gate[0], gate[1]) if is_open else ()),
        )


def trait_vectors(model: LLMNRM) -> Float[np.ndarray, "llms traits"]:
    """The fleet's traits, laid out as `Form` says."""
    values = model.parameters()
    if "sharpness" in values:
        values["sharpness"] = np.log(np.maximum(values["sharpness"], 1e-6))
    names = ("theta", "sharpness", "position_bias", "fallback")
    return np.column_stack([values[name] for name in names if name in values]).astype(float)


class Items(NamedTuple):
    slopes: Float[Any, "options items"]
    intercepts: Float[Any, "options items"]
    key: Int[Any, " items"]
    n_options: Int[Any, " items"]
    positional: Bool[Any, " items"]


class Terms(NamedTuple):
    """Per item: the loss, its gradient, and a root R of the Fisher information RᵀR.

    Derivatives are by the traits, and by the item's own slopes and intercepts.
    """

    loss: Float[np.ndarray, " items"]
    log_probs: Float[np.ndarray, "items options"]
    gradient: Float[np.ndarray, "items traits"]
    root: Float[np.ndarray, "items options traits"]
    item_gradient: Float[np.ndarray, "items parameters"]
    item_root: Float[np.ndarray, "items options parameters"]


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Frozen items, and one LLM's answers to them.

    Attributes:
        top: The top option, as in `Responses.choice`.
        gate: w0 and κ.
        weight: The number of choices that a probability vector counts as.
    """

    form: Form
    items: Items
    cells: Cells
    top: Int[np.ndarray, " items"]
    gate: Float[np.ndarray, " 2"]
    weight: float = 1.0
    observation: Seen = "full"

    @classmethod
    def blank(cls, model: LLMNRM, weight: float = 1.0) -> "Sheet":
        """All the model's items, each as if answered by one choice: for what is expected."""
        values, design = model.parameters(), model.design
        a, c = values["slopes"].T, values["intercepts"].T
        gate = np.array([values.get(name, 0) for name in ("gate_intercept", "gate_slope")])
        items = Items(a, c, design.key, design.n_options, design.positional)
        cells = _complete(Cells(design.key), len(a))
        return cls(
            Form(model.switches, len(a), model.epsilon), items, cells, design.key, gate, weight
        )

    def __len__(self) -> int:
        return len(self.items.key)

    def __getitem__(self, which: np.ndarray) -> "Sheet":
        items = Items(*(x[..., which] for x in self.items))
        cells = Cells(*(np.asarray(x)[..., which] for x in self.cells))
        return dataclasses.replace(self, items=items, cells=cells, top=self.top[which])

    def answered(self, data: Responses, llm: int, rule: ObservationRule) -> "Sheet":
        """With the answers of one LLM of `data`, whose items must be these."""
        row = {k: v[llm : llm + 1] for k in CELL_ARRAYS if (v := getattr(data, k)) is not None}
        one = dataclasses.replace(data, choice=data.choice[llm : llm + 1], **row)
        cells = jax.tree.map(lambda x: x[..., 0, :], gather_cells(one, rule))
        items = self.items._replace(positional=self.items.positional & data.positional)
        cells = _complete(cells, self.form.width)
        return dataclasses.replace(self, items=items, cells=cells, top=one.choice[0])

    def kept(self, view: View) -> Int[np.ndarray, " kept"]:
        """The items whose answers say something in this view."""
        if view.observation == "wrong":
            return np.flatnonzero((self.top >= 0) & ~self.right & (self.items.n_options > 2))
        return np.flatnonzero(self.amount > 0)

    def seen_as(self, view: View) -> "Sheet":
        """With each answer reduced to what the view keeps of it."""
        cells, top, right = self.cells, self.top, self.right
        if view.observation == "correctness":
            cells = Cells(np.where(right, top, -1), wrong=(self.amount > 0) & ~right)
        elif not view.vectors:
            cells = Cells(np.maximum(top, -1), wrong=cells.wrong)
        cells = _complete(cells, self.form.width)
        return dataclasses.replace(self, cells=cells, observation=view.observation)

    @property
    def right(self) -> Bool[np.ndarray, " items"]:
        return self.top == self.items.key

    @property
    def amount(self) -> Float[np.ndarray, " items"]:
        """How many choices each answer counts as."""
        cells = self.cells
        assert cells.worth is not None and cells.wrong is not None
        return (cells.choice >= 0) + np.minimum(cells.worth, self.weight) + cells.wrong

    def moved(self, shift: Float[np.ndarray, "items parameters"]) -> "Sheet":
        """With `shift` added to each item's slopes, then intercepts."""
        a, c = np.split(shift.T, 2)
        items = self.items._replace(
            slopes=self.items.slopes + a, intercepts=self.items.intercepts + c
        )
        return dataclasses.replace(self, items=items)

    def log_probs(self, traits: Float[np.ndarray, " traits"]) -> Float[np.ndarray, "items options"]:
        starts = range(0, len(self), _RUN)
        runs = (self[np.arange(i, min(i + _RUN, len(self)))] for i in starts)
        return np.concatenate([run.terms(traits).log_probs for run in runs])

    def terms(self, traits: Float[np.ndarray, " traits"]) -> Terms:
        cells: Any = self.cells  # every field is present
        items, n = self.items, len(self)
        flags = self.observation == "correctness", self.observation == "wrong"
        numbers = _floats(np.concatenate([self.gate, [self.weight, *flags], traits]))
        # Few arrays, since each argument of a call has its cost.
        wide = np.stack([items.slopes, items.intercepts, cells.probs, cells.unreported])
        thin = np.stack([*items[2:], cells.choice, cells.worth, cells.wrong]).astype(np.int32)
        index = np.minimum(np.arange(-(-n // _CHUNK) * _CHUNK), n - 1).reshape(-1, _CHUNK)
        parts = [_terms(self.form, numbers, _floats(wide[..., i]), thin[:, i]) for i in index]
        loss, gradient, root, log_probs = (np.concatenate(x)[:n] for x in zip(*parts, strict=True))
        size = self.form.size
        by_traits = gradient[:, :size], root[..., :size]
        return Terms(loss, log_probs, *by_traits, gradient[:, size:], root[..., size:])


def _floats(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, jax.dtypes.canonicalize_dtype(float))


def _complete(cells: Cells, width: int) -> Cells:
    """Every field present and every option padded, so that all answers have one shape."""
    n = len(cells.choice)

    def wide(values: Any, dtype: type) -> np.ndarray:
        full = np.zeros((width, n), dtype)
        if values is not None:
            full[: len(values)] = values
        return full

    return Cells(
        cells.choice.astype(np.int8),
        wide(cells.probs, np.float32),
        np.zeros(n, np.uint8) if cells.worth is None else cells.worth,
        np.zeros(n, bool) if cells.wrong is None else cells.wrong,
        wide(cells.unreported, bool),
    )


@functools.partial(jax.jit, static_argnums=0)
def _terms(form: Form, numbers: Array, wide: Array, thin: Array) -> tuple[Array, ...]:
    gate, (weight, binary, given_wrong), traits = numbers[:2], numbers[2:5], numbers[5:]
    slopes, intercepts, probs, unreported = wide
    key, n_options, positional, choice, worth, wrong = thin
    is_key, exists = equations.option_masks(key, n_options, form.width)

    def logits(traits: Array, nudge: Array) -> Array:
        a, c = slopes + nudge[: form.width, None], intercepts + nudge[form.width :, None]
        b = equations.difficulty(a, c, is_key, exists, form.epsilon)
        return equations.logits(form.traits(traits, gate), a, c, b, positional.astype(a.dtype))

    at = traits, jnp.zeros(2 * form.width, traits.dtype)
    jacobian = jnp.concatenate(jax.jacfwd(logits, (0, 1))(*at), -1)

    cells = Cells(choice, probs, worth, wrong > 0, unreported > 0)
    weights, members, set_weight = observe(cells, is_key, exists, weight)
    assert members is not None and set_weight is not None
    # P(option | wrong) is the model without its key.
    possible = exists & ~(is_key & (given_wrong > 0))
    weights = weights * possible
    members = jnp.where(binary > 0, exists & ~is_key, members & possible)
    log_probs = equations.log_softmax(logits(*at), possible)
    loss = -cell_log_likelihood(log_probs, Observation(weights, members, set_weight))

    # Options seen only as a set act as one option, whose derivative is their weighted mean.
    p, total = jnp.exp(log_probs), weights.sum(0) + set_weight
    within = members * jax.nn.softmax(jnp.where(members, log_probs, ABSENT), axis=0)
    residual = total[None] * p - weights - set_weight[None] * within
    gradient = (residual[..., None] * jacobian).sum(0)
    pooled = jnp.where(members[..., None], (within[..., None] * jacobian).sum(0)[None], jacobian)
    root = jnp.sqrt(total[None] * p)[..., None] * (pooled - (p[..., None] * jacobian).sum(0)[None])
    return loss, gradient, root.swapaxes(0, 1), log_probs.T
