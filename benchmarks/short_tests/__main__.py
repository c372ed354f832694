"""Short tests on held-out LLMs: python -m benchmarks.short_tests [SET ...] [--cache DIR]

Inside the fleet, LLMs are held out in 5 folds, twice over on the LLM sets. Above it, the worse half
is the fleet and the best 30% are new. Relatives are always on one side. Items are fitted and chosen
without the new LLMs, and each fold's θ is put on the scale of the whole fleet's fit.
"""

import argparse
import tempfile
import time

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

from benchmarks.common import SETS, header, row
from benchmarks.short_tests import rivals
from benchmarks.short_tests.folds import ALL_SETS, Fleet
from benchmarks.short_tests.trials import Trials, halves
from nrmjax.fitting.ranks import Z95

REPEATS = 2


def inside(trials, rival, first):
    """Each trial, with a number for its draw."""
    yield 0, trials.selected("accuracy", 50)
    for n in (20, 41):
        yield 0, trials.selected("ranking", n)
        yield from ((draw, x) for draw in range(3) for x in trials.random(n))
        yield 0, trials.two_pl(rival, n)
    yield from ((draw, trials.sampled()) for draw in range(3))
    for draw in range(20):
        yield from ((draw, trials.counted(n)) for n in (20, 41, 50))
        yield draw, trials.rival(rivals.regressed)
    yield from ((draw, trials.rival(rivals.aipw)) for draw in range(2))
    if first:
        yield from ((0, x) for x in (trials.adaptive(41), trials.long(), trials.mended()))
        yield 0, trials.one_benchmark()


def above(trials):
    yield from ((0, trials.selected(rule, 50)) for rule in ("accuracy", "ranking"))
    yield 0, trials.whole_bank()
    for draw in range(40):
        yield draw, trials.sampled()
    for draw in range(300):
        yield draw, trials.counted(50)
    for draw in range(20):
        yield from ((draw, trials.rival(method)) for method in (rivals.regressed, rivals.aipw))


def measure(name, cache):
    fleet, tables = Fleet(name, cache), []
    for repeat in range(REPEATS if name in SETS else 1):
        for fold, rival in zip(fleet.inside(repeat), fleet.inside(repeat, "2pl"), strict=True):
            for draw, table in inside(Trials(fleet, fold), rival, repeat == 0):
                tables.append(table.assign(above=False, draw=f"{repeat} {draw}"))
    for draw, table in above(Trials(fleet, fleet.above())):
        tables.append(table.assign(above=True, draw=str(draw)))
    return pd.concat([*tables, halves(fleet).assign(above=False)])


def mean(x, values):
    """Over the LLMs that have an estimate, with relatives sharing one vote."""
    known = pd.notna(values).to_numpy()
    return np.average(np.asarray(values, float)[known], weights=x["weight"][known])


def gap(x, name):
    return x[name] - x["fitted" if name == "theta" else "accuracy"]


def error(name):
    return lambda x: (1 if name == "theta" else 100) * mean(x, gap(x, name).abs())


def bias(name):
    return lambda x: 100 * mean(x, gap(x, name))


def covers(name):
    def share(x):
        reach = Z95 * x[f"{name}_se"]
        low, high = x.get(f"{name}_low", x[name] - reach), x.get(f"{name}_high", x[name] + reach)
        return mean(x, (x[name] - gap(x, name)).between(low, high).where(x[name].notna()))

    return share


def tau(x):
    each = (y.dropna(subset="theta") for _, y in x.groupby("draw"))
    return np.mean([kendalltau(y["theta"], y["accuracy"])[0] for y in each])


def slope(x):
    x = x.dropna(subset="theta")
    return np.polyfit(x["fitted"], x["theta"], 1, w=np.sqrt(x["weight"]))[0]


def report(results):
    names = list(results["set"].unique())
    groups = dict(iter(results.groupby(["set", "above", "test"])))

    def values(test, statistic, up=False):
        return np.array([statistic(groups[name, up, test]) for name in names])

    def start(title):
        header(title, *(name.removeprefix("benchpred-") for name in names), "LLM sets", "All")

    def line(label, found, style=".2f"):
        means = pd.Series(found[np.isin(names, SETS)]).mean(), pd.Series(found).mean()
        row(label, *(format(x, style) for x in (*found, *means)))

    expected, estimated = "expected_accuracy", "estimated_accuracy"
    for up, base in ((True, "counted 50"), (False, "regressed 50")):
        start(f"{'Above' if up else 'Inside'} the fleet: error in points")
        for test in ("counted 50", "regressed 50", "aipw 50"):
            line(test, values(test, error(expected), up))
        for test, name in (
            ("sample 50", estimated),
            ("sample 50", expected),
            ("accuracy 50", expected),
        ):
            line(f"{test}, `{name}`", found := values(test, error(name), up))
            line(f"… as a share of {base}", found / values(base, error(expected), up))
            line("… bias", values(test, bias(name), up), "+.2f")
            line("… covers", values(test, covers(name), up), ".0%")
    start("Above the fleet")
    for test in ("sample 50", "ranking 50"):
        for name in ("theta", expected):
            line(f"{test}: `{name}` covers", values(test, covers(name), True), ".0%")
    line("whole bank: first alone", values("whole bank", lambda x: x["first"].mean(), True), ".0%")
    for n in (41, 20):
        start(f"τ against accuracy, {n} items")
        for test in ("ranking", "2PL", "random", "random, right or wrong", "counted", "adaptive")[
            : 5 + (n == 41)
        ]:
            line(test, values(f"{test} {n}", tau), ".3f")
    start("Scored on fitted θ")
    for test in ("ranking 41", "random 41", "adaptive 41", "long", "one benchmark"):
        line(f"{test}: error", values(test, error("theta")))
        line("… slope", values(test, slope))
        line("… covers", values(test, covers("theta")), ".0%")
    line("mended answers that raise θ", values("mended", lambda x: x["raised"].mean()), ".1%")
    line("`compare` against a bank covers", values("halves", lambda x: x["covers"].mean()), ".0%")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=ALL_SETS)
    parser.add_argument("--cache", help="a folder that keeps the fits for another run")
    args, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.sets:
            start = time.process_time()
            results.append(measure(name, args.cache or scratch))
            print(f"{name}: {time.process_time() - start:.0f} s of CPU", flush=True)
    report(pd.concat(results, ignore_index=True))


if __name__ == "__main__":
    main()
