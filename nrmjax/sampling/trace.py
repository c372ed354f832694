"""The draws of a run, in bounded memory."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from nrmjax.engine.devices import device_float
from nrmjax.engine.packing import Rows
from nrmjax.sampling.diagnostics import r_hat_from_moments
from nrmjax.sampling.kernel import STATISTICS, Draw

Table = Float[np.ndarray, "items 2*options+2"]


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


def named_items(table: Float[np.ndarray, "*rest items 2*options+2"]) -> dict[str, np.ndarray]:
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
        self._sums = np.zeros((2, plan.chains, 2, *table))  # power, chain, half of the chain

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

    def record(self, chain: int, index: int, draw: Draw) -> None:
        """Chains may call this at the same time."""
        self._statistics[chain, index], self._llms[chain, index] = draw.statistics, draw.llms
        items, half = np.asarray(draw.items, float), int(index >= self.goal // 2)
        self._sums[0, chain, half] += items
        self._sums[1, chain, half] += items**2
        if index % self.stride == 0:
            self._items[chain, index // self.stride] = items

    def double(self) -> None:
        """Make room for as many draws again."""
        self.goal *= 2
        self._sums[:, :, 0] += self._sums[:, :, 1]
        self._sums[:, :, 1] = 0
        if -(-self.goal // self.stride) > self._items.shape[1]:
            self.stride *= 2
            for index in range(1, self.items.shape[1]):
                self._items[:, index] = self._items[:, 2 * index]

    def item_moments(self) -> tuple[Table, Table, Table]:
        """The mean, standard deviation and split R-hat over all draws, once `goal` is reached."""
        sizes = np.array([self.goal // 2, self.goal - self.goal // 2])[:, None, None]
        mean, square = (self._sums / sizes).reshape(2, -1, *self._sums.shape[3:])
        variance = np.maximum(square - mean**2, 0)
        r_hat = r_hat_from_moments(mean, variance, self.goal // 2)
        mean, square = self._sums.mean(1).sum(1) / self.goal
        return mean, np.sqrt(np.maximum(square - mean**2, 0)), r_hat

    def arrays(self) -> dict[str, np.ndarray]:
        """What a checkpoint must hold."""
        return {
            "progress": np.array([self.count, self.goal, self.stride]),
            "statistics": self._statistics[:, : self.count],
            "llm_draws": self.llms,
            "item_draws": self.items,
            "item_sums": self._sums,
        }

    def restore(self, saved: Any) -> None:
        self.count, self.goal, self.stride = saved["progress"].tolist()
        for name, array in self.arrays().items():
            array[...] = saved[name].reshape(array.shape)
