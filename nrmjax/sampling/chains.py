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
from jaxtyping import Bool, Float

from nrmjax.compute.devices import device_float, n_workers
from nrmjax.progress import Tick
from nrmjax.sampling import kernel
from nrmjax.sampling.adaptation import StepSize, off_resonance
from nrmjax.sampling.coordinates.metric import measure_metric
from nrmjax.sampling.coordinates.penalty import Matrix
from nrmjax.sampling.coordinates.target import Items, Metric, Target
from nrmjax.sampling.kernel import Chain, Segment, Static
from nrmjax.sampling.trace import Draws, Moments, Plan, Trace

# The shares of the warm-up after which the metric is measured again, and on how many draws. With
# the gate open the posterior lies far from the mode, and its curvature varies much more.
_METRIC_SCHEDULE = {False: ((0.2, 0.6), 16), True: ((0.1, 0.25, 0.45, 0.7), 48)}
_SEGMENT_SECONDS = 2.0
_SEGMENT_TRANSITIONS = 50
_SEGMENT_BYTES = 64_000_000  # of item draws


class Sampler:
    """Chains on one target. Call `begin` or `restore`, then `finish`."""

    def __init__(self, target: Target, plan: Plan, *, vectorized: bool) -> None:
        self.target, self.plan, self.done = target, plan, 0
        data, rows, devices = target.data, target.rows, jax.local_devices()
        self.trace = Trace(plan, rows, data.n_llms, data.n_items)
        self._table = plan.chains, data.n_items, 2 * rows.width + 2
        room = _SEGMENT_BYTES // (4 * int(np.prod(self._table)))
        self._n_slots = min(max(room, 1), _SEGMENT_TRANSITIONS)
        n_batches = min(plan.chains, len(devices)) if vectorized else plan.chains
        self._batches = np.array_split(np.arange(plan.chains), n_batches)
        self._statics = [
            Static(rows, plan.max_tree_depth, self._n_slots, devices[n % len(devices)])
            for n in range(n_batches)
        ]
        self._workers = min(n_batches, max(n_workers(), len(devices)))
        shares, n_points = _METRIC_SCHEDULE[bool(rows.switches.gate)]
        per_chain = -(-min(n_points, max(plan.warmup // 5, 8)) // plan.chains)
        ends = {int(share * plan.warmup) for share in shares}
        self._metric_times = sorted(end for end in ends if end > per_chain + 4)
        self._recent_llms = np.zeros((per_chain, plan.chains, rows.n_rows, data.n_llms))
        self._recent_items = np.zeros((per_chain, plan.chains, *target.prior_mean.shape), "f4")

    def begin(self, llms: Matrix, items: Items) -> None:
        """Scatter the chains about the mode; the LLMs more widely than the posterior does."""
        target, plan = self.target, self.plan
        positions = np.random.default_rng(plan.seed).normal(size=(plan.chains, target.size))
        positions[:, : target.n_llm_coordinates] *= 1.5
        self._use(measure_metric(target, [(llms, items)]))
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
                length = int(np.clip(rate * _SEGMENT_SECONDS, 1, _SEGMENT_TRANSITIONS))
                if self.done in self._metric_times:
                    self._measure_again()
                elif self.done == plan.warmup:
                    self._fix_step_size()
                elif trace.count in (trace.goal // 2, trace.goal):
                    trace.close_half(_joined([chains.moments for chains in self._chains]))
                after_segment()

    def refresh(self) -> None:
        """Compute the potential and its gradient anew, for when the density has changed."""
        for n, (static, chains) in enumerate(zip(self._statics, self._chains, strict=True)):
            value, slope = kernel.evaluate(static, self._density[static.device], chains.position)
            self._chains[n] = chains._replace(potential=value, gradient=slope)

    def arrays(self) -> dict[str, Any]:
        """What a checkpoint must hold. None of it depends on the blocks or the batches."""
        return {
            **self.trace.arrays(),
            **{f"metric_{name}": value for name, value in self.metric._asdict().items()},
            **{f"chain_{name}": value for name, value in _joined(self._chains)._asdict().items()},
            "done": self.done,
            "recent_llms": self._recent_llms,
            "recent_items": self._recent_items,
        }

    def restore(self, saved: Any) -> None:
        self.trace.restore(saved)
        self.done = int(saved["done"])
        self._recent_llms, self._recent_items = saved["recent_llms"], saved["recent_items"]
        self._use(Metric(*(saved[f"metric_{name}"] for name in Metric._fields)))
        *rest, step_size, moments = (saved[f"chain_{name}"] for name in Chain._fields)
        self._put(Chain._make([*rest, StepSize(*step_size), Moments(*moments)]))

    def _run_segment(self, pool: Executor, length: int) -> None:
        plan, trace, x64 = self.plan, self.trace, jax.config.read("jax_enable_x64")
        half = trace.goal // 2
        edges = *self._metric_times, plan.warmup, plan.warmup + half, plan.warmup + trace.goal
        edge = min(edge for edge in edges if edge > self.done)
        wanted = self._wants_items(np.arange(self.done, min(self.done + length, edge)), edge)
        wanted = wanted[wanted.cumsum() <= self._n_slots]
        slots = np.full(_SEGMENT_TRANSITIONS, self._n_slots, np.int32)
        slots[np.flatnonzero(wanted)] = np.arange(wanted.sum())
        segment = Segment(
            first=np.int32(self.done),
            count=np.int32(len(wanted)),
            slots=slots,
            averaged=np.int32(trace.count - half * (trace.count >= half)),
            tuning=np.bool_(self.done < plan.warmup),
            target_accept=np.asarray(plan.target_accept, device_float()),
        )

        def advance(static: Static, chains: Chain) -> tuple[Chain, Draws]:
            with jax.enable_x64(x64):  # the setting is per thread
                found = kernel.advance(static, self._density[static.device], segment, chains)
                return jax.block_until_ready(found)

        chains, draws = zip(*pool.map(advance, self._statics, self._chains), strict=True)
        self._chains, (statistics, llms, items) = list(chains), _joined(draws)
        statistics, llms = statistics[:, : len(wanted)], llms[:, : len(wanted)]
        if segment.tuning:
            shape = self._recent_items.shape[1:]
            for slot, n in enumerate(np.flatnonzero(wanted)):
                place = (self.done + n) % len(self._recent_llms)
                self._recent_llms[place] = llms[:, n]
                self._recent_items[place] = items[:, slot, :, :-2].swapaxes(1, 2).reshape(shape)
        else:
            trace.record(Draws(statistics, llms, items[:, : wanted.sum()]))
        self.done += len(wanted)

    def _wants_items(self, iterations: np.ndarray, edge: int) -> Bool[np.ndarray, " iterations"]:
        """The trace keeps some draws of the items, and a metric needs the last few before it."""
        if self.done >= self.plan.warmup:
            return (iterations - self.plan.warmup) % self.trace.stride == 0
        return (iterations >= edge - len(self._recent_llms)) & (edge in self._metric_times)

    def _tuned(self) -> Float[np.ndarray, " chains"]:
        """The chains' common estimate of the log step size."""
        each = _joined([chains.step_size.averaged for chains in self._chains])
        return np.full_like(each, each.mean())

    def _fix_step_size(self) -> None:
        log_step = np.full(self.plan.chains, np.log(off_resonance(np.exp(self._tuned()[0]))))
        self._put(_joined(self._chains)._replace(step_size=StepSize.at(log_step)))

    def _measure_again(self) -> None:
        llms, items = self._recent_llms, self._recent_items
        points = [(llms[at], items[at]) for at in np.ndindex(llms.shape[:2])]
        self._use(measure_metric(self.target, points))
        last = (self.done - 1) % len(llms)
        pairs = zip(llms[last], items[last], strict=True)
        self._place(np.array([self.target.position(self.metric, *x) for x in pairs]), self._tuned())

    def _use(self, metric: Metric) -> None:
        self.metric, density = metric, self.target.density(metric)
        devices = {static.device for static in self._statics}
        self._density = {device: jax.device_put(density, device) for device in devices}

    def _place(self, positions: np.ndarray, log_step: np.ndarray) -> None:
        seeds = np.random.SeedSequence(self.plan.seed).spawn(self.plan.chains)
        keys, empty = np.array([seed.generate_state(2) for seed in seeds]), np.zeros(self._table)
        state = keys, positions, np.zeros(len(keys)), positions
        self._put(Chain._make([*state, StepSize.at(log_step), Moments(empty, empty)]))
        self.refresh()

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
