"""Tables 1 and 2: held-out prediction, and agreement with Arena ratings."""

import functools

import numpy as np
import pandas as pd

from nrmjax.errors import InputError
from nrmjax.studies import rows
from nrmjax.studies.arena.agreement import rank_agreement
from nrmjax.studies.cross_validation import cell_folds, held_out_metrics
from nrmjax.studies.output import Output, plus_minus
from nrmjax.studies.study import Study, Unsupported

_HEADINGS = {
    "binary_accuracy": "Binary Acc ↑",
    "binary_log_loss": "Binary LL ↓",
    "brier": "Brier ↓",
    "option_accuracy": "Option Acc ↑",
    "option_log_loss": "Option LL ↓",
    "cross_entropy": "Cross-entropy ↓",
}
_ACCURACY = "Accuracy"


def table_1(study: Study) -> Output:
    data, records = study.data, []
    fold_of = cell_folds(data, study.folds, study.seed)
    for fold in study.fold_numbers:
        test = fold_of == fold
        train = data.subset(cells=~test)
        for row, fit in study.fits(rows.TABLE, f"cells-{fold + 1}", train).items():
            about = {"model": row.label, "type": row.kind, "recipe": row.variant, "fold": fold + 1}
            records.append(about | held_out_metrics(fit.model, data, test))
    folds = pd.DataFrame(records)
    metrics = [name for name in _HEADINGS if name in folds]
    groups = folds.groupby(["model", "type", "recipe"], sort=False)[metrics]
    means, sds = pd.DataFrame(groups.mean()), pd.DataFrame(groups.std())
    table = means.join(sds.add_suffix("_sd")).reset_index()
    shown = pd.DataFrame({"Model": table["model"], "Type": table["type"]})
    for name in metrics:
        pairs = zip(table[name], table[f"{name}_sd"], strict=True)
        shown[_HEADINGS[name]] = [plus_minus(mean, sd, 4) for mean, sd in pairs]
    caption = (
        f"Mean ± sd over {len(study.fold_numbers)} of {study.folds} folds of cells. Acc is top-1 "
        "accuracy and LL is log-loss, both against the LLM's top option. The rows with priors, and "
        "the default, run to convergence; the others take Adam's 2,500 steps at 0.05."
    )
    if data.probs is None:
        caption += " These responses are choices, so the soft and hard NRM are the same fit."
    else:
        caption += " The cross-entropy is against the whole probability vector."
    return Output(caption, shown, {"table1": table, "table1-folds": folds})


def table_2(study: Study) -> Output:
    if study.ratings is None:
        raise Unsupported("It needs Arena ratings. Give them with --arena.")
    data = study.data
    scores = pd.DataFrame({_ACCURACY: data.accuracy}, index=data.models)
    agree = functools.partial(rank_agreement, ratings=study.ratings, names=study.names)
    try:
        rated = agree(scores, n_resamples=100).matches["model"]  # before the long fits
    except InputError as error:
        raise Unsupported(str(error)) from None
    for row, fit in study.whole(rows.TABLE).items():
        scores[row.label] = fit.theta
    found = agree(scores.loc[:, scores.loc[rated].nunique() > 1], seed=study.seed)
    gaps = found.differences[found.differences["a"] == _ACCURACY].set_index("b")
    table = found.table.reindex(scores.columns).assign(  # 0 − x, since −x would print as -0.000
        difference=0 - gaps["difference"],
        difference_sd=gaps["sd"],
        difference_low=0 - gaps["high"],
        difference_high=0 - gaps["low"],
        n_llms=found.n,
    )
    table = table.rename_axis("measurement").reset_index()
    records = table.to_dict("records")
    shown = pd.DataFrame(
        {
            "Measurement": table["measurement"],
            "Spearman": [plus_minus(r["spearman"], r["sd"]) for r in records],
            "Less accuracy's [95% interval]": [
                "–"
                if np.isnan(r["difference"])
                else "{difference:+.3f} [{difference_low:+.3f}, {difference_high:+.3f}]".format(**r)
                for r in records
            ],
        }
    )
    caption = (
        f"Spearman's correlation of each θ with the ratings of {found.n} matched LLMs, ± its "
        "bootstrap sd. The differences from accuracy are paired: all rows share the resamples."
    )
    abilities = scores.rename_axis("model").reset_index()
    return Output(caption, shown, {"table2": table, "table2-abilities": abilities})
