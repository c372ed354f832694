"""Running the chains: warm-up, then draws until there are enough.

Chains advance in short segments, each on its own thread and device. Every transition has a seed of
its own, so the draws do not depend on where segments end, or on whether the run was resumed.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from nrmjax.data.progress import Tick, silent
from nrmjax.engine.devices import device_float, n_workers
from nrmjax.fitting.penalty import Matrix
from nrmjax.sampling import kernel
from nrmjax.sampling.coordinates.metric import measure_metric
from nrmjax.sampling.coordinates.target import Items, Metric, Target
from nrmjax.sampling.diagnostics import Mixing
from nrmjax.sampling.kernel import STATISTICS, Draw, State, Static
from nrmjax.sampling.trace import Plan, Trace, in_use

# The shares of the warm-up after which the metric is measured again, and on how many draws. With
# the gate open the posterior lies far from the mode, and its curvature varies much more.
_METRIC_SCHEDULE = {False: ((0.2, 0.6), 16), True: ((0.1, 0.25, 0.45, 0.7), 48)}
_SEGMENT_SECONDS = 2.0


class Run:
    """Chains on one target. Call `begin` or `restore`, then `finish`."""

    def __init__(self, target: Target, plan: Plan) -> None:
        self.target, self.plan, self.done = target, plan, 0
        layout, rows, devices = target.layout, target.rows, jax.local_devices()
        self.trace = Trace(plan, rows, layout.n_llms, layout.n_items)
        self._devices = [devices[chain % len(devices)] for chain in range(plan.chains)]
        self._workers = min(plan.chains, max(n_workers(), len(devices)))
        self._x64, self._stop = jax.config.read("jax_enable_x64"), threading.Event()
        shares, n_points = _METRIC_SCHEDULE[bool(rows.switches.gate)]
        per_chain = -(-min(n_points, max(plan.warmup // 5, 8)) // plan.chains)
        ends = sorted({int(share * plan.warmup) for share in shares})
        self._phases = [0, *(end for end in ends if end > per_chain + 4), plan.warmup]
        self._log_steps = np.zeros((plan.chains, plan.warmup + 1))
        self._recent_llms = np.zeros((per_chain, plan.chains, rows.n_rows, layout.n_llms))
        self._recent_items = np.zeros((per_chain, plan.chains, *target.prior_mean.shape), "f4")

    def begin(self, llms: Matrix, items: Items) -> None:
        """Scatter the chains about the mode; the LLMs more widely than the posterior does."""
        free = self.target.free
        positions = np.random.default_rng(self.plan.seed).normal(size=(self.plan.chains, len(free)))
        positions[:, : self.target.free_llms.size] *= 1.5
        self._use(measure_metric(self.target, [(llms, items)]))
        self._place((positions * free).astype(device_float()))
        self._log_steps[:, 0] = np.log(1.5 * free.sum() ** -0.25)

    def finish(self, tick: Tick = silent, after_segment: Callable[[], None] = lambda: None) -> None:
        plan, trace, length = self.plan, self.trace, 1
        with ThreadPoolExecutor(self._workers, thread_name_prefix="nrmjax") as pool:
            try:
                while trace.count < trace.goal or self._extend():
                    if self.done < plan.warmup:
                        tick("Warming up", self.done, plan.warmup)
                    else:
                        tick(f"Sampling {trace.goal:,} draws per chain", trace.count, trace.goal)
                    edges = (*self._phases, plan.warmup + trace.goal)
                    end = min(self.done + length, *(edge for edge in edges if edge > self.done))
                    began = time.monotonic()
                    list(pool.map(self._advance, range(plan.chains), [end] * plan.chains))
                    rate = (end - self.done) / max(time.monotonic() - began, 1e-3)
                    length = max(1, int(rate * _SEGMENT_SECONDS))
                    self.done, trace.count = end, max(end - plan.warmup, 0)
                    if end == plan.warmup:
                        self._fix_step_size()
                    elif end in self._phases:
                        self._measure_again()
                    after_segment()
            finally:
                self._stop.set()

    def transition_arguments(self, chain: int = 0, iteration: int = 0) -> tuple[Any, ...]:
        """The arguments of `kernel.transition`; the first is static."""
        log_step = self._log_steps[chain, min(iteration, self.plan.warmup)]
        seed = np.random.SeedSequence(self.plan.seed, spawn_key=(chain, iteration))
        step_size = np.asarray(np.exp(log_step), device_float())
        return *self._context(chain), self._states[chain], step_size, seed.generate_state(2)

    def arrays(self) -> dict[str, Any]:
        """What a checkpoint must hold."""
        return {
            **self.trace.arrays(),
            **{f"metric_{name}": value for name, value in self.metric._asdict().items()},
            **dict(zip(State._fields, map(np.array, zip(*self._states, strict=True)), strict=True)),
            "done": self.done,
            "log_steps": self._log_steps,
            "recent_llms": self._recent_llms,
            "recent_items": self._recent_items,
        }

    def restore(self, saved: Any) -> None:
        self.trace.restore(saved)
        self.done = int(saved["done"])
        for name in ("log_steps", "recent_llms", "recent_items"):
            getattr(self, f"_{name}")[...] = saved[name]
        self._use(Metric(*(saved[f"metric_{name}"] for name in Metric._fields)))
        states = zip(*(saved[name] for name in State._fields), strict=True)
        self._states = [
            jax.device_put(State(*state), device)
            for state, device in zip(states, self._devices, strict=True)
        ]

    def _advance(self, chain: int, end: int) -> None:
        with jax.enable_x64(self._x64):  # the setting is per thread
            for iteration in range(self.done, end):
                if self._stop.is_set():
                    return
                arguments = self.transition_arguments(chain, iteration)
                self._states[chain], draw = kernel.transition(*arguments)
                draw = jax.tree.map(np.asarray, draw)
                if iteration < self.plan.warmup:
                    self._learn(chain, iteration, draw)
                else:
                    self.trace.record(chain, iteration - self.plan.warmup, draw)

    def _learn(self, chain: int, iteration: int, draw: Draw) -> None:
        """A Robbins–Monro step towards the target acceptance; and keep the draw for the metric."""
        age = iteration - max(edge for edge in self._phases if edge <= iteration)
        excess = draw.statistics[STATISTICS.index("acceptance_rate")] - self.plan.target_accept
        gain = (0.2 / (1 - self.plan.target_accept)) ** 0.5 / (age + 2) ** 0.6
        self._log_steps[chain, iteration + 1] = self._log_steps[chain, iteration] + gain * excess
        slot, shape = iteration % len(self._recent_llms), self._recent_items.shape[2:]
        self._recent_llms[slot, chain] = draw.llms
        self._recent_items[slot, chain] = draw.items[:, :-2].T.reshape(shape)

    def _fix_step_size(self) -> None:
        settled = self._log_steps[:, (self._phases[-2] + self.plan.warmup) // 2 :]
        self._log_steps[:, -1] = np.log(off_resonance(np.exp(settled.mean())))

    def _measure_again(self) -> None:
        llms, items = self._recent_llms, self._recent_items
        points = [(llms[at], items[at]) for at in np.ndindex(llms.shape[:2])]
        self._use(measure_metric(self.target, points))
        last = (self.done - 1) % len(llms)
        pairs = zip(llms[last], items[last], strict=True)
        self._place([self.target.position(self.metric, *pair) for pair in pairs])

    def _extend(self) -> bool:
        trace = self.trace
        if 2 * trace.goal > self.plan.most_draws:
            return False
        item_r_hat = trace.item_moments()[2][in_use(self.target.n_options)]
        if Mixing.of(trace.named_llms(), item_r_hat).good:
            return False
        trace.double()
        return True

    def _use(self, metric: Metric) -> None:
        self.metric, density = metric, self.target.density(metric)
        self._densities = {device: jax.device_put(density, device) for device in set(self._devices)}

    def _place(self, positions: Any) -> None:
        self._states = [kernel.start(*self._context(c), x) for c, x in enumerate(positions)]

    def _context(self, chain: int) -> tuple[Static, Any]:
        device = self._devices[chain]
        return Static(self.target.rows, self.plan.max_tree_depth, device), self._densities[device]


def off_resonance(step_size: float) -> float:
    """Shorten a step size at which NUTS would miss its U-turn.

    A whitened posterior swings with a period of 2π, and a path has turned when its length is
    between π and 2π. Paths double, so some step sizes jump that gap, again and again.
    """
    for steps in (3, 7, 15, 31, 63, 127):
        if steps * step_size < 3.35 and (2 * steps + 1) * step_size > 5.9:
            return 5.9 / (2 * steps + 1)
    return step_size
