"""Training the models of right and wrong: 1PL to 4PL, Deep-IRT, PSN-IRT and β³-IRT."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.special import expit, logit

from nrmjax.data.responses import Responses
from nrmjax.engine.compiling import einsum, stored
from nrmjax.fitting.baselines.blocks import Masks, Named, Trainer, over_items, over_llms
from nrmjax.models.fleet.tally import Tally
from nrmjax.models.observation import ObservationRule

_TINY = 1e-30
_HIDDEN = 64
_WEIGHT_DECAY = 1e-4  # against the mean loss per cell
_CLIP = 1e-4  # of the key's probability, for β³-IRT
_LOG_SHAPE = 12  # bounds its log α and log β, whose likelihood has no maximum on constant answers


def _sigmoid(x: Any) -> Any:
    return expit(x) if isinstance(x, np.ndarray) else jax.nn.sigmoid(x)


class _Curve(Trainer):
    """Cross-entropy on right or wrong, for terms named as the fields of `Logistic`."""

    def targets(self, data: Responses, rule: ObservationRule) -> Named:
        return {"right": data.correct, "wrong": rule.observed(data.choice) & ~data.correct}

    def curve(self, fleet: Named, items: Named) -> tuple[Any, Named]:
        """θ and the items' terms, from NumPy or JAX variables."""
        raise NotImplementedError

    def terms(self, fleet: Named, items: Named, bank: Masks) -> tuple[Named, Named]:
        theta, item = self.curve(fleet, items)
        return {"theta": theta}, item

    def _logit(self, llm: Named, item: Named) -> Array:
        return llm["theta"][:, None] * item["slope"][None] + item["intercept"][None]

    def _chances(self, item: Named, up: Array, down: Array) -> tuple[Array, Array, Array]:
        c, d = item["floor"][None], item["ceiling"][None] if "ceiling" in item else 1
        return c * down + d * up + _TINY, (1 - c) * down + (1 - d) * up + _TINY, d - c

    def loss(self, llm: Named, item: Named, seen: Named) -> Array:
        z = self._logit(llm, item)
        right, wrong = jax.nn.log_sigmoid(z), jax.nn.log_sigmoid(-z)
        if "floor" in item:
            right, wrong, _ = map(jnp.log, self._chances(item, jnp.exp(right), jnp.exp(wrong)))
        return -(seen["right"] * right + seen["wrong"] * wrong).sum()

    def gradient(self, llm: Named, item: Named, seen: Named) -> tuple[Named, Named]:
        odds = stored(jnp.exp(jnp.clip(self._logit(llm, item), -30, 30)))
        for_items = {}
        if "floor" in item:
            down = stored(1 / (1 + odds))
            right, wrong, span = self._chances(item, odds * down, down)
            slope = stored(seen["wrong"] / wrong - seen["right"] / right)
            low, high = stored((slope * down, slope * (odds * down)))
            for_items = {"floor": over_llms(low)}
            if "ceiling" in item:
                for_items["ceiling"] = over_llms(high)
            r = stored(high * down * span)
        else:
            r = stored((seen["wrong"] * odds - seen["right"]) / (1 + odds))
        for_items |= {"slope": over_llms(r, llm["theta"]), "intercept": over_llms(r)}
        return {"theta": over_items(r, item["slope"])}, for_items

    def values(self, fleet: Named, items: Named, data: Responses) -> dict[str, np.ndarray]:
        theta, item = self.curve(fleet, items)
        return {"theta": theta} | item


