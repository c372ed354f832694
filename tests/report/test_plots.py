import dataclasses
import io
import subprocess
import sys
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import softmax

import nrmjax
from nrmjax.model.information import item_information

pytestmark = pytest.mark.filterwarnings("ignore:constrained_layout")


def draw(plot, *args, **how):
    """The axes, and the figure as SVG whose text is text."""
    ax, stream = Figure().subplots(), io.StringIO()
    assert plot(*args, ax=ax, **how) is ax
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(stream, format="svg")
    return ax, stream.getvalue()


def test_dollar_signs_stay_text(odd_fit, odd):
    for plot, args in (
        (nrmjax.plot_leaderboard, ()),
        (nrmjax.plot_benchmarks, ()),
        (nrmjax.plot_profile, (odd[1],)),
        (nrmjax.plot_item, (f"id1 {odd[1]}",)),
    ):
        assert f"{odd[1]}</text>" in draw(plot, odd_fit, *args)[1]


def test_plots_show_the_fits_numbers(choice_fit):
    fit = choice_fit[1]
    board = fit.leaderboard()
    ax = draw(nrmjax.plot_leaderboard, fit)[0]
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends, board[["theta_low", "theta_high"]])
    points = draw(nrmjax.plot_accuracy, fit)[0].lines[0].get_xydata()
    np.testing.assert_allclose(points, board[["accuracy", "theta"]] * [100, 1])
    total, binary = draw(nrmjax.plot_information, fit)[0].lines[:2]
    assert (total.get_ydata() > binary.get_ydata()).all()
    own = draw(nrmjax.plot_information, fit, "item-5")[0].lines[1]
    np.testing.assert_allclose(
        own.get_ydata(), item_information(fit.model, own.get_xdata())[0][:, 5]
    )

    lines, item = draw(nrmjax.plot_item, fit, "item-5")[0].lines, fit.items().iloc[5]
    a, c = (item[[f"{prefix}_{k}" for k in "ABCD"]].to_numpy(float) for prefix in "ac")
    llms = fit.llms()
    logits = lines[0].get_xdata()[:, None, None] * a + c + llms.filter(like="bias").to_numpy()
    expected = softmax(llms[["sharpness"]].to_numpy() * logits, 2).mean(1)
    np.testing.assert_allclose([line.get_ydata() for line in lines[::2]], expected.T, atol=1e-6)
    stronger = fit.responses.choice[np.argsort(fit.theta)[7:], 5]
    shares = np.bincount(stronger[stronger >= 0], minlength=4) / (stronger >= 0).sum()
    np.testing.assert_allclose([line.get_ydata()[1] for line in lines[1::2]], shares, atol=1e-6)


def test_an_unconverged_fit_says_so(choice_fit):
    fit = dataclasses.replace(choice_fit[1], converged=False, theta_covariance=None)
    assert "NOT CONVERGED" in draw(nrmjax.plot_leaderboard, fit)[0].get_title()
    assert "NOT CONVERGED" in fit._repr_html_()
    with pytest.raises(nrmjax.InputError, match="no item 'nothing'"):
        nrmjax.plot_item(fit, "nothing")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
def test_a_posterior_gives_bands(choice_fit, odd_fit):
    fit = choice_fit[1]
    posterior = nrmjax.sample(fit, chains=2, draws=20, warmup=20, max_tree_depth=3)
    draws = posterior.posterior
    ax = draw(nrmjax.plot_leaderboard, fit, posterior=posterior)[0]
    best = draws["theta"].sel(llm=ax.get_yticklabels()[0].get_text())
    ends = ax.collections[0].get_segments()[0][:, 0]
    np.testing.assert_allclose(ends, np.quantile(best, [0.025, 0.975]), atol=1e-5)
    assert "chains NOT CONVERGED" in ax.get_title()

    ax = draw(nrmjax.plot_item, fit, "item-5", posterior=posterior)[0]
    start, band = ax.lines[0].get_xdata()[0], ax.collections[0].get_paths()[0].vertices
    logits = (draws["slopes"] * start + draws["intercepts"]).isel(item=5) + draws["position_bias"]
    logits = (draws["sharpness"] * logits).transpose("chain", "draw", "llm", "option")
    first = softmax(logits.values, -1)[..., 0].mean(2)
    found = np.unique(band[band[:, 0] == start, 1])
    np.testing.assert_allclose(found, np.quantile(first, [0.025, 0.975]), atol=1e-5)
    assert len(draw(nrmjax.plot_information, fit, posterior=posterior)[0].collections) == 2
    for plot in (nrmjax.plot_accuracy, nrmjax.plot_information):
        with pytest.raises(nrmjax.InputError, match="are of different"):
            plot(odd_fit, posterior=posterior)


def test_a_notebook_shows_names_as_text(odd_fit, odd):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(odd_fit._repr_html_())
    assert all(name in "".join(texts) for name in odd) and not tags & {"script", "img"}
    assert max(text.count("$") for text in texts) == 1


@pytest.mark.slow
def test_the_report_needs_no_matplotlib():
    code = "import sys, nrmjax.report.page; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
