"""How often `check` is wrong, and how long it takes.

    python -m benchmarks.check [margin] [exact] [units] [benchmarks] [failures] [stray] [timing]

docs/evidence/check.md has the methods and the results.
"""

import dataclasses
import itertools
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import optimize, special, stats

from benchmarks import reading
from benchmarks.common import header, load, rms, row, run_parts
from nrmjax import Responses
from nrmjax.comparing.intervals import estimate
from nrmjax.comparing.parts import TAIL
from nrmjax.comparing.probabilities import soft_credit
from nrmjax.comparing.verdicts import MEASURES, Rules, judge

MARGIN = 0.01
SIZES = (100, 300, 1000, 3000, 10_000)
FINE = ("affine_b5_g64", "affine_b6_g64", "affine_b8_g64")
FOUR = ("affine_b4_g32", "affine_b4_g64", "affine_b4_g128", "mxfp4_b4_g32")


def quantised(conditions):
    """mlx-quant's runs of these conditions, each after its own unquantised run."""
    data = load("mlx-quant")
    names = [name for name in data.models.tolist() if name.partition("__")[2] in conditions]
    return [data.subset(llms=[name.partition("__")[0] + "__bf16", name]) for name in names]


def reprompted():
    """Each of uncertainty-bench's LLMs on MMLU, under its two prompts."""
    second = load("uncertainty-bench-reprompted")
    first = load("uncertainty-bench").subset(llms=second.models, items=second.items)
    subjects = [item.split("-")[1] for item in second.items.tolist()]
    return [
        Responses.from_arrays(probs=np.stack(both), key=second.key, benchmark=subjects)
        for both in zip(first.probs, second.probs, strict=True)
    ]


def broken(two, rng):
    """The first run and a copy of it, in which 1% of the items have lost their right answer."""
    probs = two.probs[[0, 0]]
    items = rng.choice(np.flatnonzero(two.correct[0]), round(MARGIN * two.n_items), replace=False)
    key, other = two.key[items], (two.key[items] + 1) % two.n_options[items]
    probs[1, items, key], probs[1, items, other] = probs[0, items, other], probs[0, items, key]
    return Responses.from_arrays(probs=probs, key=two.key, n_options=two.n_options)


def scores(two, measure):
    credit = two.credit.astype(float)
    return soft_credit(two, credit) if measure == "soft" else credit


def difference(two, measure):
    return np.diff(scores(two, measure).mean(1)).item()


def population(two, measure, wanted, rng, size=50_000):
    """The pair's items, repeated with weights exp(t · difference) to make the mean `wanted`."""
    gaps = np.diff(scores(two, measure), axis=0)[0]
    tilt = optimize.brentq(lambda t: special.softmax(t * gaps) @ gaps - wanted, -30, 30)
    order = np.argsort(gaps)
    shares = np.cumsum(special.softmax(tilt * gaps)[order])
    return two.subset(items=order[np.searchsorted(shares, (np.arange(size) + rng.random()) / size)])


def verdict(two, measure, margin):
    found = estimate(scores(two, measure), np.arange(two.n_items), TAIL)
    return Rules(100 * margin).verdict(found)


def at_the_margin(pairs, measure, sizes, draws, rng):
    """For each size, the shares of passes and of failures when the margin is the true loss."""
    counts = Counter()
    for two in pairs:
        whole = population(two, measure, -MARGIN, rng)
        loss = -difference(whole, measure)
        for n, _ in itertools.product(sizes, range(draws)):
            sample = whole.subset(items=rng.integers(whole.n_items, size=n))
            counts[n, verdict(sample, measure, loss)] += 1
    return [[counts[n, word] / (draws * len(pairs)) for word in ("pass", "fail")] for n in sizes]


