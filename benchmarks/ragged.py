"""Is θ right when LLMs answered different items? See docs/evidence/ragged.md.

python -m benchmarks.ragged [designs] [equal] [unlinked] [habits]

Each design has 40 simulated fleets, and 40 that are cut from the four real sets in equal shares.
NRMJAX_FLEETS changes that number, NRMJAX_SEED draws others, and NRMJAX_DESIGNS keeps some designs.
"""

import dataclasses
import functools
import os

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import kendalltau

import nrmjax
from benchmarks.common import SETS, header, load, row, run_parts
from tests import designs as made

FLEETS = int(os.environ.get("NRMJAX_FLEETS", 40))
SEED = int(os.environ.get("NRMJAX_SEED", 0))
SIZES = dict(zip(SETS, (50, 100, 200, 200), strict=True))  # items of a subject
LINKED = {f"blocks, {n} shared": ("blocks", n) for n in (1, 5, 30, 300)}
LINKED |= {
    x: (x, None) for x in ("chain", "staircase", "crashed", "limited", "halves", "rectangle")
}
UNLINKED = {x: (x, None) for x in ("sparse", "all failed", "most failed")}
_load = functools.cache(load)


def real(name, rng, link):
    """24 LLMs on items drawn from nine subjects. The truth is their ability on all such items."""
    data = _load(name)
    llms = rng.permutation(np.flatnonzero(data.answered.mean(1) > 0.8))[:24]
    right, names = data.credit[llms], np.unique(data.benchmark)
    names = np.resize(rng.permutation(names)[: made.SUBJECTS], made.SUBJECTS)
    names = sorted(names, key=lambda x: -right[:, data.benchmark == x].mean())
    pools = [rng.permutation(np.flatnonzero(data.benchmark == x))[:400] for x in names]
    subject = made.subjects_of(SIZES[name], link)
    sizes = np.bincount(subject)
    items = np.concatenate([rng.choice(pool, n) for pool, n in zip(pools, sizes, strict=True)])
    weight = np.concatenate(
        [np.full(len(x), n / len(x)) for x, n in zip(pools, sizes, strict=True)]
    )
    part = data.subset(llms=llms, items=items)
    choice = np.where(part.choice == -1, -2, part.choice)  # these sets' gaps are unparsed answers
    part = dataclasses.replace(part, choice=choice, items=np.arange(len(items)).astype(str))
    return made.Bank(part, subject, _ability(right[:, np.concatenate(pools)], weight))


def _ability(right, weight):
    """Joint maximum likelihood on complete answers, with the usual correction of its scale."""
    right = np.clip(right, 1e-3, 1 - 1e-3)
    t, b = np.zeros(len(right)), logit(right.mean(0))
    for _ in range(40):
        p = expit(t[:, None] + b)
        t += np.clip((right - p) @ weight / (p * (1 - p) @ weight), -1, 1)
        p = expit(t[:, None] + b)
        b += np.clip((right - p).sum(0) / (p * (1 - p)).sum(0), -1, 1)
    return (t - t.mean()) * (1 - 1 / len(t))


def _standard(x):
    return (x - x.mean()) / x.std()


def _tau(x, y):
    return kendalltau(x, y).statistic


def judge(bank, cut, complete):
    """One fleet's figures. `complete` is the accuracy on all its items."""
    fit = nrmjax.fit(cut.data)
    unit, variance = fit.prior.fleet.scale, np.diag(fit.theta_covariance)
    error = np.sqrt(variance[:, None] + variance - 2 * fit.theta_covariance) * unit
    gap = (fit.theta[:, None] - fit.theta) * unit - (bank.truth[:, None] - bank.truth)
    across = cut.group[:, None] != cut.group
    board = fit.leaderboard().set_index("model").loc[cut.data.models]
    rank, shared = pd.Series(-bank.truth).rank().to_numpy(), (cut.data.choice != -1).all(0)
    found = {
        "covered": np.mean((np.abs(gap) < 1.96 * error)[across]),
        "wrong range": np.mean((rank < board.rank_low) | (rank > board.rank_high)),
        "expected": 100 * np.mean((board.expected_accuracy - complete)[cut.easy]),
    }
    if bank.truth.any():
        found["gain"] = np.mean((_standard(fit.theta) - _standard(_logits(bank)))[cut.easy])
        found["tau"] = _tau(fit.theta, complete)
        if shared.any():
            found["shared"] = np.nan_to_num(_tau(cut.data.credit[:, shared].mean(1), complete))
    return found


