"""Figures 1 and 2: what the identity of a wrong answer says about ability."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from nrmjax.auditing.measurement import ability_grid
from nrmjax.data.responses import LETTERS, WRONG, Responses
from nrmjax.model.information import item_information
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.studies import figures, rows
from nrmjax.studies.frozen import fleet_abilities
from nrmjax.studies.output import Output
from nrmjax.studies.study import Study, Unsupported

ALL = "All items"
_SHOWN = 20  # benchmarks on the page and in a bar chart; the CSV file has them all


def check_distractors(data: Responses) -> None:
    named = (data.choice >= 0) & ~data.correct & (data.n_options > 2)
    if named.sum() <= (data.choice == WRONG).sum():
        raise Unsupported(
            "It needs wrong answers that say which of several distractors was chosen."
        )


def _model(study: Study, row: rows.Method) -> LLMNRM:
    check_distractors(study.data)
    model = study.whole([row])[row].model
    assert isinstance(model, LLMNRM)
    return model


def _mean_information(model: LLMNRM) -> Float[np.ndarray, "2 items"]:
    return np.mean(item_information(model, fleet_abilities(model)), 1)


def _leading_distractors(model: LLMNRM) -> Int[np.ndarray, " items"]:
    """How many wrong options' curves are on top somewhere in the fleet's range of θ."""
    key, leads = model.design.key, np.zeros(model.slopes.shape, bool)
    for theta in np.linspace(np.min(model.theta), np.max(model.theta), 41):
        leads[np.arange(len(key)), np.asarray(model.curves(theta))[0].argmax(1)] = True
    return leads.sum(1) - leads[np.arange(len(key)), key]


def figure_1(study: Study) -> Output:
    data, default = study.data, _model(study, rows.DEFAULT)
    chosen = study.items or (_telling_item(default),)
    panels = [(row, fit, i) for i in chosen for row, fit in study.whole(rows.RECIPES).items()]
    curves, shown = [], []
    for row, fit, i in panels:
        model, theta = _model(study, row).of_items([i]), ability_grid(fit.theta)
        about = {"item": data.items[i], "benchmark": data.benchmark[i], "recipe": row.variant}
        binary, wrong = (x[:, 0] for x in item_information(model, theta))
        values = {"key": LETTERS[data.key[i]], "theta": theta, "binary": binary, "wrong": wrong}
        options = {
            f"p_{LETTERS[k]}": p for k, p in enumerate(np.array(model.curves(theta))[:, 0].T)
        }
        curves.append(pd.DataFrame(about | values | options))
        shown.append([*about.values(), *(f"{x:.3f}" for x in _mean_information(model)[:, 0])])
    caption = (
        "Each option's curve is the fleet's mean prediction with every θ set to that value, and "
        "the marks are what groups of LLMs chose. Beside it is Eq. 16's split of the information, "
        "which the table averages over the fleet."
    )
    if not study.items:
        caption += " This item was picked for its telling distractors; choose others with --item."
    headings = pd.Index(["Item", "Benchmark", "Recipe", "Right or wrong", "Distractor"])
    tables, pictures = {"figure1": pd.concat(curves)}, {"figure1": figures.item_curves(panels)}
    return Output(caption, pd.DataFrame(shown, columns=headings), tables, pictures)


def _telling_item(model: LLMNRM) -> int:
    """An item whose key rises, with both kinds of information and some leading distractors."""
    leading = np.minimum(_leading_distractors(model), 2)
    rises = ~np.isnan(model.tabled_difficulty())
    return int(np.argmax(rises * (1 + leading) * _mean_information(model).min(0)))


def _by_benchmark(study: Study, values: dict[rows.Method, dict[str, np.ndarray]]) -> pd.DataFrame:
    """Means of per-item values: for all items, then for each benchmark."""
    parts = []
    for row, columns in values.items():
        items = pd.DataFrame(columns)
        groups = items.groupby(study.data.benchmark)
        whole = pd.DataFrame({ALL: items.mean()}).T.assign(n_items=len(items))
        part = pd.concat([whole, pd.DataFrame(groups.mean()).assign(n_items=groups.size())])
        parts.append(part.rename_axis("benchmark").reset_index().assign(recipe=row.variant))
    return pd.concat(parts)  # the index counts from 0, all items, within each recipe


def _largest(table: pd.DataFrame) -> pd.DataFrame:
    sizes = table.loc[table["recipe"] == "default", "n_items"]
    return table.loc[table.index.isin(sizes.nlargest(_SHOWN + 1).index)]


def _side_by_side(table: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> pd.DataFrame:
    table = _largest(table)
    first = table.loc[table["recipe"] == "default"]
    shown = pd.DataFrame({"Benchmark": first["benchmark"], "Items": first["n_items"].map(str)})
    for recipe in (row.variant for row in reversed(rows.RECIPES)):
        part = table[table["recipe"] == recipe]
        for name, (heading, style) in columns.items():
            shown[f"{heading}, {recipe}"] = [format(x, style) for x in part[name]]
    return shown


def _only_largest(table: pd.DataFrame) -> str:
    return (
        f" The {_SHOWN} largest benchmarks are listed." if len(table) > len(_largest(table)) else ""
    )


def figure_2a(study: Study) -> Output:
    values = {}
    for row in rows.RECIPES:
        binary, wrong = _mean_information(_model(study, row))
        values[row] = {"binary": binary, "wrong": wrong}
    table = _by_benchmark(study, values)
    table["gain"] = table["wrong"] / table["binary"]
    columns = {"binary": ("Binary", ".3f"), "wrong": ("Wrong", ".3f"), "gain": ("Gain", "+.0%")}
    caption = (
        "Mean Fisher information per item in right or wrong, and what the distractor adds (Eq. "
        "16), averaged over the fleet's abilities. The paper's recipe has its own scale of θ, and "
        "nothing to stop it fitting noise in the slopes, so compare only the gains."
    )
    return Output(
        caption + _only_largest(table),
        _side_by_side(table, columns),
        {"figure2a": table},
        {"figure2a": figures.information_bars(_largest(table))},
    )


def figure_2b(study: Study) -> Output:
    counts = {
        row: {"informative_distractors": _leading_distractors(_model(study, row))}
        for row in rows.RECIPES
    }
    table = _by_benchmark(study, counts)
    caption = "Wrong options per item whose curve is on top at some θ within the fleet's range."
    if study.dates is None:
        caption += " Give --dates to plot them against each benchmark's date."
        picture = figures.distractor_bars(_largest(table))
    else:
        table["date"] = study.dates.reindex(table["benchmark"]).to_numpy()
        dated = table.dropna(subset="date")
        for recipe in (row.variant for row in reversed(rows.RECIPES)):
            part = dated.loc[dated["recipe"] == recipe]
            if min(part["date"].nunique(), part["informative_distractors"].nunique()) > 2:
                rho = part["date"].rank().corr(part["informative_distractors"].rank())
                caption += f" Spearman with {len(part)} dates, {recipe} recipe: {rho:+.2f}."
        picture = figures.distractors_by_date(dated)
    shown = _side_by_side(table, {"informative_distractors": ("Per item", ".2f")})
    return Output(caption + _only_largest(table), shown, {"figure2b": table}, {"figure2b": picture})
