"""The paper's claims, judged on one study's files by the rules in docs/evidence/claims.md."""

import pandas as pd

from nrmjax.studies import rows

YES, NO, UNKNOWN = "holds", "does not hold", "cannot be told"


def verdict(yes, no):
    return YES if yes else NO if no else UNKNOWN


def judge(folder, recipe):
    """Each claim's verdict for the LLM-NRM under one recipe."""
    ours = next(row.label for row in rows.RECIPES if row.variant == recipe)

    def read(name):
        return pd.read_csv(folder / f"{name}.csv")

    def rivals(labels):
        """Other models. The 2PL with priors is a rival of the default alone."""
        related = ("LLM-NRM", "…", "Default", "Accuracy")
        return [
            label
            for label in labels
            if not label.startswith(related)
            and (recipe != "paper" or label != rows.PRIOR_TWO_PL.label)
        ]

    def wins(metric, pick):
        table = read("table1-folds").pivot(index="fold", columns="model", values=metric)
        lead = table[pick(table.columns)].rsub(table[ours], axis=0)
        lead = lead if metric.endswith("accuracy") else -lead
        return verdict((lead > 0).all(axis=None), (lead < 0).all().any())

    found = {
        "Table 1: lowest option log-loss": wins("option_log_loss", rivals),
        "Table 1: highest option accuracy": wins("option_accuracy", rivals),
        "Table 1: highest binary accuracy": wins("binary_accuracy", rivals),
    }
    if recipe == "paper":
        found["Table 1: each addition lowers log-loss"] = wins(
            "option_log_loss", lambda labels: [x for x in labels if x.startswith("…")]
        )

    arena = UNKNOWN
    if (folder / "table2.csv").exists():
        gap = read("table2").set_index("measurement").loc[ours]
        if gap["n_llms"] >= 20:
            arena = verdict(gap["difference_low"] > 0, gap["difference_high"] < 0.920 - 0.866)
    found["Table 2: 0.054 closer to Arena than accuracy"] = arena

    gain = read("figure2a").query("recipe == @recipe and benchmark == 'All items'")["gain"].item()
    found["Figure 2a: distractors double the information"] = verdict(gain >= 1, True)

    wrong = read("table3").query("recipe == @recipe and scenario == 'Incorrect-only'")
    recovered = round(wrong["spearman_pooled"].item(), 2) >= 0.94
    found["Table 3: wrong answers alone give 0.94"] = verdict(recovered, True)

    short = read("figure3a").query("model == @ours and n_items == 41")
    below = ((0.85 - short["tau"]) / short["tau_se"]).item()
    found["Figure 3a: 41 items give τ = 0.85"] = verdict(below <= 1, below > 2)

    loss = read("figure3b").pivot(index="n_llms", columns="model", values="log_loss")
    best = loss[ours] < loss[rivals(loss.columns)].min(axis=1)
    found["Figure 3b: best from 5 LLMs"] = verdict(best[5], True)
    found["Figure 3b: best from any number"] = verdict(best.all(), True)
    return found
