"""New LLMs on frozen items: the mode of the fit's objective in their own traits alone.

Tests come in every length, and JAX would compile each anew. So the model's equations are run in
NumPy, and differentiated by finite differences in float64.
"""

import dataclasses
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from nrmjax.data.credit import marks, vectors
from nrmjax.data.responses import Responses
from nrmjax.model import equations
from nrmjax.model.equations import PER_OPTION, Traits
from nrmjax.model.fleet.facts import Fleet
from nrmjax.model.fleet.relatives import Kinship
from nrmjax.model.llm_nrm import LLMNRM, unconstrained
from nrmjax.model.observation import (
    Cells,
    ObservationRule,
    cell_log_likelihood,
    gather_cells,
    observe,
)
from nrmjax.model.prior import LLMPrior, Prior

Seen = Literal["full", "correctness", "wrong"]
OBSERVATIONS: tuple[Seen, ...] = ("full", "correctness", "wrong")
PerLLM = Float[np.ndarray, " llms"]
Packed = Float[np.ndarray, "traits llms"]  # θ, log s, δ and ρ, less those that are off
Trials = Float[np.ndarray, "traits trials llms"]

_OWN = ("theta", "sharpness", "position_bias", "fallback")
_STEP = 1e-6
_MAX_STEPS = 60
_TOLERANCE = 5e-3  # in the curvature's standard errors, which a tether makes too small
_HABIT_ITEMS = 400  # δ and ρ need no more. On a longer test, θ and s are then refined alone.
_BLOCK_ENTRIES = 2**17


class Answers(NamedTuple):
    """Some LLMs' answers, as one observation keeps them.

    Attributes:
        choices: The answers that count as one choice.
        vectors: Those that are probability vectors.
        positional: Whether the LLMs saw each item's options in the bank's order.
    """

    seen: Seen
    cells: Cells
    choices: Bool[np.ndarray, "llms items"]
    vectors: Bool[np.ndarray, "llms items"]
    positional: Bool[np.ndarray, " items"]

    @classmethod
    def of(cls, data: Responses, rule: ObservationRule, seen: Seen, width: int) -> Self:
        credit, counts = marks(data, rule.unparsed)
        if seen == "correctness":
            on_key = (np.arange(width)[:, None, None] == data.key) * credit
            cells = Cells(data.choice, on_key, np.zeros_like(counts), counts & (credit < 1))
            return cls(seen, cells, counts, np.zeros_like(counts), data.positional)
        if seen == "wrong":
            counts = (data.choice >= 0) & ~data.correct & (data.n_options > 2)
            data = data.subset(cells=counts)
        cells, vector = gather_cells(data, rule), vectors(data)
        wider = [(0, width - int(data.n_options.max())), (0, 0), (0, 0)]
        cells = Cells(*(x if x is None or x.ndim < 3 else np.pad(x, wider) for x in cells))
        return cls(seen, cells, counts & ~vector, vector, data.positional)

    def take(self, llms: Any, items: Any) -> Self:
        def part(x: Any) -> Any:
            return None if x is None else x[..., items][..., llms, :]

        counts = part(self.choices), part(self.vectors)
        return type(self)(self.seen, Cells(*map(part, self.cells)), *counts, self.positional[items])


class Placed(NamedTuple):
    """`variance` is that of θ by the curvature, and `converged` says whether the search ended."""

    traits: Packed
    variance: PerLLM
    converged: Bool[np.ndarray, " llms"]


