"""What is an audit's flag worth? docs/evidence/audit.md has the results.

python -m benchmarks.audit [PART ...]
"""

import dataclasses
import functools

import numpy as np
import pandas as pd
from scipy.stats import rankdata

import nrmjax
from benchmarks.common import DATA, SETS, header, load, row, run_parts
from benchmarks.ranking import with_relatives
from nrmjax.auditing.items import SUSPECT, examine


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


@functools.cache
def fitted(name):
    return nrmjax.fit(load(name))


def redux_labels():
    labels = pd.read_csv(DATA / "mmlu-redux-labels.csv", index_col="item")
    return labels.loc[load("mmlu-redux").items]


def weaker_half(data):
    return data.subset(llms=np.argsort(data.accuracy)[: data.n_llms // 2])


def labelled():
    data, found, labels = load("mmlu-redux"), examine(fitted("mmlu-redux")), redux_labels()
    table = found.table.sort_index()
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
    flagged = {name: has(table, name) for name in (each.flag for each in found.findings)}
    rest = ~flagged.pop(SUSPECT)
    groups = {"All": rest | ~rest, SUSPECT: ~rest, "All the rest": rest}
    groups |= {f"The rest, {name}": rest & which for name, which in flagged.items()}
    for name, which in groups.items():
        if which.any():
            truths = (wrong, label == "multiple_correct_answers", faulty)
            row(name, f"{which.sum():,}", *(f"{truth[which].mean():.1%}" for truth in truths))


def fleets():
    """The flag on mmlu-redux's labels, with other fleets."""
    data, wrong = load("mmlu-redux"), (redux_labels()["label"] == "wrong_groundtruth").to_numpy()
    order, rng = np.argsort(data.accuracy), np.random.default_rng(0)
    header("Fleet", "AUROC", "Flagged", "Of those, wrong keys", "Of wrong keys, flagged")
    for name, fleet in {
        "All 28": data,
        "With ten relatives of the weakest": with_relatives(data, order[0], 10, rng),
        "With ten of the fifth weakest": with_relatives(data, order[4], 10, rng),
        "With ten of the strongest": with_relatives(data, order[-1], 10, rng),
        "The weaker 14": weaker_half(data),
        "The strongest 8": data.subset(llms=order[-8:]),
        "Every fourth, 7 in all": data.subset(llms=order[1::4]),
    }.items():
        table = nrmjax.audit(nrmjax.fit(fleet)).sort_index()
        flagged, score = has(table, SUSPECT), table["miskey_score"].to_numpy()
        shares = (f"{x.mean():.1%}" for x in (wrong[flagged], flagged[wrong]))
        row(name, f"{auroc(score, wrong):.4f}", flagged.sum(), *shares)


def planted(rounds=10):
    """Change 2% of the keys at random, and audit at the abilities fitted before the change."""
    names = ("Rival preferred", "Called weak", "Flagged", "Changed keys", "In the top 5%")
    header("Set", *names, "Then flagged", "Old key suggested")
    fits = {name: fitted(name) for name in SETS}
    fits["mmlu-pro, the weaker 16"] = nrmjax.fit(weaker_half(load("mmlu-pro")))
    for name, fit in fits.items():
        data, rng, results, before = fit.responses, np.random.default_rng(0), [], examine(fit)
        # The last two options of uncertainty-bench are never the key.
        choices = np.minimum(data.n_options, 4 if name == "uncertainty-bench" else 26)
        for _ in range(rounds):
            items = rng.choice(data.n_items, round(0.02 * data.n_items), False)
            key = data.key.copy()
            key[items] = (key[items] + rng.integers(1, choices[items])) % choices[items]
            table = nrmjax.audit(fit, dataclasses.replace(data, key=key))
            caught = np.isin(items, table.index[: round(0.05 * data.n_items)])
            restored = [table["suggested_key"][i] == chr(65 + data.key[i]) for i in items]
            results.append([caught, has(table.loc[items], SUSPECT), restored])
        results = np.hstack(results)
        row(
            name,
            f"{(before.table['miskey_score'] > 0).mean():.0%}",
            "yes" if before.caution else "no",
            f"{has(before.table, SUSPECT).mean():.1%}",
            f"{results.shape[1]:,}",
            *(f"{share:.0%}" for share in results.mean(1)),
        )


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
    run_parts(labelled, fleets, planted, sat12, false_alarms)
