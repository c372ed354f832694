"""How many questions a check that asks and `verify` need, and how often they are wrong.

    python -m benchmarks.asking [questions] [errors] [hardest]
    python -m benchmarks.asking [identity] [others] [coverage] [unseen]

docs/evidence/check.md and verify.md have the methods and the results.
"""

from collections import Counter

import numpy as np
from scipy import special

import nrmjax
from benchmarks.check import FINE, FOUR, quantised
from benchmarks.common import header, load, row, run_parts
from nrmjax import Responses
from nrmjax.comparing.intervals import estimate
from nrmjax.comparing.parts import TAIL
from nrmjax.comparing.probabilities import leads
from nrmjax.comparing.sequential import SequentialCheck
from nrmjax.comparing.verdicts import Rules

LOW = ("affine_b2_g64", "affine_b3_g64")
TRIALS = {2000: 400, 14_000: 200}  # by the size of the bank


def resampled(two, n, rng):
    items = rng.integers(two.n_items, size=n)
    return Responses.from_arrays(
        probs=two.probs[:, items], key=two.key[items], n_options=two.n_options[items]
    )


def put(command, base, answers, seed, **settings):
    """The first row of `check` or `verify`, with the questions that it put as `asked`."""
    place, asked = {name: i for i, name in enumerate(base.items.tolist())}, []

    def ask(items):
        asked.extend(items)
        return [answers[place[item]] for _, item in items]

    found = command(base, str(base.models[0]), ask=ask, seed=seed, **settings)
    return {**found.iloc[0], "asked": len(asked)}


def shares(runs, *verdicts):
    return [f"{np.mean([run['verdict'] == word for run in runs]):.1%}" for word in verdicts]


def median(runs):
    return f"{np.median([run['asked'] for run in runs]):,.0f}"


def questions():
    rng = np.random.default_rng(0)
    header(
        "Runs", "Trials", "Median questions", "Without probabilities", "Pass", "Fail", "Undecided"
    )
    for name, kinds in (("2 and 3 bits", LOW), ("4 bits", FOUR), ("5 to 8 bits", FINE)):
        aimed, even = [], []
        for seed, two in enumerate(resampled(t, 14_000, rng) for t in quantised(kinds) * 15):
            base = two.subset(llms=[0])
            aimed.append(put(nrmjax.check, base, two.choice[1], seed))
            even.append({"asked": verdict(base.as_choices(), two.credit[1], seed)[1]})
        row(
            name,
            len(aimed),
            median(aimed),
            median(even),
            *shares(aimed, "pass", "fail", "undecided"),
        )


def verdict(base, credit, seed, margin=1.0):
    """What `check` with `ask` gives, and after how many questions; but quicker."""
    plan = SequentialCheck(base, margin, seed)
    while (items := plan.next_items()).size:
        plan.record_credit(credit[items], np.ones(len(items), bool))
    if plan.left.any():
        return Rules(margin).verdict(plan.estimate()), plan.n_asked
    scores = np.array([base.credit[0], credit], float)
    return Rules(margin).verdict(estimate(scores, base.clusters, TAIL)), plan.n_asked


def damaged(two, where, exact, rng):
    """Credit that is 1 point lower: on this very bank if `exact`, and otherwise on average.

    The loss falls on close calls, or on the surest answers, or anywhere; or it is what the
    candidate's own changes leave to be lost or gained.
    """
    before, lead, n = two.credit[0], leads(two)[0], two.n_items
    after = (two.credit[1] if where == "quantised" else before).copy()
    wanted = round(0.01 * n + after.sum() - before.sum())
    pool = np.flatnonzero(after == (wanted > 0))
    order = np.argsort(np.abs(lead[pool]) * (-1 if where == "sure answers" else 1))
    pool = pool if where == "anywhere" else pool[order[: 3 * abs(wanted)]]
    after[rng.choice(pool, abs(wanted), replace=False)] = wanted < 0
    items = np.arange(n) if exact else rng.integers(n, size=n)
    base = Responses.from_arrays(probs=two.probs[:1, items], key=two.key[items])
    return base, after[items]


def at_the_margin(pairs, where, n, exact, trials, rng):
    """The shares of passes and of failures."""
    found = Counter(
        verdict(*damaged(resampled(pairs[k % len(pairs)], n, rng), where, exact, rng), k)[0]
        for k in range(trials)
    )
    return found["pass"] / trials, found["fail"] / trials


def errors():
    rng, pairs = np.random.default_rng(0), quantised((*FINE, FOUR[1]))
    cells = [(n, exact) for exact in (True, False) for n in TRIALS]
    header("False passes / failures, %", *(f"{n:,}, {'exact' if e else 'drawn'}" for n, e in cells))
    for where in ("close calls", "sure answers", "anywhere", "quantised"):
        rates = (at_the_margin(pairs, where, n, exact, TRIALS[n], rng) for n, exact in cells)
        row(where, *(f"{100 * passed:.1f} / {100 * failed:.1f}" for passed, failed in rates))


