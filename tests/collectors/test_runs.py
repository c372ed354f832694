"""Whole runs: the command, resuming, secrets and adaptive tests."""

import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from nrmjax import InputError, NrmjaxWarning, collect
from nrmjax.cli.main import main
from nrmjax.data.responses import load_archive

KEY = "sk-test-0123456789"


@pytest.fixture
def command(mock, rows, tmp_path):
    questions = tmp_path / "questions.jsonl"
    questions.write_text("\n".join(map(json.dumps, rows)))
    output = str(tmp_path / "a.npz")
    return ["collect", str(questions), "--model", "m", "--url", mock.url, "-o", output]


def test_command_with_a_selection_and_a_prompt(mock, command, tmp_path, capsys):
    (items := tmp_path / "items.csv").write_text("item,benchmark\nq3,all\nq0,all\n")
    (prompt := tmp_path / "prompt.txt").write_bytes(
        b"\xef\xbb\xbf{question}\r\n{options}\r\nSo:\r\n"
    )
    assert main([*command, "--items", str(items), "--prompt", str(prompt), "--name", "new"]) == 0
    data = load_archive(tmp_path / "a.npz")
    assert (data.models.tolist(), data.items.tolist()) == (["new"], ["q3", "q0"])
    assert "Number 0?\nA. w\nB. x\nC. y\nD. z\nSo:" in mock.prompts
    assert "Accuracy: 50.0%\nLeakage: 10.00%" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGTERM"])
def test_a_killed_run_resumes_without_asking_twice(mock, command, tmp_path, stop):
    reached, release = threading.Event(), threading.Event()

    def reply(prompt, body):
        if "Number 3" in prompt:
            reached.set()
            release.wait(30)
        return mock.logprobs()

    mock.reply = reply
    arguments = [sys.executable, "-m", "nrmjax", *command, "--concurrency", "1"]
    with subprocess.Popen(arguments, cwd=Path(__file__).parents[2]) as process:
        assert reached.wait(30)
        assert main(command) == 2  # the journal is in use
        process.send_signal(getattr(signal, stop))
        if stop == "SIGKILL":
            process.wait()
        release.set()
    assert not (tmp_path / "a.npz").exists() or stop == "SIGTERM"
    assert main(command) == 0
    assert load_archive(tmp_path / "a.npz").has_probs.all()
    # Only the request in flight at a hard kill is lost.
    assert [mock.count(f"Number {n}") for n in range(6)] == [1, 1, 1, 1 + (stop == "SIGKILL"), 1, 1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Every answer comes from")
def test_a_journal_cut_anywhere_resumes(mock, rows, tmp_path):
    output, journal = tmp_path / "a.npz", tmp_path / "a.npz.journal"
    first = collect(rows, "m", url=mock.url, output=output)
    whole = journal.read_bytes()
    for length in [*range(0, len(whole), 53), len(whole) - 1, whole.index(b"\n") + 1]:
        journal.write_bytes(whole[:length])
        before, kept = mock.count("Number"), max(whole[:length].count(b"\n") - 1, 0)
        again = collect(rows, "m", url=mock.url, output=output)
        assert mock.count("Number") - before == 6 - kept
        np.testing.assert_array_equal(again.probs, first.probs)
        assert len([json.loads(line) for line in journal.read_text().splitlines()]) == 7


def test_a_journal_serves_only_the_same_run(mock, rows, tmp_path):
    settings = {"url": mock.url, "output": tmp_path / "a.npz"}
    collect(rows, "m", **settings)
    with pytest.warns(NrmjaxWarning, match="Every answer comes from"):
        collect(rows, "m", **settings)
    assert len(mock.requests) == 7
    with pytest.raises(InputError, match="model = 'm'"):
        collect(rows, "other", **settings)
    with pytest.raises(InputError, match="scoring = 'letter'"):
        collect(rows, "m", mode="choices", **settings)
    rows[0]["options"].reverse()
    collect(rows, "m", **settings)
    assert (mock.count("Number 0"), mock.count("Number 1")) == (2, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("my notes", "not a journal"),
        ('{"format": "nrmjax-collect-journal", "version": 2}\n', "Upgrade"),
        ('{"format": "nrmjax-collect-journal", oops\n', "line 1: damaged"),
    ],
)
def test_a_foreign_journal_is_left_alone(mock, rows, tmp_path, content, message):
    (journal := tmp_path / "a.npz.journal").write_text(content)
    with pytest.raises(InputError, match=message):
        collect(rows, "m", url=mock.url, output=tmp_path / "a.npz")
    assert journal.read_text() == content