@dataclasses.dataclass(frozen=True)
class LogisticTrainer(_Curve):
    """c + (d − c) σ(a (θ − b)), with c = σ(c̃), d = c + (1 − c) σ(d̃), and no prior on the items."""

    n_parts: int

    def start(self, data: Responses, rule: ObservationRule) -> tuple[Named, Named]:
        first = np.broadcast_arrays(0.0, 1.0, logit(1 / data.n_options), logit(0.98))
        items = dict(zip("bacd"[: self.n_parts], first, strict=False))
        return {"theta": Tally.of(data, rule).starting_theta}, items

    def curve(self, fleet: Named, items: Named) -> tuple[Any, Named]:
        a = items.get("a", 1 + 0 * items["b"])
        item = {"slope": a, "intercept": -a * items["b"]}
        if "c" in items:
            item["floor"] = _sigmoid(items["c"])
        if "d" in items:
            item["ceiling"] = 1 - _sigmoid(-items["c"]) * _sigmoid(-items["d"])
        return fleet["theta"], item


@dataclasses.dataclass(frozen=True)
class TowerTrainer(_Curve):
    """Two small networks on one-hot ids, with weight decay: `form` is the model's name."""

    form: str

    def start(self, data: Responses, rule: ObservationRule) -> tuple[Named, Named]:
        """PyTorch's usual start, from a fixed seed. A layer on one-hot ids is a table.

        The curve starts as a rising one. From a flat one, at this learning rate, weight decay can
        take the towers to zero before the responses are felt.
        """
        rng, n_outputs = np.random.default_rng(0), 4 if self.form == "psn-irt" else 1

        def draw(fan_in: int, *shape: int) -> np.ndarray:
            return rng.uniform(-1, 1, shape) / np.sqrt(fan_in)

        fleet = {"llm_table": draw(data.n_llms, _HIDDEN, data.n_llms)}
        for tower, size, n in (("llm", data.n_llms, 1), ("item", data.n_items, n_outputs)):
            fleet[f"{tower}_bias"] = draw(size, _HIDDEN, 1)
            fleet[f"{tower}_out"] = draw(_HIDDEN, n, _HIDDEN)
            fleet[f"{tower}_shift"] = draw(_HIDDEN, n, 1)
        if self.form == "deep-irt":
            fleet["head"] = np.array([[-0.5, 0], [0.5, 0]])
        if self.form == "psn-irt":
            fleet["item_shift"] = np.array([[0.0], [1], [-2], [3]])
        return fleet, {"table": draw(data.n_items, _HIDDEN, data.n_items)}

    def curve(self, fleet: Named, items: Named) -> tuple[Any, Named]:
        on_host = isinstance(items["table"], np.ndarray)

        def tower(name: str, table: Any) -> Any:
            hidden, weights = table + fleet[f"{name}_bias"], fleet[f"{name}_out"]
            hidden = hidden * (hidden > 0)
            out = weights @ hidden if on_host else einsum("oh,hi->oi", weights, hidden)
            return out + fleet[f"{name}_shift"]

        (theta,), (b, *rest) = tower("llm", fleet["llm_table"]), tower("item", items["table"])
        if self.form == "psn-irt":
            a, c, d = rest
            asymptotes = {"floor": _sigmoid(c), "ceiling": _sigmoid(d)}
            return theta, {"slope": a, "intercept": -a * b} | asymptotes
        if self.form == "deep-irt":
            weight, bias = fleet["head"][1] - fleet["head"][0]
            return theta, {"slope": weight + 0 * b, "intercept": bias - weight * b}
        tanh = np.tanh if on_host else jnp.tanh
        return tanh(theta), {"slope": 3 + 0 * b, "intercept": -tanh(b)}

    def penalty(self, fleet: Named, items: list[Named], n_cells: Array) -> Array:
        squares = sum((x**2).sum() for x in jax.tree.leaves((fleet, items)))
        return 0.5 * _WEIGHT_DECAY * n_cells * squares

    def values(self, fleet: Named, items: Named, data: Responses) -> dict[str, np.ndarray]:
        """The sign of θ is free, so it is turned to make the bank easier for a higher θ."""
        values = super().values(fleet, items, data)
        span = values.get("ceiling", 1) - values.get("floor", 0)
        lead = values["theta"] - values["theta"].mean()
        curves = span * expit(np.outer(values["theta"], values["slope"]) + values["intercept"])
        if lead @ curves.sum(1) < 0:
            values |= {"theta": -values["theta"], "slope": -values["slope"]}
        return values


