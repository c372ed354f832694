import shutil
from pathlib import Path

import pytest

from nrmjax import NrmjaxWarning
from nrmjax.cli.saved import is_fit

RELEASE = Path(__file__).parents[1] / "release" / "e5f981d"


def test_files():
    assert is_fit(RELEASE / "fit-default.npz")
    assert not any(is_fit(RELEASE / name) for name in ("choices.npz", "scores.csv", "absent", "."))


def test_a_folder_is_a_fit_whatever_lies_beside_it(tmp_path):
    shutil.copy(RELEASE / "fit-default.npz", tmp_path / "fit.npz")
    for name in ("scores.csv", "bank.npz", "fit-2pl.npz"):
        shutil.copy(RELEASE / name, tmp_path)
    (tmp_path / "notes.txt").write_text("rerun on Monday")
    assert is_fit(tmp_path)
    shutil.copy(RELEASE / "choices.npz", tmp_path)
    with pytest.warns(NrmjaxWarning, match=r"'choices.npz'.*To read the logs instead"):
        assert is_fit(tmp_path)
