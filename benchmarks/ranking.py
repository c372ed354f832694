"""Can the ranking be trusted? The default θ, beside accuracy and θ without a tether.

python -m benchmarks.ranking [relatives] [equal] [reversals] [mending] [other_questions]
                             [paired] [errors] [mixed] [prediction] [simulations]

Every part uses the same settings on the five sets. NRMJAX_TETHERS=default leaves the untethered fit
out, and NRMJAX_SETS=farel,mmlu-pro keeps those sets.
"""

import dataclasses
import functools
import os

import numpy as np
from scipy.stats import kendalltau

import nrmjax
from benchmarks.common import SETS, fixed_split, header, load, log_loss, rms, row, run_parts
from nrmjax.data.credit import marks
from nrmjax.data.paired import paired_differences
from nrmjax.fitting.ranks import Z95

FIVE = os.environ.get("NRMJAX_SETS", ",".join((*SETS, "mlx-quant"))).split(",")
TETHERS = [
    None if x == "default" else float(x)
    for x in os.environ.get("NRMJAX_TETHERS", "default,0").split(",")
]
MEASURES = ["accuracy", *("θ" if x is None else f"tether {x:g}" for x in TETHERS)]
REPEATS = int(os.environ.get("NRMJAX_REPEATS", 4))  # equal fleets of each kind, for each set
ITEMS = 3000  # at most, for the parts that fit many fleets


def sample(name, size=ITEMS):
    data = load(name)
    order = np.random.default_rng(0).permutation(data.n_items)
    return data.subset(items=np.sort(order[:size]))


def measures(data):
    return [data.accuracy, *(nrmjax.fit(data, tether=x).theta for x in TETHERS)]


def fleet_of(data, source):
    """A fleet whose cell (j, i) is the answer of LLM source[j, i] to item i."""
    cell = source, np.arange(data.n_items)
    probs = None if data.probs is None else data.probs[cell]
    return like(data, data.choice[cell], probs)


def like(data, choice, probs):
    facts = {name: getattr(data, name) for name in ("key", "n_options", "positional", "benchmark")}
    return nrmjax.Responses.from_arrays(choice=choice, probs=probs, **facts)


def everyone(data):
    return np.tile(np.arange(data.n_llms)[:, None], data.n_items)


def at_quantiles(data, *quantiles):
    return np.argsort(data.accuracy)[np.round(np.multiply(quantiles, data.n_llms - 1)).astype(int)]


def with_relatives(data, llm, count, rng):
    """Each keeps nine in ten of the LLM's answers, and takes the rest from its six neighbours."""
    near = np.argsort(np.abs(data.accuracy - data.accuracy[llm]))
    near, shape = near[near != llm][:6], (count, data.n_items)
    added = np.where(rng.random(shape) < 0.9, llm, rng.choice(near, shape))
    return fleet_of(data, np.concatenate([everyone(data), added]))


def move(before, after, llm):
    """Of one LLM, in the fleet's sd, once a line through the others has linked the two fits."""
    others = np.arange(len(before)) != llm
    line = np.polyfit(after[: len(before)][others], before[others], 1)
    return abs(np.polyval(line, after[llm]) - before[llm]) / before.std()


def relatives():
    """The largest move of a weak, a middling and a strong LLM, on adding relatives of it."""
    header("Set", "Relatives", *MEASURES)
    for name in FIVE:
        data, rng = sample(name), np.random.default_rng(0)
        before = measures(data)
        for count in (1, 3, 10):
            moves = [
                [
                    move(old, new, llm)
                    for old, new in zip(
                        before, measures(with_relatives(data, llm, count, rng)), strict=True
                    )
                ]
                for llm in at_quantiles(data, 0.15, 0.5, 0.85)
            ]
            row(name, count, *np.max(moves, 0).tolist())


def drawn(data, size, rng):
    """Independent draws from one LLM: from its fitted probabilities, or its own with noise."""
    llm = rng.integers(data.n_llms)
    if data.probs is not None:
        noise = np.exp(0.5 * rng.standard_normal((size, *data.probs.shape[1:]), np.float32))
        return like(data, None, data.probs[llm] * noise)
    cumulative = _predictions(data)[llm].cumsum(1)
    draws = rng.random((size, data.n_items, 1)) * cumulative[:, -1:]
    return like(data, (cumulative < draws).sum(2), None)


@functools.lru_cache(1)
def _predictions(data):
    return nrmjax.fit(data).predict()


