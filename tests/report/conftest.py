import csv
import dataclasses
import io
import re
import shutil

import numpy as np
import pytest

import nrmjax

ODD = [
    "</script><script>window.ran=1</script>",
    "$x$ and $\\nothing$",
    "[/bold]",
    '"it\'s" <img src=x onerror=window.ran=1> <!--',
    "=1+1",
    "a-very-long-name" * 6,
]


@pytest.fixture(scope="session")
def odd():
    return ODD


@pytest.fixture(scope="session")
def odd_fit(choice_fit):
    """The fit of choices, with text that means something to HTML, TeX, Rich or a spreadsheet."""
    fit, data = choice_fit[1], choice_fit[1].responses
    info = {
        "question": [f"SECRET question {i}: {ODD[i % 6]}" for i in range(data.n_items)],
        "options": [ODD[:4]] * data.n_items,
        "category": [f"private topic {i % 8}" if i % 4 == 2 else None for i in range(data.n_items)],
    }
    data = dataclasses.replace(
        data,
        models=np.array([*ODD, *data.models[6:]]),
        items=np.array([f"id{i} {ODD[i % 5]}" for i in range(data.n_items)]),
        benchmark=np.array([ODD[i % 4] for i in range(data.n_items)]),
        item_info=info,
    )
    notes = (f"No LLM answered {str(data.items[0])!r}.", f"At chance: {ODD[0]!r}.")
    return dataclasses.replace(fit, responses=data, notes=notes, flags={ODD[0]: ["at chance"]})


@pytest.fixture(scope="session")
def scored_fit():
    """Scored items with partial credit, in clusters of three, some unanswered or unparsed."""
    rng, theta = np.random.default_rng(3), np.linspace(-1.5, 1.5, 12)
    ease = rng.normal(-0.5, 2, 240)
    luck = np.repeat(rng.normal(size=(12, 80)), 3, 1) + rng.logistic(size=(12, 240))
    credit = np.clip(theta[:, None] + ease + luck, 0, 1)
    choice = np.where(rng.random((12, 240)) < 0.1, rng.integers(-2, 0, (12, 240)), credit < 0.5)
    choice[0, :200] = choice[1, 200:] = choice[2, 20:] = -1
    data = nrmjax.Responses.from_arrays(
        choice=choice,
        partial=np.where(choice >= 0, credit, np.nan),
        key=[0] * 240,
        n_options=[2] * 240,
        scored=[True] * 240,
        benchmark=np.repeat(["f1", "gsm", "tiny"], [120, 111, 9]),
        item_info={"cluster": [i // 3 if i < 236 else -1 for i in range(240)]},
    )
    slopes, intercepts = np.tile([0.5, -0.5], (240, 1)), np.outer(ease, [0.5, -0.5])
    theta[[5, 11]] = theta[[11, 5]]  # so that θ and accuracy disagree
    model = nrmjax.LLMNRM.for_data(data, theta=theta, slopes=slopes, intercepts=intercepts)
    return nrmjax.Fit(model=model, responses=data, converged=True, theta_covariance=np.eye(12) / 25)


@pytest.fixture(scope="session")
def odd_page(odd_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "odd.html"
    nrmjax.write_report(odd_fit, path)
    return path


@pytest.fixture(scope="session")
def large_fit():
    """More LLMs and benchmarks than fit on one page, with the true model for a fit."""
    simulation = nrmjax.simulate(60, 850, kind="choice", model="no-gate", n_benchmarks=34, seed=2)
    names = np.array([f"llm{j:02}x" for j in range(60)])
    benchmark = np.array([f"topic{i % 34:02}x" for i in range(850)])
    data = dataclasses.replace(simulation.responses, models=names, benchmark=benchmark)
    errors = np.eye(60) * 0.08**2
    return nrmjax.Fit(
        model=simulation.truth, responses=data, converged=True, theta_covariance=errors
    )


@pytest.fixture(scope="session")
def large_page(large_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "large.html"
    nrmjax.write_report(large_fit, path)
    return path


@pytest.fixture(scope="module")
def chromium():
    api = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs chromium on PATH (apt-get install chromium)")
    with api.sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=program)
        yield started.new_context()
        started.close()


@pytest.fixture
def show(chromium, tmp_path):
    """Open a report, or a fit's. Any console message, error or further request fails the test."""
    page, trouble = chromium.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request))

    def opened(source, address="", width=1280, **how):
        path = source
        if isinstance(source, nrmjax.Fit):
            nrmjax.write_report(source, path := tmp_path / "report.html", **how)
        page.set_viewport_size({"width": width, "height": 800})
        if page.url.startswith(path.as_uri()):
            page.goto("about:blank")
        page.goto(path.as_uri() + address)
        assert not re.search(
            r"NaN|undefined|\bnan\b|\bnull\b|Infinity|false", page.inner_text("body")
        )
        return page

    yield opened
    page.close()
    assert trouble == []


@pytest.fixture
def save(tmp_path):
    """Press a button that saves CSV. Gives the rows; the file is tmp_path / "saved.csv"."""

    def saved(page, button):
        with page.expect_download() as download:
            page.click(button)
        download.value.save_as(tmp_path / "saved.csv")
        text = (tmp_path / "saved.csv").read_bytes().decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text, newline="")))

    return saved
