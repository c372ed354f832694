"""Held-out LLMs take short tests. Each trial is a table with one row per LLM."""

import dataclasses

import numpy as np
import pandas as pd

import nrmjax
from benchmarks.short_tests import rivals
from nrmjax.fitting.ranks import Z95

N = 50  # items for accuracy
LONG = 1500  # a long test is about this many items, evenly spaced, or the whole bank
ADAPTIVE = 7  # LLMs of each fold that take an adaptive test


class Trials:
    """One fold's bank and held-out LLMs."""

    def __init__(self, fleet, fold):
        self.fleet, self.fold, data = fleet, fold, fleet.data
        self.bank = nrmjax.Bank.from_fit(fold.fit)
        self.new = data.subset(llms=fold.held)
        marks = np.where(data.answered, data.credit, np.nan)
        self.known, self.marks = marks[fold.kept], marks[fold.held]
        self.accuracy, self.chosen = self.new.accuracy, {}
        self.rng = np.random.default_rng(fold.held.tolist())
        self.names = pd.MultiIndex.from_arrays([data.benchmark, data.items])

    def table(self, test, llms=slice(None), **columns):
        held, whole = self.fold.held[llms], self.fleet.whole
        truth = {"fitted": whole.theta[held], "accuracy": self.accuracy[llms]}
        truth["weight"] = whole.weights[held]
        return pd.DataFrame({"set": self.fleet.name, "test": test} | truth | columns)

    def scored(self, test, new, llms=slice(None), **how):
        rows = nrmjax.score(self.bank, new, **how).set_index("model").loc[new.models]
        columns = {k: rows[k].to_numpy() for k in rows if "_accuracy" in k and ":" not in k}
        for name in ("theta", "theta_low", "theta_high"):
            columns[name] = np.polyval(self.fold.line, rows[name])
        se = self.fold.line[0] * rows["theta_se"].to_numpy()
        return self.table(test, llms, theta_se=se, **columns)

    def places(self, selection):
        return self.names.get_indexer(pd.MultiIndex.from_frame(selection[["benchmark", "item"]]))

    def selected(self, rule, n):
        if (rule, n) not in self.chosen:
            self.chosen[rule, n] = self.places(nrmjax.select(self.bank, n, rule=rule))
        items = self.chosen[rule, n]
        return self.scored(f"{rule} {n}", self.new.subset(items=items))

    def sampled(self):
        chosen = nrmjax.select(self.bank, N, rule="sample", seed=int(self.rng.integers(2**31)))
        return self.scored(f"sample {N}", self.new.subset(items=self.places(chosen)), items=chosen)

    def long(self):
        step = max(self.new.n_items // LONG, 1)
        return self.scored("long", self.new.subset(items=slice(None, None, step)))

    def one_benchmark(self):
        """Up to 200 items of a benchmark that is drawn for each fold."""
        rng, names = np.random.default_rng(self.fold.held.tolist()), self.new.benchmark
        items = rng.permutation(np.flatnonzero(names == rng.choice(names)))[:200]
        return self.scored("one benchmark", self.new.subset(items=items))

    def whole_bank(self):
        """Is an LLM three standard errors above the fleet's best accuracy ranked first alone?"""
        best = self.fold.fit.responses.accuracy.max()
        clear = self.accuracy - best > 3 * np.sqrt(2 * best * (1 - best) / self.new.n_items)
        if not clear.any():
            return self.table("whole bank", first=np.nan)
        new = self.new.subset(llms=clear)
        rows = nrmjax.score(self.bank, new).set_index("model").loc[new.models]
        return self.table("whole bank", clear, first=1.0 * (rows["rank_high"].to_numpy() == 1))

    def mended(self, n=41):
        """For three LLMs, each wrong answer to random items is turned right, one at a time."""
        raised = []
        for j in range(min(3, self.new.n_llms)):
            one = self.new.subset(llms=[j], items=self.at_random(n))
            wrong = np.flatnonzero(one.answered & ~one.correct)
            many, rows = one.subset(llms=[0] * (len(wrong) + 1)), 1 + np.arange(len(wrong))
            pair = np.stack([one.key[wrong], one.choice[0, wrong]])
            if many.probs is not None:
                many.probs[rows, wrong, pair] = many.probs[rows, wrong, pair[::-1]]
            many.choice[rows, wrong] = pair[0]
            many = dataclasses.replace(many, models=np.arange(many.n_llms).astype(str))
            if wrong.size:
                theta = nrmjax.score(self.bank, many).set_index("model")["theta"]
                raised += list(1.0 * (theta.drop("0") > theta["0"]))
        return pd.DataFrame({"set": self.fleet.name, "test": "mended", "raised": raised})

    def at_random(self, n):
        return self.rng.choice(self.new.n_items, n, replace=False)

    def random(self, n):
        """With whole answers, and with right or wrong alone."""
        new = self.new.subset(items=self.at_random(n))
        yield self.scored(f"random {n}", new)
        yield self.scored(f"random, right or wrong {n}", new, observation="correctness")

    def counted(self, n):
        share = rivals.counted(self.marks, self.at_random(n))
        return self.table(f"counted {n}", theta=share, expected_accuracy=share)

    def rival(self, method):
        found = method(self.known, self.marks, self.at_random(N))
        return self.table(f"{method.__name__} {N}", expected_accuracy=np.clip(found, 0, 1))

    def two_pl(self, fold, n):
        theta = rivals.two_pl(fold.fit, self.marks, n)
        return self.table(f"2PL {n}", theta=np.polyval(fold.line, theta))

    def adaptive_orders(self, new, n):
        """The turn in which each LLM's adaptive test asks each item; n for one that it does not."""
        order = np.full(new.choice.shape, n)
        for j in range(new.n_llms):
            test, turn = nrmjax.AdaptiveTest(self.bank, max_items=n), 0
            while (item := test.next_item()) is not None:
                order[j, i := self.names.get_loc(item)], turn = turn, turn + 1
                test.tell(new.choice[j, i] if new.probs is None else new.probs[j, i])
        return order

    def adaptive(self, n):
        """For LLMs evenly spaced in accuracy, each with its own test."""
        llms = np.argsort(self.new.accuracy)[:: -(-self.new.n_llms // ADAPTIVE)]
        asked = self.adaptive_orders(new := self.new.subset(llms=llms), n) < n
        return self.scored(f"adaptive {n}", new.subset(items=asked.any(0), cells=asked), llms)


def halves(fleet):
    """Does `compare`, against a bank of half the items, foretell the difference on the other half?

    Each new LLM is compared with ten of the fleet. The other half has as much luck as the first,
    so the interval is widened by √2.
    """
    fold, data, rows = next(fleet.inside(0)), fleet.data, []
    first = np.random.default_rng(0).random(data.n_items) < 0.5
    bank = nrmjax.fit(data.subset(llms=fold.kept, items=first))
    scores = nrmjax.score(bank, data.subset(llms=fold.held, items=first), fleet=True)
    other = pd.Series(data.subset(items=~first).accuracy, data.models)
    for a in data.models[fold.held[:20]]:
        for b in data.models[fold.kept[:: -(-len(fold.kept) // 10)]]:
            found = nrmjax.compare(scores, a, b).set_index("measure").loc["expected_accuracy"]
            miss = abs(found["difference"] - (other[a] - other[b])) / (Z95 * np.sqrt(2))
            rows.append({"covers": 1.0 * (miss < found["se"])})
    return pd.DataFrame(rows).assign(set=fleet.name, test="halves")
