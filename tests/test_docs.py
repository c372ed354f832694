"""The manual's links lead somewhere, its examples run, and its reference is current."""

import re
import runpy

import pytest

from tests.manual import ROOT, faults, is_shown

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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
@pytest.mark.parametrize("guide", ["rank", "check", "verify", "track"])
def test_a_guide_runs_and_prints_what_it_shows(guide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not list(faults(f"docs/{guide}.md"))


def test_output_that_is_out_of_date_is_noticed():
    printed = "llm-0   +1.42  91.4%\nthe end"
    assert is_shown("llm-0 +1.43 91.4% the\n…", printed)
    assert not is_shown("llm-0 +1.45 91.4%", printed)
    assert not is_shown("llm-1 +1.42 91.4%", printed)
