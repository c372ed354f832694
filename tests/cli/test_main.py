"""What every command promises about its inputs, its outputs and the console."""

import gzip
import io
import os
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import nrmjax
from nrmjax.cli import console
from nrmjax.cli import main as entry
from nrmjax.cli.inputs import add_input_arguments, read_inputs
from nrmjax.cli.main import COMMANDS, main
from nrmjax.files.writing import atomic

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links and POSIX limits")


def table(*llms, items=4):
    rows = (f"{m},q{i},{'AB'[i % 2]},{'ABC'[i * len(m) % 3]}\n" for m in llms for i in range(items))
    return "model,item,key,choice\n" + "".join(rows)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    Path("runs/a.csv").write_text(table("a"))
    Path("runs/b.csv.gz").write_bytes(gzip.compress(table("bb").encode()))
    Path("runs/results.json").write_text('{"results": {}, "config": {}, "versions": {}}')
    Path("items.csv").write_text("item,key\nq0,A\n")
    Path("old").mkdir()
    Path("old/fit.npz").write_text("a fit")


@pytest.fixture
def new_command(monkeypatch):
    """A command that `main` knows nothing about, with flags of its own."""

    def add_arguments(parser):
        for flags in (["-o", "--output"], ["--notes"], ["--summary"], ["--start"]):
            parser.add_argument(*flags)
        add_input_arguments(parser)

    def run(args):
        read_inputs(args)
        inside = [Path(args.output, name) for name in ("items.csv", "fit.npz") if args.output]
        for path in filter(None, [*inside, args.summary]):
            with atomic(path) as partial:
                partial.write_text("model,theta\na,1\n")
        return 3

    module = types.SimpleNamespace(__doc__="", add_arguments=add_arguments, run=run)
    monkeypatch.setitem(sys.modules, "nrmjax.cli.new", module)
    monkeypatch.setitem(entry.COMMANDS, "new", "")


@pytest.mark.parametrize(
    "words",
    [
        "convert runs -o runs/a.csv",
        "convert runs -o runs/b.csv.gz",
        "convert runs/*.csv -o old/../runs/a.csv",
        "convert runs --key-file items.csv -o items.csv",
        "new runs --notes items.csv -o .",
        "new runs --notes items.csv --summary ./items.csv",
        "new runs --summary runs/a.csv",
        "new runs --summary runs/results.json",
        "new runs --notes old --summary old/fit.npz",
    ],
)
def test_no_input_is_replaced(new_command, capsys, words):
    before = contents()
    assert main(words.split()) == 2
    assert "also an input" in capsys.readouterr().err
    assert contents() == before


@posix
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_links_hide_no_input(link):
    link(Path("runs/a.csv").absolute(), "link.csv")
    before = contents()
    assert main(["convert", "runs", "-o", "link.csv"]) == 2
    assert main(["convert", "link.csv", "-o", "runs/a.csv"]) == 2
    assert contents() == before


@pytest.mark.parametrize("words", ["--summary runs/s.csv", "-o old --start old", "-o runs"])
def test_earlier_results_are_no_inputs(new_command, words):
    assert [main(["new", "runs", *words.split()]) for _ in range(2)] == [3, 3]


@pytest.mark.slow
def test_a_fit_keeps_its_key_file_and_can_be_repeated_among_its_inputs(choice_fit, capsys):
    Path("in").mkdir()
    choice_fit[0].responses.save("in/fleet.npz")
    before = contents()
    assert main(["fit", "in", "--key-file", "items.csv", "-o", "."]) == 2
    assert "items.csv: this is also an input" in capsys.readouterr().err
    assert contents() == before
    assert [main(["fit", "in", "-o", "in"]) for _ in range(2)] == [0, 0]


def test_an_archive_may_grow_in_place_but_lose_nothing():
    assert main(["convert", "runs/a.csv", "-o", "all.npz"]) == 0
    assert main(["convert", "all.npz", "runs/b.csv.gz", "-o", "all.npz"]) == 0
    assert nrmjax.read("all.npz").models.tolist() == ["a", "bb"]
    Path("again.csv").write_text(table("bb").replace("bb,", "a,"))
    before = contents()
    for more in (["--rename", "a=c"], ["again.csv", "--repeats", "pool"]):
        assert main(["convert", "all.npz", *more, "-o", "all.npz"]) == 2
    assert contents() == before


@posix
@pytest.mark.parametrize("name", ["out.npz", "out.csv", "out.parquet"])
def test_a_full_disk_names_the_file_and_keeps_the_old_one(name, capsys):
    import resource

    probs = np.random.default_rng(0).dirichlet([1] * 4, (3, 3000))
    nrmjax.Responses.from_arrays(probs=probs, key=[0, 1] * 1500).save("big.npz")
    Path(name).write_text("earlier")
    before = contents()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        assert main(["convert", "big.npz", "-o", name]) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"error: {name}: File too large. Free some space" in capsys.readouterr().err
    assert contents() == before


def test_help_and_results_on_a_cp1252_console(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(raw := io.BytesIO(), "cp1252"))
    for name in COMMANDS:
        with pytest.raises(SystemExit, match="0"):
            main([name, "--help"])
    console.table({"θ": ["1", "2"], "model": ["模型", "模é"]})
    *_, header, rule, first, second = raw.getvalue().decode("cp1252").splitlines()
    assert header.split() == ["theta", "model"]
    assert (first.split()[1], second.split()[1]) == ("\\u6a21\\u578b", "\\u6a21é")
    assert len({len(line) for line in (header, rule, first, second)}) == 1


def test_a_result_is_replaced_only_by_one_of_its_kind(choice_fit, capsys):
    _, fit = choice_fit
    fit.save("out/fit.npz")
    fit.save("other.npz")
    fit.items().to_csv("out/items.csv", index=False)
    fit.leaderboard().to_csv("out/leaderboard.csv", index=False)
    for _ in range(2):
        assert main(["select", "out", "-n", "4", "-o", "short.csv"]) == 0
        assert main(["convert", "runs", "-o", "fleet.npz"]) == 0
    before = contents()
    for words, kind in [
        (["select", "out", "-n", "4", "-o", "out/items.csv"], "a table of items"),
        (["convert", "runs", "-o", "out/leaderboard.csv"], "a leaderboard"),
        (["convert", "runs", "-o", "short.csv"], "a short test"),
        (["convert", "runs", "-o", "other.npz"], "a fit"),
        (["check", "runs/a.csv", "--save-baseline", "fleet.npz"], "no kept baseline"),
    ]:
        assert main(words) == 2
        assert kind in capsys.readouterr().err
    assert contents() == before
