"""Running the chains: warm-up, then draws until there are enough.

Chains advance in segments of a few seconds, one call to the device for each batch of them. On a CPU
a batch is one chain, on a thread of its own; on an accelerator it is all the chains of a device.
"""

import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from nrmjax.compute.devices import device_float, n_workers
from nrmjax.progress import Tick
from nrmjax.sampling.nuts import kernel
from nrmjax.sampling.nuts.adaptation import StepSize, off_resonance
from nrmjax.sampling.nuts.chart import Chart, Point
from nrmjax.sampling.nuts.kernel import Chain, Segment, Static
from nrmjax.sampling.nuts.metric import Target, couple, whiten_blocks
from nrmjax.sampling.nuts.trace import Draws, Plan, Trace

# The shares of the warm-up after which the metric is measured again, and on how many draws. With
# the gate open the posterior lies far from the mode, and its curvature varies much more.
_METRIC_SCHEDULE = {False: ((0.2, 0.6), 16), True: ((0.1, 0.25, 0.45, 0.7), 48)}
_COUPLING_POINTS = 4
_SEGMENT_SECONDS = 2.0
_SEGMENT_TRANSITIONS = 50
_SEGMENT_BYTES = 64_000_000  # of item draws


class Sampler:
    """Chains on one target. Call `begin` or `restore`, then `finish`."""

    def __init__(self, target: Target, plan: Plan, *, vectorized: bool) -> None:
        self.target, self.plan, self.done = target, plan, 0
        size, table, devices = target.packing.size(), target.start.items.shape, jax.local_devices()
        self.trace = Trace(plan, size, table)
        room = _SEGMENT_BYTES // (4 * plan.chains * target.start.items.size)
        self._longest = min(max(room, 1), _SEGMENT_TRANSITIONS)
        n_batches = min(plan.chains, len(devices)) if vectorized else plan.chains
        self._batches = np.array_split(np.arange(plan.chains), n_batches)
        self._statics = [
            Static(target.packing, plan.max_tree_depth, self._longest, devices[n % len(devices)])
            for n in range(n_batches)
        ]
        self._workers = min(n_batches, max(n_workers(), len(devices)))
        shares, n_points = _METRIC_SCHEDULE[bool(target.spec.switches.gate)]
        per_chain = -(-min(n_points, max(plan.warmup // 5, 8)) // plan.chains)
        ends = {int(share * plan.warmup) for share in shares}
        self._metric_times = sorted(end for end in ends if end > per_chain + 4)
        shapes = (size,), table  # of the last draws of the warm-up
        self._recent = Point(*(np.zeros((plan.chains, per_chain, *x), "f4") for x in shapes))

    def begin(self) -> None:
        """Scatter the chains about the mode; the LLMs more widely than the posterior does."""
        target, plan, size = self.target, self.plan, self.target.packing.size()
        positions = np.random.default_rng(plan.seed).normal(size=(plan.chains, target.size))
        only_items = positions * (np.arange(target.size) >= size)
        self._use(couple(target, whiten_blocks(target, [target.start])[0], only_items))
        positions[:, :size] *= 1.5
        self._place(positions, np.full(plan.chains, np.log(1.5 * target.size**-0.25)))

    def finish(
        self, mixed: Callable[[Trace], bool], tick: Tick, after_segment: Callable[[], None]
    ) -> None:
        """Reach the trace's goal, and double it until the draws have `mixed` or fill the plan."""
        plan, trace, length = self.plan, self.trace, 1
        with ThreadPoolExecutor(self._workers, thread_name_prefix="nrmjax") as pool:
            while trace.count < trace.goal or (
                2 * trace.goal <= plan.most_draws and not mixed(trace)
            ):
                if trace.count == trace.goal:
                    trace.double()
                if self.done < plan.warmup:
                    tick("Warming up", self.done, plan.warmup)
                else:
                    tick(f"Sampling {trace.goal:,} draws per chain", trace.count, trace.goal)
                began, first = time.monotonic(), self.done
                self._run_segment(pool, length)
                rate = (self.done - first) / max(time.monotonic() - began, 1e-3)
                length = int(np.clip(rate * _SEGMENT_SECONDS, 1, self._longest))
                if self.done in self._metric_times:
                    self._measure_again()
                elif self.done == plan.warmup:
                    self._fix_step_size()
                after_segment()

    def arrays(self) -> dict[str, Any]:
        """What a checkpoint must hold. None of it depends on the blocks or the batches."""
        parts = {"chart": self.chart, "chain": _joined(self._chains), "recent": self._recent}
        named = {f"{part}_{k}": x for part, xs in parts.items() for k, x in xs._asdict().items()}
        return self.trace.arrays() | named | {"done": self.done}

    def restore(self, saved: Any) -> None:
        self.trace.restore(saved)
        self.done = int(saved["done"])
        self._recent = Point(*(saved[f"recent_{name}"] for name in Point._fields))
        self._use(Chart(*(saved[f"chart_{name}"] for name in Chart._fields)))
        key, position, step_size = (saved[f"chain_{name}"] for name in Chain._fields)
        self._put(Chain(key, position, StepSize(*step_size)))

    def _run_segment(self, pool: Executor, length: int) -> None:
        plan, x64 = self.plan, jax.config.read("jax_enable_x64")
        edges = *self._metric_times, plan.warmup, plan.warmup + self.trace.goal
        count = min(length, *(edge - self.done for edge in edges if edge > self.done))
        tuning, accept = np.bool_(self.done < plan.warmup), device_float().type(plan.target_accept)
        segment = Segment(np.int32(self.done), np.int32(count), tuning, accept)

        def advance(static: Static, chains: Chain) -> tuple[Chain, Draws]:
            with jax.enable_x64(x64):  # the setting is per thread
                found = kernel.advance(static, *self._fixed[static.device], segment, chains)
                return jax.block_until_ready(found)

        chains, draws = zip(*pool.map(advance, self._statics, self._chains), strict=True)
        self._chains, draws = list(chains), Draws(*(x[:, :count] for x in _joined(draws)))
        self.done += count
        if tuning:
            pairs = zip(self._recent, draws[1:], strict=True)
            self._recent = Point(*(np.concatenate([old, new], 1)[:, count:] for old, new in pairs))
        else:
            self.trace.record(draws)

    def _tuned(self) -> Float[np.ndarray, " chains"]:
        """The chains' common estimate of the log step size."""
        each = _joined([chains.step_size.averaged for chains in self._chains])
        return np.full_like(each, each.mean())

    def _fix_step_size(self) -> None:
        log_step = np.full(self.plan.chains, np.log(off_resonance(np.exp(self._tuned()[0]))))
        self._put(_joined(self._chains)._replace(step_size=StepSize.at(log_step)))

    def _measure_again(self) -> None:
        target, recent = self.target, (np.concatenate(x.swapaxes(0, 1)) for x in self._recent)
        points = list(map(Point, *recent))  # each chain's newest comes last
        chart = whiten_blocks(target, points)[0]
        self._use(couple(target, chart, target.positions(chart, points[-_COUPLING_POINTS:])))
        self._place(target.positions(self.chart, points[-self.plan.chains :]), self._tuned())

    def _use(self, chart: Chart) -> None:
        self.chart, devices = chart, {static.device for static in self._statics}
        self._fixed = {x: jax.device_put((self.target.on_device, chart), x) for x in devices}

    def _place(self, positions: np.ndarray, log_step: np.ndarray) -> None:
        seeds = np.random.SeedSequence(self.plan.seed).spawn(self.plan.chains)
        keys = np.array([seed.generate_state(2) for seed in seeds])
        self._put(Chain(keys, positions, StepSize.at(log_step)))

    def _put(self, chains: Chain) -> None:
        def part(batch: np.ndarray) -> Chain:
            return jax.tree.map(
                lambda x: x[batch].astype(jax.dtypes.canonicalize_dtype(x.dtype)), chains
            )

        places = zip(self._batches, self._statics, strict=True)
        self._chains = [jax.device_put(part(batch), static.device) for batch, static in places]


def _joined(batches: Any) -> Any:
    """Each batch's arrays, fetched from the devices together, as arrays over all chains."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *jax.device_get(batches))
