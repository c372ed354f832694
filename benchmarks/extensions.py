"""Top-k responses and several abilities. See docs/evidence/fit.md.

python -m benchmarks.extensions [PART ...]
"""

import types

import numpy as np
from scipy.stats import spearmanr

import nrmjax
from benchmarks.common import fixed_split, header, load, log_loss, rms, row, run_parts
from nrmjax.fitting.abilities.offsets import fit_offsets
from nrmjax.fitting.default import fit_default
from nrmjax.fitting.mode import MAX_STEPS, TOLERANCE
from nrmjax.fitting.pilot import default_tether
from nrmjax.model.base import Design
from nrmjax.model.llm_nrm import Switches
from nrmjax.model.observation import ObservationRule


def top_k(data, cut, top, leak):
    """Three readings of what an API reports. `leak` is the mass on a token that is no option."""
    tokens = np.concatenate([data.probs * (1 - leak[..., None]), leak[..., None]], -1)
    place = np.argsort(np.argsort(-tokens, -1), -1)
    listed = (place < top) | ~cut[:, None, None]
    hidden, reported = ~listed[..., :-1], (tokens * listed)[..., :-1]
    lost = reported.sum(-1) == 0  # the list held no option
    reported[lost] = np.nan
    rest = np.maximum(1 - (tokens * listed).sum(-1, keepdims=True), 0)
    even = reported + hidden * rest / np.maximum(hidden.sum(-1, keepdims=True), 1)
    bound = np.minimum(
        np.where(listed, tokens, 1).min(-1), rest[..., 0] / np.maximum(hidden.sum(-1), 1)
    )
    censored = {"unreported": hidden, "letter_mass": reported.sum(-1), "bound": bound}
    return [
        nrmjax.Responses.from_arrays(probs=probs, key=data.key, n_options=data.n_options, **more)
        for probs, more in ((reported, censored), (reported, {}), (even, {}))
    ]


def censoring():
    real = load("uncertainty-bench").subset(items=slice(0, None, 5))
    rules = ("one set", "zero", "even")
    header("Responses", "Listed", *(f"{what}: {rule}" for what in ("θ", "log s") for rule in rules))
    for name, data, cases in (
        ("uncertainty-bench", real, ((3, 0), (2, 0), (1, 0), (3, 1))),
        ("its MMLU part", real.subset(items=real.benchmark == "mmlu"), ((3, 0), (2, 0))),
        ("simulated", nrmjax.simulate(25, 5000, n_options=6).responses, ((3, 0), (2, 0))),
    ):
        whole, cut = nrmjax.fit(data), np.argsort(np.argsort(data.accuracy)) % 2 == 1
        leak = np.random.default_rng(0).beta(2, 8, data.choice.shape).astype(np.float32)
        for top, leaks in cases:
            fits = [nrmjax.fit(x) for x in top_k(data, cut, top, leaks * leak)]
            theta = [rms((fit.theta - whole.theta)[cut]) for fit in fits]
            sharp = [rms(np.log(fit.model.sharpness / whole.model.sharpness)[cut]) for fit in fits]
            row(name, f"top {top}" + ", with a stray token" * leaks, *theta, *sharp)


def simulated_abilities():
    header(
        "Responses",
        "True spread",
        "Learned spread",
        "Correlation",
        "Held-out log-loss",
        "One ability",
    )
    for kind, size in (("probs", 2000), ("choice", 8000)):
        for spread in (0.3, 0.0):
            simulation = nrmjax.simulate(40, size, kind=kind, offset_sd=spread)
            data = simulation.responses
            train, test = fixed_split(data)
            one = nrmjax.fit(train)
            fit = nrmjax.fit(train, abilities="benchmark", start=one)
            r = "-"
            if spread:
                r = np.corrcoef(fit.abilities().offset, simulation.truth.offsets.ravel())[0, 1]
            losses = [f"{log_loss(x, data, test):.4f}" for x in (fit, one)]
            row(
                f"40 × {size:,}, {kind}",
                spread,
                fit.settings["abilities"]["spread"]["theta"],
                r,
                *losses,
            )


def real_abilities():
    header("Set", "Offsets for", "Log-loss", "Change", "Least Spearman with a benchmark's accuracy")
    for name in ("uncertainty-bench", "mmlu-pro"):
        data = load(name)
        (train, test), group = fixed_split(data), np.unique(data.benchmark, return_inverse=True)[1]
        tether, losses = default_tether(train, ObservationRule()), []
        base = fit_default(train, ObservationRule(), Switches(), tether=tether)
        accuracy = [train.subset(items=group == g).accuracy for g in range(group.max() + 1)]
        for label, traits in (
            ("nothing", ()),
            ("ability alone", ("theta",)),
            ("ability, sharpness and position bias", ("theta", "sharpness", "position_bias")),
        ):
            how = {"tolerance": TOLERANCE, "max_steps": MAX_STEPS, "traits": traits}
            values = fit_offsets(train, ObservationRule(), base, group, **how).estimate.parameters
            model = nrmjax.LLMNRM.from_parameters(Design.of(data, group), values, base.epsilon)
            losses.append(log_loss(types.SimpleNamespace(model=model), data, test))
            pairs = zip(values["theta"] + values["offsets"].T, accuracy, strict=True)
            least = min(spearmanr(*pair, nan_policy="omit").statistic for pair in pairs)
            row(
                name, label, f"{losses[-1]:.4f}", f"{losses[-1] / losses[0] - 1:+.2%}", float(least)
            )


def honest_abilities(splits=2):
    header("Set", "Split-half z of abilities", "Of offsets")
    for name in ("uncertainty-bench", "mmlu-pro"):
        data, rng, z = load(name), np.random.default_rng(0), []
        for _ in range(splits):
            halves = np.array_split(rng.permutation(data.n_items), 2)
            fits = [nrmjax.fit(data.subset(items=x), abilities="benchmark") for x in halves]
            assert all(fit.converged for fit in fits)
            a, b = (fit.abilities() for fit in fits)
            z.append(
                [
                    (a[x] - b[x]) / np.hypot(a[f"{x}_se"], b[f"{x}_se"])
                    for x in ("ability", "offset")
                ]
            )
        row(name, *map(rms, np.swapaxes(z, 0, 1)))


if __name__ == "__main__":
    run_parts(censoring, simulated_abilities, real_abilities, honest_abilities)