def shuffled(data, size, rng):
    """Each item's answers dealt at random among LLMs that are neighbours in accuracy."""
    family = np.argsort(np.abs(data.accuracy - rng.choice(data.accuracy)))[:size]
    family = np.resize(family, size)[:, None]
    return fleet_of(data, rng.permuted(np.tile(family, data.n_items), axis=0))


def equal():
    """Fleets with no true difference: pairs called different, and LLMs with a narrowed range."""
    titles = [f"{m}: {x}" for m in MEASURES[1:] for x in ("pairs", "narrowed")]
    header("Answers", "Fleet", "LLMs", "accuracy: pairs", *titles)
    found = {}
    for name in FIVE:
        data, rng = sample(name, 1000), np.random.default_rng(0)
        for make in (drawn, shuffled):
            for size in (3, 6, 12, 40):
                kind = "choices" if data.probs is None else "probabilities"
                rates = found.setdefault((kind, make.__name__, size), [])
                for _ in range(REPEATS * (4 if size < 12 else 1)):
                    rates.append(_false_calls(make(data, size, rng)))
    for key, rates in sorted(found.items()):
        row(*key, *(f"{x:.1%}" for x in np.mean(rates, 0)))


def _false_calls(fleet):
    pairs = np.triu_indices(fleet.n_llms, 1)
    paired = paired_differences(fleet.credit, fleet.answered, fleet.clusters)
    rates = [np.mean((np.abs(paired.difference) > Z95 * paired.se)[pairs])]
    for tether in TETHERS:
        fit = nrmjax.fit(fleet, tether=tether)
        board, variance = fit.leaderboard(), np.diag(fit.theta_covariance)
        error = np.sqrt(np.abs(variance[:, None] + variance - 2 * fit.theta_covariance))
        rates.append(np.mean((np.abs(fit.theta[:, None] - fit.theta) > Z95 * error)[pairs]))
        rates.append(np.mean(board.rank_high - board.rank_low < fleet.n_llms - 1))
    return rates


def worst_reversal(measure, data):
    """In points: the largest lead in paired accuracy of an LLM that the measure puts behind."""
    paired = paired_differences(data.credit, data.answered, data.clusters)
    behind = (measure[:, None] < measure) & (paired.count > 200)
    return 100 * float(np.max(paired.difference, where=behind, initial=0))


