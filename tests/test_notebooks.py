"""The notebooks run from top to bottom, and the example in docs/extend.md does too."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.manual import ROOT, examples


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("1-fit", "option_log_loss"),
        ("2-posterior", "The chains have converged"),
        ("3-arena-and-short-test", "41 items"),
    ],
)
def test_notebook_runs(name, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    book = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    assert any(cell.get("outputs") for cell in book.cells), "store the notebook with its output"
    assert not re.search(r"site-packages|ipykernel_", str(book)), "a stored warning names a path"
    for cell in book.cells:
        cell.source = re.sub(r"num_(warmup|samples)=\d+", r"num_\1=20", cell.source)
    NotebookClient(book, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in book.cells for output in cell.get("outputs", ())]
    text = "\n".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs)
    assert expected in text
    assert "not converge" not in text.lower()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
def test_the_documented_loop_and_model():
    names = {"__name__": __name__}
    for block in examples("docs/extend.md"):
        exec(block, names)
    fit, board = names["fit"], names["own"].leaderboard()
    error = fit.theta_covariance.diagonal() ** 0.5
    assert (abs(names["model"].theta - fit.theta) < error / 4).all()
    assert names["same"].converged and names["own"].converged and names["ours"]["converged"].all()
    assert board["theta"].corr(board["accuracy"]) > 0.95
