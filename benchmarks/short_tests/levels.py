"""Scores at any level, and what they promise: python -m benchmarks.short_tests.levels [--cache DIR]

Each fifth of each of the four LLM sets is new in turn, and the rest is its bank's fleet.
"""

import argparse
import dataclasses
import itertools
import tempfile

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import nrmjax
from benchmarks.common import SETS, header, rms, row
from benchmarks.short_tests.folds import Fleet
from benchmarks.short_tests.trials import Trials

RULES = ("ranking", "accuracy", "paper", "sample", "adaptive")
LENGTHS = (20, 50, 200)
KINDS = {"guesser": 30, "always A": 1, "half guesses": 30, "unchanged": None}  # LLMs in a fold
PRECISIONS = {"sample": (0.05, 0.03), "accuracy": (0.04, 0.03), "ranking": (0.4, 0.3)}
ADAPTIVE = 4  # of each kind, in a fold, take an adaptive test


def weakened(new, kind, rng, count):
    """Where the fleet gave probabilities, a guess has random ones too."""
    data = new.subset(llms=np.resize(np.arange(new.n_llms), count))
    data = dataclasses.replace(data, models=np.arange(count).astype(str))
    scores = rng.exponential(size=(*data.choice.shape, data.n_options.max())).astype(np.float32)
    scores *= np.arange(scores.shape[2]) < data.n_options[:, None]
    scores[..., 0] += 100 * (kind == "always A")
    guessed = rng.random(data.choice.shape) < (0.5 if kind == "half guesses" else 1)
    choice, probs = np.where(guessed, scores.argmax(2), data.choice).astype(np.int8), None
    if data.probs is not None:
        probs = np.where(guessed[..., None], scores / scores.sum(2, keepdims=True), data.probs)
    return dataclasses.replace(data, choice=choice, probs=probs)


def wilson(share, n):
    return np.mean(
        [np.ptp(binomtest(round(x * n), n).proportion_ci(method="wilson")) for x in share]
    )


def careless(trials, rng):
    for kind, count in KINDS.items():
        new = weakened(trials.new, kind, rng, count) if count else trials.new
        few = new.subset(llms=slice(ADAPTIVE))
        order = trials.adaptive_orders(few, max(LENGTHS))
        for rule, n in itertools.product(RULES, LENGTHS):
            if rule == "adaptive":
                truth, test = few.accuracy, few.subset(items=(order < n).any(0), cells=order < n)
            else:
                seed = int(rng.integers(2**31)) if rule == "sample" else None
                items = trials.places(nrmjax.select(trials.bank, n, rule=rule, seed=seed))
                truth, test = new.accuracy, new.subset(items=items)
            rows = nrmjax.score(trials.bank, test).set_index("model").loc[test.models]
            found, low, high = (rows[f"expected_accuracy{x}"] for x in ("", "_low", "_high"))
            figures = {
                "error": (found - truth).abs(),
                "covers": (low <= truth + 1e-6) & (truth - 1e-6 <= high),
                "width": (high - low) / wilson(truth, n),
                "told": rows["flags"].str.contains("chance"),
            }
            yield pd.DataFrame(figures).dropna().assign(kind=kind, rule=rule, n=n)


def promised(trials):
    """The held-out LLMs' errors, and those that `score` states, over what `select` promised."""
    for rule, precision in ((k, x) for k, both in PRECISIONS.items() for x in both):
        name = {"sample": "estimated_accuracy", "accuracy": "expected_accuracy"}.get(rule, "theta")
        for how in [{"seed": seed} for seed in range(5)] if rule == "sample" else [{}]:
            items = nrmjax.select(trials.bank, precision=precision, rule=rule, **how)
            test = trials.new.subset(items=trials.places(items))
            found = trials.scored("", test, items=items if how else None)
            unit = precision * (trials.fold.line[0] if rule == "ranking" else 1)
            miss = found[name] - found["fitted" if rule == "ranking" else "accuracy"]
            yield pd.DataFrame(
                {"rule": rule, "actual": miss / unit, "stated": found[f"{name}_se"] / unit}
            ).dropna()


def copies(fleet, folder):
    """Is a member, under another name, called different from itself?"""
    fit, data = fleet.whole, fleet.data
    (bank := nrmjax.Bank.from_fit(fit)).save(path := f"{folder}/bank.npz")
    names = pd.MultiIndex.from_arrays([data.benchmark, data.items])
    short = names.get_indexer(
        pd.MultiIndex.from_frame(nrmjax.select(bank, 50)[["benchmark", "item"]])
    )
    for test, items in (("all items", slice(None)), ("50 chosen items", short)):
        new = data.subset(items=items)
        new = dataclasses.replace(new, models=np.char.add("copy of ", data.models))
        table = nrmjax.score(saved := nrmjax.Bank.load(path), new, fleet=True)
        for name in data.models[:: -(-data.n_llms // 32)]:
            routes = {"fit": (new, bank), "saved bank": (new, saved), "table": (table, None)}
            for route, (source, against) in routes.items():
                found = nrmjax.compare(source, f"copy of {name}", name, bank=against)
                yield {
                    "case": f"{test}, {route}",
                    "different": (found["verdict"] != "not shown").any(),
                }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--cache", help="a folder that keeps the fits for another run")
    args, found = parser.parse_args(), {"careless": [], "promised": [], "copies": []}
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.sets:
            fleet, rng = Fleet(name, args.cache or scratch), np.random.default_rng(0)
            for fold in fleet.inside(0):
                trials = Trials(fleet, fold)
                found["promised"] += [x.assign(set=name) for x in promised(trials)]
                found["careless"] += [x.assign(set=name) for x in careless(trials, rng)]
            found["copies"].append(pd.DataFrame(copies(fleet, scratch)).assign(set=name))
    weak, promises, same = (pd.concat(x) for x in found.values())

    def table(title, data, by, cell):
        header(title, *args.sets)
        for label, part in data.groupby(by, sort=False):
            row(", ".join(map(str, label)), *(cell(part[part["set"] == x]) for x in args.sets))

    for by in (["kind", "n"], ["kind", "rule"]):
        table(
            "Covers; width ÷ Wilson's; error",
            weak,
            by,
            lambda x: (
                f"{x['covers'].mean():.0%}; {x['width'].mean():.2f}; {100 * x['error'].mean():.1f}"
            ),
        )
    cells = weak.groupby(["set", "kind", "rule", "n"])[["covers", "width"]].mean()
    real = cells.xs("unchanged", level="kind")["covers"].nsmallest(3)
    print(f"\nThe lowest coverages of unchanged LLMs are\n{real}")
    cells = cells.drop("unchanged", level="kind")
    print(f"\nOf the other {len(cells)} cells, the lowest are\n{cells['covers'].nsmallest(6)}")
    print(f"and the widest intervals\n{cells['width'].nlargest(4)}")
    table("Flagged as at chance", weak, ["kind"], lambda x: f"{x['told'].mean():.0%}")
    table(
        "Actual; stated ÷ promised",
        promises,
        ["rule"],
        lambda x: f"{rms(x['actual']):.2f}; {rms(x['stated']):.2f}",
    )
    table("Copy called different", same, ["case"], lambda x: f"{x['different'].mean():.0%}")


if __name__ == "__main__":
    main()
