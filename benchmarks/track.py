"""`track` on 200 items: python -m benchmarks.track [neighbours] [runs] [twins] [scores]

The truth is accuracy on all the items. Paired accuracy is `compare`'s verdict on the same 200, and
beside it the paired t test's, which is a little bolder.
"""

import dataclasses
import itertools

import numpy as np
import pandas as pd
from scipy.special import softmax

import nrmjax
from benchmarks.common import header, load, row, run_parts
from nrmjax.data.paired import Z95, paired_differences

ITEMS, TRIALS, TWINS = 200, 600, 50
SAMPLES, PAIRS = 20, 4  # for each family, and for each sample


def as_series(data, llms, items, rng=None):
    """With `rng`, each checkpoint has a temperature of its own, from 0.5 to 2."""
    part = data.subset(llms=list(llms), items=items)
    probs = (
        part.probs if rng is None else part.probs ** (2 ** rng.uniform(-1, 1, (len(llms), 1, 1)))
    )
    names = np.array([f"step-{k}" for k in range(len(llms))])
    probs = (probs / probs.sum(2, keepdims=True)).astype(np.float32)
    return dataclasses.replace(part, models=names, probs=probs)


def simulated(levels, noise, rng, n_items=4000):
    """Checkpoints share each item's logits, and have `noise` of their own. The key's lead grows."""
    key, shared = rng.integers(4, size=n_items), rng.normal(size=(n_items, 4))
    lead = rng.normal(size=n_items) + np.outer(levels, rng.lognormal(0, 0.4, n_items))
    logits = (
        shared
        + np.eye(4)[key] * lead[..., None]
        + noise * rng.normal(size=(len(levels), n_items, 4))
    )
    benchmark = np.array(list("pqrs"))[np.arange(n_items) % 4]
    return nrmjax.Responses.from_arrays(probs=softmax(logits, 2), key=key, benchmark=benchmark)


def sources(rng):
    data = load("mlx-quant")
    data = data.subset(llms=data.accuracy > 0.3)
    family = [name.split("__")[0] for name in data.models]
    pairs = list(itertools.permutations(range(data.n_llms), 2))
    yield "mlx-quant, one family", data, [(a, b) for a, b in pairs if family[a] == family[b]]
    yield "mlx-quant, two families", data, [(a, b) for a, b in pairs if family[a] != family[b]]
    for noise in (0.3, 0.7):
        data = simulated(np.r_[np.linspace(0, 1.6, 17), [1] * 5], noise, rng)
        yield f"simulated, noise {noise}", data, list(itertools.permutations(range(22), 2))


def neighbours():
    rng = np.random.default_rng(0)
    header(
        "Pairs",
        "Gains shown: `track`",
        "`compare`",
        "t test",
        "Ratios",
        "Wrong way",
        "Equal, yet decided",
    )
    for name, data, pairs in sources(rng):
        gap, found = np.diff(data.accuracy[np.array(pairs)])[:, 0], {}
        for kind, which in (
            ("gain", (gap >= 0.02) & (gap <= 0.07)),
            ("equal", np.abs(gap) < 0.005),
        ):
            rows = []
            for k in rng.choice(np.flatnonzero(which), TRIALS):
                two = as_series(data, pairs[k], rng.choice(data.n_items, ITEMS, False), rng)
                paired = paired_differences(two.credit, two.answered, two.clusters)
                gaps = np.diff(two.credit, axis=0)[0]
                plain = paired.difference[1, 0] > Z95 * paired.se[1, 0]
                bold = gaps.mean() > 1.972 * gaps.std(ddof=1) / ITEMS**0.5
                rows.append((nrmjax.track(two)["verdict"][1], plain, bold))
            found[kind] = pd.DataFrame(rows)
        shown, plain, bold = (found["gain"][0] == "better").mean(), *found["gain"][[1, 2]].mean()
        errors = (found["gain"][0] == "worse").mean(), (found["equal"][0] != "undecided").mean()
        shares = (f"{x:.1%}" for x in (shown, plain, bold))
        row(
            name, *shares, f"{shown / plain:.2f}, {shown / bold:.2f}", *(f"{x:.1%}" for x in errors)
        )


