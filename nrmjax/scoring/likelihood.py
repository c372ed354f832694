"""The LLM-NRM's likelihood on frozen items, and its derivatives, for many LLMs at once.

It is Eq. 13 in NumPy, since tests come in every length and each would be compiled anew. A test
holds it to the gradient of `log_likelihood`. Options are the first axis, then LLMs, then items.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit

from nrmjax.data.credit import marks
from nrmjax.data.responses import Responses
from nrmjax.model.equations import ABSENT
from nrmjax.model.llm_nrm import LLMNRM, Switches
from nrmjax.model.observation import Cells, ObservationRule, gather_cells, observe

Seen = Literal["full", "correctness", "wrong"]
OBSERVATIONS: tuple[Seen, ...] = ("full", "correctness", "wrong")
PerCell = Float[np.ndarray, "llms items"]
TraitVectors = Float[np.ndarray, "llms traits"]  # θ, log s, δ and ρ, less those that are off

_BLOCK_ENTRIES = 2**21


class View(NamedTuple):
    """What is used of an answer: the observation, and whether probability vectors are kept."""

    observation: Seen
    vectors: bool


@dataclasses.dataclass(frozen=True)
class AnswerSheet:
    """Some LLMs' answers as one view keeps them.

    Attributes:
        amount: The number of choices that each counts as; 0 where it says nothing.
        credit: Its score, from 0 to 1.
        positional: Whether the LLMs saw each item's options in the bank's order.
    """

    view: View
    cells: Cells
    amount: PerCell
    credit: PerCell
    positional: Bool[np.ndarray, " items"]

    @classmethod
    def of(cls, data: Responses, rule: ObservationRule, view: View, weight: float) -> Self:
        """A probability vector counts as at most `weight` choices."""
        (credit, seen), right = marks(data, rule.unparsed), data.correct
        if view.observation == "correctness":
            on_key = np.arange(data.n_options.max())[:, None, None] == data.key
            cells = Cells(data.choice, on_key * credit, np.zeros_like(seen), seen & (credit < 1))
        else:
            if view.observation == "wrong":
                seen = (data.choice >= 0) & ~right & (data.n_options > 2)
                data = data.subset(cells=seen)
            cells = gather_cells(data if view.vectors else data.as_choices(), rule)
        worth = 1 if cells.vector is None else np.where(cells.vector, weight, 1)
        return cls(view, cells, seen * np.float32(worth), credit * seen, data.positional)

    def take(self, llms: Any = slice(None), items: Any = slice(None)) -> Self:
        def part(x: Any) -> Any:
            return None if x is None else x[..., items][..., llms, :]

        cells = Cells(*map(part, self.cells))
        taken = part(self.amount), part(self.credit), self.positional[items]
        return type(self)(self.view, cells, *taken)


class Derivatives(NamedTuple):
    """Of each answer's log-likelihood.

    Attributes:
        probs: The options' probabilities.
        residual: The gradient by the logits.
        gain: The factor (1 − G) s between aθ + c and the logits.
        gradient: By the traits.
        root: R, where RᵀR is the Fisher information about the traits.
        on_key: The gradient of the key's probability.
    """

    probs: Float[np.ndarray, "options llms items"]
    residual: Float[np.ndarray, "options llms items"]
    gain: PerCell
    gradient: Float[np.ndarray, "traits llms items"]
    root: Float[np.ndarray, "traits options llms items"]
    on_key: Float[np.ndarray, "traits llms items"]

    @property
    def fisher(self) -> Float[np.ndarray, "llms traits traits"]:
        flat = np.moveaxis(self.root, 2, 0).reshape(self.root.shape[2], len(self.root), -1)
        return flat @ flat.swapaxes(1, 2)


@dataclasses.dataclass(frozen=True)
class FrozenItems:
    """Items whose parameters are fixed.

    Attributes:
        gate: w0 and κ.
        weight: The number of choices that a probability vector counts as.
        precision: The prior's, for an option's slope and intercept.
    """

    slopes: Float[np.ndarray, "options items"]
    intercepts: Float[np.ndarray, "options items"]
    is_key: Bool[np.ndarray, "options items"]
    exists: Bool[np.ndarray, "options items"]
    positional: Bool[np.ndarray, " items"]
    difficulty: Float[np.ndarray, " items"]
    switches: Switches
    gate: tuple[float, ...]
    weight: float
    precision: Sequence[Sequence[float]]

    @classmethod
    def of(cls, model: LLMNRM, weight: float, precision: Any = ((1, 0), (0, 1))) -> Self:
        values, design = model.parameters(), model.design
        a, c = (values[name].T.astype(np.float32) for name in ("slopes", "intercepts"))
        option = np.arange(len(a))[:, None]
        masks = option == design.key, option < design.n_options, design.positional
        gate = tuple(float(values[k]) for k in ("gate_intercept", "gate_slope") if k in values)
        difficulty = np.asarray(model.difficulty(), np.float32) if gate else 0 * a[0]
        return cls(a, c, *masks, difficulty, model.switches, gate, weight, precision)

    def take(self, items: Any) -> Self:
        names = ("slopes", "intercepts", "is_key", "exists", "positional", "difficulty")
        return dataclasses.replace(self, **{k: getattr(self, k)[..., items] for k in names})

    def moved(self, step: Float[np.ndarray, "items parameters"]) -> Self:
        """An item's parameters are its slopes, then its intercepts."""
        a, c = np.split(step.T.astype(np.float32), 2)
        return dataclasses.replace(self, slopes=self.slopes + a, intercepts=self.intercepts + c)

    @property
    def prior_precision(self) -> Float[np.ndarray, "parameters parameters"]:
        return np.kron(self.precision, np.eye(len(self.slopes)))

    def item_gradient(
        self, traits: TraitVectors, sheet: AnswerSheet, votes: Float[np.ndarray, " llms"]
    ) -> Float[np.ndarray, "items parameters"]:
        """Of these LLMs' log-likelihood, with the gate held still."""
        design = np.stack([votes * traits[:, 0], votes])
        parts = [
            design @ (block.residual * block.gain) for block in self.derivatives(traits, sheet)
        ]
        return np.concatenate(parts, -1).T.reshape(len(self.positional), -1)

    def item_fisher(
        self, traits: TraitVectors, sheet: AnswerSheet, votes: Float[np.ndarray, " llms"]
    ) -> Float[np.ndarray, "items parameters parameters"]:
        blocks = [(block.probs, block.gain) for block in self.derivatives(traits, sheet)]
        p, gain = (np.concatenate(x, -1).T for x in zip(*blocks, strict=True))
        size = gain * np.sqrt(sheet.amount.T * votes)
        design = np.stack([size * traits[:, 0], size], -1)[..., None].astype(np.float32)
        roots = ((design * x[:, :, None]).reshape(*size.shape, -1) for x in (np.sqrt(p), p))
        alone, across = (root.swapaxes(1, 2) @ root for root in roots)
        return alone * np.tile(np.eye(len(self.slopes), dtype=np.float32), (2, 2)) - across

    def expected(self, n_llms: int, view: View) -> AnswerSheet:
        """An answer to every item, for the information to expect. What it says is of no account."""
        ones = np.ones((n_llms, len(self.positional)), np.float32)
        cells = Cells((ones * self.is_key.argmax(0)).astype(np.int8))
        if view.vectors:
            cells = Cells(-ones.astype(np.int8), self.is_key[:, None] * ones, ones > 0)
        amount = ones * np.float32(self.weight if view.vectors else 1)
        return AnswerSheet(view, cells, amount, ones, self.positional)

    def derivatives(self, traits: TraitVectors, sheet: AnswerSheet) -> Iterator[Derivatives]:
        """For one block of items after another, so that memory stays small."""
        size = max(1, _BLOCK_ENTRIES // (traits.size * len(self.slopes)))
        for start in range(0, len(self.positional), size):
            block = slice(start, start + size)
            yield self.take(block)._derivatives(traits, sheet.take(items=block))

    def _logits(self, traits: TraitVectors, positional: np.ndarray) -> tuple[np.ndarray, ...]:
        """Eqs. 6, 7 and 13: the logits, their Jacobian by the traits, and the gain."""
        (sharp, biased, gated), width = self.switches, len(self.slopes)
        z, first = traits.T.astype(np.float32)[..., None], 1 + sharp
        u = self.slopes[:, None] * z[0] + self.intercepts[:, None]
        if biased:
            u += z[first : first + width] * positional
        s = np.exp(z[1]) if sharp else np.float32(1)
        g = expit(self.gate[0] - self.gate[1] * (z[0] - self.difficulty)) if gated else 0 * u[0]
        gain, option = (1 - g) * s, np.arange(width)
        logits, jacobian = gain * u, np.zeros((len(z), *u.shape), np.float32)
        jacobian[0] = gain * self.slopes[:, None]
        if sharp:
            jacobian[1] = logits
        if biased:
            jacobian[first + option, option] = gain * positional
        if gated:
            fallback = z[-width:] * positional
            jacobian[0] -= self.gate[1] * g * (1 - g) * (fallback - s * u)
            jacobian[option - width, option] = g * positional
            logits += g * fallback
        return logits, jacobian, gain

    def _derivatives(self, traits: TraitVectors, sheet: AnswerSheet) -> Derivatives:
        logits, jacobian, gain = self._logits(traits, self.positional & sheet.positional)
        is_key, exists = self.is_key[:, None], self.exists[:, None]
        cells = Cells(*(_widened(x, len(logits)) for x in sheet.cells))
        weights, members, set_weight = observe(cells, is_key, exists, self.weight, np)
        # P(option | wrong) is the model without its key.
        possible = exists & ~is_key if sheet.view.observation == "wrong" else exists
        weights, p = np.asarray(weights * possible, np.float32), _softmax(logits, possible)
        mean, pooled = (jacobian * p).sum(1), jacobian
        if members is not None:
            # Options seen only as a set act as one, whose derivative is their weighted mean.
            if sheet.view.observation == "correctness":
                members = exists & ~is_key
            within = _softmax(logits, members & possible)
            weights += np.asarray(set_weight, np.float32) * within
            pooled = np.where(members, (jacobian * within).sum(1, keepdims=True), jacobian)
        total = weights.sum(0)
        residual, pooled = weights - total * p, pooled - mean[:, None]
        gradient, on_key = (np.einsum("tkji,kji->tji", pooled, x) for x in (residual, p * is_key))
        pooled *= np.sqrt(total * p)
        return Derivatives(p, residual, gain, gradient, pooled, on_key)


def trait_vectors(model: LLMNRM) -> TraitVectors:
    values = model.parameters()
    if "sharpness" in values:
        values["sharpness"] = np.log(np.maximum(values["sharpness"], 1e-6))
    names = ("theta", "sharpness", "position_bias", "fallback")
    return np.column_stack([values[name] for name in names if name in values]).astype(float)


def _softmax(logits: np.ndarray, among: Any) -> np.ndarray:
    logits = np.where(among, logits, np.float32(ABSENT))
    p = np.exp(logits - logits.max(0)) * among
    return p / np.maximum(p.sum(0), 1)


def _widened(values: Any, width: int) -> Any:
    """A test may have fewer options than its bank."""
    if values is None or values.ndim < 3:
        return values
    return np.pad(values[:width], ((0, max(width - len(values), 0)), (0, 0), (0, 0)))
