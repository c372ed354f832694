"""Table 3 and Figure 3: what a calibrated bank says of LLMs that it has not seen."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from nrmjax.data.credit import marks
from nrmjax.fitting.placing import Seen
from nrmjax.studies import figures, rows
from nrmjax.studies.cross_validation import binary_log_loss
from nrmjax.studies.frozen import Frozen, Nominal
from nrmjax.studies.information import check_distractors
from nrmjax.studies.output import Output, plus_minus
from nrmjax.studies.run import sample_items
from nrmjax.studies.study import Study, Unsupported

TEST_SIZES = (5, 10, 20, 41, 100, 200, 500)
FLEET_SIZES = (5, 10, 20, 40, 80)
CALIBRATION_ITEMS = 2000
_MIN_LLMS = 10
_RANDOM_TESTS = 20
_SCENARIOS: dict[str, Seen] = {
    "Binary-only": "correctness",
    "Incorrect-only": "wrong",
    "Full response": "full",
}


def _folds(study: Study) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each fold's name, its training LLMs in random order, and its held-out LLMs."""
    active = np.flatnonzero(study.data.answered.any(1))
    if len(active) < _MIN_LLMS:
        raise Unsupported(f"Holding out LLMs needs {_MIN_LLMS} of them; there are {len(active)}.")
    rng = np.random.default_rng(study.seed)
    folds = np.array_split(rng.permutation(active), study.folds)
    for n in study.fold_numbers:
        yield f"llms-{n + 1}", rng.permutation(np.setdiff1d(active, folds[n])), folds[n]


@dataclasses.dataclass(frozen=True)
class _Trial:
    """One row's bank in one fold, and the LLMs that were held out of it."""

    study: Study
    part: str
    row: rows.Method
    bank: Frozen
    held: np.ndarray

    def theta(self, items: np.ndarray, seen: Seen = "full") -> Float[np.ndarray, " held"]:
        """On a scale that all folds share: that of the training LLMs' accuracies."""
        fleet, theta = self.bank.fit, self.bank.traits(items, seen)[:, 0]
        accuracy = fleet.responses.accuracy
        standard = (theta - fleet.theta.mean()) / max(fleet.theta.std(), 1e-9)
        return accuracy.mean() + accuracy.std() * standard

    def on_whole_bank(self, seen: Seen = "full") -> Float[np.ndarray, " held"]:
        name, items = f"{self.row.name}-{seen}-placed", np.arange(self.bank.new.n_items)
        return self.study.kept(self.part, name, lambda: self.theta(items, seen))


def _trials(study: Study, wanted: Sequence[rows.Method]) -> Iterator[_Trial]:
    for part, train, held in _folds(study):
        fleet, new = (study.data.subset(llms=llms) for llms in (np.sort(train), held))
        for row, fit in study.fits(wanted, part, fleet).items():
            yield _Trial(study, part, row, Frozen.of(fit, new), held)


