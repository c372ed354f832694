"""Is the default fit predictive, converged and near the truth? See docs/evidence/fit.md.

python -m benchmarks.fitting [PART ...]
"""

import dataclasses
import functools

import jax
import numpy as np

import nrmjax
from benchmarks import common
from benchmarks.common import SETS, fixed_split, header, load, log_loss, rms, row, run_parts
from nrmjax.fitting.mode import TOLERANCE


def errors(fit):
    return np.sqrt(np.diag(fit.theta_covariance))


def predictive():
    header("Set", "Log-loss", "Gate forced open", "Paper's recipe")
    for name in SETS:
        data = load(name)
        train, test = fixed_split(data)
        settings = ({}, {"gate": True}, {"recipe": "paper"})
        losses = [f"{log_loss(nrmjax.fit(train, **how), data, test):.4f}" for how in settings]
        row(name, *losses)


def converged():
    header("Set", "Steps", "Tolerance ÷ 20", "Three random starts", "Reordered")
    for name in SETS:
        data, rng = load(name), np.random.default_rng(0)
        fit = nrmjax.fit(data)

        def moved(theta, fit=fit):
            return float(np.max(np.abs(theta - fit.theta) / errors(fit)))

        starts = []
        for _ in range(3):
            start = {
                "theta": rng.normal(size=data.n_llms),
                "sharpness": rng.lognormal(0, 0.3, data.n_llms),
                "position_bias": rng.normal(0, 0.3, (data.n_llms, data.n_options.max())),
            }
            starts.append(
                nrmjax.find_mode(dataclasses.replace(fit.model, **start), data, fit.prior)[0].theta
            )
        llms, items = rng.permutation(data.n_llms), rng.permutation(data.n_items)
        shuffled = nrmjax.fit(data.subset(llms=llms, items=items)).theta[np.argsort(llms)]
        tight = nrmjax.fit(data, tolerance=TOLERANCE / 20)
        assert fit.converged and tight.converged
        row(
            name,
            fit.settings["steps"],
            moved(tight.theta),
            max(map(moved, starts)),
            moved(shuffled),
        )


def bootstrap():
    """Forty vmapped resamples of up to 1,500 items: their sd over the fit's standard error."""
    header("Set", "Median", "Least", "Most")
    for name in (*SETS, "mlx-quant"):
        data, rng = load(name), np.random.default_rng(0)
        data = data.subset(items=np.sort(rng.permutation(data.n_items)[:1500]))
        fit, n = nrmjax.fit(data), data.n_items
        refit = jax.vmap(functools.partial(nrmjax.find_mode, fit.model, data, fit.prior))
        models, converged = refit(rng.multinomial(n, np.full(n, 1 / n), 40))
        assert converged.all()
        ratio = np.std(models.theta, 0, ddof=1) / errors(fit)
        row(name, *(f"{x:.2f}" for x in np.quantile(ratio, [0.5, 0, 1])))


def recovery():
    names = ("theta", "sharpness", "position_bias", "fallback", "slopes", "intercepts")
    header("Simulation", "θ", "s", "δ", "ρ", "a", "c", "w0, κ", "Error of θ", "Mean standard error")
    paper = {**common.PAPER_SIZE, "n_options": common.PAPER_OPTIONS}
    small = {"n_llms": 30, "n_items": 2000}
    for label, how in (
        ("189 × 31,554, probabilities", paper),
        ("30 × 2,000, probabilities", small),
        ("30 × 2,000, probabilities, no gate", {**small, "model": "no-gate"}),
        ("30 × 2,000, choices, no gate", {**small, "model": "no-gate", "kind": "choice"}),
        ("189 × 2,000, choices, no gate", {"n_llms": 189, "model": "no-gate", "kind": "choice"}),
    ):
        simulation = nrmjax.simulate(**how)
        fit = nrmjax.fit(simulation.responses)
        found, true = fit.model.parameters(), simulation.truth.parameters()
        cells = [
            np.corrcoef(found[n][true[n] != 0], true[n][true[n] != 0])[0, 1] if n in found else "-"
            for n in names
        ]
        gate = "shut"
        if "fallback" in found:
            gate = f"{found['gate_intercept']:.2f}, {found['gate_slope']:.2f}"
        row(label, *cells, gate, rms(fit.theta - true["theta"]), float(errors(fit).mean()))


if __name__ == "__main__":
    run_parts(predictive, converged, bootstrap, recovery)
