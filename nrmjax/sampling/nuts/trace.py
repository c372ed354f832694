"""The draws of a run, in bounded memory."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from nrmjax.compute.devices import device_float

STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "diverging", "step_size")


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
    statistics: Float[Any, "*chains draws statistics"]
    values: Float[Any, "*chains draws parameters"]
    items: Float[Any, "*chains draws 2 options items"]


class Trace:
    """Every draw of the values, every `stride`-th of the items, and the items' moments over all.

    The arrays are made at their final size; memory is taken only as they fill.
    """

    def __init__(self, plan: Plan, size: int, table: tuple[int, ...]) -> None:
        self.count, self.goal, self.stride = 0, plan.draws, -(-plan.draws // plan.item_draws)
        self._statistics = np.zeros((plan.chains, plan.most_draws, len(STATISTICS)))
        self._values = np.zeros((plan.chains, plan.most_draws, size), device_float())
        self._items = np.zeros((plan.chains, plan.item_draws, *table), np.float32)
        self._sums = np.zeros((2, 2, plan.chains, *table))  # power, half of the chain, chain

    @property
    def draws(self) -> Draws:
        made, kept = slice(self.count), slice(-(-self.count // self.stride))
        return Draws(self._statistics[:, made], self._values[:, made], self._items[:, kept])

    def record(self, draws: Draws) -> None:
        """Add the next draws of all chains."""
        for statistics, values, items in zip(*(x.swapaxes(0, 1) for x in draws), strict=True):
            self._statistics[:, self.count], self._values[:, self.count] = statistics, values
            if self.count % self.stride == 0:
                self._items[:, self.count // self.stride] = items
            self._sums[:, int(self.count >= self.goal // 2)] += items, items.astype(float) ** 2
            self.count += 1

    def double(self) -> None:
        """Make room for as many draws again."""
        self._sums[:, 0], self._sums[:, 1] = self._sums.sum(1), 0
        self.goal *= 2
        if -(-self.goal // self.stride) > self._items.shape[1]:
            self.stride *= 2
            for index in range(1, self.draws.items.shape[1]):
                self._items[:, index] = self._items[:, 2 * index]

    def item_summary(self) -> Float[np.ndarray, "3 2 options items"]:
        """The mean, sd and split R-hat of all draws, which NumPyro cannot give if some are gone."""
        half, total = self.goal // 2, self.goal * self._sums.shape[2]
        mean, square = self._sums.sum((1, 2)) / total
        means, squares = self._sums / np.reshape([half, self.goal - half], (2, 1, 1, 1, 1))
        within = (squares - means**2).mean((0, 1))
        ratio = means.var((0, 1), ddof=1) / np.where(within > 1e-12, within, np.nan)
        return np.stack([mean, *np.sqrt([np.abs(square - mean**2), (1 - 1 / half) * (1 + ratio)])])

    def arrays(self) -> dict[str, np.ndarray]:
        """What a checkpoint must hold."""
        progress = np.array([self.count, self.goal, self.stride])
        return self.draws._asdict() | {"progress": progress, "item_sums": self._sums}

    def restore(self, saved: Any) -> None:
        self.count, self.goal, self.stride = saved["progress"].tolist()
        for name, array in self.arrays().items():
            array[...] = saved[name].reshape(array.shape)