def runs():
    """Ten checkpoints and four benchmarks. The levels are the truth."""
    rng = np.random.default_rng(1)
    header(
        "Run",
        "Verdicts decided",
        "Best among those that could be",
        "Their number",
        "Runs with a fall",
    )
    for name, levels in (
        ("all equal", np.ones(10)),
        ("rises to the end", np.linspace(0, 1.6, 10)),
        ("peaks at the seventh", 1.6 - 0.25 * np.abs(np.arange(10) - 6)),
    ):
        tables = [
            nrmjax.track(as_series(simulated(levels, 0.5, rng, ITEMS), range(10), slice(None), rng))
            for _ in range(150)
        ]
        figures = [
            [
                (x["verdict"][1:] != "undecided").mean(),
                x["could_be_best"][levels.argmax()],
                x["could_be_best"].sum(),
                x["fell_back"].any(),
            ]
            for x in tables
        ]
        row(name, *map(format, np.mean(figures, 0), (".1%", ".0%", ".1f", ".0%")))


def twins():
    """Real LLMs of one family whose accuracies are within half a point of the family's best."""
    rng, (_, data, _) = np.random.default_rng(3), next(sources(None))
    family, figures = np.array([name.split("__")[0] for name in data.models]), []
    for own in np.unique(family):
        accuracy = np.where(family == own, data.accuracy, 0)
        llms = np.flatnonzero(accuracy > accuracy.max() - 0.005)
        for _ in range(TWINS * (len(llms) > 2)):
            llms, items = rng.permutation(llms), rng.choice(data.n_items, ITEMS, False)
            x = nrmjax.track(as_series(data, llms, items, rng))
            figures.append(
                [len(llms), x["could_be_best"][accuracy[llms].argmax()], any(x["fell_back"])]
            )
    header("Runs", "Checkpoints", "Best among those that could be", "Runs with a fall")
    row(str(len(figures)), *map(format, np.mean(figures, 0), (".1f", ".0%", ".0%")))


def scores():
    """`compare` on two rows of `score`. Each family of mlx-quant is new to a bank of the others."""
    rng, (_, data, pairs) = np.random.default_rng(2), next(sources(None))
    family, rows = np.array([name.split("__")[0] for name in data.models]), []
    for own in np.unique(family[np.ravel(pairs)]):
        bank = nrmjax.Bank.from_fit(nrmjax.fit(data.subset(llms=family != own)))
        ours = np.array([pair for pair in pairs if family[pair[0]] == own])
        gap = np.diff(data.accuracy[ours])[:, 0]
        kinds = {"gain": (gap >= 0.02) & (gap <= 0.07), "equal": (gap >= 0) & (gap < 0.005)}
        for seed in range(SAMPLES):
            items = nrmjax.select(bank, ITEMS, rule="sample", seed=seed)
            new = data.subset(llms=family == own, items=items["item"].tolist())
            table = nrmjax.score(bank, new, items=items)
            for kind, which in kinds.items():
                for b, a in data.models[rng.permutation(ours[which])[:PAIRS]]:
                    random = data.subset(llms=[a, b], items=rng.choice(data.n_items, ITEMS, False))
                    found = [
                        nrmjax.compare(x, a, b).set_index("measure")["verdict"]
                        for x in (table, table.drop(columns="pairing"), random.as_choices())
                    ]
                    estimated = [x["estimated_accuracy"] for x in found[:2]]
                    verdicts = found[0]["theta"], *estimated, found[2].iloc[0]
                    wanted = ["A ahead", "B ahead"][: 1 + (kind == "equal")]
                    rows.append((kind, *(x in wanted for x in verdicts)))
    header("Pairs", "Trials", "θ", "`estimated_accuracy`", "… unpaired", "Paired accuracy")
    for kind, part in pd.DataFrame(rows).groupby(0, sort=False):
        row(kind, str(len(part)), *(f"{x:.1%}" for x in part.iloc[:, 1:].mean()))


if __name__ == "__main__":
    run_parts(neighbours, runs, twins, scores)
