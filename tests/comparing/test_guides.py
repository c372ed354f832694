"""The guides run as they are written, as far as they need no LLM, and print what they show."""

import re
import shlex

import pytest

from nrmjax.cli.main import main
from tests.manual import ROOT

NEEDS_MORE = re.compile(r"--model |logs/|nrmjax fit")  # an LLM, a tool's logs, or a slow fit


@pytest.mark.slow
@pytest.mark.parametrize("page", ["check", "verify", "compare"])
def test_a_guide(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, names, shown = (ROOT / f"docs/{page}.md").read_text("utf-8"), {}, 0
    for kind, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.S | re.M):
        if kind == "python":
            exec(block, names)
        elif kind == "text":
            assert block in capsys.readouterr().out
            shown += 1
        elif kind == "sh" and not NEEDS_MORE.search(block):
            for line in block.splitlines():
                assert main(shlex.split(line)[1:]) in (0, 3, 5)
    assert shown