def hardest():
    """The two worst cells again, with more trials and a seed that no constant was chosen on."""
    rng, pairs = np.random.default_rng(1), quantised((*FINE, FOUR[1]))
    header("14,000, drawn", "Trials", "False passes", "False failures")
    for where in ("anywhere", "sure answers"):
        rates = at_the_margin(pairs, where, 14_000, False, 800, rng)
        row(where, 800, *(f"{rate:.1%}" for rate in rates))


def with_noise(base, noise, rng):
    with np.errstate(divide="ignore"):
        logits = np.log(base.probs[0].astype(float))
    return special.softmax(logits + noise * rng.normal(size=logits.shape), 1)


def four_options(two, n, rng):
    return two.subset(items=rng.permutation(np.flatnonzero(two.n_options == 4))[:n])


def both_ways(cases, **settings):
    """`verify` on letters, then on probabilities. A case is a baseline and probabilities."""
    return [
        [put(nrmjax.verify, b, form(p), seed, **settings) for seed, (b, p) in enumerate(cases)]
        for form in (lambda probs: probs.argmax(1), lambda probs: probs)
    ]


def identity():
    rng, sets = np.random.default_rng(0), {}
    for n, noise in ((1000, 0.1), (2000, 0.1), (1000, 1.2)):
        bases = [four_options(t.subset(llms=[0]), n, rng) for t in quantised(FINE[:1]) * 50]
        sets[f"noise {noise}, {n:,} items"] = [(b, with_noise(b, noise, rng)) for b in bases]
    for name, kinds in {
        "8": FINE[2:],
        "6": FINE[1:2],
        "5": FINE[:1],
        "4": FOUR,
        "2, 3": LOW,
    }.items():
        pairs = [four_options(two, 2000, rng) for two in quantised(kinds)]
        sets[f"{name} bits"] = [(t.subset(llms=[0]), t.probs[1]) for t in pairs] * (
            208 // len(pairs)
        )
    verdicts(sets)


def others():
    rng, data = np.random.default_rng(0), load("uncertainty-bench")
    llms = [data.subset(llms=[j]) for j in range(data.n_llms)] * 8
    bases = [llm.subset(items=rng.permutation(data.n_items)[:1000]) for llm in llms]
    verdicts({f"noise {x}": [(b, with_noise(b, x, rng)) for b in bases] for x in (0.1, 1.2)})


def verdicts(sets):
    header("Candidate", "From", "Median questions", "Same", "within 80", "Changed", "Median noise")
    for name, cases in sets.items():
        for form, runs in zip(("letters", "probabilities"), both_ways(cases), strict=True):
            soon = np.mean([run["verdict"] == "same" and run["asked"] <= 80 for run in runs])
            same, changed = shares(runs, "same", "changed")
            noise = f"{np.median([run['noise'] for run in runs]):.2f}"
            row(name, form, median(runs), same, f"{soon:.1%}", changed, noise)


def coverage():
    rng, bases = np.random.default_rng(0), [t.subset(llms=[0]) for t in quantised(FINE[:1]) * 50]
    header("Noise, at a tolerance of 0.35", "From", "Interval holds it", "Same", "Changed")
    for noise in (0.2, 0.35, 0.6):
        cases = [(b := four_options(x, 2000, rng), with_noise(b, noise, rng)) for x in bases]
        for form, runs in zip(
            ("letters", "probabilities"), both_ways(cases, tolerance=0.35), strict=True
        ):
            held = np.mean([run["noise_low"] <= noise <= run["noise_high"] for run in runs])
            row(str(noise), form, f"{held:.1%}", *shares(runs, "same", "changed"))


def unseen():
    rng, pairs = np.random.default_rng(0), quantised(LOW[1:]) * 25
    header("Called changed", "From letters", "From probabilities")
    for part in (0.3, 0.1, 0.02):
        cases = [
            (t.subset(llms=[0]), np.where(rng.random((t.n_items, 1)) < part, *t.probs[::-1]))
            for t in (four_options(two, 2000, rng) for two in pairs)
        ]
        row(
            f"{part:.0%} of answers from 3 bits",
            *(shares(r, "changed")[0] for r in both_ways(cases)),
        )
    for temperature in (0.3, 1):
        bases = [four_options(two.subset(llms=[0]), 2000, rng) for two in pairs]
        runs = [put(nrmjax.verify, b, Sampler(b, temperature, rng), k) for k, b in enumerate(bases)]
        cases = [(b, Sampler(b, temperature, rng).probs) for b in bases]
        row(
            f"itself, at temperature {temperature}",
            *(shares(r, "changed")[0] for r in (runs, both_ways(cases)[1])),
        )


class Sampler:
    """Gives a fresh letter each time that it is indexed."""

    def __init__(self, base, temperature, rng):
        weights = base.probs[0].astype(float) ** (1 / temperature)
        self.probs, self._rng = weights / weights.sum(1, keepdims=True), rng

    def __getitem__(self, i):
        return self._rng.choice(self.probs.shape[1], p=self.probs[i])


if __name__ == "__main__":
    run_parts(questions, errors, hardest, identity, others, coverage, unseen)
