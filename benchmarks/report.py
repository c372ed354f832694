"""What does the report cost to write and to open? docs/evidence/report.md has the results.

python -m benchmarks.report [cost] [many_benchmarks] [many_llms] [leads] [picture]
"""

import contextlib
import io
import itertools
import shutil
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from scipy.special import expit

import nrmjax
from benchmarks.common import PAPER_OPTIONS, PAPER_SIZE, header, load, row, run_parts
from nrmjax.report.content import content
from nrmjax.report.opening import opening
from tests import designs

_CROP = """section:not(#leaderboard), footer, #llm-tags, #llm-table > .pager,
#profile dl > :nth-child(n+3), #llm-table tr:nth-child(n+12) { display: none }"""


@contextlib.contextmanager
def browser_page(**settings):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(**settings)
        browser.close()


def measure(**how):
    """The true model stands in for a fit: the report's cost depends on the size alone."""
    simulation = nrmjax.simulate(**how)
    data = simulation.responses
    errors = np.eye(data.n_llms) * 0.01**2
    fit = nrmjax.Fit(
        model=simulation.truth, responses=data, converged=True, theta_covariance=errors
    )
    fit.leaderboard(), fit.items()  # `nrmjax fit` needs these anyway
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        wall, cpu = time.perf_counter(), time.process_time()
        nrmjax.write_report(fit, path)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        tracemalloc.start()
        nrmjax.write_report(fit, path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        with browser_page() as page:
            session = page.context.new_cdp_session(page)
            session.send("Performance.enable", {"timeDomain": "threadTicks"})
            start = time.perf_counter()
            page.goto(path.as_uri())
            page.locator("#item svg").wait_for()
            opened = time.perf_counter() - start
            metrics = {
                m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]
            }
        header("Size", "Writing, wall", "CPU", "Memory", "File", "Opening, wall", "CPU")
        sizes = f"{peak / 1e6:.0f} MB", f"{path.stat().st_size / 1e6:.1f} MB"
        shape = f"{data.n_llms:,} × {data.n_items:,}, {how['n_benchmarks']} benchmarks"
        row(
            shape,
            f"{wall:.1f} s",
            f"{cpu:.1f} s",
            *sizes,
            f"{opened:.1f} s",
            f"{metrics['ProcessTime']:.1f} s",
        )


def cost():
    measure(**PAPER_SIZE, n_options=PAPER_OPTIONS, n_benchmarks=14)


def many_benchmarks():
    measure(**PAPER_SIZE, n_options=PAPER_OPTIONS, n_benchmarks=57)


def many_llms():
    measure(n_llms=5000, n_items=3000, kind="choice", model="no-gate", n_benchmarks=6)


def leads(rounds=60):
    """How often does the opening call a lead real? No LLM here favours a letter."""
    header("Design", "True lead, in logits", "Fleets", "Called real", "A pile of letters")
    subject = designs.subjects_of(60)
    for design, lead in itertools.product(("rectangle", "blocks"), (0.0, 0.6)):
        truth, texts = np.r_[1 + lead, 1, np.linspace(0, -1.5, 6)], []
        for rng in map(np.random.default_rng, range(rounds)):
            ease = np.linspace(2, -2, 9)[subject] + rng.normal(size=len(subject))
            right = rng.random((len(truth), len(ease))) < expit(truth[:, None] + ease)
            bank = designs.Bank(designs.responses(right, rng, benchmark=subject), subject, truth)
            fit = nrmjax.fit(designs.cut(bank, design, rng).data)
            texts.append(str(opening(fit, content(fit, public=False))))
        counts = (sum(words in text for text in texts) for words in ("Yes.", "its answers are"))
        row(design, f"{lead:g}", rounds, *counts)


def picture():
    """docs/report.png: the top of the report on farel."""
    from PIL import Image

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        nrmjax.write_report(nrmjax.fit(load("farel")), path, title="78 LLMs on FaRel-Bench")
        with browser_page(viewport={"width": 1200, "height": 2000}) as page:
            page.goto(path.as_uri())
            page.add_style_tag(content=_CROP)
            bottom = page.locator("#leaderboard").bounding_box()
            clip = {"x": 0, "y": 0, "width": 1200, "height": bottom["y"] + bottom["height"] + 20}
            image = Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")
    target = Path(__file__).resolve().parents[1] / "docs" / "report.png"
    image.quantize(192, Image.Quantize.MAXCOVERAGE).save(target, optimize=True)


if __name__ == "__main__":
    sys.argv[1:] = sys.argv[1:] or ["cost"]
    run_parts(cost, many_benchmarks, many_llms, leads, picture)