@pytest.mark.parametrize(("status", "exit_status"), [(400, 0), (403, 0), (401, 2), (402, 1)])
def test_the_key_is_sent_but_never_shown_or_stored(
    mock, command, tmp_path, monkeypatch, capsys, status, exit_status
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    mock.reply = lambda *_: mock.logprobs(model=KEY)
    mock.fail("Number 5", *[(status, {}, {"error": {"message": f"{KEY}, sk-***6789"}})] * 9)
    assert main(command) == exit_status
    assert {headers["Authorization"] for _, headers, _ in mock.requests} == {f"Bearer {KEY}"}
    written = "".join(capsys.readouterr()) + (tmp_path / "a.npz.journal").read_text()
    if exit_status == 0:
        written += str(load_archive(tmp_path / "a.npz").runs)
    assert f"HTTP {status}" in written
    assert KEY not in written and "***6789" not in written


class EveryOther:
    def __init__(self):
        self.told = []

    def restrict(self, available):
        self.available = available
        self.left = list(zip(available.benchmark, available.items, strict=True))[::2]

    def next_item(self):
        return self.left.pop() if self.left else None

    def tell(self, answer):
        self.told.append(answer)


def test_adaptive_run_and_its_replay(mock, rows, tmp_path):
    settings = {"url": mock.url, "output": tmp_path / "a.npz"}
    data = collect(rows, "m", adaptive=(test := EveryOther()), **settings)
    assert test.available.choice.tolist() == [[-1] * 6]
    assert data.items.tolist() == [answer.items[0] for answer in test.told] == ["q4", "q2", "q0"]
    np.testing.assert_array_equal(test.told[1].probs[0, 0], data.probs[0, 1])
    with pytest.warns(NrmjaxWarning, match="Every answer"):
        collect(rows, "m", adaptive=(replay := EveryOther()), **settings)
    assert (len(replay.told), len(mock.requests)) == (3, 4)


def test_an_adaptive_test_that_repeats_itself_is_stopped(mock, rows):
    test = EveryOther()
    test.next_item = lambda: ("all", "q1")
    with pytest.raises(InputError, match="already asked"):
        collect(rows, "m", url=mock.url, adaptive=test)


def test_missing_extras_are_named(rows, monkeypatch):
    for module in ("torch", "datasets"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r'pip install "\.\[local\]"'):
        collect(rows, "m")
    with pytest.raises(InputError, match=r'pip install "\.\[datasets\]"'):
        collect("hf:some/name", "m")


def test_an_adaptive_run_stops_when_nothing_is_answered(mock, rows):
    many = [{**rows[0], "id": n, "question": f"Number {n}?"} for n in range(50)]
    mock.fail("Number", *[(400, {}, "no")] * 50)
    with pytest.raises(ConnectionError, match="10 questions in a row"):
        collect(many, "m", url=mock.url, adaptive=(test := EveryOther()))
    assert [answer.choice[0, 0] for answer in test.told] == [-1] * 9


def test_an_extra_body_is_sent_but_not_stored(mock, rows, tmp_path):
    data = collect(rows, "m", url=mock.url, output=tmp_path / "a.npz", extra_body={"token": KEY})
    assert mock.requests[-1][2]["token"] == KEY
    assert KEY not in str(data.runs) + (tmp_path / "a.npz.journal").read_text()


def test_no_archive_of_other_answers_is_replaced(mock, rows, tmp_path):
    settings = {"url": mock.url, "output": (output := tmp_path / "a.npz")}
    other, same = (collect(rows, name, url=mock.url) for name in ("other", "m"))
    for save, message in (
        (other.save, "answers of 'other'"),
        (same.save, "4 items that this run does not ask"),
        (lambda path: np.savez(path, weights=[1]), "exists, and is not replaced"),
    ):
        save(output)
        before = output.read_bytes(), len(mock.requests)
        with pytest.raises(InputError, match=message):
            collect(rows[:2], "m", **settings)
        assert (output.read_bytes(), len(mock.requests)) == before
        assert list(tmp_path.iterdir()) == [output]
    same.save(output)
    assert collect(rows, "m", **settings).n_items == 6


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_a_server_that_hangs_does_not_hold_up_ctrl_c(mock, command, tmp_path):
    reached, release = threading.Event(), threading.Event()
    mock.reply = lambda p, _: mock.logprobs() if "Number 3" not in p else hang()

    def hang():
        reached.set()
        release.wait(60)

    arguments = [sys.executable, "-m", "nrmjax", *command, "--concurrency", "1"]
    with subprocess.Popen(arguments, cwd=Path(__file__).parents[2], stderr=subprocess.PIPE) as run:
        assert reached.wait(30)
        run.send_signal(signal.SIGINT)
        printed = run.communicate(timeout=30)[1]
        release.set()
    assert (run.returncode, printed) == (1, b"interrupted; earlier results are untouched\n")
    assert {path.name for path in tmp_path.iterdir()} == {"questions.jsonl", "a.npz.journal"}
    assert len((tmp_path / "a.npz.journal").read_text().splitlines()) == 1 + 3