@dataclasses.dataclass(frozen=True)
class BetaTrainer(Trainer):
    """β³-IRT: the key's probability is Beta((θ/δ)^a, ((1 − θ)/(1 − δ))^a), and a ~ N(1, 1).

    θ and δ are held as logits. The Beta's mean is then a 2PL curve, which is the fitted model.
    """

    priors: bool = False

    def start(self, data: Responses, rule: ObservationRule) -> tuple[Named, Named]:
        items = {"a": np.ones(data.n_items), "b": np.zeros(data.n_items)}
        return {"theta": Tally.of(data, rule).starting_theta}, items

    def targets(self, data: Responses, rule: ObservationRule) -> Named:
        x = data.correct.astype(float)
        if data.probs is not None:
            x = np.where(data.has_probs, data.probs[:, np.arange(data.n_items), data.key], x)
        x = np.clip(x, _CLIP, 1 - _CLIP)
        return {"count": rule.observed(data.choice), "up": np.log(x), "down": np.log1p(-x)}

    def terms(self, fleet: Named, items: Named, bank: Masks) -> tuple[Named, Named]:
        def logs(x: Array) -> Named:
            return {"up": jax.nn.log_sigmoid(x), "down": jax.nn.log_sigmoid(-x)}

        shifts = {side: -items["a"] * x for side, x in logs(items["b"]).items()}
        return logs(fleet["theta"]), shifts | {"a": items["a"]}

    def _log_shapes(self, llm: Named, item: Named) -> list[Array]:
        return [llm[side][:, None] * item["a"][None] + item[side][None] for side in ("up", "down")]

    def _shapes(self, llm: Named, item: Named) -> list[Array]:
        return [jnp.exp(jnp.clip(x, -_LOG_SHAPE, _LOG_SHAPE)) for x in self._log_shapes(llm, item)]

    def loss(self, llm: Named, item: Named, seen: Named) -> Array:
        alpha, beta = self._shapes(llm, item)
        fit = (alpha - 1) * seen["up"] + (beta - 1) * seen["down"]
        return (seen["count"] * (jax.scipy.special.betaln(alpha, beta) - fit)).sum()

    def gradient(self, llm: Named, item: Named, seen: Named) -> tuple[Named, Named]:
        shapes = stored(self._shapes(llm, item))
        both, for_llms, for_items = stored(_digamma(shapes[0] + shapes[1])), {}, {"a": 0}
        for side, shape, log in zip(
            ("up", "down"), shapes, self._log_shapes(llm, item), strict=True
        ):
            weight = jnp.where(jnp.abs(log) < _LOG_SHAPE, seen["count"], 0)
            r = stored(weight * shape * (_digamma(shape) - both - seen[side]))
            for_llms[side] = over_items(r, item["a"])
            for_items |= {side: over_llms(r), "a": for_items["a"] + over_llms(r, llm[side])}
        return for_llms, for_items

    def penalty(self, fleet: Named, items: list[Named], n_cells: Array) -> Array:
        (own,) = items
        total = 0.5 * ((own["a"] - 1) ** 2).sum()
        if self.priors:  # uniform θ and δ, as densities of their logits
            for x in (fleet["theta"], own["b"]):
                total -= (jax.nn.log_sigmoid(x) + jax.nn.log_sigmoid(-x)).sum()
        return total

    def values(self, fleet: Named, items: Named, data: Responses) -> dict[str, np.ndarray]:
        return fleet | {"slope": items["a"], "intercept": -items["a"] * items["b"]}


def _digamma(x: Array) -> Array:
    """Within 2e-5, and cheap: three steps of the recurrence, then a series."""
    y = x + 2.5
    t = 1 / (y * y)
    return (
        jnp.log(y) + t * (1 / 24 - t * (7 / 960)) - (x * (3 * x + 6) + 2) / (x * (x + 1) * (x + 2))
    )
