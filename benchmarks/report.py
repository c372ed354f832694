"""What does the report cost to write and to open? docs/evidence/report.md has the results.

python -m benchmarks.report [cost] [many_benchmarks] [many_llms] [picture]
"""

import contextlib
import io
import shutil
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import nrmjax
from benchmarks.common import PAPER_OPTIONS, PAPER_SIZE, header, load, row, run_parts

_CROP = """#measurement, #benchmarks, #items, #about, #terms, footer, #pair-note,
#llm-table > .pager, #pair-table .pager, #profile dl > :nth-child(n+4),
#llm-table tr:nth-child(n+17), #pair-table tr:nth-child(n+6) { display: none }"""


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
            opening = time.perf_counter() - start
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
            f"{opening:.1f} s",
            f"{metrics['ProcessTime']:.1f} s",
        )


def cost():
    measure(**PAPER_SIZE, n_options=PAPER_OPTIONS, n_benchmarks=14)


def many_benchmarks():
    measure(**PAPER_SIZE, n_options=PAPER_OPTIONS, n_benchmarks=57)


def many_llms():
    measure(n_llms=5000, n_items=3000, kind="choice", model="no-gate", n_benchmarks=6)


def picture():
    """docs/report.png: the top of the report on farel, and of a comparison."""
    from PIL import Image

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        nrmjax.write_report(nrmjax.fit(load("farel")), path, title="78 LLMs on FaRel-Bench")
        with browser_page(viewport={"width": 1200, "height": 2000}) as page:
            page.goto(path.as_uri())
            page.locator("#llm-table tbody tr").nth(7).click()
            page.select_option("#pair-b", index=15)
            page.evaluate("scrollTo(0, 0); document.activeElement.blur()")
            page.mouse.move(0, 0)
            page.add_style_tag(content=_CROP)
            bottom = page.locator("#compare").bounding_box()
            clip = {"x": 0, "y": 0, "width": 1200, "height": bottom["y"] + bottom["height"] + 20}
            image = Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")
    target = Path(__file__).resolve().parents[1] / "docs" / "report.png"
    image.quantize(192, Image.Quantize.MAXCOVERAGE).save(target, optimize=True)


if __name__ == "__main__":
    sys.argv[1:] = sys.argv[1:] or ["cost"]
    run_parts(cost, many_benchmarks, many_llms, picture)
