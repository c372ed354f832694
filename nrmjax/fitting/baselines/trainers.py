"""The baselines as objectives for Optax: 1PL to 4PL, Deep-IRT, PSN-IRT, β³-IRT and SD-IR."""

import abc
import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.special import logit

from nrmjax.compute.compiling import einsum
from nrmjax.compute.devices import device_float
from nrmjax.data.credit import marks
from nrmjax.data.responses import CELL_ARRAYS, MISSING, Responses
from nrmjax.fitting.blocks.layout import Block
from nrmjax.fitting.blocks.losses import Named, Tiling, summed
from nrmjax.fitting.descent import Descent
from nrmjax.fitting.estimate import Estimate
from nrmjax.fitting.paper import centred
from nrmjax.model.baselines import TINY, logistic_chances, signal_probs
from nrmjax.model.equations import option_masks
from nrmjax.model.fleet.tally import Tally
from nrmjax.model.observation import Observation, ObservationRule, observe

PerOption = Bool[Array, "options items 1"]

_HIDDEN = 64
_WEIGHT_DECAY = 1e-4  # against the mean loss per cell
_CLIP = 1e-4  # of the key's probability, for β³-IRT
_LOG_SHAPE = 12  # bounds its log α and log β, whose likelihood has no maximum on constant answers


class Trainer(abc.ABC):
    """One model's objective. Unless it says otherwise, a `Logistic` curve on right and wrong."""

    @abc.abstractmethod
    def start(self, data: Responses, theta: np.ndarray) -> Named:
        """The first values of the variables, given a first θ."""

    @abc.abstractmethod
    def terms(self, variables: Named) -> tuple[Array, Named]:
        """θ and the items' parameters, named as the model's fields."""

    def targets(self, data: Responses, rule: ObservationRule) -> Responses:
        """What the model sees. Here option 0 is right, and option 1 wrong."""
        credit, seen = marks(data, rule.unparsed)
        choice = np.where(seen, credit < 0.5, MISSING).astype(np.int8)
        pairs = {"key": 0 * data.key, "n_options": np.full_like(data.n_options, 2)}
        between = np.where((credit > 0) & (credit < 1), credit, np.float32("nan"))
        cells = dict.fromkeys(CELL_ARRAYS) | {
            "partial": None if np.isnan(between).all() else between
        }
        return dataclasses.replace(data, choice=choice, **cells, **pairs)

    def log_likelihood(
        self, theta: Array, item: Named, seen: Observation, is_key: PerOption, exists: PerOption
    ) -> Float[Array, "items llms"]:
        right, wrong = logistic_chances(theta, **item, special=special)
        return seen.weights[0] * jnp.log(right + TINY) + seen.weights[1] * jnp.log(wrong + TINY)

    def loss(self, tiling: Tiling, theta: Array, items: Named) -> Float[Array, ""]:
        """Minus the whole log-likelihood, with autodiff within each block."""

        def block_loss(width: int, block: Block, llms: Named, items: Named) -> Array:
            masks = option_masks(block.key[:, None], block.n_options[:, None], width)
            item, seen = {k: x[..., None] for k, x in items.items()}, observe(block.cells, *masks)
            return -self.log_likelihood(llms["theta"][None], item, seen, *masks).sum()

        return summed(jax.value_and_grad(block_loss, (2, 3)), tiling, {"theta": theta}, items)

    def penalty(self, variables: Named, n_cells: Array) -> Array:
        """Eq. 15's second term."""
        return 0.5 * (variables["theta"] ** 2).sum()

    def finish(self, values: Named, data: Responses) -> Named:
        """Settle what the loss leaves free."""
        return values


@dataclasses.dataclass(frozen=True)
class LogisticTrainer(Trainer):
    """c + (d − c) σ(a (θ − b)), with c = σ(c̃), d = c + (1 − c) σ(d̃), and no prior on the items."""

    n_parts: int

    def start(self, data: Responses, theta: np.ndarray) -> Named:
        first = np.broadcast_arrays(0.0, 1.0, logit(1 / data.n_options), logit(0.98))
        return dict(zip("bacd"[: self.n_parts], first, strict=False)) | {"theta": theta}

    def terms(self, variables: Named) -> tuple[Array, Named]:
        a = variables.get("a", jnp.ones_like(variables["b"]))
        item = {"slope": a, "intercept": -a * variables["b"]}
        if "c" in variables:
            item["floor"] = special.expit(variables["c"])
        if "d" in variables:
            item["ceiling"] = 1 - special.expit(-variables["c"]) * special.expit(-variables["d"])
        return variables["theta"], item