def mended(data, llm, rng):
    """The fleet, and one LLM again with a twentieth of its wrong answers turned right."""
    fleet = fleet_of(data, np.concatenate([everyone(data), everyone(data)[[llm]]]))
    choice, probs = fleet.choice.copy(), None if fleet.probs is None else fleet.probs.copy()
    wrong = np.flatnonzero(data.answered[llm] & ~data.correct[llm])
    items = rng.choice(wrong, -(-len(wrong) // 20), replace=False)
    if probs is not None:
        key, top = (items, data.key[items]), (items, choice[-1, items])
        probs[-1][key], probs[-1][top] = probs[-1][top] + 1e-4, probs[-1][key]
    choice[-1, items] = data.key[items]
    return like(data, choice, probs)


def reversals():
    header("Set", *MEASURES)
    for name in FIVE:
        data = load(name)
        row(name, *(f"{worst_reversal(x, data):.1f}" for x in measures(data)))


def mending():
    """How many of five mended LLMs rank above their originals."""
    header("Set", *MEASURES)
    for name in FIVE:
        data, rng = sample(name), np.random.default_rng(0)
        above = [
            [x[-1] > x[llm] for x in measures(mended(data, llm, rng))]
            for llm in at_quantiles(data, 0.05, 0.25, 0.5, 0.75, 0.95)
        ]
        row(name, *(f"{n} of 5" for n in np.sum(above, 0)))


def other_questions():
    """Kendall's τ of a measure from up to 1,500 random items with accuracy on the rest."""
    header("Set", *MEASURES)
    for name in FIVE:
        data, taus = load(name), []
        for seed in range(3):
            order = np.random.default_rng(seed).permutation(data.n_items)
            first, rest = np.split(order, [min(data.n_items, ITEMS) // 2])
            truth = data.subset(items=rest).accuracy
            taus.append([_tau(x, truth) for x in measures(data.subset(items=np.sort(first)))])
        row(name, *np.mean(taus, 0).tolist())
        if 1 < len(parts := np.unique(data.benchmark)) < 4:
            first = data.benchmark == parts[-1]
            truth = data.subset(items=~first).accuracy
            taus = [
                _tau(x, truth) for x in measures(data.subset(items=np.flatnonzero(first)[:1500]))
            ]
            row(f"{name}, from {parts[-1]} to the rest", *taus)


def _tau(x, y):
    return float(kendalltau(x, y, nan_policy="omit").statistic)


def paired():
    """θ beside a paired test of accuracy, on each whole set, with its gaps counted as wrong."""
    header("Set", "Median error ÷ the paired test's", "Reversals over 2 points and one error")
    for name in FIVE:
        data = load(name)
        data = dataclasses.replace(data, choice=np.where(data.choice == -1, -2, data.choice))
        fit, test = nrmjax.fit(data), paired_differences(*marks(data), data.clusters)
        variance, gap = np.diag(fit.theta_covariance), fit.theta[:, None] - fit.theta
        error = np.sqrt(np.abs(variance[:, None] + variance - 2 * fit.theta_covariance))
        # Both are taken in units of their own difference, for pairs far enough apart to give one.
        apart = (test.difference > 3 * test.se) & (test.difference < 0.15)
        ratio = np.median(error[apart] / gap[apart] * test.difference[apart] / test.se[apart])
        reversed_ = (gap < 0) & (test.difference > np.maximum(0.02, test.se))
        row(name, float(ratio), int(reversed_.sum()))


def errors():
    """Split-half RMS z, after a line has linked the two halves' scales."""
    header("Set", *MEASURES)
    for name in FIVE:
        data, scores = sample(name, 2 * ITEMS), []
        for seed in range(3):
            order = np.random.default_rng(seed).permutation(data.n_items)
            parts = [data.subset(items=np.sort(x)) for x in np.array_split(order, 2)]
            counted = [(x.accuracy, _accuracy_variance(x)) for x in parts]
            fits = [[nrmjax.fit(x, tether=tether) for x in parts] for tether in TETHERS]
            fitted = [[(f.theta, np.diag(f.theta_covariance)) for f in pair] for pair in fits]
            scores.append([split_z(*a, *b) for a, b in (counted, *fitted)])
        row(name, *(rms(x) for x in np.swapaxes(scores, 0, 1)))


def _accuracy_variance(data):
    credit = np.where(data.answered, data.credit, np.nan)
    return np.nanvar(credit - np.nanmean(credit, 0), 1) / data.answered.sum(1)


def split_z(first, first_variance, second, second_variance):
    scale = first.std() / second.std()
    gap = first - first.mean() - scale * (second - second.mean())
    return gap / np.sqrt(first_variance + scale**2 * second_variance)


def mixed():
    """Half of a fleet reduced to choices: the move of those LLMs, in sd, linked by the others."""
    header("Set", *(f"{m}: {x}" for m in MEASURES[1:] for x in ("RMS", "largest")))
    for name in FIVE:
        if (data := sample(name)).probs is None:
            continue
        reduced = np.random.default_rng(0).permutation(data.n_llms) % 2 == 0
        fleet = like(data, data.choice, np.where(reduced[:, None, None], np.nan, data.probs))
        cells = []
        for before, after in zip(measures(data)[1:], measures(fleet)[1:], strict=True):
            line = np.polyfit(after[~reduced], before[~reduced], 1)
            moves = (np.polyval(line, after) - before)[reduced] / before.std()
            cells += [rms(moves), float(np.abs(moves).max())]
        row(name, *cells)


def prediction():
    """Log-loss on a held-out fifth of the answers."""
    header("Set", *MEASURES[1:])
    for name in FIVE:
        train, test = fixed_split(data := load(name))
        row(name, *(f"{log_loss(nrmjax.fit(train, tether=x), data, test):.4f}" for x in TETHERS))


def simulations():
    """Correlation with the true θ of 30 LLMs on 2,000 items, over three seeds."""
    header("Answers", "Model", *MEASURES)
    for kind in ("choice", "probs"):
        for model in ("no-gate", "llm-nrm"):
            made = (nrmjax.simulate(30, 2000, kind=kind, model=model, seed=s) for s in range(3))
            found = [np.corrcoef(x.truth.theta, measures(x.responses))[0, 1:] for x in made]
            row(kind, model, *np.mean(found, 0).tolist())


if __name__ == "__main__":
    beside_accuracy = reversals, mending, other_questions, paired
    run_parts(relatives, equal, *beside_accuracy, errors, mixed, prediction, simulations)
