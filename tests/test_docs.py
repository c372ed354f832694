"""The manual's links lead somewhere, its examples run, and its reference is current."""

import re
import runpy

import pytest

from tests.manual import ROOT, examples

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
INDEXES = [PAGES[0], ROOT / "docs/formats.md", ROOT / "docs/evidence/README.md"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links():
    broken, reached = [], set()
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
            name, _, anchor = target.partition("#")
            path = (page.parent / name).resolve() if name else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append((page.name, target))
            if page in INDEXES:
                reached.add(path)
    assert not broken
    assert reached >= set(PAGES[1:])


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/api_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run scripts/api_reference.py"


def run_examples(page):
    names = {}
    for block in examples(page):
        exec(block, names)
    return names


@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
def test_the_first_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples("README.md")["fit"].converged
    names = run_examples("docs/rank.md")
    assert len(names["board"]) == 16 and len(names["profiles"]) == 16 * 4