@dataclasses.dataclass(frozen=True)
class TowerTrainer(Trainer):
    """Two small networks on one-hot ids, with weight decay: `form` is the model's name."""

    form: str

    def start(self, data: Responses, theta: np.ndarray) -> Named:
        """PyTorch's usual start, from a fixed seed. A layer on one-hot ids is a table.

        The curve starts as a rising one. From a flat one, at this learning rate, weight decay can
        take the towers to zero before the responses are felt.
        """
        rng, n_outputs = np.random.default_rng(0), 4 if self.form == "psn-irt" else 1

        def draw(fan_in: int, *shape: int) -> np.ndarray:
            return rng.uniform(-1, 1, shape) / np.sqrt(fan_in)

        start = {"llm_table": draw(data.n_llms, _HIDDEN, data.n_llms)}
        for tower, size, n in (("llm", data.n_llms, 1), ("item", data.n_items, n_outputs)):
            start[f"{tower}_bias"] = draw(size, _HIDDEN, 1)
            start[f"{tower}_out"] = draw(_HIDDEN, n, _HIDDEN)
            start[f"{tower}_shift"] = draw(_HIDDEN, n, 1)
        if self.form == "deep-irt":
            start["head"] = np.array([[-0.5, 0], [0.5, 0]])
        if self.form == "psn-irt":
            start["item_shift"] = np.array([[0.0], [1], [-2], [3]])
        return start | {"item_table": draw(data.n_items, _HIDDEN, data.n_items)}

    def terms(self, variables: Named) -> tuple[Array, Named]:
        def tower(name: str) -> Array:
            table, bias, out, shift = (
                variables[f"{name}_{part}"] for part in ("table", "bias", "out", "shift")
            )
            return einsum("oh,hi->oi", out, jax.nn.relu(table + bias)) + shift

        (theta,), (b, *rest) = tower("llm"), tower("item")
        if self.form == "psn-irt":
            a, c, d = rest
            asymptotes = {"floor": special.expit(c), "ceiling": special.expit(d)}
            return theta, {"slope": a, "intercept": -a * b} | asymptotes
        if self.form == "deep-irt":
            weight, bias = variables["head"][1] - variables["head"][0]
            return theta, {"slope": jnp.full_like(b, weight), "intercept": bias - weight * b}
        return jnp.tanh(theta), {"slope": jnp.full_like(b, 3), "intercept": -jnp.tanh(b)}

    def penalty(self, variables: Named, n_cells: Array) -> Array:
        return 0.5 * _WEIGHT_DECAY * n_cells * sum((x**2).sum() for x in variables.values())

    def finish(self, values: Named, data: Responses) -> Named:
        """The sign of θ is free, so it is turned to make the bank easier for a higher θ."""
        theta = values["theta"]
        right, _ = logistic_chances(**values | {"theta": theta[:, None]})
        sign = 1 if (theta - theta.mean()) @ right.sum(1) >= 0 else -1
        return values | {"theta": sign * theta, "slope": sign * values["slope"]}


