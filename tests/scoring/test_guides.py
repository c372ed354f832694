"""The guides run as written in an empty folder, and show what is printed."""

import re
import shlex

import numpy as np
import pytest

from nrmjax.cli.main import main
from tests.manual import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")]
DEMO = "nrmjax demo --examples"
NUMBER = r"[-+]?\d+(?:\.\d+)?"


def follow(page, capsys):
    names, printed = {}, ""
    for kind, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.S):
        if kind == "python":
            exec(block, names)
        elif kind == "sh":
            capsys.readouterr()
            for line in block.replace(DEMO, "").strip().splitlines():
                assert main(shlex.split(line)[1:]) == 0, line
            printed = capsys.readouterr().out
        else:  # the same words; a fit's last digits differ between machines
            printed = printed[printed.index(block.split()[0] + " ") :]
            shown, found = (re.sub(NUMBER, "", text).split() for text in (block, printed))
            assert found[: len(shown)] == shown
            shown, found = (np.array(re.findall(NUMBER, x), float) for x in (block, printed))
            np.testing.assert_allclose(found[: len(shown)], shown, rtol=0.03, atol=0.11)


def test_the_guides_to_scoring_and_tracking(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(DEMO.split()[1:]) == 0
    for name in ("track", "short-tests"):
        follow(ROOT / "docs" / f"{name}.md", capsys)
