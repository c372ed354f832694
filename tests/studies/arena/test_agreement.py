import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from nrmjax import InputError, NrmjaxWarning, rank_agreement
from nrmjax.data.responses import load_archive
from nrmjax.studies.arena.measurements import over_items

NAMES = [f"llm-{j:02}" for j in range(20)]
rng = np.random.default_rng(0)
RATINGS = pd.Series(np.round(1200 + 10 * rng.normal(size=20)), NAMES)
SCORES = pd.DataFrame({c: RATINGS + s * rng.normal(size=20) for c, s in (("a", 4), ("b", 9))})


def agree(scores, ratings=RATINGS, **settings):
    return rank_agreement(scores, ratings, n_resamples=200, **settings)


@pytest.mark.slow
def test_figures_equal_a_scipy_bootstrap():
    picks = np.random.default_rng(5).integers(20, size=(200, 20))
    a, b = (
        np.array([stats.spearmanr(SCORES[c].values[p], RATINGS.values[p])[0] for p in picks])
        for c in "ab"
    )
    point = [stats.spearmanr(SCORES[c], RATINGS)[0] for c in "ab"]
    result = agree(SCORES.iloc[::-1], RATINGS.sample(frac=1, random_state=0), seed=5)
    np.testing.assert_allclose(result.spearman, point)
    np.testing.assert_allclose(result.sd, [a.std(ddof=1), b.std(ddof=1)])
    np.testing.assert_allclose(
        result.differences.iloc[0, 2:].to_numpy(float),
        [point[0] - point[1], (a - b).std(ddof=1), *np.quantile(a - b, [0.025, 0.975])],
    )
    np.testing.assert_allclose(result.replicates, np.transpose([a, b]))
    one = agree(SCORES["b"], seed=5)
    assert (one.spearman, one.sd, one.n) == pytest.approx((point[1], b.std(ddof=1), 20))


def test_a_leaderboard_gives_theta_and_accuracy_paired():
    board = pd.DataFrame({"model": NAMES, "rank": 1, "theta": SCORES["a"].values})
    result = agree(board.assign(accuracy=np.exp(board["theta"] / 1000)))
    assert result.differences.values.tolist() == [["theta", "accuracy", 0, 0, 0, 0]]
    result = agree(board.assign(theta_se=0.1, n_items=9, family="x", mine=SCORES["b"].values))
    assert result.table.index.tolist() == ["theta", "mine"]


def test_replicates_are_paired_row_by_row():
    rows = pd.DataFrame(draws(10).values[0], columns=NAMES)
    result = agree({"x": rows, "y": np.exp(rows.iloc[:, ::-1] / 1000), "fixed": SCORES["a"]})
    assert result.differences.values.tolist()[0] == ["x", "y", 0, 0, 0, 0]
    assert result.sd["x"] > result.sd["fixed"] == agree(SCORES["a"]).sd


@pytest.mark.slow
def test_resampling_the_items_gives_theta_and_accuracy_their_errors(choice_fit):
    fit = choice_fit[1]
    found, data = over_items(fit, 40, 0), fit.responses
    errors = np.sqrt(np.diag(fit.theta_covariance))
    assert np.median(found["theta"].std() / errors) == pytest.approx(1, 0.2)
    binomial = np.sqrt(data.accuracy * (1 - data.accuracy) / data.answered.sum(1))
    assert np.median(found["accuracy"].std() / binomial) == pytest.approx(1, 0.2)
    assert found["theta"].corrwith(found["accuracy"]).median() > 0.5
    ratings = pd.Series(fit.theta, data.models)
    assert (
        agree(fit, ratings).sd["theta"] < 1e-9 < agree(fit, ratings, item_resamples=16).sd["theta"]
    )
    with pytest.raises(InputError, match="needs a default fit"):
        agree(SCORES, item_resamples=20)


def draws(spread, shape=(2, 50)):
    values = SCORES["a"].values + spread * np.random.default_rng(1).normal(size=(*shape, 20))
    return xr.DataArray(values, dims=("chain", "draw", "llm"), coords={"llm": NAMES})


@pytest.mark.slow
def test_posterior_draws_add_their_uncertainty():
    point, theta = agree(SCORES["a"]), draws(10)
    result = agree(theta.transpose("llm", "draw", "chain"))
    expected = [stats.spearmanr(row, RATINGS)[0] for row in theta.values.reshape(-1, 20)]
    assert result.spearman == pytest.approx(np.mean(expected))
    assert result.sd > max(point.sd, np.std(expected))
    assert agree(draws(1e-9)).sd == pytest.approx(point.sd)
    tree = xr.DataTree.from_dict({"posterior": theta.to_dataset(name="theta")})
    assert agree(tree).sd == result.sd
    tree["constant_data"] = xr.Dataset({"accuracy": ("llm", SCORES["b"])}, {"llm": NAMES})
    assert agree(tree).sd == result.sd
    assert agree(tree).differences["difference"][0] == result.spearman - agree(SCORES["b"]).spearman


def test_mirrored_chains_are_named():
    theta = draws(1) - 1200
    theta[1] *= -1
    with pytest.warns(NrmjaxWarning, match="have not mixed"):
        agree(theta)


def test_missing_scores_and_shared_matches_are_named():
    scores = SCORES.copy()
    scores.loc["llm-03", "b"] = np.nan
    with pytest.warns(NrmjaxWarning, match="'llm-03'"):
        assert agree(scores).n == 19
    with pytest.warns(NrmjaxWarning, match="Several LLMs are matched to 'llm-01'"):
        result = agree(SCORES, names={"llm-00": "llm-01"})
    assert result.matches["rating"][0] == RATINGS["llm-01"]


@pytest.mark.parametrize(
    ("scores", "ratings", "message"),
    [
        (SCORES.rename(lambda name: name + "x"), RATINGS, "Only 0 of 20.*llm-00x → llm-00"),
        (SCORES[:7], RATINGS, "Only 7 of 7"),
        (SCORES.assign(b=1), RATINGS, "same b"),
        (SCORES.assign(b="high"), RATINGS, "must hold numbers"),
        (pd.concat([SCORES, SCORES[:1]]), RATINGS, "appear twice"),
        (SCORES, pd.concat([RATINGS, RATINGS[:1] + 1]), "more than once"),
        (SCORES.values, RATINGS, "scores must be"),
        (SCORES, RATINGS.values, "ratings must be"),
        (draws(1).isel(chain=0), RATINGS, "dims chain, draw and llm"),
    ],
)
def test_refusals(scores, ratings, message):
    with pytest.raises(InputError, match=message):
        agree(scores, ratings)


@pytest.mark.parametrize(("name", "n"), [("farel", 59), ("mmlu-redux", 20), ("mmlu-pro", 15)])
def test_real_accuracy_against_a_pandas_join(shared, name, n):
    data = load_archive(shared / f"data/{name}.npz")
    accuracy = pd.Series(data.accuracy, data.models)
    table, names = shared / "data/arena/2025-08-04.csv", shared / f"data/arena/names-{name}.csv"
    pairs = pd.read_csv(names)
    rating = pd.read_csv(table).set_index("model")["rating"][pairs["arena_model"]]
    result = agree(accuracy, table, names=names)
    assert result.n == n
    assert result.spearman == pytest.approx(stats.spearmanr(accuracy[pairs["model"]], rating)[0])
