"""Fleets with some LLMs held out, relatives on one side, and their fits, kept on disk."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import nrmjax
from benchmarks.common import SETS, load

MATRICES = tuple(f"benchpred-{name}" for name in ("arc_challenge", "musr", "med_qa", "gsm"))
ALL_SETS = SETS + MATRICES
MOST_ITEMS = 12_500  # a larger bank is thinned evenly
FOLDS = 5


class Fold(NamedTuple):
    """A fit of the LLMs `kept`. `line` takes its θ to the scale of the whole fleet's fit."""

    fit: nrmjax.Fit
    kept: np.ndarray
    held: np.ndarray
    line: np.ndarray


class Fleet:
    """One data set, its fit, and its folds."""

    def __init__(self, name, cache):
        data = load(name)
        self.name, self.cache = name, Path(cache)
        self.data = data.subset(items=slice(None, None, -(-data.n_items // MOST_ITEMS)))
        self.whole = self.fit("whole", np.arange(data.n_llms))

    def fit(self, part, llms, model="llm-nrm"):
        path = self.cache / f"{self.name}-{part}-{model}.npz"
        if not path.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            nrmjax.fit(self.data.subset(llms=llms), model=model).save(path)
        return nrmjax.load(path)

    def fold(self, part, kept, held, model="llm-nrm"):
        fit = self.fit(part, kept, model)
        line = np.polyfit(fit.theta, self.whole.theta[kept], 1, w=np.sqrt(self.whole.weights[kept]))
        return Fold(fit, kept, held, line)

    def inside(self, repeat, model="llm-nrm"):
        """Families are dealt at random, the largest first, each to the fold that holds least."""
        family = self.whole.kinship.family
        sizes = np.bincount(family)
        order = np.random.default_rng(repeat).permutation(len(sizes))
        place, total = np.empty(len(sizes), int), np.zeros(FOLDS)
        for f in order[np.argsort(-sizes[order], kind="stable")]:
            place[f] = total.argmin()
            total[place[f]] += sizes[f]
        for k in range(FOLDS):
            out = place[family] == k
            yield self.fold(f"{repeat}-{k}", np.flatnonzero(~out), np.flatnonzero(out), model)

    def above(self):
        """The worse half is the fleet, and the best 30% are new, less the fleet's relatives."""
        family, order = self.whole.kinship.family, np.argsort(self.data.accuracy, kind="stable")
        kept, best = np.sort(order[: len(order) // 2]), np.sort(order[-round(0.3 * len(order)) :])
        return self.fold("above", kept, best[~np.isin(family[best], family[kept])])