def _logits(bank):
    return _ability(bank.data.credit, np.ones(bank.data.n_items))


def fleets(source, design, link, named):
    """The mean figures of a design. A fleet that falls into unlinked groups is drawn again."""
    found, rng = [], np.random.default_rng([SEED, len(design), link or 0])
    while len(found) < (FLEETS / len(SETS) if source in SETS else FLEETS):
        if source in SETS:
            bank = real(source, rng, link)
        else:
            how = {"spread": 1.0 - ("equal" in source), "by_subject": 0.3 * ("subjects" in source)}
            bank = made.simulated(rng, link=link, **how)
        try:
            found.append(judge(bank, made.cut(bank, design, rng, named), bank.data.accuracy))
        except nrmjax.InputError as error:
            assert "share no item" in str(error)
    return pd.DataFrame(found).mean()


def _wanted(table):
    kept = os.environ.get("NRMJAX_DESIGNS", "").split(";")
    return [(label, *how) for label, how in table.items() if label in kept or kept == [""]]


def _table(table):
    header(
        *("Design", "Answers", "Easy group's gain, sd", "Its expected accuracy, points", "τ"),
        *("τ of shared items", "Covered: named", "unnamed", "Wrong rank ranges: named", "unnamed"),
    )
    for label, design, link in _wanted(table):
        for title, sources in (("real", SETS), ("simulated", ["simulated"])):
            named, bare = (
                pd.DataFrame([fleets(x, design, link, names) for x in sources]).mean()
                for names in (True, False)
            )
            shares = [f"{x[k]:.1%}" for k in ("covered", "wrong range") for x in (named, bare)]
            taus = [f"{named[k]:.2f}" if k in named else "" for k in ("tau", "shared")]
            row(label, title, f"{named.gain:+.2f}", f"{named.expected:+.1f}", *taus, *shares)


def designs():
    _table(LINKED)


def unlinked():
    """Designs whose links are too thin, or were chosen by the answers."""
    _table(UNLINKED)


def equal():
    """Pairs of equal LLMs, in different groups, that are called different."""
    header("Design", "Named", "Unnamed", "Differing by subject: named", "unnamed")
    for label, design, link in _wanted(LINKED):
        sources = ("equal", "equal, subjects")
        found = (fleets(x, design, link, named).covered for x in sources for named in (True, False))
        row(label, *(f"{1 - x:.1%}" for x in found))
    rng = np.random.default_rng(SEED)
    boards = [nrmjax.fit(made.lucky_passages(rng)).leaderboard() for _ in range(FLEETS)]
    apart = sum((board.rank_high - board.rank_low < 11).any() for board in boards)
    print(f"\nEqual fleets with luck by the passage: {apart} of {FLEETS} are told apart.")


def habits():
    """What a middling LLM gains, in sd, beyond its accuracy: by refusing, and by its epochs."""
    header("Set", "Refusals", "Refusals, if omitted", "One epoch", "Eight epochs")
    for name in SETS:
        found, rng = [], np.random.default_rng(SEED)
        for _ in range(FLEETS // len(SETS)):
            data = real(name, rng, None).data.as_choices()
            llm = np.argsort(data.accuracy)[data.n_llms // 2]
            refusing = made.with_refusals(data, llm, rng)
            cases = [(refusing, "wrong"), (refusing, "omit")]
            cases += [(made.with_repeats(data, llm, rng, n), "wrong") for n in (1, 8)]
            found.append([_excess(nrmjax.fit(x, unparsed=rule), x, llm) for x, rule in cases])
        row(name, *(f"{x:+.3f}" for x in np.mean(found, 0)))


def _excess(fit, data, llm):
    """Of its θ over that of an LLM with its accuracy."""
    by_accuracy = _ability(data.credit, np.ones(data.n_items))
    return (_standard(fit.theta) - _standard(by_accuracy))[llm]


if __name__ == "__main__":
    run_parts(designs, equal, unlinked, habits)
