"""Short tests on held-out LLMs: python -m benchmarks.short_tests [SET ...] [--repeats N]

LLMs are held out in 5 folds. Items are fitted and chosen without them, and each fold's θ is put on
the scale of the whole fleet's fit through the LLMs that both share. τ is taken per repeat, over all
folds together. The curve, adaptive tests and whole-bank scores use the first repeat.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

import nrmjax
from benchmarks.common import SETS, header, load, row
from benchmarks.short_tests_folds import fold, positions, splits, two_pl_order, two_pl_scores
from nrmjax.results.ranks import Z95
from nrmjax.scoring.bank.bank import as_bank
from nrmjax.scoring.scores import Scored

SIZES = (10, 20, 41, 100, 200, 500)
LONGEST = 3000  # a larger bank is thinned to about this for the whole-bank score


def thetas(part, new):
    """`score`'s θ and standard errors, without the cost of its expected accuracy."""
    placed = Scored.of(as_bank(part.fit), new, "full").placed
    return np.array([(0, 1) if p is None else (p.theta, np.sqrt(p.variance)) for p in placed]).T


def adaptive_order(part, data, llm, length):
    test, index = nrmjax.AdaptiveTest(part.fit, max_items=length), []
    place = {name: i for i, name in enumerate(zip(data.benchmark, data.items, strict=True))}
    while (item := test.next_item()) is not None:
        index.append(i := place[item])
        test.tell(data.choice[llm, i] if data.probs is None else data.probs[llm, i])
    return np.array(index)