def _correlations(x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    if len(x) < 3 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return {"pearson": np.nan, "spearman": np.nan}
    pair = pd.DataFrame({"x": x, "y": y})
    return {how: pair.corr(how).to_numpy()[0, 1] for how in ("pearson", "spearman")}


def table_3(study: Study) -> Output:
    check_distractors(study.data)
    records = []
    by_row: dict[rows.Method, list[pd.DataFrame]] = {}
    for trial in _trials(study, rows.RECIPES):
        scores = {name: trial.on_whole_bank(seen) for name, seen in _SCENARIOS.items()}
        scores["reference"] = study.whole([trial.row])[trial.row].theta[trial.held]
        by_row.setdefault(trial.row, []).append(pd.DataFrame(scores))
    for row, parts in by_row.items():
        for name in _SCENARIOS:
            *each, pooled = (
                _correlations(part[name].to_numpy(), part["reference"].to_numpy())
                for part in (*parts, pd.concat(parts))
            )
            folds = pd.DataFrame(each)
            records.append(
                {"recipe": row.variant, "scenario": name, **folds.mean().to_dict()}
                | folds.std().add_suffix("_sd").to_dict()
                | {f"{how}_pooled": value for how, value in pooled.items()}
            )
    shown = pd.DataFrame(
        {
            "Scenario": f"{r['scenario']}, {r['recipe']} recipe",
            "Pearson": plus_minus(r["pearson"], r["pearson_sd"]),
            "Spearman": plus_minus(r["spearman"], r["spearman_sd"]),
            "Pearson, pooled": plus_minus(r["pearson_pooled"], np.nan),
            "Spearman, pooled": plus_minus(r["spearman_pooled"], np.nan),
        }
        for r in records
    )
    caption = (
        "Correlation of held-out LLMs' θ, on frozen items, with their θ in the fit of the whole "
        f"fleet: mean ± sd over {len(study.fold_numbers)} folds of LLMs, and with the folds "
        "pooled, which is steadier on a small fleet."
    )
    return Output(caption, shown, {"table3": pd.DataFrame(records)})


def kendall(x: Float[np.ndarray, " llms"], y: Float[np.ndarray, " llms"]) -> tuple[float, float]:
    """Kendall's τ, with a tie counting as 0, and its standard error over the LLMs."""
    each = (np.sign(x[:, None] - x) * np.sign(y[:, None] - y)).sum(1) / (len(x) - 1)
    return each.mean(), 2 * each.std(ddof=1) / np.sqrt(len(x))


def figure_3a(study: Study) -> Output:
    data = study.data
    if not (sizes := [size for size in TEST_SIZES if 2 * size <= data.n_items]):
        raise Unsupported(f"A short test needs a bank of {2 * TEST_SIZES[0]} items or more.")
    # By label and size: for each fold, the short test's θ, the whole bank's, and the accuracy.
    found: dict[tuple[str, int], list[np.ndarray]] = {}
    for trial in _trials(study, rows.COMPETITORS):
        bank, whole = trial.bank, trial.on_whole_bank()
        order = np.argsort(-bank.information())
        tests = {(trial.row.label, size): order[:size] for size in sizes}
        if trial.row == rows.DEFAULT and isinstance(bank, Nominal):
            tests |= {(rows.GREEDY, size): bank.bank.choose("ranking", size) for size in sizes}
        for name, items in tests.items():
            scores = np.stack([trial.theta(items), whole, bank.new.accuracy])
            found.setdefault(name, []).append(scores)
    records = [{"model": m, "n_items": n} | _agreement(folds) for (m, n), folds in found.items()]
    records += [{"model": rows.RANDOM, "n_items": n} | _at_random(study, n) for n in sizes]
    table = pd.DataFrame(records)
    caption = (
        "Kendall's τ between held-out LLMs' θ from the most informative items and the same model's "
        "θ from the whole bank, with the folds pooled. Bands are ± 1 standard error over LLMs. The "
        "CSV file also has τ within folds, and τ against whole-bank accuracy."
    )
    labels = "Items asked", "Kendall's τ with the whole bank"
    picture = figures.curves(table, "n_items", "tau", "tau_se", labels)
    shown = _wide(table, "n_items", "tau", "{} items", 2)
    return Output(caption, shown, {"figure3a": table}, {"figure3a": picture})


def _at_random(study: Study, size: int) -> dict[str, float]:
    """Plain accuracy on random items, averaged over several such tests."""
    data, each = study.data, []
    for seed in np.random.default_rng(study.seed).integers(2**32, size=_RANDOM_TESTS):
        short = data.subset(items=sample_items(data, size, seed)).accuracy
        scores = np.stack([np.nan_to_num(short, nan=0.5), data.accuracy, data.accuracy])
        each.append(_agreement([scores[:, held] for *_, held in _folds(study)]))
    return {name: np.mean([test[name] for test in each], dtype=float) for name in each[0]}


def _agreement(folds: list[np.ndarray]) -> dict[str, float]:
    short, whole, accuracy = np.hstack(folds)
    within = pd.Series([kendall(fold[0], fold[1])[0] for fold in folds])
    values = (*kendall(short, whole), within.mean(), within.std(), kendall(short, accuracy)[0])
    names = ("tau", "tau_se", "tau_folds", "tau_folds_sd", "tau_accuracy")
    return dict(zip(names, np.array(values, float).tolist(), strict=True))


def figure_3b(study: Study) -> Output:
    folds = list(_folds(study))
    data = study.data.subset(items=sample_items(study.data, CALIBRATION_ITEMS, study.seed))
    if data.n_items < 20:
        raise Unsupported("It needs 20 items or more: half to score on, and half to predict.")
    most = min(len(train) for _, train, _ in folds)
    sizes = [*(size for size in FLEET_SIZES if size < 0.8 * most), most]
    asked, rest = np.array_split(np.random.default_rng(study.seed).permutation(data.n_items), 2)
    records = []
    for part, train, held in folds:
        new = data.subset(llms=held)
        right, seen = marks(new, items=rest)
        for size in sizes if seen.any() else ():
            fleet = data.subset(llms=np.sort(train[:size]))
            fits = study.fits(rows.COMPETITORS, f"{part}-fleet-{size}", fleet)
            for row, fit in fits.items():
                bank = Frozen.of(fit, new)
                p = bank.right(bank.traits(asked), rest)
                loss = binary_log_loss(right, p, 1 - p)[seen].mean()
                records.append({"model": row.label, "n_llms": size, "log_loss": loss})
    groups = pd.DataFrame(records).groupby(["model", "n_llms"], sort=False)["log_loss"]
    table = groups.agg(log_loss="mean", log_loss_sd="std").reset_index()
    caption = (
        f"Log-loss of right or wrong for held-out LLMs, after calibrating {data.n_items:,} items "
        "on a few random LLMs. Each held-out LLM is scored on half the items and predicted on the "
        f"other half. Bands are ± 1 sd over {len(folds)} folds."
    )
    labels = "LLMs used to calibrate", "Held-out log-loss"
    picture = figures.curves(table, "n_llms", "log_loss", "log_loss_sd", labels, log=True)
    shown = _wide(table, "n_llms", "log_loss", "{} LLMs", 3)
    return Output(caption, shown, {"figure3b": table}, {"figure3b": picture})


def _wide(table: pd.DataFrame, size: str, value: str, heading: str, digits: int) -> pd.DataFrame:
    wide = table.pivot(index="model", columns=size, values=value).loc[table["model"].unique()]
    wide = wide.map(lambda x: plus_minus(x, np.nan, digits)).rename(columns=heading.format)
    return wide.rename_axis(index="Model", columns=None).reset_index()