@dataclasses.dataclass(frozen=True)
class BetaTrainer(LogisticTrainer):
    """β³-IRT: the key's probability is Beta((θ/δ)^a, ((1 − θ)/(1 − δ))^a), and a ~ N(1, 1).

    θ and δ are held as logits. The Beta's mean is then a 2PL curve, which is the fitted model.
    """

    n_parts: int = 2
    priors: bool = False

    def terms(self, variables: Named) -> tuple[Array, Named]:
        return variables["theta"], {name: variables[name] for name in "ab"}

    def targets(self, data: Responses, rule: ObservationRule) -> Responses:
        x = data.credit
        if data.probs is not None:
            x = np.where(data.has_probs, data.probs[:, np.arange(data.n_items), data.key], x)
        x = np.where(rule.observed(data.choice), np.clip(x, _CLIP, 1 - _CLIP), np.nan)
        return dataclasses.replace(super().targets(data, rule), partial=x.astype(np.float32))

    def log_likelihood(
        self, theta: Array, item: Named, seen: Observation, is_key: PerOption, exists: PerOption
    ) -> Float[Array, "items llms"]:
        def shape(side: int) -> Array:
            log = jax.nn.log_sigmoid(side * theta) - jax.nn.log_sigmoid(side * item["b"])
            return jnp.exp(jnp.clip(item["a"] * log, -_LOG_SHAPE, _LOG_SHAPE))

        alpha, beta, (up, down) = shape(1), shape(-1), jnp.log(seen.weights + TINY)
        log_beta = special.gammaln(alpha) + special.gammaln(beta) - special.gammaln(alpha + beta)
        return seen.weights.sum(0) * ((alpha - 1) * up + (beta - 1) * down - log_beta)

    def penalty(self, variables: Named, n_cells: Array) -> Array:
        total = 0.5 * ((variables["a"] - 1) ** 2).sum()
        if self.priors:  # uniform θ and δ, as densities of their logits
            for x in (variables["theta"], variables["b"]):
                total -= (jax.nn.log_sigmoid(x) + jax.nn.log_sigmoid(-x)).sum()
        return total

    def finish(self, values: Named, data: Responses) -> Named:
        a = values["a"]
        return {"theta": values["theta"], "slope": a, "intercept": -a * values["b"]}


@dataclasses.dataclass(frozen=True)
class SignalTrainer(Trainer):
    """SD-IR, on the cross-entropy of Eq. 15."""

    priors: bool = False

    def start(self, data: Responses, theta: np.ndarray) -> Named:
        plausibility = np.zeros((data.n_items, data.n_options.max()))
        return {"theta": theta, "plausibility": plausibility, "signal": np.full(data.n_items, 2.0)}

    def terms(self, variables: Named) -> tuple[Array, Named]:
        return variables["theta"], {name: variables[name] for name in ("plausibility", "signal")}

    def targets(self, data: Responses, rule: ObservationRule) -> Responses:
        return data

    def log_likelihood(
        self, theta: Array, item: Named, seen: Observation, is_key: PerOption, exists: PerOption
    ) -> Float[Array, "items llms"]:
        probs = signal_probs(theta, **item, is_key=is_key, exists=exists, special=special) + TINY
        total = (seen.weights * jnp.log(probs)).sum(0)
        if seen.set_weight is None:
            return total
        return total + seen.set_weight * jnp.log((seen.members * probs).sum(0) + TINY)

    def penalty(self, variables: Named, n_cells: Array) -> Array:
        items = (variables["plausibility"] / 1.5) ** 2, ((variables["signal"] - 2) / 3) ** 2
        return super().penalty(variables, n_cells) + self.priors * sum(x.sum() for x in items) / 2

    def finish(self, values: Named, data: Responses) -> Named:
        return values | {"plausibility": centred(values["plausibility"], data)}


class Loss(NamedTuple):
    """A trainer's `Objective`."""

    trainer: Trainer
    tiling: Tiling
    n_cells: Float[Array, ""]

    @classmethod
    def of(cls, trainer: Trainer, data: Responses, rule: ObservationRule) -> "Loss":
        n_cells = jax.device_put(np.array(rule.observed(data.choice).sum(), device_float()))
        return cls(trainer, Tiling.of(trainer.targets(data, rule), rule), n_cells)

    def __call__(self, variables: Named) -> Float[Array, ""]:
        loss = self.trainer.loss(self.tiling, *self.trainer.terms(variables))
        return loss + self.trainer.penalty(variables, self.n_cells)


@eqx.filter_jit
def _terms(trainer: Trainer, variables: Named) -> tuple[Array, Named]:
    return trainer.terms(variables)


def train(trainer: Trainer, data: Responses, rule: ObservationRule, descent: Descent) -> Estimate:
    start = trainer.start(data, Tally.of(data, marks(data, rule.unparsed)).starting_theta)
    start = {name: np.array(x, device_float()) for name, x in start.items()}
    variables, found = descent.run(Loss.of(trainer, data, rule), start)
    theta, items = jax.device_get(_terms(trainer, variables))
    return found._replace(parameters=trainer.finish(items | {"theta": theta}, data))
