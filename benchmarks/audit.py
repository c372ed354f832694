"""What is an audit's flag worth? docs/audit.md has the results.

python -m benchmarks.audit [PART ...]
"""

import dataclasses
import sys

import numpy as np
import pandas as pd
from scipy.stats import rankdata

import nrmjax
from benchmarks.common import DATA, SETS, header, load, row
from nrmjax.analysis.auditing.items import FLAGS


def auroc(score, truth):
    return float((rankdata(score)[truth].mean() - (truth.sum() + 1) / 2) / (~truth).sum())


def average_precision(score, truth):
    """Tied scores share one threshold."""
    reached = score >= score[truth, None]
    return float(np.mean((reached & truth).sum(1) / reached.sum(1)))


def top(score, truth, n):
    """How many of the `n` highest scores are true, with ties at the edge shared evenly."""
    edge = np.sort(score)[-n]
    above = score > edge
    return float(truth[above].sum() + (n - above.sum()) * truth[score == edge].mean())


def has(table, flag):
    return table["flags"].str.contains(flag).to_numpy()


def labelled():
    data = load("mmlu-redux")
    table = nrmjax.audit(nrmjax.fit(data)).sort_index()
    labels = pd.read_csv(DATA / "mmlu-redux-labels.csv", index_col="item").loc[data.items]
    label = labels["label"].to_numpy()
    wrong, faulty = label == "wrong_groundtruth", ~np.isin(label, ["ok", "expert"])
    picks = [((data.choice == k) & ~data.correct).sum(0) for k in range(data.n_options.max())]
    scores = {
        "`miskey_score`": table["miskey_score"].to_numpy(),
        "Share of LLMs on one wrong option": np.max(picks, 0) / data.answered.sum(0),
        "A 2PL's slope, negated": -np.asarray(nrmjax.fit(data, model="2pl").model.slope),
    }
    header("Score", "AUROC", "Average precision", "Top 50: wrong key", "Top 50: any fault")
    for name, score in scores.items():
        shares = (f"{top(score, truth, 50) / 50:.0%}" for truth in (wrong, faulty))
        row(name, auroc(score, wrong), average_precision(score, wrong), *shares)
    known = wrong & labels["corrected_key"].notna().to_numpy()
    agree = (table["suggested_key"].to_numpy() == labels["corrected_key"].to_numpy())[known]
    print(f"\nThe suggestion is the annotators' for {agree.sum()} of {known.sum()} items.")

    header("Items", "Count", "Wrong key", "Several right answers", "Any fault")
    groups = {"All": np.ones(data.n_items, bool), **{flag: has(table, flag) for flag in FLAGS}}
    for name, which in groups.items():
        if which.any():
            truths = (wrong, label == "multiple_correct_answers", faulty)
            row(name, f"{which.sum():,}", *(f"{truth[which].mean():.1%}" for truth in truths))


def planted(least=300, rounds=10):
    """Change 2% of the keys, refit and audit; for `rounds` rounds, and `least` keys or more."""
    header("Set", "Changed keys", "In the top 5%", "Old key suggested", "Flagged with no change")
    for name in SETS:
        data, rng, caught, restored = load(name), np.random.default_rng(0), [], []
        # The last two options of uncertainty-bench are never the key.
        choices = np.minimum(data.n_options, 4 if name == "uncertainty-bench" else 26)
        for _ in range(max(rounds, -(-least // round(0.02 * data.n_items)))):
            items, key = (
                rng.choice(data.n_items, round(0.02 * data.n_items), False),
                data.key.copy(),
            )
            key[items] = (key[items] + rng.integers(1, choices[items])) % choices[items]
            table = nrmjax.audit(nrmjax.fit(dataclasses.replace(data, key=key)))
            caught += np.isin(items, table.index[: round(0.05 * data.n_items)]).tolist()
            restored += [ord(table["suggested_key"][i]) - 65 == data.key[i] for i in items]
        share = np.mean(caught)
        found = f"{share:.1%} ± {100 * np.sqrt(share * (1 - share) / len(caught)):.1f}"
        flagged = has(nrmjax.audit(nrmjax.fit(data)), "suspect key").mean()
        row(name, f"{len(caught):,}", found, f"{np.mean(restored):.0%}", f"{flagged:.1%}")


def sat12():
    header("First suspect", "Key", "Suggested", "Score", "Next score")
    table = nrmjax.audit(nrmjax.fit(load("sat12")))
    row(*table.iloc[0][["item", "key", "suggested_key"]], *table["miskey_score"].iloc[:2])


def false_alarms():
    """Where the model is true, misfit, duplicates, surprises and dimensions are all false."""
    names = ("Misfit", "Duplicates", "Aberrant LLMs", "Surprises", "Second dimension")
    header("30 × 2,000, simulated", *names)
    for name, how in (
        ("Choices", {"kind": "choice", "model": "no-gate"}),
        ("Probabilities", {}),
        ("Choices, abilities differ by benchmark", {"kind": "choice", "offset_sd": 0.5}),
    ):
        fit = nrmjax.fit(nrmjax.simulate(30, 2000, **{"model": "no-gate", **how}).responses)
        table, cells = nrmjax.audit(fit), nrmjax.by_benchmark(fit)
        row(
            name,
            *(f"{has(table, flag).mean():.2%}" for flag in ("misfit", "duplicate")),
            nrmjax.profiles(fit)["aberrant"].sum(),
            f"{(cells['surprise'] != '').sum()} of {len(cells)}",
            f"{nrmjax.reliability(fit).second_dimension:.1%}",
        )


if __name__ == "__main__":
    parts = {f.__name__: f for f in (labelled, planted, sat12, false_alarms)}
    for part in sys.argv[1:] or parts:
        parts[part]()
