"""Training on options: what the LLM-NRM's recipe and SD-IR share, and SD-IR itself."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nrmjax.data.responses import Responses
from nrmjax.engine.compiling import stored
from nrmjax.fitting.baselines.blocks import (
    Masks,
    Named,
    Trainer,
    over_items,
    over_llms,
    over_options,
)
from nrmjax.models.equations import ABSENT
from nrmjax.models.fleet.tally import Tally
from nrmjax.models.observation import ObservationRule

PerOption = Float[Array, "llms options items"]
_TINY = 1e-30


def option_targets(data: Responses, rule: ObservationRule) -> Named:
    """`count` is 1 where seen. `pick` counts from 1, so that 0 is no choice."""
    targets: Named = {"count": rule.observed(data.choice), "positional": data.positional}
    if (picked := (data.choice >= 0) & ~data.has_probs).any() or data.probs is None:
        targets["pick"] = picked * (data.choice + 1)
    if data.probs is not None:
        targets["probs"] = np.nan_to_num(data.probs).swapaxes(1, 2)
    if (wrong := rule.wrong(data.choice)).any():
        targets["wrong"] = wrong
    return targets


def option_weights(seen: Named, width: int) -> PerOption:
    if "pick" not in seen:
        return seen["probs"]
    option = jnp.arange(1, width + 1, dtype=seen["pick"].dtype)[None, :, None]
    picked = (seen["pick"][:, None] == option).astype(option.dtype)
    return picked + seen["probs"] if "probs" in seen else picked


def centred(x: Float[np.ndarray, "options items"], data: Responses) -> np.ndarray:
    """As (items, options), summing to zero over each item's options as in Eq. 3."""
    exists = np.arange(len(x))[:, None] < data.n_options
    return (exists * (x - (x * exists).sum(0) / data.n_options)).T


@dataclasses.dataclass(frozen=True)
class SignalTrainer(Trainer):
    """SD-IR, on the cross-entropy of Eq. 15."""

    priors: bool = False
    per_option = ("plausibility",)

    def start(self, data: Responses, rule: ObservationRule) -> tuple[Named, Named]:
        plausibility = np.zeros((data.n_options.max(), data.n_items))
        items = {"plausibility": plausibility, "signal": np.full(data.n_items, 2.0)}
        return {"theta": Tally.of(data, rule).starting_theta}, items

    def targets(self, data: Responses, rule: ObservationRule) -> Named:
        return option_targets(data, rule)

    def terms(self, fleet: Named, items: Named, bank: Masks) -> tuple[Named, Named]:
        logits = jnp.where(bank.exists, items["plausibility"], ABSENT)
        return {"knows": jax.nn.sigmoid(fleet["theta"])}, {
            "known": jax.nn.softmax(logits + bank.is_key * items["signal"][None], 0),
            "unknown": jax.nn.softmax(logits, 0),
            "distractor": (bank.exists & ~bank.is_key).astype(logits.dtype),
        }

    def _probs(self, llm: Named, item: Named) -> PerOption:
        knows = llm["knows"][:, None, None]
        return knows * item["known"][None] + (1 - knows) * item["unknown"][None] + _TINY

    def loss(self, llm: Named, item: Named, seen: Named) -> Array:
        p = self._probs(llm, item)
        total = (option_weights(seen, p.shape[1]) * jnp.log(p)).sum()
        if "wrong" in seen:
            total += (seen["wrong"] * jnp.log((p * item["distractor"][None]).sum(1))).sum()
        return -total

    def gradient(self, llm: Named, item: Named, seen: Named) -> tuple[Named, Named]:
        p, knows = self._probs(llm, item), llm["knows"]
        slope = -option_weights(seen, p.shape[1]) / p
        if "wrong" in seen:
            share = stored(seen["wrong"] / over_options(p * item["distractor"][None]))
            slope -= share[:, None] * item["distractor"][None]
        slope = stored(slope)
        gap = (item["known"] - item["unknown"]).reshape(-1)
        for_items = {"known": over_llms(slope, knows), "unknown": over_llms(slope, 1 - knows)}
        return {"knows": over_items(slope.reshape(len(slope), -1), gap)}, for_items

    def penalty(self, fleet: Named, items: list[Named], n_cells: Array) -> Array:
        total = super().penalty(fleet, items, n_cells)
        for own in items if self.priors else ():
            total += (own["plausibility"] ** 2).sum() / (2 * 1.5**2)
            total += ((own["signal"] - 2) ** 2).sum() / (2 * 3**2)
        return total

    def values(self, fleet: Named, items: Named, data: Responses) -> dict[str, np.ndarray]:
        return fleet | items | {"plausibility": centred(items["plausibility"], data)}
