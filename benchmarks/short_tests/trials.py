"""Held-out LLMs take short tests. Each trial is a table with one row per LLM."""

import dataclasses

import numpy as np
import pandas as pd

import nrmjax
from benchmarks.short_tests import rivals

N = 50  # items for accuracy
RANKING = (20, 41)
ADAPTIVE = 8  # LLMs of each fold that take an adaptive test


class Trials:
    """One fold's bank and held-out LLMs."""

    def __init__(self, fleet, fold, bank=None):
        self.fleet, self.fold, data = fleet, fold, fleet.data
        self.bank = bank or nrmjax.Bank.from_fit(fold.fit)
        self.new = data.subset(llms=fold.held)
        marks = np.where(data.answered, data.credit, np.nan)
        self.known, self.marks = marks[fold.kept], marks[fold.held]
        self.rng = np.random.default_rng(fold.held.tolist())
        self.names = pd.MultiIndex.from_arrays([data.benchmark, data.items])

    def table(self, test, llms=slice(None), **columns):
        held, whole = self.fold.held[llms], self.fleet.whole
        truth = {"llm": held, "fitted": whole.theta[held], "accuracy": self.new.accuracy[llms]}
        return pd.DataFrame({"set": self.fleet.name, "test": test} | truth | columns)

    def scored(self, test, new, llms=slice(None), **how):
        rows = nrmjax.score(self.bank, new, **how).set_index("model").loc[new.models]
        columns = {k: rows[k].to_numpy() for k in rows if k.endswith(("_accuracy", "_accuracy_se"))}
        theta, se = np.polyval(self.fold.line, rows["theta"]), self.fold.line[0] * rows["theta_se"]
        return self.table(test, llms, theta=theta, theta_se=se.to_numpy(), **columns)

    def places(self, selection):
        return self.names.get_indexer(pd.MultiIndex.from_frame(selection[["benchmark", "item"]]))

    def selected(self, rule, n):
        items = self.places(nrmjax.select(self.bank, n, rule=rule))
        return self.scored(f"{rule} {n}", self.new.subset(items=items))

    def sampled(self):
        chosen = nrmjax.select(self.bank, N, rule="sample", seed=int(self.rng.integers(2**31)))
        return self.scored(f"sample {N}", self.new.subset(items=self.places(chosen)), items=chosen)

    def whole_bank(self):
        return self.scored("whole bank", self.new)

    def at_random(self, n):
        return self.rng.choice(self.new.n_items, n, replace=False)

    def random(self, n):
        return self.scored(f"random {n}", self.new.subset(items=self.at_random(n)))

    def counted(self, n):
        share = rivals.counted(self.marks, self.at_random(n))
        return self.table(f"counted {n}", theta=share, expected_accuracy=share)

    def rival(self, method):
        found = method(self.known, self.marks, self.at_random(N))
        return self.table(f"{method.__name__} {N}", expected_accuracy=np.clip(found, 0, 1))

    def two_pl(self, fold, n):
        theta = rivals.two_pl(fold.fit, self.marks, n)
        return self.table(f"2PL {n}", theta=np.polyval(fold.line, theta))

    def adaptive(self, n):
        """For LLMs evenly spaced in accuracy, each with its own test."""
        order, new = np.argsort(self.new.accuracy), self.new
        llms = order[:: -(-len(order) // ADAPTIVE)]
        asked = np.zeros(new.choice.shape, bool)
        for j in llms:
            test = nrmjax.AdaptiveTest(self.bank, max_items=n)
            while (item := test.next_item()) is not None:
                asked[j, i := self.names.get_loc(item)] = True
                test.tell(new.choice[j, i] if new.probs is None else new.probs[j, i])
        return self.scored(
            f"adaptive {n}", new.subset(llms=llms, items=asked.any(0), cells=asked), llms
        )

    def without(self, **changes):
        """The same trials with a part of the calibration, or the tether, taken away."""
        bank, view = self.bank, self.bank.view
        if "tether" in changes:
            bank = dataclasses.replace(bank, tether=0.0, calibrations={}, orders=dict(bank.orders))
        else:
            bank = dataclasses.replace(
                bank, calibrations={view: bank.calibration()._replace(**changes)}
            )
        return Trials(self.fleet, self.fold, bank)
