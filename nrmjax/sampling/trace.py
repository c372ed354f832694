"""The draws of a run, in bounded memory."""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from nrmjax.compute.devices import device_float
from nrmjax.sampling.coordinates.packing import Rows
from nrmjax.sampling.diagnostics import r_hat_from_moments

STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "diverging", "step_size")
ItemTable = Float[Any, "*rest items 2*options+2"]


class Plan(NamedTuple):
    """The settings of a run. `draws` per chain are doubled as needed, up to `most_draws`."""

    chains: int
    warmup: int
    draws: int
    most_draws: int
    seed: int
    target_accept: float
    max_tree_depth: int
    item_draws: int  # the most that each chain may keep


class Draws(NamedTuple):
    """Consecutive draws of one chain, or of a batch. Only some draws' items are among them."""

    statistics: Float[Any, "*chains draws statistics"]
    llms: Float[Any, "*chains draws rows llms"]
    items: Float[Any, "*chains kept items 2*options+2"]


class Moments(NamedTuple):
    """The mean and uncorrected variance of some draws, as NumPy's arrays or JAX's."""

    mean: ItemTable
    variance: ItemTable

    def pooled(self, other: "Moments", share: Any) -> Self:
        """Those of both sets of draws together, of which `other` has this share."""
        between = share * (1 - share) * (other.mean - self.mean) ** 2
        mean, within = ((1 - share) * x + share * y for x, y in zip(self, other, strict=True))
        return self._make((mean, within + between))


def named_items(table: ItemTable) -> dict[str, np.ndarray]:
    """Views of the columns of a draw's item table."""
    width = table.shape[-1] // 2 - 1
    return {
        "slopes": table[..., :width],
        "intercepts": table[..., width:-2],
        "difficulty": table[..., -2],
        "discrimination": table[..., -1],
    }


def in_use(n_options: np.ndarray) -> Bool[np.ndarray, "items 2*options+2"]:
    """The entries of an item table that are not padding."""
    exists = np.arange(n_options.max()) < n_options[:, None]
    return np.hstack([exists, exists, np.ones((len(exists), 2), bool)])


def item_summary(halves: Moments, length: int) -> Float[np.ndarray, "3 items 2*options+2"]:
    """The mean, sd and split R-hat, from moments (2, chains, …) of chains of this length."""
    first, second = (Moments(*each) for each in zip(*halves, strict=True))
    mean, variance = first.pooled(second, 1 - length // 2 / length)
    r_hat = r_hat_from_moments(np.vstack(halves.mean), np.vstack(halves.variance), length // 2)
    return np.stack([mean.mean(0), np.sqrt(variance.mean(0) + mean.var(0)), r_hat])


class Trace:
    """Every draw of the LLMs, every `stride`-th of the items, and the items' moments over all.

    The arrays are made at their final size; memory is taken only as they fill.
    """

    def __init__(self, plan: Plan, rows: Rows, n_llms: int, n_items: int) -> None:
        table, kept = (n_items, 2 * rows.width + 2), min(plan.item_draws, plan.most_draws)
        self._rows = rows
        self.count, self.goal, self.stride = 0, plan.draws, -(-plan.draws // kept)
        self._statistics = np.zeros((plan.chains, plan.most_draws, len(STATISTICS)))
        self._llms = np.zeros((plan.chains, plan.most_draws, rows.n_rows, n_llms), device_float())
        self._items = np.zeros((plan.chains, kept, *table), np.float32)
        self._halves = np.zeros((2, 2, plan.chains, *table))  # moment, half of the chain, chain

    @property
    def statistics(self) -> dict[str, Float[np.ndarray, "chains draws"]]:
        return {name: self._statistics[:, : self.count, n] for n, name in enumerate(STATISTICS)}

    @property
    def llms(self) -> Float[np.ndarray, "chains draws rows llms"]:
        return self._llms[:, : self.count]

    @property
    def items(self) -> Float[np.ndarray, "chains kept items 2*options+2"]:
        return self._items[:, : -(-self.count // self.stride)]

    def named_llms(self) -> dict[str, Float[np.ndarray, "chains draws *rest"]]:
        """The LLMs' draws, by the model's attribute names."""
        draws, rows = self.llms, self._rows
        values = rows.unpack(np.moveaxis(draws, 2, 0).reshape(rows.n_rows, -1))
        for name, span in rows.slices.items():
            if span.start < rows.n_own:
                values[name] = values[name].reshape(*draws.shape[:2], -1, *values[name].shape[1:])
            else:
                shared = draws[:, :, span.start, 0].copy()
                values[name] = np.exp(shared) if name == "gate_slope" else shared
        return values

    def record(self, draws: Draws) -> None:
        """Add the next draws of all chains. Their items are those of every `stride`-th."""
        span = slice(self.count, self.count + draws.llms.shape[1])
        self._statistics[:, span], self._llms[:, span] = draws.statistics, draws.llms
        kept, self.count = self.items.shape[1], span.stop
        self.items[:, kept:] = draws.items

    def close_half(self, moments: Moments) -> None:
        """Keep the items' moments over the half of the chains that has just ended."""
        self._halves[:, int(self.count == self.goal)] = moments

    def double(self) -> None:
        """Make room for as many draws again."""
        first, second = (Moments(*self._halves[:, half]) for half in range(2))
        self._halves[:, 0] = first.pooled(second, 1 - self.goal // 2 / self.goal)
        self.goal *= 2
        if -(-self.goal // self.stride) > self._items.shape[1]:
            self.stride *= 2
            for index in range(1, self.items.shape[1]):
                self._items[:, index] = self._items[:, 2 * index]

    def item_summary(self) -> Float[np.ndarray, "3 items 2*options+2"]:
        """Over all draws, once `goal` is reached."""
        return item_summary(Moments(*self._halves), self.goal)

    def arrays(self) -> dict[str, np.ndarray]:
        """What a checkpoint must hold."""
        return {
            "progress": np.array([self.count, self.goal, self.stride]),
            "statistics": self._statistics[:, : self.count],
            "llm_draws": self.llms,
            "item_draws": self.items,
            "item_halves": self._halves,
        }

    def restore(self, saved: Any) -> None:
        self.count, self.goal, self.stride = saved["progress"].tolist()
        for name, array in self.arrays().items():
            array[...] = saved[name].reshape(array.shape)