def measure_fold(data, whole, held, repeat):
    """Yields the test's name and size, the LLMs, and columns of estimates."""
    part, rng = fold(data, whole, held), np.random.default_rng(held.tolist())
    held, longest = part.held, min(SIZES[-1], data.n_items)
    sizes = [min(size, longest) for size in SIZES] if repeat == 0 else [41, 100]

    def scored(llms, items):
        theta, se = thetas(part, data.subset(llms=llms, items=items))
        return {"theta": np.polyval(part.line, theta), "se": part.line[0] * se}

    def with_accuracy(items):
        rows = nrmjax.score(part.fit, data.subset(llms=held, items=items))
        rows = rows.set_index("model").loc[data.models[held]]
        return {
            "theta": np.polyval(part.line, rows["theta"].to_numpy()),
            "se": part.line[0] * rows["theta_se"].to_numpy(),
            "accuracy": rows["expected_accuracy"].to_numpy(),
            "accuracy_se": rows["expected_accuracy_se"].to_numpy(),
        }

    orders = {
        rule: positions(data, nrmjax.select(part.fit, sizes[-1], rule=rule))
        for rule in ("ranking", "paper")
    }
    orders["random"] = rng.permutation(data.n_items)
    for name, order in orders.items():
        for size in sizes:
            both = (name, size) == ("ranking", 100)
            yield (
                name,
                size,
                held,
                with_accuracy(order[:size]) if both else scored(held, order[:size]),
            )
    design = positions(data, nrmjax.select(part.fit, 100, rule="accuracy"))
    yield "accuracy", 100, held, with_accuracy(design)
    if repeat in (0, "best"):
        items = np.arange(0, data.n_items, max(data.n_items // LONGEST, 1))
        yield "whole", 0, held, scored(held, items)
    if repeat == 0:
        for llm in held[:, None]:
            order = adaptive_order(part, data, llm[0], longest)
            for size in sizes:
                yield "adaptive", size, llm, scored(llm, order[:size])
    if repeat != "best":
        rival = fold(data, whole, held, "2pl")
        order = two_pl_order(rival.fit)
        for size in sizes:
            theta = two_pl_scores(rival.fit, data, held, order[:size])
            yield "2PL", size, held, {"theta": np.polyval(rival.line, theta)}


def measure_repeat(data, whole, repeat):
    expected = whole.leaderboard().set_index("model").loc[data.models, "expected_accuracy"]
    parts = []
    for held in splits(whole.theta, repeat):
        for test, size, llms, columns in measure_fold(data, whole, held, repeat):
            known = {"fitted": whole.theta[llms], "observed": data.accuracy[llms]}
            known |= {"expected": expected.to_numpy()[llms], "test": test, "size": size}
            parts.append(pd.DataFrame(columns | known | {"repeat": str(repeat)}))
    return pd.concat(parts)


def count_random(data, whole):
    """By size: τ against θ and accuracy, and the error, of the share right on random items."""
    rng, counted = np.random.default_rng(0), defaultdict(list)
    for size in sorted({min(size, data.n_items) for size in SIZES}):
        for _ in range(100):
            items = rng.choice(data.n_items, size, replace=False)
            share = data.correct[:, items].sum(1) / np.maximum(data.answered[:, items].sum(1), 1)
            taus = (kendalltau(share, x)[0] for x in (whole.theta, data.accuracy))
            counted[size].append([*taus, np.abs(share - data.accuracy).mean()])
    return {size: np.mean(x, 0) for size, x in counted.items()}


def pick(table, test, size, best=False):
    return table[
        (table["test"] == test) & (table["size"] == size) & ((table["repeat"] == "best") == best)
    ]


def tau(rows, against="fitted"):
    return float(
        np.mean([kendalltau(x["theta"], x[against])[0] for _, x in rows.groupby("repeat")])
    )


def report(results):
    tests = ("ranking", "paper", "2PL", "random", "adaptive")
    for against, column in (("fitted", 0), ("observed", 1)):
        header(f"τ against {'θ' if against == 'fitted' else 'accuracy'}, 41 items", *results)
        for test in tests:
            row(test, *(tau(pick(table, test, 41), against) for table, _ in results.values()))
        row("random, counted", *(float(counted[41][column]) for _, counted in results.values()))
    for name, (table, counted) in results.items():
        header(f"τ against θ, {name}", *counted)
        first = table[table["repeat"] == "0"]
        for test in tests:
            row(test, *(tau(pick(first, test, size)) for size in counted))
        row("random, counted", *(float(x[0]) for x in counted.values()))
    header("Points of error in accuracy, 100 items", *results)
    row("random, counted", *(f"{100 * counted[100][2]:.2f}" for _, counted in results.values()))
    for test in ("accuracy", "ranking"):
        each = [pick(table, test, 100) for table, _ in results.values()]
        row(test, *(f"{100 * (x['accuracy'] - x['observed']).abs().mean():.2f}" for x in each))
        inside = [(x["accuracy"] - x["expected"]).abs() < Z95 * x["accuracy_se"] for x in each]
        row("its 95% intervals cover", *(f"{x.mean():.0%}" for x in inside))
    for best in (False, True):
        header(f"Slope, bias, coverage, width{'; best fifth held out' * best}", *results)
        cases = [
            (test, size)
            for test in ("ranking", "random", "adaptive")[: 3 - best]
            for size in (41, 100)
        ]
        for test, size in (("whole", 0), *cases):
            cells = []
            for table, _ in results.values():
                x = pick(table, test, size, best)
                error, slope = x["theta"] - x["fitted"], np.polyfit(x["fitted"], x["theta"], 1)[0]
                inside, width = (error.abs() < Z95 * x["se"]).mean(), 2 * Z95 * x["se"].mean()
                cells.append(f"{slope:.2f}, {error.mean():+.2f}, {inside:.0%}, {width:.2f}")
            row(f"{test} {size or 'bank'}", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--repeats", type=int, default=2)
    args, results = parser.parse_args(), {}
    for name in args.sets:
        wall, cpu = time.perf_counter(), time.process_time()
        data = load(name)
        whole = nrmjax.fit(data)
        parts = [measure_repeat(data, whole, repeat) for repeat in (*range(args.repeats), "best")]
        results[name] = pd.concat(parts), count_random(data, whole)
        print(
            f"{name}: {time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} s of CPU"
        )
    report(results)


if __name__ == "__main__":
    main()
