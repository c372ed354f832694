"""Do the draws serve ArviZ and NumPyro, the curves a reader, and the intervals a ragged fleet?

python -m benchmarks.posterior.uses [compare] [curves] [ragged]
"""

import functools

import arviz as az
import jax
import numpy as np
from numpyro.infer import Predictive

import nrmjax
from benchmarks.common import header, row, run_parts
from benchmarks.ranking import sample
from tests import designs


def compare():
    """Log-losses are per answer, against the whole vector."""
    data, how = sample("uncertainty-bench", 100), {"chains": 2, "draws": 300, "gate": False}
    header("Recipe", "Model", "ω", "az.compare", "LOO", "Cross-validation", "Predictive")
    for recipe in ("default", "paper"):
        runs = {
            model: nrmjax.sample(data, recipe=recipe, model=model, log_likelihood=True, **how)
            for model in ("llm-nrm", "bock")
        }
        table = az.compare(runs).rename(columns={"elpd_loo": "elpd"})
        for name, run in runs.items():
            summary = nrmjax.posterior_summary(run)
            settings = {"recipe": recipe, "model": name, "gate": False, "observe": False}
            model = functools.partial(nrmjax.numpyro_model, data, **settings)
            answers = Predictive(model, summary.get_samples(200))(jax.random.key(0))["choice"]
            accuracy = (np.asarray(answers) == data.key).mean((0, 1))
            row(
                recipe,
                name,
                f"{summary.probability_weight:.1f}",
                1 + list(table.index).index(name),
                float(-table["elpd"][name] / data.choice.size),
                float(nrmjax.cross_validate(data, name)["cross_entropy"].mean()),
                float(np.corrcoef(accuracy, data.correct.mean(0))[0, 1]),
            )


def curves():
    data = sample("uncertainty-bench", 400)
    header("Recipe", "Top curve as predicted", "Key on top", "Difficulty against accuracy")
    for recipe in ("paper", "default"):
        fit = nrmjax.fit(data, recipe=recipe)
        top = np.asarray(fit.model.curves(np.quantile(fit.theta, 0.75)))[0].argmax(1)
        predicted = fit.predict()[fit.theta >= np.median(fit.theta)].mean(0).argmax(1)
        rho = fit.items()[["difficulty", "accuracy"]].corr("spearman").iloc[0, 1]
        row(
            recipe,
            f"{np.mean(top == predicted):.0%}",
            f"{np.mean(top == data.key):.0%}",
            f"{rho:.2f}",
        )


def ragged():
    """Differences between an LLM that took the easier items and one that did not, in logits."""
    header("Design", "95% intervals cover", "The raw draws'", "The easy group's gain")
    for design, link in (("blocks", 30), ("blocks", 3), ("chain", None), ("crashed", None)):
        found = []
        for seed in range(10):
            rng = np.random.default_rng(seed)
            bank = designs.simulated(rng, size=40, link=link)
            cut = designs.cut(bank, design, rng)
            fit = nrmjax.fit(cut.data)
            run = nrmjax.sample(fit, chains=1, warmup=40, draws=150, max_tree_depth=6)
            gaps = []
            for group in (run.posterior, run.raw_posterior):
                errors = group["theta"].values[0] * fit.prior.fleet.scale - bank.truth
                gaps.append(errors[:, cut.easy, None] - errors[:, None, ~cut.easy])
            ends = [np.quantile(x, [0.025, 0.975], axis=0) for x in gaps]
            found.append([*(np.mean((low < 0) & (high > 0)) for low, high in ends), gaps[0].mean()])
        adjusted, raw, gain = np.mean(found, 0)
        name = design + (f", {link} shared items" if link else "")
        row(name, f"{adjusted:.0%}", f"{raw:.0%}", f"{gain:+.2f}")


if __name__ == "__main__":
    run_parts(compare, curves, ragged)