def margin():
    rng = np.random.default_rng(0)
    sets = {
        "mlx-quant, 5 to 8 bits": quantised(FINE),
        "mlx-quant, 4 bits": quantised(FOUR),
        "mlx-quant, 1% broken": [broken(two, rng) for two in quantised(FINE[:1])],
        "uncertainty-bench": reprompted(),
    }
    header("False passes / failures, %", "Measure", *(f"{n:,}" for n in SIZES))
    for (name, pairs), measure in itertools.product(sets.items(), MEASURES):
        rates = at_the_margin(pairs, measure, SIZES, 1200 // len(pairs), rng)
        row(
            name, measure, *(f"{100 * passed:.1f} / {100 * failed:.1f}" for passed, failed in rates)
        )


def exact_errors(n, gain, loss=MARGIN):
    """The chances of a pass and of a failure, summed over every likely count of flips."""
    chances = Counter()
    for gained in range(int(stats.binom.ppf(1 - 1e-5, n, gain)) + 1):
        lost = np.arange(n - gained + 1)
        chance = stats.binom.pmf(gained, n, gain) * stats.binom.pmf(
            lost, n - gained, (gain + loss) / (1 - gain)
        )
        for k in lost[chance > 1e-6]:
            two = np.zeros((2, n))
            two[0, :k] = two[1, k : k + gained] = 1
            chances[Rules(100 * loss).verdict(estimate(two, np.arange(n), TAIL))] += chance[k]
    return chances["pass"], chances["fail"]


def exact():
    header("Share of items gained", "Most false passes", "Most false failures")
    for gain in (0, 0.001, 0.003, 0.01):
        worst = np.max([exact_errors(n, gain) for n in range(100, 1001, 20)], axis=0)
        row(f"{gain:.1%}", *(f"{chance:.1%}" for chance in worst))


def passages(rng, n=2000, size=10):
    """Whole passages flip together: 3% are lost and 2% gained."""
    gaps = rng.choice([-1, 0, 1], n // size, p=[0.02 + MARGIN, 0.95, 0.02]).repeat(size)
    clusters = (np.arange(n) // size).tolist()
    return {"choice": 1 * np.array([gaps > 0, gaps < 0]), "item_info": {"cluster": clusters}}


def samples(rng, n=2000, size=4):
    """Each item is answered four times, and the candidate's chances are all 2% smaller."""
    shares = rng.binomial(size, rng.beta(0.5, 0.5, n) * [[1], [1 - 2 * MARGIN]]) / size
    return {"probs": np.stack([shares, 1 - shares], 2), "n_samples": np.full((2, n), size)}


def partial_credit(rng, n=2000):
    """Scores lie between 0 and 1, and the candidate's are 0 on 2% of the items."""
    credit = rng.beta(2, 2, n) * np.array([np.ones(n), rng.random(n) > 2 * MARGIN])
    return {"choice": 1 * (credit < 0.5), "partial": credit, "scored": np.ones(n, bool)}


def unit_errors(make, n, draws, rng):
    """The shares of passes and of failures, through the whole of `check`."""
    counts = Counter()
    for _ in range(draws):
        data = Responses.from_arrays(key=[0] * n, n_options=2, positional=[0] * n, **make(rng, n))
        counts[judge(data, "llm-0", Rules())[0].rows[0].verdict] += 1
    return counts["pass"] / draws, counts["fail"] / draws


def units():
    rng, sizes = np.random.default_rng(0), (100, 1000, 5000)
    header("False passes / failures, %", *(f"{n:,}" for n in sizes))
    for make in (passages, samples, partial_credit):
        rates = [unit_errors(make, n, 600, rng) for n in sizes]
        row(
            make.__name__, *(f"{100 * passed:.1f} / {100 * failed:.1f}" for passed, failed in rates)
        )


def any_named_worse(two, measure, rng):
    """Swap the runs on a random half of the items, which leaves no true difference."""
    order, items = rng.integers(2, size=two.n_items) ^ np.array([[0], [1]]), np.arange(two.n_items)
    mixed = dataclasses.replace(
        two,
        probs=two.probs[order, items],
        choice=two.choice[order, items],
        positional=np.zeros(two.n_items, bool),
    )
    rows = judge(mixed, str(two.models[0]), Rules(measure=measure))[0].rows
    assert len(rows) == 1 + 57
    return any(part.worse for part in rows[1:])


def benchmarks():
    rng = np.random.default_rng(0)
    split = (np.arange(2000) % 57).astype(str)
    sets = {
        "uncertainty-bench, by subject": (reprompted(), 12),
        "mlx-quant, 4 bits": (
            [dataclasses.replace(t, benchmark=split) for t in quantised(FOUR)],
            10,
        ),
    }
    header("Runs that name any of 57 as worse", "Runs", *MEASURES)
    for name, (pairs, draws) in sets.items():
        named = [[any_named_worse(two, m, rng) for two in pairs * draws] for m in MEASURES]
        row(name, len(named[0]), *(f"{np.mean(share):.1%}" for share in named))


def failures():
    rng, sizes = np.random.default_rng(0), (100, 300, 1000, 2000)
    pairs = [two for two in quantised(FOUR) if difference(two, "accuracy") < -MARGIN]
    header(f"Samples that fail, from {len(pairs)} runs", *(f"{n:,}" for n in sizes))
    drawn = [[t.subset(items=rng.integers(t.n_items, size=n)) for t in pairs * 25] for n in sizes]
    for measure in MEASURES:
        shares = (np.mean([verdict(two, measure, MARGIN) == "fail" for two in d]) for d in drawn)
        row(measure, *(f"{share:.0%}" for share in shares))


def stray():
    rng = np.random.default_rng(0)
    sets = {
        "mlx-quant, 5 to 8 bits": quantised(FINE),
        "mlx-quant, 4 bits": quantised(FOUR),
        "mlx-quant, 2 and 3 bits": quantised(("affine_b2_g64", "affine_b3_g64")),
        "uncertainty-bench": reprompted(),
    }
    header("Soft less accuracy, points", "Pairs", "Mean", "RMS", "Largest", "Holds, 200", "2,000")
    for name, pairs in sets.items():
        gaps = np.array([difference(two, "soft") - difference(two, "accuracy") for two in pairs])
        held = Counter()
        for two, n in itertools.product(pairs, (200, 2000)):
            truth = difference(two, "accuracy")
            for _ in range(25):
                sample = two.subset(items=rng.integers(two.n_items, size=n))
                found = estimate(scores(sample, "soft"), np.arange(n), TAIL)
                held[n] += (found.low <= truth <= found.high) / (25 * len(pairs))
        points = (f"{100 * x:.2f}" for x in (gaps.mean(), rms(gaps), np.abs(gaps).max()))
        row(name, len(pairs), *points, *(f"{share:.0%}" for share in held.values()))


def timing():
    """Wall seconds in a fresh process, imports included: the least of three."""
    check = (
        "import contextlib as c, io; from nrmjax.cli.main import main\n"
        "with c.redirect_stdout(io.StringIO()), c.redirect_stderr(io.StringIO()):\n"
        "    assert main(['check', sys.argv[1], '--baseline', 'base']) in (0, 3, 4)"
    )
    header("Two runs of 14,000 items", "Read s", "Check s", "Ratio")
    with tempfile.TemporaryDirectory() as name:
        rng = random.Random(0)
        for run, task in itertools.product(("base", "new"), range(reading.TASKS)):
            (home := Path(name, run)).mkdir(exist_ok=True)
            lines = (reading.line(task, i, "", rng) for i in range(reading.ITEMS // reading.TASKS))
            (home / f"samples_task{task}_{reading.STAMP}.jsonl").write_text("".join(lines))
        seconds = [
            min(reading.measure(code, name)[1] for _ in range(3)) for code in (reading.READ, check)
        ]
        row("lm-eval logs", *seconds, seconds[1] / seconds[0])


if __name__ == "__main__":
    run_parts(margin, exact, units, benchmarks, failures, stray, timing)
