import errno
import subprocess
import sys
import threading

import filelock
import numpy as np
import pandas as pd
import pytest

from nrmjax import InputError
from nrmjax.files.writing import Ledger, atomic, keeping, write_csv

WRITER = """
import sys
from nrmjax.files.writing import atomic
with atomic(sys.argv[1]) as partial:
    partial.write_text("half")
    print(flush=True)
    input()
"""


def write(path, text="new"):
    with atomic(path) as partial:
        partial.write_text(text)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_partial_file_is_cleared_only_once_its_writer_is_dead(tmp_path):
    (tmp_path / f".{'0' * 32}.part.csv").write_text("left by the first release")
    (tmp_path / ".notes.part.csv").write_text("the user's")
    command = [sys.executable, "-c", WRITER, tmp_path / "a.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write(tmp_path / "b.csv")
        texts = sorted(path.read_text() for path in tmp_path.glob("*.csv"))
        assert texts == ["half", "new", "the user's"]
        writer.kill()
    write(tmp_path / "b.csv")
    assert names(tmp_path) == [".notes.part.csv", "b.csv"]


def test_a_file_system_without_locks_can_be_written(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with atomic(tmp_path / "a") as first:
        first.write_text("first")
        write(tmp_path / "b")
    assert [(tmp_path / name).read_text() for name in names(tmp_path)] == ["first", "new"]


def test_a_failure_names_the_real_file_and_replaces_none_of_a_set(tmp_path):
    write(tmp_path / "a", "old")
    with (
        pytest.raises(OSError, match="space") as caught,
        atomic(tmp_path / "a") as first,
        atomic(tmp_path / "b") as second,
    ):
        write(first)
        with atomic(second):
            raise OSError(errno.ENOSPC, "as a library words it")
    assert caught.value.filename == str(tmp_path / "b")
    assert (names(tmp_path), (tmp_path / "a").read_text()) == (["a"], "old")


def test_closing_waits_for_a_set_that_is_half_replaced(tmp_path):
    seen = []

    def close():
        book.close()
        seen.extend(path.name for path in book.written)

    with keeping(book := Ledger()), atomic(tmp_path / "a"):
        write(tmp_path / "b")
        (closer := threading.Thread(target=close, daemon=True)).start()
        closer.join(0.05)
    closer.join(30)
    assert seen == ["b", "a"]


def test_only_ordinary_files_are_replaced(tmp_path):
    with pytest.raises(InputError, match="a folder"):
        write(tmp_path)


def test_one_file_of_another_kind_keeps_a_whole_set_from_being_replaced(tmp_path):
    write(tmp_path / "a", "model,theta\n")
    write(tmp_path / "b", "old")
    with (
        keeping(Ledger()),
        pytest.raises(InputError, match="a leaderboard"),
        atomic(tmp_path / "a") as first,
        atomic(tmp_path / "b") as second,
    ):
        first.write_text("item,discrimination\n"), second.write_text("new")
    assert [(tmp_path / name).read_text() for name in names(tmp_path)] == ["model,theta\n", "old"]


def test_single_precision_numbers_are_written_in_full_and_not_guarded(tmp_path):
    values = np.array([-0.2942334, 1e-7, 3e12, 1, np.nan, -np.inf], np.float32)
    write_csv(pd.DataFrame({"a": values, "name": "-x"}, index=range(6, 0, -1)), tmp_path / "t.csv")
    read = pd.read_csv(tmp_path / "t.csv")
    np.testing.assert_array_equal(read["a"].astype(np.float32), values)
    assert set(read["name"]) == {"'-x"}