@dataclasses.dataclass(frozen=True)
class FrozenItems:
    """Items whose parameters are fixed. Options are the first axis.

    Attributes:
        sizes: The rows that each of an LLM's own traits takes, by name.
        gate: w0 and log κ, which all LLMs share.
        usual: The mean of the prior of each trait but θ.
    """

    slopes: Float[np.ndarray, "options items"]
    intercepts: Float[np.ndarray, "options items"]
    is_key: Bool[np.ndarray, "options items"]
    exists: Bool[np.ndarray, "options items"]
    positional: Bool[np.ndarray, " items"]
    difficulty: Float[np.ndarray, " items"]
    sizes: dict[str, int]
    gate: dict[str, np.ndarray]
    prior: Prior
    usual: Float[np.ndarray, " traits"]

    @classmethod
    def of(cls, model: LLMNRM, prior: Prior | None) -> Self:
        """A fit without a prior has no gauge either, so its fleet's traits stand in for both."""
        values, design = model.parameters(), model.design
        a, c, gate = values["slopes"].T, values["intercepts"].T, unconstrained(values)
        own = {name: np.atleast_2d(gate.pop(name)) for name in _OWN if name in gate}
        sizes, fleet = {name: len(x) for name, x in own.items()}, np.vstack([*own.values()])
        usual = np.zeros(len(fleet)) if prior or not fleet.size else fleet.mean(1)
        if prior is None:
            spreads = {f"{k}_sd": x.std(1).mean() + 0.1 for k, x in own.items() if k != "theta"}
            prior = Prior(probability_weight=1, tether=0, **spreads)
        option = np.arange(len(a))[:, None]
        masks = option == design.key, option < design.n_options, design.positional
        difficulty = np.asarray(model.difficulty()) if gate else 0 * a[0]
        return cls(a, c, *masks, difficulty, sizes, gate, prior, usual)

    def take(self, items: Any) -> Self:
        names = ("slopes", "intercepts", "is_key", "exists", "positional", "difficulty")
        return dataclasses.replace(self, **{k: getattr(self, k)[..., items] for k in names})

    def log_probs(
        self, traits: Trials, among: Any, positional: Any = True, shift: Any = 0.0
    ) -> Float[np.ndarray, "options trials llms items"]:
        """Eq. 13, over the options `among`. `shift` is added to the intercepts."""
        rows = np.split(traits[..., None], np.cumsum([*self.sizes.values()])[:-1])
        own = {k: x if k in PER_OPTION else x[0] for k, x in zip(self.sizes, rows, strict=True)}
        a, c, among = (x[:, None, None] for x in (self.slopes, self.intercepts, among))
        llm, positional = Traits.of(own | self.gate, np), self.positional & positional
        terms: Any = a, c + shift, self.difficulty, positional[None, None]
        logits = equations.logits(llm, *terms)
        return equations.log_softmax(logits, among, np)

    def curve_summary(self, fleet: Packed, epsilon: float) -> dict[str, np.ndarray]:
        """What `LLMNRM.curve_summary` gives, without compiling it."""
        fleet = fleet if fleet.size else self.typical(np.zeros(1))
        trials = np.vstack([0 * fleet[0] + fleet[0].mean(), fleet[1:]])[:, None] + nudges(
            len(fleet), 1
        )
        p = np.exp(self.log_probs(trials, self.exists)).mean(2) + 1e-18
        right, wrong = (np.log((p * x[:, None]).sum(0)) for x in (self.is_key, ~self.is_key))
        margin, rise = (right - wrong)[0], np.diff(right - wrong, axis=0)[0] / _STEP
        difficulty = fleet[0].mean() + np.asarray(equations.crossing(margin, rise, epsilon))
        return {"difficulty": difficulty, "discrimination": rise}

    def typical(self, theta: PerLLM) -> Packed:
        return np.vstack([theta, np.outer(self.usual[1:], np.ones(len(theta)))])

    def place(self, answers: Answers, centre: PerLLM, precision: PerLLM) -> Placed:
        """The mode, where θ's prior has this centre and precision, and the rest have the fit's."""
        start = self.typical(centre)
        if len(self.positional) <= _HABIT_ITEMS:
            return self.mode(answers, centre, precision, start, len(start))
        for j, counts in enumerate(answers.choices | answers.vectors):
            if (some := np.flatnonzero(counts)[:: 1 + counts.sum() // _HABIT_ITEMS]).size:
                tether = centre[[j]], precision[[j]] * len(some) / counts.sum()
                start[:, [j]] = self.take(some).place(answers.take([j], some), *tether).traits
        return self.mode(answers, centre, precision, start)

    def mode(
        self, answers: Answers, centre: PerLLM, precision: PerLLM, start: Packed, free: int = 0
    ) -> Placed:
        """Fisher scoring on the first `free` traits; by default on θ and s.

        Steps shorten whenever they turn back.
        """
        traits, llms = start.copy(), np.arange(len(centre))
        free, terms = free or 1 + ("sharpness" in self.sizes), self._prior_of(answers)
        terms.normals["theta"] = centre, precision
        last, length, variance = np.zeros((len(llms), free)), *np.ones((2, len(llms)))
        active = llms
        for _ in range(_MAX_STEPS):
            part = answers.take(active, slice(None))
            gradient, fisher = self.derivatives(part, traits[:, active], free)
            pull, stiffness = self._prior_derivatives(terms, traits)[:, active, :free]
            gradient, inverse = (
                gradient + pull,
                np.linalg.inv(fisher + stiffness[..., None] * np.eye(free)),
            )
            step, variance[active] = np.einsum("jst,jt->js", inverse, gradient), inverse[:, 0, 0]
            turned = (gradient * last[active]).sum(1) < 0
            length[active] = np.minimum(length[active] * np.where(turned, 0.5, 1.2), 1)
            last[active], size = step, np.maximum(np.abs(step[:, :2]).max(1), 1)
            done = (gradient * step).sum(1) < (1 + 3 * self.prior.tether) * _TOLERANCE**2
            traits[:free, active] += step.T * np.where(done, 1, length[active] / size)
            if not (active := active[~done]).size:
                break
        return Placed(traits, variance, ~np.isin(llms, active))

    def derivatives(self, answers: Answers, traits: Packed, free: int) -> tuple[np.ndarray, ...]:
        """The log-likelihood's gradient and Fisher information, a block of items at a time."""
        trials = traits[:, None] + nudges(len(traits), free)
        size = max(16, _BLOCK_ENTRIES // (trials[0].size * len(self.slopes)))
        gradient, fisher = 0, 0
        for start in range(0, len(self.positional), size):
            run = slice(start, start + size)
            each, root = self.take(run).differences(answers.take(slice(None), run), trials)
            root = root.transpose(2, 1, 0, 3).reshape(traits.shape[1], free, -1)
            gradient, fisher = gradient + each.sum(-1).T, fisher + root @ root.swapaxes(1, 2)
        return np.asarray(gradient), np.asarray(fisher)

    def differences(
        self, answers: Answers, trials: Trials, shift: Any = 0.0
    ) -> tuple[Float[np.ndarray, "nudges llms items"], Float[np.ndarray, "_ nudges llms items"]]:
        """Each answer's gradient along each nudge; and R, where RᵀR is its Fisher information."""
        is_key, exists = self.is_key[:, None, None], self.exists[:, None, None]
        cells = Cells(*(None if x is None else x[..., None, :, :] for x in answers.cells))
        seen = observe(cells, is_key, exists, self.prior.probability_weight, np)
        # P(option | wrong) is the model without its key.
        among = self.exists & ~(self.is_key & (answers.seen == "wrong"))
        log_p = self.log_probs(trials, among, answers.positional, shift)
        seen = seen._replace(weights=seen.weights * among[:, None, None])
        each = cell_log_likelihood(log_p, seen, np)
        if answers.seen == "correctness":
            halves = (np.where(x, log_p, equations.ABSENT) for x in (is_key, ~is_key))
            log_p = np.stack([equations.log_sum_exp(x, np) for x in halves])
        amount = answers.choices + self.prior.probability_weight * answers.vectors
        root = (log_p[:, 1:] - log_p[:, :1]) * (np.sqrt(amount * np.exp(log_p[:, :1])) / _STEP)
        return (each[1:] - each[0]) / _STEP, root

    def _prior_of(self, answers: Answers) -> LLMPrior:
        """The fit's prior for these LLMs. Its terms for θ mean nothing, as they are no fleet."""
        count = len(answers.choices)
        zeros, totals = np.zeros(count), (answers.choices.sum(1) + 1e-9, answers.vectors.sum(1))
        fleet = Fleet(Kinship.unrelated(count), zeros, 1 + zeros, *totals, zeros, zeros, 1.0)
        return self.prior.on(fleet).for_llms()

    def _prior_derivatives(self, terms: LLMPrior, traits: Packed) -> Float[np.ndarray, "2 llms _"]:
        """The gradient of `terms.log_prob`, and its curvature."""
        found, names = [], np.repeat([*self.sizes], [*self.sizes.values()])
        for name, x in zip(names, traits - self.typical(0 * traits[0]), strict=True):
            (mean, precision), (low, high, wall) = (
                terms.normals[name],
                terms.walls.get(name, (x, x, 0)),
            )
            beyond = x - np.clip(x, low, high)
            found.append([precision * (mean - x) - wall * beyond, precision + wall * (beyond != 0)])
        return np.moveaxis(np.array(found), 0, 2)


def nudges(size: int, count: int) -> Float[np.ndarray, "size trials 1"]:
    """No change to `size` numbers, and then a small one to each of the first `count` in turn."""
    return _STEP * np.eye(size, 1 + count, 1)[..., None]
